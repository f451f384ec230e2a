//! The summaries of all nodes. Each is checked against the cache whenever it is used, so none is ever out of date.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use portdrift_cluster::{
    Cluster, Node, Requirements, Unread, Version,
    object::{NodeTerm, ObjectKind},
};

use super::{shared::SharedParts, summary::NodeSummary};

/// Remembers the ports of each node of one cluster, so that a listing judges only the nodes that have changed.
///
/// The default keeps no rows, which suits a single listing.
#[derive(Debug, Default)]
pub struct PortIndex {
    nodes: HashMap<Arc<str>, NodeSummary>,
    shared: SharedParts,
    circumstances: Option<Circumstances>,
}

/// All that a summary reads beyond its own node.
#[derive(Debug, PartialEq)]
struct Circumstances {
    unread: BTreeMap<ObjectKind, Unread>,
    outage: Option<String>,
    version: Version,
    knows_endpoints: bool,
    agents: Vec<AgentPlacement>,
}

/// What decides the nodes on which a DaemonSet of agents should have a pod.
type AgentPlacement = (Arc<Requirements>, Option<Box<[NodeTerm]>>);

impl PortIndex {
    /// One for many listings.
    pub fn keeping_rows() -> Self {
        let mut index = Self::default();
        index.shared.keeps_rows = true;
        index
    }

    /// Summarises the nodes that have changed, ahead of the next listing. Gives false if it paused before the end.
    pub fn refresh(&mut self, cluster: &Cluster, now: Timestamp, mut should_pause: impl FnMut() -> bool) -> bool {
        self.check_circumstances(cluster);
        for node in cluster.nodes.values() {
            if self.current(cluster, node, now).is_none() {
                self.summarise(cluster, node, now);
                if should_pause() {
                    return false;
                }
            }
        }
        if self.nodes.len() > cluster.nodes.len() {
            self.nodes.retain(|name, _| cluster.nodes.contains_key(&**name));
        }
        self.shared.forget_unused();
        true
    }

    /// Must come before `with_summary`, whenever the cache may have changed.
    pub(super) fn check_circumstances(&mut self, cluster: &Cluster) {
        let present = Some(Circumstances {
            unread: cluster.unread.clone(),
            outage: cluster.outage.clone(),
            version: cluster.version(),
            knows_endpoints: cluster.knows_endpoints(),
            agents: cluster.agents.values().map(|pod| (pod.requirements.clone(), pod.node_terms.clone())).collect(),
        });
        if self.circumstances != present {
            self.circumstances = present;
            self.nodes.clear();
            self.shared.forget_unused();
        }
    }

    pub(super) fn with_summary(
        &mut self,
        cluster: &Cluster,
        node: &Node,
        now: Timestamp,
        read: impl FnOnce(&NodeSummary),
    ) {
        match self.current(cluster, node, now) {
            Some(summary) => read(summary),
            None => read(self.summarise(cluster, node, now)),
        }
    }

    fn current(&self, cluster: &Cluster, node: &Node, now: Timestamp) -> Option<&NodeSummary> {
        self.nodes.get(node.name.as_str()).filter(|summary| summary.is_current(cluster, node, now))
    }

    fn summarise(&mut self, cluster: &Cluster, node: &Node, now: Timestamp) -> &NodeSummary {
        let summary = NodeSummary::new(cluster, node, &mut self.shared, now);
        self.nodes.entry(Arc::clone(&summary.name)).insert_entry(summary).into_mut()
    }
}
