//! `hashloom bench`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::measure::{Measurement, measure};
use super::{Context, MEASURING_SECONDS, heading, print};
use crate::device::sensors::Sensors;
use crate::device::{BATCH_BYTES, Device, Fault, MAX_BATCH_MESSAGE_BYTES};
use crate::failure::Failure;
use crate::input::seconds;
use crate::monitor::rate;
use crate::work::Algorithm;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How long to measure each algorithm, after warming up
    #[arg(long, value_name = "S", value_parser = seconds(MEASURING_SECONDS), default_value = "5")]
    seconds: Duration,
    /// Print one JSON line for each algorithm
    #[arg(long)]
    json: bool,
    /// Measure a GPU's batch hashing of messages this long, beside the copy to the card alone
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

#[derive(Serialize)]
struct BatchRates {
    message_bytes: usize,
    /// With the copies to and from the card.
    hashes_per_second: f64,
    copied_messages_per_second: f64,
}

impl BatchRates {
    const HEADINGS: &str = "      HASHED  COPIED ALONE";

    fn columns(&self) -> String {
        let (hashed, copied) = (self.hashes_per_second, self.copied_messages_per_second);
        format!("{:>12}  {:>12}", rate(hashed), rate(copied))
    }
}

pub(super) fn run(arguments: &Arguments, context: &Context) -> Result<(), Failure> {
    let (devices, algorithms) = (context.open_devices()?, context.algorithms());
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
                let rates = measure_batch(&devices, &algorithm, bytes as usize, seconds)?;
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

fn measure_batch(
    devices: &[Arc<dyn Device>],
    algorithm: &Algorithm,
    message_bytes: usize,
    seconds: f64,
) -> Result<BatchRates, Failure> {
    let chain = algorithm.chain();
    chain.check_input(message_bytes as u64).map_err(|error| Failure::Usage(error.to_string()))?;
    let longest = chain.longest_device_input();
    if message_bytes > longest {
        let problem = format!("a GPU hashes messages of up to {longest} bytes with {chain}");
        return Err(Failure::Usage(problem));
    }
    let gpu = devices
        .iter()
        .find_map(|device| device.as_gpu())
        .ok_or(Failure::Usage("--batch measures a GPU; choose one with -d".into()))?;
    let mut hasher = gpu.batch_hasher(chain)?;
    let (message_stride, digest_stride) =
        (message_bytes.next_multiple_of(4), chain.digest_bytes().next_multiple_of(4));
    let count = BATCH_BYTES / message_stride.max(digest_stride);
    let (mut messages, mut digests) =
        (vec![0; count * message_stride], vec![0; count * digest_stride]);
    messages
        .chunks_mut(message_stride)
        .for_each(|message| fastrand::fill(&mut message[..message_bytes]));
    let mut messages_per_second = |and_hash: bool| {
        let (began, mut done) = (Instant::now(), 0);
        while began.elapsed().as_secs_f64() < seconds / 2.0 {
            hasher.upload(&messages)?;
            if and_hash {
                hasher.hash(message_bytes, count as u32, &mut digests)?;
            }
            done += count;
        }
        Ok::<f64, Fault>(done as f64 / began.elapsed().as_secs_f64())
    };
    Ok(BatchRates {
        message_bytes,
        hashes_per_second: messages_per_second(true)?,
        copied_messages_per_second: messages_per_second(false)?,
    })
}
