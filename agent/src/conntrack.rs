//! The conntrack table, and its UDP flows to the node's ports (`linux/netfilter/nfnetlink_conntrack.h`).

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
};

use nix::sys::socket::SockProtocol;
use portdrift_model::{Family, Port, Protocol, UdpFlow};

use crate::{
    bytes::{self, Fields},
    host::Host,
    netlink::{Attributes, Netlink},
    source::{Access, SourceError, SourceResult},
    sysctl,
};

const IPCTNL_MSG_CT_GET: u16 = 1 << 8 | 1;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_STATUS: u16 = 3;
const CTA_TIMEOUT: u16 = 7;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTO_SRC_PORT: u16 = 2;
const CTA_PROTO_DST_PORT: u16 = 3;
const IPS_SEEN_REPLY: u32 = 1 << 1;
const IPS_ASSURED: u32 = 1 << 2;

/// One tracked flow.
pub struct Entry {
    pub sender: SocketAddr,
    pub destination: SocketAddr,
    /// The destination after any translation.
    pub receiver: SocketAddr,
    /// The sender after any masquerading.
    pub reply_to: SocketAddr,
    pub has_reply: bool,
    /// For TCP the handshake is complete, and for UDP packets go on in both directions.
    pub is_assured: bool,
    seconds_left: u32,
}

/// Hands each tracked flow of `protocol` to `each`.
pub fn dump(host: &mut Host, protocol: Protocol, mut each: impl FnMut(Entry)) -> SourceResult<()> {
    if host.would_load("nf_conntrack_netlink") {
        return Err(SourceError::Failed(
            "tracked connections cannot be listed until nf_conntrack_netlink is loaded".into(),
        ));
    }
    let mut netlink = Netlink::open(SockProtocol::NetlinkNetFilter).map_err(source_error)?;
    let each_message = |message: &[u8]| {
        if let Some(entry) = decode(message, protocol) {
            each(entry);
        }
        Ok(())
    };
    netlink.dump(IPCTNL_MSG_CT_GET, &[0; 4], each_message).map_err(source_error)
}

fn source_error(error: io::Error) -> SourceError {
    SourceError::failed("tracked connections", &error, Access::NetAdmin)
}

/// The flows to each UDP port of `ports` on a local address. Dumps nothing when there is no such port.
pub fn flows(host: &mut Host, ports: &[Port], local: &[IpAddr]) -> SourceResult<Vec<(Port, UdpFlow)>> {
    let timeouts = match Timeouts::read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(SourceError::Absent("the kernel tracks no connections".into()));
        }
        timeouts => timeouts.map_err(source_error)?,
    };
    if ports.iter().all(|port| port.protocol != Protocol::Udp) {
        return Ok(Vec::new());
    }
    let is_wanted = |entry: &Entry| {
        let (port, destination) = (Port::udp(entry.destination.port()), entry.destination.ip());
        ports.contains(&port) && (destination.is_loopback() || local.contains(&destination))
    };
    grouped_flows(host, &timeouts, is_wanted)
}

/// The UDP flows that are `wanted`, each with its destination port. A kernel that tracks nothing has none.
pub fn flows_where(host: &mut Host, wanted: impl Fn(&Entry) -> bool) -> SourceResult<Vec<(Port, UdpFlow)>> {
    match Timeouts::read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        timeouts => grouped_flows(host, &timeouts.map_err(source_error)?, wanted),
    }
}

fn grouped_flows(
    host: &mut Host,
    timeouts: &Timeouts,
    wanted: impl Fn(&Entry) -> bool,
) -> SourceResult<Vec<(Port, UdpFlow)>> {
    let mut groups = BTreeMap::new();
    dump(host, Protocol::Udp, |entry| {
        if wanted(&entry) {
            let (port, destination) = (Port::udp(entry.destination.port()), entry.destination.ip());
            let (receiver, sender, idle_seconds) = (entry.receiver, entry.sender, timeouts.idle_seconds(&entry));
            let first = UdpFlow { destination, receiver, sender, senders: 0, idle_seconds };
            let flow = groups.entry((port, destination, receiver)).or_insert(first);
            flow.senders += 1;
            (flow.idle_seconds, flow.sender) = (flow.idle_seconds, flow.sender).min((idle_seconds, sender));
        }
    })?;
    Ok(groups.into_iter().map(|((port, ..), flow)| (port, flow)).collect())
}

/// Each packet resets a flow's timer to one of these, so the time left shows how long the flow has been idle.
struct Timeouts {
    single: u32,
    stream: u32,
}

impl Timeouts {
    fn read() -> io::Result<Self> {
        let seconds = |name| sysctl::setting(name)?.parse().map_err(io::Error::other);
        Ok(Self {
            single: seconds("netfilter/nf_conntrack_udp_timeout")?,
            stream: seconds("netfilter/nf_conntrack_udp_timeout_stream")?,
        })
    }

    fn idle_seconds(&self, entry: &Entry) -> u32 {
        let full = if entry.is_assured || entry.seconds_left > self.single { self.stream } else { self.single };
        full.saturating_sub(entry.seconds_left)
    }
}

/// `None` for the flows of other protocols.
pub fn decode(message: &[u8], protocol: Protocol) -> Option<Entry> {
    let family = bytes::family_of(message.u8_at(0)?)?;
    let attributes = Attributes::after(4, message);
    let (sender, destination) = tuple_ends(attributes.nested(CTA_TUPLE_ORIG), family, protocol)?;
    let (receiver, reply_to) = tuple_ends(attributes.nested(CTA_TUPLE_REPLY), family, protocol)?;
    let status = attributes.be32(CTA_STATUS)?;
    Some(Entry {
        sender,
        destination,
        receiver,
        reply_to,
        has_reply: status & IPS_SEEN_REPLY != 0,
        is_assured: status & IPS_ASSURED != 0,
        seconds_left: attributes.be32(CTA_TIMEOUT)?,
    })
}

fn tuple_ends(tuple: Attributes, family: Family, protocol: Protocol) -> Option<(SocketAddr, SocketAddr)> {
    let (addresses, ports) = (tuple.nested(CTA_TUPLE_IP), tuple.nested(CTA_TUPLE_PROTO));
    if ports.get(CTA_PROTO_NUM)? != [bytes::protocol_number(protocol)] {
        return None;
    }
    let (source, destination) = if family == Family::IPv4 { (1, 2) } else { (3, 4) };
    let end = |address, port| {
        Some(SocketAddr::new(addresses.get(address)?.address_at(0, family)?, ports.get(port)?.be16_at(0)?))
    };
    Some((end(source, CTA_PROTO_SRC_PORT)?, end(destination, CTA_PROTO_DST_PORT)?))
}
