//! `why` for a workload that lacks pods.

use portdrift_audit::why::{PodQuery, symptom_query, waiting_pods};
use portdrift_cluster::{WorkloadName, WorkloadStatus};
use serde_json::{Value, json};

use crate::world::*;

const QUOTA: &str =
    "pods \"web-x\" is forbidden: exceeded quota: small, requested: pods=1, used: pods=1, limited: pods=1";
const WEBHOOK: &str = "admission webhook \"images.example.com\" denied the request: no latest tag";

fn workload(kind: &str, spec: Value, status: Value) -> Value {
    let template = json!({"template": {"metadata": {"labels": {"app": "web"}}}});
    json!({"kind": kind, "metadata": {"namespace": "shop", "name": "web", "uid": "web"}, "spec": template.with(spec), "status": status})
}

fn refusal(kind: &str, name: &str, message: &str, second: i64) -> Value {
    event(name, "FailedCreate", &format!("Error creating: {message}"), second)
        .with(json!({"involvedObject": {"kind": kind}}))
}

fn failing(replicas: u32) -> Value {
    let condition = json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": QUOTA, "lastTransitionTime": at(5)});
    workload("Deployment", json!({"replicas": 3}), json!({"replicas": replicas, "conditions": [condition]}))
}

/// The conclusions about the workloads among `objects`.
fn ask(query: &PodQuery, objects: &[Value]) -> Vec<String> {
    let mut world = World::of(objects.iter().filter(|object| object["kind"] == "Pod").cloned());
    for object in objects {
        world.symptoms.workloads.extend(WorkloadStatus::of(object["kind"].as_str().unwrap(), object));
        if object["kind"] == "Event" {
            world.symptoms.events.add(&serde_json::from_value(object.clone()).unwrap());
        }
    }
    waiting_pods(world.inputs(&world.look_at(NOW)), query).shortfalls.into_iter().map(|it| it.conclusion).collect()
}

fn unasked(objects: &[Value]) -> Vec<String> {
    ask(&PodQuery::default(), objects)
}

fn named(workload: Value) -> String {
    let name = WorkloadName::new(workload["kind"].as_str().unwrap(), "shop", "web");
    ask(&PodQuery { workload: Some(name), ..PodQuery::default() }, &[workload]).join("\n")
}

#[test]
fn a_deployment_has_its_latest_refusal_once() {
    let said = unasked(&[failing(1)]);
    assert!(said[0].starts_with("Deployment shop/web has 1 of 3 pods") && said[0].contains(QUOTA), "{said:?}");

    let owner = json!({"metadata": {"name": "web-abc", "ownerReferences": [{"kind": "Deployment"}]}});
    let revision = failing(1).with(json!({"kind": "ReplicaSet"})).with(owner);
    let said = unasked(&[failing(1), revision, refusal("ReplicaSet", "web-abc", WEBHOOK, NOW - 9)]);
    assert!(said.len() == 1 && said[0].contains(WEBHOOK) && !said[0].contains("quota"), "{said:?}");
}

#[test]
fn a_rollout_whose_new_pods_are_refused_is_named_though_the_old_ones_are_all_there() {
    assert!(unasked(&[failing(3)])[0].starts_with("Deployment shop/web cannot create new pods"));
}

#[test]
fn a_refusal_that_is_over_is_not_quoted() {
    let deployment = |replicas: u32| workload("Deployment", json!({"replicas": 3}), json!({"replicas": replicas}));
    let event = || refusal("ReplicaSet", "web-abc", QUOTA, NOW - 9);
    assert_eq!(unasked(&[deployment(3), event()]), [""; 0]);
    assert_eq!(
        unasked(&[deployment(2), event()]),
        ["Deployment shop/web has 2 of 3 pods. No Event or condition says why."]
    );
}

#[test]
fn other_kinds_have_their_refusal_only_in_events() {
    let kinds = [
        ("StatefulSet", json!({"replicas": 2}), "replicas"),
        ("DaemonSet", json!({}), "currentNumberScheduled"),
        ("Job", json!({"parallelism": 2, "completions": 5}), "active"),
    ];
    for (kind, spec, existing) in kinds {
        let quotes = |pods: u32, event: Value| {
            let object = workload(kind, spec.clone(), json!({"desiredNumberScheduled": 2, existing: pods}));
            unasked(&[object, event]).concat().contains(WEBHOOK)
        };
        let recent = || refusal(kind, "web", WEBHOOK, NOW - 9);
        let of_namesake = recent().with(json!({"involvedObject": {"uid": "earlier"}}));
        let cases = [
            quotes(1, recent()),
            quotes(2, recent()),
            quotes(1, refusal(kind, "web", WEBHOOK, 5)),
            quotes(1, of_namesake),
        ];
        assert_eq!(cases, [true, false, false, false], "{kind}");
    }
}

#[test]
fn a_stateful_set_counts_the_pods_that_wait_for_an_earlier_one() {
    let created = json!({"metadata": {"creationTimestamp": at(NOW - 30)}});
    let first = || starting("web-0", 0).with(owned_by("StatefulSet", "web", "a")).with(created.clone());
    let set = |spec: Value| workload("StatefulSet", spec, json!({"replicas": 1}));
    let held_back = ["StatefulSet shop/web has 1 of 3 pods, because it creates no more until shop/web-0 is ready."];
    assert_eq!(unasked(&[set(json!({"replicas": 3})), first()]), held_back);
    assert_eq!(
        unasked(&[set(json!({"replicas": 3})), first(), refusal("StatefulSet", "web", QUOTA, NOW - 60)]),
        held_back
    );
    assert_eq!(unasked(&[set(json!({"replicas": 1})), first()]), [""; 0]);
    let parallel = unasked(&[set(json!({"replicas": 3, "podManagementPolicy": "Parallel"})), first()]);
    assert!(parallel[0].ends_with("has 1 of 3 pods. No Event or condition says why."), "{parallel:?}");

    let query = symptom_query(&World::of([first()]).cluster, &PodQuery::default(), at(NOW));
    assert!(query.workloads.contains(&WorkloadName::new("StatefulSet", "shop", "web")));
}

#[test]
fn a_job_lacks_no_pod_once_its_outcome_is_known() {
    let job = |status| unasked(&[workload("Job", json!({"completions": 1}), status)]);
    for outcome in ["Complete", "SuccessCriteriaMet", "Failed", "FailureTarget"] {
        assert_eq!(job(json!({"conditions": [{"type": outcome, "status": "True"}]})), [""; 0], "{outcome}");
    }
    assert_eq!(job(json!({"uncountedTerminatedPods": {"succeeded": ["uid"]}})), [""; 0]);
    assert_eq!(job(json!({})).len(), 1);
}

#[test]
fn a_job_between_two_attempts_points_to_the_pod_that_failed() {
    let failed = pod("web-x", 0)
        .with(owned_by("Job", "web", "a"))
        .with(json!({"status": {"phase": "Failed", "conditions": []}}));
    let said = unasked(&[workload("Job", json!({}), json!({"failed": 1})), failed]);
    assert!(said[0].contains("A pod has failed"), "{said:?}");
}

#[test]
fn the_jobs_of_a_cron_job_give_each_cause_once() {
    let run = |owner: &str, minute: u32, error: &str| {
        let name = format!("web-{minute}");
        let metadata = json!({"name": name, "uid": name, "ownerReferences": [{"kind": owner, "name": "web"}]});
        let error = format!("pods \"{name}-\" is forbidden: {error}");
        let event = refusal("Job", &name, &error, NOW - i64::from(minute));
        [workload("Job", json!({}), json!({})).with(json!({"metadata": metadata})), event]
    };
    let runs = |owner| {
        unasked(&[run(owner, 1, "exceeded quota"), run(owner, 2, "exceeded quota"), run(owner, 3, WEBHOOK)].concat())
    };
    let said = runs("CronJob");
    let merged = "CronJob shop/web has 2 Jobs that lack pods for one reason. The latest: Job shop/web-2 has 0 of 1 pod";
    assert!(said.len() == 2 && said[0].contains(WEBHOOK) && said[1].starts_with(merged), "{said:?}");
    assert_eq!(runs("Workflow").len(), 3);
}

#[test]
fn a_selector_or_a_namespace_leaves_other_workloads_out() {
    let selecting = |text: &str| PodQuery { selector: Some(text.parse().unwrap()), ..PodQuery::default() };
    let elsewhere = PodQuery { namespace: Some("pay".into()), ..PodQuery::default() };
    assert_eq!(
        [selecting("app=web"), selecting("app=db"), elsewhere].map(|query| ask(&query, &[failing(1)]).len()),
        [1, 0, 0]
    );
}

#[test]
fn a_workload_that_wants_no_pods_says_so_only_when_it_is_named() {
    let failed = json!({"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded", "message": "Job has reached the limit"});
    let cases = [
        (workload("Deployment", json!({"replicas": 0}), json!({})), "scaled to 0"),
        (workload("DaemonSet", json!({}), json!({})), "selects no node"),
        (workload("Job", json!({"suspend": true}), json!({})), "suspend: true"),
        (workload("Job", json!({}), json!({"conditions": [failed]})), "BackoffLimitExceeded"),
    ];
    for (object, words) in cases {
        assert_eq!(unasked(std::slice::from_ref(&object)), [""; 0]);
        assert!(named(object).contains(words), "{words}");
    }
}

#[test]
fn a_stateful_set_does_not_give_its_corrected_template_to_a_pod_that_is_not_ready() {
    let blames_partition = |revision: &str, spec: Value| {
        let stuck = pod("web-0", 0).with(owned_by("StatefulSet", "web", revision)).with(readiness("False", 0));
        let said = unasked(&[workload("StatefulSet", spec, json!({"replicas": 1, "updateRevision": "new"})), stuck]);
        let said = said.iter().find_map(|text| text.split_once("has a newer template than shop/web-0, but "));
        said.map(|(_, reason)| reason.contains("its partition"))
    };
    assert_eq!(blames_partition("old", json!({})), Some(false));
    assert_eq!(blames_partition("new", json!({})), None);
    assert_eq!(blames_partition("old", json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}})), Some(true));
}

#[test]
fn a_cron_job_names_the_job_that_holds_up_its_next_run() {
    let cron_job =
        |policy| workload("CronJob", json!({"concurrencyPolicy": policy}), json!({"active": [{"name": "web-1"}]}));
    let query = PodQuery { workload: Some(WorkloadName::new("CronJob", "shop", "web")), ..PodQuery::default() };
    assert!(named(cron_job("Forbid")).contains("starts no new Job while web-1 is active"));
    assert_eq!(ask(&query, &[cron_job("Allow")]), [""; 0]);
    assert_eq!(unasked(&[cron_job("Forbid")]), [""; 0]);
}

#[test]
fn a_paused_rollout_is_named_while_it_keeps_old_pods() {
    let deployment = |paused: bool, updated: u32| {
        let status = json!({"replicas": 3, "updatedReplicas": updated});
        named(workload("Deployment", json!({"replicas": 3, "paused": paused}), status))
    };
    let paused = "The rollout of Deployment shop/web is paused, so it keeps 2 pods of an earlier template.";
    assert_eq!([deployment(true, 1), deployment(true, 3), deployment(false, 1)], [paused, "", ""]);
}
