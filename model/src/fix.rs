//! The changes to a firewall that let one port's connections through, and no others.
//!
//! A fix names places, and neither the port nor its address. So the ports behind one rule share one in a report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Datapath;

/// Either the steps, or why there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Fix {
    /// One for each rule or policy that stops every client.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<FixStep>,
    /// Why no command would open only this port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

/// One change to one chain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FixStep {
    /// The back end that holds the chain.
    pub datapath: Datapath,
    /// As nft names it: `ip`, `ip6`, `inet` or `netdev`.
    pub family: String,
    /// Such as `filter`.
    pub table: String,
    /// In native nftables, the table's handle. A table that is loaded again has another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table_handle: Option<u64>,
    /// Such as `FORWARD`. For firewalld, the zone's chain.
    pub chain: String,
    /// The rule to delete, or to put a new one before. With none, the new rule goes last, before the policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<FixedRule>,
    /// What to do there.
    pub action: FixAction,
    /// How a new rule knows the port's packets.
    pub selector: Selector,
}

/// What a rule is found and recognised by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct FixedRule {
    /// Its position from 1 in iptables, and its handle in native nftables.
    pub number: u64,
    /// A basic regular expression for the rule as its tool lists it.
    pub pattern: String,
}

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FixAction {
    /// Adds a rule that accepts the port's packets, in a base chain.
    Accept,
    /// Adds a rule that returns them to the calling chain, whose later rules then still see them.
    Return,
    /// Deletes a rule that stops nothing but this port.
    Delete,
    /// Allows the port with `ufw`.
    Ufw,
    /// Adds the port to a zone of firewalld.
    Firewalld,
    /// An action of a later release.
    #[serde(other)]
    Unknown,
}

/// How a rule tells one port's packets from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Selector {
    /// By the address and port that the tracked connection was made to, in both directions.
    Connection,
    /// The same, but only the client's packets.
    ConnectionRequests,
    /// The same, but only the server's.
    ConnectionReplies,
    /// By the destination of a packet that is neither tracked nor translated.
    Destination,
    /// By the source of such a packet, which is a reply.
    Source,
    /// A selector of a later release.
    #[serde(other)]
    Unknown,
}
