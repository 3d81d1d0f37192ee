//! `hashloom bench`.

use std::time::Duration;

use serde::Serialize;

use super::measure::{Measurement, measure};
use super::measure_batch::{BatchRates, measure_batch};
use super::{Context, MEASURING_SECONDS, heading, print};
use crate::device::batch::MAX_BATCH_MESSAGE_BYTES;
use crate::device::sensors::Sensors;
use crate::failure::Failure;
use crate::input::seconds;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How long to measure each algorithm, after warming up
    #[arg(long, value_name = "S", value_parser = seconds(MEASURING_SECONDS), default_value = "5")]
    seconds: Duration,
    /// Print one JSON line for each algorithm
    #[arg(long)]
    json: bool,
    /// Measure the library's batch hashing of messages this long, from and to ordinary memory
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(1..=MAX_BATCH_MESSAGE_BYTES as i64))]
    batch: Option<u32>,
}

#[derive(Serialize)]
struct Line<'a, T> {
    algorithm: &'a str,
    devices: &'a [&'a str],
    #[serde(flatten)]
    result: T,
}

pub(super) fn run(arguments: &Arguments, context: &Context) -> Result<(), Failure> {
    let (devices, mut algorithms) = (context.open_devices()?, context.chosen_or_all());
    // An ordered chain takes only its header, so its batches are measured only when asked for.
    if arguments.batch.is_some() && algorithms.len() > 1 {
        algorithms.retain(|algorithm| !algorithm.chain().is_ordered());
    }
    let has_gpu = devices.iter().any(|device| device.as_gpu().is_some());
    let sensors = if has_gpu { Sensors::open() } else { Sensors::default() };
    let seconds = arguments.seconds.as_secs_f64();
    let ids: Vec<&str> = devices.iter().map(|device| device.info().id.as_str()).collect();
    let width = algorithms.iter().map(|algorithm| algorithm.name.len()).fold(9, usize::max);
    if !arguments.json {
        devices.iter().try_for_each(|device| print(heading(device.info())))?;
        let headings = arguments.batch.map_or(Measurement::HEADINGS, |_| BatchRates::HEADINGS);
        print(format_args!("{:width$}{headings}", "ALGORITHM"))?;
    }
    for algorithm in algorithms {
        let (columns, result) = match arguments.batch {
            None => {
                let measured = measure(&devices, &sensors, &algorithm, seconds)?;
                (measured.columns(), serde_json::to_value(measured))
            }
            Some(bytes) => {
                let rates = measure_batch(&devices, algorithm.chain(), bytes as usize, seconds)?;
                (rates.columns(), serde_json::to_value(rates))
            }
        };
        let json = result.and_then(|result| {
            serde_json::to_string(&Line { algorithm: &algorithm.name, devices: &ids, result })
        });
        print(if arguments.json {
            json.expect("numbers and strings serialise")
        } else {
            format!("{:width$}{columns}", algorithm.name)
        })?;
    }
    Ok(())
}
