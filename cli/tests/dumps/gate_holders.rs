//! `check -f` against what holds a port already, each beside its near miss. The scenarios of
//! `tests/scenarios/test_gate.py` that apply the same manifests are too slow for every change.

use serde_json::{Value, json};

use crate::gate::{host_port, judge, node_with_listener, service, workload};

const PORT: u16 = 30080;
const NOTHING: [&str; 0] = [];

fn beside_nginx(manifest: Value) -> Vec<String> {
    judge(&node_with_listener("nginx", "0.0.0.0", PORT), manifest).findings("kind")
}

fn daemon_set(port: Value) -> Value {
    workload("DaemonSet", "agent", json!({"ports": [port]}))
}

#[test]
fn a_host_network_pod_cannot_bind_the_port_of_a_daemon() {
    let on_the_host = |port: u16| {
        let mut agent = daemon_set(json!({"containerPort": port}));
        agent["spec"]["template"]["spec"]["hostNetwork"] = true.into();
        beside_nginx(agent)
    };
    assert_eq!(on_the_host(PORT), ["PortSquatted"]);
    assert_eq!(on_the_host(81), NOTHING);
}

#[test]
fn a_host_port_takes_only_the_traffic_of_its_own_protocol() {
    let with =
        |protocol| beside_nginx(daemon_set(json!({"containerPort": 80, "hostPort": PORT, "protocol": protocol})));
    assert_eq!(with("TCP"), ["ListenerShadowed"]);
    assert_eq!(with("UDP"), NOTHING);
}

#[test]
fn a_node_port_takes_the_traffic_of_a_daemon() {
    assert_eq!(beside_nginx(service("web", PORT)), ["ListenerShadowed"]);
    assert_eq!(beside_nginx(service("web", PORT + 1)), NOTHING);
}

#[test]
fn a_node_port_and_the_host_port_of_a_running_pod_claim_the_port_twice() {
    let mut cluster = node_with_listener("sshd", "0.0.0.0", 22);
    cluster.push(json!({"kind": "Pod", "metadata": {"name": "game", "namespace": "default", "uid": "a"},
        "spec": {"nodeName": "n1", "containers": [host_port(PORT)]}, "status": {"phase": "Running"}}));
    assert_eq!(judge(&cluster, service("web", PORT)).findings("kind"), ["PortClaimedTwice"]);
    assert_eq!(judge(&cluster, service("web", PORT + 1)).findings("kind"), NOTHING);
}

#[test]
fn a_host_ip_must_be_an_address_of_the_node() {
    let at = |address| beside_nginx(daemon_set(json!({"containerPort": 80, "hostPort": 81, "hostIP": address})));
    assert_eq!(at("10.0.0.250"), ["MissingMapping"]);
    assert_eq!(at("10.0.0.1"), NOTHING);
}

#[test]
fn each_replica_needs_a_node_of_its_own() {
    let with_replicas = |replicas: u32| {
        let mut web = workload("Deployment", "web", host_port(81));
        (web["spec"]["replicas"], web["spec"]["strategy"]) = (replicas.into(), json!({"type": "Recreate"}));
        beside_nginx(web)
    };
    assert_eq!(with_replicas(2), ["PortsExhausted"]);
    assert_eq!(with_replicas(1), NOTHING);
}

#[test]
fn a_service_name_may_start_with_a_digit_only_where_the_cluster_allows_it() {
    let on = |version: &str| {
        let node =
            json!({"kind": "Node", "metadata": {"name": "n1"}, "status": {"nodeInfo": {"kubeletVersion": version}}});
        judge(&[node], service("3scale", PORT))
    };
    on("v1.35.2").assert_refused("must start with a letter");
    assert_eq!(on("v1.36.0").findings("kind"), NOTHING);
}

#[test]
fn two_workloads_on_the_hosts_network_need_a_port_that_a_probe_names() {
    let on_host = |name: &str, container: Value| {
        let mut workload = workload("DaemonSet", name, container);
        workload["spec"]["template"]["spec"]["hostNetwork"] = true.into();
        workload
    };
    let declaring = || on_host("exporter", json!({"ports": [{"containerPort": 9100}]}));
    let probing = |name, port: u16| on_host(name, json!({"livenessProbe": {"httpGet": {"port": port}}}));
    let predict = |pods: Vec<Value>, manifests: [Value; 2]| {
        let cluster = [node_with_listener("sshd", "0.0.0.0", 22), pods].concat();
        judge(&cluster, manifests.map(|it| it.to_string()).concat()).findings("kind")
    };
    assert_eq!(predict(vec![], [declaring(), probing("agent", 9100)]), ["PortClaimedTwice"]);
    assert_eq!(predict(vec![], [probing("agent", 9100), declaring()]), ["PortClaimedTwice"]);
    assert_eq!(predict(vec![], [probing("agent", 9100), probing("other", 9100)]), ["PortClaimedTwice"]);
    assert_eq!(predict(vec![], [declaring(), probing("agent", 9101)]), NOTHING);
    assert_eq!(predict(vec![], [probing("agent", 10248), probing("other", 10248)]), NOTHING);

    let running = |workload: Value| {
        let name = &workload["metadata"]["name"];
        let mut pod = workload["spec"]["template"].clone();
        pod["metadata"] = json!({"name": name, "namespace": "default", "uid": name,
            "ownerReferences": [{"kind": "DaemonSet", "name": name, "controller": true}]});
        (pod["kind"], pod["spec"]["nodeName"]) = ("Pod".into(), "n1".into());
        vec![pod, workload]
    };
    assert_eq!(predict(running(declaring()), [declaring(), probing("agent", 9100)]), ["PortClaimedTwice"]);
    let both = [running(declaring()), running(probing("agent", 9100))].concat();
    assert_eq!(predict(both, [declaring(), probing("agent", 9100)]), NOTHING, "nothing changes");
}

#[test]
fn pods_that_only_probe_a_port_clash_unless_anti_affinity_parts_them() {
    let node = |name| json!({"kind": "Node", "metadata": {"name": name, "labels": {"host": name}}, "status": {"allocatable": {"pods": "9"}}});
    let predict = |replicas: &[u32], are_parted: bool| {
        let manifest = |(index, replicas): (usize, &u32)| {
            let probe = json!({"livenessProbe": {"httpGet": {"port": 7020}}});
            let mut app = workload("Deployment", &format!("app{index}"), probe);
            app["spec"]["replicas"] = (*replicas).into();
            let template = &mut app["spec"]["template"];
            (template["metadata"]["labels"]["group"], template["spec"]["hostNetwork"]) = ("a".into(), true.into());
            if are_parted {
                let term = json!({"topologyKey": "host", "labelSelector": {"matchLabels": {"group": "a"}}});
                template["spec"]["affinity"] =
                    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            }
            app.to_string()
        };
        judge(&[node("n1"), node("n2")], replicas.iter().enumerate().map(manifest).collect::<String>()).findings("kind")
    };
    for replicas in [&[1, 1][..], &[3]] {
        assert_eq!(predict(replicas, false), ["PortClaimedTwice"], "{replicas:?}");
        assert_eq!(predict(replicas, true), NOTHING, "{replicas:?}");
    }
    assert_eq!(predict(&[2], false), NOTHING);
}
