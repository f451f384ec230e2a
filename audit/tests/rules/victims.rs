//! A finding is found by each of its victims, and an ignore rule accepts only those that it matches.

use portdrift_audit::DriftQuery;
use portdrift_model::{Finding, Kind::*, MOST_VICTIMS, PodRef, PortSet, Protocol, Severity, drift::Drift};
use serde_json::{Value, json};

use crate::{firewalls::blocked, world::*};

fn billing() -> Value {
    pod("billing", 8002).with(json!({"metadata": {"namespace": "pay"}, "status": {"podIP": "10.1.0.6"}}))
}

/// One rule drops 8001 of shop/cart and 8002 of pay/billing.
fn two_teams(cart: Value) -> World {
    let step = json!({"datapath": "iptables-nft", "family": "ip", "table": "filter", "chain": "FORWARD",
        "rule": {"number": 3, "pattern": "-j DROP"}, "action": "accept", "selector": "connection"});
    let scan = json!({"sandboxes": [sandbox("cart"), sandbox("billing").with(json!({"namespace": "pay"}))],
        "mappings": [rule("cart", 8001, "10.1.0.5", 0), rule("billing", 8002, "10.1.0.6", 0)]});
    let scan = scan.with(blocked(&[8001, 8002], json!({"fix": {"steps": [step]}})));
    World::of([pod("cart", 8001).with(cart), billing(), report(scan, &[])])
}

/// `filters` are such as `namespace=pay port=8002`.
fn drift(world: &World, filters: &str) -> Drift {
    let mut query = DriftQuery::default();
    for (key, value) in filters.split_whitespace().filter_map(|filter| filter.split_once('=')) {
        match key {
            "node" => query.nodes.push(value.into()),
            "namespace" => query.namespaces.push(value.into()),
            _ => query.ports.push(value.parse().unwrap()),
        }
    }
    world.look_at(NOW).document(&query, at(NOW))
}

#[track_caller]
fn is_found_by(world: &World, found: &[&str], not_found: &[&str]) {
    found.iter().for_each(|filters| assert_eq!(drift(world, filters).total, 1, "{filters}"));
    not_found.iter().for_each(|filters| assert_eq!(drift(world, filters).total, 0, "{filters}"));
}

fn ignoring(mut world: World, rule: Value) -> World {
    world.ignore = serde_json::from_value(json!({"ignore": [rule.with(json!({"reason": "meant"}))]})).unwrap();
    world
}

fn open_victims(finding: &Finding) -> Vec<String> {
    finding.open_victims().map(ToString::to_string).collect()
}

#[test]
fn both_teams_behind_one_rule_are_told() {
    let world = two_teams(json!({}));
    assert_eq!(open_victims(&world.only(PortBlocked)), ["shop/cart, 8001/TCP on n1", "pay/billing, 8002/TCP on n1"]);
    let found = ["namespace=shop", "namespace=pay", "port=8002", "node=n1 namespace=pay port=8002"];
    is_found_by(&world, &found, &["namespace=docs", "port=8003", "node=n2", "namespace=pay port=8001"]);

    let billing = PodRef { namespace: "pay".into(), name: "billing".into() };
    let why = world.why_of(&billing);
    assert!(why.conclusion.contains("dropped by a firewall rule") && why.findings.len() == 1, "{why:?}");
}

#[test]
fn accepting_one_victim_leaves_the_other_listed_and_its_port_alone_is_opened() {
    let annotated = two_teams(json!({"metadata": {"annotations": {"portdrift.dev/ignore": "PortBlocked"}}}));
    let by_rule = [json!({"ports": 8001}), json!({"namespace": "shop"})].map(|it| ignoring(two_teams(json!({})), it));
    for world in by_rule.into_iter().chain([annotated]) {
        let finding = world.only(PortBlocked);
        assert_eq!((&finding.ignored_because, finding.pod.as_ref().unwrap().name.as_str()), (&None, "billing"));
        assert_eq!(open_victims(&finding), ["pay/billing, 8002/TCP on n1"]);
        assert!(finding.remedy.contains("8002") && !finding.remedy.contains("8001"), "{}", finding.remedy);
        is_found_by(&world, &["", "namespace=pay"], &["namespace=shop", "port=8001"]);
        assert_eq!((drift(&world, "namespace=shop").ignored, drift(&world, "").ignored), (1, 0));
    }
}

#[test]
fn a_finding_is_ignored_once_every_victim_is() {
    let world = ignoring(two_teams(json!({})), json!({"ports": "8001-8002"}));
    assert_eq!(world.only(PortBlocked).ignored_because.as_deref(), Some("meant"));
}

#[test]
fn the_severity_is_that_of_the_worst_victim_that_is_left() {
    let scan = json!({"sandboxes": [sandbox("web")], "mappings": [rule("web", 8001, "10.1.0.5", 0)],
        "listeners": [listener("kubelet", 10_250)]});
    let world = World::of([node("n2"), pod("web", 8001), report(scan.with(blocked(&[8001, 10_250], json!({}))), &[])]);
    assert_eq!(world.only(PortBlocked).severity, Severity::Critical);
    assert_eq!(ignoring(world, json!({"ports": 10_250})).only(PortBlocked).severity, Severity::Warning);
}

/// The NodePorts from 30000 on are blocked, and packed. Each has a Service in a namespace of its own.
fn blocked_node_ports(count: u16) -> World {
    let numbers: Vec<_> = (30_000..30_000 + count).collect();
    let service = |number: &u16| {
        let cluster_ip = format!("10.96.{}.{}", number >> 8, number & 255);
        let spec = json!({"clusterIPs": [cluster_ip], "ports": [{"port": 80, "nodePort": number}]});
        node_port_service().with(json!({"metadata": {"namespace": format!("team{number}")}, "spec": spec}))
    };
    let mapping = rule("", 0, "10.0.0.0", 0).with(json!({"target": null, "origin": null}));
    let mapping = mapping.with(json!({"origin": {"nodePort": {}}}));
    let pack = json!({"ports": PortSet::new(Protocol::Tcp, &numbers), "mappings": [mapping],
        "blocked": blocked(&[], json!({}))["paths"]["blocked"]});
    World::of(numbers.iter().map(service).chain([report(json!({"nodePorts": [pack]}), &[])]))
}

#[test]
fn a_blocked_node_port_is_found_by_its_service_though_it_is_packed() {
    let mut world = blocked_node_ports(20);
    is_found_by(
        &world,
        &["namespace=team30000", "namespace=team30019", "port=30019"],
        &["namespace=shop", "port=30020"],
    );

    let accepting = json!({"metadata": {"namespace": "team30000", "annotations": {"portdrift.dev/ignore": "*"}},
        "spec": {"ports": [{"port": 80, "nodePort": 30_000}]}});
    world.apply(NOW, node_port_service().with(accepting));
    is_found_by(&world, &["namespace=team30001"], &["namespace=team30000"]);
}

#[test]
fn victims_beyond_the_list_still_find_the_finding_and_keep_it_open() {
    let finding = blocked_node_ports(300).only(PortBlocked);
    assert_eq!((finding.affects.len(), finding.more_affected.unwrap().count), (MOST_VICTIMS, 300 - MOST_VICTIMS));
    is_found_by(&blocked_node_ports(300), &["namespace=team30299", "port=30299"], &["port=30300", "node=n2"]);

    let is_ignored =
        |ports| ignoring(blocked_node_ports(300), json!({"ports": ports})).only(PortBlocked).ignored_because;
    assert_eq!((is_ignored("30000-30298").is_some(), is_ignored("30000-30299").is_some()), (false, true));
}

#[test]
fn a_service_with_no_endpoint_is_found_by_its_namespace() {
    let world = World::of([node_port_service(), slice_of(json!([]))]);
    assert_eq!(open_victims(&world.only(NothingListening)), ["Service shop/web, 30080/TCP"]);
    is_found_by(&world, &["namespace=shop"], &["namespace=pay"]);
}

#[test]
fn a_pod_that_shadows_a_daemon_is_found_by_its_namespace_and_cannot_accept_the_harm() {
    let scan = json!({"sandboxes": [sandbox("web")], "mappings": [rule("web", 80, "10.1.0.5", 0)],
        "listeners": [listener("nginx", 80)]});
    let world = || World::of([pod("web", 80), report(scan.clone(), &[])]);
    is_found_by(&world(), &["namespace=shop", "node=n1"], &["namespace=pay"]);
    let is_ignored = |rule| ignoring(world(), rule).only(ListenerShadowed).ignored_because.is_some();
    assert_eq!([json!({"namespace": "shop"}), json!({"process": "nginx"})].map(is_ignored), [false, true]);
}

#[test]
fn a_finding_on_two_nodes_is_found_by_either() {
    let on = |node: &str| {
        let name = format!("exporter-{node}");
        let owner = json!({"ownerReferences": [{"kind": "DaemonSet", "name": "exporter", "controller": true}]});
        let scan = json!({"sandboxes": [sandbox(&name)], "listeners": [pod_listener(&name, 9100)]});
        let pod = undeclared(&name).with(json!({"metadata": owner, "spec": {"nodeName": node}}));
        [pod, report(scan, &[]).with(json!({"metadata": {"name": node}}))]
    };
    let world = || World::of([node("n2"), node("n3")].into_iter().chain(on("n1")).chain(on("n2")));
    is_found_by(&world(), &["node=n1", "node=n2"], &["node=n3"]);

    let world = ignoring(world(), json!({"nodeSelector": {"kubernetes.io/hostname": "n1"}}));
    let finding = world.only(UndeclaredPort);
    assert_eq!((finding.node.as_deref(), finding.ignored_because), (Some("n2"), None));
}

#[test]
fn a_pod_that_waits_for_a_port_on_two_nodes_is_found_by_either() {
    let holder = |node: &str, number| pod(node, 9000).with(json!({"spec": {"nodeName": node}})).with(addressed(number));
    let waiting = refused("late", 9000, &format!("0/2 nodes are available: 2 {NO_PORTS}."));
    let world = World::of([node("n2"), holder("n1", 1), holder("n2", 2), waiting]);
    assert_eq!(world.only(PortsExhausted).node, None);
    is_found_by(&world, &["node=n1", "node=n2", "namespace=shop port=9000"], &["node=n3"]);
}

/// The ports that the commands of `remedy` open.
fn opened(remedy: &str) -> Vec<&str> {
    remedy.split("--ctorigdstport ").skip(1).filter_map(|rest| rest.split(' ').next()).collect()
}

#[test]
fn a_team_is_given_the_fix_of_its_own_ports_alone() {
    let world = two_teams(json!({}));
    for (filters, ports) in [
        ("", &["8001", "8002"][..]),
        ("node=n1", &["8001", "8002"]),
        ("namespace=pay", &["8002"]),
        ("port=8001", &["8001"]),
    ] {
        assert_eq!(opened(&drift(&world, filters).findings[0].remedy), ports, "{filters}");
    }
    let billing = PodRef { namespace: "pay".into(), name: "billing".into() };
    let why = world.why_of(&billing);
    assert_eq!(opened(&why.findings[0].remedy), ["8002"]);
}

#[test]
fn the_fix_of_a_group_is_that_of_the_team_too() {
    let mut world = two_teams(json!({}));
    let on_n2 = |pod: Value, name: &str| pod.with(json!({"metadata": {"name": name}, "spec": {"nodeName": "n2"}}));
    world.apply(NOW, node("n2"));
    world.apply(NOW, on_n2(pod("cart", 8001), "cart-2").with(addressed(1)));
    world.apply(NOW, on_n2(billing(), "billing-2").with(addressed(2)));
    world.cluster.reports.insert("n2".into(), world.cluster.reports["n1"].clone());

    let group = drift(&world, "namespace=pay").groups.remove(0);
    assert_eq!((group.nodes, opened(&group.remedy)), (2, vec!["8002", "8002"]));
}

#[test]
fn a_port_whose_fix_was_not_kept_is_sent_to_trace() {
    let remedy = drift(&blocked_node_ports(100), "namespace=team30099").findings.remove(0).remedy;
    assert_eq!(remedy, "# For 30099/TCP, `portdrift trace n1:PORT` prints the fix for each port.");
}
