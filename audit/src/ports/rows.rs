//! The rows of `/ports`. Nodes on which every view says the same of a port share one.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::{
    Family, Port,
    ports::{Holding, PortUse, Reachable},
    printable,
};

use super::{
    PortQuery,
    claims::{NodeClaims, PortClaim, most_open},
    exposure::is_node_local,
    owner::Owner,
    survey::{Survey, Tally},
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
    let (first, last) = (ports.first(), ports.last());
    let is_wanted = |port| (first..=last).contains(&Some(&port)) && ports.binary_search(&port).is_ok();
    let mut table = RowTable { only_port: query.single().and(first.copied()), ..RowTable::default() };
    Survey { cluster, probes, query, now }.run(is_wanted, &mut table);

    let RowTable { only_port, mut rows, mut members, mut free_on } = table;
    let uses = ports.iter().map(|port| {
        let rows = rows.remove(port).into_iter().flatten();
        PortUse {
            port: *port,
            holders: rows.map(|(row, at)| std::mem::take(&mut members[at]).fill(row)).collect(),
            free_on: only_port.map(|_| std::mem::take(&mut free_on)),
        }
    });
    // A port that nobody holds is still an answer, if it was asked for.
    uses.filter(|used| only_port.is_some() || !used.holders.is_empty()).collect()
}

#[derive(Default)]
struct RowTable {
    /// Set if just one port is asked for. It is shown pod by pod, and with the nodes on which it is free.
    only_port: Option<Port>,
    /// Each with the position of its members.
    rows: BTreeMap<Port, BTreeMap<Holding, usize>>,
    members: Vec<Members>,
    free_on: Vec<String>,
}

/// A row that another node can join.
#[derive(Clone, Copy)]
struct SharedRow {
    members: usize,
    /// One bit for each of the node's followed addresses, set where the port is bound to that address.
    own_addresses: u64,
}

fn followed_addresses<'a>(node: &NodeClaims<'a>) -> &'a [IpAddr] {
    node.view.as_ref().ok().and_then(|view| view.followed_addresses().ok()).unwrap_or_default()
}

impl Tally for RowTable {
    type Outcome = SharedRow;

    fn add_node(&mut self, node: &NodeClaims<'_>, held: &BTreeMap<Port, Vec<PortClaim<'_>>>) {
        if self.only_port.is_some_and(|port| !held.contains_key(&port) && node.unread_views(port).is_empty()) {
            self.free_on.push(node.node.name.clone());
        }
    }

    fn add_port(&mut self, node: &NodeClaims<'_>, port: Port, claims: &[PortClaim<'_>]) -> Option<SharedRow> {
        let is_exact = self.only_port.is_some();
        let owners: Vec<_> = claims.iter().map(|claim| claim.owner()).collect();
        let bindings = node.bindings(port, claims);
        let mut row = describe(node, port, claims, &owners, is_exact);
        row.exposed = most_open(&bindings);
        row.addresses = bindings.keys().copied().filter(|address| is_on_every_node(*address)).collect();
        let names_node = row.obstacle.as_ref().is_some_and(|text| mentions_node(text, node));

        let at = *self.rows.entry(port).or_default().entry(row).or_insert_with(|| {
            self.members.push(Members::default());
            self.members.len() - 1
        });
        let members = &mut self.members[at];
        members.held_by.extend(owners.iter().map(|owner| owner.name()));
        members.addresses.extend(bindings.keys());
        members.nodes.push(node.node.name.clone());
        match members.nodes.len() {
            1 if is_exact => members.pids = claims.iter().filter_map(pid).collect(),
            _ => members.pids.clear(),
        }

        let mut own_addresses = 0;
        for (position, _) in (0..).zip(followed_addresses(node)).filter(|(_, it)| bindings.contains_key(it)) {
            own_addresses |= 1_u64.checked_shl(position)?;
        }
        (!names_node).then_some(SharedRow { members: at, own_addresses })
    }

    fn repeat_port(&mut self, node: &NodeClaims<'_>, _: Port, row: SharedRow) {
        let members = &mut self.members[row.members];
        members.nodes.push(node.node.name.clone());
        let own = (0..u64::BITS).zip(followed_addresses(node)).filter(|(bit, _)| row.own_addresses >> bit & 1 == 1);
        members.addresses.extend(own.map(|(_, address)| address));
    }
}

fn mentions_node(text: &str, node: &NodeClaims<'_>) -> bool {
    text.contains(&node.node.name) || followed_addresses(node).iter().any(|it| text.contains(&it.to_string()))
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
