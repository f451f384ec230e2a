//! Writes a decoded rule as its own tool prints it, but for counters and logging.

pub mod iptables;
pub mod nft;

use ipnet::IpNet;
use portdrift_model::Family;

use crate::{
    bytes,
    nat::rule::{Span, number_address},
};

const TCP_FLAGS: [(u32, &str); 6] = [(1, "FIN"), (2, "SYN"), (4, "RST"), (8, "PSH"), (16, "ACK"), (32, "URG")];
const STATES: [(u32, &str); 5] = [(1, "INVALID"), (8, "NEW"), (4, "RELATED"), (2, "ESTABLISHED"), (64, "UNTRACKED")];
const STATUSES: [(u32, &str); 6] =
    [(1, "EXPECTED"), (2, "SEEN_REPLY"), (4, "ASSURED"), (8, "CONFIRMED"), (16, "SNAT"), (32, "DNAT")];

fn bit_names(bits: u32, names: &[(u32, &str)]) -> String {
    names.iter().filter(|(bit, _)| bits & bit != 0).map(|(_, name)| *name).collect::<Vec<_>>().join(",")
}

fn range((first, last): Span, separator: &str) -> String {
    if first == last { first.to_string() } else { format!("{first}{separator}{last}") }
}

/// `None` for a range of addresses that is no prefix.
fn prefix((first, last): Span, family: Family) -> Option<IpNet> {
    let (free, bits) = (first ^ last, 8 * bytes::address_length(family) as u32);
    let is_prefix = free & free.wrapping_add(1) == 0 && first & free == 0;
    IpNet::new(number_address(first, family), bits.checked_sub(free.count_ones())? as u8).ok().filter(|_| is_prefix)
}

fn address_range((first, last): Span, family: Family) -> String {
    format!("{}-{}", number_address(first, family), number_address(last, family))
}

/// A name, with `wildcard` after one that is only a prefix.
fn link_name((first, last): Span, wildcard: &str) -> String {
    let name = bytes::text(&first.to_be_bytes());
    let is_prefix = last.to_be_bytes().get(name.len()).is_some_and(|&next| next != 0);
    if is_prefix { name + wildcard } else { name }
}

fn protocol_name((number, _): Span) -> String {
    match number {
        6 => "tcp".into(),
        17 => "udp".into(),
        132 => "sctp".into(),
        other => other.to_string(),
    }
}

fn route_type((kind, _): Span) -> String {
    let names =
        ["UNSPEC", "UNICAST", "LOCAL", "BROADCAST", "ANYCAST", "MULTICAST", "BLACKHOLE", "UNREACHABLE", "PROHIBIT"];
    usize::try_from(kind).ok().and_then(|at| names.get(at)).map_or_else(|| kind.to_string(), |name| (*name).into())
}
