//! The flags that override the config file.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::nano::NanoFlags;
use crate::device::{Selector, thread_count};
use crate::input::ListenAddress;
use crate::monitor::log::{Format, Level};
use crate::source::stratum::dialect::DialectRef;

#[derive(Clone, Default)]
pub(crate) struct Flags {
    pub global: GlobalFlags,
    /// None for a command that uses no pool, and so has no need of the pools' secrets.
    pub pools: Option<PoolFlags>,
    pub daemon: DaemonFlags,
    pub nano: NanoFlags,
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
}

/// URLs stay text here, since clap would quote a bad one with its password.
#[derive(Clone, Default, PartialEq, clap::Args)]
pub(crate) struct PoolFlags {
    /// A pool (stratum+tcp://, stratum+ssl://, ws://, wss://, host:port) or a node (http://,
    /// https://). Repeat it for backups
    #[arg(short = 'o', long = "url", value_name = "URL")]
    pub urls: Vec<String>,
    /// The login, often wallet.worker. One for all pools, or one for each
    #[arg(short, long = "user", value_name = "USER")]
    pub users: Vec<String>,
    /// One for all pools, or one for each. Other users of the machine can see it, unlike
    /// HASHLOOM_PASSWORD in the environment
    #[arg(short, long = "password", alias = "pass", value_name = "PASS")]
    #[arg(allow_hyphen_values = true)]
    pub passwords: Vec<String>,
    /// The pool's form of Stratum [default: the algorithm's own]
    #[arg(long, value_name = "D", ignore_case = true)]
    pub dialect: Option<DialectRef>,
    /// The address that blocks mined on a node pay to
    #[arg(long = "coinbase-addr", value_name = "ADDR")]
    pub coinbase_address: Option<String>,
    /// Text of up to 64 bytes for the coinbase of blocks mined on a node
    #[arg(long, alias = "coinbase-sig", value_name = "TEXT")]
    pub coinbase_tag: Option<String>,
    /// Exit with status 3 once every pool has failed this many retries in a row
    #[arg(short, long, alias = "retries", value_name = "N")]
    pub retry_limit: Option<u32>,
    /// Log every message to and from the pools, with passwords hidden
    #[arg(short = 'P', long, alias = "protocol-dump")]
    pub log_wire: bool,
}

#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
pub(crate) struct DaemonFlags {
    /// Serve the dashboard, /api/status, /metrics and /healthz there, such as 127.0.0.1:4067
    #[arg(long, value_name = "ADDR")]
    pub api: Option<ListenAddress>,
    /// Exit with status 4 as soon as one device needs a restart, rather than when none is left
    #[arg(long)]
    pub exit_on_fatal_fault: bool,
}
