//! When a mismatch becomes a finding.

use portdrift_audit::engine::{Mode, Task};
use portdrift_cluster::{Query, object::ObjectKind};
use portdrift_model::{Confidence, Kind::*};
use serde_json::json;

use crate::rig::*;

#[test]
fn a_fault_is_published_after_the_grace_period_and_a_scan_between_two_reads() {
    let mut rig = Rig::watching([pod("web", 9000), without_its_rule()]);
    rig.stays_quiet(GRACE);
    assert_eq!((rig.asked.len(), rig.result().unconfirmed.len()), (0, 1));
    rig.run(5);
    let finding = &rig.findings()[0];
    assert_eq!((finding.kind, finding.confidence, finding.since), (MissingMapping, Confidence::Confirmed, at(NOW + 1)));
    let tasks: Vec<_> = rig.asked.iter().map(|(_, task)| task.clone()).collect();
    let (node, pods) = (Query::object(ObjectKind::Node, "", "n1"), Query::PodsOn("n1".into()));
    assert_eq!(tasks, [Task::Reread(pods.clone()), Task::Scan("n1".into()), Task::Reread(node), Task::Reread(pods)]);
}

#[test]
fn a_mismatch_that_comes_and_goes_starts_over() {
    let mut rig = Rig::watching([pod("web", 9000)]);
    for _ in 0..5 {
        rig.put(without_its_rule());
        rig.stays_quiet(GRACE + 1);
        rig.put(web_report(json!({}), &[]));
        rig.stays_quiet(1);
    }
}

#[test]
fn an_old_report_confirms_nothing() {
    let mut rig = Rig::watching([pod("web", 9000), without_its_rule()]);
    rig.server.kernels.insert("n1".into(), web_report(json!({}), &[]));
    rig.stays_quiet(3 * GRACE);
}

#[test]
fn our_own_stale_cache_confirms_nothing() {
    let mut rig = Rig::watching([pod("web", 9000), web_report(json!({}), &["runtime"])]);
    rig.server.delete(&pod("web", 9000));
    rig.server.events.clear();
    rig.put(web_report(json!({"sandboxes": [], "mappings": []}), &["runtime"]));
    rig.stays_quiet(3 * GRACE);
    assert_eq!(rig.cluster.pods.all().count(), 0, "the re-read has removed the pod");
}

#[test]
fn a_lost_deletion_does_not_hide_the_pods_leak() {
    let mut rig = Rig::watching([pod("web", 9000), pod("other", 0), web_report(json!({}), &[])]);
    rig.server.delete(&pod("web", 9000));
    rig.server.events.clear();
    rig.put(web_report(json!({"sandboxes": [sandbox("other")]}), &[]));
    rig.run(50);
    rig.finds(LeakedMapping);
}

#[test]
fn a_source_that_fails_now_and_then_does_not_keep_a_fault_from_being_found() {
    let mut rig = Rig::watching([pod("web", 9000)]);
    for _ in 0..4 {
        rig.put(web_report(json!({"mappings": []}), &["nftables"]));
        rig.run(10);
        assert_eq!(rig.kinds().len(), usize::from(rig.second > NOW + 60), "time out of sight does not count");
        rig.put(without_its_rule());
        rig.run(14);
    }
}

#[test]
fn a_scan_request_that_fails_is_a_gap_and_is_tried_less_and_less() {
    let mut rig = Rig::watching([pod("web", 9000), without_its_rule()]);
    rig.scan_error = Some("a webhook denies it".into());
    rig.stays_quiet(GRACE + 120);
    assert!(rig.result().gaps[0].reason.ends_with("cannot be confirmed: a webhook denies it"));
    assert_eq!(rig.scans().len(), 6);
    rig.scan_error = None;
    rig.run(60);
    assert_eq!((rig.kinds(), rig.result().gaps), (vec![MissingMapping], vec![]));
}

#[test]
fn an_agent_has_time_to_start_after_a_reboot_but_not_for_ever() {
    let agent_report = report(json!({"sandboxes": [sandbox("agent")]}), &[]);
    let mut rig = Rig::watching([agents_for(json!({})), agent(), agent_report]);
    rig.put(node("n1").with(readiness("False", NOW)));
    rig.put(agent().with(readiness("False", NOW)));
    rig.stays_quiet(120);
    rig.put(node("n1").with(readiness("True", rig.second)));
    rig.stays_quiet(80);
    rig.finds(AgentSilent);
}

#[test]
fn an_agent_that_has_written_and_is_not_ready_yet_outlasts_a_short_grace_period() {
    let new = agent().with(readiness("False", NOW)).with(json!({"metadata": {"creationTimestamp": at(NOW)}}));
    let agent_report = report(json!({"sandboxes": [sandbox("agent")]}), &[]);
    let mut rig = Rig::new(settings(Mode::Watch, 5), [agents_for(json!({})), new.clone(), agent_report]);
    rig.stays_quiet(60);
    rig.put(
        new.with(json!({"status": {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}})),
    );
    rig.finds(AgentSilent);
}

#[test]
fn a_silent_kubelet_is_named_only_where_the_agent_answers() {
    let silent_node = |agent_is_silent: bool| {
        let scan = report(json!({"sandboxes": [sandbox("agent"), sandbox("old")]}), &[]);
        let mut rig = Rig::watching([node("n1").with(readiness("Unknown", NOW)), agents_for(json!({})), agent(), scan]);
        rig.server.silent.extend(agent_is_silent.then(|| "n1".to_owned()));
        rig.run(400);
        rig
    };
    let (alive, dead) = (silent_node(false), silent_node(true));
    assert_eq!((alive.kinds(), dead.kinds()), (vec![OrphanSandbox, KubeletSilent], vec![]));
    assert!(dead.result().gaps.iter().all(|gap| gap.reason.starts_with("the node is NotReady")));
    assert_eq!((dead.result().audited, dead.result().not_ready_nodes), (0, vec!["n1".to_owned()]));
    assert_eq!(alive.findings()[1].id, "a645aa6d6e2d65bb", "the id that release 0.1.0 gives");
}

#[test]
fn a_force_deleted_pod_gets_its_grace_period_once_whether_or_not_its_deletion_was_seen() {
    let stopping =
        || report(json!({"sandboxes": [sandbox("slow").with(json!({"terminationGraceSeconds": 600}))]}), &[]);
    let slow = pod("slow", 0).with(json!({"spec": {"terminationGracePeriodSeconds": 600}}));
    let mut seen = Rig::watching([slow.clone(), stopping()]);
    seen.server.delete(&slow);
    for mut rig in [seen, Rig::watching([stopping()])] {
        rig.stays_quiet(600);
        rig.finds(OrphanSandbox);
    }
}
