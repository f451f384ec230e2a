//! The history itself, as it is kept and saved, and its limits.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{
    Finding,
    history::{HeldPort, Limits},
};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::AuditResult;

pub(super) const LIMITS: Limits = Limits { days: 30, holders: 5000, findings: 500 };
/// The present holders are saved only so that the next controller can tell what changed while none ran.
const MOST_OPEN_SAVED: usize = 20_000;
/// `/drift` and `check` list only this much of what ended.
const RESOLVED_LISTED: usize = 200;
const RESOLVED_LISTED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// Stands for the node of a NodePort.
pub(super) const EVERY_NODE: &str = "";

type Open = BTreeMap<String, Vec<HeldPort>>;

/// Who held and holds which port, and the findings that ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// When the first controller began it.
    pub(super) began: Timestamp,
    /// The end of the latest entry that was dropped.
    pub(super) dropped_until: Timestamp,
    pub(super) saved_at: Timestamp,
    /// The present holders of every node, in order of port and holder. Their own `node` is not set.
    pub(super) open: Open,
    pub(super) unread_nodes: BTreeSet<String>,
    /// The nodes whose present holders did not fit when it was saved.
    pub(super) unsaved_nodes: BTreeSet<String>,
    /// Latest first.
    pub(super) ended: Vec<HeldPort>,
    /// Latest first.
    #[serde(deserialize_with = "readable_findings")]
    pub(super) findings: Vec<Finding>,
}

/// After a downgrade, a finding of a kind that this release does not know must not cost the rest.
fn readable_findings<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Finding>, D::Error> {
    Ok(Vec::<Value>::deserialize(from)?.into_iter().filter_map(|it| serde_json::from_value(it).ok()).collect())
}

impl Record {
    /// What `/drift` lists as resolved: the last end of each finding that ended lately and is not open again.
    pub fn resolved(&self, audit: &AuditResult, now: Timestamp) -> Vec<Finding> {
        let mut listed: HashSet<_> = audit.findings.iter().map(|listed| &listed.finding.id).collect();
        let is_recent = |it: &&Finding| it.resolved_at.is_some_and(|at| now.duration_since(at) < RESOLVED_LISTED_FOR);
        let recent = self.findings.iter().filter(is_recent);
        recent.filter(|finding| listed.insert(&finding.id)).take(RESOLVED_LISTED).cloned().collect()
    }

    /// Puts what ended in order, and drops what is past the limits.
    pub(super) fn trim(&mut self, now: Timestamp) {
        let age = SignedDuration::from_hours(24 * i64::from(LIMITS.days));
        let oldest = now.saturating_sub(age).ok();
        self.ended.sort_by_key(|held| Reverse(held.until));
        self.findings.sort_by_key(|finding| Reverse(finding.resolved_at));
        let holders = self.ended.partition_point(|held| held.until >= oldest);
        let findings = self.findings.partition_point(|finding| finding.resolved_at >= oldest);
        self.keep_latest(holders.min(LIMITS.holders), findings.min(LIMITS.findings));
    }

    fn keep_latest(&mut self, holders: usize, findings: usize) {
        let holder = self.ended.get(holders).and_then(|held| held.until);
        let finding = self.findings.get(findings).and_then(|finding| finding.resolved_at);
        self.dropped_until = self.dropped_until.max(holder.max(finding).unwrap_or_default());
        self.ended.truncate(holders);
        self.findings.truncate(findings);
    }

    pub(super) fn to_save(&self, now: Timestamp) -> Self {
        let (open, unsaved_nodes) = whole_nodes(&self.open, MOST_OPEN_SAVED);
        let (unread_nodes, ended, findings) = (self.unread_nodes.clone(), self.ended.clone(), self.findings.clone());
        Self { saved_at: now, open, unread_nodes, unsaved_nodes, ended, findings, ..*self }
    }

    /// Drops half of it, for a store that it does not fit. False when nothing was left to drop.
    pub fn halve(&mut self) -> bool {
        let (open, ended, findings) = (self.open.values().flatten().count(), self.ended.len(), self.findings.len());
        let (kept, unsaved_nodes) = whole_nodes(&self.open, open / 2);
        self.open = kept;
        self.unsaved_nodes.extend(unsaved_nodes);
        self.keep_latest(ended / 2, findings / 2);
        open + ended + findings > 0
    }
}

/// The nodes whose holders fit into `room`, and the names of the others.
fn whole_nodes(open: &Open, mut room: usize) -> (Open, BTreeSet<String>) {
    let (mut kept, mut others) = (Open::new(), BTreeSet::new());
    for (node, holders) in open {
        if holders.len() <= room {
            room -= holders.len();
            kept.insert(node.clone(), holders.clone());
        } else {
            others.insert(node.clone());
        }
    }
    (kept, others)
}
