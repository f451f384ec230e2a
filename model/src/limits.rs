//! What a node can run out of: addresses for its pods, and room in its conntrack table.

use std::net::IpAddr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The leases that the `host-local` IPAM plugin holds for sandboxes which the runtime no longer has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeakedLeases {
    /// The folder on the node that has a file for each lease.
    pub directory: String,
    /// When the latest of these leases was written, by the node's clock.
    pub newest: Timestamp,
    /// The pools that have such leases.
    pub pools: Vec<AddressPool>,
}

/// The ranges from which each pod gets one address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddressPool {
    /// How many addresses it can give out. Missing for leases in no range that the CNI configuration names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u32>,
    /// How many of its leases have leaked.
    pub leaked: u32,
    /// The lowest few of them.
    pub examples: Vec<IpAddr>,
}

/// A conntrack table that is short of room. It has no count of entries, which would change in every scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConntrackPressure {
    /// How short of room it is.
    pub level: ConntrackLevel,
    /// `net.netfilter.nf_conntrack_max`.
    pub limit: u32,
}

/// The worst is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ConntrackLevel {
    /// It has been over nine tenths full, and has not fallen below eight tenths since.
    NearlyFull,
    /// It has just been at its limit, where a new connection passes only if the kernel can evict another.
    Full,
    /// The kernel has just dropped packets for lack of room.
    Dropping,
}
