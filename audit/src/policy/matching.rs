//! Whether one rule of a policy allows a connection.

use std::net::IpAddr;

use ipnet::IpNet;
use portdrift_cluster::{
    Cluster, Pod, PolicyRule,
    object::{IpBlock, LabelSelector, ObjectKind, PolicyPeer, PolicyPort, TargetPort},
};
use portdrift_model::Family;

use super::connection::Connection;

/// The API server gives each namespace this label, with its name.
pub(super) const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// In this order, the lesser of two matches is "both" and the greater is "either".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    No,
    /// With words that follow the policy's name and say why.
    Maybe(String),
    Yes,
}

impl Match {
    fn when(is_match: bool) -> Self {
        if is_match { Self::Yes } else { Self::No }
    }

    pub fn any(matches: impl IntoIterator<Item = Self>) -> Self {
        matches.into_iter().max().unwrap_or(Self::No)
    }

    /// For cases of which one is the real one.
    fn if_all_agree(cases: &[Self], doubt: impl FnOnce() -> String) -> Self {
        let agreed = [Self::Yes, Self::No].into_iter().find(|answer| cases.iter().all(|case| case == answer));
        agreed.unwrap_or_else(|| Self::Maybe(doubt()))
    }
}

pub(super) fn rule_matches(cluster: &Cluster, rule: &PolicyRule, connection: &Connection) -> Match {
    let ports = rule.ports.iter().map(|port| port_matches(port, connection));
    let port = if rule.ports.is_empty() { Match::Yes } else { Match::any(ports) };
    let peers = rule.peers.iter().map(|peer| peer_matches(cluster, peer, connection));
    let peer = if rule.peers.is_empty() { Match::Yes } else { Match::any(peers) };
    port.min(peer)
}

fn port_matches(allowed: &PolicyPort, connection: &Connection) -> Match {
    let port = connection.port;
    if allowed.protocol != port.protocol {
        return Match::No;
    }
    match &allowed.port {
        None => Match::Yes,
        Some(TargetPort::Number(first)) => {
            let last = allowed.end_port.unwrap_or(*first);
            Match::when((*first..=last).contains(&port.number))
        }
        Some(TargetPort::Name(name)) => {
            let Some(server) = connection.server_pod() else { return Match::No };
            let mut declared = server.requirements.container_ports.iter();
            let has_name = declared.any(|(own_port, own_name)| *own_port == port && own_name == name);
            Match::when(has_name).min(is_seen_as_pod(server))
        }
    }
}

fn peer_matches(cluster: &Cluster, peer: &PolicyPeer, connection: &Connection) -> Match {
    if let Some(block) = &peer.ip_block {
        return block_matches(block, connection).min(blocks_apply(cluster, connection));
    }
    let Some(pod) = connection.peer.pod else { return Match::No };
    let namespace = match (&peer.namespace_selector, &peer.pod_selector) {
        (Some(selector), _) => namespace_matches(cluster, selector, pod.namespace()),
        (None, Some(_)) => Match::when(pod.namespace() == connection.subject.namespace()),
        // The API server refuses an empty peer, so this one has only fields of a later release.
        (None, None) => Match::No,
    };
    let labels = Match::when(peer.pod_selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels)));
    namespace.min(labels).min(is_seen_as_pod(pod))
}

fn is_seen_as_pod(pod: &Pod) -> Match {
    if !pod.requirements.host_network {
        return Match::Yes;
    }
    Match::Maybe(format!(
        "allows {pod} as a pod, but it uses its node's network, and most network plugins see only the node"
    ))
}

fn namespace_matches(cluster: &Cluster, selector: &LabelSelector, namespace: &str) -> Match {
    let is_stale =
        cluster.unread.contains_key(&ObjectKind::Namespace) && cluster.missing(ObjectKind::Namespace).is_none();
    let labels = cluster.namespaces.get(namespace).filter(|_| !is_stale);
    let label_is = |key: &str, accepts: &dyn Fn(Option<&str>) -> bool| match labels {
        _ if key == NAMESPACE_NAME => Match::when(accepts(Some(namespace))),
        Some(labels) => Match::when(accepts(labels.get(key))),
        None => Match::Maybe(format!("selects namespaces by label, and the labels of {namespace} are not known")),
    };
    let exact = selector.match_labels.iter().map(|(key, wanted)| label_is(key, &|value| value == Some(wanted)));
    let expressions = selector.match_expressions.iter();
    let expressions = expressions.map(|wanted| label_is(&wanted.key, &|value| wanted.accepts(value)));
    exact.chain(expressions).min().unwrap_or(Match::Yes)
}

/// Kubernetes means an ipBlock for outside addresses. Most plugins match it against any address, and Cilium does not.
fn blocks_apply(cluster: &Cluster, connection: &Connection) -> Match {
    let is_inside = connection.peer.pod.is_some() || connection.peer.node.is_some();
    let has_cilium = cluster.other_policies.iter().any(|kind| kind.ends_with(".cilium.io"));
    if is_inside && has_cilium {
        return Match::Maybe("allows it by an ipBlock, which Cilium by default does not apply to pods or nodes".into());
    }
    Match::Yes
}

fn block_matches(block: &IpBlock, connection: &Connection) -> Match {
    let Some(ranges) = Ranges::of(block) else {
        return Match::Maybe(format!("has an ipBlock, {}, with a range that is not understood", block.cidr));
    };
    let addresses = connection.peer_addresses();
    if addresses.is_empty() {
        let doubt = || {
            let except = if block.except.is_empty() { "" } else { " with some exceptions" };
            format!("allows {}{except}, so the answer depends on the address", block.cidr)
        };
        let cases = connection.families().into_iter().map(|family| ranges.has_any_address(family, doubt));
        return Match::if_all_agree(&cases.collect::<Vec<_>>(), doubt);
    }
    let cases: Vec<_> = addresses.into_iter().map(|address| Match::when(ranges.contains(address))).collect();
    Match::if_all_agree(&cases, || format!("allows {}, so the answer depends on the address family", block.cidr))
}

struct Ranges {
    allowed: IpNet,
    except: Vec<IpNet>,
}

impl Ranges {
    fn of(block: &IpBlock) -> Option<Self> {
        let except = block.except.iter().map(|range| range.parse().ok()).collect::<Option<_>>()?;
        Some(Self { allowed: block.cidr.parse().ok()?, except })
    }

    fn contains(&self, address: IpAddr) -> bool {
        self.allowed.contains(&address) && !self.except.iter().any(|range| range.contains(&address))
    }

    /// For an address of which only the family is known.
    fn has_any_address(&self, family: Family, doubt: impl FnOnce() -> String) -> Match {
        if Family::of(self.allowed.addr()) != family {
            Match::No
        } else if self.allowed.prefix_len() == 0 && self.except.is_empty() {
            Match::Yes
        } else {
            Match::Maybe(doubt())
        }
    }
}
