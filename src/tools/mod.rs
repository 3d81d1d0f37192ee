//! The commands that use the kernels directly, with no work source.

mod algorithms;
mod bench;
mod cases;
mod devices;
mod emit;
mod genesis;
mod grind;
mod hash;
mod header;
mod measure;
mod measure_batch;
mod search;
mod selftest;
mod solver;
mod tune;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tracing::warn;

use crate::daemon::until_stopped;
use crate::device::{self, Device, DeviceSettings};
use crate::failure::Failure;
use crate::runtime::off_thread;
use crate::work::{Algorithm, Catalog};

/// How long a measurement may be asked to take.
const MEASURING_SECONDS: std::ops::RangeInclusive<f64> = 0.01..=86_400.0;

/// What the config file and the global flags settle for every tool.
pub(crate) struct Context {
    pub catalog: Catalog,
    /// From `-a`, or else the file's `algorithm`.
    pub algorithm: Option<Arc<Algorithm>>,
    /// Whether `-a` was given.
    pub algorithm_from_flag: bool,
    pub devices: DeviceSettings,
    /// A tool keeps this up to date, since a signal ends the process without waiting for it.
    pub if_stopped: Arc<Mutex<Option<Stopped>>>,
}

/// What to say if a signal stops a tool, and with which exit status.
pub(crate) enum Stopped {
    Done(String),
    Unmet(String),
}

impl Context {
    fn one_algorithm(&self) -> Result<Arc<Algorithm>, Failure> {
        Ok(self.algorithm.clone().map_or_else(|| self.catalog.resolve(Catalog::DEFAULT), Ok)?)
    }

    /// The one that `-a` names, or else all that have names.
    fn algorithms(&self) -> Vec<Arc<Algorithm>> {
        match &self.algorithm {
            Some(algorithm) if self.algorithm_from_flag => vec![algorithm.clone()],
            _ => self.catalog.iter().cloned().collect(),
        }
    }

    /// The one that `-a` or the file names, or else all that have names.
    fn chosen_or_all(&self) -> Vec<Arc<Algorithm>> {
        self.algorithm.clone().map_or_else(|| self.algorithms(), |chosen| vec![chosen])
    }

    fn open_devices(&self) -> Result<Vec<Arc<dyn Device>>, Failure> {
        Ok(device::open(&self.devices)?)
    }
}

#[derive(clap::Args)]
pub(crate) struct Listing {
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
pub(crate) enum Tool {
    /// Search one header for nonces that meet a target
    Search(search::Arguments),
    /// Build and solve a new chain's first block, and print the lines for chainparams.cpp
    Genesis(genesis::Arguments),
    /// Solve a block header as `bitcoin-util grind` does, with sha256d unless -a is given
    Grind(grind::Arguments),
    /// Print the digests of files, or of lines of hex
    Hash(hash::Arguments),
    /// Measure the sustained hash rate of one algorithm, or of all
    Bench(bench::Arguments),
    /// Print an algorithm's search kernel, or C that verifies it
    Emit(emit::Arguments),
    /// List the algorithms with their dialects and networks, and the stages
    Algorithms(Listing),
    /// List the devices that can search
    Devices(Listing),
    /// Check each device against the host
    Selftest,
    /// Find each GPU's best kernel shape, and keep it in the cache
    Tune(tune::Arguments),
}

impl Tool {
    /// Blocks until the tool is done or a signal stops it.
    pub(crate) fn run(self, context: Context) -> Result<(), Failure> {
        let if_stopped = context.if_stopped.clone();
        let run = move || match self {
            Self::Search(arguments) => search::run(arguments, &context),
            Self::Genesis(arguments) => genesis::run(&arguments, &context),
            Self::Grind(arguments) => grind::run(&arguments, &context),
            Self::Hash(arguments) => hash::run(&arguments, &context),
            Self::Bench(arguments) => bench::run(&arguments, &context),
            Self::Emit(arguments) => emit::run(&arguments, &context),
            Self::Algorithms(listing) => algorithms::run(&listing, &context),
            Self::Devices(listing) => devices::run(&listing, &context),
            Self::Selftest => selftest::run(&context),
            Self::Tune(arguments) => tune::run(&arguments, &context),
        };
        until_stopped(async {
            let outcome = off_thread(run).await;
            *if_stopped.lock() = None;
            outcome
        })?;
        let stopped = if_stopped.lock().take();
        match stopped {
            Some(Stopped::Unmet(message)) => return Err(Failure::Unmet(message)),
            Some(Stopped::Done(message)) => warn!("{message}"),
            None => {}
        }
        Ok(())
    }
}

/// The line that introduces a device's results.
fn heading(info: &device::DeviceInfo) -> String {
    format!("{}: {} ({})", info.id, info.name, info.driver)
}

/// One line of results.
fn print(line: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout(), "{line}").map_err(Failure::Output)
}

/// One line of JSON.
fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    print(serde_json::to_string(value).expect("strings and numbers serialise"))
}
