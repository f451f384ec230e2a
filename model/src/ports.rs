//! The document of `/ports` and `ports -o json`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::Port;

/// Who holds which host port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    /// Always `portdrift.dev/v1`.
    pub api_version: String,
    /// When the cluster was read.
    #[serde(serialize_with = "crate::time::seconds")]
    pub generated_at: Timestamp,
    /// In order of number.
    pub ports: Vec<PortUse>,
    /// Nodes whose kernel could not be read in full.
    pub unread_nodes: Vec<String>,
}

/// One port across the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortUse {
    /// The port.
    pub port: Port,
    /// Its holders. Nodes on which every view says the same share an entry.
    pub holders: Vec<Holding>,
    /// Nodes that were read and on which no view has a holder. Listed only when one port is asked for.
    pub free_on: Option<Vec<String>>,
}

/// What each view says of a port on some nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Holding {
    /// The workload, Service or host process that holds it. Several are joined by ` + `.
    pub workload: String,
    /// Pods and Services that declare it.
    pub api: Vec<String>,
    /// What the scheduler counts, or is suspected of counting.
    pub scheduler: Vec<String>,
    /// Sandboxes that were started with it.
    pub runtime: Vec<String>,
    /// Sockets and rules.
    pub kernel: Vec<String>,
    /// The nodes.
    pub nodes: Vec<String>,
    /// Whether clients from outside get through to a socket. Missing where the node was not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reachable: Option<Reachable>,
    /// What is in their way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

/// Whether clients from outside get through to a port. The best is first.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum Reachable {
    Yes,
    /// Some do, as behind an allow-list or a rate limit.
    Some,
    Unknown,
    No,
}
