use portdrift_cluster::Lease;
use portdrift_model::Kind::*;
use serde_json::{Value, json};

use crate::world::*;

fn unstarted() -> Value {
    starting("web", 0).with(json!({"status": {"startTime": null}}))
}

#[test]
fn a_pod_that_was_never_started_is_stale_and_a_slow_or_new_one_is_not() {
    assert!(World::of([unstarted()]).only(KubeletStale).summary.contains("never started it"));
    assert_eq!(World::of([starting("web", 0)]).kinds(), []);
    assert_eq!(World::of([unstarted().with(json!({"metadata": {"creationTimestamp": at(NOW - 60)}}))]).kinds(), []);
}

#[test]
fn a_kubelet_whose_lease_is_over_or_unread_is_a_gap() {
    for lease in [Lease::Expired, Lease::Unread("forbidden".into())] {
        let mut world = World::of([unstarted(), report(json!({}), &[])]);
        world.cluster.set_lease("n1", lease, at(NOW));
        assert_eq!((world.kinds(), world.gap_sources().len()), (vec![], 1));
    }
}

#[test]
fn a_ready_pod_must_have_a_sandbox_at_its_address() {
    let with = |sandboxes: Value, failed| {
        let mut all = vec![sandbox("other")];
        all.extend(sandboxes.as_array().unwrap().clone());
        World::of([pod("web", 0), pod("other", 0).with(addressed(1)), report(json!({"sandboxes": all}), failed)])
    };
    let at = |address| json!([sandbox("web").with(json!({"addresses": [address]}))]);
    assert!(with(json!([]), &[]).only(KubeletStale).summary.contains("does not run"));
    assert!(with(at("10.1.0.6"), &[]).only(KubeletStale).summary.contains("another address, 10.1.0.6"));
    assert_eq!((with(at("10.1.0.5"), &[]).kinds(), with(json!([]), &["runtime"]).kinds()), (vec![], vec![]));
}

#[test]
fn two_pods_with_one_address_accuse_a_kubelet_only_on_its_runtimes_word() {
    let runtime_gives = |address: &str| {
        let at = |name, address| sandbox(name).with(json!({"addresses": [address]}));
        let world = World::of([
            pod("a", 0),
            pod("b", 0),
            report(json!({"sandboxes": [at("a", address), at("b", "10.1.0.5")]}), &[]),
        ]);
        (world.kinds(), world.gap_sources())
    };
    assert_eq!(runtime_gives("10.1.0.9"), (vec![KubeletStale], vec![]));
    assert_eq!(runtime_gives("10.1.0.5"), (vec![], vec![]), "as while a virtual machine migrates");
}

#[test]
fn without_the_runtimes_a_shared_address_is_a_gap_unless_a_pod_is_finished_terminating_or_on_the_host() {
    let is_gap = |pods: [Value; 2]| {
        let look = World::of(pods).look_at(NOW);
        assert!(look.findings.is_empty());
        look.gaps.iter().any(|gap| gap.reason.contains("shop/a and shop/b are both Ready"))
    };
    let beside = |patch| is_gap([pod("a", 0), pod("b", 0).with(patch)]);
    assert!(beside(json!({})));
    assert!(!beside(json!({"status": {"phase": "Succeeded"}})));
    assert!(!beside(json!({"metadata": {"deletionTimestamp": at(NOW)}})));
    assert!(!is_gap([undeclared("a"), undeclared("b")]));
}

#[test]
fn a_virtual_kubelet_is_not_accused_of_a_pod_that_its_provider_has_not_started() {
    let refused = unstarted().with(json!({"status": {"reason": "ProviderFailed", "message": "quota exceeded"}}));
    assert_eq!(World::of([refused]).kinds(), []);
    let virtual_node = node("n1").with(json!({"metadata": {"labels": {"type": "virtual-kubelet"}}}));
    assert_eq!(World::of([virtual_node, unstarted()]).kinds(), []);
}

#[test]
fn a_static_pod_needs_a_mirror_only_if_it_holds_a_host_port() {
    let kinds = |ports: Value, mirror: Option<Value>| {
        let etcd = sandbox("etcd").with(json!({"isStatic": true, "hostNetwork": true, "ports": ports}));
        World::of(mirror.into_iter().chain([report(json!({"sandboxes": [etcd]}), &[])])).kinds()
    };
    let ports = || json!([{"port": tcp(2379), "containerPort": 2379}]);
    let mirror = undeclared("etcd")
        .with(json!({"metadata": {"uid": "m", "annotations": {"kubernetes.io/config.hash": "etcd"}}}));
    assert_eq!(kinds(ports(), None), [MirrorPodMissing]);
    assert_eq!((kinds(ports(), Some(mirror)), kinds(json!([]), None)), (vec![], vec![]));
}

#[test]
fn sidecars_that_share_a_port_claim_it_twice_before_the_scheduler_counts_them() {
    let kinds = |second: u16| {
        let with_sidecar = |name, port: u16| {
            let sidecar =
                json!({"name": "proxy", "restartPolicy": "Always", "ports": [{"containerPort": 80, "hostPort": port}]});
            pod(name, 0).with(json!({"spec": {"initContainers": [sidecar]}}))
        };
        let old = node("n1").with(json!({"status": {"nodeInfo": {"kubeletVersion": "v1.32.0"}}}));
        World::of([old, with_sidecar("a", 9000), with_sidecar("b", second).with(addressed(1))]).kinds()
    };
    assert_eq!((kinds(9000), kinds(9001)), (vec![PortClaimedTwice], vec![]));
}

#[test]
fn a_pod_is_missed_by_the_scheduler_only_if_a_newer_one_of_no_higher_priority_was_tried() {
    let kinds = |own: Value, newer: Value| {
        let untried = unstarted().with(json!({"spec": {"nodeName": ""}})).with(own);
        let tried = refused("late", 0, "0/1 nodes are available: 1 Insufficient cpu.")
            .with(json!({"metadata": {"creationTimestamp": at(50)}, "spec": {"overhead": {"cpu": "9"}}}));
        World::of([untried, tried.with(newer)]).kinds()
    };
    assert_eq!(kinds(json!({}), json!({})), [SchedulerStaleCache]);
    assert_eq!(kinds(json!({}), json!({"spec": {"priority": 10}})), []);
    assert_eq!(kinds(json!({}), json!({"metadata": {"creationTimestamp": at(0)}})), []);
    for spec in [
        json!({"schedulingGates": [{"name": "quota"}]}),
        json!({"schedulerName": "volcano"}),
        json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}),
        json!({"resourceClaims": [{"name": "gpu"}]}),
    ] {
        assert_eq!(kinds(json!({"spec": spec}), json!({})), [], "{spec}");
    }
}

#[test]
fn a_pod_whose_containers_are_ready_must_be_ready_unless_a_gate_holds_it_back() {
    let kinds = |containers: &str, reason: Option<&str>, since: i64, node_status: &str| {
        let ready = json!({"type": "Ready", "status": "False", "reason": reason, "lastTransitionTime": at(since)});
        let conditions = json!([{"type": "ContainersReady", "status": containers}, ready]);
        let web = pod("web", 0).with(json!({"status": {"conditions": conditions}}));
        World::of([node("n1").with(readiness(node_status, 0)), web]).kinds()
    };
    assert_eq!(kinds("True", None, 100, "True"), [KubeletStale]);
    assert_eq!(kinds("True", Some("ReadinessGatesNotReady"), 100, "True"), []);
    assert_eq!(kinds("False", Some("ContainersNotReady"), 100, "True"), []);
    assert_eq!(kinds("True", None, NOW - 45, "True"), []);
    assert_eq!(kinds("True", None, 100, "Unknown"), []);
}
