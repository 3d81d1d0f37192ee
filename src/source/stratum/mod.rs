//! The Stratum V1 client, in three dialects. This file has the sockets and the clock; the protocol
//! is in [`session`].

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod jobs;
mod message;
mod notice;
mod outbox;
mod rolling;
mod route;
mod session;
mod spaces;
mod supply;
#[cfg(test)]
mod tests;

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

use self::route::{Ending, Route};
use self::session::{Action, Session};
pub(super) use self::spaces::Spaces;
use super::settings::PoolSettings;
use super::transport::Dialler;
use super::transport::lines::{self, LineSink, LineSource};
use super::upstream::{Link, Update};

/// Twice the shares that can await a reply, so only a pool that has stopped reading fills it.
const UNWRITTEN_LINES: usize = 2 * outbox::MAX_AWAITED;
/// Leaves the list's one second some room.
const FINISH_TIME: Duration = Duration::from_millis(800);
/// The last part of that is left for replies.
const LAST_REPLIES: Duration = Duration::from_millis(200);

/// Serves `link` until its reports end.
pub(super) async fn run(pool: Arc<PoolSettings>, link: Link, dialler: Dialler, spaces: Spaces) {
    let session = Session::new(pool.clone(), spaces, Instant::now());
    let mut client = Client { pool, link, session };
    client.stay_connected(&dialler).await;
    client.session.disconnected(Instant::now());
    client.session.abandon_shares();
    client.act(None).await;
}

struct Client {
    pool: Arc<PoolSettings>,
    link: Link,
    session: Session,
}

impl Client {
    /// Returns once the reports have ended, which is what `None` means in all of these methods.
    async fn stay_connected(&mut self, dialler: &Dialler) -> Option<()> {
        let mut route = Route::new(&self.pool);
        loop {
            let ending = match self.while_offline(lines::open(dialler, &route.next)).await? {
                Ok((sink, source)) => self.converse(sink, source).await?,
                Err(reason) => Ending::Failed(reason),
            };
            let (wait, failure) = route.after(ending, self.session.disconnected(Instant::now()));
            if failure.is_none() {
                info!("{} redirects to {}; following in {wait:?}", self.pool.url, route.next.url);
            }
            self.link.update(failure.map_or(Update::Moving, Update::Down)).await;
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
                report = self.link.reports.recv() => self.session.report(report?, Instant::now()),
                () = until(self.session.deadline(Instant::now())) => {}
            }
        }
    }

    async fn converse(&mut self, sink: LineSink, mut source: LineSource) -> Option<Ending> {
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
                break "it has stopped reading".into();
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
                report = self.link.reports.recv(), if finish_by.is_none() => match report {
                    Some(report) => self.session.report(report, Instant::now()),
                    None => finish_by = Some(Instant::now() + FINISH_TIME),
                },
                line = source.next() => {
                    if let Err(reason) = line.and_then(|line| self.receive(&line)) {
                        break reason;
                    }
                }
                () = until(self.session.deadline(now).into_iter().chain(finish_by).min()) => {}
            }
        };
        // A pool that sends a redirect may hang up without waiting for it to be followed.
        let ending = self.session.redirect().map_or(Ending::Failed(reason), Ending::Redirected);
        finish_by.is_none().then_some(ending)
    }

    fn receive(&mut self, line: &str) -> Result<(), String> {
        let now = Instant::now();
        self.link.log_wire(&self.pool, '<', line);
        self.session.receive(line, &self.link.list.borrow().catalog, now)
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
                Action::Offer(job, switch) => self.link.offer(job, switch).await,
                Action::Rejecting => self.link.update(Update::Rejecting).await,
                Action::Count { outcome, hashes, round_trip } => {
                    self.link.scoreboard.count(&outcome, hashes, round_trip);
                }
            }
        }
        took_all
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
