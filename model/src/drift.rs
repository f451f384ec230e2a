//! The document of `/drift` and `check -o json`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
}

/// Something on the way to nodes' ports that can take a packet and is not read, such as a tc program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NotJudged {
    /// What it is, and where on a node.
    pub what: String,
    /// How many nodes have it.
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
