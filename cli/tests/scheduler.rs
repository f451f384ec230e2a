//! Verdicts on the scheduler as it is deployed: resized pods, newer fields and other profiles.

#![allow(clippy::unwrap_used)]

use std::process::Command;

use serde_json::{Value, json};

const NO_CPU: &str = "0/1 nodes are available: 1 Insufficient cpu.";
const NO_PORT: &str = "0/1 nodes are available: 1 node(s) didn't have free ports for the requested pod ports.";

fn cpu(amount: &str) -> Value {
    json!({"requests": {"cpu": amount}})
}

/// A node with 4 CPUs.
fn node(spec: Value) -> Value {
    json!({
        "kind": "Node", "metadata": {"name": "n1", "creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": spec,
        "status": {"conditions": [{"type": "Ready", "status": "True"}], "allocatable": {"cpu": "4", "pods": "110"}},
    })
}

fn pod(name: &str, mut spec: Value, status: Value) -> Value {
    if spec["containers"].is_null() {
        let ports = json!([{"containerPort": 80, "hostPort": 80}]);
        spec["containers"] = json!([{"name": "app", "resources": cpu("2"), "ports": ports}]);
    }
    let metadata = json!({"name": name, "uid": name, "namespace": "shop", "creationTimestamp": "2026-01-02T00:00:00Z"});
    json!({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
}

/// The pod `web`, which by default wants 2 CPUs and port 80.
fn refused(spec: Value, message: &str) -> Value {
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    pod("web", spec, json!({"phase": "Pending", "conditions": [condition]}))
}

fn neighbour(resources: Value, mut spec: Value, mut status: Value) -> Value {
    spec["containers"] = json!([{"name": "app", "resources": resources}]);
    (spec["nodeName"], status["phase"]) = (json!("n1"), json!("Running"));
    pod("db", spec, status)
}

struct Snapshot(Value);

impl Snapshot {
    fn of(items: &[Value]) -> Self {
        let (at, version) = ("2026-01-03T00:00:00Z", "v1.36.0");
        Self(json!({"kind": "Snapshot", "format": 1, "takenAt": at, "serverVersion": version, "items": items}))
    }

    fn run(&self, args: &str) -> Value {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, self.0.to_string()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_portdrift"));
        let output = command.args(args.split(' ')).args(["-o", "json", "--from"]).arg(file.path()).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    /// The verdict of `why`, then the kinds that `check` finds.
    fn verdict(&self) -> String {
        let (why, check) = (self.run("why shop/web"), self.run("check"));
        let kinds = check["findings"].as_array().unwrap().iter().map(|finding| &finding["kind"]);
        [&why["verdict"]].into_iter().chain(kinds).map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    fn gaps(&self) -> String {
        self.run("check")["coverage"]["gaps"].to_string()
    }
}

fn verdict_beside(neighbour: Value) -> String {
    Snapshot::of(&[node(json!({})), neighbour, refused(json!({}), NO_CPU)]).verdict()
}

#[test]
fn a_pod_keeps_its_resources_until_a_resize_is_applied() {
    let shrunk = |status| verdict_beside(neighbour(json!({}), json!({"resources": cpu("1")}), status));
    assert_eq!(shrunk(json!({"resources": cpu("3")})), "SchedulerRight");
    assert_eq!(shrunk(json!({"resources": cpu("1"), "allocatedResources": {"cpu": "3"}})), "SchedulerRight");
    assert_eq!(shrunk(json!({"resources": cpu("1")})), "SchedulerWrong SchedulerStaleCache");
}

#[test]
fn a_container_keeps_what_was_allocated_to_it() {
    let status = json!({"name": "app", "resources": cpu("1"), "allocatedResources": {"cpu": "3"}});
    let db = neighbour(cpu("1"), json!({}), json!({"containerStatuses": [status]}));
    assert_eq!(verdict_beside(db), "SchedulerRight");
}

#[test]
fn overhead_is_added_to_a_status_that_already_includes_it() {
    let status = json!({"resources": cpu("2"), "allocatedResources": {"cpu": "2"}});
    let of_pod = neighbour(json!({}), json!({"resources": cpu("1"), "overhead": {"cpu": "1"}}), status.clone());
    assert_eq!(verdict_beside(of_pod), "SchedulerRight");
    assert_eq!(verdict_beside(neighbour(cpu("1"), json!({"overhead": {"cpu": "1"}}), status)), "SchedulerRight");
}

#[test]
fn an_infeasible_resize_takes_nothing_and_a_deferred_one_does() {
    for (reason, verdict) in [("Infeasible", "SchedulerWrong SchedulerStaleCache"), ("Deferred", "SchedulerRight")] {
        let conditions = json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
        let status = json!({"conditions": conditions, "containerStatuses": [{"name": "app", "resources": cpu("1")}]});
        assert_eq!(verdict_beside(neighbour(cpu("3"), json!({}), status)), verdict);
        let status = json!({"conditions": conditions, "resources": cpu("1")});
        assert_eq!(verdict_beside(neighbour(json!({}), json!({"resources": cpu("3")}), status)), verdict);
    }
}

#[test]
fn a_toleration_that_compares_numbers_is_not_checked() {
    let tainted = node(json!({"taints": [{"key": "sla", "value": "950", "effect": "NoSchedule"}]}));
    let verdict = |operator, value| {
        let spec = json!({"tolerations": [{"key": "sla", "operator": operator, "value": value}]});
        let web = refused(spec, "0/1 nodes are available: 1 node(s) had untolerated taint(s).");
        Snapshot::of(&[tainted.clone(), web]).verdict()
    };
    assert_eq!([verdict("Gt", "900"), verdict("Lt", "1000")], ["NotChecked"; 2]);
    assert_eq!([verdict("Gt", "950"), verdict("Lt", "950")], ["SchedulerRight"; 2]);
}

#[test]
fn a_gpu_that_no_node_lists_may_come_from_a_device_class() {
    let verdict = |message| {
        let spec = json!({"containers": [{"name": "app", "resources": {"limits": {"example.com/gpu": "1"}}}]});
        Snapshot::of(&[node(json!({})), refused(spec, message)]).verdict()
    };
    assert_eq!(verdict("0/1 nodes are available: 1 cannot allocate all claims."), "NotChecked");
    assert_eq!(verdict("0/1 nodes are available: 1 Insufficient example.com/gpu."), "SchedulerRight");
}

#[test]
fn cpu_that_a_neighbour_holds_through_a_claim_is_not_checked() {
    let status = json!({"nodeAllocatableResourceClaimStatuses": [{"resourceClaimName": "cores"}]});
    assert_eq!(verdict_beside(neighbour(cpu("1"), json!({}), status)), "NotChecked");
}

#[test]
fn a_field_that_is_not_modelled_is_a_gap_and_no_finding() {
    let with = |field: &str| Snapshot::of(&[node(json!({})), refused(json!({field: {"name": "x"}}), NO_PORT)]);
    for field in ["schedulingGroup", "fieldOfALaterRelease"] {
        assert_eq!(with(field).verdict(), "NotChecked");
        assert!(with(field).gaps().contains(field));
        assert!(with(field).run("why shop/web")["notChecked"].to_string().contains(field));
    }
    assert_eq!(with("securityContext").verdict(), "SchedulerWrong SchedulerStalePorts");
}

fn refused_by(scheduler: &str, message: &str) -> Snapshot {
    Snapshot::of(&[node(json!({})), refused(json!({"schedulerName": scheduler}), message)])
}

#[test]
fn a_profile_of_kube_scheduler_is_the_default_scheduler() {
    let gke = refused_by("gke.io/optimize-utilization-scheduler", NO_PORT);
    assert_eq!(gke.verdict(), "SchedulerWrong SchedulerStalePorts");
    let named = refused_by("packing", NO_PORT);
    assert_eq!(named.verdict(), "NotChecked");
    assert_eq!(named.run("check --scheduler-name packing")["findings"][0]["kind"], "SchedulerStalePorts");
    assert_eq!(named.run("why shop/web --scheduler-name other,packing")["verdict"], "SchedulerWrong");
}

#[test]
fn another_schedulers_refusal_over_a_port_is_a_gap() {
    for message in [NO_PORT, &NO_PORT.replace("available", "unavailable")] {
        assert!(refused_by("volcano", message).gaps().contains("the scheduler volcano refuses"));
    }
    assert!(!refused_by("volcano", NO_CPU).gaps().contains("volcano"));
}

#[test]
fn a_nominated_pod_repels_only_where_the_filter_runs() {
    let avoid = |selector| {
        let term = json!({"topologyKey": "host", "labelSelector": selector});
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    };
    let mut n1 = node(json!({}));
    n1["metadata"]["labels"] = json!({"host": "n1"});
    let spec = json!({"affinity": avoid(json!({})), "containers": [{"name": "app"}]});
    let nominated = pod("db", spec, json!({"nominatedNodeName": "n1"}));
    let verdict = |spec| Snapshot::of(&[n1.clone(), nominated.clone(), pod("web", spec, json!({}))]).verdict();
    assert_eq!(verdict(json!({})), "Fits");
    assert_eq!(verdict(json!({"affinity": avoid(json!({"matchLabels": {"app": "none"}}))})), "FitsNowhere");
}
