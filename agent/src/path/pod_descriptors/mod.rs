//! Lists a pod's TCP listeners by asking its sockets themselves, which spares the kernel a walk through every
//! connection of the machine.
//!
//! The answer counts only if the sockets that were found are as many as the kernel has for the pod. Wherever there is an
//! [`Obstacle`], the caller reads the pod's tables instead, and only adds what the listeners that are found say of
//! themselves. It does that for UDP too.

mod socket;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use portdrift_model::{Port, Protocol};
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use self::socket::State;
use super::{
    namespaces::{Namespace, Namespaces},
    pod_listeners::{self, Counts, Listeners},
};
use crate::sockets::socket_behind;

/// The table of a pod with more sockets is quick to read, as the kernel soon meets one of its connections.
const MOST_SOCKETS: usize = 128;
/// Looking at so many descriptors costs about as much as the kernel's walk on a machine with no connections.
const DESCRIPTORS_ON_IDLE_MACHINE: usize = 128;
/// The kernel walks past about so many connections in the time that it takes to look at one descriptor.
const CONNECTIONS_PER_DESCRIPTOR: usize = 64;
const MOST_DESCRIPTORS: usize = 1024;
/// So many of all its processes are searched for the listeners that a pod's tables show.
const SEARCHED_DESCRIPTORS: usize = 4 * MOST_DESCRIPTORS;

/// Why a pod's sockets cannot be read through its descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Copying a socket's descriptor could change its traffic class or its priority.
    TrafficClasses,
    /// The pod has so many sockets or descriptors that its tables are quicker.
    TooMany,
    /// The kernel is older than 5.6, or a seccomp profile or a security module forbids it.
    Refused,
    /// Some socket has no descriptor in the pod, such as a connection that waits to be accepted, or sockets have
    /// come or gone meanwhile.
    Miscounted,
}

/// A process's descriptors of one protocol's sockets, each with the socket's inode.
type Held = Vec<(i32, u32)>;

#[derive(Default)]
pub struct PodDescriptors {
    /// Both are facts of the whole machine, and `None` until they are needed in this scan.
    has_traffic_classes: Option<bool>,
    most_descriptors: Option<usize>,
    /// These are not asked again, as each refusal may add a line to the node's audit log.
    refusing: HashSet<Namespace>,
}

impl PodDescriptors {
    pub fn begin_scan(&mut self) {
        (self.has_traffic_classes, self.most_descriptors) = (None, None);
        self.refusing.retain(|namespace| namespace.is_alive());
    }

    /// `counts` are the pod's counts of sockets, and have just been read.
    pub fn tcp_listeners(
        &mut self,
        namespaces: &mut Namespaces,
        namespace: Namespace,
        counts: &Counts,
    ) -> Result<Listeners, Obstacle> {
        let expected = tcp_sockets(counts).ok_or(Obstacle::Miscounted)?;
        if expected == 0 {
            return Ok(Listeners::new());
        }
        if expected > MOST_SOCKETS {
            return Err(Obstacle::TooMany);
        }
        self.may_copy(namespace)?;
        let of_machine = || most_descriptors(&namespace.read("sockstat").unwrap_or_default());
        let most = *self.most_descriptors.get_or_insert_with(of_machine);
        let known = namespaces.known_processes(namespace);
        let mut listeners = read(namespace, &known, expected, most);
        if listeners == Err(Obstacle::Miscounted) {
            let current = namespaces.current_processes(namespace);
            if current != known {
                listeners = read(namespace, &current, expected, most);
            }
        }
        if listeners == Err(Obstacle::Refused) {
            self.refusing.insert(namespace);
        }
        listeners
    }

    /// Gives the `listeners` on `ports`, which are from the pod's tables of `protocol`, their details. Servers open their
    /// listeners early, so the search seldom goes far.
    pub fn add_details(
        &mut self,
        namespaces: &mut Namespaces,
        namespace: Namespace,
        protocol: Protocol,
        ports: &BTreeSet<Port>,
        listeners: &mut Listeners,
    ) {
        let on_ports = listeners.iter().filter(|((port, _), _)| ports.contains(port));
        let mut missing: HashSet<_> = on_ports.flat_map(|(_, listener)| listener.inodes.clone()).collect();
        if missing.is_empty() || protocol == Protocol::Sctp {
            return;
        }
        let (Ok(()), Some(network)) = (self.may_copy(namespace), namespace.inode()) else { return };
        let (mut descriptors_left, mut states) = (SEARCHED_DESCRIPTORS, Vec::new());
        for pid in namespaces.current_processes(namespace) {
            if missing.is_empty() || descriptors_left == 0 {
                break;
            }
            let sockets = find_sockets(pid, &mut missing, &mut descriptors_left);
            if sockets.is_empty() {
                continue;
            }
            match ask_sockets(pid, protocol, &sockets, network).map_err(obstacle_of) {
                Ok(found) => states.extend(found),
                Err(Obstacle::Refused) => {
                    self.refusing.insert(namespace);
                    return;
                }
                Err(_) => {}
            }
        }
        for (key, asked) in listeners_among(protocol, states) {
            // Some of the sockets that share a port say nothing of the others.
            if let Some(listener) = listeners.get_mut(&key).filter(|listener| listener.sockets == asked.sockets) {
                listener.details = asked.details;
            }
        }
    }

    fn may_copy(&mut self, namespace: Namespace) -> Result<(), Obstacle> {
        if self.refusing.contains(&namespace) {
            return Err(Obstacle::Refused);
        }
        if *self.has_traffic_classes.get_or_insert_with(machine_has_traffic_classes) {
            return Err(Obstacle::TrafficClasses);
        }
        Ok(())
    }
}

fn tcp_sockets(counts: &Counts) -> Option<usize> {
    Some(counts.get("tcp")?.saturating_add(counts.get("tcp6").copied().unwrap_or(0)))
}

/// The kernel gives a socket the `net_cls` class and the `net_prio` priority of whoever copies its descriptor. All
/// processes have the same ones, unless a hierarchy of cgroup v1 has one of these controllers.
fn machine_has_traffic_classes() -> bool {
    fs::read_to_string("/proc/thread-self/cgroup").map_or(true, |cgroups| names_traffic_controller(&cgroups))
}

/// From lines such as `5:net_cls,net_prio:/kubepods`.
pub fn names_traffic_controller(cgroups: &str) -> bool {
    let mut controllers = cgroups.lines().filter_map(|line| line.split(':').nth(1)).flat_map(|list| list.split(','));
    controllers.any(|controller| ["net_cls", "net_prio"].contains(&controller))
}

/// The sockets are listed first, then counted, and then asked. So one that is opened meanwhile cannot make up for one
/// that was missed.
fn read(
    namespace: Namespace,
    processes: &[u32],
    expected: usize,
    mut descriptors_left: usize,
) -> Result<Listeners, Obstacle> {
    let (mut seen, mut held) = (HashSet::new(), HashMap::new());
    for &pid in processes.iter().filter(|&&pid| namespace.has_process(pid)) {
        let (sockets, true) = list_sockets(pid, Protocol::Tcp, &mut seen, &mut descriptors_left) else {
            return Err(Obstacle::TooMany);
        };
        held.insert(pid, sockets);
    }
    held.retain(|_, sockets| !sockets.is_empty());
    let listed: usize = held.values().map(Vec::len).sum();
    if listed < expected || tcp_sockets(&pod_listeners::counts(namespace)) != Some(expected) {
        return Err(Obstacle::Miscounted);
    }

    let network = namespace.inode().ok_or(Obstacle::Miscounted)?;
    let mut states = Vec::new();
    for (pid, sockets) in held {
        states.extend(ask_sockets(pid, Protocol::Tcp, &sockets, network).map_err(obstacle_of)?);
    }
    if states.len() != expected {
        return Err(Obstacle::Miscounted);
    }
    Ok(listeners_among(Protocol::Tcp, states))
}

fn listeners_among(protocol: Protocol, states: Vec<State>) -> Listeners {
    let mut listeners = Listeners::new();
    for state in states {
        if let State::Listening { address, queue, details } = state {
            let port = Port { number: address.port(), protocol };
            let known = listeners.entry((port, address.ip().to_canonical())).or_default();
            known.sockets += 1;
            known.queue = queue.max(known.queue);
            known.details = Some(known.details.map_or(details, |other| details.merge(other)));
        }
    }
    listeners
}

/// `alloc` in a line such as `TCP: inuse 1 orphan 0 tw 0 alloc 9 mem 0` counts the sockets of the whole machine.
pub fn most_descriptors(sockstat: &str) -> usize {
    let on_machine = sockstat.split_whitespace().skip_while(|word| *word != "alloc").nth(1);
    let on_machine: usize = on_machine.and_then(|count| count.parse().ok()).unwrap_or(0);
    (DESCRIPTORS_ON_IDLE_MACHINE + on_machine / CONNECTIONS_PER_DESCRIPTOR).min(MOST_DESCRIPTORS)
}

/// Leaves out the sockets in `seen`, which other descriptors lead to. What cannot be listed is missing from the count.
/// Also gives whether `descriptors_left` were enough.
fn list_sockets(pid: u32, protocol: Protocol, seen: &mut HashSet<u32>, descriptors_left: &mut usize) -> (Held, bool) {
    let mut held = Held::new();
    for (number, path) in descriptors(pid) {
        let Some(left) = descriptors_left.checked_sub(1) else { return (held, false) };
        *descriptors_left = left;
        let Ok(Some(inode)) = socket_behind(&path) else { continue };
        if seen.insert(inode) && protocol_of(&path) == Some(protocol) {
            held.push((number, inode));
        }
    }
    (held, true)
}

/// Takes those that it finds out of `missing`, and stops once that is empty.
fn find_sockets(pid: u32, missing: &mut HashSet<u32>, descriptors_left: &mut usize) -> Held {
    let mut held = Held::new();
    for (number, path) in descriptors(pid).take(MOST_DESCRIPTORS.min(*descriptors_left)) {
        *descriptors_left -= 1;
        held.extend(socket_behind(&path).ok().flatten().filter(|inode| missing.remove(inode)).map(|it| (number, it)));
        if missing.is_empty() {
            break;
        }
    }
    held
}

/// Each with its number, from the lowest up.
fn descriptors(pid: u32) -> impl Iterator<Item = (i32, PathBuf)> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
}

/// Go's listeners use Multipath TCP. The kernel counts the TCP socket inside each.
fn protocol_of(descriptor: &Path) -> Option<Protocol> {
    let mut name = [0; 32];
    let length = rustix::fs::getxattr(descriptor, "system.sockprotoname", &mut name).ok()?;
    match &name[..length] {
        b"TCP\0" | b"TCPv6\0" | b"MPTCP\0" | b"MPTCPv6\0" => Some(Protocol::Tcp),
        b"UDP\0" | b"UDPv6\0" => Some(Protocol::Udp),
        _ => None,
    }
}

/// The states of those sockets that the kernel counts for the namespace with the inode `network`.
fn ask_sockets(pid: u32, protocol: Protocol, sockets: &Held, network: u64) -> Result<Vec<State>, Errno> {
    let process = pidfd_open(Pid::from_raw(pid.cast_signed()).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
    let mut states = Vec::new();
    for &(number, inode) in sockets {
        // A socket stays open for as long as its copy does, so each copy is closed before the next is made.
        let copy = pidfd_getfd(&process, number, PidfdGetfdFlags::empty())?;
        states.extend(socket::state(&copy, protocol, inode, network)?);
    }
    Ok(states)
}

/// Any other error comes from a process that has ended, or that has closed the socket.
fn obstacle_of(error: Errno) -> Obstacle {
    if [Errno::PERM, Errno::ACCESS, Errno::NOSYS].contains(&error) { Obstacle::Refused } else { Obstacle::Miscounted }
}
