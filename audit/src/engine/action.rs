//! What the engine asks its caller to do, and what it is told in return.

use std::collections::BTreeSet;

use ipnet::IpNet;
use portdrift_cluster::{Query, WorkloadName, object::ObjectKind};
use portdrift_model::{Port, ProxyRequest};

use crate::{
    scheduler::probe::{ProbePlan, ProbeResult},
    scheduler::sweep::{SweepPlan, SweepResult},
};

/// Work for the engine's caller. Each action gets exactly one [`Answer`].
#[derive(Clone, Debug)]
pub enum Action {
    /// Ask a node for a fresh scan that covers these ports in full.
    #[allow(missing_docs)]
    Scan { node: String, ports: BTreeSet<Port>, proxy: ProxyRequest, ranges: Vec<IpNet> },
    /// Read these objects from the API server into the cache.
    Reread(Query),
    /// Read the scheduler's cache.
    Probe(Box<ProbePlan>),
    /// Search it for ports that no pod holds.
    Sweep(SweepPlan),
}

/// What an action is about. Requests with the same task are merged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Task {
    Scan(String),
    Reread(Query),
    Probe(WorkloadName),
    Sweep,
}

/// How an action went.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Answer {
    pub task: Task,
    pub reply: Reply,
}

/// The result of one action.
#[derive(Clone, Debug)]
pub enum Reply {
    /// The cache has the result.
    Done,
    /// The scan was asked for. Its result is the report of this UID that has answered this generation. Order comes
    /// from that, and never from two machines' clocks.
    #[allow(missing_docs)]
    Requested { uid: String, generation: i64 },
    /// What the probes found.
    Probed(ProbeResult),
    /// What one round of a sweep found.
    Swept(SweepResult),
    /// The cause and the fix.
    Failed(String),
}

impl Task {
    /// One list that does the work of every task that `reads_waiting_pod`.
    pub(super) const READ_WAITING_PODS: Self = Self::Reread(Query::UnboundPods);

    pub(super) fn reads_waiting_pod(&self) -> bool {
        matches!(self, Self::Reread(Query::Object { kind: ObjectKind::Pod, .. }))
    }

    pub(super) fn makes_probes(&self) -> bool {
        matches!(self, Self::Probe(_) | Self::Sweep)
    }
}

impl Action {
    /// What its answer must name.
    pub fn task(&self) -> Task {
        match self {
            Self::Scan { node, .. } => Task::Scan(node.clone()),
            Self::Reread(query) => Task::Reread(query.clone()),
            Self::Sweep(_) => Task::Sweep,
            Self::Probe(plan) => Task::Probe(plan.workload.clone()),
        }
    }
}
