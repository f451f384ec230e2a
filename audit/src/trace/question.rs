//! What a trace is asked about, and which node and address that is.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::{Family, Origin, Port, PortPattern, TraceRequest};

use crate::{coverage::unknown::Read, node::NodeView, words::some_of};

/// `NODE:PORT[/PROTOCOL]` as it is typed. With no node, it is about every node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceSubject {
    /// A node's name or address.
    pub host: Option<String>,
    /// TCP, unless a protocol is named.
    pub port: Port,
}

impl FromStr for TraceSubject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = text.trim().rsplit_once(':').unwrap_or(("", text.trim()));
        if host.contains("://") || host.ends_with(':') || (host.contains(':') && !host.starts_with('[')) {
            return Err(format!("{text:?} is not NODE:PORT, such as n1:8080, 10.0.0.5:53/UDP or [fd00::5]:8080"));
        }
        let PortPattern { number, protocol } = port.parse()?;
        let host = Some(host.trim_matches(['[', ']']).to_owned()).filter(|host| !host.is_empty());
        Ok(Self { host, port: Port { number, protocol: protocol.unwrap_or_default() } })
    }
}

/// One connection to follow.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Connection {
    pub node: String,
    pub address: IpAddr,
    pub port: Port,
    pub client: Option<IpAddr>,
}

/// Why there is no connection to follow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum TraceError {
    #[error("no node has the name or address {host}; the nodes are {known}")]
    NoSuchNode { host: String, known: String },
    #[error("{node} has no {family} address for the client {client} to connect to")]
    OtherFamily { node: String, family: Family, client: IpAddr },
    #[error("no address of {0} is known")]
    NoAddress(String),
}

impl Connection {
    /// `host` is a node's name or one of its addresses.
    pub fn to(cluster: &Cluster, host: &str, port: Port, client: Option<IpAddr>) -> Result<Self, TraceError> {
        let named = host.parse::<IpAddr>().ok().map(|address| address.to_canonical());
        let named = named.or((host == "localhost" && !cluster.has_api).then_some([127, 0, 0, 1].into()));
        let node = find_node(cluster, host, named).ok_or_else(|| {
            let known = if cluster.nodes.is_empty() { "none".to_owned() } else { some_of(cluster.nodes.keys()) };
            TraceError::NoSuchNode { host: host.to_owned(), known }
        })?;
        let client = client.map(|client| client.to_canonical());
        // A cloud translates a node's external address before the node sees it.
        let is_on_link = |address: &IpAddr| has_address(cluster, node, *address) != Ok(false);
        let exact = named.filter(|address| is_on_link(address) || !node.external_addresses.contains(address));
        let family = named.or(client).map(Family::of);
        let address = exact.or_else(|| usual_address(cluster, node, port, family));
        match (address, client) {
            (Some(address), _) if client.is_none_or(|client| Family::of(client) == Family::of(address)) => {
                Ok(Self { node: node.name.clone(), address, port, client })
            }
            (_, Some(client)) => {
                Err(TraceError::OtherFamily { node: host.to_owned(), family: Family::of(client), client })
            }
            (_, None) => Err(TraceError::NoAddress(node.name.clone())),
        }
    }

    /// What asks its node's agent to follow it.
    pub fn request(&self, id: &str) -> TraceRequest {
        let Self { port, address, client, .. } = *self;
        TraceRequest { id: id.to_owned(), port, address, client, arrivals: Vec::new(), replies: Vec::new() }
    }

    pub(super) fn destination(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port.number)
    }
}

/// Even an old report helps to choose an address. The trace itself then says that the node is not read.
fn last_view<'a>(cluster: &'a Cluster, node: &'a Node) -> Read<NodeView<'a>> {
    NodeView::of_last_report(cluster, node, Timestamp::UNIX_EPOCH)
}

fn has_address(cluster: &Cluster, node: &Node, address: IpAddr) -> Read<bool> {
    last_view(cluster, node)?.has_address(address)
}

fn served_addresses(view: &NodeView<'_>, port: Port) -> Vec<IpAddr> {
    let (mappings, sockets) = (view.mappings_in_part(port).into_evidence(), view.sockets_in_part(port).into_evidence());
    let mapped = mappings.iter().filter(|it| !it.address.is_loopback() || matches!(it.origin, Origin::HostPort(_)));
    let listening = sockets.iter().filter(|it| !it.address.is_loopback());
    let listening = listening.map(|it| if it.dual_stack { Family::IPv4.wildcard() } else { it.address });
    mapped.map(|it| it.address).chain(listening).collect()
}

fn find_node<'a>(cluster: &'a Cluster, host: &str, address: Option<IpAddr>) -> Option<&'a Node> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_read_as_people_type_it() {
        let read = |text: &str| text.parse::<TraceSubject>().map(|it| format!("{:?} {}", it.host, it.port));
        assert_eq!(read("n1:8080").unwrap(), r#"Some("n1") 8080/TCP"#);
        assert_eq!(read("[fd00::5]:53/udp").unwrap(), r#"Some("fd00::5") 53/UDP"#);
        assert_eq!((read("8080").unwrap(), read(":8080").unwrap()), ("None 8080/TCP".into(), "None 8080/TCP".into()));
        for wrong in ["n1", "n1:", "n1:0", "n1:70000", "fd00::5", "http://n1:80", "n1:80/icmp"] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
