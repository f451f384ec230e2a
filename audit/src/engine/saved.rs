//! What the leader hands to its successors, to the other replicas and to the commands.

use std::collections::BTreeMap;

use jiff::Timestamp;
use portdrift_cluster::WorkloadName;
use portdrift_model::VictimFilter;
use serde::{Deserialize, Serialize};

use super::tracker::Tracker;
use crate::{
    findings::candidate::Candidate,
    rules::scope::Scope,
    scheduler::probe::{ProbeResult, Probes},
    scheduler::sweep::Ghosts,
};

/// A ConfigMap holds 1 MiB. Ids come first, at 55 bytes each, and whole findings fill what they leave.
const MOST_BYTES: usize = 900 * 1024;
const MOST_IDS: usize = 15_000;
const BYTES_PER_ID: usize = 55;

/// The findings that are established, and what probes found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedState {
    /// By id, the `since` of each published finding.
    pub(super) findings: BTreeMap<String, Timestamp>,
    pub(super) probes: Vec<(WorkloadName, ProbeResult)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) ghosts: Ghosts,
    /// The findings themselves, so that one can be listed while it cannot be seen.
    pub(super) details: Vec<(Scope, Candidate)>,
}

fn is_default(ghosts: &Ghosts) -> bool {
    *ghosts == Ghosts::default()
}

impl SavedState {
    pub(super) fn of(tracker: &Tracker, probes: &Probes, ghosts: &Ghosts) -> Self {
        // What cannot be seen could not be found again, so it goes first.
        let mut entries: Vec<_> = tracker.published().filter(|entry| !entry.scopes.is_empty()).collect();
        entries.sort_by_key(|entry| (entry.is_present(), std::cmp::Reverse(entry.candidate.finding.severity)));
        entries.truncate(MOST_IDS);
        let mut free_bytes = MOST_BYTES.saturating_sub(entries.len() * BYTES_PER_ID);
        let details = entries.iter().map_while(|entry| {
            let finding = entry.finding().shortened(&VictimFilter::default());
            let candidate = Candidate { finding, ..entry.candidate.clone() };
            let detail = (entry.main_scope()?.clone(), candidate);
            free_bytes = free_bytes.checked_sub(serde_json::to_vec(&detail).ok()?.len())?;
            Some(detail)
        });
        Self {
            details: details.collect(),
            findings: entries.iter().map(|entry| (entry.candidate.finding.id.clone(), entry.since)).collect(),
            probes: probes.clone().into_iter().collect(),
            ghosts: ghosts.clone(),
        }
    }

    /// Whether it holds no finding and no probe result.
    pub fn is_empty(&self) -> bool {
        self.findings.is_empty() && self.probes.is_empty() && self.ghosts.ports.is_empty()
    }
}
