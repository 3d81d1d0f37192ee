//! Finds the difficulty at which a miner of any speed sends shares at the wanted interval.
//!
//! It starts hard and falls until the first share, because a start that is too easy would flood
//! the pool. From then on it follows the measured rate. A miner that sends nothing even at the
//! easiest is on standby. It would come back at full speed, so its difficulty goes up again.

use std::time::Duration;

use tokio::time::Instant;

/// The test pool's, where someone is waiting to see shares.
pub(super) const TEST_INTERVAL: Duration = Duration::from_millis(200);
/// In front of a node, a share only measures the rate: to about 10 % over a few minutes.
pub(super) const NODE_INTERVAL: Duration = Duration::from_secs(2);
/// About right for one fast GPU.
const FIRST: f64 = 1.0;
/// 256 hashes a share.
const LOWEST: f64 = 1.0 / (1 << 24) as f64;
const HIGHEST: f64 = 1e12;
/// The fall for each interval without a share: ten intervals from a GPU down to one CPU thread.
const FALL: f64 = 4.0;
/// For a standby that has never mined: a CPU soon meets it, and a GPU does not drown in shares.
const RESTING: f64 = 1.0 / 1024.0;
/// How long a standby rests before the next fall, which finds a miner that is merely slow.
const REST: Duration = Duration::from_secs(60);
/// For how many intervals the lowest difficulty is tried.
const LAST_CHANCE: u32 = 5;
/// A measurement ends after this many shares, or the time that they should take.
const WINDOW_SHARES: u32 = 10;
/// Chance seldom takes a window's rate this far from the truth.
const TOLERANCE: f64 = 2.0;
/// Shares that arrive together would otherwise mean an infinite rate.
const MAX_RISE: f64 = 256.0;

pub(super) struct Difficulty {
    value: f64,
    phase: Phase,
    interval: Duration,
    /// No guess goes above this, which is a block's difficulty, since a miner keeps what is under
    /// its share's. A measurement may: then the miner alone finds a block in every interval.
    ceiling: f64,
    /// Where it rests: the last value that was measured to fit, or that the miner suggested.
    fitting: f64,
}

enum Phase {
    Fixed,
    Falling { since: Instant },
    Resting { since: Instant },
    Measuring { since: Instant, shares: u32, work: f64 },
}

impl Difficulty {
    pub(super) fn new(fixed: Option<f64>, interval: Duration, network: f64, now: Instant) -> Self {
        let ceiling = network.clamp(LOWEST, HIGHEST);
        let (value, phase, fitting) = match fixed {
            Some(value) => (value, Phase::Fixed, value),
            None => (FIRST.min(ceiling), Phase::Falling { since: now }, RESTING.min(ceiling)),
        };
        Self { value, phase, interval, ceiling, fitting }
    }

    pub(super) fn value(&self) -> f64 {
        self.value
    }

    /// When [`Self::review`] is next due.
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Fixed => None,
            Phase::Falling { since } if self.value > LOWEST => Some(since + self.interval),
            Phase::Falling { since } => Some(since + self.interval * LAST_CHANCE),
            Phase::Resting { since } => Some(since + REST),
            Phase::Measuring { since, .. } => Some(since + self.interval * WINDOW_SHARES),
        }
    }

    /// Goes on from the miner's own guess, unless the difficulty is fixed.
    pub(super) fn suggest(&mut self, value: f64, now: Instant) {
        if !matches!(self.phase, Phase::Fixed) {
            self.value = value.clamp(LOWEST, self.ceiling);
            self.fitting = self.value;
            self.measure_from(now);
        }
    }

    /// Counts an accepted share, at the difficulty of its own job.
    pub(super) fn count_share(&mut self, difficulty: f64, now: Instant) {
        match &mut self.phase {
            Phase::Fixed => {}
            Phase::Falling { .. } | Phase::Resting { .. } => self.measure_from(now),
            Phase::Measuring { shares, work, .. } => {
                *shares += 1;
                *work += difficulty;
            }
        }
    }

    pub(super) fn review(&mut self, now: Instant) {
        let due = self.deadline().is_some_and(|deadline| now >= deadline);
        match self.phase {
            Phase::Falling { .. } if due && self.value == LOWEST => {
                (self.value, self.phase) = (self.fitting, Phase::Resting { since: now });
            }
            Phase::Falling { .. } | Phase::Resting { .. } | Phase::Measuring { shares: 0, .. }
                if due =>
            {
                self.value = (self.value / FALL).max(LOWEST);
                self.phase = Phase::Falling { since: now };
            }
            Phase::Measuring { since, shares, work } if due || shares >= WINDOW_SHARES => {
                let measured = work * self.interval.div_duration_f64(now - since);
                if !(1.0 / TOLERANCE..=TOLERANCE).contains(&(measured / self.value)) {
                    self.value = measured.min(self.value * MAX_RISE).clamp(LOWEST, HIGHEST);
                }
                self.fitting = self.value;
                self.measure_from(now);
            }
            _ => {}
        }
    }

    fn measure_from(&mut self, now: Instant) {
        self.phase = Phase::Measuring { since: now, shares: 0, work: 0.0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Mines `shares` shares at a steady rate, and returns the time that they took.
    fn mine(
        difficulty: &mut Difficulty,
        now: &mut Instant,
        hashes_per_second: f64,
        shares: u32,
        random: &mut fastrand::Rng,
    ) -> f64 {
        let (began, mut found) = (*now, 0);
        while found < shares {
            let mean_wait = difficulty.value() * 2f64.powi(32) / hashes_per_second;
            let share = *now + Duration::from_secs_f64(-(1.0 - random.f64()).ln() * mean_wait);
            *now = difficulty.deadline().map_or(share, |deadline| deadline.min(share));
            if *now == share {
                found += 1;
                difficulty.count_share(difficulty.value(), *now);
            }
            difficulty.review(*now);
        }
        (*now - began).as_secs_f64()
    }

    #[test]
    fn twenty_shares_take_under_fifteen_seconds_at_any_speed() {
        for rate in [2e4, 2e5, 3e6, 5e7, 1.8e9, 12e9, 1e11] {
            for seed in 0..1000 {
                let (mut now, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
                let seconds = mine(
                    &mut Difficulty::new(None, TEST_INTERVAL, f64::INFINITY, now),
                    &mut now,
                    rate,
                    20,
                    &mut random,
                );
                assert!((0.2..15.0).contains(&seconds), "{seconds} s at {rate} H/s, seed {seed}");
            }
        }
    }

    #[test]
    fn it_follows_a_miner_whose_speed_changes() {
        let (mut now, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
        let mut difficulty = Difficulty::new(None, TEST_INTERVAL, f64::INFINITY, now);
        for rate in [1e5, 1e12, 1e6, 1e9] {
            assert!(mine(&mut difficulty, &mut now, rate, 50, &mut random) < 25.0);
            let interval = mine(&mut difficulty, &mut now, rate, 500, &mut random) / 500.0;
            assert!((0.1..0.4).contains(&interval), "a share every {interval} s at {rate} H/s");
        }
    }

    #[test]
    fn an_idle_standby_is_nearly_always_ready_for_its_full_speed() {
        for has_mined in [false, true] {
            let mut now = Instant::now();
            let mut difficulty = Difficulty::new(None, TEST_INTERVAL, f64::INFINITY, now);
            if has_mined {
                mine(&mut difficulty, &mut now, 1e10, 100, &mut fastrand::Rng::with_seed(1));
            }
            let (ready, mut too_easy) = (if has_mined { 0.1 } else { RESTING }, Duration::ZERO);
            let end = now + Duration::from_secs(3600);
            while now < end {
                let next = difficulty.deadline().unwrap();
                too_easy += (next - now) * u32::from(difficulty.value() < ready);
                now = next;
                difficulty.review(now);
            }
            assert!(too_easy < Duration::from_secs(200), "{too_easy:?} of an hour");
            assert!(
                mine(&mut difficulty, &mut now, 2e4, 20, &mut fastrand::Rng::with_seed(1)) < 80.0
            );
        }
    }

    #[test]
    fn only_a_miner_that_finds_a_block_every_few_seconds_goes_above_the_networks_difficulty() {
        let (network, random) = (1e-3, &mut fastrand::Rng::with_seed(1));
        for (block_seconds, goes_above) in [(60.0, false), (0.01, true)] {
            let mut now = Instant::now();
            let mut difficulty = Difficulty::new(None, NODE_INTERVAL, network, now);
            let mut highest = difficulty.value();
            difficulty.suggest(1e6, now);
            for _ in 0..500 {
                highest = highest.max(difficulty.value());
                mine(&mut difficulty, &mut now, network * 2f64.powi(32) / block_seconds, 1, random);
            }
            assert_eq!(highest > network, goes_above);
        }
    }

    #[test]
    fn a_fixed_difficulty_never_moves() {
        let mut now = Instant::now();
        let mut difficulty = Difficulty::new(Some(0.5), TEST_INTERVAL, f64::INFINITY, now);
        difficulty.suggest(8.0, now);
        mine(&mut difficulty, &mut now, 1e12, 100, &mut fastrand::Rng::with_seed(1));
        assert_eq!(difficulty.value(), 0.5);
    }
}
