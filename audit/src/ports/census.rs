//! Which ports a query matches, and about how much memory the rows of each will take.

use std::collections::BTreeMap;

use portdrift_cluster::Node;
use portdrift_model::Port;

use super::{
    Plan, PortIndex, PortQuery,
    claims::{NodeClaims, PortClaim},
    rows::NodeRow,
    service_ports::ServicePorts,
    summary::NodeSummary,
    survey::{Inputs, Progress, Survey, Surveyor, Tally, claims_on, ghost_ports},
};

/// What one node adds to a port. To a NodePort's row it adds only its name, and to a kept row also its holder's.
const NODE_PORT_BYTES: usize = 32;
const KEPT_ROW_BYTES: usize = 100;
/// Any other port may have a row of its own on each node.
const OWN_ROW_BYTES: usize = 1200;

/// Finds the ports that match a query.
#[derive(Debug)]
pub struct Census {
    query: PortQuery,
    progress: Progress,
    sizes: Sizes,
    unread_nodes: Vec<String>,
}

#[derive(Debug, Default)]
struct Sizes(BTreeMap<Port, usize>);

impl Census {
    /// One that has seen no node yet.
    pub fn new(query: PortQuery) -> Self {
        let sizes = Sizes(query.single().map(|port| (port, 0)).into_iter().collect());
        Self { query, progress: Progress::default(), sizes, unread_nodes: Vec::new() }
    }
}

impl Survey for Census {
    type Result = Plan;

    fn advance(
        &mut self,
        inputs: Inputs<'_>,
        index: &mut PortIndex,
        should_pause: &mut dyn FnMut() -> bool,
    ) -> Option<Plan> {
        let Self { query, progress, sizes, unread_nodes } = self;
        // One port is listed whether or not it is held.
        let only_port = query.single();
        let is_wanted = |port| only_port.is_none() && query.wants_port(port);
        let mut surveyor = query.filters_holders().then(|| Surveyor::new(inputs, query, &is_wanted));
        let mut service_ports = ServicePorts::new(inputs.cluster, is_wanted);
        let ghosts: Vec<_> = ghost_ports(inputs.probes).filter(|(_, port)| is_wanted(*port)).collect();
        let mut unfiltered_nodes = 0;
        let visit = |node: &Node, summary: &NodeSummary| {
            let knows = |port| claims_on(inputs, node, &|_| false).knows(port);
            if !summary.is_read && !only_port.is_some_and(knows) {
                unread_nodes.push(node.name.clone());
            }
            if let Some(surveyor) = &mut surveyor {
                return surveyor.visit(node, summary, sizes);
            }
            unfiltered_nodes += 1;
            for &port in summary.own_ports.iter().filter(|port| is_wanted(**port)) {
                sizes.add(port, if summary.kept_row(port).is_some() { KEPT_ROW_BYTES } else { OWN_ROW_BYTES });
            }
            for pack in &summary.packs {
                let left_over = &service_ports.in_pack(&pack.ports, is_wanted).left_over;
                left_over.iter().for_each(|port| sizes.add(*port, NODE_PORT_BYTES));
            }
            ghosts.iter().filter(|(on, _)| *on == node.name).for_each(|(_, port)| sizes.add(*port, OWN_ROW_BYTES));
        };
        let has_ended = progress.visit_nodes(inputs, query, index, should_pause, visit);
        if unfiltered_nodes > 0 {
            service_ports.ports.iter().for_each(|port| sizes.add(*port, unfiltered_nodes * NODE_PORT_BYTES));
        }
        has_ended.then(|| Plan::new(inputs, query, std::mem::take(sizes).0, std::mem::take(unread_nodes)))
    }
}

impl Sizes {
    fn add(&mut self, port: Port, bytes: usize) {
        *self.0.entry(port).or_default() += bytes;
    }
}

impl Tally for Sizes {
    type Outcome = Port;

    fn add_claims(&mut self, _: &NodeSummary, _: &NodeClaims<'_>, port: Port, _: &[PortClaim<'_>]) -> Option<Port> {
        self.add(port, OWN_ROW_BYTES);
        Some(port)
    }

    fn add_kept_row(&mut self, _: &NodeSummary, port: Port, _: &NodeRow) {
        self.add(port, KEPT_ROW_BYTES);
    }

    fn repeat(&mut self, _: &NodeSummary, port: Port) {
        self.add(port, NODE_PORT_BYTES);
    }
}
