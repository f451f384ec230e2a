//! The node's links and addresses, without those that come and go with pods.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    net::IpAddr,
};

use nix::{
    libc::{
        IFA_ADDRESS, IFA_LOCAL, IFLA_ADDRESS, IFLA_EXT_MASK, IFLA_IFNAME, IFLA_INFO_KIND, IFLA_LINKINFO, RTM_GETADDR,
        RTM_GETLINK,
    },
    sys::socket::SockProtocol,
};
use portdrift_model::Link;

use crate::{
    bytes::{self, Fields},
    netlink::{self, Attributes, Netlink},
    outcome::{Needs, Outcome, Unread},
};

const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const RTEXT_FILTER_SKIP_STATS: u32 = 1 << 3;
const IFA_F_TEMPORARY: u8 = 1;

/// The kinds of link that CNI plugins make one of for each pod.
const POD_LINK_KINDS: [&str; 4] = ["veth", "netkit", "ifb", "tun"];
/// How CNI plugins name the node's end of a pod's link.
const POD_LINK_PREFIXES: [&str; 6] = ["veth", "cali", "lxc", "eni", "gke", "azv"];
/// kube-proxy's IPVS mode puts every Service's address on this link.
const IPVS_LINK: &str = "kube-ipvs0";

/// The links that belong to the node itself.
#[derive(Default)]
pub struct Links {
    by_index: BTreeMap<u32, Link>,
    of_pods: HashSet<u32>,
}

/// One link as the kernel tells it.
pub struct RawLink {
    index: u32,
    name: String,
    kind: String,
    mac: Option<String>,
}

/// One address as the kernel tells it.
pub struct RawAddress {
    index: u32,
    address: IpAddr,
    has_subnet: bool,
}

impl Links {
    pub fn read() -> Outcome<Self> {
        netlink::consistently(dump).map_err(|error| Unread::failed("links", &error, Needs::Netlink))
    }

    /// The name of link `index`, or else its number.
    pub fn name(&self, index: u32) -> String {
        self.by_index.get(&index).map_or_else(|| index.to_string(), |link| link.name.clone())
    }

    pub fn is_pods(&self, index: u32) -> bool {
        self.of_pods.contains(&index)
    }

    pub fn sorted(&self) -> Vec<Link> {
        let mut links: Vec<_> = self.by_index.values().cloned().collect();
        links.sort();
        links
    }
}

fn dump() -> io::Result<Links> {
    let mut netlink = Netlink::open(SockProtocol::NetlinkRoute)?;
    let mut addresses = HashMap::<u32, Vec<RawAddress>>::new();
    netlink.dump(RTM_GETADDR, &[0; ADDRESS_HEADER], |message| {
        if let Some(address) = decode_address(message) {
            addresses.entry(address.index).or_default().push(address);
        }
        Ok(())
    })?;
    let mut links = Links::default();
    let without_statistics = netlink::attribute(IFLA_EXT_MASK, &RTEXT_FILTER_SKIP_STATS.to_ne_bytes());
    netlink.dump(RTM_GETLINK, &[&[0; LINK_HEADER][..], &without_statistics].concat(), |message| {
        let link = decode_link(message).ok_or_else(|| netlink::malformed("link"))?;
        let held = addresses.remove(&link.index).filter(|_| link.name != IPVS_LINK).unwrap_or_default();
        if belongs_to_pod(&link, &held) {
            links.of_pods.insert(link.index);
        } else {
            let mut addresses: Vec<_> = held.iter().map(|held| held.address).collect();
            addresses.sort();
            addresses.dedup();
            // A bridge borrows the lowest address among its ports, so its own changes with the pods.
            let mac = link.mac.filter(|_| link.kind != "bridge");
            links.by_index.insert(link.index, Link { name: link.name, mac, addresses });
        }
        Ok(())
    })?;
    Ok(links)
}

/// A node's uplink may be a veth too. A pod's has no address, or only the gateway's, which `ptp` puts on each.
fn belongs_to_pod(link: &RawLink, addresses: &[RawAddress]) -> bool {
    let named_for_pod = POD_LINK_PREFIXES.iter().any(|prefix| link.name.starts_with(prefix));
    POD_LINK_KINDS.contains(&link.kind.as_str()) && addresses.iter().all(|held| named_for_pod && !held.has_subnet)
}

pub fn decode_link(message: &[u8]) -> Option<RawLink> {
    let attributes = Attributes::after(LINK_HEADER, message);
    let mac = attributes.get(IFLA_ADDRESS).filter(|mac| mac.len() == 6 && *mac != [0; 6]);
    Some(RawLink {
        index: message.u32_at(4)?,
        name: attributes.text(IFLA_IFNAME)?,
        kind: attributes.nested(IFLA_LINKINFO).text(IFLA_INFO_KIND).unwrap_or_default(),
        mac: mac.map(|mac| mac.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")),
    })
}

/// Leaves out other families, and IPv6 addresses that are link-local or temporary.
pub fn decode_address(message: &[u8]) -> Option<RawAddress> {
    let [family, prefix, flags] = message.array_at(0)?;
    let family = bytes::family_of(family)?;
    let attributes = Attributes::after(ADDRESS_HEADER, message);
    // On a point-to-point link, IFA_ADDRESS is the peer's.
    let address = attributes.get(IFA_LOCAL).or(attributes.get(IFA_ADDRESS))?.address_at(0, family)?;
    if matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local() || flags & IFA_F_TEMPORARY != 0) {
        return None;
    }
    let has_subnet = usize::from(prefix) < bytes::address_length(family) * 8;
    Some(RawAddress { index: message.u32_at(4)?, address, has_subnet })
}
