//! Where an agent's facts come from, and whether it could read them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Port, Protocol};

/// One thing that an agent reads.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum SourceName {
    /// TCP, UDP and SCTP sockets.
    Sockets,
    /// The process behind each socket.
    Owners,
    /// Links and their addresses.
    Links,
    /// The NAT tables of iptables-nft.
    IptablesNft,
    /// The NAT tables of legacy iptables.
    IptablesLegacy,
    /// Native nftables NAT chains.
    Nftables,
    /// Cilium's service table.
    Cilium,
    /// The container runtime's sandboxes.
    Runtime,
    /// The CNI configuration.
    Cni,
    /// Tracked UDP flows.
    Conntrack,
    /// The ephemeral port range.
    Sysctl,
    /// The address leases of the `host-local` IPAM plugin.
    Ipam,
    /// How full the conntrack table is.
    ConntrackTable,
}

impl SourceName {
    /// The sources that yield mappings. "No rule" is known only when none of them failed.
    pub const DATAPATHS: [Self; 4] = [Self::IptablesNft, Self::IptablesLegacy, Self::Nftables, Self::Cilium];
}

/// How reading a source went.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SourceState {
    /// Read in full.
    Ok,
    /// The node has no such thing.
    Absent,
    /// It may exist, and could not be read.
    Failed,
}

/// The outcome of reading one source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub struct Source {
    pub name: SourceName,
    pub state: SourceState,
    /// Why it is absent or failed, and the fix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// In a failed source, the only part that was not read. A reader that ignores this trusts none of the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread_part: Option<Box<UnreadPart>>,
}

/// What is missing from a source that was read in part.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UnreadPart {
    /// The protocols whose sockets may be missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub protocols: Vec<Protocol>,
    /// The ports whose sockets may hold more addresses than they show.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    /// The ids of the sandboxes that are listed with only their pod's name and UID.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sandboxes: Vec<String>,
}
