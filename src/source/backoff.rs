//! Waits between retries.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(30);

/// Delays that double up to half a minute. Each is cut by up to a half at random, so that a fleet
/// does not return to its pool all at once.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    ceiling: Duration,
}

impl Backoff {
    pub(crate) fn next_delay(&mut self) -> Duration {
        self.ceiling = (self.ceiling * 2).clamp(FIRST, LONGEST);
        self.ceiling.mul_f64(1.0 - fastrand::f64() / 2.0)
    }

    pub(crate) fn reset(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_start_under_a_second_and_level_off() {
        let mut backoff = Backoff::default();
        let delays: Vec<Duration> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[0] <= FIRST && delays[..6].is_sorted());
        assert!(delays[6..].iter().all(|delay| (LONGEST / 2..=LONGEST).contains(delay)));
        assert_ne!(delays[98], delays[99]);
        backoff.reset();
        assert!(backoff.next_delay() <= FIRST);
    }
}
