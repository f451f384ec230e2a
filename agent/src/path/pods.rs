//! Reads the listeners in the network of each pod that a mapping leads to.
//!
//! That can make the kernel walk the machine's connections. So a pod is read again only when its counts of sockets
//! change, or when its reading is old.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use portdrift_model::{Family, PodListener, PodSockets, Port, Protocol};

use super::{
    namespaces::{Namespace, Namespaces},
    pod_descriptors::{Obstacle, PodDescriptors},
    pod_listeners::{self, Counts, Listener, Listeners, counts},
};
use crate::throttle::{CpuTime, DELAY_FACTOR, Freshness, MAX_AGE, Throttle};

const MOST_OTHER_LISTENERS: usize = 5;
const FIRST_EPHEMERAL_PORT: u16 = 32_768;
/// Only a listener that takes another's place between two scans leaves the counts as they were.
const LONGEST_KEPT: Duration = Duration::from_secs(300);

struct Reading {
    namespace: Namespace,
    counts: Counts,
    at: Instant,
    /// The listeners at which connections waited, and how often the pod had turned one away by then.
    queues: BTreeMap<(Port, IpAddr), u32>,
    overflows: u64,
    sockets: PodSockets,
}

#[derive(Default)]
pub struct Pods {
    readings: BTreeMap<IpAddr, Reading>,
    throttle: Throttle,
    /// What it takes to read every pod, going by the last that were read.
    cost_of_all: Duration,
    descriptors: PodDescriptors,
}

impl Pods {
    /// The sockets at each of the addresses in `wanted` that can be read.
    pub fn read(
        &mut self,
        namespaces: &mut Namespaces,
        wanted: &BTreeMap<IpAddr, BTreeSet<Port>>,
        freshness: Freshness,
    ) -> Vec<PodSockets> {
        let (mut earlier, is_due) = (std::mem::take(&mut self.readings), self.throttle.is_due(freshness));
        let (started, mut read) = (CpuTime::now(), 0);
        let mut obstacles = BTreeMap::<Obstacle, u32>::new();
        self.descriptors.begin_scan();
        let kept_for = (self.cost_of_all * DELAY_FACTOR).clamp(MAX_AGE, LONGEST_KEPT);
        for (&address, ports) in wanted {
            let Some(namespace) = namespaces.find(address) else { continue };
            let last =
                earlier.remove(&address).filter(|it| it.namespace == namespace && it.sockets.ports.iter().eq(ports));
            let is_current = |last: &Reading| {
                let is_calm =
                    || last.at.elapsed() < kept_for && last.queues.is_empty() && last.counts == counts(namespace);
                !is_due || (freshness == Freshness::Routine && is_calm())
            };
            let reading = match last {
                Some(last) if is_current(&last) => Some(last),
                last => {
                    read += 1;
                    let counts = counts(namespace);
                    let listeners = self.listeners(namespaces, namespace, ports, &counts, &mut obstacles);
                    listeners.and_then(|all| describe_pod(namespace, address, ports, counts, &all, last.as_ref()))
                }
            };
            self.readings.extend(reading.map(|reading| (address, reading)));
        }
        if read > 0 {
            self.cost_of_all = started.elapsed().mul_f64(wanted.len() as f64 / f64::from(read));
            self.throttle.record_read(started);
            tracing::debug!(pods = read, tcp_tables_read_because = ?obstacles, "read the sockets of pods");
        }
        self.readings.values().map(|reading| reading.sockets.clone()).collect()
    }

    /// All listeners of the protocols of `ports`, by the quicker way where it is open.
    fn listeners(
        &mut self,
        namespaces: &mut Namespaces,
        namespace: Namespace,
        ports: &BTreeSet<Port>,
        counts: &Counts,
        obstacles: &mut BTreeMap<Obstacle, u32>,
    ) -> Option<Listeners> {
        let mut all = Listeners::new();
        for protocol in ports.iter().map(|port| port.protocol).collect::<BTreeSet<_>>() {
            if protocol == Protocol::Tcp {
                match self.descriptors.tcp_listeners(namespaces, namespace, counts) {
                    Ok(listeners) => {
                        all.extend(listeners);
                        continue;
                    }
                    Err(obstacle) => *obstacles.entry(obstacle).or_default() += 1,
                }
            }
            let mut listeners = pod_listeners::read(namespace, protocol, counts)?;
            self.descriptors.add_details(namespaces, namespace, protocol, ports, &mut listeners);
            all.extend(listeners);
        }
        Some(all)
    }
}

fn describe_pod(
    namespace: Namespace,
    address: IpAddr,
    ports: &BTreeSet<Port>,
    counts: Counts,
    all: &Listeners,
    last: Option<&Reading>,
) -> Option<Reading> {
    let queues: BTreeMap<_, _> = all
        .iter()
        .filter(|(key, listener)| listener.queue > 0 && ports.contains(&key.0))
        .map(|(key, listener)| (*key, listener.queue))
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
    let listener = |(key, Listener { details, .. }): (&(Port, IpAddr), &Listener)| PodListener {
        port: key.0,
        address: key.1,
        ipv6_only: details.is_some_and(|it| it.is_ipv6_only),
        ipv4_unknown: details.is_none() && key.0.protocol != Protocol::Sctp && key.1 == Family::IPv6.wildcard(),
        loopback_only: details.is_some_and(|it| it.is_on_loopback_link),
        overflows: details.map_or_else(|| is_overflowing(key), |it| it.is_full && ports.contains(&key.0)),
    };
    let (on_ports, others): (Vec<_>, Vec<_>) = all.iter().map(listener).partition(|it| ports.contains(&it.port));
    let ports: Vec<_> = ports.iter().copied().collect();
    let mut sockets = PodSockets { address, ports, listeners: on_ports, forwards: false, has_mesh: false };
    // The rest only explains why a port has no listener, and would change with the pod's every whim.
    if sockets.ports.iter().any(|port| sockets.listener(*port).is_none()) {
        sockets.has_mesh = others.iter().any(|it| pod_listeners::is_of_mesh(it.port, it.address));
        sockets.forwards = forwards(namespace);
        let is_server = |it: &PodListener| it.port.protocol != Protocol::Udp || it.port.number < FIRST_EPHEMERAL_PORT;
        sockets.listeners.extend(others.into_iter().filter(is_server).take(MOST_OTHER_LISTENERS));
        sockets.listeners.sort();
    }
    namespace.is_alive().then(|| Reading { namespace, counts, at: Instant::now(), queues, overflows, sockets })
}

fn counter(namespace: Namespace, file: &str, group: &str, name: &str) -> Option<u64> {
    parse_counter(&namespace.read(file)?, group, name)
}

/// A value from a file with one line of names and one of numbers for each `group`.
pub fn parse_counter(text: &str, group: &str, name: &str) -> Option<u64> {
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
