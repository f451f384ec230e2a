//! `why` reads the Events and the workloads of a dump.

use serde_json::{Value, json};

use crate::run::{file, run};

const NOW: &str = "2026-01-01T00:10:00Z";

fn why(args: &str, more: &[Value]) -> Value {
    let node = json!({"kind": "Node", "metadata": {"name": "n1"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let pod = json!({"kind": "Pod", "metadata": {"namespace": "shop", "name": "web", "uid": "1", "creationTimestamp": NOW},
        "spec": {"nodeName": "n1"},
        "status": {"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": "ContainerCreating"}}}]}});
    let dump = json!({"kind": "List", "items": ([&[node, pod], more].concat())});
    run(&format!("why {args} -o json --from dump"), &[file("dump", dump.to_string())]).json()
}

#[test]
fn events_of_both_apis_name_the_sandboxs_error() {
    let about = json!({"kind": "Pod", "namespace": "shop", "name": "web", "uid": "1"});
    let (reason, error) = ("FailedCreatePodSandBox", "no IP addresses available");
    let core = json!({"kind": "Event", "apiVersion": "v1", "involvedObject": about, "type": "Warning",
        "reason": reason, "message": error, "lastTimestamp": NOW, "eventTime": null});
    let newer = json!({"kind": "Event", "apiVersion": "events.k8s.io/v1", "regarding": about, "type": "Warning",
        "reason": reason, "note": error, "deprecatedLastTimestamp": NOW});
    for event in [core, newer] {
        assert!(why("shop/web", &[event])["conclusion"].to_string().contains(error));
    }
    assert!(why("shop/web", &[])["notChecked"].to_string().contains("its Events: the file has none"));
}

#[test]
fn a_job_that_has_no_pod_is_found_with_its_refusal() {
    let about = json!({"kind": "Job", "namespace": "shop", "name": "report", "uid": "2"});
    let job = json!({"kind": "Job", "apiVersion": "batch/v1", "metadata": about, "spec": {}, "status": {}});
    let event = json!({"kind": "Event", "involvedObject": about, "type": "Warning", "reason": "FailedCreate",
        "message": "Error creating: exceeded quota", "lastTimestamp": NOW});
    let answer = why("-n shop job/report", &[job, event]);
    assert!(answer["shortfalls"][0]["conclusion"].to_string().contains("has 0 of 1 pod, because"), "{answer}");
}

#[test]
fn a_job_that_has_completed_is_not_counted_as_one_that_lacks_pods() {
    let said = |status: Value| {
        let job = json!({"kind": "Job", "metadata": {"namespace": "shop", "name": "report"}, "status": status});
        let node = json!({"kind": "Node", "metadata": {"name": "n1"}});
        let pod = json!({"kind": "Pod", "metadata": {"namespace": "kube-system", "name": "dns", "uid": "1"}});
        let dump = json!({"kind": "List", "items": [node, pod, job]}).to_string();
        run("why --from dump -n shop job/report", &[file("dump", dump)]).stdout
    };
    let completed = said(json!({"conditions": [{"type": "Complete", "status": "True"}]}));
    assert!(completed.contains("needs no more pods") && !completed.contains("lack"), "{completed}");
    assert!(said(json!({})).contains("Workloads that lack pods: 1."));
}
