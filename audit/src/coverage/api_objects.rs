//! Whether the cached objects of the API server can be trusted.

use portdrift_cluster::{Cluster, Node, Unread, object::ObjectKind};
use portdrift_model::drift::Gap;

use crate::coverage::unknown::{Read, gap};

/// No object of `kind` is missing from the cache, though it may be out of date.
pub(crate) fn all_listed(cluster: &Cluster, kind: ObjectKind) -> Read<()> {
    cluster.missing(kind).map_or(Ok(()), |reason| Err(gap(None, "api", reason)))
}

/// The objects of these kinds are all there, and are those of the present.
pub(crate) fn all_current(cluster: &Cluster, kinds: &[ObjectKind]) -> Read<()> {
    let unread = kinds.iter().find_map(|kind| cluster.unread.get(kind));
    unread.map_or(Ok(()), |unread| Err(gap(None, "api", unread.reason())))
}

/// The API server answers, and the watches of nodes, pods and reports follow it.
pub(crate) fn cache_is_live(cluster: &Cluster) -> Read<()> {
    api_answers(cluster)?;
    for kind in [ObjectKind::Node, ObjectKind::Pod, ObjectKind::PortReport] {
        if let Some(Unread::Stale(reason)) = cluster.unread.get(&kind) {
            return Err(gap(None, "api", reason));
        }
    }
    Ok(())
}

pub(crate) fn api_answers(cluster: &Cluster) -> Read<()> {
    cluster.outage.as_ref().map_or(Ok(()), |cause| Err(gap(None, "api", &format!("the audit is paused: {cause}"))))
}

/// What the API server says of the node's pods is what its kubelet sees.
pub(crate) fn kubelet_reports(node: &Node) -> Read<()> {
    if node.ready.is_some() { Ok(()) } else { Err(silent_kubelet_gap(node)) }
}

pub(crate) fn silent_kubelet_gap(node: &Node) -> Gap {
    let reason =
        "the node is NotReady and its kubelet is silent, so what the API server says of its pods is out of date";
    gap(Some(&node.name), "api", reason)
}

/// Ask this before an agent is blamed for its silence.
pub(crate) fn node_is_ready(node: &Node) -> Read<()> {
    let Some(why) = node.why_not_ready() else { return Ok(()) };
    Err(gap(Some(&node.name), "node", &format!("the node is NotReady, so it cannot be read: {why}")))
}
