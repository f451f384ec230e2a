//! What a node's firewall and routes do with connections to its ports, and what waits for them in its pods.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use portdrift_cluster::Pod;
use portdrift_model::{
    Block, Capture, Cause, Crossing, Family, Flow, Leg, Paths, Port, Protocol, TracedPath, drift::Gap,
};

use super::view::NodeView;
use crate::{
    coverage::unknown::{Partial, Read},
    node::pod_socket::PodSocket,
};

/// The source that gaps in the firewall, the routes and the pods' sockets name.
pub(crate) const FIREWALL: &str = "firewall";

impl<'a> NodeView<'a> {
    pub(super) fn paths(&self) -> Read<&'a Paths> {
        let paths = &self.scan.paths;
        paths.unread.as_ref().map_or(Ok(paths), |reason| Err(self.gap(FIREWALL, reason)))
    }

    /// The addresses at which the agent followed the ports that are served on a wildcard.
    pub fn followed_addresses(&self) -> Read<&'a [IpAddr]> {
        Ok(&self.paths()?.addresses)
    }

    /// What the clients of something that serves `served` connect to, as far as the agent followed them.
    pub fn entrances(&self, served: IpAddr) -> Read<Vec<IpAddr>> {
        let followed = self.followed_addresses()?.iter().copied();
        let of_family = followed.filter(|address| Family::of(*address) == Family::of(served));
        let mut entrances = if served.is_unspecified() { of_family.collect() } else { vec![served] };
        entrances.sort_by_key(|address| !self.is_listed(*address));
        Ok(entrances)
    }

    /// That of the first address in the Node object.
    pub fn main_family(&self) -> Family {
        self.node.internal_addresses.first().map_or(Family::IPv4, |address| Family::of(*address))
    }

    /// Whether the Node object gives `address`.
    pub fn is_listed(&self, address: IpAddr) -> bool {
        self.node.internal_addresses.contains(&address) || self.node.external_addresses.contains(&address)
    }

    /// What stops connections from outside to `port` on the node's `address`, or may. The verdict is made from it.
    pub fn block(&self, address: IpAddr, port: Port) -> Read<Option<&'a Block>> {
        let paths = self.paths()?;
        let packed = || {
            let packs = self.scan.node_ports.iter().filter(|pack| pack.ports.contains(port));
            packs.flat_map(|pack| &pack.blocked).find(|it| it.addresses.contains(&address)).map(|it| &it.block)
        };
        match paths.block(address, port).or_else(packed) {
            None if self.leaves_out(port) => Err(self.truncation_gap()),
            block => Ok(block),
        }
    }

    /// The ports that have a block which is `wanted`. It picks those worth asking about, and is no verdict.
    pub fn ports_with_block(&self, wanted: impl Fn(&Block) -> bool) -> Read<Partial<BTreeSet<Port>>> {
        let listed = self.paths()?.blocked.iter().filter(|it| wanted(&it.block));
        let packs = self.scan.node_ports.iter().filter(|pack| pack.blocked.iter().any(|it| wanted(&it.block)));
        let ports = listed.flat_map(|it| it.ports.iter().copied()).chain(packs.flat_map(|pack| pack.ports.iter()));
        Ok(Partial::new(ports.collect(), self.unread_ports()))
    }

    /// Whether `port` is one of the NodePorts that differ in nothing but their number and their Service.
    pub fn is_packed(&self, port: Port) -> bool {
        self.scan.node_ports.iter().any(|pack| pack.ports.contains(port))
    }

    /// For a block that depends on a match which cannot be judged.
    pub fn undecided_gap(&self, block: &Block) -> Gap {
        self.gap(FIREWALL, &format!("it is not known whether some ports can be reached: {}", describe_block(block)))
    }

    pub fn captures(&self) -> Read<Partial<&'a [Capture]>> {
        self.datapaths_read()?;
        Ok(Partial::new(&self.paths()?.captures, self.unread_ports()))
    }

    /// Whether the accept queue of the node's own listener is full.
    pub fn has_full_queue(&self, port: Port) -> Read<bool> {
        self.port_read(port)?;
        Ok(self.paths()?.full_queues.contains(&port))
    }

    /// What waits at `target`, in the pod's own network. `pod` is the one there, if the API server knows it.
    pub fn pod_socket(&self, target: SocketAddr, protocol: Protocol, pod: Option<&Pod>) -> Read<PodSocket> {
        self.traced_pod_socket(None, target, protocol, pod)
    }

    /// The same, as the trace that has `id` found it.
    pub fn traced_pod_socket(
        &self,
        id: Option<&str>,
        target: SocketAddr,
        protocol: Protocol,
        pod: Option<&Pod>,
    ) -> Read<PodSocket> {
        let port = Port { number: target.port(), protocol };
        let mut traced = id.and_then(|id| self.traced(id)).into_iter().flat_map(|traced| &traced.pods);
        let traced = traced.find(|sockets| sockets.address == target.ip() && sockets.ports.contains(&port));
        PodSocket::among(traced.or(self.paths()?.pod(target.ip(), port)), port, pod).ok_or_else(|| {
            let whose = pod.map_or_else(|| target.ip().to_string(), Pod::to_string);
            self.gap(FIREWALL, &format!("the sockets of {whose} were not read: no process with its address was found"))
        })
    }

    /// Whether the agent has found a pod with `address` on this node.
    pub fn has_seen_pod_at(&self, address: IpAddr) -> bool {
        self.paths().is_ok_and(|paths| paths.pods.iter().any(|pod| pod.address == address))
    }

    /// The answer to the request for a trace that has `id`, if the report holds it.
    pub fn traced(&self, id: &str) -> Option<&'a TracedPath> {
        self.paths().ok()?.traced.as_deref().filter(|traced| traced.id == id)
    }

    /// The legs of that answer for a connection that begins on this node, or comes from outside.
    pub fn legs_of(&self, id: &str, flow: Flow) -> Vec<&'a Leg> {
        let legs = self.traced(id).into_iter().flat_map(|traced| &traced.legs);
        legs.filter(|leg| leg.arrival.is_none() && leg.flow == flow).collect()
    }

    /// The legs of that answer which begin with the packet of `crossing`.
    pub fn legs_from(&self, id: &str, crossing: &Crossing) -> Vec<&'a Leg> {
        let legs = self.traced(id).into_iter().flat_map(|traced| &traced.legs);
        legs.filter(|leg| leg.arrival.as_ref().is_some_and(|arrival| arrival.is_same_packet(crossing))).collect()
    }

    /// What lies on the way to the node's ports that portdrift does not judge.
    pub fn not_judged(&self) -> BTreeSet<String> {
        let packed = self.scan.node_ports.iter().flat_map(|pack| &pack.blocked);
        let blocks = self.scan.paths.blocked.iter().chain(packed).map(|blocked| &blocked.block);
        let what = |block: &Block| block.depends_on.as_ref().unwrap_or(&block.text).clone();
        blocks.filter(|block| block.not_judged).map(what).collect()
    }
}

/// Its text, and on what it depends.
pub(crate) fn describe_block(block: &Block) -> String {
    match &block.depends_on {
        Some(what) if block.not_judged => format!("{} (but before that, {what})", block.text),
        Some(what) => format!("{} (it depends on {what})", block.text),
        None => block.text.clone(),
    }
}

/// What becomes of a connection, to follow "is" or "are".
pub(crate) fn describe_cause(block: &Block) -> &'static str {
    let rule = block.rule.as_ref();
    match block.cause {
        Cause::Dropped | Cause::Rejected if rule.is_some_and(|rule| rule.tunnel_port.is_some()) => {
            "lost because the firewall stops the tunnel between nodes"
        }
        Cause::Dropped | Cause::Rejected if rule.is_some_and(|rule| rule.reply) => {
            "left without a reply by a firewall rule"
        }
        Cause::Dropped if rule.is_some_and(|rule| rule.is_policy) => "dropped by the firewall's default policy",
        Cause::Dropped => "dropped by a firewall rule",
        Cause::Rejected => "refused by a firewall rule",
        Cause::Untracked | Cause::Diverted => "kept from NAT by a rule that turns connection tracking off",
        Cause::NotMasqueraded if rule.is_some() => "lost because a rule clears the mark that asks for masquerading",
        Cause::SentToLoopback => "lost because a rule sends it to a loopback address",
        Cause::NotMasqueraded => "lost because no rule masquerades it",
        Cause::ForwardingOff => "dropped because IP forwarding is off",
        Cause::NoRoute => "dropped for lack of a route",
        Cause::Link => "lost on a link",
        Cause::Tunnel => "lost in the tunnel between nodes",
        Cause::NotLocal => "lost at an address that is no longer in place",
        Cause::NoEndpoint => "refused because the Service has no ready endpoint",
        Cause::NoLocalEndpoint => "dropped because the Service's policy is Local and this node has no endpoint",
        Cause::Other => "stopped",
    }
}
