//! Which of a Service's endpoints a node's kube-proxy sends its clients to, after `CategorizeEndpoints`.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use portdrift_model::ProxyMode;

use crate::{Endpoint, Node, Version, object::Named};

/// kube-proxy follows hints for nodes by default from this release on.
const NODE_HINTS: Version = Version(34);
/// Before this release, hints counted only for a Service that asked for them, or with a gate.
const ZONE_HINTS: Version = Version(33);
/// kube-proxy may be this many releases older than the kubelet beside it.
const MOST_SKEW: u32 = 3;

/// What differs between releases, feature gates and modes of kube-proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProxyFeatures {
    follows_node_hints: bool,
    follows_zone_hints: bool,
    /// With the policy `Local` and no endpoint of its own, the node uses the others'. IPVS does.
    leaves_node: bool,
}

impl ProxyFeatures {
    pub(crate) const PLAIN: Self = Self { follows_node_hints: false, follows_zone_hints: false, leaves_node: false };

    /// All that the kube-proxy of `node` may have, the likeliest first. Neither its release nor its gates can be read.
    pub fn possible(node: &Node, mode: ProxyMode) -> Vec<Self> {
        let (version, leaves_node) = (node.kubelet.unwrap_or(Version(u32::MAX)), mode == ProxyMode::Ipvs);
        let mut hints = vec![(version >= NODE_HINTS, true), (version < NODE_HINTS, true)];
        let oldest_proxy = Version(version.0.saturating_sub(MOST_SKEW));
        hints.extend((oldest_proxy < ZONE_HINTS).then_some((false, false)));
        let features =
            |(follows_node_hints, follows_zone_hints)| Self { follows_node_hints, follows_zone_hints, leaves_node };
        hints.into_iter().map(features).collect()
    }
}

/// Whose endpoints a frontend uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TrafficPolicy {
    Cluster,
    /// Those of the node. IPVS takes the others on a node that has none, if the Service is open to the outside.
    Local {
        is_exposed: bool,
    },
}

/// The endpoints that each node chooses for one frontend, or a value that is made from them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Choice<T> {
    /// Where no policy and no hint applies.
    everywhere: T,
    places: Option<Arc<Places<T>>>,
}

#[derive(Debug, PartialEq, Eq)]
struct Places<T> {
    policy: TrafficPolicy,
    /// For no endpoint at all.
    nothing: T,
    own: BTreeMap<Box<str>, T>,
    by_node_hint: BTreeMap<Box<str>, T>,
    by_zone_hint: BTreeMap<Box<str>, T>,
}

type Addresses = BTreeSet<SocketAddr>;

impl<T> Choice<T> {
    pub fn new(all: &[(SocketAddr, &Endpoint)], policy: TrafficPolicy, value: impl Fn(Addresses) -> T) -> Self {
        let values = |by_place: BTreeMap<&str, Addresses>| -> BTreeMap<Box<str>, T> {
            by_place.into_iter().map(|(place, addresses)| (place.into(), value(addresses))).collect()
        };
        let by_node_hint = values(hinted(all, |it| Some(&it.hints.as_ref()?.for_nodes)));
        let by_zone_hint = values(hinted(all, |it| Some(&it.hints.as_ref()?.for_zones)));
        let is_local = policy != TrafficPolicy::Cluster;
        let places = (is_local || !by_node_hint.is_empty() || !by_zone_hint.is_empty()).then(|| {
            let own = if is_local { values(by_node(all)) } else { BTreeMap::new() };
            Arc::new(Places { policy, nothing: value(Addresses::new()), own, by_node_hint, by_zone_hint })
        });
        Self { everywhere: value(usable(all)), places }
    }

    /// `node` is `None` for one that has none of the endpoints, and that no hint names.
    pub fn on(&self, node: Option<&str>, zone: Option<&str>, features: ProxyFeatures) -> &T {
        let Some(places) = &self.places else { return &self.everywhere };
        if let TrafficPolicy::Local { is_exposed } = places.policy {
            match node.and_then(|node| places.own.get(node)) {
                Some(own) => return own,
                None if features.leaves_node && is_exposed => {}
                None => return &places.nothing,
            }
        }
        let by_node = node.filter(|_| features.follows_node_hints).and_then(|node| places.by_node_hint.get(node));
        let by_zone = || zone.filter(|_| features.follows_zone_hints).and_then(|zone| places.by_zone_hint.get(zone));
        by_node.or_else(by_zone).unwrap_or(&self.everywhere)
    }

    pub fn depends_on_node(&self) -> bool {
        self.places.is_some()
    }

    /// The nodes that choose for themselves.
    pub fn named_nodes(&self) -> impl Iterator<Item = &str> {
        self.places.iter().flat_map(|it| it.own.keys().chain(it.by_node_hint.keys())).map(|node| &**node)
    }

    /// How many values it holds.
    pub fn size(&self) -> usize {
        1 + self.places.as_ref().map_or(0, |it| it.own.len() + it.by_node_hint.len() + it.by_zone_hint.len())
    }
}

/// The endpoints that `node` uses.
pub(crate) fn choose(
    all: &[(SocketAddr, &Endpoint)],
    policy: TrafficPolicy,
    node: &Node,
    features: ProxyFeatures,
) -> Addresses {
    Choice::new(all, policy, |addresses| addresses).on(Some(&node.name), zone_of(node), features).clone()
}

pub(crate) fn zone_of(node: &Node) -> Option<&str> {
    node.label("topology.kubernetes.io/zone")
}

/// The ready ones, or else those that are terminating and still serve.
fn usable(all: &[(SocketAddr, &Endpoint)]) -> Addresses {
    let those = |state: fn(&Endpoint) -> bool| -> Addresses {
        all.iter().filter(|(_, it)| state(it)).map(|(address, _)| *address).collect()
    };
    Some(those(|it| it.ready)).filter(|it| !it.is_empty()).unwrap_or_else(|| those(|it| it.serving && it.terminating))
}

/// The usable endpoints of each node that has some.
fn by_node<'a>(all: &[(SocketAddr, &'a Endpoint)]) -> BTreeMap<&'a str, Addresses> {
    let mut on_nodes = BTreeMap::<_, Vec<_>>::new();
    for &(address, endpoint) in all {
        if let Some(node) = endpoint.node.as_deref() {
            on_nodes.entry(node).or_default().push((address, endpoint));
        }
    }
    on_nodes.into_iter().map(|(node, own)| (node, usable(&own))).filter(|(_, own)| !own.is_empty()).collect()
}

/// The endpoints for each place that a hint names. Hints count only if every ready endpoint has some.
fn hinted<'a>(
    all: &[(SocketAddr, &'a Endpoint)],
    hints: fn(&Endpoint) -> Option<&Vec<Named>>,
) -> BTreeMap<&'a str, Addresses> {
    let mut by_place = BTreeMap::<_, Addresses>::new();
    for &(address, endpoint) in all.iter().filter(|(_, it)| it.ready) {
        let Some(places) = hints(endpoint).filter(|it| !it.is_empty()) else { return BTreeMap::new() };
        places.iter().for_each(|place| _ = by_place.entry(place.name.as_str()).or_default().insert(address));
    }
    by_place
}
