//! The parts of a Pod that affect ports and scheduling.

use std::collections::BTreeMap;

use jiff::Timestamp;
use portdrift_model::Protocol;
use serde::{Deserialize, Serialize};

use super::{
    Condition, LabelSelector, Labels, Meta, NodeTerms, PodVolume, Probe, Quantity, Terminated, Toleration,
    UnknownFields,
};

/// A Pod, or a pod template.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PodObject {
    pub metadata: Meta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSpec {
    pub node_name: String,
    pub host_network: bool,
    pub scheduler_name: String,
    pub priority: i32,
    pub priority_class_name: Option<String>,
    pub runtime_class_name: Option<String>,
    pub termination_grace_period_seconds: Option<i64>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Option<Resources>,
    pub overhead: BTreeMap<String, Quantity>,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    pub scheduling_gates: Vec<Named>,
    pub resource_claims: Vec<Named>,
    pub volumes: Vec<PodVolume>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub name: String,
    pub ports: Vec<ContainerPort>,
    pub resources: Resources,
    pub restart_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_context: Option<SecurityContext>,
    pub startup_probe: Option<Probe>,
    pub liveness_probe: Option<Probe>,
    pub readiness_probe: Option<Probe>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SecurityContext {
    pub privileged: Option<bool>,
    pub capabilities: Option<Capabilities>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    pub add: Option<Vec<String>>,
}

impl SecurityContext {
    pub fn administers_network(&self) -> bool {
        let mut added = self.capabilities.iter().flat_map(|it| it.add.iter().flatten());
        self.privileged == Some(true) || added.any(|it| matches!(it.trim_start_matches("CAP_"), "NET_ADMIN" | "ALL"))
    }
}

impl Container {
    /// For an init container: whether it runs beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerPort {
    pub name: String,
    pub container_port: u16,
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: Protocol,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: BTreeMap<String, Quantity>,
    pub limits: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Affinity {
    pub node_affinity: Option<Required<NodeTerms>>,
    pub pod_affinity: Option<Required<Vec<PodTerm>>>,
    pub pod_anti_affinity: Option<Required<Vec<PodTerm>>>,
}

/// Preferences only score nodes, so they are left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Required<T> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<T>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodTerm {
    pub topology_key: String,
    /// A missing selector matches nothing, and an empty one everything.
    pub label_selector: Option<LabelSelector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
    pub match_label_keys: Vec<String>,
    pub mismatch_label_keys: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SpreadConstraint {
    pub topology_key: String,
    pub max_skew: u32,
    pub min_domains: Option<u32>,
    pub when_unsatisfiable: String,
    pub label_selector: Option<LabelSelector>,
    pub match_label_keys: Vec<String>,
    pub node_affinity_policy: Option<String>,
    pub node_taints_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodStatus {
    pub phase: String,
    pub reason: Option<String>,
    /// Why the kubelet rejected or evicted the pod.
    pub message: Option<String>,
    pub nominated_node_name: Option<String>,
    /// The kubelet sets it when it first sees the pod.
    pub start_time: Option<Timestamp>,
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
    #[serde(rename = "podIPs")]
    pub pod_ips: Vec<PodIp>,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    /// What the whole pod has now, with its overhead.
    pub resources: Option<Resources>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub allocated_resources: BTreeMap<String, Quantity>,
    pub resize: Option<String>,
    pub node_allocatable_resource_claim_statuses: Vec<ClaimStatus>,
}

/// Only that there is one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClaimStatus {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PodIp {
    pub ip: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerStatus {
    pub name: String,
    #[serde(rename = "containerID")]
    pub container_id: Option<String>,
    /// What the container has now, which differs from its spec during a resize.
    pub resources: Option<Resources>,
    #[serde(rename = "allocatedResources", skip_serializing_if = "BTreeMap::is_empty")]
    pub allocated_resources: BTreeMap<String, Quantity>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ready: bool,
    pub state: Option<ContainerState>,
    #[serde(rename = "lastState")]
    pub last_state: Option<ContainerState>,
    #[serde(rename = "restartCount")]
    pub restart_count: u32,
}

impl ContainerStatus {
    /// It waits because something failed, such as an image pull or its last run.
    pub fn is_failing(&self) -> bool {
        let waiting = self.state.as_ref().and_then(|state| state.waiting.as_ref());
        waiting.is_some_and(|waiting| !matches!(waiting.reason.as_str(), "ContainerCreating" | "PodInitializing"))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Waiting>,
    pub running: Option<Running>,
    pub terminated: Option<Box<Terminated>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Running {
    pub started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
    /// It may quote a pod's environment, so no snapshot has it.
    #[serde(skip_serializing)]
    pub message: String,
}
