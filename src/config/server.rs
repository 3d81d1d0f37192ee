//! The flags of `hashloom pool`, on top of the `[server]` table.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::document::Problem;
use super::flags::{DaemonFlags, Flags, GlobalFlags};
use super::pool_flags::{PoolFlags, parse_positive};
use super::section::Section;
use crate::input::{ListenAddress, seconds};
use crate::pool::{ServerSettings, Setup};
use crate::source::failover::FailoverSettings;
use crate::work::Algorithm;

#[derive(clap::Args)]
#[command(mut_args = for_nodes)]
pub(crate) struct PoolCommand {
    #[command(flatten)]
    server: ServerFlags,
    /// Serve the dashboard, /api/status, /metrics and /healthz there, such as 127.0.0.1:4068
    #[arg(long, value_name = "ADDR")]
    api: Option<ListenAddress>,
    /// Seconds between status lines; 0 for none [default: 10]
    #[arg(long, value_name = "S")]
    status_interval: Option<u16>,
    #[command(flatten)]
    nodes: PoolFlags,
}

/// Words a miner's flags for the pool's nodes, and hides those that only a Stratum client has.
fn for_nodes(flag: clap::Arg) -> clap::Arg {
    let help = match flag.get_long().unwrap_or_default() {
        "url" => {
            "The node whose work to serve; repeat it for backups [default: none, so random jobs]"
        }
        "user" => "The node's RPC user",
        "password" => {
            "The node's RPC password. Other users of the machine can see it, unlike HASHLOOM_PASSWORD"
        }
        "coinbase-addr" => {
            "The address that all blocks pay [default: each miner's, who logs in as ADDRESS.rig]"
        }
        "dialect" => "The form of jobs and shares [default: the algorithm's own]",
        "tls-ca" => "For an https:// node, a PEM file of authorities to trust",
        "tls-pin" => "For an https:// node, the SHA-256 of its certificate",
        "retry-limit" => "Exit with status 3 once every node has failed this many retries in a row",
        "worker" | "tls" | "diff-factor" | "suggest-difficulty" | "no-extranonce"
        | "user-agent" | "timeout" | "log-wire" => return flag.hide(true),
        _ => return flag,
    };
    flag.help(help).long_help(None)
}

impl PoolCommand {
    pub(crate) fn into_flags(self, global: GlobalFlags) -> Flags {
        let Self { server, api, status_interval, nodes } = self;
        let daemon = DaemonFlags { api, status_interval, ..DaemonFlags::default() };
        Flags { global, pools: Some(nodes), daemon, server: Some(server), ..Flags::default() }
    }
}

/// The URL stays text here, since clap would quote a bad one with its password.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct ServerFlags {
    /// Where to listen: stratum+tcp://, stratum+ssl://, ws:// or wss://; port 0 takes a free one
    /// [default: stratum+tcp://127.0.0.1:3333]
    #[arg(long, value_name = "URL")]
    listen: Option<String>,
    /// A fixed share difficulty, where 1 takes about 2^32 hashes [default: adjusted for each miner]
    #[arg(long, value_name = "X", value_parser = parse_positive, allow_negative_numbers = true)]
    difficulty: Option<f64>,
    /// Without a node, the time between clean jobs [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = seconds(0.001..=86_400.0))]
    job_interval: Option<Duration>,
    /// The certificate chain, in PEM [default: a new self-signed one, whose pin is logged]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

/// Reads the table. The setup is there if the config `is_a_pools`.
pub(super) fn read(
    top: &mut Section,
    flags: &Flags,
    is_a_pools: bool,
    algorithm: &Arc<Algorithm>,
    nodes: &FailoverSettings,
) -> Result<(ServerSettings, Option<Setup>), Problem> {
    let mut setup = None;
    let settings = top.read_table("server", |server: &mut ServerSettings, table| {
        table.anchor(&mut server.tls_cert);
        table.anchor(&mut server.tls_key);
        if !is_a_pools {
            return Ok(());
        }
        let given = flags.server.clone().unwrap_or_default();
        let listen = given.listen.map(|text| text.parse()).transpose();
        let listen = listen.map_err(|problem: String| Problem::in_flag("--listen", problem))?;
        *server = ServerSettings {
            listen: listen.or(server.listen.take()),
            dialect: flags.pools.as_ref().and_then(|pools| pools.dialect).or(server.dialect),
            difficulty: given.difficulty.or(server.difficulty),
            job_interval: given.job_interval.or(server.job_interval),
            tls_cert: given.tls_cert.or(server.tls_cert.take()),
            tls_key: given.tls_key.or(server.tls_key.take()),
        };
        setup = Some(server.setup(algorithm, nodes).map_err(|(key, message)| match key {
            Some(key) if table.has(key) => table.refuse(key, message),
            Some(key) => Problem::in_flag(&format!("--{}", key.replace('_', "-")), message),
            None => Problem { at: None, message },
        })?);
        Ok(())
    })?;
    Ok((settings, setup))
}
