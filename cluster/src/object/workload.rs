//! The parts of a workload that say how it makes and replaces pods.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Meta, PodTemplate};

/// A Deployment, DaemonSet or other object with a pod template.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadObject {
    pub metadata: Meta,
    pub spec: WorkloadSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkloadSpec {
    pub replicas: Option<u32>,
    pub min_ready_seconds: Option<u32>,
    #[serde(alias = "updateStrategy")]
    pub strategy: Strategy,
    pub template: PodTemplate,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Strategy {
    pub r#type: String,
    pub rolling_update: Option<RollingUpdate>,
}

/// Each is a number or a percentage.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RollingUpdate {
    pub max_unavailable: Value,
    pub max_surge: Value,
}
