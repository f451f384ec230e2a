//! The documents of `/why`, `/why/{namespace}/{pod}` and `why -o json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::PodRef;

/// Where a pod fits, and whether the scheduler agrees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Why {
    /// Always `portdrift.dev/v1`.
    pub api_version: String,
    /// The pod.
    pub pod: PodRef,
    /// The conclusion, for programs.
    pub verdict: Verdict,
    /// The conclusion, for people.
    pub conclusion: String,
    /// What to change, or the evidence against the scheduler.
    pub advice: Vec<String>,
    /// The findings that concern the pod. For a manifest, those that applying it would cause.
    pub findings: Vec<crate::Finding>,
    /// The kubelet's reasons why a bound pod does not run.
    pub kubelet: Vec<String>,
    /// The pod's recent warning Events that the conclusion does not quote, newest first.
    #[serde(default)]
    pub events: Vec<String>,
    /// The scheduler's last refusal.
    pub scheduler_message: Option<String>,
    /// Scheduling gates. They hold the pod back, and do not change `fits`.
    pub gates: Vec<String>,
    /// What could refuse the pod and is not modelled.
    pub not_checked: Vec<String>,
    /// What probe pods found in the scheduler's cache.
    pub probe: Vec<String>,
    /// The nodes, gathered by their reasons, largest group first.
    pub groups: Vec<Group>,
    /// Each node's verdict.
    pub nodes: Vec<NodeVerdict>,
}

/// The conclusion about a pod.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    /// No node fits, as the scheduler says.
    SchedulerRight,
    /// The scheduler refuses what the cluster allows.
    SchedulerWrong,
    /// The scheduler's lease has expired, so nothing places the pod.
    SchedulerDown,
    /// The scheduler's last attempt ended with an error, such as a failed bind.
    SchedulerError,
    /// The refusal does not match the cluster, and may only be old.
    MessageOld,
    /// The refusal rests on something that is not modelled.
    NotChecked,
    /// Not tried yet, and some node fits.
    Fits,
    /// Not tried yet, and no node fits.
    FitsNowhere,
    /// Held back by scheduling gates.
    Gated,
    /// Already on a node.
    Bound,
}

/// A scheduler plugin that can refuse a node, in the order in which they run.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub enum Filter {
    NodeUnschedulable,
    NodeName,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    VolumeBinding,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
}

/// Whether a pod fits on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeVerdict {
    /// The node.
    pub node: String,
    /// No modelled filter refuses it.
    pub fits: bool,
    /// Every reason, in the scheduler's order.
    pub reasons: Vec<Reason>,
    /// What the node's kernel holds on the pod's host ports.
    pub kernel: Vec<String>,
}

/// One reason for which a node is refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reason {
    /// The plugin.
    pub filter: Filter,
    /// The scheduler's own words for it.
    pub message: String,
    /// The cause on this node.
    pub detail: String,
}

/// Nodes that are refused for the same reasons.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// How many nodes.
    pub count: usize,
    /// The first few of them.
    pub nodes: Vec<String>,
    /// The reasons on the first node. Empty where the pod fits.
    pub reasons: Vec<Reason>,
}

/// The pods that wait, by cause: the document of `/why`, and of `why` for more than one pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitingPods {
    /// Always `portdrift.dev/v1`.
    pub api_version: String,
    /// Namespaces that were asked for and do not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_namespaces: Vec<String>,
    /// How many pods were asked about. Pods that have ended or are terminating count only if they are rejected or stuck.
    pub matched: usize,
    /// How many of them wait: for a node, or on their node to become ready.
    pub waiting: usize,
    /// Why pods may be missing from this answer.
    pub not_checked: Vec<String>,
    /// A wrong scheduler first, then the pods without a node, then the largest.
    pub causes: Vec<WaitingCause>,
    /// The workloads that have fewer pods than they should, or that were named and have none.
    #[serde(default)]
    pub shortfalls: Vec<Shortfall>,
}

/// A workload that lacks pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shortfall {
    /// Such as `Deployment shop/web`.
    pub workload: String,
    /// How many pods it should have.
    pub wanted: u64,
    /// How many it has, in any state.
    pub existing: u64,
    /// The cause, for people.
    pub conclusion: String,
    /// What to change.
    pub advice: Vec<String>,
}

/// Pods that wait for the same reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitingCause {
    /// What they have in common, such as `host port 9000/TCP is taken`.
    pub cause: String,
    /// The verdict on each of them.
    pub verdict: Verdict,
    /// How many pods.
    pub count: usize,
    /// Up to 100 of them, longest waiting first.
    pub pods: Vec<PodRef>,
    /// Up to 100 of their workloads, such as `Deployment shop/web`.
    pub workloads: Vec<String>,
    /// The answer for the first pod, with `nodes` left empty. Missing where the pods were too many to judge.
    pub example: Option<Why>,
}
