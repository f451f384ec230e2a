//! Follows all that a plan tries, and writes the answer.

use std::net::SocketAddr;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Query};
use portdrift_model::{
    API_VERSION, Finding, printable,
    trace::{Hop, Trace, TraceEndpoint, TraceTarget},
};

use super::{
    aim::{attempt::Attempt, goal::Aimed},
    asked::plan::{Goal, Plan, Try},
    connection::{Connection, describe_client},
    groups::{self, Member},
    hops::{
        builder::{HopBuilder, Reach},
        unchecked,
        verdict::{Story, verdict_of},
        without_report,
    },
    legs::{
        atlas::{Answers, Atlas},
        path::Path,
    },
};
use crate::{
    node::NodeView,
    rules::{
        knowledge::{Knowledge, Mode},
        scope::{Scope, audit, last_known},
    },
    scheduler::waiting::RefusedPods,
};

/// What only a read on demand tells of the traced node's pods, and the cache of a command lacks.
pub fn wanted_reads(cluster: &Cluster, plan: &Plan, now: Timestamp) -> Vec<Query> {
    let Some(node) = plan.only_node() else { return Vec::new() };
    let (known, scope) = (Knowledge::none(Mode::File), Scope::Node(node.to_owned()));
    let wanted = audit(cluster, &RefusedPods::of(cluster), &known, &scope, now).coverage.wanted;
    wanted.into_iter().map(|(query, _)| query).collect()
}

/// Follows each connection of `plan`. `None` only for a plan that tries nothing.
pub fn trace(cluster: &Cluster, plan: &Plan, answers: &Answers, now: Timestamp) -> Option<Trace> {
    let atlas = Atlas::new(cluster, answers, now);
    let is_by_client = plan.tries.windows(2).any(|pair| pair[0].client != pair[1].client);
    let member = |each: &Try| {
        let to_node = if let Goal::Settled(connection) = &each.goal { Some(connection) } else { None };
        let of_target = to_node.filter(|_| plan.is_grouped && !is_by_client);
        Member {
            node: of_target.map_or(&each.node, |connection| &connection.node).clone(),
            trace: trace_one(&atlas, each),
            is_unused: of_target.is_some_and(|connection| !groups::uses_port(&atlas, connection)),
        }
    };
    let mut members: Vec<_> = plan.tries.iter().map(member).collect();
    let mut trace = if plan.is_grouped { groups::sum_up(members, is_by_client)? } else { members.pop()?.trace };
    trace.not_checked.extend(plan.left_out.clone());
    Some(trace)
}

fn trace_one(atlas: &Atlas<'_>, each: &Try) -> Trace {
    let Attempt { lookup, aimed } = Attempt::of(atlas, each);
    let (mut story, mut not_checked) = tell(atlas, &aimed);
    let mut reaches_name_server = true;
    if let Some(lookup) = lookup {
        let name = |server: &Aimed| server.as_ref().map(|it| it.describe(atlas.cluster)).unwrap_or_default();
        (story, reaches_name_server) = lookup.tell(|server| (name(server), tell(atlas, server).0), story);
        not_checked.retain(|note| lookup.other_family.is_none() || !note.starts_with(unchecked::OTHER_FAMILY));
        not_checked.push(unchecked::DNS_ANSWER.to_owned());
    }
    let Story { hops, end, endpoints, warnings } = story;
    let connection = aimed.ok();
    let target = match (&each.goal, &connection) {
        (Goal::Name { name, port: Some(port), .. }, _) => format!("{name}:{port}"),
        (Goal::Name { name, .. }, _) => name.clone(),
        (_, Some(connection)) => connection.describe(atlas.cluster),
        (Goal::Settled(connection), None) => connection.describe(atlas.cluster),
        (Goal::Address(address, port), None) => SocketAddr::new(*address, port.number).to_string(),
        (Goal::Service(key, port), None) => format!("Service {key}:{}", port.number),
        (Goal::Pods { name, port, .. }, None) => format!("{name}:{}", port.number),
    };
    let from = describe_client(&each.client).map(|client| format!(" from {client}")).unwrap_or_default();
    let to_target =
        |it: &Connection| TraceTarget { name: printable(&it.target_name()), address: it.address, port: it.port };
    let clean = |it: TraceEndpoint| TraceEndpoint { name: printable(&it.name), cause: printable(&it.cause), ..it };
    Trace {
        api_version: API_VERSION.to_owned(),
        generated_at: atlas.now,
        node: each.node.clone(),
        client: connection.as_ref().map_or(&each.client, |connection| &connection.client).clone(),
        target: if reaches_name_server { connection.as_ref().map(to_target) } else { None },
        verdict: verdict_of(end.state),
        conclusion: printable(&format!("{target}{from} {}", end.words)),
        hops: hops.into_iter().map(|hop| Hop { detail: printable(&hop.detail), ..hop }).collect(),
        endpoints: endpoints.into_iter().map(clean).collect(),
        warnings: warnings.iter().map(|warning| printable(warning)).collect(),
        remedy: end.remedy,
        not_checked,
        groups: Vec::new(),
        connect: None,
    }
}

/// The story of one connection, and what it does not cover.
fn tell(atlas: &Atlas<'_>, aimed: &Aimed) -> (Story, Vec<String>) {
    let connection = match aimed {
        Ok(connection) => connection,
        Err(story) => return ((**story).clone(), Vec::new()),
    };
    let view_of = |node: &str| atlas.view(node).map_err(|reason| (node.to_owned(), reason));
    let view = match view_of(connection.first_node()).and_then(|_| view_of(&connection.node)) {
        Ok(view) => view,
        Err((node, reason)) => return without_report::tell(atlas, connection, &node, reason),
    };
    // The hop of the NAT rules tells what is missing from these.
    let mappings = view.mappings_in_part(connection.port).into_evidence();
    let builder = HopBuilder {
        view: &view,
        connection,
        path: Path::of(atlas, &view, &mappings, connection),
        atlas,
        reach: Reach::Cluster,
        findings: if connection.is_to_node() { findings_on_port(&view, connection) } else { Vec::new() },
        translation: Default::default(),
    };
    (builder.tell(), unchecked::of(&builder))
}

fn findings_on_port(view: &NodeView<'_>, connection: &Connection) -> Vec<Finding> {
    let findings = last_known(view.cluster, view.node, view.now).into_iter().map(|candidate| candidate.finding);
    findings.filter(|it| it.affects.iter().any(|victim| victim.port == Some(connection.port))).collect()
}
