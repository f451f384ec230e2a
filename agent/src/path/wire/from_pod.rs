//! Takes a packet out of a pod: by the pod's own route, to its next hop, and into the node.

use std::net::IpAddr;

use portdrift_model::{Cause, Protocol, Step};

use super::{
    Fault,
    direction::Direction,
    faults::visible_programs,
    neighbour::Neighbour,
    pod::{Pair, arp_off_in_pod, attachment_fault, misroute_fault, missing_address, pair_behind, pairs},
    pod_network::PodNetwork,
};
use crate::{
    links::device::{Device, Kind, Mac},
    nat::rule::ChainHook::Ingress,
    path::{
        handshake::{Failure, Handshake, Ways},
        network::span,
        outcomes::Way,
        packet::Phase,
    },
};

/// A pod that sends a packet.
#[derive(Clone, Copy)]
struct Sender<'a> {
    pod: &'a PodNetwork,
    pair: Pair<'a>,
    /// The link that the node gets its packets by: its end of the pair, or the bridge of that.
    link: &'a Device,
}

/// Where a pod hands its packet.
enum NextHop {
    Node,
    /// Another pod on its bridge.
    Pod,
}

fn fault(is_sure: bool, cause: Cause, text: String) -> Fault {
    if is_sure { Fault::broken(cause, text) } else { Fault::doubtful(cause, text) }
}

fn unread_pod(address: IpAddr) -> Fault {
    Fault::doubtful(Cause::Link, format!("the links and routes of the pod at {address} could not be read"))
}

impl Handshake<'_, '_, '_> {
    /// For a client's packets, and for a server's reply.
    pub fn take_from_pod(&mut self, mut way: Way) -> Ways {
        let (links, (address, destination)) = (self.network.links, self.ends(&way));
        let (expected, is_reply) = (way.packet.in_link.index, way.packet.phase == Phase::Reply);
        let pod = self.pod_behind(address, links.device(expected))?;
        let pair = pod.as_deref().and_then(|pod| {
            let routed = pod.route_to(destination).and_then(|route| route.link.as_ref());
            let by_route = pairs(pod, links).find(|pair| Some(&pair.pod.name) == routed);
            if is_reply { pair_behind(pod, links, expected) } else { by_route.or_else(|| pairs(pod, links).next()) }
        });
        let Some((pod, pair)) = pod.as_deref().zip(pair) else {
            // Of a server, the request's way has said so already.
            let doubted = self.meet(way, (!is_reply).then(|| unread_pod(address)));
            return self.each(doubted, Self::take_in);
        };
        let bridge = pair.node.master.and_then(|master| links.device(master));
        let sender = Sender { pod, pair, link: bridge.unwrap_or(pair.node) };
        way.packet.in_link = self.network.link(sender.link.index);
        way.packet.in_port = bridge.map(|_| pair.node.index);
        if way.packet.phase == Phase::First {
            way.packet.client_link = way.packet.in_link;
        }

        let (next_hop, faults) = self.leave_pod(&way, sender)?;
        let Some(mut way) = self.meet(way, faults) else { return Ok(Vec::new()) };
        way.measure(pair.node);
        way.measure_pod(pair.pod);
        way.note(|| Step::Detach { link: pair.node.name.clone(), bridge: bridge.map(|bridge| bridge.name.clone()) });
        let ways = if bridge.is_some() { self.pass_port(Ingress, pair.node, way)? } else { vec![way] };
        self.each(ways, |this, way| match next_hop {
            NextHop::Pod => this.take_across_bridge(way),
            NextHop::Node => {
                let entered = this.enter(way)?;
                this.each(entered, Self::take_in)
            }
        })
    }

    /// For a packet from a pod to its own address.
    pub fn loop_back_in_pod(&mut self, way: Way) -> Ways {
        let pod = self.pod_behind(self.client, self.network.links.device(way.packet.in_link.index))?;
        // The node can list a pod's links only if one of its own leads there.
        let fault = match pod.filter(|pod| !pod.pairs.is_empty()) {
            Some(pod) => pod.is_loopback_down.then(|| {
                Fault::Down(Cause::Link, (format!("ip link: lo is down in the pod at {}", pod.address), Vec::new()))
            }),
            None => Some(unread_pod(self.client)),
        };
        Ok(Vec::from_iter(self.meet(way, fault)))
    }

    fn leave_pod(&mut self, way: &Way, sender: Sender<'_>) -> Result<(NextHop, Vec<Fault>), Failure> {
        let Sender { pod, pair, .. } = sender;
        let mut faults = Vec::from_iter(attachment_fault(pod, pair, self.network.links));
        faults.extend(missing_address(pod));
        let (next_hop, route_fault) = self.route_in_pod(way, sender)?;
        faults.extend(route_fault);
        let may_be_proxied =
            self.looks_for_mesh && way.packet.phase == Phase::First && way.packet.protocol == Protocol::Tcp;
        faults.extend((may_be_proxied && pod.has_mesh()).then(|| Fault::Program("a mesh's proxy in the pod".into())));
        faults.extend(self.cilium());
        faults.extend(visible_programs(pair.pod, Direction::Out).map(|what| Fault::Program(what + " in the pod")));
        faults.extend(self.programs(pair.node, Direction::In)?);
        Ok((next_hop, faults))
    }

    fn route_in_pod(&mut self, way: &Way, sender: Sender<'_>) -> Result<(NextHop, Option<Fault>), Failure> {
        let (Sender { pod, pair, link }, (address, destination)) = (sender, self.ends(way));
        let is_reply = way.packet.phase == Phase::Reply;
        let is_any_client = is_reply && way.packet.source.is_none() && way.packet.clients.only().is_none();
        let whom = if is_any_client { "clients outside the cluster".to_owned() } else { destination.to_string() };
        let Some((route, own)) = pod.route_to(destination).and_then(|route| Some((route, route.link.as_ref()?))) else {
            let back = if is_reply { " back" } else { "" };
            let text = format!("ip route: the pod at {address} has no route{back} to {whom}");
            let may_have_one = pod.has_other_tables() || (is_any_client && self.reaches_some_client(way, pod));
            return Ok((NextHop::Node, Some(fault(!may_have_one, Cause::NoRoute, text))));
        };
        if *own != pair.pod.name {
            let text = format!("ip route: the pod at {address} sends to {whom} by {own}, and not by {}", pair.pod.name);
            return Ok((NextHop::Node, Some(fault(own == "lo" && !pod.has_other_tables(), Cause::NoRoute, text))));
        }
        let gateway = route.gateway.filter(|gateway| *gateway != address);
        let is_on_bridge = gateway.is_none() && link.kind == Kind::Bridge && !self.network.is_local(destination);
        if is_on_bridge
            && (self.is_from_pod || !is_reply)
            && let Some(peer) = self.pod_behind(destination, Some(link))?
        {
            return Ok((NextHop::Pod, self.peer_fault(sender, &peer)));
        }
        let next_hop = gateway.unwrap_or(destination);
        let name = if gateway.is_none() && is_any_client { "the client".to_owned() } else { next_hop.to_string() };
        Ok((NextHop::Node, self.next_hop_fault(sender, next_hop, &name, is_reply)))
    }

    fn reaches_some_client(&self, way: &Way, pod: &PodNetwork) -> bool {
        let nets = pod.routes.iter().filter(|route| route.link.is_some() && route.gateway.is_some());
        let outside =
            nets.map(|route| span(route.net)).filter(|net| !self.network.is_pod_network(*net, way.packet.family()));
        !way.packet.clients.split(outside).0.is_empty()
    }

    /// Whether the pod finds the MAC address of `peer`, another pod on its bridge.
    fn peer_fault(&self, sender: Sender<'_>, peer: &PodNetwork) -> Option<Fault> {
        let peer_pair = pair_behind(peer, self.network.links, sender.link.index)?;
        let is_of_peer = |mac| peer_pair.pod.mac == Some(mac);
        let is_fixed = sender.pod.neighbour(peer.address).fixed_mac().is_some();
        self.entry_fault(sender, peer.address, &peer.address.to_string(), is_of_peer)
            .or_else(|| if is_fixed { None } else { arp_off_in_pod(peer_pair, peer.address) })
    }

    /// Whether the pod's own entry for `next_hop` is right, or it can learn one.
    fn entry_fault(
        &self,
        sender: Sender<'_>,
        next_hop: IpAddr,
        name: &str,
        is_right: impl Fn(Mac) -> bool,
    ) -> Option<Fault> {
        let address = sender.pod.address;
        match sender.pod.neighbour(next_hop) {
            Neighbour::Fixed(fixed) if is_right(fixed) => None,
            Neighbour::Fixed(fixed) => {
                let text = format!("ip neighbour: the pod at {address} has the wrong MAC address {fixed} for {name}");
                Some(Fault::broken(Cause::Link, text))
            }
            Neighbour::Learnt(learnt) if !is_right(learnt) && self.is_traced && sender.pair.pod.has_arp() => {
                let text = format!("ip neighbour: the pod at {address} still has another MAC address for {name}");
                Some(Fault::doubtful(Cause::Link, text))
            }
            _ => arp_off_in_pod(sender.pair, address),
        }
    }

    /// Whether the pod's frames for `next_hop` come to the node.
    fn next_hop_fault(&mut self, sender: Sender<'_>, next_hop: IpAddr, name: &str, is_reply: bool) -> Option<Fault> {
        let (Sender { pod, pair, link }, links) = (sender, self.network.links);
        let entry = pod.neighbour(next_hop);
        let entry_fault =
            self.entry_fault(sender, next_hop, name, |mac| [link.mac, pair.node.mac].contains(&Some(mac)));
        if entry_fault.is_some() || entry.fixed_mac().is_some() {
            return entry_fault;
        }
        // IPv4 answers on any link for any of the node's addresses.
        let is_own = match next_hop {
            IpAddr::V4(_) => self.network.is_local(next_hop) || links.devices().any(|it| it.has_address(next_hop)),
            IpAddr::V6(_) => link.has_address(next_hop),
        };
        if is_own || (next_hop.is_ipv4() && self.routes.ipv4_setting(&link.name, "proxy_arp") != 0) {
            // A server learns its gateway from the gateway's own request. A client must ask.
            let doubt = self.arp_setting_fault(link, next_hop, (!is_reply).then_some(pod.address));
            let is_sure = !is_reply && !matches!(entry, Neighbour::Learnt(_));
            return if is_sure { doubt.map(Fault::confirmed) } else { doubt };
        }
        let text =
            format!("ip route: the pod at {} sends to {name}, and {} does not answer for that", pod.address, link.name);
        let is_left_bridge = |bridge: &&Device| bridge.kind == Kind::Bridge && bridge.has_in_subnet(pod.address);
        if let Some(bridge) = links.devices().find(is_left_bridge).filter(|_| pair.node.master.is_none()) {
            return Some(misroute_fault(pod, pair, bridge, links));
        }
        let has_other_hosts = !links.leads_only_to_containers(link.index) && link.kind == Kind::Bridge;
        let may_work = has_other_hosts || self.network.is_pod(next_hop) || matches!(entry, Neighbour::Learnt(_));
        Some(fault(!may_work, Cause::NoRoute, text))
    }
}
