//! Lists the routes that may belong to the pod network. What a packet really does is asked of the kernel.

use std::{io, net::IpAddr};

use ipnet::IpNet;
use nix::{
    libc::{
        RT_TABLE_LOCAL, RTA_DST, RTA_GATEWAY, RTA_MULTIPATH, RTA_OIF, RTM_GETROUTE, RTN_BLACKHOLE, RTN_PROHIBIT,
        RTN_UNICAST, RTN_UNREACHABLE, RTPROT_BOOT, RTPROT_STATIC,
    },
    sys::socket::SockProtocol,
};

use crate::{
    bytes::{self, Fields},
    links::{Links, device::Kind},
    netlink::{self, Attributes, Netlink},
};

const ROUTE_HEADER: usize = 12;
const RTA_VIA: u16 = 18;
const RTA_NH_ID: u16 = 30;
/// Four for each node of the largest cluster. A node with more has the internet's routes.
const MOST_ROUTES: usize = 20_000;

/// What a route does with the packets for its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// It hands them to a gateway or a tunnel.
    Onward,
    /// A routing daemon drops those that no pod takes, as Calico does for the node's own blocks.
    OwnBlock,
    /// It refuses them.
    Refusal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListedRoute {
    pub range: IpNet,
    pub purpose: Purpose,
}

/// Each range once, in order. Default routes and those to the node's own links are left out.
pub fn read(links: &Links) -> io::Result<Vec<ListedRoute>> {
    netlink::consistently(|| {
        let mut routes = Vec::new();
        Netlink::open(SockProtocol::NetlinkRoute)?.dump(RTM_GETROUTE, &[0; ROUTE_HEADER], |message| {
            routes.extend(decode(message, links));
            match routes.len() > MOST_ROUTES {
                true => Err(io::Error::other(format!("the node has more than {MOST_ROUTES} routes"))),
                false => Ok(()),
            }
        })?;
        routes.sort_unstable_by_key(|route| (route.range.network(), route.range.prefix_len(), route.purpose));
        routes.dedup_by_key(|route| route.range);
        Ok(routes)
    })
}

pub fn decode(message: &[u8], links: &Links) -> Option<ListedRoute> {
    let [family, prefix_length, _, _, table, protocol, _, kind] = message.array_at(0)?;
    let attributes = Attributes::after(ROUTE_HEADER, message);
    let address: IpAddr = attributes.get(RTA_DST)?.address_at(0, bytes::family_of(family)?)?;
    let range = IpNet::new(address, prefix_length).ok()?;
    let has_gateway = [RTA_GATEWAY, RTA_VIA, RTA_MULTIPATH, RTA_NH_ID].iter().any(|it| attributes.get(*it).is_some());
    let link = attributes.u32(RTA_OIF).and_then(|index| links.device(index));
    let is_tunnelled = link.is_some_and(|link| {
        matches!(link.kind, Kind::Vxlan(_) | Kind::OtherTunnel(_))
            && !link.addresses.iter().any(|held| held.trunc() == range)
    });
    let purpose = match kind {
        _ if table == RT_TABLE_LOCAL => return None,
        RTN_UNICAST if has_gateway || is_tunnelled => Purpose::Onward,
        RTN_BLACKHOLE if ![RTPROT_BOOT, RTPROT_STATIC].contains(&protocol) => Purpose::OwnBlock,
        RTN_BLACKHOLE | RTN_UNREACHABLE | RTN_PROHIBIT => Purpose::Refusal,
        _ => return None,
    };
    Some(ListedRoute { range, purpose })
}
