//! Sends packets through the chains of one hook, in the kernel's order.

use std::{net::SocketAddr, rc::Rc};

use portdrift_model::{Cause, Family};

use super::{
    matching::{Answer, Matcher},
    outcomes::{Ending, Fork, Outcomes, Stop, Way},
    packet::{Packet, Phase, RuleRef, Tracking},
    port_index::PortIndex,
};
use crate::nat::{
    dialect,
    rule::{Action, BaseChain, ChainHook, Doubt, link_number},
    ruleset::TableRules,
};

const CONNTRACK_PRIORITY: i32 = -200;
/// Every NAT chain runs here, whatever its own priority is. That only orders them among themselves.
const DNAT_PRIORITY: i32 = -100;
const SNAT_PRIORITY: i32 = 100;
const MAX_DEPTH: usize = 64;
/// What a fork costs in rules, so that the budget bounds the memory too.
const FORK_COST: usize = 20;

/// The rules have too many paths.
pub struct OverBudget;

type Walked<T> = Result<T, OverBudget>;

/// What a hook runs.
#[derive(Clone, Copy)]
enum Stage<'a> {
    Chain(usize, &'a BaseChain),
    Conntrack,
    Nat,
}

/// How a way leaves a rule or a chain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    /// On to the next rule.
    Next,
    Return,
    Accept,
}

pub struct ChainWalker<'a> {
    pub tables: &'a [&'a TableRules],
    pub matcher: Matcher<'a>,
    pub index: &'a mut PortIndex,
    pub outcomes: Outcomes,
    /// How many more rules may be tried.
    pub budget: usize,
    /// Counts what changes a packet.
    pub changes: usize,
}

impl<'a> ChainWalker<'a> {
    /// Gives the ways that pass the hook. The others end.
    pub fn pass(&mut self, hook: ChainHook, family: Family, ways: Vec<Way>) -> Walked<Vec<Way>> {
        let mut stages = self.stages(hook, family, false);
        match hook {
            ChainHook::Prerouting | ChainHook::Output => {
                stages.extend([(CONNTRACK_PRIORITY, Stage::Conntrack), (DNAT_PRIORITY, Stage::Nat)]);
            }
            ChainHook::Postrouting => stages.push((SNAT_PRIORITY, Stage::Nat)),
            _ => {}
        }
        self.run_in_order(stages, hook, ways)
    }

    fn stages(&self, hook: ChainHook, family: Family, is_nat: bool) -> Vec<(i32, Stage<'a>)> {
        let tables = self.tables.iter().enumerate().filter(|(_, rules)| rules.table.family == family);
        let bases = tables.flat_map(|(table, rules)| rules.bases.iter().map(move |base| (table, base)));
        let bases = bases.filter(|(_, base)| base.hook == hook && base.is_nat == is_nat);
        bases.map(|(table, base)| (base.priority, Stage::Chain(table, base))).collect()
    }

    fn run_in_order(&mut self, mut stages: Vec<(i32, Stage)>, hook: ChainHook, mut ways: Vec<Way>) -> Walked<Vec<Way>> {
        stages.sort_by_key(|(priority, _)| *priority);
        for tied in stages.chunk_by(|a, b| a.0 == b.0) {
            for way in std::mem::take(&mut ways) {
                ways.extend(self.run_tied(tied, hook, way)?);
            }
        }
        Ok(ways)
    }

    /// No dump shows the order of chains with one priority. It can matter only if one of them changes the packet.
    fn run_tied(&mut self, tied: &[(i32, Stage)], hook: ChainHook, mut way: Way) -> Walked<Vec<Way>> {
        let (changes, start) = (self.changes, self.outcomes.checkpoint());
        let first = self.run_stages(tied.iter(), hook, way.clone())?;
        if tied.len() == 1 || self.changes == changes {
            return Ok(first);
        }
        let mut distinct = vec![(tied.to_vec(), self.outcomes.roll_back(start, first))];
        for order in orders(tied).skip(1) {
            let passed = self.run_stages(order.iter(), hook, way.clone())?;
            let result = self.outcomes.roll_back(start, passed);
            if distinct.iter().all(|(_, known)| *known != result) {
                distinct.push((order, result));
            }
        }
        let mut passed = Vec::new();
        for (order, _) in &distinct[1..] {
            let depends_on = format!("the order of chains with the priority {}", tied[0].0);
            let [this, others] = self.fork(Doubt::NotModelled, depends_on, None, &way)?;
            passed.extend(self.run_stages(order.iter(), hook, this)?);
            way = others;
        }
        passed.extend(self.run_stages(tied.iter(), hook, way)?);
        Ok(passed)
    }

    fn run_stages<'s>(
        &mut self,
        stages: impl Iterator<Item = &'s (i32, Stage<'s>)>,
        hook: ChainHook,
        way: Way,
    ) -> Walked<Vec<Way>> {
        let mut ways = vec![way];
        for (_, stage) in stages {
            for way in std::mem::take(&mut ways) {
                ways.extend(match *stage {
                    Stage::Chain(table, base) => self.base_chain(table, base, way)?,
                    Stage::Conntrack => self.track(way).into_iter().collect(),
                    Stage::Nat => self.translate(hook, way)?,
                });
            }
        }
        Ok(ways)
    }

    fn track(&mut self, mut way: Way) -> Option<Way> {
        let packet = &mut way.packet;
        match &packet.tracking {
            Tracking::ExemptedBy(rule) if packet.translation.is_some() => {
                let ending = Ending::Stopped(Cause::Untracked, Stop::Rule(rule.clone()));
                self.outcomes.ends.push((way, ending));
                return None;
            }
            Tracking::NotYet => {
                packet.tracking = if packet.missed_tracking { Tracking::Invalid } else { Tracking::Tracked };
                self.changes += 1;
            }
            _ => {}
        }
        Some(way)
    }

    /// Only the first packet sees the NAT chains. Connection tracking translates the others.
    fn translate(&mut self, hook: ChainHook, mut way: Way) -> Walked<Vec<Way>> {
        let packet = &mut way.packet;
        let server = match (packet.phase, hook) {
            // A packet from the node to itself has been through them in OUTPUT.
            (Phase::First, ChainHook::Prerouting) if packet.is_from_node => packet.server,
            (Phase::First, ChainHook::Prerouting | ChainHook::Output) if packet.balanced.is_none() => {
                return self.run_in_order(self.stages(hook, packet.family(), true), hook, vec![way]);
            }
            (Phase::Third, ChainHook::Prerouting) => packet.after_nat(),
            (Phase::Reply, ChainHook::Postrouting) => packet.original,
            _ => packet.server,
        };
        self.changes += usize::from(std::mem::replace(&mut packet.server, server) != server);
        Ok(vec![way])
    }

    fn base_chain(&mut self, table: usize, base: &BaseChain, way: Way) -> Walked<Vec<Way>> {
        let is_on_link = |name: &String| link_number(name) == way.packet.in_link.name;
        if (base.is_nat && way.packet.translation.is_some())
            || (base.hook == ChainHook::Ingress && !base.links.iter().any(is_on_link))
        {
            return Ok(vec![way]);
        }
        let mut passed = Vec::new();
        for (way, exit) in self.chain(table, &base.name, way, 0)? {
            if exit != Exit::Accept && base.drops {
                let policy = RuleRef { table, chain: base.name.as_str().into(), rule: None };
                self.outcomes.ends.push((way, Ending::Stopped(Cause::Dropped, Stop::Rule(policy))));
            } else {
                passed.push(way);
            }
        }
        Ok(passed)
    }

    fn chain(&mut self, table: usize, name: &str, way: Way, depth: usize) -> Walked<Vec<(Way, Exit)>> {
        let rules = self.tables[table];
        let Some((name, chain)) = rules.chains.get_key_value(name) else {
            // Only the chains of Services on other hosts' addresses are not read.
            let stop = Stop::Rule(RuleRef { table, chain: name.into(), rule: None });
            self.outcomes.ends.push((way, Ending::Lost(stop, "a chain that was not read".into())));
            return Ok(Vec::new());
        };
        let names_only_pods = dialect::names_only_pods(&rules.table, name);
        // A rule that changes the port also ends the chain.
        let port = (way.packet.phase != Phase::Reply).then(|| way.packet.server.port());
        let (mut going, mut left) = (vec![way], Vec::new());
        for rule in self.index.rules(table, name, chain, port).iter() {
            self.spend(if depth > MAX_DEPTH { usize::MAX } else { going.len() })?;
            let mut next = Vec::new();
            let mut at = 0;
            while let Some(way) = going.get(at) {
                let here = || RuleRef { table, chain: Rc::clone(name), rule: Some(Rc::clone(rule)) };
                let exits = match self.matcher.answer(rule, &way.packet, names_only_pods) {
                    Answer::No => {
                        at += 1;
                        continue;
                    }
                    Answer::Yes => self.act(here(), going.swap_remove(at), depth)?,
                    either => self.act_in_doubt(here(), going.swap_remove(at), either, depth)?,
                };
                for (way, exit) in exits {
                    if exit == Exit::Next { next.push(way) } else { left.push((way, exit)) }
                }
            }
            going.append(&mut next);
            if going.is_empty() {
                break;
            }
        }
        left.extend(going.into_iter().map(|way| (way, Exit::Return)));
        Ok(left)
    }

    /// Takes both sides of a match. If passing it changes nothing, there is no fork.
    fn act_in_doubt(&mut self, here: RuleRef, way: Way, answer: Answer, depth: usize) -> Walked<Vec<(Way, Exit)>> {
        let Answer::Either { doubt, depends_on, passing, failing } = answer else { return Ok(Vec::new()) };
        let (forks, ends) = self.outcomes.checkpoint();
        // Chance only picks an endpoint. What stops that one is the rule to show.
        let [mut passes, mut fails] =
            self.fork(doubt, depends_on, (doubt != Doubt::Chance).then(|| here.clone()), &way)?;
        (passes.packet.clients, fails.packet.clients) = (passing, failing);
        let mut exits = self.act(here, passes, depth)?;
        let is_unchanged = |(after, exit): &(Way, Exit)| {
            *exit == Exit::Next && way.packet == Packet { clients: way.packet.clients.clone(), ..after.packet.clone() }
        };
        if self.outcomes.ends.len() == ends && exits.iter().all(is_unchanged) {
            self.outcomes.forks.truncate(forks);
            return Ok(vec![(way, Exit::Next)]);
        }
        exits.push((fails, Exit::Next));
        Ok(exits)
    }

    fn act(&mut self, here: RuleRef, mut way: Way, depth: usize) -> Walked<Vec<(Way, Exit)>> {
        let Some(rule) = here.rule.clone() else { return Ok(Vec::new()) };
        for change in &rule.changes {
            way.packet.apply(change, || here.clone());
            self.changes += 1;
        }
        let ending = match (&rule.action, &way.packet.tracking) {
            (Action::Continue, _) => return Ok(vec![(way, Exit::Next)]),
            (Action::Return, _) => return Ok(vec![(way, Exit::Return)]),
            (Action::Accept, _) => return Ok(vec![(way, Exit::Accept)]),
            (Action::Goto(next), _) => return self.chain(here.table, next, way, depth + 1),
            (Action::Jump(next), _) => {
                let exits = self.chain(here.table, next, way, depth + 1)?.into_iter();
                return Ok(exits
                    .map(|(way, exit)| (way, if exit == Exit::Return { Exit::Next } else { exit }))
                    .collect());
            }
            // The kernel skips NAT for such a packet. It is followed only to see that it needed NAT.
            (Action::Translate { .. }, Tracking::ExemptedBy(by)) => {
                Ending::Stopped(Cause::Untracked, Stop::Rule(by.clone()))
            }
            (&Action::Translate { address, port }, _) => {
                let packet = &mut way.packet;
                packet.server =
                    SocketAddr::new(address.unwrap_or(packet.server.ip()), port.unwrap_or(packet.server.port()));
                packet.translation = Some((packet.server, here));
                self.changes += 1;
                return Ok(vec![(way, Exit::Accept)]);
            }
            (Action::Drop, _) => Ending::Stopped(Cause::Dropped, Stop::Rule(here)),
            (Action::Reject(_), _) => Ending::Stopped(Cause::Rejected, Stop::Rule(here)),
            (Action::Opaque(what), _) => Ending::Lost(Stop::Rule(here), what.clone()),
        };
        self.outcomes.ends.push((way, ending));
        Ok(Vec::new())
    }

    /// The way on which the match passes, and the one on which it fails.
    pub fn fork(&mut self, doubt: Doubt, depends_on: String, rule: Option<RuleRef>, way: &Way) -> Walked<[Way; 2]> {
        self.spend(FORK_COST)?;
        let branches = self.outcomes.fork(Fork { doubt, depends_on, rule, parent: way.branch });
        Ok(branches.map(|branch| Way { packet: way.packet.clone(), branch }))
    }

    fn spend(&mut self, cost: usize) -> Walked<()> {
        let left = self.budget.checked_sub(cost);
        self.budget = left.unwrap_or(0);
        left.map(drop).ok_or(OverBudget)
    }
}

/// Each rotation and its reverse, which for up to three stages is every order.
fn orders<T: Clone>(stages: &[T]) -> impl Iterator<Item = Vec<T>> {
    let rotations = (0..stages.len()).map(|by| [&stages[by..], &stages[..by]].concat());
    let reversed = rotations.clone().filter(|_| stages.len() > 2).map(|order| order.into_iter().rev().collect());
    rotations.chain(reversed)
}
