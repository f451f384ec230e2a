//! A disagreement between views, with its proof and its fix.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::{MoreVictims, PodRef, Port, Protocol, Severity, Victim, VictimFilter, gap::Gap};

/// The most that `affects` lists in a document.
pub const MOST_VICTIMS: usize = 256;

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
    /// A node's route, neighbour entry or FDB entry for another node's pods is missing or wrong.
    RouteStale,
    /// A setting, link, route or rule of a node stops its pods' connections.
    PodNetworkBroken,
    /// A node's IPAM holds addresses for sandboxes that are gone.
    LeakedAddress,
    /// A Service's EndpointSlices differ from its pods.
    EndpointsStale,
    /// A node's conntrack table drops connections, or is nearly full.
    ConntrackFull,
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
    pub disagrees: bool,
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
    pub group: String,
    /// What is wrong.
    pub kind: Kind,
    /// How bad it is.
    pub severity: Severity,
    /// How sure portdrift is.
    pub confidence: Confidence,
    /// The node of its first victim.
    pub node: Option<String>,
    /// The port of its first victim.
    pub port: Option<PortRef>,
    /// The pod of its first victim.
    pub pod: Option<PodRef>,
    /// Each node, port, pod and Service that it hurts. Those that are ignored come last.
    pub affects: Arc<[Victim]>,
    /// The victims that `affects` has no room for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub more_affected: Option<Box<MoreVictims>>,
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
    /// The reason given by the rule or annotation that accepts its first victim, when every victim is accepted.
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

impl Finding {
    /// The victim that `node`, `port` and `pod` name.
    pub fn first_victim(&self) -> Victim {
        Victim {
            node: self.node.as_deref().map(Arc::from),
            port: self.port.as_ref().map(PortRef::port),
            address: self.port.as_ref().and_then(|port| port.address.parse().ok()),
            pod: self.pod.clone().map(Arc::new),
            ..Victim::new(self.severity)
        }
    }

    /// The victims that no rule or annotation accepts.
    pub fn open_victims(&self) -> impl Iterator<Item = &Victim> + Clone {
        self.affects.iter().filter(|victim| victim.ignored_because.is_none())
    }

    /// Whether `filter` picks one of its victims, ignored or not.
    pub fn concerns(&self, filter: &VictimFilter) -> bool {
        self.affects.iter().any(|victim| filter.matches(victim))
            || self.more_affected.as_ref().is_some_and(|more| filter.may_match(more))
    }

    /// Why it is ignored for whoever asks with `filter`: every victim that the filter picks is accepted.
    pub fn ignored_for(&self, filter: &VictimFilter) -> Option<&str> {
        if let Some(reason) = &self.ignored_because {
            return Some(reason);
        }
        let listed = self.affects.iter().filter(|victim| filter.matches(victim));
        let unlisted = self.more_affected.iter().filter(|more| filter.may_match(more));
        let mut reasons = listed.map(|it| &it.ignored_because).chain(unlisted.map(|it| &it.ignored_because));
        let first = reasons.next()?.as_deref()?;
        reasons.all(Option::is_some).then_some(first)
    }

    /// Cuts `affects` down to [`MOST_VICTIMS`]. The first victim stays, and then those that `filter` picks.
    pub fn shortened(mut self, filter: &VictimFilter) -> Self {
        if self.affects.len() <= MOST_VICTIMS {
            return self;
        }
        let mut victims: Vec<_> = self.affects.iter().collect();
        victims[1..].sort_by_key(|victim| !filter.matches(victim));
        let left_out = victims.drain(MOST_VICTIMS..).map(MoreVictims::of);
        let earlier = self.more_affected.take().map(|more| *more);
        self.more_affected = left_out.chain(earlier).reduce(MoreVictims::merge).map(Box::new);
        self.affects = victims.into_iter().cloned().collect();
        self
    }
}

impl PortRef {
    /// The port without its address.
    pub fn port(&self) -> Port {
        Port { number: self.number, protocol: self.protocol }
    }
}
