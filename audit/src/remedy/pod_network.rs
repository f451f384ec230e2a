//! How to repair what stops a node's pods.

use std::net::IpAddr;

use portdrift_cluster::{Cluster, Node, Pod};
use portdrift_model::{Block, Cause, Datapath, Family, PodFlow, RuleOwner, RulePlace};

use super::{
    Remedy, command,
    firewall::steps::{iptables_program, is_plain},
    say,
    shell::Guard,
};
use crate::routes::ranges::cluster_range;

/// What stops some connections of some pods.
pub(crate) struct Obstacle<'a> {
    pub block: &'a Block,
    pub family: Family,
    /// It stops some ports, and lets others through.
    pub chooses_by_port: bool,
    pub flows: &'a [PodFlow],
    pub pods: &'a [&'a Pod],
    /// Some other pod of the node has no fault at all.
    pub spares_a_pod: bool,
}

pub(crate) fn repair(cluster: &Cluster, node: &Node, obstacle: &Obstacle<'_>) -> Remedy {
    let (block, name) = (obstacle.block, &node.name);
    match &block.rule {
        Some(RulePlace { tunnel_port: Some(port), .. }) => say(format!(
            "On {name}, let {port}/UDP pass between the nodes' addresses. The pod network's tunnel uses it."
        )),
        Some(_) if block.cause == Cause::NotMasqueraded => keep_masquerade_mark(node),
        Some(_) if block.cause == Cause::SentToLoopback => avoid_loopback(node),
        Some(rule) => accept_before_policy(cluster, node, rule, obstacle).unwrap_or_else(|| change_by_hand(node, rule)),
        None if !block.undo.is_empty() => undo(node, block),
        // The firewall stops neighbour discovery, and not the connection's own packets.
        None if block.cause == Cause::Dropped => say(format!(
            "On {name}, accept the ICMPv6 types 135 and 136 before that rule. IPv6 cannot work without them."
        )),
        // Where the node's other pods work, the fault is this pod's own.
        None if let ([pod], true) = (obstacle.pods, obstacle.spares_a_pod) => {
            say("A pod that is made again gets a new link, with new addresses and routes.").recreate(pod)
        }
        None => say(format!(
            "Correct that by hand, or restart the network plugin's pod on {name} if it belongs to the plugin."
        ))
        .say("If the fault is inside a pod, make that pod again.")
        .say("If nothing else helps, drain the node and reboot it. That makes its links and routes again."),
    }
}

fn undo(node: &Node, block: &Block) -> Remedy {
    let line = [command(&block.undo)];
    match block.undo.first().map(String::as_str) {
        Some("sysctl") => say("Also correct the setting in /etc/sysctl.d, or the next boot undoes this.").on_node(
            node,
            "Turn the setting on, for all of the node's traffic",
            line,
        ),
        _ if block.cause == Cause::NoRoute => Remedy::default().on_node(node, "Correct the routes", line),
        _ => Remedy::default().on_node(node, "Repair the link", line.into_iter().chain(restore_hairpin(&block.undo))),
    }
}

/// A link that joins a bridge starts with hairpin mode off. It gets that mode if the bridge's other ports have it.
fn restore_hairpin(undo: &[String]) -> Option<String> {
    let [.., link, option, bridge] = undo else { return None };
    let others = command(["ip", "-details", "link", "show", "master", bridge]);
    let turn_on = command(["bridge", "link", "set", "dev", link, "hairpin", "on"]);
    (option == "master").then(|| format!("if {others} | grep -q 'hairpin on'; then {turn_on}; fi"))
}

/// New rules at the very end of the chain skip no rule that is there, such as one of a NetworkPolicy.
fn accept_before_policy(cluster: &Cluster, node: &Node, rule: &RulePlace, obstacle: &Obstacle<'_>) -> Option<Remedy> {
    let is_iptables = matches!(rule.datapath, Datapath::IptablesNft | Datapath::IptablesLegacy);
    let is_unmanaged = matches!(rule.owner, RuleOwner::Docker | RuleOwner::Administrator);
    if obstacle.chooses_by_port
        || !(is_iptables && is_unmanaged && rule.is_policy && rule.chain == "FORWARD" && is_plain(&rule.table))
    {
        return None;
    }
    let own = node.pod_ranges.iter().find(|range| Family::of(range.addr()) == obstacle.family)?;
    let has_all_pods = obstacle.pods.iter().all(|pod| pod.addresses.iter().any(|address| own.contains(address)));
    let all = cluster_range(cluster, obstacle.family).filter(|_| has_all_pods)?;
    let program = iptables_program(rule.datapath, &rule.family, &rule.table);
    let (outgoing, purpose) = match obstacle.flows.contains(&PodFlow::ToOutside) {
        true => (format!("-s {own}"), format!("Let the pods in {own} connect to any host, and be reached from {all}")),
        false => (format!("-s {own} -d {all}"), format!("Let the pods in {own} talk with those in {all}")),
    };
    let replies = format!("-d {own} -m conntrack --ctstate RELATED,ESTABLISHED");
    let append =
        |test| format!("{program} -C FORWARD {test} -j ACCEPT 2>/dev/null || {program} -A FORWARD {test} -j ACCEPT");
    let lines = [outgoing, format!("-s {all} -d {own}"), replies].map(append);
    let guard = Guard::unless_printed(&format!("{program} -S FORWARD"), "^-P FORWARD DROP", "the policy has changed");
    let advice = match rule.owner {
        RuleOwner::Docker => say(
            "Docker sets this policy when it starts. To stop that, set \"ip-forward-no-drop\": true in its daemon.json.",
        ),
        _ => say("Make the same change where the node's rules are saved, with the cluster's whole pod range."),
    };
    Some(advice.on_node_unless(node, &purpose, [guard], lines))
}

fn change_by_hand(node: &Node, rule: &RulePlace) -> Remedy {
    let name = &node.name;
    say(match rule.owner {
        RuleOwner::Ufw => format!("On {name}, allow the cluster's pod range with `ufw route allow from RANGE`."),
        RuleOwner::Firewalld => {
            format!("On {name}, add the cluster's pod range as a source of firewalld's zone `trusted`.")
        }
        _ if rule.is_policy => {
            format!("On {name}, add rules to {} that accept the pods' connections and their replies.", rule.chain)
        }
        _ => format!("On {name}, delete that rule, or narrow it so that it no longer matches the pods' connections."),
    })
}

/// For a node whose pods' packets leave with their own addresses.
pub(crate) fn masquerade(node: &Node) -> Remedy {
    let name = &node.name;
    say(format!("Restart the pod on {name} that writes the masquerade rules: the network plugin, or ip-masq-agent."))
        .say("If the CNI configuration has \"ipMasq\": true, each pod has a rule of its own, so restart the pods.")
        .say(format!("If your network routes the addresses of the pods on {name}, ignore this finding."))
}

/// For a rule that clears the mark by which kube-proxy and portmap ask for masquerading.
pub(crate) fn keep_masquerade_mark(node: &Node) -> Remedy {
    say("That rule clears the packet mark that asks for masquerading.")
        .say("A pod that calls itself needs the mark, and so does a NodePort whose endpoint is on another node.")
        .say(format!("On {}, delete the rule, or give it a mask that leaves those bits alone.", node.name))
        .say("By default, kube-proxy uses the bit 0x4000, and hostPorts use 0x2000.")
}

/// For a NAT rule that gives a loopback address to packets from pods or from other hosts.
pub(crate) fn avoid_loopback(node: &Node) -> Remedy {
    say("That rule sends the packets to a loopback address, and the kernel drops them because they come in by a link.")
        .say(format!("On {}, delete the rule, or make it send them to another address of the node.", node.name))
}

/// For a node that sends its tunnel's packets by `gateway`, though their receiver is in its own subnet.
pub(crate) fn end_detour(node: &Node, gateway: IpAddr) -> Remedy {
    let (name, family) = (&node.name, if gateway.is_ipv4() { "-4" } else { "-6" });
    let listings = [command(["ip", family, "rule"]), command(["ip", family, "route", "show", "table", "all"])];
    say(format!("On {name}, restore the route to its own subnet, or delete the route or rule that hides it."))
        .say(format!("If {gateway} is meant to forward these packets, ignore this finding."))
        .look_on_node(name, "List them", listings)
}

pub(crate) fn restart_cache(node: &Node) -> Remedy {
    say(format!(
        "{} has this Service's address itself, as a cache such as node-local-dns sets up, but nothing listens there.",
        node.name
    ))
    .say("Start the cache's pod on that node again.")
    .say("If the cache is gone for good, delete its link and its NOTRACK rules.")
}
