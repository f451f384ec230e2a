//! What an agent finds when it follows a connection through its node's firewall and routes.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Block, PodNetwork, PodSockets, Port, TracedPath};

/// What happens to connections besides their translation. A port with no block is open as far as its socket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Paths {
    /// Why no connection could be followed, and the fix. The lists below then prove nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
    /// The addresses at which a port on a wildcard was followed. Any other port was followed at its own address.
    pub addresses: Vec<IpAddr>,
    /// The node's own addresses on its pods' links, which the list of links leaves out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pod_gateways: Vec<IpAddr>,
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
    /// What became of the pods' typical connections. An agent of an earlier release does not follow them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_network: Option<Box<PodNetwork>>,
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
