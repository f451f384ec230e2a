//! `StaleUdpFlow`: a tracked UDP flow still bypasses the port's present owner.
//!
//! NAT decides once for a flow. A sender that never pauses keeps that decision alive after the pod has changed.

use std::net::SocketAddr;

use portdrift_model::{Delivery, Hook, Kind, Protocol, Severity, SourceName, UdpFlow, View};

use crate::{
    Outcome, Suspicion,
    cluster::{HostPort, Pod},
    node_view::{NodeView, Owner, Standing},
    remedy::{command, say},
    words::count,
};

/// A flow that has been quiet for longer is about to expire, and hurts nobody.
const ACTIVE_SECONDS: u32 = 20;

pub(super) fn check(view: &NodeView<'_>, out: &mut Outcome) {
    for pod in view.pods().filter(|pod| pod.is_serving()) {
        for declared in
            pod.served_ports().filter(|it| it.port.protocol == Protocol::Udp && view.scan.knows_mappings(it.port))
        {
            out.ports_in_question.insert(declared.port);
            let Some(inspection) = view.scan.inspection(declared.port) else {
                out.wants_scan = true;
                let reason = format!(
                    "the flows to {} show only on a scan request, and none has been answered since it changed",
                    declared.port
                );
                out.gap(Some(view.name()), SourceName::Conntrack, &reason);
                continue;
            };
            for flow in &inspection.flows {
                check_flow(view, pod, declared, flow, out);
            }
        }
    }
}

fn check_flow(view: &NodeView<'_>, pod: &Pod, declared: &HostPort, flow: &UdpFlow, out: &mut Outcome) {
    let port = declared.port;
    let is_local = flow.sender.ip().is_loopback() || view.scan.addresses().any(|local| local == flow.sender.ip());
    let hook = if is_local { Hook::Output } else { Hook::Prerouting };
    let expected = match view.scan.deliver(hook, flow.destination, port) {
        Delivery::Mapped(mapping) if matches!(view.standing(mapping), Standing::Pod(owner) if owner.uid == pod.uid) => {
            // Cilium translates outside conntrack, so a flow there shows nothing.
            mapping.target.filter(|_| mapping.datapath != portdrift_model::Datapath::Cilium)
        }
        Delivery::Listener(socket) if matches!(view.owner(socket), Owner::Pod(owner) if owner.uid == pod.uid) => {
            Some(SocketAddr::new(flow.destination, port.number))
        }
        _ => None,
    };
    let Some(expected) = expected.filter(|expected| *expected != flow.receiver) else { return };
    out.wants_scan = true;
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
    out.raise(
        Suspicion::new(Kind::StaleUdpFlow, Severity::Warning, &[&view.name(), &port, &receiver], summary)
            .node(view.name())
            .port(port, flow.destination)
            .hurting(Some(pod))
            .seen(View::Api, view.cluster.has_api.then(|| format!("{pod} declares {declared}")))
            .seen(View::Kernel, format!("a new flow would go to {expected}"))
            .but(View::Kernel, format!("conntrack sends the flow from {} to {receiver}", flow.sender))
            .remedy(say("Restarting the sender helps too, as it then has a new source port.").on_node(
                view.name(),
                "Delete the flows",
                [delete],
            )),
    );
}
