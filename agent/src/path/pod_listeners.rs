//! Lists the listeners in a pod's `/proc/PID/net`.
//!
//! Listeners come first in the TCP tables. After each row that it hands out, the kernel looks for the next. After the
//! last listener it searches the machine's connections for one of this pod's, and no way of reading avoids that. So
//! an empty table is not read, and none is read past its count of sockets. Reading several pods at once
//! was measured to be slower.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    net::IpAddr,
};

use portdrift_model::{Port, Protocol, SocketState};

use super::namespaces::Namespace;
use crate::sockets::{diag, proc_net};

/// Where the proxies of Istio, Kuma, Open Service Mesh and Linkerd take a pod's incoming traffic.
const MESH_PORTS: [u16; 4] = [15_006, 15_008, 15_003, 4_143];
const MOST_ROWS: usize = 10_000;

pub type Listeners = BTreeMap<(Port, IpAddr), Listener>;
/// How many sockets each table has.
pub type Counts = BTreeMap<String, usize>;

/// All sockets that listen on one address and port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listener {
    /// With `SO_REUSEPORT`, or when bound to different links, there can be several.
    pub sockets: u32,
    /// Theirs, if they are from the tables.
    pub inodes: Vec<u32>,
    /// How many connections wait to be accepted.
    pub queue: u32,
    /// The tables lack these. Only the sockets themselves can tell.
    pub details: Option<Details>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Details {
    pub is_full: bool,
    pub is_ipv6_only: bool,
    pub is_on_loopback_link: bool,
}

impl Details {
    /// Of two sockets that share an address and port. Other hosts never meet one that is bound to `lo`.
    pub fn merge(self, other: Self) -> Self {
        match (self.is_on_loopback_link, other.is_on_loopback_link) {
            (true, false) => other,
            (false, true) => self,
            _ => Self {
                is_full: self.is_full || other.is_full,
                is_ipv6_only: self.is_ipv6_only && other.is_ipv6_only,
                ..self
            },
        }
    }
}

pub fn is_of_mesh(port: Port, address: IpAddr) -> bool {
    address.is_unspecified() && MESH_PORTS.map(Port::tcp).contains(&port)
}

pub fn counts(namespace: Namespace) -> Counts {
    parse_counts(&["sockstat", "sockstat6"].map(|name| namespace.read(name).unwrap_or_default()).concat())
}

/// From lines such as `TCP6: inuse 2`.
pub fn parse_counts(text: &str) -> Counts {
    let count = |line: &str| {
        let (table, rest) = line.split_once(": inuse ")?;
        Some((table.to_lowercase(), rest.split(' ').next()?.parse().ok()?))
    };
    text.lines().filter_map(count).collect()
}

pub fn read(namespace: Namespace, protocol: Protocol, counts: &Counts) -> Option<Listeners> {
    let (tables, parse) = proc_net::tables(protocol, SocketState::Listening);
    let mut found = Listeners::new();
    for table in tables {
        let rows = if protocol == Protocol::Sctp { MOST_ROWS } else { counts.get(*table).copied().unwrap_or(0) };
        // Without its module, the kernel has no SCTP table and no such socket.
        let Some(file) = File::open(namespace.file(table)).ok().filter(|_| rows > 0) else { continue };
        // A read that ends what an earlier one began makes the kernel search again, so the buffer holds a whole page.
        for line in BufReader::new(file).lines().skip(1).take(rows.min(MOST_ROWS)) {
            let line = line.ok()?;
            let (state, number, inode, addresses) = parse(&line)?;
            if 1u32.checked_shl(state).is_some_and(|bit| diag::states(protocol, SocketState::Listening) & bit != 0) {
                let queue = if protocol == Protocol::Tcp { proc_net::receive_queue(&line)? } else { 0 };
                for address in addresses {
                    let known = found.entry((Port { number, protocol }, address.to_canonical())).or_default();
                    known.sockets += 1;
                    known.inodes.push(inode);
                    known.queue = queue.max(known.queue);
                }
            } else if protocol == Protocol::Tcp {
                break;
            }
        }
    }
    Some(found)
}
