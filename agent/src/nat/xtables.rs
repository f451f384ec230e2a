//! Decodes iptables' matches and targets (`linux/netfilter/xt_*.h`). Both back ends store the same structs.

use portdrift_model::Family;

use super::rule::{Action, Field, Match, RTN_LOCAL, STATE_NEW, Span, TCP_SYN, number};
use crate::bytes::{self, Fields};

/// Targets that let the packet go on to the next rule.
const PASSIVE_TARGETS: [&str; 14] = [
    "AUDIT",
    "CLASSIFY",
    "CONNMARK",
    "CONNSECMARK",
    "HMARK",
    "IDLETIMER",
    "LED",
    "LOG",
    "MARK",
    "NFLOG",
    "RATEEST",
    "SET",
    "TEE",
    "TRACE",
];
const NAT_MAPS_ADDRESS: u32 = 1;
const NAT_MAPS_PORT: u32 = 2;

/// A match or target, as the kernel stores it.
#[derive(Clone, Copy)]
pub struct Extension<'a> {
    pub name: &'a [u8],
    pub revision: u8,
    pub data: &'a [u8],
}

impl Extension<'_> {
    pub fn to_matches(self, family: Family) -> Vec<Match> {
        let data = self.data;
        let matches = match (self.name, self.revision) {
            (b"comment", _) => Some(vec![Match::Comment(bytes::text(data))]),
            (b"tcp", _) => tcp(data),
            (b"udp", _) => data.u8_at(8).and_then(|inverted| ports(data, inverted)),
            (b"sctp", _) => sctp(data),
            (b"multiport", 1) => multiport(data),
            (b"addrtype", _) => address_type(data, self.revision),
            (b"iprange", 1) => address_range(data, family),
            (b"state", _) => data.u32_at(0).map(|states| vec![Match::Fixed(states & STATE_NEW != 0)]),
            (b"conntrack", 2 | 3) => connection_state(data),
            (b"nfacct", _) => Some(vec![Match::Fixed(true)]),
            (b"set", _) => Some(vec![Match::IpSet]),
            _ => None,
        };
        matches.unwrap_or_else(|| vec![Match::Unknown(format!("-m {}", bytes::text(self.name)))])
    }

    pub fn to_action(self, family: Family) -> Action {
        let name = bytes::text(self.name);
        let action = match name.as_str() {
            "DNAT" | "REDIRECT" => self.translation(family),
            passive if PASSIVE_TARGETS.contains(&passive) => Some(Action::Continue),
            _ => None,
        };
        action.unwrap_or_else(|| Action::Opaque(format!("-j {name}")))
    }

    /// `nf_nat_ipv4_multi_range_compat` in IPv4's revision 0, otherwise `nf_nat_range`.
    fn translation(self, family: Family) -> Option<Action> {
        let (flags_at, address_at, port_at) =
            if self.revision == 0 && family == Family::IPv4 { (4, 8, 16) } else { (0, 4, 36) };
        let flags = self.data.u32_at(flags_at)?;
        Some(Action::Translate {
            address: Some(self.data.address_at(address_at, family)?).filter(|_| flags & NAT_MAPS_ADDRESS != 0),
            port: Some(self.data.be16_at(port_at)?).filter(|_| flags & NAT_MAPS_PORT != 0),
        })
    }
}

/// The source and destination port ranges that `xt_tcp` and `xt_udp` begin with.
fn ports(data: &[u8], inverted: u8) -> Option<Vec<Match>> {
    let mut matches = vec![Match::between(Field::Port, data.u16_at(4)?, data.u16_at(6)?, inverted & 2 != 0)];
    if (data.u16_at(0)?, data.u16_at(2)?) != (0, u16::MAX) || inverted & 1 != 0 {
        matches.push(source_port());
    }
    Some(matches)
}

fn source_port() -> Match {
    Match::Unknown("the client's port".into())
}

fn tcp(data: &[u8]) -> Option<Vec<Match>> {
    let [option, flag_mask, flags, inverted] = data.array_at(8)?;
    let mut matches = ports(data, inverted)?;
    if flag_mask != 0 {
        matches.push(Match::Fixed((TCP_SYN & flag_mask == flags) != (inverted & 4 != 0)));
    }
    if option != 0 {
        matches.push(Match::Unknown("a TCP option".into()));
    }
    Some(matches)
}

fn sctp(data: &[u8]) -> Option<Vec<Match>> {
    const DESTINATION_PORTS: u32 = 2;
    let (tested, inverted) = (data.u32_at(284)?, data.u32_at(288)?);
    let mut matches = Vec::new();
    if tested & DESTINATION_PORTS != 0 {
        matches.push(Match::between(Field::Port, data.u16_at(0)?, data.u16_at(2)?, inverted & DESTINATION_PORTS != 0));
    }
    if tested & !DESTINATION_PORTS != 0 {
        matches.push(Match::Unknown("the client's port or SCTP chunks".into()));
    }
    Some(matches)
}

fn multiport(data: &[u8]) -> Option<Vec<Match>> {
    const DESTINATION: u8 = 1;
    let [direction, count] = data.array_at(0)?;
    if direction != DESTINATION {
        return Some(vec![source_port()]);
    }
    let (mut spans, mut slots) = (Vec::<Span>::new(), 0..usize::from(count.min(15)));
    while let Some(slot) = slots.next() {
        let last_slot = if data.u8_at(32 + slot)? == 0 { slot } else { slots.next()? };
        spans.push((data.u16_at(2 + 2 * slot)?.into(), data.u16_at(2 + 2 * last_slot)?.into()));
    }
    Some(vec![Match::In { field: Field::Multiport, spans, negated: data.u8_at(47)? != 0 }])
}

fn address_type(data: &[u8], revision: u8) -> Option<Vec<Match>> {
    let (source_types, destination_types, flags) = (data.u16_at(0)?, data.u16_at(2)?, data.u32_at(4)?);
    let (not_source, not_destination) = match revision {
        0 => (flags != 0, data.u32_at(8)? != 0),
        // The other flags limit the test to one link.
        _ if flags & !3 != 0 => return None,
        _ => (flags & 1 != 0, flags & 2 != 0),
    };
    let is_local = destination_types & 1 << RTN_LOCAL != 0;
    let mut matches = vec![Match::Fixed(destination_types == 0 || is_local != not_destination)];
    if source_types != 0 {
        let spans = (0..16).filter(|kind| source_types & 1 << kind != 0).map(|kind| (kind, kind)).collect();
        matches.push(Match::In { field: Field::SourceType, spans, negated: not_source });
    }
    Some(matches)
}

fn address_range(data: &[u8], family: Family) -> Option<Vec<Match>> {
    let flags = data.u8_at(64)?;
    let bound = |offset| data.slice_at(offset, bytes::address_length(family)).map(number);
    [(Field::Source, 0, 1), (Field::Destination, 32, 2)]
        .into_iter()
        .filter(|(.., bit)| flags & bit != 0)
        .map(|(field, at, bit)| Some(Match::between(field, bound(at)?, bound(at + 16)?, flags & bit << 4 != 0)))
        .collect()
}

fn connection_state(data: &[u8]) -> Option<Vec<Match>> {
    const STATE: u16 = 1;
    const SPELT_AS_STATE: u16 = 1 << 13;
    let (tested, inverted, states) = (data.u16_at(146)?, data.u16_at(148)?, u32::from(data.u16_at(150)?));
    (tested & !SPELT_AS_STATE == STATE)
        .then(|| vec![Match::Fixed((states & STATE_NEW != 0) != (inverted & STATE != 0))])
}
