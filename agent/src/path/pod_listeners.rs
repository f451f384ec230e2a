//! Lists the listeners in a pod's `/proc/PID/net`, without making the kernel walk the machine's connections.
//!
//! Listeners come first in the TCP tables. After each row that it is asked for, the kernel looks for the next, and
//! after a namespace's last one that means every connection of the machine. It does not when a read seeks into a row
//! and ends inside it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    net::IpAddr,
    os::unix::fs::FileExt,
};

use portdrift_model::{Port, Protocol, SocketState};

use super::namespaces::Namespace;
use crate::sockets::{diag, proc_net};

const MOST_ROWS: usize = 10_000;
/// Each seek starts from the first row. A table with more sockets has connections, which end the kernel's search soon.
const MOST_SOUGHT_ROWS: usize = 16;
const LISTENING: &[u8] = b" 0A ";

/// Each listener, and how many connections wait in its accept queue.
pub type Listeners = BTreeMap<(Port, IpAddr), u32>;
/// How many sockets each table has.
pub type Counts = BTreeMap<String, usize>;

/// From lines such as `TCP6: inuse 2`.
pub fn counts(namespace: Namespace) -> Counts {
    let text = ["sockstat", "sockstat6"].map(|name| namespace.read(name).unwrap_or_default()).concat();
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
        let lines: Box<dyn Iterator<Item = _>> = match seek_listeners(&file, table, rows) {
            Some(lines) => Box::new(lines.into_iter().map(Ok)),
            // A small buffer keeps the kernel from reading on into the connections.
            None => Box::new(BufReader::with_capacity(64, file).lines().skip(1).take(rows.min(MOST_ROWS))),
        };
        for line in lines {
            let line = line.ok()?;
            let (state, number, _, addresses) = parse(&line)?;
            if 1u32.checked_shl(state).is_some_and(|bit| diag::states(protocol, SocketState::Listening) & bit != 0) {
                let queue = if protocol == Protocol::Tcp { proc_net::receive_queue(&line)? } else { 0 };
                for address in addresses {
                    let known = found.entry((Port { number, protocol }, address.to_canonical())).or_default();
                    *known = queue.max(*known);
                }
            } else if protocol == Protocol::Tcp {
                break;
            }
        }
    }
    Some(found)
}

/// The start of each row, if all `rows` sockets of a TCP table listen.
fn seek_listeners(file: &File, table: &str, rows: usize) -> Option<Vec<String>> {
    // From the start of one row: a step that ends early in the next, the state's column, and where the inode has begun.
    let (step, state_column, length) = match table {
        "tcp" => (151, 33, 100),
        "tcp6" => (200, 81, 145),
        _ => return None,
    };
    let read = |offset: usize, length: usize| {
        let mut bytes = vec![0; length];
        file.read_at(&mut bytes, offset as u64).ok().filter(|read| *read == length).map(|_| bytes)
    };
    let mut start = 0;
    let next_row = |_| {
        let state = read(start + step, state_column + LISTENING.len())?.windows(4).position(|it| it == LISTENING)?;
        start = (start + step + state).checked_sub(state_column)?;
        String::from_utf8(read(start + 1, length)?).ok()
    };
    (rows <= MOST_SOUGHT_ROWS).then(|| (0..rows).map(next_row).collect())?
}
