//! Sums up the traces from many clients, or to many nodes, by how they end.

use std::{cmp::Reverse, collections::BTreeMap};

use portdrift_model::trace::{HopState, HopStep, Trace, TraceGroup, TraceVerdict};

use super::{connection::Connection, legs::atlas::Atlas};
use crate::{
    node::NodeView,
    words::{count, some_of},
};

/// One node's trace.
pub(super) struct Member {
    /// The node that it stands for.
    pub node: String,
    pub trace: Trace,
    /// The node has no use for the port, so it is no fault that nothing answers there.
    pub is_unused: bool,
}

/// The hops are those of the worst. `is_by_client` says that the nodes are those of the clients.
pub(super) fn sum_up(members: Vec<Member>, is_by_client: bool) -> Option<Trace> {
    let is_idle = |member: &Member| member.is_unused && member.trace.verdict == TraceVerdict::Blocked;
    let (idle, members): (Vec<_>, Vec<_>) = match members.iter().all(is_idle) {
        true => (Vec::new(), members),
        false => members.into_iter().partition(is_idle),
    };
    let (total, mut groups) = (members.len(), BTreeMap::<_, (Trace, Vec<String>)>::new());
    for Member { node, trace, .. } in members {
        let fault = trace.hops.iter().max_by_key(|hop| hop.state).filter(|hop| hop.state != HopState::Ok);
        // A rule's text is the same on every node that has it. Other details name the node or its pod.
        let cause = fault.map(|hop| (hop.step, (hop.step == HopStep::Firewall).then(|| hop.detail.clone())));
        let key = (Reverse(trace.verdict), cause, trace.warnings.is_empty());
        groups.entry(key).or_insert((trace, Vec::new())).1.push(node);
    }
    let group = |(trace, nodes): &(Trace, Vec<String>)| TraceGroup {
        nodes: nodes.clone(),
        verdict: trace.verdict,
        conclusion: trace.conclusion.clone(),
    };
    let summaries: Vec<_> = groups.values().map(group).collect();
    let failing: Vec<_> =
        summaries.iter().filter(|it| it.verdict != TraceVerdict::Delivered).flat_map(|it| &it.nodes).collect();
    let (mut worst, nodes) = groups.into_values().next()?;
    let extent = match nodes.len() {
        _ if is_by_client
            && worst.verdict == TraceVerdict::Blocked
            && nodes.len() == failing.len()
            && nodes.len() < total =>
        {
            format!(" (it fails only from {}, of {} tried)", some_of(&nodes), count(total, "node"))
        }
        1 => String::new(),
        all => format!(" (likewise {} {})", if is_by_client { "from" } else { "on" }, count(all - 1, "other node")),
    };
    if !idle.is_empty() {
        let names = some_of(idle.iter().map(|member| &member.node));
        worst.not_checked.push(format!("{names}, where no pod or process is meant to serve this port"));
    }
    Some(Trace { conclusion: worst.conclusion.clone() + &extent, groups: summaries, ..worst })
}

pub(super) fn uses_port(atlas: &Atlas<'_>, Connection { node, port, .. }: &Connection) -> bool {
    let cluster = atlas.cluster;
    let is_free = |view: NodeView<'_>| {
        view.mappings(*port).is_ok_and(|it| it.is_empty()) && view.sockets(*port).is_ok_and(|it| it.is_empty())
    };
    // A node with no pod of a `Local` Service has its rules all the same.
    if let Some(service) = cluster.service_of_node_port(*port).filter(|service| service.is_local) {
        return cluster.pods.active_on(node).any(|pod| service.selects(pod) || pod.declares(*port));
    }
    !atlas.view(node).is_ok_and(is_free)
        || cluster.pods.active_on(node).any(|pod| pod.declares(*port))
        || cluster.services.values().any(|service| service.node_ports.contains(port))
}
