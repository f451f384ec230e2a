//! Small, valid inputs for each decoder.

use crate::{nat::rule::padded, netlink::attribute};

fn nested(kind: u16, parts: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind, &parts.concat())
}

fn be32(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

/// An `nft_data` that is a value.
fn value(kind: u16, bytes: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, bytes)])
}

pub fn netlink() -> Vec<u8> {
    [&24u32.to_ne_bytes()[..], &20u16.to_ne_bytes(), &[0; 2], &1u32.to_ne_bytes(), &[0; 4], &be32(1, 7)].concat()
}

pub fn socket() -> Vec<u8> {
    let local = padded(&10u16.to_ne_bytes(), 128, 0);
    [padded(&[10, 10, 0, 0, 0, 80], 72, 0), attribute(11, &[1]), attribute(12, &local)].concat()
}

pub fn link() -> Vec<u8> {
    let attributes = [attribute(3, b"eth0\0"), attribute(1, &[2; 6]), nested(18, &[attribute(1, b"veth\0")])];
    [padded(&[2, 24], 8, 0), attribute(2, &[10, 0, 0, 1]), attributes.concat()].concat()
}

pub fn conntrack() -> Vec<u8> {
    let addresses = nested(1, &[attribute(1, &[10, 0, 0, 9]), attribute(2, &[10, 0, 0, 1])]);
    let tuple = [addresses, nested(2, &[attribute(1, &[17]), attribute(2, &[9, 9]), attribute(3, &[0, 53])])];
    [vec![2, 0, 0, 0], nested(1, &tuple), nested(2, &tuple), be32(3, 4), be32(7, 30)].concat()
}

/// An `nf_nat_range`, as long as the longest struct that is decoded.
pub fn translation() -> Vec<u8> {
    padded(&[&3u32.to_ne_bytes()[..], &padded(&[10, 1, 0, 2], 32, 0), &[0, 80]].concat(), 308, 0)
}

/// PREROUTING jumps to a chain that translates 80/TCP.
pub fn legacy() -> Vec<u8> {
    let extension = |name: &[u8], data: &[u8]| {
        [&(32 + data.len() as u16).to_ne_bytes()[..], &padded(name, 29, 0), &[1], data].concat()
    };
    let entry = |matches: &[u8], target: Vec<u8>| {
        let offsets = [112 + matches.len(), 112 + matches.len() + target.len()].map(|at| (at as u16).to_ne_bytes());
        let header = [&[0; 80][..], &6u16.to_ne_bytes(), &[0; 6], &offsets.concat(), &[0; 20]].concat();
        [&header, matches, &target].concat()
    };
    let head = entry(&[], extension(b"ERROR", b"USER\0\0\0\0"));
    let policy = entry(&[], extension(b"", &(-2i32).to_ne_bytes()));
    let jump = entry(&[], extension(b"", &((2 * policy.len() + head.len()) as u32).to_ne_bytes()));
    let port = extension(b"tcp", &[0, u16::MAX, 80, 80, 0, 0].map(u16::to_ne_bytes).concat());
    [jump, policy, head, entry(&port, extension(b"DNAT", &translation()[..40]))].concat()
}

/// A rule that tests the destination and looks the protocol and port up in a map.
pub fn nftables() -> Vec<u8> {
    let expression =
        |name: &str, arguments: &[Vec<u8>]| nested(1, &[attribute(1, name.as_bytes()), nested(2, arguments)]);
    let expressions = [
        expression("payload", &[be32(1, 1), be32(2, 1), be32(3, 16), be32(4, 4)]),
        expression("bitwise", &[be32(1, 1), be32(2, 1), value(4, &[255, 128, 0, 0]), value(5, &[0; 4])]),
        expression("cmp", &[be32(1, 1), be32(2, 1), value(3, &[10, 0, 0, 0])]),
        expression("meta", &[be32(1, 1), be32(2, 16)]),
        expression("payload", &[be32(1, 9), be32(2, 2), be32(3, 2), be32(4, 2)]),
        expression("range", &[be32(1, 9), be32(2, 0), value(3, &[0, 1]), value(4, &[0, 99])]),
        expression("lookup", &[attribute(1, b"h\0"), be32(2, 1), be32(3, 1)]),
        expression("nat", &[be32(3, 1), be32(5, 9)]),
    ];
    let element =
        [value(1, &[6, 0, 0, 0, 0, 80, 0, 0]), value(2, &[10, 1, 0, 2, 0, 80, 0, 0]), attribute(6, b"\0\x02a\0")];
    let elements = nested(100, &[vec![0; 4], nested(3, &[nested(1, &element)])]);
    [vec![2, 0, 0, 0], nested(4, &expressions), elements].concat()
}
