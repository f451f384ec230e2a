//! One connection to follow, with every name settled.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::{Cluster, Pod, Service, object::ServicePort};
use portdrift_model::{Family, Flow, Port, Protocol, trace::TraceClient};

/// One connection to follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    /// The node that has `address`. For any other address, the node that the way begins on.
    pub node: String,
    /// What the client connects to.
    pub address: IpAddr,
    /// The port there.
    pub port: Port,
    /// Who connects.
    pub client: TraceClient,
    /// Whose address it is.
    pub destination: Destination,
}

/// What has the address that a client connects to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// A node.
    Node,
    /// The Service with this `namespace/name`.
    Service(String),
    /// Pods, among which the client itself chooses. The connection's own address is the first.
    Pods {
        /// Such as `pod shop/web`, or `Service shop/db` for a headless one.
        name: String,
        /// At least one.
        addresses: Vec<SocketAddr>,
    },
    /// The client's own pod, at a loopback address.
    Loopback,
    /// Nothing in the cluster.
    Elsewhere,
}

impl Connection {
    /// From any client outside the cluster, to an address of `node`.
    pub fn from_outside(node: &str, address: IpAddr, port: Port) -> Self {
        Self { node: node.to_owned(), address, port, client: TraceClient::default(), destination: Destination::Node }
    }

    /// What asks an agent to follow it.
    pub fn flow(&self) -> Flow {
        let of_node = self.client.node.as_ref().map(|_| Family::of(self.address).wildcard());
        // The agent finds a pod by its own address, and a connection to that never leaves the pod either.
        let own = self.client.address.filter(|_| self.destination == Destination::Loopback);
        let server = SocketAddr::new(own.unwrap_or(self.address), self.port.number);
        Flow { client: self.client.address.or(of_node), server, protocol: self.port.protocol }
    }

    pub(super) fn server(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port.number)
    }

    pub(super) fn first_node(&self) -> &str {
        self.client.node.as_deref().unwrap_or(&self.node)
    }

    pub(super) fn is_to_node(&self) -> bool {
        self.destination == Destination::Node
    }

    /// A datagram is delivered whether or not an answer gets back, but a DNS query is of no use without one.
    pub(super) fn needs_reply(&self) -> bool {
        self.port.protocol != Protocol::Udp || self.port.number == 53
    }

    pub(super) fn client_pod<'a>(&self, cluster: &'a Cluster) -> Option<&'a Pod> {
        cluster.pod(self.client.pod.as_ref()?, self.client.node.as_deref())
    }

    /// The Service whose address it is made to, and the port of that Service if it has this one.
    pub(super) fn service<'a>(&self, cluster: &'a Cluster) -> Option<(&'a Service, Option<&'a ServicePort>)> {
        let Destination::Service(key) = &self.destination else { return None };
        let service = cluster.any_service(key)?;
        Some((service, service.ports.iter().find(|it| it.numbered(it.port) == self.port)))
    }

    pub(super) fn target_name(&self) -> String {
        match &self.destination {
            Destination::Node => self.node.clone(),
            Destination::Service(key) => format!("Service {key}"),
            Destination::Pods { name, .. } => name.clone(),
            Destination::Loopback | Destination::Elsewhere => self.address.to_string(),
        }
    }

    /// Such as `n1:8080`, `Service shop/api:80`, or `[fd00::5]:53/UDP on n1` for an address other than the usual one.
    pub(super) fn describe(&self, cluster: &Cluster) -> String {
        let Port { number, protocol } = self.port;
        let protocol = if protocol == Protocol::Tcp { String::new() } else { format!("/{protocol}") };
        let (name, exact) = (self.target_name(), format!("{}{protocol}", self.server()));
        let first_of_node = cluster.nodes.get(&self.node).and_then(|node| node.internal_addresses.first());
        let first_of_service = self.service(cluster).and_then(|(service, _)| service.addresses.first());
        match &self.destination {
            Destination::Node if first_of_node != Some(&self.address) => format!("{exact} on {name}"),
            Destination::Service(_) if first_of_service != Some(&self.address) => format!("{exact} of {name}"),
            Destination::Loopback | Destination::Elsewhere => exact,
            _ => format!("{name}:{number}{protocol}"),
        }
    }
}

/// `None` for any client from outside the cluster.
pub(super) fn describe_client(client: &TraceClient) -> Option<String> {
    match client {
        TraceClient { pod: Some(pod), .. } => Some(format!("pod {pod}")),
        TraceClient { address: Some(address), .. } => Some(address.to_string()),
        TraceClient { node, .. } => node.as_ref().map(|node| format!("node {node}")),
    }
}
