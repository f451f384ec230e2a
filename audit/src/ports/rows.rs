//! The rows of `/ports`. Nodes on which every view says the same of a port share one.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::{
    Family, Port,
    ports::{Exposed, Holding, PortUse, Reachable},
    printable,
};

use super::{
    PortQuery,
    claims::{NodeClaims, PortClaim, Wanted, most_open},
    exposure::is_node_local,
    owner::Owner,
};
use crate::{
    node::describe_mapping,
    scheduler::probe::Probes,
    trace::reachable::{reachable, reachable_at_all},
};

/// What differs between the nodes of one row.
#[derive(Default)]
struct Members {
    nodes: Vec<String>,
    held_by: BTreeSet<String>,
    addresses: BTreeSet<IpAddr>,
    pids: BTreeSet<u32>,
}

/// The holders of `ports`, which are sorted. Its memory grows with their number, so see [`super::Plan`].
pub fn port_uses(
    cluster: &Cluster,
    probes: &Probes,
    query: &PortQuery,
    ports: &[Port],
    now: Timestamp,
) -> Vec<PortUse> {
    let is_exact = query.single().is_some();
    let (first, last) = (ports.first(), ports.last());
    let is_wanted = |port| (first..=last).contains(&Some(&port)) && ports.binary_search(&port).is_ok();
    let mut rows = BTreeMap::<Port, BTreeMap<Holding, Members>>::new();
    let mut free = BTreeMap::<Port, Vec<String>>::new();
    for node in query.nodes_of(cluster) {
        let wanted = Wanted { probes: Some(probes), ..Wanted::ports(&is_wanted) };
        let of_node = &NodeClaims::of(cluster, node, wanted, now);
        let by_port = of_node.by_port();
        let is_free = |port: &&Port| !by_port.contains_key(port) && of_node.unread_views(**port).is_empty();
        for port in ports.iter().take_while(|_| is_exact).filter(is_free) {
            free.entry(*port).or_default().push(node.name.clone());
        }
        for (port, claims) in &shown_claims(query, of_node, by_port) {
            let owners: Vec<_> = claims.iter().map(|claim| claim.owner()).collect();
            let bindings = of_node.bindings(*port, claims);
            let mut row = describe(of_node, *port, claims, &owners, is_exact);
            row.exposed = most_open(&bindings);
            row.addresses = bindings.keys().copied().filter(|address| is_on_every_node(*address)).collect();
            let members = rows.entry(*port).or_default().entry(row).or_default();
            members.held_by.extend(owners.iter().map(|owner| owner.name()));
            members.addresses.extend(bindings.into_keys());
            members.nodes.push(node.name.clone());
            match members.nodes.len() {
                1 if is_exact => members.pids = claims.iter().filter_map(pid).collect(),
                _ => members.pids.clear(),
            }
        }
    }
    let uses = ports.iter().map(|port| PortUse {
        port: *port,
        holders: rows.remove(port).into_iter().flatten().map(|(row, members)| members.fill(row)).collect(),
        free_on: is_exact.then(|| free.remove(port).unwrap_or_default()),
    });
    // A port that nobody holds is still an answer, if it was asked for.
    uses.filter(|used| is_exact || !used.holders.is_empty()).collect()
}

/// The claims that `query` asks for. A namespace picks whole ports, so that it never hides who is in a pod's way.
pub(super) fn shown_claims<'a>(
    query: &PortQuery,
    node: &NodeClaims<'_>,
    mut by_port: BTreeMap<Port, Vec<PortClaim<'a>>>,
) -> BTreeMap<Port, Vec<PortClaim<'a>>> {
    by_port.retain(|port, claims| {
        if query.exposed {
            keep_exposed(node, *port, claims);
        }
        claims.iter().any(|claim| query.namespaces.is_empty() || query.wants_namespace(claim.owner().namespace()))
    });
    by_port
}

/// Judges each holder and each address by itself, as two holders can share a port's number.
fn keep_exposed(node: &NodeClaims<'_>, port: Port, claims: &mut Vec<PortClaim<'_>>) {
    let mut by_holder = BTreeMap::<_, Vec<_>>::new();
    for claim in claims.iter() {
        by_holder.entry(claim.owner().holder()).or_default().push(*claim);
    }
    let bindings: BTreeMap<_, _> =
        by_holder.into_iter().map(|(holder, claims)| (holder, node.bindings(port, &claims))).collect();
    claims.retain(|claim| {
        let of_holder = &bindings[&claim.owner().holder()];
        let own = claim.address().filter(|_| claim.is_in_kernel()).and_then(|address| of_holder.get(&address));
        own.copied().unwrap_or_else(|| most_open(of_holder)) != Exposed::No
    });
}

impl Members {
    fn fill(self, row: Holding) -> Holding {
        Holding {
            nodes: self.nodes,
            held_by: Vec::from_iter(self.held_by),
            addresses: Vec::from_iter(self.addresses),
            pids: Vec::from_iter(self.pids),
            ..row
        }
    }
}

fn is_on_every_node(address: IpAddr) -> bool {
    address.is_unspecified() || is_node_local(address)
}

fn pid(claim: &PortClaim<'_>) -> Option<u32> {
    let PortClaim::Socket(_, socket) = claim else { return None };
    socket.process.as_ref().map(|process| process.pid)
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
