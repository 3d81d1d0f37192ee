//! The built-in pool, for the demo, for tests and for trying a new chain.
//!
//! It issues random headers and builds no blocks. It rebuilds each share's header with code of its
//! own, so that it is a second opinion on the client.

mod dialect;
mod difficulty;
mod fingerprints;
mod refusal;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::server::Server;
#[cfg(fuzzing)]
pub(crate) use self::session::Session;
use crate::input::seconds;
use crate::net::Url;
use crate::source::stratum::dialect::{self as client_dialect, DialectRef};
use crate::work::Algorithm;

#[derive(clap::Args)]
pub(crate) struct PoolArgs {
    /// Where to listen: stratum+tcp://, stratum+ssl://, ws:// or wss://; port 0 takes a free one
    #[arg(long, value_name = "URL", default_value = "stratum+tcp://127.0.0.1:3333")]
    listen: String,
    /// The form of jobs and shares [default: the algorithm's own]
    #[arg(long)]
    dialect: Option<DialectRef>,
    /// A fixed share difficulty, where 1 takes about 2^32 hashes [default: adjusted for each miner]
    #[arg(long, value_name = "X", value_parser = parse_difficulty, allow_negative_numbers = true)]
    difficulty: Option<f64>,
    /// The time between clean jobs
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds(0.001..=86_400.0))]
    job_interval: Duration,
    /// The certificate chain, in PEM [default: a new self-signed one, whose pin is logged]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

fn parse_difficulty(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok().filter(|x: &f64| *x > 0.0 && x.is_finite());
    number.ok_or("a difficulty is a number above 0, such as 0.001")
}

/// What is the same for every miner.
pub(crate) struct Setup {
    pub algorithm: Arc<Algorithm>,
    pub dialect: DialectRef,
    pub fixed_difficulty: Option<f64>,
    pub job_interval: Duration,
}

impl PoolArgs {
    /// On a free port of loopback.
    pub(crate) fn for_demo() -> Self {
        let (dialect, difficulty, tls_cert, tls_key) = Default::default();
        let (listen, job_interval) = ("127.0.0.1:0".into(), Duration::from_secs(30));
        Self { listen, dialect, difficulty, job_interval, tls_cert, tls_key }
    }
}

/// An error names the flag to change.
pub(crate) async fn open(arguments: PoolArgs, algorithm: Arc<Algorithm>) -> Result<Server, String> {
    let refuse = |flag: &str, problem: &str| format!("--{flag}: {problem}");
    let url: Url = arguments.listen.parse().map_err(|error: String| refuse("listen", &error))?;
    let identity = arguments.tls_cert.as_deref().zip(arguments.tls_key.as_deref());
    if url.scheme.is_node() {
        return Err(refuse("listen", "use stratum+tcp://, stratum+ssl://, ws:// or wss://"));
    }
    if identity.is_some() && !url.scheme.is_encrypted() {
        return Err(refuse("tls-cert", "TLS needs a stratum+ssl:// or wss:// URL in --listen"));
    }
    let dialect = arguments.dialect.unwrap_or(client_dialect::fitting(&algorithm));
    client_dialect::check(dialect, &algorithm).map_err(|problem| refuse("dialect", &problem))?;
    let tls = url.scheme.is_encrypted().then(|| tls::acceptor(identity, &url.host));
    let tls = tls.transpose()?;
    let PoolArgs { difficulty: fixed_difficulty, job_interval, .. } = arguments;
    let setup = Setup { algorithm, dialect, fixed_difficulty, job_interval };
    Server::bind(url.clone(), tls, setup)
        .await
        .map_err(|error| format!("cannot listen on {url}: {error}; give --listen another address"))
}
