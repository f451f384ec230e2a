//! The `nat` tables of legacy iptables, which the kernel hands over whole through `getsockopt`.

pub mod entries;

use std::{
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
    time::Instant,
};

use nix::{
    errno::Errno,
    libc,
    sys::socket::{self, AddressFamily, SockFlag, SockType},
};
use portdrift_model::{Datapath, Family, Hook};

use self::entries::Entries;
use super::{
    Translations,
    dialect::Table,
    mappings::find_mappings,
    packet::Node,
    rule::{BaseChain, padded},
};
use crate::{
    bytes::{FAMILIES, Fields},
    netlink::{self, malformed},
    source::{Access, SourceError, SourceResult},
    throttle::{Freshness, Throttle},
};

const SO_GET_INFO: i32 = 64;
const SO_GET_ENTRIES: i32 = 65;
const INFO_LENGTH: usize = 84;
const NAME_LENGTH: usize = 32;
const ENTRIES_HEADER: usize = 40;
const NAT_PRIORITY: i32 = -100;
/// The built-in chains of a `nat` table, by hook number.
const BUILTIN: [(usize, &str); 4] = [(0, "PREROUTING"), (1, "INPUT"), (3, "OUTPUT"), (4, "POSTROUTING")];

/// A table's family and its `ipt_getinfo`.
type Info = (Family, Vec<u8>);

/// Reads both families' tables, and remembers their translations.
#[derive(Default)]
pub struct Legacy {
    /// The tables have no generation, so a change that keeps their sizes shows only in a full read.
    throttle: Throttle,
    last: Option<(Vec<Info>, Node, Translations)>,
}

impl Legacy {
    pub fn read(&mut self, node: &Node, freshness: Freshness) -> SourceResult<Translations> {
        netlink::consistently(|| self.read_once(node, freshness))
            .map_err(|error| SourceError::failed("legacy iptables", &error, Access::NetAdmin))?
            .ok_or_else(|| SourceError::Absent("legacy iptables has no nat table".into()))
    }

    fn read_once(&mut self, node: &Node, freshness: Freshness) -> io::Result<Option<Translations>> {
        let mut infos = Vec::new();
        for family in FAMILIES {
            if has_nat_table(family)? {
                infos.push((family, get_option(family, SO_GET_INFO, padded(b"nat", INFO_LENGTH, 0))?));
            }
        }
        if infos.is_empty() {
            return Ok(None);
        }
        if let Some((last_infos, last_node, found)) = &self.last
            && (last_infos, last_node) == (&infos, node)
            && !self.throttle.is_due(freshness)
        {
            return Ok(Some(found.clone()));
        }
        let (started, mut found) = (Instant::now(), Translations::default());
        for (family, info) in &infos {
            found.extend(read_table(*family, info, node)?);
        }
        self.throttle.record_read(started);
        self.last = Some((infos, node.clone(), found.clone()));
        Ok(Some(found))
    }
}

/// Asking for a table that does not exist would create it.
fn has_nat_table(family: Family) -> io::Result<bool> {
    let list = if family == Family::IPv4 { "ip_tables_names" } else { "ip6_tables_names" };
    match fs::read_to_string(format!("/proc/thread-self/net/{list}")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        names => Ok(names?.lines().any(|name| name == "nat")),
    }
}

/// `info` is an `ipt_getinfo`: the name, the hooks, their entries' offsets, and last the table's size.
fn read_table(family: Family, info: &[u8], node: &Node) -> io::Result<Translations> {
    let word = |offset| info.u32_at(offset).ok_or_else(|| malformed("table header"));
    let size = word(INFO_LENGTH - 4)?;
    let mut request = vec![0; ENTRIES_HEADER + size as usize];
    request[..3].copy_from_slice(b"nat");
    request[NAME_LENGTH..][..4].copy_from_slice(&size.to_ne_bytes());
    let block = get_option(family, SO_GET_ENTRIES, request)?;
    // A table of the same size may have taken its place, with its chains at other offsets.
    if get_option(family, SO_GET_INFO, padded(b"nat", INFO_LENGTH, 0))? != info {
        return Err(netlink::changed());
    }
    let offset = |&(hook, name)| Ok((word(NAME_LENGTH + 4 + 4 * hook)? as usize, name));
    let builtin = BUILTIN.iter().map(offset).collect::<io::Result<Vec<_>>>()?;
    mappings_in_block(family, &block[ENTRIES_HEADER..], &builtin, node)
}

/// The mappings in a table's entries.
pub fn mappings_in_block(
    family: Family,
    block: &[u8],
    builtin: &[(usize, &'static str)],
    node: &Node,
) -> io::Result<Translations> {
    let mut entries = Entries::index(family, block, builtin).ok_or_else(|| malformed("iptables table"))?;
    let bases = [("PREROUTING", Hook::Prerouting), ("OUTPUT", Hook::Output)].map(|(name, hook)| BaseChain {
        name: name.into(),
        hook,
        priority: NAT_PRIORITY,
    });
    find_mappings(&Table { datapath: Datapath::IptablesLegacy, family, name: "nat".into() }, &bases, &mut entries, node)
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
