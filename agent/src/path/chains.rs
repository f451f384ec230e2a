//! Sends packets through the rules of one base chain, and of the chains that it jumps to.

use std::{net::SocketAddr, rc::Rc};

use portdrift_model::{Cause, Step};

use super::{
    chain_index::{Candidate, ChainIndex},
    matching::{Answer, Matcher},
    network::LinkId,
    outcomes::{Ending, Fork, Outcomes, Stop, Way},
    packet::{Packet, RuleRef, Tracking},
    trial::{END, Effect, Trial},
};
use crate::nat::{
    dialect,
    rule::{Action, BaseChain, ChainHook, Rule, Uncertainty, link_number},
    ruleset::TableRules,
};

const MAX_DEPTH: usize = 64;
/// What a fork costs in rules, so that the budget bounds the memory too.
const FORK_COST: usize = 20;

/// The rules have too many paths.
pub struct OverBudget;

pub type Walked<T> = Result<T, OverBudget>;

/// How a way leaves a rule or a chain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    /// On to the next rule.
    Next,
    Return,
    Accept,
}

impl Exit {
    fn of(effect: Effect) -> Self {
        match effect {
            Effect::Accept => Self::Accept,
            Effect::Return => Self::Return,
            Effect::Deleted => Self::Next,
        }
    }
}

pub struct ChainWalker<'a> {
    pub tables: &'a [&'a TableRules],
    pub matcher: Matcher<'a>,
    pub index: &'a mut ChainIndex,
    pub outcomes: Outcomes,
    /// How many more rules may be tried.
    pub budget: usize,
    /// Counts what changes a packet.
    pub changes: usize,
    pub trial: Trial,
}

impl<'a> ChainWalker<'a> {
    pub fn base_chain(&mut self, table: usize, base: &BaseChain, way: Way) -> Walked<Vec<Way>> {
        let packet = &way.packet;
        let is_attached_to = |link: LinkId| base.links.iter().any(|name| link_number(name) == link.name);
        let is_skipped = match base.hook {
            ChainHook::Ingress => !is_attached_to(packet.in_link),
            ChainHook::Egress => !is_attached_to(packet.out_link),
            // The first translation of each kind is the only one.
            ChainHook::Postrouting => base.is_nat && packet.masquerade.is_some(),
            _ => base.is_nat && packet.translation.is_some(),
        };
        if is_skipped {
            return Ok(vec![way]);
        }
        let mut passed = Vec::new();
        self.trial.begin_base_chain();
        for (way, exit) in self.chain(table, &base.name, way, 0)? {
            let policy = || RuleRef { table, chain: base.name.as_str().into(), rule: None };
            if exit != Exit::Accept && base.drops && self.trial.lets_stop(&policy(), &way.packet) {
                self.outcomes.ends.push((way, Ending::Stopped(Cause::Dropped, Stop::Rule(policy()))));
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
        let candidates = self.index.candidates(table, name, chain, &way.packet);
        let (mut going, mut left) = (vec![way], Vec::new());
        for candidate in &candidates {
            self.spend(if depth > MAX_DEPTH { usize::MAX } else { going.len() })?;
            let mut next = Vec::new();
            let mut at = 0;
            while let Some(way) = going.get(at) {
                let (rule, answer) = self.try_candidate(candidate, (table, name), &way.packet, names_only_pods);
                let here = || RuleRef { table, chain: Rc::clone(name), rule: Some(Rc::clone(rule)) };
                let exits = match (self.trial.effect(table, name, rule.position, &way.packet), answer) {
                    (Some(effect), _) => vec![(going.swap_remove(at), Exit::of(effect))],
                    (None, Answer::No) => {
                        at += 1;
                        continue;
                    }
                    (None, Answer::Yes) => self.act(here(), going.swap_remove(at), depth)?,
                    (None, either) => self.act_in_doubt(here(), going.swap_remove(at), either, depth)?,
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
        for way in going {
            let exit = self.trial.effect(table, name, END, &way.packet).map_or(Exit::Return, Exit::of);
            left.push((way, exit));
        }
        Ok(left)
    }

    /// The rule to act on, and whether `packet` passes. The first rule of a list that can match stands for them all.
    fn try_candidate<'c>(
        &mut self,
        candidate: &'c Candidate,
        (table, chain): (usize, &str),
        packet: &Packet,
        names_only_pods: bool,
    ) -> (&'c Rc<Rule>, Answer) {
        let answer = self.matcher.answer(candidate.rule(), packet, names_only_pods);
        let list = match candidate {
            Candidate::Rule(rule) => return (rule, answer),
            Candidate::List(list) => list,
        };
        let can_match = |rule: &&Rc<Rule>| {
            self.trial.effect(table, chain, rule.position, packet) != Some(Effect::Deleted)
                && !matches!(self.matcher.answer(rule, packet, names_only_pods), Answer::No)
        };
        let first = if matches!(answer, Answer::No) { None } else { list.rules.iter().find(can_match) };
        first.map_or((&list.last, Answer::No), |rule| (rule, answer))
    }

    /// Takes both sides of a match. If passing it changes nothing, there is no fork.
    fn act_in_doubt(&mut self, here: RuleRef, way: Way, answer: Answer, depth: usize) -> Walked<Vec<(Way, Exit)>> {
        let Answer::Either { doubt, depends_on, passing, failing } = answer else { return Ok(Vec::new()) };
        let (forks, ends) = self.outcomes.checkpoint();
        // Chance only picks an endpoint. What stops that one is the rule to show.
        let [mut passes, mut fails] =
            self.fork(doubt, depends_on, (doubt != Uncertainty::Chance).then(|| here.clone()), &way)?;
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
        let may_stop = matches!(rule.action, Action::Drop | Action::Reject(_)) || rule.turns_tracking_off();
        if may_stop && !self.trial.lets_stop(&here, &way.packet) {
            return Ok(vec![(way, Exit::Next)]);
        }
        let (table, mark) = (&self.tables[here.table].table, way.packet.mark);
        for change in &rule.changes {
            way.packet.apply(change, || here.clone());
            self.changes += 1;
        }
        if way.packet.mark != mark {
            way.packet.follow_masquerade_mark(mark, dialect::marks_for_masquerade(table, &here.chain), &here);
        }
        let ending = match (&rule.action, &way.packet.tracking) {
            (Action::Continue, _) => return Ok(vec![(way, Exit::Next)]),
            (Action::Return, _) => return Ok(vec![(way, Exit::Return)]),
            (Action::Accept, _) => return Ok(vec![(way, Exit::Accept)]),
            (Action::Goto(next), _) => return self.call(&here, next, way, depth),
            (Action::Jump(next), _) => {
                let exits = self.call(&here, next, way, depth)?.into_iter();
                return Ok(exits
                    .map(|(way, exit)| (way, if exit == Exit::Return { Exit::Next } else { exit }))
                    .collect());
            }
            // The kernel skips NAT for such a packet. It is followed only to see that it needed NAT.
            (Action::Translate { .. }, Tracking::ExemptedBy(by)) => {
                Ending::Stopped(Cause::Untracked, Stop::Rule(by.clone()))
            }
            (&Action::Translate { address, port }, _) => {
                let Packet { server, in_link, .. } = way.packet;
                let address = address.unwrap_or_else(|| self.matcher.network.redirected(server.ip(), in_link));
                let supposed = self.trial.endpoint.filter(|_| dialect::is_kube_proxys(table, &here.chain));
                let target = supposed.unwrap_or(SocketAddr::new(address, port.unwrap_or(server.port())));
                let is_hairpin = supposed.is_some() && way.packet.flow().client == Some(target.ip());
                let mut exits =
                    if is_hairpin { self.mark_hairpin(&here, way, depth)? } else { vec![(way, Exit::Accept)] };
                for (way, exit) in &mut exits {
                    (way.packet.server, way.packet.translation) = (target, Some((target, here.clone())));
                    *exit = Exit::Accept;
                }
                self.changes += 1;
                return Ok(exits);
            }
            (&Action::TranslateSource(address), _) => {
                let (link, next_hop) = (way.packet.out_link.index, way.packet.gateway.unwrap_or(way.packet.routed_to));
                // With no address to give it, the kernel drops the packet.
                if let Some(source) = address.or_else(|| self.matcher.network.source_on(link, next_hop)) {
                    (way.packet.masquerade, way.packet.source) = (Some(source), Some(source));
                    way.note(|| Step::Masquerade { source });
                    self.changes += 1;
                    return Ok(vec![(way, Exit::Accept)]);
                }
                Ending::Stopped(Cause::Dropped, Stop::Rule(here))
            }
            // kube-proxy rightly drops what is invalid. The cause is the rule that has made it so.
            (Action::Drop, Tracking::Invalid)
                if let ("KUBE-FORWARD", Some(by)) = (&*here.chain, &way.packet.earlier_exemption) =>
            {
                Ending::Stopped(Cause::Untracked, Stop::Rule(by.clone()))
            }
            (Action::Drop, _) => Ending::Stopped(Cause::Dropped, Stop::Rule(here)),
            (Action::Reject(_), _) => Ending::Stopped(Cause::Rejected, Stop::Rule(here)),
            (Action::Opaque(what), _) => Ending::Lost(Stop::Rule(here), what.clone()),
        };
        self.outcomes.ends.push((way, ending));
        Ok(Vec::new())
    }

    /// kube-proxy marks a packet that comes from the endpoint itself. A supposed endpoint has no such rule of its own.
    fn mark_hairpin(&mut self, here: &RuleRef, way: Way, depth: usize) -> Walked<Vec<(Way, Exit)>> {
        let rules = self.tables[here.table];
        let marking = dialect::proxy_chains(&rules.table).mark_for_masquerade;
        if rules.chains.contains_key(marking) {
            self.call(here, marking, way, depth)
        } else {
            Ok(vec![(way, Exit::Next)])
        }
    }

    fn call(&mut self, jump: &RuleRef, chain: &str, way: Way, depth: usize) -> Walked<Vec<(Way, Exit)>> {
        self.trial.enter(jump, chain);
        let exits = self.chain(jump.table, chain, way, depth + 1);
        self.trial.leave();
        exits
    }

    /// The way on which the match passes, and the one on which it fails.
    pub fn fork(
        &mut self,
        doubt: Uncertainty,
        depends_on: String,
        rule: Option<RuleRef>,
        way: &Way,
    ) -> Walked<[Way; 2]> {
        self.spend(FORK_COST)?;
        let branches = self.outcomes.fork(Fork { doubt, depends_on, rule, parent: way.branch });
        Ok(branches.map(|branch| Way { branch, ..way.clone() }))
    }

    fn spend(&mut self, cost: usize) -> Walked<()> {
        let left = self.budget.checked_sub(cost);
        self.budget = left.unwrap_or(0);
        left.map(drop).ok_or(OverBudget)
    }
}
