//! The time spent mining, and the rate over time.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

const MAX_SAMPLES: usize = 240;
/// The gap between samples doubles each time that they fill up, until they span about an hour.
const FIRST_GAP: Duration = Duration::from_secs(1);
const LAST_GAP: Duration = Duration::from_secs(16);
/// Shares come by luck, so the rate that they imply is averaged over this many samples.
const IMPLIED_SAMPLES: usize = 40;

/// The counters at one moment.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub at: Instant,
    pub hashes: u64,
    pub accepted_hashes: f64,
}

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Point {
    uptime_seconds: f64,
    hashes_per_second: f64,
    implied_hashes_per_second: f64,
}

pub(super) struct History {
    pub started: Instant,
    pub latest: Sample,
    /// Leaves out the time without work, and that spent compiling.
    pub mining_time: Duration,
    /// Unlike a sample's count, this does not wrap.
    pub hashes: f64,
    samples: VecDeque<Sample>,
    gap: Duration,
}

impl History {
    pub(super) fn new(started: Instant) -> Self {
        let latest = Sample { at: started, hashes: 0, accepted_hashes: 0.0 };
        let (samples, mining_time) = ([latest].into(), Duration::ZERO);
        Self { started, latest, mining_time, hashes: 0.0, samples, gap: FIRST_GAP }
    }

    pub(super) fn record(&mut self, sample: Sample, has_work: bool) {
        let hashes = sample.hashes.wrapping_sub(self.latest.hashes);
        if has_work || hashes > 0 {
            self.mining_time += sample.at - self.latest.at;
        }
        self.hashes += hashes as f64;
        self.latest = sample;
        if self.samples.back().is_some_and(|last| sample.at - last.at < self.gap) {
            return;
        }
        self.samples.push_back(sample);
        if self.samples.len() > MAX_SAMPLES && self.gap < LAST_GAP {
            self.gap *= 2;
            self.samples = self.samples.iter().copied().step_by(2).collect();
        } else if self.samples.len() > MAX_SAMPLES {
            self.samples.pop_front();
        }
    }

    /// A total's mean over the time spent mining.
    pub(super) fn mean(&self, total: f64) -> f64 {
        if self.mining_time.is_zero() { 0.0 } else { total / self.mining_time.as_secs_f64() }
    }

    /// Oldest first.
    pub(super) fn points(&self) -> Vec<Point> {
        let point = |number: usize| {
            let (now, last) = (self.samples[number], self.samples[number - 1]);
            let earlier = self.samples[number.saturating_sub(IMPLIED_SAMPLES)];
            Point {
                uptime_seconds: (now.at - self.started).as_secs_f64(),
                hashes_per_second: now.hashes.wrapping_sub(last.hashes) as f64
                    / (now.at - last.at).as_secs_f64(),
                implied_hashes_per_second: (now.accepted_hashes - earlier.accepted_hashes)
                    / (now.at - earlier.at).as_secs_f64(),
            }
        };
        (1..self.samples.len()).map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(history: &History, second: u64, hashes: u64) -> Sample {
        let at = history.started + Duration::from_secs(second);
        Sample { at, hashes, accepted_hashes: 500.0 * second as f64 }
    }

    #[test]
    fn the_mean_leaves_out_the_time_without_work() {
        let mut history = History::new(Instant::now());
        assert_eq!(history.mean(history.hashes), 0.0);
        for (second, hashes, has_work) in
            [(5, 0, false), (6, 100, true), (7, 200, false), (60, 200, false), (62, 200, true)]
        {
            history.record(sample(&history, second, hashes), has_work);
        }
        assert_eq!(history.mining_time, Duration::from_secs(4));
        assert_eq!(history.mean(history.hashes), 50.0);
    }

    #[test]
    fn a_day_of_samples_leaves_the_last_hour() {
        let mut history = History::new(Instant::now());
        for second in 1..=86_400 {
            history.record(sample(&history, second, 1000 * second), true);
        }
        let points = history.points();
        assert_eq!(points.len(), MAX_SAMPLES - 1);
        let span = points[points.len() - 1].uptime_seconds - points[0].uptime_seconds;
        assert!((3600.0..4000.0).contains(&span), "{span}");
        for point in points {
            assert_eq!((point.hashes_per_second, point.implied_hashes_per_second), (1e3, 500.0));
        }
    }
}
