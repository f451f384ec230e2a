//! The node's links and addresses as a traced packet meets them, and who counts as a client from outside.

use std::{
    collections::{BTreeSet, HashSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use portdrift_model::{Family, Frontend, Scan, Socket, SocketState, SourceName, Tunnel};

use super::clients::Clients;
use crate::{
    links::{Links, device::Kind},
    nat::rule::{Span, address_number, link_number},
};

pub const LOOPBACK_INDEX: u32 = 1;
/// Ports are followed at this many addresses of a link, in each family.
const ADDRESSES_OF_A_LINK: usize = 2;
const MOST_ADDRESSES: usize = 8;
/// RFC 6598.
const SHARED_ADDRESSES: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(100, 64, 0, 0)), 10);

/// A link as rules name it. Index 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LinkId {
    pub index: u32,
    pub name: u128,
}

pub struct Network<'a> {
    pub links: &'a Links,
    local: HashSet<IpAddr>,
    /// Those of the node's pods, and of the links that lead to pods.
    inner: Vec<IpAddr>,
    /// The subnets of those links, and of other containers' bridges.
    inner_networks: Vec<IpNet>,
    pods: BTreeSet<IpAddr>,
    /// The addresses that clients from outside connect to.
    pub outer: Vec<IpAddr>,
    pub has_cilium: bool,
    listeners: &'a [Socket],
    pub knows_listeners: bool,
}

impl<'a> Network<'a> {
    pub fn new(links: &'a Links, scan: &'a Scan) -> Self {
        let pods: BTreeSet<_> = scan.sandboxes.iter().flat_map(|sandbox| sandbox.addresses.iter().copied()).collect();
        let local = links.addresses().iter().map(|(_, net)| net.addr()).chain(links.pod_gateways()).collect();
        let (inner, inner_networks, outer) = (pods.iter().copied().collect(), Vec::new(), Vec::new());
        let (has_cilium, listeners) = (scan.read(SourceName::Cilium), &scan.listeners);
        let knows_listeners = scan.read(SourceName::Sockets);
        let mut network =
            Self { links, local, inner, inner_networks, pods, outer, has_cilium, listeners, knows_listeners };
        let mut taken = Vec::new();
        for &(index, net) in links.addresses().iter().filter(|(_, net)| !net.addr().is_loopback()) {
            let place = (index, Family::of(net.addr()));
            if !links.is_uplink(index) {
                network.inner.push(net.addr());
                network.inner_networks.push(net);
            } else if taken.iter().filter(|it| **it == place).count() < ADDRESSES_OF_A_LINK {
                taken.push(place);
                network.outer.push(net.addr());
            }
        }
        network.outer.truncate(MOST_ADDRESSES);
        network
    }

    pub fn link(&self, index: u32) -> LinkId {
        LinkId { index, name: link_number(&self.links.name(index)) }
    }

    /// The link by which clients from outside reach `address`.
    pub fn way_in(&self, address: IpAddr) -> Option<u32> {
        let holders = self.links.addresses().iter().filter(|(_, held)| held.addr() == address);
        let others = self.links.addresses().iter().filter(|(_, held)| Family::of(held.addr()) == Family::of(address));
        let mut links =
            holders.map(|it| it.0).chain(self.links.default_links().iter().copied()).chain(others.map(|it| it.0));
        links.find(|index| self.links.is_uplink(*index))
    }

    pub fn is_local(&self, address: IpAddr) -> bool {
        self.is_own(address) || self.links.is_service_address(address)
    }

    /// The same, without the addresses of Services.
    pub fn is_own(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.local.contains(&address)
    }

    /// Whether a socket of the node takes what comes untranslated for `frontend`.
    pub fn has_listener(&self, Frontend { port, address }: Frontend) -> bool {
        let takes = |socket: &Socket| {
            let is_wildcard = socket.dual_stack || socket.address == Family::of(address).wildcard();
            socket.port == port && socket.state == SocketState::Listening && (is_wildcard || socket.address == address)
        };
        self.is_local(address) && self.listeners.iter().any(takes)
    }

    pub fn is_pod(&self, address: IpAddr) -> bool {
        self.pods.contains(&address)
    }

    /// In order. A sandbox in the node's own network may list the node's address.
    pub fn pods_in(&self, family: Family) -> impl Iterator<Item = IpAddr> + '_ {
        self.pods.iter().copied().filter(move |pod| Family::of(*pod) == family && !self.outer.contains(pod))
    }

    /// Without the runtime, only the link that `address` is routed to tells a pod of this node from another's.
    pub fn may_be_pod(&self, address: IpAddr, link: Option<u32>) -> bool {
        let Some(link) = link.and_then(|link| self.links.device(link)).filter(|_| self.pods.is_empty()) else {
            return self.is_pod(address);
        };
        let is_near = matches!(link.kind, Kind::Veth | Kind::Bridge) && link.has_in_subnet(address);
        self.links.is_pod_link(link.index) || (is_near && !self.links.default_links().contains(&link.index))
    }

    /// Where REDIRECT sends a packet for `address` that has come in by `link`, or with none is the node's own.
    pub fn redirected(&self, address: IpAddr, link: LinkId) -> IpAddr {
        match link.index {
            _ if self.is_own(address) => address,
            0 if address.is_ipv4() => Ipv4Addr::LOCALHOST.into(),
            0 => Ipv6Addr::LOCALHOST.into(),
            link => self.source_on(link, address).unwrap_or(address),
        }
    }

    /// The address that masquerading gives a packet which leaves by `link`: one of that link, or else of another.
    pub fn source_on(&self, link: u32, next_hop: IpAddr) -> Option<IpAddr> {
        let fits = |held: &IpNet| Family::of(held.addr()) == Family::of(next_hop);
        let own = || self.links.device(link).into_iter().flat_map(|link| link.routable_addresses()).filter(fits);
        let others = self.links.addresses().iter().map(|(_, held)| *held);
        let mut others = others.filter(|held| fits(held) && !held.addr().is_loopback());
        let held = own().find(|held| held.contains(&next_hop)).or_else(|| own().next()).or_else(|| others.next());
        held.map(|held| held.addr())
    }

    /// The outer packet that comes back for `sent`. The peer's own entries address it, whatever NAT did to `sent`.
    pub fn tunnel_back(&self, sent: &Tunnel) -> Tunnel {
        let mut back = sent.reversed();
        if !self.is_local(sent.source) {
            let device = self.links.devices().find(|link| link.name == sent.link);
            let vxlan = device.and_then(|link| if let Kind::Vxlan(vxlan) = link.kind { Some(vxlan) } else { None });
            let own = vxlan.and_then(|it| it.local.or_else(|| self.source_on(it.link.unwrap_or(0), back.source)));
            back.destination.set_ip(own.unwrap_or(sent.source));
        }
        back
    }

    /// Whether `span` is the cluster's network or a part of it: it has pods, and is no network of the node's own. A
    /// larger one is more likely all of a company's addresses.
    pub fn is_pod_network(&self, (first, last): Span, family: Family) -> bool {
        let largest = if family == Family::IPv4 { 1 << 18 } else { 1 << 112 };
        let holds = |it: &IpAddr| Family::of(*it) == family && (first..=last).contains(&address_number(*it));
        last.saturating_sub(first) < largest && self.inner.iter().any(holds) && !self.outer.iter().any(holds)
    }

    pub fn outside_clients(&self, family: Family) -> Clients {
        let own = self.outer.iter().map(|address| IpNet::from(*address)).chain(self.inner_networks.iter().copied());
        // Tailscale takes the whole shared address space for its peers, who come in by its own link.
        let is_on_tun = |(link, held): &(u32, IpNet)| {
            SHARED_ADDRESSES.contains(&held.addr())
                && self.links.device(*link).is_some_and(|link| link.kind == Kind::Tun)
        };
        let own = own.chain(self.links.addresses().iter().any(is_on_tun).then_some(SHARED_ADDRESSES));
        Clients::routable(family).split(own.filter(|net| Family::of(net.addr()) == family).map(span)).1
    }
}

pub fn span(net: IpNet) -> Span {
    (address_number(net.network()), address_number(net.broadcast()))
}
