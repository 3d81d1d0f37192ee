//! The time spent mining, and the rate over time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use crate::clock::RunningClock;
use crate::source::status::MAX_ALGORITHMS;

const MAX_SAMPLES: usize = 240;
/// The step between samples doubles each time that they fill up, until they span about an hour.
const FIRST_STEP: Duration = Duration::from_secs(1);
const LAST_STEP: Duration = Duration::from_secs(16);
const KEPT_SECONDS: f64 = 4000.0;
/// Shares come by luck, so the rate that they imply is averaged over this many samples.
const IMPLIED_SAMPLES: usize = 40;
/// With no sample for this long, the process was stopped or starved, or the machine asleep.
const FROZEN_AFTER: Duration = Duration::from_secs(2);
/// The wall clock was set if it is further than this from where it should be.
const CLOCK_STEP_SECONDS: f64 = 0.05;

/// The counters at one moment.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub at: Instant,
    /// The machine's sleep so far, in which `at` stood still.
    pub asleep: Duration,
    /// In seconds since 1970. It jumps when the clock is set.
    pub time: f64,
    pub hashes: u64,
    pub accepted_hashes: f64,
}

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Point {
    time: f64,
    uptime_seconds: f64,
    hashes_per_second: f64,
    implied_hashes_per_second: f64,
}

/// A time in which the process was frozen.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Gap {
    pub start_time: f64,
    pub end_time: f64,
}

/// Some work, and the time that it took.
#[derive(Clone, Copy, Default)]
pub(super) struct Effort {
    /// Leaves out the time without work, that spent compiling, and the gaps.
    pub time: Duration,
    /// Unlike a sample's count, this does not wrap.
    pub hashes: f64,
}

impl Effort {
    /// A total's mean over that time.
    pub(super) fn mean(&self, total: f64) -> f64 {
        if self.time.is_zero() { 0.0 } else { total / self.time.as_secs_f64() }
    }

    fn add(&mut self, more: Self) {
        *self = Self { time: self.time + more.time, hashes: self.hashes + more.hashes };
    }
}

pub(super) struct History {
    pub started: Instant,
    pub latest: Sample,
    pub total: Effort,
    /// The one that was searched last.
    pub algorithm: String,
    by_algorithm: BTreeMap<String, Effort>,
    /// When the devices last changed from one algorithm to another.
    switched: Instant,
    /// Oldest first.
    pub gaps: VecDeque<Gap>,
    clock: RunningClock,
    /// Leaves out the gaps.
    running_time: Duration,
    /// Each with the running time until then.
    samples: VecDeque<(Sample, Duration)>,
    step: Duration,
}

impl History {
    pub(super) fn new(started: Instant, asleep: Duration, time: f64) -> Self {
        let latest = Sample { at: started, asleep, time, hashes: 0, accepted_hashes: 0.0 };
        Self {
            started,
            latest,
            total: Effort::default(),
            algorithm: String::new(),
            by_algorithm: BTreeMap::new(),
            switched: started,
            gaps: VecDeque::new(),
            clock: RunningClock::starting(started + asleep, FROZEN_AFTER),
            running_time: Duration::ZERO,
            samples: [(latest, Duration::ZERO)].into(),
            step: FIRST_STEP,
        }
    }

    /// Returns the gap that the sample ends, if any. `algorithm` is what a device could search.
    pub(super) fn record(&mut self, sample: Sample, algorithm: Option<&str>) -> Option<Gap> {
        let earlier = std::mem::replace(&mut self.latest, sample);
        let (passed, hashes) = (sample.at - earlier.at, sample.hashes.wrapping_sub(earlier.hashes));
        let freeze = self.clock.advance(sample.at + sample.asleep);
        let step = sample.time - earlier.time - freeze.unwrap_or(passed).as_secs_f64();
        if step.abs() > CLOCK_STEP_SECONDS {
            self.shift_times(step);
        }
        let gap = freeze
            .map(|it| Gap { start_time: sample.time - it.as_secs_f64(), end_time: sample.time });
        let ran = if gap.is_none() { passed } else { Duration::ZERO };
        self.running_time += ran;
        let time = if algorithm.is_some() || hashes > 0 { ran } else { Duration::ZERO };
        self.add_effort(Effort { time, hashes: hashes as f64 }, algorithm);
        self.gaps.extend(gap);
        if self.samples.back().is_none_or(|&(_, then)| self.running_time - then >= self.step) {
            self.samples.push_back((sample, self.running_time));
        }
        self.forget(sample.time - KEPT_SECONDS);
        gap
    }

    fn add_effort(&mut self, effort: Effort, algorithm: Option<&str>) {
        self.total.add(effort);
        if let Some(new) = algorithm.filter(|&new| new != self.algorithm)
            && !std::mem::replace(&mut self.algorithm, new.into()).is_empty()
        {
            // The hashes of this sample are of both algorithms, so they count for neither.
            self.switched = self.latest.at;
        } else {
            if self.by_algorithm.len() > MAX_ALGORITHMS {
                self.by_algorithm.clear();
            }
            self.by_algorithm.entry(self.algorithm.clone()).or_default().add(effort);
        }
    }

    /// The clock has been set, and the past moves with it.
    fn shift_times(&mut self, seconds: f64) {
        let of_gaps = self.gaps.iter_mut().flat_map(|gap| [&mut gap.start_time, &mut gap.end_time]);
        let of_samples = self.samples.iter_mut().map(|(sample, _)| &mut sample.time);
        of_gaps.chain(of_samples).for_each(|time| *time += seconds);
    }

    fn forget(&mut self, before: f64) {
        if self.samples.len() > MAX_SAMPLES && self.step < LAST_STEP {
            self.step *= 2;
            self.samples = self.samples.iter().copied().step_by(2).collect();
        }
        // The first sample is only the base of the first point.
        while self.samples.len() > MAX_SAMPLES
            || self.samples.get(1).is_some_and(|(sample, _)| sample.time < before)
        {
            self.samples.pop_front();
        }
        let first_time = self.samples[0].0.time.max(before);
        while self.gaps.len() > MAX_SAMPLES
            || self.gaps.front().is_some_and(|gap| gap.end_time < first_time)
        {
            self.gaps.pop_front();
        }
    }

    /// All that has gone into the algorithm that was searched last.
    pub(super) fn effort(&self) -> Effort {
        self.by_algorithm.get(&self.algorithm).copied().unwrap_or_default()
    }

    /// Oldest first. Rates are over the time in which the process ran.
    pub(super) fn points(&self) -> Vec<Point> {
        let mut busy_samples = 0;
        let point = |number: usize| {
            let (now, running_time) = self.samples[number];
            let back = |samples: usize| {
                let (sample, then) = self.samples[number.saturating_sub(samples)];
                (sample, (running_time - then).as_secs_f64())
            };
            let (last, step) = back(1);
            // An average that reached into an outage would show earnings fading slowly through it,
            // and one that reached past a switch would mix two algorithms.
            let is_break =
                now.hashes == last.hashes || (last.at < self.switched && self.switched <= now.at);
            busy_samples = if is_break { 0 } else { busy_samples + 1 };
            let (earlier, span) = back(busy_samples.clamp(1, IMPLIED_SAMPLES));
            Point {
                time: now.time,
                uptime_seconds: (now.at - self.started).as_secs_f64(),
                hashes_per_second: now.hashes.wrapping_sub(last.hashes) as f64 / step,
                implied_hashes_per_second: (now.accepted_hashes - earlier.accepted_hashes) / span,
            }
        };
        (1..self.samples.len()).map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a sample each second. The wall clock first jumps by `jump`.
    fn run(history: &mut History, jump: f64, seconds: u32, rate: u64, has_work: bool) {
        let mut sample = Sample { time: history.latest.time + jump, ..history.latest };
        for _ in 0..seconds {
            sample.at += Duration::from_secs(1);
            sample.time += 1.0;
            sample.hashes += rate;
            sample.accepted_hashes += rate as f64 / 2.0;
            history.record(sample, has_work.then_some("bsl"));
        }
    }

    fn assert_steady(history: &History) {
        let points = history.points();
        assert!(points.is_sorted_by(|earlier, later| earlier.time < later.time));
        for point in points {
            assert_eq!((point.hashes_per_second, point.implied_hashes_per_second), (1e3, 500.0));
        }
    }

    #[test]
    fn the_mean_leaves_out_the_time_without_work() {
        let mut history = History::new(Instant::now(), Duration::ZERO, 0.0);
        assert_eq!(history.effort().mean(history.total.hashes), 0.0);
        for (seconds, rate, has_work) in
            [(5, 0, false), (1, 100, true), (1, 100, false), (53, 0, false), (2, 0, true)]
        {
            run(&mut history, 0.0, seconds, rate, has_work);
        }
        assert_eq!(history.total.time, Duration::from_secs(4));
        assert_eq!(history.effort().mean(history.total.hashes), 50.0);
    }

    #[test]
    fn the_implied_rate_falls_and_returns_with_the_work() {
        let mut history = History::new(Instant::now(), Duration::ZERO, 0.0);
        [1000, 0, 1000].into_iter().for_each(|rate| run(&mut history, 0.0, 50, rate, rate > 0));
        for point in history.points() {
            assert_eq!(point.implied_hashes_per_second, point.hashes_per_second / 2.0);
        }
    }

    #[test]
    fn a_day_of_samples_leaves_the_last_hour() {
        let mut history = History::new(Instant::now(), Duration::ZERO, 0.0);
        run(&mut history, 0.0, 86_400, 1000, true);
        let points = history.points();
        assert_eq!(points.len(), MAX_SAMPLES - 1);
        let span = points[points.len() - 1].uptime_seconds - points[0].uptime_seconds;
        assert!((3600.0..4000.0).contains(&span), "{span}");
        assert_steady(&history);
    }

    #[test]
    fn a_stop_or_a_sleep_is_a_gap_and_lowers_no_rate() {
        // Only while the machine sleeps does the monotonic clock stand still.
        for monotonic_seconds in [100, 0] {
            let mut history = History::new(Instant::now(), Duration::ZERO, 0.0);
            run(&mut history, 0.0, 30, 1000, true);
            let at = history.latest.at + Duration::from_secs(monotonic_seconds);
            let asleep = Duration::from_secs(100 - monotonic_seconds);
            let gap =
                history.record(Sample { at, asleep, time: 130.0, ..history.latest }, Some("bsl"));
            assert_eq!(gap, Some(Gap { start_time: 30.0, end_time: 130.0 }));
            run(&mut history, 0.0, 600, 1000, true);
            assert_eq!((history.gaps.len(), history.effort().mean(history.total.hashes)), (1, 1e3));
            assert_steady(&history);
            run(&mut history, 0.0, 4000, 1000, true);
            assert!(history.gaps.is_empty());
        }
    }

    #[test]
    fn setting_the_clock_either_way_keeps_the_history_and_is_no_gap() {
        let mut history = History::new(Instant::now(), Duration::ZERO, 0.0);
        run(&mut history, 0.0, 30, 1000, true);
        run(&mut history, -3600.0, 30, 1000, true);
        assert_steady(&history);
        assert_eq!((history.points().len(), history.gaps.len()), (60, 0));
        run(&mut history, 1e9, 30, 1000, true);
        assert_steady(&history);
        assert_eq!((history.points().len(), history.gaps.len()), (90, 0));
        assert!(history.points().iter().all(|point| point.time > 9e8));
    }
}
