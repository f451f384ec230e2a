//! A hostNetwork pod that crash-loops beside the holder of a port that it does not declare.

use portdrift_model::{Kind::*, Severity};
use serde_json::{Value, json};

use crate::world::*;

fn world(pod: Value, holder: Value, more: impl IntoIterator<Item = Value>) -> World {
    let scan = json!({"sandboxes": [sandbox("new"), sandbox("old")], "listeners": [holder]});
    let old = undeclared("old").with(json!({"metadata": {"labels": {"app": "old"}}}));
    World::of([pod, old, report(scan, &[])].into_iter().chain(more))
}

fn squats(world: &World) -> bool {
    let alarms: Vec<_> = world.findings_at(NOW).into_iter().filter(|it| it.severity > Severity::Info).collect();
    assert!(alarms.len() <= 1 && alarms.iter().all(|it| it.kind == PortSquatted), "{alarms:#?}");
    !alarms.is_empty()
}

fn beside_nginx(pod: Value) -> World {
    world(pod, listener("nginx", 9100), [])
}

fn probed(probe: Value) -> Value {
    crashing("new", "").with(json!({"spec": {"containers": [{"name": "app", "livenessProbe": probe}]}}))
}

/// A ready pod of the DaemonSet on n2, where `socket` is open.
fn sibling(socket: Value) -> [Value; 3] {
    let on_n2 = json!({"spec": {"nodeName": "n2"}, "status": {"podIP": "10.0.0.2"}});
    let scan = report(json!({"sandboxes": [sandbox("far")], "listeners": [socket]}), &[]);
    [node("n2"), undeclared("far").with(on_n2).with(of_set("a")), scan.with(json!({"metadata": {"name": "n2"}}))]
}

fn of_set(revision: &str) -> Value {
    owned_by("DaemonSet", "exporter", revision)
}

#[test]
fn with_nothing_that_shows_the_port_it_is_quiet() {
    let world = beside_nginx(crashing("new", "no such file"));
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec![]));
}

#[test]
fn a_probe_shows_the_port() {
    for sort in ["httpGet", "tcpSocket", "grpc"] {
        let finding = beside_nginx(probed(json!({sort: {"port": 9100}}))).only(PortSquatted);
        assert_eq!(
            finding.summary,
            "shop/new crash-loops, probably because it cannot bind 9100/TCP: nginx (pid 7) holds it"
        );
    }
    for target in [json!({"port": 9101}), json!({"port": "metrics"}), json!({"port": 9100, "host": "10.9.9.9"})] {
        assert!(!squats(&beside_nginx(probed(json!({"httpGet": target})))));
    }
    let on_loopback = listener("nginx", 9100).with(json!({"address": "127.0.0.1"}));
    assert!(!squats(&world(probed(json!({"httpGet": {"port": 9100}})), on_loopback, [])));
}

#[test]
fn a_probe_of_another_program_shows_nothing() {
    let pod = probed(json!({"httpGet": {"port": 9100}})).with(of_set("a"));
    assert!(!squats(&world(pod, listener("nginx", 9100), sibling(listener("nginx", 9100)))));
}

#[test]
fn a_termination_message_shows_the_port_only_where_it_says_that_it_is_taken() {
    for message in [
        "listen tcp :9100: bind: address already in use",
        r#"{"pid":22,"msg":"listen tcp 0.0.0.0:9100: bind: address already in use"}"#,
        "nginx: [emerg] bind() to [::]:9100 failed (98: Address in use)",
        "Error: listen EADDRINUSE: address already in use :::9100",
        "Web server failed to start. Port 9100 was already in use.",
        "error while attempting to bind on address ('0.0.0.0', 9100): address already in use",
        "Listening on 0.0.0.0:9100\nOSError: [Errno 98] Address already in use",
    ] {
        assert!(squats(&beside_nginx(crashing("new", message))), "{message}");
    }
    for message in [
        "dial tcp 127.0.0.1:9100: connect: connection refused",
        "listen udp :9100: bind: address already in use",
        "listen tcp :9100: bind: permission denied",
        r#"{"pid":9100,"at":"main.go:9100","time":"10:9100","msg":"listen tcp :80: bind: address already in use"}"#,
        "Listening on 0.0.0.0:9100\npanic: no configuration",
    ] {
        assert!(!squats(&beside_nginx(crashing("new", message))), "{message}");
    }
}

#[test]
fn only_a_loop_counts_and_it_lasts_through_a_short_run() {
    let with = |status: Value| {
        let mut pod = crashing("new", "listen tcp :9100: bind: address already in use");
        let container = &mut pod["status"]["containerStatuses"][0];
        *container = container.take().with(status);
        squats(&beside_nginx(pod))
    };
    let running = |since| json!({"state": {"waiting": null, "running": {"startedAt": at(since)}}});
    assert!(with(running(NOW - 2)));
    assert!(!with(running(NOW - 60)));
    assert!(!with(running(NOW - 2).with(json!({"restartCount": 1}))));
    assert!(!with(json!({"state": {"waiting": {"reason": "ImagePullBackOff"}}})));
    assert!(!with(json!({"lastState": {"terminated": {"reason": "OOMKilled"}}})));
}

#[test]
fn its_own_old_pod_shows_the_port_and_must_stop_first() {
    let beside = |old: Value, port| world(crashing("new", "").with(of_set("b")), pod_listener("old", port), [old]);
    let old = || undeclared("old").with(of_set("a"));
    let finding = beside(old(), 9100).findings_at(NOW).remove(0);
    assert_eq!(finding.kind, PortSquatted);
    assert!(finding.remedy.contains("patch daemonset exporter") && finding.remedy.contains("containerPort: 9100"));
    assert!(!squats(&beside(old(), 40000)), "the kernel picked that port");
    assert!(!squats(&beside(old().with(json!({"metadata": {"deletionTimestamp": at(NOW + 20)}})), 9100)));
    assert!(!squats(&beside(undeclared("old"), 9100)), "it is of another workload");
}

#[test]
fn a_sibling_shows_the_port_at_its_address() {
    let with = |theirs: &str, holders: &str| {
        let holder = listener("nginx", 9100).with(json!({"address": holders}));
        world(
            crashing("new", "").with(of_set("a")),
            holder,
            sibling(pod_listener("far", 9100).with(json!({"address": theirs}))),
        )
    };
    assert!(squats(&with("0.0.0.0", "127.0.0.1")) && squats(&with("10.0.0.2", "10.0.0.1")));
    assert!(!squats(&with("169.254.20.10", "127.0.0.53")) && !squats(&with("10.0.0.2", "127.0.0.1")));

    let mut world = with("0.0.0.0", "0.0.0.0");
    let [_, far, _] = sibling(json!({}));
    world.apply(NOW, far.with(readiness("False", NOW)));
    assert!(!squats(&world));
}

#[test]
fn a_holder_that_is_not_known_is_a_gap() {
    let world = world(probed(json!({"grpc": {"port": 9100}})), listener("", 9100).with(json!({"process": null})), []);
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec!["owners".to_owned()]));
}
