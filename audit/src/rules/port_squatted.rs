//! `PortSquatted`: a hostNetwork pod has no socket on its port, and someone else's socket, in any state, blocks it.

use portdrift_cluster::{HostPort, Pod};
use portdrift_model::{Kind, Severity, Socket, SocketState, SourceName, View};

use super::port_holder::stop_holder;
use crate::{
    coverage::unknown::{Checked, Unknown},
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    node::{NodeView, SocketOwner},
    remedy::shell::Guard,
    remedy::{Remedy, command, say},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    for pod in view.serving_pods().filter(|pod| pod.requirements.host_network) {
        for declared in pod.served_ports() {
            out.on_port(declared.port, |out| check_port(view, pod, declared, out));
        }
    }
    Ok(())
}

/// Whether it is known to bind an address of its own, and no wildcard.
pub(crate) fn binds_own_address(pod: &Pod) -> bool {
    pod.workload.name.replace('-', "").contains("nodelocaldns")
}

/// The socket that keeps `pod` from binding its port, if it has none of its own.
fn blocker<'a>(
    view: &NodeView<'a>,
    pod: &Pod,
    declared: &HostPort,
    out: &mut RuleOutput,
) -> Result<Option<&'a Socket>, Unknown> {
    let (port, sockets) = (declared.port, view.sockets(declared.port)?);
    // A socket whose owner is not known counts as a blocker here, and the caller meets its gap.
    let is_own = |socket: &Socket| view.is_socket_of(socket, pod) == Ok(true);
    let Some(address) = pod.served_addresses(declared).next().filter(|_| !sockets.iter().any(is_own)) else {
        return Ok(None);
    };
    // A pod need not say which address it binds. One that is seen to choose, or is known to, lives beside others.
    let is_chosen = |it: &Socket| it.port.number == port.number && !it.address.is_unspecified() && is_own(it);
    let chooses_address = binds_own_address(pod) || view.all_sockets().into_evidence().iter().any(is_chosen);
    let blocks = |socket: &&Socket| socket.holds(address) && (socket.address.is_unspecified() || !chooses_address);
    if let Some(listener) = sockets.iter().find(blocks) {
        return Ok(Some(listener));
    }
    let connection = view.connections_from(port).map(|all| all.iter().filter(|socket| !is_own(socket)).find(blocks));
    // Connections show only on request, so keep asking while the pod is in trouble.
    out.coverage.ports_in_question.insert(port);
    out.coverage.wants_scan |= connection != Ok(None) || !pod.ready;
    connection.map_err(|gap| match pod.ready {
        true => Unknown::unlisted(gap),
        false => view.gap(&gap.source, &format!("{pod} has no socket on {port}, and {}", gap.reason)).into(),
    })
}

fn check_port<'a>(view: &NodeView<'a>, pod: &'a Pod, declared: &HostPort, out: &mut RuleOutput) -> Checked {
    let Some(socket) = blocker(view, pod, declared, out)? else { return Ok(()) };
    let port = declared.port;
    let unsure = |_| {
        let reason = format!(
            "cannot check whether the socket on {port} belongs to {pod}, because its owner could not be identified"
        );
        view.gap(SourceName::Owners, &reason)
    };
    let owner = view.owner(socket).map_err(unsure)?;
    // Without the runtime, a static pod's new self looks like a stranger until its mirror is replaced.
    let is_in_a_pod = socket.process.as_ref().is_some_and(|process| process.pod_uid.is_some());
    if matches!(owner, SocketOwner::Other) && is_in_a_pod && pod.workload.is_static() {
        view.sandboxes().map_err(unsure)?;
    }
    match owner {
        SocketOwner::Leaving => {}
        SocketOwner::Pod(other) if other.is_leaving(view.now) || (other.is_serving() && other.declares(port)) => {}
        SocketOwner::Pod(_) | SocketOwner::Other => {
            let summary = format!("{pod} cannot bind {port}: {} holds it", view.describe_owner(socket));
            let process = socket.process.as_ref();
            let stop_time = process.and_then(|process| view.sandbox_of_process(process)).map(|it| view.stop_time(it));
            let name = process.map(|process| process.name.as_str());
            out.present(
                Candidate::new(Kind::PortSquatted, Severity::Critical, &[&view.name(), &port, &pod.workload], summary)
                    .group(format!("{} holds ports that {} needs", name.unwrap_or("a host process"), pod.workload))
                    .node(view.name())
                    .port(port, socket.address)
                    .affected_pod(Some(pod))
                    .caused_by(owner.pod().map(Party::Pod))
                    .min_age_from_first_sight(stop_time.unwrap_or_default())
                    .process(name)
                    .evidence(
                        View::Api,
                        view.cluster.has_api.then(|| format!("{pod} uses the host's network and declares {declared}")),
                    )
                    .conflict(
                        View::Kernel,
                        format!("{}, and the pod has no socket there", view.describe_socket(socket)),
                    )
                    .remedy(remedy(view, socket)),
            );
        }
    }
    Ok(())
}

fn remedy<'a>(view: &NodeView<'a>, socket: &'a Socket) -> Remedy {
    let number = socket.port.number;
    if socket.state == SocketState::Connected {
        let protocol = format!("--{}", socket.port.protocol).to_lowercase();
        let close = command(["ss", "--kill", &protocol, "state", "connected", "sport", "=", &format!(":{number}")]);
        // Once the pod has the port, the same command would close its clients' connections.
        let is_served = format!(r#"[ -n "$(ss -Hln {protocol} sport = :{number})" ]"#);
        let is_served = Guard::new(is_served, format!("a program now listens on {}", socket.port));
        let has_let_go = socket.process.as_ref().and_then(|process| Guard::unless_holding(process, socket));
        return say(format!(
            "Add {number} to net.ipv4.ip_local_reserved_ports, so that no outgoing connection gets this port again."
        ))
        .on_node_unless(view.node, "Close the connection", [is_served].into_iter().chain(has_let_go), [close]);
    }
    let Some(process) = &socket.process else {
        let cgroup = socket.host_cgroup.as_deref().unwrap_or_default();
        return say(format!(
            "Give the pod another port or node, or turn off the node's service in the cgroup {cgroup}."
        ));
    };
    if let Ok(SocketOwner::Pod(other)) = view.owner(socket) {
        return say(format!(
            "Declare {number} as a port of {other}, so that the scheduler puts the two pods on different nodes. Then move that pod:"
        ))
        .recreate(other);
    }
    if process.pid == 1 && process.container_id.is_none() {
        return say(format!("Give the pod another port, or disable the systemd socket unit that listens on {number}."))
            .look_on_node(view.name(), "Find the unit", [command(["systemctl", "list-sockets"])]);
    }
    match stop_holder(view, socket, process) {
        Some(repair) => repair.instead_of(
            say("If the program that holds the port must keep running, give the pod another port or node."),
            view.node,
        ),
        None => say("The node needs the program that holds the port, so give the pod another port."),
    }
}
