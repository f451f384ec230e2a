//! How many pods a workload should have and has, as its own controller counts them.

use jiff::Timestamp;
use portdrift_model::Port;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    WorkloadName,
    object::{Labels, PodObject},
    workload::TemplateOutline,
};

const KINDS: &[&str] =
    &["Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "CronJob"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkloadStatus {
    pub name: WorkloadName,
    pub uid: String,
    /// Those of its pod template.
    pub labels: Labels,
    /// Those that the containers of its pod template declare.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    pub wanted: u64,
    pub existing: u64,
    /// For a Deployment, how many of its pods are of an earlier template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outdated: Option<u64>,
    /// Its controller has not written a status for its latest spec.
    pub is_unobserved: bool,
    /// It is suspended or paused.
    pub is_paused: bool,
    /// It is a ReplicaSet of a Deployment.
    pub is_revision: bool,
    /// It is a StatefulSet that creates a pod only when the one before is ready.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_ordered: bool,
    /// For a StatefulSet, the revision of its template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_revision: Option<String>,
    /// For a StatefulSet, the lowest ordinal that gets that revision, unless all do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<u64>,
    /// For a CronJob that runs one Job at a time, the Job that is active.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited_job: Option<String>,
    /// For a Job, the name of the CronJob that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron_job: Option<String>,
    pub failure: Option<WorkloadFailure>,
}

/// A condition which says that the workload cannot create pods, or has given up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadFailure {
    pub reason: String,
    pub message: String,
    pub at: Timestamp,
}

impl WorkloadStatus {
    pub fn reads(kind: &str) -> bool {
        KINDS.contains(&kind)
    }

    /// `None` for any other kind, and for an object that has no status, such as an item of a snapshot.
    pub fn of(kind: &str, object: &Value) -> Option<Self> {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], object.get("status")?);
        let number = |value: &Value| value.as_u64().unwrap_or(0);
        let (wanted, existing) = match kind {
            _ if !Self::reads(kind) => return None,
            "DaemonSet" => (number(&status["desiredNumberScheduled"]), number(&status["currentNumberScheduled"])),
            "Job" => (wanted_by_job(spec, status), number(&status["active"])),
            "CronJob" => (0, 0),
            _ => (spec["replicas"].as_u64().unwrap_or(1), number(&status["replicas"])),
        };
        let template = if kind == "CronJob" { &spec["jobTemplate"]["spec"]["template"] } else { &spec["template"] };
        let has_generations = !matches!(kind, "Job" | "CronJob");
        let owner = &metadata["ownerReferences"][0];
        let partition = number(&spec["updateStrategy"]["rollingUpdate"]["partition"]);
        let runs_one_job = spec["concurrencyPolicy"] == "Forbid";
        Some(Self {
            name: WorkloadName::new(kind, text(&metadata["namespace"]), text(&metadata["name"])),
            uid: text(&metadata["uid"]).to_owned(),
            labels: Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default(),
            ports: PodObject::deserialize(template)
                .map(|pod| TemplateOutline::of(&pod).ports.into())
                .unwrap_or_default(),
            wanted,
            existing,
            outdated: (kind == "Deployment").then(|| existing.saturating_sub(number(&status["updatedReplicas"]))),
            is_unobserved: has_generations && number(&status["observedGeneration"]) < number(&metadata["generation"]),
            is_paused: spec["paused"] == true || spec["suspend"] == true,
            is_revision: kind == "ReplicaSet" && owner["kind"] == "Deployment",
            is_ordered: kind == "StatefulSet" && spec["podManagementPolicy"] != "Parallel",
            update_revision: status["updateRevision"].as_str().map(str::to_owned),
            partition: (partition > 0).then(|| partition.saturating_add(number(&spec["ordinals"]["start"]))),
            awaited_job: status["active"][0]["name"].as_str().filter(|_| runs_one_job).map(str::to_owned),
            cron_job: (owner["kind"] == "CronJob").then(|| text(&owner["name"]).to_owned()),
            failure: failure(status),
        })
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten()
}

fn wanted_by_job(spec: &Value, status: &Value) -> u64 {
    let ends_it = |condition: &Value| {
        condition["status"] == "True"
            && matches!(text(&condition["type"]), "Complete" | "SuccessCriteriaMet" | "Failed" | "FailureTarget")
    };
    let parallelism = spec["parallelism"].as_u64().unwrap_or(1);
    // The controller lists a pod that has just ended, and counts it a moment later.
    let uncounted = status["uncountedTerminatedPods"]["succeeded"].as_array().map_or(0, Vec::len) as u64;
    let succeeded = status["succeeded"].as_u64().unwrap_or(0).saturating_add(uncounted);
    match spec["completions"].as_u64() {
        _ if conditions(status).any(ends_it) => 0,
        Some(completions) => parallelism.min(completions.saturating_sub(succeeded)),
        // Without `completions`, the first success ends the creation of pods.
        None if succeeded > 0 => 0,
        None => parallelism,
    }
}

fn failure(status: &Value) -> Option<WorkloadFailure> {
    let is_failure = |condition: &&Value| match text(&condition["type"]) {
        "ReplicaFailure" | "Failed" | "FailureTarget" => condition["status"] == "True",
        _ => condition["reason"] == "ReplicaSetCreateError",
    };
    let condition = conditions(status).find(is_failure)?;
    Some(WorkloadFailure {
        reason: text(&condition["reason"]).to_owned(),
        message: text(&condition["message"]).chars().take(1024).collect(),
        at: text(&condition["lastTransitionTime"]).parse().unwrap_or_default(),
    })
}
