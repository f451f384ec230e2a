//! Takes a packet to a pod of this node, through the bridge and the veth pair, and takes the pod's reply back.

use std::{io, net::IpAddr, rc::Rc};

use portdrift_model::{Cause, Family, Step};

use super::{
    Fault,
    faults::{self, ALL_NODES, ip_link_set, state_fault, visible_programs},
    neighbour::Neighbour,
    pod_network::PodNetwork,
    reader::Direction,
};
use crate::{
    links::{
        Links,
        device::{Device, Kind},
    },
    path::{
        handshake::{Handshake, Ways},
        network::span,
        outcomes::Way,
        routes::Route,
    },
};

/// The two ends of a pod's veth pair.
#[derive(Clone, Copy)]
struct Pair<'a> {
    node: &'a Device,
    pod: &'a Device,
}

fn pairs<'a>(pod: &'a PodNetwork, links: &'a Links) -> impl Iterator<Item = Pair<'a>> {
    pod.pairs.iter().filter_map(|(index, pod)| Some(Pair { node: links.device(*index)?, pod }))
}

/// The pair that `link` leads to: it is the node's end, or the bridge of that.
fn pair_behind<'a>(pod: &'a PodNetwork, links: &'a Links, link: u32) -> Option<Pair<'a>> {
    pairs(pod, links).find(|pair| pair.node.index == link || pair.node.master == Some(link))
}

/// A link that is down loses its routes, so it is the cause to name even where the route is wrong too.
fn attachment_fault(pod: &PodNetwork, pair: Pair<'_>, links: &Links) -> Option<Fault> {
    if pair.node.is_up() && !pair.pod.is_up() {
        let text = format!("ip link: {} is down in the pod at {}", pair.pod.name, pod.address);
        return Some(Fault::Down(Cause::Link, (text, Vec::new())));
    }
    let bridge = pair.node.master.and_then(|master| links.device(master));
    // A bridge whose ports are all cut off has no carrier, which is then no cause of its own.
    let down = state_fault(pair.node).or_else(|| bridge.filter(|bridge| !bridge.is_up()).and_then(state_fault));
    down.or_else(|| disabled_port(pair.node, bridge?))
}

fn disabled_port(port: &Device, bridge: &Device) -> Option<Fault> {
    port.bridge_port.filter(|state| !state.is_forwarding)?;
    let text = format!("bridge link: the port {} of {} is not in the state forwarding", port.name, bridge.name);
    let undo = ["bridge", "link", "set", "dev", &port.name, "state", "3"].map(str::to_owned);
    Some(Fault::Broken(Cause::Link, (text, undo.into())))
}

/// For a route by `link`, which does not lead to the pod.
fn misroute_fault(pod: &PodNetwork, pair: Pair<'_>, link: &Device, links: &Links) -> Fault {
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
    Fault::broken(Cause::NoRoute, text)
}

fn missing_address(pod: &PodNetwork) -> Option<Fault> {
    let text = || format!("ip address: the pod that was given {} no longer has it, or its local route", pod.address);
    (!pod.has_address).then(|| Fault::broken(Cause::NotLocal, text()))
}

/// An IPv6 pod hears the calls for its MAC address only by its multicast route.
fn deafness(pod: &PodNetwork) -> Option<Fault> {
    let hears = pod.address.is_ipv4() || pod.route_to(ALL_NODES.into()).is_some_and(|route| route.net.prefix_len() > 0);
    let text = || format!("ip route: the pod at {} has no multicast route, so neighbour discovery fails", pod.address);
    (!hears).then(|| Fault::doubtful(Cause::NoRoute, text()))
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
    pub fn pod_route_faults(&mut self, address: IpAddr, route: Route) -> io::Result<Vec<Fault>> {
        let (network, links) = (self.network, self.network.links);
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
            (Some(link), None, _) => Some(misroute_fault(&pod, pair, link, links)),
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

    pub(super) fn send_to_pod(&mut self, way: Way, link: &Device, pod: &PodNetwork) -> io::Result<Option<Way>> {
        let links = self.network.links;
        let Some(pair) = pair_behind(pod, links, link.index) else { return Ok(Some(way)) };
        let mut faults =
            Vec::from_iter(self.network.has_cilium.then(|| Fault::Program("Cilium, with its policies,".into())));
        faults.extend(self.programs(pair.node, Direction::Out)?);
        faults.extend(self.neighbour_fault(link, pair, pod.address)?);
        faults.extend(self.bridge_fault(link, pair, pod.address)?);
        faults.extend(visible_programs(pair.pod, Direction::In).map(|what| Fault::Program(what + " in the pod")));
        faults.extend(missing_address(pod));
        let neighbour = self.link_reader.neighbour(link.index, pod.address)?;
        faults.extend(deafness(pod));
        faults.extend(self.calling_fault(link, pod.address, neighbour)?);
        if neighbour == Neighbour::Unanswered && self.is_traced {
            faults = faults.into_iter().map(Fault::confirmed).collect();
        }
        let Some(mut way) = self.meet(way, faults) else { return Ok(None) };
        let bridge = (link.index != pair.node.index).then(|| link.name.clone());
        way.note(|| Step::Attach { link: pair.node.name.clone(), bridge });
        Ok(Some(way))
    }

    /// The sure fault, if the link that the pod is on is down. The kernel's own word for it would name only a carrier.
    pub(super) fn down_pod_link(&mut self, link: &Device, address: IpAddr) -> io::Result<Option<Fault>> {
        let (links, pod) = (self.network.links, self.pod_behind(address, Some(link))?);
        Ok(pod.and_then(|pod| attachment_fault(&pod, pair_behind(&pod, links, link.index)?, links)))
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
            (_, Some(_)) if !pair.pod.has_arp() => Some(Fault::broken(
                Cause::Link,
                format!("ip link: {} has ARP off in the pod at {address}", pair.pod.name),
            )),
            _ => faults::arp_fault(link, address, neighbour),
        })
    }

    fn bridge_fault(&mut self, bridge: &Device, pair: Pair<'_>, address: IpAddr) -> io::Result<Option<Fault>> {
        let (Some(port), Some(mac)) = (pair.node.bridge_port, pair.pod.mac) else { return Ok(None) };
        let (name, bridge_name) = (&pair.node.name, &bridge.name);
        if let Some(other) = self.link_reader.fixed_port(bridge.index, mac)?.filter(|other| *other != pair.node.index) {
            let other = self.network.links.name(other);
            let text = format!("bridge fdb: a static entry of {bridge_name} sends {mac} to {other}, and not to {name}");
            let undo = ["bridge", "fdb", "del", &mac.to_string(), "dev", &other, "master"].map(str::to_owned);
            return Ok(Some(Fault::Broken(Cause::Link, (text, undo.into()))));
        }
        let text = format!("bridge link: the port {name} of {bridge_name} is locked, or has flooding off");
        let gets_calls = if address.is_ipv4() { port.gets_broadcast } else { port.gets_multicast };
        Ok((!port.gets_unicast || !gets_calls).then(|| Fault::doubtful(Cause::Link, text)))
    }

    /// Takes the reply from the pod's socket to the link that its request left by.
    pub fn receive_from_pod(&mut self, way: Way) -> Ways {
        let links = self.network.links;
        let Some(link) = links.device(way.packet.in_link.index) else { return Ok(vec![way]) };
        let Some(pod) = self.pod_behind(way.packet.server.ip(), Some(link))? else { return Ok(vec![way]) };
        let Some(pair) = pair_behind(&pod, links, link.index) else { return Ok(vec![way]) };
        let mut faults = Vec::from_iter(self.way_back_fault(&way, &pod, pair, link));
        faults.extend(visible_programs(pair.pod, Direction::Out).map(|what| Fault::Program(what + " in the pod")));
        faults.extend(self.programs(pair.node, Direction::In)?);
        let Some(way) = self.meet(way, faults) else { return Ok(Vec::new()) };
        Ok(Vec::from_iter(self.enter(way)?))
    }

    fn way_back_fault(&mut self, way: &Way, pod: &PodNetwork, pair: Pair<'_>, link: &Device) -> Option<Fault> {
        let (destination, address) = (way.packet.source.unwrap_or(self.client_of(way)), pod.address);
        let is_any_client = way.packet.source.is_none() && way.packet.clients.only().is_none();
        let whom = if is_any_client { "clients outside the cluster".to_owned() } else { destination.to_string() };
        let route = pod.route_to(destination);
        let Some(own) = route.and_then(|route| route.link.as_ref()) else {
            let text = format!("ip route: the pod at {address} has no route back to {whom}");
            let is_sure = !(pod.has_other_tables() || (is_any_client && self.reaches_some_client(way, pod)));
            return Some(if is_sure {
                Fault::broken(Cause::NoRoute, text)
            } else {
                Fault::doubtful(Cause::NoRoute, text)
            });
        };
        if *own != pair.pod.name {
            let text =
                format!("ip route: the pod at {address} replies to {whom} by {own}, and not by {}", pair.pod.name);
            let is_sure = own == "lo" && !pod.has_other_tables();
            return Some(if is_sure {
                Fault::broken(Cause::NoRoute, text)
            } else {
                Fault::doubtful(Cause::NoRoute, text)
            });
        }
        match route.and_then(|route| route.gateway).filter(|gateway| *gateway != address) {
            None if self.network.is_pod(destination) && link.kind == Kind::Bridge => self.bridged_reply_fault(way),
            None if is_any_client => self.next_hop_fault(pod, pair, link, destination, "the client"),
            gateway => {
                let next_hop = gateway.unwrap_or(destination);
                self.next_hop_fault(pod, pair, link, next_hop, &next_hop.to_string())
            }
        }
    }

    fn reaches_some_client(&self, way: &Way, pod: &PodNetwork) -> bool {
        let nets = pod.routes.iter().filter(|route| route.link.is_some() && route.gateway.is_some());
        let outside =
            nets.map(|route| span(route.net)).filter(|net| !self.network.is_pod_network(*net, way.packet.family()));
        !way.packet.clients.split(outside).0.is_empty()
    }

    /// A reply to a pod on the same bridge gets its translation undone only if the bridge calls netfilter.
    fn bridged_reply_fault(&mut self, way: &Way) -> Option<Fault> {
        let name = if way.packet.family() == Family::IPv4 { "iptables" } else { "ip6tables" };
        let is_off =
            way.packet.translation.is_some() && self.routes.setting(format!("bridge/bridge-nf-call-{name}")) == 0;
        let text = format!("net.bridge.bridge-nf-call-{name} is off, so a reply to a pod on the bridge skips NAT");
        is_off.then(|| Fault::broken(Cause::Link, text))
    }

    /// Whether the pod's frames for `next_hop` come to the node.
    fn next_hop_fault(
        &mut self,
        pod: &PodNetwork,
        pair: Pair<'_>,
        link: &Device,
        next_hop: IpAddr,
        name: &str,
    ) -> Option<Fault> {
        let (links, address, entry) = (self.network.links, pod.address, pod.neighbour(next_hop));
        let is_of_node = |mac| [link.mac, pair.node.mac].contains(&Some(mac));
        if let Some(fixed) = entry.fixed_mac() {
            let text =
                format!("ip neighbour: the pod at {address} sends to {name} at {fixed}, which is not {}", link.name);
            return (!is_of_node(fixed)).then(|| Fault::broken(Cause::Link, text));
        }
        if !pair.pod.has_arp() && pair.pod.mac.is_some() {
            return Some(Fault::broken(
                Cause::Link,
                format!("ip link: {} has ARP off in the pod at {address}", pair.pod.name),
            ));
        }
        // IPv4 answers on any link for any of the node's addresses.
        let is_own = match next_hop {
            IpAddr::V4(_) => links.devices().any(|device| device.has_address(next_hop)),
            IpAddr::V6(_) => link.has_address(next_hop),
        };
        if is_own || (next_hop.is_ipv4() && self.routes.ipv4_setting(&link.name, "proxy_arp") != 0) {
            if matches!(entry, Neighbour::Learnt(learnt) if !is_of_node(learnt)) && self.is_traced {
                let text = format!("ip neighbour: the pod at {address} still has another MAC address for {name}");
                return Some(Fault::doubtful(Cause::Link, text));
            }
            return self.arp_setting_fault(link, next_hop);
        }
        let text = format!(
            "ip route: the pod at {address} sends its reply to {name}, and {} does not answer for that",
            link.name
        );
        let has_other_hosts = !links.leads_only_to_containers(link.index) && link.kind == Kind::Bridge;
        let may_work = has_other_hosts || self.network.is_pod(next_hop) || matches!(entry, Neighbour::Learnt(_));
        Some(if may_work { Fault::doubtful(Cause::NoRoute, text) } else { Fault::broken(Cause::NoRoute, text) })
    }
}
