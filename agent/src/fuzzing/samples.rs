//! Small, valid inputs for each decoder.

use crate::{
    nat::rule::padded,
    netlink::attribute,
    runtime::{grpc::encode_frame, messages::PodSandboxStatusResponse},
};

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

/// A blackhole route with a link and a gateway.
pub fn route() -> Vec<u8> {
    let attributes = [attribute(1, &[10, 1, 0, 0]), attribute(4, &2u32.to_ne_bytes()), attribute(5, &[10, 0, 0, 1])];
    [padded(&[2, 24, 0, 0, 254, 12, 0, 6], 12, 0), attributes.concat(), attribute(15, &254u32.to_ne_bytes())].concat()
}

/// `from 10.1.0.0/24 fwmark 0x1 iif eth0 dport 80-90 prohibit`
pub fn policy_rule() -> Vec<u8> {
    let ports = attribute(24, &[80u16, 90].map(u16::to_ne_bytes).concat());
    let attributes = [attribute(2, &[10, 1, 0, 0]), attribute(10, &1u32.to_ne_bytes()), attribute(3, b"eth0\0"), ports];
    [padded(&[2, 0, 24, 0, 0, 0, 0, 8], 12, 0), attributes.concat()].concat()
}

pub fn neighbour() -> Vec<u8> {
    let attributes = [attribute(1, &[10, 0, 0, 2]), attribute(2, &[2; 6]), attribute(6, &[33, 24]), be32(7, 1)];
    [padded(&[7], 12, 0), attributes.concat()].concat()
}

/// A `tbf` with no room.
pub fn queue() -> Vec<u8> {
    [vec![0; 20], attribute(1, b"tbf\0"), nested(2, &[attribute(1, &[0; 36])])].concat()
}

pub fn ipsec_policy() -> Vec<u8> {
    let selector = [&padded(&[10, 1, 0, 0], 40, 0)[..], &2u16.to_ne_bytes(), &[16, 0]].concat();
    [padded(&selector, 168, 0), attribute(5, &[0; 64])].concat()
}

/// 10.0.0.0/8 without 10.1.0.0/16.
pub fn ipset() -> Vec<u8> {
    let element = |address: [u8; 4], length, flags| {
        nested(7, &[nested(1, &[attribute(1, &address)]), attribute(3, &[length]), be32(8, flags)])
    };
    let elements = nested(8, &[element([10, 0, 0, 0], 8, 0), element([10, 1, 0, 0], 16, 4)]);
    [vec![2, 0, 0, 0], attribute(3, b"hash:net\0"), attribute(5, &[2]), elements].concat()
}

/// The framed status of a sandbox, with `info` as its runtime's own document.
pub fn sandbox_status(info: &str) -> Vec<u8> {
    let mut response = PodSandboxStatusResponse::default();
    response.status.network.ip = "10.1.0.2".into();
    response.status.annotations.insert("kubernetes.io/config.source".into(), "api".into());
    response.info.insert("info".into(), info.into());
    encode_frame(&response)
}
