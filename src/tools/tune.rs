//! `hashloom tune`.

use std::sync::Arc;

use hashloom_kernels::Tuning;
use tracing::warn;

use super::measure::{Measurement, measure};
use super::{Context, MEASURING_SECONDS, heading, print};
use crate::device::profile::{CacheEntry, Profile};
use crate::device::sensors::Sensors;
use crate::device::{Device, DeviceKind, Gpu};
use crate::failure::Failure;
use crate::work::Algorithm;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Goal {
    /// Hashes per second
    Rate,
    /// Hashes per joule
    Efficiency,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What to make the most of
    #[arg(long, ignore_case = true, default_value = "rate")]
    goal: Goal,
    /// How long to measure each variant [default: 1 for rate, 3 for efficiency]
    #[arg(long, value_name = "S", value_parser = crate::input::seconds(MEASURING_SECONDS))]
    seconds: Option<std::time::Duration>,
}

/// The variants of a profile along one dimension.
type Dimension = fn(Profile) -> Vec<Profile>;

fn vary<T: Copy>(best: Profile, values: &[T], set: fn(&mut Profile, T)) -> Vec<Profile> {
    let mut variants = vec![best; values.len()];
    variants.iter_mut().zip(values).for_each(|(variant, &value)| set(variant, value));
    variants
}

/// The first three exist only in PTX.
const DIMENSIONS: [Dimension; 5] = [
    |best| vary(best, &[0, 30, 50, 70, 85, 100], |it, percent| it.tuning.balance = percent),
    |best| vary(best, &[false, true], |it, free| it.tuning.free_registers = free),
    |best| vary(best, &[1, 8], |it, nonces| it.tuning.nonces_per_thread = nonces),
    |best| vary(best, &[128, 256, 512, 1024], |it, threads| it.tuning.block_threads = threads),
    |best| vary(best, &[best.launch_ms / 2, best.launch_ms * 2], |it, ms| it.launch_ms = ms),
];

/// A variant has to win by this much, so that noise does not move the choice off the default.
const MARGIN: f64 = 1.003;

/// Improves on `start` one dimension at a time.
fn climb<E>(
    start: Profile,
    dimensions: &[Dimension],
    mut score: impl FnMut(Profile) -> Result<f64, E>,
) -> Result<Profile, E> {
    let (mut best, mut best_score) = (start, score(start)?);
    for dimension in dimensions {
        let from = best;
        for variant in dimension(from).into_iter().filter(|variant| *variant != from) {
            let scored = score(variant)?;
            if scored > best_score * MARGIN {
                (best, best_score) = (variant, scored);
            }
        }
    }
    Ok(best)
}

pub(super) fn run(arguments: &Arguments, context: &Context) -> Result<(), Failure> {
    let devices = context.open_devices()?;
    let gpus: Vec<_> =
        devices.iter().filter_map(|device| Some((device.as_ref(), device.as_gpu()?))).collect();
    if gpus.is_empty() {
        return print("Nothing to tune: the CPU picks its fastest path each time it starts.");
    }
    let (sensors, algorithm) = (Sensors::open(), context.one_algorithm()?);
    gpus.into_iter()
        .try_for_each(|(device, gpu)| tune(arguments, device, gpu, &sensors, &algorithm))
}

fn tune(
    arguments: &Arguments,
    device: &dyn Device,
    gpu: &dyn Gpu,
    sensors: &Sensors,
    algorithm: &Arc<Algorithm>,
) -> Result<(), Failure> {
    let (info, goal) = (device.info(), arguments.goal);
    let seconds = arguments.seconds.map(|time| time.as_secs_f64()).unwrap_or(match goal {
        Goal::Rate => 1.0,
        Goal::Efficiency => 3.0,
    });
    print(format_args!("{} on {}", algorithm.name, heading(info)))?;
    print(format_args!("BALANCE  REGISTERS  NONCES  THREADS  LAUNCH{}", Measurement::HEADINGS))?;
    let score = |profile: Profile| {
        let measured = measure(&[gpu.with_profile(profile)], sensors, algorithm, seconds)?;
        print(format_args!("{}{}", columns(profile), measured.columns()))?;
        match goal {
            Goal::Rate => Ok(measured.hashes_per_second),
            Goal::Efficiency => measured.hashes_per_joule.ok_or(Failure::Usage(format!(
                "{} reported no energy use; try more --seconds, or --goal rate",
                info.id
            ))),
        }
    };
    let cache = CacheEntry::new(info, gpu, algorithm);
    let first_dimension = match info.kind {
        // A chip whose default is plain code may lack the instructions that balancing uses.
        DeviceKind::Cuda => usize::from(cache.default.tuning.balance == 0),
        _ => 3,
    };
    let best = climb(cache.default, &DIMENSIONS[first_dimension..], score)?;
    let stored = cache.store(&best).inspect_err(|error| {
        warn!("the result cannot be kept, so the defaults stay in use: {error}");
    });
    let kept = stored.map(|path| format!(", and is kept in {}", path.display()));
    print(format_args!("{}  is best{}", columns(best), kept.unwrap_or_default()))
}

fn columns(Profile { tuning, launch_ms }: Profile) -> String {
    let Tuning { balance, block_threads, nonces_per_thread, free_registers } = tuning;
    let registers = if free_registers { "free" } else { "few" };
    format!(
        "{balance:7}  {registers:>9}  {nonces_per_thread:6}  {block_threads:7}  {launch_ms:3} ms"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Profile =
        Profile { tuning: Tuning { balance: 85, ..Tuning::PLAIN }, launch_ms: 20 };

    #[test]
    fn a_card_that_prefers_plain_code_gets_it() {
        let score = |profile: Profile| {
            let Tuning { balance, block_threads, .. } = profile.tuning;
            Ok::<f64, ()>(
                1000.0 - f64::from(balance) - f64::from(block_threads.abs_diff(512))
                    + f64::from(profile.launch_ms),
            )
        };
        let expected =
            Profile { tuning: Tuning { block_threads: 512, ..Tuning::PLAIN }, launch_ms: 40 };
        assert_eq!(climb(START, &DIMENSIONS, score), Ok(expected));
    }

    #[test]
    fn noise_leaves_the_default() {
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!(
            climb(START, &DIMENSIONS, |_| Ok::<f64, ()>(1.0 + random.f64() * 0.002)),
            Ok(START)
        );
    }
}
