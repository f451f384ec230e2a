//! `TrafficCaptured`: a hostPort's rule takes traffic that is not for the node.
//!
//! A rule with no test for a local address takes all that passes through to that port. Under IPVS, Services'
//! addresses are local, so a correct rule can take those.

use portdrift_cluster::{Pod, Service, object::TargetPort};
use portdrift_model::{Capture, Family, Kind, Severity, View};

use crate::{
    candidate::Candidate,
    node_view::NodeView,
    output::{RuleOutput, Subjects},
    remedy::say,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let Some(paths) = out.or_unknown(view.datapaths_read().and(view.paths()), || Subjects::All) else { return };
    view.note_unread_ports(out);
    for capture in &paths.captures {
        // The rule of a pod that is gone is a leak.
        let Some(pod) = view.pod_at(capture.target.ip()).filter(|pod| pod.is_serving()) else { continue };
        let port = capture.port;
        let (taken, victim, first) = if capture.service_addresses.is_empty() {
            let upgrade =
                "portmap 1.6 to 1.8 write such rules with their nftables back end. Upgrade the node's CNI plugins.";
            (
                format!("all traffic to port {port} that passes through {}", view.name()),
                passer_by(view, capture, pod),
                upgrade,
            )
        } else {
            let Some(service) = service_at(view, capture) else { continue };
            let own_address =
                "Under IPVS, Services' addresses count as the node's. Give the hostPort a hostIP, or another number.";
            (format!("the traffic for {} on {port}", capture.service_addresses[0]), Some(service), own_address)
        };
        let severity = if victim.is_some() { Severity::Critical } else { Severity::Warning };
        let hurt = victim.as_ref().map(|victim| format!(", such as that for {victim}")).unwrap_or_default();
        let summary = format!("the hostPort of {pod} takes {taken}{hurt}");
        out.present(
            Candidate::new(Kind::TrafficCaptured, severity, &[&view.name(), &port, &pod.uid], summary)
                .group(format!("the hostPort {port} of {} takes traffic that is not for it", pod.workload))
                .node(view.name())
                .port(port, Family::of(capture.target.ip()).wildcard())
                .affected_pod(Some(pod))
                .ends_with(pod)
                .evidence(View::Api, victim.map(|victim| format!("{victim} uses {port} too")))
                .conflict(View::Kernel, capture.text.clone())
                .remedy(say(first).say("Rules are written only when a pod starts, so then recreate it:").recreate(pod)),
        );
    }
}

fn services<'a>(view: &NodeView<'a>) -> impl Iterator<Item = (&'a String, &'a Service)> {
    view.cluster.services.iter().chain(&view.cluster.internal_services)
}

fn service_at(view: &NodeView<'_>, capture: &Capture) -> Option<String> {
    let is_taken = |service: &Service| {
        service.addresses.iter().any(|address| capture.service_addresses.contains(address))
            && service.ports.iter().any(|it| it.numbered(it.port) == capture.port)
    };
    services(view).find(|(_, service)| is_taken(service)).map(|(name, _)| format!("Service {name}"))
}

/// A pod of this node that declares the port, or a Service whose pods listen on it. A replica of `taker` is no victim.
fn passer_by(view: &NodeView<'_>, capture: &Capture, taker: &Pod) -> Option<String> {
    let declares = |pod: &&Pod| pod.requirements.container_ports.iter().any(|(port, _)| *port == capture.port);
    let mut others = view.pods().filter(|pod| pod.workload != taker.workload && !pod.requirements.host_network);
    let targets = |service: &Service| {
        service.ports.iter().any(|it| match it.target_port {
            Some(TargetPort::Number(number)) => it.numbered(number) == capture.port,
            _ => it.numbered(it.port) == capture.port,
        })
    };
    let service = || services(view).find(|(_, service)| service.namespace != taker.namespace() && targets(service));
    others.find(declares).map(Pod::to_string).or_else(|| service().map(|(name, _)| format!("Service {name}")))
}
