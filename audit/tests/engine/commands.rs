//! A command starts from fresh scans, and ends when it has its answer.

use portdrift_audit::engine::{Mode, Settings};
use portdrift_model::{Confidence, Kind::*};
use serde_json::{Value, json};

use crate::rig::*;

fn check(objects: impl IntoIterator<Item = Value>) -> Rig {
    Rig::new(settings(Mode::Command, GRACE), objects)
}

#[test]
fn a_healthy_cluster_takes_one_scan_and_no_wait() {
    let mut rig = check([pod("web", 9000), web_report(json!({}), &[])]);
    assert!(rig.settle() <= 3);
    assert_eq!((rig.kinds(), rig.result().gaps, rig.scans().len()), (vec![], vec![], 1));
}

#[test]
fn a_fault_that_no_report_shows_yet_is_found() {
    let mut rig = check([pod("web", 9000), web_report(json!({}), &[])]);
    rig.server.kernels.insert("n1".into(), without_its_rule());
    assert!((GRACE..GRACE + MOMENT).contains(&rig.settle()));
    assert_eq!((rig.kinds(), rig.findings()[0].confidence), (vec![MissingMapping], Confidence::Confirmed));
}

#[test]
fn a_pod_that_starts_meanwhile_costs_no_grace_period() {
    let mut rig = check([report(json!({}), &[])]);
    rig.put(pod("web", 9000));
    rig.put(web_report(json!({}), &[]));
    assert!(rig.settle() < MOMENT);
    assert_eq!(rig.kinds(), []);
}

#[test]
fn agents_that_do_not_answer_are_gaps_and_300_take_about_as_long_as_3() {
    let seconds = [3, 300].map(|count| {
        let names: Vec<_> = (1..=count).map(|index| format!("n{index}")).collect();
        let objects = names.iter().flat_map(|name| {
            let agent = agent().with(json!({"metadata": {"name": name, "uid": name}, "spec": {"nodeName": name}}));
            [
                node(name),
                agent,
                report(json!({"sandboxes": [sandbox(name)]}), &[]).with(json!({"metadata": {"name": name}})),
            ]
        });
        let mut rig = check(objects.chain([agents_for(json!({}))]));
        rig.server.silent = names.into_iter().collect();
        let (seconds, result) = (rig.settle(), rig.result());
        assert_eq!((result.audited, result.gaps.iter().filter(|gap| gap.source == "agent").count()), (0, count));
        assert!(result.unconfirmed.is_empty(), "the gap has said it: {:?}", result.unconfirmed.first());
        seconds
    });
    // The rig answers 40 calls a second. A real client does so ten times as often.
    assert!(seconds[0] <= 23 && seconds[1] <= seconds[0] + 300 / 40 + 1, "{seconds:?}");
}

#[test]
fn a_scan_that_cannot_be_asked_for_is_a_gap() {
    let mut rig = check([pod("web", 9000), web_report(json!({}), &[])]);
    rig.scan_error = Some("a webhook denies it".into());
    rig.settle();
    assert_eq!(rig.result().gaps[0].reason, "a webhook denies it");
}

#[test]
fn with_read_only_rights_a_report_is_read_twice_and_gives_a_suspected_finding() {
    let read_only = || {
        Rig::new(Settings { can_scan: false, ..settings(Mode::Command, GRACE) }, [pod("web", 9000), without_its_rule()])
    };
    let (mut lasting, mut repaired) = (read_only(), read_only());
    repaired.put(web_report(json!({}), &[]));
    assert!(lasting.settle() >= GRACE && repaired.settle() < MOMENT);
    assert_eq!((lasting.findings()[0].confidence, lasting.scans().len()), (Confidence::Suspected, 0));
    assert_eq!(repaired.kinds(), []);
}

#[test]
fn a_wait_of_minutes_is_not_sat_out_and_is_counted() {
    let mut rig =
        check([report(json!({"sandboxes": [sandbox("slow").with(json!({"terminationGraceSeconds": 600}))]}), &[])]);
    assert!(rig.settle() < MOMENT);
    assert_eq!((rig.kinds(), rig.result().unconfirmed.len()), (vec![], 1));
}

#[test]
fn an_info_finding_makes_nobody_wait() {
    let listeners = json!([pod_listener("web", 9000), pod_listener("web", 9001)]);
    let mut rig = check([host_pod("web", 9000), web_report(json!({"mappings": [], "listeners": listeners}), &[])]);
    assert!(rig.settle() < MOMENT);
    assert_eq!((rig.kinds(), rig.findings()[0].confidence), (vec![UndeclaredPort], Confidence::Suspected));
}

#[test]
fn the_controllers_findings_are_listed_unless_a_fresh_scan_shows_them_gone() {
    let after = |scan: Value| {
        let mut rig = Rig::watching([pod("web", 9000), without_its_rule()]);
        rig.finds(MissingMapping);
        (rig.settings.mode, rig.is_watching) = (Mode::Command, false);
        rig.restart();
        rig.server.kernels.insert("n1".into(), scan);
        assert!(rig.settle() < MOMENT);
        rig.findings().pop().map(|finding| finding.not_seen.is_some())
    };
    let scans = [without_its_rule(), web_report(json!({"mappings": []}), &["nftables"]), web_report(json!({}), &[])];
    assert_eq!(scans.map(after), [Some(false), Some(true), None]);
}
