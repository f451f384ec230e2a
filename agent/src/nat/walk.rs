//! Follows packets through one table's chains, reading only the chains that they reach.
//!
//! One walk takes one destination address and all ports at once. It goes on past a translation, so that the rules
//! which that one shadows are found too.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    rc::Rc,
};

use super::{
    dialect::{self, Table},
    packet::Packet,
    ports::PortRanges,
    rule::{Action, Chains, Field, Step},
    ruleset::TableRules,
};

/// The kernel's own limit on nested jumps is 16 for nftables, and higher for legacy iptables.
const MAX_DEPTH: usize = 64;
/// Chains that each jump twice to the next have a number of paths that doubles with each.
const MAX_STEPS: usize = 20_000_000;
const MAX_STEPS_OF_A_WALK: usize = 500_000;

/// The ports whose packets get to some point.
#[derive(Clone, Default)]
pub struct Flow {
    pub sure: PortRanges,
    /// Those that get there or not, depending on `condition`.
    pub unsure: PortRanges,
    pub condition: Option<Rc<str>>,
}

/// Whether the walk stops where a packet would.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Follow,
    /// Goes past every `RETURN` and `ACCEPT`, to list rules that no packet reaches.
    List,
}

/// Is called for each rule that takes packets: the steps to it, itself last, and the ports that it takes.
pub type Visitor<'a> = &'a mut dyn FnMut(&[Step], &Flow) -> io::Result<()>;

type Chain = Rc<[(Step, PortRanges)]>;

/// Walks one table, and keeps the chains that it has read.
pub struct Walker<'a> {
    table: &'a Table,
    rules: &'a mut TableRules,
    source: &'a mut dyn Chains,
    chains: HashMap<String, Chain>,
    steps: usize,
    /// The single destination addresses that hostPort rules read so far name.
    pub host_ips: BTreeSet<u128>,
}

struct Walk<'a> {
    packet: Packet<'a>,
    mode: Mode,
    trail: Vec<Step>,
    steps: usize,
    visit: Visitor<'a>,
}

impl<'a> Walker<'a> {
    pub fn new(table: &'a Table, rules: &'a mut TableRules, source: &'a mut dyn Chains) -> Self {
        Self { table, rules, source, chains: HashMap::new(), steps: 0, host_ips: BTreeSet::new() }
    }

    pub fn walk<'t>(&mut self, chain: &str, packet: Packet<'t>, mode: Mode, visit: Visitor<'t>) -> io::Result<()> {
        let everything = Flow { sure: PortRanges::all(), ..Flow::default() };
        self.enter(chain, everything, &mut Walk { packet, mode, trail: Vec::new(), steps: 0, visit }).map(drop)
    }

    /// Sends `flow` through `chain`, and returns the part of it that was accepted and so leaves the table.
    fn enter(&mut self, chain: &str, mut flow: Flow, walk: &mut Walk) -> io::Result<Flow> {
        let mut accepted = Flow::default();
        for (step, ports) in self.load(chain)?.iter() {
            (self.steps, walk.steps) = (self.steps + 1, walk.steps + 1);
            if self.steps > MAX_STEPS || walk.steps > MAX_STEPS_OF_A_WALK || walk.trail.len() > MAX_DEPTH {
                return Err(too_many_paths());
            }
            let Some(matched) = flow.matching(step, ports, walk.packet) else { continue };
            walk.trail.push(step.clone());
            let (leaves_chain, leaves_table) = match &step.rule.action {
                Action::Jump(next) | Action::Goto(next) if !dialect::is_service_chain(self.table, next) => {
                    (matches!(step.rule.action, Action::Goto(_)), self.enter(next, matched.clone(), walk)?)
                }
                Action::Return => (true, Flow::default()),
                Action::Accept => (true, matched.clone()),
                _ => {
                    (walk.visit)(&walk.trail, &matched)?;
                    (false, Flow::default())
                }
            };
            walk.trail.pop();
            if walk.mode == Mode::Follow {
                let (mut matched, mut leaves_table) = (matched, leaves_table);
                if !matched.unsure.is_empty() && dialect::chooses_zone_by_source(self.table, step) {
                    matched.unsure = PortRanges::default();
                    leaves_table.unsure = PortRanges::default();
                }
                flow.remove(if leaves_chain { &matched } else { &leaves_table });
                accepted.add(&leaves_table);
            }
        }
        Ok(accepted)
    }

    fn load(&mut self, name: &str) -> io::Result<Chain> {
        if let Some(chain) = self.chains.get(name) {
            return Ok(chain.clone());
        }
        let (chain, mut steps) = (Rc::<str>::from(name), Vec::new());
        for rule in self.rules.load(name, self.source)?.iter() {
            if rule.action != Action::Continue && !dialect::is_for_cluster_ip(self.table, name, rule) {
                if dialect::holds_host_ports(self.table, name) {
                    self.host_ips.extend(rule.exact_values(Field::Destination));
                }
                let ports = PortRanges::passing(&rule.matches);
                steps.push((Step { chain: chain.clone(), position: steps.len(), rule: rule.clone() }, ports));
            }
        }
        Ok(self.chains.entry(name.to_owned()).or_insert(steps.into()).clone())
    }
}

pub fn too_many_paths() -> io::Error {
    io::Error::other("its chains have too many paths to follow")
}

impl Flow {
    fn is_empty(&self) -> bool {
        self.sure.is_empty() && self.unsure.is_empty()
    }

    /// The part that passes the rule of `step`, whose port conditions allow `ports`.
    fn matching(&self, step: &Step, ports: &PortRanges, packet: Packet) -> Option<Self> {
        let mut depends_on = None;
        for test in &step.rule.matches {
            match packet.passes(test) {
                Ok(true) => {}
                Ok(false) => return None,
                Err(what) => depends_on = Some(what),
            }
        }
        let mut matched =
            Self { sure: ports.and(&self.sure), unsure: ports.and(&self.unsure), condition: self.condition.clone() };
        if let Some(what) = depends_on {
            matched.unsure = matched.unsure.or(&std::mem::take(&mut matched.sure));
            matched.condition = Some(format!("a rule in {} depends on {what}", step.chain).into());
        }
        (!matched.is_empty()).then_some(matched)
    }

    fn add(&mut self, other: &Self) {
        if !other.is_empty() {
            self.sure = self.sure.or(&other.sure);
            self.unsure = self.unsure.or(&other.unsure).without(&self.sure);
            self.condition = other.condition.clone().or(self.condition.take());
        }
    }

    /// What surely left is gone, and what may have left becomes unsure.
    fn remove(&mut self, left: &Self) {
        if !left.is_empty() {
            self.unsure = self.unsure.or(&self.sure.and(&left.unsure)).without(&left.sure);
            self.sure = self.sure.without(&left.sure).without(&left.unsure);
            self.condition = left.condition.clone().or(self.condition.take());
        }
    }
}
