//! `why` for a pod that has a node and does not run.

use portdrift_audit::why::{PodQuery, pod_symptom_query, waiting_pods};
use portdrift_cluster::{Unread, object::ObjectKind};
use portdrift_model::{PodRef, Port};
use serde_json::{Value, json};

use crate::world::*;

const NO_ADDRESS: &str = "failed to allocate for range 0: no IP addresses available in range set: 10.1.0.1-10.1.0.254";

fn with_events(mut world: World, events: &[Value]) -> World {
    events.iter().for_each(|event| world.symptoms.events.add(&serde_json::from_value(event.clone()).unwrap()));
    world
}

fn waiting(name: &str, reason: &str, message: &str) -> Value {
    let status = json!({"name": "app", "state": {"waiting": {"reason": reason, "message": message}}});
    starting(name, 0).with(json!({"status": {"containerStatuses": [status]}}))
}

fn creating(name: &str) -> Value {
    waiting(name, "ContainerCreating", "")
}

fn progress(pod: &str, reason: &str, second: i64) -> Value {
    event(pod, reason, "", second).with(json!({"type": "Normal"}))
}

fn text(world: &World, name: &str) -> String {
    let why = world.why(name);
    [vec![why.conclusion], why.advice, why.kubelet, why.events].concat().join("\n")
}

fn causes(world: &World) -> Vec<(String, usize)> {
    let answer = waiting_pods(world.inputs(&world.look_at(NOW)), &PodQuery::default());
    answer.causes.into_iter().map(|cause| (cause.cause, cause.count)).collect()
}

#[test]
fn the_error_of_a_failing_sandbox_is_quoted_once() {
    let failures =
        [sandbox_failure("web", "bridge", "an old error", 5), sandbox_failure("web", "bridge", NO_ADDRESS, NOW - 9)];
    let world = with_events(World::of([creating("web")]), &failures);
    assert!(world.why("web").conclusion.contains(NO_ADDRESS));
    let text = text(&world, "web");
    assert_eq!((text.matches("no IP addresses").count(), text.contains("old error")), (1, false), "{text}");
}

#[test]
fn a_failure_that_is_over_is_not_the_cause() {
    let mount = event("web", "FailedMount", r#"MountVolume.SetUp failed: configmap "settings" not found"#, NOW - 90);
    let sandbox = sandbox_failure("web", "bridge", NO_ADDRESS, NOW - 60);
    let said = |events: &[Value]| text(&with_events(World::of([creating("web")]), events), "web");
    assert!(said(std::slice::from_ref(&mount)).contains("Create that ConfigMap"));
    assert!(!said(&[sandbox.clone(), mount]).contains("settings"));
    let pulling = said(&[progress("web", "Pulling", NOW - 60), sandbox]);
    assert!(pulling.contains("still pulling") && !pulling.contains("sandbox"), "{pulling}");
}

#[test]
fn the_events_of_an_earlier_pod_with_the_same_name_are_left_out() {
    let old = sandbox_failure("web", "bridge", NO_ADDRESS, NOW - 9).with(json!({"involvedObject": {"uid": "earlier"}}));
    assert!(!text(&with_events(World::of([creating("web")]), &[old]), "web").contains("sandbox"));
}

#[test]
fn a_mount_timeout_does_not_hide_the_volumes_own_error() {
    let exact = event("web", "FailedAttachVolume", "Multi-Attach error for volume \"data\"", NOW - 200);
    let timeout = event("web", "FailedMount", "Unable to attach or mount volumes: timed out", NOW - 9);
    assert!(
        with_events(World::of([creating("web")]), &[exact, timeout]).why("web").conclusion.contains("Multi-Attach")
    );
}

#[test]
fn with_no_known_cause_it_quotes_kubernetes_and_does_not_guess() {
    let world = with_events(World::of([creating("web")]), &[event("web", "SomethingNew", "the moon is full", NOW - 9)]);
    let why = world.why("web");
    assert!(why.conclusion.ends_with("has not started after 60 minutes: the kubelet says ContainerCreating."));
    assert_eq!(why.events, ["SomethingNew, 9 seconds ago: the moon is full"]);
    assert!(!text(&world, "web").contains("ConfigMap"));

    let mut unread = World::of([creating("web")]);
    unread.symptoms.unread_events = Some("they are forbidden".into());
    assert!(!text(&unread, "web").contains("No Event"));
    assert_eq!(unread.why("web").not_checked, ["its Events: they are forbidden"]);
}

#[test]
fn a_sidecars_startup_probe_that_fails_is_the_cause() {
    let failure = event("web", "Unhealthy", "Startup probe failed: connection refused", NOW - 9);
    let said = text(&with_events(World::of([waiting("web", "PodInitializing", "")]), &[failure]), "web");
    assert!(said.contains("the startup probe of a sidecar fails") && !said.contains("No Event"), "{said}");
}

#[test]
fn an_image_that_backs_off_has_the_registrys_answer() {
    let events = [
        event("web", "Failed", "Failed to pull image \"shop:2\": not found", NOW - 60),
        event("web", "Failed", "Error: ImagePullBackOff", NOW - 9),
    ];
    let world = with_events(World::of([waiting("web", "ImagePullBackOff", "Back-off pulling image")]), &events);
    assert!(world.why("web").conclusion.ends_with("\"shop:2\": not found."));
}

#[test]
fn pods_are_grouped_by_their_error_whatever_its_ids_and_addresses() {
    let events = [
        sandbox_failure("a", "bridge", NO_ADDRESS, NOW - 9),
        sandbox_failure("b", "bridge", &NO_ADDRESS.replace("10.1.", "10.2."), NOW - 9),
        sandbox_failure("c", "bridge", "the bridge has another address", NOW - 9),
    ];
    let causes = causes(&with_events(World::of(["a", "b", "c"].map(creating)), &events));
    assert_eq!(
        causes.iter().map(|(cause, count)| (cause.contains("no IP"), *count)).collect::<Vec<_>>(),
        [(true, 2), (false, 1)]
    );
}

#[test]
fn a_silent_kubelet_comes_before_what_it_last_said() {
    let world = World::of([node("n1").with(readiness("Unknown", 5)), crashing("web", "")]);
    assert!(world.why("web").conclusion.ends_with("its kubelet has stopped posting its status."));
    assert!(!text(&world, "web").contains("exit code"));
}

fn unready(conditions: Value, container: Value) -> Value {
    pod("web", 0).with(json!({"spec": {"containers": [container]}, "status": {"conditions": conditions}}))
}

#[test]
fn only_a_probe_that_the_pod_has_is_blamed() {
    let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": at(NOW - 1)});
    let stale = unready(json!([ready, {"type": "ContainersReady", "status": "True"}]), json!({"name": "app"}));
    let said = text(&World::of([stale]), "web");
    assert!(said.contains("though all its containers are") && !said.contains("which probe"), "{said}");
    assert!(!text(&World::of([unready(json!([ready]), json!({"name": "app"}))]), "web").contains("probe"));

    let probed = || World::of([unready(json!([ready]), json!({"name": "app", "readinessProbe": {"exec": {}}}))]);
    let failure = event("web", "Unhealthy", "Readiness probe failed: statuscode: 503", NOW - 9);
    assert!(with_events(probed(), std::slice::from_ref(&failure)).why("web").conclusion.contains("503"));
    assert!(!text(&with_events(probed(), &[failure, progress("web", "Started", NOW - 2)]), "web").contains("503"));
}

#[test]
fn a_closed_readiness_gate_is_named() {
    let ready = json!({"type": "Ready", "status": "False", "reason": "ReadinessGatesNotReady",
        "message": "corresponding condition of pod readiness gate \"example.com/lb\" does not exist."});
    let gated = unready(json!([ready, {"type": "ContainersReady", "status": "True"}]), json!({"name": "app"}));
    assert!(World::of([gated]).why("web").conclusion.contains("example.com/lb"));
}

fn ended(reason: &str, code: i32) -> Value {
    let mut pod = crashing("web", "");
    let end = &mut pod["status"]["containerStatuses"][0]["lastState"]["terminated"];
    (end["reason"], end["exitCode"]) = (json!(reason), json!(code));
    pod
}

#[test]
fn a_crash_says_how_the_container_ended() {
    assert!(World::of([ended("OOMKilled", 137)]).why("web").conclusion.contains("runs out of memory"));
    assert!(World::of([ended("Error", 3)]).why("web").conclusion.contains("exit code 3"));

    let blames_probe = |code, second| {
        let failure = event("web", "Unhealthy", "Liveness probe failed: connection refused", second);
        with_events(World::of([ended("Error", code)]), &[failure]).why("web").conclusion.contains("Liveness probe")
    };
    assert_eq!([blames_probe(137, 99), blames_probe(1, 99), blames_probe(137, 5)], [true, false, false]);
}

#[test]
fn a_failed_hook_is_the_cause_and_an_older_failed_probe_is_a_hint() {
    let said = |reason, message| {
        text(&with_events(World::of([ended("Error", 137)]), &[event("web", reason, message, 5)]), "web")
    };
    assert!(said("FailedPostStartHook", "PostStartHook failed").contains("because its postStart hook fails"));
    assert!(said("Unhealthy", "Liveness probe failed: refused").contains("Check its probe first"));
    assert!(!said("Unhealthy", "Readiness probe failed: refused").contains("Check its probe first"));
}

#[test]
fn a_sandbox_that_fails_after_a_reboot_is_the_cause_and_not_the_containers_last_end() {
    let said = |second| {
        text(
            &with_events(World::of([ended("Unknown", 255)]), &[sandbox_failure("web", "bridge", NO_ADDRESS, second)]),
            "web",
        )
    };
    assert!(said(NOW - 9).contains(NO_ADDRESS) && !said(NOW - 9).contains("exit code"));
    assert!(!said(5).contains(NO_ADDRESS) && said(5).contains("exit code 255"));

    let refresh = event("web", "FailedMount", "configmap \"settings\" not found", NOW - 9);
    assert!(with_events(World::of([ended("Error", 3)]), &[refresh]).why("web").conclusion.contains("exit code 3"));
}

#[test]
fn the_holder_of_the_port_in_a_crashed_containers_log_is_named() {
    let said = |listeners: Option<Value>, logged: u16| {
        let scan = |listeners| report(json!({"listeners": listeners, "sandboxes": [sandbox("web")]}), &[]);
        let mut world = World::of([crashing("web", "")].into_iter().chain(listeners.map(scan)));
        let pod = PodRef { namespace: "shop".into(), name: "web".into() };
        let [log] = &pod_symptom_query(&world.cluster, &pod, at(NOW)).logs[..] else { panic!("one log is wanted") };
        world.symptoms.ports_in_logs.insert(log.key(), vec![Port::tcp(logged)]);
        text(&world, "web")
    };
    let nginx = || Some(json!([listener("nginx", 9100)]));
    assert!(said(nginx(), 9100).contains("port 9100 is in use: on n1, nginx (pid 7) is listening"));
    assert!(said(nginx(), 9200).contains("Nothing listens on that port") && !said(nginx(), 9200).contains("nginx"));
    assert!(said(None, 9100).contains("the holder is not known"));
}

fn out_of_cpu(name: &str) -> Value {
    let message =
        "Pod was rejected: Node didn't have enough resource: cpu, requested: 1000, used: 1500, capacity: 2000";
    starting(name, 0).with(json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]},
        "status": {"phase": "Failed", "reason": "OutOfcpu", "message": message}}))
}

#[test]
fn a_rejected_pod_names_the_static_pod_that_has_no_mirror() {
    let node_with_static_pod = report(json!({"sandboxes": [sandbox("etcd-n1").with(json!({"isStatic": true}))]}), &[]);
    let why = World::of([out_of_cpu("web"), node_with_static_pod.clone()]).why("web");
    assert!(why.conclusion.contains("used: 1500") && why.conclusion.contains("static pod shop/etcd-n1"), "{why:?}");
    assert!(why.groups.is_empty(), "it must not go on to say that the pod fits on n1");

    assert!(!text(&World::of([out_of_cpu("web"), node_with_static_pod, pod("etcd-n1", 0)]), "web").contains("etcd"));
    assert!(text(&World::of([out_of_cpu("web")]), "web").contains("is not known"));
    let big = pod("db", 0).with(json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "1500m"}}}]}}));
    assert!(World::of([out_of_cpu("web"), big]).why("web").conclusion.contains("requested by shop/db"));
}

#[test]
fn a_rejected_pod_waits_until_its_workload_has_replaced_it() {
    let made_at =
        |second| json!({"metadata": {"creationTimestamp": at(second)}}).with(owned_by("Deployment", "web", "a"));
    let rejected = || out_of_cpu("web-1").with(made_at(NOW - 60));
    assert!(causes(&World::of([rejected()]))[0].0.contains("OutOfcpu"));
    assert_eq!(causes(&World::of([rejected(), pod("web-2", 0).with(made_at(NOW - 50))])), []);
}

#[test]
fn a_memory_limit_with_the_wrong_unit_is_the_cause_of_the_errors_that_follow() {
    let limited = |pod: Value, limit: &str| {
        pod.with(json!({"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": limit}}}]}}))
    };
    let said = |limit, reason, error| {
        text(&with_events(World::of([limited(creating("web"), limit)]), &[event("web", reason, error, NOW - 9)]), "web")
    };
    let full = "MountVolume.SetUp failed for volume \"kube-api-access-rtp4w\" : write ca.crt: no space left on device";
    let milli = said("128m", "FailedMount", full);
    assert!(milli.contains("container app is 128m (0.128 bytes)") && !milli.contains("mounted"), "{milli}");
    let bytes = said("512", "FailedCreatePodSandBox", "runc create failed: mkdir: cannot allocate memory");
    assert!(bytes.contains("is 512 bytes") && !bytes.contains("sandbox"), "{bytes}");
    for sound in ["128Mi", "0"] {
        assert!(said(sound, "FailedMount", full).contains("but one of its volumes cannot be mounted"));
    }
    assert!(said("128m", "FailedMount", "secret \"tls\" not found").contains("Also, one of its volumes"));

    let status = json!({"conditions": [], "containerStatuses": [{"name": "app", "state": {"running": {}}}]});
    let unenforced = limited(pod("web", 0), "128m").with(json!({"status": status}));
    assert!(!text(&World::of([unenforced]), "web").contains("memory"));
}

#[test]
fn a_probe_of_a_port_that_does_not_exist_is_the_cause() {
    let said = |probe: &str, declared: &str| {
        let container = json!({"name": "app", "ports": [{"name": declared}], probe: {"tcpSocket": {"port": "http"}}});
        text(&World::of([unready(json!([]), container)]), "web").contains("uses a port named \"http\"")
    };
    assert_eq!(
        [said("readinessProbe", "web"), said("readinessProbe", "http"), said("livenessProbe", "web")],
        [true, false, false]
    );
}

#[test]
fn a_terminating_pod_waits_for_its_kubelet_and_then_for_its_finalizers() {
    let deleted = |phase: &str, finalizers: &[&str]| {
        let metadata = json!({"deletionTimestamp": at(NOW - 600), "finalizers": finalizers});
        pod("web", 0).with(json!({"metadata": metadata, "status": {"phase": phase}}))
    };
    let said = |ready, pod| text(&World::of([node("n1").with(readiness(ready, 5)), pod]), "web");
    let held = ["example.com/hold"];

    let silent = said("Unknown", deleted("Running", &held));
    assert!(silent.contains("stays Terminating, because the node n1 is NotReady"), "{silent}");
    assert!(silent.contains("Also, the finalizer example.com/hold") && !silent.contains("patch"), "{silent}");
    assert!(!said("Unknown", deleted("Running", &[])).contains("finalizer"));
    assert!(said("False", deleted("Running", &held)).contains("Repair that node first"));
    for ready in ["True", "Unknown"] {
        let stopped = said(ready, deleted("Failed", &held));
        assert!(
            stopped.contains("but the finalizer example.com/hold") && stopped.contains("patch pod web"),
            "{stopped}"
        );
    }

    let mut without_nodes = World::of([deleted("Running", &held)]);
    without_nodes.delete(NOW, node("n1"));
    without_nodes.cluster.set_unread(ObjectKind::Node, Some(Unread::Missing("you may not list nodes".into())));
    let limited = text(&without_nodes, "web");
    assert!(limited.contains("whether the node n1 is Ready") && !limited.contains("patch"), "{limited}");
}
