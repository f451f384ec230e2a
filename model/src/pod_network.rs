//! What an agent finds when it follows a few typical connections of its node's pods.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Block, Family, Port};

/// A node's part of the pod network. It names only what is wrong, and what other nodes must know to reach this one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodNetwork {
    /// What stops the typical connections.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<PodFault>,
    /// How pods' connections leave the cluster, for each family in which the node has a pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub egress: Vec<Egress>,
    /// How a tunnel's outer packets go, for each family of pods whose nearest peer is in the node's own subnet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub underlay: Vec<Underlay>,
    /// The node's VXLAN devices.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tunnels: Vec<TunnelEnd>,
    /// The ranges that a routing daemon keeps a blackhole route for. Calico marks a node's own blocks in this way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub blocks: Vec<IpNet>,
    /// Something on the way of those connections that is not read, such as a tc program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_judged: Option<String>,
    /// Why some of them could not be followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
}

/// One thing that stops pods' connections.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodFault {
    /// If it does not stop everyone, the connections work only while a neighbour remembers a MAC address.
    pub block: Block,
    /// The connections that it stops.
    pub flows: Vec<PodFlow>,
    /// The addresses of the pods that it hurts.
    pub pods: Vec<IpAddr>,
    /// Set if it is a firewall rule that stops only this one of the ports that were tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// The address that stood for a pod of another node. The agent cannot know that it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<IpAddr>,
}

/// A typical connection of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PodFlow {
    /// From its own node, as the kubelet's probes are.
    FromNode,
    /// To another pod of its node.
    ToPodHere,
    /// To a pod of another node.
    ToPodElsewhere,
    /// From a pod of another node.
    FromPodElsewhere,
    /// To a Service, up to where an endpoint is chosen.
    ToAnyService,
    /// To a Service whose endpoint is another pod of its node.
    ToService,
    /// To a Service whose endpoint is the pod itself.
    ToItself,
    /// To a host outside the cluster.
    ToOutside,
    /// To its own address, which takes the same way as `localhost`.
    InsidePod,
    /// From the node, or a hostNetwork pod, to a pod of another node.
    NodeToPodElsewhere,
    /// From the node, or a hostNetwork pod, to a Service whose endpoint is a pod of the node.
    NodeToService,
    /// A connection of a later release.
    #[serde(other)]
    Other,
}

impl PodFlow {
    /// Whether its other end stands for the pods of other nodes.
    pub fn has_peer(self) -> bool {
        matches!(self, Self::ToPodElsewhere | Self::FromPodElsewhere | Self::NodeToPodElsewhere)
    }

    /// Whether it stands for the connections of hostNetwork pods, and not for those of one pod.
    pub fn is_of_host_network(self) -> bool {
        matches!(self, Self::NodeToPodElsewhere | Self::NodeToService)
    }
}

/// How a tunnel's outer packets go to a node in the same subnet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Underlay {
    /// That of the pods whose packets it carries.
    pub family: Family,
    /// Set if they go by this gateway, and not straight to that node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detour: Option<IpAddr>,
}

/// How pods' connections of one family leave the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct Egress {
    pub family: Family,
    pub way: EgressWay,
    /// What stops them, if the way is `stopped`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
}

/// What becomes of a connection to a host outside the cluster, from the best outcome to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EgressWay {
    /// It leaves with an address of the node.
    Masqueraded,
    /// It leaves with the pod's own address.
    Unchanged,
    /// A firewall rule decides.
    Filtered,
    /// A route or a link stops it, or a rule stops only its reply.
    Stopped,
    /// It meets something that is not read.
    #[serde(other)]
    Unknown,
}

/// A VXLAN device, as its peers must address it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub struct TunnelEnd {
    pub link: String,
    pub is_up: bool,
    pub mac: String,
    pub vni: u32,
    pub port: u16,
    /// The source of its outer packets, if it has a fixed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local: Option<IpAddr>,
    /// Its own address, which peers use as a next hop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
}
