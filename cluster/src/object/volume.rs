//! The parts of volumes and their claims that decide where a pod can run.

use serde::{Deserialize, Serialize};

use super::{Meta, NodeTerms};

/// Only whether a pod's volume is of a type that the scheduler's volume plugins look at, and its claim.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodVolume {
    #[serde(alias = "ephemeral", alias = "gcePersistentDisk", alias = "awsElasticBlockStore", alias = "azureDisk")]
    #[serde(alias = "iscsi", alias = "rbd")]
    pub persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_name: Option<String>,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeObject {
    pub metadata: Meta,
    pub spec: VolumeSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeSpec {
    pub node_affinity: Option<VolumeAffinity>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeAffinity {
    pub required: Option<NodeTerms>,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimObject {
    pub metadata: Meta,
    pub spec: ClaimSpec,
    pub status: ClaimPhase,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimSpec {
    pub volume_name: String,
    pub storage_class_name: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimPhase {
    pub phase: String,
}
