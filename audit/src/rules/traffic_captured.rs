//! `TrafficCaptured`: a hostPort's rule takes traffic that is not for the node.
//!
//! A rule with no test for a local address takes all that passes through to that port. Under IPVS, Services'
//! addresses are local, so a correct rule can take those.

use portdrift_cluster::{Pod, Service, object::TargetPort};
use portdrift_model::{Capture, Family, Kind, Severity, View};

use crate::{
    coverage::unknown::Checked,
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    node::NodeView,
    remedy::say,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    for capture in out.part_read(view.captures()?) {
        // The rule of a pod that is gone is a leak.
        let Some(pod) = view.pod_at(capture.target.ip()).filter(|pod| pod.is_serving()) else { continue };
        let port = capture.port;
        let (taken, victims, first) = if capture.service_addresses.is_empty() {
            let upgrade =
                "portmap 1.6 to 1.8 write such rules with their nftables back end. Upgrade the node's CNI plugins.";
            (
                format!("all traffic to port {port} that passes through {}", view.name()),
                passers_by(view, capture, pod),
                upgrade,
            )
        } else {
            let services = services_at(view, capture);
            if services.is_empty() {
                continue;
            }
            let own_address = "IPVS adds every Service's address to the node, so the hostPort matches those too. Give it a hostIP or another number.";
            (format!("the traffic for {} on {port}", capture.service_addresses[0]), services, own_address)
        };
        let victim = victims.first();
        let severity = if victim.is_some() { Severity::Critical } else { Severity::Warning };
        let hurt = victim.map(|victim| format!(", such as that for {victim}")).unwrap_or_default();
        let summary = format!("the hostPort of {pod} takes {taken}{hurt}");
        out.present(
            Candidate::new(Kind::TrafficCaptured, severity, &[&view.name(), &port, &pod.uid], summary)
                .group(format!("the hostPort {port} of {} takes traffic that is not for it", pod.workload))
                .node(view.name())
                .port(port, Family::of(capture.target.ip()).wildcard())
                .affected_pod(Some(pod))
                .also_hurts(victims.iter().copied())
                .ends_with(pod)
                .evidence(View::Api, victim.map(|victim| format!("{victim} uses {port} too")))
                .conflict(View::Kernel, capture.text.clone())
                .remedy(
                    say(first)
                        .say("Then recreate the pod, because its rules are written only when it starts:")
                        .recreate(pod),
                ),
        );
    }
    Ok(())
}

fn services<'a>(view: &NodeView<'a>) -> impl Iterator<Item = &'a Service> + use<'a> {
    view.cluster.services.values().chain(view.cluster.internal_services.values())
}

fn services_at<'a>(view: &NodeView<'a>, capture: &Capture) -> Vec<Party<'a>> {
    let is_taken = |service: &Service| {
        service.addresses.iter().any(|address| capture.service_addresses.contains(address))
            && service.ports.iter().any(|it| it.numbered(it.port) == capture.port)
    };
    services(view).filter(|service| is_taken(service)).map(Party::Service).collect()
}

/// The pods of this node that declare the port, or else a Service whose pods listen on it. A replica of `taker` is no victim.
fn passers_by<'a>(view: &NodeView<'a>, capture: &Capture, taker: &Pod) -> Vec<Party<'a>> {
    let declares = |pod: &&Pod| pod.requirements.container_ports.iter().any(|(port, _)| *port == capture.port);
    let others = view.pods().filter(|pod| pod.workload != taker.workload && !pod.requirements.host_network);
    let targets = |service: &Service| {
        service.ports.iter().any(|it| match it.target_port {
            Some(TargetPort::Number(number)) => it.numbered(number) == capture.port,
            _ => it.numbered(it.port) == capture.port,
        })
    };
    let pods: Vec<_> = others.filter(declares).map(Party::Pod).collect();
    if !pods.is_empty() {
        return pods;
    }
    let service = services(view).find(|service| service.namespace != taker.namespace() && targets(service));
    Vec::from_iter(service.map(Party::Service))
}
