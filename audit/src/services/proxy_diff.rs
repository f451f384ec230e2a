//! Compares a node's reading of kube-proxy's rules with the Services and endpoints of the API.
//!
//! A rollout is never staleness: a rule is right if it was so at any time during the lag that kube-proxy is allowed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Expected, FrontendChange, Node, ProxyFeatures, ProxyView};
use portdrift_model::{Family, Frontend, Proxy, ProxyEntry, ProxyMode, ProxyRequest, ProxyRules};

use crate::node::NodeView;

/// A healthy kube-proxy is seldom further behind than this.
const USUAL_LAG: SignedDuration = SignedDuration::from_secs(5);
const MOST_MISMATCHES: usize = 256;
/// An agent lists no more groups in one answer.
const MOST_GROUPS: usize = 8;
/// Each takes 11 bytes in the request, and again in the answer.
const MOST_LISTED: usize = 512;
/// Each takes 70 bytes in both.
const MOST_LEFT_OUT: usize = 256;

/// A frontend whose rule is missing, left over, or leads to other endpoints than it should.
pub(crate) struct Mismatch<'a> {
    pub frontend: Frontend,
    /// Its Service's `namespace/name`, if the API or the rule tells it.
    pub service: Option<&'a str>,
    pub found: Option<&'a ProxyEntry>,
    /// When the API last changed it, where that is known.
    pub changed: Option<Timestamp>,
    /// Since when all that it should have been is known.
    pub known_since: Timestamp,
}

#[derive(Default)]
pub(crate) struct ProxyDiff<'a> {
    /// The first of those that were at no time right.
    pub wrong: Vec<Mismatch<'a>>,
    /// Those that differ from all that is known, which does not reach back far enough.
    pub unproven: Vec<Mismatch<'a>>,
    /// Further frontends that are not seen to be right.
    pub changing: Vec<Frontend>,
    /// Groups whose sum was at no time right. Only a list can say which frontend it is.
    pub differing_groups: Vec<u8>,
    /// Groups whose sum differs, and says nothing, because not all that it may have been is known.
    pub undecided_groups: Vec<u8>,
    /// Groups that lack a change which is older than usual.
    pub lagging_groups: Vec<u8>,
    /// The oldest such change.
    pub lags_since: Option<Timestamp>,
}

/// One set of rules, and the times that count for it.
struct Comparison<'a> {
    cluster: &'a Cluster,
    rules: &'a ProxyRules,
    /// All that the node's kube-proxy may have, the likeliest first.
    views: Vec<ProxyView<'a>>,
    read_at: Timestamp,
    /// What was right after this time is still right.
    from: Timestamp,
}

impl<'a> ProxyDiff<'a> {
    /// `rules` are among those of `proxy`, which was read at `read_at`.
    pub fn of(
        cluster: &'a Cluster,
        node: &'a Node,
        (proxy, rules): (&Proxy, &'a ProxyRules),
        read_at: Timestamp,
        lag: SignedDuration,
    ) -> Self {
        let comparison = Comparison { cluster, rules, views: views(node, proxy, rules), read_at, from: read_at - lag };
        let mut diff = Self::default();
        comparison.compare_sums(&mut diff);
        comparison.compare_listed(&mut diff);
        diff
    }

    pub fn differs(&self) -> bool {
        !self.wrong.is_empty() || !self.differing_groups.is_empty()
    }

    /// Whether every rule was shown to be right.
    pub fn is_clean(&self) -> bool {
        !self.differs() && self.unproven.is_empty() && self.undecided_groups.is_empty() && self.lags_since.is_none()
    }

    fn note_lag(&mut self, group: u8, since: Timestamp) {
        self.lagging_groups.push(group);
        self.lags_since = Some(self.lags_since.map_or(since, |known| known.min(since)));
    }
}

fn views<'a>(node: &'a Node, proxy: &Proxy, rules: &ProxyRules) -> Vec<ProxyView<'a>> {
    // kube-proxy serves every family that its node has, so one with no rules at all counts too.
    let of_node = node.internal_addresses.iter().map(|address| Family::of(*address));
    let families: BTreeSet<_> = rules.families.iter().copied().chain(of_node).collect();
    let view = |features| ProxyView::new(node, features, families.clone(), proxy.cluster_ips_unread.is_none());
    ProxyFeatures::possible(node, rules.mode.unwrap_or(ProxyMode::Iptables)).into_iter().map(view).collect()
}

impl<'a> Comparison<'a> {
    fn compare_sums(&self, diff: &mut ProxyDiff<'a>) {
        let summed = (0..Frontend::GROUPS as u8).take(self.rules.digests.len());
        let mut open: BTreeSet<_> = summed.filter(|group| !self.rules.lists(*group)).collect();
        for view in &self.views {
            if !open.is_empty() {
                self.remove_right_sums(view, &mut open, diff);
            }
        }
        let frontends = &self.cluster.frontends;
        let is_left_out = |frontend: &Frontend| self.rules.left_out.contains(frontend);
        for group in open {
            let has_ambiguous =
                frontends.ambiguous().any(|(it, expected)| expected.group == group && !is_left_out(&it));
            match has_ambiguous || frontends.group_known_since(group) > self.from {
                true => diff.undecided_groups.push(group),
                false => diff.differing_groups.push(group),
            }
        }
        diff.changing.extend(&self.rules.left_out);
    }

    /// Starts from the sums of the present, and takes back one change after the other.
    fn remove_right_sums(&self, view: &ProxyView<'_>, open: &mut BTreeSet<u8>, diff: &mut ProxyDiff<'a>) {
        let (frontends, found) = (&self.cluster.frontends, &self.rules.digests);
        let mut sums = frontends.sums(view);
        for (frontend, expected) in self.rules.left_out.iter().filter_map(|it| Some((*it, frontends.get(*it)?))) {
            let sum = &mut sums[usize::from(expected.group)];
            *sum = Frontend::subtract_digest(*sum, view.digest(frontend, expected));
        }
        open.retain(|group| sums[usize::from(*group)] != found[usize::from(*group)]);
        for change in frontends.changes_since(self.from) {
            if open.is_empty() {
                break;
            }
            if !open.contains(&change.group) || self.rules.left_out.contains(&change.frontend) {
                continue;
            }
            let sum = &mut sums[usize::from(change.group)];
            *sum = Frontend::subtract_digest(*sum, view.digest_after(change));
            *sum = Frontend::add_digests(*sum, view.digest_before(change));
            if *sum == found[usize::from(change.group)] {
                open.remove(&change.group);
                self.note_if_late(change, diff);
            }
        }
    }

    /// The node has what was right before `change`.
    fn note_if_late(&self, change: &FrontendChange, diff: &mut ProxyDiff<'a>) {
        if change.at < self.read_at - USUAL_LAG {
            diff.note_lag(change.group, change.at);
        }
    }

    fn compare_listed(&self, diff: &mut ProxyDiff<'a>) {
        let (rules, frontends) = (self.rules, &self.cluster.frontends);
        let mut listed: Vec<_> = rules.listed.iter().filter_map(|it| Some((*it, frontends.get(*it)?))).collect();
        if rules.digests.is_empty() || !rules.listed_groups.is_empty() {
            listed.extend(
                frontends.iter().filter(|(it, expected)| rules.lists(expected.group) && !rules.listed.contains(it)),
            );
        } else if rules.listed.is_empty() {
            return;
        }
        let mut changes = HashMap::<_, Vec<_>>::new();
        frontends.changes_since(self.from).for_each(|change| changes.entry(change.frontend).or_default().push(change));
        let mut entries: BTreeMap<_, _> = rules.entries.iter().map(|entry| (entry.frontend, entry)).collect();
        let (mut matching, mut mismatches) = (BTreeSet::from_iter(rules.matching.iter().copied()), Vec::new());
        for (frontend, expected) in listed {
            let (found, changes) = (entries.remove(&frontend), changes.get(&frontend).map_or(&[][..], Vec::as_slice));
            let allowed = || self.allowed_digests(frontend, expected, changes);
            let has = found.map(|entry| entry.digest).or_else(|| allowed().find_map(|(it, _)| matching.take(&it)));
            match allowed().find(|(digest, _)| *digest == has.unwrap_or(0)) {
                Some((_, Some(change))) => self.note_if_late(change, diff),
                Some((_, None)) => {}
                None if expected.is_ambiguous() || mismatches.len() >= MOST_MISMATCHES => diff.changing.push(frontend),
                None => mismatches.push(Mismatch {
                    frontend,
                    service: expected.service().or(found.and_then(|entry| entry.service.as_deref())),
                    found,
                    changed: Some(expected.changed),
                    known_since: frontends.known_since(expected),
                }),
            }
        }
        for mismatch in mismatches {
            // The request was old when it was answered, so a rule that has no entry may still be there.
            let is_untold =
                mismatch.found.is_none() && !matching.is_empty() && !rules.listed.contains(&mismatch.frontend);
            match mismatch.known_since <= self.from {
                true if is_untold => diff.differing_groups.push(mismatch.frontend.group()),
                false if is_untold => diff.changing.push(mismatch.frontend),
                true => diff.wrong.push(mismatch),
                false => diff.unproven.push(mismatch),
            }
        }
        diff.wrong.extend(entries.into_values().take(MOST_MISMATCHES).map(|it| Mismatch {
            frontend: it.frontend,
            service: it.service.as_deref(),
            found: Some(it),
            changed: None,
            known_since: Timestamp::UNIX_EPOCH,
        }));
        // A NodePort is known by its number, so it stands first.
        diff.wrong.sort_by_key(|it| (!it.frontend.is_node_port(), it.frontend));
    }

    /// The latest first, each with the change that ended it.
    fn allowed_digests<'s>(
        &'s self,
        frontend: Frontend,
        expected: &'s Expected,
        changes: &'s [&'a FrontendChange],
    ) -> impl Iterator<Item = (u32, Option<&'a FrontendChange>)> + 's {
        let present = self.views.iter().map(move |view| (view.digest(frontend, expected), None));
        let before =
            |change: &'s &'a FrontendChange| self.views.iter().map(|it| (it.digest_before(change), Some(*change)));
        present.chain(changes.iter().flat_map(before))
    }
}

/// How many groups one request may have listed.
pub(crate) fn most_listed_groups(cluster: &Cluster) -> usize {
    (MOST_LISTED * Frontend::GROUPS / cluster.frontends.count().max(1)).clamp(1, MOST_GROUPS)
}

/// What to ask of the kube-proxy of `node`, so that `groups` are listed.
pub(crate) fn request(cluster: &Cluster, node: &str, groups: Vec<u8>, now: Timestamp) -> ProxyRequest {
    let mut expected = BTreeSet::new();
    let view =
        cluster.nodes.get(node).filter(|_| !groups.is_empty()).map(|it| NodeView::of_last_report(cluster, it, now));
    if let Some(Ok(view)) = view
        && let Ok(Some(proxy)) = view.proxy()
    {
        let views = views(view.node, proxy, &proxy.rules);
        for (frontend, it) in cluster.frontends.iter().filter(|(_, it)| groups.contains(&it.group)) {
            expected.extend(views.iter().map(|view| view.digest(frontend, it)).filter(|digest| *digest != 0));
        }
    }
    let left_out = cluster.frontends.ambiguous().map(|(frontend, _)| frontend).take(MOST_LEFT_OUT).collect();
    ProxyRequest { listed_groups: groups, listed: Vec::new(), expected: expected.into_iter().collect(), left_out }
}
