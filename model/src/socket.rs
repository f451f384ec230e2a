//! Sockets in the node's network namespace, and who holds them.

use std::{net::IpAddr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Family, Port};

/// A socket that occupies a local port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Socket {
    /// The local port.
    pub port: Port,
    /// The local address. An IPv4-mapped one is given as IPv4.
    pub address: IpAddr,
    /// Bound to `::` without `IPV6_V6ONLY`, so it holds the IPv4 port too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dual_stack: bool,
    /// Whether it takes traffic, or only blocks `bind`.
    pub state: SocketState,
    /// The link that it is tied to with `SO_BINDTODEVICE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// Missing when the owner could not be identified.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Arc<Process>>,
    /// With no `process`, the cgroup that the socket was made in, if that is a host service's and so no pod's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_cgroup: Option<String>,
}

/// What a socket does with its port.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SocketState {
    /// A TCP or SCTP listener, or an unconnected UDP socket.
    Listening,
    /// A TCP socket that is bound and does not listen.
    Bound,
    /// An outgoing connection whose source port this is.
    Connected,
}

/// A process, without its command line or environment.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    /// Its id on the node.
    pub pid: u32,
    /// The kernel's short name for it. The process chooses this text.
    pub name: String,
    /// The systemd unit of a host process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The UID of its pod as the node knows it: for a static pod, the config hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    /// The id of its container, without the runtime's prefix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container_id: Option<String>,
    /// `docker` or `podman`, for a container of theirs that is in no pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container_engine: Option<String>,
    /// The user whose own systemd runs its unit or its container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_id: Option<u32>,
    /// When it started, in clock ticks since boot. Given only for a bound socket, which `ss` may not show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<u64>,
}

impl Socket {
    /// Whether the socket holds its port on `address`, or for a wildcard on any address of that family.
    pub fn holds(&self, address: IpAddr) -> bool {
        let same_family = Family::of(self.address) == Family::of(address);
        self.dual_stack
            || (same_family && (self.address == address || self.address.is_unspecified() || address.is_unspecified()))
    }
}
