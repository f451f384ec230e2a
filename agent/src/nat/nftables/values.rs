//! What the expressions that read a packet put in a register. Attributes are numbered as in [`super::expressions`].

use portdrift_model::Family;

use super::registers::Value;
use crate::{
    bytes::{self, Fields},
    nat::rule::{Field, LINK_NAME_LENGTH, Uncertainty},
    netlink::Attributes,
};

pub const META_MARK: u32 = 3;
pub const CT_MARK: u32 = 3;
pub const CT_ZONE: u32 = 17;
const LINK_HEADER: u32 = 0;
const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;

/// Destination register, header, offset, length.
pub fn payload(arguments: Attributes, family: Family) -> Option<Value> {
    let (address, length) = (bytes::address_length(family), arguments.be32(4)? as usize);
    let (field, longest) = match (arguments.be32(2)?, arguments.be32(3)?, family) {
        (NETWORK_HEADER, 9, Family::IPv4) | (NETWORK_HEADER, 6, Family::IPv6) => (Field::Protocol, 1),
        (NETWORK_HEADER, 12, Family::IPv4) | (NETWORK_HEADER, 8, Family::IPv6) => (Field::Source, address),
        (NETWORK_HEADER, 16, Family::IPv4) | (NETWORK_HEADER, 24, Family::IPv6) => (Field::Destination, address),
        (TRANSPORT_HEADER, 0, _) if length == 4 => {
            return Some(Value::Unknown(Uncertainty::Client, "the client's port"));
        }
        (TRANSPORT_HEADER, 0, _) => (Field::SourcePort, 2),
        (TRANSPORT_HEADER, 2, _) => (Field::Port, 2),
        (TRANSPORT_HEADER, 13, _) if length == 1 => return Some(Value::bits(Field::TcpFlags, 1)),
        // An ordinary packet is no fragment.
        (NETWORK_HEADER, 6, Family::IPv4) if length == 2 => return Some(Value::Known(vec![0x40, 0])),
        (LINK_HEADER, 6, _) => return Some(Value::Unknown(Uncertainty::Client, "the client's MAC address")),
        _ => return Some(Value::unknown("a header field other than the destination")),
    };
    Some(if length <= longest { Value::field(field, length) } else { Value::unknown("several header fields at once") })
}

/// Whether a write to the payload can send the packet elsewhere.
pub fn holds_address_or_port(arguments: Attributes, family: Family) -> Option<bool> {
    let (start, length) = (arguments.be32(3)?, arguments.be32(4)?);
    Some(match arguments.be32(2)? {
        NETWORK_HEADER => start.saturating_add(length) > if family == Family::IPv4 { 12 } else { 8 },
        TRANSPORT_HEADER => start < 4,
        _ => true,
    })
}

pub fn meta(key: u32, family: Family) -> Value {
    match key {
        1 => Value::Known(if family == Family::IPv4 { vec![0x08, 0x00] } else { vec![0x86, 0xdd] }),
        META_MARK => Value::bits(Field::Mark, 4),
        4 => Value::bits(Field::InLinkIndex, 4),
        5 => Value::bits(Field::OutLinkIndex, 4),
        6 => Value::field(Field::InLink, LINK_NAME_LENGTH),
        7 => Value::field(Field::OutLink, LINK_NAME_LENGTH),
        15 => Value::Known(vec![bytes::family_number(family)]),
        16 => Value::field(Field::Protocol, 1),
        // An ordinary packet is for this host, and has no IPsec.
        19 | 25 => Value::Known(vec![0]),
        _ => Value::unknown("the packet's metadata"),
    }
}

/// Destination register, key, direction.
pub fn connection(arguments: Attributes, family: Family) -> Option<Value> {
    let is_original = arguments.get(3).and_then(|direction| direction.u8_at(0)) == Some(0);
    Some(match arguments.be32(2)? {
        0 => Value::bits(Field::State, 4),
        1 => Value::bits(Field::Direction, 1),
        2 => Value::bits(Field::Status, 4),
        CT_MARK => Value::bits(Field::ConnectionMark, 4),
        7 => Value::Known(vec![bytes::family_number(family)]),
        10 => Value::field(Field::Protocol, 1),
        8 | 19 | 21 if is_original => Value::field(Field::OriginalSource, bytes::address_length(family)),
        9 | 20 | 22 if is_original => Value::field(Field::OriginalDestination, bytes::address_length(family)),
        12 if is_original => Value::field(Field::OriginalPort, 2),
        _ => Value::unknown("the tracked connection"),
    })
}

/// Destination register, result, flags.
pub fn route(arguments: Attributes) -> Option<Value> {
    const LINK_INDEX: u32 = 1;
    const ADDRESS_TYPE: u32 = 3;
    const OF_SOURCE: u32 = 1;
    const OF_DESTINATION: u32 = 2;
    const BY_IN_LINK: u32 = 8;
    const ONLY_WHETHER: u32 = 32;
    let (result, flags) = (arguments.be32(2)?, arguments.be32(3)?);
    Some(match result {
        ADDRESS_TYPE if flags & !BY_IN_LINK == OF_DESTINATION => Value::bits(Field::DestinationType, 4),
        ADDRESS_TYPE if flags == OF_SOURCE => Value::bits(Field::SourceType, 4),
        // An ordinary packet comes by the way back to its sender.
        LINK_INDEX if flags & OF_SOURCE != 0 && flags & ONLY_WHETHER != 0 => Value::Known(vec![1, 0, 0, 0]),
        LINK_INDEX if flags & OF_SOURCE != 0 => Value::bits(Field::InLinkIndex, 4),
        _ => Value::unknown("a route"),
    })
}
