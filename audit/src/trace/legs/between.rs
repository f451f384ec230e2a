//! Whether a packet that one node sends comes to the host that it is meant for.
//!
//! The wire between hosts is taken to pass what is addressed to them. Nothing else is assumed, outside a cloud.

use std::net::IpAddr;

use portdrift_cluster::{Cluster, Node};
use portdrift_model::{
    Crossing, Exit, Frame, Tunnel,
    trace::{HopState, HopStep},
};

use crate::node::NodeView;

/// With these back ends, flannel leaves the routes to pods to a cloud.
const FLANNEL_CLOUDS: [&str; 5] = ["gce", "aws-vpc", "ali-vpc", "tencent-vpc", "alloc"];

pub(crate) struct Passage {
    pub step: HopStep,
    pub state: HopState,
    pub detail: String,
}

/// One end of a crossing.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub node: &'a Node,
    /// `None` if its report cannot be used.
    pub view: Option<&'a NodeView<'a>>,
}

impl Host<'_> {
    /// Whether other hosts reach it at `address`. That of a pod bridge or a tunnel does not count.
    pub fn is_at(self, address: IpAddr) -> bool {
        let outer = self.view.and_then(|view| view.followed_addresses().ok()).unwrap_or_default();
        self.node.internal_addresses.contains(&address) || outer.contains(&address)
    }

    /// The address that a crossing is handed to, if the API gives it to this node and none of its links has it.
    pub fn lost_address(self, crossing: &Crossing) -> Option<IpAddr> {
        let gateway = crossing.frame.gateway.filter(|gateway| self.is_at(*gateway))?;
        (self.view?.has_address(gateway) == Ok(false)).then_some(gateway)
    }

    fn mac_at(self, address: IpAddr) -> Option<String> {
        self.view?.links().ok()?.iter().find(|link| link.addresses.contains(&address))?.mac.clone()
    }

    /// Whether a crossing is handed to it, whatever address the packet inside has.
    pub fn is_handed(self, crossing: &Crossing) -> bool {
        let receiver = crossing.tunnel.as_ref().map(|tunnel| tunnel.destination.ip()).or(crossing.frame.gateway);
        receiver.is_some_and(|address| self.is_at(address))
    }
}

fn holder(cluster: &Cluster, address: IpAddr) -> Option<&Node> {
    cluster.nodes.values().find(|node| node.internal_addresses.contains(&address))
}

/// Whether the node's own routes are meant to be the only ones to other nodes' pods.
fn has_flannel_routes(node: &Node) -> bool {
    let backend = node.annotations.get("flannel.alpha.coreos.com/backend-type");
    backend.is_some_and(|backend| !FLANNEL_CLOUDS.contains(&backend))
}

/// Whether the routes to pods are the cloud's. Calico's tunnels show that they are not.
fn has_cloud_routes(node: &Node) -> bool {
    node.in_cloud && !node.annotations.iter().any(|(key, _)| key.ends_with("TunnelAddr"))
}

/// For a packet with the address `destination`, which should come to `to`.
pub(crate) fn to_node(from: &NodeView<'_>, to: Host<'_>, crossing: &Crossing, destination: IpAddr) -> Passage {
    let Crossing { tunnel, frame, .. } = crossing;
    let Some(tunnel) = tunnel else { return on_wire(from, to, frame, destination) };
    let outer = tunnel.destination.ip();
    if !to.is_at(outer) {
        return misdirected(from.cluster, to.node, tunnel, frame);
    }
    match on_wire(from, to, frame, outer) {
        Passage { state: HopState::Ok, .. } => {
            let detail = format!(
                "{} sends it to {} at {}, with VNI {}, by {}",
                tunnel.link, to.node.name, tunnel.destination, tunnel.vni, frame.link
            );
            Passage { step: HopStep::Tunnel, state: HopState::Ok, detail }
        }
        doubt => doubt,
    }
}

fn misdirected(cluster: &Cluster, to: &Node, tunnel: &Tunnel, frame: &Frame) -> Passage {
    let outer = tunnel.destination.ip();
    let sent = format!("bridge fdb: {} sends {} to {outer}", tunnel.link, tunnel.destination_mac);
    let has_mac = |node: &Node| node.annotations.iter().any(|(_, value)| value.contains(&tunnel.destination_mac));
    let (state, detail) = match holder(cluster, outer) {
        Some(other) if has_mac(to) && !has_mac(other) => {
            (HopState::Broken, format!("{sent}, which is {} and not {}", other.name, to.name))
        }
        Some(other) => {
            (HopState::Unknown, format!("{sent}, which is {}. The way on from there is not followed", other.name))
        }
        // Behind a gateway, NAT may stand between the address and its node.
        None if frame.gateway.is_some() || to.external_addresses.contains(&outer) => {
            (HopState::Unknown, format!("{sent}, which no link of {} has", to.name))
        }
        None => (HopState::Broken, format!("{sent}, which is no address of {}", to.name)),
    };
    Passage { step: HopStep::Tunnel, state, detail }
}

fn on_wire(from: &NodeView<'_>, to: Host<'_>, frame: &Frame, destination: IpAddr) -> Passage {
    let (link, name, next_hop) = (&frame.link, &to.node.name, frame.gateway.unwrap_or(destination));
    let routed = match frame.gateway {
        Some(gateway) => format!("ip route: {destination} is routed via {gateway} on {link}"),
        None => format!("ip route: {destination} is routed to {link}"),
    };
    let is_usual = frame.exit == Exit::Neighbour || from.node.in_cloud;
    let (state, detail) = match holder(from.cluster, next_hop) {
        _ if frame.exit == Exit::Containers => {
            (HopState::Broken, format!("{routed}, which leads only to this node's containers, and not to {name}"))
        }
        _ if frame.exit == Exit::Tunnel => (HopState::Ok, format!("it goes into the tunnel {link}")),
        _ if to.is_at(next_hop) && frame.fixed_mac.is_some() && frame.fixed_mac != to.mac_at(next_hop) => {
            return wrong_neighbour(frame, to, next_hop);
        }
        _ if let Some(doubt) = stale_neighbour(frame, to, next_hop) => return doubt,
        _ if to.is_at(next_hop) && frame.exit != Exit::OffSubnet => {
            (HopState::Ok, format!("{link} hands it to {name} at {next_hop}"))
        }
        _ if to.is_at(next_hop) => (HopState::Unknown, format!("{routed}, though {link} is not in that subnet")),
        Some(other) => {
            (HopState::Unknown, format!("{routed}, which is {}. The way on from there is not followed", other.name))
        }
        None if frame.is_unanswered => {
            (HopState::Broken, format!("{routed}, and no host there answers for {next_hop}"))
        }
        None if frame.fixed_mac.is_some() => return fixed_neighbour(frame, next_hop),
        None if is_usual && to.is_at(destination) => {
            (HopState::Ok, format!("{link} hands it to the router {next_hop}"))
        }
        None if !to.is_at(destination) && has_flannel_routes(from.node) => {
            (HopState::Broken, format!("{routed}, and not by flannel's route to {name}, which is missing or hidden"))
        }
        None if frame.exit != Exit::OffSubnet && has_cloud_routes(from.node) => {
            (HopState::Ok, format!("{link} hands it to the cloud's network"))
        }
        None => {
            let doubt = format!("{} has no route for it that leads to {name}", from.name());
            (HopState::Unknown, format!("{routed}: {doubt}. It arrives only if your network routes that address"))
        }
    };
    let step = if state == HopState::Ok && frame.exit != Exit::Tunnel { HopStep::Link } else { HopStep::Route };
    Passage { step, state, detail }
}

fn wrong_neighbour(frame: &Frame, to: Host<'_>, next_hop: IpAddr) -> Passage {
    let Some(real) = to.mac_at(next_hop) else { return fixed_neighbour(frame, next_hop) };
    let (link, mac, name) = (&frame.link, frame.fixed_mac.as_deref().unwrap_or_default(), &to.node.name);
    let detail = format!("ip neighbour: a permanent entry on {link} gives {mac} for {next_hop}, but {name} has {real}");
    // A cloud's network answers with addresses of its own.
    let state = if to.node.in_cloud { HopState::Unknown } else { HopState::Broken };
    Passage { step: HopStep::Link, state, detail }
}

/// Another host may have the same address. A cloud, or a router that answers ARP for others, looks the same.
fn stale_neighbour(frame: &Frame, to: Host<'_>, next_hop: IpAddr) -> Option<Passage> {
    let (learnt, real) = (frame.learnt_mac.as_ref()?, to.mac_at(next_hop).filter(|_| !to.node.in_cloud)?);
    let detail = format!(
        "ip neighbour: {} has learnt {learnt} for {next_hop}, but {} has {real}. Another host may have that address too",
        frame.link, to.node.name
    );
    (*learnt != real).then_some(Passage { step: HopStep::Link, state: HopState::Unknown, detail })
}

fn fixed_neighbour(frame: &Frame, next_hop: IpAddr) -> Passage {
    let (link, mac) = (&frame.link, frame.fixed_mac.as_deref().unwrap_or_default());
    let detail =
        format!("ip neighbour: a permanent entry on {link} gives {mac} for {next_hop}, which cannot be checked");
    Passage { step: HopStep::Link, state: HopState::Unknown, detail }
}

/// For the reply, as it leaves the node that the client connected to.
pub(crate) fn to_client(from: &NodeView<'_>, Crossing { flow, tunnel, frame }: &Crossing) -> Passage {
    let link = tunnel.as_ref().map_or(&frame.link, |tunnel| &tunnel.link);
    let via = frame.gateway.filter(|_| tunnel.is_none()).map(|gateway| format!(" via {gateway}")).unwrap_or_default();
    let leaves = format!("the reply leaves by {link}{via}");
    let is_odd = matches!(frame.exit, Exit::Detour | Exit::OffSubnet) && !from.node.in_cloud;
    let next_hop = frame.gateway.or(flow.client);
    let (state, detail) = match (next_hop, frame.gateway.and_then(|gateway| holder(from.cluster, gateway))) {
        (_, Some(other)) => (HopState::Unknown, format!("{leaves}. The way on from {} is not followed", other.name)),
        _ if tunnel.is_some() => (HopState::Unknown, format!("{leaves}. The client's node is not followed")),
        _ if frame.is_unanswered && frame.gateway.is_some() => {
            (HopState::Broken, format!("ip route: {leaves}, which does not answer"))
        }
        (Some(next_hop), _) if frame.fixed_mac.is_some() => return fixed_neighbour(frame, next_hop),
        _ if is_odd => (HopState::Unknown, format!("ip route: {leaves}, which does not fit the subnets of {link}")),
        (None, _) if frame.exit == Exit::Neighbour => {
            let doubt =
                format!("no default route uses {link}, so only some clients get a reply. Name one with --client");
            (HopState::Unknown, format!("ip route: {doubt}"))
        }
        _ => (HopState::Ok, leaves),
    };
    Passage { step: HopStep::Route, state, detail }
}

/// For a first packet that leaves the cluster: how it leaves, and whether its reply can find the node.
pub(crate) fn to_outside(from: &NodeView<'_>, Crossing { flow, tunnel, frame }: &Crossing) -> Vec<Passage> {
    let link = tunnel.as_ref().map_or(&frame.link, |tunnel| &tunnel.link);
    let via = frame.gateway.filter(|_| tunnel.is_none()).map(|gateway| format!(" via {gateway}")).unwrap_or_default();
    let (leaves, next_hop) = (format!("it leaves by {link}{via}"), frame.gateway.unwrap_or(flow.server.ip()));
    let route = |state, detail| Passage { step: HopStep::Route, state, detail };
    let mut passages = vec![match frame.gateway.and_then(|gateway| holder(from.cluster, gateway)) {
        Some(other) => route(HopState::Unknown, format!("{leaves}. The way on from {} is not followed", other.name)),
        _ if tunnel.is_some() => route(HopState::Unknown, format!("{leaves}. The tunnel's other end is not followed")),
        _ if frame.is_unanswered => {
            route(HopState::Broken, format!("ip route: {leaves}, and no host there answers for {next_hop}"))
        }
        _ if frame.fixed_mac.is_some() => fixed_neighbour(frame, next_hop),
        _ => Passage { step: HopStep::Link, state: HopState::Ok, detail: leaves },
    }];
    if let Some(source) = flow.client.filter(|source| from.pod_at(*source).is_some() && !has_cloud_routes(from.node)) {
        let detail = format!(
            "no rule masquerades it, so it leaves with the pod's own address {source}. A reply comes back only if your network routes that address"
        );
        passages.push(Passage { step: HopStep::Nat, state: HopState::Unknown, detail });
    }
    passages
}
