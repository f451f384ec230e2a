use portdrift_audit::probe::{Ghost, ProbeResult};
use portdrift_model::{Confidence, Kind::*, PodRef, Port, why::Verdict};
use serde_json::{Value, json};

use crate::world::*;

fn wants_port(nodes: usize) -> Value {
    refused("new", 9000, &format!("0/{nodes} nodes are available: {nodes} {NO_PORTS}."))
}

fn probed(mut world: World, ghosts: Vec<Ghost>) -> World {
    let pod = world.cluster.pod(&PodRef { namespace: "shop".into(), name: "new".into() }, None).unwrap();
    world.probes.insert((*pod.workload).clone(), ProbeResult { at: at(NOW), probes: 3, ghosts });
    world
}

#[test]
fn a_refusal_over_a_free_port_is_suspected_with_the_free_nodes() {
    let finding = World::of([node("n2"), pod("other", 9000), wants_port(2)]).only(SchedulerStalePorts);
    assert_eq!((finding.confidence, finding.node.as_deref()), (Confidence::Suspected, Some("n2")));
}

#[test]
fn a_probe_confirms_or_withdraws() {
    let ghost = Ghost::Port { node: "n1".into(), port: Port::tcp(9000) };
    assert_eq!(
        probed(World::of([wants_port(1)]), vec![ghost]).only(SchedulerStalePorts).confidence,
        Confidence::Confirmed
    );
    assert_eq!(probed(World::of([wants_port(1)]), vec![]).kinds(), []);
}

#[test]
fn the_schedulers_conflict_rule_compares_addresses_as_text() {
    let on = |address: &str| json!({"spec": {"containers": [{"ports": [{"containerPort": 80, "hostPort": 9000, "hostIP": address}]}]}});
    let kind = |held, wanted| World::of([pod("other", 0).with(on(held)), wants_port(1).with(on(wanted))]).kinds();
    assert_eq!([kind("", "fd00::1"), kind("0.0.0.0", "::"), kind("10.0.0.1", "10.0.0.1")], [[PortsExhausted]; 3]);
    assert_eq!([kind("::", "fd00::1"), kind("10.0.0.1", "10.0.0.2")], [[SchedulerStalePorts]; 2]);
}

#[test]
fn a_finished_pod_holds_nothing_and_a_nominated_one_does() {
    World::of([pod("other", 9000).with(json!({"status": {"phase": "Succeeded"}})), wants_port(1)])
        .only(SchedulerStalePorts);
    let nominated = pod("other", 9000)
        .with(json!({"spec": {"nodeName": ""}, "status": {"phase": "Pending", "nominatedNodeName": "n1"}}));
    World::of([nominated, wants_port(1)]).only(PortsExhausted);
}

#[test]
fn the_scheduler_is_not_accused_without_grounds() {
    let volumes = refused(
        "new",
        9000,
        &format!("0/2 nodes are available: 1 {NO_PORTS}, 1 node(s) had volume node affinity conflict."),
    );
    assert_eq!(World::of([node("n2"), pod("other", 9000), volumes]).kinds(), []);
    assert_eq!(World::of([wants_port(1).with(json!({"spec": {"schedulerName": "volcano"}}))]).kinds(), []);
    assert_eq!(World::of([wants_port(1).with(json!({"metadata": {"creationTimestamp": at(NOW - 5)}}))]).kinds(), []);

    let mut down = World::of([wants_port(1)]);
    down.cluster.scheduler_lease_expiry = Some(at(NOW - 60));
    assert_eq!((down.kinds(), down.gap_sources().contains(&"scheduler".to_owned())), (vec![], true));
}

#[test]
fn a_node_that_changed_after_the_refusal_may_not_have_woken_the_pod() {
    let mut world =
        World::watched_since(50, [node("n1").with(json!({"spec": {"unschedulable": true}})), wants_port(1)]);
    world.apply(NOW - 60, node("n1"));
    assert_eq!(world.kinds(), []);
}

#[test]
fn a_removed_node_is_a_ghost_only_if_the_scheduler_must_have_tried_since() {
    let stale = |removed: i64| {
        let too_big = refused("new", 0, "0/2 nodes are available: 2 Insufficient cpu.");
        let mut world =
            World::watched_since(10, [node("n2"), too_big.with(json!({"spec": {"overhead": {"cpu": "9"}}}))]);
        world.delete(removed, node("n2"));
        [200, 600].map(|second| world.findings_at(second).iter().any(|finding| finding.kind == SchedulerStaleCache))
    };
    assert_eq!((stale(50), stale(150)), ([true, true], [false, true]));
}

#[test]
fn one_look_cannot_tell_a_ghost_node_from_an_old_message() {
    assert_eq!(World::of([pod("other", 9000), wants_port(2)]).kinds(), [PortsExhausted]);
}

#[test]
fn a_ghost_pod_shows_as_resources_that_are_not_taken() {
    let full = || refused("new", 0, "0/1 nodes are available: 1 Too many pods.");
    let small = || node("n1").with(json!({"status": {"allocatable": {"pods": "1"}}}));
    World::of([small(), full()]).only(SchedulerStaleCache);
    assert_eq!(World::of([small(), pod("other", 0), full()]).kinds(), []);
}

fn rollout(max_unavailable: Value, more: Vec<Value>) -> World {
    let strategy = json!({"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": max_unavailable}});
    let deployment = json!({"kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"}, "spec": {"replicas": 1, "strategy": strategy}});
    let pods = [
        pod("old", 9000).with(owned_by("Deployment", "web", "a")),
        wants_port(1).with(owned_by("Deployment", "web", "b")),
    ];
    World::of(pods.into_iter().chain([deployment]).chain(more))
}

#[test]
fn a_rollout_that_must_surge_first_is_deadlocked_once_for_all_replicas() {
    let second = wants_port(1)
        .with(owned_by("Deployment", "web", "b"))
        .with(json!({"metadata": {"name": "new2", "uid": "new2"}}));
    assert!(rollout(json!("25%"), vec![second]).only(RolloutDeadlock).remedy.contains("patch deployment web"));
}

#[test]
fn a_rollout_whose_old_pod_is_leaving_is_quiet_until_its_deadline() {
    let leaving = |deadline| {
        pod("old", 9000)
            .with(owned_by("Deployment", "web", "a"))
            .with(json!({"metadata": {"deletionTimestamp": at(deadline)}}))
    };
    assert_eq!(rollout(json!(1), vec![leaving(NOW + 5)]).kinds(), []);
    assert!(
        rollout(json!(1), vec![leaving(NOW - 60)])
            .only(PortsExhausted)
            .summary
            .contains("Terminating past its deadline")
    );
}

#[test]
fn an_autoscaler_gets_minutes_to_end_the_wait() {
    let world =
        World::of([node("n1").with(json!({"spec": {"providerID": "aws:///i-1"}})), pod("other", 9000), wants_port(1)]);
    assert_eq!((world.findings_at(400).len(), world.findings_at(800).len()), (0, 1));
}

#[test]
fn a_pod_that_waits_for_its_volume_is_no_ghost() {
    let kinds = |port| {
        let binding = json!({"spec": {"nodeName": "", "volumes": [{"persistentVolumeClaim": {}}]}, "status": {"phase": "Pending"}});
        World::of([pod("db", port).with(binding), wants_port(1)]).kinds()
    };
    assert_eq!((kinds(9000), kinds(9001)), (vec![], vec![SchedulerStalePorts]));
}

#[test]
fn a_node_that_joined_during_the_probes_is_no_ghost() {
    let joined = node("n2").with(json!({"metadata": {"creationTimestamp": at(NOW)}}));
    let world = World::of([
        joined,
        pod("a", 9000),
        pod("b", 9000).with(addressed(1)).with(json!({"spec": {"nodeName": "n2"}})),
        wants_port(1),
    ]);
    assert_eq!(probed(world, vec![Ghost::Nodes { count: 1, names: vec![] }]).kinds(), [PortsExhausted]);
}

#[test]
fn a_holder_that_also_takes_the_cpu_exhausts_the_port_and_no_replica_is_scaled_away() {
    let replica =
        |pod: Value| pod.with(owned_by("Deployment", "web", "a")).with(json!({"spec": {"overhead": {"cpu": "1500m"}}}));
    let second = pod("b", 9000).with(addressed(1)).with(json!({"spec": {"nodeName": "n2"}}));
    let world = World::of([node("n2"), replica(pod("a", 9000)), replica(second), replica(wants_port(2))]);
    assert!(world.only(PortsExhausted).remedy.contains("--replicas=2"));
}

fn wants_cpu() -> Value {
    refused("new", 0, "0/1 nodes are available: 1 Insufficient cpu.").with(json!({"spec": {"overhead": {"cpu": "1"}}}))
}

#[test]
fn a_holder_that_has_just_finished_leaves_the_scheduler_time_to_retry() {
    let finished =
        |second| pod("job", 0).with(readiness("False", second)).with(json!({"status": {"phase": "Succeeded"}}));
    let (just_now, long_ago) = (World::of([finished(NOW), wants_cpu()]), World::of([finished(NOW - 60), wants_cpu()]));
    assert_eq!((just_now.kinds(), just_now.why("new").verdict), (vec![], Verdict::MessageOld));
    assert_eq!((long_ago.kinds(), long_ago.why("new").verdict), (vec![SchedulerStaleCache], Verdict::SchedulerWrong));
}

#[test]
fn a_pod_that_waits_for_its_volume_excuses_only_the_resources_that_it_asks_for() {
    let why = |cpu: &str| {
        let binding = json!({"nodeName": "", "volumes": [{"persistentVolumeClaim": {}}], "overhead": {"cpu": cpu}});
        let db = pod("db", 0).with(json!({"spec": binding, "status": {"phase": "Pending"}}));
        probed(World::of([db, wants_cpu()]), vec![Ghost::Pod { node: "n1".into() }]).why("new")
    };
    let (small, large) = (why("100m"), why("1500m"));
    assert!(small.verdict == Verdict::SchedulerWrong && small.probe[0].contains("a pod on n1 that does not exist"));
    assert!(large.verdict == Verdict::NotChecked && large.probe[0].contains("maybe for shop/db"), "{large:?}");
}

#[test]
fn a_label_changes_the_wait_only_of_a_pod_that_names_it() {
    let kinds = |key: &str| {
        let labelled = |labels| node("n1").with(json!({"metadata": {"labels": labels}}));
        let waiting = wants_port(1).with(json!({"spec": {"nodeSelector": {"pool": "edge"}}}));
        let mut world = World::watched_since(50, [labelled(json!({"pool": "edge", key: "old"})), waiting]);
        world.apply(NOW - 60, labelled(json!({"pool": "edge", key: "edge"})));
        world.kinds()
    };
    assert_eq!((kinds("team"), kinds("pool")), (vec![SchedulerStalePorts], vec![]));
}

#[test]
fn min_ready_seconds_delays_a_deadlock_and_does_not_rename_it() {
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    let slow = || json!({"kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"}, "spec": {"minReadySeconds": 60, "strategy": strategy}});
    rollout(json!(0), vec![slow()]).only(RolloutDeadlock);

    let first_new = |second| {
        let placed = pod("first", 9000)
            .with(addressed(1))
            .with(owned_by("Deployment", "web", "b"))
            .with(json!({"spec": {"nodeName": "n2"}}));
        let waiting = wants_port(2).with(owned_by("Deployment", "web", "b"));
        rollout(json!(0), vec![slow(), node("n2"), placed.with(readiness("True", second)), waiting]).kinds()
    };
    assert_eq!((first_new(NOW - 50), first_new(NOW - 100)), (vec![], vec![RolloutDeadlock]));
}

#[test]
fn a_pod_with_a_host_port_that_is_not_judged_is_a_gap() {
    let has_gap = |pods: Vec<Value>| World::of(pods).gap_sources().contains(&"scheduler".to_owned());
    assert!(
        has_gap(vec![refused("new", 9000, "a plugin says no")])
            && !has_gap(vec![refused("new", 0, "a plugin says no")])
    );

    let too_large = |count: u32| {
        let job = |index| {
            let pod = refused(&format!("job{index}"), 9000, "0/1 nodes are available: 1 Insufficient cpu.");
            pod.with(owned_by("Job", "batch", "a")).with(json!({"spec": {"overhead": {"cpu": 3 + index}}}))
        };
        (0..count).map(job).collect()
    };
    assert!(has_gap(too_large(101)) && !has_gap(too_large(100)));
}

#[test]
fn the_pods_of_jobs_take_turns_on_a_host_port() {
    let waits_for =
        |waiting: Value, holder: Value| World::of([pod("old", 9000).with(holder), wants_port(1).with(waiting)]);
    let (job, set) = (|name| owned_by("Job", name, "1"), || owned_by("ReplicationController", "web", "1"));
    assert_eq!(waits_for(job("backup"), job("backup")).kinds(), []);
    assert_eq!(waits_for(job("backup-2"), job("backup-1")).kinds(), []);
    waits_for(job("backup"), set()).only(PortsExhausted);
    waits_for(job("backup"), job("backup").with(json!({"metadata": {"deletionTimestamp": at(0)}})))
        .only(PortsExhausted);
    assert!(waits_for(set(), set()).only(PortsExhausted).remedy.ends_with("or run fewer replicas."));
}
