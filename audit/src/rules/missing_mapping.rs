//! `MissingMapping`: a running pod's hostPort has no rule that traffic reaches.
//!
//! Traffic comes from outside through PREROUTING, or for a loopback `hostIP` through OUTPUT. Where another pod's or
//! a Service's rule takes it, that rule is the cause, and another finding reports it.

use std::net::IpAddr;

use portdrift_cluster::{HostPort, Pod};
use portdrift_model::{Family, Hook, Kind, Mapping, Origin, Severity, SourceName, SourceState, View};

use super::port_holder::stop_publisher;
use crate::{
    candidate::{Candidate, id},
    mapping_owner::{MappingOwner, describe_mapping},
    node_view::NodeView,
    output::{RuleOutput, Subjects},
    remedy::{Remedy, say},
    words::short_id,
};

/// CNI plugins that are known to leave hostPorts to portmap. Any other might implement them in a way of its own.
const WITHOUT_HOST_PORTS: &[&str] = &[
    "antrea",
    "aws-cni",
    "bandwidth",
    "bridge",
    "calico",
    "egress-cni",
    "egress-v4-cni",
    "firewall",
    "flannel",
    "host-device",
    "ipvlan",
    "istio-cni",
    "linkerd-cni",
    "loopback",
    "macvlan",
    "ptp",
    "sbr",
    "tuning",
    "vlan",
];

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let has_network =
        |pod: &&Pod| !pod.addresses.is_empty() && (!view.knows_sandboxes || view.sandbox_of(pod).is_some());
    for pod in view.pods().filter(|pod| pod.is_serving() && !pod.requirements.host_network).filter(has_network) {
        for declared in pod.served_ports() {
            if out.or_unknown(view.mappings_read(declared.port), || subject(view, pod, declared)).is_none() {
                continue;
            }
            // A dual-stack pod on a node with one family has no clients of the other.
            for address in pod.served_addresses(declared).filter(|&address| view.destinations(address).next().is_some())
            {
                check_port(view, pod, declared, address, out);
            }
        }
    }
}

fn subject(view: &NodeView<'_>, pod: &Pod, declared: &HostPort) -> Subjects {
    Subjects::Id(id(Kind::MissingMapping, &[&view.name(), &declared.port, &pod.uid]))
}

fn check_port<'a>(view: &NodeView<'a>, pod: &Pod, declared: &HostPort, address: IpAddr, out: &mut RuleOutput) {
    let (port, hook, family) = (declared.port, Hook::toward(address), Family::of(address));
    let is_own = |mapping: &&'a Mapping| {
        mapping.port == port
            && mapping.covers(address)
            && matches!(view.mapping_owner(mapping), MappingOwner::Pod(owner) if owner.uid == pod.uid)
    };
    let stands_for_it = |mapping: &'a Mapping| {
        (mapping.port, mapping.family()) == (port, family)
            && matches!(view.mapping_owner(mapping), MappingOwner::Pod(owner) if owner.uid == pod.uid)
            && view.is_for_loopback_only(mapping)
    };
    if address.is_loopback() && view.scan.mappings.iter().any(stands_for_it) {
        return;
    }
    let own = view.scan.mappings.iter().find(is_own);
    let delivery = view.scan.deliver(hook, address, port);
    let is_taken_by_kubernetes =
        delivery.mappings().iter().any(|taker| !matches!(view.mapping_owner(taker), MappingOwner::Foreign));
    let recreate =
        |remedy: Remedy| remedy.say("Rules are written only when a pod starts, so recreate it:").recreate(pod);
    let (cause, kernel, remedy) = match (delivery.mappings().first(), own) {
        (_, Some(own)) if is_taken_by_kubernetes && own.place(hook).is_some() => return,
        (Some(taker), _) if !is_taken_by_kubernetes => (
            format!("a rule from outside Kubernetes, in {}, takes the port first", taker.location),
            describe_mapping(taker),
            match stop_publisher(view, taker) {
                Some((_, repair)) => repair.instead_of(say("Give the pod another hostPort or node."), view.name()),
                None => say("Remove the rule that the evidence names, or stop the container that published the port."),
            },
        ),
        (_, Some(own)) => {
            let entry = if hook == Hook::Output { "OUTPUT" } else { "PREROUTING" };
            let cause = format!(
                "its rule is there, but the jump from {entry} is gone or an earlier rule accepts the packet first"
            );
            (cause, format!("packets from {entry} do not get to {}", own.location), recreate(Remedy::default()))
        }
        (_, None) => match likely_cause(view, declared, family) {
            Some((cause, first)) => (cause, format!("no {family} rule translates {port}"), recreate(first)),
            None if is_taken_by_kubernetes => return,
            None if view.scan.state(SourceName::Cni) == SourceState::Failed => {
                return out.unknown(subject(view, pod, declared), view.source_gap(SourceName::Cni));
            }
            None => {
                let reason = format!(
                    "no rule for {port} of {pod} was found, but its network may implement hostPorts in a way that cannot be read"
                );
                return out.unknown_with_gap(subject(view, pod, declared), view.gap(SourceName::Cni, &reason));
            }
        },
    };
    let asked = view.sandbox_of(pod).filter(|sandbox| sandbox.ports.iter().any(|asked| asked.port == port));
    let summary = format!("{pod} gets no traffic on {port}: {cause}");
    let candidate = Candidate::new(Kind::MissingMapping, Severity::Critical, &[&view.name(), &port, &pod.uid], summary)
        .group(format!("hostPorts on {} get no traffic: {}", view.name(), cause.replace("its rule", "the rule")))
        .node(view.name())
        .port(port, address)
        .affected_pod(Some(pod))
        .ends_with(pod)
        .evidence(View::Api, view.cluster.has_api.then(|| format!("{pod} is running and declares hostPort {declared}")))
        .evidence(
            View::Runtime,
            asked.map(|sandbox| format!("sandbox {} was started with {port}", short_id(&sandbox.id))),
        )
        .conflict(View::Kernel, kernel)
        .remedy(remedy);
    if is_taken_by_kubernetes { out.duplicates.push(candidate) } else { out.present(candidate) }
}

/// Why there is no rule, and what to do before recreating the pod. `None` without positive evidence that a rule
/// should be visible.
fn likely_cause(view: &NodeView<'_>, declared: &HostPort, family: Family) -> Option<(String, Remedy)> {
    let scan = view.scan;
    let mut host_ports = scan.mappings.iter().filter(|mapping| matches!(mapping.origin, Origin::HostPort(_)));
    let is_implemented = host_ports.clone().next().is_some();
    // Each family has a NAT table of its own, and one can be flushed alone.
    let others_have_rules = host_ports.any(|mapping| mapping.family() == family);
    let is_crio = scan.runtime.as_ref().is_some_and(|runtime| runtime.name == "cri-o");
    let has_portmap = scan.cni.as_ref().is_some_and(|cni| cni.plugins.iter().any(|plugin| plugin == "portmap"));
    let add_portmap = || {
        say(
            r#"Have the node's CNI configuration end with {"type": "portmap", "capabilities": {"portMappings": true}}."#,
        )
    };
    match &scan.cni {
        _ if scan.read(SourceName::Cilium) && !has_portmap && !is_crio => Some(match declared.port.number {
            30_000..=32_767 => (
                "Cilium ignores hostPorts in the NodePort range".to_owned(),
                say("Choose a hostPort outside 30000-32767."),
            ),
            _ => (
                "Cilium has no HostPort entry for the port".to_owned(),
                say("Cilium serves hostPorts only with kubeProxyReplacement=true, or with portmap chained."),
            ),
        }),
        Some(cni) if has_portmap && !cni.port_mappings && !is_crio => Some((
            "portmap lacks the portMappings capability in the node's CNI configuration".to_owned(),
            add_portmap(),
        )),
        Some(cni)
            if !is_crio
                && cni.plugins.iter().all(|plugin| WITHOUT_HOST_PORTS.contains(&plugin.as_str()))
                && !cni.plugins.is_empty() =>
        {
            Some((format!("portmap is not in the node's CNI chain ({})", cni.plugins.join(", ")), add_portmap()))
        }
        _ if others_have_rules => {
            Some(("its rule was removed, while other hostPort rules remain".to_owned(), Remedy::default()))
        }
        _ if has_portmap || is_crio || is_implemented => Some((
            format!(
                "the node has no {family} hostPort rule left, as after a firewall reload that flushed the NAT table"
            ),
            say("Find what flushes NAT rules on the node: firewalld, or `flush ruleset` in nftables.service."),
        )),
        _ => None,
    }
}
