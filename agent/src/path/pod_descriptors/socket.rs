//! The questions that are put to a copy of a pod's socket. None changes the socket or takes anything from it.

#![allow(unsafe_code, reason = "neither nix nor rustix wraps `TCP_INFO`, `SO_BINDTOIFINDEX` and `SIOCGSKNS`")]

use std::{
    net::{Ipv6Addr, SocketAddr},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use nix::{
    libc,
    sys::socket::{SockaddrStorage, getpeername, getsockname},
};
use portdrift_model::Protocol;
use rustix::{fs::fstat, io::Errno};

use crate::{bytes::Fields, path::pod_listeners::Details};

const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;
/// Where `struct tcp_info` has `tcpi_unacked` and `tcpi_sacked`. For a listener, those are the length of its accept queue
/// and its backlog.
const QUEUE_OFFSET: usize = 24;
const BACKLOG_OFFSET: usize = 28;
const TCP_INFO_START: usize = BACKLOG_OFFSET + 4;
const LOOPBACK_LINK: i32 = 1;

/// A socket that `sockstat` counts as in use.
pub enum State {
    Listening { address: SocketAddr, queue: u32, details: Details },
    Connected,
}

/// `None` if the socket is not in use, is not the one with `inode`, or belongs to another namespace than `network`.
pub fn state(socket: &OwnedFd, protocol: Protocol, inode: u32, network: u64) -> Result<Option<State>, Errno> {
    if fstat(socket)?.st_ino != u64::from(inode) || fstat(namespace(socket)?)?.st_ino != network {
        return Ok(None);
    }
    if protocol == Protocol::Tcp { tcp_state(socket) } else { Ok(udp_state(socket)) }
}

fn tcp_state(socket: &OwnedFd) -> Result<Option<State>, Errno> {
    let info: [u8; TCP_INFO_START] = option(socket, libc::IPPROTO_TCP, libc::TCP_INFO)?;
    Ok(match (info[0], info.u32_at(QUEUE_OFFSET).zip(info.u32_at(BACKLOG_OFFSET))) {
        // The kernel queues one more than the backlog.
        (TCP_LISTEN, Some((queue, backlog))) => listening(socket, queue, queue > backlog),
        (TCP_LISTEN | TCP_CLOSE, _) => None,
        _ => Some(State::Connected),
    })
}

fn udp_state(socket: &OwnedFd) -> Option<State> {
    match getpeername::<SockaddrStorage>(socket.as_raw_fd()) {
        Ok(_) => Some(State::Connected),
        Err(_) => listening(socket, 0, false),
    }
}

fn listening(socket: &OwnedFd, queue: u32, is_full: bool) -> Option<State> {
    let address = local_address(socket)?;
    let number = |level, name| option(socket, level, name).map(i32::from_ne_bytes);
    let details = Details {
        is_full,
        is_ipv6_only: address.ip() == Ipv6Addr::UNSPECIFIED && number(libc::IPPROTO_IPV6, libc::IPV6_V6ONLY) == Ok(1),
        is_on_loopback_link: number(libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX) == Ok(LOOPBACK_LINK),
    };
    Some(State::Listening { address, queue, details })
}

fn local_address(socket: &OwnedFd) -> Option<SocketAddr> {
    let address: SockaddrStorage = getsockname(socket.as_raw_fd()).ok()?;
    let v4 = address.as_sockaddr_in().map(|&address| SocketAddr::from(address));
    v4.or_else(|| address.as_sockaddr_in6().map(|&address| SocketAddr::from(address)))
}

/// The first `LENGTH` bytes of an option's value.
fn option<const LENGTH: usize>(socket: &OwnedFd, level: libc::c_int, name: libc::c_int) -> Result<[u8; LENGTH], Errno> {
    let (mut value, mut length) = ([0; LENGTH], LENGTH as libc::socklen_t);
    // SAFETY: `value` is valid for writes of `length` bytes, and the kernel writes no more than that.
    checked(unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &raw mut length) })?;
    Ok(value)
}

/// The socket's network namespace. It is only compared, and never entered.
fn namespace(socket: &OwnedFd) -> Result<OwnedFd, Errno> {
    // SAFETY: this request takes no argument.
    let descriptor = checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCGSKNS as _) })?;
    // SAFETY: the kernel has just opened the descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn checked(status: libc::c_int) -> Result<libc::c_int, Errno> {
    if status < 0 { Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())) } else { Ok(status) }
}
