//! `UnexpectedListener`: a port is exposed that the baseline does not list.
//!
//! There is one finding for each node and port. A NodePort has one for all its nodes.

use portdrift_model::{Family, Kind, Mapping, Origin, Port, Severity, View};

use crate::{
    baseline::Baseline,
    candidate::Candidate,
    mapping_owner::describe_mapping,
    node_view::NodeView,
    output::{RuleOutput, Subjects},
    ports::{
        claims::{Claim, NodeClaims, Wanted},
        exposure::Exposure,
        owner::Owner,
    },
    remedy::{command, say},
};

/// A baseline that fits the cluster badly must not exhaust the controller.
const MOST_ON_A_NODE: usize = 50;

pub(super) fn check(view: &NodeView<'_>, baseline: &Baseline, out: &mut RuleOutput) {
    let Some(is_expected) = baseline.expected_on(view.node) else {
        let reason = "no group of the baseline selects this node, so its ports are not compared: add one";
        return out.unknown_with_gap(Subjects::All, view.gap("baseline", reason));
    };
    view.note_unread_sockets(out);
    view.note_unread_ports(out);
    out.or_unknown(view.datapaths_read(), || Subjects::All);

    let is_unexpected = |port| !is_expected(port);
    let scan = view.scan.unpacked(is_unexpected);
    let view = &NodeView { scan: &scan, ..view.clone() };
    let of_node = NodeClaims::new(view.cluster, view.node, Some(view), Wanted::ports(&is_unexpected));
    let mut exposed = Vec::new();
    for (port, claims) in of_node.by_port() {
        // A leaked rule has a finding of its own. A rule goes before a socket, as it takes the traffic.
        let held = claims.into_iter().rev().filter(|it| !matches!(it.owner(), Owner::Leaked | Owner::Leaving));
        match held.filter_map(|claim| Some((claim.exposure()?, claim))).min_by(|(a, _), (b, _)| a.cmp(b)) {
            Some((Exposure::Open, claim)) => exposed.push((port, claim, true)),
            Some((Exposure::FirewallNotReported, claim)) => exposed.push((port, claim, false)),
            Some((Exposure::Undecided(gap), _)) => out.unknown_with_gap(Subjects::OnPort(port), gap),
            Some((Exposure::MaybeClient | Exposure::Closed, _)) | None => {}
        }
    }
    exposed.sort_by_key(|(_, claim, _)| is_node_port(*claim));
    for (port, ..) in exposed.split_off(MOST_ON_A_NODE.min(exposed.len())) {
        let reason = format!(
            "over {MOST_ON_A_NODE} exposed ports are not in the baseline, and only that many are findings: \
             see `portdrift ports --exposed`"
        );
        out.unknown_with_gap(Subjects::OnPort(port), view.gap("baseline", &reason));
    }
    for (port, claim, knows_firewall) in exposed {
        let candidate = describe(view, port, claim);
        out.present(match knows_firewall {
            true => candidate,
            false => {
                candidate.inferred().evidence(View::Kernel, "the firewall was not read, and may close it".to_owned())
            }
        });
    }
}

fn is_node_port(claim: Claim<'_>) -> bool {
    matches!(claim, Claim::Mapping(_, Mapping { origin: Origin::NodePort { .. }, .. }))
}

fn describe(view: &NodeView<'_>, port: Port, claim: Claim<'_>) -> Candidate {
    let (owner, node) = (claim.owner(), view.name());
    let (proof, process) = match claim {
        Claim::Socket(view, socket) => (Some(view.describe_socket(socket)), socket.process.as_ref()),
        Claim::Mapping(_, mapping) => (Some(describe_mapping(mapping)), None),
        _ => (None, None),
    };
    let who = if matches!(owner, Owner::Service(_)) { owner.workload() } else { owner.name() };
    let close = match owner {
        Owner::Pod(pod) => format!("take the port out of {}, or bind it to 127.0.0.1", pod.workload),
        Owner::Service(_) | Owner::UnknownService(_) => format!("take the port out of {}", owner.workload()),
        Owner::Foreign(_) => "remove the rule with the program that made it".to_owned(),
        _ => format!("stop {who}, bind it to 127.0.0.1, or close the port in the firewall"),
    };
    let remedy = say(format!("If it is meant to be open, add {port} to this node's group in the baseline."))
        .say(format!("If not, {close}. To see every node that has it:"))
        .run(command(["portdrift", "ports", &port.to_string()]));
    let place = if is_node_port(claim) { "" } else { node };
    let summary = format!("{who} exposes {port}, which the baseline does not list");
    let candidate = Candidate::new(Kind::UnexpectedListener, Severity::Warning, &[&place, &port], summary)
        .group(format!("{} exposes {port}, which the baseline does not list", owner.workload()))
        .node(node)
        .port(port, claim.address().unwrap_or(Family::IPv4.wildcard()))
        .affected_pod(if let Owner::Pod(pod) = owner { Some(pod) } else { None })
        .process(process.map(|process| process.name.as_str()))
        .remedy(remedy);
    candidate.conflict(View::Kernel, proof.unwrap_or_default())
}
