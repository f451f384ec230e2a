//! The way of one connection: as its node's agent has just followed it, or as far as the last report shows it.

use std::net::SocketAddr;

use portdrift_cluster::{Pod, ProxyHabits, Service};
use portdrift_model::{Block, Frontend, Hook, Mapping, Origin, ProxyMode, Target};

use super::Connection;
use crate::node::{MappingOwner, NodeView, PortMappings};

pub(super) struct Path<'a> {
    /// The agent followed this very connection.
    pub is_fresh: bool,
    /// The agent followed connections to this address and port, so no block means that there is none.
    pub is_followed: bool,
    pub mapping: Option<&'a Mapping>,
    pub block: Option<&'a Block>,
    /// Where it ends. Without a translation that is where it began.
    pub targets: Vec<Target>,
    pub has_more_targets: bool,
}

impl<'a> Path<'a> {
    /// `id` is that of the request for a trace, if one was made.
    pub fn of(view: &NodeView<'a>, on_port: &'a PortMappings<'a>, connection: &Connection, id: Option<&str>) -> Self {
        let &Connection { address, port, client, .. } = connection;
        // The first hop ends the trace if the node's addresses are not known.
        let is_from_node = client.is_some_and(|client| view.has_address(client) == Ok(true));
        let mappings = on_port.takers_at(if is_from_node { Hook::Output } else { Hook::toward(address) }, address);
        if let Some(traced) = id.and_then(|id| view.traced(id)) {
            // For a named client, an earlier rule may keep the packet from the mapping, or the other way round.
            let is_its =
                |mapping: &&Mapping| mapping.target.is_some_and(|it| traced.targets.iter().any(|to| to.address == it));
            let mapping = mappings.iter().copied().find(is_its).or(mappings.first().copied());
            let (block, targets, has_more_targets) =
                (traced.block.as_ref(), traced.targets.clone(), traced.has_more_targets);
            return Self { is_fresh: true, is_followed: true, mapping, block, targets, has_more_targets };
        }
        let listener = view.sockets_in_part(port).into_evidence().listener(address);
        let is_exact = mappings.iter().any(|it| it.address == address)
            || listener.is_some_and(|socket| socket.address == address && !address.is_loopback());
        let is_served = !mappings.is_empty() || listener.is_some_and(|socket| view.is_client(socket) == Ok(false));
        let (block, is_followed) = match (view.block(address, port), view.followed_addresses()) {
            (Ok(block), Ok(followed)) => (block, is_exact || (is_served && followed.contains(&address))),
            _ => (None, false),
        };
        let mut addresses: Vec<_> =
            mappings.iter().flat_map(|mapping| expected_targets(view, mapping, connection)).collect();
        addresses.extend(mappings.is_empty().then(|| connection.destination()));
        let targets = addresses.into_iter().map(|address| Target { address, link: None }).collect();
        let (is_followed, mapping) = ((is_followed || block.is_some()) && !is_from_node, mappings.first().copied());
        Self {
            is_fresh: false,
            is_followed,
            mapping,
            block: block.filter(|_| is_followed),
            targets,
            has_more_targets: false,
        }
    }

    pub fn is_for_service(&self) -> bool {
        self.mapping.is_some_and(|it| matches!(it.origin, Origin::NodePort { .. } | Origin::ExternalIp { .. }))
    }
}

/// A report does not list a Service's endpoints, so they are taken from its slices, or else from its selector.
fn expected_targets<'a>(view: &NodeView<'a>, mapping: &'a Mapping, connection: &Connection) -> Vec<SocketAddr> {
    let Ok(MappingOwner::Service(Some(service))) = view.mapping_owner(mapping) else {
        return mapping.target.into_iter().collect();
    };
    if view.cluster.knows_endpoints() {
        let mode = view.proxy_mode_seen().unwrap_or(ProxyMode::Iptables);
        let frontend = match mapping.origin {
            Origin::NodePort { .. } => Frontend::node_port(mapping.port, mapping.family()),
            _ => Frontend { port: mapping.port, address: mapping.address },
        };
        let endpoints = view.cluster.expected_endpoints(frontend, view.node, ProxyHabits::possible(view.node, mode)[0]);
        return endpoints.into_iter().flatten().collect();
    }
    let endpoint = |pod: &Pod| {
        let address = pod.addresses.iter().find(|address| address.is_ipv4() == connection.address.is_ipv4())?;
        Some(SocketAddr::new(*address, Service::target_port(service, connection.port, pod)?.number))
    };
    let pods = view.cluster.pods.all().filter(|pod| pod.ready && pod.is_serving() && service.selects(pod));
    let is_in_reach = |pod: &&Pod| !service.is_local || pod.node.as_deref() == Some(view.name());
    let mut targets: Vec<_> = pods.filter(is_in_reach).filter_map(endpoint).collect();
    targets.sort();
    targets
}
