//! The node's links and addresses, and the role of each link.
//!
//! A role comes from a link's kind, its addresses, its ports and the default routes. A name says nothing.

pub mod default_route;
pub mod device;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io,
    net::IpAddr,
};

use ipnet::IpNet;
use netlink_packet_route::address::AddressMessage;
use nix::{libc::RTM_GETADDR, sys::socket::SockProtocol};
use portdrift_model::Link;

use self::device::{Device, Kind, decode_address};
use crate::{
    netlink::{self, Netlink, encode},
    source::{Access, SourceError, SourceResult},
};

/// kube-proxy's IPVS mode puts every Service's address on this link.
const IPVS_LINK: &str = "kube-ipvs0";

/// Every link of the node, those that come and go with pods too.
#[derive(Default)]
pub struct Links {
    devices: BTreeMap<u32, Device>,
    /// The link of each family's default route.
    default_links: Vec<u32>,
    /// The addresses of the links that are the node's own, each link's primary one first. None is link-local.
    addresses: Vec<(u32, IpNet)>,
    of_services: HashSet<IpAddr>,
}

impl Links {
    pub fn read() -> SourceResult<Self> {
        netlink::consistently(dump).map_err(|error| SourceError::failed("links", &error, Access::Netlink))
    }

    pub fn device(&self, index: u32) -> Option<&Device> {
        self.devices.get(&index)
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.values()
    }

    /// The name of link `index`, or else its number.
    pub fn name(&self, index: u32) -> String {
        self.device(index).map_or_else(|| index.to_string(), |device| device.name.clone())
    }

    /// The node's addresses with their prefixes, and their links.
    pub fn addresses(&self) -> &[(u32, IpNet)] {
        &self.addresses
    }

    pub fn default_links(&self) -> &[u32] {
        &self.default_links
    }

    /// Whether kube-proxy's IPVS mode has made `address` local.
    pub fn is_service_address(&self, address: IpAddr) -> bool {
        self.of_services.contains(&address)
    }

    pub fn has_ipvs_link(&self) -> bool {
        self.devices().any(|device| device.name == IPVS_LINK)
    }

    /// A node's uplink may be a veth too. A pod's has no address, or only the gateway's, which `ptp` puts on each.
    pub fn is_pod_link(&self, index: u32) -> bool {
        let Some(device) = self.device(index).filter(|_| !self.default_links.contains(&index)) else { return false };
        match device.kind {
            Kind::Veth if device.peer_namespace.is_some() => device.has_only_host_addresses(),
            Kind::Veth | Kind::Tun | Kind::Ifb => device.routable_addresses().next().is_none(),
            _ => false,
        }
    }

    /// The addresses that `ptp` puts on the node's end of each pod's link.
    pub fn pod_gateways(&self) -> BTreeSet<IpAddr> {
        let of_pods = self.devices().filter(|device| self.is_pod_link(device.index));
        of_pods.flat_map(Device::routable_addresses).map(|held| held.addr()).collect()
    }

    /// The links that a bridge or a bond is made of.
    pub fn ports(&self, index: u32) -> impl Iterator<Item = &Device> {
        self.devices().filter(move |device| device.master == Some(index))
    }

    /// Whether only this node's containers and guests are behind the link.
    pub fn leads_only_to_containers(&self, index: u32) -> bool {
        let is_bridge = self.device(index).is_some_and(|device| device.kind == Kind::Bridge);
        let is_closed_bridge = is_bridge && self.ports(index).all(|port| self.is_pod_link(port.index));
        self.is_pod_link(index) || (is_closed_bridge && !self.default_links.contains(&index))
    }

    /// Whether clients from outside the cluster may come in by the link.
    pub fn is_uplink(&self, index: u32) -> bool {
        let Some(device) = self.device(index) else { return false };
        let may_be = match device.kind {
            Kind::Loopback | Kind::Dummy | Kind::OpenVSwitch => false,
            // A pod network's tunnel has only an address to send from.
            Kind::Vxlan(_) | Kind::OtherTunnel(_) | Kind::Veth => !device.has_only_host_addresses(),
            _ => !self.leads_only_to_containers(index),
        };
        may_be || self.default_links.contains(&index)
    }

    /// Those that have an address.
    pub fn uplinks(&self) -> impl Iterator<Item = &Device> {
        self.devices().filter(|device| device.routable_addresses().next().is_some() && self.is_uplink(device.index))
    }

    /// The links that belong to the node itself, as a report lists them.
    pub fn sorted(&self) -> Vec<Link> {
        let describe = |device: &Device| {
            let mut addresses: Vec<_> = device.routable_addresses().map(|held| held.addr()).collect();
            addresses.sort();
            addresses.dedup();
            // A bridge borrows the lowest address among its ports, so its own changes with the pods.
            let mac = device.mac.filter(|_| device.kind != Kind::Bridge).map(|mac| mac.to_string());
            Link { name: device.name.clone(), mac, addresses }
        };
        let mut links: Vec<_> = self.devices().filter(|device| !self.is_pod_link(device.index)).map(describe).collect();
        links.sort();
        links
    }
}

fn dump() -> io::Result<Links> {
    let mut netlink = Netlink::open(SockProtocol::NetlinkRoute)?;
    let mut addresses = HashMap::<u32, Vec<IpNet>>::new();
    netlink.dump(RTM_GETADDR, &encode(&AddressMessage::default()), |message| {
        if let Some((index, held)) = decode_address(message) {
            addresses.entry(index).or_default().push(held);
        }
        Ok(())
    })?;
    let mut links = Links { default_links: default_route::default_links(&mut netlink)?, ..Links::default() };
    for mut device in device::dump(&mut netlink, None)? {
        let held = addresses.remove(&device.index).unwrap_or_default();
        if device.name == IPVS_LINK {
            links.of_services.extend(held.iter().map(IpNet::addr));
        } else {
            device.addresses = held;
        }
        links.devices.insert(device.index, device);
    }
    let own = links.devices().filter(|device| !links.is_pod_link(device.index));
    links.addresses = own.flat_map(|device| device.routable_addresses().map(|held| (device.index, held))).collect();
    Ok(links)
}
