//! The document of `/trace` and `trace -o json`.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{PodRef, Port, handshake::HandshakeResult};

/// The way of a new connection from a client to a socket, and back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    /// Always `portdrift.dev/v1`.
    pub api_version: String,
    /// When the cluster was read.
    #[serde(serialize_with = "crate::time::seconds")]
    pub generated_at: Timestamp,
    /// The node that the way begins on: the client's own, or the one that a client from outside connects to.
    pub node: String,
    /// Who connects. In a grouped answer, it is the client whose hops are given.
    #[serde(default)]
    pub client: TraceClient,
    /// What the client connects to. It is missing if a name gave no address, or its name server is not reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<TraceTarget>,
    /// Whether the connection reaches a socket.
    pub verdict: TraceVerdict,
    /// The same in one sentence, with the cause.
    pub conclusion: String,
    /// In the packet's order. A step may come twice.
    pub hops: Vec<Hop>,
    /// Where there are several places that the connection may be sent to: each of them, worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<TraceEndpoint>,
    /// What is wrong on the way, though it does not stop a new connection.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Shell commands that fix it. Lines of advice start with `#`.
    pub remedy: String,
    /// What this answer does not cover.
    pub not_checked: Vec<String>,
    /// When several nodes or clients were tried: the nodes by how the connection ends, worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<TraceGroup>,
    /// The real handshake of `trace --connect`. The controller never makes one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connect: Option<Connect>,
}

/// Who makes a connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TraceClient {
    /// The pod, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodRef>,
    /// The node that it is, or runs on. A client outside the cluster has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// It is missing for any client from outside, and where the node's routes choose it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
}

/// What a client connects to, before any translation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TraceTarget {
    /// Such as `Service shop/api`, `pod shop/web` or `n1`.
    pub name: String,
    /// The address that the client uses.
    pub address: IpAddr,
    /// The port that the client uses.
    pub port: Port,
}

/// One of the places that a connection may be sent to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TraceEndpoint {
    /// Its pod or process, or else its address.
    pub name: String,
    /// Its address and port, after every translation.
    pub address: SocketAddr,
    /// Whether a connection that is sent there reaches a socket.
    pub verdict: TraceVerdict,
    /// Why it does not, or may not. It is empty if it does.
    pub cause: String,
}

/// Whether a connection reaches a socket. The worst is last.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub enum TraceVerdict {
    Delivered,
    Unknown,
    Blocked,
}

/// One step of the way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct Hop {
    /// The node that it happens on.
    #[serde(default)]
    pub node: String,
    pub step: HopStep,
    pub state: HopState,
    pub detail: String,
}

/// The parts of the way.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum HopStep {
    Dns,
    Address,
    Nat,
    Service,
    Route,
    Policy,
    Firewall,
    Link,
    Tunnel,
    Socket,
    Conntrack,
}

/// How a step goes. The broken one is the cause, which is not always where the packet is lost.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum HopState {
    Ok,
    Unknown,
    Broken,
}

/// Nodes on which a connection ends in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TraceGroup {
    /// Their names.
    pub nodes: Vec<String>,
    /// Whether the connection reaches a socket on them.
    pub verdict: TraceVerdict,
    /// That of the first node.
    pub conclusion: String,
}

/// One real TCP handshake, and how it compares with the trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connect {
    /// How the handshake ended.
    pub result: HandshakeResult,
    /// It is missing if no handshake was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agreement: Option<Agreement>,
    /// The verdict of the trace alone.
    pub traced_verdict: TraceVerdict,
    /// The address and port that the client used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SocketAddr>,
    /// Where the nodes sent the handshake, if their conntrack tables show it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_to: Option<SocketAddr>,
    /// For a failure that the trace does not explain: the last point that the packet or its reply is known to have
    /// passed, and the first that it is known not to have passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_between: Option<[String; 2]>,
    /// All of this in sentences, or why no handshake was made.
    pub details: Vec<String>,
    /// What was created in the cluster and is still there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_behind: Option<String>,
}

/// How a real handshake compares with the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Agreement {
    /// The trace foresaw this result.
    Agrees,
    /// The trace foresaw the opposite.
    Disagrees,
    /// The trace could not tell.
    Settles,
    /// Something other than the target may have answered, so the trace stands.
    Inconclusive,
}
