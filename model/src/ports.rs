//! The document of `/ports` and `ports -o json`.

use std::{net::IpAddr, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

pub use crate::PortSelector;
use crate::{Kind, Port, Severity, View};

/// Who holds which host port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Ports")]
pub struct PortListing {
    /// Always `portdrift.dev/v1`.
    pub api_version: String,
    /// When the cluster was read.
    #[serde(serialize_with = "crate::time::seconds")]
    pub generated_at: Timestamp,
    /// Nodes whose sockets, rules or sandboxes could not be read in full.
    pub unread_nodes: Vec<String>,
    /// Nodes that were asked for and do not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_nodes: Vec<String>,
    /// Namespaces that were asked for and do not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_namespaces: Vec<String>,
    /// What could not be read of the cluster as a whole, so that holders may be missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_checked: Vec<String>,
    /// How many ports match, on all pages.
    pub total: usize,
    /// The `offset` of the next page, when there is one.
    pub next: Option<usize>,
    /// The controller's findings above `info` on this page's ports. The command audits nothing, and has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<PortFinding>,
    /// In order of number.
    pub ports: Vec<PortUse>,
}

/// The findings of one kind and severity on one port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct PortFinding {
    pub port: Port,
    pub kind: Kind,
    pub severity: Severity,
    /// Empty for a finding that is on no node.
    pub nodes: Vec<String>,
}

/// One port across the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortUse {
    /// The port.
    pub port: Port,
    /// Its holders. Nodes on which every view says the same share an entry.
    pub holders: Vec<Holding>,
    /// Nodes that were read and on which no view has a holder. Listed only when one port is asked for.
    pub free_on: Option<Vec<String>>,
}

/// What each view says of a port on some nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Holding {
    /// The workload, Service or host process that holds it. Several are joined by ` + `.
    pub workload: String,
    /// Pods and Services that declare it.
    pub api: Vec<String>,
    /// What the scheduler counts, or is suspected of counting.
    pub scheduler: Vec<String>,
    /// Sandboxes that were started with it.
    pub runtime: Vec<String>,
    /// Sockets and rules.
    pub kernel: Vec<String>,
    /// The nodes.
    pub nodes: Vec<Arc<str>>,
    /// Whether clients from outside get through to a socket. Missing where the node was not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reachable: Option<Reachable>,
    /// What is in their way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// The pods, Services and processes themselves, on all these nodes.
    #[serde(default, rename = "heldBy")]
    pub held_by: Vec<Arc<str>>,
    /// The addresses that it is bound to, on all these nodes. `0.0.0.0` and `::` are every address.
    pub addresses: Vec<IpAddr>,
    /// The processes that hold its sockets. Listed only when one port is asked for, for an entry with one node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pids: Vec<u32>,
    /// Whether the node lets traffic from outside in on it.
    pub exposed: Exposed,
    /// The views that were not read in full. An empty list of theirs proves nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<View>,
}

/// One holder of a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    /// What it is.
    pub kind: HolderKind,
    /// `namespace/name` of a pod or Service, or such as `sshd (ssh.service)`.
    pub name: String,
    /// Such as `Deployment shop/web` or `host: sshd`.
    pub workload: String,
}

/// What a holder is.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum HolderKind {
    /// A pod, or a sandbox whose pod the API server does not know.
    Pod,
    /// A NodePort, or an external IP that is the node's.
    Service,
    /// A process of no pod.
    Process,
    /// A NAT rule that Kubernetes did not ask for.
    Rule,
    /// A hostPort rule whose pod is gone.
    LeakedRule,
    /// It could not be identified, as with the kernel's own sockets.
    #[serde(other)]
    Unknown,
}

impl Holder {
    /// That of a pod or Service.
    pub fn namespace(&self) -> Option<&str> {
        let is_object = matches!(self.kind, HolderKind::Pod | HolderKind::Service);
        self.name.split_once('/').filter(|_| is_object).map(|(namespace, _)| namespace)
    }
}

/// Whether clients from outside get through to a port. The best is first.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum Reachable {
    Yes,
    /// Some do, as behind an allow-list or a rate limit.
    Some,
    Unknown,
    No,
}

/// Whether a node lets traffic from outside in on a port. The most open is first.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Exposed {
    /// A listener or a rule takes it, and the node's firewall lets at least some clients through.
    Yes,
    /// The node or its firewall was not read, or the socket may be a client's.
    #[default]
    Unknown,
    /// It is served only on the node itself, is closed by the firewall, or is only declared.
    No,
}
