//! The listeners that an agent finds in a pod's own network.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Family, Port};

/// The listeners in one pod's own network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSockets {
    /// The pod's address.
    pub address: IpAddr,
    /// The ports that mappings lead to. Every listener on them is listed, and a few on others.
    pub ports: Vec<Port>,
    /// In order of port.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<PodListener>,
    /// It shows signs of translating or forwarding traffic itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forwards: bool,
    /// A mesh's proxy listens in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_mesh: bool,
}

/// A listener in a pod's own network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PodListener {
    /// The port in the pod.
    pub port: Port,
    /// `::` counts as both families.
    pub address: IpAddr,
    /// Connections wait in its accept queue, and the pod has turned others away.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overflows: bool,
}

impl PodSockets {
    /// The listener that takes traffic for the pod's address.
    pub fn listener(&self, port: Port) -> Option<&PodListener> {
        let reached = [self.address, Family::of(self.address).wildcard(), Family::IPv6.wildcard()];
        self.listeners.iter().find(|listener| listener.port == port && reached.contains(&listener.address))
    }
}
