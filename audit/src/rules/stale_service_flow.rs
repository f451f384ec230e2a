//! `StaleUdpFlow`: a tracked UDP flow to a Service still leads to what is none of its endpoints.
//!
//! kube-proxy should delete such flows when an endpoint goes. Where its rules are wrong too, that is `ProxyStale`.

use portdrift_cluster::Service;
use portdrift_model::{Family, Kind, Protocol, ServiceFlow, Severity, View};

use crate::{
    coverage::unknown::{Checked, Subjects, Unknown},
    findings::candidate::{Candidate, Confirmation, Party},
    findings::output::RuleOutput,
    node::{KUBE_PROXY, NodeView},
    remedy::{command, say},
    rules::knowledge::Knowledge,
    words::count,
};

pub(super) fn check(view: &NodeView<'_>, known: &Knowledge<'_>, out: &mut RuleOutput) -> Checked {
    if view.cluster.has_api {
        out.on(|| Subjects::ServicesOn(Protocol::Udp), |out| check_flows(view, known, out));
    }
    Ok(())
}

fn check_flows(view: &NodeView<'_>, known: &Knowledge<'_>, out: &mut RuleOutput) -> Checked {
    // `ProxyStale` lists the gap of rules that were not read.
    let Some(proxy) = view.proxy().map_err(Unknown::unlisted)? else { return Ok(()) };
    if let Some(reason) = &proxy.flows_unread {
        return Err(Unknown::listed_if(proxy.cluster_ips_unread.is_none(), view.gap(KUBE_PROXY, reason)));
    }
    for stray in &proxy.stray_flows {
        let Some(service) = view.cluster.service_of_frontend(stray.frontend) else { continue };
        if is_still_served(view, service, stray) {
            continue;
        }
        if !known.can_scan {
            let reason = format!("as last read, a UDP flow to Service {} led to no endpoint", service.reference);
            out.gap(view.gap(KUBE_PROXY, &reason));
        }
        // Flows are read only for a request or a heartbeat.
        out.coverage.wants_scan = true;
        out.present(candidate(view, service, stray));
    }
    Ok(())
}

/// An endpoint that is terminating, or is in another zone, gets no new flows and may keep its old ones.
fn is_still_served(view: &NodeView<'_>, service: &Service, ServiceFlow { frontend, flow }: &ServiceFlow) -> bool {
    service.frontends().filter(|(it, _)| it == frontend).any(|(_, port)| {
        let endpoints = view.cluster.endpoints.of_port(&service.key(), port, Family::of(frontend.address));
        endpoints.iter().any(|(address, endpoint)| *address == flow.receiver && (endpoint.ready || endpoint.serving))
    })
}

fn candidate(view: &NodeView<'_>, service: &Service, ServiceFlow { frontend, flow }: &ServiceFlow) -> Candidate {
    let (name, receiver, senders) = (&service.reference, flow.receiver, count(flow.senders as usize, "sender"));
    let fate = match receiver.ip() == flow.destination {
        true => "keeps them from its endpoints".to_owned(),
        false => format!("still sends them to {receiver}"),
    };
    let summary = format!("Service {name} misses the packets of {senders} on {frontend}: a tracked flow {fate}");
    let delete = command([
        "conntrack",
        "-D",
        "-f",
        if flow.destination.is_ipv4() { "ipv4" } else { "ipv6" },
        "-p",
        "udp",
        "--orig-dst",
        &flow.destination.to_string(),
        "--orig-port-dst",
        &frontend.port.number.to_string(),
        "--reply-src",
        &receiver.ip().to_string(),
        "--reply-port-src",
        &receiver.port().to_string(),
    ]);
    let sending_pod = view.pod_at(flow.sender.ip()).filter(|pod| !pod.requirements.host_network);
    let sender = sending_pod.map_or_else(|| flow.sender.to_string(), |pod| format!("{} ({pod})", flow.sender));
    Candidate::new(Kind::StaleUdpFlow, Severity::Warning, &[&view.name(), &frontend, &receiver], summary)
        .group(format!("tracked UDP flows miss the endpoints of Service {name}"))
        .node(view.name())
        .port(frontend.port, frontend.address)
        .affected_service(Some(service))
        .also_hurts(sending_pod.map(Party::Pod))
        .confirmed_by(Confirmation::AnsweredScan)
        .rests_on(service.queries())
        .evidence(View::Api, format!("{receiver} is no endpoint of Service {name} that serves"))
        .conflict(
            View::Kernel,
            format!("conntrack sends the flow from {sender} to {receiver}, and the rules would not"),
        )
        .remedy(say("Restarting the sender helps too, as it then has a new source port.").on_node(
            view.node,
            "Delete the flows",
            [delete],
        ))
}
