//! The one form that nftables expressions and iptables entries are both decoded into.

use std::{io, net::IpAddr, rc::Rc};

use portdrift_model::Hook;

/// A rule: if a packet passes every match, the action is taken.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Rule {
    /// In the kernel's order, which deleting the rule by its text has to repeat.
    pub matches: Vec<Match>,
    pub action: Action,
    /// What nftables knows it by.
    pub handle: Option<u64>,
    /// The map that it is an element of. A rule that looks a packet up is decoded into one for each element.
    pub map: Option<String>,
}

/// One condition of a rule.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Match {
    /// The field lies in one of the spans, or if negated in none.
    In {
        field: Field,
        spans: Vec<Span>,
        negated: bool,
    },
    /// It has the same answer for the first packet of every connection to a local address.
    Fixed(bool),
    Comment(String),
    /// It looks in the ipset that only the kernel knows.
    IpSet,
    /// It depends on what is not modelled, as named.
    Unknown(String),
}

/// The values from the first to the second, both included. Addresses and link names count as big-endian numbers.
pub type Span = (u128, u128);

/// A property of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Destination,
    Source,
    /// The route type of the source address, such as [`RTN_LOCAL`].
    SourceType,
    Protocol,
    Port,
    /// The destination port, as `-m multiport` tests it.
    Multiport,
    InLink,
    OutLink,
}

pub const RTN_UNICAST: u8 = 1;
pub const RTN_LOCAL: u8 = 2;
/// The connection state of every packet that NAT chains see, as a bit of nftables' and iptables' masks.
pub const STATE_NEW: u32 = 1 << 3;
/// The flags of every TCP packet that NAT chains see.
pub const TCP_SYN: u8 = 2;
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
    /// DNAT. What is missing stays as it was.
    Translate {
        address: Option<IpAddr>,
        port: Option<u16>,
    },
    /// It may take or stop the packet in a way that is not modelled, as named.
    Opaque(String),
}

/// A chain that packets enter a table by.
#[derive(Clone, Debug, Hash)]
pub struct BaseChain {
    pub name: String,
    pub hook: Hook,
    pub priority: i32,
}

/// A rule that a packet matched, and where it is.
#[derive(Clone)]
pub struct Step {
    pub chain: Rc<str>,
    pub position: usize,
    pub rule: Rc<Rule>,
}

/// Gives the chains of one table on demand.
pub trait Chains {
    /// Hands the rules of `chain` to `each` in order. A chain that does not exist has none.
    fn read(&mut self, chain: &str, each: &mut dyn FnMut(Rule)) -> io::Result<()>;
}

impl Rule {
    pub fn comment(&self) -> Option<&str> {
        self.matches.iter().find_map(|test| if let Match::Comment(text) = test { Some(text.as_str()) } else { None })
    }

    /// The chain that it jumps or goes to.
    pub fn target_chain(&self) -> Option<&str> {
        if let Action::Jump(chain) | Action::Goto(chain) = &self.action { Some(chain) } else { None }
    }

    /// The single values that it requires of `wanted`.
    pub fn exact_values(&self, wanted: Field) -> impl Iterator<Item = u128> + '_ {
        let spans = self.matches.iter().flat_map(move |test| match test {
            Match::In { field, spans, negated: false } if *field == wanted => &spans[..],
            _ => &[],
        });
        spans.filter_map(|&(first, last)| (first == last).then_some(first))
    }
}

impl Match {
    pub fn between(field: Field, first: impl Into<u128>, last: impl Into<u128>, negated: bool) -> Self {
        Self::In { field, spans: vec![(first.into(), last.into())], negated }
    }

    /// `field & mask == value`, where `value` and `mask` are as long as the field.
    pub fn masked(field: Field, value: &[u8], mask: &[u8], negated: bool) -> Self {
        let free = mask.iter().fold(0u128, |free, byte| free << 8 | u128::from(!byte));
        if free & free.wrapping_add(1) != 0 {
            return Self::Unknown("a mask that is not a prefix".into());
        }
        Self::between(field, number(value) & !free, number(value) | free, negated)
    }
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

/// `bytes`, filled up with `filler` or cut to `length`.
pub fn padded(bytes: &[u8], length: usize, filler: u8) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize(length, filler);
    padded
}
