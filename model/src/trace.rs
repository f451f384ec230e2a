//! The document of `/trace` and `trace -o json`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

/// The way of a new connection to a node's port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    /// Always `portdrift.dev/v1`.
    pub api_version: String,
    /// When the cluster was read.
    #[serde(serialize_with = "crate::time::seconds")]
    pub generated_at: Timestamp,
    /// The node that the client connects to.
    pub node: String,
    /// Whether the connection reaches a socket.
    pub verdict: TraceVerdict,
    /// The same in one sentence, with the cause.
    pub conclusion: String,
    /// In the packet's order. A step may come twice.
    pub hops: Vec<Hop>,
    /// Shell commands that fix it. Lines of advice start with `#`.
    pub remedy: String,
    /// What this answer does not cover.
    pub not_checked: Vec<String>,
    /// When no node was named: the nodes by how the connection ends, worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<TraceGroup>,
}

/// Whether a connection reaches a socket. The worst is last.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub enum TraceVerdict {
    Delivered,
    Unknown,
    Blocked,
}

/// One step of the way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct Hop {
    /// The node that it happens on.
    #[serde(default)]
    pub node: String,
    pub step: HopStep,
    pub state: HopState,
    pub detail: String,
}

/// The parts of the way.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum HopStep {
    Address,
    Nat,
    Service,
    Route,
    Firewall,
    Link,
    Tunnel,
    Socket,
}

/// How a step goes. The broken one is the cause, which is not always where the packet is lost.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum HopState {
    Ok,
    Unknown,
    Broken,
}

/// Nodes on which a connection ends in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TraceGroup {
    /// Their names.
    pub nodes: Vec<String>,
    /// Whether the connection reaches a socket on them.
    pub verdict: TraceVerdict,
    /// That of the first node.
    pub conclusion: String,
}
