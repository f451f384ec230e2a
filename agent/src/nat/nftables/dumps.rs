//! Asks nf_tables for its tables, chains and sets.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    io,
};

use nix::{errno::Errno, sys::socket::SockProtocol};

use super::{
    consistent::Attempt,
    expressions,
    sets::{self, Listed},
};
use crate::{
    bytes::{self, Fields},
    nat::rule::{BaseChain, ChainHook},
    netlink::{self, Attributes, Netlink, malformed},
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
const NFTA_TABLE_USE: u16 = 3;
const NFTA_TABLE_HANDLE: u16 = 4;
const NFTA_CHAIN_HANDLE: u16 = 2;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_POLICY: u16 = 5;
const NFTA_CHAIN_TYPE: u16 = 7;
const NFTA_SET_FLAGS: u16 = 3;
const NFT_TABLE_F_DORMANT: u32 = 1;
const NFT_SET_INTERVAL: u32 = 4;
const NFT_SET_TIMEOUT: u32 = 0x10;
const NFT_SET_EVAL: u32 = 0x20;
pub const NFPROTO_INET: u8 = 1;
pub const NFPROTO_ARP: u8 = 3;
pub const NFPROTO_NETDEV: u8 = 5;
pub const NFPROTO_BRIDGE: u8 = 7;

pub const IPTABLES_CHAINS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

/// A table's family number and name.
pub type TableId = (u8, String);

/// A table and the chains that packets enter it by, of which a dormant table has none.
pub struct ListedTable {
    pub id: TableId,
    /// A table that is deleted and added again gets a new one, and numbers its rules from the start.
    pub handle: Option<[u8; 8]>,
    pub bases: Vec<BaseChain>,
}

/// What one dump of a chain or a set showed.
#[derive(Clone, Copy, Default)]
pub struct Dumped {
    /// A hash of its messages, without their counters.
    pub digest: u64,
    /// How many rules or elements it has.
    pub count: usize,
    /// A commit came during the dump, so parts may be missing or doubled.
    pub was_interrupted: bool,
    /// Packets or timeouts change it, with no commit.
    pub is_volatile: bool,
}

pub fn open() -> io::Result<Netlink> {
    Netlink::open(SockProtocol::NetlinkNetFilter)
}

/// `None` if the kernel has no nf_tables.
pub fn generation() -> io::Result<Option<u32>> {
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
pub fn list_tables(netlink: &mut Netlink) -> io::Result<Attempt<Vec<ListedTable>>> {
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

/// A table, its flags and handle, and how many chains and sets it has.
pub type TableHeader = (TableId, Vec<u8>, Option<u32>);

pub fn table_headers(netlink: &mut Netlink) -> io::Result<Vec<TableHeader>> {
    let mut tables = Vec::new();
    netlink.dump_unchecked(GET_TABLE, &[0; 4], |message| {
        let (attributes, (id, _)) = (Attributes::after(4, message), decode_table(message).ok_or(malformed("table"))?);
        let identity = [NFTA_TABLE_FLAGS, NFTA_TABLE_HANDLE].map(|kind| attributes.get(kind).unwrap_or_default());
        tables.push((id, identity.concat(), attributes.be32(NFTA_TABLE_USE)));
        Ok(())
    })?;
    Ok(tables)
}

/// The chain `name`, if it exists and is a base chain.
pub fn base_chain(netlink: &mut Netlink, (family, table): &TableId, name: &str) -> io::Result<Option<BaseChain>> {
    match netlink.get(GET_CHAIN, &[vec![*family, 0, 0, 0], text(TABLE, table), text(NFTA_CHAIN_NAME, name)].concat()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        answer => Ok(decode_base_chain(&answer?).map(|(_, base)| base)),
    }
}

/// Whether the table exists and is switched off, so that no packet enters it.
pub fn is_dormant(netlink: &mut Netlink, (family, table): &TableId) -> io::Result<bool> {
    match netlink.get(GET_TABLE, &[vec![*family, 0, 0, 0], text(TABLE, table)].concat()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        answer => Ok(decode_table(&answer?).ok_or_else(|| malformed("table"))?.1),
    }
}

/// A table, and whether it is switched off.
pub fn decode_table(message: &[u8]) -> Option<(TableId, bool)> {
    let attributes = Attributes::after(4, message);
    let is_dormant = attributes.be32(NFTA_TABLE_FLAGS)? & NFT_TABLE_F_DORMANT != 0;
    Some(((message.u8_at(0)?, attributes.text(TABLE)?), is_dormant))
}

/// `None` for a chain that packets come to only by a jump.
pub fn decode_base_chain(message: &[u8]) -> Option<(TableId, BaseChain)> {
    let attributes = Attributes::after(4, message);
    let hook = attributes.nested(NFTA_CHAIN_HOOK);
    let (number, priority) = (hook.be32(1)?, hook.be32(2)?.cast_signed());
    let links = hook.nested(4).map(|(_, name)| bytes::text(name)).chain(hook.text(3)).collect();
    let hook = match message.u8_at(0)? {
        NFPROTO_NETDEV => *[ChainHook::Ingress, ChainHook::Egress].get(number as usize)?,
        NFPROTO_ARP | NFPROTO_BRIDGE => ChainHook::Frames,
        _ => *ChainHook::ALL.get(number as usize)?,
    };
    let (is_nat, drops) = (attributes.text(NFTA_CHAIN_TYPE)? == "nat", attributes.be32(NFTA_CHAIN_POLICY) == Some(0));
    let base = BaseChain { name: attributes.text(NFTA_CHAIN_NAME)?, hook, priority, is_nat, drops, links };
    Some(((message.u8_at(0)?, attributes.text(TABLE)?), base))
}

/// Hands the message of each rule of `chain` to `each`.
pub fn rules(
    netlink: &mut Netlink,
    table: &TableId,
    chain: &str,
    mut each: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<Dumped> {
    let (mut digest, mut count) = (DefaultHasher::new(), 0);
    let was_interrupted = netlink.dump_unchecked(GET_RULE, &request(table, chain), |message| {
        expressions::digest(message, &mut digest);
        count += 1;
        each(message)
    })?;
    Ok(Dumped { digest: digest.finish(), count, was_interrupted, is_volatile: false })
}

/// Hands up to `most` elements of `set` to `each`, and says whether they stand for intervals. The count is higher if
/// there are more.
pub fn elements(
    netlink: &mut Netlink,
    table: &TableId,
    set: &str,
    most: usize,
    mut each: impl FnMut(Listed),
) -> io::Result<(Dumped, bool)> {
    let request = request(table, set);
    let flags = Attributes::after(4, &netlink.get(GET_SET, &request)?).be32(NFTA_SET_FLAGS).unwrap_or(0);
    let mut dumped = Dumped { is_volatile: flags & (NFT_SET_TIMEOUT | NFT_SET_EVAL) != 0, ..Dumped::default() };
    let result = netlink.dump_unchecked(GET_ELEMENTS, &request, |message| {
        for element in sets::listed(message) {
            // The order of a dump changes when the kernel's hash table grows.
            (dumped.digest, dumped.count) = (dumped.digest.wrapping_add(element.digest()), dumped.count + 1);
            each(element);
        }
        if dumped.count > most { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
    });
    if dumped.count > most {
        *netlink = open()?;
        return Ok((Dumped { digest: u64::MAX, ..dumped }, false));
    }
    Ok((Dumped { was_interrupted: result?, ..dumped }, flags & NFT_SET_INTERVAL != 0))
}

/// Asks about the chain or set `name`.
fn request((family, table): &TableId, name: &str) -> Vec<u8> {
    [vec![*family, 0, 0, 0], text(TABLE, table), text(NAME, name)].concat()
}

fn text(kind: u16, text: &str) -> Vec<u8> {
    netlink::attribute(kind, &[text.as_bytes(), &[0]].concat())
}
