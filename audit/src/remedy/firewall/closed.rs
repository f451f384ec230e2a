//! The ports that one block closes, kept so that each team can be given the fix of its own ports alone.

use std::{collections::BTreeSet, net::IpAddr};

use portdrift_cluster::{Machine, Node};
use portdrift_model::{Block, Finding, Kind, Severity, Victim, VictimFilter};

use super::{Opening, open};
use crate::{
    remedy::{Remedy, say},
    words::some_of,
};

/// One block can close every NodePort on every node, so no more than these are kept with a finding.
const MOST_KEPT: usize = 64;

#[derive(Debug, PartialEq)]
pub(crate) struct ClosedPorts {
    node: String,
    machine: Machine,
    /// They have one text, and each has a fix of its own.
    blocks: Vec<Block>,
    ports: Vec<ClosedPort>,
}

#[derive(Debug, PartialEq)]
struct ClosedPort {
    victim: Victim,
    /// Each address to open, with the position of its block.
    stops: Vec<(IpAddr, usize)>,
}

impl ClosedPorts {
    pub fn on(node: &Node) -> Self {
        Self { node: node.name.clone(), machine: node.machine.clone(), blocks: Vec::new(), ports: Vec::new() }
    }

    pub fn add<'a>(&mut self, victim: Victim, stops: impl Iterator<Item = (IpAddr, &'a Block)>) {
        let stops = stops.map(|(address, block)| (address, self.position_of(block))).collect();
        self.ports.push(ClosedPort { victim, stops });
    }

    fn position_of(&mut self, block: &Block) -> usize {
        self.blocks.iter().position(|known| known == block).unwrap_or_else(|| {
            self.blocks.push(block.clone());
            self.blocks.len() - 1
        })
    }

    pub fn shortened(mut self) -> Self {
        self.ports.truncate(MOST_KEPT);
        self.ports.shrink_to_fit();
        self
    }

    /// Opens the ports that `filter` picks. A port that is accepted, or only `info`, is left out beside one that hurts.
    pub fn remedy(&self, filter: &VictimFilter) -> Remedy {
        let urgency = |it: &ClosedPort| (it.victim.ignored_because.is_none(), it.victim.severity > Severity::Info);
        let mut picked: Vec<_> = self.ports.iter().filter(|closed| filter.matches(&closed.victim)).collect();
        let most_urgent = picked.iter().map(|closed| urgency(closed)).max();
        picked.retain(|closed| Some(urgency(closed)) == most_urgent);

        let openings: Vec<_> = picked.iter().flat_map(|closed| self.openings(closed)).collect();
        let node = Node { name: self.node.clone(), machine: self.machine.clone(), ..Node::default() };
        open(&node, &openings).then(self.warn_of_other_nodes(&picked))
    }

    fn openings<'a>(&'a self, closed: &'a ClosedPort) -> impl Iterator<Item = Opening<'a>> {
        closed.stops.iter().filter_map(|&(address, position)| {
            Some(Opening { port: closed.victim.port?, address, block: self.blocks.get(position)? })
        })
    }

    /// A fix opens this node's own port, and the same rule may stop what other nodes forward to its pods.
    fn warn_of_other_nodes(&self, picked: &[&ClosedPort]) -> Remedy {
        let of_services = picked.iter().filter(|closed| closed.victim.service.is_some());
        let is_forwarded = |opening: &Opening<'_>| {
            opening.block.rule.as_ref().is_some_and(|rule| rule.forwarded && rule.tunnel_port.is_none())
        };
        match of_services.flat_map(|closed| self.openings(closed)).find(is_forwarded) {
            Some(Opening { port, .. }) => say(format!(
                "The rule may also stop connections that enter at other nodes. Afterwards, see `portdrift trace {port}`."
            )),
            None => Remedy::default(),
        }
    }
}

/// The remedy of `finding` for someone who asks with `filter`. It opens no port that the filter leaves out.
///
/// A finding that was read from the saved state has no `closed`.
pub(crate) fn remedy_for(finding: &Finding, closed: Option<&ClosedPorts>, filter: &VictimFilter) -> String {
    let picks_all = || finding.affects.iter().all(|victim| filter.matches(victim));
    if finding.kind != Kind::PortBlocked || picks_all() {
        return finding.remedy.clone();
    }
    let remedy = closed.map(|closed| closed.remedy(filter)).unwrap_or_default();
    let kept: BTreeSet<_> = closed.iter().flat_map(|closed| &closed.ports).map(|it| it.victim.key()).collect();
    let left_out = finding.affects.iter().filter(|victim| filter.matches(victim) && !kept.contains(&victim.key()));
    let ports: BTreeSet<_> = left_out.filter_map(|victim| victim.port).collect();
    if ports.is_empty() && finding.more_affected.is_none() {
        return remedy.text();
    }
    let which = if ports.is_empty() { "other ports".to_owned() } else { some_of(&ports) };
    let node = finding.node.as_deref().unwrap_or("NODE");
    remedy.say(format!("For {which}, `portdrift trace {node}:PORT` prints the fix for each port.")).text()
}
