//! A clock that stands still while the process does, so that such time counts against no pool.

use std::time::Duration;

use tokio::time::Instant;

/// The longest that the clock's owner sleeps.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// A longer gap between two readings means SIGSTOP, a paused machine or a starved one.
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// What such a gap counts for, so that time passes even on a machine that is always starved.
const COUNTED: Duration = Duration::from_millis(10);

pub(super) struct RunningClock {
    read_at: Instant,
    /// How far it is behind the real clock.
    frozen: Duration,
}

impl RunningClock {
    pub(super) fn new() -> Self {
        Self { read_at: Instant::now(), frozen: Duration::ZERO }
    }

    pub(super) fn now(&mut self) -> Instant {
        let gap = self.read_at.elapsed();
        self.read_at += gap;
        if gap > LONGEST_GAP {
            self.frozen += gap - COUNTED;
        }
        self.read_at - self.frozen
    }

    /// All the time that it has stood still.
    pub(super) fn frozen(&mut self) -> Duration {
        self.now();
        self.frozen
    }

    /// When, on the real clock, to read this one again, given a deadline on this one.
    pub(super) fn alarm(&self, deadline: Option<Instant>) -> Instant {
        let heartbeat = self.read_at + HEARTBEAT;
        deadline.map_or(heartbeat, |deadline| heartbeat.min(deadline + self.frozen))
    }
}
