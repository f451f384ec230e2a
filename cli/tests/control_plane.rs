//! What the commands learn of a cluster's scheduler, and of the kinds that it serves.

#![allow(clippy::unwrap_used)]

mod server;

use serde_json::{Value, json};

fn list(item: Value) -> Value {
    json!({"metadata": {}, "items": [item]})
}

#[test]
fn the_schedulers_lease_is_found_on_openshift() {
    let cluster = server::cluster(|head| match head {
        _ if head.contains("/namespaces?") => Some(list(json!({"metadata": {"name": "openshift-kube-scheduler"}}))),
        _ if head.contains("/namespaces/openshift-kube-scheduler/leases/kube-scheduler ") => {
            Some(json!({"spec": {"renewTime": "2026-01-01T00:00:00Z", "leaseDurationSeconds": 137}}))
        }
        _ => None,
    });
    let snapshot = server::snapshot(cluster, json!({}), &[], &[]).unwrap();
    assert_eq!(snapshot["schedulerLeaseExpiry"], "2026-01-01T00:02:32Z");
}

#[test]
fn a_snapshot_keeps_the_scheduler_names_of_the_chart_and_the_flag() {
    let cluster = server::cluster(|head| match head {
        _ if head.contains("/pods?") => Some(list(json!({
            "metadata": {
                "name": "pd-agent-x", "namespace": "ops",
                "labels": {"app.kubernetes.io/name": "portdrift", "app.kubernetes.io/component": "agent"},
                "ownerReferences": [{"kind": "DaemonSet", "name": "pd-agent", "controller": true}],
            },
            "spec": {"schedulerName": "packing"},
        }))),
        _ if head.contains("/ops/configmaps/pd-ignore ") => Some(json!({"data": {"scheduler-names": "batch packing"}})),
        _ => None,
    });
    let snapshot = server::snapshot(cluster, json!({}), &["--scheduler-name=spread"], &[]).unwrap();
    assert_eq!(snapshot["schedulerNames"], json!(["batch", "packing", "spread"]));
}

#[test]
fn a_snapshot_names_the_kinds_of_policy_that_it_does_not_read() {
    fn group(name: &str, kinds: &[&str]) -> Value {
        let resources: Vec<_> = kinds.iter().map(|kind| json!({"responseKind": {"kind": kind}})).collect();
        json!({"metadata": {"name": name}, "versions": [{"resources": resources}]})
    }
    let others = |cluster| server::snapshot(cluster, json!({}), &[], &[]).unwrap()["otherPolicies"].clone();
    let with_calico = server::cluster(|head| {
        let groups = [
            group("networking.k8s.io", &["NetworkPolicy"]),
            group("policy.networking.k8s.io", &["AdminNetworkPolicy"]),
            group("crd.projectcalico.org", &["IPPool", "NetworkPolicy", "StagedNetworkPolicy"]),
        ];
        head.contains("APIGroupDiscoveryList").then(|| json!({"items": groups}))
    });
    let expected = ["AdminNetworkPolicy.policy.networking.k8s.io", "NetworkPolicy.crd.projectcalico.org"];
    assert_eq!(others(with_calico), json!(expected));
    assert_eq!(others(server::cluster(|_| None)), Value::Null);

    let too_old = server::cluster(|head| head.starts_with("GET /apis ").then(|| json!({"groups": []})));
    assert!(others(too_old).to_string().contains("did not list its kinds"));
}

#[test]
fn a_refusal_names_the_role_that_the_command_needs_and_the_way_without_one() {
    let refusal = |args: &[&str]| {
        let cluster = server::cluster(|head| {
            let is_list = ["/pods?", "/nodes?"].iter().any(|path| head.contains(path));
            is_list.then(|| json!({"kind": "Status", "status": "Failure", "reason": "Forbidden", "code": 403}))
        });
        server::document(cluster, json!({}), args, &[]).unwrap_err()
    };
    let why = refusal(&["why", "-A"]);
    assert!(why.contains("with -n, or ask for the ClusterRole portdrift-reader"), "{why}");
    let trace = refusal(&["trace", "svc/web"]);
    assert!(trace.contains("portdrift-scanner") && !trace.contains("portdrift-reader"), "{trace}");
}
