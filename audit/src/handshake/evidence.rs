//! Follows a handshake through the nodes' conntrack tables. Each entry shows which node comes next, and with which
//! addresses the packet reaches it.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::{Cluster, Pod};
use portdrift_model::{
    handshake::{Attempt, FlowAnswer, FlowEntry, HandshakeResult},
    trace::{HopState, HopStep, Trace},
};

use super::plan::{ClientPlace, Plan};

/// A handshake, and what the nodes have recorded of it.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub(super) plan: Plan,
    pub(super) attempt: Attempt,
    /// In the order of the first packet.
    pub(super) records: Vec<Record>,
    /// Who has the packet's destination, as far as the records show it.
    pub(super) server: Server,
    /// The client is outside and the target is no pod or node, so it may be a load balancer that answers by itself.
    pub(super) may_be_proxied: bool,
    /// The trace met something on a node that it cannot read, and that may carry packets around conntrack.
    may_be_untracked: bool,
    /// An external address of the node, if a client from outside has connected to its internal one.
    pub(super) untried_address: Option<IpAddr>,
    /// Further nodes that a load balancer may have chosen, and on which the trace ends in the same way.
    other_entry_nodes: Vec<String>,
    next: Option<Lookup>,
}

/// A connection to look up on a node, with the addresses that it has when it gets there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Lookup {
    pub node: String,
    pub client: SocketAddr,
    pub server: SocketAddr,
}

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub node: String,
    pub seen: Seen,
}

#[derive(Clone, Debug)]
pub(super) enum Seen {
    Passed(FlowEntry),
    /// The node would have an entry if the first packet had passed it.
    Nothing,
    /// Why the node's table proves nothing.
    Unread(String),
}

#[derive(Clone, Debug)]
pub(super) struct Server {
    pub name: String,
    pub node: Option<String>,
    pub is_pod: bool,
}

impl Evidence {
    /// No node has been asked yet.
    pub fn new(cluster: &Cluster, trace: &Trace, plan: Plan, attempt: Attempt) -> Self {
        // A cloud has translated a node's external address by the time that the node sees the packet.
        let on_arrival = trace.target.as_ref().map_or(plan.target, |it| SocketAddr::new(it.address, it.port.number));
        let server = Server::at(cluster, on_arrival);
        let may_be_proxied = cluster.has_api && plan.place == ClientPlace::Workstation && server.node.is_none();
        let mut unknown_steps = trace.hops.iter().filter(|hop| hop.state == HopState::Unknown).map(|hop| hop.step);
        let may_be_untracked = unknown_steps
            .any(|step| !matches!(step, HopStep::Dns | HopStep::Policy | HopStep::Tunnel | HopStep::Socket));
        let next = attempt.source.map(|client| Lookup { node: trace.node.clone(), client, server: on_arrival });
        let is_outside = plan.place == ClientPlace::Workstation;
        let addressed =
            cluster.nodes.get(&trace.node).filter(|node| node.internal_addresses.contains(&plan.target.ip()));
        let untried_address =
            if is_outside { addressed.and_then(|node| node.external_addresses.first().copied()) } else { None };
        let other_entry_nodes = match trace.groups.first() {
            Some(group) if may_be_proxied => group.nodes.iter().filter(|node| **node != trace.node).cloned().collect(),
            _ => Vec::new(),
        };
        Self {
            plan,
            attempt,
            records: Vec::new(),
            server,
            may_be_proxied,
            may_be_untracked,
            untried_address,
            other_entry_nodes,
            next,
        }
    }

    /// What to ask next. No node is asked twice.
    pub fn next_lookup(&self) -> Option<Lookup> {
        self.next.clone()
    }

    /// Takes the answer to [`Self::next_lookup`], or the reason why there is none.
    pub fn add(&mut self, cluster: &Cluster, answer: Result<FlowAnswer, String>) {
        let Some(mut lookup) = self.next.take() else { return };
        let seen = match answer {
            Err(reason) | Ok(FlowAnswer { unread: Some(reason), .. }) => Seen::Unread(reason),
            Ok(FlowAnswer { entry: Some(entry), .. }) => Seen::Passed(entry),
            Ok(answer) => match self.other_reason_for_no_entry(cluster, &lookup, &answer) {
                Some(reason) => Seen::Unread(format!("it has no entry, but {reason}")),
                None => Seen::Nothing,
            },
        };
        if let Seen::Passed(entry) = seen {
            self.other_entry_nodes.clear();
            lookup.client = entry.client;
            lookup.server = entry.server;
            self.server = Server::at(cluster, entry.server);
        } else if let Some(node) = self.other_entry_nodes.pop() {
            self.next = Some(Lookup { node, ..lookup });
            return;
        }
        self.records.push(Record { node: lookup.node.clone(), seen });
        let unasked = self.server.node.clone().filter(|node| self.records.iter().all(|record| record.node != *node));
        self.next = unasked.map(|node| Lookup { node, ..lookup });
    }

    /// Why a node may lack the entry of a packet that has passed it.
    fn other_reason_for_no_entry(&self, cluster: &Cluster, lookup: &Lookup, answer: &FlowAnswer) -> Option<&str> {
        let comes_from_outside = self.plan.place == ClientPlace::Workstation && self.records.is_empty();
        let node = cluster.nodes.get(&lookup.node);
        let is_sent_to_node = node.is_some_and(|node| node.internal_addresses.contains(&lookup.server.ip()));
        if matches!(self.attempt.result, HandshakeResult::Refused | HandshakeResult::Connected) {
            Some("a reset removes a connection's entry")
        } else if self.records.last().is_some_and(|record| record.entry().is_none()) {
            Some("the node before it may have changed the packet's addresses")
        } else if self.may_be_untracked {
            Some("the step marked ? may carry packets that are not tracked")
        } else if comes_from_outside && !is_sent_to_node && !self.server.is_pod {
            Some("the packet may have come to another node or address")
        } else if comes_from_outside && answer.has_other_unfinished {
            Some("a NAT gateway may have changed the client's address")
        } else {
            None
        }
    }

    /// The nodes of a grouped answer that the handshake speaks for.
    pub(super) fn tried_nodes(&self, trace: &Trace) -> Vec<String> {
        let Some(group) = trace.groups.first() else { return Vec::new() };
        let only_doubts_address =
            trace.hops.iter().all(|hop| hop.state == HopState::Ok || hop.step == HopStep::Address);
        let first_record = self.records.first().filter(|record| record.entry().is_some());
        match first_record {
            // Whether the address leads to the nodes at all is one question for all of them.
            _ if self.may_be_proxied && only_doubts_address => group.nodes.clone(),
            Some(record) if self.may_be_proxied => vec![record.node.clone()],
            _ => group.nodes.iter().take(1).cloned().collect(),
        }
    }

    /// The destination that the last node with an entry gave the packet.
    pub(super) fn sent_to(&self) -> Option<SocketAddr> {
        self.records.iter().rev().find_map(Record::entry).map(|entry| entry.server)
    }
}

impl Record {
    pub fn entry(&self) -> Option<FlowEntry> {
        if let Seen::Passed(entry) = self.seen { Some(entry) } else { None }
    }
}

impl Server {
    fn at(cluster: &Cluster, address: SocketAddr) -> Self {
        let ip = address.ip();
        let has_it = |pod: &&Pod| pod.is_active() && !pod.requirements.host_network && pod.addresses.contains(&ip);
        match cluster.pods.all().find(has_it) {
            Some(pod) => Self { name: format!("pod {pod}"), node: pod.node.as_deref().map(Into::into), is_pod: true },
            None => Self { name: address.to_string(), node: node_at(cluster, ip), is_pod: false },
        }
    }
}

fn node_at(cluster: &Cluster, address: IpAddr) -> Option<String> {
    let mut nodes = cluster.nodes.values();
    let node = nodes.find(|it| it.internal_addresses.contains(&address) || it.external_addresses.contains(&address))?;
    Some(node.name.clone())
}
