//! A node's routes to the pods of other nodes: summed up, and in full where the controller asks.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Block, Crossing, Sketch};

/// The most ranges that one request has followed.
pub const MOST_FOLLOWED_RANGES: usize = 8;

/// The routes that have a gateway or use a tunnel, apart from default routes. Only the API knows which lead to pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PeerRoutes {
    /// Why they could not be read, and the fix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
    /// Each route's range, with the host that gets its packets: the gateway, or the far end of the tunnel.
    #[serde(skip_serializing_if = "Sketch::is_empty")]
    #[schemars(with = "Option<String>")]
    pub receivers: Sketch,
    /// The range of each route into a VXLAN tunnel, with the MAC address that its frames are for.
    #[serde(skip_serializing_if = "Sketch::is_empty")]
    #[schemars(with = "Option<String>")]
    pub macs: Sketch,
    /// The node's addresses, with their prefixes, on the links that packets for other nodes leave by.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub subnets: Vec<IpNet>,
    /// Some of the routes use a tunnel that is not VXLAN, such as IPIP or WireGuard.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_other_tunnel: bool,
    /// The ranges that the request named, and those of routes that hide a part of another.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub followed: Vec<FollowedRange>,
}

/// What the routes and links do with a pod's packet for a range. The firewall is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct FollowedRange {
    #[schemars(with = "String")]
    pub range: IpNet,
    /// How it leaves the node, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crossing: Option<Crossing>,
    /// A policy rule or a narrower route that takes it before the main table's route for the range can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diverted: Option<String>,
    /// What stops it, or may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
}

/// The address that stands for all of `range`. The first two are often the node's own.
pub fn typical_address(range: IpNet) -> IpAddr {
    let mut addresses = range.trunc().subnets(range.max_prefix_len()).into_iter().flatten();
    addresses.nth(2).unwrap_or(range).addr()
}
