use portdrift_model::{Confidence, Kind::*, Severity, trace::TraceVerdict};
use serde_json::{Value, json};

use crate::{
    firewalls::{blocked, web},
    world::*,
};

pub fn sockets(listeners: Value) -> Value {
    json!({"paths": {"pods": [{"address": "10.1.0.5", "ports": [tcp(80)], "listeners": listeners}]}})
}

pub fn on(address: &str, port: u16) -> Value {
    json!([{"port": tcp(port), "address": address}])
}

fn severities(world: &World) -> Vec<Severity> {
    let findings = world.findings_at(NOW);
    assert!(findings.iter().all(|finding| finding.kind == NothingListening), "{findings:?}");
    findings.iter().map(|finding| finding.severity).take(1).collect()
}

#[test]
fn only_a_listener_that_traffic_cannot_reach_is_a_warning() {
    for (listeners, expected) in [
        (on("127.0.0.1", 80), vec![Severity::Warning]),
        (on("::", 8080), vec![Severity::Info]),
        (json!([]), vec![Severity::Info]),
        (on("::", 80), vec![]),
        (json!([{"port": tcp(80), "address": "::", "ipv6Only": true}]), vec![Severity::Warning]),
        (json!([{"port": tcp(80), "address": "0.0.0.0", "loopbackOnly": true}]), vec![Severity::Warning]),
        (
            json!([{"port": tcp(80), "address": "0.0.0.0"}, {"port": tcp(80), "address": "::", "ipv6Only": true}]),
            vec![],
        ),
        (on("10.1.0.5", 80), vec![]),
    ] {
        assert_eq!(severities(&web(json!({}), sockets(listeners.clone()))), expected, "{listeners}");
    }
}

#[test]
fn a_full_accept_queue_is_suspected() {
    let findings =
        web(json!({}), sockets(json!([{"port": tcp(80), "address": "::", "overflows": true}]))).findings_at(NOW);
    assert_eq!((findings[0].kind, findings[0].confidence), (NothingListening, Confidence::Suspected));
}

#[test]
fn a_pod_that_may_have_no_socket_is_unknown_and_no_finding() {
    let signs =
        |sign: Value| json!({"paths": {"pods": [sign.with(json!({"address": "10.1.0.5", "ports": [tcp(80)]}))]}});
    let net_admin =
        json!({"spec": {"initContainers": [{"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}]}});
    let gvisor = json!({"spec": {"runtimeClassName": "gvisor"}});
    for world in [
        web(net_admin, sockets(json!([]))),
        web(gvisor.clone(), sockets(json!([]))),
        web(gvisor, json!({"paths": {"pods": []}})),
        web(json!({}), signs(json!({"forwards": true}))),
        web(json!({}), signs(json!({"hasMesh": true}))),
    ] {
        assert_eq!(
            (world.kinds(), world.gap_sources(), world.trace(8001).verdict),
            (vec![], vec![], TraceVerdict::Unknown)
        );
    }
    let behind_mesh = web(json!({}), signs(json!({"hasMesh": true, "listeners": on("127.0.0.1", 80)})));
    assert_eq!((behind_mesh.kinds(), behind_mesh.trace(8001).verdict), (vec![], TraceVerdict::Delivered));
    assert_eq!(web(json!({}), json!({"paths": {"pods": []}})).gap_sources(), ["firewall"]);
}

#[test]
fn a_socket_that_may_not_take_ipv4_is_unknown_and_no_finding() {
    let unasked = json!({"port": tcp(80), "address": "::", "ipv4Unknown": true});
    let alone = web(json!({}), sockets(json!([unasked])));
    assert_eq!((alone.kinds(), alone.trace(8001).verdict), (vec![], TraceVerdict::Unknown));
    let with_twin = web(json!({}), sockets(json!([{"port": tcp(80), "address": "0.0.0.0"}, unasked])));
    assert_eq!(with_twin.trace(8001).verdict, TraceVerdict::Delivered);
}

#[test]
fn a_pod_that_is_starting_gets_its_time() {
    let young = |ready| readiness(ready, NOW - 60).with(json!({"metadata": {"creationTimestamp": at(NOW - 60)}}));
    assert_eq!(severities(&web(young("False"), sockets(on("127.0.0.1", 80)))), []);
    assert_eq!(severities(&web(young("True"), sockets(on("127.0.0.1", 80)))), [Severity::Warning]);
}

#[test]
fn behind_a_block_only_the_block_is_told() {
    assert_eq!(web(json!({}), sockets(json!([])).with(blocked(&[8001, 8002], json!({})))).kinds(), [PortBlocked]);
}

#[test]
fn a_host_network_pod_may_bind_loopback() {
    let etcd = |listeners| {
        World::of([
            host_pod("etcd", 2381),
            report(json!({"sandboxes": [sandbox("etcd")], "listeners": listeners}), &[]),
        ])
    };
    assert_eq!(etcd(json!([pod_listener("etcd", 2381).with(json!({"address": "127.0.0.1"}))])).kinds(), []);
    assert_eq!(etcd(json!([])).only(NothingListening).severity, Severity::Info);
}

pub fn node_port(target: Value) -> Value {
    let ports = json!([{"port": 80, "nodePort": 30_080, "targetPort": target}]);
    json!({"kind": "Service", "metadata": {"namespace": "shop", "name": "web"}, "spec": {"selector": {"app": "web"}, "ports": ports}})
}

#[test]
fn a_node_ports_endpoint_is_judged_at_its_named_port() {
    let endpoint =
        pod("web", 0).with(json!({"spec": {"containers": [{"ports": [{"containerPort": 80, "name": "http"}]}]}}));
    let world = |address| {
        World::of([
            endpoint.clone(),
            node_port(json!("http")),
            report(sockets(on(address, 80)).with(json!({"sandboxes": [sandbox("web")]})), &[]),
        ])
    };
    assert_eq!((severities(&world("127.0.0.1")), severities(&world("0.0.0.0"))), (vec![Severity::Warning], vec![]));
}

#[test]
fn no_endpoint_is_one_finding_for_the_service_and_no_local_one_is_none() {
    let refused = |cause| report(blocked(&[30_080], json!({"cause": cause, "rule": {"owner": "kubeProxy"}})), &[]);
    let on_both = |cause| {
        World::of([
            node("n2"),
            node_port(json!(80)),
            refused(cause),
            refused(cause).with(json!({"metadata": {"name": "n2"}})),
        ])
    };
    assert_eq!(on_both("noEndpoint").only(NothingListening).severity, Severity::Info);
    assert_eq!(on_both("noLocalEndpoint").kinds(), []);
}

#[test]
fn a_dual_stack_pod_that_listens_only_on_ipv4_is_told_that_ipv6_is_missing() {
    let world = |address| {
        let mapping = rule("web", 8001, "[fd78::5]", 0).with(json!({"address": "::"}));
        let pods = json!([{"address": "fd78::5", "ports": [tcp(80)], "listeners": on(address, 80)}]);
        let scan = json!({"sandboxes": [sandbox("web")], "mappings": [rule("web", 8001, "10.1.0.5", 0), mapping],
            "links": [{"name": "eth0", "addresses": ["10.0.0.1", "fd00::1"]}]});
        let mut report = report(scan, &[]).with(json!({"status": {"paths": {"addresses": ["10.0.0.1", "fd00::1"]}}}));
        report["status"]["paths"]["pods"][1] = pods[0].clone();
        World::of([
            pod("web", 8001).with(json!({"status": {"podIPs": [{"ip": "10.1.0.5"}, {"ip": "fd78::5"}]}})),
            report,
        ])
    };
    for address in ["0.0.0.0", "10.1.0.5"] {
        let finding = world(address).only(NothingListening);
        assert!(finding.summary.contains("has no IPv6 listener on 80/TCP"), "{}", finding.summary);
        assert!(finding.remedy.contains("also listen on [::]:80") && !finding.remedy.contains("0.0.0.0"));
    }
    assert_eq!(world("::").kinds(), []);
}
