//! Reads the ipsets that rules look packets up in (`linux/netfilter/ipset/ip_set.h`).

use std::{collections::HashMap, io, rc::Rc};

use nix::sys::socket::SockProtocol;
use portdrift_model::Family;

use crate::{
    bytes::{self, Fields},
    nat::rule::{Span, number},
    netlink::{Attributes, Netlink, attribute, malformed},
};

const LIST: u16 = 6 << 8 | 7;
const GET_BY_INDEX: u16 = 6 << 8 | 15;
const NETWORK_ORDER: u16 = 1 << 14;
const PROTOCOL: u16 = 1;
const NAME: u16 = 2;
const TYPE: u16 = 3;
const FAMILY: u16 = 5;
const HEADER: u16 = 7;
const ELEMENTS: u16 = 8;
const INDEX: u16 = 11;
const HEADER_COUNT: u16 = 24;
const HEADER_NETMASK: u16 = 20;
/// Of an element: each of its two addresses with its prefix length, its port, protocol and flags.
const ADDRESSES: [(u16, u16); 2] = [(1, 3), (20, 21)];
const PORT: u16 = 4;
const PORT_PROTOCOL: u16 = 7;
const FLAGS: u16 = 8;
const NO_MATCH: u32 = 4;
/// Of one set, and of all: about 12 MiB.
const MAX_ELEMENTS: usize = 50_000;
const MAX_ELEMENTS_IN_ALL: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Address,
    Port,
}

pub struct Element {
    pub parts: [Span; 3],
    pub protocol: Option<u8>,
    /// It is marked `nomatch`. A finished list has no such element.
    is_exception: bool,
}

pub struct IpSet {
    pub name: String,
    pub family: Option<Family>,
    pub parts: Vec<Part>,
    /// `None` if they are too many, of a sort that is not modelled, or could not be read.
    pub elements: Option<Vec<Element>>,
}

/// The sets that have been asked for. They have no generation, so each round of walks starts with none.
#[derive(Default)]
pub struct IpSets {
    sets: HashMap<u16, Rc<IpSet>>,
    elements: usize,
}

impl IpSets {
    pub fn get(&mut self, index: u16) -> Rc<IpSet> {
        let read = || {
            let mut set = IpSet { name: format!("number {index}"), family: None, parts: Vec::new(), elements: None };
            let room = MAX_ELEMENTS.min(MAX_ELEMENTS_IN_ALL.saturating_sub(self.elements));
            set.elements = read(index, &mut set, room).ok();
            self.elements += set.elements.as_ref().map_or(0, Vec::len);
            Rc::new(set)
        };
        self.sets.entry(index).or_insert_with(read).clone()
    }
}

/// Fills in what describes `set`, and gives its elements.
fn read(index: u16, set: &mut IpSet, room: usize) -> io::Result<Vec<Element>> {
    let mut netlink = Netlink::open(SockProtocol::NetlinkNetFilter)?;
    let answer = netlink.get(GET_BY_INDEX, &request(attribute(INDEX | NETWORK_ORDER, &index.to_be_bytes())))?;
    set.name = Attributes::after(4, &answer).text(NAME).ok_or_else(|| malformed("ipset"))?;
    list(&mut netlink, set, room)
}

/// The elements of the set `name`. One that does not exist has none.
pub fn read_named(name: &str) -> io::Result<Vec<Element>> {
    let mut set = IpSet { name: name.into(), family: None, parts: Vec::new(), elements: None };
    match list(&mut Netlink::open(SockProtocol::NetlinkNetFilter)?, &mut set, MAX_ELEMENTS) {
        // A kernel without ipsets calls the request invalid.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidInput) => Ok(Vec::new()),
        listed => listed,
    }
}

fn request(subject: Vec<u8>) -> Vec<u8> {
    [vec![2, 0, 0, 0], attribute(PROTOCOL, &[7]), subject].concat()
}

fn list(netlink: &mut Netlink, set: &mut IpSet, room: usize) -> io::Result<Vec<Element>> {
    let (mut elements, name) = (Vec::new(), [set.name.as_bytes(), &[0]].concat());
    netlink.dump(LIST, &request(attribute(NAME, &name)), |message| {
        let announced = Attributes::after(4, message).nested(HEADER).be32(HEADER_COUNT).unwrap_or(0) as usize;
        let decoded = decode(message, set, &mut elements).filter(|()| announced.max(elements.len()) <= room);
        decoded.ok_or(io::ErrorKind::Unsupported.into())
    })?;
    if !elements.iter().any(|element| element.is_exception) {
        return Ok(elements);
    }
    if set.parts != [Part::Address] {
        return Err(io::ErrorKind::Unsupported.into());
    }
    without_exceptions(elements, room).ok_or(io::ErrorKind::Unsupported.into())
}

/// The ranges that a set of networks matches, or `None` if they are more than `room`. The longest prefix decides, so
/// each network loses the exceptions inside it. kube-router writes an ipBlock's `except` in this way.
pub fn without_exceptions(elements: Vec<Element>, room: usize) -> Option<Vec<Element>> {
    let (exceptions, networks): (Vec<_>, Vec<_>) = elements.into_iter().partition(|element| element.is_exception);
    let mut holes: Vec<Span> = exceptions.iter().map(|exception| exception.parts[0]).collect();
    holes.sort_unstable();
    let mut spans = Vec::new();
    for (first, last) in networks.iter().map(|network| network.parts[0]) {
        let later = holes[holes.partition_point(|hole| hole.0 < first)..].iter();
        let inside = later.take_while(|hole| hole.0 <= last).filter(|hole| hole.1 <= last);
        // The first address that is not settled yet. There is none after the highest one.
        let mut next = Some(first);
        for &(hole_first, hole_last) in inside {
            let Some(start) = next else { break };
            if start < hole_first {
                spans.push((start, hole_first - 1));
            }
            next = hole_last.checked_add(1).map(|after| after.max(start));
        }
        spans.extend(next.filter(|start| *start <= last).map(|start| (start, last)));
        if spans.len() > room {
            return None;
        }
    }
    let element = |span| Element { parts: [span, (0, 0), (0, 0)], protocol: None, is_exception: false };
    Some(spans.into_iter().map(element).collect())
}

/// Only the first message of a list has the set's type, such as `hash:ip,port`.
pub fn decode(message: &[u8], set: &mut IpSet, elements: &mut Vec<Element>) -> Option<()> {
    let attributes = Attributes::after(4, message);
    if let Some(kind) = attributes.text(TYPE) {
        set.family = attributes.get(FAMILY).and_then(|family| bytes::family_of(family.u8_at(0)?));
        for part in kind.split_once(':')?.1.split(',').take(3) {
            set.parts.push(match part {
                "ip" | "net" => Part::Address,
                "port" => Part::Port,
                _ => return None,
            });
        }
        attributes.nested(HEADER).get(HEADER_NETMASK).is_none().then_some(())?;
    }
    for (_, element) in attributes.nested(ELEMENTS) {
        let (element, mut addresses, mut parts) = (Attributes(element), ADDRESSES.into_iter(), [(0, 0); 3]);
        let is_exception = element.be32(FLAGS).unwrap_or(0) & NO_MATCH != 0;
        for (span, part) in parts.iter_mut().zip(&set.parts) {
            *span = match part {
                Part::Port => element.get(PORT).map(|port| (number(port), number(port)))?,
                Part::Address => prefix(element, addresses.next()?)?,
            };
        }
        let protocol = element.get(PORT_PROTOCOL).and_then(|number| number.u8_at(0));
        elements.push(Element { parts, protocol, is_exception });
    }
    Some(())
}

fn prefix(element: Attributes, (address, length): (u16, u16)) -> Option<Span> {
    let (_, address) = element.nested(address).next().filter(|(_, address)| address.len() <= 16)?;
    let bits = 8 * address.len() as u32;
    let length = element.get(length).and_then(|length| length.u8_at(0)).map_or(bits, u32::from);
    let free = u128::MAX.checked_shr(128 - bits.checked_sub(length)?).unwrap_or(0);
    Some((number(address) & !free, number(address) | free))
}
