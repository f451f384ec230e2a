//! `ListenerShadowed`: a hostPort, NodePort or external IP takes a host listener's traffic.
//!
//! NAT comes before the socket lookup, so the listener stays up, looks well, and hears nothing.

use std::net::IpAddr;

use portdrift_cluster::{Pod, Service};
use portdrift_model::{Kind, Mapping, Origin, Severity, Socket, SocketState, SourceName, View};

use super::port_holder::turn_off_resolver;
use crate::{
    coverage::unknown::{Checked, Read},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::{MappingOwner, NodeView, SocketOwner, describe_mapping},
    remedy::{command, say},
    trace::reachable::Access,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    for socket in out.part_read(view.all_sockets()) {
        if socket.state == SocketState::Listening && !view.is_placeholder(socket) {
            out.on_port(socket.port, |out| check_listener(view, socket, out));
        }
    }
    Ok(())
}

fn check_listener(view: &NodeView<'_>, socket: &Socket, out: &mut RuleOutput) -> Checked {
    if view.is_client(socket)? {
        return Ok(());
    }
    let mappings = view.mappings(socket.port)?;
    if mappings.is_empty() {
        return Ok(());
    }
    for address in served_addresses(view, socket)? {
        if Access::at(view, address, socket.port).is_ok_and(Access::is_diverted_to_listener) {
            continue;
        }
        for mapping in mappings.takers(address) {
            let is_taken = address.is_loopback() || !view.is_for_loopback_only(mapping);
            if is_taken && (socket.address == address || !view.is_virtual_address(mapping)) {
                out.on_port(socket.port, |out| check_pair(view, socket, mapping, out));
            }
        }
    }
    Ok(())
}

/// The node's addresses at which the socket expects clients, loopback last.
fn served_addresses(view: &NodeView<'_>, socket: &Socket) -> Read<Vec<IpAddr>> {
    if !socket.address.is_unspecified() {
        return Ok(vec![socket.address]);
    }
    let links = view.links()?.iter().filter(|link| socket.device.as_ref().is_none_or(|device| *device == link.name));
    let mut addresses: Vec<_> =
        links.flat_map(|link| &link.addresses).copied().filter(|it| socket.holds(*it)).collect();
    addresses.sort_by_key(IpAddr::is_loopback);
    Ok(addresses)
}

/// Whether the listener is the very endpoint that `service` delivers to. `None` stands for a Service that is not known.
fn is_endpoint(view: &NodeView<'_>, socket: &Socket, pod: Option<&Pod>, service: Option<&Service>) -> Read<bool> {
    let known = match service {
        Some(service) if pod.is_some_and(|pod| service.is_served_by(pod)) => Some(true),
        Some(service) if !service.selector.is_empty() => Some(false),
        Some(service) => view.cluster.has_endpoint_among(service, &served_addresses(view, socket)?),
        None => None,
    };
    known.ok_or_else(|| {
        let reason = format!(
            "a Service takes the traffic of the listener on {}, but the listener may be the Service's own endpoint. This cannot be checked, because the EndpointSlices were not read",
            socket.port
        );
        view.gap("api", &reason)
    })
}

fn check_pair(view: &NodeView<'_>, socket: &Socket, mapping: &Mapping, out: &mut RuleOutput) -> Checked {
    let port = socket.port;
    let listening_pod = match view.owner(socket) {
        // A pod that declares the port has a claim to it, which makes this `PortClaimedTwice`.
        Ok(SocketOwner::Pod(pod)) if pod.declares(port) || !pod.is_serving() => return Ok(()),
        Ok(SocketOwner::Pod(pod)) => Some(pod),
        Ok(SocketOwner::Other) if !view.may_be_placeholder(socket) => None,
        Ok(SocketOwner::Leaving) => return Ok(()),
        Ok(SocketOwner::Other) | Err(_) => {
            let reason = format!(
                "a rule takes the traffic of the listener on {port}, but that socket may only reserve the port. This cannot be checked, because its owner could not be identified"
            );
            return Err(view.gap(SourceName::Owners, &reason).into());
        }
    };
    let kind = if matches!(mapping.origin, Origin::NodePort { .. }) { "NodePort" } else { "external IP" };
    let owner = view.mapping_owner(mapping)?;
    let (taker, since, remedy) = match owner {
        MappingOwner::Pod(pod) if pod.deadline.is_none() => (
            format!("the hostPort of {pod}"),
            Some(pod.since),
            say(format!(
                "Give {} another hostPort or a hostIP of its own, or move it to another node. Then recreate the pod:",
                pod.workload
            ))
            .recreate(pod),
        ),
        MappingOwner::Sandbox(sandbox) if sandbox.is_static => (
            format!("the hostPort of the static pod {}/{}", sandbox.namespace, sandbox.name),
            None,
            say("Change the hostPort in the static pod's manifest on the node."),
        ),
        MappingOwner::Service(service) if is_endpoint(view, socket, listening_pod, service)? => return Ok(()),
        MappingOwner::Service(Some(service)) => {
            (
                format!("the {kind} of Service {}/{}", service.namespace, service.name),
                None,
                say(format!("Change the Service's {kind}, so that it no longer takes {port} on the node:"))
                    .run(command(["kubectl", "-n", &service.namespace, "edit", "service", &service.name])),
            )
        }
        _ => return Ok(()),
    };
    // Whoever maps port 53 wants it, and the node does well without the resolver's stub.
    let remedy = match turn_off_resolver(socket) {
        Some(repair) => {
            repair.instead_of(say(format!("Change {taker}, so that it does not cover {}.", socket.address)), view.node)
        }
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
            .caused_by(owner.party())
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
    Ok(())
}
