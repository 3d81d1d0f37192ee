//! The Stratum V1 client. This file has the sockets and the clock, [`session`] the protocol, and
//! [`dialect`] whatever differs between kinds of pool.

pub(crate) mod dialect;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod jobs;
mod memory;
mod message;
mod outbox;
mod rolling;
mod route;
mod session;
pub(crate) mod settings;
mod supply;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::client_async_with_config;
use tracing::info;

pub(super) use self::memory::WorkMemory;
use self::route::Route;
use self::session::{Action, Session};
pub(crate) use self::settings::{PoolSettings, StratumSettings};
use super::disconnect::Disconnect;
use super::link::{Link, Update};
use crate::net::lines::{self, LineLimit, LineSink, LineSource, WebSocketFrames};
use crate::net::{Dialler, Endpoint, NetError};
use crate::runtime::until;
use crate::work::Report;

/// Twice the shares that can await a reply, so only a pool that has stopped reading fills it.
const UNWRITTEN_LINES: usize = 2 * outbox::MAX_AWAITED;
/// For the shares in hand once the reports have ended; the link allows a second in all.
const FINISH_TIME: Duration = Duration::from_millis(800);
/// The last part of that is left for replies.
const LAST_REPLIES: Duration = Duration::from_millis(200);

/// Serves `link` until the reports end.
pub(super) async fn run(
    pool: PoolSettings,
    link: Link,
    reports: mpsc::Receiver<Report>,
    dialler: Dialler,
    memory: WorkMemory,
) {
    let pool = Arc::new(pool);
    let session = Session::new(pool.clone(), link.id, memory, link.catalog.clone(), Instant::now());
    let mut client = Client { pool, link, reports, session };
    client.stay_connected(&dialler).await;
    client.session.disconnected(Instant::now());
    client.session.abandon_shares();
    client.act(None).await;
}

struct Client {
    pool: Arc<PoolSettings>,
    link: Link,
    reports: mpsc::Receiver<Report>,
    session: Session,
}

impl Client {
    /// Returns once the reports have ended, which is what `None` means in all of these methods.
    async fn stay_connected(&mut self, dialler: &Dialler) -> Option<()> {
        let (mut route, frames) =
            (Route::new(&self.pool.endpoint), self.pool.protocol.websocket_frames);
        loop {
            let reason = match self.while_offline(open(dialler, &route.next, frames)).await? {
                Ok((sink, source)) => self.converse(sink, source).await?,
                Err(error) => error.into(),
            };
            // A pool that sends a redirect may hang up without waiting for it to be followed.
            let redirect = self.session.redirect();
            if self.session.disconnected(Instant::now()) {
                route.note_success();
            }
            let (wait, update) = match redirect.ok_or(reason).and_then(|to| route.follow(to)) {
                Ok(wait) => {
                    info!("{} redirects to {}; following in {wait:?}", self.pool, route.next.url);
                    (wait, Update::Moving)
                }
                Err(reason) => {
                    let (wait, reason) = route.fail(reason);
                    (wait, Update::Down(reason))
                }
            };
            self.link.update(update).await;
            self.while_offline(sleep(wait)).await?;
        }
    }

    /// Goes on taking hits until `task` is done.
    async fn while_offline<T>(&mut self, task: impl Future<Output = T>) -> Option<T> {
        let mut task = pin!(task);
        loop {
            let _cannot_fail = self.session.tick(Instant::now());
            self.act(None).await;
            tokio::select! {
                biased;
                result = &mut task => return Some(result),
                report = self.reports.recv() => self.session.report(report?, Instant::now()),
                () = until(self.session.deadline(Instant::now())) => {}
            }
        }
    }

    async fn converse(&mut self, sink: LineSink, mut source: LineSource) -> Option<Disconnect> {
        // Writing runs beside the rest, so that a pool that stops reading holds nothing up.
        let (outgoing, mut unwritten) = mpsc::channel(UNWRITTEN_LINES);
        let mut writing =
            stream::poll_fn(|context| unwritten.poll_recv(context)).map(Ok).forward(sink);
        let (mut is_writing, mut finish_by) = (true, None);
        self.session.connected(Instant::now());
        let reason = loop {
            if let Err(reason) = self.session.tick(Instant::now()) {
                break reason;
            }
            if !self.act(Some(&outgoing)).await {
                break Disconnect::StoppedReading;
            }
            let now = Instant::now();
            if finish_by.is_some_and(|latest| now + LAST_REPLIES >= latest) {
                self.session.abandon_shares();
            }
            if finish_by.is_some_and(|latest| now >= latest || !self.session.has_shares_to_finish())
            {
                return None;
            }
            tokio::select! {
                biased;
                // After a failed write, what is left to read tells more, and may answer shares.
                _ = &mut writing, if is_writing => is_writing = false,
                report = self.reports.recv(), if finish_by.is_none() => match report {
                    Some(report) => self.session.report(report, Instant::now()),
                    None => finish_by = Some(Instant::now() + FINISH_TIME),
                },
                line = source.next() => {
                    if let Err(reason) = self.receive(line) {
                        break reason;
                    }
                }
                () = until(self.session.deadline(now).into_iter().chain(finish_by).min()) => {}
            }
        };
        finish_by.is_none().then_some(reason)
    }

    fn receive(&mut self, line: Result<String, NetError>) -> Result<(), Disconnect> {
        let (line, now) = (line?, Instant::now());
        self.link.log_wire(&self.pool, '<', &line);
        self.session.receive(&line, now)
    }

    /// Carries out the session's actions. Returns whether `outgoing` took every line.
    async fn act(&mut self, outgoing: Option<&mpsc::Sender<String>>) -> bool {
        let mut took_all = true;
        let mut send = |line: String, shown: Option<&str>| {
            if let Some(outgoing) = outgoing {
                self.link.log_wire(&self.pool, '>', shown.unwrap_or(&line));
                took_all &= outgoing.try_send(line).is_ok();
            }
        };
        for action in self.session.take_actions() {
            match action {
                Action::Send(line) => send(line, None),
                Action::SendSecret { line, shown } => send(line, Some(&shown)),
                Action::Offer(job, switch) => self.link.update(Update::Job(job, switch)).await,
                Action::Rejecting => self.link.update(Update::Rejecting).await,
                Action::Count { outcome, hashes, round_trip } => {
                    self.link.scoreboard.count(&outcome, hashes, round_trip);
                }
            }
        }
        took_all
    }
}

/// Connects within the connect timeout.
async fn open(
    dialler: &Dialler,
    endpoint: &Endpoint,
    frames: WebSocketFrames,
) -> Result<(LineSink, LineSource), NetError> {
    let (Endpoint { url, connect_timeout, .. }, limit) = (endpoint, LineLimit::FROM_POOL);
    let connect = async {
        let stream = dialler(endpoint.clone()).await?;
        if !url.scheme.is_websocket() {
            return Ok(lines::over_bytes(stream, limit));
        }
        let address = format!("{url}{}", url.path);
        let handshake = client_async_with_config(address, stream, limit.websocket_config());
        let (socket, _) =
            handshake.await.map_err(|error| NetError::WebSocketHandshake(error.to_string()))?;
        Ok(lines::over_websocket(socket, limit, Some(frames)))
    };
    timeout(*connect_timeout, connect).await.map_err(|_| NetError::TooSlow(*connect_timeout))?
}
