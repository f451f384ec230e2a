//! kube-proxy's rules for every Service, summed up so that they fit in any report.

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

use crate::{Datapath, Family, Port, UdpFlow};

/// Where a Service takes traffic: a NodePort, or a port of a cluster IP or an external address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Frontend {
    /// A NodePort, or the Service's own port.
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

/// One reading of kube-proxy's rules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Proxy {
    /// By the node's clock. The rules are read for each scan request and each heartbeat.
    pub read_at: Timestamp,
    /// Why they could not be read, and the fix. The fields below then prove nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
    /// Why the rules for cluster IPs are in no sum and no list.
    #[serde(skip)]
    pub cluster_ips_unread: Option<String>,
    /// Those of the first back end that has any.
    #[serde(flatten)]
    pub rules: ProxyRules,
    /// Those that take packets in further back ends. Only the API can tell which set is in use.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_rules: Vec<ProxyRules>,
    /// The name that the running kube-proxy takes its node to have, where that could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// The first active UDP flows that go elsewhere than the rules would send a new one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stray_flows: Vec<ServiceFlow>,
    /// Why those could not be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flows_unread: Option<String>,
}

/// kube-proxy's rules in one back end. An address that leads to no endpoint counts as having no rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProxyRules {
    /// Missing on a node that has no rules of kube-proxy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<ProxyMode>,
    /// The back end that holds them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datapath: Option<Datapath>,
    /// The families that it has rules for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub families: Vec<Family>,
    /// Those of them whose table is switched off.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dormant: Vec<Family>,
    /// For each group of frontends, the sum of their digests. With none, `entries` has every frontend.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub digests: Vec<u32>,
    /// The frontends that are in no sum, as the request asked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<Frontend>,
    /// The groups whose frontends are all in `entries` or `matching`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listed_groups: Vec<u8>,
    /// Further frontends that are in `entries` if they have a rule.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listed: Vec<Frontend>,
    /// In order of frontend.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<ProxyEntry>,
    /// The digests of the listed frontends that are as the request expected, in order. They have no entry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matching: Vec<u32>,
    /// What is wrong with the rules, whatever the API says.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<ProxyFault>,
}

/// One thing that goes wrong on the way through kube-proxy's rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxyFault {
    /// What it does to connections.
    pub effect: ProxyFaultEffect,
    /// The table, and what its rules do.
    pub detail: String,
    /// The cause is a rule that kube-proxy did not write, so a restart does not help.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_foreign: bool,
    /// How many frontends it hurts.
    pub count: u32,
    /// The first of them.
    #[serde(default)]
    pub frontends: Vec<Frontend>,
}

/// What a fault in kube-proxy's rules does to connections, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ProxyFaultEffect {
    /// Those of pods and outside clients are sent to no endpoint.
    Untranslated,
    /// The same, because another program's rule turns their tracking off.
    Untracked,
    /// Such a rule keeps them for a cache on the node, which no longer listens.
    CacheGone,
    /// Such a cache listens, and the firewall stops them.
    CacheClosed,
    /// The node's own are sent to no endpoint.
    UntranslatedFromNode,
    /// Those of outside clients go to another node with their own source, so the replies take another way.
    Unmasqueraded,
    /// Another program's rule sends them somewhere else, which may be meant.
    Diverted,
    /// The node's own go to another node with a source that may have no way back.
    UnmasqueradedFromNode,
    /// A pod that is sent to itself sees its own address as the source, and drops the packet.
    NoHairpin,
    /// One that a later release knows.
    #[serde(other)]
    Other,
}

/// Tracked UDP flows to a Service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct ServiceFlow {
    pub frontend: Frontend,
    pub flow: UdpFlow,
}

/// Where a node sends one frontend's traffic. Behind a NodePort or an external address, that of outside clients.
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
    /// Further frontends to list.
    pub listed: Vec<Frontend>,
    /// The digests that the frontends of those groups should have. One that has such a digest needs no entry.
    pub expected: Vec<u32>,
    /// Frontends for which several rules are right. They would make their groups' sums differ for no fault.
    pub left_out: Vec<Frontend>,
}

impl Frontend {
    /// How many groups the frontends are dealt into.
    pub const GROUPS: usize = 64;

    /// The NodePort `port`, as clients of `family` use it.
    pub fn node_port(port: Port, family: Family) -> Self {
        Self { port, address: family.wildcard() }
    }

    /// Whether it is a NodePort, and has no address of its own.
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

    /// Takes `digest` out of `sum` again.
    pub fn subtract_digest(sum: u32, digest: u32) -> u32 {
        Self::add_digests(sum, digest.wrapping_neg())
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

impl ProxyRules {
    /// Whether each frontend of `group` that has a rule is in `entries` or `matching`.
    pub fn lists(&self, group: u8) -> bool {
        self.digests.is_empty() || self.listed_groups.contains(&group)
    }

    /// Whether no Service has a rule.
    pub fn is_empty(&self) -> bool {
        self.digests.is_empty() && self.entries.is_empty()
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
