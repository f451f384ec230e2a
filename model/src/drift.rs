//! The document of `/drift` and `check -o json`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Finding;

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
    /// One page of what could not be read.
    pub gaps: Vec<Gap>,
    /// How many gaps there are, on all pages.
    pub total_gaps: usize,
}

/// Something that could not be read, and so was not judged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// Null for the cluster as a whole.
    pub node: Option<String>,
    /// An agent's source, or `agent`, `report`, `api` or `scheduler`.
    pub source: String,
    /// The cause and the way out.
    pub reason: String,
}
