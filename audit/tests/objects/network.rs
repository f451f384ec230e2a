//! A cluster whose nodes route to each other's pods. Node N is at 10.0.0.0 + N, and its pods are in the Nth /24 of 10.64.0.0.

use std::net::{IpAddr, Ipv4Addr};

use portdrift_model::{Sketch, SketchKey};
use serde_json::{Value, json};

use super::{NOW, With, at, node, pod, report, sandbox};

pub fn address_of(index: u32) -> IpAddr {
    Ipv4Addr::from_bits(0x0a00_0000 + index).into()
}

pub fn pod_address(index: u32, host: u32) -> IpAddr {
    Ipv4Addr::from_bits(0x0a40_0000 + (index << 8) + host).into()
}

pub fn range_of(index: u32) -> String {
    format!("{}/24", pod_address(index, 0))
}

pub fn mac_of(index: u32) -> String {
    format!("02:00:00:00:{:02x}:{:02x}", index >> 8, index & 255)
}

pub fn routed_node(index: u32) -> Value {
    node(&format!("n{index}")).with(json!({"spec": {"podCIDRs": [range_of(index)]},
        "status": {"addresses": [{"type": "InternalIP", "address": address_of(index)}]}}))
}

/// The pod webN on node N.
pub fn routed_pod(index: u32) -> Value {
    pod(&format!("web{index}"), 0)
        .with(json!({"spec": {"nodeName": format!("n{index}")}, "status": {"podIP": pod_address(index, 5)}}))
}

/// The right routes to these nodes.
pub fn routes_to(peers: impl IntoIterator<Item = u32>) -> Sketch {
    peers.into_iter().map(|peer| SketchKey::of(range_of(peer), address_of(peer))).collect()
}

/// The report of node N, whose pods are masqueraded.
pub fn routed_report(index: u32, receivers: &Sketch) -> Value {
    let address = address_of(index);
    let scan = json!({"links": [{"name": "eth0", "addresses": [address]}], "sandboxes": [sandbox(&format!("web{index}"))],
        "paths": {"addresses": [address], "podNetwork": {"egress": [{"family": "IPv4", "way": "masqueraded"}]}},
        "proxy": {"readAt": at(NOW)}, "peerRoutes": {"receivers": receivers, "subnets": [format!("{address}/16")]}});
    report(scan, &[]).with(json!({"metadata": {"name": format!("n{index}")}}))
}

/// The report of node N among `count`, with every route but those to `lost`.
pub fn report_without(index: u32, count: u32, lost: &[u32]) -> Value {
    routed_report(index, &routes_to((1..=count).filter(|peer| *peer != index && !lost.contains(peer))))
}

pub fn routed_cluster(count: u32) -> impl Iterator<Item = Value> {
    (1..=count).flat_map(move |index| [routed_node(index), routed_pod(index), report_without(index, count, &[])])
}
