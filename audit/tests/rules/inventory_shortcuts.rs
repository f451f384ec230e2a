//! A listing that repeats NodePorts and uses an index says the same as one that judges each port of each node.

use std::{collections::BTreeSet, net::IpAddr};

use portdrift_audit::{
    ports::{Census, HolderSurvey, Inputs, PortIndex, PortQuery, Survey, entries},
    probe::{Ghost, ProbeResult},
};
use portdrift_cluster::{Unread, WorkloadName, object::ObjectKind};
use portdrift_model::{
    Port, PortSet, Protocol,
    ports::{Holding, PortListing, Reachable},
};
use serde_json::{Value, json};

use crate::{
    firewalls::{blocked, service_rule},
    world::*,
};

const NODES: u8 = 16;

/// A node of a random cluster, with its report and perhaps a pod. Nodes differ only now and then, so many are alike.
fn random_node(random: &mut fastrand::Rng, host: u8) -> Vec<Value> {
    let (name, address) = (format!("node-{host}"), format!("10.0.0.{host}"));
    let mut rarely = || random.u8(..6) == 0;
    let datapath = if rarely() { "ipvs" } else { "iptables-nft" };
    let packed_rule = service_rule("nodePort", if rarely() { &address } else { "0.0.0.0" }, 0)
        .with(json!({"origin": {"nodePort": {"service": null}}, "datapath": datapath}));
    let block =
        blocked(&[], json!({"text": "a rule"}))["paths"]["blocked"][0].take().with(json!({"addresses": [address]}));
    let pack = json!({"ports": PortSet::new(Protocol::Tcp, &[30_001, 30_002, 30_003, 30_004]), "mappings": [packed_rule],
        "blocked": Vec::from_iter(rarely().then_some(block))});
    let on_link = if rarely() { "10.9.9.9" } else { &address };
    let pressure = rarely().then(|| json!({"level": "dropping", "limit": 100}));
    let host_port = if rarely() { 30_001 } else { 9000 };
    let rules = Vec::from_iter((!rarely()).then(|| rule(&name, host_port, &format!("10.1.0.{host}"), 1)));
    let mut listeners = vec![listener("sshd", 22), listener("resolved", 53).with(json!({"address": "127.0.0.53"}))];
    listeners.extend([53, 9000, 30_002, 30_005].into_iter().filter(|_| rarely()).map(|port| listener("nginx", port)));
    let scan = json!({"format": 2, "conntrackPressure": pressure, "mappings": rules, "listeners": listeners,
        "nodePorts": [pack], "links": [{"name": "eth0", "addresses": [on_link]}],
        "paths": {"addresses": [address]}, "sandboxes": [sandbox(&name)]});
    let failed = Vec::from_iter(rarely().then_some("runtime"));
    let annotations = if rarely() { json!({"flannel.alpha.coreos.com/backend-type": "vxlan"}) } else { json!({}) };
    vec![
        node(&name).with(json!({"metadata": {"annotations": annotations},
            "status": {"addresses": [{"type": "InternalIP", "address": address}]}})),
        report(scan, &failed).with(json!({"metadata": {"name": name}})),
        pod(&name, host_port).with(json!({"spec": {"nodeName": name}, "status": {"podIP": format!("10.1.0.{host}")}})),
    ]
}

fn random_service(random: &mut fastrand::Rng, port: u16) -> [Value; 2] {
    let name = format!("service-{port}");
    let policy = if random.bool() { "Local" } else { "Cluster" };
    let spec = json!({"externalTrafficPolicy": policy, "ports": [{"port": 80, "nodePort": port}]});
    let endpoints = (0..random.u8(..5)).map(|_| {
        let host = random.u8(1..=NODES);
        let node = if random.u8(..4) == 0 { random.u8(1..=NODES) } else { host };
        endpoint(host).with(json!({"nodeName": format!("node-{node}")}))
    });
    let of_slice = json!({"metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}}});
    [
        node_port_service().with(json!({"metadata": {"name": name}, "spec": spec})),
        slice_of(endpoints.collect()).with(of_slice),
    ]
}

fn random_world(random: &mut fastrand::Rng) -> World {
    let mut objects: Vec<_> = (1..=NODES).flat_map(|host| random_node(random, host)).collect();
    objects.extend((30_001..=30_003).flat_map(|port| random_service(random, port)));
    World::of(objects)
}

fn random_query(random: &mut fastrand::Rng) -> PortQuery {
    let namespaces = Vec::from_iter((random.u8(..4) == 0).then(|| "shop".to_owned()));
    PortQuery { exposed: [None, None, Some(true), Some(false)][random.usize(..4)], namespaces, ..PortQuery::default() }
}

fn change_something(world: &mut World, random: &mut fastrand::Rng, second: i64) {
    let host = random.u8(1..=NODES);
    let [node, report, pod] = <[Value; 3]>::try_from(random_node(random, host)).unwrap();
    match random.u8(..14) {
        0 => world.apply(second, node),
        1 => world.apply(second, report),
        2 => world.apply(second, report.with(json!({"metadata": {"generation": 2}}))),
        3 => world.apply(second, pod.with(readiness("True", second))),
        4 => world.apply(second, pod.with(json!({"metadata": {"deletionTimestamp": at(second + 10)}}))),
        5 | 6 => world.delete(second, pod),
        7 => world.delete(second, if random.bool() { node } else { report }),
        8 | 9 => {
            let port = random.u16(30_001..=30_005);
            random_service(random, port).into_iter().for_each(|object| world.apply(second, object));
        }
        10 => world.delete(second, random_service(random, 30_002)[0].take()),
        11 => {
            let ghosts = vec![Ghost::Port {
                node: format!("node-{host}"),
                port: Port::tcp([22, 81, 30_003][random.usize(..3)]),
            }];
            let result = ProbeResult { at: at(second), probes: 1, ghosts };
            world.probes.insert(WorkloadName::new("Pod", "shop", "waiting"), result);
        }
        12 => world.apply(second, agents_for(json!({"kubernetes.io/hostname": format!("node-{host}")}))),
        _ => world.cluster.set_unread(ObjectKind::Pod, random.bool().then(|| Unread::Stale("silent".into()))),
    }
}

/// Each node's row of each port, and each port's holders and addresses in the whole cluster.
#[derive(Debug, Default)]
struct Facts {
    rows: BTreeSet<(Port, String, Holding)>,
    holders: BTreeSet<(Port, String)>,
    addresses: BTreeSet<(Port, IpAddr)>,
}

fn facts_of(listings: impl IntoIterator<Item = PortListing>) -> Facts {
    let mut facts = Facts::default();
    for used in listings.into_iter().flat_map(|listing| listing.ports) {
        for row in used.holders {
            let shared = Holding { nodes: vec![], held_by: vec![], addresses: vec![], ..row.clone() };
            facts.rows.extend(row.nodes.iter().map(|node| (used.port, node.to_string(), shared.clone())));
            facts.holders.extend(row.held_by.into_iter().map(|holder| (used.port, holder.to_string())));
            facts.addresses.extend(row.addresses.into_iter().map(|address| (used.port, address)));
        }
    }
    facts
}

#[test]
fn a_node_port_that_is_judged_once_for_many_nodes_is_listed_as_if_each_were_judged() {
    for seed in 0..40 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (world, query) = (random_world(random), random_query(random));
        let list = |nodes| {
            portdrift_audit::ports(&world.cluster, &world.probes, &PortQuery { nodes, ..query.clone() }, at(NOW))
        };
        let together = facts_of([list(Vec::new())]);
        let alone = facts_of(world.cluster.nodes.keys().map(|node| list(vec![node.clone()])));
        assert_eq!(together.rows.symmetric_difference(&alone.rows).next(), None, "seed {seed}");
        assert_eq!((together.holders, together.addresses), (alone.holders, alone.addresses), "seed {seed}");

        // The flat list judges every port, and knows no summary.
        let flat = entries(&world.cluster, &query, at(NOW));
        let held = flat.flat_map(|node| node.entries.into_iter().map(move |entry| (entry.port, node.node.to_owned())));
        let listed: BTreeSet<_> = alone.rows.iter().map(|(port, node, _)| (*port, node.clone())).collect();
        assert_eq!(listed, held.collect(), "seed {seed}");
        assert!(
            alone.rows.iter().any(|(port, _, row)| port.number > 30_000 && !row.kernel.is_empty())
                || query.exposed.is_some()
        );
    }
}

fn with_pauses<S: Survey>(
    mut survey: S,
    inputs: Inputs<'_>,
    index: &mut PortIndex,
    random: &mut fastrand::Rng,
) -> S::Result {
    std::iter::repeat_with(|| survey.advance(inputs, index, &mut || random.u8(..8) == 0)).flatten().next().unwrap()
}

#[test]
fn an_index_that_is_kept_while_the_cluster_changes_gives_the_same_listing_as_none() {
    for seed in 0..12 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (mut world, mut index, mut second) = (random_world(random), PortIndex::keeping_rows(), NOW);
        for turn in 0..20 {
            change_something(&mut world, random, second);
            second += random.i64(..).rem_euclid(25);
            if random.bool() {
                index.refresh(&world.cluster, at(second), || random.bool());
            }
            let (query, inputs) =
                (random_query(random), Inputs { cluster: &world.cluster, probes: &world.probes, now: at(second) });
            let plan = with_pauses(Census::new(query.clone()), inputs, &mut index, random);
            let ports = with_pauses(HolderSurvey::new(query.clone(), plan.parts.concat()), inputs, &mut index, random);
            let plain = portdrift_audit::ports(&world.cluster, &world.probes, &query, at(second));
            assert_eq!(plain.total, plain.ports.len(), "seed {seed}, turn {turn}");
            assert_eq!(PortListing { ports, ..plan.head }, plain, "seed {seed}, turn {turn}");
        }
    }
}

#[test]
fn many_endpoints_on_other_nodes_give_the_verdict_of_one() {
    let verdict = |remote_endpoints: u8, local_listeners: &Value| {
        let local = json!({"address": "10.1.0.5", "ports": [tcp(80)], "listeners": local_listeners});
        let scan = json!({"mappings": [service_rule("nodePort", "0.0.0.0", 30_080)], "sandboxes": [sandbox("web")],
            "paths": {"pods": [local]}});
        let endpoints = [5].into_iter().chain([1, 2, 8, 9].into_iter().take(remote_endpoints.into())).map(endpoint);
        let world = World::of([node_port_service(), slice_of(endpoints.collect()), pod("web", 0), report(scan, &[])]);
        let mut listing = portdrift_audit::ports(&world.cluster, &world.probes, &PortQuery::default(), at(NOW));
        let row = listing.ports.remove(0).holders.remove(0);
        (row.reachable, row.obstacle)
    };
    let serving = json!([{"port": tcp(80), "address": "::"}]);
    for (listeners, expected) in [(serving, Reachable::Unknown), (json!([]), Reachable::Some)] {
        assert_eq!(verdict(4, &listeners), verdict(1, &listeners));
        assert_eq!(verdict(4, &listeners).0, Some(expected));
    }
}

#[test]
fn an_endpoint_that_answers_does_not_hide_one_that_is_dead() {
    let reachable = |second_port: u16| {
        let listening = |address, port| json!({"address": address, "ports": [tcp(80)], "listeners": [{"port": tcp(port), "address": "::"}]});
        let scan = json!({"mappings": [service_rule("nodePort", "0.0.0.0", 30_080)], "sandboxes": [sandbox("web")],
            "paths": {"pods": [listening("10.1.0.5", 80), listening("10.1.0.6", second_port)]}});
        let pods = [pod("web", 0), pod("second", 0).with(addressed(6))];
        let objects = [node_port_service(), slice_of([5, 6].map(endpoint).into()), report(scan, &[])];
        let world = World::of(objects.into_iter().chain(pods));
        portdrift_audit::ports(&world.cluster, &world.probes, &PortQuery::default(), at(NOW)).ports[0].holders[0]
            .reachable
    };
    assert_eq!([80, 8080].map(reachable), [Some(Reachable::Yes), Some(Reachable::Some)]);
}
