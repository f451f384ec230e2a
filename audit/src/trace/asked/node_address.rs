//! Which node a name or an address means, and which of its addresses a client connects to.

use std::net::IpAddr;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::{Family, Origin, Port};

use super::error::TraceError;
use crate::{coverage::unknown::Read, names::near_nodes, node::NodeView, words::some_of};

/// `host` is a node's name or one of its addresses. With the node comes the address, if `host` is one.
pub(crate) fn named_node<'a>(cluster: &'a Cluster, host: &str) -> Result<(&'a Node, Option<IpAddr>), TraceError> {
    let named = host.parse::<IpAddr>().ok().map(|address| address.to_canonical());
    let named = named.or((host == "localhost" && !cluster.has_api).then_some([127, 0, 0, 1].into()));
    let node = find_node(cluster, host, named).ok_or_else(|| {
        let near = near_nodes(cluster, host);
        let names = near.iter().copied().chain(cluster.nodes.keys().filter(|name| !near.contains(name)));
        let known = if cluster.nodes.is_empty() { "none".to_owned() } else { some_of(names) };
        TraceError::NoSuchNode { host: host.to_owned(), known }
    })?;
    Ok((node, named))
}

/// The address of `node` that a client connects to: the one that was `named`, or else the usual one of `family`.
pub(crate) fn choose_address(
    cluster: &Cluster,
    node: &Node,
    named: Option<IpAddr>,
    port: Port,
    family: Option<Family>,
) -> Option<IpAddr> {
    // A cloud translates a node's external address before the node sees it.
    let is_on_link = |address: &IpAddr| has_address(cluster, node, *address) != Ok(false);
    let exact = named.filter(|address| is_on_link(address) || !node.external_addresses.contains(address));
    exact.or_else(|| usual_address(cluster, node, port, named.map(Family::of).or(family)))
}

/// Even an old report helps to choose an address. The trace itself then says that the node is not read.
fn last_view<'a>(cluster: &'a Cluster, node: &'a Node) -> Read<NodeView<'a>> {
    NodeView::of_last_report(cluster, node, Timestamp::UNIX_EPOCH)
}

pub(crate) fn has_address(cluster: &Cluster, node: &Node, address: IpAddr) -> Read<bool> {
    last_view(cluster, node)?.has_address(address)
}

fn served_addresses(view: &NodeView<'_>, port: Port) -> Vec<IpAddr> {
    let (mappings, sockets) = (view.mappings_in_part(port).into_evidence(), view.sockets_in_part(port).into_evidence());
    let mapped = mappings.iter().filter(|it| !it.address.is_loopback() || matches!(it.origin, Origin::HostPort(_)));
    let listening = sockets.iter().filter(|it| !it.address.is_loopback());
    let listening = listening.map(|it| if it.dual_stack { Family::IPv4.wildcard() } else { it.address });
    mapped.map(|it| it.address).chain(listening).collect()
}

pub(crate) fn find_node<'a>(cluster: &'a Cluster, host: &str, address: Option<IpAddr>) -> Option<&'a Node> {
    let nodes = || cluster.nodes.values();
    let by_address = |address: IpAddr| {
        let is_given =
            |node: &&Node| node.internal_addresses.contains(&address) || node.external_addresses.contains(&address);
        let is_held = |node: &&Node| has_address(cluster, node, address) == Ok(true);
        // Every node has loopback, and many have the same bridge.
        let holders: Vec<_> = nodes().filter(is_held).take(2).collect();
        nodes().find(is_given).or(holders.first().copied().filter(|_| holders.len() == 1))
    };
    let by_hostname = || nodes().find(|node| node.label("kubernetes.io/hostname") == Some(host));
    cluster.nodes.get(host).or_else(|| address.and_then(by_address)).or_else(by_hostname)
}

/// The address that the port is served on, if that is only one, and else the node's first.
fn usual_address(cluster: &Cluster, node: &Node, port: Port, family: Option<Family>) -> Option<IpAddr> {
    let view = last_view(cluster, node).ok();
    let served = view.as_ref().map(|view| served_addresses(view, port)).unwrap_or_default();
    let own: Vec<_> = view.iter().flat_map(|view| view.addresses()).flatten().collect();
    let outer = view.iter().flat_map(|view| view.followed_addresses()).flatten();
    let usual = node.internal_addresses.iter().chain(outer).chain(&node.external_addresses).chain(&own);
    let fits = |address: &&IpAddr| family.is_none_or(|family| Family::of(**address) == family);
    let is_served = |address: &&IpAddr| served.contains(address) || served.contains(&Family::of(**address).wildcard());
    // Every node has loopback in both families, which says nothing of the families that it serves.
    let first = usual.clone().filter(fits).find(|address| family.is_none() || !address.is_loopback());
    // A port that is missing in the first family must not pass for working because the second has it.
    let is_exact = |address: &&IpAddr| served.contains(address) && !address.is_unspecified();
    first.filter(is_served).or_else(|| usual.filter(fits).find(is_exact)).or(first).copied()
}
