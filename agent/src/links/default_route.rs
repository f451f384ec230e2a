//! The links that the node's default routes use.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use nix::libc::{RTA_DST, RTA_OIF, RTM_GETROUTE};
use portdrift_model::Family;

use crate::{
    bytes::{self, FAMILIES},
    netlink::{Attributes, Netlink, attribute},
};

const ROUTE_HEADER: usize = 12;

/// An address that is set aside for documentation, and so is no host's.
pub fn far_away(family: Family) -> IpAddr {
    match family {
        Family::IPv4 => Ipv4Addr::new(198, 51, 100, 77).into(),
        Family::IPv6 => Ipv6Addr::new(0x2001, 0xdb8, 0x77, 0, 0, 0, 0, 0x77).into(),
    }
}

/// One for each family that has a default route.
pub fn default_links(netlink: &mut Netlink) -> io::Result<Vec<u32>> {
    let mut links = Vec::new();
    for family in FAMILIES {
        let address = bytes::octets(far_away(family));
        let mut header = [0; ROUTE_HEADER];
        (header[0], header[1]) = (bytes::family_number(family), 8 * address.len() as u8);
        match netlink.get(RTM_GETROUTE, &[&header[..], &attribute(RTA_DST, &address)].concat()) {
            Ok(route) => links.extend(Attributes::after(ROUTE_HEADER, &route).u32(RTA_OIF)),
            // The kernel has no route, or one that refuses packets.
            Err(error) if error.raw_os_error().is_some() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(links)
}
