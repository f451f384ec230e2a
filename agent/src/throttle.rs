//! Spaces out the reads whose cost grows with the node's load and that have no cheap test for change.

use std::time::{Duration, Instant};

use nix::time::ClockId;

/// A read is repeated after this many times its cost, which holds it to 0.1% of a core.
pub const DELAY_FACTOR: u32 = 1000;
/// The longest that a throttle puts off a read, unless that would take more than 0.4% of a core.
pub const MAX_AGE: Duration = Duration::from_secs(60);
const LEAST_DELAY_FACTOR: u32 = 250;
const MAX_AGE_OF_A_HEAVY_READ: Duration = Duration::from_secs(300);

/// How current a scan must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// A requested scan: read everything now.
    Exact,
    /// A periodic scan: a costly read may be a minute old. That of an unchanged pod or a huge firewall may be five.
    Routine,
}

/// The CPU time that this thread has used. By the wall clock, a read on an overloaded node would look costly, and
/// the agent would look least often where it is needed most.
#[derive(Clone, Copy)]
pub struct CpuTime(Duration);

impl CpuTime {
    pub fn now() -> Self {
        Self(ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default())
    }

    pub fn elapsed(self) -> Duration {
        Self::now().0.saturating_sub(self.0)
    }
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

    /// Notes that this thread has just ended a read which it began at `started`.
    pub fn record_read(&mut self, started: CpuTime) {
        self.record_cost(started.elapsed());
    }

    /// The same, for a read that has to show a fault within seconds. It may take 0.5% of a core.
    pub fn record_short_read(&mut self, started: CpuTime) {
        self.record_cost(started.elapsed() / 5);
    }

    /// The same, for a read that seldom shows anything new. It gets a fifth of the usual share, as long as that keeps
    /// it within a minute.
    pub fn record_background_read(&mut self, started: CpuTime) {
        let cost = started.elapsed();
        self.record_cost((cost * 5).min(MAX_AGE / DELAY_FACTOR).max(cost));
    }

    /// The same, for a read that can always wait a minute.
    pub fn record_rare_read(&mut self, started: CpuTime) {
        self.record_cost(started.elapsed().max(MAX_AGE / DELAY_FACTOR));
    }

    /// Notes that a call to another program has just ended. Only the wait tells what it cost there.
    pub fn record_call(&mut self, started: Instant) {
        self.record_cost(started.elapsed().min(MAX_AGE / DELAY_FACTOR));
    }

    fn record_cost(&mut self, cost: Duration) {
        let longest = (cost * LEAST_DELAY_FACTOR).clamp(MAX_AGE, MAX_AGE_OF_A_HEAVY_READ);
        self.due = Some(Instant::now() + (cost * DELAY_FACTOR).min(longest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_read_is_delayed_unless_a_scan_is_requested() {
        let mut throttle = Throttle::default();
        assert!(throttle.is_due(Freshness::Routine));
        throttle.record_call(Instant::now() - Duration::from_secs(1));
        assert!(!throttle.is_due(Freshness::Routine));
        assert!(throttle.is_due(Freshness::Exact));
    }

    #[test]
    fn a_read_is_charged_for_its_work_and_not_for_its_wait() {
        let delay_after = |read: fn(CpuTime)| {
            let (mut throttle, started) = (Throttle::default(), CpuTime::now());
            read(started);
            throttle.record_read(started);
            throttle.due.unwrap().saturating_duration_since(Instant::now())
        };
        assert!(delay_after(|_| std::thread::sleep(Duration::from_millis(100))) < MAX_AGE / 2);
        assert!(delay_after(|started| while started.elapsed() < Duration::from_millis(100) {}) > MAX_AGE / 2);
    }
}
