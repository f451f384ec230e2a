//! kube-proxy's rules for NodePorts and external addresses, summed up so that they fit in any report.

use std::{
    collections::BTreeSet,
    fmt,
    net::{IpAddr, SocketAddr},
};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use strum::Display;

use crate::{Family, Port};

/// Where a Service takes traffic from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Frontend {
    /// A NodePort, or the port of an external address.
    pub port: Port,
    /// For a NodePort, the wildcard of its family.
    pub address: IpAddr,
}

/// How kube-proxy implements Services.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum ProxyMode {
    Iptables,
    Nftables,
    Ipvs,
    /// One that a later release knows.
    #[serde(other)]
    Other,
}

/// One reading of kube-proxy's rules. An external address that leads to no endpoint counts as having no rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Proxy {
    /// By the node's clock. The rules are read for each scan request and each heartbeat.
    pub read_at: Timestamp,
    /// Why they could not be read, and the fix. The fields below then prove nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
    /// Missing on a node that has no rules of kube-proxy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<ProxyMode>,
    /// The families that it has rules for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub families: Vec<Family>,
    /// For each group of frontends, the sum of their digests. With none, `entries` has every frontend.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub digests: Vec<u32>,
    /// The frontends that are in no sum, as the request asked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<Frontend>,
    /// The groups whose frontends are all in `entries`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listed_groups: Vec<u8>,
    /// In order of frontend.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<ProxyEntry>,
}

/// Where a node sends one frontend's traffic from outside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxyEntry {
    /// What clients connect to.
    pub frontend: Frontend,
    /// `namespace/name`, where the rule names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// Of the frontend and all its endpoints.
    pub digest: u32,
    /// How many endpoints it has.
    pub endpoint_count: u32,
    /// The first of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<SocketAddr>,
}

/// What a scan request wants to know of kube-proxy's rules. A merge patch writes it, so no field is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProxyRequest {
    /// The groups whose frontends are to be listed one by one.
    pub listed_groups: Vec<u8>,
    /// Frontends that changed a moment ago. They would make their groups' sums differ for no fault.
    pub left_out: Vec<Frontend>,
}

impl Frontend {
    /// How many groups the frontends are dealt into.
    pub const GROUPS: usize = 64;

    /// The NodePort `port`, as clients of `family` use it.
    pub fn node_port(port: Port, family: Family) -> Self {
        Self { port, address: family.wildcard() }
    }

    /// Whether it is a NodePort, and no external address.
    pub fn is_node_port(self) -> bool {
        self.address.is_unspecified()
    }

    /// The group that it is summed up in.
    pub fn group(self) -> u8 {
        self.hasher().finalize()[0] % Self::GROUPS as u8
    }

    /// What it adds to its group's sum when it leads to `endpoints`. 0 stands for no rule.
    pub fn digest(self, endpoints: &BTreeSet<SocketAddr>) -> u32 {
        if endpoints.is_empty() && !self.is_node_port() {
            return 0;
        }
        let add = |hasher, endpoint: &SocketAddr| add_address(hasher, endpoint.ip(), endpoint.port());
        let hash = endpoints.iter().fold(self.hasher(), add).finalize();
        Self::add_digests(u32::from_be_bytes([hash[1], hash[2], hash[3], hash[4]]), 0).max(1)
    }

    /// A sum stays below 2³¹, as some clients of the API read no larger number.
    pub fn add_digests(sum: u32, digest: u32) -> u32 {
        sum.wrapping_add(digest) & (u32::MAX >> 1)
    }

    fn hasher(self) -> Sha256 {
        add_address(Sha256::new_with_prefix([self.port.protocol as u8]), self.address, self.port.number)
    }
}

fn add_address(hasher: Sha256, address: IpAddr, port: u16) -> Sha256 {
    let hasher = hasher.chain_update(port.to_be_bytes());
    match address {
        IpAddr::V4(address) => hasher.chain_update(address.octets()),
        IpAddr::V6(address) => hasher.chain_update(address.octets()),
    }
}

impl fmt::Display for Frontend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_node_port(), Family::of(self.address)) {
            (true, Family::IPv4) => write!(f, "NodePort {}", self.port),
            (true, Family::IPv6) => write!(f, "NodePort {} over IPv6", self.port),
            (false, _) => write!(f, "{}/{}", SocketAddr::new(self.address, self.port.number), self.port.protocol),
        }
    }
}

impl Proxy {
    /// Whether `entries` has every frontend of `group`.
    pub fn lists(&self, group: u8) -> bool {
        self.digests.is_empty() || self.listed_groups.contains(&group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Agents and controllers of different releases must agree on these. They are from Python's hashlib.
    #[test]
    fn a_group_and_a_digest_never_change() {
        let frontend = Frontend::node_port(Port::udp(30053), Family::IPv4);
        let endpoints = ["10.1.0.5:53".parse().unwrap(), "10.1.0.6:53".parse().unwrap()].into();
        assert_eq!((frontend.group(), frontend.digest(&endpoints)), (47, 1_268_409_711));
    }
}
