//! Address translations of a node's ports, in one model for every datapath.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Family, Port};

/// Where a packet enters the NAT rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    /// From outside the node.
    Prerouting,
    /// From a process on the node.
    Output,
}

impl Hook {
    /// The way that the users of `address` come: only the node itself can reach its loopback.
    pub fn toward(address: IpAddr) -> Self {
        if address.is_loopback() { Self::Output } else { Self::Prerouting }
    }
}

/// A rule that sends traffic for one of the node's ports elsewhere.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mapping {
    /// The port on the node.
    pub port: Port,
    /// The address that it applies to. `0.0.0.0` or `::` is every local address of that family.
    pub address: IpAddr,
    /// Where the traffic goes. Missing for a Service, whose endpoints change too often to report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<SocketAddr>,
    /// What implements it.
    pub datapath: Datapath,
    /// Who it says it is for.
    pub origin: Origin,
    /// Its turn for packets from outside. Missing when none reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prerouting: Option<Place>,
    /// Its turn for packets from the node itself. Missing when none reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Place>,
    /// It leaves out loopback addresses, though `address` is a wildcard.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_loopback: bool,
    /// Where to look for it, such as `nat/CNI-HOSTPORT-DNAT`.
    pub location: String,
    /// For a hostPort, the arguments that make [`Mapping::program`] delete it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removal: Vec<String>,
}

/// A way of implementing mappings.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Datapath {
    IptablesNft,
    IptablesLegacy,
    Nftables,
    Cilium,
    Ipvs,
}

/// Who a mapping is for, as far as the rule itself says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// A pod's hostPort.
    HostPort(SandboxHint),
    /// A Service's NodePort.
    NodePort {
        /// `namespace/name`, where the rule names it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        service: Option<String>,
    },
    /// A Service's external or load balancer IP that is an address of this node.
    ExternalIp {
        /// `namespace/name`, where the rule names it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        service: Option<String>,
    },
    /// A mapping that Kubernetes did not ask for: Docker's, Antrea's or an administrator's.
    Other {
        /// Who made it, or the chain that it stands in.
        name: String,
    },
}

/// What a hostPort rule tells of its pod. Each datapath gives another part.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SandboxHint {
    /// The sandbox's id. The agent fills it in from a hash when a ready sandbox has that hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    /// A hash of the sandbox's id that belongs to no ready sandbox that the agent knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox_hash: Option<String>,
    /// The CNI network. Podman and nerdctl write the same rules under networks of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// `namespace/name`, or Cilium's bare name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The pod's UID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
}

/// A mapping's turn among those for the same port and family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    /// The priority of its base chain. Lower goes first.
    pub priority: i32,
    /// Tells base chains apart. The order of two with one priority cannot be read.
    pub chain: u32,
    /// Its order under that base chain. Lower goes first.
    pub rank: u32,
}

/// A NAT rule that may take or divert a local port's traffic, and that the agent does not understand.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Undecoded {
    /// The one port that it can affect. Missing when it could be any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// What implements it.
    pub datapath: Datapath,
    /// Where it stands, and what about it is not understood.
    pub detail: String,
}

impl Mapping {
    /// The family of the traffic that it takes.
    pub fn family(&self) -> Family {
        Family::of(self.address)
    }

    /// Its turn at `hook`, if packets reach it there.
    pub fn place(&self, hook: Hook) -> Option<Place> {
        match hook {
            Hook::Prerouting => self.prerouting,
            Hook::Output => self.output,
        }
    }

    /// Whether it applies to the local address `destination`. A wildcard stands for an address that no rule names.
    pub fn covers(&self, destination: IpAddr) -> bool {
        let skipped = self.skips_loopback && destination.is_loopback();
        self.address == destination || (self.address == Family::of(destination).wildcard() && !skipped)
    }

    /// The program that edits its datapath.
    pub fn program(&self) -> &'static str {
        self.datapath.program(self.family())
    }
}

impl Datapath {
    /// The program that shows and changes its rules for `family`.
    pub fn program(self, family: Family) -> &'static str {
        match (self, family) {
            (Datapath::IptablesNft, Family::IPv4) => "iptables-nft",
            (Datapath::IptablesNft, Family::IPv6) => "ip6tables-nft",
            (Datapath::IptablesLegacy, Family::IPv4) => "iptables-legacy",
            (Datapath::IptablesLegacy, Family::IPv6) => "ip6tables-legacy",
            (Datapath::Nftables, _) => "nft",
            (Datapath::Cilium, _) => "cilium-dbg",
            (Datapath::Ipvs, _) => "ipvsadm",
        }
    }
}
