//! Finds the few rules of a long chain that a packet can match, so that its cost does not grow with the number of
//! other ports, other pods' links or banned addresses.

use std::{collections::HashMap, rc::Rc};

use super::packet::{Packet, Phase};
use crate::nat::{
    rule::{Action, Chain, Field, Match, Rule},
    spans::Spans,
};

const SHORT_CHAIN: usize = 32;
/// As many as `-m multiport` takes.
const MOST_VALUES: usize = 15;

/// What a packet is tried against.
#[derive(Clone)]
pub enum Candidate {
    Rule(Rc<Rule>),
    List(Rc<AddressList>),
}

/// Many rules in a row that differ only in one address, as in a list of bans. A packet is tried against all at once.
pub struct AddressList {
    /// A rule that matches what any of them does.
    pub joined: Rule,
    pub rules: Vec<Rc<Rule>>,
    pub last: Rc<Rule>,
}

/// A chain's candidates, and their positions by the one port or link that they are for.
struct Indexed {
    candidates: Vec<Candidate>,
    for_any_packet: Vec<usize>,
    by_value: HashMap<(Field, u128), Vec<usize>>,
}

/// By table and chain.
#[derive(Default)]
pub struct ChainIndex(HashMap<(usize, Rc<str>), Indexed>);

impl ChainIndex {
    /// The rules that may match, in their order. No rule changes a packet's port or links and lets it go on.
    pub fn candidates(&mut self, table: usize, name: &Rc<str>, chain: &Chain, packet: &Packet) -> Vec<Candidate> {
        if chain.len() <= SHORT_CHAIN {
            return chain.iter().cloned().map(Candidate::Rule).collect();
        }
        let index = self.0.entry((table, name.clone())).or_insert_with(|| Indexed::of(chain));
        // A reply goes to a client's port, which no rule for a few ports is about.
        let port = (packet.phase != Phase::Reply).then(|| (Field::Port, packet.server.port().into()));
        let values = [(Field::InLink, packet.in_link.name), (Field::OutLink, packet.out_link.name)].into_iter();
        let own = values.chain(port).filter_map(|value| index.by_value.get(&value)).flatten();
        let mut positions: Vec<_> = index.for_any_packet.iter().chain(own).collect();
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|at| index.candidates[*at].clone()).collect()
    }
}

impl Indexed {
    fn of(chain: &Chain) -> Self {
        let mut index = Self { candidates: Vec::new(), for_any_packet: Vec::new(), by_value: HashMap::new() };
        for rules in chain.chunk_by(|rule, next| differing_address(rule, next).is_some()) {
            match AddressList::of(rules) {
                Some(list) => index.add(Candidate::List(Rc::new(list))),
                None => rules.iter().for_each(|rule| index.add(Candidate::Rule(rule.clone()))),
            }
        }
        index
    }

    fn add(&mut self, candidate: Candidate) {
        let at = self.candidates.len();
        match single_values(candidate.rule()) {
            Some((field, spans)) => {
                spans.iter().for_each(|(value, _)| self.by_value.entry((field, value)).or_default().push(at));
            }
            None => self.for_any_packet.push(at),
        }
        self.candidates.push(candidate);
    }
}

impl Candidate {
    pub fn rule(&self) -> &Rule {
        match self {
            Self::Rule(rule) => rule,
            Self::List(list) => &list.joined,
        }
    }
}

impl AddressList {
    fn of(rules: &[Rc<Rule>]) -> Option<Self> {
        let [first, second, ..] = rules.get(..SHORT_CHAIN)? else { return None };
        let at = differing_address(first, second)?;
        if rules.windows(2).any(|pair| differing_address(&pair[0], &pair[1]) != Some(at)) {
            return None;
        }
        let named = || rules.iter().filter_map(|rule| addresses(tests(rule).nth(at)?));
        let (field, spans) = (named().next()?.0, Spans::from_iter(named().flat_map(|(_, spans)| spans.iter())));
        // A packet can come back from a jump, and would then take it again for a second rule that names its address.
        if matches!(first.action, Action::Jump(_)) && spans.len() != rules.len() {
            return None;
        }
        let mut matches: Vec<_> = tests(first).cloned().collect();
        matches[at] = Match::In { field, spans, negated: false };
        Some(Self {
            joined: Rule { matches, ..Rule::clone(first) },
            rules: rules.to_vec(),
            last: rules.last()?.clone(),
        })
    }
}

/// Which of their tests two rules differ in, if it is only one address, and if their order cannot matter.
fn differing_address(rule: &Rule, other: &Rule) -> Option<usize> {
    let is_plain = |rule: &Rule| rule.changes.is_empty() && !tests(rule).any(|it| matches!(it, Match::Unknown(..)));
    if rule.action != other.action || !is_plain(rule) || !is_plain(other) || tests(rule).count() != tests(other).count()
    {
        return None;
    }
    let mut differences = tests(rule).zip(tests(other)).enumerate().filter(|(_, (one, other))| one != other);
    let (at, (one, other)) = differences.next()?;
    (addresses(one)?.0 == addresses(other)?.0 && differences.next().is_none()).then_some(at)
}

fn tests(rule: &Rule) -> impl Iterator<Item = &Match> {
    rule.matches.iter().filter(|test| !matches!(test, Match::Comment(_)))
}

/// A test of one address or network. A set is as quick on its own.
fn addresses(test: &Match) -> Option<(Field, &Spans)> {
    match test {
        Match::In { field: field @ (Field::Source | Field::Destination), spans, negated: false }
            if spans.len() == 1 =>
        {
            Some((*field, spans))
        }
        _ => None,
    }
}

fn single_values(rule: &Rule) -> Option<(Field, &Spans)> {
    let named = |wanted: &[Field]| {
        rule.matches.iter().find_map(|test| match test {
            Match::In { field, spans, negated: false } if wanted.contains(field) => {
                let are_single = spans.len() <= MOST_VALUES && spans.iter().all(|(first, last)| first == last);
                are_single.then_some((if *field == Field::Multiport { Field::Port } else { *field }, spans))
            }
            _ => None,
        })
    };
    named(&[Field::Port, Field::Multiport]).or_else(|| named(&[Field::InLink, Field::OutLink]))
}
