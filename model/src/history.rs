//! The documents of `/history`, `history -o json` and `diff -o json`.

use std::net::IpAddr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Finding, Port,
    ports::{Exposed, Holder},
};

/// Who held which port and when, and the findings that ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// Always `portdrift.dev/v1`.
    pub api_version: String,
    /// When it was asked for.
    #[serde(serialize_with = "crate::time::seconds")]
    pub generated_at: Timestamp,
    /// On the nodes that were asked for, what ended before this time was not recorded, or may have been dropped.
    #[serde(serialize_with = "crate::time::seconds")]
    pub recorded_since: Timestamp,
    /// The controller's last look that it holds. For the command, that is the last one that was saved.
    #[serde(serialize_with = "crate::time::seconds")]
    pub recorded_until: Timestamp,
    /// Nodes that had so many entries that their oldest were dropped. A query for other nodes reaches further back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trimmed_nodes: Vec<String>,
    /// How much is kept.
    pub limits: Limits,
    /// Nodes that were asked for, and of which nothing is recorded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_nodes: Vec<String>,
    /// Namespaces that were asked for, do not exist and have no entry. Only `/history` has this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_namespaces: Vec<String>,
    /// Nodes whose sockets and rules cannot be seen now.
    pub unread_nodes: Vec<String>,
    /// Nodes whose present holders are left out, as there were too many to save. `/history` has them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsaved_nodes: Vec<String>,
    /// One page of the times in which changes may have been missed. Those that last come first, then the latest.
    pub blind_times: Vec<BlindTime>,
    /// How many blind times match, on all pages.
    pub total_blind_times: usize,
    /// One page of holders, the latest change first.
    pub holders: Vec<HeldPort>,
    /// How many holders match, on all pages.
    pub total_holders: usize,
    /// One page of the findings that ended, latest first.
    pub findings: Vec<EndedFinding>,
    /// How many findings match, on all pages.
    pub total_findings: usize,
    /// The `offset` of the next page, when there is one.
    pub next: Option<usize>,
}

/// How much of what has ended is kept. The nodes with the most entries lose their oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub struct Limits {
    pub days: u16,
    pub holders: usize,
    pub findings: usize,
    pub blind_times: usize,
}

/// A time in which portdrift could not see all of a node, or of the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BlindTime {
    /// Null for the whole cluster.
    pub node: Option<String>,
    /// The last time at which portdrift is known to have seen.
    #[serde(serialize_with = "crate::time::seconds")]
    pub since: Timestamp,
    /// When it saw again. Null while it lasts.
    #[serde(serialize_with = "crate::time::optional_seconds")]
    pub until: Option<Timestamp>,
    /// Why it began.
    pub reason: String,
}

/// A finding that ended, and how exact its times are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndedFinding {
    /// As it was last listed.
    #[serde(flatten)]
    pub finding: Finding,
    /// Set if portdrift was blind before `since`. It may have begun at any time between the two.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "crate::time::optional_seconds")]
    pub last_absent: Option<Timestamp>,
    /// Set if portdrift was blind before `resolvedAt`. It may have ended at any time between the two.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "crate::time::optional_seconds")]
    pub last_seen: Option<Timestamp>,
}

/// A time in which one holder had one port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeldPort {
    /// The port.
    pub port: Port,
    /// Null for a NodePort, which is held on every node.
    pub node: Option<String>,
    /// Who held it.
    pub holder: Holder,
    /// Set for a pod whose name can be used again, such as a StatefulSet's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<Box<str>>,
    /// The addresses that it was bound to in that time.
    pub addresses: Vec<IpAddr>,
    /// A pod's or Service's spec names the port.
    pub declared: bool,
    /// When a pod that declares the port was bound to the node. For any other holder, when it was first seen.
    #[serde(serialize_with = "crate::time::seconds")]
    pub since: Timestamp,
    /// It was there when portdrift began to look, or to see again, so it may be older than `since`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held_before: bool,
    /// With `heldBefore`, the start of the blind time before `since`. It began at some time between the two.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "crate::time::optional_seconds")]
    pub last_absent: Option<Timestamp>,
    /// When it was seen to be gone. Null while it lasts.
    #[serde(serialize_with = "crate::time::optional_seconds")]
    pub until: Option<Timestamp>,
    /// Set if it went out of sight. It may have ended at any time after this.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "crate::time::optional_seconds")]
    pub last_seen: Option<Timestamp>,
}

/// What changed between two files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    /// Always `portdrift.dev/v1`.
    pub api_version: String,
    /// The time of the first file.
    #[serde(serialize_with = "crate::time::seconds")]
    pub before: Timestamp,
    /// The time of the second.
    #[serde(serialize_with = "crate::time::seconds")]
    pub after: Timestamp,
    /// Nodes that only the second file has.
    pub added_nodes: Vec<String>,
    /// Nodes that only the first file has.
    pub removed_nodes: Vec<String>,
    /// The ports whose holders differ, in order of number.
    pub holders: Vec<HolderChange>,
    /// The findings that differ, without the ignored ones.
    pub findings: FindingChanges,
    /// What one file or both do not show, and so was not compared.
    pub not_compared: Vec<String>,
}

/// The holders of one port on one node, before and after. Those that did not change are left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct HolderChange {
    pub port: Port,
    /// Null for a NodePort.
    pub node: Option<String>,
    pub before: Vec<BoundHolder>,
    pub after: Vec<BoundHolder>,
}

/// A holder, and where it is bound.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct BoundHolder {
    pub holder: Holder,
    pub addresses: Vec<IpAddr>,
    pub exposed: Exposed,
}

/// How the findings of two files differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FindingChanges {
    /// In the second file, and absent in the first.
    pub added: Vec<Finding>,
    /// In the first file, and absent in the second.
    pub resolved: Vec<Finding>,
    /// In both, with another severity. They are given as in the second.
    pub changed: Vec<Finding>,
    /// In the first file, and hidden by a gap in the second.
    pub not_seen_after: Vec<Finding>,
    /// In the second file, and hidden by a gap in the first.
    pub not_seen_before: Vec<Finding>,
}

impl Diff {
    /// Whether nothing is known to differ.
    pub fn is_empty(&self) -> bool {
        let FindingChanges { added, resolved, changed, .. } = &self.findings;
        [added, resolved, changed].iter().all(|findings| findings.is_empty())
            && self.holders.is_empty()
            && self.added_nodes.is_empty()
            && self.removed_nodes.is_empty()
    }
}
