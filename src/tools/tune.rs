//! `hashloom tune`: the daemon's own race, on work that is only for measuring.

use std::sync::Arc;
use std::time::Duration;

use hashloom_kernels::{Passes, Tuning};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::measure::{Measurement, all_are_searching, start_endless_search};
use super::{Context, MEASURING_SECONDS, heading, print};
use crate::device::cache::CacheEntry;
use crate::device::profile::{Goal, Profile};
use crate::device::sensors::Sensors;
use crate::device::{Device, DeviceInfo};
use crate::engine::{CacheFolder, Engine, Occasion, Score, TunerSettings, TuningState};
use crate::failure::Failure;
use crate::standalone::block_on;

const READ_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, clap::ValueEnum)]
enum AskedGoal {
    /// Hashes per second
    Rate,
    /// Hashes per joule
    Efficiency,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What to make the most of
    #[arg(long, ignore_case = true, default_value = "rate")]
    goal: AskedGoal,
    /// How long to measure a variant at a time
    #[arg(long, value_name = "S", value_parser = crate::input::seconds(MEASURING_SECONDS))]
    #[arg(default_value = "1")]
    seconds: Duration,
}

pub(super) fn run(arguments: &Arguments, context: &Context) -> Result<(), Failure> {
    let devices = context.open_devices()?;
    let gpus: Vec<_> =
        devices.iter().filter_map(|device| Some((device.info(), device.as_gpu()?))).collect();
    if gpus.is_empty() {
        return print("Nothing to tune: the CPU picks its fastest path each time it starts.");
    }
    let (sensors, algorithm) = (Sensors::open(), context.one_algorithm()?);
    let goal = match arguments.goal {
        AskedGoal::Rate => Goal::Rate,
        AskedGoal::Efficiency => Goal::Efficiency,
    };
    let settings = TunerSettings {
        goal: Some(goal),
        cache_folder: CacheFolder::Usual,
        occasion: Occasion::Asked(arguments.seconds),
    };
    gpus.into_iter().try_for_each(|(info, gpu)| {
        if goal == Goal::Efficiency && sensors.read(info).and_then(|it| it.power_watts).is_none() {
            let problem = format!("{} reported no energy use; try --goal rate", info.id);
            return Err(Failure::Usage(problem));
        }
        print(format_args!("{} on {}", algorithm.name, heading(info)))?;
        print(format_args!(
            "BALANCE  REGISTERS  NONCES  THREADS  LAUNCH{}",
            Measurement::HEADINGS
        ))?;
        let entries = CacheEntry::of_each(None, info, gpu, &Passes::new(&algorithm));
        let device: Arc<dyn Device> =
            gpu.with_profiles(entries.iter().map(|it| it.default).collect());
        block_on(async {
            let engine = start_endless_search(vec![device], &algorithm);
            engine.tune(settings.clone());
            let outcome = follow(&engine, info, &sensors).await;
            engine.stop().await;
            outcome
        })
    })
}

/// Feeds the race its readings, and prints its scores as they come.
async fn follow(engine: &Engine, info: &DeviceInfo, sensors: &Sensors) -> Result<(), Failure> {
    let mut printed = 0;
    loop {
        let (sensors, info) = (sensors.clone(), info.clone());
        let reading = spawn_blocking(move || sensors.read(&info)).await;
        engine.take_reading(0, reading.unwrap_or_default());
        sleep(READ_INTERVAL).await;
        all_are_searching(engine)?;
        let Some(tuning) = engine.status().devices.remove(0).tuning else { continue };
        for &(ref pass, profile, score) in tuning.scores.iter().skip(printed) {
            pass.iter().try_for_each(|name| print(format_args!("The {name} pass:")))?;
            print(format_args!("{}{}", columns(profile), measurement(score).columns()))?;
        }
        printed = tuning.scores.len();
        if tuning.state == TuningState::Tuned {
            if tuning.pass.is_some() {
                let folder = tuning.kept_in.and_then(|path| {
                    Some(format!(", and is kept in {}", path.parent()?.display()))
                });
                return print(format_args!(
                    "The best of each pass is chosen{}",
                    folder.unwrap_or_default()
                ));
            }
            let kept = tuning.kept_in.map(|path| format!(", and is kept in {}", path.display()));
            let best = columns(tuning.profile);
            return print(format_args!("{best}  is best{}", kept.unwrap_or_default()));
        }
    }
}

fn measurement(Score { hashes_per_second, spread, seconds, watts }: Score) -> Measurement {
    let hashes_per_joule = watts.map(|watts| hashes_per_second / watts);
    Measurement { hashes_per_second, spread, seconds, watts, hashes_per_joule }
}

fn columns(Profile { tuning, launch_ms }: Profile) -> String {
    let Tuning { balance, block_threads, nonces_per_thread, free_registers } = tuning;
    let registers = if free_registers { "free" } else { "few" };
    format!(
        "{balance:7}  {registers:>9}  {nonces_per_thread:6}  {block_threads:7}  {launch_ms:3} ms"
    )
}
