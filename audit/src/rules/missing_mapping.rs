//! `MissingMapping`: a running pod's hostPort has no rule that traffic reaches.
//!
//! Traffic comes from outside through PREROUTING, or for a loopback `hostIP` through OUTPUT. Where another pod's or
//! a Service's rule takes it, that rule is the cause, and another finding reports it.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::{HostPort, Pod};
use portdrift_model::{Family, Hook, Kind, Mapping, Port, Sandbox, Severity, View};

use super::{
    declared_port::{drop_host_ip, has_usable_host_ip, host_ip_fault, move_out_of_sidecar},
    missing_rule::likely_cause,
    port_holder::stop_publisher,
};
use crate::{
    coverage::unknown::{Checked, Read},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::{MappingOwner, NodeView, PortMappings, describe_mapping},
    remedy::{Remedy, say},
    words::{short_id, some_of},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    let has_network = |pod: &&Pod| !pod.addresses.is_empty() && view.sandbox_of(pod) != Ok(None);
    for pod in view.serving_pods().filter(|pod| !pod.requirements.host_network).filter(has_network) {
        for declared in &pod.requirements.ports {
            out.on_finding(&[&view.name(), &declared.port, &pod.uid], |out| check_declared(view, pod, declared, out));
        }
    }
    Ok(())
}

/// The rules on one hostPort.
struct Rules<'a> {
    all: &'a PortMappings<'a>,
    /// Those that are the pod's own.
    own: Vec<&'a Mapping>,
}

fn check_declared(view: &NodeView<'_>, pod: &Pod, declared: &HostPort, out: &mut RuleOutput) -> Checked {
    let all = view.mappings(declared.port)?;
    let mut rules = Rules { all: &all, own: Vec::new() };
    for mapping in all.iter() {
        if view.mapping_owner(mapping)?.is_pod(pod) {
            rules.own.push(mapping);
        }
    }
    if !check_declaration(view, pod, declared, &rules, out)? {
        return Ok(());
    }
    for address in pod.served_addresses(declared) {
        // A dual-stack pod on a node with one family has no clients of the other.
        if !view.destinations(address)?.is_empty() {
            let checked = check_address(view, pod, declared, address, &rules, out);
            out.if_read(checked);
        }
    }
    Ok(())
}

/// The sandbox of `pod`, if the runtime is seen to have been asked for `port`.
fn sandbox_with<'a>(view: &NodeView<'a>, pod: &Pod, port: Port) -> Option<&'a Sandbox> {
    view.sandbox_of(pod).ok()?.filter(|sandbox| sandbox.ports.iter().any(|asked| asked.port == port))
}

/// Whether a rule for `declared` should exist, and can get traffic.
fn check_declaration(
    view: &NodeView<'_>,
    pod: &Pod,
    declared: &HostPort,
    rules: &Rules<'_>,
    out: &mut RuleOutput,
) -> Read<bool> {
    let port = declared.port;
    let rule = rules.own.iter().max_by_key(|rule| rule.prerouting.is_some());
    let report = |cause: &str, remedy| {
        candidate(view, pod, declared, "no traffic", cause)
            .group(format!("hostPort {port} of {} cannot work as it is declared", pod.workload))
            .declared_port(Some(declared))
            .remedy(remedy)
    };
    if declared.of_sidecar && rule.is_none() && sandbox_with(view, pod, port).is_none() {
        if pod.served_ports().any(|other| other.port == port) {
            return Ok(false);
        }
        // A network that reads the pod's spec for itself may map it all the same.
        likely_cause(view, pod, declared, Family::IPv4)?;
        let cause = format!(
            "the sidecar {} declares it, and the kubelet ignores the hostPorts of sidecars",
            declared.container
        );
        let candidate = report(&cause, move_out_of_sidecar(view.cluster, pod, declared));
        out.present(candidate.conflict(View::Kernel, format!("no rule sends {port} to the pod")));
        return Ok(false);
    }
    let Some(cause) = host_ip_fault(view, pod, declared)? else { return Ok(true) };
    // A workload may list the address of each of its nodes. Some networks take a hostIP that is no address for none.
    let is_served = has_usable_host_ip(view, pod, port)?
        || rule.is_some_and(|rule| rule.address.is_unspecified() && rule.prerouting.is_some());
    if !is_served {
        let remedy = drop_host_ip(view.cluster, pod, declared).say(
            "If the address moves between nodes on purpose, annotate the pods with portdrift.dev/ignore=MissingMapping.",
        );
        let addresses = some_of(view.addresses()?.filter(|it| !it.is_loopback()));
        let candidate = report(&cause, remedy).conflict(View::Kernel, format!("{} has {addresses}", view.name()));
        // A rule that does not ask for a local address works if a router sends that address here.
        out.present(if rule.is_some_and(|rule| rule.prerouting.is_some()) { candidate.inferred() } else { candidate });
    }
    Ok(false)
}

fn check_address(
    view: &NodeView<'_>,
    pod: &Pod,
    declared: &HostPort,
    address: IpAddr,
    rules: &Rules<'_>,
    out: &mut RuleOutput,
) -> Checked {
    let (port, hook, family) = (declared.port, Hook::toward(address), Family::of(address));
    let stands_for_it = |mapping: &&Mapping| mapping.family() == family && view.is_for_loopback_only(mapping);
    if address.is_loopback() && rules.own.iter().any(stands_for_it) {
        return Ok(());
    }
    let own = rules.own.iter().find(|mapping| mapping.covers(address));
    let takers = rules.all.takers(address);
    let mut is_taken_by_kubernetes = false;
    for taker in &takers {
        is_taken_by_kubernetes |= !matches!(view.mapping_owner(taker)?, MappingOwner::Foreign);
    }
    let recreate = |remedy: Remedy| {
        remedy.say("A pod's rules are written only when it starts, so recreate the pod:").recreate(pod)
    };
    let (cause, kernel, remedy) = match (takers.first(), own) {
        (Some(taker), Some(own))
            if taker == own
                && let Some(cause) = wrong_target(view, pod, own) =>
        {
            let candidate = candidate(view, pod, declared, &lost_traffic(pod, port, address, rules), &cause);
            let candidate = candidate.port(port, address).conflict(View::Kernel, describe_mapping(own));
            out.present(candidate.remedy(recreate(Remedy::default())));
            return Ok(());
        }
        (_, Some(own)) if is_taken_by_kubernetes && own.place(hook).is_some() => return Ok(()),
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
            (cause, format!("packets from {entry} never reach {}", own.location), recreate(Remedy::default()))
        }
        (_, None) => match likely_cause(view, pod, declared, family) {
            Ok((cause, first)) => (cause, format!("no {family} rule translates {port}"), recreate(first)),
            Err(_) if is_taken_by_kubernetes => return Ok(()),
            Err(gap) => return Err(gap.into()),
        },
    };
    let lost = lost_traffic(pod, port, address, rules);
    let candidate = candidate(view, pod, declared, &lost, &cause)
        .group(format!("hostPorts on {} get {lost}: {}", view.name(), cause.replace("its rule", "the rule")))
        .port(port, address)
        .conflict(View::Kernel, kernel)
        .remedy(remedy);
    out.present_unless(is_taken_by_kubernetes, candidate);
    Ok(())
}

/// Where the pod's own rule sends its traffic, if that is not what the runtime has asked for.
fn wrong_target(view: &NodeView<'_>, pod: &Pod, rule: &Mapping) -> Option<String> {
    let (sandbox, target) = (sandbox_with(view, pod, rule.port)?, rule.target?);
    let address = sandbox.addresses.iter().find(|address| Family::of(**address) == Family::of(target.ip()))?;
    let asked: Vec<_> = sandbox.ports.iter().filter(|it| it.port == rule.port).map(|it| it.container_port).collect();
    let is_right = sandbox.addresses.contains(&target.ip()) && asked.contains(&target.port());
    let expected = SocketAddr::new(*address, *asked.first()?);
    (!is_right).then(|| format!("its rule sends the traffic to {target}, and not to {expected}"))
}

/// What the pod does not get. That is not everything where it has the port on another address too.
fn lost_traffic(pod: &Pod, port: Port, address: IpAddr, rules: &Rules<'_>) -> String {
    let declared = pod.requirements.ports.iter().filter(|declared| declared.port == port);
    let is_mapped =
        |other: &IpAddr| *other != address && rules.all.takers(*other).iter().any(|taker| rules.own.contains(taker));
    let mapped: Vec<_> = declared.flat_map(|it| pod.served_addresses(it)).filter(is_mapped).map(Family::of).collect();
    match Family::of(address) {
        _ if mapped.is_empty() => "no traffic".to_owned(),
        family if mapped.contains(&family) => format!("nothing that is sent to {address}"),
        family => format!("no {family} traffic"),
    }
}

fn candidate(view: &NodeView<'_>, pod: &Pod, declared: &HostPort, lost: &str, cause: &str) -> Candidate {
    let port = declared.port;
    let asked = sandbox_with(view, pod, port);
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
