//! The document of `/drift` and `check -o json`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::Finding;
pub use crate::gap::Gap;

/// What is wrong, and what could not be seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drift {
    /// Always `portdrift.dev/v1`.
    pub api_version: String,
    /// When the audit ran.
    #[serde(serialize_with = "crate::time::seconds")]
    pub generated_at: Timestamp,
    /// What the audit could see.
    pub coverage: Coverage,
    /// One page of findings, worst first.
    pub findings: Vec<Finding>,
    /// How many findings match, on all pages.
    pub total: usize,
    /// The `offset` of the next page, when there is one.
    pub next: Option<usize>,
    /// How many matching findings are accepted by an ignore rule or annotation.
    pub ignored: usize,
    /// How many of the `total` cannot be seen now.
    pub not_seen: usize,
    /// How many matching mismatches above `info` have not lasted long enough, or are not confirmed yet.
    pub unconfirmed: usize,
    /// The worst of those mismatches, up to 20. They may still turn out to be normal work.
    #[serde(default)]
    pub unconfirmed_findings: Vec<Finding>,
    /// The groups of this page's findings that count more than one finding, pod or node.
    pub groups: Vec<FindingGroup>,
    /// Nodes that were asked for and do not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_nodes: Vec<String>,
    /// Namespaces that were asked for and do not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_namespaces: Vec<String>,
    /// Findings that ended recently, latest first.
    pub resolved: Vec<Finding>,
}

/// How much of the cluster was seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    /// Nodes in the cluster.
    pub nodes: usize,
    /// Nodes with a usable report.
    pub audited: usize,
    /// Those of them that have no gap.
    pub read_in_full: usize,
    /// One page of what could not be read.
    pub gaps: Vec<Gap>,
    /// How many gaps there are, on all pages.
    pub total_gaps: usize,
    /// What portdrift does not judge at all, the most widespread first. It is no gap, and does not alert.
    #[serde(default)]
    pub not_judged: Vec<NotJudged>,
    /// What was read and compared, besides the nodes' ports.
    #[serde(default)]
    pub checked: Vec<CheckedTopic>,
    /// The nodes whose `Ready` condition is not `True`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_ready_nodes: Vec<String>,
}

/// A part of a node or of the cluster that the rules judge.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub enum Topic {
    #[strum(to_string = "kube-proxy's rules")]
    ServiceRules,
    #[strum(to_string = "routes between nodes")]
    Routes,
    #[strum(to_string = "pods' typical connections")]
    PodConnections,
    #[strum(to_string = "address leases")]
    AddressLeases,
    #[strum(to_string = "conntrack tables")]
    ConntrackTable,
    #[strum(to_string = "EndpointSlices")]
    EndpointSlices,
}

/// A topic whose inputs were all read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckedTopic {
    /// What was checked.
    pub what: Topic,
    /// On how many nodes. It is 0 for a topic of the cluster as a whole.
    pub nodes: usize,
}

/// Something that the cluster has and that portdrift does not read, such as a tc program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NotJudged {
    /// What it is, and where on a node.
    pub what: String,
    /// How many nodes have it. It is 0 for something of the cluster as a whole.
    pub nodes: usize,
}

/// One cause that has more than one finding, pod or node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FindingGroup {
    /// The `group` of its findings.
    pub id: String,
    /// The cause and how far it reaches, in one line.
    pub summary: String,
    /// How many of the matching findings it has, on all pages.
    pub findings: usize,
    /// How many pods they affect.
    pub pods: usize,
    /// How many nodes they are on.
    pub nodes: usize,
    /// The remedies of its first findings, as one script.
    pub remedy: String,
}
