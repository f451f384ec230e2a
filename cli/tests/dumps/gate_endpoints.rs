//! `check -f` finds a change that leaves a live Service without endpoints.

use serde_json::{Value, json};

use crate::gate::{judge, node_with_listener, service, workload};

fn web() -> Value {
    let mut web = workload("Deployment", "web", json!({"ports": [{"name": "http", "containerPort": 8080}]}));
    web["spec"]["template"]["metadata"]["labels"]["tier"] = "front".into();
    web
}

fn web_service(selector: Value, target: Value) -> Value {
    let mut service = service("web", 30080);
    service["spec"] = json!({"selector": selector, "ports": [{"port": 80, "targetPort": target}]});
    service
}

/// It shows that the dump has the pods of all namespaces.
fn system_pod() -> Value {
    json!({"kind": "Pod", "metadata": {"name": "dns", "namespace": "kube-system", "uid": "b"}})
}

/// Each finding's severity and summary. A webhook gave the live pod the label `mesh` and the port `proxy`.
fn predict(live_service: &Value, manifests: &[&Value]) -> Vec<String> {
    let mut pod = web()["spec"]["template"].take();
    pod["kind"] = "Pod".into();
    pod["metadata"] = json!({"name": "web-5d-x", "namespace": "default", "uid": "a",
        "labels": {"app": "web", "tier": "front", "mesh": "on", "pod-template-hash": "5d"},
        "ownerReferences": [{"kind": "ReplicaSet", "name": "web-5d", "controller": true}]});
    pod["spec"]["nodeName"] = "n1".into();
    let proxy = json!({"name": "proxy", "ports": [{"name": "proxy", "containerPort": 4180}]});
    pod["spec"]["containers"].as_array_mut().unwrap().push(proxy);
    let cluster =
        [node_with_listener("sshd", "0.0.0.0", 22), vec![pod, system_pod(), web(), live_service.clone()]].concat();
    let judged = judge(&cluster, manifests.iter().map(ToString::to_string).collect::<String>());
    let findings = judged.findings("severity").into_iter().zip(judged.findings("summary"));
    findings.map(|(severity, summary)| format!("{severity}: {summary}")).collect()
}

fn changed(mut object: Value, pointer: &str, value: Value) -> Value {
    *object.pointer_mut(pointer).unwrap() = value;
    object
}

const PORT: &str = "/spec/template/spec/containers/0/ports/0";
const NONE: [&str; 0] = [];

#[test]
fn a_typo_in_the_selector() {
    let live = web_service(json!({"app": "web"}), "http".into());
    let typo = web_service(json!({"app": "wbe"}), "http".into());
    assert_eq!(
        predict(&live, &[&typo]),
        ["critical: Service default/web would have no endpoints, because its selector app=wbe would match no pod"]
    );
    assert_eq!(predict(&live, &[&live, &web()]), NONE);
    assert_eq!(predict(&typo, &[&typo]), NONE, "it has no endpoints now either");
    let successor = workload("Deployment", "wbe", json!({"ports": [{"name": "http", "containerPort": 80}]}));
    assert_eq!(predict(&live, &[&typo, &successor]), NONE);
}

#[test]
fn a_selector_that_takes_in_pods_without_the_port() {
    let live = web_service(json!({"app": "web"}), 8080.into());
    let moved = web_service(json!({"app": "worker"}), 8080.into());
    let worker = |container| workload("Deployment", "worker", container);
    let harm =
        ["warning: Service default/web may stop answering on 80/TCP, because it would begin to send traffic to \
                 Deployment default/worker, which does not declare 8080/TCP"];
    assert_eq!(predict(&live, &[&moved, &worker(json!({}))]), harm);
    assert_eq!(predict(&live, &[&moved, &worker(json!({"ports": [{"containerPort": 8080}]}))]), NONE);

    let mut lookalike = worker(json!({}));
    lookalike["spec"]["template"]["metadata"]["labels"]["tier"] = "front".into();
    let of_tier = |target: Value| web_service(json!({"tier": "front"}), target);
    assert_eq!(predict(&live, &[&of_tier(8080.into()), &lookalike]), harm);
    assert_eq!(predict(&live, &[&of_tier("http".into()), &lookalike]), NONE, "it is no endpoint of a named port");
    assert_eq!(predict(&of_tier(9090.into()), &[&lookalike]), NONE, "no pod declares that port now either");
}

#[test]
fn a_probe_names_a_port_that_its_container_lacks() {
    let live = web_service(json!({"app": "web"}), "http".into());
    let probing = |probe: &str, port: &str| {
        let mut web = web();
        web["spec"]["template"]["spec"]["containers"][0][probe] = json!({"httpGet": {"port": port}});
        predict(&live, &[&web]).concat()
    };
    for probe in ["readinessProbe", "startupProbe"] {
        assert!(
            probing(probe, "htpp").starts_with("critical: the pods of Deployment default/web would never become ready")
        );
        assert_eq!(probing(probe, "http"), "");
    }
    assert!(probing("livenessProbe", "htpp").starts_with("warning"));
    assert!(probing("readinessProbe", "proxy").starts_with("critical"), "that port is of another container");
}

#[test]
fn a_probe_stays_on_a_port_that_has_moved() {
    let live = web_service(json!({"app": "web"}), "http".into());
    let with = |declared: u16, probed: u16| {
        let mut web = changed(web(), PORT, json!({"name": "http", "containerPort": declared}));
        web["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = json!({"httpGet": {"port": probed}});
        predict(&live, &[&web]).concat()
    };
    assert!(with(9090, 8080).starts_with("warning: the pods of Deployment default/web may fail a probe"));
    assert_eq!([with(9090, 9090), with(8080, 8080), with(9090, 7070)], [""; 3]);
}

#[test]
fn a_wrong_target_port() {
    let to = |target: Value| web_service(json!({"app": "web"}), target);
    let live = to("http".into());
    assert!(
        predict(&live, &[&to("htpp".into())])[0]
            .starts_with("critical: Service default/web would have no endpoints for 80/TCP")
    );
    assert!(
        predict(&live, &[&to(8081.into())])[0].starts_with("warning: Service default/web may stop answering on 80/TCP")
    );
    assert_eq!(predict(&live, &[&to(8080.into())]), NONE);
    assert_eq!(predict(&to(9090.into()), &[&to(9090.into()), &web()]), NONE, "a pod need not declare its port");
}

#[test]
fn the_pods_change_under_a_service_that_is_not_in_the_manifests() {
    let live = web_service(json!({"tier": "front"}), "http".into());
    assert!(predict(&live, &[&unlabelled(web())])[0].ends_with("its selector tier=front would match no pod"));
    let renamed = changed(web(), PORT, json!({"name": "web", "containerPort": 8080}));
    assert!(predict(&live, &[&renamed])[0].ends_with("would have a TCP port named \"http\""));
    let mut stopped = web();
    stopped["spec"]["replicas"] = 0.into();
    assert!(predict(&live, &[&stopped])[0].ends_with("Deployment default/web would have 0 replicas"));

    let moved = changed(web(), PORT, json!({"name": "http", "containerPort": 9000}));
    assert_eq!(predict(&live, &[&moved]), NONE);
    assert!(predict(&web_service(json!({"app": "web"}), 8080.into()), &[&moved])[0].starts_with("warning"));
}

#[test]
fn a_label_and_a_port_that_a_webhook_adds_are_expected_again() {
    let upgraded = changed(web(), "/spec/template/spec/containers/0/image", "app:2".into());
    assert_eq!(predict(&web_service(json!({"mesh": "on"}), "proxy".into()), &[&upgraded]), NONE);
}

fn database() -> Value {
    let mut database = changed(web(), "/kind", "StatefulSet".into());
    (database["spec"]["replicas"], database["spec"]["updateStrategy"]) = (2.into(), json!({}));
    database
}

fn unlabelled(workload: Value) -> Value {
    changed(workload, "/spec/template/metadata/labels", json!({"app": "web"}))
}

/// The live pods are those of [`database`], and an operator gave them the label `role`.
fn severities(live: &Value, selector: Value, manifest: &Value) -> Vec<String> {
    let pod = |index: u8| {
        let mut pod = database()["spec"]["template"].take();
        pod["metadata"] = json!({"name": format!("web-{index}"), "namespace": "default", "uid": index.to_string(),
            "labels": {"app": "web", "tier": "front", "role": "main", "apps.kubernetes.io/pod-index": index.to_string()},
            "ownerReferences": [{"kind": "StatefulSet", "name": "web", "controller": true}]});
        (pod["kind"], pod["spec"]["nodeName"]) = ("Pod".into(), "n1".into());
        pod
    };
    let mut live = live.clone();
    live["status"] = json!({"replicas": 2});
    let objects = vec![pod(0), pod(1), system_pod(), live, web_service(selector, 8080.into())];
    judge(&[node_with_listener("sshd", "0.0.0.0", 22), objects].concat(), manifest).findings("severity")
}

#[test]
fn a_stateful_set_drops_a_label_or_moves_a_port() {
    let live = database();
    assert_eq!(severities(&live, json!({"tier": "front"}), &unlabelled(database())), ["critical"]);
    assert_eq!(severities(&live, json!({"role": "main"}), &unlabelled(database())), NONE);
    let moved = changed(database(), PORT, json!({"containerPort": 9000}));
    assert_eq!(severities(&live, json!({"app": "web"}), &moved), ["warning"]);
    assert_eq!(severities(&live, json!({"tier": "front"}), &live), NONE);
}

#[test]
fn a_loss_that_waits_for_pods_to_be_replaced_is_a_warning_and_only_once() {
    for strategy in [json!({"type": "OnDelete"}), json!({"rollingUpdate": {"partition": 1}})] {
        let relabelled = changed(database(), "/spec/template/metadata/labels/tier", "data".into());
        let held_back = changed(relabelled, "/spec/updateStrategy", strategy);
        assert_eq!(severities(&database(), json!({"tier": "front"}), &held_back), ["warning"]);
        assert_eq!(severities(&held_back, json!({"tier": "front"}), &held_back), NONE);
    }
}

#[test]
fn a_stateful_set_no_longer_has_the_pod_that_a_service_picks() {
    let of_pod = |index: &str, manifest: &Value| {
        severities(&database(), json!({"apps.kubernetes.io/pod-index": index}), manifest)
    };
    let smaller = changed(database(), "/spec/replicas", 1.into());
    assert_eq!([of_pod("0", &smaller), of_pod("1", &smaller)], [vec![], vec!["warning"]]);
    let mut renumbered = database();
    renumbered["spec"]["ordinals"] = json!({"start": 1});
    assert_eq!([of_pod("0", &renumbered), of_pod("1", &renumbered)], [vec!["warning"], vec![]]);
}
