//! Whether an upstream that is alive keeps the devices in nonces.

use std::time::Duration;

use tokio::time::Instant;

/// Time enough to ask for more work over a slow link.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The time for which it has lately had none. That shrinks as fast while it has some, so one that
/// hands out a trickle is found out too.
pub(super) struct Starvation {
    level: Duration,
    as_of: Instant,
    is_growing: bool,
}

impl Starvation {
    pub(super) fn new(now: Instant) -> Self {
        Self { level: Duration::ZERO, as_of: now, is_growing: false }
    }

    /// Returns whether the upstream is exhausted: it has no nonces, and has been waited for enough.
    pub(super) fn update(&mut self, has_nonces: bool, now: Instant) -> bool {
        let passed = now - std::mem::replace(&mut self.as_of, now);
        self.level = match std::mem::replace(&mut self.is_growing, !has_nonces) {
            true => TIMEOUT.min(self.level + passed),
            false => self.level.saturating_sub(passed),
        };
        !has_nonces && self.level == TIMEOUT
    }
}
