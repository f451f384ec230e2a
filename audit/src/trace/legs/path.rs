//! The ways of one connection: as the agents have just followed them, or as the last reports and the API show them.

use std::{borrow::Cow, net::SocketAddr};

use portdrift_cluster::{Pod, ProxyFeatures, Service};
use portdrift_model::{Block, Cause, Datapath, Extent, Frontend, Hook, Leg, Mapping, Origin, ProxyMode, Step};

use super::{
    atlas::Atlas,
    itinerary::{self, Itinerary, MOST_DIRECT_TARGETS, Visit},
};
use crate::{
    node::{MappingOwner, NodeView, PortMappings},
    trace::connection::{Connection, Destination},
};

/// Its mapping, block and targets are those of the connection's own node.
pub(crate) struct Path<'m, 'a> {
    /// The agents followed this very connection.
    pub is_fresh: bool,
    /// The agent followed connections to this address and port, so no block means that there is none.
    pub is_followed: bool,
    pub mapping: Option<&'m Mapping>,
    /// The block that every leg has.
    pub block: Option<Block>,
    /// Where it ends. Without a translation that is where it began. A report may not tell.
    pub targets: Vec<SocketAddr>,
    pub has_more_targets: bool,
    /// At least one.
    pub itineraries: Vec<Itinerary<'a>>,
}

impl<'m, 'a> Path<'m, 'a> {
    pub fn of(atlas: &Atlas<'a>, view: &NodeView<'a>, on_port: &'m PortMappings<'a>, connection: &Connection) -> Self {
        let client = &connection.client;
        let is_from_node =
            client.node.as_deref() == Some(view.name()) && (client.pod.is_none() || client.address.is_none());
        let hook = if is_from_node { Hook::Output } else { Hook::toward(connection.address) };
        let mappings = if connection.is_to_node() { on_port.takers_at(hook, connection.address) } else { Vec::new() };
        // The agent's walk knows nothing of what Cilium translates.
        let may_be_fresh = atlas.answers.id.is_some() && mappings.iter().all(|it| it.datapath != Datapath::Cilium);
        let itineraries = if may_be_fresh { itinerary::all(atlas, connection) } else { Vec::new() };
        match itineraries.is_empty() {
            true if connection.is_to_node() => Self::stored(view, &mappings, connection),
            true => Self::declared(view, connection),
            false => Self::fresh(atlas, view, &mappings, itineraries),
        }
    }

    fn fresh(
        atlas: &Atlas<'a>,
        view: &NodeView<'a>,
        mappings: &[&'m Mapping],
        itineraries: Vec<Itinerary<'a>>,
    ) -> Self {
        let here = itineraries.iter().filter_map(|visits| visits.iter().find(|visit| visit.view.name() == view.name()));
        let legs: Vec<&Leg> = here.map(|visit| &*visit.leg).collect();
        let block = legs.first().and_then(|first| first.block());
        let block = block.filter(|block| legs.iter().all(|leg| leg.block() == Some(block))).cloned();
        let mut targets: Vec<_> = legs.iter().map(|leg| leg.target).collect();
        targets.dedup();
        // For a named client, an earlier rule may keep the packet from the mapping, or the other way round.
        let is_taken = |mapping: &&Mapping| mapping.target.is_some_and(|target| targets.contains(&target));
        let mapping = mappings.iter().copied().find(is_taken).or(mappings.first().copied());
        let traced = atlas.answers.id.as_deref().and_then(|id| view.traced(id));
        let has_more_targets = targets.len() >= MOST_DIRECT_TARGETS && traced.is_some_and(|it| it.has_more_targets);
        Self { is_fresh: true, is_followed: true, mapping, block, targets, has_more_targets, itineraries }
    }

    /// For a port of the node. Its report covers only clients from outside, and kube-proxy treats others differently.
    fn stored(view: &NodeView<'a>, mappings: &[&'m Mapping], connection: &Connection) -> Self {
        let &Connection { address, port, .. } = connection;
        let listener = view.sockets_in_part(port).into_evidence().listener(address);
        let is_exact = mappings.iter().any(|mapping| mapping.address == address)
            || listener.is_some_and(|socket| socket.address == address && !address.is_loopback());
        let is_served = !mappings.is_empty() || listener.is_some_and(|socket| view.is_client(socket) == Ok(false));
        let (block, is_followed) = match (view.block(address, port), view.followed_addresses()) {
            _ if connection.client.node.is_some() => (None, false),
            (Ok(block), Ok(followed)) => {
                (block, block.is_some() || is_exact || (is_served && followed.contains(&address)))
            }
            _ => (None, false),
        };
        let (takers, block) = match block {
            Some(block) if block.cause == Cause::Diverted => (&[][..], None),
            block => (mappings, block),
        };
        let mut targets: Vec<_> =
            takers.iter().flat_map(|mapping| expected_targets(view, mapping, connection)).collect();
        targets.extend(takers.is_empty().then(|| connection.server()));
        targets.dedup();
        let itineraries = unfollowed(view, connection, &targets, &stored_steps(block, !mappings.is_empty()));
        let (mapping, block) = (mappings.first().copied(), block.cloned());
        Self { is_fresh: false, is_followed, mapping, block, targets, has_more_targets: false, itineraries }
    }

    /// For any other address, a report has nothing, and only the API says where it should lead.
    fn declared(view: &NodeView<'a>, connection: &Connection) -> Self {
        let mut targets = match &connection.destination {
            Destination::Service(_) => itinerary::declared_endpoints(view, connection),
            Destination::Pods { addresses, .. } => addresses.clone(),
            Destination::Node | Destination::Loopback | Destination::Elsewhere => vec![connection.flow().server],
        };
        let has_more_targets = targets.len() > MOST_DIRECT_TARGETS;
        targets.truncate(MOST_DIRECT_TARGETS);
        let itineraries = unfollowed(view, connection, &targets, &[Step::Translate {}, Step::Filter {}]);
        Self { is_fresh: false, is_followed: false, mapping: None, block: None, targets, has_more_targets, itineraries }
    }

    pub fn is_for_service(&self) -> bool {
        self.mapping.is_some_and(|it| matches!(it.origin, Origin::NodePort { .. } | Origin::ExternalIp { .. }))
    }
}

/// One way to each of `targets`, which has only `steps` on the node of `view`.
fn unfollowed<'a>(
    view: &NodeView<'a>,
    connection: &Connection,
    targets: &[SocketAddr],
    steps: &[Step],
) -> Vec<Itinerary<'a>> {
    let ends = targets.iter().copied().chain(targets.is_empty().then(|| connection.server()));
    let legs = ends.map(|target| Leg::new(connection.flow(), target, steps.to_vec()));
    legs.map(|leg| vec![Visit { view: view.clone(), leg: Cow::Owned(leg) }]).collect()
}

/// A report keeps only what is wrong. Its cause, and what a rule saw, say which of the usual steps it comes after.
fn stored_steps(block: Option<&Block>, is_mapped: bool) -> Vec<Step> {
    let mut steps = vec![Step::Translate {}, Step::Route { link: None, gateway: None }, Step::Filter {}];
    let Some(block) = block else { return steps };
    let is_before_nat = is_mapped && block.rule.as_ref().is_some_and(|rule| !rule.after_nat);
    let passed = match block.cause {
        Cause::NotLocal | Cause::Untracked | Cause::Diverted => 0,
        Cause::NoRoute | Cause::SentToLoopback | Cause::ForwardingOff | Cause::NoEndpoint | Cause::NoLocalEndpoint => 1,
        Cause::Dropped | Cause::Rejected | Cause::Other if is_before_nat => 0,
        Cause::Dropped | Cause::Rejected | Cause::Other => 2,
        Cause::Link | Cause::Tunnel | Cause::NotMasqueraded => 3,
    };
    if block.extent == Extent::Everyone {
        steps.truncate(passed);
    }
    steps.insert(passed, Step::Stop(block.clone()));
    steps
}

/// A report does not list a Service's endpoints, so they are taken from its slices, or else from its selector.
fn expected_targets(view: &NodeView<'_>, mapping: &Mapping, connection: &Connection) -> Vec<SocketAddr> {
    let Ok(MappingOwner::Service(Some(service))) = view.mapping_owner(mapping) else {
        return mapping.target.into_iter().collect();
    };
    if view.cluster.knows_endpoints() {
        let mode = view.proxy_mode_seen().unwrap_or(ProxyMode::Iptables);
        let frontend = match mapping.origin {
            Origin::NodePort { .. } => Frontend::node_port(mapping.port, mapping.family()),
            _ => Frontend { port: mapping.port, address: mapping.address },
        };
        let endpoints =
            view.cluster.expected_endpoints(frontend, view.node, ProxyFeatures::possible(view.node, mode)[0]);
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
