//! How to give a node the right Service rules again.

use portdrift_model::{Datapath, Family, ProxyFault, ProxyFaultEffect, ProxyRules};

use crate::{
    node::NodeView,
    remedy::{Remedy, command, pod_network, say},
};

/// A restart leaves a dormant table as it is, so that gets another fix.
pub(crate) fn restart_proxy(view: &NodeView<'_>) -> Remedy {
    if let Some(proxy) = view.proxy().ok().flatten().filter(|proxy| !proxy.rules.dormant.is_empty()) {
        return wake_tables(view, &proxy.rules);
    }
    let advice = "Restart kube-proxy, which then writes all its rules again. Open connections stay.";
    match view.proxy_pod() {
        Some(pod) => say("See first whether it says why:")
            .run(command(["kubectl", "-n", pod.namespace(), "logs", &pod.name, "--tail=20"]))
            .say(advice)
            .recreate(pod),
        None => say(advice).say(format!(
            "No pod on {} is known to run it. Restart its service there, or that of k3s or MicroK8s, which have it built in.",
            view.name()
        )),
    }
}

fn wake_tables(view: &NodeView<'_>, rules: &ProxyRules) -> Remedy {
    let table = if rules.datapath == Some(Datapath::Nftables) { "kube-proxy" } else { "nat" };
    let lines = rules.dormant.iter().map(|family| command(["nft", "add", "table", nft_family(*family), table]));
    say(format!("Something has switched off the table {table} on {}. Find out what it was.", view.name())).on_node(
        view.node,
        "Switch the table on again, with the rules that it has",
        lines,
    )
}

fn nft_family(family: Family) -> &'static str {
    if family == Family::IPv4 { "ip" } else { "ip6" }
}

pub(super) fn start_proxy(view: &NodeView<'_>) -> Remedy {
    say(format!("Start kube-proxy on {}. If a DaemonSet runs it, see why that has no pod there:", view.name()))
        .run(command([
            "kubectl",
            "get",
            "daemonsets",
            "--all-namespaces",
            "--field-selector",
            "metadata.name=kube-proxy",
        ]))
        .say("If it is a service of the machine, read its log there.")
}

pub(super) fn correct_name(view: &NodeView<'_>) -> Remedy {
    let advice = say(format!(
        "Start kube-proxy with --hostname-override={}. A restart with the same settings does not help.",
        view.name()
    ));
    match view.proxy_pod().filter(|pod| pod.workload.kind == "DaemonSet") {
        Some(pod) => advice
            .say("In its DaemonSet, pass --hostname-override=$(NODE_NAME), and set NODE_NAME from spec.nodeName:")
            .run(command(["kubectl", "-n", pod.namespace(), "edit", "daemonset", &pod.workload.name])),
        None => advice,
    }
}

pub(super) fn remove_foreign_rule(view: &NodeView<'_>, fault: &ProxyFault) -> Remedy {
    let place = say(format!(
        "Another program's rule on {} comes before kube-proxy's, so a restart does not help.",
        view.name()
    ))
    .say(format!("It is in {}", fault.detail));
    let removal = "Find out what added it. Then remove it, or move it below kube-proxy's rule.";
    match fault.effect {
        ProxyFaultEffect::CacheGone => pod_network::restart_cache(view.node),
        ProxyFaultEffect::CacheClosed => {
            say(format!("On {}, this stops the connections: {}", view.name(), fault.detail))
                .say("Add a rule before it that accepts the pods' packets for the cache's address and port.")
        }
        ProxyFaultEffect::Untracked => place
            .say("Find out what added it. Then remove it, or let it match only the addresses that it is meant for."),
        ProxyFaultEffect::Diverted => {
            place.say(removal).say("If a proxy on the node is meant to take these connections, leave it.")
        }
        _ => place.say(removal),
    }
}

/// `old` are the rules that were shown not to be in use, if any were.
pub(super) fn remove_rules(view: &NodeView<'_>, old: Option<&ProxyRules>) -> Remedy {
    let Some((old, datapath)) = old.and_then(|rules| Some((rules, rules.datapath?))) else {
        return say(format!(
            "Drain and reboot {}. Then only the rules that kube-proxy writes now are left.",
            view.name()
        ))
        .say("Or wait until a Service changes. This finding then tells which rules are old, and how to remove them.");
    };
    let lines = old.families.iter().flat_map(|&family| {
        let program = datapath.program(family);
        if datapath == Datapath::Nftables {
            return vec![command([program, "delete", "table", nft_family(family), "kube-proxy"])];
        }
        // The chains of `filter` refuse the Services that had no endpoint. A back end need not have them.
        let empty_if_there = |chain| format!("{program} -w -t filter -F {chain} 2>/dev/null || true");
        let empty = |chain| format!("{program} -w -t nat -F {chain}");
        vec![empty("KUBE-SERVICES"), empty_if_there("KUBE-SERVICES"), empty_if_there("KUBE-EXTERNAL-SERVICES")]
    });
    let purpose = format!("Take kube-proxy's old rules in {datapath} out of use");
    say("A restart of kube-proxy does not remove them. Open connections stay.").on_node(view.node, &purpose, lines)
}
