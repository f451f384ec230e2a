//! The sums of digests that a node should report. Nodes of one zone share them, but for the Services that name a node.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Mutex, PoisonError},
};

use portdrift_model::{Family, Frontend};

use super::{
    FrontendChange,
    claim::{Expected, Target},
};
use crate::{Node, ProxyFeatures, topology::zone_of};

/// Anyone who labels nodes can make zones.
const MOST_SHARED: usize = 1024;

/// One sum for each group of frontends.
pub type Sums = [u32; Frontend::GROUPS];

/// The Services as one node's kube-proxy should see them.
#[derive(Clone, Debug)]
pub struct ProxyView<'a> {
    node: &'a str,
    shared: SharedView,
}

/// What many nodes have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct SharedView {
    zone: Option<Box<str>>,
    features: ProxyFeatures,
    families: BTreeSet<Family>,
    has_cluster_ips: bool,
}

#[derive(Debug, Default)]
pub(super) struct SharedSums {
    /// Each is worked out when a node first needs it, and then follows every change.
    by_view: Mutex<HashMap<SharedView, Sums>>,
    /// The frontends for which each node chooses other endpoints than its zone does.
    by_node: HashMap<Box<str>, BTreeSet<Frontend>>,
}

impl<'a> ProxyView<'a> {
    pub fn new(node: &'a Node, features: ProxyFeatures, families: BTreeSet<Family>, has_cluster_ips: bool) -> Self {
        let shared = SharedView { zone: zone_of(node).map(Into::into), features, families, has_cluster_ips };
        Self { node: &node.name, shared }
    }

    /// 0 where there should be no rule.
    pub fn digest(&self, frontend: Frontend, expected: &Expected) -> u32 {
        self.shared.digest(frontend, &expected.target(), Some(self.node))
    }

    pub fn digest_before(&self, change: &FrontendChange) -> u32 {
        self.shared.digest(change.frontend, &change.before, Some(self.node))
    }

    pub fn digest_after(&self, change: &FrontendChange) -> u32 {
        self.shared.digest(change.frontend, &change.after, Some(self.node))
    }
}

impl SharedView {
    fn digest(&self, frontend: Frontend, target: &Target, node: Option<&str>) -> u32 {
        let is_read = self.has_cluster_ips || !target.is_cluster_ip;
        if is_read && self.families.contains(&Family::of(frontend.address)) {
            *target.digests.on(node, self.zone.as_deref(), self.features)
        } else {
            0
        }
    }

    fn add_up(&self, all: &BTreeMap<Frontend, Expected>) -> Sums {
        let mut sums = [0; Frontend::GROUPS];
        for (frontend, expected) in all {
            exchange(&mut sums, expected.group, 0, self.digest(*frontend, &expected.target(), None));
        }
        sums
    }
}

impl SharedSums {
    pub fn of(&self, view: &ProxyView<'_>, all: &BTreeMap<Frontend, Expected>) -> Sums {
        let mut by_view = self.by_view.lock().unwrap_or_else(PoisonError::into_inner);
        if by_view.len() > MOST_SHARED {
            by_view.clear();
        }
        let mut sums = *by_view.entry(view.shared.clone()).or_insert_with(|| view.shared.add_up(all));
        for (frontend, expected) in
            self.by_node.get(view.node).into_iter().flatten().filter_map(|it| all.get_key_value(it))
        {
            let of_zone = view.shared.digest(*frontend, &expected.target(), None);
            exchange(&mut sums, expected.group, of_zone, view.digest(*frontend, expected));
        }
        sums
    }

    pub fn replace(&mut self, frontend: Frontend, group: u8, before: &Target, after: &Target) {
        if before == after {
            return;
        }
        for (view, sums) in self.by_view.get_mut().unwrap_or_else(PoisonError::into_inner) {
            exchange(sums, group, view.digest(frontend, before, None), view.digest(frontend, after, None));
        }
        for node in before.digests.named_nodes() {
            if self.by_node.get_mut(node).is_some_and(|own| own.remove(&frontend) && own.is_empty()) {
                self.by_node.remove(node);
            }
        }
        for node in after.digests.named_nodes() {
            self.by_node.entry(node.into()).or_default().insert(frontend);
        }
    }
}

fn exchange(sums: &mut Sums, group: u8, old: u32, new: u32) {
    let sum = &mut sums[usize::from(group)];
    *sum = Frontend::add_digests(Frontend::subtract_digest(*sum, old), new);
}
