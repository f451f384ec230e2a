use portdrift_model::Kind::*;
use serde_json::{Value, json};

use crate::world::*;

fn exporter(pod: Value, scan: Value) -> World {
    World::of([pod, report(json!({"sandboxes": [sandbox("exporter")]}).with(scan), &[])])
}

fn squatted() -> World {
    exporter(host_pod("exporter", 9100), json!({"listeners": [listener("prometheus-node", 9100)]}))
}

#[test]
fn a_squatter_is_named_and_the_pods_own_socket_is_none() {
    assert_eq!(
        squatted().only(PortSquatted).summary,
        "shop/exporter cannot bind 9100/TCP: prometheus-node (pid 7) holds it"
    );
    assert_eq!(
        exporter(host_pod("exporter", 9100), json!({"listeners": [pod_listener("exporter", 9100)]})).kinds(),
        []
    );
}

#[test]
fn an_owner_that_is_not_known_is_a_gap() {
    let world =
        exporter(host_pod("exporter", 9100), json!({"listeners": [listener("", 9100).with(json!({"process": null}))]}));
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec!["owners".to_owned()]));
}

#[test]
fn an_outgoing_connection_squats_too() {
    let connection = listener("curl", 9100).with(json!({"state": "connected", "address": "10.0.0.1"}));
    let scan = json!({"inspections": [{"port": tcp(9100), "connections": [connection]}]});
    assert!(exporter(host_pod("exporter", 9100), scan).only(PortSquatted).remedy.contains("ip_local_reserved_ports"));
}

#[test]
fn node_local_dns_lives_beside_the_resolver_even_while_it_is_down() {
    let resolver = json!({"listeners": [listener("systemd-resolve", 53).with(json!({"address": "127.0.0.53"}))]});
    let kinds =
        |name| exporter(host_pod("exporter", 53).with(owned_by("DaemonSet", name, "a")), resolver.clone()).kinds();
    assert_eq!((kinds("node-local-dns"), kinds("pihole")), (vec![], vec![PortSquatted]));
}

#[test]
fn an_old_container_on_the_port_is_one_finding() {
    let scan = json!({"sandboxes": [sandbox("exporter"), sandbox("old")], "listeners": [pod_listener("old", 9100)]});
    assert!(exporter(host_pod("exporter", 9100), scan).only(PortSquatted).remedy.contains("crictl stopp boxold"));
}

#[test]
fn a_host_port_shadows_a_daemon_but_no_placeholder_and_no_other_address() {
    let kinds = |socket: Value, address| {
        let mapping = rule("web", 80, "10.1.0.5", 0).with(json!({"address": address}));
        let web = pod("web", 0).with(
            json!({"spec": {"containers": [{"ports": [{"containerPort": 80, "hostPort": 80, "hostIP": address}]}]}}),
        );
        World::of([
            web,
            report(json!({"sandboxes": [sandbox("web")], "mappings": [mapping], "listeners": [socket]}), &[]),
        ])
        .kinds()
    };
    let v6 = |dual_stack| listener("nginx", 80).with(json!({"address": "::", "dualStack": dual_stack}));
    assert_eq!([kinds(listener("nginx", 80), "0.0.0.0"), kinds(v6(true), "0.0.0.0")], [[ListenerShadowed]; 2]);
    assert_eq!(kinds(listener("nginx", 80), "127.0.0.1"), [ListenerShadowed]);
    assert_eq!(kinds(v6(false), "0.0.0.0"), []);
    assert_eq!(kinds(listener("crio", 80), "0.0.0.0"), []);
    assert_eq!(kinds(listener("nginx", 80).with(json!({"address": "127.0.0.1"})), "10.0.0.1"), []);
}

#[test]
fn an_undeclared_listener_is_told_and_a_udp_client_is_not() {
    let with = |socket| {
        exporter(host_pod("exporter", 9100), json!({"listeners": [pod_listener("exporter", 9100), socket]})).kinds()
    };
    assert_eq!(with(pod_listener("exporter", 9101)), [UndeclaredPort]);
    assert_eq!(with(pod_listener("exporter", 40000).with(json!({"port": {"protocol": "UDP"}}))), []);
}

#[test]
fn a_port_in_the_ephemeral_range_is_told_until_it_is_reserved() {
    let reserving = |last| {
        exporter(
            host_pod("exporter", 40000),
            json!({"ephemeral": {"reserved": [{"first": 39000, "last": last}]}, "listeners": [pod_listener("exporter", 40000)]}),
        )
    };
    assert!(reserving(39999).only(EphemeralOverlap).remedy.contains("ip_local_reserved_ports=40000,$(sysctl -n"));
    assert_eq!(reserving(40000).kinds(), []);
}

#[test]
fn an_ignore_rule_needs_all_its_conditions() {
    let accepts = |rule: Value| {
        let ignore = serde_json::from_value(json!({"ignore": [rule.with(json!({"reason": "known"}))]})).unwrap();
        World { ignore, ..squatted() }.only(PortSquatted).ignored_because.is_some()
    };
    let all = json!({"kind": "PortSquatted", "namespace": "shop", "ports": "9000-9100", "process": "prometheus-node-exporter",
        "nodeSelector": {"kubernetes.io/hostname": "n1"}, "expires": "2027-01-15"});
    assert!(accepts(all.clone()));
    for miss in [
        json!({"kind": "LeakedMapping"}),
        json!({"namespace": "other"}),
        json!({"ports": 9101}),
        json!({"process": "prometheus"}),
        json!({"nodeSelector": {"kubernetes.io/hostname": "n2"}}),
        json!({"expires": "2027-01-14"}),
    ] {
        assert!(!accepts(all.clone().with(miss.clone())), "{miss}");
    }
}

#[test]
fn ports_names_both_sides_of_a_squatted_port_and_one_of_a_healthy_one() {
    let holder = |world: World| {
        portdrift_audit::ports(&world.cluster, &world.probes, &Default::default(), at(NOW)).ports[0].holders[0]
            .workload
            .clone()
    };
    let healthy = exporter(host_pod("exporter", 9100), json!({"listeners": [pod_listener("exporter", 9100)]}));
    assert_eq!([squatted(), healthy].map(holder), ["Pod shop/exporter + host: prometheus-node", "Pod shop/exporter"]);
}

#[test]
fn an_external_ip_shadows_a_daemon_only_on_the_nodes_own_address() {
    let kinds = |address: &str| {
        let service = json!({"kind": "Service", "metadata": {"namespace": "shop", "name": "git"},
            "spec": {"selector": {"app": "git"}, "externalIPs": [address], "ports": [{"port": 22}]}});
        let mut mapping = rule("", 22, "10.1.0.9", 0).with(json!({"address": address}));
        mapping["origin"] = json!({"externalIp": {"service": "shop/git"}});
        let links = json!([{"name": "eth0", "addresses": ["10.0.0.1", "10.0.0.200"]}]);
        World::of([
            service,
            report(json!({"links": links, "mappings": [mapping], "listeners": [listener("sshd", 22)]}), &[]),
        ])
        .kinds()
    };
    assert_eq!((kinds("10.0.0.1"), kinds("10.0.0.200")), (vec![ListenerShadowed], vec![]));
}

#[test]
fn an_edited_static_pod_does_not_squat_its_own_mirror() {
    let mirror = host_pod("apiserver", 6443).with(owned_by("Node", "n1", "a"));
    let edited = sandbox("apiserver").with(json!({"uid": "new-hash", "isStatic": true}));
    let listeners = json!([pod_listener("new-hash", 6443)]);
    assert_eq!(
        World::of([mirror.clone(), report(json!({"sandboxes": [edited], "listeners": listeners}), &[])]).kinds(),
        []
    );
    assert_eq!(World::of([mirror, report(json!({"listeners": listeners}), &["runtime"])]).kinds(), []);
}

#[test]
fn no_remedy_stops_what_the_node_needs() {
    let stops = |name: &str, pid: u32| {
        let socket = listener(name, 9100).with(json!({"process": {"pid": pid, "unit": format!("{name}.service")}}));
        let remedy = exporter(host_pod("exporter", 9100), json!({"listeners": [socket]})).only(PortSquatted).remedy;
        remedy.contains("  kill ") || remedy.contains("systemctl stop")
    };
    assert_eq!(
        [stops("nginx", 7), stops("init", 1), stops("kubelet", 7), stops("sshd", 7)],
        [true, false, false, false]
    );
}
