//! Runs a rule's expressions without a packet, to learn what it tests and does (`linux/netfilter/nf_tables.h`).

use std::{hash::Hasher, io};

use portdrift_model::Family;

use super::{
    effects::{NFTA_EXPR_NAME, State},
    registers::Value,
    sets::{self, Element, Form, Set},
};
use crate::{
    bytes::{self, Fields},
    nat::rule::{Action, Field, Match, Rule, Spans, Uncertainty},
    netlink::Attributes,
};

const NFTA_RULE_HANDLE: u16 = 3;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_RULE_USERDATA: u16 = 7;
const NFTA_EXPR_DATA: u16 = 2;
/// Each lookup multiplies a rule by its set's size, and the kernel allows a rule 128 expressions.
const MAX_VARIANTS: usize = 1_000_000;
const MAX_LOOKUPS: usize = 128;

/// Gives the set with a name.
pub type Sets<'a> = &'a mut dyn FnMut(&str, Form) -> io::Result<Set>;

/// Hashes the rule in `message`, without what packets change.
pub fn digest(message: &[u8], hasher: &mut impl Hasher) {
    for (kind, value) in Attributes::after(4, message) {
        match kind {
            NFTA_RULE_HANDLE | NFTA_RULE_USERDATA => hasher.write(value),
            NFTA_RULE_EXPRESSIONS => {
                for (_, expression) in Attributes(value) {
                    let name = Attributes(expression).get(NFTA_EXPR_NAME).unwrap_or_default();
                    hasher.write(if matches!(name, b"counter\0" | b"last\0" | b"quota\0") { name } else { expression });
                }
            }
            _ => {}
        }
    }
}

/// Decodes the rule in `message` for packets of `family`. A lookup gives one rule for each element.
pub fn decode(message: &[u8], family: Family, sets: Sets, each: &mut dyn FnMut(Rule)) -> io::Result<()> {
    let attributes = Attributes::after(4, message);
    let handle = attributes.get(NFTA_RULE_HANDLE).and_then(|handle| handle.array_at(0)).map(u64::from_be_bytes);
    let comment = attributes.get(NFTA_RULE_USERDATA).and_then(sets::comment);
    let mut finish = |mut rule: Rule| {
        rule.matches.extend(comment.clone().map(Match::Comment));
        each(Rule { handle, ..rule });
    };
    let (registers, rule) = Default::default();
    let state = State { family, registers, rule, lookups: 0, tests_before_change: None };
    Decoder { sets, finish: &mut finish, variants: 0 }.run(state, attributes.nested(NFTA_RULE_EXPRESSIONS))
}

struct Decoder<'a> {
    sets: Sets<'a>,
    finish: &'a mut dyn FnMut(Rule),
    variants: usize,
}

impl Decoder<'_> {
    fn run(&mut self, mut state: State, mut expressions: Attributes) -> io::Result<()> {
        while state.rule.action == Action::Continue
            && let Some((_, expression)) = expressions.next()
        {
            let name = bytes::until_nul(Attributes(expression).get(NFTA_EXPR_NAME).unwrap_or_default());
            let arguments = Attributes(expression).nested(NFTA_EXPR_DATA);
            if name == b"lookup" {
                return self.look_up(state, arguments, expressions);
            }
            if state.apply(name, arguments).is_none() {
                state.give_up(format!("the expression {}", bytes::text(name)));
            }
        }
        // Such a change is made whether or not the rest matches, which a `Rule` cannot say.
        if state.tests_before_change.is_some_and(|before| before < state.rule.matches.len()) {
            state.rule.matches.push(Match::unknown("a test after a change to the packet"));
        }
        (self.finish)(state.rule);
        Ok(())
    }

    /// Set, source register, destination register, set id, flags.
    fn look_up(&mut self, mut state: State, arguments: Attributes, rest: Attributes) -> io::Result<()> {
        let (name, key) = (arguments.text(1).unwrap_or_default(), arguments.be32(2).unwrap_or(0));
        let (result, negated) = (arguments.be32(3), arguments.be32(5).unwrap_or(0) & 1 != 0);
        // Such as a rule for IPv4 in a table for both families.
        if state.rule.matches.contains(&Match::Fixed(false)) {
            (self.finish)(state.rule);
            return Ok(());
        }
        let address = whole_address(&state.registers.load(key), state.family).filter(|_| result.is_none());
        if let Some(field) = address
            && let Set::Addresses(spans) = (self.sets)(&name, Form::Addresses(bytes::address_length(state.family)))?
        {
            let test = if spans.len() == 0 { Match::Fixed(negated) } else { Match::In { field, spans, negated } };
            add_test_of_set(&mut state.rule, &name, test);
            return self.run(state, rest);
        }
        let Set::Elements(elements) = (self.sets)(&name, Form::Elements)? else {
            let is_of_clients = matches!(state.registers.load(key), Value::Field { field: Field::Source, .. });
            let doubt = if is_of_clients { Uncertainty::Client } else { Uncertainty::NotModelled };
            state.rule.matches.push(Match::Unknown(doubt, format!("the set {name}, which is too large to read")));
            if result.is_some() {
                state.rule.action = Action::Opaque(format!("the map {name}"));
            }
            return self.run(state, rest);
        };
        state.lookups += 1;
        self.variants += elements.len() + 1;
        if self.variants > MAX_VARIANTS || state.lookups > MAX_LOOKUPS {
            return Err(io::Error::other("a rule combines too many set elements to follow"));
        }
        let conditions = |state: &State, element: &Element| {
            let last = element.last.as_ref().unwrap_or(&element.first);
            let matches = state.registers.match_key(key, &element.first, last, state.family);
            matches
                .filter(|matches| !matches.is_empty())
                .unwrap_or_else(|| vec![Match::unknown(format!("the set {name}"))])
        };
        if result.is_none() {
            let joined = join(elements.iter().map(|element| conditions(&state, element)), negated);
            if let Some(test) = joined.or_else(|| negated.then(|| Match::unknown(format!("the set {name}")))) {
                add_test_of_set(&mut state.rule, &name, test);
                return self.run(state, rest);
            }
        }
        let picks_one = result.is_some() && matches!(state.registers.load(key), Value::Unknown(Uncertainty::Chance, _));
        for (at, element) in elements.iter().enumerate() {
            let mut variant = state.clone();
            variant.rule.is_element = true;
            variant.rule.matches.extend(match picks_one && at + 1 == elements.len() {
                true => vec![Match::Unknown(Uncertainty::LastChance, "chance".into())],
                false => conditions(&state, element),
            });
            variant.rule.matches.extend(element.comment.clone().map(Match::Comment));
            if let Some((register, data)) = result.zip(element.data.clone()) {
                // nft names the maps that are written inside a rule `__map0` and so on.
                variant.rule.map = (!name.starts_with("__")).then(|| name.as_str().into());
                variant.store(register, data);
            }
            self.run(variant, rest)?;
        }
        Ok(())
    }
}

/// The address that `value` is, if it is all of one.
fn whole_address(value: &Value, family: Family) -> Option<Field> {
    let Value::Field { field, mask } = value else { return None };
    let is_address =
        matches!(field, Field::Source | Field::Destination | Field::OriginalSource | Field::OriginalDestination);
    let is_whole = mask.len() == bytes::address_length(family) && mask.iter().all(|byte| *byte == u8::MAX);
    (is_address && is_whole).then_some(*field)
}

/// nft names the sets that are written inside a rule `__set0` and so on.
fn add_test_of_set(rule: &mut Rule, name: &str, test: Match) {
    if !name.starts_with("__") {
        rule.sets = [&rule.sets[..], &[(rule.matches.len(), name.to_owned())]].concat().into();
    }
    rule.matches.push(test);
}

/// One match for a set whose elements each test the same one thing.
fn join(mut elements: impl Iterator<Item = Vec<Match>>, negated: bool) -> Option<Match> {
    let mut all_spans = Vec::new();
    let joined = elements.try_fold(Match::Fixed(false), |joined, matches| {
        let [next] = <[Match; 1]>::try_from(matches).ok()?;
        if let Match::In { spans, .. } = &next {
            all_spans.extend(spans.iter());
        }
        match (joined, next) {
            (Match::Fixed(false), only) | (only, Match::Fixed(false)) => Some(only),
            (joined @ Match::In { .. }, Match::In { .. }) => Some(joined),
            (joined, next) => (joined == next).then_some(joined),
        }
    })?;
    Some(match joined {
        Match::Bits { field, mask, value, .. } => Match::Bits { field, mask, value, negated },
        Match::In { field, .. } => Match::In { field, spans: Spans::from_iter(all_spans), negated },
        Match::Fixed(answer) => Match::Fixed(answer != negated),
        unknown => unknown,
    })
}
