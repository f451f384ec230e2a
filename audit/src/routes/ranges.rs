//! Which ranges of pod addresses each node has, and how other nodes should reach it.

use std::{collections::HashMap, net::IpAddr};

use ipnet::IpNet;
use portdrift_cluster::{Cluster, Node, Pod};
use portdrift_model::{Family, TunnelEnd};
use serde_json::Value;

use crate::node::NetworkReport;

/// The annotations by which network plugins tell other nodes where to send packets, and to which MAC address.
const IPV4_ADDRESSES: [&str; 2] = ["flannel.alpha.coreos.com/public-ip", "projectcalico.org/IPv4Address"];
const IPV6_ADDRESSES: [&str; 2] = ["flannel.alpha.coreos.com/public-ipv6", "projectcalico.org/IPv6Address"];
const IPV4_MAC: &str = "flannel.alpha.coreos.com/backend-data";
const IPV6_MAC: &str = "flannel.alpha.coreos.com/backend-v6-data";

/// One range of one node.
pub(crate) struct PodRange<'a> {
    pub range: IpNet,
    pub node: &'a Node,
    pub report: Option<NetworkReport<'a>>,
    /// The node's VXLAN device for this range.
    pub tunnel: Option<&'a TunnelEnd>,
    /// Where other nodes are told to send its packets.
    pub receiver: Announced<IpAddr>,
    pub mac: Option<Announced<String>>,
    pub has_pods: bool,
}

/// What other nodes are told of a node.
pub(crate) struct Announced<T> {
    pub value: T,
    /// The annotation that says so. With none, it is the Node's address or what the machine itself holds.
    pub annotation: Option<&'static str>,
}

/// The pods that have a network of their own, and should be reachable.
pub(crate) fn networked_pods<'a>(cluster: &'a Cluster, node: &Node) -> impl Iterator<Item = &'a Pod> + use<'a> {
    cluster.pods.active_on(&node.name).filter(|pod| pod.is_serving() && !pod.requirements.host_network)
}

pub(crate) fn pods_in<'a>(cluster: &'a Cluster, node: &Node, range: IpNet) -> impl Iterator<Item = &'a Pod> + use<'a> {
    networked_pods(cluster, node).filter(move |pod| pod.addresses.iter().any(|address| range.contains(address)))
}

/// The addresses of the node's pods that lie outside its `spec.podCIDRs`, in the family of `range`.
pub(crate) fn strays<'a>(
    cluster: &'a Cluster,
    node: &'a Node,
    range: IpNet,
) -> impl Iterator<Item = (&'a Pod, IpAddr)> {
    let addresses = networked_pods(cluster, node).flat_map(|pod| pod.addresses.iter().map(move |it| (pod, *it)));
    addresses.filter(move |(_, address)| {
        Family::of(*address) == Family::of(range.addr()) && !node.pod_ranges.iter().any(|own| own.contains(address))
    })
}

/// In the order of their nodes' names.
pub(crate) fn all(cluster: &Cluster) -> Vec<PodRange<'_>> {
    let nodes = cluster.nodes.values().filter(|node| !node.is_virtual());
    let nodes: Vec<_> = nodes.map(|node| (node, NetworkReport::of(cluster, node).ok())).collect();
    let mut holders_of_block = HashMap::<IpNet, usize>::new();
    for block in nodes.iter().filter_map(|(_, report)| *report).flat_map(|report| &report.network.blocks) {
        *holders_of_block.entry(*block).or_default() += 1;
    }
    let mut ranges = Vec::new();
    let follows_api = [Family::IPv4, Family::IPv6].map(|family| (family, uses_pod_cidrs(cluster, family)));
    for &(node, report) in &nodes {
        // A blackhole route that several nodes have is for something else, such as the range of Services.
        let blocks = report.into_iter().flat_map(|report| &report.network.blocks);
        let blocks: Vec<_> = blocks.copied().filter(|block| holders_of_block.get(block) == Some(&1)).collect();
        for (family, uses_pod_cidrs) in follows_api {
            let own = if uses_pod_cidrs { &node.pod_ranges } else { &blocks };
            let own = own.iter().map(IpNet::trunc).filter(|range| Family::of(range.addr()) == family);
            ranges.extend(own.filter_map(|range| PodRange::of(cluster, node, report, range)));
        }
    }
    ranges
}

/// Whether pods get their addresses from `spec.podCIDRs`. Some plugins ignore that field.
fn uses_pod_cidrs(cluster: &Cluster, family: Family) -> bool {
    let (mut following, mut ignoring) = (0, 0);
    for node in cluster.nodes.values() {
        let Some(&range) = node.pod_ranges.iter().find(|range| Family::of(range.addr()) == family) else { continue };
        let blocks = NetworkReport::of(cluster, node).map(|report| &report.network.blocks[..]).unwrap_or_default();
        let has_own_blocks = blocks.iter().any(|block| *block != range && range.contains(block));
        if has_own_blocks || strays(cluster, node, range).next().is_some() {
            ignoring += 1;
        } else if pods_in(cluster, node, range).next().is_some() {
            following += 1;
        }
    }
    following > 0 && following >= ignoring
}

/// Whether `address` lies where other nodes' pods are, or may come to be.
pub(crate) fn is_in_pod_network(cluster: &Cluster, besides: &Node, address: IpAddr) -> bool {
    let has_it = |node: &Node| {
        let blocks = NetworkReport::of(cluster, node).map(|report| &report.network.blocks[..]).unwrap_or_default();
        node.pod_ranges.iter().chain(blocks).any(|range| range.contains(&address))
    };
    cluster.nodes.values().any(|node| node.name != besides.name && has_it(node))
}

/// The smallest range that holds every node's `spec.podCIDRs` of `family`, unless it holds a node's address too.
pub(crate) fn cluster_range(cluster: &Cluster, family: Family) -> Option<IpNet> {
    let ranges = cluster.nodes.values().flat_map(|node| &node.pod_ranges);
    let mut ranges = ranges.filter(|range| Family::of(range.addr()) == family);
    let mut covering = ranges.next()?.trunc();
    for range in ranges {
        while !covering.contains(range) {
            covering = covering.supernet()?;
        }
    }
    let mut addresses = cluster.nodes.values().flat_map(|node| &node.internal_addresses);
    (!addresses.any(|address| covering.contains(address))).then_some(covering)
}

impl<'a> PodRange<'a> {
    fn of(cluster: &'a Cluster, node: &'a Node, report: Option<NetworkReport<'a>>, range: IpNet) -> Option<Self> {
        let family = Family::of(range.addr());
        let annotated_mac = annotated_mac(node, family);
        let tunnel = report.and_then(|report| {
            let is_in_own_range = |address| range.contains(&address) || is_in_blocks(report, address, family);
            let is_announced = |tunnel: &TunnelEnd| annotated_mac.as_ref().is_some_and(|it| it.value == tunnel.mac);
            let mut tunnels = report.network.tunnels.iter();
            tunnels.find(|tunnel| tunnel.address.is_some_and(is_in_own_range) || is_announced(tunnel))
        });
        let own_address = || Some(Announced { value: own_address(node, report, tunnel, family)?, annotation: None });
        Some(Self {
            range,
            node,
            report,
            tunnel,
            receiver: annotated_address(node, family).or_else(own_address)?,
            mac: annotated_mac.or_else(|| Some(Announced { value: tunnel?.mac.clone(), annotation: None })),
            has_pods: pods_in(cluster, node, range).next().is_some(),
        })
    }

    pub fn family(&self) -> Family {
        Family::of(self.range.addr())
    }
}

fn is_in_blocks(report: NetworkReport<'_>, address: IpAddr, family: Family) -> bool {
    Family::of(address) == family && report.network.blocks.iter().any(|block| block.contains(&address))
}

fn annotated_address(node: &Node, family: Family) -> Option<Announced<IpAddr>> {
    let keys = if family == Family::IPv4 { IPV4_ADDRESSES } else { IPV6_ADDRESSES };
    keys.into_iter().find_map(|key| {
        let value = node.annotations.get(key)?.split('/').next()?.parse().ok()?;
        Some(Announced { value, annotation: Some(key) })
    })
}

fn annotated_mac(node: &Node, family: Family) -> Option<Announced<String>> {
    let key = if family == Family::IPv4 { IPV4_MAC } else { IPV6_MAC };
    let data: Value = serde_json::from_str(node.annotations.get(key)?).ok()?;
    Some(Announced { value: data["VtepMAC"].as_str()?.to_ascii_lowercase(), annotation: Some(key) })
}

/// The Node's address, unless the machine has that one and reaches other nodes from another.
fn own_address(
    node: &Node,
    report: Option<NetworkReport<'_>>,
    tunnel: Option<&TunnelEnd>,
    family: Family,
) -> Option<IpAddr> {
    let listed = node.internal_addresses.iter().copied().find(|address| Family::of(*address) == family);
    let Some(report) = report.filter(|report| listed.is_none_or(|listed| report.has_address(listed))) else {
        return listed;
    };
    let mut used = report.routes.subnets.iter().map(IpNet::addr).filter(|address| Family::of(*address) == family);
    tunnel.and_then(|tunnel| tunnel.local).or_else(|| used.next()).or(listed)
}
