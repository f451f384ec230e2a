//! Reads fields out of the kernel's structs. Every accessor answers `None` where the bytes run out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use portdrift_model::{Family, Protocol};

/// Bounds-checked access by offset. Numbers are in host order unless the name says `be`.
pub trait Fields {
    fn slice_at(&self, offset: usize, length: usize) -> Option<&[u8]>;

    fn array_at<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.slice_at(offset, N)?.try_into().ok()
    }

    fn u8_at(&self, offset: usize) -> Option<u8> {
        self.array_at(offset).map(u8::from_ne_bytes)
    }

    fn u16_at(&self, offset: usize) -> Option<u16> {
        self.array_at(offset).map(u16::from_ne_bytes)
    }

    fn u32_at(&self, offset: usize) -> Option<u32> {
        self.array_at(offset).map(u32::from_ne_bytes)
    }

    fn be16_at(&self, offset: usize) -> Option<u16> {
        self.array_at(offset).map(u16::from_be_bytes)
    }

    fn be32_at(&self, offset: usize) -> Option<u32> {
        self.array_at(offset).map(u32::from_be_bytes)
    }

    fn address_at(&self, offset: usize, family: Family) -> Option<IpAddr> {
        match family {
            Family::IPv4 => self.array_at(offset).map(|octets| Ipv4Addr::from_octets(octets).into()),
            Family::IPv6 => self.array_at(offset).map(|octets| Ipv6Addr::from_octets(octets).into()),
        }
    }
}

impl Fields for [u8] {
    fn slice_at(&self, offset: usize, length: usize) -> Option<&[u8]> {
        self.get(offset..offset.checked_add(length)?)
    }
}

/// The bytes of a C string, without the NUL and what follows it.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A C string as text.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(bytes)).into_owned()
}

/// The bytes of `address`, in network order.
pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// How many bytes an address of `family` has.
pub fn address_length(family: Family) -> usize {
    match family {
        Family::IPv4 => 4,
        Family::IPv6 => 16,
    }
}

/// The kernel's number for `family`, as `AF_*` and as `NFPROTO_*`.
pub fn family_number(family: Family) -> u8 {
    match family {
        Family::IPv4 => 2,
        Family::IPv6 => 10,
    }
}

/// Both families.
pub const FAMILIES: [Family; 2] = [Family::IPv4, Family::IPv6];

/// The family that the kernel calls `number`.
pub fn family_of(number: u8) -> Option<Family> {
    FAMILIES.into_iter().find(|&family| family_number(family) == number)
}

/// The IP protocol number of `protocol`.
pub fn protocol_number(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Tcp => 6,
        Protocol::Udp => 17,
        Protocol::Sctp => 132,
    }
}
