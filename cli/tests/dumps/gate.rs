//! `check -f` against a dump. `tests/scenarios/test_gate.py` holds its predictions against a real cluster.

use serde_json::{Value, json};

use crate::run::{Files, Run, file, run};

fn daemon_set(name: &str, port: u16) -> String {
    format!(
        "kind: DaemonSet\nmetadata: {{name: {name}}}\nspec:\n  template:\n    spec:\n      containers:\n        - name: app\n          ports: [{{containerPort: 80, hostPort: {port}}}]\n"
    )
}

fn service(name: &str, port: u16) -> Value {
    json!({"kind": "Service", "metadata": {"name": name, "namespace": "default"},
        "spec": {"type": "NodePort", "selector": {"app": name}, "ports": [{"port": 80, "nodePort": port}]}})
}

/// Two nodes, an ingress pod with the hostPort 80 on n1, and a Service with the nodePort 30080.
fn gate(args: &str, mut files: Files) -> Run {
    let node = |name| json!({"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": {"pods": "110"}}});
    let ingress = json!({"kind": "Pod", "metadata": {"name": "ingress", "namespace": "kube-system", "uid": "a"},
        "spec": {"nodeName": "n1", "containers": [{"ports": [{"containerPort": 80, "hostPort": 80}]}]}, "status": {"phase": "Running"}});
    files.push(file(
        "dump",
        json!({"kind": "List", "items": [node("n1"), node("n2"), ingress, service("web", 30080)]}).to_string(),
    ));
    run(&format!("check -o json --from dump {args}"), &files)
}

fn kinds(manifests: impl AsRef<[u8]>) -> Vec<String> {
    gate("-f -", vec![file("stdin", manifests)]).findings("kind")
}

#[test]
fn a_port_that_a_pod_or_another_manifest_takes_leaves_a_pod_without_a_node() {
    assert_eq!(kinds(daemon_set("a", 80)), ["PortsExhausted"]);
    assert_eq!(kinds([daemon_set("a", 81), daemon_set("b", 81)].join("---\n")), ["PortsExhausted"]);
    assert_eq!(kinds([daemon_set("a", 81), daemon_set("b", 82)].join("---\n")), [""; 0]);
}

#[test]
fn a_service_keeps_its_node_port_and_can_hand_it_over() {
    assert_eq!(kinds(service("other", 30080).to_string()), ["PortClaimedTwice"]);
    assert_eq!(kinds(service("web", 30080).to_string()), [""; 0]);
    assert_eq!(kinds(format!("{}\n---\n{}", service("web", 30081), service("other", 30080))), [""; 0]);
    assert_eq!(kinds(daemon_set("a", 30080)), ["PortClaimedTwice"; 2]);
}

#[test]
fn nodes_that_were_not_read_are_gaps_and_no_proof_of_safety() {
    let judged = gate("-f m", vec![file("m", daemon_set("a", 10250))]);
    assert_eq!((judged.findings("kind").len(), &judged.json()["coverage"]["audited"]), (0, &json!(0)));
    assert_ne!(judged.json()["coverage"]["totalGaps"], 0);
}

#[test]
fn the_output_of_helm_a_folder_and_a_file_from_windows_give_one_answer() {
    let manifest = daemon_set("a", 80);
    let helm =
        format!("---\n# Source: a/templates/empty.yaml\n---\nkind: ConfigMap\nmetadata: {{name: a}}\n---\n{manifest}");
    assert_eq!(kinds(&helm), ["PortsExhausted"]);
    assert_eq!(kinds(format!("\u{feff}{}", helm.replace('\n', "\r\n"))), ["PortsExhausted"]);
    let folder = vec![file("app/sub/a.yml", manifest), file("app/values.yaml", "replicas: 1"), file("app/README", "{")];
    assert_eq!(gate("-f app", folder).findings("kind"), ["PortsExhausted"]);
}

#[test]
fn what_is_no_manifest_never_passes_for_a_safe_change() {
    gate("-f -", vec![]).assert_refused("no Kubernetes object");
    for kind in ["daemonset", "service", "Pod.", "DeamonSet\napiVersion: apps/v1"] {
        gate("-f m", vec![file("m", daemon_set("a", 80).replace("DaemonSet", kind))]).assert_refused("has no kind");
    }
    gate("-f chart", vec![file("chart/Chart.yaml", "name: a")]).assert_refused("helm template");
    gate("-f m", vec![file("m", daemon_set("a", 80).replace("hostPort", "hostport"))]).assert_refused("hostport");
}

#[test]
fn only_a_dual_stack_node_port_takes_the_traffic_of_an_ipv6_listener() {
    let addresses = ["10.0.0.1", "fd00::1"];
    let node = json!({"kind": "Node", "metadata": {"name": "n1"}, "status": {
        "addresses": addresses.map(|address| json!({"type": "InternalIP", "address": address})),
        "conditions": [{"type": "Ready", "status": "True"}]}});
    let sources = "sockets owners links iptables-nft iptables-legacy nftables cilium runtime cni conntrack sysctl";
    let sources: Vec<_> = sources.split(' ').map(|name| json!({"name": name, "state": "ok"})).collect();
    let listener = json!({"port": {"number": 30080, "protocol": "TCP"}, "address": "::", "state": "listening",
        "process": {"pid": 7, "name": "nginx"}});
    let report = json!({"kind": "PortReport", "metadata": {"name": "n1"}, "status": {"format": 2, "sources": sources,
        "links": [{"name": "eth0", "addresses": addresses}], "listeners": [listener]}});
    let predicted = |policy: &str| {
        let mut manifest = service("web", 30080);
        manifest["spec"]["ipFamilyPolicy"] = policy.into();
        let dump = json!({"kind": "List", "items": [node, report]});
        let files = vec![file("dump", dump.to_string()), file("m", manifest.to_string())];
        run("check -o json --from dump -f m", &files).findings("kind")
    };
    assert_eq!(predicted("PreferDualStack"), ["ListenerShadowed"]);
    assert_eq!(predicted("SingleStack"), [""; 0]);
}
