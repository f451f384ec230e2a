//! One link as the kernel reports it (`linux/if_link.h`).
//!
//! `netlink-packet-route` fails a whole message over one attribute that it cannot parse, as a newer kernel may send.
//! So only the attributes that are needed are read.

use std::{fmt, io, net::IpAddr};

use ipnet::IpNet;
use netlink_packet_route::link::{LinkAttribute, LinkExtentMask, LinkMessage};
use nix::libc::{
    IFA_ADDRESS, IFA_F_SECONDARY, IFA_LOCAL, IFF_LOOPBACK, IFF_LOWER_UP, IFF_NOARP, IFF_UP, IFLA_ADDRESS, IFLA_IFNAME,
    IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_INFO_SLAVE_DATA, IFLA_INFO_SLAVE_KIND, IFLA_LINK, IFLA_LINK_NETNSID,
    IFLA_LINKINFO, IFLA_MASTER, IFLA_MTU, IFLA_PROMISCUITY, IFLA_QDISC, IFLA_XDP, RTM_GETLINK,
};
use portdrift_model::Family;

use crate::{
    bytes::{self, Fields},
    netlink::{Attributes, Netlink, encode, malformed},
};

const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const XDP_ATTACHED: u16 = 2;
const BRIDGE_VLAN_FILTERING: u16 = 7;
const BRIDGE_CALLS_IPTABLES: u16 = 36;
const BRIDGE_CALLS_IP6TABLES: u16 = 37;
const PORT_HAIRPIN: u16 = 4;
const PORT_ISOLATED: u16 = 33;
const PORT_STATE: u16 = 1;
const PORT_FORWARDING: u8 = 3;
const PORT_LEARNING: u16 = 8;
const PORT_UNICAST_FLOOD: u16 = 9;
const PORT_MULTICAST_FLOOD: u16 = 27;
const PORT_BROADCAST_FLOOD: u16 = 30;
const PORT_LOCKED: u16 = 39;
const VXLAN_ID: u16 = 1;
const VXLAN_LINK: u16 = 3;
const VXLAN_LOCAL: u16 = 4;
const VXLAN_L2_MISS: u16 = 13;
const VXLAN_L3_MISS: u16 = 14;
const VXLAN_PORT: u16 = 15;
const VXLAN_GROUP6: u16 = 16;
const VXLAN_LOCAL6: u16 = 17;
const VXLAN_COLLECT_METADATA: u16 = 25;
const TUNNEL_KINDS: [&str; 12] =
    ["ipip", "ip6tnl", "sit", "gre", "gretap", "ip6gre", "ip6gretap", "geneve", "wireguard", "vti", "vti6", "xfrm"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Loopback,
    /// Or netkit, which takes its place.
    Veth,
    Bridge,
    Vxlan(Vxlan),
    /// With the kernel's word for it.
    OtherTunnel(String),
    Tun,
    Ifb,
    Dummy,
    OpenVSwitch,
    /// A network card, or a link on top of some, such as a bond or a VLAN.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vxlan {
    pub vni: u32,
    pub port: u16,
    /// That of the outer packets.
    pub family: Family,
    pub local: Option<IpAddr>,
    /// The link that the outer packets must leave by.
    pub link: Option<u32>,
    /// A program is asked for a neighbour or FDB entry when one is missing.
    pub asks_a_daemon: bool,
}

/// A link's place in its bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BridgePort {
    pub is_forwarding: bool,
    /// The bridge learns what is behind the port, or sends it the frames that it has no entry for.
    pub gets_unicast: bool,
    pub gets_broadcast: bool,
    pub gets_multicast: bool,
    /// A frame may leave by the port that it came in by.
    pub has_hairpin: bool,
    /// It exchanges no frames with other isolated ports.
    pub is_isolated: bool,
}

#[derive(Clone, Debug)]
pub struct Device {
    pub index: u32,
    pub name: String,
    pub kind: Kind,
    pub mac: Option<Mac>,
    flags: u32,
    pub master: Option<u32>,
    pub bridge_port: Option<BridgePort>,
    pub mtu: u32,
    pub is_promiscuous: bool,
    pub filters_vlans: bool,
    /// A bridge's own options for `bridge-nf-call-iptables` and `bridge-nf-call-ip6tables`.
    pub calls_iptables: bool,
    pub calls_ip6tables: bool,
    /// A veth's other end, or the link that this one stands on.
    pub peer: Option<u32>,
    /// The id of the network namespace that `peer` is in, if that is another.
    pub peer_namespace: Option<u32>,
    pub has_xdp: bool,
    /// The kind of its root queue.
    pub qdisc: String,
    /// In the kernel's order, the link-local ones too.
    pub addresses: Vec<IpNet>,
}

impl Device {
    fn has_flag(&self, flag: i32) -> bool {
        self.flags & flag.cast_unsigned() != 0
    }

    pub fn is_up(&self) -> bool {
        self.has_flag(IFF_UP)
    }

    pub fn has_carrier(&self) -> bool {
        self.has_flag(IFF_LOWER_UP)
    }

    /// Whether it finds its neighbours by ARP and neighbour discovery, and answers them.
    pub fn has_arp(&self) -> bool {
        !self.has_flag(IFF_NOARP)
    }

    /// All but IPv6's link-local ones.
    pub fn routable_addresses(&self) -> impl Iterator<Item = IpNet> + '_ {
        self.addresses.iter().copied().filter(|held| !is_link_local(held.addr()))
    }

    pub fn has_only_host_addresses(&self) -> bool {
        self.routable_addresses().all(|held| held.prefix_len() == held.max_prefix_len())
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|held| held.addr() == address)
    }

    pub fn has_in_subnet(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|held| held.contains(&address))
    }
}

pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

impl Mac {
    pub fn parse(text: &str) -> Option<Self> {
        let octets: Option<Vec<u8>> = text.split(':').map(|octet| u8::from_str_radix(octet, 16).ok()).collect();
        octets?.try_into().ok().map(Self)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

/// The links of this network namespace, or of the one with the id `namespace`. Their addresses are left empty.
pub fn dump(netlink: &mut Netlink, namespace: Option<u32>) -> io::Result<Vec<Device>> {
    let (mut request, mut devices) = (LinkMessage::default(), Vec::new());
    request.attributes.push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
    request.attributes.extend(namespace.map(|id| LinkAttribute::IfNetnsId(id.cast_signed())));
    netlink.dump(RTM_GETLINK, &encode(&request), |message| {
        devices.push(decode_link(message).ok_or_else(|| malformed("link"))?);
        Ok(())
    })?;
    Ok(devices)
}

pub fn decode_link(message: &[u8]) -> Option<Device> {
    let (index, flags, attributes) = (message.u32_at(4)?, message.u32_at(8)?, Attributes::after(LINK_HEADER, message));
    let info = attributes.nested(IFLA_LINKINFO);
    let is_loopback = flags & IFF_LOOPBACK.cast_unsigned() != 0;
    let kind = if is_loopback { Kind::Loopback } else { decode_kind(info) };
    let is_bridge_port = info.text(IFLA_INFO_SLAVE_KIND).is_some_and(|kind| kind == "bridge");
    let has_bridge_option = |option| kind == Kind::Bridge && info.nested(IFLA_INFO_DATA).is_on(option);
    Some(Device {
        index,
        // The kernel allows a name that is not UTF-8.
        name: attributes.text(IFLA_IFNAME)?,
        mac: attributes.get(IFLA_ADDRESS).and_then(|mac| mac.try_into().ok()).map(Mac).filter(|mac| mac.0 != [0; 6]),
        flags,
        master: attributes.u32(IFLA_MASTER),
        bridge_port: is_bridge_port.then(|| decode_bridge_port(info.nested(IFLA_INFO_SLAVE_DATA))),
        mtu: attributes.u32(IFLA_MTU).unwrap_or(u32::MAX),
        is_promiscuous: attributes.u32(IFLA_PROMISCUITY).is_some_and(|count| count > 0),
        filters_vlans: has_bridge_option(BRIDGE_VLAN_FILTERING),
        calls_iptables: has_bridge_option(BRIDGE_CALLS_IPTABLES),
        calls_ip6tables: has_bridge_option(BRIDGE_CALLS_IP6TABLES),
        peer: attributes.u32(IFLA_LINK),
        peer_namespace: attributes.u32(IFLA_LINK_NETNSID),
        has_xdp: attributes.nested(IFLA_XDP).is_on(XDP_ATTACHED),
        qdisc: attributes.text(IFLA_QDISC).unwrap_or_default(),
        addresses: Vec::new(),
        kind,
    })
}

fn decode_kind(info: Attributes) -> Kind {
    let word = info.text(IFLA_INFO_KIND).unwrap_or_default();
    match word.as_str() {
        "veth" | "netkit" => Kind::Veth,
        "bridge" => Kind::Bridge,
        "vxlan" => decode_vxlan(info.nested(IFLA_INFO_DATA)).map_or(Kind::OtherTunnel(word), Kind::Vxlan),
        "tun" => Kind::Tun,
        "ifb" => Kind::Ifb,
        "dummy" => Kind::Dummy,
        "openvswitch" => Kind::OpenVSwitch,
        tunnel if TUNNEL_KINDS.contains(&tunnel) => Kind::OtherTunnel(word),
        _ => Kind::Other,
    }
}

/// `None` for a device that a program or a route tells where each packet goes.
fn decode_vxlan(data: Attributes) -> Option<Vxlan> {
    let is_ipv6 = data.get(VXLAN_LOCAL6).or(data.get(VXLAN_GROUP6)).is_some();
    let (family, local) = if is_ipv6 { (Family::IPv6, VXLAN_LOCAL6) } else { (Family::IPv4, VXLAN_LOCAL) };
    let vxlan = Vxlan {
        vni: data.u32(VXLAN_ID)?,
        port: data.get(VXLAN_PORT)?.be16_at(0)?,
        family,
        local: data.get(local).and_then(|address| address.address_at(0, family)),
        link: data.u32(VXLAN_LINK),
        asks_a_daemon: data.is_on(VXLAN_L2_MISS) || data.is_on(VXLAN_L3_MISS),
    };
    (!data.is_on(VXLAN_COLLECT_METADATA)).then_some(vxlan)
}

fn decode_bridge_port(data: Attributes) -> BridgePort {
    // An older kernel leaves out the flags that it lacks.
    let has = |flag| data.get(flag) != Some(&[0]);
    BridgePort {
        is_forwarding: data.get(PORT_STATE).is_none_or(|state| state == [PORT_FORWARDING]),
        gets_unicast: (has(PORT_LEARNING) || has(PORT_UNICAST_FLOOD)) && !data.is_on(PORT_LOCKED),
        gets_broadcast: has(PORT_BROADCAST_FLOOD),
        gets_multicast: has(PORT_MULTICAST_FLOOD),
        has_hairpin: data.is_on(PORT_HAIRPIN),
        is_isolated: data.is_on(PORT_ISOLATED),
    }
}

/// A link's index, and an address of it with its prefix. Other families and IPv6's temporary addresses are left out.
pub fn decode_address(message: &[u8]) -> Option<(u32, IpNet)> {
    let [family, prefix_length, flags] = message.array_at(0)?;
    let (family, attributes) = (bytes::family_of(family)?, Attributes::after(ADDRESS_HEADER, message));
    // On a point-to-point link, IFA_ADDRESS is the peer's.
    let address = attributes.get(IFA_LOCAL).or(attributes.get(IFA_ADDRESS))?.address_at(0, family)?;
    // IPv6 uses the flag of IPv4's secondary addresses for its temporary ones.
    let is_temporary = family == Family::IPv6 && u32::from(flags) & IFA_F_SECONDARY != 0;
    let held = IpNet::new(address, prefix_length).unwrap_or(address.into());
    (!is_temporary).then_some((message.u32_at(4)?, held))
}

#[cfg(test)]
mod tests {
    use netlink_packet_core::Parseable;
    use netlink_packet_route::{
        AddressFamily,
        address::{AddressHeader, AddressHeaderFlags},
        link::LinkHeader,
    };
    use nix::libc::IFA_CACHEINFO;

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
        assert_eq!((link.index, link.name.as_str(), link.kind), (7, "eth0", Kind::Veth));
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
        assert_eq!(decode_address(&message(AddressHeaderFlags::Permanent)).unwrap().1.addr(), address);
        assert!(decode_address(&message(AddressHeaderFlags::Secondary)).is_none());
    }
}
