//! The victims of a finding about a workload's waiting pods.

use portdrift_cluster::Pod;
use portdrift_model::{Severity, Victim};
use portdrift_scheduling::node_filters;

use crate::findings::candidate::{Candidate, Party};

/// A finding that spans more nodes is about the cluster, and not about any one of them.
const MOST_NODES: usize = 20;

/// Names each of `pods`, on the node that it is pinned to, and the `nodes` that keep them waiting.
pub(super) fn with_waiting_pods<'a>(
    candidate: Candidate,
    pods: impl IntoIterator<Item = &'a Pod>,
    nodes: impl IntoIterator<Item = &'a str>,
) -> Candidate {
    let first = candidate.finding.first_victim();
    let waiting = pods.into_iter().map(|pod| {
        let pinned = node_filters::pinned_nodes(pod).into_iter().flatten().next();
        let node = first.node.clone().or(pinned.map(Into::into));
        Party::Pod(pod).in_place_of(Victim { node, ..first.clone() })
    });
    let mut victims: Vec<_> = waiting.collect();
    let nodes: Vec<_> = nodes.into_iter().take(MOST_NODES + 1).collect();
    if first.node.is_none() && nodes.len() <= MOST_NODES {
        // Filters find the finding by these nodes. They get no alert, since nothing on them is hurt.
        let place = Victim { port: first.port, address: first.address, is_cause: true, ..Victim::new(Severity::Info) };
        victims.extend(nodes.into_iter().map(|node| Victim { node: Some(node.into()), ..place.clone() }));
    }
    candidate.also_affects(victims)
}
