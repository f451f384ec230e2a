//! Whether a packet passes one match. Each walk of the rules supplies only the values of its packet's fields.

use std::rc::Rc;

use super::rule::{Field, Match, Span, Spans, Uncertainty};

/// The ports that clients usually connect from.
const CLIENT_PORTS: Span = (32_768, 60_999);
/// A rule for so few of them is about a server that listens there.
const FEW_PORTS: u128 = 256;

/// What a field holds.
pub enum Value {
    Known(u128),
    /// One of these, and the text says which thing decides.
    OneOf(Rc<[u128]>, &'static str),
    /// The walk has a packet with each value, and sorts them itself.
    Every,
    ClientAddress,
    ClientPort,
    /// The packet has no such thing, so no test of it passes.
    Missing,
    Unknown(&'static str),
}

/// One match's answer.
pub enum Outcome<'m> {
    Is(bool),
    /// It passes the clients in these spans, or if negated the others.
    ForClients {
        spans: &'m Spans,
        negated: bool,
    },
    /// As in [`Match::IpSet`].
    InIpSet {
        index: u16,
        parts: u8,
        flags: u8,
    },
    /// The text says on what it depends.
    Unknown(Uncertainty, &'m str),
}

pub fn evaluate(test: &Match, value_of: impl Fn(Field) -> Value) -> Outcome<'_> {
    match test {
        Match::Fixed(answer) | Match::Ordinary(_, answer) => Outcome::Is(*answer),
        Match::Comment(_) => Outcome::Is(true),
        Match::Unknown(doubt, what) => Outcome::Unknown(*doubt, what),
        &Match::IpSet { index, parts, flags } => Outcome::InIpSet { index, parts, flags },
        &Match::Bits { field, mask, value, negated } => match value_of(field) {
            Value::Known(known) => Outcome::Is((known as u32 & mask == value) != negated),
            Value::Missing => Outcome::Is(false),
            Value::Unknown(what) => Outcome::Unknown(Uncertainty::NotModelled, what),
            _ => Outcome::Unknown(Uncertainty::NotModelled, "a mask that is not a prefix"),
        },
        Match::In { field, spans, negated } => lies_in(value_of(*field), spans, *negated),
    }
}

fn lies_in(value: Value, spans: &Spans, negated: bool) -> Outcome<'_> {
    let is_inside = match value {
        Value::Known(known) => spans.holds(known),
        Value::OneOf(values, what) => match values.iter().filter(|value| spans.holds(**value)).count() {
            0 => false,
            count if count == values.len() => true,
            _ => return Outcome::Unknown(Uncertainty::Client, what),
        },
        Value::ClientPort => match client_ports_in(spans) {
            ..=FEW_PORTS => false,
            count if count >= client_ports_in(&Spans::one(CLIENT_PORTS)) => true,
            _ => return Outcome::Unknown(Uncertainty::Client, "the client's port"),
        },
        Value::ClientAddress => return Outcome::ForClients { spans, negated },
        Value::Every => return Outcome::Is(true),
        Value::Missing => return Outcome::Is(false),
        Value::Unknown(what) => return Outcome::Unknown(Uncertainty::NotModelled, what),
    };
    Outcome::Is(is_inside != negated)
}

fn client_ports_in(spans: &Spans) -> u128 {
    let overlap = |(first, last): Span| (last.min(CLIENT_PORTS.1) + 1).saturating_sub(first.max(CLIENT_PORTS.0));
    spans.iter().map(overlap).sum()
}
