//! Events are read only on demand, and what is inferred stays suspected.

use portdrift_audit::engine::{Mode, Task};
use portdrift_cluster::Query;
use portdrift_model::{Confidence, Kind::*};
use serde_json::json;

use crate::rig::*;

fn event_reads(rig: &Rig) -> usize {
    rig.asked.iter().filter(|(_, task)| matches!(task, Task::Reread(Query::EventsOf(_)))).count()
}

fn failing(mode: Mode) -> Rig {
    let mut rig = Rig::new(settings(mode, GRACE), [starting("web", 9000), report(json!({}), &[])]);
    rig.server.pod_events = vec![sandbox_failure("web", "portmap", NO_IPTABLES, NOW)];
    rig
}

#[test]
fn the_events_of_a_pod_that_starts_in_time_are_never_read() {
    let young = starting("web", 9000).with(json!({"metadata": {"creationTimestamp": at(NOW)}}));
    let on_host = starting("on-host", 0).with(json!({"spec": {"hostNetwork": true}}));
    let mut rig = Rig::watching([young, on_host, report(json!({}), &[])]);
    rig.run(5);
    rig.put(web_report(json!({}), &[]));
    rig.stays_quiet(120);
    assert_eq!((event_reads(&rig), rig.result().gaps), (0, vec![]));
}

#[test]
fn a_pod_that_waits_for_long_is_asked_about_less_and_less() {
    let mut rig = Rig::watching([starting("web", 9000), report(json!({}), &[])]);
    rig.stays_quiet(1200);
    assert!((6..12).contains(&event_reads(&rig)), "{}", event_reads(&rig));
}

#[test]
fn a_failed_sandbox_ends_only_when_there_is_one() {
    let mut rig = failing(Mode::Watch);
    let finding = rig.finds(MissingMapping);
    assert_eq!(finding.confidence, Confidence::Confirmed);
    rig.restart();
    rig.run_checking(MOMENT, |rig| _ = rig.still(&finding));
    rig.server.pod_events.clear();
    for error in [Some("forbidden".to_owned()), None] {
        rig.server.events_error = error;
        rig.run_checking(250, |rig| _ = rig.still(&finding));
        assert_eq!(rig.still(&finding).not_seen.unwrap().gap.source, "events");
    }
    rig.put(web_report(json!({}), &[]));
    rig.run(MOMENT);
    assert_eq!((rig.kinds(), rig.result().resolved.len(), rig.result().gaps), (vec![], 1, vec![]));
}

#[test]
fn a_command_waits_for_the_events_even_if_it_may_not_scan() {
    for can_scan in [true, false] {
        let mut rig = failing(Mode::Command);
        rig.settings.can_scan = can_scan;
        rig.restart();
        rig.settle();
        assert_eq!(rig.kinds(), [MissingMapping]);
    }
}

#[test]
fn an_undeclared_port_stays_suspected_across_a_restart_and_outlasts_its_clue() {
    let scan = |listeners| report(json!({"sandboxes": [sandbox("new")], "listeners": listeners}), &[]);
    let pod = crashing("new", "listen tcp :9100: bind: address already in use");
    let mut rig = Rig::watching([pod, scan(json!([listener("nginx", 9100)]))]);
    let finding = rig.finds(PortSquatted);
    rig.put(crashing("new", ""));
    rig.restart();
    rig.run_checking(MOMENT, |rig| assert_eq!(rig.still(&finding).confidence, Confidence::Suspected));
    assert_eq!((finding.confidence, rig.still(&finding).not_seen.is_some()), (Confidence::Suspected, true));
    rig.put(scan(json!([])));
    rig.run(MOMENT);
    assert_eq!(rig.kinds(), []);
}
