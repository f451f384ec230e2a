//! The actions that are wanted at one moment, and why.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::SignedDuration;
use portdrift_model::Severity;

use super::Task;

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
    /// Something waits for it. The worst goes first.
    Urgent(Reverse<Severity>),
    /// It may show something new. `state` sums up what was seen when it was asked for.
    Routine { pace: Pace, state: u64 },
}

/// What is wanted now. Of two reasons for one task, the more pressing stays.
#[derive(Debug, Default)]
pub(super) struct Requests(pub BTreeMap<Task, Reason>);

impl Requests {
    pub fn urgent(&mut self, task: Task, severity: Severity) {
        self.add(task, Reason::Urgent(Reverse(severity)));
    }

    pub fn routine(&mut self, task: Task, pace: Pace, state: u64) {
        self.add(task, Reason::Routine { pace, state });
    }

    fn add(&mut self, task: Task, reason: Reason) {
        self.0.entry(task).and_modify(|known| *known = reason.min(*known)).or_insert(reason);
    }
}
