//! The sockets that occupy the node's ports, and who holds them.

pub mod cgroup;
pub mod diag;
mod owners;

use std::{
    collections::{HashMap, HashSet},
    io,
    panic::resume_unwind,
    path::Path,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use portdrift_model::{EphemeralPorts, Port, Protocol, Socket, SocketState};

pub use self::{diag::RawSocket, owners::Owners};
use crate::{
    links::Links,
    source::{Access, SourceError, SourceResult},
    throttle::{Freshness, Throttle},
};

/// A socket that looks like a client's and has lived this long is more likely a server's.
const SERVER_MIN_AGE: Duration = Duration::from_secs(60);

/// Reads the listeners, and remembers what saves the next scan work.
#[derive(Default)]
pub struct Listeners {
    bound: Vec<RawSocket>,
    bound_throttle: Throttle,
    bound_search: Option<io::Result<BoundSearch>>,
    first_seen: HashMap<u32, Instant>,
}

type BoundSearch = JoinHandle<io::Result<(Vec<RawSocket>, Throttle)>>;

impl Listeners {
    /// Finding bound sockets walks every connection of the machine, so it runs beside the rest of a scan.
    pub fn begin(&mut self, freshness: Freshness) {
        let search = || {
            let (started, mut throttle) = (Instant::now(), Throttle::default());
            let bound = diag::dump(Protocol::Tcp, SocketState::Bound, None)?;
            throttle.record_read(started);
            Ok((bound, throttle))
        };
        // A new thread is in the network namespace of this one, which one from a pool need not be.
        self.bound_search = self.bound_throttle.is_due(freshness).then(|| thread::Builder::new().spawn(search));
    }

    pub fn read(&mut self) -> SourceResult<Vec<RawSocket>> {
        self.dump().map_err(source_error)
    }

    fn dump(&mut self) -> io::Result<Vec<RawSocket>> {
        if let Some(search) = self.bound_search.take() {
            (self.bound, self.bound_throttle) = search?.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        }
        let mut sockets = Vec::new();
        for protocol in [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].into_iter().filter(|&known| kernel_has(known)) {
            sockets.extend(diag::dump(protocol, SocketState::Listening, None)?);
        }
        let listening: HashSet<_> = sockets.iter().map(|socket| socket.inode).collect();
        self.bound.retain(|socket| !listening.contains(&socket.inode));
        sockets.extend(self.bound.iter().cloned());
        Ok(sockets)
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

/// The outgoing connections whose source port is `port`. Those that a listener accepted are not among them.
pub fn connections(port: Port, listeners: &[RawSocket]) -> SourceResult<Vec<RawSocket>> {
    if port.number == 0 || !kernel_has(port.protocol) {
        return Ok(Vec::new());
    }
    let accepting: Vec<_> = listeners
        .iter()
        .filter(|listener| listener.port == port && listener.state == SocketState::Listening)
        .map(unowned)
        .collect();
    let mut sockets = diag::dump(port.protocol, SocketState::Connected, Some(port.number)).map_err(source_error)?;
    // A connection without an inode was closed, and only waits for the kernel to forget it.
    sockets.retain(|socket| socket.inode != 0 && !accepting.iter().any(|listener| listener.holds(socket.address)));
    sockets.sort_by_key(|socket| (socket.address, socket.inode));
    sockets.dedup_by_key(|socket| socket.address);
    Ok(sockets)
}

/// Gives each socket its owner and link. A `SO_REUSEPORT` group becomes one entry for each pod or unit in it.
pub fn describe(sockets: &[RawSocket], owners: &Owners, links: &Links) -> Vec<Socket> {
    let mut described: Vec<_> = sockets
        .iter()
        // A time server binds to each pod's link, and those sockets come and go with the pods.
        .filter(|socket| !links.is_pod_link(socket.link))
        .map(|socket| {
            let device = (socket.link != 0).then(|| links.name(socket.link));
            Socket { device, process: owners.of(socket.inode).cloned(), ..unowned(socket) }
        })
        .collect();
    described.sort();
    let mut seen = HashSet::new();
    described.retain(|socket| {
        let owner = socket.process.clone().map(|process| (process.name, process.unit, process.container_id));
        seen.insert((socket.port, socket.address, socket.dual_stack, socket.state as u8, socket.device.clone(), owner))
    });
    described
}

fn unowned(socket: &RawSocket) -> Socket {
    let &RawSocket { port, address, dual_stack, state, .. } = socket;
    Socket { port, address, dual_stack, state, device: None, process: None }
}

/// Asking for SCTP sockets would load the protocol's module.
fn kernel_has(protocol: Protocol) -> bool {
    protocol != Protocol::Sctp || Path::new("/proc/thread-self/net/sctp").exists()
}

fn source_error(error: io::Error) -> SourceError {
    match error.kind() {
        io::ErrorKind::NotFound => SourceError::Failed(
            "the kernel lists no sockets of one protocol: it needs tcp_diag and udp_diag, and with SCTP sctp_diag"
                .into(),
        ),
        _ => SourceError::failed("sockets", &error, Access::Netlink),
    }
}
