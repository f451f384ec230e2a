//! The actions that are wanted at one moment, and why.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::SignedDuration;
use portdrift_model::Severity;

use super::Task;

/// For more waiting pods than this, one list takes less time than a call for each.
const MOST_SINGLE_POD_READS: usize = 20;

/// The pause between two runs of a task. It doubles from `first` to `longest` while nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pace {
    first: SignedDuration,
    longest: SignedDuration,
}

impl Pace {
    pub const fn seconds(first: i64, longest: i64) -> Self {
        Self { first: SignedDuration::from_secs(first), longest: SignedDuration::from_secs(longest) }
    }

    pub fn after(self, repeats: u32) -> SignedDuration {
        self.first.saturating_mul(1 << repeats.min(16)).min(self.longest)
    }
}

/// Why a task is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    /// Something waits for it. The worst goes first, and then the lowest `turn`.
    Urgent { severity: Reverse<Severity>, turn: usize },
    /// It may show something new. `state` sums up what was seen when it was asked for.
    Routine { pace: Pace, state: u64 },
}

impl Reason {
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Urgent { .. })
    }
}

/// What is wanted now. Of two reasons for one task, the more pressing stays.
#[derive(Debug, Default)]
pub(super) struct Requests(pub BTreeMap<Task, Reason>);

impl Requests {
    pub fn urgent(&mut self, task: Task, severity: Severity, turn: usize) {
        self.add(task, Reason::Urgent { severity: Reverse(severity), turn });
    }

    pub fn routine(&mut self, task: Task, pace: Pace, state: u64) {
        self.add(task, Reason::Routine { pace, state });
    }

    /// Replaces the reads of many waiting pods by one list. Routine reads never make an urgent one a list.
    pub fn merge_pod_reads(&mut self) {
        for is_urgent in [true, false] {
            let is_merged = |task: &Task, reason: &Reason| task.reads_waiting_pod() && reason.is_urgent() == is_urgent;
            if self.0.iter().filter(|(task, reason)| is_merged(task, reason)).count() > MOST_SINGLE_POD_READS {
                let merged = self.0.extract_if(.., |task, reason| is_merged(task, reason));
                if let Some(reason) = merged.map(|(_, reason)| reason).min() {
                    self.add(Task::READ_WAITING_PODS, reason);
                }
            }
        }
    }

    fn add(&mut self, task: Task, reason: Reason) {
        self.0.entry(task).and_modify(|known| *known = reason.min(*known)).or_insert(reason);
    }
}
