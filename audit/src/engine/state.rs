//! What the engine remembers between steps.

use std::collections::BTreeSet;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, WorkloadName};
use portdrift_model::drift::Gap;

use super::{Settings, confirmation::Confirmer, first_look::FirstLook, queue::Queue, tracker::Tracker, turns::Turns};
use crate::{
    rules::scope::Scope,
    scheduler::probe::{ProbeResult, Probes},
    scheduler::sweep::{Ghosts, Sweeper},
};

/// Follows every mismatch from its first sight to its end.
#[derive(Debug)]
pub struct Engine {
    pub(super) settings: Settings,
    pub(super) tracker: Tracker,
    pub(super) turns: Turns,
    pub(super) probes: Probes,
    pub(super) ghosts: Ghosts,
    /// Only on the replica that may probe.
    pub(super) sweeper: Option<Sweeper>,
    pub(super) first_look: FirstLook,
    pub(super) queue: Queue,
    /// Scopes that the next step must audit.
    pub(super) dirty: BTreeSet<Scope>,
    /// Actions that a candidate needs, and that fail.
    pub(super) failures: BTreeSet<Gap>,
    /// When this second's budget began. `None` when the next step must audit everything.
    pub(super) second: Option<Timestamp>,
    pub(super) started: Option<Timestamp>,
    pub(super) leads: bool,
}

impl Engine {
    /// An engine that has seen nothing.
    pub fn new(settings: Settings) -> Self {
        let tracker = Tracker { grace: settings.grace, ..Tracker::default() };
        let (turns, probes, first_look, queue, dirty, failures) = Default::default();
        Self {
            settings,
            tracker,
            turns,
            probes,
            first_look,
            queue,
            dirty,
            failures,
            second: None,
            started: None,
            leads: false,
            ghosts: Ghosts::default(),
            sweeper: None,
        }
    }

    /// Only the replica that leads creates probe pods, and asks the nodes in turn.
    pub fn set_leader(&mut self, leads: bool) {
        self.leads = leads;
    }

    /// Takes what sweeps found, unless a later result is known.
    pub fn set_ghosts(&mut self, ghosts: Ghosts) {
        if self.ghosts.at < ghosts.at {
            self.dirty
                .extend(self.ghosts.ports.iter().chain(&ghosts.ports).map(|ghost| Scope::Node(ghost.node.clone())));
            (self.ghosts, self.tracker.changed) = (ghosts, true);
        }
    }

    /// Takes what probe pods found for a workload, unless a later result is known.
    pub fn set_probe(&mut self, workload: WorkloadName, result: ProbeResult) {
        if self.probes.get(&workload).is_none_or(|known| known.at < result.at) {
            self.dirty.insert(Scope::Workload(workload.clone()));
            self.probes.insert(workload, result);
            self.tracker.changed = true;
        }
    }

    pub(super) fn confirmer<'a>(&'a self, cluster: &'a Cluster, now: Timestamp) -> Confirmer<'a> {
        Confirmer { settings: &self.settings, cluster, queue: &self.queue, probes: &self.probes, now }
    }
}
