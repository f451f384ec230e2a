//! What stops a connection on a node, or may.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Datapath, fix::Fix};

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
    /// It depends on something that portdrift does not judge at all, such as a tc program. That is no gap.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub not_judged: bool,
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
    /// The same, and the node's own listener was shown to get it instead.
    Diverted,
    /// No rule changes its source, though it cannot arrive with its own.
    NotMasqueraded,
    /// A NAT rule gives it a loopback address, which the kernel refuses on any other link.
    SentToLoopback,
    /// The node does not forward.
    ForwardingOff,
    /// No route leads to its target, or back.
    NoRoute,
    /// A link, a bridge or a neighbour entry does not carry it.
    Link,
    /// A tunnel does not carry it.
    Tunnel,
    /// The node does not take the address for its own.
    NotLocal,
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
    /// The packet was the outer one of a tunnel, and had this UDP port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel_port: Option<u16>,
    /// It is the chain's policy, and no rule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_policy: bool,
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

impl Block {
    /// One that is no firewall rule.
    pub fn new(extent: Extent, cause: Cause, text: String) -> Self {
        Self { extent, cause, text, depends_on: None, not_judged: false, rule: None, undo: Vec::new(), fix: None }
    }

    /// Whether somebody means it: an allow-list, a rate limit, a NetworkPolicy, a program, or kube-proxy at its work.
    pub fn is_intended(&self) -> bool {
        let owner = self.rule.as_ref().map(|rule| rule.owner);
        self.extent == Extent::Some
            || self.not_judged
            || matches!(self.cause, Cause::NoEndpoint | Cause::NoLocalEndpoint)
            || matches!(owner, Some(RuleOwner::KubeProxy | RuleOwner::NetworkPolicy))
    }
}
