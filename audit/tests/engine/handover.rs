//! A restart, a second replica and an upgrade lose nothing.

use portdrift_audit::engine::Mode;
use portdrift_model::{Confidence, Kind::*};
use serde_json::{Value, json};

use crate::rig::*;

fn with_a_finding() -> (Rig, portdrift_model::Finding) {
    let scan = web_report(json!({"sandboxes": [sandbox("web"), sandbox("agent")], "mappings": []}), &[]);
    let mut rig = Rig::watching([agents_for(json!({})), agent(), pod("web", 9000), scan]);
    let finding = rig.finds(MissingMapping);
    (rig, finding)
}

/// As release 0.1.0 saves it.
fn ids_only(rig: &Rig) -> Value {
    json!({"findings": serde_json::to_value(rig.engine.saved_state()).unwrap()["findings"], "probes": []})
}

#[test]
fn a_new_replica_has_all_196_findings_at_its_first_step() {
    let objects = (1..=196).map(|index| format!("n{index}")).flat_map(|name| {
        let annotated = node(&name).with(json!({"metadata": {"annotations": {"k3s.io/internal-ip": "10.0.0.9"}}}));
        [annotated, report(json!({}), &[]).with(json!({"metadata": {"name": name}}))]
    });
    let mut rig = Rig::new(settings(Mode::Watch, 0), objects);
    rig.run(40);
    let before = rig.findings();
    assert_eq!(before.len(), 196);
    for saved in [serde_json::to_value(rig.engine.saved_state()).unwrap(), ids_only(&rig)] {
        rig.start_from(saved);
        assert!(!rig.engine.is_restored());
        rig.step();
        assert!(rig.engine.is_restored() && rig.findings() == before);
    }
}

#[test]
fn a_finding_that_is_not_seen_outlives_a_restart() {
    let (mut rig, finding) = with_a_finding();
    rig.put(web_report(json!({"format": 99}), &[]));
    rig.run(MOMENT);
    let hidden = rig.still(&finding);
    rig.restart();
    rig.run_checking(2 * GRACE, |rig| assert_eq!(rig.still(&finding), hidden));
}

#[test]
fn an_upgrade_keeps_a_finding_whose_agent_is_being_replaced() {
    let (mut rig, finding) = with_a_finding();
    rig.put(agent().with(readiness("False", rig.second)));
    rig.start_from(ids_only(&rig));
    rig.run_checking(2 * GRACE, |rig| assert_eq!(rig.still(&finding).not_seen.unwrap().gap.source, "agent"));
    rig.put(agent());
    rig.step();
    assert_eq!(rig.still(&finding), finding);
}

#[test]
fn what_was_repaired_while_no_controller_ran_is_resolved() {
    let (mut rig, finding) = with_a_finding();
    let saved = serde_json::to_value(rig.engine.saved_state()).unwrap();
    rig.put(web_report(json!({"sandboxes": [sandbox("web"), sandbox("agent")]}), &[]));
    rig.start_from(saved.clone());
    rig.run(MOMENT);
    assert_eq!((rig.kinds(), &rig.result().resolved[0].id), (vec![], &finding.id));

    // A leader that is behind does not bring it back.
    rig.engine.adopt(serde_json::from_value(saved).unwrap(), at(rig.second));
    rig.stays_quiet(MOMENT);
}

#[test]
fn a_follower_takes_the_leaders_findings_and_their_since() {
    let (leader, finding) = with_a_finding();
    let mut follower = Rig::watching([pod("web", 9000), without_its_rule()]);
    follower.second = leader.second;
    follower.stays_quiet(1);
    follower.engine.adopt(leader.engine.saved_state(), at(follower.second));
    assert_eq!(follower.still(&finding).since, finding.since);
}

#[test]
fn the_state_of_thousands_of_findings_fits_a_config_map_with_every_id() {
    let ports: Vec<_> = (1..=2000).map(|port| json!({"containerPort": 80, "hostPort": port})).collect();
    let mut rig = Rig::new(
        settings(Mode::Watch, 0),
        [pod("web", 0).with(json!({"spec": {"containers": [{"ports": ports}]}})), without_its_rule()],
    );
    rig.run(4);
    let saved = serde_json::to_value(rig.engine.saved_state()).unwrap();
    assert!(saved.to_string().len() < 1_000_000 && saved["findings"].as_object().unwrap().len() == 2000);
}

/// A file of tests/released.
fn recorded(release: &str, file: &str) -> Value {
    let path = format!("{}/../tests/released/{release}/{file}", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

#[test]
fn the_state_that_each_release_saved_opens_whole() {
    for release in ["34e88c2", "4b38fd9"] {
        let (state, snapshot) = (recorded(release, "state.json"), recorded(release, "snapshot.json"));
        let mut rig = Rig::watching(snapshot["items"].as_array().unwrap().clone());
        // Without a baseline, the finding about the unexpected port 4444 would rightly end.
        rig.settings.baseline = serde_json::from_value(json!({"baseline": [{"ports": ["5000-65535"]}]})).unwrap();
        let taken_at: jiff::Timestamp = snapshot["takenAt"].as_str().unwrap().parse().unwrap();
        rig.second = taken_at.as_second() - at(0).as_second();
        rig.start_from(state.clone());
        rig.step();

        let findings = rig.findings();
        let saved_again = serde_json::to_value(rig.engine.saved_state()).unwrap();
        for (id, since) in state["findings"].as_object().unwrap() {
            let since: jiff::Timestamp = since.as_str().unwrap().parse().unwrap();
            let listed = findings.iter().find(|finding| finding.id == *id);
            assert_eq!(listed.map(|finding| finding.since.as_second()), Some(since.as_second()), "{id} of {release}");
        }
        assert_eq!((findings[0].kind, findings[0].confidence), (SchedulerStalePorts, Confidence::Confirmed));
        for part in ["findings", "probes"] {
            assert_eq!(saved_again[part], state[part], "{part} of {release}");
        }
    }
}

#[test]
fn a_stale_proxy_gets_the_id_that_its_release_gave() {
    let drift = recorded("4b38fd9", "drift.json");
    let then = drift["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == "ProxyStale").unwrap();
    let stale = report(proxy_sending("iptables", Some(&[4])), &[]);
    let mut rig = Rig::watching([node_port_service(), slice_of(json!([endpoint(5)])), stale]);
    rig.engine.set_leader(true);
    rig.run(180);
    assert_eq!(rig.finds(ProxyStale).id, then["id"]);
}
