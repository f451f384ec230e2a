//! Decodes the structs of iptables' matches (`linux/netfilter/xt_*.h`).

use portdrift_model::Family;

use super::rule::{Field, Match, Span, Uncertainty, number};
use crate::bytes::{self, Fields};

/// `None` for a match that is not modelled.
pub fn decode(name: &[u8], revision: u8, data: &[u8], family: Family) -> Option<Vec<Match>> {
    let doubtful = |doubt| Match::Unknown(doubt, format!("-m {}", bytes::text(name)));
    let mark = |field| {
        Some(Match::Bits { field, value: data.u32_at(0)?, mask: data.u32_at(4)?, negated: data.u8_at(8)? != 0 })
    };
    Some(vec![match (name, revision) {
        (b"tcp", _) => return tcp(data),
        (b"udp", _) => return ports(data, data.u8_at(8)?),
        (b"sctp", _) => return sctp(data),
        (b"multiport", 1) => return multiport(data),
        (b"addrtype", _) => return address_type(data, revision),
        (b"iprange", 1) => return address_range(data, family),
        (b"conntrack", 2 | 3) => return connection(data, revision, family),
        (b"comment", _) => Match::Comment(bytes::text(data)),
        (b"state", _) => Match::any_bit(Field::State, data.u32_at(0)?, false),
        (b"mark", 1) => mark(Field::Mark)?,
        (b"connmark", 1) => mark(Field::ConnectionMark)?,
        (b"set", 1..) if !returns_no_match(data) => {
            Match::IpSet { index: data.u16_at(0)?, parts: data.u8_at(2)?, flags: data.u8_at(3)? }
        }
        (b"nfacct", _) => Match::Ordinary("-m nfacct", true),
        // An ordinary packet is for this host, comes by the way back to its sender, and has neither
        // a routing header nor IPsec.
        (b"pkttype", _) => Match::Ordinary("-m pkttype", (data.u32_at(0)? == 0) != (data.u32_at(4)? != 0)),
        (b"rpfilter", _) => Match::Ordinary("-m rpfilter", data.u8_at(0)? & 8 == 0),
        (b"physdev", _) => return bridge_ports(data),
        (b"socket", 1..) if data.u8_at(0)? & 1 != 0 => Match::Ordinary("-m socket --transparent", false),
        (b"rt", _) => Match::Ordinary("-m rt", false),
        (b"policy", _) => Match::Ordinary("-m policy", data.u16_at(304)? & 4 != 0),
        (b"statistic", _) if data.u32_at(0)? == 0 && data.u32_at(4)? >= 1 << 31 => {
            Match::Ordinary("-m statistic", true)
        }
        (b"statistic", _) => Match::Unknown(Uncertainty::Chance, "chance".into()),
        (b"recent", _) if data.u8_at(8)? & 2 != 0 => Match::Ordinary("-m recent --set", data.u8_at(9)? == 0),
        (b"limit" | b"hashlimit" | b"connlimit" | b"recent" | b"quota" | b"connbytes", _) => {
            doubtful(Uncertainty::Rate)
        }
        (b"mac" | b"geoip", _) => doubtful(Uncertainty::Client),
        _ => return None,
    }])
}

/// The source and destination port ranges that `xt_tcp` and `xt_udp` begin with.
fn ports(data: &[u8], inverted: u8) -> Option<Vec<Match>> {
    let (first, last, mut matches) = (data.u16_at(0)?, data.u16_at(2)?, Vec::new());
    if (first, last) != (0, u16::MAX) || inverted & 1 != 0 {
        matches.push(Match::between(Field::SourcePort, first, last, inverted & 1 != 0));
    }
    matches.push(Match::between(Field::Port, data.u16_at(4)?, data.u16_at(6)?, inverted & 2 != 0));
    Some(matches)
}

fn tcp(data: &[u8]) -> Option<Vec<Match>> {
    let [option, flag_mask, flags, inverted] = data.array_at(8)?;
    let mut matches = ports(data, inverted)?;
    if flag_mask != 0 {
        let (mask, value) = (flag_mask.into(), flags.into());
        matches.push(Match::Bits { field: Field::TcpFlags, mask, value, negated: inverted & 4 != 0 });
    }
    if option != 0 {
        matches.push(Match::unknown("a TCP option"));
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
        matches.push(Match::unknown("the client's port or SCTP chunks"));
    }
    Some(matches)
}

fn multiport(data: &[u8]) -> Option<Vec<Match>> {
    let [direction, count] = data.array_at(0)?;
    let field = match direction {
        0 => Field::SourcePort,
        1 => Field::Multiport,
        _ => return Some(vec![Match::unknown("the client's port")]),
    };
    let (mut spans, mut slots) = (Vec::<Span>::new(), 0..usize::from(count.min(15)));
    while let Some(slot) = slots.next() {
        let last_slot = if data.u8_at(32 + slot)? == 0 { slot } else { slots.next()? };
        spans.push((data.u16_at(2 + 2 * slot)?.into(), data.u16_at(2 + 2 * last_slot)?.into()));
    }
    Some(vec![Match::In { field, spans: spans.into_iter().collect(), negated: data.u8_at(47)? != 0 }])
}

fn address_type(data: &[u8], revision: u8) -> Option<Vec<Match>> {
    let (source_types, destination_types, flags) = (data.u16_at(0)?, data.u16_at(2)?, data.u32_at(4)?);
    let (not_source, not_destination) = match revision {
        0 => (flags != 0, data.u32_at(8)? != 0),
        // The other flags limit the test to one link.
        _ if flags & !3 != 0 => return None,
        _ => (flags & 1 != 0, flags & 2 != 0),
    };
    let sides =
        [(Field::SourceType, source_types, not_source), (Field::DestinationType, destination_types, not_destination)];
    let matches = sides.into_iter().filter(|(_, types, _)| *types != 0).map(|(field, types, negated)| {
        let spans = (0..16).filter(|kind| types & 1 << kind != 0).map(|kind| (kind, kind)).collect();
        Match::In { field, spans, negated }
    });
    Some(matches.collect())
}

/// Which tests are inverted, and which are made. Only a bridged packet has a port that it leaves by.
fn bridge_ports(data: &[u8]) -> Option<Vec<Match>> {
    const IS_BRIDGED: u8 = 0x04;
    const HAS_OUT_PORT: u8 = 0x02 | 0x10;
    let [inverted, tested] = data.array_at(64)?;
    let bridged = |negated| Match::any_bit(Field::Bridged, 1, negated);
    match tested {
        IS_BRIDGED => Some(vec![bridged(inverted & IS_BRIDGED != 0)]),
        _ if tested & !inverted & (IS_BRIDGED | HAS_OUT_PORT) != 0 => {
            Some(vec![bridged(false), Match::unknown("a bridge's port")])
        }
        _ => None,
    }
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

/// Four addresses with masks, the expiry, the protocol, four ports, and which of these are tested.
fn connection(data: &[u8], revision: u8, family: Family) -> Option<Vec<Match>> {
    const STATE: u16 = 1;
    const PROTOCOL: u16 = 1 << 1;
    const SOURCE: u16 = 1 << 2;
    const DESTINATION: u16 = 1 << 3;
    const STATUS: u16 = 1 << 6;
    const PORT: u16 = 1 << 9;
    const DIRECTION: u16 = 1 << 12;
    const SPELT_AS_STATE: u16 = 1 << 13;
    let (tested, inverted) = (data.u16_at(146)?, data.u16_at(148)?);
    let address = |field, at, negated| {
        let length = bytes::address_length(family);
        Some(Match::masked(field, data.slice_at(at, length)?, data.slice_at(at + 16, length)?, negated))
    };
    let state = if tested & SPELT_AS_STATE == 0 { Field::ConntrackState } else { Field::StateAlias };
    let bits = (0..13).map(|shift| 1 << shift).filter(|bit| tested & bit != 0);
    bits.map(|bit| {
        let negated = inverted & bit != 0;
        Some(match bit {
            STATE => Match::any_bit(state, data.u16_at(150)?.into(), negated),
            PROTOCOL => Match::between(Field::Protocol, data.u16_at(136)?, data.u16_at(136)?, negated),
            SOURCE => address(Field::OriginalSource, 0, negated)?,
            DESTINATION => address(Field::OriginalDestination, 32, negated)?,
            STATUS => Match::any_bit(Field::Status, data.u16_at(152)?.into(), negated),
            PORT if revision == 3 => Match::between(Field::OriginalPort, data.u16_at(140)?, data.u16_at(156)?, negated),
            DIRECTION => Match::between(Field::Direction, 0u8, 0u8, negated),
            _ => return None,
        })
    })
    .collect()
}

/// `--return-nomatch` makes a set's exceptions match. From revision 3 on, its flag follows the counters.
fn returns_no_match(data: &[u8]) -> bool {
    data.u8_at(3).is_some_and(|flags| flags & 0x80 != 0) || data.u32_at(40).is_some_and(|flags| flags & 0x80 != 0)
}
