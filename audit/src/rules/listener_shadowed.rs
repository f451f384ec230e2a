//! `ListenerShadowed`: a hostPort, NodePort or external IP takes a host listener's traffic.
//!
//! NAT comes before the socket lookup, so the listener stays up, looks well, and hears nothing.

use std::net::IpAddr;

use portdrift_cluster::Service;
use portdrift_model::{Hook, Kind, Mapping, Origin, Severity, Socket, SocketState, SourceName, View};

use super::port_holder::turn_off_resolver;
use crate::{
    candidate::Candidate,
    mapping_owner::{MappingOwner, describe_mapping},
    node_view::{NodeView, SocketOwner},
    output::{RuleOutput, Subjects},
    remedy::{command, say},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    view.note_unread_sockets(out);
    view.note_unread_ports(out);
    for socket in view.scan.listeners.iter().filter(|socket| socket.state == SocketState::Listening) {
        let is_mapped = view.scan.mappings.iter().any(|mapping| mapping.port == socket.port);
        if view.is_placeholder(socket)
            || view.is_client(socket)
            || out.or_unknown(view.mappings_read(socket.port), || Subjects::OnPort(socket.port)).is_none()
            || !is_mapped
        {
            continue;
        }
        for address in served_addresses(view, socket) {
            for mapping in view.scan.deliver(Hook::toward(address), address, socket.port).mappings() {
                let is_taken = address.is_loopback() || !view.is_for_loopback_only(mapping);
                if is_taken && (socket.address == address || !view.is_virtual_address(mapping)) {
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

fn check_pair<'a>(view: &NodeView<'a>, socket: &'a Socket, mapping: &'a Mapping, out: &mut RuleOutput) {
    let port = socket.port;
    let listening_pod = match view.owner(socket) {
        // A pod that declares the port has a claim to it, which makes this `PortClaimedTwice`.
        SocketOwner::Pod(pod) if pod.declares(port) || !pod.is_serving() => return,
        SocketOwner::Pod(pod) => Some(pod),
        SocketOwner::Other if !view.may_be_placeholder(socket) => None,
        SocketOwner::Leaving => return,
        SocketOwner::Other | SocketOwner::Unknown => {
            let reason = format!(
                "a rule takes the traffic of the listener on {port}, which may be a placeholder: its owner could not be identified"
            );
            return out.unknown_with_gap(Subjects::OnPort(port), view.gap(SourceName::Owners, &reason));
        }
    };
    let kind = if matches!(mapping.origin, Origin::NodePort { .. }) { "NodePort" } else { "external IP" };
    let owner = view.mapping_owner(mapping);
    let is_endpoint = |service: &Service| match service.selector.is_empty() {
        true => view.cluster.has_endpoint_among(service, &served_addresses(view, socket)),
        false => Some(false),
    };
    let (taker, since, remedy) = match owner {
        MappingOwner::Pod(pod) if pod.deadline.is_none() => (
            format!("the hostPort of {pod}"),
            Some(pod.since),
            say(format!(
                "Give {} another hostPort or a hostIP of its own, or keep it off this node. Then:",
                pod.workload
            ))
            .recreate(pod),
        ),
        MappingOwner::Sandbox(sandbox) if sandbox.is_static => (
            format!("the hostPort of the static pod {}/{}", sandbox.namespace, sandbox.name),
            None,
            say("Change the hostPort in the static pod's manifest on the node."),
        ),
        // The listener may be the very endpoint that the Service delivers to.
        MappingOwner::Service(Some(service)) if listening_pod.is_some_and(|pod| service.is_served_by(pod)) => return,
        MappingOwner::Service(Some(service)) if is_endpoint(service) == Some(true) => return,
        MappingOwner::Service(Some(service)) if is_endpoint(service).is_some() => {
            (
                format!("the {kind} of Service {}/{}", service.namespace, service.name),
                None,
                say(format!("Change the Service's {kind}, so that it no longer takes {port} on the node:"))
                    .run(command(["kubectl", "-n", &service.namespace, "edit", "service", &service.name])),
            )
        }
        MappingOwner::Service(_) => {
            let reason = format!(
                "a Service takes the traffic of the listener on {port}, which may be its own endpoint: its EndpointSlices were not read"
            );
            return out.unknown_with_gap(Subjects::OnPort(port), view.gap("api", &reason));
        }
        MappingOwner::Unknown => {
            out.or_unknown(view.source_read(SourceName::Runtime).and(view.sandboxes_read()), || Subjects::OnPort(port));
            return;
        }
        _ => return,
    };
    // Whoever maps port 53 wants it, and the node does well without the resolver's stub.
    let remedy = match turn_off_resolver(socket) {
        Some(repair) => repair.instead_of(say(format!("Keep {taker} off {}.", socket.address)), view.node),
        None => remedy,
    };
    // A k3s load balancer takes the port both as a hostPort and as an external IP. That is one finding.
    let summary = format!("{taker} takes the traffic of {} on {port}", view.describe_owner(socket));
    let name = socket.process.as_ref().map(|process| process.name.as_str());
    let process = name.unwrap_or("a host process");
    let cause = match owner {
        MappingOwner::Pod(pod) => format!("the hostPort of {} takes the traffic of {process}", pod.workload),
        _ => format!("{taker} takes the traffic of {process}"),
    };
    out.present(
        Candidate::new(Kind::ListenerShadowed, Severity::Critical, &[&view.name(), &port], summary)
            .group(cause)
            .rests_on(owner.query())
            .node(view.name())
            .port(port, socket.address)
            .affected_pod(listening_pod)
            .not_before(since)
            .process(name)
            .evidence(
                View::Api,
                view.cluster.has_api.then(|| format!("{port} is {taker}; no pod declares the listener")),
            )
            .evidence(View::Kernel, view.describe_socket(socket))
            .conflict(View::Kernel, describe_mapping(mapping))
            .remedy(remedy),
    );
}
