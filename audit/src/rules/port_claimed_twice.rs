//! `PortClaimedTwice`: a pod holds a port on a node, and so does another pod, a Service, or a container of Docker
//! or Podman.
//!
//! The scheduler lets this happen because it ignores Services, and does not know that `::` is a wildcard.

use std::net::IpAddr;

use portdrift_cluster::{Pod, object::ObjectKind};
use portdrift_model::{Delivery, Hook, Kind, Mapping, Origin, Port, Severity, SourceName, View};

use super::port_holder::stop_publisher;
use crate::{
    candidate::Candidate,
    mapping_owner::{MappingOwner, describe_mapping},
    node_view::{NodeView, SocketOwner},
    output::{RuleOutput, Subjects, gap},
    remedy::{Remedy, command, say},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    for pod in view.pods().filter(|pod| pod.is_serving()) {
        for declared in pod.served_ports() {
            let on_port = || Subjects::OnPort(declared.port);
            let Some(()) = out.or_unknown(view.mappings_read(declared.port), on_port) else { continue };
            if pod.requirements.host_network {
                let sockets = view.sockets_read(declared.port).and_then(|()| view.source_read(SourceName::Owners));
                out.or_unknown(sockets, on_port);
            }
            for address in pod.served_addresses(declared).flat_map(|address| view.destinations(address)) {
                check_address(view, pod, declared.port, address, out);
            }
        }
    }
}

/// Reports it if someone else with a claim gets the traffic that `pod` expects at `address`, or `pod` gets a Service's.
fn check_address<'a>(view: &NodeView<'a>, pod: &Pod, port: Port, address: IpAddr, out: &mut RuleOutput) {
    let is_rival = |other: &Pod| other.uid != pod.uid && other.is_serving() && other.declares(port);
    let against_pod = |other: &Pod| {
        let remedy =
            say("Give one of the two another port, or the same hostIP so that the scheduler keeps them apart. Then:");
        (format!("pod {other}"), Some(other.since), remedy.recreate(pod))
    };
    let delivery = view.scan.deliver(Hook::toward(address), address, port);
    let mut rivals = Vec::<((String, _, Remedy), String, _)>::new();
    let is_named =
        || pod.served_ports().any(|declared| declared.port == port && declared.host_ip.parse() == Ok(address));
    // With no socket of its own the pod is squatted, and with a hostPort its mapping is missing.
    let listens = || {
        let is_own = |socket| matches!(view.owner(socket), SocketOwner::Pod(owner) if owner.uid == pod.uid);
        pod.requirements.host_network && view.scan.listener(address, port).is_some_and(is_own)
    };
    let is_own = |mapping| matches!(view.mapping_owner(mapping), MappingOwner::Pod(owner) if owner.uid == pod.uid);
    let pod_wins = matches!(delivery, Delivery::Mapped(first) if is_own(first));
    // A pod that loses is found in its own turn. A Service has no turn.
    let contenders = if pod_wins { service_mappings(view, port, address) } else { delivery.mappings().to_vec() };
    for mapping in contenders.into_iter().filter(|mapping| !view.is_virtual_address(mapping) || is_named()) {
        if !address.is_loopback() && view.is_for_loopback_only(mapping) {
            continue;
        }
        let owner = view.mapping_owner(mapping);
        let rival = match owner {
            MappingOwner::Pod(other) if is_rival(other) => against_pod(other),
            MappingOwner::Sandbox(other) if other.is_static => (
                format!("static pod {}/{}", other.namespace, other.name),
                None,
                say("Change the port in the static pod's manifest on the node."),
            ),
            MappingOwner::Service(Some(service)) if view.cluster.is_endpoint(service, pod) == Some(false) => {
                let edit = command(["kubectl", "-n", &service.namespace, "edit", "service", &service.name]);
                (
                    format!("Service {}/{}", service.namespace, service.name),
                    None,
                    say("Give the pod or the Service another port:").run(edit),
                )
            }
            MappingOwner::Service(None) => {
                if let Some(reason) = view.cluster.missing(ObjectKind::Service) {
                    out.unknown(Subjects::OnPort(port), gap(None, "api", reason));
                }
                continue;
            }
            MappingOwner::Foreign if listens() => {
                let Some((engine, repair)) = stop_publisher(view, mapping) else { continue };
                let remedy = repair.instead_of(say("Give the pod another port or node."), view.node);
                (format!("a {engine} container"), None, remedy)
            }
            MappingOwner::Unknown => {
                out.or_unknown(view.source_read(SourceName::Runtime).and(view.sandboxes_read()), || {
                    Subjects::OnPort(port)
                });
                continue;
            }
            _ => continue,
        };
        rivals.push((rival, describe_mapping(mapping), owner.query()));
    }
    // Two hostNetwork pods can share a port, with SO_REUSEPORT or on addresses of their own.
    let has_socket = || {
        view.scan.listeners.iter().any(|socket| {
            socket.port == port && !matches!(view.owner(socket), SocketOwner::Pod(owner) if owner.uid != pod.uid)
        })
    };
    if let Delivery::Listener(socket) = delivery
        && let SocketOwner::Pod(other) = view.owner(socket)
        && pod.requirements.host_network
        && is_rival(other)
        && view.scan.knows_sockets(port)
        && !has_socket()
    {
        rivals.push((against_pod(other), view.describe_socket(socket), None));
    }

    for ((rival, since, remedy), kernel, service) in rivals {
        let outcome = match delivery {
            Delivery::Ambiguous(_) => {
                "which of them gets the traffic is ambiguous, as their tables have one priority".to_owned()
            }
            _ if pod_wins => format!("{rival} gets none of the traffic to {address}"),
            _ => format!("{pod} gets none of the traffic to {address}"),
        };
        let mut pair = [format!("pod {pod}"), rival.clone()];
        pair.sort();
        let summary = format!("{pod} and {rival} both hold {port}; {outcome}");
        out.present(
            Candidate::new(
                Kind::PortClaimedTwice,
                Severity::Critical,
                &[&view.name(), &port, &pair[0], &pair[1]],
                summary,
            )
            .group(format!("{} shares {port} with another pod or a Service", pod.workload))
            .rests_on(service)
            .node(view.name())
            .port(port, address)
            .affected_pod(Some(pod))
            .ends_with(pod)
            .not_before(since)
            .conflict(View::Api, format!("{pod} declares {port} on {}, and so does {rival}", view.name()))
            .evidence(View::Kernel, kernel)
            .remedy(remedy),
        );
    }
}

/// The Services' rules that would take outside clients' traffic to `address`, had no other rule come first.
fn service_mappings<'a>(view: &NodeView<'a>, port: Port, address: IpAddr) -> Vec<&'a Mapping> {
    let serves = |mapping: &&Mapping| {
        mapping.port == port
            && matches!(mapping.origin, Origin::NodePort { .. } | Origin::ExternalIp { .. })
            && mapping.covers(address)
            && mapping.place(Hook::Prerouting).is_some()
            && !address.is_loopback()
    };
    view.scan.mappings.iter().filter(serves).collect()
}
