//! `UnexpectedListener`: a port is exposed that the baseline does not list.
//!
//! There is one finding for each node and port. A NodePort has one for all its nodes.

use portdrift_model::{Family, Kind, Mapping, Origin, Port, Severity, View};

use crate::{
    baseline::Baseline,
    coverage::unknown::{Checked, Read},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::{NodeView, describe_mapping},
    ports::claims::{NodeClaims, PortClaim, Wanted},
    ports::exposure::Exposure,
    ports::owner::Owner,
    remedy::{command, say},
};

/// A baseline that fits the cluster badly must not exhaust the controller.
const MOST_ON_A_NODE: usize = 50;

pub(super) fn check(view: &NodeView<'_>, baseline: &Baseline, out: &mut RuleOutput) -> Checked {
    let no_group =
        "no group of the baseline selects this node, so its ports are not compared. Add a group for this node";
    let is_expected = baseline.expected_on(view.node).ok_or_else(|| view.gap("baseline", no_group))?;
    let is_unexpected = |port| !is_expected(port);
    let of_node = NodeClaims::of_view(view, Wanted::ports(&is_unexpected));
    let mut exposed = Vec::new();
    for (port, claims) in out.part_read(of_node.by_port_with_kernel_gaps()) {
        out.on_port(port, |_| {
            exposed.extend(exposing_claim(claims)?.map(|claim| (port, claim)));
            Ok(())
        });
    }
    exposed.sort_by_key(|(_, claim)| is_node_port(*claim));
    for (place, (port, claim)) in exposed.into_iter().enumerate() {
        out.on_port(port, |out| {
            if place >= MOST_ON_A_NODE {
                let reason = format!(
                    "over {MOST_ON_A_NODE} exposed ports are not in the baseline, and only the first {MOST_ON_A_NODE} are listed. `portdrift ports --exposed` lists them all"
                );
                return Err(view.gap("baseline", &reason).into());
            }
            out.present(describe(view, port, claim));
            Ok(())
        });
    }
    Ok(())
}

/// The one of a port's claims that lets outside clients in, if any does.
fn exposing_claim(claims: Vec<PortClaim<'_>>) -> Read<Option<PortClaim<'_>>> {
    // A leaked rule has a finding of its own. A rule goes before a socket, as it takes the traffic.
    let held = claims.into_iter().rev().filter(|it| !matches!(it.owner(), Owner::Leaked | Owner::Leaving));
    match held.filter_map(|claim| Some((claim.exposure()?, claim))).min_by(|(a, _), (b, _)| a.cmp(b)) {
        Some((Exposure::Open, claim)) => Ok(Some(claim)),
        Some((Exposure::Undecided(gap), _)) => Err(gap),
        Some((Exposure::MaybeClient | Exposure::Closed, _)) | None => Ok(None),
    }
}

fn is_node_port(claim: PortClaim<'_>) -> bool {
    match claim {
        PortClaim::Mapping(_, Mapping { origin: Origin::NodePort { .. }, .. }) => true,
        PortClaim::Socket(view, socket) => view.health_checked_service(socket).is_some(),
        _ => false,
    }
}

fn describe(view: &NodeView<'_>, port: Port, claim: PortClaim<'_>) -> Candidate {
    let (owner, node) = (claim.owner(), view.name());
    let (proof, process) = match claim {
        PortClaim::Socket(view, socket) => (Some(view.describe_socket(socket)), socket.process.as_ref()),
        PortClaim::Mapping(_, mapping) => (Some(describe_mapping(mapping)), None),
        _ => (None, None),
    };
    let who = if matches!(owner, Owner::Service(_)) { owner.workload() } else { owner.name() };
    let close = match owner {
        Owner::Pod(pod) => format!("remove the port from {}, or bind it to 127.0.0.1", pod.workload),
        Owner::Service(_) | Owner::UnknownService(_) => format!("remove the port from {}", owner.workload()),
        Owner::Foreign(_) => "remove the rule with the program that made it".to_owned(),
        _ => format!("stop {who}, bind it to 127.0.0.1, or close the port in the firewall"),
    };
    let remedy = say(format!("If {port} is meant to be open, add it to this node's group in the baseline."))
        .say(format!("If not, {close}. To see every node that has it:"))
        .run(command(["portdrift", "ports", &port.to_string()]));
    let place = if is_node_port(claim) { "" } else { node };
    let summary = format!("{who} exposes {port}, which the baseline does not list");
    let candidate = Candidate::new(Kind::UnexpectedListener, Severity::Warning, &[&place, &port], summary)
        .group(format!("{} exposes {port}, which the baseline does not list", owner.workload()))
        .node(node)
        .port(port, claim.address().unwrap_or(Family::IPv4.wildcard()))
        .affected_pod(if let Owner::Pod(pod) = owner { Some(pod) } else { None })
        .affected_service(if let Owner::Service(service) = owner { Some(service) } else { None })
        .process(process.map(|process| process.name.as_str()))
        .remedy(remedy);
    candidate.conflict(View::Kernel, proof.unwrap_or_default())
}
