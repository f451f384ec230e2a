//! `UndeclaredPort`: a hostNetwork pod listens on a port that the scheduler does not know of.
//!
//! There is one finding for a workload and port, on however many nodes it runs.

use portdrift_model::{Kind, Severity, Socket, SocketState, View};

use crate::{
    coverage::unknown::{Checked, Unknown},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::NodeView,
    remedy::say,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    for socket in out.part_read(view.all_sockets()).iter().filter(|socket| socket.state == SocketState::Listening) {
        out.on_port(socket.port, |out| check_listener(view, socket, out));
    }
    Ok(())
}

fn check_listener(view: &NodeView<'_>, socket: &Socket, out: &mut RuleOutput) -> Checked {
    let port = socket.port;
    let Some(pod) = view.owner(socket).map_err(Unknown::unlisted)?.pod() else { return Ok(()) };
    if !pod.is_serving() || !pod.requirements.host_network || pod.declares(port) {
        return Ok(());
    }
    // A port that the kernel picked is new at every start, so it cannot be declared.
    let is_picked = view.is_client(socket)? || (socket.address.is_loopback() && view.is_ephemeral(socket)?);
    let holds_for_a_rule = view.is_placeholder(socket) && !view.mappings(port)?.is_empty();
    if is_picked || holds_for_a_rule {
        return Ok(());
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
    Ok(())
}
