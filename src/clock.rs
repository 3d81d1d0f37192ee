//! A clock that stands still while the process does, so that such time counts against no pool and
//! no device, and lowers no rate.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

/// The longest that the clock's owner sleeps.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// What a freeze counts for, so that time passes even on a machine that is always starved.
const COUNTED: Duration = Duration::from_millis(10);

pub(crate) struct RunningClock {
    read_at: Instant,
    /// A longer gap between two readings means SIGSTOP, a paused machine or a starved one.
    longest_gap: Duration,
    /// How far it is behind the real clock.
    frozen: Duration,
}

impl RunningClock {
    /// For timeouts. Its owner has to read it at each [`Self::alarm`].
    pub(crate) fn new() -> Self {
        Self::starting(Instant::now(), 2 * HEARTBEAT)
    }

    pub(crate) fn starting(at: Instant, longest_gap: Duration) -> Self {
        Self { read_at: at, longest_gap, frozen: Duration::ZERO }
    }

    /// Moves it on to `real`. Returns the time since the last reading, if the process was frozen.
    pub(crate) fn advance(&mut self, real: Instant) -> Option<Duration> {
        let gap = real - std::mem::replace(&mut self.read_at, real);
        let freeze = (gap > self.longest_gap).then_some(gap)?;
        self.frozen += freeze - COUNTED;
        Some(freeze)
    }

    pub(crate) fn now(&mut self) -> Instant {
        self.advance(Instant::now());
        self.read_at - self.frozen
    }

    /// All the time that it has stood still.
    pub(crate) fn frozen(&mut self) -> Duration {
        self.now();
        self.frozen
    }

    /// When, on the real clock, to read this one again, given a deadline on this one.
    pub(crate) fn alarm(&self, deadline: Option<Instant>) -> Instant {
        let heartbeat = self.read_at + HEARTBEAT;
        deadline.map_or(heartbeat, |deadline| heartbeat.min(deadline + self.frozen))
    }
}

/// How long the machine has slept since the first call. Linux leaves that out of an [`Instant`],
/// but not out of its uptime.
pub(crate) fn time_asleep() -> Duration {
    fn uptime() -> Option<Duration> {
        let text = std::fs::read_to_string("/proc/uptime").ok()?;
        Duration::try_from_secs_f64(text.split(' ').next()?.parse().ok()?).ok()
    }
    static FIRST: LazyLock<(Option<Duration>, std::time::Instant)> =
        LazyLock::new(|| (uptime(), std::time::Instant::now()));
    let (first_uptime, first) = *FIRST;
    let since = |(then, now): (Duration, Duration)| now.saturating_sub(then + first.elapsed());
    // Whole seconds, since the uptime is rounded.
    Duration::from_secs(first_uptime.zip(uptime()).map(since).unwrap_or_default().as_secs())
}
