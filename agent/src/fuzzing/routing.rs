//! The entries for the netlink messages that tell a packet's way, and for ipsets.

use portdrift_model::Family;

use crate::{
    ipsets::{self, IpSet},
    links::Links,
    path::{
        policy_rules::{Lookup, decode_rule},
        route_table, routes,
        wire::{ipsec, queues, reader},
    },
};

/// A route: as an answer, as an entry of the table, and as one that refuses packets.
pub fn route(bytes: &[u8]) -> bool {
    routes::decode_route(bytes).is_some()
        & route_table::decode(bytes, &Links::default()).is_some()
        & routes::decode_refusing_route(bytes).is_some()
}

/// A policy rule, which is then printed and applied.
pub fn policy_rule(bytes: &[u8]) -> bool {
    let Some(rule) = decode_rule(bytes) else { return false };
    rule.refuses(Lookup::toward((Family::IPv4.wildcard(), 80).into()), None);
    !rule.text().is_empty()
}

/// A neighbour or an FDB entry.
pub fn neighbour(bytes: &[u8]) -> bool {
    reader::decode_neighbour(bytes).is_some() & reader::decode_forwarding(bytes).is_some()
}

/// A tc queue.
pub fn queue(bytes: &[u8]) -> bool {
    queues::decode(bytes).is_some()
}

/// An IPsec policy.
pub fn ipsec_policy(bytes: &[u8]) -> bool {
    ipsec::decode(bytes).is_some_and(|policy| !policy.describe().is_empty())
}

/// The list of an ipset, from which the exceptions are then cut out.
pub fn ipset(bytes: &[u8]) -> bool {
    let (mut set, mut elements) = (IpSet { name: "s".into(), family: None, parts: vec![], elements: None }, vec![]);
    ipsets::decode(bytes, &mut set, &mut elements)
        .and_then(|()| ipsets::without_exceptions(elements, 1000))
        .is_some_and(|elements| !elements.is_empty())
}
