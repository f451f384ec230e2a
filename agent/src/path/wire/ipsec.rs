//! The IPsec policies that take a packet (`linux/xfrm.h`). What they then do with it is not followed.

use std::{io, net::IpAddr};

use ipnet::IpNet;
use nix::sys::socket::SockProtocol;

use super::direction::Direction;
use crate::{
    bytes::{self, Fields},
    netlink::{Attributes, Netlink},
    proc_file,
};

/// nix has no name for it. Its number is that of TCP.
const NETLINK_XFRM: SockProtocol = SockProtocol::Tcp;
const XFRM_MSG_GETPOLICY: u16 = 0x15;
const XFRMA_TMPL: u16 = 5;
/// That of `struct xfrm_userpolicy_info`.
const HEADER: usize = 168;
const POLICY_OUT: u8 = 1;
/// Higher directions are those of single sockets.
const POLICY_FORWARD: u8 = 2;

/// One that blocks or encrypts.
#[derive(Debug)]
pub struct Policy {
    source: IpNet,
    destination: IpNet,
    direction: Direction,
}

impl Policy {
    pub fn takes(&self, (source, destination): (IpAddr, IpAddr), direction: Direction) -> bool {
        self.direction == direction && self.source.contains(&source) && self.destination.contains(&destination)
    }

    pub fn describe(&self) -> String {
        format!(
            "ip xfrm policy: an IPsec policy takes packets from {} to {}, and is not followed",
            self.source, self.destination
        )
    }
}

pub fn read() -> io::Result<Vec<Policy>> {
    let mut policies = Vec::new();
    // Opening the socket would load the module, and without the module nobody can have added a policy.
    if is_available() {
        Netlink::open(NETLINK_XFRM)?.dump_unchecked(XFRM_MSG_GETPOLICY, &[], |message| {
            policies.extend(decode(message));
            Ok(())
        })?;
    }
    Ok(policies)
}

/// Once the kernel has the code, it lists a socket of its own with `NETLINK_XFRM`, which is 6.
fn is_available() -> bool {
    let sockets = proc_file::read("/proc/thread-self/net/netlink").unwrap_or_default();
    sockets.lines().any(|line| line.split_whitespace().nth(1) == Some("6"))
}

pub fn decode(message: &[u8]) -> Option<Policy> {
    let family = bytes::family_of(message.u16_at(40)?.try_into().ok()?)?;
    let net = |address, length| IpNet::new(message.address_at(address, family)?, message.u8_at(length)?).ok();
    let [direction, blocks] = message.array_at(160)?;
    let encrypts = Attributes::after(HEADER, message).get(XFRMA_TMPL).is_some();
    let policy = Policy {
        destination: net(0, 42)?,
        source: net(16, 43)?,
        direction: if direction == POLICY_OUT { Direction::Out } else { Direction::In },
    };
    (direction <= POLICY_FORWARD && (blocks != 0 || encrypts)).then_some(policy)
}
