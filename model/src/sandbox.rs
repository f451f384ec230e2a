//! What the container runtime says it runs.

use std::{net::IpAddr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Port;

/// The container runtime that answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Runtime {
    /// Such as `containerd` or `cri-o`.
    pub name: String,
    /// Its own version.
    pub version: String,
    /// The path of its socket on the node.
    pub socket: String,
}

/// The CNI network that pods join.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CniNetwork {
    /// The network's name.
    pub name: String,
    /// The `type` of each plugin in its chain.
    pub plugins: Vec<String>,
    /// Whether a plugin of the chain has the `portMappings` capability, without which it is given no hostPort.
    #[serde(rename = "portMappings")]
    pub port_mappings: bool,
}

/// A ready pod sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    /// The runtime's id for it.
    pub id: String,
    /// The pod's namespace.
    pub namespace: Arc<str>,
    /// The pod's name.
    pub name: Arc<str>,
    /// The pod's UID as the node knows it: for a static pod, the config hash.
    pub uid: Arc<str>,
    /// The kubelet started it from a file or URL, so the API server need not know it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_static: bool,
    /// It shares the node's network.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host_network: bool,
    /// Its own addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
    /// The host ports that the kubelet asked for: intent, not rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortMapping>,
    /// The pod's `terminationGracePeriodSeconds`, if it is above 30 and the agent has seen one of its containers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub termination_grace_seconds: Option<u32>,
}

/// A host port that the kubelet asked the runtime for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortMapping {
    /// The port on the node.
    pub port: Port,
    /// The `hostIP`, where one was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The port in the pod.
    pub container_port: u16,
}
