//! The simulated packet that is sent through the rules, and whether it passes a match.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    rc::Rc,
};

use portdrift_model::{Family, Hook};

use super::{
    matching::{Outcome, Value, evaluate},
    rule::{self, Field, Match, RTN_LOCAL, RTN_UNICAST, STATE_NEW, Span, Spans, TCP_SYN, link_number},
};
use crate::links::Links;

/// What the walk needs to know of the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    addresses: Vec<IpAddr>,
    /// The names of the links that clients may come in by.
    uplinks: Rc<[u128]>,
}

impl Node {
    pub fn new(links: &Links) -> Self {
        let mut addresses: Vec<_> = links.addresses().iter().map(|(_, held)| held.addr()).collect();
        addresses.sort();
        addresses.dedup();
        Self { addresses, uplinks: links.uplinks().map(|link| link_number(&link.name)).collect() }
    }

    /// The wildcard, which stands for an address that no rule names, and the node's addresses but for loopback.
    pub fn destinations(&self, family: Family) -> impl Iterator<Item = IpAddr> + '_ {
        let own =
            self.addresses.iter().filter(move |&&address| Family::of(address) == family && !address.is_loopback());
        [family.wildcard()].into_iter().chain(own.copied())
    }
}

pub fn loopback(family: Family) -> IpAddr {
    match family {
        Family::IPv4 => Ipv4Addr::LOCALHOST.into(),
        Family::IPv6 => Ipv6Addr::LOCALHOST.into(),
    }
}

/// The first packet of a connection to a local address.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub node: &'a Node,
    pub hook: Hook,
    pub destination: IpAddr,
}

impl Packet<'_> {
    /// Whether the packet passes `test`, its port aside. `Err` names what that depends on.
    pub fn passes<'m>(&self, test: &'m Match) -> Result<bool, &'m str> {
        match evaluate(test, |field| self.value(field)) {
            Outcome::Is(answer) => Ok(answer),
            Outcome::ForClients { spans, negated } => {
                Ok(holds_clients(spans, Family::of(self.destination)).ok_or("the client's address")? != negated)
            }
            Outcome::InIpSet { .. } => Err("an ipset"),
            Outcome::Unknown(_, what) => Err(what),
        }
    }

    fn value(&self, field: Field) -> Value {
        Value::Known(match (field, self.hook) {
            (Field::Protocol | Field::Port | Field::Multiport, _) => return Value::Every,
            (Field::Source, Hook::Prerouting) => return Value::ClientAddress,
            (Field::InLink, Hook::Prerouting) => {
                return Value::OneOf(self.node.uplinks.clone(), "the link that the client comes in by");
            }
            (Field::Source, Hook::Output) if self.destination.is_loopback() => {
                rule::address_number(loopback(Family::of(self.destination)))
            }
            (Field::Destination, _) | (Field::Source, Hook::Output) => rule::address_number(self.destination),
            (Field::SourceType, Hook::Output) => RTN_LOCAL.into(),
            (Field::SourceType, Hook::Prerouting) => RTN_UNICAST.into(),
            (Field::OutLink, Hook::Output) => link_number("lo"),
            (Field::InLink, Hook::Output) | (Field::OutLink, Hook::Prerouting) => link_number(""),
            _ => return known(field).map_or_else(Value::Unknown, |known| Value::Known(known.into())),
        })
    }
}

/// The value that `field` has in the first packet of every connection to a local address.
fn known(field: Field) -> Result<u32, &'static str> {
    match field {
        Field::DestinationType => Ok(RTN_LOCAL.into()),
        Field::State | Field::ConntrackState | Field::StateAlias => Ok(STATE_NEW),
        Field::TcpFlags => Ok(TCP_SYN),
        Field::Bridged => Ok(0),
        Field::SourcePort => Err("the client's port"),
        Field::Mark => Err("the packet's mark"),
        Field::InLinkIndex | Field::OutLinkIndex => Err("a link's index"),
        _ => Err("the tracked connection"),
    }
}

/// Whether `spans` hold every client from outside or none. `None` if they may hold some.
fn holds_clients(spans: &Spans, family: Family) -> Option<bool> {
    let (everyone, loopback) = match family {
        Family::IPv4 => ((0, u32::MAX.into()), 0x7f00_0000..=0x7fff_ffff),
        Family::IPv6 => ((0, u128::MAX), 1..=1),
    };
    let is_loopback = |(first, last): Span| loopback.contains(&first) && loopback.contains(&last);
    if spans.overlapping((0, 0)).any(|span| span == everyone) {
        Some(true)
    } else {
        spans.iter().all(is_loopback).then_some(false)
    }
}
