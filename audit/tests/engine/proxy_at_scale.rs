//! How soon a frozen kube-proxy is found among many nodes and 10,000 Services that keep changing, and at what cost.
//!
//! In the largest clusters a node's turn hardly ever comes before its heartbeat. So the worst case is that of a controller
//! which gives no turns. That case is about time, and needs few nodes and Services. `PORTDRIFT_NODES=5000` runs it with
//! that many nodes, all the Services, and turns.

use std::collections::{BTreeMap, BTreeSet};

use portdrift_model::{Frontend, Kind, Port, ProxyRequest};
use serde_json::{Value, json};

use crate::rig::*;

const SERVICES: usize = 10_000;
const CHANGES_A_SECOND: usize = 2;
const LONGEST_RUN: i64 = 900;
/// Just enough that each change of the longest run is that of another Service.
const FEW_SERVICES: usize = CHANGES_A_SECOND * LONGEST_RUN as usize;
/// The longest that an agent waits, with one round of its loop.
const HEARTBEAT: i64 = 305;
/// How far a healthy kube-proxy is behind, in changes.
const HEALTHY_LAG: usize = 2 * CHANGES_A_SECOND;

fn frontend(number: usize) -> Frontend {
    Frontend { port: Port::tcp(80), address: [10, 96, (number >> 8) as u8, number as u8].into() }
}

fn digest(number: usize, host: u8) -> u32 {
    frontend(number).digest(&[([10, 1, 0, host], 80).into()].into())
}

fn service(number: usize) -> Value {
    let spec = json!({"type": "ClusterIP", "clusterIPs": [frontend(number).address], "ports": [{"port": 80}]});
    node_port_service().with(json!({"metadata": {"name": format!("s{number}")}, "spec": spec}))
}

fn slice(number: usize, host: u8) -> Value {
    let name = format!("s{number}");
    slice_of(json!([endpoint(host)]))
        .with(json!({"metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}}}))
}

/// The nodes' kube-proxies. Each Service has the endpoint 5, until its one change gives it 6.
struct Proxies {
    groups: Vec<u8>,
    /// The sums after each number of changes. The Services change in order.
    sums: Vec<Vec<u32>>,
    /// By node, how many changes it had made when it froze.
    frozen: BTreeMap<String, usize>,
    last_read: BTreeMap<String, i64>,
}

impl Proxies {
    fn new(services: usize) -> Self {
        let groups: Vec<_> = (0..services).map(|number| frontend(number).group()).collect();
        let mut sums = vec![0; Frontend::GROUPS];
        for (number, group) in groups.iter().enumerate() {
            sums[usize::from(*group)] = Frontend::add_digests(sums[usize::from(*group)], digest(number, 5));
        }
        Self { groups, sums: vec![sums], frozen: BTreeMap::new(), last_read: BTreeMap::new() }
    }

    fn changes(&self) -> usize {
        self.sums.len() - 1
    }

    fn change_next(&mut self) -> Value {
        let (number, mut sums) = (self.changes(), self.sums[self.changes()].clone());
        let sum = &mut sums[usize::from(self.groups[number])];
        *sum = Frontend::add_digests(Frontend::subtract_digest(*sum, digest(number, 5)), digest(number, 6));
        self.sums.push(sums);
        slice(number, 6)
    }

    fn report(&self, node: &str, request: &ProxyRequest) -> Value {
        let made = self.frozen.get(node).copied().unwrap_or(self.changes().saturating_sub(HEALTHY_LAG));
        let (mut entries, mut matching) = (Vec::new(), Vec::new());
        let listed = (0..self.groups.len()).take_while(|_| !request.listed_groups.is_empty());
        for number in listed.filter(|number| request.listed_groups.contains(&self.groups[*number])) {
            match digest(number, if number < made { 6 } else { 5 }) {
                digest if request.expected.contains(&digest) => matching.push(digest),
                digest => entries.push(json!({"frontend": frontend(number), "digest": digest, "endpointCount": 1})),
            }
        }
        let proxy = json!({"digests": self.sums[made], "listedGroups": request.listed_groups, "entries": entries, "matching": matching});
        report(proxy_sending("iptables", None).with(json!({"proxy": proxy})), &[])
            .with(json!({"metadata": {"name": node}}))
    }
}

/// Gives the longest time from a freeze to its finding. Nodes freeze just after a reading, and so shortly before one
/// that it cannot tell yet.
fn slowest_finding(nodes: usize, services: usize, has_turns: bool) -> i64 {
    let pause_between_readings = if has_turns && nodes <= 120 { 61 } else { HEARTBEAT };
    let (names, mut proxies) = (Vec::from_iter((1..=nodes).map(|index| format!("n{index}"))), Proxies::new(services));
    let of_nodes = names.iter().flat_map(|name| [node(name), proxies.report(name, &ProxyRequest::default())]);
    let mut rig = Rig::watching(of_nodes.chain((0..services).flat_map(|number| [service(number), slice(number, 5)])));
    rig.engine.set_leader(has_turns);
    // Heartbeats are spread evenly.
    proxies
        .last_read
        .extend((0..).zip(&names).map(|(index, name)| (name.clone(), NOW - index * HEARTBEAT / nodes as i64)));
    let mut leads = vec![pause_between_readings - 1, 29, 15, 6, 4, 1];
    let (mut frozen_at, mut found_after) = (BTreeMap::new(), BTreeMap::new());

    while !leads.is_empty() || found_after.len() < frozen_at.len() {
        assert!(rig.second < NOW + LONGEST_RUN, "frozen at {frozen_at:?}, found after {found_after:?}");
        let is_next = |lead: i64, (name, read): (&String, &i64)| {
            read + pause_between_readings - rig.second == lead
                && !frozen_at.contains_key(name)
                && *read > NOW - pause_between_readings
        };
        let next = leads.last().and_then(|lead| proxies.last_read.iter().find(|it| is_next(*lead, *it)));
        if let Some(name) = next.map(|(name, _)| name.clone()).filter(|_| rig.second > NOW + 60) {
            leads.pop();
            frozen_at.insert(name.clone(), rig.second);
            proxies.frozen.insert(name, proxies.changes());
        }
        (0..CHANGES_A_SECOND).for_each(|_| rig.put(proxies.change_next()));
        for (name, request) in std::mem::take(&mut rig.proxy_requests) {
            rig.server.kernels.insert(name.clone(), proxies.report(&name, &request));
            proxies.last_read.insert(name, rig.second);
        }
        let due: Vec<_> = names.iter().filter(|name| rig.second - proxies.last_read[*name] >= HEARTBEAT).collect();
        for name in due {
            rig.put(proxies.report(name, &ProxyRequest::default()));
            proxies.last_read.insert(name.clone(), rig.second);
        }
        rig.step();
        if rig.engine.take_changed() {
            for finding in rig.findings() {
                let node = finding.node.unwrap();
                assert!(finding.kind == Kind::ProxyStale && frozen_at.contains_key(&node), "{}", finding.summary);
                found_after.entry(node.clone()).or_insert(rig.second - frozen_at[&node]);
            }
        }
    }

    let of_healthy: Vec<_> = rig.scans().into_iter().filter(|(_, node)| !frozen_at.contains_key(*node)).collect();
    let busiest = of_healthy.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).max();
    assert_eq!(busiest, has_turns.then_some(2), "changes must cost the healthy nodes no request beside their turns");
    let times: BTreeSet<_> = found_after.into_values().collect();
    println!("{nodes} nodes: found after {times:?} s");
    *times.last().unwrap()
}

#[test]
fn among_100_nodes_a_frozen_proxy_is_found_within_2_minutes() {
    assert!(slowest_finding(100, SERVICES, true) <= 120);
}

#[test]
fn where_only_heartbeats_come_round_a_frozen_proxy_is_found_within_6_minutes() {
    let slowest = match std::env::var("PORTDRIFT_NODES") {
        Ok(nodes) => slowest_finding(nodes.parse().unwrap(), SERVICES, true),
        Err(_) => slowest_finding(50, FEW_SERVICES, false),
    };
    assert!(slowest <= 360);
}
