//! `UndeclaredPort`: a hostNetwork pod listens on a port that the scheduler does not know of.
//!
//! There is one finding for a workload and port, on however many nodes it runs.

use portdrift_model::{Kind, Severity, Socket, SocketState, SourceName, View};

use crate::{
    candidate::Candidate,
    node_view::{NodeView, SocketOwner},
    output::{RuleOutput, Subjects},
    remedy::say,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    view.note_unread_sockets(out);
    view.note_unread_ports(out);
    // A loopback port that the kernel picked is new at every start, so it cannot be declared.
    let is_picked = |socket: &Socket| {
        socket.address.is_loopback()
            && view.scan.ephemeral.as_ref().is_some_and(|pool| pool.hands_out(socket.port.number))
    };
    for socket in view.scan.listeners.iter().filter(|socket| socket.state == SocketState::Listening) {
        let port = socket.port;
        if socket.process.is_none() {
            let reason = format!("the owner of the socket on {port} could not be identified");
            out.unknown(Subjects::OnPort(port), view.gap(SourceName::Owners, &reason));
        }
        let SocketOwner::Pod(pod) = view.owner(socket) else { continue };
        let holds_for_a_rule =
            view.is_placeholder(socket) && view.scan.mappings.iter().any(|mapping| mapping.port == port);
        if !pod.is_serving()
            || !pod.requirements.host_network
            || pod.declares(port)
            || view.is_client(socket)
            || is_picked(socket)
            || holds_for_a_rule
        {
            continue;
        }
        let summary = format!(
            "{} listens on {port} without declaring it, so the scheduler may give the port to another pod",
            pod.workload
        );
        let entry = format!("{{containerPort: {}, protocol: {}}}", port.number, port.protocol);
        out.present(
            Candidate::new(Kind::UndeclaredPort, Severity::Info, &[&pod.workload, &port], summary)
                .node(view.name())
                .port(port, socket.address)
                .affected_pod(Some(pod))
                .process(socket.process.as_ref().map(|process| process.name.as_str()))
                .conflict(View::Api, format!("{pod} uses the host's network and does not declare {port}"))
                .evidence(View::Kernel, view.describe_socket(socket))
                .remedy(say(format!("Add {entry} to the container's ports in {}.", pod.workload))),
        );
    }
}
