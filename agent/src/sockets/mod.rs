//! The sockets that occupy the node's ports, and who holds them.

pub mod cgroup;
pub mod diag;
mod gaps;
mod owners;
pub mod proc_net;
mod services;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    io,
    panic::resume_unwind,
    path::Path,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use portdrift_model::{EphemeralPorts, Family, Port, Process, Protocol, Socket, SocketState};

pub use self::{
    diag::RawSocket,
    gaps::Gaps,
    owners::{Owners, socket_behind},
    services::HostServices,
};
use crate::{
    links::Links,
    throttle::{CpuTime, Freshness, Throttle},
};

/// A socket that looks like a client's and has lived this long is more likely a server's.
const SERVER_MIN_AGE: Duration = Duration::from_secs(60);

type Dump = fn(Protocol, SocketState, Option<u16>) -> io::Result<Vec<RawSocket>>;

/// The two ways to list sockets.
#[derive(Clone, Copy)]
struct Readers {
    diag: Dump,
    fallback: Dump,
}

impl Default for Readers {
    fn default() -> Self {
        Self { diag: diag::dump, fallback: proc_net::dump }
    }
}

impl Readers {
    /// `None` if neither works.
    fn dump(
        self,
        protocol: Protocol,
        state: SocketState,
        port: Option<u16>,
        gaps: &mut Gaps,
    ) -> Option<Vec<RawSocket>> {
        let error = match (self.diag)(protocol, state, port) {
            Ok(sockets) => return Some(sockets),
            Err(error) => error,
        };
        let sockets =
            (self.fallback)(protocol, state, port).map_err(|_| gaps.protocol_failed(protocol, &error)).ok()?;
        let on_wildcard = |family: Family| sockets.iter().filter(move |socket| socket.address == family.wildcard());
        // Where another socket has all of IPv4, it makes no difference.
        let ipv4: HashSet<_> = on_wildcard(Family::IPv4).map(|socket| socket.port).collect();
        on_wildcard(Family::IPv6).filter(|it| !ipv4.contains(&it.port)).for_each(|it| gaps.family_unknown(it.port));
        Some(sockets)
    }
}

/// Reads the listeners, and remembers what saves the next scan work.
#[derive(Default)]
pub struct Listeners {
    readers: Readers,
    bound: Vec<RawSocket>,
    bound_throttle: Throttle,
    bound_search: Option<io::Result<BoundSearch>>,
    first_seen: HashMap<u32, Instant>,
}

type BoundSearch = JoinHandle<io::Result<(Vec<RawSocket>, Throttle)>>;

impl Listeners {
    /// Finding bound sockets walks every connection of the machine, so it runs beside the rest of a scan.
    pub fn begin(&mut self, freshness: Freshness) {
        let dump = self.readers.diag;
        let search = move || {
            let (started, mut throttle) = (CpuTime::now(), Throttle::default());
            let bound = match dump(Protocol::Tcp, SocketState::Bound, None) {
                // A kernel without tcp_diag lists none, like one before 6.8.
                Err(_) if dump(Protocol::Tcp, SocketState::Listening, None).is_err() => Vec::new(),
                bound => bound?,
            };
            throttle.record_background_read(started);
            Ok((bound, throttle))
        };
        // A new thread is in the network namespace of this one, which one from a pool need not be.
        self.bound_search = self.bound_throttle.is_due(freshness).then(|| thread::Builder::new().spawn(search));
    }

    /// The listeners that can be read. The rest is noted in `gaps`.
    pub fn read(&mut self, gaps: &mut Gaps) -> Vec<RawSocket> {
        if let Some(search) = self.bound_search.take() {
            match search.and_then(|search| search.join().unwrap_or_else(|panic| resume_unwind(panic))) {
                Ok(found) => (self.bound, self.bound_throttle) = found,
                Err(error) => {
                    self.bound.clear();
                    gaps.protocol_failed(Protocol::Tcp, &error);
                }
            }
        }
        let mut sockets = Vec::new();
        for protocol in [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].into_iter().filter(|&known| kernel_has(known)) {
            sockets.extend(self.readers.dump(protocol, SocketState::Listening, None, gaps).unwrap_or_default());
        }
        let listening: HashSet<_> = sockets.iter().map(|socket| socket.inode).collect();
        self.bound.retain(|socket| !listening.contains(&socket.inode));
        sockets.extend(self.bound.iter().cloned());
        sockets
    }

    /// The outgoing connections whose source port is `port`. Those that a listener accepted are not among them.
    pub fn connections(&self, port: Port, listeners: &[RawSocket], gaps: &mut Gaps) -> Option<Vec<RawSocket>> {
        if port.number == 0 || !kernel_has(port.protocol) {
            return Some(Vec::new());
        }
        let accepting: Vec<_> = listeners
            .iter()
            .filter(|listener| listener.port == port && listener.state == SocketState::Listening)
            .map(unowned)
            .collect();
        let mut sockets = self.readers.dump(port.protocol, SocketState::Connected, Some(port.number), gaps)?;
        // A connection without an inode was closed, and only waits for the kernel to forget it.
        sockets.retain(|socket| socket.inode != 0 && !accepting.iter().any(|listener| listener.holds(socket.address)));
        sockets.sort_by_key(|socket| (socket.address, socket.inode));
        sockets.dedup_by_key(|socket| socket.address);
        Some(sockets)
    }

    /// Drops the young sockets among those that `may_be_client` picks.
    pub fn drop_young_clients(&mut self, sockets: &mut Vec<RawSocket>, may_be_client: impl Fn(&RawSocket) -> bool) {
        let earlier = std::mem::take(&mut self.first_seen);
        sockets.retain(|socket| {
            !may_be_client(socket) || {
                let since = earlier.get(&socket.inode).copied().unwrap_or_else(Instant::now);
                self.first_seen.insert(socket.inode, since);
                since.elapsed() >= SERVER_MIN_AGE
            }
        });
    }
}

/// A resolver's UDP socket, or a TCP socket between `bind` and `connect`, looks the same as a server's.
pub fn looks_like_client(port: Port, state: SocketState, ephemeral: Option<&EphemeralPorts>) -> bool {
    (port.protocol == Protocol::Udp || state == SocketState::Bound)
        && ephemeral.is_some_and(|ephemeral| ephemeral.hands_out(port.number))
}

/// Gives each socket its owner and link. A `SO_REUSEPORT` group becomes one entry for each pod or unit in it.
pub fn describe(sockets: &[RawSocket], owners: &Owners, services: &HostServices, links: &Links) -> Vec<Socket> {
    let mut described: Vec<_> = sockets
        .iter()
        // A time server binds to each pod's link, and those sockets come and go with the pods.
        .filter(|socket| !links.is_pod_link(socket.link))
        .map(|socket| {
            let device = (socket.link != 0).then(|| links.name(socket.link));
            let started = owners.start_time(socket.inode).filter(|_| socket.state == SocketState::Bound);
            let process = owners.of(socket.inode).map(|process| Process { started, ..process.clone() }.into());
            let host_cgroup = socket.cgroup.filter(|_| process.is_none()).and_then(|id| services.of(id)).cloned();
            Socket { device, process, host_cgroup, ..unowned(socket) }
        })
        .collect();
    described.sort();
    let mut seen = HashSet::new();
    described.retain(|socket| {
        let owner =
            socket.process.as_deref().cloned().map(|process| (process.name, process.unit, process.container_id));
        let owner = (owner, socket.host_cgroup.clone());
        seen.insert((socket.port, socket.address, socket.dual_stack, socket.state as u8, socket.device.clone(), owner))
    });
    described
}

fn unowned(socket: &RawSocket) -> Socket {
    let &RawSocket { port, address, dual_stack, state, .. } = socket;
    Socket { port, address, dual_stack, state, device: None, process: None, host_cgroup: None }
}

/// Asking for SCTP sockets would load the protocol's module.
fn kernel_has(protocol: Protocol) -> bool {
    protocol != Protocol::Sctp || Path::new("/proc/thread-self/net/sctp").exists()
}
