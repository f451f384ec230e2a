//! What on a link stops a packet, or may do so unseen.

use std::{
    io,
    net::{IpAddr, Ipv6Addr},
    rc::Rc,
};

use portdrift_model::{Cause, Family};

use super::{
    direction::Direction,
    neighbour::Neighbour,
    queues::{LOSSY_KINDS, LossyQueue},
};
use crate::{
    links::device::{Device, Kind, is_link_local},
    nat::{rule::ChainHook, ruleset::TableRules},
    path::{
        handshake::Handshake,
        outcomes::{Ending, Stop, Unread, Way},
        packet::{Bridging, RuleRef},
        routes::{Lookup, Obstacle, Route},
    },
};

pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub enum Fault {
    Broken(Cause, Obstacle),
    /// A rule that the packet has passed has changed it, so that it is lost here.
    Spoilt(Cause, RuleRef),
    /// A link that is down. No program gets a packet past it.
    Down(Cause, Obstacle),
    /// The packet may not get past. Whatever stops it later still does so.
    Doubtful(Cause, String),
    /// Neighbours cannot find each other, so it gets past only while they remember each other's MAC addresses.
    Latent(Cause, String),
    /// A program may drop the packet, or take it past the steps that follow.
    Program(String),
}

impl Fault {
    pub fn broken(cause: Cause, text: String) -> Self {
        Self::Broken(cause, (text, Vec::new()))
    }

    pub fn doubtful(cause: Cause, text: String) -> Self {
        Self::Doubtful(cause, text)
    }

    /// For a doubt about finding a neighbour, once the kernel has tried and failed.
    pub fn confirmed(self) -> Self {
        if let Self::Doubtful(cause, text) | Self::Latent(cause, text) = self {
            Self::broken(cause, text)
        } else {
            self
        }
    }
}

/// A command that sets something of a link.
pub fn ip_link_set(link: &Device, words: &[&str]) -> Vec<String> {
    ["ip", "link", "set", "dev", &link.name].iter().chain(words).map(|word| (*word).to_owned()).collect()
}

pub fn state_fault(link: &Device) -> Option<Fault> {
    let cause = if matches!(link.kind, Kind::Vxlan(_) | Kind::OtherTunnel(_)) { Cause::Tunnel } else { Cause::Link };
    if !link.is_up() {
        return Some(Fault::Down(cause, (format!("ip link: {} is down", link.name), ip_link_set(link, &["up"]))));
    }
    (!link.has_carrier()).then(|| Fault::Down(cause, (format!("ip link: {} has no carrier", link.name), Vec::new())))
}

/// Without ARP, an Ethernet link addresses its frames to itself.
pub fn arp_fault(link: &Device, next_hop: IpAddr, neighbour: Neighbour) -> Option<Fault> {
    let needs_arp = matches!(link.kind, Kind::Veth | Kind::Bridge) && link.mac.is_some();
    (needs_arp && !link.has_arp() && neighbour.fixed_mac().is_none()).then(|| {
        let text =
            format!("ip link: {} has ARP off, so it cannot find an {} neighbour", link.name, Family::of(next_hop));
        Fault::Broken(Cause::Link, (text, ip_link_set(link, &["arp", "on"])))
    })
}

/// What the link's own description shows of programs and queues.
pub fn visible_programs(link: &Device, direction: Direction) -> Option<String> {
    let name = &link.name;
    match direction {
        _ if link.kind == Kind::OpenVSwitch => Some(format!("Open vSwitch on {name}")),
        _ if link.filters_vlans => Some(format!("the VLAN filter of {name}")),
        Direction::In if link.has_xdp => Some(format!("an XDP program on {name}")),
        Direction::Out if LOSSY_KINDS.contains(&link.qdisc.as_str()) => {
            Some(format!("a {} queue on {name}", link.qdisc))
        }
        _ => None,
    }
}

/// An empty table with its usual chains is common, and does nothing.
fn filters_frames(rules: &TableRules) -> bool {
    let mut bases = rules.bases.iter().filter(|base| base.hook == ChainHook::Frames);
    bases.any(|base| base.drops || rules.chains.get(base.name.as_str()).is_some_and(|chain| !chain.is_empty()))
}

impl Handshake<'_, '_, '_> {
    /// Ends the way at the first fault that is sure, and notes the doubts before it.
    pub fn meet(&mut self, mut way: Way, faults: impl IntoIterator<Item = Fault>) -> Option<Way> {
        for fault in faults {
            let (is_latent, position) = (matches!(fault, Fault::Latent(..)), way.steps().len());
            let (cause, stop) = match fault {
                Fault::Broken(cause, obstacle) => (cause, Stop::Route(obstacle)),
                Fault::Spoilt(cause, rule) => (cause, Stop::Rule(rule)),
                Fault::Down(cause, obstacle) => {
                    way.unread = None;
                    (cause, Stop::Route(obstacle))
                }
                Fault::Doubtful(cause, text) | Fault::Latent(cause, text) => {
                    let unread = Unread { cause, text, may_bypass: false, is_latent, position };
                    way.unread.get_or_insert(Rc::new(unread));
                    continue;
                }
                Fault::Program(what) => {
                    let text = format!("{what} may take the packet, and is not read");
                    let unread = Unread { cause: Cause::Link, text, may_bypass: true, is_latent, position };
                    way.unread.take_if(|earlier| !earlier.may_bypass);
                    way.unread.get_or_insert(Rc::new(unread));
                    continue;
                }
            };
            self.chains.outcomes.ends.push((way, Ending::Stopped(cause, stop)));
            return None;
        }
        Some(way)
    }

    pub(super) fn ipsec_fault(&self, way: &Way, direction: Direction) -> Option<Fault> {
        let mut policies = self.link_reader.ipsec.iter();
        let policy =
            policies.find(|policy| way.packet.bridging == Bridging::None && policy.takes(self.ends(way), direction))?;
        Some(Fault::doubtful(Cause::Tunnel, policy.describe()))
    }

    /// Cilium may translate a connection in its client's socket, and filters at each pod's link.
    pub fn cilium(&self) -> Option<Fault> {
        self.network.has_cilium.then(|| Fault::Program("Cilium, with its policies,".into()))
    }

    pub(super) fn link_faults(&mut self, link: &Device, direction: Direction) -> io::Result<Vec<Fault>> {
        let links = self.network.links;
        let mut faults = Vec::from_iter(state_fault(link));
        let parent = link.peer.filter(|_| link.kind == Kind::Other && link.peer_namespace.is_none());
        let ports = links.ports(link.index).filter(|port| !links.is_pod_link(port.index));
        for carrier in [link].into_iter().chain(parent.and_then(|parent| links.device(parent))).chain(ports) {
            faults.extend(self.programs(carrier, direction)?);
        }
        let sees_link = |rules: &&&TableRules| match rules.family_name {
            "bridge" => link.kind == Kind::Bridge,
            _ => link.mac.is_some() && link.has_arp(),
        };
        if let Some(rules) = self.chains.tables.iter().filter(|rules| filters_frames(rules)).find(sees_link) {
            let text =
                format!("the {} table {} may drop its frames, and is not read", rules.family_name, rules.table.name);
            faults.push(Fault::doubtful(Cause::Link, text));
        }
        // A bridge takes its ports' frames before the node sees them.
        if let Some(master) = link.master.filter(|_| link.bridge_port.is_some()) {
            let text = format!("ip link: {} is routed to, though it is a port of {}", link.name, links.name(master));
            faults.push(Fault::doubtful(Cause::Link, text));
        }
        Ok(faults)
    }

    pub(super) fn programs(&mut self, link: &Device, direction: Direction) -> io::Result<Option<Fault>> {
        let what = match visible_programs(link, direction) {
            None if self.link_reader.has_filter(link.index, direction)? => {
                Some(format!("a tc filter on {}", link.name))
            }
            what => what,
        };
        match what {
            None if direction == Direction::Out => self.queue_fault(link),
            what => Ok(what.map(Fault::Program)),
        }
    }

    /// Not every packet of a bridge or a bond leaves by each of its ports, so a port's queue is only a doubt.
    fn queue_fault(&mut self, link: &Device) -> io::Result<Option<Fault>> {
        let Some(LossyQueue { kind, drops_all }) = self.link_reader.lossy_queue(link.index)? else { return Ok(None) };
        let name = &link.name;
        if !drops_all || (link.master.is_some() && !self.network.links.is_pod_link(link.index)) {
            return Ok(Some(Fault::doubtful(Cause::Link, format!("a {kind} queue on {name} may drop the packet"))));
        }
        let undo = ["tc", "qdisc", "del", "dev", name, "root"].map(str::to_owned);
        let text = format!("tc qdisc: the {kind} queue on {name} has a limit of 0, so it drops every packet");
        Ok(Some(Fault::Broken(Cause::Link, (text, undo.into()))))
    }

    /// IPv6 hears its neighbours' calls by multicast. Those that know the link's MAC address already get through.
    pub(super) fn hearing_fault(&mut self, link: &Device, family: Family) -> io::Result<Option<Fault>> {
        if !self.discovers(link, family) {
            return Ok(None);
        }
        let is_deaf = !self.takes(link, ALL_NODES.into())?;
        let text = || format!("ip route: {} has no multicast route, so neighbour discovery fails on it", link.name);
        Ok(is_deaf.then(|| Fault::Latent(Cause::NoRoute, text())).or_else(|| self.discovery_fault(link)))
    }

    /// IPv6 calls for a neighbour from a link-local address.
    pub(super) fn calling_fault(
        &mut self,
        link: &Device,
        next_hop: IpAddr,
        neighbour: Neighbour,
    ) -> io::Result<Option<Fault>> {
        if !self.discovers(link, Family::of(next_hop))
            || matches!(neighbour, Neighbour::Learnt(_) | Neighbour::Fixed(_))
        {
            return Ok(None);
        }
        let link_local = link.addresses.iter().map(|held| held.addr()).find(|address| is_link_local(*address));
        let can_call = link_local.map_or(Ok(false), |address| self.takes(link, address))?;
        let text = || format!("{} has no usable link-local address, so it cannot find {next_hop}", link.name);
        Ok((!can_call).then(|| Fault::Latent(Cause::NotLocal, text())))
    }

    fn discovers(&self, link: &Device, family: Family) -> bool {
        let is_ethernet = link.mac.is_some() && link.has_arp() && !matches!(link.kind, Kind::Vxlan(_));
        family == Family::IPv6 && is_ethernet && self.is_traced
    }

    /// Whether the node takes in what comes by `link` for `address`.
    fn takes(&mut self, link: &Device, address: IpAddr) -> io::Result<bool> {
        let lookup = Lookup { in_link: Some(link.index), ..Lookup::toward((address, 0).into()) };
        Ok(self.routes.route(lookup)? == Route::Local)
    }

    /// A neighbour that already knows the link's MAC address still gets through, so such a setting is only a doubt.
    /// `asker` is that neighbour, if it is known to have to ask.
    pub(super) fn arp_setting_fault(&mut self, link: &Device, address: IpAddr, asker: Option<IpAddr>) -> Option<Fault> {
        if address.is_ipv6() || link.mac.is_none() {
            return None;
        }
        let level = self.routes.ipv4_setting(&link.name, "arp_ignore");
        let is_stranger = asker.is_some_and(|asker| !link.has_in_subnet(asker));
        let is_ignored = match level {
            1 => !link.has_address(address),
            2 => !link.has_address(address) || is_stranger,
            level => level == 8,
        };
        // Clients reach an address on another link by a route to one on this link.
        let is_on_link = link.has_in_subnet(address) || self.network.links.is_pod_link(link.index);
        (is_ignored && is_on_link).then(|| {
            let text = format!("arp_ignore is {level} on {}, so it does not answer ARP for {address}", link.name);
            Fault::Latent(Cause::Link, text)
        })
    }
}
