//! The simulated packet that is sent through the rules, and whether it passes a match.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use portdrift_model::{Family, Hook};

use super::rule::{self, Field, Match, RTN_LOCAL, RTN_UNICAST, STATE_NEW, Span, TCP_SYN, link_number};
use crate::links::Links;

/// What the walk needs to know of the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    addresses: Vec<IpAddr>,
    /// The names of the links that clients may come in by.
    uplinks: Vec<u128>,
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
        let (field, spans, negated) = match test {
            Match::In { field, spans, negated } => (*field, spans, *negated),
            Match::Bits { field, mask, value, negated } => return Ok((known(*field)? & mask == *value) != *negated),
            Match::Fixed(answer) | Match::Ordinary(_, answer) => return Ok(*answer),
            Match::Comment(_) => return Ok(true),
            Match::IpSet { .. } => return Err("an ipset"),
            Match::Unknown(_, what) => return Err(what),
        };
        let has = |value: u128| spans.iter().any(|&(first, last)| (first..=last).contains(&value));
        let family = Family::of(self.destination);
        let inside = match (field, self.hook) {
            (Field::Protocol | Field::Port | Field::Multiport, _) => return Ok(true),
            (Field::Source, Hook::Output) if self.destination.is_loopback() => {
                has(rule::address_number(loopback(family)))
            }
            (Field::Destination, _) | (Field::Source, Hook::Output) => has(rule::address_number(self.destination)),
            (Field::Source, Hook::Prerouting) => holds_clients(spans, family).ok_or("the client's address")?,
            (Field::SourceType, Hook::Output) => has(RTN_LOCAL.into()),
            (Field::SourceType, Hook::Prerouting) => has(RTN_UNICAST.into()),
            (Field::OutLink, Hook::Output) => has(link_number("lo")),
            (Field::InLink, Hook::Output) | (Field::OutLink, Hook::Prerouting) => has(link_number("")),
            (Field::InLink, Hook::Prerouting) => match self.node.uplinks.iter().filter(|&&name| has(name)).count() {
                0 => false,
                count if count == self.node.uplinks.len() => true,
                _ => return Err("the link that the client comes in by"),
            },
            _ => has(known(field)?.into()),
        };
        Ok(inside != negated)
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
fn holds_clients(spans: &[Span], family: Family) -> Option<bool> {
    let (everyone, loopback) = match family {
        Family::IPv4 => ((0, u32::MAX.into()), 0x7f00_0000..=0x7fff_ffff),
        Family::IPv6 => ((0, u128::MAX), 1..=1),
    };
    let is_loopback = |(first, last): &Span| loopback.contains(first) && loopback.contains(last);
    if spans.contains(&everyone) { Some(true) } else { spans.iter().all(is_loopback).then_some(false) }
}
