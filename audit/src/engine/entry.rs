//! One subject, from its first sight to its end.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{Confidence, Finding, NotSeen, VictimFilter, drift::Gap};

use super::victims::Victims;
use crate::{
    findings::candidate::{Candidate, Confirmation},
    findings::group::Listed,
    rules::scope::Scope,
};

/// Whether a subject is there, and since when that is so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Visibility {
    Present(Timestamp),
    Unknown(Timestamp),
    Absent(Timestamp),
}

#[derive(Debug)]
pub(super) struct Entry {
    /// As the first of its scopes last described it.
    pub candidate: Candidate,
    /// The scopes in which it is not absent, each with the gap that hides it there.
    pub scopes: BTreeMap<Scope, Option<Gap>>,
    pub victims: Victims,
    pub visibility: Visibility,
    pub since: Timestamp,
    pub is_published: bool,
    /// It was published on one look, with no confirmation.
    pub is_seen_once: bool,
    /// The last scope that it was seen in, which outlasts `scopes`.
    pub last_scope: Scope,
    /// When it has been seen for the grace period. Time out of sight does not count.
    grace_ends: Timestamp,
    /// When it has outlasted the normal work that looks like it.
    min_age_ends: Timestamp,
}

fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.saturating_add(wait).unwrap_or(Timestamp::MAX)
}

impl Entry {
    pub fn new(candidate: Candidate, scope: Scope, grace: SignedDuration, now: Timestamp) -> Self {
        let mut victims = Victims::default();
        victims.set(&scope, &candidate.finding.affects);
        let mut entry = Self {
            candidate,
            victims,
            scopes: [(scope.clone(), None)].into(),
            last_scope: scope,
            visibility: Visibility::Present(now),
            since: now,
            is_published: false,
            is_seen_once: false,
            grace_ends: after(now, grace),
            min_age_ends: Timestamp::MAX,
        };
        entry.min_age_ends = entry.end_of_min_age(now);
        entry
    }

    pub fn is_present(&self) -> bool {
        matches!(self.visibility, Visibility::Present(_))
    }

    /// Seen, and not published yet.
    pub fn is_candidate(&self) -> bool {
        self.is_present() && !self.is_published
    }

    /// The scope whose description is kept.
    pub fn main_scope(&self) -> Option<&Scope> {
        self.scopes.iter().find(|(_, gap)| gap.is_none()).or(self.scopes.first_key_value()).map(|(scope, _)| scope)
    }

    /// Takes a newer description.
    pub fn describe(&mut self, mut candidate: Candidate, grace: SignedDuration, now: Timestamp) {
        if !self.is_published && !self.candidate.faults.is_empty() {
            match &candidate.faults & &self.candidate.faults {
                lasting if lasting.is_empty() => self.grace_ends = after(now, grace),
                lasting => candidate.faults = lasting,
            }
        }
        if !self.is_published && candidate.timing.progress != self.candidate.timing.progress {
            (self.visibility, self.grace_ends) = (Visibility::Present(now), after(now, grace));
        }
        // A probe's result goes when the refusal changes. The node that it named labels the alert, and stays.
        if self.is_published
            && candidate.confirmation == Confirmation::Probe
            && candidate.finding.node.is_none()
            && let Some(node) = self.candidate.finding.node.take().filter(|node| candidate.related_nodes.contains(node))
        {
            candidate.place_on(node);
        }
        // The scheduler retries each pod on its own, so another pod's wait proves nothing about this one.
        if candidate.finding.pod != self.candidate.finding.pod && !candidate.timing.min_watch.is_zero() {
            (self.visibility, self.min_age_ends) = (Visibility::Present(now), Timestamp::MAX);
        }
        self.candidate = candidate;
        let Visibility::Present(seen_from) = self.visibility else { return };
        let ends = self.end_of_min_age(seen_from);
        self.min_age_ends = if self.candidate.timing.keeps_clock { ends.min(self.min_age_ends) } else { ends };
    }

    fn end_of_min_age(&self, seen_from: Timestamp) -> Timestamp {
        let timing = self.candidate.timing;
        if timing.min_age.is_zero() { seen_from } else { after(timing.began.unwrap_or(seen_from), timing.min_age) }
    }

    /// Works out `sight` from `scopes`.
    pub fn update_sight(&mut self, now: Timestamp) {
        let is_present = self.scopes.values().any(Option::is_none);
        self.visibility = match self.visibility {
            Visibility::Present(_) if is_present => return,
            Visibility::Unknown(from) | Visibility::Absent(from) if is_present => {
                if from < self.grace_ends {
                    self.grace_ends = after(self.grace_ends, now.duration_since(from));
                }
                Visibility::Present(now)
            }
            Visibility::Absent(_) if self.scopes.is_empty() => return,
            _ if self.scopes.is_empty() => Visibility::Absent(now),
            Visibility::Unknown(_) => return,
            _ => Visibility::Unknown(now),
        };
    }

    pub fn grace_ends(&self) -> Timestamp {
        self.grace_ends
    }

    /// When it has lasted, if it stays in sight. Only what is asked from then on can confirm it.
    pub fn due_at(&self) -> Option<Timestamp> {
        let Visibility::Present(seen_from) = self.visibility else { return None };
        Some(self.grace_ends.max(self.min_age_ends).max(after(seen_from, self.candidate.timing.min_watch)))
    }

    /// Whether its own timestamps show that it has lasted, for one look. A wait that they cannot show is not over.
    pub fn looks_old(&self, grace: SignedDuration, now: Timestamp) -> bool {
        let timing = self.candidate.timing;
        let needed = grace.max(timing.min_age).max(timing.min_watch);
        timing.began.map_or(timing.min_age.is_zero(), |began| now.duration_since(began) >= needed)
    }

    pub fn finding(&self) -> Finding {
        let not_seen = match (self.visibility, self.scopes.values().flatten().next()) {
            (Visibility::Unknown(since), Some(gap)) => Some(NotSeen { since, gap: gap.clone() }),
            _ => None,
        };
        let confidence = match self.candidate.confirmation {
            _ if self.candidate.is_inferred => Confidence::Suspected,
            Confirmation::Probe => self.candidate.finding.confidence,
            _ if self.is_published && !self.is_seen_once => Confidence::Confirmed,
            _ => Confidence::Suspected,
        };
        let affects = self.victims.present(&self.candidate.finding.affects);
        Finding { since: self.since, confidence, not_seen, affects, ..self.candidate.finding.clone() }
    }

    /// As the history keeps it, with all whom it has hurt.
    pub fn ended(&self, now: Timestamp, resolved_because: Option<String>) -> Finding {
        let affects = self.victims.ever(&self.candidate.finding.affects);
        Finding { resolved_at: Some(now), resolved_because, affects, ..self.finding() }
            .shortened(&VictimFilter::default())
    }

    pub fn listed(&self) -> Listed {
        let nodes = self.scopes.keys().filter_map(Scope::node).count();
        let mut reach = self.candidate.reach;
        // A finding about a workload's port is one for all its nodes, with a pod on each.
        let pods = if self.candidate.finding.pod.is_none() { 0 } else { self.scopes.len() };
        (reach.pods, reach.nodes) = (reach.pods.max(pods), reach.nodes.max(nodes));
        let workloads = self.scopes.keys().chain([&self.last_scope]).filter_map(Scope::workload).cloned().collect();
        let closed_ports = self.candidate.closed_ports.clone();
        Listed { finding: self.finding(), cause: self.candidate.cause.clone(), reach, workloads, closed_ports }
    }
}
