//! nftables' registers, holding what is known of a value without a packet at hand.

use portdrift_model::Family;

use crate::{
    bytes::{self, Fields},
    nat::rule::{Field, LINK_NAME_LENGTH, Match, Uncertainty, number, padded},
};

const SLOT: usize = 4;

/// What a register holds.
#[derive(Clone, Debug)]
pub enum Value {
    Known(Vec<u8>),
    /// The first bytes of a field, as many as `mask` has, under that mask.
    Field {
        field: Field,
        mask: Vec<u8>,
    },
    /// `field & mask ^ xor`, for a field that is a number of `length` bytes in the host's order.
    Bits {
        field: Field,
        length: usize,
        mask: u32,
        xor: u32,
    },
    /// Something that is not modelled, as named.
    Unknown(Uncertainty, &'static str),
}

/// The register file, in slots of four bytes. A longer value is kept in its first slot.
#[derive(Clone, Default)]
pub struct Registers([Option<Value>; 16]);

/// Registers 1 to 4 are the old ones of 16 bytes. They overlay those of 4 bytes, which are numbered from 8.
fn slot(register: u32) -> Option<usize> {
    match register {
        1..=4 => Some((register as usize - 1) * 4),
        8..=23 => Some(register as usize - 8),
        _ => None,
    }
}

impl Registers {
    pub fn store(&mut self, register: u32, value: Value) -> Option<()> {
        let slots = &mut self.0[slot(register)?..];
        // Each slot gets the rest of a known value, as a map's address and port are read from two registers.
        if let Value::Known(bytes) = &value {
            for (at, slot) in slots.iter_mut().enumerate().take(bytes.len().div_ceil(SLOT)) {
                *slot = Some(Value::Known(bytes[at * SLOT..].to_vec()));
            }
        } else {
            slots[0] = Some(value);
        }
        Some(())
    }

    pub fn load(&self, register: u32) -> Value {
        slot(register)
            .and_then(|slot| self.0[slot].clone())
            .unwrap_or(Value::unknown("an expression that is not decoded"))
    }

    /// The conditions under which the values from `register` on lie between the keys `first` and `last`.
    pub fn match_key(&self, register: u32, first: &[u8], last: &[u8], family: Family) -> Option<Vec<Match>> {
        let (start, mut offset, mut matches) = (slot(register)?, 0, Vec::new());
        while offset < first.len() {
            let value = self.0.get(start + offset / SLOT)?.as_ref()?;
            let length = match value {
                Value::Field { mask, .. } => mask.len().max(1),
                Value::Bits { length, .. } => *length,
                Value::Known(bytes) => bytes.len().clamp(1, SLOT),
                // Its length is not known, and so neither is where the next part of the key begins.
                Value::Unknown(..) => first.len() - offset,
            };
            matches.push(value.between(first.slice_at(offset, length)?, last.slice_at(offset, length)?, false, family));
            offset += length.next_multiple_of(SLOT);
        }
        Some(matches)
    }
}

impl Value {
    pub fn field(field: Field, length: usize) -> Self {
        Self::Field { field, mask: vec![u8::MAX; length] }
    }

    pub fn bits(field: Field, length: usize) -> Self {
        Self::Bits { field, length, mask: u32::MAX, xor: 0 }
    }

    pub fn unknown(what: &'static str) -> Self {
        Self::Unknown(Uncertainty::NotModelled, what)
    }

    /// `self & mask ^ xor`.
    pub fn bitwise(self, and: &[u8], xor: &[u8]) -> Self {
        let masked = |bytes: &[u8]| bytes.iter().zip(and).map(|(byte, and)| byte & and).collect::<Vec<_>>();
        match self {
            Self::Known(bytes) => Self::Known(masked(&bytes).iter().zip(xor).map(|(byte, xor)| byte ^ xor).collect()),
            Self::Field { field, mask } if xor.iter().all(|&byte| byte == 0) => {
                Self::Field { field, mask: masked(&mask) }
            }
            Self::Field { .. } => Self::unknown("arithmetic on a header"),
            Self::Bits { field, length, mask, xor: earlier } => {
                let (and, xor) = (host_order(and), host_order(xor));
                Self::Bits { field, length, mask: mask & and, xor: earlier & and ^ xor }
            }
            unknown @ Self::Unknown(..) => unknown,
        }
    }

    /// The condition that as many bytes of the value as `first` has lie between `first` and `last`.
    pub fn between(&self, first: &[u8], last: &[u8], negated: bool, family: Family) -> Match {
        let (field, mask) = match self {
            Self::Unknown(doubt, what) => return Match::Unknown(*doubt, (*what).to_owned()),
            Self::Bits { .. } if first != last => return Match::unknown("a range of marks or flags"),
            &Self::Bits { field, mask, xor, .. } => {
                let value = host_order(first) ^ xor;
                return match mask {
                    u32::MAX => Match::between(field, value, value, negated),
                    _ => Match::Bits { field, mask, value, negated },
                };
            }
            Self::Known(bytes) => {
                return Match::Fixed((first..=last).contains(&&padded(bytes, first.len(), 0)[..]) != negated);
            }
            Self::Field { field, mask } => (*field, &mask[..mask.len().min(first.len())]),
        };
        let length = match field {
            Field::InLink | Field::OutLink => LINK_NAME_LENGTH,
            Field::Port | Field::SourcePort | Field::OriginalPort => 2,
            Field::Protocol => 1,
            _ => bytes::address_length(family),
        };
        if first == last {
            Match::masked(field, &padded(first, length, 0), &padded(mask, length, 0), negated)
        } else if mask.iter().all(|&byte| byte == u8::MAX) {
            Match::between(field, number(&padded(first, length, 0)), number(&padded(last, length, u8::MAX)), negated)
        } else {
            Match::unknown("a range under a mask")
        }
    }
}

/// One byte, or four in the host's order.
pub fn host_order(bytes: &[u8]) -> u32 {
    bytes.u32_at(0).or_else(|| bytes.u8_at(0).map(u32::from)).unwrap_or(0)
}
