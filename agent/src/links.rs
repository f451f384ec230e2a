//! The node's links and addresses, without those that come and go with pods.
//!
//! `netlink-packet-route` fails a whole message over one attribute that it cannot parse, as a newer kernel may send.
//! So it is given only the attributes that are needed, one at a time.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    net::IpAddr,
};

use ipnet::IpNet;
use netlink_packet_core::{Emitable, NlaBuffer, NlasIterator, Parseable, ParseableParametrized};
use netlink_packet_route::{
    AddressFamily,
    address::{AddressAttribute, AddressHeader, AddressHeaderFlags, AddressMessage},
    link::{InfoKind, LinkAttribute, LinkExtentMask, LinkHeader, LinkMessage},
};
use nix::{
    libc::{
        IFA_ADDRESS, IFA_LOCAL, IFLA_ADDRESS, IFLA_IFNAME, IFLA_INFO_KIND, IFLA_LINKINFO, RTM_GETADDR, RTM_GETLINK,
    },
    sys::socket::SockProtocol,
};
use portdrift_model::Link;

use crate::{
    bytes,
    netlink::{self, Netlink},
    source::{Access, SourceError, SourceResult},
};

/// The kinds of link that CNI plugins make one of for each pod.
const POD_LINK_KINDS: [InfoKind; 4] = [InfoKind::Veth, InfoKind::Netkit, InfoKind::Ifb, InfoKind::Tun];
/// How CNI plugins name the node's end of a pod's link.
const POD_LINK_PREFIXES: [&str; 6] = ["veth", "cali", "lxc", "eni", "gke", "azv"];
/// kube-proxy's IPVS mode puts every Service's address on this link.
const IPVS_LINK: &str = "kube-ipvs0";

/// The links that belong to the node itself.
#[derive(Default)]
pub struct Links {
    by_index: BTreeMap<u32, Link>,
    of_pods: HashMap<u32, String>,
    /// The addresses of `by_index`, each link's primary one first.
    addresses: Vec<(u32, IpNet)>,
    of_services: HashSet<IpAddr>,
}

/// One link as the kernel reports it.
pub struct RawLink {
    index: u32,
    name: String,
    kind: Option<InfoKind>,
    mac: Option<String>,
}

/// One address as the kernel reports it.
pub struct RawAddress {
    index: u32,
    address: IpAddr,
    prefix_length: u8,
}

impl RawAddress {
    fn subnet(&self) -> IpNet {
        IpNet::new(self.address, self.prefix_length).unwrap_or(self.address.into())
    }
}

impl Links {
    pub fn read() -> SourceResult<Self> {
        netlink::consistently(dump).map_err(|error| SourceError::failed("links", &error, Access::Netlink))
    }

    /// The name of link `index`, or else its number.
    pub fn name(&self, index: u32) -> String {
        let name = self.by_index.get(&index).map(|link| &link.name).or(self.of_pods.get(&index));
        name.cloned().unwrap_or_else(|| index.to_string())
    }

    /// The node's addresses with their prefixes, and their links.
    pub fn addresses(&self) -> &[(u32, IpNet)] {
        &self.addresses
    }

    /// Whether kube-proxy's IPVS mode has made `address` local.
    pub fn is_service_address(&self, address: IpAddr) -> bool {
        self.of_services.contains(&address)
    }

    pub fn has_ipvs_link(&self) -> bool {
        self.by_index.values().any(|link| link.name == IPVS_LINK)
    }

    pub fn is_pod_link(&self, index: u32) -> bool {
        self.of_pods.contains_key(&index)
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
    netlink.dump(RTM_GETADDR, &encode(&AddressMessage::default()), |message| {
        if let Some(address) = decode_address(message) {
            addresses.entry(address.index).or_default().push(address);
        }
        Ok(())
    })?;
    let mut links = Links::default();
    let mut request = LinkMessage::default();
    request.attributes.push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
    netlink.dump(RTM_GETLINK, &encode(&request), |message| {
        let link = decode_link(message).ok_or_else(|| netlink::malformed("link"))?;
        let mut held = addresses.remove(&link.index).unwrap_or_default();
        if link.name == IPVS_LINK {
            links.of_services.extend(held.drain(..).map(|held| held.address));
        }
        if belongs_to_pod(&link, &held) {
            links.of_pods.insert(link.index, link.name);
        } else {
            links.addresses.extend(held.iter().map(|held| (link.index, held.subnet())));
            let mut addresses: Vec<_> = held.iter().map(|held| held.address).collect();
            addresses.sort();
            addresses.dedup();
            // A bridge borrows the lowest address among its ports, so its own changes with the pods.
            let mac = link.mac.filter(|_| link.kind != Some(InfoKind::Bridge));
            links.by_index.insert(link.index, Link { name: link.name, mac, addresses });
        }
        Ok(())
    })?;
    Ok(links)
}

/// A node's uplink may be a veth too. A pod's has no address, or only the gateway's, which `ptp` puts on each.
fn belongs_to_pod(link: &RawLink, addresses: &[RawAddress]) -> bool {
    let named_for_pod = POD_LINK_PREFIXES.iter().any(|prefix| link.name.starts_with(prefix));
    link.kind.as_ref().is_some_and(|kind| POD_LINK_KINDS.contains(kind))
        && addresses.iter().all(|held| named_for_pod && held.subnet() == held.address.into())
}

pub fn encode(message: &impl Emitable) -> Vec<u8> {
    let mut encoded = vec![0; message.buffer_len()];
    message.emit(&mut encoded);
    encoded
}

/// The attribute `kind` among `attributes`, still unparsed.
fn find(attributes: &[u8], kind: u16) -> Option<NlaBuffer<&[u8]>> {
    NlasIterator::new(attributes).map_while(Result::ok).find(|attribute| attribute.kind() == kind)
}

pub fn decode_link(message: &[u8]) -> Option<RawLink> {
    let header = LinkHeader::parse(message).ok()?;
    let attributes = message.get(header.buffer_len()..)?;
    let parse = |kind| LinkAttribute::parse_with_param(&find(attributes, kind)?, header.interface_family).ok();
    let name = match parse(IFLA_IFNAME) {
        Some(LinkAttribute::IfName(name)) => name,
        // The kernel allows a name that is not UTF-8.
        _ => bytes::text(find(attributes, IFLA_IFNAME)?.value()),
    };
    let mac = match parse(IFLA_ADDRESS) {
        Some(LinkAttribute::Address(mac)) if mac.len() == 6 && mac != [0; 6] => {
            Some(mac.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
        }
        _ => None,
    };
    let kind =
        find(attributes, IFLA_LINKINFO).and_then(|info| InfoKind::parse(&find(info.value(), IFLA_INFO_KIND)?).ok());
    Some(RawLink { index: header.index, name, kind, mac })
}

/// Leaves out other families, and IPv6 addresses that are link-local or temporary.
pub fn decode_address(message: &[u8]) -> Option<RawAddress> {
    let header = AddressHeader::parse(message).ok()?;
    let attributes = message.get(header.buffer_len()..)?;
    // On a point-to-point link, IFA_ADDRESS is the peer's.
    let own = find(attributes, IFA_LOCAL).or_else(|| find(attributes, IFA_ADDRESS))?;
    let (AddressAttribute::Local(address) | AddressAttribute::Address(address)) = AddressAttribute::parse(&own).ok()?
    else {
        return None;
    };
    // IPv6 uses the flag of IPv4's secondary addresses for its temporary ones.
    let is_temporary = header.flags.contains(AddressHeaderFlags::Secondary);
    let is_kept = match (header.family, address) {
        (AddressFamily::Inet, IpAddr::V4(_)) => true,
        (AddressFamily::Inet6, IpAddr::V6(v6)) => !v6.is_unicast_link_local() && !is_temporary,
        _ => false,
    };
    is_kept.then_some(RawAddress { index: header.index, address, prefix_length: header.prefix_len })
}

#[cfg(test)]
mod tests {
    use nix::libc::{IFA_CACHEINFO, IFLA_INFO_DATA, IFLA_MTU};

    use super::*;
    use crate::netlink::attribute;

    fn link(name: &[u8], more: &[u8]) -> Vec<u8> {
        let info = [attribute(IFLA_INFO_KIND, b"veth\0"), attribute(IFLA_INFO_DATA, &[9])].concat();
        let header = encode(&LinkHeader { index: 7, ..LinkHeader::default() });
        [&header, more, &attribute(IFLA_IFNAME, name), &attribute(IFLA_LINKINFO, &info)].concat()
    }

    #[test]
    fn unknown_and_odd_attributes_of_a_link_are_harmless() {
        let message = link(b"eth0\0", &[attribute(IFLA_MTU, &[1]), attribute(9999, &[1, 2, 3])].concat());
        assert!(LinkMessage::parse(&message[..]).is_err());
        let link = decode_link(&message).unwrap();
        assert_eq!((link.index, link.name.as_str(), link.kind), (7, "eth0", Some(InfoKind::Veth)));
    }

    #[test]
    fn a_link_whose_name_is_not_utf8_is_kept() {
        assert_eq!(decode_link(&link(b"eth\xff\0", &[])).unwrap().name, "eth\u{fffd}");
    }

    #[test]
    fn an_odd_attribute_of_an_address_is_harmless_and_a_temporary_address_is_left_out() {
        let address = std::net::Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1);
        let message = |flags| {
            let header = AddressHeader { family: AddressFamily::Inet6, flags, ..AddressHeader::default() };
            [encode(&header), attribute(IFA_CACHEINFO, &[1]), attribute(IFA_ADDRESS, &address.octets())].concat()
        };
        assert_eq!(decode_address(&message(AddressHeaderFlags::Permanent)).unwrap().address, address);
        assert!(decode_address(&message(AddressHeaderFlags::Secondary)).is_none());
    }
}
