//! The pause before a failed call is tried again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST_PAUSE: Duration = Duration::from_millis(400);

/// Pauses that double. Each is lengthened by up to itself at random, so that clients do not return together.
#[derive(Debug)]
pub struct Backoff {
    longest: Duration,
    pauses: ExponentialBackoff,
}

impl Backoff {
    /// The pauses stop doubling at `longest`.
    pub fn up_to(longest: Duration) -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(longest);
        Self { longest, pauses: pauses.with_jitter().without_max_times().build() }
    }

    /// The next pause, which comes on top of the time that the server asked for.
    pub fn pause(&mut self, retry_after: Duration) -> Duration {
        retry_after + self.pauses.next().unwrap_or(self.longest)
    }

    /// Starts again from the shortest pause.
    pub fn reset(&mut self) {
        *self = Self::up_to(self.longest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_limit_and_add_to_the_time_that_the_server_asked_for() {
        let longest = Duration::from_secs(8);
        let mut backoff = Backoff::up_to(longest);
        let pauses: Vec<_> = (0..100).map(|_| backoff.pause(Duration::ZERO)).collect();
        assert!(pauses[0] < Duration::from_secs(1));
        assert!(pauses[10..].iter().all(|pause| (longest..=2 * longest).contains(pause)));
        backoff.reset();
        assert_eq!(backoff.pause(Duration::from_secs(60)).as_secs(), 60);
    }
}
