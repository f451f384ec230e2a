//! The way to open a blocked port, in the words of whoever keeps the rule.

use std::collections::BTreeSet;

use portdrift_model::{Block, Cause, Datapath, Port, RuleOwner, RulePlace};

use crate::remedy::{Remedy, command, say};

/// A longer script helps nobody.
const MOST_PORTS: usize = 10;
const KEEP: &str = "Make the same change where the node's rules are saved, or the next boot undoes it.";

/// A port on the node, and the port in the pod that it is translated to, where that is known.
pub(crate) type Opening = (Port, Option<u16>);

pub(crate) fn open(node: &str, block: &Block, ports: &[Opening]) -> Remedy {
    let undo = (!block.undo.is_empty()).then(|| command(&block.undo));
    let Some(rule) = &block.rule else {
        return match (block.cause, undo) {
            (Cause::ForwardingOff, Some(undo)) => say("Also correct the file in /etc/sysctl.d that turns it off.")
                .on_node(node, "Turn forwarding on", [undo]),
            (_, Some(undo)) => Remedy::default().on_node(node, "Remove what refuses the packets", [undo]),
            (_, None) => say(format!("Restart the network plugin's pod on {node}, or add the route that is missing.")),
        };
    };
    let on_node = |advice: Remedy, purpose, lines: BTreeSet<String>| {
        let more = (lines.len() > 2 * MOST_PORTS).then_some("# Do the same for the other ports.".to_owned());
        advice.on_node(node, purpose, lines.into_iter().take(2 * MOST_PORTS).chain(more))
    };
    match (rule.owner, undo) {
        (RuleOwner::NetworkPolicy, _) => say("A network policy means this. To change it, see:").run(command([
            "kubectl",
            "get",
            "networkpolicies",
            "--all-namespaces",
        ])),
        (RuleOwner::KubeProxy, _) => say("kube-proxy means this. See the Service's loadBalancerSourceRanges."),
        (RuleOwner::Ufw, _) => {
            let why =
                "ufw sees a hostPort's traffic as routed, and with the pod's port. `ufw allow` does not cover it.";
            let advice = if rule.forwarded { say(why) } else { Remedy::default() };
            advice.on_node(node, "Allow it", ufw(rule, ports))
        }
        (RuleOwner::Firewalld, _) if rule.after_nat && rule.chain.to_lowercase().ends_with("dnat") => {
            let edit =
                ["sed", "-i", "s/^StrictForwardPorts=.*/StrictForwardPorts=no/", "/etc/firewalld/firewalld.conf"];
            say("With StrictForwardPorts=yes, firewalld refuses every port that it did not forward itself.").on_node(
                node,
                "Turn that off",
                [command(edit), command(["firewall-cmd", "--reload"])],
            )
        }
        (RuleOwner::Firewalld, _) if !rule.forwarded && !rule.reply => {
            on_node(Remedy::default(), "Open it in the zone, now and for good", firewalld(rule, ports))
        }
        (RuleOwner::Firewalld, _) => {
            say("A policy of firewalld stops it. Add the pods' network to the zone `trusted`, or change that policy.")
                .on_node(node, "List the policies", [command(["firewall-cmd", "--list-all-policies"])])
        }
        (RuleOwner::Docker, _) if rule.chain == "FORWARD" => {
            let advice =
                say(r#"Docker sets this policy. To stop that, put "ip-forward-no-drop": true in its daemon.json."#);
            let rule = RulePlace { chain: "DOCKER-USER".into(), ..rule.clone() };
            on_node(advice, "Let translated connections pass", accept(&rule, ports))
        }
        (_, Some(undo)) => say(KEEP).on_node(node, "Delete the rule", [undo]),
        (_, None) => on_node(say(KEEP), "Accept these connections before it", accept(rule, ports)),
    }
}

/// The ports as `rule` sees them, with the protocol in lower case.
fn seen_ports(rule: &RulePlace, ports: &[Opening]) -> BTreeSet<(String, Option<u16>)> {
    let seen = |&(port, target): &Opening| if rule.after_nat { target } else { Some(port.number) };
    ports.iter().map(|opening| (opening.0.protocol.to_string().to_lowercase(), seen(opening))).collect()
}

fn ufw(rule: &RulePlace, ports: &[Opening]) -> Vec<String> {
    let lines = seen_ports(rule, ports).into_iter().take(MOST_PORTS).flat_map(move |(protocol, number)| {
        let route = if rule.forwarded { " route" } else { "" };
        let port = number.map(|number| format!(" port {number}")).unwrap_or_default();
        // `prepend` goes before a wider rule, and the plain command replaces the same one.
        let verbs = if rule.chain.contains("-user-") { &[" prepend", ""][..] } else { &[""] };
        verbs.iter().map(move |verb| format!("ufw{route}{verb} allow proto {protocol} to any{port}"))
    });
    lines.collect()
}

fn firewalld(rule: &RulePlace, ports: &[Opening]) -> BTreeSet<String> {
    let in_zone =
        rule.chain.trim_start_matches("filter_").strip_prefix("IN_").filter(|zone| !zone.starts_with("policy_"));
    let zone = in_zone.map(|zone| {
        format!("--zone={}", zone.trim_end_matches("_deny").trim_end_matches("_post").trim_end_matches("_to_HOST"))
    });
    let add = |(protocol, number): (String, Option<u16>)| Some(format!("--add-port={}/{protocol}", number?));
    let line = |more: Option<&str>, add: &str| {
        command(["firewall-cmd"].into_iter().chain(more).chain(zone.as_deref()).chain([add]))
    };
    let adds = seen_ports(rule, ports).into_iter().filter_map(add);
    adds.flat_map(|add| [line(None, &add), line(Some("--permanent"), &add)]).collect()
}

/// Rules for the head of the chain that let these connections through, and no others but translated ones.
fn accept(rule: &RulePlace, ports: &[Opening]) -> BTreeSet<String> {
    let is_native = rule.datapath == Datapath::Nftables;
    let side = if rule.reply { "sport" } else { "dport" };
    let test = |(protocol, number): (String, Option<u16>)| match (number, is_native) {
        (Some(number), true) if !rule.after_nat => format!("{protocol} {side} {number}"),
        (Some(number), false) if !rule.after_nat || rule.table == "raw" => format!("-p {protocol} --{side} {number}"),
        (_, true) => "ct status dnat".into(),
        (_, false) => "-m conntrack --ctstate DNAT".into(),
    };
    let program = rule.datapath.to_string().replace("ip", &rule.family);
    let line = |test: String| match is_native {
        true => format!("{} {test} accept", command(["nft", "insert", "rule", &rule.family, &rule.table, &rule.chain])),
        false => format!("{} {test} -j ACCEPT", command([&program, "-t", &rule.table, "-I", &rule.chain])),
    };
    seen_ports(rule, ports).into_iter().map(test).map(line).collect()
}
