//! `trace`: follows a new connection from a node's address to its socket, on whichever node that is, and back.

mod between;
mod journey;
mod path;
mod question;
pub(crate) mod reachable;
mod requests;
mod sockets;
mod teller;
mod translation;
mod verdict;

use std::{cmp::Reverse, collections::BTreeMap, net::SocketAddr};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Query};
use portdrift_model::{
    API_VERSION, Protocol, printable,
    trace::{Hop, HopState, HopStep, Trace, TraceClient, TraceGroup, TraceTarget, TraceVerdict},
};

use self::{
    path::Path,
    requests::view,
    teller::{End, Reach, Teller},
};
pub use self::{
    question::{Connection, TraceError, TraceSubject},
    requests::{Answers, MOST_TRACED_NODES, TRACE_ROUNDS, requests},
};
use crate::{
    node::NodeView,
    remedy::Remedy,
    rules::knowledge::{Knowledge, Mode},
    rules::scope::{Scope, audit, last_known},
    scheduler::waiting::RefusedPods,
    words::count,
};

/// What only a read on demand tells of the node's pods, and the cache of a command lacks.
pub fn wanted_reads(cluster: &Cluster, connection: &Connection, now: Timestamp) -> Vec<Query> {
    let (known, scope) = (Knowledge::none(Mode::File), Scope::Node(connection.node.clone()));
    let wanted = audit(cluster, &RefusedPods::of(cluster), &known, &scope, now).coverage.wanted;
    wanted.into_iter().map(|(query, _)| query).collect()
}

/// Follows one connection.
pub fn trace(cluster: &Cluster, connection: &Connection, answers: &Answers, now: Timestamp) -> Trace {
    let failure = answers.failures.get(&connection.node).cloned();
    let mut not_checked = vec!["the network between the client and the node, and a cloud's firewall".to_owned()];
    let (hops, End { state, words, remedy, .. }) = match failure
        .map_or_else(|| view(cluster, &connection.node, now), Err)
    {
        Err(reason) => {
            let words = format!("could not be traced: {reason}");
            let hop =
                Hop { node: connection.node.clone(), step: HopStep::Address, state: HopState::Unknown, detail: reason };
            let end = End { words, ..End::of(&hop, Remedy::default()) };
            (vec![hop], end)
        }
        Ok(view) => {
            // The hop of the NAT rules tells what is missing from these.
            let mappings = view.mappings_in_part(connection.port).into_evidence();
            let path = Path::of(&view, &mappings, connection, answers.id.as_deref());
            not_checked.extend(lacks(&view, &path, connection));
            let findings = last_known(cluster, view.node, now).into_iter().map(|candidate| candidate.finding);
            let findings = findings.filter(|it| it.affects.iter().any(|victim| victim.port == Some(connection.port)));
            let (findings, reach, translation) = (findings.collect(), Reach::Cluster, Default::default());
            Teller { view: &view, connection, path, answers, reach, findings, now, translation }.tell()
        }
    };
    Trace {
        api_version: API_VERSION.to_owned(),
        generated_at: now,
        node: connection.node.clone(),
        client: TraceClient { address: connection.client, ..TraceClient::default() },
        target: Some(TraceTarget { name: connection.node.clone(), address: connection.address, port: connection.port }),
        endpoints: Vec::new(),
        warnings: Vec::new(),
        verdict: match state {
            HopState::Ok => TraceVerdict::Delivered,
            HopState::Unknown => TraceVerdict::Unknown,
            HopState::Broken => TraceVerdict::Blocked,
        },
        conclusion: printable(&format!("{} {words}", name(cluster, connection))),
        hops: hops.into_iter().map(|hop| Hop { detail: printable(&hop.detail), ..hop }).collect(),
        remedy,
        not_checked,
        groups: Vec::new(),
    }
}

/// Such as `n1:8080`, or `[fd00::5]:53/UDP on n1` for an address other than the node's first.
fn name(cluster: &Cluster, Connection { node, address, port, client }: &Connection) -> String {
    let protocol = if port.protocol == Protocol::Tcp { String::new() } else { format!("/{}", port.protocol) };
    let from = client.map(|client| format!(" from {client}")).unwrap_or_default();
    match cluster.nodes.get(node).and_then(|it| it.internal_addresses.first()) == Some(address) {
        true => format!("{node}:{}{protocol}{from}", port.number),
        false => format!("{}{protocol} on {node}{from}", SocketAddr::new(*address, port.number)),
    }
}

fn lacks(view: &NodeView<'_>, path: &Path<'_>, connection: &Connection) -> impl Iterator<Item = String> {
    let is_remote = |address| sockets::locate(view, address).is_none_or(|(node, _)| node != view.name());
    let depends_on_client = path.block.and_then(|block| block.depends_on.as_deref()) == Some("the client's address");
    let client_node = connection.client.and_then(|client| sockets::locate(view, client)).map(|(node, _)| node);
    let is_from_node = connection.client.is_some_and(|client| sockets::is_own(view, client));
    let notes = [
        (connection.port.protocol == Protocol::Udp || is_from_node)
            .then_some("the reply: for UDP, and from the node itself, only the first packet is followed"),
        client_node.is_some_and(|node| node != view.name()).then_some("the rules and routes of the client's own node"),
        (path.targets.iter().any(|target| is_remote(target.ip())))
            .then_some("the wire between nodes, and a cloud's routes"),
        (path.targets.iter().any(|target| !sockets::is_own(view, target.ip())))
            .then_some("a pod's own firewall, policy rules and settings"),
        (!path.is_fresh).then_some(
            "changes since the node's last report, which also lacks a Service's real endpoints, the way between \
             nodes and the answer for one client: those take the right to patch portreports",
        ),
        (depends_on_client && connection.client.is_none()).then_some("which clients pass: name one with --client"),
        (!view.cluster.has_api).then_some("what pods and Services declare, as no cluster is configured"),
    ];
    notes.into_iter().flatten().map(str::to_owned)
}

/// Follows a connection to each node. The hops are those of the worst, among the nodes that use the port.
pub fn trace_all(cluster: &Cluster, connections: &[Connection], answers: &Answers, now: Timestamp) -> Option<Trace> {
    let mut groups = BTreeMap::<_, (Trace, Vec<String>)>::new();
    for connection in connections {
        let trace = trace(cluster, connection, answers, now);
        let is_unused = trace.verdict == TraceVerdict::Blocked && !uses_port(cluster, connection, now);
        let fault = trace.hops.iter().max_by_key(|hop| hop.state).filter(|hop| hop.state != HopState::Ok && !is_unused);
        // A rule's text is the same on every node that has it. Other details name the node or its pod.
        let cause = fault.map(|hop| (hop.step, (hop.step == HopStep::Firewall).then(|| hop.detail.clone())));
        let (_, nodes) = groups.entry((is_unused, Reverse(trace.verdict), cause)).or_insert((trace, Vec::new()));
        nodes.push(connection.node.clone());
    }
    let group = |(trace, nodes): &(Trace, Vec<String>)| TraceGroup {
        nodes: nodes.clone(),
        verdict: trace.verdict,
        conclusion: trace.conclusion.clone(),
    };
    let summaries = groups.values().map(group).collect();
    let (worst, nodes) = groups.into_values().next()?;
    let others = (nodes.len() > 1).then(|| format!(" (likewise on {})", count(nodes.len() - 1, "other node")));
    Some(Trace { conclusion: worst.conclusion.clone() + &others.unwrap_or_default(), groups: summaries, ..worst })
}

fn uses_port(cluster: &Cluster, connection: &Connection, now: Timestamp) -> bool {
    let Connection { node, port, .. } = connection;
    let is_free = |view: NodeView<'_>| {
        view.mappings(*port).is_ok_and(|it| it.is_empty()) && view.sockets(*port).is_ok_and(|it| it.is_empty())
    };
    // A node with no pod of a `Local` Service has its rules all the same.
    if let Some(service) = cluster.service_of_node_port(*port).filter(|service| service.is_local) {
        return cluster.pods.active_on(node).any(|pod| service.selects(pod) || pod.declares(*port));
    }
    !view(cluster, node, now).is_ok_and(is_free)
        || cluster.pods.active_on(node).any(|pod| pod.declares(*port))
        || cluster.services.values().any(|service| service.node_ports.contains(port))
}
