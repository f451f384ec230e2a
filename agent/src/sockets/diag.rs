//! Asks the kernel for sockets over sock_diag (`linux/inet_diag.h`).

use std::{io, net::IpAddr};

use nix::sys::socket::SockProtocol;
use portdrift_model::{Family, Port, Protocol, SocketState};

use crate::{
    bytes::{self, FAMILIES, Fields},
    netlink::{self, Attributes, Netlink},
};

const TCPDIAG_GETSOCK: u16 = 18;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCKET_ID_LENGTH: usize = 48;
const MESSAGE_HEADER: usize = 72;
const INET_DIAG_SKV6ONLY: u16 = 11;
const INET_DIAG_LOCALS: u16 = 12;
const INET_DIAG_CGROUP_ID: u16 = 21;
const SOCKADDR_STORAGE: usize = 128;

const ESTABLISHED: u32 = 1 << 1;
const SYN_SENT: u32 = 1 << 2;
const FIN_WAIT: u32 = 1 << 4 | 1 << 5;
const CLOSE: u32 = 1 << 7;
const CLOSE_WAIT: u32 = 1 << 8;
const LISTEN: u32 = 1 << 10;
/// Kernels before 6.8 list nothing for this.
const BOUND_INACTIVE: u32 = 1 << 13;

/// A socket whose owner is not known yet.
#[derive(Clone, Debug)]
pub struct RawSocket {
    pub port: Port,
    pub address: IpAddr,
    pub dual_stack: bool,
    pub state: SocketState,
    /// The index of the link that it is tied to, or 0.
    pub link: u32,
    pub inode: u32,
    /// The id of the v2 cgroup that it was made in.
    pub cgroup: Option<u64>,
    /// It is a TCP listener whose accept queue is full.
    pub is_full: bool,
}

/// The kernel's states that count as `state`, one bit each.
pub fn states(protocol: Protocol, state: SocketState) -> u32 {
    match (state, protocol) {
        (SocketState::Listening, Protocol::Udp) => CLOSE,
        (SocketState::Listening, _) => LISTEN,
        (SocketState::Bound, _) => BOUND_INACTIVE,
        (SocketState::Connected, _) => ESTABLISHED | SYN_SENT | FIN_WAIT | CLOSE_WAIT,
    }
}

/// The sockets of `protocol` in `state`, on one local port or on all.
pub fn dump(protocol: Protocol, state: SocketState, port: Option<u16>) -> io::Result<Vec<RawSocket>> {
    let mut netlink = Netlink::open(SockProtocol::NetlinkSockDiag)?;
    let mut sockets = Vec::new();
    for (kind, request) in requests(protocol, states(protocol, state), port.unwrap_or(0)) {
        netlink.dump(kind, &request, |message| {
            let decoded = decode(message, protocol, state).ok_or_else(|| netlink::malformed("socket"))?;
            sockets.extend(decoded.into_iter().filter(|socket| port.is_none_or(|port| socket.port.number == port)));
            Ok(())
        })?;
    }
    Ok(sockets)
}

/// Each request walks the kernel's whole table, and only TCP's older `inet_diag_req` asks for both families at once.
fn requests(protocol: Protocol, states: u32, port: u16) -> Vec<(u16, Vec<u8>)> {
    let (states, mut id) = (states.to_ne_bytes(), [0; SOCKET_ID_LENGTH]);
    id[..2].copy_from_slice(&port.to_be_bytes());
    if protocol == Protocol::Tcp {
        return vec![(TCPDIAG_GETSOCK, [&[0; 4][..], &id, &states, &[0; 4]].concat())];
    }
    let head = |family| [bytes::family_number(family), bytes::protocol_number(protocol), 0, 0];
    FAMILIES.map(|family| (SOCK_DIAG_BY_FAMILY, [&head(family)[..], &states, &id].concat())).into()
}

/// One entry for each address of the socket: an SCTP socket may have several.
pub fn decode(message: &[u8], protocol: Protocol, state: SocketState) -> Option<Vec<RawSocket>> {
    let family = bytes::family_of(message.u8_at(0)?)?;
    let port = Port { number: message.be16_at(4)?, protocol };
    let (link, inode) = (message.u32_at(40)?, message.u32_at(68)?);
    let attributes = Attributes::after(MESSAGE_HEADER, message);
    let addresses = match attributes.get(INET_DIAG_LOCALS) {
        Some(locals) => locals.chunks(SOCKADDR_STORAGE).map(socket_address).collect::<Option<_>>()?,
        None => vec![message.address_at(8, family)?],
    };
    let v6_only = attributes.get(INET_DIAG_SKV6ONLY).is_some_and(|flag| flag != [0]);
    let cgroup = attributes.get(INET_DIAG_CGROUP_ID).and_then(|id| id.array_at(0)).map(u64::from_ne_bytes);
    // A listener has its queue's length and limit in the place of its buffers.
    let is_full =
        (protocol, state) == (Protocol::Tcp, SocketState::Listening) && message.u32_at(56)? > message.u32_at(60)?;
    let socket = |address: IpAddr| {
        let dual_stack = address == Family::IPv6.wildcard() && !v6_only;
        RawSocket { port, address: address.to_canonical(), dual_stack, state, link, inode, cgroup, is_full }
    };
    Some(addresses.into_iter().map(socket).collect())
}

fn socket_address(storage: &[u8]) -> Option<IpAddr> {
    match bytes::family_of(storage.u16_at(0)?.try_into().ok()?)? {
        Family::IPv4 => storage.address_at(4, Family::IPv4),
        Family::IPv6 => storage.address_at(8, Family::IPv6),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_sctp_endpoint_is_listed_on_each_of_its_addresses() {
        let mut message = vec![2, 10, 0, 0, 0x1f, 0x90];
        message.resize(MESSAGE_HEADER, 0);
        let locals = [1, 2].map(|host| [&2u16.to_ne_bytes()[..], &[0x1f, 0x90, 10, 0, 0, host], &[0; 120]].concat());
        message.extend(netlink::attribute(INET_DIAG_LOCALS, &locals.concat()));
        message.extend(netlink::attribute(INET_DIAG_CGROUP_ID, &77u64.to_ne_bytes()));
        let sockets = decode(&message, Protocol::Sctp, SocketState::Listening).unwrap();
        let found: Vec<_> = sockets.iter().map(|socket| format!("{} {}", socket.address, socket.port)).collect();
        assert_eq!(found, ["10.0.0.1 8080/SCTP", "10.0.0.2 8080/SCTP"]);
        assert_eq!(sockets[0].cgroup, Some(77));
    }
}
