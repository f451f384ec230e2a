use portdrift_audit::PodQuery;
use portdrift_model::{Kind::*, Severity::Info};
use serde_json::{Value, json};

use crate::world::*;

fn agent_labels() -> Value {
    json!({"metadata": {"labels": {"app.kubernetes.io/name": "portdrift", "app.kubernetes.io/component": "agent"}}})
}

fn daemon_set() -> Value {
    let template = agent_labels().with(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "n1"}}}));
    json!({"kind": "DaemonSet", "metadata": {"namespace": "shop", "name": "agent", "creationTimestamp": at(0)}, "spec": {"template": template}})
}

fn agent() -> Value {
    pod("agent", 0).with(agent_labels())
}

fn leaky_report() -> Value {
    report(json!({"sandboxes": [sandbox("agent")], "mappings": [rule("dead", 9000, "10.1.0.4", 0)]}), &[])
}

#[test]
fn a_silent_agent_turns_its_nodes_findings_into_a_gap() {
    World::of([daemon_set(), agent(), leaky_report()]).only(LeakedMapping);
    let unready = agent().with(json!({"status": {"conditions": []}}));
    for world in [World::of([daemon_set(), leaky_report()]), World::of([daemon_set(), unready, leaky_report()])] {
        world.only(AgentSilent);
        assert_eq!(world.gap_sources(), ["agent"]);
    }
}

#[test]
fn an_agent_is_silent_once_a_request_has_waited_too_long() {
    let asked = |second| {
        World::watched_since(
            second,
            [daemon_set(), agent(), leaky_report().with(json!({"metadata": {"generation": 2}}))],
        )
    };
    assert_eq!((asked(NOW - 5).kinds(), asked(NOW - 25).kinds()), (vec![LeakedMapping], vec![AgentSilent]));
}

#[test]
fn a_node_that_is_new_or_not_covered_is_only_a_gap() {
    let new = node("n1").with(json!({"metadata": {"creationTimestamp": at(NOW - 90)}}));
    let world = World::of([daemon_set(), new, node("windows")]);
    assert_eq!((world.kinds(), world.gap_sources().len()), (vec![], 2));
    assert_eq!(world.findings_at(NOW + 300).len(), 1);
}

#[test]
fn an_upgraded_agent_has_time_to_pull_its_image_but_not_to_fail() {
    let upgraded = |reason: &str| {
        let status = json!({"phase": "Pending", "conditions": [], "containerStatuses": [{"state": {"waiting": {"reason": reason}}}]});
        let agent = agent().with(json!({"metadata": {"creationTimestamp": at(NOW - 90)}, "status": status}));
        World::of([daemon_set(), agent, leaky_report()])
    };
    let pulling = upgraded("ContainerCreating");
    assert_eq!((pulling.kinds(), pulling.gap_sources()), (vec![], vec!["agent".to_owned()]));
    assert_eq!(pulling.findings_at(NOW + 90)[0].kind, AgentSilent);
    upgraded("ImagePullBackOff").only(AgentSilent);
}

#[test]
fn a_silent_kubelet_is_suspected_only_where_the_agent_may_still_answer() {
    let silent = node("n1").with(json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    let suspected = |node: Value, generation: i64| {
        let report =
            report(json!({"sandboxes": [sandbox("agent")]}), &[]).with(json!({"metadata": {"generation": generation}}));
        let world = World::watched_since(NOW - 25, [node, daemon_set(), agent(), report]);
        portdrift_audit::Survey::of(&world.0, at(NOW))
            .suspicions
            .into_values()
            .map(|it| it.finding.kind)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [suspected(silent.clone(), 1), suspected(silent, 2), suspected(node("n1"), 1)],
        [vec![KubeletSilent], vec![AgentSilent], vec![]]
    );
}

#[test]
fn under_a_silent_kubelet_an_orphan_takes_a_second_look() {
    let silent = node("n1").with(json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    let report = report(json!({"sandboxes": [sandbox("agent"), sandbox("old")]}), &[]);
    let world = World::of([silent, daemon_set(), agent(), report]);
    let grace = jiff::SignedDuration::from_secs(30);
    let suspicions = portdrift_audit::Survey::of(&world.0, at(NOW)).suspicions;
    let orphan = suspicions.values().find(|it| it.finding.kind == OrphanSandbox).unwrap();
    assert!(orphan.is_due(at(NOW - 30), grace, at(NOW)));
    assert_eq!(world.kinds(), [], "the machine may be dead");
}

#[test]
fn a_kubelets_refusal_expires() {
    let rejected = |second| {
        pod("late", 80).with(json!({"metadata": {"creationTimestamp": at(second)}, "status": {"phase": "Failed", "reason": "NodePorts"}}))
    };
    assert!(
        World::of([pod("web", 80), rejected(NOW - 60)])
            .only(KubeletRejectedPod)
            .summary
            .ends_with("shop/web holds 80/TCP")
    );
    assert_eq!(World::of([pod("web", 80), rejected(0)]).kinds(), []);
}

#[test]
fn each_annotation_is_held_against_the_machine() {
    let links = json!([{"name": "eth0", "addresses": ["10.0.0.1", "fd00::1"]}, {"name": "tunl0", "addresses": ["10.1.0.1"]},
        {"name": "flannel.1", "mac": "aa:bb:cc:00:00:01"}]);
    let scan = json!({"links": links, "runtime": {"name": "containerd", "version": "2", "socket": "/run/containerd/containerd.sock"}});
    let kinds = |key: &str, value: &str| {
        World::of([node("n1").with(json!({"metadata": {"annotations": {key: value}}})), report(scan.clone(), &[])])
            .kinds()
    };
    for (key, right, wrong) in [
        ("projectcalico.org/IPv4Address", "10.0.0.1/24", "10.0.0.2/24"),
        ("projectcalico.org/IPv4IPIPTunnelAddr", "10.1.0.1", "10.0.0.1"),
        ("alpha.kubernetes.io/provided-node-ip", "10.0.0.1,fd00::1", "10.0.0.1,fd00::2"),
        ("k8s.ovn.org/node-primary-ifaddr", r#"{"ipv4":"10.0.0.1/24"}"#, r#"{"ipv4":"10.0.0.9/24"}"#),
        (
            "flannel.alpha.coreos.com/backend-data",
            r#"{"VNI":1,"VtepMAC":"AA:BB:CC:00:00:01"}"#,
            r#"{"VNI":1,"VtepMAC":"aa:bb:cc:00:00:02"}"#,
        ),
        (
            "kubeadm.alpha.kubernetes.io/cri-socket",
            "unix:///var/run/containerd/containerd.sock",
            "/var/run/dockershim.sock",
        ),
    ] {
        assert_eq!((kinds(key, right), kinds(key, wrong)), (vec![], vec![NodeAnnotationStale]), "{key}");
    }
}

#[test]
fn either_ttl_is_legal_in_an_overlap() {
    let world = |nodes: usize, ttl: &str| {
        let annotated = node("n1").with(json!({"metadata": {"annotations": {"node.alpha.kubernetes.io/ttl": ttl}}}));
        World::of((2..=nodes).map(|index| node(&format!("n{index}"))).chain([annotated]))
    };
    assert_eq!([world(90, "0").kinds(), world(90, "15").kinds(), world(100, "0").kinds()], [[]; 3]);
    assert_eq!([world(89, "15"), world(101, "0")].map(|world| world.only(NodeAnnotationStale).severity), [Info; 2]);
}

#[test]
fn a_fresh_list_mends_a_missed_deletion_and_spares_what_is_newer() {
    let kinds = |version: &str| {
        let mut world = World::of([
            pod("web", 9000).with(json!({"metadata": {"resourceVersion": version}})),
            report(json!({}), &["runtime"]),
        ]);
        world.0.reconcile_pods(&PodQuery::OnNode("n1".into()), vec![], "50", at(NOW));
        world.kinds()
    };
    assert_eq!((kinds("49"), kinds("51")), (vec![], vec![MissingMapping]));
}
