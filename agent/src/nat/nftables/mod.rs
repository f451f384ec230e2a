//! The NAT chains in nf_tables, whether iptables-nft or `nft` wrote them, read chain by chain over netlink.

mod consistent;
pub mod expressions;
mod registers;
pub mod sets;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    rc::Rc,
    time::Instant,
};

use nix::{errno::Errno, sys::socket::SockProtocol};
use portdrift_model::{Datapath, Family, Hook};

use self::{consistent::Attempt, sets::Element};
use super::{
    Translations,
    dialect::Table,
    mappings::find_mappings,
    packet::Node,
    rule::{BaseChain, Chains, Rule},
};
use crate::{
    bytes::{self, FAMILIES, Fields},
    host::Host,
    netlink::{self, Attributes, Netlink, malformed},
    source::{Access, SourceError, SourceResult},
    throttle::{Freshness, MAX_AGE},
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
const NFTA_TABLE_HANDLE: u16 = 4;
const NFTA_CHAIN_HANDLE: u16 = 2;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_TYPE: u16 = 7;
const NFTA_SET_FLAGS: u16 = 3;
const NFT_TABLE_F_DORMANT: u32 = 1;
const NFT_SET_INTERVAL: u32 = 4;
const NFPROTO_INET: u8 = 1;

/// A table's family number and name.
type TableId = (u8, String);

/// A table and the NAT chains that packets enter it by, of which a dormant table has none.
struct ListedTable {
    id: TableId,
    /// A table that is deleted and added again gets a new one, and numbers its rules from the start.
    handle: Option<[u8; 8]>,
    bases: Vec<BaseChain>,
}

/// The translations in the tables, by who wrote them. `None` where there is no table of that kind.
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
    pub fn read(&mut self, host: &mut Host, node: &Node, freshness: Freshness) -> [SourceResult<Translations>; 2] {
        let read = if host.would_load("nf_tables") { Ok(Found::default()) } else { self.read_whole(node, freshness) };
        match read {
            Ok(Found { iptables, native }) => [
                iptables.ok_or_else(|| SourceError::Absent("iptables-nft has no nat table".into())),
                native.ok_or_else(|| SourceError::Absent("no native nftables table has a NAT chain".into())),
            ],
            Err(error) => {
                ["iptables-nft", "nftables"].map(|what| Err(SourceError::failed(what, &error, Access::NetAdmin)))
            }
        }
    }

    /// A burst of commits to NAT rules can fail every attempt. A routine scan then repeats the last read, and reports no gap
    /// that would be gone in the next.
    fn read_whole(&mut self, node: &Node, freshness: Freshness) -> io::Result<Found> {
        let read = self.read_if_changed(node);
        let is_recent = freshness == Freshness::Routine && self.read_at.is_some_and(|at| at.elapsed() < MAX_AGE);
        match (&read, &self.last) {
            (Ok(_), _) => self.read_at = Some(Instant::now()),
            (Err(error), Some((.., found))) if error.kind() == io::ErrorKind::Interrupted && is_recent => {
                return Ok(found.clone());
            }
            (Err(_), _) => {}
        }
        read
    }

    fn read_if_changed(&mut self, node: &Node) -> io::Result<Found> {
        let Some(before) = generation()? else { return Ok(Found::default()) };
        if let Some((generation, last_node, found)) = &self.last
            && (*generation, last_node) == (before, node)
        {
            return Ok(found.clone());
        }
        let found = read_consistently(|| read_tables(node))?;
        Ok(self.last.insert((before, node.clone(), found)).2.clone())
    }
}

fn read_consistently(mut read: impl FnMut() -> io::Result<(Found, u64)>) -> io::Result<Found> {
    consistent::read(|| {
        let (before, result) = (generation()?, read());
        let was_quiet = generation()? == before;
        // A change between two dumps can also show as an error, such as a set that is gone.
        let (value, content) = result.map_err(|error| if was_quiet { error } else { netlink::changed() })?;
        Ok(Attempt { value, content, was_quiet })
    })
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

/// The kernel resumes a dump by position, so any chain that comes or goes can hide a base chain. The content of
/// this read is therefore every table and chain.
fn list_tables(netlink: &mut Netlink) -> io::Result<Attempt<Vec<ListedTable>>> {
    let (mut tables, mut bases) = (Vec::new(), HashMap::<TableId, Vec<BaseChain>>::new());
    let mut content = DefaultHasher::new();
    let mut interrupted = netlink.dump_unchecked(GET_TABLE, &[0; 4], |message| {
        let handle = Attributes::after(4, message).get(NFTA_TABLE_HANDLE).and_then(|handle| handle.array_at(0));
        tables.push((decode_table(message).ok_or_else(|| malformed("table"))?, handle));
        Ok(())
    })?;
    tables.hash(&mut content);
    interrupted |= netlink.dump_unchecked(GET_CHAIN, &[0; 4], |message| {
        let attributes = Attributes::after(4, message);
        (message.first(), attributes.get(TABLE), attributes.get(NFTA_CHAIN_HANDLE)).hash(&mut content);
        if let Some((table, base)) = decode_base_chain(message) {
            bases.entry(table).or_default().push(base);
        }
        Ok(())
    })?;
    let listed = tables.into_iter().map(|((id, is_dormant), handle)| {
        let bases = bases.remove(&id).filter(|_| !is_dormant).unwrap_or_default();
        ListedTable { id, handle, bases }
    });
    Ok(Attempt { value: listed.collect(), content: content.finish(), was_quiet: !interrupted })
}

/// The translations, and a hash of the tables, base chains and rules that they were worked out from.
fn read_tables(node: &Node) -> io::Result<(Found, u64)> {
    let (mut rules, mut sets) = (open()?, open()?);
    let (mut found, mut content) = (Found::default(), DefaultHasher::new());
    for ListedTable { id, handle, bases } in consistent::read(|| list_tables(&mut rules))? {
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
                (&id, handle, &bases).hash(&mut content);
                let mut chains =
                    TableChains { id: &id, family, rules: &mut rules, sets: &mut sets, content: &mut content };
                all.get_or_insert_default().extend(find_mappings(&table, &bases, &mut chains, node)?);
            }
        }
    }
    Ok((found, content.finish()))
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
    /// Takes each rule as decoded: with its sets' elements, and without its counters.
    content: &'a mut DefaultHasher,
}

impl Chains for TableChains<'_> {
    fn read(&mut self, chain: &str, each: &mut dyn FnMut(Rule)) -> io::Result<()> {
        let mut sets = |name: &str| read_set(self.sets, &request(self.id, name));
        chain.hash(self.content);
        let mut each = |rule: Rule| {
            rule.hash(self.content);
            each(rule);
        };
        let decode = |message: &[u8]| expressions::decode(message, self.family, &mut sets, &mut each);
        self.rules.dump_unchecked(GET_RULE, &request(self.id, chain), decode).map(drop)
    }
}

fn read_set(netlink: &mut Netlink, request: &[u8]) -> io::Result<Rc<[Element]>> {
    let flags = Attributes::after(4, &netlink.get(GET_SET, request)?).be32(NFTA_SET_FLAGS).unwrap_or(0);
    let mut elements = Vec::new();
    netlink.dump_unchecked(GET_ELEMENTS, request, |message| {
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
