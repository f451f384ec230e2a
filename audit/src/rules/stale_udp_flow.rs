//! `StaleUdpFlow`: a tracked UDP flow still bypasses the port's present owner.
//!
//! NAT decides once for a flow. A sender that never pauses keeps that decision alive after the pod has changed.

use std::net::SocketAddr;

use portdrift_cluster::{HostPort, Pod};
use portdrift_model::{Delivery, Hook, Kind, Protocol, Severity, SourceName, SourceState, UdpFlow, View};

use crate::{
    candidate::Candidate,
    mapping_owner::MappingOwner,
    node_view::{NodeView, SocketOwner},
    output::{RuleOutput, Subjects},
    remedy::{command, say},
    words::count,
};

/// A flow that has been quiet for longer is about to expire, and hurts nobody.
const ACTIVE_SECONDS: u32 = 20;

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    for pod in view.pods().filter(|pod| pod.is_serving()) {
        for declared in pod.served_ports().filter(|declared| declared.port.protocol == Protocol::Udp) {
            let on_port = || Subjects::OnPort(declared.port);
            let Some(()) = out.or_unknown(view.mappings_read(declared.port), on_port) else { continue };
            if view.scan.state(SourceName::Conntrack) == SourceState::Failed {
                out.unknown(on_port(), view.source_gap(SourceName::Conntrack));
                out.coverage.wants_scan = true;
            }
            if pod.requirements.host_network {
                out.or_unknown(view.source_read(SourceName::Owners), on_port);
            }
            out.coverage.ports_in_question.insert(declared.port);
            let Some(inspection) = view.scan.inspection(declared.port) else {
                out.coverage.wants_scan = true;
                let reason = format!(
                    "the flows to {} show only on a scan request, and none has been answered since it changed",
                    declared.port
                );
                out.unknown_with_gap(on_port(), view.gap(SourceName::Conntrack, &reason));
                continue;
            };
            for flow in &inspection.flows {
                check_flow(view, pod, declared, flow, out);
            }
        }
    }
}

fn check_flow(view: &NodeView<'_>, pod: &Pod, declared: &HostPort, flow: &UdpFlow, out: &mut RuleOutput) {
    let port = declared.port;
    let is_local = flow.sender.ip().is_loopback() || view.scan.addresses().any(|local| local == flow.sender.ip());
    let hook = if is_local { Hook::Output } else { Hook::Prerouting };
    let expected = match view.scan.deliver(hook, flow.destination, port) {
        Delivery::Mapped(mapping) if matches!(view.mapping_owner(mapping), MappingOwner::Pod(owner) if owner.uid == pod.uid) =>
        {
            // Cilium translates outside conntrack, so a flow there shows nothing.
            mapping.target.filter(|_| mapping.datapath != portdrift_model::Datapath::Cilium)
        }
        Delivery::Listener(socket) if matches!(view.owner(socket), SocketOwner::Pod(owner) if owner.uid == pod.uid) => {
            Some(SocketAddr::new(flow.destination, port.number))
        }
        _ => None,
    };
    let Some(expected) = expected.filter(|expected| *expected != flow.receiver) else { return };
    out.coverage.wants_scan = true;
    if flow.idle_seconds > ACTIVE_SECONDS {
        return;
    }
    let (senders, receiver) = (count(flow.senders as usize, "sender"), flow.receiver);
    let family = if flow.destination.is_ipv4() { "ipv4" } else { "ipv6" };
    let (number, stale) = (port.number.to_string(), receiver.ip().to_string());
    let delete =
        command(["conntrack", "-D", "-f", family, "-p", "udp", "--orig-port-dst", &number, "--reply-src", &stale]);
    let summary =
        format!("{pod} misses the packets of {senders} on {port}: a tracked flow still sends them to {receiver}");
    out.present(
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
            )),
    );
}
