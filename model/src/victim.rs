//! Whom a finding hurts, and how a filter finds it by any of them.

use std::{collections::HashSet, fmt, net::IpAddr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Port, PortRange, PortSelector, Severity};

/// A pod's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
}

/// A Service's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct ServiceRef {
    pub namespace: String,
    pub name: String,
}

/// One port, pod or Service on one node that a finding hurts. A large cluster can have a million, so names are shared.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Victim {
    /// Missing when the harm is not tied to a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Arc<str>>,
    /// The port on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// The address that the port is served on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The pod that is hurt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Arc<PodRef>>,
    /// The Service that is hurt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Arc<ServiceRef>>,
    /// How badly it is hurt.
    pub severity: Severity,
    /// It causes the harm and does not suffer it. Filters find it, but it keeps no finding from being ignored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cause: bool,
    /// The reason given by the rule or annotation that accepts this victim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignored_because: Option<Arc<str>>,
}

/// A victim's node, port, pod and Service.
pub type VictimKey<'a> = (Option<&'a str>, Option<Port>, Option<&'a PodRef>, Option<&'a ServiceRef>);

/// The victims that `affects` has no room for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MoreVictims {
    /// How many they are.
    pub count: usize,
    /// Their node, if they all have the same one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Arc<str>>,
    /// Their namespace, if they all have the same one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// From the lowest of their ports to the highest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ports: Option<PortRange>,
    /// That of the worst.
    pub severity: Severity,
    /// The reason given by a rule that accepts them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignored_because: Option<Arc<str>>,
}

/// Picks victims. One victim must meet every condition, and an empty list allows all.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct VictimFilter {
    pub nodes: Vec<String>,
    pub namespaces: Vec<String>,
    pub ports: Vec<PortSelector>,
}

impl Victim {
    /// One that names nothing yet.
    pub fn new(severity: Severity) -> Self {
        Self {
            node: None,
            port: None,
            address: None,
            pod: None,
            service: None,
            severity,
            is_cause: false,
            ignored_because: None,
        }
    }

    /// What makes it this victim and no other.
    pub fn key(&self) -> VictimKey<'_> {
        (self.node.as_deref(), self.port, self.pod.as_deref(), self.service.as_deref())
    }

    /// The first mention of each.
    pub fn distinct<'a>(victims: impl IntoIterator<Item = &'a Self>) -> Arc<[Self]> {
        let mut seen = HashSet::new();
        victims.into_iter().filter(|victim| seen.insert(victim.key())).cloned().collect()
    }

    /// That of its pod or Service.
    pub fn namespace(&self) -> Option<&str> {
        let of_pod = self.pod.as_ref().map(|pod| pod.namespace.as_str());
        of_pod.or(self.service.as_ref().map(|service| service.namespace.as_str()))
    }
}

impl MoreVictims {
    /// Sums up one victim.
    pub fn of(victim: &Victim) -> Self {
        Self {
            count: 1,
            node: victim.node.clone(),
            namespace: victim.namespace().map(str::to_owned),
            ports: victim.port.map(|port| PortRange { first: port.number, last: port.number }),
            severity: victim.severity,
            ignored_because: victim.ignored_because.clone(),
        }
    }

    /// Keeps only what is true of both.
    pub fn merge(self, other: Self) -> Self {
        let ports = match (self.ports, other.ports) {
            (Some(a), Some(b)) => Some(PortRange { first: a.first.min(b.first), last: a.last.max(b.last) }),
            (a, b) => a.or(b),
        };
        Self {
            count: self.count + other.count,
            node: if self.node == other.node { self.node } else { None },
            namespace: if self.namespace == other.namespace { self.namespace } else { None },
            ports,
            severity: self.severity.max(other.severity),
            ignored_because: other.ignored_because.and(self.ignored_because),
        }
    }
}

impl VictimFilter {
    /// Whether `victim` is meant.
    pub fn matches(&self, victim: &Victim) -> bool {
        let has_port = |port| self.ports.iter().any(|wanted| wanted.matches(port));
        is_among(&self.nodes, victim.node.as_deref())
            && is_among(&self.namespaces, victim.namespace())
            && (self.ports.is_empty() || victim.port.is_some_and(has_port))
    }

    /// Whether one of them can be meant. A team is better shown a finding that is not theirs than kept from one that is.
    pub fn may_match(&self, more: &MoreVictims) -> bool {
        let overlaps = |ports: PortRange| {
            self.ports.iter().any(|wanted| wanted.range.first <= ports.last && ports.first <= wanted.range.last)
        };
        (more.node.is_none() || is_among(&self.nodes, more.node.as_deref()))
            && (more.namespace.is_none() || is_among(&self.namespaces, more.namespace.as_deref()))
            && (self.ports.is_empty() || more.ports.is_some_and(overlaps))
    }
}

fn is_among(wanted: &[String], value: Option<&str>) -> bool {
    wanted.is_empty() || wanted.iter().any(|it| Some(it.as_str()) == value)
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl fmt::Display for ServiceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Such as `shop/web, 8080/TCP on n1`.
impl fmt::Display for Victim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pod = self.pod.as_ref().map(ToString::to_string);
        let service = self.service.as_ref().map(|service| format!("Service {service}"));
        let port = self.port.map(|port| port.to_string());
        let what = [pod, service, port].into_iter().flatten().collect::<Vec<_>>().join(", ");
        match &self.node {
            Some(node) if what.is_empty() => write!(f, "{node}"),
            Some(node) => write!(f, "{what} on {node}"),
            None => write!(f, "{what}"),
        }
    }
}
