//! The history itself, as it is kept and saved.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{
    Finding,
    history::{BlindTime, HeldPort},
};
use serde::{Deserialize, Serialize};

use super::present::PresentHolders;
use crate::AuditResult;

/// `/drift` and `check` list only this much of what ended.
const RESOLVED_LISTED: usize = 200;
const RESOLVED_LISTED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// Stands for the node of a NodePort, and of all else that is about the whole cluster.
pub(super) const EVERY_NODE: &str = "";
pub(super) const NO_CONTROLLER: &str = "no controller was recording";

/// Who held and holds which port, the findings that ended, and the times when portdrift could not see.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// When the first controller began it.
    pub(super) began: Timestamp,
    /// Until this time, entries of any node may have been dropped.
    pub(super) dropped_until: Timestamp,
    /// The same for each node that has lost later entries.
    pub(super) dropped_of_nodes: BTreeMap<String, Timestamp>,
    /// The time of the last look that it holds.
    pub(super) saved_at: Timestamp,
    /// The present holders of every node, in order of port and holder. Their own `node` is not set.
    pub(super) open: BTreeMap<String, PresentHolders>,
    /// The nodes whose present holders did not fit when it was saved.
    pub(super) unsaved_nodes: BTreeSet<String>,
    /// By node, the blind times that have not ended.
    pub(super) blind_now: BTreeMap<String, BlindTime>,
    /// Latest first, as are the two lists below.
    pub(super) past_blind_times: Vec<BlindTime>,
    pub(super) ended: Vec<HeldPort>,
    pub(super) findings: Vec<Finding>,
}

impl Record {
    /// What `/drift` lists as resolved: the last end of each finding that ended lately and is not open again.
    pub fn resolved(&self, audit: &AuditResult, now: Timestamp) -> Vec<Finding> {
        let mut listed: HashSet<_> = audit.findings.iter().map(|listed| &listed.finding.id).collect();
        let is_recent = |it: &&Finding| it.resolved_at.is_some_and(|at| now.duration_since(at) < RESOLVED_LISTED_FOR);
        let recent = self.findings.iter().filter(is_recent);
        recent.filter(|finding| listed.insert(&finding.id)).take(RESOLVED_LISTED).cloned().collect()
    }

    /// The time of the last look that it holds.
    pub fn recorded_until(&self) -> Timestamp {
        self.saved_at
    }

    /// For a saved record that no controller keeps up: all that came after its last look is a blind time.
    pub fn mark_abandoned(&mut self) {
        self.go_blind(EVERY_NODE, self.saved_at, NO_CONTROLLER);
    }

    /// Gives whether `node` was in sight until now.
    pub(super) fn go_blind(&mut self, node: &str, since: Timestamp, reason: &str) -> bool {
        let was_in_sight = !self.blind_now.contains_key(node);
        if was_in_sight {
            let time = BlindTime { node: named(node), since, until: None, reason: reason.to_owned() };
            self.blind_now.insert(node.to_owned(), time);
        }
        was_in_sight
    }

    /// Gives whether `node` was out of sight until now.
    pub(super) fn regain_sight(&mut self, node: &str, now: Timestamp) -> bool {
        let Some(time) = self.blind_now.remove(node) else { return false };
        self.past_blind_times.push(BlindTime { until: Some(now.max(time.since)), ..time });
        true
    }

    /// Notes a time in which the whole cluster was not watched.
    pub(super) fn add_downtime(&mut self, since: Timestamp, until: Timestamp) {
        let reason = NO_CONTROLLER.to_owned();
        self.past_blind_times.push(BlindTime { node: None, since, until: Some(until), reason });
    }
}

/// `None` for [`EVERY_NODE`].
pub(super) fn named(node: &str) -> Option<String> {
    (node != EVERY_NODE).then(|| node.to_owned())
}
