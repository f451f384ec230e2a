//! Follows each suspicion from its first sight to its end. It is pure: the engine brings outcomes and the time.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{Proof, Scope, Suspicion};
use portdrift_model::{Confidence, Finding, Kind};

/// A published finding outlasts one odd scan, so that its alert does not flap.
const LINGER: SignedDuration = SignedDuration::from_secs(6);
const RESOLVED_KEPT: usize = 200;
const RESOLVED_KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug)]
pub(super) struct Entry {
    pub suspicion: Suspicion,
    pub first_seen: Timestamp,
    /// The scope whose account of it is kept.
    pub scope: Scope,
    /// Other scopes that show the same cause, as each node of a workload does.
    others: BTreeSet<Scope>,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Unproven,
    Published,
    /// No longer seen, and still shown until this time.
    Fading {
        until: Timestamp,
        blind: bool,
    },
    /// Its node cannot be read. It is not shown, and has not been seen to end.
    Hidden,
}

#[derive(Debug, Default)]
pub(super) struct Tracker {
    grace: SignedDuration,
    entries: BTreeMap<String, Entry>,
    by_scope: HashMap<Scope, Vec<String>>,
    /// Findings that an earlier controller had published, and that have not been seen again yet.
    inherited: BTreeMap<String, Timestamp>,
    resolved: VecDeque<Finding>,
    changed: bool,
}

impl Tracker {
    pub fn new(grace: SignedDuration, inherited: BTreeMap<String, Timestamp>) -> Self {
        Self { grace, inherited, ..Self::default() }
    }

    /// Takes all that `scope` shows now. Gives the scopes that must be audited again in consequence.
    pub fn observe(
        &mut self,
        scope: &Scope,
        suspicions: Vec<Suspicion>,
        is_blind_to: impl Fn(Kind) -> bool,
        now: Timestamp,
    ) -> Vec<Scope> {
        let mut ids: Vec<_> = suspicions.iter().map(|suspicion| suspicion.finding.id.clone()).collect();
        suspicions.into_iter().for_each(|suspicion| self.see(scope, suspicion, now));
        let mut heirs = Vec::new();
        for id in self.by_scope.remove(scope).unwrap_or_default() {
            let Some(entry) = self.entries.get_mut(&id).filter(|_| !ids.contains(&id)) else { continue };
            if entry.scope != *scope {
                entry.others.remove(scope);
            } else if let Some(heir) = entry.others.pop_first() {
                entry.scope = heir.clone();
                heirs.push(heir);
            } else if entry.state == State::Unproven {
                self.entries.remove(&id);
            } else {
                let blind = is_blind_to(entry.suspicion.finding.kind);
                entry.state = match (entry.state, blind) {
                    // A node that is blind for a moment, as while its agent is upgraded, keeps its findings.
                    (State::Published, true) => State::Fading { until: now + self.grace, blind },
                    (State::Published | State::Fading { blind: true, .. }, false) => {
                        State::Fading { until: now + LINGER, blind }
                    }
                    (State::Hidden, false) => State::Fading { until: now, blind },
                    (state, _) => state,
                };
                ids.push(id);
            }
        }
        if !ids.is_empty() {
            self.by_scope.insert(scope.clone(), ids);
        }
        heirs
    }

    fn see(&mut self, scope: &Scope, suspicion: Suspicion, now: Timestamp) {
        let id = suspicion.finding.id.clone();
        let Some(entry) = self.entries.get_mut(&id) else {
            let inherited = self.inherited.remove(&id);
            self.changed |= inherited.is_some();
            let state = if inherited.is_some() { State::Published } else { State::Unproven };
            let first_seen = inherited.unwrap_or(now);
            self.entries
                .insert(id, Entry { suspicion, first_seen, scope: scope.clone(), others: BTreeSet::new(), state });
            return;
        };
        if entry.scope != *scope && matches!(entry.state, State::Unproven | State::Published) {
            entry.others.insert(scope.clone());
            return;
        }
        if entry.state != State::Unproven {
            self.changed |= entry.state == State::Hidden || entry.suspicion.finding != suspicion.finding;
            entry.state = State::Published;
        }
        (entry.suspicion, entry.scope) = (suspicion, scope.clone());
    }

    /// Publishes those of `ids` that are still seen, and have been since their proof began.
    pub fn prove(&mut self, ids: &[String], began: Timestamp) {
        for id in ids {
            if let Some(entry) =
                self.entries.get_mut(id).filter(|entry| entry.state == State::Unproven && entry.first_seen <= began)
            {
                let finding = &entry.suspicion.finding;
                tracing::info!(id, kind = %finding.kind, severity = %finding.severity, node = finding.node, summary = finding.summary, "found");
                entry.state = State::Published;
                self.changed = true;
            }
        }
    }

    /// Ends what has faded.
    pub fn advance(&mut self, now: Timestamp) {
        let mut ended = Vec::new();
        for (id, entry) in &mut self.entries {
            match entry.state {
                State::Fading { until, blind: true } if until <= now => entry.state = State::Hidden,
                State::Fading { until, blind: false } if until <= now => ended.push(id.clone()),
                _ => continue,
            }
            self.changed = true;
        }
        for entry in ended.iter().filter_map(|id| self.entries.remove(id)) {
            let finding = Finding { resolved_at: Some(now), ..entry.finding() };
            // A node that is gone is never observed again.
            if self.by_scope.get(&entry.scope).is_some_and(|ids| *ids == [finding.id.as_str()]) {
                self.by_scope.remove(&entry.scope);
            }
            self.by_scope.get_mut(&entry.scope).into_iter().for_each(|ids| ids.retain(|id| *id != finding.id));
            tracing::info!(id = finding.id, kind = %finding.kind, node = finding.node, "resolved");
            self.resolved.retain(|earlier| earlier.id != finding.id);
            self.resolved.push_front(finding);
        }
        self.resolved.truncate(RESOLVED_KEPT);
        self.resolved
            .retain(|finding| finding.resolved_at.is_some_and(|at| now.duration_since(at) < RESOLVED_KEPT_FOR));
    }

    /// Takes the leader's `since` for findings that both have, so that replicas agree.
    pub fn align(&mut self, leaders: &BTreeMap<String, Timestamp>) {
        for (id, since) in leaders {
            if let Some(entry) =
                self.entries.get_mut(id).filter(|entry| entry.state == State::Published && entry.first_seen != *since)
            {
                entry.first_seen = *since;
                self.changed = true;
            }
        }
    }

    pub fn awaits_inherited(&self) -> bool {
        !self.inherited.is_empty()
    }

    /// Takes the inherited findings that have not come back to have ended.
    pub fn give_up_inherited(&mut self) {
        self.inherited.clear();
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.by_scope.keys()
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.entries()
            .filter(|entry| matches!(entry.state, State::Published | State::Fading { .. }))
            .map(Entry::finding)
    }

    pub fn resolved(&self) -> impl Iterator<Item = &Finding> {
        self.resolved
            .iter()
            .filter(|finding| !self.entries.get(&finding.id).is_some_and(|entry| entry.state == State::Published))
    }
}

impl Entry {
    fn finding(&self) -> Finding {
        let finding = self.suspicion.finding.clone();
        let confidence = if self.suspicion.proof == Proof::Probe { finding.confidence } else { Confidence::Confirmed };
        Finding { since: self.first_seen, confidence, ..finding }
    }
}

#[cfg(test)]
#[path = "tracker_tests.rs"]
mod tests;
