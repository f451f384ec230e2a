//! Keeps every subject that is not absent, and the findings that ended lately.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::Cluster;
use portdrift_model::{Finding, Port, Victim, VictimFilter};

use super::entry::{Entry, Visibility};
use crate::{findings::candidate::Candidate, findings::output::RuleOutput, rules::scope::Scope};

/// A candidate that stays out of sight for this long starts over.
const UNSEEN_CANDIDATE_TIME: SignedDuration = SignedDuration::from_mins(10);
const RESOLVED_KEPT: usize = 200;
const RESOLVED_KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Default)]
pub(super) struct Tracker {
    pub grace: SignedDuration,
    /// By id.
    pub entries: BTreeMap<String, Entry>,
    pub by_scope: HashMap<Scope, BTreeSet<String>>,
    /// Latest first.
    pub resolved: VecDeque<Finding>,
    /// Findings that an earlier controller saved with no more than their `since`, and that are not back yet.
    pub inherited: BTreeMap<String, Timestamp>,
    /// Something that is shown has changed.
    pub changed: bool,
}

impl Tracker {
    /// Takes all that the rules say of `scope`. Gives the scopes that must now describe a finding in its place.
    pub fn observe(&mut self, scope: &Scope, output: &mut RuleOutput, now: Timestamp) -> Vec<Scope> {
        let earlier = self.by_scope.remove(scope).unwrap_or_default();
        let mut present = std::mem::take(&mut output.candidates);
        let is_listed =
            |id: &String| self.inherited.contains_key(id) || self.entries.get(id).is_some_and(|it| it.is_published);
        present.extend(output.duplicates.drain(..).filter(|it| is_listed(&it.finding.id)));
        // What makes a finding severe can be hidden too, and a gap must not resolve its alert.
        present.retain(|new| {
            let earlier =
                self.entries.get(&new.finding.id).filter(|it| it.is_published && it.scopes.contains_key(scope));
            earlier
                .map(|it| &it.candidate)
                .is_none_or(|it| it.finding.severity <= new.finding.severity || output.hiding(it, true).is_none())
        });
        let mut ids = BTreeSet::new();
        for mut candidate in present {
            if ids.insert(candidate.finding.id.clone()) {
                self.keep_hidden_victims(scope, &mut candidate, output);
                self.see(scope, candidate, now);
            }
        }
        let mut next_owners = Vec::new();
        for id in earlier {
            let Some(entry) = self.entries.get_mut(&id).filter(|_| !ids.contains(&id)) else { continue };
            let (was_main, gap) =
                (entry.main_scope() == Some(scope), output.hiding(&entry.candidate, entry.is_published).cloned());
            self.changed |= entry.is_published && entry.scopes.get(scope) != gap.is_some().then_some(&gap);
            match gap {
                Some(gap) => {
                    entry.scopes.insert(scope.clone(), Some(gap));
                    ids.insert(id.clone());
                }
                None => {
                    entry.scopes.remove(scope);
                    entry.victims.remove(scope);
                }
            }
            entry.update_sight(now);
            if was_main {
                entry.last_scope.clone_from(entry.scopes.keys().next().unwrap_or(scope));
            }
            next_owners.extend(entry.main_scope().filter(|_| was_main && entry.is_present()).cloned());
            match (entry.scopes.is_empty(), entry.is_published) {
                (true, false) => _ = self.entries.remove(&id),
                // It must stay absent for a while, and a gap meanwhile makes it unknown.
                (true, true) => _ = ids.insert(id),
                (false, _) => {}
            }
        }
        if !ids.is_empty() {
            self.by_scope.insert(scope.clone(), ids);
        }
        next_owners
    }

    /// A gap on one port of a finding must not end the alert of that port's team.
    fn keep_hidden_victims(&self, scope: &Scope, candidate: &mut Candidate, output: &RuleOutput) {
        let Some(entry) = self.entries.get(&candidate.finding.id).filter(|entry| entry.is_published) else { return };
        let is_hidden =
            |victim: &&Victim| victim.port.is_some_and(|port| output.hides_port(candidate.finding.kind, port));
        let hidden: Vec<_> = entry.victims.of(scope).iter().filter(is_hidden).cloned().collect();
        if !hidden.is_empty() {
            candidate.add_victims(&hidden);
        }
    }

    fn see(&mut self, scope: &Scope, mut candidate: Candidate, now: Timestamp) {
        // One firewall rule can close thousands of NodePorts on each of thousands of nodes.
        if scope.node().is_some() {
            candidate.finding = candidate.finding.shortened(&VictimFilter::default());
        }
        let id = candidate.finding.id.clone();
        let Some(entry) = self.entries.get_mut(&id) else {
            let mut entry = Entry::new(candidate, scope.clone(), self.grace, now);
            if let Some(since) = self.inherited.remove(&id) {
                (entry.since, entry.is_published, self.changed) = (since, true, true);
            }
            self.entries.insert(id, entry);
            return;
        };
        let mut changed = entry.scopes.insert(scope.clone(), None) != Some(None);
        changed |= entry.victims.set(scope, &candidate.finding.affects);
        entry.update_sight(now);
        if entry.main_scope() == Some(scope) {
            changed |= entry.candidate.finding != candidate.finding || entry.candidate.reach != candidate.reach;
            entry.describe(candidate, self.grace, now);
            entry.last_scope.clone_from(scope);
        }
        self.changed |= changed && entry.is_published;
    }

    /// Lists a finding that someone else established. The next audit of `scope` says whether it is still there.
    pub fn adopt(&mut self, scope: Scope, mut candidate: Candidate, now: Timestamp) {
        let (id, since) = (candidate.finding.id.clone(), candidate.finding.since);
        let not_seen = candidate.finding.not_seen.take();
        self.inherited.remove(&id);
        self.by_scope.entry(scope.clone()).or_default().insert(id.clone());
        let mut entry = Entry::new(candidate, scope.clone(), self.grace, now);
        (entry.since, entry.is_published, self.changed) = (since, true, true);
        if let Some(not_seen) = not_seen {
            entry.visibility = Visibility::Unknown(not_seen.since);
            entry.scopes.insert(scope, Some(not_seen.gap));
        }
        self.entries.insert(id, entry);
    }

    /// Only absent ends a finding, and only once it has been so for `linger`.
    pub fn expire(&mut self, cluster: &Cluster, linger: SignedDuration, now: Timestamp) {
        let has_ended = |entry: &Entry| match entry.visibility {
            Visibility::Present(_) => false,
            Visibility::Unknown(from) => !entry.is_published && now.duration_since(from) >= UNSEEN_CANDIDATE_TIME,
            Visibility::Absent(from) => now.duration_since(from) >= linger,
        };
        for (id, entry) in self.entries.extract_if(.., |_, entry| has_ended(entry)) {
            for scope in entry.scopes.keys().chain([&entry.last_scope]) {
                if self.by_scope.get_mut(scope).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                    self.by_scope.remove(scope);
                }
            }
            if entry.is_published {
                let node = entry.last_scope.node().or(entry.candidate.finding.node.as_ref());
                let deleted = node.filter(|node| !cluster.nodes.contains_key(*node));
                let resolved_because = deleted.map(|node| format!("the node {node} was deleted"));
                self.resolved.retain(|earlier| earlier.id != id);
                self.resolved.push_front(entry.ended(now, resolved_because));
                self.changed = true;
            }
        }
        // However many end together, the history must get them all.
        let just_ended = self.resolved.iter().take_while(|it| it.resolved_at == Some(now)).count();
        self.resolved.truncate(RESOLVED_KEPT.max(just_ended));
        self.resolved.retain(|it| it.resolved_at.is_some_and(|at| now.duration_since(at) < RESOLVED_KEPT_FOR));
    }

    pub fn is_present(&self, id: &str) -> bool {
        self.entries.get(id).is_some_and(Entry::is_present)
    }

    pub fn published(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|entry| entry.is_published)
    }

    /// The ports of the findings against the scheduler that a waiting pod shows.
    pub fn accused_ports(&self) -> BTreeSet<Port> {
        self.published().filter_map(|entry| entry.candidate.accused_port()).collect()
    }

    pub fn candidates(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|entry| entry.is_candidate())
    }
}
