//! Takes a packet to a pod of this node, through the bridge and the veth pair.

use std::{io, net::IpAddr, rc::Rc};

use ipnet::IpNet;
use portdrift_model::{Cause, Step};

use super::{
    Fault,
    direction::Direction,
    faults::{self, ALL_NODES, ip_link_set, state_fault, visible_programs},
    neighbour::Neighbour,
    pod_network::PodNetwork,
};
use crate::{
    links::{
        Links,
        device::{Device, Kind},
    },
    nat::rule::ChainHook::Egress,
    path::{
        handshake::{Handshake, Ways},
        outcomes::Way,
        packet::Bridging,
        routes::{Lookup, Route},
    },
};

/// The two ends of a pod's veth pair.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub node: &'a Device,
    pub pod: &'a Device,
}

pub fn pairs<'a>(pod: &'a PodNetwork, links: &'a Links) -> impl Iterator<Item = Pair<'a>> {
    pod.pairs.iter().filter_map(|(index, pod)| Some(Pair { node: links.device(*index)?, pod }))
}

/// The pair that `link` leads to: it is the node's end, or the bridge of that.
pub fn pair_behind<'a>(pod: &'a PodNetwork, links: &'a Links, link: u32) -> Option<Pair<'a>> {
    pairs(pod, links).find(|pair| pair.node.index == link || pair.node.master == Some(link))
}

/// A link that is down loses its routes, so it is the cause to name even where the route is wrong too.
pub fn attachment_fault(pod: &PodNetwork, pair: Pair<'_>, links: &Links) -> Option<Fault> {
    if pair.node.is_up() && !pair.pod.is_up() {
        let text = format!("ip link: {} is down in the pod at {}", pair.pod.name, pod.address);
        return Some(Fault::Down(Cause::Link, (text, Vec::new())));
    }
    let bridge = pair.node.master.and_then(|master| links.device(master));
    // A bridge whose ports are all cut off has no carrier, which is then no cause of its own.
    let down = state_fault(pair.node).or_else(|| bridge.filter(|bridge| !bridge.is_up()).and_then(state_fault));
    down.or_else(|| disabled_port(pair.node, bridge?))
}

/// The sure fault, if the link that the pod is on is down. The kernel's own word for it would name only a carrier.
pub fn down_link(pod: &PodNetwork, link: &Device, links: &Links) -> Option<Fault> {
    attachment_fault(pod, pair_behind(pod, links, link.index)?, links)
}

pub fn arp_off_in_pod(pair: Pair<'_>, address: IpAddr) -> Option<Fault> {
    let text = || format!("ip link: {} has ARP off in the pod at {address}", pair.pod.name);
    (!pair.pod.has_arp() && pair.pod.mac.is_some()).then(|| Fault::broken(Cause::Link, text()))
}

fn disabled_port(port: &Device, bridge: &Device) -> Option<Fault> {
    port.bridge_port.filter(|state| !state.is_forwarding)?;
    let text = format!("bridge link: the port {} of {} is not in the state forwarding", port.name, bridge.name);
    let undo = ["bridge", "link", "set", "dev", &port.name, "state", "3"].map(str::to_owned);
    Some(Fault::Broken(Cause::Link, (text, undo.into())))
}

/// For a route by `link`, which does not lead to the pod.
pub fn misroute_fault(pod: &PodNetwork, pair: Pair<'_>, link: &Device, links: &Links) -> Fault {
    let (address, end) = (pod.address, &pair.node.name);
    if link.kind == Kind::Bridge && link.has_in_subnet(address) {
        let text = format!("ip link: {end}, the link of the pod at {address}, is not a port of {}", link.name);
        return Fault::Broken(Cause::Link, (text, ip_link_set(pair.node, &["master", &link.name])));
    }
    let own = links.name(pair.node.master.unwrap_or(pair.node.index));
    let text = match links.is_uplink(link.index) {
        true => format!("ip route: the node's own pods are routed to the gateway on {}", link.name),
        false => format!("ip route: {address} is routed to {}, but its pod is behind {own}", link.name),
    };
    let restore =
        |subnet: IpNet| ["ip", "route", "replace", &subnet.to_string(), "dev", &own].map(str::to_owned).into();
    Fault::Broken(Cause::NoRoute, (text, bridge_subnet(pair, links, address).map(restore).unwrap_or_default()))
}

fn bridge_subnet(pair: Pair<'_>, links: &Links, address: IpAddr) -> Option<IpNet> {
    let bridge = links.device(pair.node.master?)?;
    bridge.addresses.iter().find(|held| held.contains(&address)).map(IpNet::trunc)
}

pub fn missing_address(pod: &PodNetwork) -> Option<Fault> {
    let text = || format!("ip address: the pod that was given {} no longer has it, or its local route", pod.address);
    (!pod.has_address).then(|| Fault::broken(Cause::NotLocal, text()))
}

/// An IPv6 pod hears the calls for its MAC address only by its multicast route.
pub fn deafness(pod: &PodNetwork) -> Option<Fault> {
    let hears = pod.address.is_ipv4() || pod.route_to(ALL_NODES.into()).is_some_and(|route| route.net.prefix_len() > 0);
    let text = || format!("ip route: the pod at {} has no multicast route, so neighbour discovery fails", pod.address);
    (!hears).then(|| Fault::Latent(Cause::NoRoute, text()))
}

impl Handshake<'_, '_, '_> {
    /// The network of the pod at `address`, if that is one of this node's. `link` is the one that it is routed to.
    pub(super) fn pod_behind(&mut self, address: IpAddr, link: Option<&Device>) -> io::Result<Option<Rc<PodNetwork>>> {
        if !self.network.may_be_pod(address, link.map(|link| link.index)) {
            return Ok(None);
        }
        self.link_reader.pod(address, self.network.links)
    }

    /// A route is proof only if it leads to the link that the pod is on.
    pub fn pod_route_faults(&mut self, lookup: Lookup, route: Route) -> io::Result<Vec<Fault>> {
        let (network, links, address) = (self.network, self.network.links, lookup.destination.ip());
        let (link, gateway) = match route {
            Route::Forward { link, gateway } => (links.device(link), gateway.filter(|gateway| *gateway != address)),
            Route::Local if network.is_pod(address) => {
                let text = format!("ip route: the node takes {address}, the address of its pod, for its own");
                return Ok(vec![Fault::broken(Cause::NoRoute, text)]);
            }
            _ => (None, None),
        };
        let Some(pod) = self.pod_behind(address, link)? else {
            let is_sent_away =
                |link: &&Device| network.is_pod(address) && gateway.is_some() && links.is_uplink(link.index);
            let text =
                |link: &Device| format!("ip route: the node's own pods are routed to the gateway on {}", link.name);
            return Ok(Vec::from_iter(link.filter(is_sent_away).map(|link| Fault::broken(Cause::NoRoute, text(link)))));
        };
        let routed = link.and_then(|link| pair_behind(&pod, links, link.index));
        let Some(pair) = routed.or_else(|| pairs(&pod, links).next()) else {
            let text = format!("the link of the pod at {address}, which is no veth,");
            return Ok(vec![missing_address(&pod).unwrap_or(Fault::Program(text))]);
        };
        let route_fault = match (link, routed, gateway) {
            (Some(link), None, _) => {
                let diversion = bridge_subnet(pair, links, address).and_then(|own| self.routes.diversion(lookup, own));
                Some(match (misroute_fault(&pod, pair, link, links), diversion) {
                    // Writing the bridge's route again would not help.
                    (Fault::Broken(Cause::NoRoute, (text, _)), Some(why)) => {
                        Fault::broken(Cause::NoRoute, format!("{text}, because {why}"))
                    }
                    (fault, _) => fault,
                })
            }
            (_, Some(_), Some(gateway)) => {
                let text = format!("ip route: {address} is routed via {gateway}, and not straight to its pod");
                Some(if network.is_pod(gateway) {
                    Fault::doubtful(Cause::NoRoute, text)
                } else {
                    Fault::broken(Cause::NoRoute, text)
                })
            }
            _ => None,
        };
        // With a good route, the firewall has its turn before the links do.
        let is_routed = routed.is_some() && route_fault.is_none();
        let down = attachment_fault(&pod, pair, links).filter(|_| !is_routed);
        Ok(down.into_iter().chain(route_fault).collect())
    }

    pub(super) fn send_to_pod(&mut self, mut way: Way, link: &Device, pod: &PodNetwork) -> Ways {
        let links = self.network.links;
        let Some(pair) = pair_behind(pod, links, link.index) else {
            // For a routed packet, the route has been judged already.
            let pair = pairs(pod, links).next().filter(|_| way.packet.bridging == Bridging::Direct);
            return Ok(Vec::from_iter(self.meet(way, pair.map(|pair| misroute_fault(pod, pair, link, links)))));
        };
        let faults = self.delivery_faults(&way, link, pod, pair)?;
        way.measure(pair.node);
        way.measure_pod(pair.pod);
        let Some(way) = self.meet(way, faults) else { return Ok(Vec::new()) };
        let mut ways = if pair.node.index == link.index { vec![way] } else { self.pass_port(Egress, pair.node, way)? };
        for way in &mut ways {
            let bridge = (link.index != pair.node.index).then(|| link.name.clone());
            way.note(|| Step::Attach { link: pair.node.name.clone(), bridge });
        }
        Ok(ways)
    }

    fn delivery_faults(
        &mut self,
        way: &Way,
        link: &Device,
        pod: &PodNetwork,
        pair: Pair<'_>,
    ) -> io::Result<Vec<Fault>> {
        // A pod that addresses a frame to another pod has found its MAC address by itself.
        let is_from_node = way.packet.bridging != Bridging::Direct;
        let mut faults = Vec::from_iter(self.cilium());
        faults.extend(self.programs(pair.node, Direction::Out)?);
        faults.extend(if is_from_node { self.neighbour_fault(link, pair, pod.address)? } else { None });
        faults.extend(self.bridge_fault(way, link, pair, pod.address)?);
        faults.extend(self.crossing_fault(way, link, pair.node));
        faults.extend(visible_programs(pair.pod, Direction::In).map(|what| Fault::Program(what + " in the pod")));
        faults.extend(missing_address(pod));
        if self.ends(way).0 == pod.address {
            let text =
                format!("no rule masquerades it, so the pod at {} gets a packet from its own address", pod.address);
            faults.push(match way.packet.unmarked_by.clone() {
                Some(rule) => Fault::Spoilt(Cause::NotMasqueraded, rule),
                None => Fault::broken(Cause::NotMasqueraded, text),
            });
        }
        if !is_from_node {
            faults.extend(deafness(pod));
            return Ok(faults);
        }
        let neighbour = self.link_reader.neighbour(link.index, pod.address)?;
        // An entry that the node has is kept fresh without multicast.
        let is_known = self.is_traced && matches!(neighbour, Neighbour::Learnt(_) | Neighbour::Fixed(_));
        faults.extend(deafness(pod).filter(|_| !is_known));
        faults.extend(self.calling_fault(link, pod.address, neighbour)?);
        let has_failed = neighbour == Neighbour::Unanswered && self.is_traced;
        Ok(if has_failed { faults.into_iter().map(Fault::confirmed).collect() } else { faults })
    }

    fn neighbour_fault(&mut self, link: &Device, pair: Pair<'_>, address: IpAddr) -> io::Result<Option<Fault>> {
        let neighbour = self.link_reader.neighbour(link.index, address)?;
        Ok(match (neighbour, pair.pod.mac) {
            (Neighbour::Fixed(fixed), Some(own)) if fixed != own => {
                let text =
                    format!("ip neighbour: the permanent entry for {address} has {fixed}, but its pod has {own}");
                let undo = ["ip", "neighbour", "del", &address.to_string(), "dev", &link.name].map(str::to_owned);
                Some(Fault::Broken(Cause::Link, (text, undo.into())))
            }
            (Neighbour::Fixed(_), _) => None,
            (Neighbour::Learnt(learnt), Some(own)) if learnt != own && link.has_arp() && self.is_traced => {
                let text = format!("ip neighbour: the entry for {address} still has {learnt}, but its pod has {own}");
                Some(Fault::doubtful(Cause::Link, text))
            }
            _ => arp_off_in_pod(pair, address).or_else(|| faults::arp_fault(link, address, neighbour)),
        })
    }
}
