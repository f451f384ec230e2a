//! `MissingMapping`: a running pod's hostPort has no rule that traffic reaches.
//!
//! Traffic comes from outside through PREROUTING, or for a loopback `hostIP` through OUTPUT. Where another pod's or
//! a Service's rule takes it, that rule is the cause, and another finding reports it.

use std::net::IpAddr;

use portdrift_cluster::{HostPort, Pod};
use portdrift_model::{Family, Hook, Kind, Mapping, Port, Severity, SourceName, SourceState, View};

use super::{
    declared_port::{drop_host_ip, host_ip_fault, move_out_of_sidecar},
    missing_rule::likely_cause,
    port_holder::stop_publisher,
};
use crate::{
    candidate::{Candidate, id},
    mapping_owner::{MappingOwner, describe_mapping},
    node_view::NodeView,
    output::{RuleOutput, Subjects},
    remedy::{Remedy, say},
    words::{short_id, some_of},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let has_network =
        |pod: &&Pod| !pod.addresses.is_empty() && (!view.knows_sandboxes || view.sandbox_of(pod).is_some());
    for pod in view.pods().filter(|pod| pod.is_serving() && !pod.requirements.host_network).filter(has_network) {
        for declared in &pod.requirements.ports {
            if out.or_unknown(view.mappings_read(declared.port), || subject(view, pod, declared)).is_none()
                || !check_declaration(view, pod, declared, out)
            {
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

/// Whether a rule for `declared` should exist, and can get traffic.
fn check_declaration<'a>(view: &NodeView<'a>, pod: &Pod, declared: &HostPort, out: &mut RuleOutput) -> bool {
    let port = declared.port;
    let mut others = pod.served_ports().filter(|other| other.port == port && *other != declared);
    let rules = view.scan.mappings.iter().filter(|it| it.port == port && is_rule_of(view, it, pod));
    let rule = rules.max_by_key(|rule| rule.prerouting.is_some());
    let was_asked_for = view.sandbox_of(pod).is_some_and(|sandbox| sandbox.ports.iter().any(|it| it.port == port));
    let report = |cause: &str, remedy| {
        candidate(view, pod, declared, "no traffic", cause)
            .group(format!("hostPort {port} of {} cannot work as it is declared", pod.workload))
            .declared_port(Some(declared))
            .remedy(remedy)
    };
    if declared.of_sidecar && rule.is_none() && !was_asked_for {
        if others.next().is_some() {
            return false;
        }
        // A network that reads the pod's spec for itself may map it all the same.
        if likely_cause(view, declared, Family::IPv4).is_none() {
            note_unknown_network(view, pod, declared, out);
            return false;
        }
        let cause =
            format!("the sidecar {} declares it, and the kubelet maps no sidecar's hostPort", declared.container);
        let candidate = report(&cause, move_out_of_sidecar(view.cluster, pod, declared));
        out.present(candidate.conflict(View::Kernel, format!("no rule sends {port} to the pod")));
        return false;
    }
    let Some(cause) = host_ip_fault(view, pod, declared) else { return true };
    // A workload may list the address of each of its nodes. Some networks take a hostIP that is no address for none.
    let is_served = others.any(|other| host_ip_fault(view, pod, other).is_none())
        || rule.is_some_and(|rule| rule.address.is_unspecified() && rule.prerouting.is_some());
    if !is_served {
        let remedy = drop_host_ip(view.cluster, pod, declared).say(
            "If the address moves between nodes on purpose, annotate the pods with portdrift.dev/ignore=MissingMapping.",
        );
        let addresses = some_of(view.scan.addresses().filter(|it| !it.is_loopback()));
        let candidate = report(&cause, remedy).conflict(View::Kernel, format!("{} has {addresses}", view.name()));
        // A rule that does not ask for a local address works if a router sends that address here.
        out.present(if rule.is_some_and(|rule| rule.prerouting.is_some()) { candidate.inferred() } else { candidate });
    }
    false
}

fn is_rule_of<'a>(view: &NodeView<'a>, mapping: &'a Mapping, pod: &Pod) -> bool {
    matches!(view.mapping_owner(mapping), MappingOwner::Pod(owner) if owner.uid == pod.uid)
}

fn check_port<'a>(view: &NodeView<'a>, pod: &Pod, declared: &HostPort, address: IpAddr, out: &mut RuleOutput) {
    let (port, hook, family) = (declared.port, Hook::toward(address), Family::of(address));
    let is_own =
        |mapping: &&'a Mapping| mapping.port == port && mapping.covers(address) && is_rule_of(view, mapping, pod);
    let stands_for_it = |mapping: &'a Mapping| {
        (mapping.port, mapping.family()) == (port, family)
            && is_rule_of(view, mapping, pod)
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
                Some((_, repair)) => repair.instead_of(say("Give the pod another hostPort or node."), view.node),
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
            None => return note_unknown_network(view, pod, declared, out),
        },
    };
    let lost = lost_traffic(view, pod, port, address);
    let candidate = candidate(view, pod, declared, &lost, &cause)
        .group(format!("hostPorts on {} get {lost}: {}", view.name(), cause.replace("its rule", "the rule")))
        .port(port, address)
        .conflict(View::Kernel, kernel)
        .remedy(remedy);
    if is_taken_by_kubernetes { out.duplicate(candidate) } else { out.present(candidate) }
}

/// What the pod does not get. That is not everything where it has the port on another address too.
fn lost_traffic(view: &NodeView<'_>, pod: &Pod, port: Port, address: IpAddr) -> String {
    let declared = pod.requirements.ports.iter().filter(|declared| declared.port == port);
    let is_mapped = |other: &IpAddr| {
        let delivery = view.scan.deliver(Hook::toward(*other), *other, port);
        *other != address && delivery.mappings().iter().any(|mapping| is_rule_of(view, mapping, pod))
    };
    let mapped: Vec<_> = declared.flat_map(|it| pod.served_addresses(it)).filter(is_mapped).map(Family::of).collect();
    match Family::of(address) {
        _ if mapped.is_empty() => "no traffic".to_owned(),
        family if mapped.contains(&family) => format!("nothing that is sent to {address}"),
        family => format!("no {family} traffic"),
    }
}

fn candidate(view: &NodeView<'_>, pod: &Pod, declared: &HostPort, lost: &str, cause: &str) -> Candidate {
    let port = declared.port;
    let asked = view.sandbox_of(pod).filter(|sandbox| sandbox.ports.iter().any(|asked| asked.port == port));
    let summary = format!("{pod} gets {lost} on {port}: {cause}");
    Candidate::new(Kind::MissingMapping, Severity::Critical, &[&view.name(), &port, &pod.uid], summary)
        .node(view.name())
        .affected_pod(Some(pod))
        .ends_with(pod)
        .evidence(View::Api, view.cluster.has_api.then(|| format!("{pod} is running and declares hostPort {declared}")))
        .evidence(
            View::Runtime,
            asked.map(|sandbox| format!("sandbox {} was started with {port}", short_id(&sandbox.id))),
        )
}

fn note_unknown_network(view: &NodeView<'_>, pod: &Pod, declared: &HostPort, out: &mut RuleOutput) {
    if view.scan.state(SourceName::Cni) == SourceState::Failed {
        return out.unknown(subject(view, pod, declared), view.source_gap(SourceName::Cni));
    }
    let reason = format!(
        "no rule for {} of {pod} was found, but its network may implement hostPorts in a way that cannot be read",
        declared.port
    );
    out.unknown_with_gap(subject(view, pod, declared), view.gap(SourceName::Cni, &reason));
}
