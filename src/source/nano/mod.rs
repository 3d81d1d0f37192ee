//! A work server for Nano and Banano nodes and wallets.

mod cache;
mod generator;
mod origin;
mod precache;
mod proof;
mod queue;
mod request;
mod rpc;
#[cfg(test)]
mod tests;
mod times;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::generator::Generator;
pub(crate) use self::origin::{MAX_ORIGINS, Origin};
pub(crate) use self::proof::Difficulty;
pub(crate) use self::times::{Histogram, RequestTime};
use crate::engine::Engine;
use crate::input::ListenAddress;
use crate::input::keys::interval;
use crate::net::{self, http};
use crate::runtime::join_within;
use crate::work::Report;

const DEFAULT_PORT: u16 = 7076;
/// A full queue leaves room for the cancels that empty it.
const MAX_CONNECTIONS: usize = queue::MAX_REQUESTS + 1024;
/// For the rest of the program too.
const FILES_WANTED: u64 = MAX_CONNECTIONS as u64 + 1024;
/// Each connection has a buffer of this size. Nodes and wallets send a few hundred bytes.
const MAX_HEAD_BYTES: usize = 8 * 1024;
/// The time that the last answers get to reach their clients.
const FINISH_GRACE: Duration = Duration::from_millis(400);

/// The `[nano]` table, checked.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct NanoSettings {
    /// Empty means port 7076 of whichever loopback addresses exist.
    pub listen: Vec<ListenAddress>,
    /// The web pages that may ask for work.
    pub allowed_origins: Vec<Origin>,
    /// For a request that names none, and what a multiplier multiplies.
    pub base_difficulty: Difficulty,
    /// The hardest request that is taken, as a positive multiple of the base difficulty.
    pub max_multiplier: f64,
    /// Time in the queue counts too.
    #[serde(with = "interval")]
    pub request_timeout: Duration,
    /// A new root joins the queue at a random place, so that servers of one node differ.
    pub shuffle: bool,
}

impl Default for NanoSettings {
    fn default() -> Self {
        Self {
            listen: Vec::new(),
            allowed_origins: Vec::new(),
            base_difficulty: Difficulty::NANO,
            max_multiplier: 64.0,
            // Long enough for a send proof on a few CPU cores.
            request_timeout: Duration::from_secs(300),
            shuffle: false,
        }
    }
}

/// How requests for work have ended. Each ends in exactly one way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) struct NanoCounts {
    pub generated: u64,
    pub cancelled: u64,
    /// The client hung up.
    pub abandoned: u64,
    pub timed_out: u64,
    /// Too hard, the queue was full, or no device could take it.
    pub refused: u64,
}

/// What else the server counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) struct NanoEvents {
    /// The part of [`NanoCounts::generated`] that needed no search.
    pub cache_hits: u64,
    /// Proofs that were made ahead.
    pub precached: u64,
    pub malformed: u64,
    /// Requests from a web page whose origin is not allowed.
    pub forbidden: u64,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct NanoStatus {
    pub listen: Vec<SocketAddr>,
    /// Requests without an answer yet, those being searched included.
    pub waiting: usize,
    pub waiting_precache: usize,
    pub requests: NanoCounts,
    #[serde(flatten)]
    pub events: NanoEvents,
    pub request_time: Option<RequestTime>,
    #[serde(skip)]
    pub histogram: Histogram,
    /// Present while under half of the recent requests get their work.
    #[serde(skip)]
    pub problem: Option<String>,
}

/// A handle to the server. It serves until it is finished, or the last clone is dropped.
#[derive(Clone)]
pub(crate) struct NanoServer {
    listen: Vec<SocketAddr>,
    generator: Arc<Generator>,
    stop: CancellationToken,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

impl NanoServer {
    pub(crate) fn start(
        settings: NanoSettings,
        engine: Engine,
        reports: mpsc::Receiver<Report>,
    ) -> io::Result<Self> {
        // Every waiting request holds a socket, and the usual soft limit is 1,024.
        if let Ok(files @ ..FILES_WANTED) = rlimit::increase_nofile_limit(FILES_WANTED) {
            let advice = format!("raise `ulimit -n` to {FILES_WANTED}");
            warn!("only {files} files may be open, too few for a full queue; {advice}");
        }
        let listeners = if settings.listen.is_empty() {
            let loopbacks = [Ipv6Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()];
            bind_existing(loopbacks.map(|ip| SocketAddr::new(ip, DEFAULT_PORT)), net::listen)?
        } else {
            let bind = |&ListenAddress(address)| {
                net::listen(address).map_err(|error| unbound(address, &error))
            };
            settings.listen.iter().map(bind).collect::<Result<_, _>>()?
        };
        let listen: Vec<SocketAddr> = listeners.iter().flat_map(TcpListener::local_addr).collect();
        let generator = Arc::new(Generator::new(settings, engine));
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        tasks.spawn(generator.clone().run(reports));
        let limits = http::Limits {
            connections: MAX_CONNECTIONS,
            head_bytes: MAX_HEAD_BYTES,
            takes_bare_commands: false,
        };
        let answering = generator.clone();
        let handler = move |request: &http::Request| rpc::handle(answering.clone(), request);
        let refusing = generator.clone();
        let refuse = move |request: &http::Request, status, error: &str| {
            rpc::refuse(&refusing, request, status, error)
        };
        tasks.spawn(http::serve(listeners, limits, stop.clone(), handler, refuse));
        for address in &listen {
            info!("serving Nano work on http://{address}");
        }
        Ok(Self { listen, generator, stop, tasks: Arc::new(Mutex::new(tasks)) })
    }

    pub(crate) fn status(&self) -> NanoStatus {
        let generator = &self.generator;
        let (waiting, waiting_precache) = (generator.requests(), generator.precache_requests());
        let requests = *generator.counts.lock();
        let events = *generator.events.lock();
        let times = generator.times.lock();
        let (listen, request_time, histogram) =
            (self.listen.clone(), times.recent(), times.histogram);
        NanoStatus {
            listen,
            waiting,
            waiting_precache,
            requests,
            events,
            request_time,
            histogram,
            problem: generator.problem(),
        }
    }

    /// New settings apply to requests that arrive from now on.
    pub(crate) fn reload(&self, mut settings: NanoSettings) {
        let in_force = &mut *self.generator.settings.lock();
        if settings.listen != in_force.listen {
            warn!("the new nano.listen takes effect at the next start");
            settings.listen = in_force.listen.clone();
        }
        *in_force = settings;
    }

    /// Tells the clients that still wait. Call it after [`Engine::stop`].
    pub(crate) async fn finish(&self) {
        self.generator.close();
        self.stop.cancel();
        let tasks = std::mem::take(&mut *self.tasks.lock());
        join_within(FINISH_GRACE, tasks).await;
    }
}

/// Skips an address that this host lacks, but not one that is taken: a node could reach the other
/// server there.
fn bind_existing<L>(
    addresses: [SocketAddr; 2],
    bind: impl Fn(SocketAddr) -> io::Result<L>,
) -> io::Result<Vec<L>> {
    let (mut listeners, mut missing) = (Vec::new(), None);
    for address in addresses {
        match bind(address) {
            Ok(listener) => listeners.push(listener),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                return Err(unbound(address, &error));
            }
            Err(error) => missing = Some(unbound(address, &error)),
        }
    }
    missing.filter(|_| listeners.is_empty()).map_or(Ok(listeners), Err)
}

fn unbound(address: SocketAddr, error: &io::Error) -> io::Error {
    let problem = format!("cannot listen on {address}: {error}; choose another with --listen");
    io::Error::new(error.kind(), problem)
}

/// Reads `bytes` as the body of a request.
#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8]) {
    use request::Request::{Benchmark, Generate, Precache};
    if let Ok(
        Generate { difficulty, .. } | Precache { difficulty, .. } | Benchmark { difficulty, .. },
    ) = request::Request::parse(bytes, Difficulty::NANO)
    {
        assert!(difficulty.multiplier(Difficulty::NANO).is_normal());
    }
}
