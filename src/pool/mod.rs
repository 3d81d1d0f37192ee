//! The built-in pool, for the demo, for tests and for trying a new chain.
//!
//! It issues random headers and builds no blocks. It rebuilds each share's header with code of its
//! own, so that it is a second opinion on the client.

mod difficulty;
mod job;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod tls;
mod wire;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use self::server::Server;
#[cfg(fuzzing)]
pub(crate) use self::{session::Session, wire::Lines};
use crate::failure::Failure;
use crate::source::settings::{Dialect, Url};
use crate::work::Algorithm;

const JOB_INTERVAL_SECONDS: std::ops::RangeInclusive<f64> = 0.001..=86_400.0;

#[derive(clap::Args)]
pub(crate) struct PoolArgs {
    /// Where to listen: stratum+tcp://, stratum+ssl://, ws:// or wss://; port 0 takes a free one
    #[arg(long, value_name = "URL", default_value = "stratum+tcp://127.0.0.1:3333")]
    listen: String,
    /// The form of jobs and shares [default: the one that fits the algorithm]
    #[arg(long)]
    dialect: Option<Dialect>,
    /// A fixed share difficulty, where 1 takes about 2^32 hashes [default: adjusted for each miner]
    #[arg(long, value_name = "X", value_parser = parse_difficulty, allow_negative_numbers = true)]
    difficulty: Option<f64>,
    /// The time between clean jobs
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_job_interval)]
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

fn parse_job_interval(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().filter(|x| JOB_INTERVAL_SECONDS.contains(x));
    let (least, most) = JOB_INTERVAL_SECONDS.into_inner();
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("use {least} to {most} seconds"))
}

/// What is the same for every miner.
pub(crate) struct Terms {
    pub algorithm: Arc<Algorithm>,
    pub dialect: Dialect,
    pub fixed_difficulty: Option<f64>,
    pub job_interval: Duration,
}

/// Prints the address that it bound, then serves until dropped.
pub(crate) async fn run(arguments: PoolArgs, algorithm: Arc<Algorithm>) -> Result<(), Failure> {
    let server = open(arguments, algorithm).await?;
    writeln!(io::stdout(), "listening on {}", server.url).map_err(Failure::Output)?;
    match server.serve().await {}
}

/// A pool on loopback that serves until dropped.
pub(crate) struct DemoPool {
    pub url: Url,
    pub dialect: Dialect,
    _server: JoinSet<std::convert::Infallible>,
}

pub(crate) async fn start_for_demo(algorithm: Arc<Algorithm>) -> Result<DemoPool, Failure> {
    let arguments = PoolArgs {
        listen: "stratum+tcp://127.0.0.1:0".into(),
        dialect: None,
        difficulty: None,
        job_interval: Duration::from_secs(30),
        tls_cert: None,
        tls_key: None,
    };
    let server = open(arguments, algorithm).await?;
    let (url, dialect) = (server.url.clone(), server.terms.dialect);
    Ok(DemoPool { url, dialect, _server: JoinSet::from_iter([server.serve()]) })
}

async fn open(arguments: PoolArgs, algorithm: Arc<Algorithm>) -> Result<Server, Failure> {
    let refuse = |flag: &str, problem: &str| Failure::Usage(format!("--{flag}: {problem}"));
    let url: Url = arguments.listen.parse().map_err(|error: String| refuse("listen", &error))?;
    let identity = arguments.tls_cert.as_deref().zip(arguments.tls_key.as_deref());
    if url.scheme.is_node() {
        return Err(refuse("listen", "use stratum+tcp://, stratum+ssl://, ws:// or wss://"));
    }
    if identity.is_some() && !url.scheme.is_encrypted() {
        return Err(refuse("tls-cert", "TLS needs a stratum+ssl:// or wss:// URL in --listen"));
    }
    let dialect = arguments.dialect.unwrap_or(Dialect::fitting(&algorithm));
    dialect.check(&algorithm).map_err(|problem| refuse("dialect", &problem))?;
    let tls = url.scheme.is_encrypted().then(|| tls::acceptor(identity, &url.host));
    let tls = tls.transpose().map_err(Failure::Usage)?;
    let PoolArgs { difficulty: fixed_difficulty, job_interval, .. } = arguments;
    let terms = Terms { algorithm, dialect, fixed_difficulty, job_interval };
    Server::bind(url.clone(), tls, terms).await.map_err(|error| {
        Failure::Usage(format!("cannot listen on {url}: {error}; give --listen another address"))
    })
}
