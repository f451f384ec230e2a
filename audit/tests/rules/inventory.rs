//! Nothing that was not read is called free, exposed, not exposed or audited.

use portdrift_audit::{csv, ports::PortQuery, unknown_namespaces};
use portdrift_cluster::{Unread, object::ObjectKind};
use portdrift_model::ports::{Exposed, Holding, PortUse, Reachable};
use serde_json::json;

use crate::{
    firewalls::{blocked, service_rule},
    world::*,
};

fn port_use(world: &World, port: u16) -> PortUse {
    let query = PortQuery { ports: vec![port.to_string().parse().unwrap()], ..PortQuery::default() };
    portdrift_audit::ports(&world.cluster, &world.probes, &query, at(NOW)).ports.remove(0)
}

fn is_free(world: &World) -> bool {
    port_use(world, 9100).free_on.unwrap() == ["n1"]
}

pub fn verdicts(world: &World, port: u16) -> (Exposed, Option<Reachable>) {
    let Holding { exposed, reachable, .. } = port_use(world, port).holders.remove(0);
    (exposed, reachable)
}

/// How many nodes are audited, and how many in full.
fn audited(world: &World) -> (usize, usize) {
    let coverage = world.look_at(NOW).document(&Default::default(), at(NOW)).coverage;
    (coverage.audited, coverage.read_in_full)
}

fn with_sshd(failed: &[&str]) -> World {
    World::of([report(json!({"listeners": [listener("sshd", 22)]}), failed)])
}

#[test]
fn a_port_is_free_only_if_every_view_was_read() {
    assert_eq!((is_free(&with_sshd(&[])), audited(&with_sshd(&[]))), (true, (1, 1)));
    for source in ["runtime", "sockets", "iptables-nft", "nftables", "links"] {
        let world = with_sshd(&[source]);
        assert_eq!((is_free(&world), audited(&world)), (false, (1, 0)), "{source}");
    }
    for kind in [ObjectKind::Pod, ObjectKind::Service] {
        let mut world = with_sshd(&[]);
        world.cluster.set_unread(kind, Some(Unread::Missing("forbidden".into())));
        assert!(!is_free(&world), "{kind}");
    }
}

#[test]
fn a_cache_that_is_not_live_proves_nothing() {
    assert_eq!(verdicts(&with_sshd(&[]), 22), (Exposed::Yes, Some(Reachable::Yes)));
    let (mut frozen, mut behind) = (with_sshd(&[]), with_sshd(&[]));
    frozen.cluster.outage = Some("it does not answer".into());
    behind.cluster.set_unread(ObjectKind::PortReport, Some(Unread::Stale("its watch is silent".into())));
    for world in [frozen, behind] {
        assert_eq!((is_free(&world), audited(&world)), (false, (0, 0)));
        assert_eq!(verdicts(&world, 22), (Exposed::Unknown, Some(Reachable::Unknown)));
        assert_eq!(world.trace(22).verdict, portdrift_model::trace::TraceVerdict::Unknown);
    }
}

#[test]
fn a_port_that_is_newer_than_the_report_is_not_called_closed() {
    let unknown = (Exposed::Unknown, Some(Reachable::Unknown));
    assert_eq!(verdicts(&World::of([node_port_service(), report(json!({}), &[])]), 30_080), unknown);

    let without_rule = |pod| World::of([pod, report(json!({"sandboxes": [sandbox("web")]}), &[])]);
    assert_eq!(verdicts(&without_rule(pod("web", 9000).with(readiness("True", NOW - 5))), 9000), unknown);
    assert_eq!(verdicts(&without_rule(pod("web", 9000)), 9000), (Exposed::No, Some(Reachable::No)));
}

#[test]
fn the_obstacle_is_that_of_the_nodes_first_family() {
    let obstacle = |first_address: &str| {
        let refusal = |text: &str, address: &str| {
            let mut scan = blocked(&[30_080], json!({"cause": "noLocalEndpoint", "text": text}));
            scan["paths"]["blocked"][0].take().with(json!({"addresses": [address]}))
        };
        let scan = json!({"mappings": (["0.0.0.0", "::"].map(|address| service_rule("nodePort", address, 30_080))),
            "links": [{"name": "eth0", "addresses": ["10.0.0.1", "fd00::1"]}],
            "paths": {"addresses": ["10.0.0.1", "fd00::1"],
                "blocked": [refusal("iptables", "10.0.0.1"), refusal("ip6tables", "fd00::1")]}});
        let node =
            node("n1").with(json!({"status": {"addresses": [{"type": "InternalIP", "address": first_address}]}}));
        port_use(&World::of([node, node_port_service(), report(scan, &[])]), 30_080).holders.remove(0).obstacle.unwrap()
    };
    assert_eq!(["10.0.0.1", "fd00::1"].map(obstacle), ["iptables", "ip6tables"]);
}

#[test]
fn a_udp_socket_that_looks_like_a_clients_is_not_called_reachable() {
    let reachable = |number: u16| {
        let socket = listener("wg", 0).with(json!({"port": {"number": number, "protocol": "UDP"}}));
        let query = PortQuery { ports: vec![format!("{number}/UDP").parse().unwrap()], ..PortQuery::default() };
        let world = World::of([report(json!({"listeners": [socket]}), &[])]);
        portdrift_audit::ports(&world.cluster, &world.probes, &query, at(NOW)).ports[0].holders[0].reachable
    };
    // The agent does not follow the first, so the lack of a block says nothing.
    assert_eq!([51_820, 4789].map(reachable), [Some(Reachable::Unknown), Some(Reachable::Yes)]);
}

#[test]
fn exposed_only_leaves_out_a_loopback_listener_that_shares_its_number() {
    let bound = |process, address| listener(process, 53).with(json!({"address": address}));
    let listeners = [bound("resolved", "127.0.0.53"), bound("named", "10.0.0.1"), bound("named", "127.0.0.1")];
    let world = World::of([report(json!({"listeners": listeners}), &[])]);
    let holders = |exposed| {
        let query = PortQuery { exposed, ..PortQuery::default() };
        let row =
            portdrift_audit::ports(&world.cluster, &world.probes, &query, at(NOW)).ports.remove(0).holders.remove(0);
        json!([row.held_by, row.addresses])
    };
    assert_eq!(holders(None), json!([["named", "resolved"], ["10.0.0.1", "127.0.0.1", "127.0.0.53"]]));
    assert_eq!(holders(Some(true)), json!([["named"], ["10.0.0.1"]]));
    assert_eq!(holders(Some(false)), json!([["named", "resolved"], ["127.0.0.1", "127.0.0.53"]]));
}

#[test]
fn a_namespace_is_called_unknown_only_if_all_were_listed() {
    let asked = ["shop", "shpo"].map(String::from);
    let mut world = World::of([]);
    assert!(unknown_namespaces(&world.cluster, &asked).is_empty(), "a file may have no namespaces");
    world.apply(NOW, json!({"kind": "Namespace", "metadata": {"name": "shop"}}));
    assert_eq!(unknown_namespaces(&world.cluster, &asked), ["shpo"]);
    world.cluster.set_unread(ObjectKind::Namespace, Some(Unread::Missing("forbidden".into())));
    assert!(unknown_namespaces(&world.cluster, &asked).is_empty());
}

#[test]
fn a_csv_file_of_findings_names_what_could_not_be_read() {
    let drift = with_sshd(&["runtime"]).look_at(NOW).document(&Default::default(), at(NOW));
    let file = String::from_utf8(csv::findings(&drift)).unwrap();
    let [_header, gap] = file.lines().collect::<Vec<_>>()[..] else { panic!("{file}") };
    assert!(gap.starts_with(",,,,n1,") && gap.contains("not checked: "), "{gap}");
}
