//! The parts of a workload that say how it makes and replaces pods.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AppliedFields, Meta, PodTemplate};

/// A Deployment, DaemonSet or other object with a pod template.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "WholeWorkload")]
pub struct WorkloadObject {
    pub metadata: Meta,
    pub spec: WorkloadSpec,
    #[serde(skip_serializing_if = "AppliedFields::is_empty")]
    pub applied: AppliedFields,
}

/// With the metadata that [`Meta`] drops. Only a snapshot has `applied`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WholeWorkload {
    metadata: Value,
    spec: WorkloadSpec,
    applied: Option<AppliedFields>,
}

impl TryFrom<WholeWorkload> for WorkloadObject {
    type Error = serde_json::Error;

    fn try_from(WholeWorkload { metadata, spec, applied }: WholeWorkload) -> Result<Self, Self::Error> {
        let applied = applied.unwrap_or_else(|| AppliedFields::of(&metadata));
        Ok(Self { metadata: Option::deserialize(metadata)?.unwrap_or_default(), spec, applied })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkloadSpec {
    pub replicas: Option<u32>,
    pub min_ready_seconds: Option<u32>,
    #[serde(alias = "updateStrategy")]
    pub strategy: Strategy,
    pub template: PodTemplate,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordinals: Option<Ordinals>,
}

/// How a StatefulSet numbers its pods.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ordinals {
    pub start: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Strategy {
    pub r#type: String,
    pub rolling_update: Option<RollingUpdate>,
}

/// Each limit is a number or a percentage.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RollingUpdate {
    pub max_unavailable: Value,
    pub max_surge: Value,
    /// So many of a StatefulSet's pods keep their template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<u32>,
}
