//! A port that a hostNetwork pod names only in a probe. The scheduler does not know it, but the pod will bind it.

use std::net::IpAddr;

use portdrift_cluster::Node;
use portdrift_model::{Kind, Port, Socket, SocketState, View};

use super::{
    change::Workload,
    clash::{Clash, holder_name},
};
use crate::{
    findings::output::RuleOutput,
    node::{NodeView, SocketOwner},
};

/// `would` is "would" if the pod must run on `node`, and otherwise "may".
pub(super) fn check(workload: &Workload<'_>, node: &Node, view: &NodeView<'_>, would: &str, out: &mut RuleOutput) {
    let pod = workload.pod();
    let runs_here = workload.holders().any(|old| old.node.as_deref() == Some(&node.name));
    for &(port, host) in &workload.rollout.template.probed_ports {
        if pod.declares(port) || (runs_here && workload.probed_before(port)) {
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
