//! What one node does with a connection and its reply, and what it hands to the next node.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Block, Frontend, PodSockets, Port, Protocol};

/// Asks an agent to follow connections. A merge patch writes it, so a list with no entries is written as empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TraceRequest {
    /// Any new value. The answer repeats it.
    pub id: String,
    /// Connections that begin on this node, or that come to it from outside the cluster.
    #[serde(default)]
    pub flows: Vec<Flow>,
    /// The UIDs of the pods whose `resolv.conf` is wanted. An empty one stands for the node itself.
    #[serde(default)]
    pub resolvers: Vec<String>,
    /// The name to look for in their `/etc/hosts`.
    #[serde(default)]
    pub name: String,
    /// First packets that other nodes send to this one. Each is followed too.
    #[serde(default)]
    pub arrivals: Vec<Crossing>,
    /// Replies that other nodes send to this one. Any other reply is taken to come back the way that its request left.
    #[serde(default)]
    pub replies: Vec<Crossing>,
}

/// The answer to a [`TraceRequest`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TracedPath {
    /// The id of the request.
    pub id: String,
    /// One for each place that a connection may be sent to.
    #[serde(default)]
    pub legs: Vec<Leg>,
    /// The Service has further endpoints, which were not followed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_targets: bool,
    /// The sockets of the pods that the legs end in. A later scan no longer reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodSockets>,
    /// Those of the request's that could be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resolvers: Vec<Resolver>,
}

/// What a `resolv.conf` says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resolver {
    /// The UID of its pod, or empty for the node's own.
    pub pod: String,
    /// In the order in which they are asked.
    pub nameservers: Vec<IpAddr>,
    /// The domains that are tried after a short name.
    pub search: Vec<String>,
    /// A name with so many dots is first tried as it stands.
    pub ndots: u32,
    /// What `/etc/hosts` gives for the name that was asked about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<IpAddr>,
}

/// What one node does with a connection to one target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Leg {
    /// The connection, as it was asked about or as it arrives.
    pub flow: Flow,
    /// Which of the request's arrivals it begins with. With none, it begins with the client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Crossing>,
    /// Its destination after any translation.
    pub target: SocketAddr,
    /// In the kernel's order.
    pub steps: Vec<Step>,
    /// The rule that translates it, unless that is kube-proxy's or a hostPort's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub foreign_rule: Option<String>,
    /// The rule that keeps it from being masqueraded, by clearing the mark that asks for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmarked_by: Option<String>,
    /// What decides whether any connection goes to this target, if that cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<String>,
    /// The MTU of each pod that it begins or ends in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pod_mtus: Vec<u32>,
    /// The node's link that takes the smallest packets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bottleneck: Option<Bottleneck>,
}

/// A link, and the largest packet of a connection that fits it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bottleneck {
    /// The link's MTU, less what a tunnel adds to each packet.
    pub room: u32,
    /// The link's own MTU.
    pub mtu: u32,
    /// The link's name.
    pub link: String,
}

/// One thing that a node does with a packet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub enum Step {
    /// The node itself sends it, from this address.
    Send { source: IpAddr },
    /// It comes out of a pod, by the node's end of the pod's link.
    Detach { link: String, bridge: Option<String> },
    /// A bridge hands it from one pod to another, with no route.
    Switch { bridge: String },
    /// It comes in by a link.
    Enter { link: String },
    /// A tunnel takes it out of its outer packet.
    Unwrap { link: String },
    /// The NAT chains have had their chance to change its destination.
    Translate {},
    /// It is routed to a link, or with none to the node itself.
    Route { link: Option<String>, gateway: Option<IpAddr> },
    /// It has passed the chains of forwarded or of local traffic.
    Filter {},
    /// Its source is changed.
    Masquerade { source: IpAddr },
    /// It goes into a pod by the node's end of the pod's link, which may be a port of a bridge.
    Attach { link: String, bridge: Option<String> },
    /// It leaves for another host.
    Leave(Crossing),
    /// The steps that follow are those of the reply. `sent` is what the request said of it, if anything.
    Reply { sent: Option<Crossing> },
    /// Something stops it here, or may. Only a block that stops everyone is sure to be the last step.
    Stop(Block),
}

/// A packet between two hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct Crossing {
    pub flow: Flow,
    /// The tunnel that carries it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Tunnel>,
    /// How it leaves its node, inside the outer packet if it has one.
    pub frame: Frame,
}

/// A connection's two ends, as the packets between two hosts have them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct Flow {
    /// With none, any client from outside the cluster. In a request, a wildcard address stands for the node itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<IpAddr>,
    pub server: SocketAddr,
    pub protocol: Protocol,
}

/// The outer packet of a VXLAN tunnel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub struct Tunnel {
    /// The sender's device.
    pub link: String,
    pub source: IpAddr,
    pub destination: SocketAddr,
    pub vni: u32,
    /// Those of the frame inside.
    pub source_mac: String,
    pub destination_mac: String,
}

/// Whom a packet is handed to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Frame {
    /// The link that it leaves by.
    pub link: String,
    /// The sender's address on that link.
    pub sender: Option<IpAddr>,
    /// With none, it goes straight to its destination.
    pub gateway: Option<IpAddr>,
    /// What lies behind the link.
    pub exit: Exit,
    /// The next hop has not answered the node's last call for its MAC address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unanswered: bool,
    /// The next hop's MAC address, if a permanent neighbour entry gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fixed_mac: Option<String>,
    /// The same, if the node has learnt it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub learnt_mac: Option<String>,
}

/// What a route leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Exit {
    /// A next hop in the link's own subnet.
    Neighbour,
    /// A gateway, though the destination is in the link's own subnet.
    Detour,
    /// A next hop that is in no subnet of the link.
    OffSubnet,
    /// Only this node's containers.
    Containers,
    /// A tunnel whose peers are not read.
    #[serde(other)]
    Tunnel,
}

impl Flow {
    /// The server's port.
    pub fn port(&self) -> Port {
        Port { number: self.server.port(), protocol: self.protocol }
    }

    /// What the client connects to.
    pub fn frontend(&self) -> Frontend {
        Frontend { port: self.port(), address: self.server.ip() }
    }
}

impl Leg {
    /// One that has no more than its steps.
    pub fn new(flow: Flow, target: SocketAddr, steps: Vec<Step>) -> Self {
        let (arrival, foreign_rule, unmarked_by, depends_on, pod_mtus, bottleneck) = Default::default();
        Self { flow, arrival, target, steps, foreign_rule, unmarked_by, depends_on, pod_mtus, bottleneck }
    }

    /// The steps of the first packet, and those from the reply on.
    pub fn halves(&self) -> (&[Step], &[Step]) {
        let reply = self.steps.iter().position(|step| matches!(step, Step::Reply { .. }));
        self.steps.split_at(reply.unwrap_or(self.steps.len()))
    }

    /// How the first packet leaves for another host, if it does.
    pub fn onward(&self) -> Option<&Crossing> {
        self.halves().0.iter().find_map(Step::crossing)
    }

    /// How the reply leaves for another host, if it does.
    pub fn back(&self) -> Option<&Crossing> {
        self.halves().1.iter().find_map(Step::crossing)
    }

    /// What stops it, or may.
    pub fn block(&self) -> Option<&Block> {
        self.steps.iter().find_map(|step| if let Step::Stop(block) = step { Some(block) } else { None })
    }
}

impl Step {
    fn crossing(&self) -> Option<&Crossing> {
        if let Self::Leave(crossing) = self { Some(crossing) } else { None }
    }
}

impl Tunnel {
    /// The outer packet of a reply that comes back through the same tunnel.
    pub fn reversed(&self) -> Self {
        Self {
            source: self.destination.ip(),
            destination: SocketAddr::new(self.source, self.destination.port()),
            source_mac: self.destination_mac.clone(),
            destination_mac: self.source_mac.clone(),
            ..self.clone()
        }
    }
}

impl Crossing {
    /// What a node has learnt of its neighbours may change from one answer to the next.
    pub fn is_same_packet(&self, other: &Self) -> bool {
        (self.flow, &self.tunnel, self.frame.sender) == (other.flow, &other.tunnel, other.frame.sender)
    }

    /// Whether this reply comes back to the link that `request` left by, as the sender of `request` took it to.
    pub fn retraces(&self, request: &Self) -> bool {
        let destination = self.tunnel.as_ref().map(|tunnel| tunnel.destination.ip()).or(self.flow.client);
        let is_same_tunnel = match (&self.tunnel, &request.tunnel) {
            (Some(back), Some(out)) => *back == Tunnel { link: back.link.clone(), ..out.reversed() },
            (back, out) => back.is_none() && out.is_none(),
        };
        let is_for_sender = match self.frame.gateway {
            Some(gateway) if Some(gateway) == request.frame.sender => true,
            // Where the request needed no router, that gateway may be another link of its sender.
            Some(_) if request.frame.gateway.is_none() => false,
            _ => destination == request.frame.sender,
        };
        let is_unread_tunnel = self.frame.exit == Exit::Tunnel && request.frame.exit == Exit::Tunnel;
        is_same_tunnel && (is_for_sender || is_unread_tunnel)
    }
}
