//! The way to open a blocked port, and no other.
//!
//! The node's agent has the rules, so it works out where an exception is safe. This only puts its steps into words.

pub(crate) mod closed;
pub(super) mod steps;

use std::{cmp::Reverse, collections::BTreeSet, net::IpAddr};

use portdrift_cluster::Node;
use portdrift_model::{
    Block, Cause, Port, RuleOwner, RulePlace,
    fix::{FixAction, FixStep},
};

use crate::{
    remedy::{Remedy, command, pod_network::avoid_loopback, say},
    words::{count, some_of},
};

/// A longer script helps nobody.
const MOST_PORTS: usize = 10;

/// A port to open at one address of the node, and what stops it there.
#[derive(Clone, Copy)]
pub(crate) struct Opening<'a> {
    pub port: Port,
    pub address: IpAddr,
    pub block: &'a Block,
}

impl<'a> Opening<'a> {
    /// Its steps, each with the commands for it, or why it has none.
    fn commands(&self) -> Result<Vec<(&'a FixStep, Vec<String>)>, &'a str> {
        let fix = self.block.fix.as_ref().ok_or(
            "the node's agent has not worked out a safe place for a rule. Upgrade the agent, or run `portdrift trace`",
        )?;
        if let Some(obstacle) = &fix.obstacle {
            return Err(obstacle);
        }
        let written = fix.steps.iter().map(|step| Some((step, steps::commands(step, self.address, self.port)?)));
        let written = written.collect::<Option<Vec<_>>>().filter(|steps| !steps.is_empty());
        written.ok_or("the agent's steps cannot be written as a safe command")
    }
}

pub(crate) fn open(node: &Node, openings: &[Opening<'_>]) -> Remedy {
    let Some(Opening { block, .. }) = openings.first() else { return Remedy::default() };
    let Some(rule) = &block.rule else { return repair_route(node, block) };
    if let Some(port) = rule.tunnel_port {
        let name = &node.name;
        return say(format!(
            "On {name}, let {port}/UDP pass between the nodes' addresses. The pod network's tunnel uses it."
        ));
    }
    match rule.owner {
        _ if block.cause == Cause::SentToLoopback => avoid_loopback(node),
        RuleOwner::NetworkPolicy => say("A network policy blocks this on purpose. To change it, see:").run(command([
            "kubectl",
            "get",
            "networkpolicies",
            "--all-namespaces",
        ])),
        RuleOwner::KubeProxy => say("kube-proxy blocks this on purpose. See the Service's loadBalancerSourceRanges."),
        _ => change_firewall(node, rule, openings),
    }
}

fn repair_route(node: &Node, block: &Block) -> Remedy {
    if block.undo.is_empty() {
        let name = &node.name;
        return say(match block.cause {
            Cause::Link => {
                format!(
                    "Repair the link on {name}. If it is a pod's link, delete the pod. The new pod gets a new link."
                )
            }
            Cause::Tunnel => {
                format!("Restart the network plugin's pod on {name}, and then on its peers if that is not enough.")
            }
            Cause::NotLocal => {
                format!(
                    "Make the network manager on {name} add the address again. If it is a pod's address, delete the pod."
                )
            }
            _ => format!(
                "Restart the network plugin's pod on {name}, or add the route that is missing. If the route is inside a pod, delete the pod. The new pod gets new routes."
            ),
        });
    }
    let undo = [command(&block.undo)];
    match block.cause {
        Cause::ForwardingOff => say("Also correct the file in /etc/sysctl.d that turns forwarding off.").on_node(
            node,
            "Turn forwarding on, for all of the node's traffic",
            undo,
        ),
        Cause::Link | Cause::Tunnel => {
            Remedy::default().on_node(node, "Repair the link, for all the traffic that uses it", undo)
        }
        _ => Remedy::default().on_node(node, "Correct the routes, for every port behind them", undo),
    }
}

fn change_firewall(node: &Node, rule: &RulePlace, openings: &[Opening<'_>]) -> Remedy {
    let (mut ports, mut left_out) = (Vec::new(), BTreeSet::new());
    let (mut changes, mut refused) = (Vec::new(), Vec::new());
    for opening in openings {
        match opening.commands() {
            Err(reason) => refused.push((reason, opening.port)),
            Ok(_) if ports.len() == MOST_PORTS && !ports.contains(&opening.port) => _ = left_out.insert(opening.port),
            Ok(commands) => {
                ports.extend(Some(opening.port).filter(|port| !ports.contains(port)));
                changes.extend(commands);
            }
        }
    }
    let mut remedy = Remedy::default();
    if !changes.is_empty() {
        remedy = make_changes(node, rule, &ports, changes);
    }
    if !left_out.is_empty() {
        let more = count(left_out.len(), "more port");
        remedy = remedy.say(format!("For {more}, `portdrift trace {}:PORT` prints the fix for each port.", node.name));
    }
    if !refused.is_empty() {
        remedy = remedy.then(explain(rule, refused));
    }
    remedy
}

fn make_changes(node: &Node, rule: &RulePlace, ports: &[Port], mut changes: Vec<(&FixStep, Vec<String>)>) -> Remedy {
    // A change moves the rules after it, so each chain is changed from its end.
    changes
        .sort_by_key(|(step, _)| (Reverse(step.rule.as_ref().map(|it| it.number)), step.action != FixAction::Delete));
    let mut guards = Vec::new();
    for guard in changes.iter().flat_map(|(step, _)| steps::guards(step)) {
        guards.extend(Some(guard).filter(|guard| !guards.contains(guard)));
    }
    let is_saved = changes.iter().all(|(step, _)| matches!(step.action, FixAction::Ufw | FixAction::Firewalld));
    let advice = match rule.owner {
        _ if is_saved => Remedy::default(),
        RuleOwner::Ufw => say("ufw has no command that opens only this port here, so this is a plain rule.")
            .say("Add it to after.rules or after6.rules in /etc/ufw too, or the next boot undoes it."),
        RuleOwner::Docker if rule.chain == "FORWARD" => {
            say("Docker sets this policy. The new rule lasts until the next boot, unless you save it.")
        }
        _ => say("Make the same change where the node's rules are saved, or the next boot undoes it."),
    };
    let mut seen = BTreeSet::new();
    let lines = changes.into_iter().flat_map(|(_, lines)| lines).filter(|line| seen.insert(line.clone()));
    let ports: Vec<_> = ports.iter().map(Port::to_string).collect();
    advice.on_node_unless(node, &format!("Open only {}", ports.join(", ")), guards, lines)
}

/// Why some ports get no command, and what to do by hand.
fn explain(rule: &RulePlace, mut refused: Vec<(&str, Port)>) -> Remedy {
    refused.sort_unstable();
    refused.dedup();
    let mut remedy = Remedy::default();
    for alike in refused.chunk_by(|a, b| a.0 == b.0) {
        let ports = some_of(alike.iter().map(|(_, port)| port));
        remedy = remedy.say(format!("No command is given for {ports}: {}.", alike[0].0));
    }
    remedy.say(match rule.owner {
        RuleOwner::Firewalld if rule.after_nat && rule.chain.to_lowercase().ends_with("dnat") => {
            "With StrictForwardPorts=yes in firewalld.conf, firewalld refuses every port that it did not forward \
             itself. Setting it to `no` opens all hostPorts, NodePorts and containers' ports."
        }
        RuleOwner::Firewalld => {
            "See `firewall-cmd --list-all-zones` and `firewall-cmd --list-all-policies` on the node."
        }
        RuleOwner::Ufw => "See `ufw status numbered` on the node.",
        _ => "Narrow the blocking rule by hand, so that it no longer matches this port.",
    })
}
