use portdrift_cluster::{Unread, object::ObjectKind};
use portdrift_model::{Kind::*, Severity::Info};
use serde_json::{Value, json};

use crate::world::*;

fn daemon_set() -> Value {
    agents_for(json!({"kubernetes.io/hostname": "n1"}))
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
fn a_file_without_reports_says_nothing_of_the_agents() {
    let mut world = World::of([daemon_set(), agent()]);
    world.only(AgentSilent);
    world.cluster.set_unread(ObjectKind::PortReport, Some(Unread::Missing("the file has none".into())));
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec!["api".to_owned(), "agent".to_owned()]));
}

#[test]
fn one_look_at_a_node_with_a_silent_kubelet_proves_nothing() {
    let report = report(json!({"sandboxes": [sandbox("agent"), sandbox("old")]}), &[]);
    let kinds =
        |status| World::of([node("n1").with(readiness(status, 0)), daemon_set(), agent(), report.clone()]).kinds();
    assert_eq!((kinds("True"), kinds("Unknown")), (vec![OrphanSandbox], vec![]));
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
fn each_annotation_is_compared_with_the_machine() {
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
fn a_request_that_is_older_than_the_cache_is_dated_by_the_api_server() {
    let asked = |second| {
        let writes = json!([{"time": at(0)}, {"time": at(second)}, {"time": at(NOW), "subresource": "status"}]);
        leaky_report().with(json!({"metadata": {"generation": 2, "managedFields": writes}}))
    };
    let world = |report| World::of([daemon_set(), agent(), report]);
    assert_eq!(world(asked(NOW - 25)).gap_sources(), ["agent"]);
    assert_eq!(world(asked(NOW - 5)).kinds(), [LeakedMapping]);

    let mut watching = world(leaky_report());
    watching.apply(NOW, asked(NOW - 25));
    assert_eq!(watching.kinds(), [LeakedMapping], "the API server's clock may be behind");
}

#[test]
fn a_node_that_is_not_ready_is_called_that_and_its_agent_is_not_blamed() {
    let condition = json!({"type": "Ready", "status": "False", "message": "container runtime is down"});
    let down = node("n1").with(json!({"status": {"conditions": [condition]}}));
    let world = World::of([down, daemon_set(), agent().with(readiness("False", 0)), leaky_report()]);
    let look = world.look_at(NOW);
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec!["node".to_owned()]));
    assert_eq!(look.not_ready_nodes, ["n1"]);
    for text in [&look.gaps[0].reason, &world.trace(9000).conclusion] {
        assert!(text.contains("NotReady") && text.contains("runtime is down") && !text.contains("agent"), "{text}");
    }
}

#[test]
fn a_trace_warns_of_a_node_that_is_not_ready_and_can_still_be_read() {
    let warnings = |status| {
        let scan = json!({"sandboxes": [sandbox("web")], "mappings": [rule("web", 9000, "10.1.0.5", 0)]});
        World::of([node("n1").with(readiness(status, 0)), pod("web", 9000), report(scan, &[])]).trace(9000).warnings
    };
    assert_eq!(warnings("Unknown"), ["n1 is NotReady: its kubelet has stopped posting its status"]);
    assert!(warnings("True").is_empty());
}
