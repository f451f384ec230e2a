//! What to ask the scheduler's cache with pods that can never bind, and how to read its answers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Pod, WorkloadName, object::Quantity};
use portdrift_model::{Port, why::Filter};
use portdrift_scheduling::{Cause, Message, Placer};
use serde::{Deserialize, Serialize};

/// Marks a probe pod.
pub const PROBE_LABEL: &str = "portdrift.dev/probe";

/// A resource that no node has. Every probe asks for it.
pub const UNOBTAINABLE: &str = "portdrift.dev/unobtainable";

/// The last result for each workload.
pub type Probes = BTreeMap<WorkloadName, ProbeResult>;

/// Where the API server says that a pod's requirements are met, and so where the scheduler should agree.
#[derive(Clone, Debug)]
pub struct ProbePlan {
    /// The workload that the result is for.
    pub workload: WorkloadName,
    /// The pod's host ports, each with its `hostIP`.
    pub ports: Vec<(Port, String)>,
    /// The nodes on which they are free, those that the pod fits first.
    pub with_free_ports: Vec<String>,
    /// The pod's requests, as quantities.
    pub requests: BTreeMap<String, String>,
    /// The nodes that have them free, those that the pod fits first.
    pub with_free_resources: Vec<String>,
    /// Every node.
    pub nodes: Vec<String>,
    /// Nodes that were seen to go.
    pub removed_nodes: Vec<String>,
}

/// Something that the scheduler's cache and the API server disagree on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Ghost {
    /// The cache holds a port that no pod has.
    Port { node: String, port: Port },
    /// The cache holds a pod that takes up resources.
    Pod { node: String },
    /// The cache holds nodes that are gone. `names` are those that could be identified.
    Nodes { count: usize, names: Vec<String> },
    /// The cache lacks a node.
    MissingNode { node: String },
}

/// What a round of probes found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeResult {
    /// When the round began.
    pub at: Timestamp,
    /// How many pods it took.
    pub probes: usize,
    /// Empty when the cache is right.
    pub ghosts: Vec<Ghost>,
}

/// The scheduler's refusal of a probe, as counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeAnswer {
    /// All nodes in its cache.
    pub total: usize,
    /// The probed nodes that it holds one of the ports on.
    pub ports_held: usize,
    /// The probed nodes that got as far as the resources filter.
    pub reached: usize,
    /// Shortages of real resources, summed over the probed nodes.
    pub shortages: usize,
    /// The probed nodes that a plugin of the cluster's own refused first.
    pub unmodelled: usize,
}

impl ProbeAnswer {
    /// `None` for a message that does not count nodes.
    pub fn parse(message: &str) -> Option<Self> {
        let message = Message::parse(message)?;
        let reached = message.count(&Cause::Insufficient(UNOBTAINABLE.to_owned()));
        let shortages = message.count_where(|cause| matches!(cause, Cause::Insufficient(_))) - reached;
        Some(Self {
            total: message.total,
            ports_held: message.count(&Cause::Ports),
            reached,
            shortages,
            unmodelled: message.unmodelled(),
        })
    }
}

impl ProbePlan {
    /// For a pod of the cluster or of a manifest.
    pub fn of(cluster: &Cluster, pod: &Pod) -> Self {
        let mut fits = Placer::new(cluster, pod).all_nodes();
        // A probe is of ordinary priority, so any nominated pod may count against it. A bound pod counts too.
        let taken: Vec<_> = cluster.pods.unbound().filter_map(Pod::nominated).chain(pod.node.as_deref()).collect();
        fits.retain(|fit| !taken.contains(&fit.node.name.as_str()));
        fits.sort_by_key(|fit| !fit.fits());
        let passing = |filter| fits.iter().filter(|fit| !fit.fails(filter)).map(|fit| fit.node.name.clone()).collect();
        let ports = pod
            .requirements
            .ports
            .iter()
            .filter(|declared| !declared.of_sidecar || cluster.version().counts_sidecar_ports());
        Self {
            workload: (*pod.workload).clone(),
            ports: ports.map(|declared| (declared.port, declared.host_ip.clone())).collect(),
            with_free_ports: passing(Filter::NodePorts),
            requests: pod
                .requirements
                .requests
                .iter()
                .map(|(name, amount)| (name.clone(), Quantity::text(name, *amount)))
                .collect(),
            with_free_resources: passing(Filter::NodeResourcesFit),
            nodes: cluster.nodes.keys().cloned().collect(),
            removed_nodes: cluster.removed_nodes.clone(),
        }
    }
}

impl Ghost {
    /// The node that exists and is misjudged.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Port { node, .. } | Self::Pod { node } | Self::MissingNode { node } => Some(node),
            Self::Nodes { .. } => None,
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Port { node, port } => format!("its cache holds {port} on {node}, where no pod has it"),
            Self::Pod { node } => format!("its cache holds a pod on {node} that does not exist"),
            Self::Nodes { names, .. } if !names.is_empty() => {
                format!("its cache holds the deleted node {}", names.join(", "))
            }
            Self::Nodes { count, .. } => {
                format!("its cache holds {} that the API server lacks", crate::words::count(*count, "node"))
            }
            Self::MissingNode { node } => format!("its cache lacks the node {node}"),
        }
    }
}
