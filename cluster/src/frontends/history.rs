//! The last changes of the frontends. With them, a node's rules can be judged while its Services keep changing.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use portdrift_model::Frontend;

use super::claim::Target;

/// Longer than an agent's heartbeat, so that its last reading can be judged until the next.
const MEMORY: SignedDuration = SignedDuration::from_mins(7);
/// In digests. About 2 MiB.
const MOST_KEPT: usize = 20_000;
/// The change of a Service that differs on more nodes than this would push out too many others.
const LARGEST_CHANGE: usize = 256;

/// One change of what a frontend's rule should lead to.
#[derive(Debug)]
pub struct FrontendChange {
    pub at: Timestamp,
    pub frontend: Frontend,
    pub group: u8,
    pub(super) before: Target,
    pub(super) after: Target,
}

#[derive(Debug)]
pub(super) struct History {
    /// The oldest first.
    changes: VecDeque<FrontendChange>,
    size: usize,
    forgotten_until: Timestamp,
    /// For each group, its last change that is not among `changes` for another reason than its age.
    unknown_until: [Timestamp; Frontend::GROUPS],
}

impl Default for History {
    fn default() -> Self {
        let never = Timestamp::UNIX_EPOCH;
        Self { changes: VecDeque::new(), size: 0, forgotten_until: never, unknown_until: [never; Frontend::GROUPS] }
    }
}

impl History {
    /// Says whether it is kept.
    pub fn push(&mut self, change: FrontendChange) -> bool {
        let size = change.before.digests.size();
        if size > LARGEST_CHANGE {
            return false;
        }
        self.size += size;
        self.changes.push_back(change);
        while self.size > MOST_KEPT {
            self.forget_oldest();
        }
        true
    }

    pub fn note_unknown(&mut self, group: u8, at: Timestamp) {
        let until = &mut self.unknown_until[usize::from(group)];
        *until = at.max(*until);
    }

    pub fn since(&self, time: Timestamp) -> impl Iterator<Item = &FrontendChange> {
        self.changes.iter().rev().take_while(move |change| change.at > time)
    }

    pub fn forgotten_until(&self) -> Timestamp {
        self.forgotten_until
    }

    pub fn known_since(&self, group: u8) -> Timestamp {
        self.unknown_until[usize::from(group)].max(self.forgotten_until)
    }

    pub fn tidy(&mut self, now: Timestamp) {
        while self.changes.front().is_some_and(|oldest| now.duration_since(oldest.at) > MEMORY) {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some(oldest) = self.changes.pop_front() {
            self.size -= oldest.before.digests.size();
            self.forgotten_until = oldest.at.max(self.forgotten_until);
        }
    }
}
