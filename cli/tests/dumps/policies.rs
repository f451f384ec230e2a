//! A file without NetworkPolicies shows that there are none only if it says that it listed them.

use serde_json::{Value, json};

use crate::run::{Files, file, run};

const ISOLATED: &str = "shop/api is isolated for ingress by the NetworkPolicy shop/deny";
const NOT_READ: &str = "NetworkPolicies were not read";

fn pod(name: &str, namespace: &str, address: &str) -> Value {
    json!({"kind": "Pod", "metadata": {"name": name, "namespace": namespace, "labels": {"app": name}},
        "spec": {"nodeName": "n1", "containers": [{"name": "app"}]},
        "status": {"phase": "Running", "podIP": address, "conditions": [{"type": "Ready", "status": "True"}]}})
}

/// With the pods shop/api and ops/probe.
fn list(more: &[Value]) -> Value {
    let node = json!({"kind": "Node", "metadata": {"name": "n1"},
        "status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]}});
    let usual = [node, pod("api", "shop", "10.1.0.5"), pod("probe", "ops", "10.1.0.6")];
    json!({"apiVersion": "v1", "kind": "List", "items": ([&usual, more].concat())})
}

fn snapshot(kinds: &[&str], more: &[Value]) -> Files {
    let kinds = [&["Node", "Pod"], kinds].concat();
    let snapshot = json!({"kind": "Snapshot", "format": 1, "takenAt": "2027-01-01T00:00:00Z",
        "kinds": kinds, "items": list(more)["items"]});
    vec![file("dump", snapshot.to_string())]
}

fn deny(api_version: &str) -> Value {
    json!({"apiVersion": api_version, "kind": "NetworkPolicy", "metadata": {"name": "deny", "namespace": "shop"},
        "spec": {"podSelector": {}, "ingress": null}})
}

fn traced(files: &Files) -> String {
    run("trace pod/api:80 -n shop --client pod/ops/probe --from dump", files).stdout
}

#[test]
fn a_snapshot_says_whether_it_listed_policies() {
    let denied = traced(&snapshot(&["NetworkPolicy"], &[deny("networking.k8s.io/v1")]));
    assert!(denied.contains(ISOLATED) && denied.contains("kubectl create -f -"), "{denied}");

    let none = traced(&snapshot(&["NetworkPolicy"], &[]));
    assert!(none.starts_with("UNKNOWN") && !none.contains("NetworkPolic"), "{none}");

    let older = traced(&snapshot(&[], &[]));
    assert!(older.contains(NOT_READ), "{older}");
}

#[test]
fn a_dump_has_policies_only_of_kubernetes_own_group() {
    let dump = |more: &[Value]| traced(&vec![file("dump", list(more).to_string())]);
    let own = dump(&[deny("networking.k8s.io/v1")]);
    assert!(own.contains(ISOLATED), "{own}");

    let of_calico = dump(&[deny("crd.projectcalico.org/v1")]);
    for words in [NOT_READ, "kubectl get networkpolicies -A", "NetworkPolicy.crd.projectcalico.org"] {
        assert!(of_calico.contains(words), "{words} is not in {of_calico}");
    }
}

#[test]
fn with_no_report_each_endpoint_of_a_service_is_asked() {
    let service = json!({"kind": "Service", "metadata": {"name": "api", "namespace": "shop"},
        "spec": {"clusterIPs": ["10.96.0.5"], "ports": [{"port": 8080, "targetPort": 80}]}});
    let slice = json!({"kind": "EndpointSlice", "addressType": "IPv4", "ports": [{"name": "", "port": 80}],
        "metadata": {"name": "api", "namespace": "shop", "labels": {"kubernetes.io/service-name": "api"}},
        "endpoints": [{"addresses": ["10.1.0.5"]}, {"addresses": ["10.1.0.7"]}]});
    let admitting = |port: u16| {
        let mut policy = deny("networking.k8s.io/v1");
        policy["spec"] =
            json!({"podSelector": {"matchLabels": {"app": "api"}}, "ingress": [{"ports": [{"port": port}]}]});
        let objects = [service.clone(), slice.clone(), pod("canary", "shop", "10.1.0.7"), policy];
        let files = snapshot(&["Service", "EndpointSlice", "NetworkPolicy"], &objects);
        run("trace svc/api -n shop --client pod/ops/probe --from dump", &files).stdout
    };
    let (services_port, pods_port) = (admitting(8080), admitting(80));
    assert!(services_port.contains(&format!("at 1 of 2 endpoints: {ISOLATED}")), "{services_port}");
    assert!(
        pods_port.contains("is allowed by the NetworkPolicy shop/deny") && !pods_port.contains(ISOLATED),
        "{pods_port}"
    );
}
