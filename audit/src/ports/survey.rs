//! One pass over the nodes and their ports.
//!
//! Most ports of a large cluster are NodePorts, and most of those fare alike on every node. So such a port is judged
//! once for each [`NodePortSetup`], and the result is repeated for the other nodes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
};

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::{Port, ports::Exposed};

use super::{
    PortQuery,
    claims::{NodeClaims, PortClaim, Wanted, most_open},
};
use crate::{
    coverage::reports::read_node,
    node::{NodePortSetup, NodeView},
    scheduler::probe::{Ghost, Probes},
};

/// What is gathered in a survey.
pub(super) trait Tally {
    /// All that it needs to count a port again, for another node.
    type Outcome: Copy;

    /// `held` lacks the ports that are repeated.
    fn add_node(&mut self, node: &NodeClaims<'_>, held: &BTreeMap<Port, Vec<PortClaim<'_>>>);

    /// Gives `None` if the result is true only of this node.
    fn add_port(&mut self, node: &NodeClaims<'_>, port: Port, claims: &[PortClaim<'_>]) -> Option<Self::Outcome>;

    fn repeat_port(&mut self, node: &NodeClaims<'_>, port: Port, outcome: Self::Outcome);
}

/// The cluster, and the part of it that is asked about.
#[derive(Clone, Copy)]
pub(super) struct Survey<'a> {
    pub cluster: &'a Cluster,
    pub probes: &'a Probes,
    pub query: &'a PortQuery,
    pub now: Timestamp,
}

impl Survey<'_> {
    /// Gives `tally` every node that the query picks, and those of its ports that are wanted and pass the filters.
    pub fn run<T: Tally>(self, is_wanted: impl Fn(Port) -> bool, tally: &mut T) {
        let mut finder = OrdinaryPorts::new(self.cluster, self.probes);
        // By setup and port. `None` stands for a port that the filters hide.
        let mut outcomes = HashMap::<(usize, Port), Option<T::Outcome>>::new();
        for node in self.query.nodes_of(self.cluster) {
            let view = read_node(self.cluster, node, self.now);
            let ordinary = match &view {
                // One port's rows name each rule with its address.
                Ok(view) if self.query.single().is_none() => finder.of_node(view, &is_wanted),
                _ => Vec::new(),
            };
            let (mut repeated, mut first_seen) = (Vec::with_capacity(ordinary.len()), Vec::new());
            for (port, setup) in ordinary {
                match outcomes.get(&(setup, port)) {
                    Some(outcome) => repeated.push((port, *outcome)),
                    None => first_seen.push((port, setup)),
                }
            }

            let must_judge = |port| is_wanted(port) && repeated.binary_search_by_key(&port, |it| it.0).is_err();
            let wanted = Wanted { probes: Some(self.probes), ..Wanted::ports(&must_judge) };
            let claims = NodeClaims::of_read(self.cluster, node, view, wanted);
            let held = claims.by_port();
            tally.add_node(&claims, &held);
            for (port, mut on_port) in held {
                let outcome = match self.filter(&claims, port, &mut on_port) {
                    true => tally.add_port(&claims, port, &on_port).map(Some),
                    false => Some(None),
                };
                if let (Some(outcome), Ok(at)) = (outcome, first_seen.binary_search_by_key(&port, |it| it.0)) {
                    outcomes.insert((first_seen[at].1, port), outcome);
                }
            }
            for (port, outcome) in repeated.iter().filter_map(|(port, outcome)| Some((*port, (*outcome)?))) {
                tally.repeat_port(&claims, port, outcome);
            }
        }
    }

    /// Gives whether the port is shown. A namespace picks whole ports, so that it never hides who is in a pod's way.
    fn filter(self, node: &NodeClaims<'_>, port: Port, claims: &mut Vec<PortClaim<'_>>) -> bool {
        if self.query.exposed {
            keep_exposed(node, port, claims);
        }
        let is_any = self.query.namespaces.is_empty();
        claims.iter().any(|claim| is_any || self.query.wants_namespace(claim.owner().namespace()))
    }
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

/// Finds the packed NodePorts with which a node has nothing else to do.
struct OrdinaryPorts<'a> {
    cluster: &'a Cluster,
    /// The NodePorts that lead to each address.
    by_endpoint: HashMap<IpAddr, Vec<Port>>,
    /// The ports that the scheduler wrongly counts on some node.
    ghosts: BTreeSet<Port>,
    setups: BTreeMap<NodePortSetup<'a>, usize>,
}

impl<'a> OrdinaryPorts<'a> {
    fn new(cluster: &'a Cluster, probes: &Probes) -> Self {
        let mut by_endpoint = HashMap::<_, Vec<_>>::new();
        for (key, service) in &cluster.services {
            for endpoint in cluster.endpoints.of(key).iter().flat_map(|slice| &slice.endpoints) {
                by_endpoint.entry(endpoint.address).or_default().extend(&service.node_ports);
            }
        }
        let ghosts = probes.values().flat_map(|result| &result.ghosts);
        let ghosts = ghosts.filter_map(|ghost| if let Ghost::Port { port, .. } = ghost { Some(*port) } else { None });
        Self { cluster, by_endpoint, ghosts: ghosts.collect(), setups: BTreeMap::new() }
    }

    /// In order of port, each with the number of its setup.
    fn of_node(&mut self, view: &NodeView<'a>, is_wanted: impl Fn(Port) -> bool) -> Vec<(Port, usize)> {
        let mut ports = Vec::new();
        // Without EndpointSlices, there is no quick way to tell which nodes have a Service's pods.
        for (setup, packed) in view.packed_node_ports().into_iter().filter(|_| self.cluster.knows_endpoints()) {
            let next = self.setups.len();
            let number = *self.setups.entry(setup).or_insert(next);
            ports.extend(packed.iter().filter(|port| is_wanted(*port)).map(|port| (port, number)));
        }
        if !ports.is_empty() {
            let special = self.special_ports(view);
            ports.retain(|(port, _)| !special.contains(port) && !self.ghosts.contains(port));
            ports.sort_unstable();
            ports.dedup_by_key(|(port, _)| *port);
        }
        ports
    }

    /// Those that something else on the node uses, and those that lead to an endpoint there.
    fn special_ports(&self, view: &NodeView<'_>) -> BTreeSet<Port> {
        let by_address = view.local_addresses().filter_map(|address| self.by_endpoint.get(&address));
        let services = self.cluster.frontends.services_on(view.name()).filter_map(|key| self.cluster.services.get(key));
        let mut ports = view.unpacked_ports();
        ports.extend(by_address.chain(services.map(|service| &service.node_ports)).flatten());
        ports
    }
}
