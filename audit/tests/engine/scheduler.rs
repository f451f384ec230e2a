//! When the scheduler is called wrong, and that `why` says the same as the findings.

use portdrift_audit::{
    engine::{Mode, Settings, Task},
    probe::Ghost,
};
use portdrift_model::{Confidence, Kind::*, Port, why::Verdict};
use serde_json::{Value, json};

use crate::rig::*;

fn told(reason: &str) -> Value {
    refused("new", 9000, &format!("0/1 nodes are available: 1 {reason}."))
}

fn agrees(rig: &Rig) {
    let is_accused = rig.kinds().contains(&SchedulerStalePorts);
    assert_eq!(rig.why("new").verdict == Verdict::SchedulerWrong, is_accused, "after {} s", rig.second - NOW);
}

#[test]
fn why_calls_the_scheduler_wrong_from_the_second_that_the_finding_is_listed() {
    let mut rig = Rig::watching([told(NO_PORTS)]);
    rig.run_checking(2 * GRACE, agrees);
    assert_eq!(rig.kinds(), [SchedulerStalePorts]);
}

#[test]
fn a_change_to_the_node_neither_withdraws_an_accusation_nor_restarts_its_clock() {
    for change in [json!({"metadata": {"labels": {"team": "a"}}}), json!({"status": {"allocatable": {"cpu": "4"}}})] {
        let mut rig = Rig::watching([told(NO_PORTS)]);
        rig.run(GRACE / 2);
        rig.put(node("n1").with(change));
        rig.run(GRACE / 2 + MOMENT);
        let finding = rig.findings().remove(0);
        rig.put(node("n1"));
        rig.run_checking(GRACE, |rig| {
            assert_eq!((rig.still(&finding).not_seen, rig.why("new").verdict), (None, Verdict::SchedulerWrong))
        });
    }
}

#[test]
fn a_node_that_is_not_ready_for_a_moment_hides_the_accusation_and_does_not_end_it() {
    let mut rig = Rig::watching([told(NO_PORTS)]);
    let finding = rig.finds(SchedulerStalePorts);
    let tainted = json!({"spec": {"taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]}});
    for change in [node("n1").with(tainted), told("node(s) had untolerated taint(s)"), node("n1")] {
        rig.put(change);
        rig.run_checking(GRACE, |rig| assert_eq!(rig.still(&finding).not_seen.unwrap().gap.source, "scheduler"));
        agrees(&rig);
    }
    rig.put(told(NO_PORTS));
    rig.step();
    assert_eq!((rig.still(&finding), rig.result().gaps.iter().any(|gap| gap.source == "scheduler")), (finding, false));
}

#[test]
fn an_accusation_ends_when_its_evidence_goes() {
    for change in [pod("new", 9000), pod("holder", 9000)] {
        let mut rig = Rig::watching([told(NO_PORTS)]);
        let finding = rig.finds(SchedulerStalePorts);
        rig.put(change);
        rig.run(MOMENT);
        assert_eq!(rig.result().resolved[0].id, finding.id);
    }
}

#[test]
fn a_cordon_comes_once_and_before_the_ghost_port_behind_it() {
    let mut rig = Rig::watching([told(NO_PORTS)]);
    rig.finds(SchedulerStalePorts);
    let taint = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    rig.put(node("n1").with(json!({"spec": {"unschedulable": true, "taints": [taint]}})));
    rig.put(told("node(s) were unschedulable"));
    rig.run(GRACE);
    let why = rig.why("new");
    assert!(why.conclusion.starts_with("shop/new fits on no node now: a suitable node is cordoned."), "{why:?}");
    assert!(why.advice[0].ends_with("kubectl uncordon n1") && why.advice.concat().contains("Restart"), "{why:?}");
    assert_eq!(why.groups[0].reasons.len(), 1);
}

#[test]
fn a_scheduler_that_is_down_hides_the_accusation() {
    let mut rig = Rig::watching([told(NO_PORTS)]);
    let finding = rig.finds(SchedulerStalePorts);
    rig.cluster.scheduler_lease_expiry = Some(at(rig.second));
    rig.run(GRACE);
    assert!(rig.still(&finding).not_seen.unwrap().gap.reason.contains("lease has expired"));
}

#[test]
fn nobody_accuses_the_scheduler_before_it_could_retry_however_short_the_grace_period() {
    for (mode, can_scan) in [(Mode::Watch, true), (Mode::Command, true), (Mode::Command, false)] {
        let start = || Rig::new(Settings { can_scan, ..settings(mode, 0) }, [told(NO_PORTS)]);
        let mut healthy = start();
        healthy.stays_quiet(12);
        assert_eq!(healthy.why("new").verdict, Verdict::MessageOld);
        assert!(mode == Mode::Watch || !healthy.engine.is_settled(at(healthy.second)));
        healthy.put(pod("new", 9000));
        healthy.stays_quiet(GRACE);

        start().finds(SchedulerStalePorts);
    }
}

#[test]
fn pods_that_each_wait_a_moment_add_up_to_no_accusation() {
    let replica = |index: i32| {
        let name = format!("job{index}");
        told(NO_PORTS).with(owned_by("Job", "batch", "a")).with(json!({"metadata": {"name": name, "uid": name}}))
    };
    let mut rig = Rig::watching([]);
    for index in 0..20 {
        rig.server.delete(&replica(index - 1));
        rig.put(replica(index));
        rig.stays_quiet(9);
    }
}

fn with_probes(ghosts: Vec<Ghost>, leads: bool) -> Rig {
    let mut rig = Rig::new(Settings { has_probes: true, ..settings(Mode::Watch, GRACE) }, [told(NO_PORTS)]);
    rig.engine.set_leader(leads);
    rig.ghosts = ghosts;
    rig
}

fn probe_times(rig: &Rig) -> Vec<i64> {
    rig.asked.iter().filter(|(_, task)| matches!(task, Task::Probe(_))).map(|(second, _)| second - NOW).collect()
}

#[test]
fn a_probe_confirms_and_is_repeated_less_and_less() {
    let mut rig = with_probes(vec![Ghost::Port { node: "n1".into(), port: Port::tcp(9000) }], true);
    assert_eq!(rig.finds(SchedulerStalePorts).confidence, Confidence::Confirmed);
    rig.run_checking(900, agrees);
    assert_eq!(probe_times(&rig), [31, 151, 391, 871]);
}

#[test]
fn a_probe_withdraws_and_only_the_leader_makes_one() {
    with_probes(vec![], true).stays_quiet(300);
    let mut follower = with_probes(vec![], false);
    follower.stays_quiet(GRACE + 15);
    assert_eq!(
        (follower.finds(SchedulerStalePorts).confidence, probe_times(&follower)),
        (Confidence::Suspected, vec![])
    );
}

#[test]
fn a_cordon_does_not_resolve_a_port_that_is_still_taken() {
    let mut rig = Rig::watching([pod("holder", 9000), told(NO_PORTS)]);
    let finding = rig.finds(PortsExhausted);
    rig.put(node("n1").with(json!({"spec": {"unschedulable": true}})));
    rig.put(told("node(s) were unschedulable"));
    rig.run(GRACE);
    assert!(rig.still(&finding).not_seen.is_some());
    rig.server.delete(&pod("holder", 9000));
    rig.run(MOMENT);
    assert_eq!(rig.kinds(), []);
}

#[test]
fn a_rollout_that_deadlocks_does_not_resolve_the_ports_that_were_exhausted() {
    let replica = |pod: Value, revision| pod.with(owned_by("Deployment", "web", revision));
    let mut rig = Rig::watching([replica(pod("old", 9000), "a"), replica(told(NO_PORTS), "a")]);
    let finding = rig.finds(PortsExhausted);
    rig.put(replica(told(NO_PORTS), "b").with(json!({"metadata": {"name": "next", "uid": "next"}})));
    rig.run_checking(2 * GRACE, |rig| _ = rig.still(&finding));
    assert_eq!(rig.kinds(), [RolloutDeadlock, PortsExhausted]);
}

#[test]
fn a_command_that_loses_sight_of_a_dispute_says_so() {
    let mut rig = Rig::new(settings(Mode::Command, GRACE), [told(NO_PORTS)]);
    rig.run(5);
    rig.put(node("n1").with(json!({"spec": {"unschedulable": true}})));
    rig.settle();
    assert!(rig.kinds().is_empty() && rig.result().gaps.iter().any(|gap| gap.source == "scheduler"));
}
