//! The questions that are put to a copy of a pod's socket. None changes the socket or takes anything from it.

#![allow(unsafe_code, reason = "neither nix nor rustix wraps `TCP_INFO` and `SIOCGSKNS`")]

use std::{
    net::SocketAddr,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use nix::{
    libc,
    sys::socket::{SockaddrStorage, getsockname},
};
use rustix::{fs::fstat, io::Errno};

use crate::bytes::Fields;

const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;
/// Where `struct tcp_info` has `tcpi_unacked`. For a listener, that is the length of its accept queue.
const UNACKED_OFFSET: usize = 24;
const TCP_INFO_START: usize = UNACKED_OFFSET + 4;

/// A socket that `sockstat` counts as in use.
pub enum TcpState {
    Listening { address: SocketAddr, queue: u32 },
    Connected,
}

/// `None` if the socket is not in use, is not the one with `inode`, or belongs to another namespace than `network`.
pub fn state(socket: &OwnedFd, inode: u32, network: u64) -> Result<Option<TcpState>, Errno> {
    let info = tcp_info(socket)?;
    if info[0] == TCP_CLOSE || fstat(socket)?.st_ino != u64::from(inode) || fstat(namespace(socket)?)?.st_ino != network
    {
        return Ok(None);
    }
    if info[0] != TCP_LISTEN {
        return Ok(Some(TcpState::Connected));
    }
    let listening = local_address(socket).zip(info.u32_at(UNACKED_OFFSET));
    Ok(listening.map(|(address, queue)| TcpState::Listening { address, queue }))
}

fn local_address(socket: &OwnedFd) -> Option<SocketAddr> {
    let address: SockaddrStorage = getsockname(socket.as_raw_fd()).ok()?;
    let v4 = address.as_sockaddr_in().map(|&address| SocketAddr::from(address));
    v4.or_else(|| address.as_sockaddr_in6().map(|&address| SocketAddr::from(address)))
}

fn tcp_info(socket: &OwnedFd) -> Result<[u8; TCP_INFO_START], Errno> {
    let (mut info, mut length) = ([0; TCP_INFO_START], TCP_INFO_START as libc::socklen_t);
    // SAFETY: `info` is valid for writes of `length` bytes, and the kernel writes no more than that.
    checked(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            info.as_mut_ptr().cast(),
            &raw mut length,
        )
    })?;
    Ok(info)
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
