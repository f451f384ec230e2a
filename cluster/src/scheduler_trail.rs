//! What the pods' changes show of the scheduler: which pods it has tried, and which ports it should have let go.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::Port;

use crate::Pod;

const FREED_MEMORY: SignedDuration = SignedDuration::from_mins(10);
/// Older ones are left to the full sweep.
const MOST_FREED: usize = 20_000;

/// A host port whose pod has ended or gone.
#[derive(Clone, Debug)]
pub struct FreedPort {
    pub node: Arc<str>,
    pub port: Port,
    pub at: Timestamp,
}

#[derive(Debug, Default)]
pub struct SchedulerTrail {
    /// By priority, when the newest pod that it has tried was created.
    newest_tried: BTreeMap<i32, Timestamp>,
    /// Oldest first.
    freed: VecDeque<FreedPort>,
}

impl SchedulerTrail {
    /// When the newest pod was created that it has tried, of this priority or a lower one.
    pub fn newest_tried(&self, priority: i32) -> Option<Timestamp> {
        self.newest_tried.range(..=priority).map(|(_, created)| *created).max()
    }

    /// Oldest first.
    pub fn freed_after(&self, time: Timestamp) -> impl Iterator<Item = &FreedPort> {
        self.freed.range(self.freed.partition_point(|freed| freed.at <= time)..)
    }

    pub(crate) fn note_tried(&mut self, priority: i32, created: Timestamp) {
        let newest = self.newest_tried.entry(priority).or_default();
        *newest = created.max(*newest);
    }

    pub(crate) fn note_freed(&mut self, pod: &Pod, at: Timestamp) {
        let Some(node) = &pod.node else { return };
        self.freed.extend(pod.requirements.ports.iter().map(|it| FreedPort { node: node.clone(), port: it.port, at }));
        self.freed.drain(..self.freed.len().saturating_sub(MOST_FREED));
    }

    pub(crate) fn tidy(&mut self, now: Timestamp) {
        self.freed.retain(|freed| now.duration_since(freed.at) < FREED_MEMORY);
    }
}
