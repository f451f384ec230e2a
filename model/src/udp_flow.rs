//! What the conntrack table holds of UDP senders.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Tracked UDP flows that share a destination and a receiver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UdpFlow {
    /// The address that the senders write to.
    pub destination: IpAddr,
    /// Where their packets really go: `destination` itself when they are not translated.
    pub receiver: SocketAddr,
    /// The sender that was heard last.
    pub sender: SocketAddr,
    /// How many senders there are.
    pub senders: u32,
    /// Seconds since `sender`'s last packet. A flow that nobody uses hurts nobody.
    pub idle_seconds: u32,
}

impl UdpFlow {
    /// A flow that has been quiet for longer is about to expire, and hurts nobody.
    pub fn is_active(&self) -> bool {
        self.idle_seconds <= 20
    }
}
