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
#[serde(rename_all = "camelCase")]
pub struct PodListener {
    /// The port in the pod.
    pub port: Port,
    /// `::` counts as both families, unless `ipv6Only` is set.
    pub address: IpAddr,
    /// It is known to have `IPV6_V6ONLY`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ipv6_only: bool,
    /// It is on `::`, and could not be asked about that. Only the answer to a trace says so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ipv4_unknown: bool,
    /// It is known to be bound to the link `lo`, so only the pod itself can connect.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub loopback_only: bool,
    /// Its accept queue is full. Where the limit is unknown: connections wait in it, and the pod has turned some away.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overflows: bool,
}

impl PodSockets {
    /// The listener that takes traffic for the pod's address.
    pub fn listener(&self, port: Port) -> Option<&PodListener> {
        self.listeners.iter().find(|it| it.port == port && !it.loopback_only && it.has_address(self.address))
    }
}

impl PodListener {
    fn has_address(&self, address: IpAddr) -> bool {
        let is_dual_stack = self.address == Family::IPv6.wildcard() && !self.ipv6_only;
        is_dual_stack || [address, Family::of(address).wildcard()].contains(&self.address)
    }
}
