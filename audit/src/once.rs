//! A single audit of a whole cluster, for those who do not watch it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{Finding, Port, drift::Gap};

use crate::{Cluster, Scope, Suspicion, audit};

/// Every scope's outcome, put together.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// By id.
    pub suspicions: BTreeMap<String, Suspicion>,
    /// What could not be judged.
    pub gaps: BTreeSet<Gap>,
    /// How many nodes were looked at.
    pub nodes: usize,
    /// How many nodes have a usable report.
    pub audited: usize,
    /// By node, the ports that a scan request must list.
    pub ports_in_question: BTreeMap<String, BTreeSet<Port>>,
    /// The nodes whose rules need a new scan to go on.
    pub wanted_scans: BTreeSet<String>,
}

impl Survey {
    /// Audits every scope of `cluster`.
    pub fn of(cluster: &Cluster, now: Timestamp) -> Self {
        Self::of_scopes(cluster, cluster.node_scopes().chain(cluster.workload_scopes()), now)
    }

    /// Audits one node of `cluster`.
    pub fn of_node(cluster: &Cluster, node: &str, now: Timestamp) -> Self {
        Self::of_scopes(cluster, [Scope::Node(node.to_owned())], now)
    }

    fn of_scopes(cluster: &Cluster, scopes: impl IntoIterator<Item = Scope>, now: Timestamp) -> Self {
        let mut survey = Self { gaps: cluster.gaps().into_iter().collect(), ..Self::default() };
        for scope in scopes {
            let outcome = audit(cluster, &scope, now);
            survey.audited += usize::from(outcome.audited);
            survey.gaps.extend(outcome.gaps);
            for mut suspicion in outcome.suspicions {
                suspicion.finding.since = now;
                survey.suspicions.entry(suspicion.finding.id.clone()).or_insert(suspicion);
            }
            if let Scope::Node(node) = scope {
                survey.nodes += 1;
                survey.wanted_scans.extend(outcome.wants_scan.then(|| node.clone()));
                survey.ports_in_question.insert(node, outcome.ports_in_question);
            }
        }
        survey
    }

    /// What one look supports: all but what its own timestamps show to be within `grace`.
    pub fn suspected(&self, grace: SignedDuration, now: Timestamp) -> Vec<Finding> {
        let lasting = self.suspicions.values().filter(|suspicion| suspicion.has_lasted(grace, now));
        lasting.map(|suspicion| suspicion.finding.clone()).collect()
    }
}

/// The order in which findings are shown.
pub fn worst_first(finding: &Finding) -> impl Ord + use<> {
    (
        Reverse(finding.severity),
        finding.kind,
        finding.node.clone(),
        finding.port.as_ref().map(|port| port.port()),
        finding.id.clone(),
    )
}
