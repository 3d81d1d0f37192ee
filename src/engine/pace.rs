//! A kernel's speed by the device's own clock: it sizes launches, and shows when a card has slowed.

use std::time::Duration;

use tokio::time::Instant;

use crate::device::MAX_CANDIDATES;

/// The size of a kernel's first launch, small enough for the slowest chain on one CPU thread. A few
/// launches later the size is right.
const FIRST_LAUNCH: u32 = 256;
/// The largest launch. It leaves a kernel's 32-bit offsets room to run past the end.
const MAX_LAUNCH: u32 = 1 << 31;
/// The least of [`Pace::first_hit_size`]. On the fastest card, it covers the time that the host
/// takes to queue the next launch.
const MIN_FIRST_HIT_LAUNCH: u32 = 1 << 23;
/// The length of a practice launch. It is short, since a job that comes has to wait while the card
/// skips what is left of it.
const PRACTICE_SECONDS: f64 = 0.001;
/// How quickly old launches stop counting towards the size of the next.
const MEMORY_SECONDS: f64 = 0.3;
/// The working time over which a card is judged, so that a hiccup is no fault.
const WINDOW_SECONDS: f64 = 10.0;
/// How many times its due a launch may take before it is believed only if the next does too. A
/// device's clock runs on while the machine sleeps, or while the host is stopped between two driver
/// calls.
const STALL_FACTOR: f64 = 4.0;

/// A launch's work and time: all that the pace, the watchdog and the tuner know of its speed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    pub hashes: u32,
    /// What each costs beside an average one. Only an ordered chain's differ.
    pub weight: f64,
    /// The device's own time for them.
    pub took: Duration,
    pub ended: Instant,
}

/// What a launch's timing has shown.
pub(super) struct Observation {
    /// At the close of each window, its rate as a fraction of the best.
    pub relative_rate: Option<f64>,
    /// The launch is overdue, while the one before was not. A kernel whose smallest launch is
    /// overdue has no hiccups: it is that slow.
    pub is_hiccup: bool,
}

/// Hashes, and the device's time for them. Both are fractional, so that they can fade.
#[derive(Default)]
struct Throughput {
    hashes: f64,
    seconds: f64,
}

/// One kernel's measured speed.
#[derive(Default)]
pub(super) struct Pace {
    /// The device's time that one launch should take.
    launch_seconds: f64,
    recent: Throughput,
    window: Throughput,
    best_rate: f64,
    last_stalled: bool,
    last_overdue: bool,
    /// A cap on the size of launches, lowered when candidates overflow although the target says
    /// that they should not.
    ceiling: u32,
}

impl Pace {
    pub(super) fn new(launch_time: Duration) -> Self {
        Self { launch_seconds: launch_time.as_secs_f64(), ceiling: MAX_LAUNCH, ..Self::default() }
    }

    /// Skips the smallest launches, for a kernel that does the same work as `other`.
    pub(super) fn start_from(&mut self, other: &Self) {
        // Slow enough to be safe, and brief enough for the first real launch to outweigh it.
        let seconds = self.launch_seconds / 1000.0;
        let hashes = other.hashes_per_second() / 4.0 * seconds;
        self.recent =
            if hashes > 0.0 { Throughput { hashes, seconds } } else { Throughput::default() };
    }

    /// The rate of one launch, however many run side by side.
    pub(super) fn hashes_per_second(&self) -> f64 {
        if self.recent.seconds > 0.0 { self.recent.hashes / self.recent.seconds } else { 0.0 }
    }

    /// The nonces that fill a launch's time.
    pub(super) fn full_size(&self) -> u32 {
        if self.recent.seconds == 0.0 {
            return FIRST_LAUNCH;
        }
        ((self.hashes_per_second() * self.launch_seconds) as u32).clamp(1, MAX_LAUNCH)
    }

    /// The nonces that fill a practice launch's time.
    pub(super) fn practice_size(&self) -> u32 {
        ((self.hashes_per_second() * PRACTICE_SECONDS) as u32).clamp(FIRST_LAUNCH, MAX_LAUNCH)
    }

    /// The most nonces whose candidates will fit the device's buffer with room to spare.
    pub(super) fn uncrowded_size(&self, candidate_chance: f64) -> u32 {
        ((MAX_CANDIDATES as f64 / 4.0 / candidate_chance) as u32).min(self.ceiling)
    }

    /// The most nonces for a launch that ends at its first hit. The blocks left over then have to
    /// be skipped one by one, which is quick only if a launch is small beside the whole search.
    /// An easy search gets room for only a few hits, since the host confirms all that a launch finds.
    pub(super) fn first_hit_size(rank_limit: u32) -> u32 {
        let for_one_hit = u32::MAX / rank_limit.saturating_add(1);
        (for_one_hit / 8).max(MIN_FIRST_HIT_LAUNCH.min(for_one_hit.saturating_mul(8)))
    }

    /// Lowers the ceiling after a launch of this size has overflowed, and else raises it a little.
    pub(super) fn note_crowding(&mut self, size: u32, overflowed: bool) {
        let raised = (self.ceiling + self.ceiling / 8 + 1).min(MAX_LAUNCH);
        self.ceiling = if overflowed { (size / 4).max(1) } else { raised };
    }

    /// Takes in a launch. It is complete if it searched all its nonces, and full-sized if time
    /// alone set their number.
    pub(super) fn observe(
        &mut self,
        timing: Timing,
        is_complete: bool,
        is_full_sized: bool,
    ) -> Observation {
        let Timing { hashes, weight, took, .. } = timing;
        // A card may have slowed so far that new jobs cut every one of its launches short.
        let is_overdue = hashes > 0 && took.as_secs_f64() > 2.0 * self.launch_seconds;
        let is_long_enough = is_full_sized || took.as_secs_f64() >= self.launch_seconds / 8.0;
        let shows_speed = is_overdue || is_complete && is_long_enough;
        Observation {
            relative_rate: if shows_speed { self.record(hashes, weight, took) } else { None },
            is_hiccup: !std::mem::replace(&mut self.last_overdue, is_overdue) && is_overdue,
        }
    }

    /// Counts a launch that shows the speed. At the close of each window, returns the
    /// window's rate as a fraction of the best. That is weighed, so that a dear order of stages is
    /// not taken for a failing card.
    fn record(&mut self, hashes: u32, weight: f64, took: Duration) -> Option<f64> {
        let (hashes, seconds) = (f64::from(hashes), took.as_secs_f64());
        let due = self.launch_seconds * (hashes / f64::from(self.full_size())).max(1.0);
        let stalled = self.recent.seconds > 0.0 && seconds > STALL_FACTOR * due;
        if !std::mem::replace(&mut self.last_stalled, stalled) && stalled {
            return None;
        }
        // A short launch ages the past as much as a full one, or shrunken launches would stay so.
        let kept = (-seconds.max(self.launch_seconds) / MEMORY_SECONDS).exp();
        self.recent.hashes = self.recent.hashes * kept + hashes;
        self.recent.seconds = self.recent.seconds * kept + seconds;
        self.window.hashes += hashes * weight;
        self.window.seconds += seconds;
        (self.window.seconds >= WINDOW_SECONDS).then(|| {
            let window = std::mem::take(&mut self.window);
            let rate = window.hashes / window.seconds;
            self.best_rate = self.best_rate.max(rate);
            rate / self.best_rate
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspended_host_is_not_a_slow_card() {
        let launch = Duration::from_millis(20);
        let mut pace = Pace::new(launch);
        let times = (0..2000).map(|i| if i == 700 { Duration::from_secs(600) } else { launch });
        let record = |took| {
            let fraction = pace.record(1_000_000, 1.0, took);
            assert!(pace.full_size().abs_diff(1_000_000) < 10);
            fraction
        };
        let fractions: Vec<f64> = times.filter_map(record).collect();
        assert!(fractions.len() == 3 && fractions.iter().all(|&fraction| fraction > 0.99));
    }
}
