//! `hashloom search`.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use serde::Serialize;

use super::{Context, print};
use crate::failure::Failure;
use crate::input;
use crate::monitor::rate;
use crate::standalone::{self, Progress, Query};
use crate::work::Target;

const BAR_STEPS: u64 = 1000;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("goal").required(true))]
pub(crate) struct Arguments {
    /// The header; its nonce bytes are ignored, and may be left out
    #[arg(long, value_name = "HEX")]
    header: String,
    /// The target, as a big-endian number
    #[arg(long, group = "goal", value_name = "HEX", value_parser = parse_target)]
    target: Option<Target>,
    /// The target in Bitcoin's compact form, such as 1d00ffff
    #[arg(long, group = "goal", value_name = "HEX", value_parser = parse_bits)]
    bits: Option<Target>,
    /// The first nonce, in decimal or 0x hex; it is rounded up to the algorithm's step
    #[arg(long, value_name = "N", value_parser = parse_number::<u64>, default_value = "0")]
    start: u64,
    /// How many nonces to try [default: all]
    #[arg(long, value_name = "N", value_parser = parse_number::<u128>)]
    count: Option<u128>,
    /// Add one to the 4-byte little-endian field at this offset whenever the nonces are spent
    #[arg(long, value_name = "OFFSET", value_parser = parse_number::<usize>)]
    roll: Option<usize>,
    /// Print every hit in order, rather than the lowest
    #[arg(long)]
    all: bool,
}

fn parse_target(text: &str) -> Result<Target, &'static str> {
    Target::from_pasted(text).ok_or("expected 1 to 64 hex digits")
}

fn parse_bits(text: &str) -> Result<Target, &'static str> {
    let bits = parse_target(text).ok().and_then(|number| u32::try_from(number.0).ok());
    bits.and_then(Target::from_compact)
        .ok_or("expected a compact target that is not negative and fits 256 bits, such as 1d00ffff")
}

fn parse_number<T: TryFrom<u128>>(text: &str) -> Result<T, &'static str> {
    let number = match input::hex::digits(text) {
        Ok(digits) if text.contains(['x', 'X']) => u128::from_str_radix(&digits, 16),
        _ => text.trim().parse(),
    };
    let number = number.map_err(|_| "expected a whole number, in decimal or 0x hex")?;
    number.try_into().map_err(|_| "the number is too large")
}

#[derive(Serialize)]
struct Line {
    nonce: String,
    header: String,
    digest: String,
}

pub(super) fn run(arguments: Arguments, context: &Context) -> Result<(), Failure> {
    let Arguments { header, target, bits, start, count, roll, all } = arguments;
    let algorithm = context.one_algorithm()?;
    let header = input::hex::bytes(&header)
        .map_err(|error| Failure::Usage(format!("--header is not hex: {error}")))?;
    let from_bits = bits.map(|target| target.top_bytes(algorithm.rule()));
    let target = target.or(from_bits).expect("clap requires one");
    let nonce_digits = 2 * algorithm.layout().nonce_bytes;
    let expected = (!all).then(|| target.expected_hashes(algorithm.rule()));
    let query = Query { algorithm, header, target, start, count, roll, all };

    let devices = context.open_devices()?;
    let mut meter = Meter::new(expected);
    let observe = |progress: Progress| match progress {
        Progress::Hit(hit) => {
            let line = Line {
                nonce: format!("0x{:0nonce_digits$x}", hit.nonce),
                header: hex::encode(hit.header),
                digest: hex::encode(hit.digest),
            };
            meter.bar.suspend(|| print(serde_json::to_string(&line).expect("strings serialise")))
        }
        Progress::Searched { done, total } => {
            meter.show(done as f64, total as f64);
            Ok(())
        }
    };
    let found = standalone::block_on(standalone::search(devices, &query, observe));
    meter.bar.finish_and_clear();
    match found? {
        0 => Err(Failure::Unmet("no nonce in the range meets the target".into())),
        _ => Ok(()),
    }
}

/// A progress bar, which hides itself unless standard error is a terminal.
struct Meter {
    bar: ProgressBar,
    /// The mean nonces for each hit, if the first hit ends the search.
    expected: Option<f64>,
    /// The last moment at which nothing had been searched, so that compiling does not count.
    began: Instant,
}

impl Meter {
    fn new(expected: Option<f64>) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid");
        Self { bar: ProgressBar::new(BAR_STEPS).with_style(style), expected, began: Instant::now() }
    }

    fn show(&mut self, done: f64, total: f64) {
        if done == 0.0 {
            self.began = Instant::now();
            return self.bar.set_message("compiling");
        }
        let speed = done / self.began.elapsed().as_secs_f64();
        let time =
            |nonces: f64| HumanDuration(Duration::from_secs_f64((nonces / speed).clamp(0.0, 1e15)));
        let (fraction, outlook) = match self.expected.filter(|&expected| expected < total) {
            Some(expected) => {
                let chance = 1.0 - (-done / expected).exp();
                (chance, format!("{:.0} % chance so far; mean {}", chance * 100.0, time(expected)))
            }
            None => {
                let (part, left) = (done / total, time(total - done));
                (part, format!("{:.0} % of the range; {left} left", part * 100.0))
            }
        };
        self.bar.set_position((fraction * BAR_STEPS as f64) as u64);
        self.bar.set_message(format!("{}; {outlook}", rate(speed)));
    }
}
