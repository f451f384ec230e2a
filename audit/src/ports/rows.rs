//! What the inventory says of one port on one node.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use portdrift_model::{
    Family, Port,
    ports::{Exposed, Holding, Reachable},
    printable,
};

use super::{
    claims::{NodeClaims, PortClaim, most_open},
    exposure::is_node_local,
    owner::Owner,
};
use crate::{
    node::describe_mapping,
    trace::reachable::{reachable, reachable_at_all},
};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeRow {
    pub held_by: Box<[Arc<str>]>,
    pub addresses: Box<[IpAddr]>,
    /// Set if the port has one holder, and all its addresses are exposed alike.
    pub uniform_exposure: Option<Exposed>,
    pub description: Arc<Description>,
}

/// The part of a row that is the same for all replicas of a workload.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Description {
    /// With no nodes and no holders' names, and only those addresses that every node has.
    pub holding: Holding,
    /// Those of its holders.
    pub namespaces: BTreeSet<String>,
}

impl NodeRow {
    pub fn new(node: &NodeClaims<'_>, port: Port, claims: &[PortClaim<'_>], is_exact: bool) -> Self {
        let owners: Vec<_> = claims.iter().map(|claim| claim.owner()).collect();
        let holders: BTreeSet<_> = owners.iter().map(|owner| owner.holder()).collect();
        let bindings = node.bindings(port, claims);
        let exposed = most_open(&bindings);
        let is_uniform = holders.len() == 1 && bindings.values().all(|other| *other == exposed);
        let addresses = bindings.keys().copied().filter(|address| is_on_every_node(*address)).collect();
        let holding = Holding { exposed, addresses, ..describe(node, port, claims, &owners, is_exact) };
        let namespaces = owners.iter().filter_map(|owner| owner.namespace()).map(str::to_owned).collect();
        Self {
            held_by: holders.into_iter().map(|holder| holder.name.into()).collect(),
            addresses: bindings.into_keys().collect(),
            uniform_exposure: is_uniform.then_some(exposed),
            description: Arc::new(Description { holding, namespaces }),
        }
    }
}

fn is_on_every_node(address: IpAddr) -> bool {
    address.is_unspecified() || is_node_local(address)
}

/// Unless `is_exact`, it leaves out what differs between replicas, so that nodes fall together.
fn describe(
    node: &NodeClaims<'_>,
    port: Port,
    claims: &[PortClaim<'_>],
    owners: &[Owner<'_>],
    is_exact: bool,
) -> Holding {
    fn add(lines: &mut Vec<String>, line: &str) {
        let line = printable(line);
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    let (mut row, mut workloads) = (Holding { unread: node.unread_views(port), ..Holding::default() }, Vec::new());
    for (claim, owner) in claims.iter().zip(owners) {
        add(&mut workloads, &owner.workload());
        match *claim {
            PortClaim::Declared(pod, declared) => {
                let how = if pod.requirements.host_network { "hostNetwork" } else { "hostPort" };
                add(&mut row.api, &if is_exact { format!("{how} of {pod}") } else { how.to_owned() });
                let is_counted = !declared.of_sidecar || node.cluster.version().counts_sidecar_ports();
                add(&mut row.scheduler, if is_counted { "counted" } else { "not counted" });
            }
            PortClaim::NodePort(service) if service.health_check_port == Some(port) => {
                add(&mut row.api, &format!("healthCheckNodePort of {}", owner.name()));
            }
            PortClaim::NodePort(_) => add(&mut row.api, &format!("NodePort of {}", owner.name())),
            PortClaim::Ghost => add(&mut row.scheduler, "held in its cache, as a probe showed"),
            PortClaim::Sandbox(_, sandbox, _) if is_exact => {
                add(&mut row.runtime, &format!("sandbox of {}/{}", sandbox.namespace, sandbox.name));
            }
            PortClaim::Sandbox(..) => add(&mut row.runtime, "sandbox"),
            PortClaim::Socket(_, socket) => {
                let process = socket.process.as_ref().map_or("an unknown process", |process| &process.name);
                let local = SocketAddr::new(socket.address, port.number);
                let line = match (is_exact, is_on_every_node(socket.address)) {
                    (true, true) => format!("{process} is {} on {local}/{}", socket.state, port.protocol),
                    (true, false) => format!("{process} is {} on an address of the node", socket.state),
                    (false, _) => format!("{process} is {}", socket.state),
                };
                add(&mut row.kernel, &line);
            }
            PortClaim::Mapping(_, mapping) => {
                let rule = if is_exact { describe_mapping(mapping) } else { format!("{} rule", mapping.datapath) };
                let remark = match owner {
                    Owner::Leaked => " (leaked)",
                    Owner::Foreign(_) => " (outside Kubernetes)",
                    _ => "",
                };
                add(&mut row.kernel, &(rule + remark));
            }
        }
    }
    row.workload = workloads.join(" + ");
    if let Ok(view) = &node.view {
        let any = Family::IPv4.wildcard();
        let served = claims.iter().filter_map(|claim| match claim {
            PortClaim::Socket(_, socket) if socket.dual_stack => Some(any),
            _ => claim.address().filter(|_| claim.is_in_kernel()),
        });
        let (state, obstacle) = match node.shows_outcome(port, claims) {
            true => reachable_at_all(view, served, port).unwrap_or_else(|| reachable(view, any, port)),
            false => (Reachable::Unknown, Some("the port may have changed since the node's last report".to_owned())),
        };
        (row.reachable, row.obstacle) = (Some(state), obstacle);
    }
    row
}
