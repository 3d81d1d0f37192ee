//! The built-in pool. In front of nodes it serves their work, and hands them its miners' blocks.
//! Without a node it issues random headers, for the demo, for tests and for trying a miner.
//!
//! It rebuilds each share's header with code of its own, so that it is a second opinion on the client.

mod checkers;
mod connection;
mod dialect;
mod difficulty;
mod fingerprints;
mod jobs;
mod refusal;
mod scores;
mod session;
mod settings;
mod supply;
#[cfg(test)]
mod tests;
mod transport;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::checkers::Checkers;
use self::scores::Scores;
pub(crate) use self::scores::{FoundBlock, Tally, Totals, WorkerStatus};
pub(crate) use self::settings::{Mode, ServerSettings, Setup};
pub(crate) use self::transport::TlsAcceptor;
use crate::net::{self, Url};
use crate::runtime::join_within;
use crate::source::solo::PoolSource;
use crate::source::throttle::{Throttle, throttled};

/// The pool's memory is this many times a line, a batch of lines, and a miner's jobs and shares.
const MAX_MINERS: usize = 4096;
/// A socket for each miner, and the process's own.
const FILES_WANTED: u64 = MAX_MINERS as u64 + 64;
/// For the miners to hand in the shares that have been read.
const STOP_GRACE: Duration = Duration::from_millis(500);

/// A limit on one kind of log line, for all miners together.
#[derive(Default)]
struct LogLimit(Mutex<Throttle<100>>);

impl LogLimit {
    fn allow(&self) -> bool {
        self.0.lock().allows(Instant::now())
    }
}

/// What every connection sees.
struct Shared {
    /// With the port that was bound.
    url: Url,
    setup: watch::Sender<Arc<Setup>>,
    tls: Mutex<Option<TlsAcceptor>>,
    source: Option<PoolSource>,
    checkers: Checkers,
    scores: Arc<Scores>,
    miners: AtomicUsize,
    stop: CancellationToken,
    farewells: LogLimit,
    refusals: LogLimit,
    finds: LogLimit,
}

/// A handle to the pool. Its connections end when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Pool {
    shared: Arc<Shared>,
    task: Arc<Mutex<JoinSet<()>>>,
}

impl Pool {
    /// It has a `source` unless its mode is the test pool's.
    pub(crate) async fn start(
        url: Url,
        tls: Option<TlsAcceptor>,
        setup: Setup,
        source: Option<PoolSource>,
    ) -> io::Result<Self> {
        let listener = transport::bind(&url).await.map_err(|error| {
            let problem = format!("cannot listen on {url}: {error}; choose another with --listen");
            io::Error::new(error.kind(), problem)
        })?;
        // The usual soft limit is 1,024.
        if let Ok(files @ ..FILES_WANTED) = rlimit::increase_nofile_limit(FILES_WANTED) {
            warn!(
                "only {files} files may be open; for {MAX_MINERS} miners, raise `ulimit -n` to {FILES_WANTED}"
            );
        }
        let shared = Arc::new(Shared {
            url: Url { port: listener.local_addr()?.port(), ..url },
            setup: watch::Sender::new(setup.into()),
            tls: Mutex::new(tls),
            source,
            checkers: Checkers::start()?,
            scores: Arc::default(),
            miners: AtomicUsize::new(0),
            stop: CancellationToken::new(),
            farewells: LogLimit::default(),
            refusals: LogLimit::default(),
            finds: LogLimit::default(),
        });
        let task = JoinSet::from_iter([accept_miners(shared.clone(), listener)]);
        Ok(Self { shared, task: Arc::new(Mutex::new(task)) })
    }

    /// With the port that was bound.
    pub(crate) fn url(&self) -> &Url {
        &self.shared.url
    }

    pub(crate) fn setup(&self) -> Arc<Setup> {
        self.shared.setup.borrow().clone()
    }

    pub(crate) fn source(&self) -> Option<&PoolSource> {
        self.shared.source.as_ref()
    }

    /// How many are connected.
    pub(crate) fn miners(&self) -> usize {
        self.shared.miners.load(Relaxed)
    }

    pub(crate) fn totals(&self) -> Totals {
        self.shared.scores.totals()
    }

    pub(crate) fn workers(&self) -> Vec<WorkerStatus> {
        self.shared.scores.workers(Instant::now())
    }

    /// If `setup` differs, the miners have to connect again.
    pub(crate) fn set_setup(&self, setup: Setup) {
        if *self.setup() != setup {
            self.shared.setup.send_replace(setup.into());
        }
    }

    /// For the miners that connect from now on.
    pub(crate) fn set_certificate(&self, tls: TlsAcceptor) {
        *self.shared.tls.lock() = Some(tls);
    }

    /// Lets the miners go, and then delivers or saves the blocks in hand.
    pub(crate) async fn finish(&self) {
        self.shared.stop.cancel();
        let mut task = std::mem::take(&mut *self.task.lock());
        task.join_next().await;
        if let Some(source) = self.source() {
            source.failover().finish().await;
        }
    }
}

async fn accept_miners(pool: Arc<Shared>, listener: TcpListener) {
    // From a random start, so that no miner repeats what it searched before a restart.
    let (mut miners, mut number) = (JoinSet::new(), u64::from(fastrand::u32(..)));
    loop {
        tokio::select! {
            biased;
            () = pool.stop.cancelled() => break,
            Some(_) = miners.join_next() => {}
            (socket, peer) = net::accept(&listener) => if miners.len() < MAX_MINERS {
                number += 1;
                miners.spawn(connection::attend(pool.clone(), socket, peer, number));
            } else {
                let (may_log, peer) = (pool.refusals.allow(), peer.ip());
                throttled!(may_log, warn, "refused {peer}: the pool takes at most {MAX_MINERS} miners");
            },
        }
        pool.miners.store(miners.len(), Relaxed);
    }
    drop(listener);
    join_within(STOP_GRACE, miners).await;
}

/// A session of the test pool, with no socket.
#[cfg(any(test, fuzzing))]
pub(crate) fn test_session(setup: Setup, unix_time: u32, now: Instant) -> session::Session {
    let supply = supply::Supply::random(7, unix_time, now);
    session::Session::new(setup.into(), supply, Arc::default(), 7, now)
}
