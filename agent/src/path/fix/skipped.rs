//! Whether an exception for one port would take its packets past a rule that must still see them.

use std::{collections::HashSet, rc::Rc};

use crate::{
    nat::{
        rule::{Action, CONNTRACK_DNAT, ChainHook, Change, Field, Match, Rule},
        ruleset::TableRules,
    },
    path::{
        blocks::is_policy_chain,
        matching::{Answer, Matcher},
        packet::{Packet, Phase},
    },
};

/// Why the rules may not be skipped.
pub type Objection = String;

pub struct Skipped<'a> {
    rules: &'a TableRules,
    matcher: Matcher<'a>,
    /// The packet that is stopped, from any client.
    stopped: &'a Packet,
    /// Each packet of the handshake that an exception at this hook takes.
    packets: Vec<Packet>,
    checked: HashSet<(Rc<str>, bool)>,
}

impl<'a> Skipped<'a> {
    pub fn new(rules: &'a TableRules, matcher: Matcher<'a>, hook: ChainHook, stopped: &'a Packet) -> Self {
        let covers_both_directions = hook == ChainHook::Forward;
        let in_phase = |phase| match (phase == Phase::Reply) == (stopped.phase == Phase::Reply) {
            true => Some(Packet { phase, ..stopped.clone() }),
            false => covers_both_directions.then(|| Packet {
                phase,
                in_link: stopped.out_link,
                out_link: stopped.in_link,
                ..stopped.clone()
            }),
        };
        let packets = [Phase::First, Phase::Reply, Phase::Third].into_iter().filter_map(in_phase).collect();
        Self { rules, matcher, stopped, packets, checked: HashSet::new() }
    }

    /// Whether `rule` takes the stopped packet whoever sent it.
    pub fn takes_everyone(&mut self, rule: &Rule) -> bool {
        matches!(self.matcher.answer(rule, self.stopped, false), Answer::Yes)
    }

    /// Whether `rule` takes the stopped packet only because it has not come by the link of a default route. That is
    /// how a management network is kept apart.
    pub fn spares_the_main_link(&mut self, rule: &Rule) -> bool {
        let network = self.matcher.network;
        let is_from_client = self.stopped.phase != Phase::Reply;
        let mut main_links = network.links.default_links().iter().map(|index| network.link(*index)).peekable();
        is_from_client
            && main_links.peek().is_some()
            && main_links.all(|in_link| {
                matches!(self.matcher.answer(rule, &Packet { in_link, ..self.stopped.clone() }, false), Answer::No)
            })
    }

    /// Checks the rules of `chain` from `position` on, and the chains that they lead to.
    pub fn check(&mut self, chain: &str, position: u32) -> Result<(), Objection> {
        self.check_chain(chain, position, false, 0)
    }

    /// With `is_for_others`, outside clients do not come here, so whatever stops a packet was written for particular ones.
    fn check_chain(&mut self, name: &str, from: u32, mut is_for_others: bool, depth: usize) -> Result<(), Objection> {
        const MAX_DEPTH: usize = 64;
        let chain = self.rules.chains.get(name).filter(|_| depth < MAX_DEPTH);
        let chain = chain.ok_or_else(|| format!("an exception would skip the chain {name}, which was not read"))?;
        let skips = |what: &str| Err(format!("an exception would also skip {what} in the chain {name}"));
        for rule in chain.iter().filter(|rule| rule.position >= from) {
            if !self.may_match(rule) {
                continue;
            }
            let takes_everyone = self.takes_everyone(rule);
            let is_blanket = takes_everyone && !is_for_others;
            let may_be_skipped = |change: &Change| match change {
                Change::NoTrack(_) => is_blanket,
                other => *other == Change::Track,
            };
            if !rule.changes.iter().all(may_be_skipped) {
                return skips("a rule that marks packets");
            }
            match &rule.action {
                Action::Jump(next) | Action::Goto(next) if is_policy_chain(next) => {
                    return Err(format!("an exception would also skip {next}, which enforces NetworkPolicies"));
                }
                Action::Jump(next) | Action::Goto(next) => {
                    if self.checked.insert((next.as_str().into(), is_blanket)) {
                        self.check_chain(next, 0, !is_blanket, depth + 1)?;
                    }
                }
                Action::Drop | Action::Reject(_) if !is_blanket => return skips("a rule for particular clients"),
                Action::Accept | Action::Return if self.picks_clients(rule) => {
                    return skips("an allow-list or a limit");
                }
                Action::Accept | Action::Return => {
                    is_for_others |= takes_everyone && !rule.matches.iter().all(|it| is_fixed(it, self.stopped));
                }
                Action::Translate { .. } | Action::TranslateSource(_) | Action::Opaque(_) => {
                    return skips("a rule that hands packets on");
                }
                Action::Continue | Action::Drop | Action::Reject(_) => {}
            }
        }
        Ok(())
    }

    /// Whether any client's connection to this port could match, be it a pod's or one that comes by another link.
    fn may_match(&mut self, rule: &Rule) -> bool {
        self.packets.iter().any(|packet| {
            let matches = rule.matches.iter().filter(|test| is_fixed(test, packet)).cloned().collect();
            !matches!(self.matcher.answer(&Rule { matches, ..Rule::default() }, packet, false), Answer::No)
        })
    }

    fn picks_clients(&mut self, rule: &Rule) -> bool {
        self.packets.iter().any(|packet| matches!(self.matcher.answer(rule, packet, false), Answer::Either { .. }))
    }
}

/// Whether `test` has one answer for such a packet of every connection to the port.
fn is_fixed(test: &Match, packet: &Packet) -> bool {
    let field = match test {
        // The first packet may pass before it is known to be translated, and the third after.
        Match::Bits { field: Field::ConntrackState | Field::StateAlias, mask, .. } if mask & CONNTRACK_DNAT != 0 => {
            return false;
        }
        Match::In { field, .. } | Match::Bits { field, .. } => field,
        Match::Fixed(_) | Match::Comment(_) => return true,
        Match::Ordinary(..) | Match::IpSet { .. } | Match::Unknown(..) => return false,
    };
    match field {
        Field::Destination | Field::DestinationType => packet.phase != Phase::Reply,
        Field::Source | Field::SourceType => packet.phase == Phase::Reply,
        Field::Protocol | Field::Port | Field::Multiport | Field::SourcePort => true,
        Field::OriginalDestination | Field::OriginalPort | Field::Direction => true,
        Field::State | Field::ConntrackState | Field::StateAlias => true,
        Field::OriginalSource | Field::Status | Field::TcpFlags | Field::Mark | Field::ConnectionMark => false,
        Field::InLink | Field::OutLink | Field::InLinkIndex | Field::OutLinkIndex | Field::Bridged => false,
    }
}
