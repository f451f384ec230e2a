//! `LeakedMapping`: a hostPort rule outlived its pod.
//!
//! It is critical when it takes the traffic of a live pod or listener, or when its target address now belongs to
//! another pod. Otherwise it is a warning: a trap for the next pod that wants the port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use portdrift_cluster::Pod;
use portdrift_model::{Family, Kind, Mapping, Origin, SandboxHint, Severity, Socket, View};

use super::leak_remedy;
use crate::{
    coverage::unknown::{Checked, Read},
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    node::{MappingOwner, NodeView, describe_mapping},
    words::short_id,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    let mut leaks = Vec::new();
    for mapping in out.part_read(view.host_port_mappings()) {
        let Origin::HostPort(hint) = &mapping.origin else { continue };
        out.on_finding(&[&view.name(), &mapping.port, &owner_name(mapping, hint)], |_| {
            match view.mapping_owner(mapping)? {
                MappingOwner::Leaked if mapping.prerouting.or(mapping.output).is_some() => leaks.push((mapping, hint)),
                // A rule that no packet reaches is harmless, as in the back end that a node has moved away from.
                MappingOwner::Leaked => _ = view.mappings(mapping.port)?,
                // Without the runtime, a pod that was given a leaked rule's address looks like its owner.
                _ => _ = view.sandboxes()?,
            }
            Ok(())
        });
    }
    let mut candidates = Vec::new();
    for &(leak, hint) in &leaks {
        let twins = leaks.iter().filter(|(other, theirs)| other.port == leak.port && *theirs == hint);
        let twins: Vec<_> = twins.map(|(other, _)| *other).collect();
        out.on_finding(&[&view.name(), &leak.port, &owner_name(leak, hint)], |out| {
            let harm = Harm::of(view, leak, out)?;
            candidates.push(candidate(view, leak, hint, &harm).remedy(leak_remedy::remove(view, &twins)));
            Ok(())
        });
    }
    // The worse family of a dual-stack leak describes it, and the remedy removes both.
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.finding.severity));
    candidates.into_iter().for_each(|candidate| out.present(candidate));
    Ok(())
}

/// Who suffers from a leaked rule.
struct Harm<'a> {
    /// The rule takes this pod's traffic.
    victim: Option<&'a Pod>,
    /// It may take this pod's traffic, as their tables have one priority.
    rival: Option<&'a Pod>,
    /// It takes this listener's traffic.
    listener: Option<&'a Socket>,
    /// It sends traffic to this pod, which has been given the old pod's address.
    stranger: Option<&'a Pod>,
}

impl<'a> Harm<'a> {
    /// A gap can hide some of it, and a finding then keeps its severity.
    fn of(view: &NodeView<'a>, leak: &Mapping, out: &mut RuleOutput) -> Read<Self> {
        let port = leak.port;
        let (mappings, sockets) =
            (out.part_read(view.mappings_in_part(port)), out.part_read(view.sockets_in_part(port)));
        let (mut won, mut contested) = (Vec::new(), Vec::new());
        for address in view.destinations(leak.address)?.into_iter().chain(loopback_of(leak)) {
            match &mappings.takers(address)[..] {
                [only] if *only == leak => won.push(address),
                takers if takers.contains(&leak) => contested.push(address),
                _ => {}
            }
        }
        let stranger = leak.target.and_then(|target| view.pod_at(target.ip()));
        let loses_traffic = |pod: &Pod, lost: &[IpAddr]| {
            let still_arrives =
                |to: u16| stranger.is_some_and(|it| it.uid == pod.uid) && leak.target.is_some_and(|it| it.port() == to);
            let declared = pod.served_ports().filter(|it| it.port == port && !still_arrives(it.container_port));
            let mut served = declared.flat_map(|declared| pod.served_addresses(declared));
            served.any(|served| lost.iter().any(|address| is_served_at(served, *address)))
        };
        let outer = won.iter().filter(|address| !address.is_loopback() || leak.address.is_loopback());
        let listener = outer.clone().find_map(|&address| sockets.listener(address));
        let is_server =
            |socket: &&Socket| !view.is_placeholder(socket) && out.if_read(view.is_client(socket)) == Some(false);
        Ok(Self {
            victim: view.serving_pods().find(|pod| loses_traffic(pod, &won)),
            rival: view.serving_pods().find(|pod| loses_traffic(pod, &contested)),
            listener: listener.filter(is_server),
            stranger: stranger.filter(|pod| outer.count() > 0 && !pod.declares(port)),
        })
    }
}

/// A rule for every address takes loopback too, where a pod can have its port.
fn loopback_of(rule: &Mapping) -> Option<IpAddr> {
    let loopback = if rule.address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    rule.address.is_unspecified().then_some(loopback)
}

/// Whether the clients of a port that is served on `served` connect to `address`.
fn is_served_at(served: IpAddr, address: IpAddr) -> bool {
    served == address || (served == Family::of(address).wildcard() && !address.is_loopback())
}

fn target_name(rule: &Mapping) -> String {
    rule.target.map_or_else(|| "a backend".to_owned(), |target| target.ip().to_string())
}

/// The best that the rule says of its pod.
fn owner_name(rule: &Mapping, hint: &SandboxHint) -> String {
    let mut names = [&hint.sandbox, &hint.pod_uid, &hint.sandbox_hash, &hint.pod].into_iter().flatten();
    names.next().cloned().unwrap_or_else(|| target_name(rule))
}

fn candidate(view: &NodeView<'_>, leak: &Mapping, hint: &SandboxHint, harm: &Harm<'_>) -> Candidate {
    let (&Harm { victim, rival, listener, stranger }, port) = (harm, leak.port);
    let harm = match (victim, listener, stranger) {
        (Some(pod), ..) => Some(format!("{pod} gets none of its traffic")),
        (_, Some(socket), _) => Some(format!("{} gets none of its traffic", view.describe_owner(socket))),
        (.., Some(pod)) => Some(format!("{pod} now has that address and is exposed on the node")),
        _ => None,
    };
    let severity = if harm.is_some() { Severity::Critical } else { Severity::Warning };
    let harm = harm.unwrap_or_else(|| match rival {
        Some(pod) => {
            format!("it may take the traffic of {pod}. The order of the two rules is ambiguous, because their tables have the same priority")
        }
        None => "this rule can take the traffic of the next pod that uses the port".to_owned(),
    });
    let victim = victim.or(rival);
    let to = target_name(leak);
    let owner = &owner_name(leak, hint);
    let listening_pod = listener.and_then(|socket| view.owner(socket).ok()?.pod());
    let api = match victim {
        Some(pod) => {
            format!("{pod} declares {port} and has the address {}", crate::words::some_of(view.addresses_of(pod)))
        }
        None => format!("no pod on {} declares {port} with the address {to}", view.name()),
    };

    let is_runtime_read = view.sandboxes().is_ok();
    let runtime = match is_runtime_read {
        true => format!("the pod that made this rule no longer exists (sandbox {})", short_id(owner)),
        false => "the runtime was not read, so the deleted pod's sandbox may still be running".to_owned(),
    };
    let summary = match severity {
        Severity::Warning if rival.is_some() => format!("a rule sends {port} to {to}, whose pod is gone; {harm}"),
        _ => format!("{port} goes to {to}, whose pod is gone; {harm}"),
    };
    let candidate = Candidate::new(Kind::LeakedMapping, severity, &[&view.name(), &port, owner], summary)
        .group(format!("a pod that is gone ({}) left its hostPort rules behind", short_id(owner)))
        .node(view.name())
        .port(port, leak.address)
        .affected_pod(victim.or(listening_pod).or(stranger))
        .also_hurts([listening_pod, stranger].into_iter().flatten().map(Party::Pod))
        .conflict(View::Kernel, describe_mapping(leak))
        .evidence(View::Runtime, runtime)
        .evidence(View::Api, view.cluster.has_api.then_some(api));
    if is_runtime_read { candidate } else { candidate.inferred() }
}
