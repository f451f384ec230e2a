//! Proposes a baseline: for each group of nodes, the ports that are exposed on any of them now.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, object::Labels};
use portdrift_model::{Port, Protocol};
use serde::{Serialize, Serializer};

use super::{
    PortQuery,
    claims::{NodeClaims, PortClaim, Wanted},
    exposure::{Exposure, is_node_local},
    owner::Owner,
};
use crate::words::some_of;

const ROLE_PREFIX: &str = "node-role.kubernetes.io/";
const POOL_LABELS: &[&str] = &[
    "cloud.google.com/gke-nodepool",
    "doks.digitalocean.com/node-pool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
    "kubernetes.azure.com/agentpool",
];

/// It serialises as a baseline file.
#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct Proposal {
    pub baseline: Vec<ProposedGroup>,
    /// Their ports may be missing. A group with no other node is left out.
    #[serde(skip)]
    pub unread_nodes: Vec<String>,
}

/// Nodes that have the same role and pool labels.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub struct ProposedGroup {
    pub name: String,
    pub node_selector: Labels,
    /// Labels of other groups. Without this, a group would also take in every node that has more labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without_labels: Vec<String>,
    pub ports: Vec<ProposedPorts>,
    #[serde(skip)]
    pub nodes: Vec<String>,
}

/// Ports in a row that have the same holders.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct ProposedPorts {
    first: u16,
    last: Port,
    pub holders: String,
}

impl std::fmt::Display for ProposedPorts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.first == self.last.number {
            write!(f, "{}", self.last)
        } else {
            write!(f, "{}-{}", self.first, self.last)
        }
    }
}

impl Serialize for ProposedPorts {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

type Workloads = BTreeMap<(Protocol, u16), BTreeSet<String>>;

/// Groups the nodes of `query` by the labels `group_by`, or with none by their role and pool.
pub fn propose_baseline(cluster: &Cluster, query: &PortQuery, group_by: &[String], now: Timestamp) -> Proposal {
    let is_key = |key: &str| match group_by {
        [] => key.starts_with(ROLE_PREFIX) || POOL_LABELS.contains(&key),
        chosen => chosen.iter().any(|it| it == key),
    };
    let keys: BTreeSet<_> =
        cluster.nodes.values().flat_map(|node| node.labels.keys()).filter(|it| is_key(it)).collect();
    let (mut groups, mut unread_nodes) = (BTreeMap::<Labels, (Vec<String>, Workloads)>::new(), Vec::new());
    for node in query.nodes_of(cluster) {
        let of_node = NodeClaims::of(cluster, node, Wanted::ports(&|_| true), now);
        unread_nodes.extend((!of_node.is_read()).then(|| node.name.clone()));
        if of_node.view.is_err() {
            continue;
        }
        let selector = node.labels.iter().filter(|(key, _)| keys.contains(key)).collect();
        let (nodes, workloads) = groups.entry(selector).or_default();
        nodes.push(node.name.clone());
        for (port, claims) in of_node.by_port() {
            for owner in expected(&claims) {
                workloads.entry((port.protocol, port.number)).or_default().insert(owner.workload());
            }
        }
    }
    let baseline = groups.into_iter().map(|(node_selector, (nodes, workloads))| ProposedGroup {
        name: name(&node_selector, keys.is_empty()),
        without_labels: keys.iter().filter(|key| !node_selector.contains_key(key)).map(|&key| key.to_owned()).collect(),
        node_selector,
        ports: runs(workloads),
        nodes,
    });
    Proposal { baseline: baseline.collect(), unread_nodes }
}

/// A port that is declared and not served yet counts, as its pod may only be starting.
fn expected<'a>(claims: &[PortClaim<'a>]) -> impl Iterator<Item = Owner<'a>> {
    let is_served = claims.iter().any(|claim| claim.is_in_kernel());
    let counts = move |claim: &&PortClaim<'_>| match claim.exposure() {
        Some(exposure) => exposure < Exposure::MaybeClient,
        None => !is_served && claim.is_declared() && !claim.address().is_some_and(is_node_local),
    };
    claims.iter().filter(counts).map(|claim| claim.owner()).filter(|it| !matches!(it, Owner::Leaked | Owner::Leaving))
}

fn name(selector: &Labels, is_alone: bool) -> String {
    let words = selector.iter().map(|(key, value)| match key.strip_prefix(ROLE_PREFIX) {
        None if value.is_empty() => key,
        role => role.unwrap_or(value),
    });
    match words.collect::<Vec<_>>().join(", ") {
        name if !name.is_empty() => name,
        _ => if is_alone { "all nodes" } else { "other nodes" }.to_owned(),
    }
}

fn runs(workloads: Workloads) -> Vec<ProposedPorts> {
    let mut runs = Vec::<ProposedPorts>::new();
    for ((protocol, number), workloads) in workloads {
        let (port, holders) = (Port { number, protocol }, some_of(workloads));
        let before = Port { number: number.wrapping_sub(1), protocol };
        match runs.last_mut().filter(|run| run.last == before && run.holders == holders) {
            Some(run) => run.last = port,
            None => runs.push(ProposedPorts { first: number, last: port, holders }),
        }
    }
    runs
}
