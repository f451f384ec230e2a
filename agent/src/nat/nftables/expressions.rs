//! Runs a rule's expressions without a packet, to learn what it tests and does (`linux/netfilter/nf_tables.h`).
//!
//! Each expression's attributes are numbered from 1, in the order that the comment on its function gives.

use std::{io, rc::Rc};

use portdrift_model::Family;

use super::{
    registers::{Registers, Value, host_order},
    sets::{self, Data, Element},
    values,
};
use crate::{
    bytes::{self, Fields},
    nat::{
        rule::{Action, Change, Doubt, Field, Match, Rule},
        xtables::Extension,
    },
    netlink::Attributes,
};

const NFTA_RULE_HANDLE: u16 = 3;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_RULE_USERDATA: u16 = 7;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
/// Each lookup multiplies a rule by its set's size, and the kernel allows a rule 128 expressions.
const MAX_VARIANTS: usize = 1_000_000;
const MAX_LOOKUPS: usize = 128;

/// Gives the elements of the set with a name, or `None` if there are too many.
pub type Sets<'a> = &'a mut dyn FnMut(&str) -> io::Result<Option<Rc<[Element]>>>;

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

/// A rule as far as it has been run.
#[derive(Clone)]
struct State {
    family: Family,
    registers: Registers,
    rule: Rule,
    lookups: usize,
    tests_before_change: Option<usize>,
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
        let Some(elements) = (self.sets)(&name)? else {
            let is_of_clients = matches!(state.registers.load(key), Value::Field { field: Field::Source, .. });
            let doubt = if is_of_clients { Doubt::Client } else { Doubt::NotModelled };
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
                state.rule.sets.extend((!name.starts_with("__")).then_some((state.rule.matches.len(), name.clone())));
                state.rule.matches.push(test);
                return self.run(state, rest);
            }
        }
        let picks_one = result.is_some() && matches!(state.registers.load(key), Value::Unknown(Doubt::Chance, _));
        for (at, element) in elements.iter().enumerate() {
            let mut variant = state.clone();
            variant.rule.is_element = true;
            // What chance gives to no earlier element, it gives to the last.
            if !picks_one || at + 1 < elements.len() {
                variant.rule.matches.extend(conditions(&state, element));
            }
            variant.rule.matches.extend(element.comment.clone().map(Match::Comment));
            if let Some((register, data)) = result.zip(element.data.clone()) {
                // nft names the maps that are written inside a rule `__map0` and so on.
                variant.rule.map = Some(name.clone()).filter(|name| !name.starts_with("__"));
                variant.store(register, data);
            }
            self.run(variant, rest)?;
        }
        Ok(())
    }
}

/// One match for a set whose elements each test the same one thing.
fn join(mut elements: impl Iterator<Item = Vec<Match>>, negated: bool) -> Option<Match> {
    let joined = elements.try_fold(Match::Fixed(false), |joined, matches| {
        let [next] = <[Match; 1]>::try_from(matches).ok()?;
        match (joined, next) {
            (Match::Fixed(false), only) | (only, Match::Fixed(false)) => Some(only),
            (Match::In { field, mut spans, negated }, Match::In { spans: more, .. }) => {
                spans.extend(more);
                Some(Match::In { field, spans, negated })
            }
            (joined, next) => (joined == next).then_some(joined),
        }
    })?;
    Some(match joined {
        Match::Bits { field, mask, value, .. } => Match::Bits { field, mask, value, negated },
        Match::In { field, spans, .. } => Match::In { field, spans, negated },
        Match::Fixed(answer) => Match::Fixed(answer != negated),
        unknown => unknown,
    })
}

impl State {
    /// `None` if the expression is not understood.
    fn apply(&mut self, name: &[u8], arguments: Attributes) -> Option<()> {
        match name {
            b"counter" | b"log" | b"last" | b"dup" | b"flow_offload" => {}
            b"notrack" => self.change(Change::NoTrack("notrack")),
            b"limit" | b"quota" | b"connlimit" => self.rule.matches.push(rate_limit()),
            b"dynset" => self.rule.matches.extend(is_meter(arguments).then(rate_limit)),
            // Quotas and limits on connections or on a rate. The other objects only count or label.
            b"objref" => self.rule.matches.extend(matches!(arguments.be32(1), Some(2 | 4 | 5)).then(rate_limit)),
            // Without a destination register these write to the packet or its marks.
            b"meta" if arguments.get(1).is_none() => {
                self.set_mark((arguments.be32(2)? == values::META_MARK).then_some(Field::Mark), arguments.be32(3)?);
            }
            b"ct" if arguments.get(1).is_none() => {
                let mark = (arguments.be32(2)? == values::CT_MARK).then_some(Field::ConnectionMark);
                self.set_mark(mark, arguments.be32(4)?);
            }
            b"payload" if arguments.get(1).is_none() => {
                if values::holds_address_or_port(arguments, self.family)? {
                    self.rule.action = Action::Opaque("a header rewrite".into());
                }
            }
            b"payload" => self.registers.store(arguments.be32(1)?, values::payload(arguments, self.family)?)?,
            b"meta" => self.registers.store(arguments.be32(1)?, values::meta(arguments.be32(2)?, self.family))?,
            b"ct" => self.registers.store(arguments.be32(1)?, values::connection(arguments, self.family)?)?,
            b"fib" => self.registers.store(arguments.be32(1)?, values::route(arguments)?)?,
            b"numgen" => self.registers.store(arguments.be32(1)?, Value::Unknown(Doubt::Chance, "chance"))?,
            b"immediate" => self.store(arguments.be32(1)?, sets::data(arguments, 2)?),
            b"bitwise" => self.bitwise(arguments)?,
            b"cmp" => self.compare(arguments)?,
            b"range" => self.range(arguments)?,
            b"match" => self.rule.matches.extend(extension(arguments)?.to_matches(self.family)),
            b"target" => {
                let target = extension(arguments)?;
                self.rule.changes.extend(target.to_change());
                self.rule.action = target.to_action(self.family);
            }
            // Type, family, and the registers of the lowest address, the highest, and the lowest port.
            b"nat" if self.is_other_family(arguments.be32(2)) => {}
            b"nat" => self.translate(arguments.be32(3), arguments.be32(5)),
            b"redir" => self.translate(None, arguments.be32(1)),
            b"reject" => self.rule.action = Action::Reject(rejection(arguments)),
            b"queue" | b"tproxy" | b"synproxy" | b"fwd" => self.rule.action = Action::Opaque(bytes::text(name)),
            _ => return None,
        }
        Some(())
    }

    /// An expression that is not understood may have ended the rule, or written to any register.
    fn give_up(&mut self, what: String) {
        self.rule.matches.push(Match::unknown(what));
        self.registers = Registers::default();
    }

    fn store(&mut self, register: u32, data: Data) {
        match data {
            Data::Verdict(action) => self.rule.action = action,
            Data::Value(bytes) => drop(self.registers.store(register, Value::Known(bytes))),
        }
    }

    /// Sets a mark to what `register` holds. Nothing else that can be set decides a packet's way.
    fn set_mark(&mut self, mark: Option<Field>, register: u32) {
        let Some(field) = mark else { return };
        self.change(match self.registers.load(register) {
            Value::Known(bytes) => Change::Mark { field, keep: 0, take: 0, xor: host_order(&bytes) },
            Value::Bits { field: from, mask, xor, .. } if from == field => {
                Change::Mark { field, keep: mask, take: 0, xor }
            }
            Value::Bits { field: Field::Mark | Field::ConnectionMark, mask, xor, .. } => {
                Change::Mark { field, keep: 0, take: mask, xor }
            }
            _ => Change::UnknownMark(field),
        });
    }

    fn change(&mut self, change: Change) {
        self.tests_before_change.get_or_insert(self.rule.matches.len());
        self.rule.changes.push(change);
    }

    /// Source register, destination register, length, mask, xor. Shifts have no mask.
    fn bitwise(&mut self, arguments: Attributes) -> Option<()> {
        let value =
            self.registers.load(arguments.be32(1)?).bitwise(sets::value(arguments, 4)?, sets::value(arguments, 5)?);
        self.registers.store(arguments.be32(2)?, value)
    }

    /// Register, operator (`==`, `!=`, `<`, `<=`, `>`, `>=`), value.
    fn compare(&mut self, arguments: Attributes) -> Option<()> {
        let value = sets::value(arguments, 3)?;
        let (lowest, highest) = (vec![0; value.len()], vec![u8::MAX; value.len()]);
        let (first, last, negated) = match arguments.be32(2)? {
            operator @ (0 | 1) => (value, value, operator == 1),
            operator @ (2 | 5) => (value, &highest[..], operator == 2),
            operator @ (3 | 4) => (&lowest[..], value, operator == 4),
            _ => return None,
        };
        self.rule.matches.push(self.registers.load(arguments.be32(1)?).between(first, last, negated, self.family));
        Some(())
    }

    /// Register, operator (inside, outside), first, last.
    fn range(&mut self, arguments: Attributes) -> Option<()> {
        let (first, last, negated) = (sets::value(arguments, 3)?, sets::value(arguments, 4)?, arguments.be32(2)? != 0);
        self.rule.matches.push(self.registers.load(arguments.be32(1)?).between(first, last, negated, self.family));
        Some(())
    }

    /// In an `inet` table, the kernel skips `dnat ip` for an IPv6 packet, though the rule has no test for that.
    fn is_other_family(&self, number: Option<u32>) -> bool {
        number.and_then(|number| bytes::family_of(number.try_into().ok()?)).is_some_and(|family| family != self.family)
    }

    fn translate(&mut self, address: Option<u32>, port: Option<u32>) {
        let known = |register| if let Value::Known(bytes) = self.registers.load(register) { bytes } else { Vec::new() };
        let address = address.map(|register| known(register).address_at(0, self.family));
        let port = port.map(|register| known(register).be16_at(0));
        self.rule.action = match (address, port) {
            (Some(None), _) | (_, Some(None)) => Action::Opaque("a translation to a computed address".into()),
            _ => Action::Translate { address: address.flatten(), port: port.flatten() },
        };
    }
}

fn rate_limit() -> Match {
    Match::Unknown(Doubt::Rate, "a rate limit".into())
}

/// Whether a set's update can end the rule: it has a limit for each element, in attribute 7 or 10.
fn is_meter(arguments: Attributes) -> bool {
    let several = arguments.nested(10).map(|(_, expression)| Attributes(expression));
    let mut names = several.chain([arguments.nested(7)]).filter_map(|expression| expression.text(NFTA_EXPR_NAME));
    names.any(|name| !matches!(name.as_str(), "counter" | "last"))
}

/// Type, ICMP code.
fn rejection(arguments: Attributes) -> &'static str {
    match (arguments.be32(1), arguments.get(2)) {
        (Some(1), _) => "reject with tcp reset",
        (Some(2), Some([3])) => "reject with icmpx admin-prohibited",
        (Some(2), Some([2])) => "reject with icmpx host-unreachable",
        _ => "reject",
    }
}

/// Name, revision, the iptables struct.
fn extension(arguments: Attributes<'_>) -> Option<Extension<'_>> {
    let (name, revision) = (bytes::until_nul(arguments.get(1)?), arguments.be32(2)?.try_into().ok()?);
    Some(Extension { name, revision, data: arguments.get(3)? })
}
