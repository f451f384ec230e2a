//! `LeakedMapping`: a hostPort rule outlived its pod.
//!
//! It is critical when it takes the traffic of a live pod or listener, or when its target address now belongs to
//! another pod. Otherwise it is a warning: a trap for the next pod that wants the port.

use portdrift_model::{Hook, Kind, Mapping, Origin, SandboxHint, Severity, SourceName, View};

use crate::{
    Outcome, Suspicion,
    cluster::Pod,
    node_view::{NodeView, Owner, Standing, describe_mapping},
    remedy::{Remedy, command},
    words::short_id,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut Outcome) {
    let mut leaks = Vec::new();
    for mapping in view.scan.mappings.iter().filter(|mapping| view.scan.kept(mapping.port)) {
        match (view.standing(mapping), &mapping.origin) {
            // A rule that no packet reaches is inert, as in the back end that a node has moved away from.
            (Standing::Leaked, Origin::HostPort(hint)) if mapping.prerouting.or(mapping.output).is_some() => {
                leaks.push((mapping, hint))
            }
            (Standing::Unknown, _) => {
                let reason = format!(
                    "cannot tell whether the rule for {} still has its pod: the runtime was not read",
                    mapping.port
                );
                out.gap(Some(view.name()), SourceName::Runtime, &reason);
            }
            _ => {}
        }
    }
    // The worse family of a dual-stack leak tells it, and the remedy removes both.
    let mut suspicions: Vec<_> = (leaks.iter())
        .map(|&(mapping, hint)| {
            let twins = leaks.iter().filter(|(other, theirs)| other.port == mapping.port && *theirs == hint);
            suspect(view, mapping, hint, twins.map(|(other, _)| *other).collect())
        })
        .collect();
    suspicions.sort_by_key(|suspicion| std::cmp::Reverse(suspicion.finding.severity));
    suspicions.into_iter().for_each(|suspicion| out.raise(suspicion));
}

fn suspect<'a>(view: &NodeView<'a>, leak: &'a Mapping, hint: &SandboxHint, twins: Vec<&Mapping>) -> Suspicion {
    let (port, target) = (leak.port, leak.target.map(|target| target.ip()));
    let wins_at = |address| view.scan.deliver(Hook::toward(address), address, port).mappings().contains(&leak);
    let won: Vec<_> = view.destinations(leak.address).filter(|&address| wins_at(address)).collect();
    let stranger = target.and_then(|address| view.pod_at(address));
    let loses_traffic = |pod: &&'a Pod| {
        let still_arrives =
            |to: u16| stranger.is_some_and(|it| it.uid == pod.uid) && leak.target.is_some_and(|it| it.port() == to);
        let declared =
            pod.served_ports().filter(|declared| declared.port == port && !still_arrives(declared.container_port));
        let mut addresses =
            declared.flat_map(|declared| pod.served_addresses(declared)).flat_map(|it| view.destinations(it));
        pod.is_serving() && addresses.any(wins_at)
    };
    let victim = view.pods().find(loses_traffic);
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
    let harm = harm.unwrap_or_else(|| "the rule can take the traffic of a later pod on that port".to_owned());
    let to = target.map_or_else(|| "a backend".to_owned(), |address| address.to_string());
    let owner =
        [&hint.sandbox, &hint.pod_uid, &hint.sandbox_hash, &hint.pod].into_iter().flatten().next().unwrap_or(&to);
    let listening_pod =
        listener.and_then(|socket| if let Owner::Pod(pod) = view.owner(socket) { Some(pod) } else { None });
    let api = match victim {
        Some(pod) => {
            format!("{pod} declares {port} and has the address {}", crate::words::some_of(view.addresses_of(pod)))
        }
        None => format!("no pod on {} declares {port} with the address {to}", view.name()),
    };

    let summary = format!("{port} goes to {to}, whose pod is gone; {harm}");
    Suspicion::new(Kind::LeakedMapping, severity, &[&view.name(), &port, owner], summary)
        .node(view.name())
        .port(port, leak.address)
        .hurting(victim.or(listening_pod).or(stranger))
        .but(View::Kernel, describe_mapping(leak))
        .seen(
            View::Runtime,
            view.knows_sandboxes.then(|| format!("the rule's owner {} is no ready sandbox", short_id(owner))),
        )
        .seen(View::Api, view.cluster.has_api.then_some(api))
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
    Remedy::default()
        .on_node(view.name(), "Delete the rule", lines)
        .say("Draining and rebooting the node clears it too.")
}
