//! The victims of a finding over time.

use portdrift_audit::DriftQuery;
use portdrift_model::{Finding, Kind::*};
use serde_json::{Value, json};

use crate::rig::*;

/// Forwarding is off for these of the ports 9000 and 9001.
fn scan(ports: &[u16]) -> Value {
    let block = json!({"extent": "everyone", "cause": "forwardingOff", "text": "net.ipv4.ip_forward = 0"});
    let ports: Vec<_> = ports.iter().map(|port| tcp(*port)).collect();
    json!({"sandboxes": [sandbox("web"), sandbox("api")],
        "mappings": [rule("web", 9000, "10.1.0.5", 0), rule("api", 9001, "10.1.0.6", 0)],
        "paths": {"blocked": [{"block": block, "addresses": ["10.0.0.1"], "ports": ports}]}})
}

fn blocked() -> (Rig, Finding) {
    let api = pod("api", 9001).with(json!({"status": {"podIP": "10.1.0.6"}}));
    let mut rig = Rig::watching([pod("web", 9000), api, report(scan(&[9000, 9001]), &[])]);
    let finding = rig.finds(PortBlocked);
    assert_eq!(ports(&finding), [9000, 9001]);
    (rig, finding)
}

fn ports(finding: &Finding) -> Vec<u16> {
    finding.affects.iter().filter_map(|victim| Some(victim.port?.number)).collect()
}

#[test]
fn a_gap_on_one_port_keeps_that_victim() {
    let (mut rig, finding) = blocked();
    rig.put(report(scan(&[9000]).with(json!({"truncated": true, "complete": [tcp(9000)]})), &[]));
    rig.run(MOMENT);
    assert_eq!(ports(&rig.still(&finding)), [9000, 9001]);
}

#[test]
fn a_victim_that_recovers_leaves_the_finding_and_stays_in_its_history() {
    let (mut rig, finding) = blocked();
    rig.put(report(scan(&[9000]), &[]));
    rig.run(MOMENT);
    assert_eq!(ports(&rig.still(&finding)), [9000]);

    rig.put(report(scan(&[]), &[]));
    rig.run(MOMENT);
    assert_eq!(ports(&rig.result().resolved[0]), [9000, 9001]);
}

#[test]
fn a_fault_that_has_come_back_is_not_listed_as_resolved() {
    let (mut rig, _) = blocked();
    let listed = |rig: &Rig| {
        let drift = rig.result().document(&DriftQuery::default(), at(rig.second));
        (drift.resolved.len(), drift.unconfirmed)
    };
    rig.put(report(scan(&[]), &[]));
    rig.run(MOMENT);
    assert_eq!(listed(&rig), (1, 0));

    rig.put(report(scan(&[9000]), &[]));
    rig.run(MOMENT);
    assert_eq!(listed(&rig), (0, 1));
}
