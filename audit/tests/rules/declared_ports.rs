//! hostPorts that no new pod would repair, and those that lack only one of their addresses.

use portdrift_model::{Confidence, Kind::*};
use serde_json::{Value, json};

use crate::world::*;

fn port(more: Value) -> Value {
    json!({"containerPort": 80, "hostPort": 9000}).with(more)
}

fn web(ports: Value) -> Value {
    pod("web", 0).with(json!({"spec": {"containers": [{"name": "app", "ports": ports}]}}))
}

fn with_sidecar(ports: Value) -> Value {
    let sidecar = json!({"name": "proxy", "restartPolicy": "Always", "ports": ports});
    web(json!([])).with(json!({"spec": {"initContainers": [sidecar]}}))
}

fn world(pod: Value, scan: Value) -> World {
    World::of([pod, report(json!({"sandboxes": [sandbox("web")]}).with(scan), &[])])
}

fn own(more: Value) -> Value {
    rule("web", 9000, "10.1.0.5", 1).with(more)
}

#[test]
fn a_sidecars_host_port_is_missing_unless_a_rule_exists() {
    let pod = with_sidecar(json!([port(json!({}))]));
    let finding = world(pod.clone(), json!({})).only(MissingMapping);
    assert_eq!(
        finding.summary,
        "shop/web gets no traffic on 9000/TCP: the sidecar proxy declares it, and the kubelet ignores the hostPorts of sidecars"
    );
    assert_eq!(finding.id, world(web(json!([port(json!({}))])), json!({})).only(MissingMapping).id);
    assert_eq!(finding.port.unwrap().number, 9000);
    assert!(finding.remedy.contains("to the container app") && !finding.remedy.contains("kubectl"));
    assert_eq!(world(pod, json!({"mappings": [own(json!({}))]})).kinds(), []);
}

#[test]
fn a_sidecars_host_port_on_an_unknown_network_is_a_gap() {
    let world = world(with_sidecar(json!([port(json!({}))])), json!({"cni": {"plugins": ["some-ebpf"]}}));
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec!["cni".to_owned()]));
}

#[test]
fn a_workload_is_patched_unless_the_patch_could_hit_another_port() {
    let remedy = |ports| {
        let pod = with_sidecar(ports).with(owned_by("DaemonSet", "web", "a"));
        world(pod, json!({})).findings_at(NOW).remove(0).remedy
    };
    let patch = remedy(json!([port(json!({}))]));
    let words = shlex::split(patch.lines().last().unwrap()).unwrap();
    assert_eq!(words[..7], ["kubectl", "-n", "shop", "patch", "daemonset", "web", "-p"]);
    let spec = &serde_json::from_str::<Value>(&words[7]).unwrap()["spec"]["template"]["spec"];
    assert_eq!(spec["containers"], json!([{"name": "app", "ports": [port(json!({"protocol": "TCP"}))]}]));
    assert!(remedy(json!([port(json!({})), port(json!({"protocol": "UDP"}))])).ends_with("edit daemonset web"));
}

#[test]
fn a_host_ip_that_is_not_the_nodes_is_the_cause() {
    let at_address = |address: &str, mappings| {
        let pod = web(json!([port(json!({"hostIP": address}))])).with(owned_by("DaemonSet", "web", "a"));
        world(pod, json!({"mappings": mappings}))
    };
    let unreached = own(json!({"address": "10.0.0.2", "prerouting": null, "output": null}));
    let finding = at_address("10.0.0.2", json!([unreached])).only(MissingMapping);
    assert_eq!(finding.summary, "shop/web gets no traffic on 9000/TCP: its hostIP 10.0.0.2 is not an address of n1");
    assert!(finding.remedy.contains(r#""hostIP":null"#) && !finding.remedy.contains("delete"));
    assert_eq!(finding.confidence, Confidence::Suspected, "a file is one look");
    assert!(at_address("fd00::1", json!([])).only(MissingMapping).summary.ends_with("not an address of n1"));
    assert!(at_address("$(HOST_IP)", json!([])).only(MissingMapping).summary.ends_with("is not an IP address"));
    for address in ["10.0.0.1", "127.0.0.2", "0.0.0.0"] {
        assert_eq!(at_address(address, json!([own(json!({"address": address}))])).kinds(), [], "{address}");
    }
    assert_eq!(at_address("::", json!([])).kinds(), []);
}

#[test]
fn a_pod_may_list_the_address_of_each_node() {
    let pod = web(json!([port(json!({"hostIP": "10.0.0.2"})), port(json!({"hostIP": "10.0.0.1"}))]));
    assert_eq!(world(pod, json!({"mappings": [own(json!({"address": "10.0.0.1"}))]})).kinds(), []);
}

#[test]
fn one_missing_family_is_named() {
    let dual_stack = |mappings| {
        let pod = pod("web", 9000).with(json!({"status": {"podIPs": [{"ip": "10.1.0.5"}, {"ip": "fd01::5"}]}}));
        world(pod, json!({"mappings": mappings, "links": [{"name": "eth0", "addresses": ["10.0.0.1", "fd00::1"]}]}))
    };
    let (v4, v6) = (own(json!({})), own(json!({"address": "::", "target": "[fd01::5]:80"})));
    let [no_v6, no_v4, neither] = [json!([v4]), json!([v6]), json!([])].map(|it| dual_stack(it).only(MissingMapping));
    assert!(no_v6.summary.starts_with("shop/web gets no IPv6 traffic on 9000/TCP: "), "{}", no_v6.summary);
    assert!(no_v4.summary.starts_with("shop/web gets no IPv4 traffic on 9000/TCP: "));
    assert!(neither.summary.starts_with("shop/web gets no traffic on 9000/TCP: "));
    assert_eq!((&no_v6.id, &no_v4.id), (&neither.id, &neither.id));
    assert_eq!(dual_stack(json!([v4, v6])).kinds(), []);
}
