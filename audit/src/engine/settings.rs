//! How the engine is driven.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use portdrift_cluster::WorkloadName;

use crate::{
    IgnoreRules,
    baseline::Baseline,
    rules::knowledge::{Knowledge, Mode},
    rules::scope::Scope,
};

/// What is audited.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Focus {
    #[default]
    Cluster,
    Node(String),
    /// The waiting pods of these workloads, and these nodes.
    Part {
        workloads: BTreeSet<WorkloadName>,
        nodes: BTreeSet<String>,
    },
}

impl Focus {
    pub(super) fn includes(&self, scope: &Scope) -> bool {
        match (self, scope) {
            (Self::Cluster, _) => true,
            (Self::Node(wanted), Scope::Node(node)) => wanted == node,
            (Self::Part { workloads, .. }, Scope::Workload(workload)) => workloads.contains(workload),
            (Self::Part { nodes, .. }, Scope::Node(node)) => nodes.contains(node),
            (Self::Node(_) | Self::Part { .. }, _) => false,
        }
    }
}

/// What does not change while an engine runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Who drives it.
    pub mode: Mode,
    /// How long a mismatch must last before it is confirmed.
    pub grace: SignedDuration,
    /// What is audited.
    pub focus: Focus,
    /// Accepted drift.
    pub ignore: IgnoreRules,
    /// The ports that are expected.
    pub baseline: Option<Baseline>,
    /// Scans can be asked for. Without them, findings are only suspected.
    pub can_scan: bool,
    /// Some replica probes the scheduler, so an accusation waits a little for the result.
    pub has_probes: bool,
}

impl Settings {
    pub(super) fn proxy_lag(&self) -> SignedDuration {
        self.grace.max(Knowledge::LEAST_PROXY_LAG)
    }

    /// For the whole cluster, with no ignore rule and no probe.
    pub fn new(mode: Mode, grace: SignedDuration) -> Self {
        let (focus, ignore, baseline) = Default::default();
        Self { mode, grace, focus, ignore, baseline, can_scan: mode != Mode::File, has_probes: false }
    }
}
