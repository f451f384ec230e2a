//! Spaces out the reads whose cost grows with the node's load and that have no cheap test for change.

use std::time::{Duration, Instant};

/// A read is repeated after this many times its own duration, which holds it to 0.1% of a core.
const REST_FACTOR: u32 = 1000;
/// The oldest that any part of a routine scan may be.
pub const LONGEST_REST: Duration = Duration::from_secs(60);

/// How current a scan must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Somebody asked for it: read everything now.
    Exact,
    /// The agent's own round: a costly read may be up to a minute old.
    Routine,
}

/// When one costly read is next due.
#[derive(Default)]
pub struct Pace {
    due: Option<Instant>,
}

impl Pace {
    pub fn is_due(&self, freshness: Freshness) -> bool {
        freshness == Freshness::Exact || self.due.is_none_or(|due| due <= Instant::now())
    }

    /// Notes that a read which began at `started` has just worked.
    pub fn rest(&mut self, started: Instant) {
        self.due = Some(started + (started.elapsed() * REST_FACTOR).min(LONGEST_REST));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_read_rests_unless_somebody_asks() {
        let mut pace = Pace::default();
        assert!(pace.is_due(Freshness::Routine));
        pace.rest(Instant::now() - Duration::from_secs(1));
        assert!(!pace.is_due(Freshness::Routine));
        assert!(pace.is_due(Freshness::Exact));
    }
}
