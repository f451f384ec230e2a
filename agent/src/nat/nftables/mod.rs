//! The NAT chains in nf_tables, whether iptables-nft or `nft` wrote them, read chain by chain over netlink.

pub mod expressions;
mod registers;
pub mod sets;

use std::{collections::HashMap, io, rc::Rc, time::Instant};

use nix::{errno::Errno, sys::socket::SockProtocol};
use portdrift_model::{Datapath, Family, Hook};

use self::sets::Element;
use super::{
    Translations,
    dialect::Table,
    packet::Node,
    rule::{BaseChain, Chains, Rule},
    survey::survey,
};
use crate::{
    bytes::{self, FAMILIES, Fields},
    host::Host,
    netlink::{self, Attributes, Netlink, malformed},
    outcome::{Needs, Outcome, Unread},
    pace::{Freshness, LONGEST_REST},
};

const SUBSYSTEM: u16 = 10 << 8;
const GET_TABLE: u16 = SUBSYSTEM | 1;
const GET_CHAIN: u16 = SUBSYSTEM | 4;
const GET_RULE: u16 = SUBSYSTEM | 7;
const GET_SET: u16 = SUBSYSTEM | 10;
const GET_ELEMENTS: u16 = SUBSYSTEM | 13;
const GET_GENERATION: u16 = SUBSYSTEM | 16;
/// In every kind of message the table is the first attribute. A rule's chain and a set's name are the second.
const TABLE: u16 = 1;
const NAME: u16 = 2;
const NFTA_GEN_ID: u16 = 1;
const NFTA_TABLE_FLAGS: u16 = 2;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_TYPE: u16 = 7;
const NFTA_SET_FLAGS: u16 = 3;
const NFT_TABLE_F_DORMANT: u32 = 1;
const NFT_SET_INTERVAL: u32 = 4;
const NFPROTO_INET: u8 = 1;

/// A table's family number and name.
type TableId = (u8, String);

/// What the tables came to, by who wrote them. `None` where there is no table of that kind.
#[derive(Clone, Default)]
struct Found {
    iptables: Option<Translations>,
    native: Option<Translations>,
}

/// Reads the rule set, and again only once its generation or the node's addresses have changed.
#[derive(Default)]
pub struct Nftables {
    last: Option<(u32, Node, Found)>,
    read_at: Option<Instant>,
}

impl Nftables {
    /// The translations of iptables-nft, and those of native tables.
    pub fn read(&mut self, host: &mut Host, node: &Node, freshness: Freshness) -> [Outcome<Translations>; 2] {
        let read = if host.would_load("nf_tables") { Ok(Found::default()) } else { self.read_whole(node, freshness) };
        match read {
            Ok(Found { iptables, native }) => [
                iptables.ok_or_else(|| Unread::Absent("iptables-nft has no nat table".into())),
                native.ok_or_else(|| Unread::Absent("no native nftables table has a NAT chain".into())),
            ],
            Err(error) => ["iptables-nft", "nftables"].map(|what| Err(Unread::failed(what, &error, Needs::NetAdmin))),
        }
    }

    /// A burst of commits can tear every attempt. A routine scan then repeats the last read, and reports no gap
    /// that would be gone in the next.
    fn read_whole(&mut self, node: &Node, freshness: Freshness) -> io::Result<Found> {
        let read = netlink::consistently(|| self.read_once(node));
        let is_recent = freshness == Freshness::Routine && self.read_at.is_some_and(|at| at.elapsed() < LONGEST_REST);
        match (&read, &self.last) {
            (Ok(_), _) => self.read_at = Some(Instant::now()),
            (Err(error), Some((.., found))) if error.kind() == io::ErrorKind::Interrupted && is_recent => {
                return Ok(found.clone());
            }
            (Err(_), _) => {}
        }
        read
    }

    fn read_once(&mut self, node: &Node) -> io::Result<Found> {
        let Some(before) = generation()? else { return Ok(Found::default()) };
        if let Some((generation, last_node, found)) = &self.last
            && (*generation, last_node) == (before, node)
        {
            return Ok(found.clone());
        }
        // A change between two dumps can also show as an error, such as a set that is gone.
        let found = read_tables(node);
        if generation()? != Some(before) {
            return Err(netlink::changed());
        }
        Ok(self.last.insert((before, node.clone(), found?)).2.clone())
    }
}

fn open() -> io::Result<Netlink> {
    Netlink::open(SockProtocol::NetlinkNetFilter)
}

/// `None` if the kernel has no nf_tables.
fn generation() -> io::Result<Option<u32>> {
    match open().and_then(|mut netlink| netlink.get(GET_GENERATION, &[0; 4])) {
        Ok(answer) => Attributes::after(4, &answer).be32(NFTA_GEN_ID).map(Some).ok_or_else(|| malformed("generation")),
        Err(error) => match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EINVAL | Errno::EPROTONOSUPPORT | Errno::EOPNOTSUPP) => Ok(None),
            _ => Err(error),
        },
    }
}

fn read_tables(node: &Node) -> io::Result<Found> {
    let (mut rules, mut sets) = (open()?, open()?);
    let (mut tables, mut bases) = (Vec::new(), HashMap::<TableId, Vec<BaseChain>>::new());
    rules.dump(GET_TABLE, &[0; 4], |message| {
        tables.push(decode_table(message).ok_or_else(|| malformed("table"))?);
        Ok(())
    })?;
    rules.dump(GET_CHAIN, &[0; 4], |message| {
        if let Some((table, base)) = decode_base_chain(message) {
            bases.entry(table).or_default().push(base);
        }
        Ok(())
    })?;
    let mut found = Found::default();
    for (id, is_dormant) in tables {
        let bases = bases.remove(&id).filter(|_| !is_dormant).unwrap_or_default();
        let is_iptables = id.1 == "nat"
            && id.0 != NFPROTO_INET
            && (bases.is_empty() || bases.iter().any(|base| ["PREROUTING", "OUTPUT"].contains(&base.name.as_str())));
        let (datapath, all) = match is_iptables {
            true => (Datapath::IptablesNft, &mut found.iptables),
            false => (Datapath::Nftables, &mut found.native),
        };
        for family in
            FAMILIES.into_iter().filter(|&family| id.0 == NFPROTO_INET || id.0 == bytes::family_number(family))
        {
            let table = Table { datapath, family, name: id.1.clone() };
            if !bases.is_empty() || !super::dialect::host_port_chains(&table).is_empty() {
                let mut chains = TableChains { id: &id, family, rules: &mut rules, sets: &mut sets };
                all.get_or_insert_default().extend(survey(&table, &bases, &mut chains, node)?);
            }
        }
    }
    Ok(found)
}

/// A table, and whether it is switched off.
pub fn decode_table(message: &[u8]) -> Option<(TableId, bool)> {
    let attributes = Attributes::after(4, message);
    let is_dormant = attributes.be32(NFTA_TABLE_FLAGS)? & NFT_TABLE_F_DORMANT != 0;
    Some(((message.u8_at(0)?, attributes.text(TABLE)?), is_dormant))
}

/// `None` for any chain but one that translates destinations.
pub fn decode_base_chain(message: &[u8]) -> Option<(TableId, BaseChain)> {
    let attributes = Attributes::after(4, message);
    let hook = attributes.nested(NFTA_CHAIN_HOOK);
    let (number, priority) = (hook.be32(1)?, hook.be32(2)?.cast_signed());
    let hook = match (attributes.text(NFTA_CHAIN_TYPE)?.as_str(), number) {
        ("nat", 0) => Hook::Prerouting,
        ("nat", 3) => Hook::Output,
        _ => return None,
    };
    let base = BaseChain { name: attributes.text(NFTA_CHAIN_NAME)?, hook, priority };
    Some(((message.u8_at(0)?, attributes.text(TABLE)?), base))
}

/// One table's chains. Sets have a socket of their own, since they are asked for in the middle of a dump of rules.
struct TableChains<'a> {
    id: &'a TableId,
    family: Family,
    rules: &'a mut Netlink,
    sets: &'a mut Netlink,
}

impl Chains for TableChains<'_> {
    fn read(&mut self, chain: &str, each: &mut dyn FnMut(Rule)) -> io::Result<()> {
        let mut sets = |name: &str| read_set(self.sets, &request(self.id, name));
        let decode = |message: &[u8]| expressions::decode(message, self.family, &mut sets, each);
        self.rules.dump(GET_RULE, &request(self.id, chain), decode)
    }
}

fn read_set(netlink: &mut Netlink, request: &[u8]) -> io::Result<Rc<[Element]>> {
    let flags = Attributes::after(4, &netlink.get(GET_SET, request)?).be32(NFTA_SET_FLAGS).unwrap_or(0);
    let mut elements = Vec::new();
    netlink.dump(GET_ELEMENTS, request, |message| {
        elements.extend(sets::decode(message));
        Ok(())
    })?;
    Ok(sets::arrange(elements, flags & NFT_SET_INTERVAL != 0).into())
}

/// Asks about the chain or set `name`.
fn request((family, table): &TableId, name: &str) -> Vec<u8> {
    let text = |kind, text: &str| netlink::attribute(kind, &[text.as_bytes(), &[0]].concat());
    [vec![*family, 0, 0, 0], text(TABLE, table), text(NAME, name)].concat()
}
