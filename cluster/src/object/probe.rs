//! Where a container's probes connect to. Paths, headers and commands may hold secrets, and are never kept.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Probe {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_get: Option<Box<ProbeTarget>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp_socket: Option<Box<ProbeTarget>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc: Option<Box<ProbeTarget>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeTarget {
    /// Missing for the pod's own address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// A number, or the name of a declared port.
    pub port: Value,
}

impl Probe {
    pub fn target(&self) -> Option<&ProbeTarget> {
        self.http_get.as_deref().or(self.tcp_socket.as_deref()).or(self.grpc.as_deref())
    }
}
