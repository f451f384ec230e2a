//! A pod's links, routes and ARP entries, as far as they can be read from outside its network namespace.

use std::{
    cell::OnceCell,
    cmp::Reverse,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use nix::libc::{ATF_COM, ATF_PERM, RTF_REJECT, RTM_GETNSID};
use portdrift_model::Protocol;

use super::neighbour::Neighbour;
use crate::{
    links::{
        Links,
        device::{self, Device, Kind, Mac},
    },
    netlink::{Attributes, Netlink, attribute},
    path::{
        namespaces::{Found, Namespace},
        pod_listeners,
    },
};

const NETNSA_NSID: u16 = 1;
const NETNSA_PID: u16 = 2;
/// In the flags of an IPv6 route, for the namespace's own addresses.
const RTF_LOCAL: u32 = 1 << 31;

pub struct PodNetwork {
    pub address: IpAddr,
    pub has_address: bool,
    pub is_loopback_down: bool,
    /// The node's end of each of its veth pairs, and its own.
    pub pairs: Vec<(u32, Device)>,
    /// The main table, in the family of `address`.
    pub routes: Vec<PodRoute>,
    namespace: Namespace,
    /// Reading it makes the kernel walk the ARP entries of the whole machine.
    arp_table: OnceCell<String>,
}

#[derive(Debug, PartialEq)]
pub struct PodRoute {
    pub net: IpNet,
    pub gateway: Option<IpAddr>,
    /// `None` for a route that refuses packets.
    pub link: Option<String>,
    metric: u32,
}

impl PodNetwork {
    /// `None` if the pod is gone.
    pub fn read(
        netlink: &mut Netlink,
        Found { namespace, has_address }: Found,
        address: IpAddr,
        links: &Links,
    ) -> io::Result<Option<Self>> {
        let (mut pairs, mut is_loopback_down) = (Vec::new(), false);
        // The pod may end at any moment, and the kernel then refuses both requests.
        if let Some(id) = namespace_id(netlink, namespace) {
            let Ok(devices) = device::dump(netlink, Some(id)) else { return Ok(None) };
            is_loopback_down = devices.iter().any(|own| own.kind == Kind::Loopback && !own.is_up());
            for own in devices.into_iter().filter(|own| own.kind == Kind::Veth) {
                let is_peer = |end: &&Device| end.peer_namespace == Some(id) && end.peer == Some(own.index);
                match own.peer.and_then(|peer| links.device(peer)).filter(is_peer) {
                    Some(end) => pairs.push((end.index, own)),
                    // The pair is younger than the list of the node's links.
                    None if own.peer_namespace.is_some() && pairs.is_empty() => return Ok(None),
                    None => {}
                }
            }
        }
        let routes: Option<Vec<_>> = match address {
            IpAddr::V4(_) => namespace.read("route").map(|text| text.lines().filter_map(parse_ipv4_route).collect()),
            IpAddr::V6(_) => {
                namespace.read("ipv6_route").map(|text| text.lines().filter_map(parse_ipv6_route).collect())
            }
        };
        // IPv6 lists an address even without the local route that makes it usable.
        let is_usable = address.is_ipv4()
            || routes.iter().flatten().any(|route: &PodRoute| route.net == address.into() && route.link.is_none());
        let has_address = has_address && is_usable;
        Ok(routes.filter(|_| namespace.is_alive()).map(|routes| Self {
            address,
            has_address,
            is_loopback_down,
            pairs,
            routes,
            namespace,
            arp_table: OnceCell::new(),
        }))
    }

    pub fn route_to(&self, destination: IpAddr) -> Option<&PodRoute> {
        let covering = self.routes.iter().filter(|route| route.net.contains(&destination));
        covering.min_by_key(|route| (Reverse(route.net.prefix_len()), route.metric))
    }

    /// Whether it has IPv4 routes outside the main and local tables, which rules that are not read may choose.
    pub fn has_other_tables(&self) -> bool {
        self.namespace.read("fib_trie").is_some_and(|trie| trie.lines().any(|line| line.starts_with("Id ")))
    }

    /// Whether a mesh's proxy listens in it, and so takes its outgoing connections too.
    pub fn has_mesh(&self) -> bool {
        let listeners = pod_listeners::read(self.namespace, Protocol::Tcp, &pod_listeners::counts(self.namespace));
        listeners.is_some_and(|all| all.keys().any(|(port, address)| pod_listeners::is_of_mesh(*port, *address)))
    }

    /// IPv6's entries do not show in `/proc`.
    pub fn neighbour(&self, address: IpAddr) -> Neighbour {
        if address.is_ipv6() {
            return Neighbour::Unseen;
        }
        let table = self.arp_table.get_or_init(|| self.namespace.read("arp").unwrap_or_default());
        let mut entries = table.lines().filter_map(parse_arp_entry);
        entries.find(|(known, _)| *known == address).map_or(Neighbour::Unseen, |(_, neighbour)| neighbour)
    }
}

/// The number by which the node's links name the namespace. It has one only if a link leads there, or did.
fn namespace_id(netlink: &mut Netlink, namespace: Namespace) -> Option<u32> {
    let request = [vec![0; 4], attribute(NETNSA_PID, &namespace.pid.to_ne_bytes())].concat();
    let answer = netlink.get(RTM_GETNSID, &request).ok()?;
    Attributes::after(4, &answer).u32(NETNSA_NSID).filter(|id| id.cast_signed() >= 0)
}

fn hex(word: &str) -> Option<u32> {
    u32::from_str_radix(word.trim_start_matches("0x"), 16).ok()
}

pub fn parse_ipv4_route(line: &str) -> Option<PodRoute> {
    let [link, destination, gateway, flags, _, _, metric, mask, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let address = |word| Some(IpAddr::from(Ipv4Addr::from(hex(word)?.to_ne_bytes())));
    let is_refusing = link == "*" || hex(flags)? & u32::from(RTF_REJECT) != 0;
    Some(PodRoute {
        net: IpNet::with_netmask(address(destination)?, address(mask)?).ok()?,
        gateway: Some(address(gateway)?).filter(|gateway| !gateway.is_unspecified()),
        link: (!is_refusing).then(|| link.to_owned()),
        metric: metric.parse().ok()?,
    })
}

pub fn parse_ipv6_route(line: &str) -> Option<PodRoute> {
    let [destination, length, _, _, gateway, metric, _, _, flags, ref link @ ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let address = |word| Some(IpAddr::from(Ipv6Addr::from_bits(u128::from_str_radix(word, 16).ok()?)));
    let (flags, metric) = (hex(flags)?, hex(metric)?);
    let is_refusing = flags & (u32::from(RTF_REJECT) | RTF_LOCAL) != 0;
    let route = PodRoute {
        net: IpNet::new(address(destination)?, hex(length)?.try_into().ok()?).ok()?,
        gateway: Some(address(gateway)?).filter(|gateway| !gateway.is_unspecified()),
        link: link.first().filter(|_| !is_refusing).map(|link| (*link).to_owned()),
        metric,
    };
    // Each table lists a refusal with the highest metric, which stands for "no route".
    (metric != u32::MAX).then_some(route)
}

pub fn parse_arp_entry(line: &str) -> Option<(IpAddr, Neighbour)> {
    let [address, _, flags, mac, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let (flags, mac) = (hex(flags)?.cast_signed(), Mac::parse(mac)?);
    let neighbour = match (flags & ATF_PERM != 0, flags & ATF_COM != 0) {
        (true, _) => Neighbour::Fixed(mac),
        (false, true) => Neighbour::Learnt(mac),
        (false, false) => Neighbour::Unanswered,
    };
    Some((address.parse().ok()?, neighbour))
}
