//! The ports of a pod's probes.

use std::net::IpAddr;

use portdrift_cluster::Node;
use portdrift_model::{Kind, Port, Severity, Socket, SocketState, View};

use super::{
    change::Workload,
    clash::{Clash, holder_name},
};
use crate::{
    findings::{candidate::Candidate, output::RuleOutput},
    node::{NodeView, SocketOwner},
    remedy::say,
};

/// The kubelet and kube-proxy answer health checks here. A probe of these is meant for them.
pub(super) const HEALTH_PORTS: [Port; 2] = [Port::tcp(10_248), Port::tcp(10_256)];

/// A probe that names a port which does not exist. One that the workload has already is left out.
pub(super) fn check_port_names(workload: &Workload<'_>, out: &mut RuleOutput) {
    let pod = workload.pod();
    let of_live_template = workload.live.iter().flat_map(|live| &live.template.unresolved_probes);
    let known = of_live_template.chain(workload.old.iter().flat_map(|old| &old.requirements.unresolved_probes));
    for probe in pod.requirements.unresolved_probes.iter().filter(|probe| !known.clone().any(|it| it == *probe)) {
        let (severity, harm) = match probe.blocks_readiness() {
            true => (Severity::Critical, "would never become ready"),
            false => (Severity::Warning, "would never be restarted when they hang"),
        };
        let summary = format!("the pods of {} {harm}, because {probe}", pod.workload);
        out.present(
            Candidate::new(
                Kind::NothingListening,
                severity,
                &[&pod.workload, &probe.container, &probe.purpose],
                summary,
            )
            .affected_pod(Some(pod))
            .conflict(View::Api, format!("in the manifest, {probe}"))
            .remedy(say(probe.fix())),
        );
    }
}

/// A probe that stays on a port which the change replaces with another.
pub(super) fn check_moved_ports(workload: &Workload<'_>, out: &mut RuleOutput) {
    let (pod, new) = (workload.pod(), &workload.rollout.template);
    let Some(old) = workload.live.as_ref().map(|live| &live.template) else { return };
    let Some(added) = new.ports.iter().find(|port| !old.ports.contains(port)) else { return };
    for port in new.undeclared_probed_ports.iter().filter(|port| old.ports.contains(port)) {
        let summary = format!(
            "the pods of {} may fail a probe, because it connects to {port}, which they no longer declare",
            pod.workload
        );
        out.present(
            Candidate::new(Kind::NothingListening, Severity::Warning, &[&pod.workload, port], summary)
                .affected_pod(Some(pod))
                .evidence(View::Api, format!("the live template declares {port}"))
                .conflict(
                    View::Api,
                    format!("the manifest declares {added} and not {port}, and a probe still names {port}"),
                )
                .remedy(say(format!(
                    "Move the probe to the new port. If the pods still listen on {port}, declare it."
                ))),
        );
    }
}

/// A port that a hostNetwork pod names only in a probe. The scheduler does not know it, but the pod will bind it.
///
/// `would` is "would" if the pod must run on `node`, and otherwise "may".
pub(super) fn check(workload: &Workload<'_>, node: &Node, view: &NodeView<'_>, would: &str, out: &mut RuleOutput) {
    let pod = workload.pod();
    let runs_here = workload.runs_on(&node.name);
    for &(port, host) in &workload.rollout.template.probed_ports {
        if pod.declares(port) || HEALTH_PORTS.contains(&port) || (runs_here && workload.probed_before(port)) {
            continue;
        }
        let addresses = host.map_or_else(|| node.internal_addresses.clone(), |host| vec![host]);
        let Some(socket) = holder(view, port, &addresses, runs_here, out) else { continue };
        let harm = format!("fail to bind {port}, which {} holds", holder_name(socket));
        let claim = format!("{} uses the host's network, and one of its probes connects to {port}", pod.workload);
        let clash = Clash::with_socket(Kind::PortSquatted, harm, view, socket);
        let candidate = clash.candidate(&pod.workload.to_string(), would, &node.name, port);
        out.present(candidate.port(port, socket.address).affected_pod(Some(pod)).evidence(View::Api, claim));
    }
}

/// The listener that would stay, and would answer the probe in place of the pod.
fn holder<'a>(
    view: &NodeView<'a>,
    port: Port,
    addresses: &[IpAddr],
    may_be_own: bool,
    out: &mut RuleOutput,
) -> Option<&'a Socket> {
    let stays = |socket: &&Socket| match view.owner(socket) {
        Ok(SocketOwner::Pod(owner)) => owner.is_serving(),
        Ok(SocketOwner::Leaving) => false,
        Ok(SocketOwner::Other) => true,
        Err(_) => !may_be_own,
    };
    let answers = |socket: &&Socket| {
        socket.state == SocketState::Listening && addresses.iter().any(|address| socket.holds(*address))
    };
    out.part_read(view.sockets_in_part(port)).iter().filter(answers).find(stays)
}
