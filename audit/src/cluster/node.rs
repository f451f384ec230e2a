//! A node, and what its agent reported.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use jiff::Timestamp;
use portdrift_model::{REPORT_FORMAT, Scan};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Version;
use crate::object::{Labels, NodeObject, ReportObject, Taint};

/// Twice what an agent may write, and low enough that no report can exhaust the controller.
const MOST_REPORT_KIB: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub allocatable: BTreeMap<String, u64>,
    /// Missing when the control plane has stopped hearing from the kubelet.
    pub ready: Option<bool>,
    pub internal_addresses: Vec<IpAddr>,
    pub external_addresses: Vec<IpAddr>,
    pub pod_ranges: Vec<IpNet>,
    /// A cloud provider runs it, so an autoscaler may add more like it.
    pub in_cloud: bool,
    pub kubelet: Option<Version>,
    pub created: Timestamp,
    /// When something that the scheduler filters on is last known to have changed.
    pub changed: Timestamp,
}

impl Node {
    pub fn of(NodeObject { metadata, spec, status }: NodeObject) -> Self {
        let addresses = |kind: &str| {
            status
                .addresses
                .iter()
                .filter(|entry| entry.r#type == kind)
                .flat_map(|entry| entry.address.parse())
                .collect()
        };
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let created = metadata.creation_timestamp.unwrap_or_default();
        Self {
            name: metadata.name,
            uid: metadata.uid,
            labels: metadata.labels,
            annotations: metadata.annotations,
            cordoned: spec.unschedulable,
            taints: spec.taints,
            allocatable: status.allocatable.iter().map(|(name, amount)| (name.clone(), amount.counted(name))).collect(),
            ready: ready.map_or(Some(false), |ready| (ready.status != "Unknown").then(|| ready.status == "True")),
            internal_addresses: addresses("InternalIP"),
            external_addresses: addresses("ExternalIP"),
            pod_ranges: spec.pod_cidrs.iter().flat_map(|range| range.parse()).collect(),
            in_cloud: spec
                .provider_id
                .is_some_and(|id| !id.is_empty() && !id.starts_with("k3s:") && !id.starts_with("kind:")),
            kubelet: Version::parse(&status.node_info.kubelet_version),
            created,
            changed: created,
        }
    }

    pub fn schedules_like(&self, other: &Self) -> bool {
        (&self.uid, &self.labels, self.cordoned, &self.taints, &self.allocatable)
            == (&other.uid, &other.labels, other.cordoned, &other.taints, &other.allocatable)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub uid: String,
    /// The scan, or why there is none to use.
    pub scan: Result<Scan, String>,
    /// The generation of the last scan request that the agent answered.
    pub answered: i64,
    /// When this view first saw a request without its answer.
    pub unanswered_since: Option<Timestamp>,
    /// When this view last saw the report change.
    pub heard: Timestamp,
}

/// What can be read of a report of any format.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Envelope {
    format: u64,
    observed_generation: i64,
}

impl Report {
    pub fn of(ReportObject { metadata, status }: ReportObject, now: Timestamp) -> Self {
        let status = status.as_deref().map(RawValue::get);
        let envelope: Envelope = status.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        Self {
            uid: metadata.uid,
            scan: scan(status, envelope.format),
            answered: envelope.observed_generation,
            unanswered_since: (envelope.observed_generation < metadata.generation.unwrap_or(0)).then_some(now),
            heard: now,
        }
    }
}

fn scan(status: Option<&str>, format: u64) -> Result<Scan, String> {
    let text = status.ok_or("the agent has not written its first scan")?;
    if format > u64::from(REPORT_FORMAT) {
        return Err(format!(
            "the report has format {format} and this release reads {REPORT_FORMAT}: upgrade portdrift"
        ));
    }
    let size = text.len().div_ceil(1024);
    if size > MOST_REPORT_KIB {
        return Err(format!("the report has {size} KiB, over the limit of {MOST_REPORT_KIB} KiB: restart its agent"));
    }
    let mut scan: Scan =
        serde_json::from_str(text).map_err(|error| format!("the report is malformed ({error}): restart its agent"))?;
    // Thousands of these are held for as long as the controller runs.
    scan.sandboxes.shrink_to_fit();
    scan.listeners.shrink_to_fit();
    scan.mappings.shrink_to_fit();
    Ok(scan)
}
