//! How long clients have waited for their work, or in vain until their time ran out.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

/// In seconds: from a cached proof to the default time limit.
const BOUNDS: [f64; 16] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
];
const RECENT_SAMPLES: usize = 1000;

/// Of every request since the start.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Histogram {
    within_bound: [u64; BOUNDS.len()],
    pub count: u64,
    pub total_seconds: f64,
}

impl Histogram {
    /// Each bound, with the number of requests that took no longer.
    pub(crate) fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS.into_iter().zip(self.within_bound)
    }
}

/// Of the latest requests.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct RequestTime {
    pub samples: usize,
    pub median_seconds: f64,
    pub p99_seconds: f64,
}

#[derive(Default)]
pub(super) struct RequestTimes {
    pub histogram: Histogram,
    recent: VecDeque<Duration>,
}

impl RequestTimes {
    pub(super) fn record(&mut self, time: Duration) {
        let (histogram, seconds) = (&mut self.histogram, time.as_secs_f64());
        histogram.count += 1;
        histogram.total_seconds += seconds;
        for (bound, count) in BOUNDS.into_iter().zip(&mut histogram.within_bound) {
            *count += u64::from(seconds <= bound);
        }
        self.recent.truncate(RECENT_SAMPLES - 1);
        self.recent.push_front(time);
    }

    pub(super) fn recent(&self) -> Option<RequestTime> {
        let mut times = Vec::from(self.recent.clone());
        times.sort_unstable();
        let samples = times.len();
        let at = |percent: usize| times[(samples * percent).div_ceil(100) - 1].as_secs_f64();
        (samples > 0).then(|| RequestTime { samples, median_seconds: at(50), p99_seconds: at(99) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_of_the_latest_thousand_and_buckets_of_all() {
        let mut times = RequestTimes::default();
        assert_eq!(times.recent(), None);
        times.record(Duration::from_secs(1000));
        (1..=1000).for_each(|time| times.record(Duration::from_millis(time)));
        let expected = RequestTime { samples: 1000, median_seconds: 0.5, p99_seconds: 0.99 };
        assert_eq!(times.recent(), Some(expected));
        let buckets: Vec<_> = times.histogram.buckets().collect();
        assert_eq!([buckets[0], buckets[7], buckets[15]], [(0.001, 1), (0.25, 250), (300.0, 1000)]);
        assert_eq!(times.histogram.count, 1001);
        assert!((times.histogram.total_seconds - 1500.5).abs() < 1e-6);
    }
}
