//! Only absent resolves a finding.

use portdrift_cluster::{Unread, object::ObjectKind};
use portdrift_model::{
    Kind::{self, *},
    Severity,
};
use serde_json::{Value, json};

use crate::rig::*;

/// A fault of `kind`: its objects, and its node's scan.
fn fault(kind: Kind) -> (Vec<Value>, Value) {
    let (web, own) = (|| vec![pod("web", 9000)], || rule("web", 9000, "10.1.0.5", 1));
    let on_host = || vec![host_pod("web", 9000)];
    match kind {
        MissingMapping => (web(), json!({"mappings": []})),
        LeakedMapping => (web(), json!({"mappings": [rule("dead", 9000, "10.1.0.4", 0), own()]})),
        ListenerShadowed => (web(), json!({"listeners": [listener("nginx", 9000)]})),
        PortSquatted => (on_host(), json!({"mappings": [], "listeners": [listener("nginx", 9000)]})),
        PortClaimedTwice => {
            let second = pod("api", 9000).with(json!({"status": {"podIP": "10.1.0.6"}}));
            let scan = json!({"sandboxes": [sandbox("web"), sandbox("api")], "mappings": [own(), rule("api", 9000, "10.1.0.6", 2)]});
            (vec![pod("web", 9000), second], scan)
        }
        OrphanSandbox => (web(), json!({"sandboxes": [sandbox("web"), sandbox("old")]})),
        UndeclaredPort => {
            (on_host(), json!({"mappings": [], "listeners": [pod_listener("web", 9000), pod_listener("web", 9001)]}))
        }
        EphemeralOverlap => (web(), json!({"ephemeral": {"range": {"first": 1024}}})),
        NodeAnnotationStale => {
            let annotated = node("n1").with(json!({"metadata": {"annotations": {"k3s.io/internal-ip": "10.0.0.9"}}}));
            (vec![pod("web", 9000), annotated], json!({}))
        }
        StaleUdpFlow => {
            let port = json!({"number": 53, "protocol": "UDP"});
            let ports = json!([{"containerPort": 80, "hostPort": 53, "protocol": "UDP"}]);
            let flow = json!({"destination": "10.0.0.1", "receiver": "10.1.0.4:80", "sender": "10.0.0.9:5000", "senders": 1, "idleSeconds": 1});
            let scan = json!({"mappings": [own().with(json!({"port": port}))], "inspections": [{"port": port, "flows": [flow]}]});
            (vec![pod("web", 0).with(json!({"spec": {"containers": [{"ports": ports}]}}))], scan)
        }
        PortBlocked => {
            let block = json!({"extent": "everyone", "cause": "forwardingOff", "text": "net.ipv4.ip_forward = 0"});
            (web(), json!({"paths": {"blocked": [{"block": block, "addresses": ["10.0.0.1"], "ports": [tcp(9000)]}]}}))
        }
        NothingListening => (web(), json!({"paths": {"pods": [{"address": "10.1.0.5", "ports": [tcp(80)]}]}})),
        TrafficCaptured => {
            (web(), json!({"paths": {"captures": [{"port": tcp(9000), "target": "10.1.0.5:80", "text": "a rule"}]}}))
        }
        _ => unreachable!("{kind} rests on no scan"),
    }
}

fn published(kind: Kind) -> (Rig, portdrift_model::Finding) {
    let (objects, scan) = fault(kind);
    let mut rig = Rig::watching(objects.into_iter().chain([web_report(scan, &[])]));
    let finding = rig.finds(kind);
    (rig, finding)
}

/// The report that an agent writes when `loss` happens to `scan`, and the source of its gap.
fn losing(scan: Value, loss: &str) -> (Value, &str) {
    let nameless = || scan["listeners"].as_array().unwrap().iter().map(|it| it.clone().with(json!({"process": null})));
    let (lost, source) = match loss {
        "cut" => (json!({"truncated": true, "mappings": [], "listeners": [], "inspections": []}), "report"),
        "undecoded" => (json!({"undecoded": [{"datapath": "nftables", "detail": "a map"}]}), "nftables"),
        "newer" => (json!({"format": 99}), "report"),
        "iptables-nft" => (json!({"mappings": []}), loss),
        "sockets" => (json!({"listeners": []}), loss),
        "owners" => (json!({"listeners": nameless().collect::<Vec<_>>()}), loss),
        "runtime" => (json!({"sandboxes": []}), loss),
        "links" => (json!({"links": []}), loss),
        "conntrack" => (json!({"inspections": [{"port": {"number": 53, "protocol": "UDP"}}]}), loss),
        "firewall" => (json!({"paths": {"unread": "it cannot be read"}}), loss),
        "pods" => (json!({"paths": {"pods": []}}), "firewall"),
        "sysctl" => (json!({"ephemeral": null}), loss),
        _ => unreachable!("{loss}"),
    };
    (web_report(scan.with(lost), &[loss]), source)
}

#[test]
fn a_finding_that_cannot_be_seen_stays_listed_and_names_its_gap() {
    for (kind, losses) in [
        (MissingMapping, &["cut", "undecoded", "iptables-nft", "links"][..]),
        (LeakedMapping, &["cut", "iptables-nft", "links"]),
        (ListenerShadowed, &["cut", "undecoded", "iptables-nft", "sockets", "owners", "links"]),
        (PortSquatted, &["cut", "sockets", "owners"]),
        (PortClaimedTwice, &["cut", "undecoded", "iptables-nft"]),
        (OrphanSandbox, &["runtime"]),
        (UndeclaredPort, &["cut", "sockets", "owners"]),
        (EphemeralOverlap, &["sysctl"]),
        (NodeAnnotationStale, &["links"]),
        (StaleUdpFlow, &["cut", "undecoded", "conntrack"]),
        (PortBlocked, &["cut", "iptables-nft", "links", "firewall"]),
        (NothingListening, &["cut", "iptables-nft", "firewall", "pods"]),
        (TrafficCaptured, &["iptables-nft", "firewall"]),
    ] {
        for loss in losses.iter().chain(&["newer"]) {
            println!("{kind} with {loss}");
            let ((mut rig, finding), (report, source)) = (published(kind), losing(fault(kind).1, loss));
            rig.put(report);
            rig.run(2 * GRACE);
            let not_seen = rig.still(&finding).not_seen.unwrap();
            assert!(not_seen.gap.source == source && rig.result().gaps.contains(&not_seen.gap), "{not_seen:?}");

            rig.put(web_report(fault(kind).1, &[]));
            rig.step();
            assert_eq!(rig.still(&finding), finding);
        }
    }
}

#[test]
fn a_gap_that_does_not_hide_a_finding_lets_it_end() {
    let elsewhere = json!({"undecoded": [{"port": tcp(22), "datapath": "nftables", "detail": "a map"}]});
    for (kind, repaired) in [
        (MissingMapping, web_report(json!({}), &["sockets", "owners", "conntrack"])),
        (MissingMapping, web_report(elsewhere, &[])),
        (MissingMapping, web_report(json!({"truncated": true, "complete": [tcp(9000)]}), &[])),
        (LeakedMapping, web_report(json!({"sandboxes": []}), &["runtime"])),
        (OrphanSandbox, web_report(json!({"mappings": []}), &["iptables-nft"])),
    ] {
        let (mut rig, finding) = published(kind);
        rig.put(repaired);
        rig.run(MOMENT);
        let resolved = rig.result().resolved;
        assert_eq!((rig.kinds(), &resolved[0].id, &resolved[0].resolved_because), (vec![], &finding.id, &None));
    }
}

#[test]
fn a_pod_that_is_deleted_ends_its_finding_though_its_port_cannot_be_read() {
    let (mut rig, _) = published(MissingMapping);
    rig.server.delete(&pod("web", 9000));
    rig.put(web_report(json!({"sandboxes": [], "mappings": []}), &["iptables-nft"]));
    rig.run(MOMENT);
    assert_eq!((rig.kinds(), rig.result().resolved.len()), (vec![], 1));
}

#[test]
fn a_gap_does_not_make_a_finding_milder() {
    let leak = |listeners: Value, failed| {
        report(json!({"mappings": [rule("dead", 80, "10.1.0.4", 0)], "listeners": listeners}), failed)
    };
    let mut rig = Rig::watching([leak(json!([listener("nginx", 80)]), &[])]);
    let finding = rig.finds(LeakedMapping);
    let mut after = |failed| {
        rig.put(leak(json!([]), failed));
        rig.run(MOMENT);
        let finding = rig.still(&finding);
        (finding.severity, finding.not_seen.is_some())
    };
    assert_eq!([after(&["sockets"]), after(&[])], [(Severity::Critical, true), (Severity::Warning, false)]);
}

#[test]
fn one_odd_scan_resolves_nothing() {
    let (mut rig, finding) = published(MissingMapping);
    rig.put(web_report(json!({}), &[]));
    rig.run(5);
    rig.put(without_its_rule());
    rig.run_checking(GRACE, |rig| _ = rig.still(&finding));
}

#[test]
fn a_deleted_node_ends_its_findings_and_says_so() {
    let (mut rig, _) = published(MissingMapping);
    rig.put(web_report(json!({"format": 99}), &[]));
    rig.run(MOMENT);
    rig.server.delete(&node("n1"));
    rig.run(MOMENT);
    let result = rig.result();
    assert_eq!((rig.kinds(), result.gaps), (vec![], vec![]));
    assert_eq!(
        (result.resolved[0].resolved_because.as_deref(), &result.resolved[0].not_seen),
        (Some("the node n1 was deleted"), &None)
    );
}

#[test]
fn nothing_is_seen_or_asked_during_an_outage() {
    let (mut rig, finding) = published(MissingMapping);
    rig.cluster.outage = Some("no answer".into());
    let asked = rig.asked.len();
    rig.run(300);
    assert_eq!(
        (rig.still(&finding).not_seen.unwrap().gap.reason.as_str(), rig.asked.len()),
        ("the audit is paused: no answer", asked)
    );
    rig.cluster.outage = None;
    rig.step();
    assert_eq!(rig.still(&finding), finding);
}

#[test]
fn nothing_resolves_while_a_watch_fails() {
    let (mut rig, finding) = published(MissingMapping);
    rig.cluster.set_unread(ObjectKind::Pod, Some(Unread::Stale("the watch fails".into())));
    rig.put(web_report(json!({}), &[]));
    rig.run(GRACE);
    assert_eq!(rig.still(&finding).not_seen.unwrap().gap.reason, "the watch fails");
    rig.cluster.set_unread(ObjectKind::Pod, None);
    rig.run(MOMENT);
    assert_eq!(rig.kinds(), []);
}

#[test]
fn a_second_fault_on_the_port_does_not_resolve_the_first() {
    let (mut rig, finding) = published(MissingMapping);
    rig.put(web_report(json!({"mappings": [rule("dead", 9000, "10.1.0.4", 0)]}), &[]));
    rig.run_checking(2 * GRACE, |rig| _ = rig.still(&finding));
    assert_eq!(rig.kinds(), [LeakedMapping, MissingMapping]);
}

#[test]
fn a_cause_on_two_nodes_is_one_finding_until_both_are_clear() {
    let exporter = |node: &str| {
        host_pod(node, 9000).with(owned_by("DaemonSet", "exporter", "a")).with(json!({"spec": {"nodeName": node}}))
    };
    let listening = |node: &str, ports: &[u16]| {
        let listeners: Vec<_> = ports.iter().map(|port| pod_listener(node, *port)).collect();
        report(json!({"sandboxes": [sandbox(node)], "listeners": listeners}), &[])
            .with(json!({"metadata": {"name": node}}))
    };
    let mut rig = Rig::watching([
        node("n2"),
        exporter("n1"),
        exporter("n2"),
        listening("n1", &[9000, 9001]),
        listening("n2", &[9000, 9001]),
    ]);
    let finding = rig.finds(UndeclaredPort);
    assert_eq!(rig.result().document(&Default::default(), at(0)).groups[0].nodes, 2);
    rig.put(listening("n1", &[9000]));
    rig.run(GRACE);
    assert_eq!(rig.still(&finding).node.as_deref(), Some("n2"));
    rig.put(listening("n2", &[9000]));
    rig.run(MOMENT);
    assert_eq!(rig.kinds(), []);
}

#[test]
fn one_odd_scan_and_then_a_gap_resolve_nothing() {
    let (mut rig, finding) = published(MissingMapping);
    rig.put(web_report(json!({}), &[]));
    rig.run(3);
    rig.put(web_report(json!({"format": 99}), &[]));
    rig.run(GRACE);
    assert!(rig.still(&finding).not_seen.is_some());
}

#[test]
fn a_pod_that_is_deleted_ends_its_finding_though_its_node_cannot_be_read() {
    let (mut rig, finding) = published(MissingMapping);
    rig.put(web_report(json!({"format": 99}), &[]));
    rig.run(MOMENT);
    rig.server.delete(&pod("web", 9000));
    rig.run(MOMENT);
    assert_eq!(rig.result().resolved[0].id, finding.id);
}

#[test]
fn a_silent_agent_is_not_cured_by_its_nodes_death() {
    let scan = report(json!({"sandboxes": [sandbox("agent")]}), &[]);
    let mut rig = Rig::watching([agents_for(json!({})), agent().with(readiness("False", 0)), scan]);
    let finding = rig.finds(AgentSilent);
    rig.server.silent.insert("n1".into());
    rig.put(node("n1").with(readiness("Unknown", rig.second)));
    rig.run_checking(400, |rig| _ = rig.still(&finding));
}

#[test]
fn an_orphan_stays_critical_while_its_sockets_cannot_be_read() {
    let scan = json!({"sandboxes": [sandbox("web"), sandbox("old")], "listeners": [pod_listener("old", 9000)]});
    let mut rig = Rig::watching([pod("web", 9000), web_report(scan.clone(), &[])]);
    rig.run(GRACE + MOMENT);
    let orphan = rig.findings().into_iter().find(|finding| finding.kind == OrphanSandbox).unwrap();
    rig.put(losing(scan, "sockets").0);
    rig.run(MOMENT);
    assert_eq!([orphan.severity, rig.still(&orphan).severity], [Severity::Critical; 2]);
}
