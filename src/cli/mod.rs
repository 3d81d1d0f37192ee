//! The command line.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::Parser;

use crate::device::{DeviceSettings, Selector};
use crate::failure::Failure;
use crate::tools::{Context, Tool};
use crate::work::Catalog;

#[derive(Parser)]
#[command(version = env!("HASHLOOM_VERSION"), about)]
struct CommandLine {
    /// A built-in algorithm, one from the config file, or a chain such as blake2b-256+sha256
    #[arg(short, long, global = true, value_name = "ALGO")]
    algorithm: Option<String>,
    /// Comma-separated: gpu, cpu, N, cuda:N, opencl:N, a PCI address or a UUID
    #[arg(short, long, global = true, value_name = "LIST", value_delimiter = ',')]
    devices: Vec<Selector>,
    /// CPU threads [default: all]
    #[arg(short, long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(subcommand)]
    command: Tool,
}

pub(crate) fn main() -> ExitCode {
    let line = CommandLine::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    match execute(line) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            tracing::error!("{failure}");
            failure.exit_code()
        }
    }
}

fn execute(line: CommandLine) -> Result<(), Failure> {
    let catalog = Catalog::built_in();
    line.command.run(Context {
        algorithm: line.algorithm.as_ref().map(|name| catalog.resolve(name)).transpose()?,
        algorithm_from_flag: line.algorithm.is_some(),
        catalog,
        devices: DeviceSettings { selectors: line.devices, threads: line.threads },
    })
}
