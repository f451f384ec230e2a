//! The tables of legacy iptables, which the kernel hands over whole through `getsockopt`.

pub mod entries;

use std::{
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::{
    errno::Errno,
    libc,
    sys::socket::{self, AddressFamily, SockFlag, SockType},
};
use portdrift_model::{Datapath, Family, Frontend};

use self::entries::Entries;
use super::{
    Firewall, Translations,
    dialect::Table,
    mappings::find_mappings,
    packet::Node,
    rule::{Action, BaseChain, ChainHook, Chains, padded},
    ruleset::{TableRules, Wanted},
};
use crate::{
    bytes::{FAMILIES, Fields},
    memory,
    netlink::{self, malformed},
    source::{Access, SourceError, SourceResult},
    throttle::{CpuTime, Freshness, Throttle},
};

const SO_GET_INFO: i32 = 64;
const SO_GET_ENTRIES: i32 = 65;
const INFO_LENGTH: usize = 84;
const NAME_LENGTH: usize = 32;
const ENTRIES_HEADER: usize = 40;
/// A change to a table of more bytes than this can wait, as reading it is costly.
const LARGE_TABLE: usize = 8 << 20;
/// Each table and its priority.
const TABLES: [(&str, i32); 5] = [("nat", -100), ("raw", -300), ("mangle", -150), ("filter", 0), ("security", 50)];
/// The built-in chains, by hook number.
const BUILTIN: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

/// One table that exists.
#[derive(Clone, PartialEq)]
struct Listed {
    family: Family,
    name: &'static str,
    priority: i32,
    /// An `ipt_getinfo`: the name, the hooks, their entries' offsets, and last the table's size.
    info: Vec<u8>,
}

impl Listed {
    fn size(&self) -> usize {
        self.info.u32_at(INFO_LENGTH - 4).unwrap_or(0) as usize
    }

    fn is_same_table(&self, other: &Self) -> bool {
        (self.family, self.name) == (other.family, other.name)
    }
}

/// One table as it was last read.
struct Kept {
    listed: Listed,
    node: Node,
    /// Only a `nat` table has any.
    translations: Option<SourceResult<Translations>>,
    rules: SourceResult<TableRules>,
    /// The tables have no generation, so a change that keeps the size shows only in a full read.
    full_read: Throttle,
    read_of_a_change: Throttle,
}

/// Reads both families' tables, and remembers what they hold.
#[derive(Default)]
pub struct Legacy {
    tables: Vec<Kept>,
}

impl Legacy {
    /// The Services at `traced` are read whole.
    pub fn read(
        &mut self,
        node: &Node,
        freshness: Freshness,
        traced: &[Frontend],
    ) -> (SourceResult<Translations>, Firewall) {
        if let Err(error) = netlink::consistently(|| self.refresh(node, freshness, traced)) {
            return (Err(failure(&error)), Err(failure(&error)));
        }
        let translations = self.tables.iter().filter_map(|kept| kept.translations.clone()).reduce(|all, more| {
            let mut all = all?;
            all.extend(more?);
            Ok(all)
        });
        let absent = || Err(SourceError::Absent("legacy iptables has no nat table".into()));
        (translations.unwrap_or_else(absent), self.last_read())
    }

    /// All rules, as the last scan had them.
    pub fn last_read(&self) -> Firewall {
        self.tables.iter().map(|kept| kept.rules.clone()).collect()
    }

    fn refresh(&mut self, node: &Node, freshness: Freshness, traced: &[Frontend]) -> io::Result<()> {
        let all = list_tables()?;
        // What is out of date goes first, since a large table does not fit beside its old copy.
        self.tables.retain(|kept| all.iter().any(|listed| kept.will_do_for(listed, node, freshness)));
        for (position, listed) in all.into_iter().enumerate() {
            if !self.tables.iter().any(|kept| kept.listed.is_same_table(&listed)) {
                self.tables.insert(position, Kept::read(listed, node, traced)?);
            }
        }
        Ok(())
    }
}

impl Kept {
    fn read(listed: Listed, node: &Node, traced: &[Frontend]) -> io::Result<Self> {
        let started = CpuTime::now();
        let (translations, rules) = match decode_table(&listed, node, traced) {
            Ok(decoded) => decoded,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Err(error),
            Err(error) => ((listed.name == "nat").then(|| Err(failure(&error))), Err(failure(&error))),
        };
        let (mut full_read, mut read_of_a_change) = (Throttle::default(), Throttle::default());
        full_read.record_read(started);
        if listed.size() > LARGE_TABLE {
            memory::release();
            read_of_a_change.record_short_read(started);
        }
        Ok(Self { listed, node: node.clone(), translations, rules, full_read, read_of_a_change })
    }

    fn will_do_for(&self, listed: &Listed, node: &Node, freshness: Freshness) -> bool {
        let throttle = if self.listed == *listed { &self.full_read } else { &self.read_of_a_change };
        self.listed.is_same_table(listed) && self.node == *node && !throttle.is_due(freshness)
    }
}

type Decoded = (Option<SourceResult<Translations>>, SourceResult<TableRules>);

fn decode_table(listed: &Listed, node: &Node, traced: &[Frontend]) -> io::Result<Decoded> {
    let (block, builtin) = read_table(listed)?;
    let (mut rules, mut entries) = open_block(listed.family, listed.name, &block[ENTRIES_HEADER..], &builtin)?;
    rules.bases.iter_mut().for_each(|base| base.priority = listed.priority);
    let translations = (listed.name == "nat").then(|| find_mappings(&mut rules, &mut entries, node)).transpose()?;
    let completed = rules.complete(&mut entries, &mut Wanted::new(node, traced));
    Ok((translations.map(Ok), completed.map(|()| rules).map_err(|error| failure(&error))))
}

/// Hands the chains of `table` to `read`. A table that does not exist gives the default.
pub fn visit<T: Default>(table: &Table, read: impl FnOnce(&mut dyn Chains) -> io::Result<T>) -> io::Result<T> {
    let fetch = || {
        let listed = list_tables()?.into_iter().find(|it| (it.family, it.name) == (table.family, &table.name));
        listed.as_ref().map(read_table).transpose()
    };
    let Some((block, builtin)) = netlink::consistently(fetch)? else { return Ok(T::default()) };
    read(&mut open_block(table.family, &table.name, &block[ENTRIES_HEADER..], &builtin)?.1)
}

fn failure(error: &io::Error) -> SourceError {
    SourceError::failed("legacy iptables", error, Access::NetAdmin)
}

/// Asking for a table that does not exist would create it.
fn list_tables() -> io::Result<Vec<Listed>> {
    let mut tables = Vec::new();
    for family in FAMILIES {
        let list = if family == Family::IPv4 { "ip_tables_names" } else { "ip6_tables_names" };
        let names = match fs::read_to_string(format!("/proc/thread-self/net/{list}")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            names => names?,
        };
        for (name, priority) in TABLES.into_iter().filter(|(name, _)| names.lines().any(|listed| listed == *name)) {
            tables.push(Listed { family, name, priority, info: table_info(family, name)? });
        }
    }
    Ok(tables)
}

fn table_info(family: Family, name: &str) -> io::Result<Vec<u8>> {
    get_option(family, SO_GET_INFO, padded(name.as_bytes(), INFO_LENGTH, 0))
}

/// The offset and the name of a built-in chain.
type Builtin = (usize, &'static str);

/// The table's entries behind their header, and its built-in chains.
fn read_table(Listed { family, name, info, .. }: &Listed) -> io::Result<(Vec<u8>, Vec<Builtin>)> {
    let word = |offset| info.u32_at(offset).ok_or_else(|| malformed("table header"));
    let (hooks, size) = (word(NAME_LENGTH)?, word(INFO_LENGTH - 4)?);
    // The index of its chains takes up to an eighth more.
    memory::ensure_room_for_rules(size as usize + size as usize / 8)?;
    let mut request = vec![0; ENTRIES_HEADER + size as usize];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[NAME_LENGTH..][..4].copy_from_slice(&size.to_ne_bytes());
    let block = get_option(*family, SO_GET_ENTRIES, request)?;
    // A table of the same size may have taken its place, with its chains at other offsets.
    if table_info(*family, name)? != *info {
        return Err(netlink::changed());
    }
    let present = BUILTIN.into_iter().enumerate().filter(|(hook, _)| hooks & 1 << hook != 0);
    let builtin = present.map(|(hook, chain)| Ok((word(NAME_LENGTH + 4 + 4 * hook)? as usize, chain)));
    Ok((block, builtin.collect::<io::Result<_>>()?))
}

/// Indexes a table's entries, and finds its base chains and their policies.
pub fn open_block<'a>(
    family: Family,
    name: &str,
    block: &'a [u8],
    builtin: &[Builtin],
) -> io::Result<(TableRules, Entries<'a>)> {
    let entries = Entries::index(family, block, builtin).ok_or_else(|| malformed("iptables table"))?;
    let mut bases = Vec::new();
    for (chain, hook) in BUILTIN.into_iter().zip(ChainHook::ALL) {
        if builtin.iter().any(|(_, present)| *present == chain) {
            let drops = entries.policy(chain) == Some(Action::Drop);
            bases.push(BaseChain {
                name: chain.into(),
                hook,
                priority: 0,
                is_nat: name == "nat",
                drops,
                links: vec![],
            });
        }
    }
    let table = Table { datapath: Datapath::IptablesLegacy, family, name: name.into() };
    Ok((TableRules::new(table, if family == Family::IPv4 { "ip" } else { "ip6" }, bases), entries))
}

/// Passes `buffer` to the kernel, which reads the question from it and writes the answer over it.
#[allow(unsafe_code)]
fn get_option(family: Family, option: i32, mut buffer: Vec<u8>) -> io::Result<Vec<u8>> {
    let (domain, level) = match family {
        Family::IPv4 => (AddressFamily::Inet, libc::IPPROTO_IP),
        Family::IPv6 => (AddressFamily::Inet6, libc::IPPROTO_IPV6),
    };
    // iptables opens a raw socket, which needs NET_RAW. The kernel answers on any.
    let socket: OwnedFd = socket::socket(domain, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let mut length = libc::socklen_t::try_from(buffer.len()).map_err(io::Error::other)?;
    // SAFETY: `buffer` is valid for reads and writes of `length` bytes, and the kernel writes no more than that.
    // No safe wrapper passes data in through `getsockopt`.
    let status =
        unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, buffer.as_mut_ptr().cast(), &raw mut length) };
    match Errno::result(status) {
        Ok(_) => Ok(buffer),
        Err(Errno::EAGAIN) => Err(netlink::changed()),
        Err(errno) => Err(errno.into()),
    }
}
