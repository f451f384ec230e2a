//! A connection, as the policies of one of its ends see it.

use std::net::IpAddr;

use portdrift_cluster::{Pod, Policy, PolicyRule};
use portdrift_model::{Family, Port};

/// One end of a connection: a pod, a node or hostNetwork pod, or an address outside the cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct Party<'a> {
    /// The pod, also if it uses its node's network.
    pub pod: Option<&'a Pod>,
    /// The node that it is, or that it runs on.
    pub node: Option<&'a str>,
    /// Its address in this connection. With no pod and no node, `None` is any client outside the cluster.
    pub address: Option<IpAddr>,
}

impl<'a> Party<'a> {
    /// The pod, if it has a network of its own. Policies apply only to such pods.
    pub(super) fn networked_pod(&self) -> Option<&'a Pod> {
        self.pod.filter(|pod| !pod.requirements.host_network)
    }

    /// The node whose own network it uses.
    pub(super) fn host(&self) -> Option<&'a str> {
        if self.networked_pod().is_some() {
            return None;
        }
        self.node.or_else(|| self.pod?.node.as_deref())
    }
}

/// Whose policies are asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    /// The client's.
    Egress,
    /// The server's.
    Ingress,
}

impl Direction {
    /// `None` if `policy` does not isolate its pods in this direction.
    pub(super) fn rules(self, policy: &Policy) -> Option<&[PolicyRule]> {
        match self {
            Self::Egress => policy.egress.as_deref(),
            Self::Ingress => policy.ingress.as_deref(),
        }
    }
}

pub(super) struct Connection<'a> {
    pub direction: Direction,
    /// The pod whose policies are asked.
    pub subject: &'a Pod,
    pub subject_address: Option<IpAddr>,
    /// The other end.
    pub peer: Party<'a>,
    /// At the server.
    pub port: Port,
}

impl<'a> Connection<'a> {
    pub fn server_pod(&self) -> Option<&'a Pod> {
        match self.direction {
            Direction::Egress => self.peer.pod,
            Direction::Ingress => Some(self.subject),
        }
    }

    pub fn is_with_own_node(&self) -> bool {
        self.peer.host().is_some() && self.peer.host() == self.subject.node.as_deref()
    }

    pub fn is_with_itself(&self) -> bool {
        self.peer.pod.is_some_and(|pod| pod.is_named(self.subject.namespace(), &self.subject.name))
    }

    /// The families that it may use.
    pub fn families(&self) -> Vec<Family> {
        if let Some(address) = self.peer.address.or(self.subject_address) {
            return vec![Family::of(address)];
        }
        if self.subject.addresses.is_empty() {
            return vec![Family::IPv4, Family::IPv6];
        }
        self.subject.addresses.iter().copied().map(Family::of).collect()
    }

    /// The addresses that the peer may have. Empty if they are not known.
    pub fn peer_addresses(&self) -> Vec<IpAddr> {
        if let Some(address) = self.peer.address {
            return vec![address];
        }
        let families = self.families();
        let of_pod = self.peer.pod.iter().flat_map(|pod| &pod.addresses).copied();
        of_pod.filter(|&address| families.contains(&Family::of(address))).collect()
    }
}
