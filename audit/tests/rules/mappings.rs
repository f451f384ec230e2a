use portdrift_cluster::{Unread, object::ObjectKind};
use portdrift_model::{Kind::*, Severity::*};
use serde_json::{Value, json};

use crate::world::*;

fn web_with(mappings: Value, more: Value, failed: &[&str]) -> World {
    World::of([
        pod("web", 9000),
        report(json!({"sandboxes": [sandbox("web")], "mappings": mappings}).with(more), failed),
    ])
}

fn own() -> Value {
    rule("web", 9000, "10.1.0.5", 1)
}

#[test]
fn a_working_host_port_needs_no_socket() {
    let world = web_with(json!([own()]), json!({}), &[]);
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec![]));
}

#[test]
fn a_leak_is_critical_only_when_it_comes_first() {
    let ahead = web_with(json!([rule("dead", 9000, "10.1.0.4", 0), own()]), json!({}), &[]).only(LeakedMapping);
    let behind = web_with(json!([rule("dead", 9000, "10.1.0.4", 2), own()]), json!({}), &[]).only(LeakedMapping);
    assert_eq!((ahead.severity, behind.severity, &ahead.id), (Critical, Warning, &behind.id));
    assert_eq!(ahead.summary, "9000/TCP goes to 10.1.0.4, whose pod is gone; shop/web gets none of its traffic");
    assert!(ahead.remedy.contains("  iptables-nft -t nat -D CNI-HOSTPORT-DNAT --comment 'id: \"a\"'\n"));
}

#[test]
fn a_leak_that_exposes_a_stranger_is_critical() {
    let finding = web_with(json!([rule("dead", 22, "10.1.0.5", 0), own()]), json!({}), &[]).only(LeakedMapping);
    assert_eq!(finding.severity, Critical);
}

/// The same on a node whose agent is given no CRI socket.
fn without_cri(mappings: Value) -> World {
    let mut report = report(json!({"mappings": mappings}), &[]);
    let mut sources = report["status"]["sources"].as_array_mut().unwrap().iter_mut();
    sources.find(|source| source["name"] == "runtime").unwrap()["state"] = "absent".into();
    World::of([pod("web", 9000), report])
}

#[test]
fn a_leak_has_the_same_id_without_a_cri_socket() {
    let rules = json!([rule("dead", 9000, "10.1.0.4", 0), own()]);
    let without = without_cri(rules.clone()).only(LeakedMapping);
    assert_eq!(without.id, web_with(rules, json!({}), &[]).only(LeakedMapping).id);
}

#[test]
fn a_rule_is_no_leak_while_a_runtime_that_hangs_may_still_run_its_pod() {
    let mut world = web_with(json!([own()]), json!({"sandboxes": []}), &["runtime"]);
    world.delete(NOW, pod("web", 9000));
    let look = world.look_at(NOW + 600);
    assert!(look.findings.is_empty() && look.gaps.iter().any(|gap| gap.reason.contains("9000/TCP")), "{look:?}");
}

#[test]
fn the_rule_of_a_podman_container_is_no_leak() {
    let podman = rule("other", 8000, "10.88.0.2", 0).with(json!({"origin": {"hostPort": {"network": "podman"}}}));
    assert_eq!(web_with(json!([podman, own()]), json!({}), &[]).kinds(), []);
}

#[test]
fn a_second_runtime_that_knows_no_pod_is_a_gap_and_no_leak() {
    let world = web_with(json!([own()]), json!({"sandboxes": []}), &[]);
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec!["runtime".to_owned()]));
}

#[test]
fn a_missing_rule_names_its_cause() {
    let cause = |mappings, more| web_with(mappings, more, &[]).only(MissingMapping).summary;
    assert!(cause(json!([]), json!({})).contains("firewall reload"));
    assert!(cause(json!([own().with(json!({"address": "::"}))]), json!({})).contains("firewall reload"));
    assert!(cause(json!([own().with(json!({"port": tcp(9001)}))]), json!({})).contains("its rule was removed"));
    assert!(
        cause(json!([]), json!({"cni": {"plugins": ["calico"]}})).contains("portmap is not in the node's CNI chain")
    );
    assert!(cause(json!([]), json!({"cni": {"portMappings": false}})).contains("portMappings capability"));
    assert!(cause(json!([own().with(json!({"prerouting": null}))]), json!({})).contains("jump from PREROUTING"));
}

#[test]
fn what_cannot_be_read_is_a_gap_and_never_a_missing_rule() {
    for (more, failed, source) in [
        (json!({}), &["iptables-legacy"][..], "iptables-legacy"),
        (json!({"undecoded": [{"datapath": "nftables", "detail": "a map"}]}), &[], "nftables"),
        (json!({"cni": {"plugins": ["some-ebpf"]}}), &[], "cni"),
        (json!({"truncated": true}), &[], "report"),
        (json!({"format": 99}), &[], "report"),
        (json!({"mappings": "none"}), &[], "report"),
    ] {
        let world = web_with(json!([]), more, failed);
        assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec![source.to_owned()]));
    }
}

#[test]
fn a_static_pod_matches_its_mirror() {
    let mirror = pod("etcd", 9000)
        .with(json!({"metadata": {"uid": "mirror", "annotations": {"kubernetes.io/config.hash": "etcd"}}}));
    let scan = |mappings| report(json!({"sandboxes": [sandbox("etcd")], "mappings": mappings}), &[]);
    assert_eq!(World::of([mirror.clone(), scan(json!([rule("etcd", 9000, "10.1.0.5", 0)]))]).kinds(), []);
    let remedy = World::of([mirror.with(owned_by("Node", "n1", "a")), scan(json!([]))]).only(MissingMapping).remedy;
    assert!(remedy.contains("move its manifest") && !remedy.contains("kubectl"));
}

#[test]
fn an_orphan_is_critical_when_its_port_is_wanted() {
    let orphan = |port| sandbox("old").with(json!({"ports": [{"port": tcp(port), "containerPort": 80}]}));
    let severity = |port| {
        let more = json!({"sandboxes": [sandbox("web"), orphan(port)]});
        web_with(json!([rule("old", port, "10.1.0.4", 0), own()]), more, &[]).only(OrphanSandbox).severity
    };
    assert_eq!((severity(9000), severity(9001)), (Critical, Warning));
}

#[test]
fn a_pod_that_was_force_deleted_has_its_grace_period_to_stop() {
    let mut world = web_with(json!([own()]), json!({}), &[]);
    world.delete(NOW, pod("web", 9000).with(json!({"spec": {"terminationGracePeriodSeconds": 120}})));
    assert_eq!(world.findings_at(NOW + 119), []);
    assert_eq!(world.findings_at(NOW + 121)[0].kind, OrphanSandbox);
}

#[test]
fn a_node_port_and_a_host_port_are_a_double_claim_in_either_order_unless_the_pod_serves_it() {
    let world = |selector, labels, rank| {
        let service = json!({"kind": "Service", "metadata": {"namespace": "shop", "name": "lb"},
            "spec": {"selector": {"app": selector}, "ports": [{"port": 80, "nodePort": 9000}]}});
        let mut node_port = rule("", 9000, "10.1.0.9", rank);
        node_port["origin"] = json!({"nodePort": {"service": "shop/lb"}});
        let scan = json!({"sandboxes": [sandbox("web")], "mappings": [node_port, own()]});
        World::of([service, pod("web", 9000).with(json!({"metadata": {"labels": labels}})), report(scan, &[])])
    };
    for (rank, loser) in [(0, "; shop/web gets none"), (99, "; Service shop/lb gets none")] {
        let summary = world("other", json!({}), rank).only(PortClaimedTwice).summary;
        assert!(summary.contains(loser), "{summary}");
        assert_eq!(world("web", json!({}), rank).kinds(), []);
        assert_eq!(world("other", json!({"svccontroller.k3s.cattle.io/svcname": "lb"}), rank).kinds(), []);
    }
}

#[test]
fn a_udp_flow_is_stale_only_while_it_goes_elsewhere_and_is_in_use() {
    let kinds = |receiver: &str, idle: u32| {
        let port = json!({"number": 53, "protocol": "UDP"});
        let dns = pod("web", 0).with(
            json!({"spec": {"containers": [{"ports": [{"containerPort": 80, "hostPort": 53, "protocol": "UDP"}]}]}}),
        );
        let flow = json!({"destination": "10.0.0.1", "receiver": receiver, "sender": "10.0.0.9:5000", "senders": 1, "idleSeconds": idle});
        let scan = json!({"sandboxes": [sandbox("web")], "mappings": [own().with(json!({"port": port}))], "inspections": [{"port": port, "flows": [flow]}]});
        World::of([dns, report(scan, &[])]).kinds()
    };
    assert_eq!(
        [kinds("10.1.0.4:80", 1), kinds("10.1.0.5:80", 1), kinds("10.1.0.4:80", 90)],
        [vec![StaleUdpFlow], vec![], vec![]]
    );
}

#[test]
fn without_the_runtime_a_force_deleted_pod_is_known_by_its_address() {
    let mut world = without_cri(json!([own()]));
    world.delete(NOW, pod("web", 9000));
    assert_eq!(world.findings_at(NOW + 29), []);
    assert_eq!(world.findings_at(NOW + 31)[0].kind, LeakedMapping);
}

#[test]
fn a_leak_in_another_table_of_the_same_priority_has_an_ambiguous_order() {
    let leak = |priority: i32| {
        let place = json!({"priority": priority, "chain": 7, "rank": 0});
        let own = own().with(json!({"datapath": "nftables", "prerouting": place, "output": place}));
        web_with(json!([rule("dead", 9000, "10.1.0.4", 0), own]), json!({}), &[]).only(LeakedMapping)
    };
    let (level, ahead) = (leak(-100), leak(-99));
    assert!(
        level.severity == Warning && level.summary.contains("shop/web. The order of the two rules is ambiguous"),
        "{level:?}"
    );
    assert!(ahead.severity == Critical && ahead.summary.ends_with("gets none of its traffic"));
}

#[test]
fn what_a_newer_agent_adds_costs_only_what_it_describes() {
    let with = |source: Value, mappings: Value| {
        let mut report = report(json!({"sandboxes": [sandbox("web")], "mappings": mappings, "routes": [{}]}), &[]);
        report["status"]["sources"].as_array_mut().unwrap().push(source);
        let world = World::of([pod("web", 9000), report]);
        (world.kinds(), world.gap_sources(), world.look_at(NOW).audited)
    };
    let ebpf = |state| json!({"name": "ebpf", "state": state});
    let strange = |port| json!([rule("web", port, "10.1.0.5", 0).with(json!({"datapath": "ebpf"}))]);
    assert_eq!(with(ebpf("ok"), json!([])), (vec![MissingMapping], vec![], 1));
    assert_eq!(with(ebpf("failed"), json!([])), (vec![MissingMapping], vec!["ebpf".to_owned()], 1));
    assert_eq!(with(ebpf("ok"), strange(9001)), (vec![MissingMapping], vec!["report".to_owned()], 1));
    assert_eq!(with(ebpf("ok"), strange(9000)), (vec![], vec!["report".to_owned()], 1));
}

#[test]
fn a_file_that_may_lack_pods_shows_no_orphan() {
    let mut world = web_with(json!([own()]), json!({"sandboxes": [sandbox("web"), sandbox("elsewhere")]}), &[]);
    world.only(OrphanSandbox);
    world.cluster.set_unread(ObjectKind::Pod, Some(Unread::Missing("made without -A".into())));
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec!["api".to_owned()]));
}

#[test]
fn a_pods_own_rule_that_leads_elsewhere_is_a_missing_mapping() {
    let started = json!({"addresses": ["10.1.0.5"], "ports": [{"port": tcp(9000), "containerPort": 80}]});
    let world = |target: &str| {
        let mapping = rule("web", 9000, "10.1.0.5", 1).with(json!({"target": target}));
        let scan = json!({"sandboxes": [sandbox("web").with(started.clone())], "mappings": [mapping]});
        World::of([pod("web", 9000), report(scan, &[])])
    };
    assert_eq!(world("10.1.0.5:80").kinds(), []);
    for wrong in ["10.1.0.5:81", "10.1.0.250:80"] {
        assert!(world(wrong).only(MissingMapping).summary.contains(&format!("{wrong}, and not to 10.1.0.5:80")));
    }
}
