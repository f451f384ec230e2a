//! The rows of `/ports`. Nodes on which every view says the same of a port share one.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use portdrift_cluster::Node;
use portdrift_model::{
    Port,
    ports::{Holding, PortUse},
};

use super::{
    PortIndex, PortQuery,
    claims::{NodeClaims, PortClaim},
    rows::{Description, NodeRow},
    summary::NodeSummary,
    survey::{Inputs, Progress, Survey, Surveyor, Tally, claims_on},
};

/// Finds the holders of some ports. Its memory grows with their number, so see [`super::Plan`].
#[derive(Debug)]
pub struct HolderSurvey {
    query: PortQuery,
    ports: Vec<Port>,
    progress: Progress,
    table: RowTable,
}

impl HolderSurvey {
    /// `ports` are in order.
    pub fn new(query: PortQuery, ports: Vec<Port>) -> Self {
        Self { query, ports, progress: Progress::default(), table: RowTable::default() }
    }
}

impl Survey for HolderSurvey {
    type Result = Vec<PortUse>;

    fn advance(
        &mut self,
        inputs: Inputs<'_>,
        index: &mut PortIndex,
        should_pause: &mut dyn FnMut() -> bool,
    ) -> Option<Self::Result> {
        let Self { query, ports, progress, table } = self;
        let only_port = query.single().and(ports.first().copied());
        let is_wanted = |port| ports.binary_search(&port).is_ok();
        let mut surveyor = Surveyor::new(inputs, query, &is_wanted);
        let visit = |node: &Node, summary: &NodeSummary| match only_port {
            Some(port) => table.add_only_port(inputs, query, (node, summary), port),
            None => surveyor.visit(node, summary, table),
        };
        let has_ended = progress.visit_nodes(inputs, query, index, should_pause, visit);
        has_ended.then(|| std::mem::take(table).into_uses(ports, only_port.is_some()))
    }
}

#[derive(Debug, Default)]
struct RowTable {
    rows: BTreeMap<Port, RowsOfPort>,
    members: Vec<Members>,
    /// Only where just one port is asked for.
    free_on: Vec<String>,
}

#[derive(Debug, Default)]
struct RowsOfPort {
    /// Each with the position of its members.
    all: BTreeMap<Holding, usize>,
    /// The row of the last node, which the next node probably joins.
    last: Option<(Arc<Description>, usize)>,
}

/// What differs between the nodes of one row.
#[derive(Debug, Default)]
struct Members {
    nodes: Vec<Arc<str>>,
    held_by: Vec<Arc<str>>,
    addresses: BTreeSet<IpAddr>,
    pids: Vec<u32>,
}

/// A row that another node can join.
#[derive(Clone, Copy)]
struct SharedRow {
    members: usize,
    /// One bit for each of the node's followed addresses, set where the port is bound to that address.
    own_addresses: u64,
}

impl RowTable {
    /// Gives the position of the row's members.
    fn add(&mut self, node: &NodeSummary, port: Port, row: &NodeRow) -> usize {
        let rows = self.rows.entry(port).or_default();
        let position = match &rows.last {
            Some((description, position)) if Arc::ptr_eq(description, &row.description) => *position,
            _ => {
                let position = rows.all.get(&row.description.holding).copied().unwrap_or_else(|| {
                    rows.all.insert(row.description.holding.clone(), self.members.len());
                    self.members.push(Members::default());
                    self.members.len() - 1
                });
                rows.last = Some((Arc::clone(&row.description), position));
                position
            }
        };
        let members = &mut self.members[position];
        if !members.held_by.ends_with(&row.held_by) {
            members.held_by.extend_from_slice(&row.held_by);
        }
        members.addresses.extend(&row.addresses);
        members.nodes.push(Arc::clone(&node.name));
        position
    }

    /// One port is shown pod by pod, with each rule's address, and with the nodes on which it is free.
    fn add_only_port(
        &mut self,
        inputs: Inputs<'_>,
        query: &PortQuery,
        (node, summary): (&Node, &NodeSummary),
        port: Port,
    ) {
        let is_wanted = |other| other == port;
        let claims = claims_on(inputs, node, &is_wanted);
        let Some(mut on_port) = claims.by_port().remove(&port) else {
            self.free_on.extend(claims.unread_views(port).is_empty().then(|| node.name.clone()));
            return;
        };
        if query.filter_claims(&claims, port, &mut on_port) {
            let position = self.add(summary, port, &NodeRow::new(&claims, port, &on_port, true));
            let members = &mut self.members[position];
            members.pids = on_port.iter().filter_map(pid).filter(|_| members.nodes.len() == 1).collect();
        }
    }

    fn into_uses(mut self, ports: &[Port], is_only_port: bool) -> Vec<PortUse> {
        let uses = ports.iter().map(|port| {
            let rows = self.rows.remove(port).unwrap_or_default().all.into_iter();
            PortUse {
                port: *port,
                holders: rows.map(|(row, position)| std::mem::take(&mut self.members[position]).fill(row)).collect(),
                free_on: is_only_port.then(|| std::mem::take(&mut self.free_on)),
            }
        });
        // A port that nobody holds is still an answer, if it was asked for.
        uses.filter(|used| is_only_port || !used.holders.is_empty()).collect()
    }
}

impl Tally for RowTable {
    type Outcome = SharedRow;

    fn add_claims(
        &mut self,
        summary: &NodeSummary,
        node: &NodeClaims<'_>,
        port: Port,
        claims: &[PortClaim<'_>],
    ) -> Option<SharedRow> {
        let row = NodeRow::new(node, port, claims, false);
        let members = self.add(summary, port, &row);
        let mut own_addresses = 0;
        for (bit, _) in (0..).zip(&summary.followed_addresses).filter(|(_, address)| row.addresses.contains(address)) {
            own_addresses |= 1_u64.checked_shl(bit)?;
        }
        let names_node = row.description.holding.obstacle.as_ref().is_some_and(|text| mentions_node(text, summary));
        (!names_node).then_some(SharedRow { members, own_addresses })
    }

    fn add_kept_row(&mut self, summary: &NodeSummary, port: Port, row: &NodeRow) {
        self.add(summary, port, row);
    }

    fn repeat(&mut self, summary: &NodeSummary, row: SharedRow) {
        let members = &mut self.members[row.members];
        members.nodes.push(Arc::clone(&summary.name));
        if row.own_addresses != 0 {
            let followed = (0..u64::BITS).zip(&summary.followed_addresses);
            let own = followed.filter(|(bit, _)| row.own_addresses >> bit & 1 == 1);
            members.addresses.extend(own.map(|(_, address)| address));
        }
    }
}

impl Members {
    fn fill(self, row: Holding) -> Holding {
        Holding {
            nodes: self.nodes,
            held_by: sorted(self.held_by),
            addresses: Vec::from_iter(self.addresses),
            pids: sorted(self.pids),
            ..row
        }
    }
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}

fn mentions_node(text: &str, node: &NodeSummary) -> bool {
    text.contains(&*node.name) || node.followed_addresses.iter().any(|address| text.contains(&address.to_string()))
}

fn pid(claim: &PortClaim<'_>) -> Option<u32> {
    let PortClaim::Socket(_, socket) = claim else { return None };
    socket.process.as_ref().map(|process| process.pid)
}
