//! The history says when it was blind, and one busy node does not cost the others their entries.

use std::collections::BTreeSet;

use portdrift_audit::{
    AuditResult,
    engine::Mode,
    history::{HistoryQuery, Record, Recorder, Side, Since, diff},
};
use portdrift_cluster::{Cluster, Unread, object::ObjectKind};
use portdrift_model::{
    Finding, Victim,
    history::{HeldPort, History},
    upgrade,
};
use serde_json::{Value, json};

use crate::rig::*;

/// A cache and the recorder that follows it, a second at a time.
struct Watch {
    cluster: Cluster,
    recorder: Recorder,
    second: i64,
}

impl Watch {
    /// It has watched n1 and n2 for 100 seconds.
    fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut watch = Self { cluster: Cluster::new(at(NOW)), recorder: Recorder::new(at(NOW)), second: NOW };
        let nodes = [node("n1"), node("n2"), listening("n1", []), listening("n2", [])];
        nodes.into_iter().chain(objects).for_each(|object| watch.put(object));
        watch.run(100);
        watch
    }

    fn put(&mut self, object: Value) {
        self.cluster.apply(parse(object), at(self.second));
    }

    fn run(&mut self, seconds: i64) {
        for _ in 0..seconds {
            let changed = self.cluster.take_changed_nodes();
            self.recorder.observe(&self.cluster, &changed, at(self.second));
            self.second += 1;
        }
    }

    fn saved(&self) -> Record {
        serde_json::from_value(json!(self.recorder.to_save())).unwrap()
    }

    /// A new controller starts from `saved`.
    fn restart(&mut self, saved: Record) {
        self.recorder = Recorder::new(at(self.second));
        self.recorder.adopt(saved, at(self.second));
    }

    fn end(&mut self, findings: &[Finding]) {
        self.recorder.note_resolved(findings, at(self.second));
    }

    fn history(&self, nodes: &[&str]) -> History {
        let query = HistoryQuery { nodes: nodes.iter().map(ToString::to_string).collect(), ..Default::default() };
        self.recorder.record().document(&query, at(self.second))
    }

    #[track_caller]
    fn only_holder(&self, port: u16) -> HeldPort {
        let mut holders = self.history(&[]).holders;
        holders.retain(|held| held.port.number == port);
        assert_eq!(holders.len(), 1, "{holders:#?}");
        holders.remove(0)
    }

    fn blind_times(&self, nodes: &[&str]) -> Value {
        self.history(nodes).blind_times.iter().map(|time| json!([time.node, time.since, time.until])).collect()
    }
}

fn listening(node: &str, ports: impl IntoIterator<Item = u16>) -> Value {
    let listeners: Vec<_> = ports.into_iter().map(|port| listener("nginx", port)).collect();
    report(json!({"listeners": listeners}), &[]).with(json!({"metadata": {"name": node}}))
}

fn ended_finding(id: usize, node: &str, since: i64, end: i64) -> Finding {
    let mut record = json!({"findings": [{"id": id.to_string(), "group": "", "kind": "LeakedMapping", "severity": "critical",
        "confidence": "confirmed", "node": node, "since": at(since), "resolvedAt": at(end), "summary": "",
        "evidence": [], "remedy": ""}]});
    upgrade::history(&mut record);
    serde_json::from_value(record["findings"][0].take()).unwrap()
}

#[test]
fn what_is_watched_has_exact_times_and_no_blind_time() {
    let mut watch = Watch::of([]);
    watch.put(listening("n1", [80]));
    watch.run(10);
    watch.put(listening("n1", []));
    watch.run(1);
    let held = watch.only_holder(80);
    assert_eq!((held.since, held.until), (at(NOW + 100), Some(at(NOW + 110))));
    assert_eq!((held.held_before, held.last_absent, held.last_seen), (false, None, None));
    assert_eq!(watch.blind_times(&[]), json!([]));
}

#[test]
fn a_controller_that_is_down_or_paused_leaves_a_blind_time_and_no_exact_time() {
    for is_restarted in [true, false] {
        let mut watch = Watch::of([listening("n1", [80])]);
        let (saved, last_look) = (watch.saved(), at(NOW + 99));
        watch.second += 70;
        watch.put(listening("n1", [81]));
        if is_restarted {
            watch.restart(saved);
        }
        watch.run(10);
        watch.end(&[ended_finding(1, "n1", NOW, NOW + 176), ended_finding(2, "n1", NOW + 170, NOW + 300)]);

        assert_eq!(watch.blind_times(&["n2"]), json!([[null, last_look, at(NOW + 170)]]));
        let (gone, new) = (watch.only_holder(80), watch.only_holder(81));
        assert_eq!((gone.last_seen, gone.until), (Some(last_look), Some(at(NOW + 170))));
        assert_eq!((new.held_before, new.last_absent, new.since), (true, Some(last_look), at(NOW + 170)));
        let bounds: Vec<_> = watch.history(&[]).findings.iter().map(|it| (it.last_absent, it.last_seen)).collect();
        assert_eq!(bounds, [(Some(last_look), None), (None, Some(last_look))]);

        watch.run(60);
        watch.put(listening("n1", []));
        watch.run(1);
        assert_eq!(watch.only_holder(81).last_seen, None, "a later time is exact again");
    }
}

#[test]
fn a_replica_that_joins_a_live_leader_adds_no_blind_time() {
    let mut watch = Watch::of([]);
    let early = watch.saved();
    watch.run(20);
    let late = watch.saved();
    watch.second -= 10;
    watch.restart(early);
    watch.run(10);
    assert_eq!(watch.history(&[]).total_blind_times, 1);
    watch.recorder.adopt(late, at(watch.second));
    assert_eq!(watch.blind_times(&[]), json!([]));
}

#[test]
fn a_cache_that_stands_still_is_a_blind_time_that_outlives_a_restart() {
    let breaks: [fn(&mut Cluster); 3] = [
        |cluster| cluster.outage = Some("no answer".into()),
        |cluster| cluster.set_unread(ObjectKind::Pod, Some(Unread::Stale("no answer".into()))),
        |cluster| cluster.set_unread(ObjectKind::PortReport, Some(Unread::Stale("no answer".into()))),
    ];
    for break_cache in breaks {
        let mut watch = Watch::of([listening("n1", [80])]);
        break_cache(&mut watch.cluster);
        watch.run(30);
        assert_eq!(watch.blind_times(&["n1"]), json!([[null, at(NOW + 40), null]]));
        assert_eq!(watch.history(&[]).unread_nodes, ["n1", "n2"]);
        assert_eq!((watch.only_holder(80).last_seen, watch.only_holder(80).until), (Some(at(NOW + 40)), None));

        watch.restart(watch.saved());
        (watch.cluster.outage, watch.cluster.unread) = Default::default();
        watch.run(20);
        // The agent reconnects a little later.
        watch.put(listening("n1", [80, 81]));
        watch.run(1);
        assert_eq!(watch.blind_times(&[]), json!([[null, at(NOW + 40), at(NOW + 130)]]));
        assert_eq!((watch.only_holder(80).last_seen, watch.only_holder(81).last_absent), (None, Some(at(NOW + 40))));
    }
}

/// On n1, only a sandbox holds 9100. The pod web has a rule for 9000, and a sandbox with no pod listens on 9200.
#[test]
fn a_frozen_agent_is_blind_since_its_last_report_and_not_since_it_was_last_asked() {
    let mut watch = Watch::of([]);
    watch.put(listening("n1", []).with(json!({"metadata": {"generation": 2}})));
    watch.run(120);
    assert_eq!(watch.blind_times(&["n1"]), json!([["n1", at(NOW), null]]));
}

fn with_sandboxes(is_runtime_read: bool) -> Value {
    let asking = sandbox("orphan").with(json!({"ports": [{"port": tcp(9100), "containerPort": 80}]}));
    let scan = json!({"mappings": [rule("web", 9000, "10.1.0.5", 0)], "listeners": [pod_listener("orphan", 9200)]});
    match is_runtime_read {
        true => report(scan.with(json!({"sandboxes": [sandbox("web"), asking]})), &[]),
        false => report(scan, &["runtime"]),
    }
}

#[test]
fn a_frozen_runtime_ends_no_holder_and_invents_none() {
    let mut watch = Watch::of([pod("web", 9000), with_sandboxes(true)]);
    let holders = |watch: &Watch| [9000, 9100, 9200].map(|port| watch.only_holder(port));
    let before = holders(&watch);
    watch.put(with_sandboxes(false));
    watch.run(5);
    watch.cluster.delete(parse(pod("web", 9000)), at(watch.second));
    watch.run(200);
    assert_eq!(holders(&watch), before.clone().map(|held| HeldPort { last_seen: Some(at(NOW + 85)), ..held }));
    assert_eq!(watch.blind_times(&["n1"]), json!([["n1", at(NOW + 85), null]]));
    assert_eq!(watch.blind_times(&["n2"]), json!([]));

    watch.put(with_sandboxes(true));
    watch.run(1);
    assert_eq!([9100, 9200].map(|port| watch.only_holder(port)), before[1..]);
    assert_eq!(watch.blind_times(&[]), json!([["n1", at(NOW + 85), at(NOW + 305)]]));
}

#[test]
fn a_pod_on_a_node_that_is_never_read_ends_with_its_object() {
    let on_n3 = pod("web", 9000).with(json!({"spec": {"nodeName": "n3"}}));
    let mut watch = Watch::of([node("n3"), on_n3.clone()]);
    watch.cluster.delete(parse(on_n3), at(watch.second));
    watch.run(1);
    assert_eq!(watch.only_holder(9000).until, Some(at(NOW + 100)));
}

#[test]
fn diff_calls_no_port_gone_or_new_that_a_frozen_runtime_hides() {
    let whole = Watch::of([pod("web", 9000), with_sandboxes(true)]).cluster;
    let (frozen, emptied) = (Watch::of([with_sandboxes(false)]).cluster, Watch::of([]).cluster);
    let audit = AuditResult::default();
    let side = |cluster| Side { cluster, audit: &audit, baseline: None, at: at(NOW + 100) };
    let changed_ports = |before, after| -> Vec<_> {
        diff(side(before), side(after), None).holders.iter().map(|change| change.port.number).collect()
    };
    assert_eq!(changed_ports(&whole, &emptied), [9000, 9200]);
    assert_eq!(changed_ports(&whole, &frozen), [0; 0]);
    assert_eq!(changed_ports(&frozen, &whole), [9000], "the API server shows that the pod is new");
    assert!(diff(side(&whole), side(&frozen), None).not_compared.iter().any(|reason| reason.contains("n1")));
}

#[test]
fn a_busy_node_does_not_push_the_others_out() {
    let mut watch = Watch::of([listening("n1", 1..=40)]);
    watch.put(listening("n1", []));
    watch.run(1);
    watch.end(&(0..40).map(|id| ended_finding(id, "n1", NOW, NOW + 100)).collect::<Vec<_>>());
    let quiet = watch.history(&["n1"]);
    assert_eq!((quiet.total_holders, quiet.total_findings), (40, 40));

    for round in 0..30 {
        watch.put(listening("n2", (0..200).map(|number| 2000 + round * 200 + number)));
        watch.run(1);
        let first = 100 + usize::from(round) * 20;
        watch.end(&(first..first + 20).map(|id| ended_finding(id, "n2", NOW, watch.second)).collect::<Vec<_>>());
    }
    watch.restart(watch.saved());
    let (after, busy) = (watch.history(&["n1"]), watch.history(&["n2"]));
    assert_eq!((after.holders, after.findings, after.recorded_since), (quiet.holders, quiet.findings, at(NOW)));
    assert_eq!((busy.total_holders, busy.total_findings), (4960 + 200, 460));
    assert!(busy.recorded_since > at(NOW + 100) && busy.trimmed_nodes == ["n2"] && after.trimmed_nodes.is_empty());
}

#[test]
fn findings_that_end_together_are_all_kept_up_to_the_limit() {
    for (count, kept) in [(449, 449), (520, 500)] {
        let ports: Vec<_> = (1..=count).map(|port| json!({"containerPort": 80, "hostPort": port})).collect();
        let web = pod("web", 0).with(json!({"spec": {"containers": [{"ports": ports}]}}));
        let mut rig = Rig::new(settings(Mode::Watch, 0), [web, without_its_rule()]);
        rig.run(MOMENT);
        let ids: BTreeSet<_> = rig.findings().into_iter().map(|finding| finding.id).collect();
        assert_eq!(ids.len(), count);

        let mut recorder = Recorder::new(at(rig.second));
        rig.put(pod("web", 0));
        for _ in 0..MOMENT {
            rig.step();
            recorder.note_resolved(&rig.result().resolved, at(rig.second));
        }
        assert_eq!(rig.findings().first(), None);
        let history = recorder.record().document(&HistoryQuery::default(), at(rig.second));
        assert_eq!(history.findings.iter().filter(|it| ids.contains(&it.finding.id)).count(), kept);
        assert_eq!(history.trimmed_nodes.is_empty(), kept == count);
    }
}

#[test]
fn an_ended_finding_is_found_by_any_victim() {
    let (mut watch, mut finding) = (Watch::of([]), ended_finding(1, "n1", NOW, NOW + 90));
    let second = json!({"node": "n3", "port": tcp(8002), "pod": {"namespace": "pay", "name": "billing"}, "severity": "critical"});
    finding.affects = [finding.first_victim(), serde_json::from_value::<Victim>(second).unwrap()].into();
    watch.end(&[finding]);
    let found = |query: HistoryQuery| watch.recorder.record().document(&query, at(watch.second)).total_findings;
    let by_namespace = |name: &str| found(HistoryQuery { namespaces: vec![name.into()], ..Default::default() });
    let by_port = |port: &str| found(HistoryQuery { ports: vec![port.parse().unwrap()], ..Default::default() });
    assert_eq!(["n1", "n2", "n3"].map(|node| watch.history(&[node]).total_findings), [1, 0, 1]);
    assert_eq!((["pay", "shop"].map(by_namespace), ["8002", "8003"].map(by_port)), ([1, 0], [1, 0]));
    assert!(watch.history(&["n3"]).unknown_nodes.is_empty());
}

#[test]
fn a_node_that_an_old_history_calls_unread_is_blind_since_its_holders_were_last_seen() {
    let held = json!({"port": tcp(80), "addresses": [], "declared": false, "since": at(10), "lastSeen": at(50),
        "holder": {"kind": "process", "name": "nginx", "workload": ""}});
    let mut old = json!({"began": at(0), "droppedUntil": at(0), "savedAt": at(90), "open": {"n1": [held], "n2": []},
        "unreadNodes": ["n1", "n2"], "unsavedNodes": [], "ended": [], "findings": []});
    upgrade::history(&mut old);
    let history = serde_json::from_value::<Record>(old).unwrap().document(&HistoryQuery::default(), at(100));
    assert_eq!(history.unread_nodes, ["n1", "n2"]);
    assert_eq!(history.blind_times.iter().map(|time| time.since).collect::<Vec<_>>(), [at(50), at(90)]);
}

fn periods(watch: &Watch, port: u16) -> Vec<(String, i64, Option<i64>)> {
    let second = |time: jiff::Timestamp| time.as_second() - at(NOW).as_second();
    let holders = watch.history(&[]).holders.into_iter().filter(|held| held.port.number == port);
    let mut periods: Vec<_> =
        holders.map(|held| (held.holder.name, second(held.since), held.until.map(second))).collect();
    periods.sort_by_key(|(_, since, _)| *since);
    periods
}

fn database(uid: &str, created: i64) -> Value {
    let metadata = json!({"metadata": {"uid": uid, "creationTimestamp": at(NOW + created)}});
    pod("db-0", 5432).with(owned_by("StatefulSet", "db", "a")).with(metadata)
}

#[test]
fn a_stateful_sets_pod_that_is_made_again_is_a_new_holder() {
    let mut watch = Watch::of([database("first", 0)]);
    watch.cluster.delete(parse(database("first", 0)), at(watch.second));
    watch.put(database("second", 100));
    watch.run(10);
    let expected = [("shop/db-0".to_owned(), 0, Some(100)), ("shop/db-0".to_owned(), 100, None)];
    assert_eq!(periods(&watch, 5432), expected);

    watch.recorder.adopt(watch.saved(), at(watch.second));
    watch.run(100);
    assert_eq!(periods(&watch, 5432), expected, "a replica that merges the saved record has the same two");
}

#[test]
fn a_sandbox_that_outlives_its_pod_for_a_moment_gets_no_entry_of_its_own() {
    let asking = sandbox("db-0").with(json!({"uid": "first", "ports": [{"port": tcp(5432), "containerPort": 80}]}));
    let sudden = database("first", 0).with(json!({"spec": {"terminationGracePeriodSeconds": 0}}));
    for (seconds, entries) in [(5, 1), (120, 2)] {
        let mut watch = Watch::of([sudden.clone(), report(json!({"sandboxes": [asking]}), &[])]);
        let deadline = json!({"metadata": {"deletionTimestamp": at(watch.second - 1)}});
        watch.cluster.delete(parse(sudden.clone().with(deadline)), at(watch.second));
        watch.run(seconds);
        watch.put(report(json!({}), &[]));
        watch.run(1);
        assert_eq!(periods(&watch, 5432).len(), entries, "after {seconds} s");
    }
}

#[test]
fn a_pod_that_is_made_again_while_no_controller_runs_is_a_new_holder() {
    for looks_first in [false, true] {
        let mut watch = Watch::of([database("first", 0)]);
        let saved = watch.saved();
        watch.second += 70;
        watch.cluster.delete(parse(database("first", 0)), at(watch.second));
        watch.put(database("second", 150));
        watch.recorder = Recorder::new(at(watch.second));
        watch.run(looks_first.into());
        watch.recorder.adopt(saved, at(watch.second));
        watch.run(10);
        assert_eq!(
            periods(&watch, 5432),
            [("shop/db-0".to_owned(), 0, Some(150)), ("shop/db-0".to_owned(), 150, None)]
        );
    }
}

#[test]
fn a_pod_that_cannot_bind_is_no_holder_until_the_port_is_released() {
    let with_socket = |socket| report(json!({"listeners": [socket], "sandboxes": [sandbox("metrics")]}), &[]);
    let mut watch = Watch::of([host_pod("metrics", 9100), with_socket(listener("nginx", 9100))]);
    assert_eq!(periods(&watch, 9100), [("nginx".to_owned(), 0, None)]);

    watch.put(with_socket(pod_listener("metrics", 9100)));
    watch.run(10);
    assert_eq!(periods(&watch, 9100), [("nginx".to_owned(), 0, Some(100)), ("shop/metrics".to_owned(), 100, None)]);
}

#[test]
fn a_pod_that_cannot_bind_is_no_holder_though_the_report_shows_the_other_socket_late() {
    let mut watch = Watch::of([]);
    watch.put(host_pod("metrics", 9100).with(json!({"metadata": {"creationTimestamp": at(NOW + 100)}})));
    watch.run(5);
    watch.put(report(json!({"listeners": [listener("nginx", 9100)], "sandboxes": [sandbox("metrics")]}), &[]));
    watch.run(200);
    assert_eq!(periods(&watch, 9100), [("nginx".to_owned(), 105, None)]);
}

#[test]
fn since_takes_a_time_as_the_page_shows_it() {
    for text in ["2027-01-31 03:00:00 UTC", "2027-01-31 03:00 utc", "2027-01-31T03:00:00Z"] {
        let Ok(Since::Time(time)) = text.parse() else { panic!("{text}") };
        assert_eq!(time.to_string(), "2027-01-31T03:00:00Z");
    }
}

#[test]
fn a_random_port_on_loopback_is_left_out_of_the_history_and_of_a_diff() {
    let on = |address: &str, port| listener("containerd", port).with(json!({"address": address}));
    let later =
        report(json!({"listeners": [on("127.0.0.1", 9090), on("0.0.0.0", 40_000), on("127.0.0.1", 41_234)]}), &[]);
    let (before, mut after) = (Watch::of([]), Watch::of([]));
    after.put(later);
    after.run(10);
    let mut recorded: Vec<_> = after.history(&[]).holders.iter().map(|held| held.port.number).collect();
    recorded.sort_unstable();
    let audit = AuditResult::default();
    let side = |cluster| Side { cluster, audit: &audit, baseline: None, at: at(NOW + 110) };
    let changes = diff(side(&before.cluster), side(&after.cluster), None).holders;
    assert_eq!(recorded, [9090, 40_000]);
    assert_eq!(changes.iter().map(|change| change.port.number).collect::<Vec<_>>(), recorded);
}
