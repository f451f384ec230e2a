//! Actions are merged, served in turn and within a rate, and back off.

use std::collections::BTreeSet;

use portdrift_audit::engine::Task;
use portdrift_cluster::{Query, object::ObjectKind};
use portdrift_model::Kind::{MissingMapping, PortsExhausted};
use serde_json::{Value, json};

use crate::rig::*;

/// Nodes with a hostNetwork pod that is not ready and has no socket. Only a scan request can show what blocks it.
fn crash_looping(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|index| format!("m{index}")).flat_map(|name| {
        let exporter = host_pod(&name, 9100).with(readiness("False", 0)).with(json!({"spec": {"nodeName": name}}));
        let scan = report(json!({"sandboxes": [sandbox(&name)], "inspections": [{"port": tcp(9100)}]}), &[]);
        [node(&name), exporter, scan.with(json!({"metadata": {"name": name}}))]
    })
}

#[test]
fn of_300_nodes_in_doubt_each_is_asked_once_before_any_is_asked_twice() {
    let mut rig = Rig::watching(crash_looping(300));
    rig.run(65);
    let scans = rig.scans();
    for round in scans[..600].chunks(300) {
        assert_eq!(round.iter().map(|(_, node)| node).collect::<BTreeSet<_>>().len(), 300);
    }
    assert!(scans.chunk_by(|a, b| a.0 == b.0).all(|in_one_second| in_one_second.len() <= 10));
}

#[test]
fn a_node_is_asked_less_often_until_its_answer_changes() {
    let mut rig = Rig::watching(crash_looping(1));
    let pauses = |rig: &Rig| rig.scans().windows(2).map(|pair| pair[1].0 - pair[0].0).collect::<Vec<_>>();
    rig.run(405);
    assert_eq!(pauses(&rig), [10, 20, 40, 80, 120, 120]);

    rig.put(rig.server.kernels["m0"].clone().with(json!({"status": {"inspections": []}})));
    rig.run(12);
    assert_eq!(pauses(&rig)[6..], [15, 10]);
}

#[test]
fn a_real_fault_does_not_wait_behind_nodes_in_doubt() {
    let mut rig = Rig::watching(crash_looping(300).chain([pod("web", 9000), without_its_rule()]));
    rig.run(GRACE + 4);
    assert_eq!(rig.kinds(), [MissingMapping]);
}

#[test]
fn twenty_faults_on_a_node_share_one_scan_and_its_reads() {
    let names: Vec<_> = (0..20).map(|index| format!("web{index}")).collect();
    let scan = report(json!({"sandboxes": names.iter().map(|name| sandbox(name)).collect::<Vec<_>>()}), &[]);
    let mut rig =
        Rig::watching((9000..).zip(&names).map(|(port, name)| pod(name, port).with(addressed(port))).chain([scan]));
    rig.run(GRACE + MOMENT);
    assert_eq!((rig.findings().len(), rig.asked.len()), (20, 4));
}

#[test]
fn a_healthy_node_is_asked_only_when_its_heartbeat_is_overdue() {
    let mut rig = Rig::watching([pod("web", 9000), web_report(json!({}), &[])]);
    rig.run(600);
    assert_eq!(rig.asked, [(NOW + 421, Task::Scan("n1".into()))]);
}

#[test]
fn each_of_100_nodes_has_its_turn_every_minute_though_none_runs_kube_proxy() {
    let names: Vec<_> = (1..=100).map(|index| format!("n{index}")).collect();
    let with_report = |name: &String| [node(name), report(json!({}), &[]).with(json!({"metadata": {"name": name}}))];
    let mut rig = Rig::watching(names.iter().flat_map(with_report));
    rig.engine.set_leader(true);
    rig.run(200);
    let scans = rig.scans();
    for name in &names {
        let turns: Vec<_> = scans.iter().filter(|(_, node)| node == name).map(|(second, _)| *second).collect();
        assert!(turns.len() >= 3 && turns.windows(2).all(|pair| (60..=62).contains(&(pair[1] - pair[0]))), "{turns:?}");
    }
}

fn waiting_for_port_9000(count: usize) -> impl Iterator<Item = Value> {
    let message = format!("0/1 nodes are available: 1 {NO_PORTS}.");
    (0..count).map(|index| format!("waiting{index}")).map(move |name| refused(&name, 9000, &message))
}

#[test]
fn hundreds_of_waiting_pods_are_confirmed_by_one_list() {
    let waiting = waiting_for_port_9000(300);
    let mut rig = Rig::watching(waiting.chain([pod("web", 9000), web_report(json!({}), &[])]));
    rig.run(5);
    // The watch misses the end of one of them, so only a fresh read keeps it from being published.
    rig.is_watching = false;
    rig.server.delete(&pod("waiting7", 9000));
    rig.run(GRACE);
    assert_eq!(rig.kinds(), [PortsExhausted; 299]);
    let reads_of_pods = rig.asked.iter().filter_map(|(_, task)| match task {
        Task::Reread(query @ (Query::UnboundPods | Query::Object { kind: ObjectKind::Pod, .. })) => Some(query),
        _ => None,
    });
    assert_eq!(Vec::from_iter(reads_of_pods), [&Query::UnboundPods]);
}

#[test]
fn a_flood_of_confirmations_gives_its_first_findings_at_once() {
    let names = (0..300).map(|index| format!("m{index}"));
    let without_rule = names.zip(1..).flat_map(|(name, number)| {
        let pod = pod(&name, 9000).with(json!({"spec": {"nodeName": name}})).with(addressed(number));
        [
            node(&name),
            pod,
            report(json!({"sandboxes": [sandbox(&name)]}), &[]).with(json!({"metadata": {"name": name}})),
        ]
    });
    let mut rig = Rig::watching(without_rule);
    rig.run(GRACE + MOMENT);
    assert!(rig.kinds().len() >= 20, "{} findings", rig.kinds().len());
}
