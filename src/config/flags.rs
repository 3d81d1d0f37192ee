//! The flags that override the config file.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::nano::NanoFlags;
use super::pool_flags::PoolFlags;
use super::server::ServerFlags;
use super::temperature::parse_celsius;
use crate::device::profile::Goal;
use crate::device::{Selector, thread_count};
use crate::input::ListenAddress;
use crate::monitor::log::{Format, Level};

#[derive(Clone, Default)]
pub(crate) struct Flags {
    pub global: GlobalFlags,
    /// None for a command that uses no pool, and so has no need of the pools' secrets.
    pub pools: Option<PoolFlags>,
    pub daemon: DaemonFlags,
    pub nano: NanoFlags,
    /// Only for `hashloom pool`.
    pub server: Option<ServerFlags>,
    /// For `check`, which takes a file with a `[server]` table as `hashloom pool` would.
    pub is_check: bool,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Options for every command")]
pub(crate) struct GlobalFlags {
    /// A TOML config file; flags override it
    #[arg(short, long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// An algorithm that `hashloom algorithms` lists, such as sha256d or decred, or a chain such as
    /// blake2b-256+sha256 [default: bsl]
    #[arg(short, long, alias = "algo", global = true, value_name = "ALGO")]
    pub algorithm: Option<String>,
    /// Comma-separated: gpu, cpu, N, cuda:N, opencl:N, a PCI address or a UUID [default: every
    /// GPU, or the CPU if there is none]
    #[arg(short, long, global = true, value_name = "LIST", value_delimiter = ',')]
    pub devices: Option<Vec<Selector>>,
    /// CPU threads [default: all]
    #[arg(short, long, global = true, value_name = "N", value_parser = thread_count)]
    pub threads: Option<NonZeroUsize>,
    /// The least important messages to log [default: info]
    #[arg(long, global = true, value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<Level>,
    /// How to write the log [default: text]
    #[arg(long, global = true, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<Format>,
    /// The daemon and the pool append their log to this file too
    #[arg(long, global = true, value_name = "FILE", overrides_with = "log_file")]
    pub log_file: Option<PathBuf>,
    /// Keep colour out of the log, as NO_COLOR=1 does
    #[arg(long, global = true, overrides_with = "no_color")]
    pub no_color: bool,
}

// With `overrides_with`, the last one counts: a wrapper script's gives way to the operator's.
#[derive(Clone, Default, PartialEq, clap::Args)]
pub(crate) struct DaemonFlags {
    /// Serve the dashboard, /api/status, /metrics and /healthz there, such as 127.0.0.1:4067
    #[arg(long, value_name = "ADDR", overrides_with = "api")]
    pub api: Option<ListenAddress>,
    /// Turn on POST /api/pause, /api/resume and /api/reload, for requests with this file's token
    #[arg(long, value_name = "FILE", overrides_with = "api_token_file")]
    pub api_token_file: Option<PathBuf>,
    /// What each GPU's kernel is tuned for as it works [default: rate; in a demo, off]
    #[arg(long, value_name = "GOAL", ignore_case = true)]
    pub tune: Option<Goal>,
    /// Exit with status 4 as soon as one device needs a restart, rather than when none is left
    #[arg(long, overrides_with = "exit_on_fatal_fault")]
    pub exit_on_fatal_fault: bool,
    /// Pause an NVIDIA card at this temperature; 0 for never
    #[arg(long, value_name = "CELSIUS", value_parser = parse_celsius)]
    pub max_temp: Option<u32>,
    /// Resume it at this one [default: 10 lower]
    #[arg(long, value_name = "CELSIUS", value_parser = parse_celsius)]
    pub resume_temp: Option<u32>,
    /// Seconds between status lines; 0 for none [default: 10]
    #[arg(long, value_name = "S", overrides_with = "status_interval")]
    pub status_interval: Option<u16>,
}
