//! The snapshot format: a header, and Kubernetes objects cut down to what the audit reads.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use jiff::Timestamp;
use portdrift_audit::engine::SavedState;
use portdrift_client::ClusterInfo;
use portdrift_cluster::{
    SandboxAttempt, Symptoms,
    object::{Object, ObjectKind},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use strum::VariantArray;

use super::documents;

#[cfg(all(test, target_os = "linux"))]
mod round_trip;

const KIND: &str = "Snapshot";

/// The newest format that this release writes and reads.
pub const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub format: u32,
    pub taken_at: Timestamp,
    #[serde(flatten)]
    pub cluster: ClusterInfo,
    /// The kinds that were listed. Of any other kind, no item does not mean that the cluster had none.
    pub kinds: BTreeSet<String>,
    /// The ids of findings that the items show, and that were gone some seconds later.
    #[serde(default)]
    pub fleeting: BTreeSet<String>,
    /// The nodes whose agent did not answer the scan request that its report holds.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub silent_agents: BTreeSet<String>,
    /// The text of the installed chart's ignore file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignore_file: Option<String>,
    /// The text of its baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline_file: Option<String>,
    /// What the controller had established, which one look may not show.
    #[serde(default, skip_serializing_if = "SavedState::is_empty")]
    pub established: SavedState,
    /// What Events say of the pods that have hostPorts and no sandbox.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sandbox_attempts: BTreeMap<String, SandboxAttempt>,
    /// What `why` needs to know of the pods that do not run and the workloads that lack pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symptoms: Option<Symptoms>,
}

/// For [`Header::kinds`].
pub fn kinds() -> BTreeSet<String> {
    ObjectKind::VARIANTS.iter().map(ToString::to_string).collect()
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    api_version: &'static str,
    kind: &'static str,
    #[serde(flatten)]
    header: Header,
    items: Vec<Box<RawValue>>,
}

impl Snapshot {
    pub fn new(header: Header, items: Vec<Box<RawValue>>) -> Self {
        Self { api_version: portdrift_model::API_VERSION, kind: KIND, header, items }
    }
}

/// Fails for a snapshot that this release cannot read.
pub fn is_snapshot(document: &Value) -> Result<bool> {
    // Longhorn and others have a kind of this name too.
    let is_ours = document["apiVersion"].as_str().is_none_or(|version| version.starts_with("portdrift.dev/"));
    let is_snapshot = is_ours && document["kind"] == KIND;
    if let Some(format) = document["format"].as_u64().filter(|format| is_snapshot && *format > u64::from(FORMAT)) {
        bail!(
            "the snapshot has format {format}, and this release reads formats up to {FORMAT}. Please upgrade portdrift"
        );
    }
    Ok(is_snapshot)
}

/// One line for an object.
pub fn item(object: &Object) -> serde_json::Result<Box<RawValue>> {
    let mut value = serde_json::to_value(object)?;
    prune_object(object.kind(), &mut value);
    serde_json::value::to_raw_value(&value)
}

/// Removes what Kubernetes takes for absent. A report is portdrift's own, and its empty lists count.
pub fn prune_object(kind: ObjectKind, object: &mut Value) {
    match object.get_mut("metadata") {
        Some(metadata) if kind == ObjectKind::PortReport => documents::prune(metadata),
        _ => documents::prune(object),
    }
}
