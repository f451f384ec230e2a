//! Decodes the elements of nftables sets and maps, and the values that rules and elements share.

use crate::{
    bytes::{self, Fields},
    nat::rule::Action,
    netlink::Attributes,
};

const NFTA_DATA_VALUE: u16 = 1;
const NFTA_DATA_VERDICT: u16 = 2;
const NFTA_VERDICT_CODE: u16 = 1;
const NFTA_VERDICT_CHAIN: u16 = 2;
const NFTA_SET_ELEM_LIST_ELEMENTS: u16 = 3;
const NFTA_SET_ELEM_KEY: u16 = 1;
const NFTA_SET_ELEM_DATA: u16 = 2;
const NFTA_SET_ELEM_FLAGS: u16 = 3;
const NFTA_SET_ELEM_USERDATA: u16 = 6;
const NFTA_SET_ELEM_KEY_END: u16 = 10;
const NFT_SET_ELEM_INTERVAL_END: u32 = 1;

/// What an element maps to, or a rule puts in a register.
#[derive(Clone, Debug)]
pub enum Data {
    Value(Vec<u8>),
    Verdict(Action),
}

/// The keys from `first` to `last`. The element that catches all other keys has an empty `first`.
#[derive(Clone, Debug)]
pub struct Element {
    pub first: Vec<u8>,
    pub last: Option<Vec<u8>>,
    pub data: Option<Data>,
    pub comment: Option<String>,
    /// It is only the first key after an interval.
    ends_interval: bool,
}

/// The bytes in the `nft_data` attribute `kind`.
pub fn value(attributes: Attributes<'_>, kind: u16) -> Option<&[u8]> {
    attributes.nested(kind).get(NFTA_DATA_VALUE)
}

/// The value or verdict in the `nft_data` attribute `kind`.
pub fn data(attributes: Attributes, kind: u16) -> Option<Data> {
    if let Some(value) = value(attributes, kind) {
        return Some(Data::Value(value.to_vec()));
    }
    let verdict = attributes.nested(kind).nested(NFTA_DATA_VERDICT);
    Some(Data::Verdict(match verdict.be32(NFTA_VERDICT_CODE)?.cast_signed() {
        1 => Action::Accept,
        -2 | -1 => Action::Continue,
        -3 => Action::Jump(verdict.text(NFTA_VERDICT_CHAIN)?),
        -4 => Action::Goto(verdict.text(NFTA_VERDICT_CHAIN)?),
        -5 => Action::Return,
        0 => Action::Drop,
        _ => Action::Opaque("a queue".into()),
    }))
}

/// The comment among a rule's or an element's user data: entries of a type, a length and a value.
pub fn comment(mut user_data: &[u8]) -> Option<String> {
    loop {
        let [kind, length] = user_data.array_at(0)?;
        let (value, rest) = user_data[2..].split_at_checked(length.into())?;
        if kind == 0 {
            return Some(bytes::text(value));
        }
        user_data = rest;
    }
}

/// The elements in one message of a dump.
pub fn decode(message: &[u8]) -> impl Iterator<Item = Element> {
    Attributes::after(4, message).nested(NFTA_SET_ELEM_LIST_ELEMENTS).map(|(_, element)| {
        let element = Attributes(element);
        Element {
            first: value(element, NFTA_SET_ELEM_KEY).unwrap_or_default().to_vec(),
            last: value(element, NFTA_SET_ELEM_KEY_END).map(<[u8]>::to_vec),
            data: data(element, NFTA_SET_ELEM_DATA),
            comment: element.get(NFTA_SET_ELEM_USERDATA).and_then(comment),
            ends_interval: element.be32(NFTA_SET_ELEM_FLAGS).unwrap_or(0) & NFT_SET_ELEM_INTERVAL_END != 0,
        }
    })
}

/// Sorts a set's elements, which the kernel dumps in hash order, and pairs up the two that make an interval.
pub fn arrange(mut elements: Vec<Element>, has_intervals: bool) -> Vec<Element> {
    elements.sort_by(|a, b| (&a.first, !a.ends_interval).cmp(&(&b.first, !b.ends_interval)));
    if has_intervals {
        for at in 0..elements.len() {
            let last = match elements.get(at + 1) {
                Some(next) => predecessor(&next.first),
                None => vec![u8::MAX; elements[at].first.len()],
            };
            elements[at].last.get_or_insert(last);
        }
    }
    elements.retain(|element| !element.ends_interval);
    elements
}

fn predecessor(key: &[u8]) -> Vec<u8> {
    let mut key = key.to_vec();
    for byte in key.iter_mut().rev() {
        *byte = byte.wrapping_sub(1);
        if *byte != u8::MAX {
            break;
        }
    }
    key
}
