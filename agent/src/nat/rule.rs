//! The one form that nftables expressions and iptables entries are both decoded into.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    rc::Rc,
};

use portdrift_model::{Family, Hook};

pub use super::spans::{Span, Spans};

/// A rule: if a packet passes every match, the action is taken.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Rule {
    /// In the kernel's order, which deleting the rule by its text has to repeat.
    pub matches: Vec<Match>,
    /// What it does to a packet that passes, before the action.
    pub changes: Vec<Change>,
    pub action: Action,
    /// What nftables knows it by.
    pub handle: Option<u64>,
    /// Its number in its chain, from 1. It is 0 until the chain is kept.
    pub position: u32,
    /// The map that it is an element of. A rule that looks a packet up is decoded into one for each element.
    pub map: Option<Box<str>>,
    /// It is one of the rules that a lookup was decoded into, so its handle is that of the others too.
    pub is_element: bool,
    /// The named sets that matches were made from, by the match's position.
    pub sets: Box<[(usize, String)]>,
}

/// One condition of a rule.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Match {
    /// The field lies in one of the spans, or if negated in none.
    In {
        field: Field,
        spans: Spans,
        negated: bool,
    },
    /// `field & mask == value`.
    Bits {
        field: Field,
        mask: u32,
        value: u32,
        negated: bool,
    },
    /// It has the same answer for every packet of its family.
    Fixed(bool),
    /// The iptables match of this name, which has the same answer for every ordinary packet.
    Ordinary(&'static str, bool),
    Comment(String),
    /// It looks in an ipset. Bit 0 of `flags` negates it, and bit N takes part N of the key from the source.
    IpSet {
        index: u16,
        parts: u8,
        flags: u8,
    },
    /// It depends on what is not modelled, as named.
    Unknown(Uncertainty, String),
}

/// Why a match has no one answer. Where a rule has several, the last of these counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Uncertainty {
    NotModelled,
    /// It picks at random, as among a Service's endpoints.
    Chance,
    /// It takes what chance gave to none of the rules before it.
    LastChance,
    /// It depends on who the client is.
    Client,
    /// It depends on how much traffic came before.
    Rate,
}

/// What a rule does to a packet without deciding on it.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Change {
    /// Sets the packet's or the connection's mark to `mark & keep ^ other mark & take ^ xor`.
    Mark { field: Field, keep: u32, take: u32, xor: u32 },
    /// Sets one of those marks to a value that is not modelled.
    UnknownMark(Field),
    /// Exempts it from connection tracking, with the words for that.
    NoTrack(&'static str),
    /// Gives it settings for connection tracking, after which no rule can exempt it.
    Track,
}

/// A property of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Destination,
    Source,
    /// The route type of the source address, such as [`RTN_LOCAL`].
    SourceType,
    DestinationType,
    Protocol,
    Port,
    /// The destination port, as `-m multiport` tests it.
    Multiport,
    SourcePort,
    TcpFlags,
    InLink,
    OutLink,
    InLinkIndex,
    OutLinkIndex,
    /// 1 while a bridge takes it from one port to another.
    Bridged,
    Mark,
    ConnectionMark,
    /// One of the `STATE_` bits, as nftables has them.
    State,
    /// The same as `-m conntrack` has them, with bits for NAT.
    ConntrackState,
    /// Those again, as `-m state` tests them.
    StateAlias,
    /// The connection's `IPS_` bits.
    Status,
    /// 1 for a reply.
    Direction,
    /// The client's address, and what it connected to, whichever way the packet goes.
    OriginalSource,
    OriginalDestination,
    OriginalPort,
}

pub const RTN_UNICAST: u8 = 1;
pub const RTN_LOCAL: u8 = 2;
pub const STATE_INVALID: u32 = 1;
pub const STATE_ESTABLISHED: u32 = 1 << 1;
pub const STATE_NEW: u32 = 1 << 3;
pub const STATE_UNTRACKED: u32 = 1 << 6;
pub const CONNTRACK_SNAT: u32 = 1 << 6;
pub const CONNTRACK_DNAT: u32 = 1 << 7;
pub const CONNTRACK_UNTRACKED: u32 = 1 << 8;
pub const TCP_SYN: u32 = 2;
pub const TCP_ACK: u32 = 16;
pub const LINK_NAME_LENGTH: usize = 16;

/// What a rule does.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum Action {
    /// Nothing that changes where the packet goes.
    #[default]
    Continue,
    Jump(String),
    Goto(String),
    Return,
    Accept,
    Drop,
    /// With its tool's words for the answer.
    Reject(&'static str),
    /// DNAT. What is missing stays as it was.
    Translate {
        address: Option<IpAddr>,
        port: Option<u16>,
    },
    /// SNAT to this address, or with none masquerading.
    TranslateSource(Option<IpAddr>),
    /// It may take or stop the packet in a way that is not modelled, as named.
    Opaque(String),
}

/// A chain that packets enter a table by.
#[derive(Clone, Debug, Hash)]
pub struct BaseChain {
    pub name: String,
    pub hook: ChainHook,
    pub priority: i32,
    pub is_nat: bool,
    /// Its policy is to drop.
    pub drops: bool,
    /// The links that an ingress or egress chain is attached to.
    pub links: Vec<String>,
}

/// Where on a packet's way a base chain stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChainHook {
    Ingress,
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
    Egress,
    /// Any hook of a `bridge` or `arp` table. Their rules are not followed.
    Frames,
}

impl ChainHook {
    /// By the kernel's number for each.
    pub const ALL: [Self; 6] =
        [Self::Prerouting, Self::Input, Self::Forward, Self::Output, Self::Postrouting, Self::Ingress];
}

impl BaseChain {
    /// Where it translates destinations, if it does.
    pub fn nat_hook(&self) -> Option<Hook> {
        match self.hook {
            ChainHook::Prerouting if self.is_nat => Some(Hook::Prerouting),
            ChainHook::Output if self.is_nat => Some(Hook::Output),
            _ => None,
        }
    }
}

/// A rule that a packet matched, and where it is.
#[derive(Clone)]
pub struct Step {
    pub chain: Rc<str>,
    pub position: usize,
    pub rule: Rc<Rule>,
}

pub type Chain = Rc<[Rc<Rule>]>;

/// Decodes the chains of one table on demand.
pub trait Chains {
    /// Hands the rules of `chain` to `each` in order. A chain that does not exist has none.
    fn read(&mut self, chain: &str, each: &mut dyn FnMut(Rule)) -> io::Result<()>;

    /// What was made of `chain` before, if the source has kept that and the chain is still the same.
    fn recall(&mut self, _chain: &str) -> io::Result<Option<Chain>> {
        Ok(None)
    }

    /// Offers what was made of `chain`, which was the last to be read, for a later [`Self::recall`].
    fn remember(&mut self, _chain: &str, _rules: &Chain) {}

    /// A number that changes when the rules do, where they can change between two reads.
    fn generation(&self) -> io::Result<Option<u32>> {
        Ok(None)
    }
}

impl Rule {
    pub fn turns_tracking_off(&self) -> bool {
        self.changes.iter().any(|change| matches!(change, Change::NoTrack(_)))
    }

    pub fn comment(&self) -> Option<&str> {
        self.matches.iter().find_map(|test| if let Match::Comment(text) = test { Some(text.as_str()) } else { None })
    }

    /// The chain that it jumps or goes to.
    pub fn target_chain(&self) -> Option<&str> {
        if let Action::Jump(chain) | Action::Goto(chain) = &self.action { Some(chain) } else { None }
    }

    /// The single values that it requires of `wanted`.
    pub fn exact_values(&self, wanted: Field) -> impl Iterator<Item = u128> + '_ {
        let lists = self.matches.iter().filter_map(move |test| match test {
            Match::In { field, spans, negated: false } if *field == wanted => Some(spans),
            _ => None,
        });
        lists.flat_map(Spans::iter).filter_map(|(first, last)| (first == last).then_some(first))
    }

    /// Readies it for being kept, with no spare room.
    pub fn into_shared(mut self) -> Rc<Self> {
        // A list that shrinks in place leaves a gap in the heap, which is too small for the next rule's.
        (self.matches, self.changes) = (exact(self.matches), exact(self.changes));
        Rc::new(self)
    }
}

impl Match {
    pub fn unknown(what: impl Into<String>) -> Self {
        Self::Unknown(Uncertainty::NotModelled, what.into())
    }

    /// The field has one of these bits, or if negated none.
    pub fn any_bit(field: Field, mask: u32, negated: bool) -> Self {
        Self::Bits { field, mask, value: 0, negated: !negated }
    }

    pub fn between(field: Field, first: impl Into<u128>, last: impl Into<u128>, negated: bool) -> Self {
        Self::In { field, spans: Spans::one((first.into(), last.into())), negated }
    }

    /// `field & mask == value`, where `value` and `mask` are as long as the field.
    pub fn masked(field: Field, value: &[u8], mask: &[u8], negated: bool) -> Self {
        let free = mask.iter().fold(0u128, |free, byte| free << 8 | u128::from(!byte));
        if free & free.wrapping_add(1) != 0 {
            return Self::unknown("a mask that is not a prefix");
        }
        Self::between(field, number(value) & !free, number(value) | free, negated)
    }
}

fn exact<T>(mut items: Vec<T>) -> Vec<T> {
    let mut moved = Vec::with_capacity(items.len());
    moved.append(&mut items);
    moved
}

/// Up to 16 bytes as a big-endian number.
pub fn number(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
}

pub fn address_number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

pub fn number_address(number: u128, family: Family) -> IpAddr {
    match family {
        Family::IPv4 => Ipv4Addr::from_bits(number as u32).into(),
        Family::IPv6 => Ipv6Addr::from_bits(number).into(),
    }
}

pub fn link_number(name: &str) -> u128 {
    number(&padded(name.as_bytes(), LINK_NAME_LENGTH, 0))
}

/// `bytes`, filled up with `filler` or cut to `length`.
pub fn padded(bytes: &[u8], length: usize, filler: u8) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize(length, filler);
    padded
}
