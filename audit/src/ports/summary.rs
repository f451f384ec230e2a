//! What the inventory needs to know of one node, in a form that stays true until that node changes.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::{Origin, Port, PortSet};

use super::{
    claims::{NodeClaims, PortClaim, SETTLING_TIME, Wanted},
    owner::Owner,
    rows::NodeRow,
    shared::SharedParts,
};
use crate::{
    coverage::{agent_health::scan_timed_out, reports::read_node},
    node::{NodePortSetup, NodeView},
};

/// The rows of a node with more ports of its own would take too much memory, and are made when they are asked for.
const MOST_KEPT_ROWS: usize = 32;

#[derive(Debug)]
pub(super) struct NodeSummary {
    pub name: Arc<str>,
    /// Every socket, rule and sandbox of the node is known.
    pub is_read: bool,
    /// The ports that its pods, sandboxes, sockets and unpacked rules have, in order.
    pub own_ports: Box<[Port]>,
    /// The rows of those of them that depend neither on a Service nor on the time.
    rows: Box<[(Port, Arc<NodeRow>)]>,
    /// The ports that have a block of their own, outside the packs.
    pub blocked_ports: Box<[Port]>,
    pub packs: Box<[Pack]>,
    /// They cover every address that may be the node's or one of its pods'.
    pub networks: Box<[IpNet]>,
    pub followed_addresses: Box<[IpAddr]>,
    revision: u64,
    /// While a scan request is open, whether the agent's time to answer was over.
    has_timed_out: Option<bool>,
}

/// Packed NodePorts.
#[derive(Debug)]
pub(super) struct Pack {
    pub ports: Arc<PortSet>,
    /// `None` if the node's ports cannot be compared with those of other nodes.
    pub setup: Option<Arc<NodePortSetup>>,
}

impl NodeSummary {
    pub fn new(cluster: &Cluster, node: &Node, shared: &mut SharedParts, now: Timestamp) -> Self {
        let read = read_node(cluster, node, now);
        let view = read.as_ref().ok();
        let declared = cluster.pods.active_on(&node.name).filter(|_| cluster.has_api);
        let declared = declared.flat_map(|pod| &pod.requirements.ports).map(|declared| declared.port);
        let own_ports = in_order(declared.chain(view.into_iter().flat_map(NodeView::unpacked_ports)));

        let keeps_rows = own_ports.len() <= MOST_KEPT_ROWS && shared.has_room_for_rows();
        let is_kept = |port| keeps_rows && own_ports.binary_search(&port).is_ok();
        let claims = NodeClaims::of_read(cluster, node, read.clone(), Wanted::ports(&is_kept));
        let on_ports = if keeps_rows { claims.by_port() } else { Default::default() };
        let lasting = on_ports.iter().filter(|(_, on_port)| on_port.iter().all(|claim| is_lasting(*claim, now)));
        let rows = lasting.map(|(port, on_port)| (*port, shared.row(NodeRow::new(&claims, *port, on_port, false))));
        let rows = rows.collect();

        let pack = |(ports, setup): (&PortSet, Option<NodePortSetup>)| Pack {
            ports: shared.port_set(ports.clone()),
            // Without EndpointSlices, there is no quick way to tell which nodes have a Service's pods.
            setup: setup.filter(|_| cluster.knows_endpoints()).map(|setup| shared.setup(setup)),
        };
        let has_open_request = cluster.reports.get(&node.name).is_some_and(|report| report.unanswered_since.is_some());
        Self {
            name: node.name.as_str().into(),
            is_read: claims.is_read(),
            rows,
            blocked_ports: in_order(view.into_iter().flat_map(NodeView::ports_with_own_block)),
            packs: view.into_iter().flat_map(NodeView::packed_node_ports).map(pack).collect(),
            networks: view.map(NodeView::local_networks).unwrap_or_default().into(),
            followed_addresses: view.and_then(|view| view.followed_addresses().ok()).unwrap_or_default().into(),
            revision: node.revision,
            has_timed_out: has_open_request.then(|| scan_timed_out(cluster, &node.name, now)),
            own_ports: own_ports.clone(),
        }
    }

    /// No two nodes get the same revision, and it is quicker to compare than a name.
    pub fn is_surely_of(&self, node: &Node) -> bool {
        self.revision == node.revision && self.revision > 0
    }

    pub fn is_current(&self, cluster: &Cluster, node: &Node, now: Timestamp) -> bool {
        self.revision == node.revision
            && self.has_timed_out.is_none_or(|before| before == scan_timed_out(cluster, &node.name, now))
    }

    pub fn kept_row(&self, port: Port) -> Option<&NodeRow> {
        let position = self.rows.binary_search_by_key(&port, |(port, _)| *port).ok()?;
        Some(&self.rows[position].1)
    }
}

/// Whether only a change on the node can change what the inventory says of `claim`.
fn is_lasting(claim: PortClaim<'_>, now: Timestamp) -> bool {
    match claim.owner() {
        Owner::Pod(pod) => {
            pod.deadline.is_none() && now.duration_since(pod.since.max(pod.ready_changed)) >= SETTLING_TIME
        }
        Owner::Process(_) | Owner::Cgroup(_) | Owner::UnknownProcess => true,
        Owner::Foreign(_) => {
            matches!(claim, PortClaim::Mapping(_, rule) if matches!(rule.origin, Origin::Other { .. }))
        }
        Owner::Sandbox(_)
        | Owner::Service(_)
        | Owner::UnknownService(_)
        | Owner::Leaked
        | Owner::Leaving
        | Owner::Ghost
        | Owner::UnknownPod => false,
    }
}

fn in_order(ports: impl Iterator<Item = Port>) -> Box<[Port]> {
    let mut ports: Vec<_> = ports.collect();
    ports.sort_unstable();
    ports.dedup();
    ports.as_slice().into()
}
