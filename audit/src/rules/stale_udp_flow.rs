//! `StaleUdpFlow`: a tracked UDP flow still bypasses the port's present owner.
//!
//! NAT decides once for a flow. A sender that never pauses keeps that decision alive after the pod has changed.

use std::net::SocketAddr;

use portdrift_cluster::{HostPort, Pod};
use portdrift_model::{Datapath, Hook, Kind, Port, Protocol, Severity, UdpFlow, View};

use crate::{
    coverage::unknown::{Checked, Read},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::{NodeView, PortMappings},
    remedy::{command, say},
    words::count,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    for pod in view.serving_pods() {
        for declared in pod.served_ports().filter(|declared| declared.port.protocol == Protocol::Udp) {
            out.on_port(declared.port, |out| check_port(view, pod, declared, out));
        }
    }
    Ok(())
}

fn check_port(view: &NodeView<'_>, pod: &Pod, declared: &HostPort, out: &mut RuleOutput) -> Checked {
    let (port, mappings) = (declared.port, view.mappings(declared.port)?);
    out.coverage.ports_in_question.insert(port);
    let flows = view.flows_to(port).inspect_err(|_| out.coverage.wants_scan = true)?;
    for flow in flows {
        let expected = expected_receiver(view, pod, port, flow, &mappings)?;
        let Some(expected) = expected.filter(|expected| *expected != flow.receiver) else { continue };
        out.coverage.wants_scan = true;
        if flow.is_active() {
            out.present(candidate(view, pod, declared, flow, expected));
        }
    }
    Ok(())
}

/// Where a new flow like `flow` would go, if that is to `pod`.
fn expected_receiver(
    view: &NodeView<'_>,
    pod: &Pod,
    port: Port,
    flow: &UdpFlow,
    mappings: &PortMappings<'_>,
) -> Read<Option<SocketAddr>> {
    let hook = if view.has_address(flow.sender.ip())? { Hook::Output } else { Hook::Prerouting };
    Ok(match mappings.takers_at(hook, flow.destination)[..] {
        // Cilium translates outside conntrack, so a flow there shows nothing.
        [mapping] if mapping.datapath != Datapath::Cilium && view.mapping_owner(mapping)?.is_pod(pod) => mapping.target,
        [] if pod.requirements.host_network => match view.sockets(port)?.listener(flow.destination) {
            Some(socket) if view.is_socket_of(socket, pod)? => Some(SocketAddr::new(flow.destination, port.number)),
            _ => None,
        },
        _ => None,
    })
}

fn candidate(view: &NodeView<'_>, pod: &Pod, declared: &HostPort, flow: &UdpFlow, expected: SocketAddr) -> Candidate {
    let port = declared.port;
    let (senders, receiver) = (count(flow.senders as usize, "sender"), flow.receiver);
    let family = if flow.destination.is_ipv4() { "ipv4" } else { "ipv6" };
    let (number, stale) = (port.number.to_string(), receiver.ip().to_string());
    let delete =
        command(["conntrack", "-D", "-f", family, "-p", "udp", "--orig-port-dst", &number, "--reply-src", &stale]);
    let summary =
        format!("{pod} misses the packets of {senders} on {port}: a tracked flow still sends them to {receiver}");
    Candidate::new(Kind::StaleUdpFlow, Severity::Warning, &[&view.name(), &port, &receiver], summary)
        .group(format!("tracked flows to {port} still bypass the pods of {}", pod.workload))
        .node(view.name())
        .port(port, flow.destination)
        .affected_pod(Some(pod))
        .evidence(View::Api, view.cluster.has_api.then(|| format!("{pod} declares {declared}")))
        .evidence(View::Kernel, format!("a new flow would go to {expected}"))
        .conflict(View::Kernel, format!("conntrack sends the flow from {} to {receiver}", flow.sender))
        .remedy(say("Restarting the sender helps too, as it then has a new source port.").on_node(
            view.node,
            "Delete the flows",
            [delete],
        ))
}
