//! The `PortReport` resource, through which an agent and the controller talk.

use ipnet::IpNet;
use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Port, ProxyRequest, Scan, TraceRequest,
    handshake::{FlowAnswer, FlowRequest},
};

/// The `status.format` that this release writes, and the newest that it reads.
pub const REPORT_FORMAT: u32 = 2;

/// The most that [`PortReportStatus::deflated`] may hold.
pub const MAX_INFLATED_BYTES: usize = 3 << 20;

/// What the controller wants from a node's agent.
#[allow(clippy::duplicated_attributes, reason = "two columns can have one type")]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "portdrift.dev", version = "v1", kind = "PortReport", status = "PortReportStatus")]
#[kube(doc = "The ports really in use on one node, as its portdrift agent reads them.")]
#[kube(printcolumn(name = "Listeners", type_ = "integer", json_path = ".status.listenerCount"))]
#[kube(printcolumn(name = "Mappings", type_ = "integer", json_path = ".status.mappingCount"))]
#[kube(printcolumn(name = "Runtime", type_ = "string", json_path = ".status.runtime.name"))]
#[kube(printcolumn(name = "Unread", type_ = "string", json_path = ".status.unread"))]
#[kube(printcolumn(name = "Truncated", type_ = "boolean", json_path = ".status.truncated"))]
#[kube(printcolumn(name = "Written", type_ = "date", json_path = ".status.writtenAt"))]
#[serde(rename_all = "camelCase")]
pub struct PortReportSpec {
    /// Asks for a fresh scan. The answer is the status whose `observedGeneration` has caught up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scan_request: Option<ScanRequest>,
}

/// A request for a fresh scan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ScanRequest {
    /// Any new value, so that asking the same again is a change.
    pub nonce: String,
    /// The ports in question. They are inspected once, and survive truncation until the next request.
    #[serde(default)]
    pub ports: Vec<Port>,
    /// Connections to follow, once for each value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceRequest>,
    /// A TCP connection to look up in the conntrack table, once for each value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flow: Option<FlowRequest>,
    /// What is wanted of kube-proxy's rules.
    #[serde(default)]
    pub proxy: ProxyRequest,
    /// The ranges of other nodes' pods to follow a packet to.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub ranges: Vec<IpNet>,
}

/// What the agent last read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PortReportStatus {
    /// The version of this format. A reader treats a newer one as a coverage gap.
    pub format: u32,
    /// The agent's release.
    pub agent_version: String,
    /// The report's generation when this scan began.
    pub observed_generation: i64,
    /// By the node's clock, and so only for display.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_at: Option<Timestamp>,
    /// How many listeners there were before truncation.
    pub listener_count: u32,
    /// How many mappings there were before truncation.
    pub mapping_count: u32,
    /// The failed sources, joined by commas, for `kubectl get`.
    pub unread: String,
    /// A scan of more than 128 KiB, or with a long trace, stands here, as JSON, deflated and in base64, and not in the fields below.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deflated: Option<String>,
    /// The answer to the last request for a flow. The first write after a minute leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow: Option<FlowAnswer>,
    /// The node's ports.
    #[serde(flatten)]
    pub scan: Scan,
}
