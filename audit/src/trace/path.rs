//! The legs of one connection on its node: as the agent has just followed them, or as the last report shows them.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::{Pod, ProxyHabits, Service};
use portdrift_model::{Block, Cause, Datapath, Extent, Frontend, Hook, Leg, Mapping, Origin, ProxyMode, Step};

use super::Connection;
use crate::node::{MappingOwner, NodeView, PortMappings};

pub(super) struct Path<'a> {
    /// The agent followed this very connection.
    pub is_fresh: bool,
    /// The agent followed connections to this address and port, so no block means that there is none.
    pub is_followed: bool,
    pub mapping: Option<&'a Mapping>,
    /// The block that every leg has.
    pub block: Option<&'a Block>,
    /// Where it ends. Without a translation that is where it began. A report may not tell.
    pub targets: Vec<SocketAddr>,
    pub has_more_targets: bool,
    /// At least one.
    pub legs: Vec<Leg>,
}

impl<'a> Path<'a> {
    /// `id` is that of the request for a trace, if one was made.
    pub fn of(view: &NodeView<'a>, on_port: &'a PortMappings<'a>, connection: &Connection, id: Option<&str>) -> Self {
        // The first hop ends the trace if the node's addresses are not known.
        let is_from_node = connection.client.is_some_and(|client| view.has_address(client) == Ok(true));
        let hook = if is_from_node { Hook::Output } else { Hook::toward(connection.address) };
        let mappings = on_port.takers_at(hook, connection.address);
        // The agent's walk knows nothing of what Cilium translates.
        let id = id.filter(|_| mappings.iter().all(|mapping| mapping.datapath != Datapath::Cilium));
        let fresh = id.and_then(|id| Self::fresh(view, &mappings, id));
        fresh.unwrap_or_else(|| Self::stored(view, &mappings, connection))
    }

    fn fresh(view: &NodeView<'a>, mappings: &[&'a Mapping], id: &str) -> Option<Self> {
        let traced = view.traced(id)?;
        let legs: Vec<_> = traced.legs.iter().filter(|leg| leg.arrival.is_none()).collect();
        let block = legs.first()?.block().filter(|block| legs.iter().all(|leg| leg.block() == Some(block)));
        let mut targets: Vec<_> = legs.iter().map(|leg| leg.target).collect();
        targets.dedup();
        // For a named client, an earlier rule may keep the packet from the mapping, or the other way round.
        let is_taken = |mapping: &&Mapping| mapping.target.is_some_and(|target| targets.contains(&target));
        let mapping = mappings.iter().copied().find(is_taken).or(mappings.first().copied());
        let (has_more_targets, legs) = (traced.has_more_targets, legs.into_iter().cloned().collect());
        Some(Self { is_fresh: true, is_followed: true, mapping, block, targets, has_more_targets, legs })
    }

    fn stored(view: &NodeView<'a>, mappings: &[&'a Mapping], connection: &Connection) -> Self {
        let &Connection { address, port, .. } = connection;
        let listener = view.sockets_in_part(port).into_evidence().listener(address);
        let is_exact = mappings.iter().any(|mapping| mapping.address == address)
            || listener.is_some_and(|socket| socket.address == address && !address.is_loopback());
        let is_served = !mappings.is_empty() || listener.is_some_and(|socket| view.is_client(socket) == Ok(false));
        let (block, is_followed) = match (view.block(address, port), view.followed_addresses()) {
            _ if connection.client.is_some_and(|client| is_inside(view, client)) => (None, false),
            (Ok(block), Ok(followed)) => {
                (block, block.is_some() || is_exact || (is_served && followed.contains(&address)))
            }
            _ => (None, false),
        };
        let mut targets: Vec<_> =
            mappings.iter().flat_map(|mapping| expected_targets(view, mapping, connection)).collect();
        targets.extend(mappings.is_empty().then(|| connection.destination()));
        targets.dedup();
        let ends = targets.iter().copied().chain(targets.is_empty().then(|| connection.destination()));
        let steps = stored_steps(block, !mappings.is_empty());
        let legs = ends.map(|target| Leg { arrival: None, target, steps: steps.clone() }).collect();
        let mapping = mappings.first().copied();
        Self { is_fresh: false, is_followed, mapping, block, targets, has_more_targets: false, legs }
    }

    pub fn is_for_service(&self) -> bool {
        self.mapping.is_some_and(|it| matches!(it.origin, Origin::NodePort { .. } | Origin::ExternalIp { .. }))
    }
}

/// A report covers only clients from outside, and kube-proxy treats the node and the pods differently.
fn is_inside(view: &NodeView<'_>, client: IpAddr) -> bool {
    let is_pod = |pod: &Pod| !pod.requirements.host_network && pod.addresses.contains(&client);
    view.has_address(client) == Ok(true) || view.pod_at(client).is_some() || view.cluster.pods.all().any(is_pod)
}

/// A report keeps only what is wrong. Its cause, and what a rule saw, say which of the usual steps it comes after.
fn stored_steps(block: Option<&Block>, is_mapped: bool) -> Vec<Step> {
    let mut steps = vec![Step::Translate {}, Step::Route { link: None, gateway: None }, Step::Filter {}];
    let Some(block) = block else { return steps };
    let is_before_nat = is_mapped && block.rule.as_ref().is_some_and(|rule| !rule.after_nat);
    let passed = match block.cause {
        Cause::NotLocal | Cause::Untracked => 0,
        Cause::NoRoute | Cause::ForwardingOff | Cause::NoEndpoint | Cause::NoLocalEndpoint => 1,
        Cause::Dropped | Cause::Rejected | Cause::Other if is_before_nat => 0,
        Cause::Dropped | Cause::Rejected | Cause::Other => 2,
        Cause::Link | Cause::Tunnel => 3,
    };
    if block.extent == Extent::Everyone {
        steps.truncate(passed);
    }
    steps.insert(passed, Step::Stop(block.clone()));
    steps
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
