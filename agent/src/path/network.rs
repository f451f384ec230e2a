//! The node's links and addresses as a traced packet meets them, and who counts as a client from outside.

use std::{collections::HashSet, net::IpAddr};

use portdrift_model::{Family, Sandbox};

use super::clients::Clients;
use crate::{
    links::Links,
    nat::{
        packet::is_uplink,
        rule::{Span, address_number, link_number},
    },
};

/// Ports are followed at this many addresses of a link, in each family.
const ADDRESSES_OF_A_LINK: usize = 2;
const MOST_ADDRESSES: usize = 8;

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
    pods: HashSet<IpAddr>,
    /// The addresses that clients from outside connect to.
    pub outer: Vec<IpAddr>,
    /// The link of each default route.
    default_links: Vec<u32>,
}

impl<'a> Network<'a> {
    pub fn new(links: &'a Links, sandboxes: &[Sandbox], default_links: Vec<u32>) -> Self {
        let pods: HashSet<_> = sandboxes.iter().flat_map(|sandbox| sandbox.addresses.iter().copied()).collect();
        let local = links.addresses().iter().map(|(_, address)| *address).collect();
        let inner = pods.iter().copied().collect();
        let mut network = Self { links, local, inner, pods, outer: Vec::new(), default_links };
        let mut taken = Vec::new();
        for &(index, address) in links.addresses().iter().filter(|(_, address)| !address.is_loopback()) {
            let place = (index, Family::of(address));
            if !network.is_uplink(index) {
                network.inner.push(address);
            } else if taken.iter().filter(|it| **it == place).count() < ADDRESSES_OF_A_LINK {
                taken.push(place);
                network.outer.push(address);
            }
        }
        network.outer.truncate(MOST_ADDRESSES);
        network
    }

    pub fn link(&self, index: u32) -> LinkId {
        LinkId { index, name: link_number(&self.links.name(index)) }
    }

    pub fn is_uplink(&self, index: u32) -> bool {
        self.default_links.contains(&index) || (!self.links.is_pod_link(index) && is_uplink(&self.links.name(index)))
    }

    /// The link by which clients from outside reach `address`.
    pub fn way_in(&self, address: IpAddr) -> Option<u32> {
        let holders = self.links.addresses().iter().filter(|(_, held)| *held == address);
        let others = self.links.addresses().iter().filter(|(_, held)| Family::of(*held) == Family::of(address));
        let mut links = holders.map(|it| it.0).chain(self.default_links.iter().copied()).chain(others.map(|it| it.0));
        links.find(|index| self.is_uplink(*index))
    }

    pub fn is_local(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.local.contains(&address) || self.links.is_service_address(address)
    }

    pub fn is_pod(&self, address: IpAddr) -> bool {
        self.pods.contains(&address)
    }

    /// Whether `span` is the cluster's network or a part of it: it has pods, and is no network of the node's own. A
    /// larger one is more likely all of a company's addresses.
    pub fn is_pod_network(&self, (first, last): Span, family: Family) -> bool {
        let largest = if family == Family::IPv4 { 1 << 18 } else { 1 << 112 };
        let holds = |it: &IpAddr| Family::of(*it) == family && (first..=last).contains(&address_number(*it));
        last.saturating_sub(first) < largest && self.inner.iter().any(holds) && !self.outer.iter().any(holds)
    }

    pub fn outside_clients(&self, family: Family) -> Clients {
        let own =
            self.outer.iter().chain(&self.inner).filter(|it| self.local.contains(it) && Family::of(**it) == family);
        Clients::routable(family).split(own.map(|it| (address_number(*it), address_number(*it)))).1
    }
}
