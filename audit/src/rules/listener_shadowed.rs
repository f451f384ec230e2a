//! `ListenerShadowed`: a hostPort, NodePort or external IP takes a host listener's traffic.
//!
//! NAT comes before the socket lookup, so the listener stays up, looks well, and hears nothing.

use portdrift_model::{Family, Hook, Kind, Mapping, Origin, Severity, Socket, SocketState, SourceName, View};

use crate::{
    Outcome, Suspicion,
    node_view::{NodeView, Owner, Standing, describe_mapping},
    remedy::{Remedy, command, delete_pod, say},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut Outcome) {
    let is_server = |socket: &&Socket| {
        socket.state == SocketState::Listening && !view.is_placeholder(socket) && !view.is_client(socket)
    };
    let is_mapped = |socket: &&Socket| view.scan.mappings.iter().any(|mapping| mapping.port == socket.port);
    for socket in
        view.scan.listeners.iter().filter(is_mapped).filter(is_server).filter(|it| view.scan.knows_mappings(it.port))
    {
        let on_its_link = |address: &_| {
            let mut links = view.scan.links.iter().filter(|link| link.addresses.contains(address));
            socket
                .device
                .as_ref()
                .is_none_or(|device| links.any(|link| link.name == *device) || !socket.address.is_unspecified())
        };
        let ipv4_too = socket.dual_stack.then(|| Family::IPv4.wildcard());
        for address in
            ipv4_too.into_iter().chain([socket.address]).flat_map(|it| view.destinations(it)).filter(on_its_link)
        {
            for mapping in view.scan.deliver(Hook::toward(address), address, socket.port).mappings() {
                check_pair(view, socket, mapping, out);
            }
        }
    }
}

fn check_pair<'a>(view: &NodeView<'a>, socket: &'a Socket, mapping: &'a Mapping, out: &mut Outcome) {
    let port = socket.port;
    let listening_pod = match view.owner(socket) {
        // A pod that declares the port has a claim to it, which makes this `PortClaimedTwice`.
        Owner::Pod(pod) if pod.declares(port) || !pod.is_serving() => return,
        Owner::Pod(pod) => Some(pod),
        Owner::Other => None,
        Owner::Leaving => return,
        Owner::Unknown => {
            let reason = format!(
                "a rule takes the traffic of the listener on {port}, which may be a placeholder: its owner could not be identified"
            );
            return out.gap(Some(view.name()), SourceName::Owners, &reason);
        }
    };
    let kind = if matches!(mapping.origin, Origin::NodePort { .. }) { "NodePort" } else { "external IP" };
    let (taker, cause, since, remedy): (String, String, _, Remedy) = match view.standing(mapping) {
        Standing::Pod(pod) if pod.deadline.is_none() => (
            format!("the hostPort of {pod}"),
            pod.workload.to_string(),
            Some(pod.since),
            say(format!(
                "Give {} another hostPort or a hostIP of its own, or keep it off this node. Then:",
                pod.workload
            ))
            .run(delete_pod(pod)),
        ),
        Standing::Sandbox(sandbox) if sandbox.is_static => (
            format!("the hostPort of the static pod {}/{}", sandbox.namespace, sandbox.name),
            sandbox.uid.clone(),
            None,
            say("Change the hostPort in the static pod's manifest on the node."),
        ),
        // The listener may be the very endpoint that the Service delivers to.
        Standing::Service(Some(service)) if listening_pod.is_some_and(|pod| service.is_served_by(pod)) => return,
        Standing::Service(Some(service)) if !service.selector.is_empty() || !delivers_locally(view, mapping) => {
            (
                format!("the {kind} of Service {}/{}", service.namespace, service.name),
                format!("{}/{}", service.namespace, service.name),
                None,
                say(format!("Change the Service's {kind}, so that it no longer takes {port} on the node:"))
                    .run(command(["kubectl", "-n", &service.namespace, "edit", "service", &service.name])),
            )
        }
        Standing::Service(_) => {
            let reason = format!(
                "a Service takes the traffic of the listener on {port}, which may be its own endpoint: its pods are not known"
            );
            return out.gap(Some(view.name()), "api", &reason);
        }
        _ => return,
    };
    let summary = format!("{taker} takes the traffic of {} on {port}", view.describe_owner(socket));
    out.raise(
        Suspicion::new(Kind::ListenerShadowed, Severity::Critical, &[&view.name(), &port, &cause], summary)
            .node(view.name())
            .port(port, socket.address)
            .hurting(listening_pod)
            .not_before(since)
            .process(socket.process.as_ref().map(|process| process.name.as_str()))
            .seen(View::Api, view.cluster.has_api.then(|| format!("{port} is {taker}; no pod declares the listener")))
            .seen(View::Kernel, view.describe_socket(socket))
            .but(View::Kernel, describe_mapping(mapping))
            .remedy(remedy),
    );
}

/// For a Service with hand-written endpoints: whether they may be on this node.
fn delivers_locally(view: &NodeView<'_>, mapping: &Mapping) -> bool {
    mapping.target.is_none_or(|target| view.scan.addresses().any(|local| local == target.ip()))
}
