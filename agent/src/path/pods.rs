//! Reads the listeners in the network of each pod that a mapping leads to.
//!
//! That can make the kernel walk the machine's connections. So a pod is read again only when its counts of sockets
//! change, or after a minute.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    panic::resume_unwind,
    thread,
    time::{Duration, Instant},
};

use portdrift_model::{PodListener, PodSockets, Port, Protocol};

use super::{
    namespaces::{Namespace, Namespaces},
    pod_listeners::{self, Counts, Listeners, counts},
};
use crate::throttle::{CpuTime, Freshness, MAX_AGE, Throttle};

/// Where the proxies of Istio, Kuma, Open Service Mesh and Linkerd take a pod's incoming traffic.
const MESH_PORTS: [u16; 4] = [15_006, 15_008, 15_003, 4_143];
const MOST_OTHER_LISTENERS: usize = 5;
const FIRST_EPHEMERAL_PORT: u16 = 32_768;
const MOST_THREADS: usize = 4;

struct Reading {
    namespace: Namespace,
    counts: Counts,
    at: Instant,
    /// The listeners at which connections waited, and how often the pod had turned one away by then.
    queues: Listeners,
    overflows: u64,
    sockets: PodSockets,
}

/// A pod that is to be read.
struct Due<'a> {
    namespace: Namespace,
    address: IpAddr,
    ports: &'a BTreeSet<Port>,
    last: Option<Reading>,
}

#[derive(Default)]
pub struct Pods {
    namespaces: Namespaces,
    readings: BTreeMap<IpAddr, Reading>,
    throttle: Throttle,
}

impl Pods {
    /// The sockets at each of the addresses in `wanted` that can be read.
    pub fn read(&mut self, wanted: &BTreeMap<IpAddr, BTreeSet<Port>>, freshness: Freshness) -> Vec<PodSockets> {
        self.namespaces.update(&wanted.keys().copied().collect(), freshness);
        let (mut earlier, is_due) = (std::mem::take(&mut self.readings), self.throttle.is_due(freshness));
        let mut due = Vec::new();
        for (&address, ports) in wanted {
            let Some(namespace) = self.namespaces.get(address) else { continue };
            let last =
                earlier.remove(&address).filter(|it| it.namespace == namespace && it.sockets.ports.iter().eq(ports));
            let is_current = |last: &Reading| {
                let is_calm =
                    || last.at.elapsed() < MAX_AGE && last.queues.is_empty() && last.counts == counts(namespace);
                !is_due || (freshness == Freshness::Routine && is_calm())
            };
            match last {
                Some(last) if is_current(&last) => self.readings.extend([(address, last)]),
                last => due.push(Due { namespace, address, ports, last }),
            }
        }
        if !due.is_empty() {
            let (readings, costs): (Vec<_>, Vec<_>) = read_side_by_side(&due).into_iter().unzip();
            self.readings.extend(readings.into_iter().flatten().map(|reading| (reading.sockets.address, reading)));
            self.throttle.record_cost(costs.into_iter().sum());
        }
        self.readings.values().map(|reading| reading.sockets.clone()).collect()
    }
}

/// Each thread's readings, and its CPU time. The kernel's walks are most of the wait for a trace on a busy node.
fn read_side_by_side(due: &[Due]) -> Vec<(Vec<Reading>, Duration)> {
    let read = |share: &[Due]| {
        let started = CpuTime::now();
        (share.iter().filter_map(read_pod).collect(), started.elapsed())
    };
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS));
    thread::scope(|scope| {
        let start = |share| (share, thread::Builder::new().spawn_scoped(scope, move || read(share)));
        let started: Vec<_> = due.chunks(due.len().div_ceil(threads)).map(start).collect();
        let finish = |(share, thread): (_, std::io::Result<thread::ScopedJoinHandle<_>>)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            // The node has run out of PIDs.
            Err(_) => read(share),
        };
        started.into_iter().map(finish).collect()
    })
}

fn read_pod(due: &Due) -> Option<Reading> {
    let (&Due { namespace, address, ports, .. }, last) = (due, due.last.as_ref());
    let (counts, mut all) = (counts(namespace), Listeners::new());
    for protocol in ports.iter().map(|port| port.protocol).collect::<BTreeSet<_>>() {
        all.extend(pod_listeners::read(namespace, protocol, &counts)?);
    }
    let queues: Listeners = all
        .iter()
        .filter(|(key, queue)| **queue > 0 && ports.contains(&key.0))
        .map(|(key, queue)| (*key, *queue))
        .collect();
    let overflows = if queues.is_empty() { 0 } else { counter(namespace, "netstat", "TcpExt:", "ListenOverflows")? };
    // A stuck server's queue stays full, whether or not anyone still tries.
    let is_overflowing = |key: &(Port, IpAddr)| {
        let Some(queue) = queues.get(key) else { return false };
        let Some((last, before)) = last.and_then(|last| Some((last, last.queues.get(key)?))) else {
            return overflows > 0;
        };
        let was = last.sockets.listeners.iter().any(|it| (it.port, it.address) == *key && it.overflows);
        overflows > last.overflows || (was && queue >= before)
    };
    let listener = |key: &(Port, IpAddr)| PodListener { port: key.0, address: key.1, overflows: is_overflowing(key) };
    let (on_ports, others): (Vec<_>, Vec<_>) = all.keys().map(listener).partition(|it| ports.contains(&it.port));
    let ports: Vec<_> = ports.iter().copied().collect();
    let mut sockets = PodSockets { address, ports, listeners: on_ports, forwards: false, has_mesh: false };
    // The rest only explains why a port has no listener, and would change with the pod's every whim.
    if sockets.ports.iter().any(|port| sockets.listener(*port).is_none()) {
        let is_proxy = |it: &PodListener| it.address.is_unspecified() && MESH_PORTS.map(Port::tcp).contains(&it.port);
        sockets.has_mesh = others.iter().any(is_proxy);
        sockets.forwards = forwards(namespace);
        let is_server = |it: &PodListener| it.port.protocol != Protocol::Udp || it.port.number < FIRST_EPHEMERAL_PORT;
        sockets.listeners.extend(others.into_iter().filter(is_server).take(MOST_OTHER_LISTENERS));
        sockets.listeners.sort();
    }
    namespace.is_alive().then(|| Reading { namespace, counts, at: Instant::now(), queues, overflows, sockets })
}

/// A value from a file with one line of names and one of numbers for each `group`.
fn counter(namespace: Namespace, file: &str, group: &str, name: &str) -> Option<u64> {
    let text = namespace.read(file)?;
    let mut lines = text.lines().filter(|line| line.starts_with(group)).map(str::split_whitespace);
    lines.next()?.zip(lines.next()?).find(|(key, _)| *key == name)?.1.parse().ok()
}

/// Its rules cannot be read from outside. But only a pod with rules tracks connections, and Kata's has a tap.
fn forwards(namespace: Namespace) -> bool {
    let has = |file, test: fn(&str) -> bool| namespace.read(file).is_some_and(|text| text.lines().any(test));
    let tracked = namespace.read("stat/nf_conntrack");
    let tracked = tracked.and_then(|text| u64::from_str_radix(text.lines().nth(1)?.split(' ').next()?, 16).ok());
    tracked.or(Some(0)).max(counter(namespace, "snmp", "Ip:", "ForwDatagrams")) > Some(0)
        || has("ip_tables_names", |table| table == "nat")
        || has("dev", |link| link.trim_start().starts_with("tap"))
}
