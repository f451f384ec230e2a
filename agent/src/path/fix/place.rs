//! Chooses where and how to make one exception from a rule or policy that stops everyone.

use std::rc::Rc;

use portdrift_model::{
    RuleOwner,
    fix::{FixAction, Selector},
};

use super::skipped::{Objection, Skipped};
use crate::{
    nat::{
        rule::{ChainHook, Field, Match, Rule},
        ruleset::TableRules,
    },
    path::{
        blocks::{is_policy_chain, owner},
        matching::Matcher,
        packet::{Packet, Phase, RuleRef, Tracking},
        trial::{END, Effect, Exception, Hit},
    },
};

pub const FOR_SOME_CLIENTS: &str = "the rules that stop it were written for particular clients or endpoints";

/// An exception, and how the user makes it.
pub struct Place {
    pub exception: Exception,
    pub action: FixAction,
    /// The chain that the command names, and the rule that it deletes or stands before.
    pub anchor: RuleRef,
}

pub struct Placer<'a> {
    rules: &'a TableRules,
    hit: &'a Hit,
    stop: &'a RuleRef,
    hook: ChainHook,
    skipped: Skipped<'a>,
    /// Connections to other ports are translated to this one, so a rule for its number covers them too.
    is_number_shared: bool,
}

impl<'a> Placer<'a> {
    pub fn new(rules: &'a TableRules, matcher: Matcher<'a>, hit: &'a Hit, is_number_shared: bool) -> Option<Self> {
        let (first, stop) = (hit.path.first()?, hit.path.last()?);
        let hook = rules.bases.iter().find(|base| *base.name == *first.chain)?.hook;
        Some(Self {
            rules,
            hit,
            stop,
            hook,
            skipped: Skipped::new(rules, matcher, hook, &hit.packet),
            is_number_shared,
        })
    }

    pub fn place(&mut self) -> Result<Place, Objection> {
        let owner = owner(self.rules, self.stop);
        if owner == RuleOwner::NetworkPolicy || self.hit.path.iter().any(|at| is_policy_chain(&at.chain)) {
            return Err("a NetworkPolicy stops it too".into());
        }
        if owner == RuleOwner::KubeProxy {
            return Err("kube-proxy stops it too".into());
        }
        if !self.hit.path.iter().filter_map(|at| at.rule.as_deref()).all(|rule| self.skipped.takes_everyone(rule)) {
            return Err(FOR_SOME_CLIENTS.into());
        }
        if self.stop.rule.as_deref().is_some_and(|rule| self.skipped.spares_the_main_link(rule)) {
            return Err("the rule was written to close this link, and it leaves the node's main link open".into());
        }
        // firewalld may own its table, so that no other program can change it.
        if self.rules.table.name == "firewalld" {
            return self.in_zone();
        }
        match self.with_ufw().filter(|_| owner == RuleOwner::Ufw) {
            Some(place) => Ok(place),
            None => self.plain(),
        }
    }

    /// Whether a rule for the port's number, among those for the node's own sockets, covers only this port.
    fn is_own_input(&self) -> bool {
        let packet = &self.hit.packet;
        self.hook == ChainHook::Input && packet.server == packet.original && !self.is_number_shared
    }

    fn accept(&self, chain: &Rc<str>, position: u32, action: FixAction, named: &Rc<str>) -> Place {
        let (table, selector) = (self.stop.table, Selector::Destination);
        let exception = Exception { table, chain: chain.clone(), position, effect: Effect::Accept, selector };
        Place { exception, action, anchor: RuleRef { table, chain: named.clone(), rule: None } }
    }

    /// `ufw allow` puts its rule after the user's others, at the end of what `ufw-before-input` leads to.
    fn with_ufw(&mut self) -> Option<Place> {
        let first = self.hit.path.first().filter(|_| self.is_own_input())?;
        let leads_to_user_rules =
            |rule: &&Rc<Rule>| matches!(rule.target_chain(), Some("ufw-before-input" | "ufw6-before-input"));
        let after = self.rules.chains.get(&first.chain)?.iter().find(leads_to_user_rules)?.position + 1;
        let is_stopped_later = first.rule.as_ref().is_none_or(|rule| rule.position >= after);
        (is_stopped_later && self.skipped.check(&first.chain, after).is_ok())
            .then(|| self.accept(&first.chain, after, FixAction::Ufw, &first.chain))
    }

    /// `--add-port` puts its rule in the zone's `_allow` chain, after those that deny.
    fn in_zone(&mut self) -> Result<Place, Objection> {
        let is_zones = |chain: &Rc<str>| {
            chain.starts_with("filter_IN_") && chain.ends_with("_allow") && !chain.starts_with("filter_IN_policy_")
        };
        let entered = &self.hit.entered;
        let at = entered.iter().rposition(is_zones).filter(|_| self.is_own_input());
        let at = at.ok_or("firewalld has no command that would open only this port here")?;
        for later in &entered[at + 1..] {
            self.skipped.check(later, 0)?;
        }
        let zone = entered[at].trim_end_matches("_allow").into();
        Ok(self.accept(&entered[at], 0, FixAction::Firewalld, &zone))
    }

    fn plain(&mut self) -> Result<Place, Objection> {
        // An exception in a chain with several callers would hold for them all, so it goes before the jump.
        let leads_to_shared_chain = |at: &&RuleRef| {
            at.rule.as_deref().and_then(Rule::target_chain).is_some_and(|next| self.has_several_callers(next))
        };
        let anchor = self.hit.path.iter().find(leads_to_shared_chain).unwrap_or(self.stop).clone();
        let position = anchor.rule.as_ref().map_or(END, |rule| rule.position);
        let selector = selector(self.hook, &self.hit.packet).ok_or(
            "the rule sees packets before connection tracking does, where it cannot tell this port from others",
        )?;
        let is_base_chain = self.rules.bases.iter().any(|base| *base.name == *anchor.chain);
        let (effect, action) = match anchor.rule.as_deref() {
            Some(rule) if anchor == *self.stop && self.stops_only_this_port(rule) => {
                (Effect::Deleted, FixAction::Delete)
            }
            _ if is_base_chain => (Effect::Accept, FixAction::Accept),
            _ => (Effect::Return, FixAction::Return),
        };
        if effect != Effect::Deleted {
            self.skipped.check(&anchor.chain, position)?;
        }
        let exception = Exception { table: anchor.table, chain: anchor.chain.clone(), position, effect, selector };
        Ok(Place { exception, action, anchor })
    }

    fn has_several_callers(&self, chain: &str) -> bool {
        let rules = self.rules.chains.values().flat_map(|rules| rules.iter());
        rules.filter(|rule| rule.target_chain() == Some(chain)).nth(1).is_some()
    }

    /// After translation a port's number is the pod's, which other hostPorts and direct connections have too.
    fn stops_only_this_port(&self, rule: &Rule) -> bool {
        let names_one = |wanted: &[Field]| {
            rule.matches.iter().any(|test| match test {
                Match::In { field, spans, negated: false } => wanted.contains(field) && spans.only().is_some(),
                _ => false,
            })
        };
        let packet = &self.hit.packet;
        let is_before_nat =
            self.hook == ChainHook::Prerouting && matches!(packet.tracking, Tracking::NotYet | Tracking::Settled);
        let by_packet = names_one(&[Field::Port, Field::Multiport])
            && packet.phase != Phase::Reply
            && (self.is_own_input() || (is_before_nat && names_one(&[Field::Destination])));
        let by_connection = names_one(&[Field::OriginalPort]) && names_one(&[Field::OriginalDestination]);
        // A set can gain elements, and the rule of an element has others.
        let is_whole = !rule.is_element && rule.sets.is_empty();
        is_whole && names_one(&[Field::Protocol]) && (by_packet || by_connection)
    }
}

fn selector(hook: ChainHook, packet: &Packet) -> Option<Selector> {
    // Where packets are translated, one direction's ports do not tell the other's, so each gets its own exception.
    let is_one_way = matches!(hook, ChainHook::Prerouting | ChainHook::Postrouting);
    match (&packet.tracking, packet.phase) {
        (Tracking::Tracked, Phase::Reply) if is_one_way => Some(Selector::ConnectionReplies),
        (Tracking::Tracked, _) if is_one_way => Some(Selector::ConnectionRequests),
        (Tracking::Tracked, _) => Some(Selector::Connection),
        _ if packet.server != packet.original => None,
        (_, Phase::Reply) => Some(Selector::Source),
        _ => Some(Selector::Destination),
    }
}
