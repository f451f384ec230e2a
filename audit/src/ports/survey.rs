//! One pass over the nodes and their ports, which can pause between two nodes.
//!
//! Few ports are judged in it. Most ports of a large cluster are NodePorts, and most of those fare alike on every node,
//! so such a port is judged once for each [`NodePortSetup`]. The index has the rows of most other ports.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::Port;

use super::{
    PortIndex, PortQuery,
    claims::{NodeClaims, PortClaim, Wanted},
    rows::NodeRow,
    service_ports::ServicePorts,
    summary::NodeSummary,
};
use crate::{
    node::NodePortSetup,
    scheduler::probe::{Ghost, Probes},
};

/// Nodes can each have a setup of their own, and then nothing is gained by remembering them all.
const MOST_SETUPS: usize = 256;

/// What a survey reads.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Inputs<'a> {
    pub cluster: &'a Cluster,
    pub probes: &'a Probes,
    pub now: Timestamp,
}

/// Work that visits each node. The cache may change while it is paused.
pub trait Survey {
    /// What it finds.
    type Result;

    /// Goes on from where it paused, and asks `should_pause` after each node. Gives the result after the last.
    fn advance(
        &mut self,
        inputs: Inputs<'_>,
        index: &mut PortIndex,
        should_pause: &mut dyn FnMut() -> bool,
    ) -> Option<Self::Result>;

    /// Runs it without a pause.
    fn complete(&mut self, inputs: Inputs<'_>, index: &mut PortIndex) -> Self::Result {
        loop {
            if let Some(result) = self.advance(inputs, index, &mut || false) {
                return result;
            }
        }
    }
}

/// How far a survey has come.
#[derive(Debug, Default)]
pub(super) struct Progress {
    last_node: Option<String>,
}

impl Progress {
    /// Visits the further nodes that `query` picks. Gives whether it came to the end.
    pub fn visit_nodes(
        &mut self,
        Inputs { cluster, now, .. }: Inputs<'_>,
        query: &PortQuery,
        index: &mut PortIndex,
        should_pause: &mut dyn FnMut() -> bool,
        mut visit: impl FnMut(&Node, &NodeSummary),
    ) -> bool {
        index.check_circumstances(cluster);
        let start = self.last_node.take().map_or(Bound::Unbounded, Bound::Excluded);
        for (name, node) in cluster.nodes.range((start, Bound::Unbounded)).filter(|(name, _)| query.wants_node(name)) {
            visit(node, index.summary(cluster, node, now));
            if should_pause() {
                self.last_node = Some(name.clone());
                return false;
            }
        }
        true
    }
}

/// Gathers the ports that pass a query's filters.
pub(super) trait Tally {
    /// All that it needs to count a port again, for another node.
    type Outcome: Copy;

    /// Gives `None` if the result is true only of this node.
    fn add_claims(
        &mut self,
        summary: &NodeSummary,
        node: &NodeClaims<'_>,
        port: Port,
        claims: &[PortClaim<'_>],
    ) -> Option<Self::Outcome>;

    fn add_kept_row(&mut self, summary: &NodeSummary, port: Port, row: &NodeRow);

    fn repeat(&mut self, summary: &NodeSummary, outcome: Self::Outcome);
}

/// What is known of a NodePort on the nodes that have one setup and nothing else to do with that port.
#[derive(Clone, Copy)]
enum Known<Outcome> {
    Nothing,
    /// The filters leave it out.
    Hidden,
    Shown(Outcome),
}

/// Takes the ports of one node after another to a [`Tally`], while the cache does not change.
pub(super) struct Surveyor<'a, T: Tally> {
    inputs: Inputs<'a>,
    query: &'a PortQuery,
    is_wanted: &'a dyn Fn(Port) -> bool,
    service_ports: ServicePorts<'a>,
    ghosts: Vec<(&'a str, Port)>,
    /// By the address of a setup that the index shares, and then by position in `service_ports`.
    known: BTreeMap<*const NodePortSetup, KnownOfSetup<T::Outcome>>,
}

struct KnownOfSetup<Outcome> {
    /// Keeps another setup from getting the same address.
    _setup: Arc<NodePortSetup>,
    ports: Vec<Known<Outcome>>,
}

/// How a Service's port is dealt with on one node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Handling {
    Unpacked,
    /// Something else on the node has to do with it.
    Touched,
    /// It is the first of its setup, and the next nodes can repeat the result.
    Example(*const NodePortSetup),
    Repeated,
}

/// The ports that the scheduler wrongly counts, each with its node.
pub(super) fn ghost_ports(probes: &Probes) -> impl Iterator<Item = (&str, Port)> {
    let ghosts = probes.values().flat_map(|result| &result.ghosts);
    ghosts.filter_map(|ghost| if let Ghost::Port { node, port } = ghost { Some((&**node, *port)) } else { None })
}

impl<'a, T: Tally> Surveyor<'a, T> {
    pub fn new(inputs: Inputs<'a>, query: &'a PortQuery, is_wanted: &'a dyn Fn(Port) -> bool) -> Self {
        Self {
            inputs,
            query,
            is_wanted,
            service_ports: ServicePorts::new(inputs.cluster, is_wanted).with_endpoints(inputs.cluster),
            ghosts: ghost_ports(inputs.probes).filter(|(_, port)| is_wanted(*port)).collect(),
            known: BTreeMap::new(),
        }
    }

    pub fn visit(&mut self, node: &Node, summary: &NodeSummary, tally: &mut T) {
        let ghosts = self.ghosts.iter().filter(|(on, _)| *on == node.name);
        let mut to_judge: Vec<_> = ghosts.map(|(_, port)| *port).collect();
        let handlings = self.repeat_node_ports(summary, &mut to_judge, tally);
        let of_services = self.service_ports.ports.iter().zip(&handlings);
        to_judge.extend(of_services.filter(|(_, handling)| **handling != Handling::Repeated).map(|(port, _)| *port));
        to_judge.sort_unstable();

        let shared = to_judge.len();
        for &port in summary.own_ports.iter().filter(|port| (self.is_wanted)(**port)) {
            let row = summary.kept_row(port).filter(|_| to_judge[..shared].binary_search(&port).is_err());
            match row.and_then(|row| Some((row, self.query.shows_row(row)?))) {
                Some((row, true)) => tally.add_kept_row(summary, port, row),
                Some((_, false)) => {}
                None => to_judge.push(port),
            }
        }
        if !to_judge.is_empty() {
            to_judge.sort_unstable();
            self.judge(node, summary, &to_judge, &handlings, tally);
        }
    }

    /// Repeats each packed NodePort whose outcome is known. Packed ports of no Service are added to `to_judge`.
    fn repeat_node_ports(&mut self, summary: &NodeSummary, to_judge: &mut Vec<Port>, tally: &mut T) -> Vec<Handling> {
        let mut handlings = vec![Handling::Unpacked; self.service_ports.ports.len()];
        let of_ghosts = to_judge.iter().filter_map(|port| self.service_ports.position(*port));
        for position in self.service_ports.touched_on(summary).chain(of_ghosts) {
            handlings[position] = Handling::Touched;
        }
        if self.known.len() > MOST_SETUPS {
            self.known.clear();
        }
        for pack in &summary.packs {
            let packed = self.service_ports.in_pack(&pack.ports, self.is_wanted);
            to_judge.extend(&packed.left_over);
            let Some(setup) = &pack.setup else { continue };
            let nothing_known =
                || KnownOfSetup { _setup: Arc::clone(setup), ports: vec![Known::Nothing; handlings.len()] };
            let known = self.known.entry(Arc::as_ptr(setup)).or_insert_with(nothing_known);
            for &position in &packed.of_services {
                if handlings[position] != Handling::Unpacked {
                    continue;
                }
                handlings[position] = match known.ports[position] {
                    Known::Nothing => Handling::Example(Arc::as_ptr(setup)),
                    Known::Hidden => Handling::Repeated,
                    Known::Shown(outcome) => {
                        tally.repeat(summary, outcome);
                        Handling::Repeated
                    }
                };
            }
        }
        handlings
    }

    /// `ports` are in order.
    fn judge(&mut self, node: &Node, summary: &NodeSummary, ports: &[Port], handlings: &[Handling], tally: &mut T) {
        let is_judged = |port| ports.binary_search(&port).is_ok();
        let claims = claims_on(self.inputs, node, &is_judged);
        let held: BTreeMap<_, _> = claims.by_port();
        for (port, mut on_port) in held {
            let result = match self.query.filter_claims(&claims, port, &mut on_port) {
                true => tally.add_claims(summary, &claims, port, &on_port).map_or(Known::Nothing, Known::Shown),
                false => Known::Hidden,
            };
            if let Some(position) = self.service_ports.position(port)
                && let Handling::Example(setup) = handlings[position]
                && let Some(known) = self.known.get_mut(&setup)
            {
                known.ports[position] = result;
            }
        }
    }
}

/// What every view says of the wanted ports of `node`.
pub(super) fn claims_on<'a>(inputs: Inputs<'a>, node: &'a Node, is_wanted: &'a dyn Fn(Port) -> bool) -> NodeClaims<'a> {
    let wanted = Wanted { probes: Some(inputs.probes), ..Wanted::ports(is_wanted) };
    NodeClaims::of(inputs.cluster, node, wanted, inputs.now)
}
