//! What an agent finds when it follows a connection through its node's firewall and routes.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Datapath, Family, Port, fix::Fix};

/// What happens to connections besides their translation. A port with no block is open as far as its socket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Paths {
    /// Why no connection could be followed, and the fix. The lists below then prove nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
    /// The addresses at which a port on a wildcard was followed. Any other port was followed at its own address.
    pub addresses: Vec<IpAddr>,
    /// What stops connections to mapped ports and listeners.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked: Vec<BlockedPorts>,
    /// hostPort rules that take traffic which is not for the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub captures: Vec<Capture>,
    /// The sockets of the pods that mappings lead to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodSockets>,
    /// The ports of the node's own listeners whose accept queue is full.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub full_queues: Vec<Port>,
    /// The answer to the last request for a trace. It stays for about a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traced: Option<Box<TracedPath>>,
}

/// One block, on each of these ports at each of these addresses of the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct BlockedPorts {
    pub block: Block,
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<Port>,
}

/// A rule, route or setting that stops a connection, or may.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    /// Whom it stops.
    pub extent: Extent,
    /// How it stops them.
    pub cause: Cause,
    /// Where it stands and what it says, as its own tool prints it.
    pub text: String,
    /// What decides, unless it stops everyone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<String>,
    /// Its place in netfilter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<RulePlace>,
    /// The command that undoes a route or a setting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undo: Vec<String>,
    /// For a firewall rule that stops everyone: how to let only one port's connections through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
}

/// Whom a block stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Extent {
    /// Every client from outside, or the one client that was asked about.
    Everyone,
    /// Some clients or connections, as an allow-list or a rate limit does.
    Some,
    /// It depends on a match that cannot be judged.
    #[serde(other)]
    Unknown,
}

/// How a block stops a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// A rule or a chain's policy drops it.
    Dropped,
    /// A rule refuses it.
    Rejected,
    /// A rule exempts it from connection tracking, and so from NAT.
    Untracked,
    /// The node does not forward.
    ForwardingOff,
    /// No route leads to its target, or back.
    NoRoute,
    /// kube-proxy refuses it, as its Service has no endpoint.
    NoEndpoint,
    /// kube-proxy drops it, as the Service's policy is `Local` and this node has no endpoint.
    NoLocalEndpoint,
    /// Anything else.
    #[serde(other)]
    Other,
}

/// Where a firewall rule stands, and what it saw.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RulePlace {
    /// The back end that holds it.
    pub datapath: Datapath,
    /// As nft names it: `ip`, `ip6`, `inet` or `netdev`.
    pub family: String,
    /// Such as `filter`.
    pub table: String,
    /// Such as `FORWARD`.
    pub chain: String,
    /// The program that keeps it.
    pub owner: RuleOwner,
    /// The packet had been translated when the rule saw it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub after_nat: bool,
    /// The packet was being forwarded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forwarded: bool,
    /// The packet was the server's reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reply: bool,
}

/// The program that keeps a firewall rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub enum RuleOwner {
    Ufw,
    Firewalld,
    Docker,
    KubeProxy,
    /// Calico, kube-router or another program that enforces NetworkPolicies.
    NetworkPolicy,
    /// Plain iptables or nft.
    #[serde(other)]
    Administrator,
}

/// A hostPort rule that takes traffic which is not for the node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capture {
    /// The hostPort.
    pub port: Port,
    /// Where the rule sends the traffic.
    pub target: SocketAddr,
    /// The Services' addresses that it takes, up to 8. With none, it takes what passes through the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub service_addresses: Vec<IpAddr>,
    /// The rule, as its own tool prints it.
    pub text: String,
}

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

/// Asks an agent to follow one connection. A merge patch writes it, so a field with no value is null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TraceRequest {
    /// Any new value. The answer repeats it.
    pub id: String,
    /// The port on the node.
    pub port: Port,
    /// The node's address.
    pub address: IpAddr,
    /// With none, any client from outside the cluster.
    pub client: Option<IpAddr>,
}

/// The way that one connection takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TracedPath {
    /// The id of the request.
    pub id: String,
    /// Where it is sent: to the node itself, to one pod, or to any of a Service's endpoints.
    #[serde(default)]
    pub targets: Vec<Target>,
    /// The Service has further endpoints, which were not followed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_targets: bool,
    /// What stops it, or may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
}

/// Where a connection is sent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// Its destination after any translation.
    pub address: SocketAddr,
    /// The link that it leaves by. Missing when it stays on the node, or is stopped before it is routed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

impl Paths {
    /// What stops connections from outside to `port` on the node's `address`, or may.
    pub fn block(&self, address: IpAddr, port: Port) -> Option<&Block> {
        let covers = |blocked: &&BlockedPorts| blocked.addresses.contains(&address) && blocked.ports.contains(&port);
        self.blocked.iter().find(covers).map(|blocked| &blocked.block)
    }

    /// The sockets of the pod at `address`, if those on `port` were read.
    pub fn pod(&self, address: IpAddr, port: Port) -> Option<&PodSockets> {
        self.pods.iter().find(|pod| pod.address == address && pod.ports.contains(&port))
    }
}

impl Block {
    /// Whether somebody means it: an allow-list, a rate limit, a NetworkPolicy, or kube-proxy at its work.
    pub fn is_intended(&self) -> bool {
        let owner = self.rule.as_ref().map(|rule| rule.owner);
        self.extent == Extent::Some
            || matches!(self.cause, Cause::NoEndpoint | Cause::NoLocalEndpoint)
            || matches!(owner, Some(RuleOwner::KubeProxy | RuleOwner::NetworkPolicy))
    }
}

impl PodSockets {
    /// The listener that takes traffic for the pod's address.
    pub fn listener(&self, port: Port) -> Option<&PodListener> {
        let reached = [self.address, Family::of(self.address).wildcard(), Family::IPv6.wildcard()];
        self.listeners.iter().find(|listener| listener.port == port && reached.contains(&listener.address))
    }
}
