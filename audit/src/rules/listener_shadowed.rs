//! `ListenerShadowed`: a hostPort, NodePort or external IP takes a host listener's traffic.
//!
//! NAT comes before the socket lookup, so the listener stays up, looks well, and hears nothing.

use std::net::IpAddr;

use portdrift_model::{Hook, Kind, Mapping, Origin, Severity, Socket, SocketState, SourceName, View};

use crate::{
    Outcome, Suspicion,
    node_view::{NodeView, Owner, Standing, describe_mapping},
    remedy::{command, say},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut Outcome) {
    for socket in &view.scan.listeners {
        let is_mapped = view.scan.mappings.iter().any(|mapping| mapping.port == socket.port);
        let is_server =
            socket.state == SocketState::Listening && !view.is_placeholder(socket) && !view.is_client(socket);
        if !is_mapped || !is_server || !view.scan.knows_mappings(socket.port) {
            continue;
        }
        for address in served_addresses(view, socket) {
            for mapping in view.scan.deliver(Hook::toward(address), address, socket.port).mappings() {
                if socket.address == address || !view.is_virtual_address(mapping) {
                    check_pair(view, socket, mapping, out);
                }
            }
        }
    }
}

/// The node's addresses at which the socket expects clients, loopback last.
fn served_addresses(view: &NodeView<'_>, socket: &Socket) -> Vec<IpAddr> {
    if !socket.address.is_unspecified() {
        return vec![socket.address];
    }
    let links = view.scan.links.iter().filter(|link| socket.device.as_ref().is_none_or(|device| *device == link.name));
    let mut addresses: Vec<_> =
        links.flat_map(|link| &link.addresses).copied().filter(|it| socket.holds(*it)).collect();
    addresses.sort_by_key(IpAddr::is_loopback);
    addresses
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
    let (taker, since, remedy) = match view.standing(mapping) {
        Standing::Pod(pod) if pod.deadline.is_none() => (
            format!("the hostPort of {pod}"),
            Some(pod.since),
            say(format!(
                "Give {} another hostPort or a hostIP of its own, or keep it off this node. Then:",
                pod.workload
            ))
            .recreate(pod),
        ),
        Standing::Sandbox(sandbox) if sandbox.is_static => (
            format!("the hostPort of the static pod {}/{}", sandbox.namespace, sandbox.name),
            None,
            say("Change the hostPort in the static pod's manifest on the node."),
        ),
        // The listener may be the very endpoint that the Service delivers to.
        Standing::Service(Some(service)) if listening_pod.is_some_and(|pod| service.is_served_by(pod)) => return,
        Standing::Service(Some(service)) if !service.selector.is_empty() => {
            (
                format!("the {kind} of Service {}/{}", service.namespace, service.name),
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
    // A k3s load balancer takes the port both as a hostPort and as an external IP. That is one finding.
    let summary = format!("{taker} takes the traffic of {} on {port}", view.describe_owner(socket));
    out.raise(
        Suspicion::new(Kind::ListenerShadowed, Severity::Critical, &[&view.name(), &port], summary)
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
