//! Health check ports, and addresses that two Services have.

use jiff::SignedDuration;
use portdrift_audit::{
    engine::{Mode, Settings},
    gate::{Change, judge},
};
use portdrift_cluster::Service;
use portdrift_model::{Kind, Kind::*, Severity};
use serde_json::{Value, json};

use crate::world::*;

const HEALTH_CHECK: u16 = 31_000;

/// Has the address 192.0.2.7, and the port 80.
fn balancer() -> Value {
    let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": HEALTH_CHECK});
    node_port_service().with(json!({"spec": spec, "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}))
}

fn with_balancer(scan: Value, more: impl IntoIterator<Item = Value>) -> World {
    World::of([balancer(), slice_of(json!([endpoint(5)])), report(scan, &[])].into_iter().chain(more))
}

fn with_external_ip(address: &str, port: u16) -> Value {
    let spec = json!({"type": "ClusterIP", "clusterIPs": ["10.96.0.20"], "selector": {"app": "blog"},
        "externalIPs": [address], "ports": [{"port": port}]});
    node_port_service().with(json!({"metadata": {"name": "blog"}, "spec": spec}))
}

fn gate(mut world: World, manifest: Value) -> Vec<Kind> {
    let manifest = manifest.with(json!({"spec": {"clusterIPs": []}, "status": {"loadBalancer": {"ingress": []}}}));
    let mut change = Change::default();
    change.services.push(Service::of(serde_json::from_value(manifest).unwrap()));
    let result = judge(&mut world.cluster, &change, &Settings::new(Mode::File, SignedDuration::ZERO), at(NOW));
    result.findings.iter().map(|listed| listed.finding.kind).collect()
}

#[test]
fn a_daemon_on_a_health_check_port_squats_it_and_the_proxy_does_not() {
    let held_by = |process| with_balancer(json!({"listeners": [listener(process, HEALTH_CHECK)]}), []);
    let finding = held_by("nginx").only(PortSquatted);
    assert_eq!(finding.affects[0].service.as_ref().unwrap().to_string(), "shop/web");
    for proxy in ["kube-proxy", "k3s-server", "cilium-agent"] {
        assert_eq!(held_by(proxy).kinds(), [], "{proxy}");
    }
}

#[test]
fn a_host_port_takes_a_health_check_port_even_for_the_services_own_pod() {
    let with_host_port = |port| {
        let scan = json!({"listeners": [listener("kube-proxy", HEALTH_CHECK)], "sandboxes": [sandbox("web")],
            "mappings": [rule("web", port, "10.1.0.5", 0)]});
        with_balancer(scan, [pod("web", port)]).kinds()
    };
    assert_eq!((with_host_port(HEALTH_CHECK), with_host_port(9000)), (vec![PortClaimedTwice], vec![]));
}

#[test]
fn the_gate_claims_a_health_check_port() {
    let beside = |port| World::of([report(json!({"listeners": [listener("nginx", port)]}), &[])]);
    assert_eq!((gate(beside(HEALTH_CHECK), balancer()), gate(beside(80), balancer())), (vec![PortSquatted], vec![]));

    let with_node_port = |number| {
        let manifest = json!({"metadata": {"name": "blog"}, "spec": {"ports": [{"port": 80, "nodePort": number}]}});
        gate(with_balancer(json!({}), []), node_port_service().with(manifest))
    };
    assert_eq!((with_node_port(HEALTH_CHECK), with_node_port(31_001)), (vec![PortClaimedTwice], vec![]));
}

#[test]
fn two_services_on_one_address_and_port_are_one_finding_with_both_as_victims() {
    let finding = with_balancer(json!({}), [with_external_ip("192.0.2.7", 80)]).only(PortClaimedTwice);
    let victims: Vec<_> = finding.affects.iter().map(|it| it.service.as_ref().unwrap().name.as_str()).collect();
    assert_eq!((finding.severity, victims), (Severity::Critical, vec!["web", "blog"]));
    assert!(finding.remedy.ends_with("edit service blog"), "{}", finding.remedy);

    assert_eq!(with_balancer(json!({}), [with_external_ip("192.0.2.7", 443)]).kinds(), []);
    assert_eq!(with_balancer(json!({}), [with_external_ip("192.0.2.8", 80)]).kinds(), []);
}

#[test]
fn the_gate_refuses_a_second_service_on_an_address_and_port_once() {
    let applied = |manifest| gate(with_balancer(json!({}), []), manifest);
    assert_eq!(applied(with_external_ip("192.0.2.7", 80)), [PortClaimedTwice]);
    assert_eq!(applied(with_external_ip("10.96.0.9", 80)), [PortClaimedTwice]);
    assert_eq!(applied(with_external_ip("192.0.2.7", 443)), []);
    assert_eq!(applied(balancer()), []);

    let sharing = with_balancer(json!({}), [with_external_ip("192.0.2.7", 443)]);
    let new_port = balancer().with(json!({"spec": {"ports": [{"port": 443}]}}));
    assert_eq!(gate(sharing, new_port), [PortClaimedTwice]);
}
