//! The real handshake of `trace --connect`: what its client reports, and what the nodes have tracked of it.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What came of one try to connect. A container reports it as its termination message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// How it ended.
    pub result: HandshakeResult,
    /// The client's address and port. It is missing if the client has no route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SocketAddr>,
    /// The system's own words for an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// How a handshake ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HandshakeResult {
    /// The server answered.
    Connected,
    /// A reset or an ICMP "port unreachable" came back.
    Refused,
    /// Nothing came back.
    TimedOut,
    /// The client has no route or may not connect, or another ICMP error came back.
    Unreachable,
    /// No handshake was made, or its result could not be read.
    NotTried,
}

/// Asks an agent what its node's conntrack table holds of one TCP connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FlowRequest {
    /// Any new value. The answer repeats it.
    pub id: String,
    /// The source of the first packet as it reaches the node.
    pub client: SocketAddr,
    /// Its destination.
    pub server: SocketAddr,
}

/// The answer to a [`FlowRequest`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlowAnswer {
    /// The id of the request.
    pub id: String,
    /// Why the table says nothing. The fields below then prove nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
    /// The kernel keeps an entry only if the first packet has passed all of the node's chains.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<FlowEntry>,
    /// Another client's handshake with that server is unfinished. Behind a NAT gateway, it may be the one asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_other_unfinished: bool,
}

/// A tracked TCP connection, as the node sent it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlowEntry {
    /// The source after any masquerading.
    pub client: SocketAddr,
    /// The destination after any translation.
    pub server: SocketAddr,
    /// A reply has reached the node.
    pub has_reply: bool,
}

impl Attempt {
    /// So many seconds pass before a handshake counts as timed out. Linux sends at least three SYNs in that time.
    pub const SECONDS: u64 = 5;
}
