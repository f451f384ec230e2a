//! Carries findings from one engine to another, so that a restart or a second replica resolves nothing.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::Cluster;
use portdrift_model::NotSeen;

use super::{Engine, Mode, SavedState};
use crate::{
    coverage::reports::read_node,
    rules::scope::{Scope, last_known},
};

/// A finding that was saved without its details, and rests on an agent's silence, takes this long to show again.
const RESTORE_TIME: SignedDuration = SignedDuration::from_secs(25);

impl Engine {
    /// What is established, for [`Engine::adopt`].
    pub fn saved_state(&self) -> SavedState {
        SavedState::of(&self.tracker, &self.probes, &self.ghosts)
    }

    /// Takes the findings of the leader, or of an earlier controller, as established. Each is audited at the next step.
    pub fn adopt(&mut self, state: SavedState, now: Timestamp) {
        let SavedState { mut findings, probes, ghosts, details } = state;
        self.set_ghosts(ghosts);
        probes.into_iter().for_each(|(workload, result)| self.set_probe(workload, result));
        // The leader may not have seen it end yet.
        findings
            .retain(|id, since| !self.tracker.resolved.iter().any(|it| it.id == *id && it.resolved_at >= Some(*since)));
        if self.settings.mode != Mode::Watch {
            findings.retain(|_, since| now.duration_since(*since) >= self.settings.grace);
        }
        for (scope, mut candidate) in details.into_iter().filter(|(scope, _)| self.settings.focus.includes(scope)) {
            let id = &candidate.finding.id;
            if let Some(since) = findings.get(id).filter(|_| !self.tracker.entries.contains_key(id)) {
                candidate.finding.since = *since;
                self.dirty.insert(scope.clone());
                self.tracker.adopt(scope, candidate, now);
            }
        }
        for (id, since) in findings {
            match self.tracker.entries.get_mut(&id) {
                Some(entry) => {
                    self.tracker.changed |= (entry.since, entry.is_published) != (since, true);
                    (entry.since, entry.is_published) = (since, true);
                }
                None if self.started.is_none() => _ = self.tracker.inherited.insert(id, since),
                None => {}
            }
        }
    }

    /// Whether every adopted finding is listed again, or is taken to have ended.
    pub fn is_restored(&self) -> bool {
        self.started.is_some() && self.tracker.inherited.is_empty()
    }

    /// An id alone cannot be listed. Where its node is not read now, the node's last report says what it was.
    pub(super) fn restore_inherited(&mut self, cluster: &Cluster, is_first_audit: bool, now: Timestamp) {
        for node in cluster.nodes.values().filter(|_| is_first_audit) {
            let scope = Scope::Node(node.name.clone());
            if self.tracker.inherited.is_empty() || !self.settings.focus.includes(&scope) {
                continue;
            }
            let Err(gap) = read_node(cluster, node, now) else { continue };
            for mut candidate in last_known(cluster, node, now) {
                if let Some(since) = self.tracker.inherited.get(&candidate.finding.id) {
                    candidate.finding.since = *since;
                    candidate.finding.not_seen = Some(NotSeen { since: now, gap: gap.clone() });
                    self.tracker.adopt(scope.clone(), candidate, now);
                }
            }
        }
        if self.started.is_some_and(|started| now.duration_since(started) > RESTORE_TIME) {
            self.tracker.inherited.clear();
        }
    }
}
