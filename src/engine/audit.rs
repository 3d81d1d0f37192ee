//! Tests a device all the time: it is asked for easy candidates, and their count is compared with
//! what chance should give.

use std::time::Duration;

use hashloom_kernels::{ProofOfWork, Rule};

use super::confirm::host_cost;
use crate::device::Device;

/// What the host spends on one device's samples each second, in the units of [`host_cost`]: a
/// fraction of a percent of a core.
const HOST_BUDGET: f64 = 3000.0;
/// The largest fraction of nonces that may be samples. A processor hashes little faster than the
/// host confirms.
const DENSEST_ON_A_CARD: f64 = 1.0 / 8.0;
const DENSEST_ON_A_PROCESSOR: f64 = 1.0 / 16384.0;
/// The faults that are looked for, as the fraction of its candidates that the device still finds.
/// Each also catches the graver ones, only later than their own test does.
const YIELDS: [f64; 4] = [0.0, 0.5, 0.9, 0.98];
/// The evidence at which a device is blamed: a fault explains its counts e^36 times better than
/// luck does. Whatever the counts' sizes, a launch then begins a false alarm with a chance below 4
/// × e^-36, or 10^-15.
const PROOF: f64 = 36.0;
const RANKS: f64 = (1u64 << 32) as f64;

/// The bits of a rank that lie below a short digest, and so tell no two nonces apart.
fn unused_bits(rule: &Rule) -> u32 {
    u32::MAX.checked_shr(8 * rule.compare_bytes as u32).unwrap_or(0)
}

/// The chance that a random digest's rank is at most `limit`.
pub(super) fn chance(rule: &Rule, limit: u32) -> f64 {
    (f64::from(limit | unused_bits(rule)) + 1.0) / RANKS
}

/// The run of launches that speaks most strongly for one fault (Page's cumulative sum).
struct Suspicion {
    /// One of [`YIELDS`].
    fraction: f64,
    /// How much each candidate speaks against the fault.
    weight: f64,
    /// The logarithm of how much likelier these counts are with the fault than without.
    evidence: f64,
    expected: f64,
    found: usize,
}

impl Suspicion {
    fn of(fraction: f64) -> Self {
        // Finite even for a fault that finds nothing, since it may be multiplied by zero.
        let weight = (-fraction.ln()).min(f64::MAX);
        Self { fraction, weight, evidence: 0.0, expected: 0.0, found: 0 }
    }
}

/// The test of one kernel's counts.
pub(super) struct Audit {
    rule: Rule,
    samples_per_launch: f64,
    densest: f64,
    suspicions: [Suspicion; YIELDS.len()],
}

impl Audit {
    /// An audit for launches that take this long, unless chance does not say how many candidates to
    /// expect.
    pub(super) fn new(pow: &ProofOfWork, device: &dyn Device, launch: Duration) -> Option<Self> {
        #[cfg(test)]
        if !device.hashes_every_nonce() {
            return None;
        }
        let samples_per_second = HOST_BUDGET / host_cost(pow).max(2) as f64;
        pow.has_even_ranks().then(|| Self {
            rule: *pow.rule(),
            samples_per_launch: samples_per_second * launch.as_secs_f64()
                / device.parallelism() as f64,
            densest: if device.is_processor() { DENSEST_ON_A_PROCESSOR } else { DENSEST_ON_A_CARD },
            suspicions: YIELDS.map(Suspicion::of),
        })
    }

    /// The rank limit that gives enough samples, when `full_size` nonces fill a launch's time.
    pub(super) fn sample_limit(&self, full_size: u32) -> u32 {
        let density = (self.samples_per_launch / f64::from(full_size)).min(self.densest);
        (density * RANKS) as u32 | unused_bits(&self.rule)
    }

    /// Counts the confirmed candidates among `nonces`. An error says how far they fall short.
    pub(super) fn count(&mut self, nonces: u32, limit: u32, found: usize) -> Result<(), String> {
        let expected = f64::from(nonces) * chance(&self.rule, limit);
        for run in &mut self.suspicions {
            run.evidence += expected * (1.0 - run.fraction) - run.weight * found as f64;
            run.expected += expected;
            run.found += found;
            if run.evidence <= 0.0 {
                (run.evidence, run.expected, run.found) = (0.0, 0.0, 0);
            } else if run.evidence > PROOF {
                let Suspicion { expected, found, .. } = *run;
                self.suspicions = YIELDS.map(Suspicion::of);
                return Err(format!("loses hits: {found} candidates where {expected:.0} were due"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::simulated::Simulated;
    use crate::work::algorithm;

    const LAUNCH: Duration = Duration::from_millis(30);
    /// A launch at 40 GH/s.
    const NONCES: u32 = 1_200_000_000;

    /// When a card that finds this fraction of its candidates is blamed, if it is within `time`.
    fn blamed_after(fraction: f64, time: Duration, seed: u64) -> Option<Duration> {
        let pow = algorithm("sha256d");
        let mut audit = Audit::new(&pow, &*Simulated::new(0, 1.0), LAUNCH).unwrap();
        let limit = audit.sample_limit(NONCES);
        // Counts in the proportions that Poisson's law gives them, to draw from.
        let mean = fraction * f64::from(NONCES) * chance(pow.rule(), limit);
        let (mut share, mut counts) = ((-mean).exp(), Vec::new());
        for count in 0..u8::MAX {
            counts.resize(counts.len() + (share * 1e7).round() as usize, count);
            share *= mean / f64::from(count + 1);
        }
        let (mut random, counts) = (fastrand::Rng::with_seed(seed), &counts[..]);
        for launch in 1..=time.div_duration_f64(LAUNCH) as u32 {
            let found = counts[(random.f64() * counts.len() as f64) as usize];
            if audit.count(NONCES, limit, found.into()).is_err() {
                return Some(LAUNCH * launch);
            }
        }
        None
    }

    #[test]
    fn a_healthy_card_is_not_blamed_in_a_week() {
        assert_eq!(blamed_after(1.0, Duration::from_secs(7 * 24 * 3600), 1), None);
    }

    #[test]
    fn the_more_a_card_loses_the_sooner_it_is_blamed() {
        for (fraction, seconds) in [(0.0, 0.031), (0.5, 0.4), (0.9, 10.0), (0.98, 240.0)] {
            for seed in 0..20 {
                let blamed = blamed_after(fraction, Duration::from_secs_f64(seconds), seed);
                assert!(blamed.is_some(), "{fraction}, seed {seed}");
            }
        }
    }
}
