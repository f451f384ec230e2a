//! A disagreement between views, with its proof and its fix.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::{Port, Protocol, gap::Gap};

/// What is wrong. Each kind has a section in the runbook.
#[derive(
    Clone,
    Copy,
    Debug,
    Display,
    EnumString,
    VariantArray,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub enum Kind {
    /// The scheduler refuses a pod because of a host port that is free.
    SchedulerStalePorts,
    /// The scheduler's refusal implies a pod or node that does not exist, or misses one.
    SchedulerStaleCache,
    /// A hostPort rule outlived its pod.
    LeakedMapping,
    /// A running pod's hostPort has no rule that traffic reaches.
    MissingMapping,
    /// Someone else's socket blocks a hostNetwork pod's port.
    PortSquatted,
    /// A hostPort, NodePort or external IP takes a host listener's traffic.
    ListenerShadowed,
    /// A pod holds a port on a node, and so does another pod, a Service or a container.
    PortClaimedTwice,
    /// The runtime runs a pod that the API server does not know.
    OrphanSandbox,
    /// A tracked UDP flow still bypasses the port's present owner.
    StaleUdpFlow,
    /// A rollout waits for a port that only its own old pod can free.
    RolloutDeadlock,
    /// A pod is Pending because the port really is taken.
    PortsExhausted,
    /// The kubelet recently refused a bound pod because of its host ports.
    KubeletRejectedPod,
    /// A node annotation or address contradicts the machine.
    NodeAnnotationStale,
    /// A node has no ready agent, or one that does not answer.
    AgentSilent,
    /// The node answers scans, but its kubelet's lease has expired.
    KubeletSilent,
    /// A hostNetwork pod listens on a port that the scheduler does not know of.
    UndeclaredPort,
    /// A declared port lies unreserved in the node's ephemeral range.
    EphemeralOverlap,
    /// A firewall rule, a route or a setting stops every outside client of a port.
    PortBlocked,
    /// The way to a port is open, and ends at no socket that takes connections.
    NothingListening,
    /// A hostPort rule takes traffic that is for a Service's address, or only passes through.
    TrafficCaptured,
    /// A node's Service rules differ from the Services and endpoints in the API.
    ProxyStale,
    /// A live kubelet has not acted on the API.
    KubeletStale,
    /// A static pod holds a host port and has no mirror pod, so the scheduler thinks the port free.
    MirrorPodMissing,
    /// A port is exposed that the baseline does not list.
    UnexpectedListener,
}

/// How bad it is. `info` never alerts and never changes an exit status.
#[derive(
    Clone,
    Copy,
    Debug,
    Display,
    EnumString,
    VariantArray,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

/// How sure portdrift is.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Confidence {
    /// Inferred, or seen once.
    Suspected,
    /// Observed twice, or by a probe.
    Confirmed,
}

/// One of the four places that describe a host port.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum View {
    Api,
    Scheduler,
    Runtime,
    Kernel,
}

/// What one view holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct Evidence {
    pub view: View,
    pub detail: String,
    /// This is the view that differs from the others.
    #[serde(default)]
    pub disagrees: bool,
}

/// A pod's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
}

/// A port on an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct PortRef {
    pub number: u16,
    pub protocol: Protocol,
    pub address: String,
}

/// One case of drift.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// Stable across restarts and replicas.
    pub id: String,
    /// The same for all findings that one fault causes. A finding that stands alone has its own `id` here.
    #[serde(default)]
    pub group: String,
    /// What is wrong.
    pub kind: Kind,
    /// How bad it is.
    pub severity: Severity,
    /// How sure portdrift is.
    pub confidence: Confidence,
    /// Where it is.
    pub node: Option<String>,
    /// The port concerned.
    pub port: Option<PortRef>,
    /// The affected pod.
    pub pod: Option<PodRef>,
    /// The name of the process concerned.
    pub process: Option<String>,
    /// When it was first seen.
    #[serde(serialize_with = "crate::time::seconds")]
    pub since: Timestamp,
    /// What is broken and who is affected, in one line.
    pub summary: String,
    /// What each view holds.
    pub evidence: Vec<Evidence>,
    /// Shell commands that fix it. Lines of advice start with `#`.
    pub remedy: String,
    /// The reason given by the rule or annotation that accepts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignored_because: Option<String>,
    /// When it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "crate::time::optional_seconds")]
    pub resolved_at: Option<Timestamp>,
    /// Why it ended, when that was not a repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_because: Option<String>,
    /// Set while it cannot be seen. The other fields then hold what was seen last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_seen: Option<NotSeen>,
}

/// Why a finding can be neither seen nor called resolved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NotSeen {
    /// When it went out of sight.
    #[serde(serialize_with = "crate::time::seconds")]
    pub since: Timestamp,
    /// What hides it. This gap is in `coverage.gaps` too.
    pub gap: Gap,
}

impl PortRef {
    /// The port without its address.
    pub fn port(&self) -> Port {
        Port { number: self.number, protocol: self.protocol }
    }
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
