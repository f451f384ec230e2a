//! Asks the kernel for neighbour entries, FDB entries, tc filters and pods' links, when a packet first needs each.

use std::{collections::HashMap, io, net::IpAddr, rc::Rc};

use nix::{
    errno::Errno,
    libc::{
        AF_BRIDGE, NDA_DST, NDA_LLADDR, NDA_MASTER, NDA_PORT, NDA_VNI, NTF_SELF, NUD_FAILED, NUD_INCOMPLETE, NUD_NOARP,
        NUD_PERMANENT, RTM_GETNEIGH, RTM_GETTFILTER,
    },
    sys::socket::SockProtocol,
};
use portdrift_model::Family;

use super::{
    direction::Direction,
    ipsec,
    neighbour::Neighbour,
    pod_network::PodNetwork,
    pod_networks::PodNetworks,
    queues::{self, LossyQueue},
};
use crate::{
    bytes::{self, Fields},
    links::{Links, device::Mac},
    netlink::{Attributes, Netlink, attribute},
};

const NEIGHBOUR_HEADER: usize = 12;
/// The parents of a `clsact` queue's filters.
const TC_INGRESS: u32 = 0xffff_fff2;
const TC_EGRESS: u32 = 0xffff_fff3;
const TC_ROOT: u32 = 0;

/// Where a VXLAN device sends the frames for one MAC address.
#[derive(Clone, Copy, Debug)]
pub struct Forwarding {
    pub address: IpAddr,
    pub port: Option<u16>,
    pub vni: Option<u32>,
}

/// The answers of one round of walks.
pub struct LinkReader<'a> {
    netlink: Netlink,
    pod_networks: &'a mut PodNetworks,
    /// By the request.
    entries: HashMap<Vec<u8>, Option<Rc<[u8]>>>,
    /// Linux before 5.0 gives no single entry.
    reads_entries: bool,
    filters: HashMap<(u32, Direction), bool>,
    queues: Option<HashMap<u32, LossyQueue>>,
    pub(super) ipsec: Vec<ipsec::Policy>,
}

impl<'a> LinkReader<'a> {
    pub fn open(pod_networks: &'a mut PodNetworks) -> io::Result<Self> {
        let (netlink, (entries, filters, queues)) = (Netlink::open(SockProtocol::NetlinkRoute)?, Default::default());
        Ok(Self { netlink, pod_networks, entries, reads_entries: true, filters, queues, ipsec: ipsec::read()? })
    }

    /// Whether an entry that was not found is known to be missing.
    pub(super) fn reads_entries(&self) -> bool {
        self.reads_entries
    }

    pub fn neighbour(&mut self, link: u32, address: IpAddr) -> io::Result<Neighbour> {
        let family = bytes::family_number(Family::of(address));
        let entry = self.entry([header(family, link, 0), attribute(NDA_DST, &bytes::octets(address))].concat())?;
        Ok(entry.and_then(|entry| decode_neighbour(&entry)).unwrap_or(Neighbour::Unseen))
    }

    pub(super) fn forwarding(&mut self, tunnel: u32, mac: Mac) -> io::Result<Option<Forwarding>> {
        let entry = self.entry([header(AF_BRIDGE as u8, tunnel, NTF_SELF), attribute(NDA_LLADDR, &mac.0)].concat())?;
        Ok(entry.and_then(|entry| decode_forwarding(&entry)))
    }

    /// The MAC address that `tunnel` has for `next_hop`, and the host that it sends those frames to.
    pub fn tunnel_peer(&mut self, tunnel: u32, next_hop: IpAddr) -> io::Result<Option<(Mac, IpAddr)>> {
        let (Neighbour::Fixed(mac) | Neighbour::Learnt(mac)) = self.neighbour(tunnel, next_hop)? else {
            return Ok(None);
        };
        Ok(self.forwarding(tunnel, mac)?.map(|remote| (mac, remote.address)))
    }

    /// The port that a static entry of `bridge` gives for `mac`. Learnt entries correct themselves.
    pub(super) fn fixed_port(&mut self, bridge: u32, mac: Mac) -> io::Result<Option<u32>> {
        let key = [attribute(NDA_LLADDR, &mac.0), attribute(NDA_MASTER, &bridge.to_ne_bytes())].concat();
        let entry = self.entry([header(AF_BRIDGE as u8, 0, 0), key].concat())?;
        let is_static =
            |entry: &Rc<[u8]>| entry.u16_at(8).is_some_and(|state| state & (NUD_NOARP | NUD_PERMANENT) != 0);
        Ok(entry.filter(is_static).and_then(|entry| entry.u32_at(4)))
    }

    fn entry(&mut self, request: Vec<u8>) -> io::Result<Option<Rc<[u8]>>> {
        if let Some(entry) = self.entries.get(&request) {
            return Ok(entry.clone());
        }
        let entry = match self.netlink.get(RTM_GETNEIGH, &request) {
            Ok(answer) => Some(answer.into()),
            Err(error) => match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ENOENT | Errno::ENODEV) => None,
                Some(Errno::EOPNOTSUPP) => {
                    self.reads_entries = false;
                    None
                }
                _ => return Err(error),
            },
        };
        self.entries.insert(request, entry.clone());
        Ok(entry)
    }

    pub(super) fn has_filter(&mut self, link: u32, direction: Direction) -> io::Result<bool> {
        if let Some(known) = self.filters.get(&(link, direction)) {
            return Ok(*known);
        }
        let parents: &[u32] = if direction == Direction::In { &[TC_INGRESS] } else { &[TC_EGRESS, TC_ROOT] };
        let mut has_filter = false;
        for &parent in parents {
            // Family, link, handle, parent, and the filter's priority and protocol.
            let request = [0, link, 0, parent, 0].map(u32::to_ne_bytes).concat();
            let dumped = self.netlink.dump_unchecked(RTM_GETTFILTER, &request, |_| {
                has_filter = true;
                Ok(())
            });
            // A kernel can be built without tc.
            dumped.or_else(|error| if error.kind() == io::ErrorKind::Unsupported { Ok(false) } else { Err(error) })?;
        }
        self.filters.insert((link, direction), has_filter);
        Ok(has_filter)
    }

    pub(super) fn lossy_queue(&mut self, link: u32) -> io::Result<Option<LossyQueue>> {
        if self.queues.is_none() {
            self.queues = Some(queues::read(&mut self.netlink)?);
        }
        Ok(self.queues.as_ref().and_then(|queues| queues.get(&link).cloned()))
    }

    /// `None` if no process with `address` was found.
    pub(super) fn pod(&mut self, address: IpAddr, links: &Links) -> io::Result<Option<Rc<PodNetwork>>> {
        self.pod_networks.get(&mut self.netlink, address, links)
    }
}

/// `struct ndmsg`.
fn header(family: u8, link: u32, flags: u8) -> Vec<u8> {
    [[family, 0, 0, 0], link.to_ne_bytes(), [0, 0, flags, 0]].concat()
}

pub fn decode_neighbour(message: &[u8]) -> Option<Neighbour> {
    let state = message.u16_at(8)?;
    if state & (NUD_FAILED | NUD_INCOMPLETE) != 0 {
        return Some(Neighbour::Unanswered);
    }
    let mac = Mac(Attributes::after(NEIGHBOUR_HEADER, message).get(NDA_LLADDR)?.try_into().ok()?);
    Some(if state == NUD_PERMANENT { Neighbour::Fixed(mac) } else { Neighbour::Learnt(mac) })
}

pub fn decode_forwarding(message: &[u8]) -> Option<Forwarding> {
    let attributes = Attributes::after(NEIGHBOUR_HEADER, message);
    let octets = attributes.get(NDA_DST)?;
    let address = octets.address_at(0, if octets.len() == 4 { Family::IPv4 } else { Family::IPv6 })?;
    Some(Forwarding {
        address,
        port: attributes.get(NDA_PORT).and_then(|port| port.be16_at(0)),
        vni: attributes.u32(NDA_VNI),
    })
}
