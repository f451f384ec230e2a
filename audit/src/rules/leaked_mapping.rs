//! `LeakedMapping`: a hostPort rule outlived its pod.
//!
//! It is critical when it takes the traffic of a live pod or listener, or when its target address now belongs to
//! another pod. Otherwise it is a warning: a trap for the next pod that wants the port.

use portdrift_cluster::Pod;
use portdrift_model::{Delivery, Hook, Kind, Mapping, Origin, SandboxHint, Severity, SourceName, View};

use crate::{
    candidate::{Candidate, id},
    mapping_owner::{MappingOwner, describe_mapping},
    node_view::{NodeView, SocketOwner},
    output::{RuleOutput, Subjects},
    remedy::{Remedy, command},
    words::short_id,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let Some(()) = out.or_unknown(view.source_read(SourceName::Links), || Subjects::All) else { return };
    out.or_unknown(view.datapaths_read(), || Subjects::All);
    view.note_unread_ports(out);
    for rule in &view.scan.undecoded {
        rule.port.into_iter().for_each(|port| out.unknown(Subjects::OnPort(port), view.undecoded_gap(rule)));
    }
    let mut leaks = Vec::new();
    for mapping in view.scan.mappings.iter().filter(|mapping| view.scan.kept(mapping.port)) {
        let (Origin::HostPort(hint), port) = (&mapping.origin, mapping.port) else { continue };
        let this_rule = || Subjects::Id(id(Kind::LeakedMapping, &[&view.name(), &port, &owner_name(mapping, hint)]));
        match view.mapping_owner(mapping) {
            MappingOwner::Leaked if mapping.prerouting.or(mapping.output).is_some() => {
                // A listener whose traffic it takes makes it critical.
                out.or_unknown(view.source_read(SourceName::Sockets), this_rule);
                leaks.push((mapping, hint));
            }
            // A rule that no packet reaches is harmless, as in the back end that a node has moved away from.
            MappingOwner::Leaked => _ = out.or_unknown(view.mappings_read(port), this_rule),
            MappingOwner::Unknown => {
                let reason =
                    format!("cannot tell whether the rule for {port} still has its pod: the runtime was not read");
                out.unknown_with_gap(this_rule(), view.gap(SourceName::Runtime, &reason));
            }
            // Without the runtime, a pod that was given a leaked rule's address looks like its owner.
            _ => _ = out.or_unknown(view.sandboxes_read(), this_rule),
        }
    }
    // The worse family of a dual-stack leak describes it, and the remedy removes both.
    let mut candidates: Vec<_> = (leaks.iter())
        .map(|&(mapping, hint)| {
            let twins = leaks.iter().filter(|(other, theirs)| other.port == mapping.port && *theirs == hint);
            candidate(view, mapping, hint, twins.map(|(other, _)| *other).collect())
        })
        .collect();
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.finding.severity));
    candidates.into_iter().for_each(|candidate| out.present(candidate));
}

fn target_name(rule: &Mapping) -> String {
    rule.target.map_or_else(|| "a backend".to_owned(), |target| target.ip().to_string())
}

/// The best that the rule says of its pod.
fn owner_name(rule: &Mapping, hint: &SandboxHint) -> String {
    let mut names = [&hint.sandbox, &hint.pod_uid, &hint.sandbox_hash, &hint.pod].into_iter().flatten();
    names.next().cloned().unwrap_or_else(|| target_name(rule))
}

fn candidate<'a>(view: &NodeView<'a>, leak: &'a Mapping, hint: &SandboxHint, twins: Vec<&Mapping>) -> Candidate {
    let (port, target) = (leak.port, leak.target.map(|target| target.ip()));
    let deliver = |address| view.scan.deliver(Hook::toward(address), address, port);
    let wins_at = |address| deliver(address) == Delivery::Mapped(leak);
    let may_win_at = |address| matches!(deliver(address), Delivery::Ambiguous(rivals) if rivals.contains(&leak));
    let won: Vec<_> = view.destinations(leak.address).filter(|&address| wins_at(address)).collect();
    let stranger = target.and_then(|address| view.pod_at(address));
    let loses_traffic = |pod: &Pod, is_lost_at: &dyn Fn(std::net::IpAddr) -> bool| {
        let still_arrives =
            |to: u16| stranger.is_some_and(|it| it.uid == pod.uid) && leak.target.is_some_and(|it| it.port() == to);
        let declared =
            pod.served_ports().filter(|declared| declared.port == port && !still_arrives(declared.container_port));
        let mut addresses =
            declared.flat_map(|declared| pod.served_addresses(declared)).flat_map(|it| view.destinations(it));
        pod.is_serving() && addresses.any(is_lost_at)
    };
    let victim = view.pods().find(|pod| loses_traffic(pod, &wins_at));
    let rival = view.pods().find(|pod| loses_traffic(pod, &may_win_at));
    let listener = won.iter().find_map(|&address| view.scan.listener(address, port));
    let listener = listener.filter(|socket| !view.is_placeholder(socket) && !view.is_client(socket));
    let stranger = stranger.filter(|pod| !won.is_empty() && !pod.declares(port));

    let harm = match (victim, listener, stranger) {
        (Some(pod), ..) => Some(format!("{pod} gets none of its traffic")),
        (_, Some(socket), _) => Some(format!("{} gets none of its traffic", view.describe_owner(socket))),
        (.., Some(pod)) => Some(format!("{pod} now has that address and is exposed on the node")),
        _ => None,
    };
    let severity = if harm.is_some() { Severity::Critical } else { Severity::Warning };
    let harm = harm.unwrap_or_else(|| match rival {
        Some(pod) => {
            format!("it may take the traffic of {pod}: the order is ambiguous, as their tables have one priority")
        }
        None => "the rule can take the traffic of a later pod on that port".to_owned(),
    });
    let victim = victim.or(rival);
    let to = target_name(leak);
    let owner = &owner_name(leak, hint);
    let listening_pod =
        listener.and_then(|socket| if let SocketOwner::Pod(pod) = view.owner(socket) { Some(pod) } else { None });
    let api = match victim {
        Some(pod) => {
            format!("{pod} declares {port} and has the address {}", crate::words::some_of(view.addresses_of(pod)))
        }
        None => format!("no pod on {} declares {port} with the address {to}", view.name()),
    };

    let runtime = match view.knows_sandboxes {
        true => format!("the pod that made this rule no longer exists (sandbox {})", short_id(owner)),
        false => "it was not read, so the deleted pod's sandbox may still run".to_owned(),
    };
    let summary = match severity {
        Severity::Warning if rival.is_some() => format!("a rule sends {port} to {to}, whose pod is gone; {harm}"),
        _ => format!("{port} goes to {to}, whose pod is gone; {harm}"),
    };
    Candidate::new(Kind::LeakedMapping, severity, &[&view.name(), &port, owner], summary)
        .group(format!("a pod that is gone ({}) left its hostPort rules behind", short_id(owner)))
        .node(view.name())
        .port(port, leak.address)
        .affected_pod(victim.or(listening_pod).or(stranger))
        .conflict(View::Kernel, describe_mapping(leak))
        .evidence(View::Runtime, runtime)
        .evidence(View::Api, view.cluster.has_api.then_some(api))
        .remedy(remedy(view, &twins))
}

fn remedy(view: &NodeView<'_>, rules: &[&Mapping]) -> Remedy {
    let removable = rules.iter().filter(|rule| !rule.removal.is_empty());
    let mut lines: Vec<_> = removable
        .map(|rule| command([rule.program()].into_iter().chain(rule.removal.iter().map(String::as_str))))
        .collect();
    lines.dedup();
    let in_cilium = rules.iter().any(|rule| rule.datapath == portdrift_model::Datapath::Cilium);
    if in_cilium || lines.is_empty() {
        let on_node = format!("spec.nodeName={}", view.name());
        let restart = command([
            "kubectl",
            "-n",
            "kube-system",
            "delete",
            "pod",
            "-l",
            "k8s-app=cilium",
            "--field-selector",
            &on_node,
        ]);
        return match in_cilium {
            true => Remedy::default()
                .say("Restart Cilium's agent on the node, which rebuilds its service table:")
                .run(restart),
            false => Remedy::default().say("Delete the rule that the evidence names, or drain and reboot the node."),
        };
    }
    Remedy::default().on_node(view.node, "Delete the rule", lines).say("Draining and rebooting the node clears it too.")
}
