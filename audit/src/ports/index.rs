//! The summaries of all nodes. Each is checked against the cache whenever it is used, so none is ever out of date.

use std::{collections::BTreeMap, sync::Arc};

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
    /// In order of name, which is the order of every pass.
    nodes: Vec<NodeSummary>,
    /// The position after the last node that was asked for.
    next: usize,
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
            let (_, is_new) = self.update(cluster, node, now);
            if is_new && should_pause() {
                return false;
            }
        }
        if self.nodes.len() > cluster.nodes.len() {
            self.nodes.retain(|summary| cluster.nodes.contains_key(&*summary.name));
        }
        self.shared.forget_unused();
        true
    }

    /// Must come before `summary`, whenever the cache may have changed.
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

    pub(super) fn summary(&mut self, cluster: &Cluster, node: &Node, now: Timestamp) -> &NodeSummary {
        let (position, _) = self.update(cluster, node, now);
        &self.nodes[position]
    }

    /// Gives the position of the node's summary, and whether it had to be made.
    fn update(&mut self, cluster: &Cluster, node: &Node, now: Timestamp) -> (usize, bool) {
        let found = match self.nodes.get(self.next) {
            Some(summary) if summary.is_surely_of(node) => Ok(self.next),
            _ => self.nodes.binary_search_by_key(&&*node.name, |summary| &summary.name),
        };
        let (Ok(position) | Err(position)) = found;
        self.next = position + 1;
        match found {
            Ok(_) if self.nodes[position].is_current(cluster, node, now) => return (position, false),
            Ok(_) => self.nodes[position] = NodeSummary::new(cluster, node, &mut self.shared, now),
            Err(_) => self.nodes.insert(position, NodeSummary::new(cluster, node, &mut self.shared, now)),
        }
        (position, true)
    }
}
