//! Adds up the policies of one end of a connection.

use portdrift_cluster::{Cluster, object::ObjectKind};
use portdrift_model::Port;

use super::{
    connection::{Connection, Direction, Party},
    matching::{Match, rule_matches},
    neighbours::Neighbours,
    remedy::allow,
};
use crate::{remedy::Remedy, words::some_of};

/// What the policies of one end say. A connection needs the consent of both ends.
#[derive(Clone, Debug)]
pub enum Ruling {
    /// No policy applies: none selects the pod in this direction, the end is no pod, or the pod calls itself.
    NotIsolated,
    /// A rule allows it.
    Allowed {
        /// The policies with such a rule, as `namespace/name`.
        by: Vec<String>,
    },
    /// The client is the pod's own node, which is always let in.
    OwnNode,
    /// The pod is isolated, and no rule allows it.
    Denied {
        /// The policies that select the pod in this direction, as `namespace/name`.
        isolated_by: Vec<String>,
        /// Creates a policy that allows this connection.
        remedy: Remedy,
    },
    /// With a full clause that says why.
    Unknown(String),
}

/// Answers any number of questions about one state of a cluster.
pub struct Judge<'a> {
    cluster: &'a Cluster,
    neighbours: Neighbours<'a>,
}

impl<'a> Judge<'a> {
    /// It does no work until it is asked.
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, neighbours: Neighbours::new(cluster) }
    }

    /// Asks the client's policies for `Egress`, and the server's for `Ingress`. `port` is the one at the server, after any
    /// translation by a Service.
    pub fn ruling(&self, direction: Direction, client: Party, server: Party, port: Port) -> Ruling {
        let cluster = self.cluster;
        let (own_end, peer) = match direction {
            Direction::Egress => (client, server),
            Direction::Ingress => (server, client),
        };
        let Some(subject) = own_end.networked_pod() else { return Ruling::NotIsolated };
        let connection = Connection { direction, subject, subject_address: own_end.address, peer, port };
        if connection.is_with_itself() {
            return Ruling::NotIsolated;
        }
        let is_from_own_node = direction == Direction::Ingress && connection.is_with_own_node();
        if let Some(reason) = why_not_read(cluster, subject.namespace()) {
            return if is_from_own_node { Ruling::OwnNode } else { Ruling::Unknown(reason) };
        }

        let (mut isolating, mut allowed_by, mut doubt) = (Vec::new(), Vec::new(), None);
        for (name, policy) in cluster.policies.in_namespace(subject.namespace()) {
            let Some(rules) = direction.rules(policy) else { continue };
            if !policy.pod_selector.matches(&subject.labels) {
                continue;
            }
            isolating.push((name, policy));
            match Match::any(rules.iter().map(|rule| rule_matches(cluster, rule, &connection))) {
                Match::Yes => allowed_by.push(name.to_owned()),
                Match::Maybe(why) => _ = doubt.get_or_insert(format!("the NetworkPolicy {name} {why}")),
                Match::No => {}
            }
        }

        if isolating.is_empty() {
            return Ruling::NotIsolated;
        }
        if is_from_own_node {
            return Ruling::OwnNode;
        }
        if !allowed_by.is_empty() {
            return Ruling::Allowed { by: allowed_by };
        }
        if let Some(doubt) = doubt {
            return Ruling::Unknown(doubt);
        }
        let unknown_peer = peer.address.filter(|_| peer.pod.is_none() && peer.node.is_none());
        if let Some((address, reason)) = unknown_peer.zip(cluster.missing(ObjectKind::Pod)) {
            return Ruling::Unknown(format!("a policy may allow the pod that has {address}, but {reason}"));
        }
        let isolated_by: Vec<_> = isolating.iter().map(|(name, _)| (*name).to_owned()).collect();
        // Kubernetes says both that a pod can always reach its node, and that only its rules allow egress.
        if connection.is_with_own_node() {
            return Ruling::Unknown(format!(
                "no egress rule of {} allows it, and network plugins differ on whether a pod may always reach its own node",
                some_of(isolated_by)
            ));
        }
        let selectors: Vec<_> = isolating.iter().map(|(_, policy)| &policy.pod_selector).collect();
        Ruling::Denied { isolated_by, remedy: allow(cluster, &self.neighbours, &connection, &selectors) }
    }
}

fn why_not_read(cluster: &Cluster, namespace: &str) -> Option<String> {
    if !cluster.has_api {
        return Some("NetworkPolicies were not read, because no cluster is configured".to_owned());
    }
    let reason = cluster.unread_in(ObjectKind::NetworkPolicy, namespace)?;
    Some(format!("NetworkPolicies were not read: {reason}"))
}
