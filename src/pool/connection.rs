//! Ties one miner's session to its socket, the clock and the node's templates.

use std::collections::VecDeque;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, SinkExt, StreamExt, stream};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::{debug, info};

use super::Shared;
use super::refusal::Refusal;
use super::scores::Tally;
use super::session::{LOGIN_TIMEOUT, Session};
use super::supply::{NO_WORK, NO_WORK_GRACE, Supply};
use super::transport;
use crate::net::NetError;
use crate::net::lines::LineSource;
use crate::runtime::{unix_time, until};
use crate::source::solo::PoolTemplate;
use crate::source::throttle::throttled;

/// A miner that reads nothing for this long is dropped. Nothing is queued for it meanwhile.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// Lines that have come together go to a checker together, up to about this much.
const BATCH_BYTES: usize = 16 << 10;
/// Enough to show a miner's author what is wrong. Later ones are only counted.
const LOGGED_REJECTIONS: u64 = 10;

type Templates = Option<watch::Receiver<Option<PoolTemplate>>>;

struct Connection {
    pool: Arc<Shared>,
    peer: SocketAddr,
    tally: Tally,
}

/// Serves one miner until it leaves. No two have the same `number`.
pub(super) async fn attend(pool: Arc<Shared>, socket: TcpStream, peer: SocketAddr, number: u64) {
    debug!("miner {peer} connected");
    let mut connection = Connection { pool, peer, tally: Tally::default() };
    let why = connection.converse(socket, number).await.err().map(|why| format!(": {why:.200}"));
    // Not among the dashboard's events, which strangers could otherwise fill.
    if connection.pool.farewells.allow() {
        let (tally, why) = (connection.tally, why.unwrap_or_default());
        info!(target: "miner", "miner {peer} left with {tally}{why}");
    }
}

impl Connection {
    /// An error is why the pool hung up.
    async fn converse(&mut self, socket: TcpStream, number: u64) -> Result<(), String> {
        let pool = self.pool.clone();
        let mut setups = pool.setup.subscribe();
        let setup = setups.borrow_and_update().clone();
        let mut templates = pool.source.as_ref().map(|source| source.templates());
        let supply = match &mut templates {
            None => Supply::random(number, unix_time() as u32, Instant::now()),
            Some(templates) => {
                let first = timeout(NO_WORK_GRACE, templates.wait_for(Option::is_some)).await;
                Supply::node(first.ok().and_then(|it| it.ok()?.clone()).ok_or(NO_WORK)?)
            }
        };
        let tls = pool.tls.lock().clone();
        // Boxed, since the task would otherwise keep the room that handshakes take.
        let handshakes = Box::pin(transport::shake_hands(socket, tls, pool.url.scheme));
        let lines = timeout(LOGIN_TIMEOUT, handshakes).await.map_err(|_| "no handshake in time")?;
        let (mut sink, mut source) = lines.map_err(|error| error.to_string())?;
        let scores = pool.scores.clone();
        let mut session = Box::new(Session::new(setup, supply, scores, number, Instant::now()));
        loop {
            let mut end = None;
            let handled = tokio::select! {
                biased;
                _ = setups.changed() => Err("the pool's settings have changed".into()),
                template = next_template(&mut templates) => {
                    session.handle_template(template, Instant::now())
                }
                first = source.next() => {
                    let (lines, handled);
                    (lines, end) = batch(first, &mut source);
                    (session, handled) = self.handle_lines(session, lines).await;
                    handled
                }
                () = pool.stop.cancelled() => return Ok(()),
                () = until(session.deadline()) => session.handle_time(Instant::now()),
            };
            let mut lines = stream::iter(session.take_messages()).map(Ok);
            let sent = timeout(WRITE_TIMEOUT, sink.send_all(&mut lines)).await;
            handled?;
            match (end, sent.map_err(|_| "it has stopped reading")?) {
                (Some(NetError::Closed), _) => return Ok(()),
                (Some(error), _) | (None, Err(error)) => return Err(error.to_string()),
                (None, Ok(())) => {}
            }
        }
    }

    /// The session goes to a checker's thread and back. It returns early only to have a login vetted.
    async fn handle_lines(
        &mut self,
        mut session: Box<Session>,
        mut lines: VecDeque<String>,
    ) -> (Box<Session>, Result<(), String>) {
        let mut handled = Ok(());
        while handled.is_ok() && !lines.is_empty() {
            let work = move || {
                let outcome = session.handle_lines(&mut lines, Instant::now());
                (session, lines, outcome)
            };
            let outcome;
            (session, lines, outcome) = self.pool.checkers.run(work).await;
            self.pass_on(&mut session);
            handled = match (outcome, &self.pool.source) {
                (Ok(Some(login)), Some(source)) => {
                    let payout = source.payout_for(&login.name).await;
                    if let Err(why) = &payout {
                        let (may_log, peer) = (self.pool.refusals.allow(), self.peer.ip());
                        throttled!(may_log, warn, "refused a login from {peer}: {why:.300}");
                    }
                    session.finish_vetting(login, payout, Instant::now())
                }
                (outcome, _) => outcome.map(drop),
            };
        }
        (session, handled)
    }

    /// Hands the session's blocks to the nodes, and logs its verdicts.
    fn pass_on(&mut self, session: &mut Session) {
        let (pool, peer) = (&self.pool, self.peer);
        for (solution, block) in session.take_blocks() {
            if let Some(source) = &pool.source {
                let (header, digest) = (solution.hashed.header, solution.hashed.digest);
                source.submit(&solution.job, solution.extranonce, header, digest);
            }
            let (worker, height) = (block.worker, block.height);
            throttled!(pool.finds.allow(), info, "{worker} found a block at height {height}");
        }
        for verdict in session.take_verdicts() {
            self.tally.count(verdict);
            match verdict {
                Ok(_) => debug!("accepted a share from {peer}"),
                Err(Refusal::STALE) => debug!("stale share from {peer}"),
                Err(Refusal(_, why)) if self.tally.rejected <= LOGGED_REJECTIONS => {
                    let (may_log, host) = (pool.refusals.allow(), peer.ip());
                    throttled!(may_log, warn, "rejected a share from {host}: {why}");
                }
                Err(_) => {}
            }
        }
    }
}

async fn next_template(templates: &mut Templates) -> Option<PoolTemplate> {
    let Some(templates) = templates else { return pending().await };
    match templates.changed().await {
        Ok(()) => templates.borrow_and_update().clone(),
        Err(_) => pending().await,
    }
}

/// `first` and the lines that are there already, and why there will be no more, if that is so.
fn batch(
    first: Result<String, NetError>,
    source: &mut LineSource,
) -> (VecDeque<String>, Option<NetError>) {
    let (mut lines, mut bytes, mut next) = (VecDeque::new(), 0, Some(first));
    while let Some(read) = next {
        match read {
            Ok(line) => {
                bytes += line.len();
                lines.push_back(line);
            }
            Err(end) => return (lines, Some(end)),
        }
        next = if bytes < BATCH_BYTES { source.next().now_or_never() } else { None };
    }
    (lines, None)
}
