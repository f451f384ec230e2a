//! Which of a Service's endpoints a node's kube-proxy sends outside clients to, after `CategorizeEndpoints`.

use std::{collections::BTreeSet, net::SocketAddr};

use portdrift_model::ProxyMode;

use crate::{Endpoint, Node, Version, object::Named};

/// kube-proxy follows hints for nodes by default from this release on.
const NODE_HINTS: Version = Version(34);
/// Before this release, hints counted only for a Service that asked for them, or with a gate.
const ZONE_HINTS: Version = Version(33);
/// kube-proxy may be this many releases older than the kubelet beside it.
const MOST_SKEW: u32 = 3;

/// What differs between releases, feature gates and modes of kube-proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProxyFeatures {
    follows_node_hints: bool,
    follows_zone_hints: bool,
    /// With the policy `Local` and no endpoint of its own, the node uses the others'. IPVS does.
    pub(crate) leaves_node: bool,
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

    /// `node` is `None` for one that has none of the endpoints, and that no hint names.
    pub(crate) fn choose(
        self,
        all: &[(SocketAddr, &Endpoint)],
        is_local: bool,
        node: Option<&Node>,
    ) -> BTreeSet<SocketAddr> {
        let name = node.map(|node| node.name.as_str());
        if is_local {
            let own = usable(all, |it| name.is_some() && it.node.as_deref() == name);
            if !own.is_empty() || !self.leaves_node {
                return own;
            }
        }
        let zone = node.and_then(|node| node.label("topology.kubernetes.io/zone"));
        let by_node = hinted(all, name.filter(|_| self.follows_node_hints), |it| Some(&it.hints.as_ref()?.for_nodes));
        let by_zone =
            || hinted(all, zone.filter(|_| self.follows_zone_hints), |it| Some(&it.hints.as_ref()?.for_zones));
        by_node.or_else(by_zone).unwrap_or_else(|| usable(all, |_| true))
    }
}

/// The ready ones, or else those that are terminating and still serve.
fn usable(all: &[(SocketAddr, &Endpoint)], counts: impl Fn(&Endpoint) -> bool) -> BTreeSet<SocketAddr> {
    let those = |state: fn(&Endpoint) -> bool| -> BTreeSet<_> {
        all.iter().filter(|(_, it)| counts(it) && state(it)).map(|(address, _)| *address).collect()
    };
    Some(those(|it| it.ready)).filter(|it| !it.is_empty()).unwrap_or_else(|| those(|it| it.serving && it.terminating))
}

/// Hints count only if every ready endpoint has some, and one of them names `place`.
fn hinted(
    all: &[(SocketAddr, &Endpoint)],
    place: Option<&str>,
    hints: fn(&Endpoint) -> Option<&Vec<Named>>,
) -> Option<BTreeSet<SocketAddr>> {
    let (place, mut chosen) = (place?, BTreeSet::new());
    for (address, endpoint) in all.iter().filter(|(_, it)| it.ready) {
        if hints(endpoint).filter(|it| !it.is_empty())?.iter().any(|it| it.name == place) {
            chosen.insert(*address);
        }
    }
    (!chosen.is_empty()).then_some(chosen)
}
