//! Whether a packet passes a rule's matches, and for which of its clients.

use super::{clients::Clients, network::Network, packet::Packet};
use crate::{
    bytes::protocol_number,
    ipsets::{IpSets, Part},
    nat::{
        matching::{Outcome, Value, evaluate},
        rule::{Field, Match, Rule, Span, Uncertainty},
    },
};

const CLIENT_ADDRESS: &str = "the client's address";

pub enum Answer {
    No,
    Yes,
    /// Each of these may be the case, and the text says on what that depends.
    Either {
        doubt: Uncertainty,
        depends_on: String,
        passing: Clients,
        failing: Clients,
    },
}

/// One match's answer for a packet's clients.
enum Test {
    Is(bool),
    /// The clients that pass, and those that do not.
    Splits(Clients, Clients),
    Unknown(Uncertainty, String),
}

pub struct Matcher<'a> {
    pub network: &'a Network<'a>,
    pub ipsets: &'a mut IpSets,
    /// One client was named, so it may be a pod too.
    pub has_named_client: bool,
}

impl Matcher<'_> {
    /// With `names_only_pods`, no client from outside has an address that the rule names.
    pub fn answer(&mut self, rule: &Rule, packet: &Packet, names_only_pods: bool) -> Answer {
        let (mut doubts, mut passing, mut failing) = (Vec::new(), None, None);
        for test in &rule.matches {
            let clients = passing.as_ref().unwrap_or(&packet.clients);
            match self.test(test, packet, clients, names_only_pods) {
                Test::Is(true) => {}
                Test::Is(false) => return Answer::No,
                Test::Splits(inside, _) if inside.is_empty() => return Answer::No,
                Test::Splits(_, outside) if outside.is_empty() => {}
                Test::Splits(inside, outside) => {
                    doubts.push((Uncertainty::Client, CLIENT_ADDRESS.to_owned()));
                    (passing, failing) = (Some(inside), Some(outside));
                }
                Test::Unknown(doubt, what) => doubts.push((doubt, what)),
            }
        }
        // With a second doubt, any client may fail.
        let failing = failing.filter(|_| doubts.len() == 1);
        let Some((doubt, depends_on)) = doubts.into_iter().max() else { return Answer::Yes };
        let [passing, failing] = [passing, failing].map(|clients| clients.unwrap_or_else(|| packet.clients.clone()));
        Answer::Either { doubt, depends_on, passing, failing }
    }

    fn test(&mut self, test: &Match, packet: &Packet, clients: &Clients, names_only_pods: bool) -> Test {
        match evaluate(test, |field| packet.value(field, self.network)) {
            // It is no ordinary packet: it may be multicast, for one.
            _ if packet.is_discovery && matches!(test, Match::Ordinary(..) | Match::IpSet { .. }) => {
                Test::Unknown(Uncertainty::NotModelled, "the kind of ICMPv6 packet".to_owned())
            }
            Outcome::Is(answer) => Test::Is(answer),
            Outcome::Unknown(Uncertainty::LastChance, _) => Test::Is(true),
            Outcome::Unknown(doubt, what) => Test::Unknown(doubt, what.to_owned()),
            Outcome::InIpSet { index, parts, flags } => self.look_up(index, parts, flags, packet, clients),
            Outcome::ForClients { negated, .. } if names_only_pods && self.is_outside(packet) => Test::Is(negated),
            Outcome::ForClients { spans, negated } => {
                self.split(packet, clients, spans.overlapping(clients.hull()), negated)
            }
        }
    }

    fn is_outside(&self, packet: &Packet) -> bool {
        !self.has_named_client && !packet.is_from_node && packet.carried.is_none()
    }

    fn split(&self, packet: &Packet, clients: &Clients, spans: impl Iterator<Item = Span>, negated: bool) -> Test {
        let is_of_pods = |span: &Span| self.is_outside(packet) && self.network.is_pod_network(*span, packet.family());
        let (inside, outside) = clients.split(spans.filter(|span| !is_of_pods(span)));
        if negated { Test::Splits(outside, inside) } else { Test::Splits(inside, outside) }
    }

    fn look_up(&mut self, index: u16, parts: u8, flags: u8, packet: &Packet, clients: &Clients) -> Test {
        let (set, negated) = (self.ipsets.get(index), flags & 1 != 0);
        let value = |at: usize, part: Part| {
            let field = match (part, flags & 2 << at != 0) {
                (Part::Address, true) => Field::Source,
                (Part::Address, false) => Field::Destination,
                (Part::Port, true) => Field::SourcePort,
                (Part::Port, false) => Field::Port,
            };
            packet.value(field, self.network)
        };
        let values: Vec<_> = set.parts.iter().enumerate().map(|(at, part)| value(at, *part)).collect();
        let of_client = values.iter().position(|value| matches!(value, Value::ClientAddress));
        let unknown = |doubt| Test::Unknown(doubt, format!("the ipset {}", set.name));
        let Some(elements) = &set.elements else {
            let doubt = if of_client.is_some() { Uncertainty::Client } else { Uncertainty::NotModelled };
            return Test::Unknown(
                doubt,
                format!("the ipset {}, which is too large or of a type that is not read", set.name),
            );
        };
        if usize::from(parts) < values.len() || set.family.is_some_and(|family| family != packet.family()) {
            return Test::Is(negated);
        }
        let mut fitting = elements.iter().filter(|element| {
            let fits = |(value, span): (&Value, &Span)| match value {
                Value::Known(known) => (span.0..=span.1).contains(known),
                Value::ClientPort => false,
                _ => true,
            };
            element.protocol.is_none_or(|number| number == protocol_number(packet.protocol))
                && values.iter().zip(&element.parts).all(fits)
        });
        let open_parts = values.iter().filter(|value| !matches!(value, Value::Known(_))).count();
        match (open_parts, of_client) {
            (0, _) => Test::Is(fitting.next().is_some() != negated),
            (1, Some(at)) => self.split(packet, clients, fitting.map(|element| element.parts[at]), negated),
            _ if fitting.next().is_none() => Test::Is(negated),
            _ => unknown(Uncertainty::Client),
        }
    }
}
