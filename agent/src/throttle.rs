//! Spaces out the reads whose cost grows with the node's load and that have no cheap test for change.

use std::time::{Duration, Instant};

/// A read is repeated after this many times its own duration, which holds it to 0.1% of a core.
const DELAY_FACTOR: u32 = 1000;
/// The oldest that any part of a routine scan may be.
pub const MAX_AGE: Duration = Duration::from_secs(60);

/// How current a scan must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// A requested scan: read everything now.
    Exact,
    /// A periodic scan: a costly read may be up to a minute old.
    Routine,
}

/// When one costly read is next due.
#[derive(Default)]
pub struct Throttle {
    due: Option<Instant>,
}

impl Throttle {
    pub fn is_due(&self, freshness: Freshness) -> bool {
        freshness == Freshness::Exact || self.due.is_none_or(|due| due <= Instant::now())
    }

    /// Notes that a read which began at `started` has just ended.
    pub fn record_read(&mut self, started: Instant) {
        self.due = Some(started + (started.elapsed() * DELAY_FACTOR).min(MAX_AGE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_read_is_delayed_unless_a_scan_is_requested() {
        let mut throttle = Throttle::default();
        assert!(throttle.is_due(Freshness::Routine));
        throttle.record_read(Instant::now() - Duration::from_secs(1));
        assert!(!throttle.is_due(Freshness::Routine));
        assert!(throttle.is_due(Freshness::Exact));
    }
}
