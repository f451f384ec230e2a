//! Decodes the elements of nftables sets and maps, and the values that rules and elements share.

use std::{
    hash::{DefaultHasher, Hasher},
    rc::Rc,
};

use crate::{
    bytes::{self, Fields},
    nat::rule::{Action, Span, Spans, number},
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

/// How a rule wants a set.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    /// Only as the addresses that it holds, which have so many bytes.
    Addresses(usize),
    Elements,
}

pub enum Set {
    Addresses(Spans),
    Elements(Rc<[Element]>),
    /// It has too many elements, or cannot be given in that form.
    Unread,
}

/// One element in the message of a dump.
#[derive(Clone, Copy)]
pub struct Listed<'a>(Attributes<'a>);

/// Gathers the elements of a dump.
pub enum Collector {
    /// Each key, with 0 if it is only the first key after an interval. `None` once a key is no address of that length.
    Addresses(usize, Option<Vec<Span>>),
    Elements(Vec<Element>),
}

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
pub fn listed(message: &[u8]) -> impl Iterator<Item = Listed<'_>> {
    Attributes::after(4, message).nested(NFTA_SET_ELEM_LIST_ELEMENTS).map(|(_, element)| Listed(Attributes(element)))
}

impl Form {
    /// A larger set is not read. The kernel's time for a dump grows with the square of its size.
    pub fn most_elements(self) -> usize {
        if self == Self::Elements { 50_000 } else { 250_000 }
    }
}

impl<'a> Listed<'a> {
    /// A hash of all but its counters and the time that it has left.
    pub fn digest(self) -> u64 {
        let kinds =
            [NFTA_SET_ELEM_KEY, NFTA_SET_ELEM_KEY_END, NFTA_SET_ELEM_DATA, NFTA_SET_ELEM_FLAGS, NFTA_SET_ELEM_USERDATA];
        let mut hasher = DefaultHasher::new();
        self.0.filter(|(kind, _)| kinds.contains(kind)).for_each(|(_, value)| hasher.write(value));
        hasher.finish()
    }

    fn key(self) -> &'a [u8] {
        value(self.0, NFTA_SET_ELEM_KEY).unwrap_or_default()
    }

    fn ends_interval(self) -> bool {
        self.0.be32(NFTA_SET_ELEM_FLAGS).unwrap_or(0) & NFT_SET_ELEM_INTERVAL_END != 0
    }

    fn decode(self) -> Element {
        Element {
            first: self.key().to_vec(),
            last: value(self.0, NFTA_SET_ELEM_KEY_END).map(<[u8]>::to_vec),
            data: data(self.0, NFTA_SET_ELEM_DATA),
            comment: self.0.get(NFTA_SET_ELEM_USERDATA).and_then(comment),
            ends_interval: self.ends_interval(),
        }
    }
}

impl Collector {
    pub fn new(form: Form) -> Self {
        match form {
            Form::Addresses(length) => Self::Addresses(length, Some(Vec::new())),
            Form::Elements => Self::Elements(Vec::new()),
        }
    }

    pub fn add(&mut self, element: Listed) {
        match self {
            Self::Elements(elements) => elements.push(element.decode()),
            Self::Addresses(length, keys) => {
                keys.take_if(|_| element.key().len() != *length || element.0.get(NFTA_SET_ELEM_KEY_END).is_some());
                keys.iter_mut().for_each(|keys| keys.push((number(element.key()), (!element.ends_interval()).into())));
            }
        }
    }

    pub fn finish(self, has_intervals: bool) -> Set {
        match self {
            Self::Elements(elements) => Set::Elements(arrange(elements, has_intervals).into()),
            Self::Addresses(length, Some(keys)) => Set::Addresses(pair_up(keys, length, has_intervals)),
            Self::Addresses(_, None) => Set::Unread,
        }
    }
}

/// The same as [`arrange`] for addresses. It works in place, as they can be many.
fn pair_up(mut keys: Vec<Span>, length: usize, has_intervals: bool) -> Spans {
    keys.sort_unstable();
    let (highest, mut kept) = (number(&vec![u8::MAX; length]), 0);
    for at in 0..keys.len() {
        if let (first, 1) = keys[at] {
            let end_of_interval = keys.get(at + 1).map_or(highest, |(next, _)| next.saturating_sub(1));
            keys[kept] = (first, if has_intervals { end_of_interval } else { first });
            kept += 1;
        }
    }
    keys.truncate(kept);
    keys.into_iter().collect()
}

/// Sorts a set's elements, which the kernel dumps in hash order, and pairs up the two that make an interval.
fn arrange(mut elements: Vec<Element>, has_intervals: bool) -> Vec<Element> {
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
