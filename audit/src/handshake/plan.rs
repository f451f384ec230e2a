//! Where a trace's handshake is to be made, or why it cannot be.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use portdrift_cluster::Cluster;
use portdrift_model::{PodRef, Protocol, trace::Trace};

/// One handshake to make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// Where the client is.
    pub place: ClientPlace,
    /// The address to connect from. With none, the client's routes choose it.
    pub source: Option<IpAddr>,
    /// What to connect to.
    pub target: SocketAddr,
}

/// Where a client is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientPlace {
    /// The machine that runs the command.
    Workstation,
    /// A pod's network.
    Pod(PodRef),
    /// A node's own network.
    Node(String),
}

impl Plan {
    /// `is_own` says whether the machine that runs the command has an address. With no cluster, that machine is the node.
    pub fn of(trace: &Trace, has_cluster: bool, is_own: impl Fn(IpAddr) -> bool) -> Result<Self, String> {
        let target = trace.target.as_ref().ok_or("it ends before the client has an address to connect to")?;
        if target.port.protocol != Protocol::Tcp {
            return Err(format!("--connect makes only TCP handshakes, and this port is {}", target.port.protocol));
        }
        let (client, address) = (&trace.client, target.address);
        // Only a node itself can reach its loopback addresses.
        let is_from_node = client.node.is_some() || (address.is_loopback() && client.address.is_none());
        let place = match (&client.pod, client.address) {
            (Some(_), _) if !has_cluster => return Err("a handshake from a pod needs a configured cluster".into()),
            (Some(pod), _) => ClientPlace::Pod(pod.clone()),
            _ if is_from_node && has_cluster => ClientPlace::Node(client.node.as_ref().unwrap_or(&trace.node).clone()),
            _ if is_from_node => ClientPlace::Workstation,
            (None, Some(source)) if !is_own(source) => {
                return Err(format!("the client {source} is not an address of this machine; run the command there"));
            }
            (None, Some(source)) if source.is_loopback() && has_cluster => ClientPlace::Node(trace.node.clone()),
            (None, Some(_)) if !has_cluster => ClientPlace::Workstation,
            _ if is_own(address) => {
                return Err(format!(
                    "{address} is an address of this machine, so a handshake from here would not take the way of a \
                     client from outside; run the command on another machine, or name this one with --client"
                ));
            }
            _ => ClientPlace::Workstation,
        };
        // A pod that has lost its address should fail to connect, as its own programs do, and not fail to bind.
        let source = if client.pod.is_some() { None } else { client.address };
        Ok(Self { place, source, target: SocketAddr::new(address, target.port.number) })
    }

    /// A trace to a node's external address follows the internal one behind it. The handshake goes to the one `typed`.
    pub fn keep_external_address(&mut self, cluster: &Cluster, typed: IpAddr) {
        if cluster.nodes.values().any(|node| node.external_addresses.contains(&typed)) {
            self.target.set_ip(typed);
        }
    }
}

impl fmt::Display for ClientPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workstation => write!(f, "this machine"),
            Self::Pod(pod) => write!(f, "pod {pod}"),
            Self::Node(node) => write!(f, "a process on {node}"),
        }
    }
}
