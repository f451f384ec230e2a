//! A node with its last report, and the pods that the API server puts on it.

use std::{fmt::Display, rc::Rc};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, Pod, Unrecognised};
use portdrift_model::{Scan, SourceName, drift::Gap};

use super::index::NodeIndex;
use crate::coverage::unknown::{Read, gap};

#[derive(Clone)]
pub(crate) struct NodeView<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    pub now: Timestamp,
    pub(super) scan: &'a Scan,
    pub(super) unrecognised: &'a [Unrecognised],
    /// The sandboxes are all there, and are those of this node's kubelet. Some may lack details.
    pub(super) knows_sandboxes: bool,
    pub(super) index: Rc<NodeIndex<'a>>,
}

impl<'a> NodeView<'a> {
    /// Whether or not its agent still works. Rules get their view from `coverage::read_node`.
    pub fn of_last_report(cluster: &'a Cluster, node: &'a Node, now: Timestamp) -> Read<Self> {
        let unusable = |reason: &str| gap(Some(&node.name), "report", reason);
        let report = cluster.reports.get(&node.name).ok_or_else(|| unusable("the node has no report"))?;
        let scan = report.scan.as_ref().map_err(|reason| unusable(reason))?;
        Ok(Self { unrecognised: &report.unrecognised, ..Self::of_scan(cluster, node, scan, now) })
    }

    pub fn of_scan(cluster: &'a Cluster, node: &'a Node, scan: &'a Scan, now: Timestamp) -> Self {
        let pods = cluster.pods.on(&node.name);
        // A node can have a second runtime, such as Docker's containerd. It answers, and knows none of the pods.
        let mut serving = pods.iter().filter(|pod| pod.is_serving()).peekable();
        let is_the_kubelets = scan.truncated
            || serving.peek().is_none()
            || serving.any(|pod| scan.sandboxes.iter().any(|it| pod.has_uid(&it.uid)));
        let knows_sandboxes = lists_sandboxes(scan) && is_the_kubelets;
        let index = Rc::new(NodeIndex::new(pods, &scan.sandboxes));
        Self { cluster, node, now, scan, unrecognised: &[], knows_sandboxes, index }
    }

    pub fn name(&self) -> &'a str {
        &self.node.name
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.cluster.pods.active_on(&self.node.name)
    }

    pub fn serving_pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.pods().filter(|pod| pod.is_serving())
    }

    pub fn gap(&self, source: impl Display, reason: &str) -> Gap {
        gap(Some(&self.node.name), source, reason)
    }
}

/// A sandbox that gives no status is still listed.
pub(super) fn lists_sandboxes(scan: &Scan) -> bool {
    scan.read(SourceName::Runtime) || scan.unread_part(SourceName::Runtime).is_some()
}
