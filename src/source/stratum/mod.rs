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
mod wire;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

pub(super) use self::memory::WorkMemory;
use self::route::Route;
use self::session::{Action, Session};
pub(crate) use self::settings::{PoolSettings, StratumSettings};
use self::wire::{Incoming, Outgoing};
use super::disconnect::Disconnect;
use super::link::{Link, Update};
use crate::clock::RunningClock;
use crate::net::lines::LineSink;
use crate::net::{Dialler, NetError};
use crate::work::Report;

/// The time to send the shares in hand once the reports have ended; the link allows a second in
/// all.
const FINISH_TIME: Duration = Duration::from_millis(800);
/// The last part of that is left for replies.
const LAST_REPLIES: Duration = Duration::from_millis(200);
/// A pool that has refused shares for this long gets a new login, in case it has forgotten the old.
const NEW_LOGIN_AFTER: Duration = Duration::from_secs(120);

/// Serves `link` until the reports end.
pub(super) async fn run(
    pool: PoolSettings,
    link: Link,
    reports: mpsc::Receiver<Report>,
    dialler: Dialler,
    memory: WorkMemory,
) {
    let (pool, catalog) = (Arc::new(pool), link.catalog.clone());
    let session = Session::new(pool.clone(), link.id, memory, catalog, Instant::now());
    let mut client = Client { pool, link, reports, session, clock: RunningClock::new() };
    client.stay_connected(&dialler).await;
    client.session.disconnected(client.clock.now());
    client.session.abandon_shares(client.clock.now());
    client.act(None).await;
}

struct Client {
    pool: Arc<PoolSettings>,
    link: Link,
    reports: mpsc::Receiver<Report>,
    session: Session,
    /// The session's time, which stands still while the process does not run.
    clock: RunningClock,
}

impl Client {
    /// Returns once the reports have ended, which is what `None` means in all of these methods.
    async fn stay_connected(&mut self, dialler: &Dialler) -> Option<()> {
        let mut route = Route::new(&self.pool.endpoint);
        loop {
            let (frames, frozen) = (self.pool.protocol.websocket_frames, self.clock.frozen());
            let reason = match self.while_offline(wire::open(dialler, &route.next, frames)).await? {
                Ok((sink, source)) => self.converse(sink, Incoming::new(source)).await?,
                Err(NetError::TooSlow(_)) if self.clock.frozen() > frozen => continue,
                Err(error) => error.into(),
            };
            // A pool that sends a redirect may hang up without waiting for it to be followed.
            let redirect = self.session.redirect();
            if self.session.disconnected(self.clock.now()) {
                route.note_success();
            }
            let (wait, update) = match redirect.ok_or(reason).and_then(|to| route.follow(to)) {
                Ok(wait) => {
                    info!("{} continues at {} in {wait:?}", self.pool, route.next.url);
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
            let now = self.clock.now();
            let _cannot_fail = self.session.tick(now);
            self.act(None).await;
            tokio::select! {
                biased;
                result = &mut task => return Some(result),
                report = self.reports.recv() => self.session.report(report?, self.clock.now()),
                () = sleep_until(self.clock.alarm(self.session.deadline(now))) => {}
            }
        }
    }

    async fn converse(&mut self, sink: LineSink, mut incoming: Incoming) -> Option<Disconnect> {
        let (outgoing, mut writing) = Outgoing::new(sink);
        let (mut is_writing, mut finish_by) = (true, None);
        let connected = Instant::now();
        self.session.connected(self.clock.now());
        let reason = loop {
            if let Err(reason) = self.session.tick(self.clock.now()) {
                break reason;
            }
            if !self.act(Some(&outgoing)).await {
                break Disconnect::StoppedReading;
            }
            if self.needs_new_login(connected) {
                break Disconnect::SharesRejected(NEW_LOGIN_AFTER);
            }
            let now = self.clock.now();
            if finish_by.is_some_and(|latest| now + LAST_REPLIES >= latest) {
                self.session.abandon_shares(now);
            }
            if finish_by.is_some_and(|latest| now >= latest || !self.session.has_shares_to_finish())
            {
                return None;
            }
            let deadline = self.session.deadline(now).into_iter().chain(finish_by).min();
            tokio::select! {
                biased;
                // After a failed write, what is left to read tells more, and may answer shares.
                _ = &mut writing, if is_writing => is_writing = false,
                report = self.reports.recv(), if finish_by.is_none() => match report {
                    Some(report) => self.session.report(report, self.clock.now()),
                    None => finish_by = Some(self.clock.now() + FINISH_TIME),
                },
                line = incoming.next() => {
                    if let Err(reason) = self.receive(line) {
                        break reason;
                    }
                }
                () = sleep_until(self.clock.alarm(deadline)) => {}
            }
        };
        finish_by.is_none().then_some(reason)
    }

    fn needs_new_login(&self, connected: Instant) -> bool {
        let refusals = self.link.scoreboard.earnings.lock().refusing();
        refusals.is_some_and(|(first, last)| last - first.max(connected) >= NEW_LOGIN_AFTER)
    }

    fn receive(&mut self, line: Result<String, NetError>) -> Result<(), Disconnect> {
        let line = line.map_err(|error| self.session.explain(error))?;
        self.link.log_wire(&self.pool, '<', &line);
        self.session.receive(&line, self.clock.now())
    }

    /// Carries out the session's actions. Returns whether `outgoing` took every line.
    async fn act(&mut self, outgoing: Option<&Outgoing>) -> bool {
        let mut took_all = true;
        let mut send = |line: String, shown: Option<&str>| {
            if let Some(outgoing) = outgoing {
                self.link.log_wire(&self.pool, '>', shown.unwrap_or(&line));
                took_all &= outgoing.send(line);
            }
        };
        for action in self.session.take_actions() {
            match action {
                Action::Send(line) => send(line, None),
                Action::SendSecret { line, shown } => send(line, Some(&shown)),
                Action::Offer(job, switch) => {
                    self.link.scoreboard.status.lock().block_hashes = jobs::block_hashes(&job);
                    self.link.update(Update::Job(job, switch)).await;
                }
                Action::Count { outcome, credit, round_trip } => {
                    self.link.scoreboard.count(&outcome, credit, round_trip);
                }
            }
        }
        took_all
    }
}
