//! `PodNetworkBroken`: a setting, link, route or rule of a node stops its pods' typical connections.
//!
//! The agent follows those connections, and leaves out what a firewall stops on purpose. This rule adds what only the
//! cluster knows: which pods are meant to work, which are isolated by a NetworkPolicy, and what other nodes do.

mod harm;
mod unusual;

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use portdrift_cluster::{Endpoint, Pod};
use portdrift_model::{
    Cause, Egress, Extent, Family, Kind, PodFault, PodFlow, PodNetwork, Port, Severity, Victim, View, drift::Topic,
};

use self::harm::{Harm, pods_at};
use crate::{
    coverage::unknown::Checked,
    findings::{candidate::Candidate, output::RuleOutput},
    node::NodeView,
    remedy::{
        Remedy,
        pod_network::{self, Obstacle},
    },
    routes::ranges::{is_in_pod_network, networked_pods},
    rules::knowledge::Knowledge,
    words::{count, some_of},
};

const MOST_CAUSES: usize = 4;

pub(super) fn check(view: &NodeView<'_>, known: &Knowledge<'_>, out: &mut RuleOutput) -> Checked {
    let network = view.pod_network()?;
    if out.if_read(view.pods_followed()).is_some() && network.not_judged.is_none() {
        out.coverage.checked.push(Topic::PodConnections);
    }
    out.coverage.not_judged.extend(network.not_judged.clone());
    let faults = network.faults.iter().filter_map(|fault| harm_of_fault(view, network, fault));
    let mut harms: Vec<_> = faults.collect();
    // A fault that cuts pods off inside the cluster is most likely what keeps them from leaving it too.
    if !known.has_stale_routes && !harms.iter().any(|harm| harm.severity == Severity::Critical) {
        let is_new = |egress: &&Egress| {
            egress.block.as_ref().is_none_or(|own| network.faults.iter().all(|it| it.block.text != own.text))
        };
        harms.extend(network.egress.iter().filter(is_new).filter_map(|egress| unusual::egress(view, egress)));
        harms.extend(network.underlay.iter().filter_map(|underlay| unusual::underlay(view, underlay)));
    }
    // A rule that closes one port has been named already, if that is a hostPort, a NodePort or a cluster IP's.
    let of_proxy = view.proxy().ok().flatten().filter(|_| out.has(Kind::ProxyStale)).map(|proxy| &proxy.rules.faults);
    let is_named = |text: &str| {
        out.has_alarm_about(Kind::PortBlocked, text) || of_proxy.into_iter().flatten().any(|it| it.detail == text)
    };
    harms.retain(|harm| harm.port.is_none() || !is_named(&harm.text));
    harms.sort_by_key(|harm| std::cmp::Reverse((harm.severity, harm.is_sure, harm.pods.len())));
    let Some(mut candidate) = candidate(view, &harms) else { return Ok(()) };
    // A rule needs one exception for pods and another for a port. Any other cause has one fix, and so one finding.
    for harm in harms.iter().filter(|harm| harm.is_sure && !harm.is_rule) {
        candidate = candidate.also_affects(out.supersede(Kind::PortBlocked, &harm.text));
    }
    out.present(candidate);
    Ok(())
}

fn harm_of_fault<'a>(view: &NodeView<'a>, network: &PodNetwork, fault: &'a PodFault) -> Option<Harm<'a>> {
    let (block, mut flows) = (&fault.block, fault.flows.clone());
    if fault.peer.is_some_and(|peer| !is_in_pod_network(view.cluster, view.node, peer)) {
        flows.retain(|flow| !flow.has_peer());
    }
    // What only stops the way out is an egress firewall.
    if flows.iter().all(|flow| *flow == PodFlow::ToOutside) {
        return None;
    }
    let family = Family::of(*fault.pods.first()?);
    let mut pods = match is_of_host_network(&flows) {
        true => host_network_pods(view),
        false => pods_at(view, |address| fault.pods.contains(address)),
    };
    // A program that enforces NetworkPolicies may have rules whose names portdrift does not know.
    let may_enforce = block.rule.as_ref().is_some_and(|rule| !rule.is_policy && rule.tunnel_port.is_none());
    if may_enforce && block.cause != Cause::Untracked {
        pods.retain(|pod| !is_isolated(view, pod));
    }
    if flows == [PodFlow::ToItself] {
        pods.retain(|pod| view.cluster.all_services().any(|service| service.selects(pod)));
    }
    let has_victims = !pods.is_empty() || is_of_host_network(&flows);
    if !has_victims || fault.port.is_some_and(|port| !is_port_of_a_service(view, port, &flows)) {
        return None;
    }
    let is_sure = block.extent == Extent::Everyone;
    let of_pods: Vec<_> = flows.iter().filter(|flow| !flow.is_of_host_network()).collect();
    let is_slight = match of_pods[..] {
        [] | [PodFlow::ToItself | PodFlow::InsidePod] => true,
        [PodFlow::FromNode] if block.rule.is_some() => true,
        _ => fault.port.is_some(),
    };
    let is_spared = |address: &IpAddr| {
        Family::of(*address) == family && network.faults.iter().all(|fault| !fault.pods.contains(address))
    };
    let spares_a_pod = !is_of_host_network(&flows) && !pods_at(view, is_spared).is_empty();
    let obstacle =
        Obstacle { block, family, chooses_by_port: fault.port.is_some(), flows: &flows, pods: &pods, spares_a_pod };
    Some(Harm {
        text: block.text.clone(),
        severity: if is_sure && !is_slight { Severity::Critical } else { Severity::Warning },
        is_sure,
        port: fault.port,
        is_rule: block.rule.as_ref().is_some_and(|rule| rule.tunnel_port.is_none()),
        remedy: pod_network::repair(view.cluster, view.node, &obstacle),
        pods,
        flows,
    })
}

fn is_of_host_network(flows: &[PodFlow]) -> bool {
    flows.iter().all(|flow| flow.is_of_host_network())
}

fn host_network_pods<'a>(view: &NodeView<'a>) -> Vec<&'a Pod> {
    view.cluster.pods.active_on(view.name()).filter(|pod| pod.is_serving() && pod.requirements.host_network).collect()
}

/// A rule that closes one port is taken to be meant, unless a Service sends its clients to pods on that port.
fn is_port_of_a_service(view: &NodeView<'_>, port: Port, flows: &[PodFlow]) -> bool {
    let leaves_node = flows.contains(&PodFlow::ToPodElsewhere) || flows.contains(&PodFlow::NodeToPodElsewhere);
    let is_in_reach = |endpoint: &Endpoint| match endpoint.node.as_deref() {
        Some(node) => node == view.name() || leaves_node,
        None => false,
    };
    let mut slices = view.cluster.all_services().flat_map(|service| view.cluster.endpoints.of(&service.key()));
    slices.any(|slice| {
        let has_port = slice.ports.iter().any(|it| it.port == Some(port.number) && it.protocol == port.protocol);
        has_port && slice.endpoints.iter().any(is_in_reach)
    })
}

fn is_isolated(view: &NodeView<'_>, pod: &Pod) -> bool {
    let mut policies = view.cluster.policies.in_namespace(pod.namespace());
    policies.any(|(_, policy)| policy.pod_selector.matches(&pod.labels))
}

fn candidate(view: &NodeView<'_>, harms: &[Harm<'_>]) -> Option<Candidate> {
    let (worst, name) = (harms.first()?, view.name());
    let whom = match &worst.pods[..] {
        _ if is_of_host_network(&worst.flows) => format!("{name} itself and its hostNetwork pods"),
        [pod] => format!("{pod} on {name}"),
        pods if pods.len() == networked_pods(view.cluster, view.node).count() => format!("the pods on {name}"),
        pods => format!("{} on {name}", count(pods.len(), "pod")),
    };
    let verb = if worst.is_sure { "fail" } else { "may fail" };
    let port = worst.port.map(|port| format!(" to {port}")).unwrap_or_default();
    let summary = format!("connections of {whom}{port} {verb}: {}", worst.text);
    let node = Some(Arc::from(name));
    let victims = harms.iter().flat_map(|harm| {
        let victim = Victim { node: node.clone(), ..Victim::new(harm.severity) };
        harm.pods.iter().map(move |pod| Victim { pod: Some(Arc::new(pod.reference())), ..victim.clone() })
    });
    let oldest = worst.pods.iter().copied().min_by_key(|pod| pod.since);
    let mut candidate = Candidate::new(Kind::PodNetworkBroken, worst.severity, &[&name, &"connections"], summary)
        .group(format!("pods' connections fail: {}", worst.text))
        .node(name)
        .affected_pod(oldest)
        .also_affects(victims);
    let (mut remedy, mut told) = (Remedy::default(), BTreeSet::new());
    for harm in harms.iter().take(MOST_CAUSES) {
        if told.insert(harm.text.clone()) {
            let flows: Vec<_> = harm.flows.iter().map(|flow| describe(*flow)).collect();
            let whose = if is_of_host_network(&harm.flows) { name.to_owned() } else { some_of(&harm.pods) };
            let stopped = format!("for {whose}, that stops connections {}", flows.join(", "));
            candidate = candidate.conflict(View::Kernel, harm.text.clone()).evidence(View::Kernel, stopped);
        }
        if told.insert(harm.remedy.clone().text()) {
            remedy = remedy.then(harm.remedy.clone());
        }
    }
    Some(Candidate { is_inferred: !worst.is_sure, ..candidate.remedy(remedy) })
}

fn describe(flow: PodFlow) -> &'static str {
    match flow {
        PodFlow::FromNode => "from the node and its kubelet",
        PodFlow::ToPodHere => "to other pods on the node",
        PodFlow::ToPodElsewhere => "to pods on other nodes",
        PodFlow::FromPodElsewhere => "from pods on other nodes",
        PodFlow::ToAnyService => "to Services",
        PodFlow::ToService => "to Services with an endpoint on the node",
        PodFlow::ToItself => "from a pod to itself through its Service",
        PodFlow::ToOutside => "out of the cluster",
        PodFlow::InsidePod => "from a pod to localhost and to its own address",
        PodFlow::NodeToPodElsewhere => "from the node to pods on other nodes",
        PodFlow::NodeToService => "from the node to Services",
        PodFlow::Other => "of a sort that this release does not know",
    }
}
