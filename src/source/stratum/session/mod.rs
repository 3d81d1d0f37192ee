//! The client's side of the protocol. It takes lines, reports and the time, and leaves actions.
//! It outlives its connections, so that hits can wait out an outage.

mod calls;
mod difficulty;
mod login;
mod shares;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use self::difficulty::Leniency;
use self::login::{LoginHistory, LoginStep};
use super::dialect::{Call, Extranonce, Features, ShareRate};
use super::jobs::Jobs;
use super::memory::WorkMemory;
use super::message::{self, Message};
use super::outbox::Outbox;
use super::route::Redirect;
use super::settings::{PoolSettings, StratumSettings};
use super::supply::Supply;
use crate::source::disconnect::Disconnect;
use crate::source::status::{Credit, Outcome};
use crate::source::throttle::{Throttle, throttled};
use crate::work::{Catalog, Job, JobQueue, Report, Switch, Target, UpstreamId};

/// A connection that holds a job for this long has worked, even if no share was found.
const PROVEN_AFTER: Duration = Duration::from_secs(2);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) enum Action {
    /// A line for the pool.
    Send(String),
    /// A line with the password in it, and what to log in its place.
    SendSecret { line: String, shown: String },
    /// A job for the failover list.
    Offer(Arc<Job>, Switch),
    /// How a share ended, for the scoreboard.
    Count { outcome: Outcome, credit: Option<Credit>, round_trip: Option<Duration> },
}

/// One for each kind of line, so that a flood of one does not hide the others.
#[derive(Default)]
struct Throttles {
    remarks: Throttle<10>,
    rejections: Throttle<10>,
    blocks: Throttle<10>,
    lost_blocks: Throttle<10>,
    losses: Throttle<1>,
    exhaustion: Throttle<1>,
}

/// What lasts only as long as one connection.
struct Connection {
    login: LoginStep,
    /// The session's id from the reply to the login, in a dialect that has one.
    token: Value,
    /// The call that keeps a silent pool's connection open, and when it was last sent.
    keepalive: Option<(Call, Instant)>,
    last_id: u64,
    last_heard: Instant,
    /// When the last job came, or else the connection began.
    last_job: Instant,
    /// Since when it has been logged in and holding a job.
    alive_since: Option<Instant>,
    /// Absent until the pool answers the first request.
    extranonce: Option<Extranonce>,
    /// From the next job on, the earlier ones are void.
    extranonce_changed: bool,
    /// The share target for jobs yet to come.
    target: Target,
    target_was_set: bool,
    /// The parameters of jobs that came before the extranonce, each with its target.
    unparsed: VecDeque<(String, Target)>,
    /// Jobs that came before the login's reply.
    unoffered: JobQueue,
    supply: Supply,
    share_rate: ShareRate,
    any_accepted: bool,
    /// When a share was last answered.
    last_verdict: Option<Instant>,
    /// A redirect that waits, until this time at most, for the replies to shares.
    leaving: Option<(Redirect, Instant)>,
}

impl Connection {
    fn new(pool: &PoolSettings, now: Instant) -> Self {
        Self {
            login: LoginStep::Offline,
            token: Value::Null,
            keepalive: None,
            last_id: 0,
            last_heard: now,
            last_job: now,
            alive_since: None,
            extranonce: None,
            extranonce_changed: false,
            target: Target::from_difficulty(1.0 / pool.protocol.difficulty_multiplier)
                .unwrap_or(Target::MAX),
            target_was_set: false,
            unparsed: VecDeque::new(),
            unoffered: JobQueue::default(),
            supply: Supply::default(),
            share_rate: ShareRate::USUAL,
            any_accepted: false,
            last_verdict: None,
            leaving: None,
        }
    }
}

pub(super) struct Session {
    pool: Arc<PoolSettings>,
    features: Features,
    catalog: watch::Receiver<Catalog>,
    connection: Connection,
    history: LoginHistory,
    leniency: Leniency,
    memory: WorkMemory,
    jobs: Jobs,
    outbox: Outbox,
    /// When the pool last accepted a share that is a block.
    last_block: Option<Instant>,
    throttles: Throttles,
    actions: Vec<Action>,
}

impl Session {
    pub(super) fn new(
        pool: Arc<PoolSettings>,
        upstream: UpstreamId,
        memory: WorkMemory,
        catalog: watch::Receiver<Catalog>,
        now: Instant,
    ) -> Self {
        Self {
            features: pool.protocol.dialect.features(),
            connection: Connection::new(&pool, now),
            history: LoginHistory::default(),
            leniency: Leniency::default(),
            jobs: Jobs::new(pool.clone(), upstream, memory.clone()),
            memory,
            outbox: Outbox::default(),
            last_block: None,
            throttles: Throttles::default(),
            actions: Vec::new(),
            catalog,
            pool,
        }
    }

    pub(super) fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub(super) fn connected(&mut self, now: Instant) {
        self.connection = Connection::new(&self.pool, now);
        self.begin_login(now);
    }

    /// Returns whether the connection had worked, which takes more than a login and a job.
    pub(super) fn disconnected(&mut self, now: Instant) -> bool {
        self.note_ending(now);
        self.give_up_on_replies(now);
        self.jobs.forget_connection();
        let ended = std::mem::replace(&mut self.connection, Connection::new(&self.pool, now));
        ended.any_accepted || ended.alive_since.is_some_and(|since| now - since >= PROVEN_AFTER)
    }

    pub(super) fn receive(&mut self, line: &str, now: Instant) -> Result<(), Disconnect> {
        match Message::parse(line) {
            Some(Message::Call { id, method, params }) => {
                self.take_call(id, &method, params, now)?;
            }
            Some(Message::Reply { id: Some(id), result }) => match self.outbox.stop_awaiting(id) {
                Some(sent) => {
                    let dialect = self.pool.protocol.dialect;
                    self.take_verdict(&sent, result.and_then(|it| dialect.read_verdict(it)), now);
                }
                None => self.take_login_reply(id, result, now)?,
            },
            Some(Message::Reply { id: None, result: Err(refusal) }) => {
                self.remark("reports an error", &refusal.reason(), now);
            }
            Some(Message::Reply { id: None, result: Ok(_) }) => {}
            None if self.connection.extranonce.is_some() => {
                self.remark("sent a line that is not a JSON object", line, now);
                return Ok(());
            }
            None => return Err(Disconnect::NotStratum(self.pool.quote(line))),
        }
        self.connection.last_heard = now;
        Ok(())
    }

    pub(super) fn report(&mut self, report: Report, now: Instant) {
        match report {
            Report::Hit(hit) => self.take_hit(hit, now),
            Report::RunningLow(job) => self.connection.supply.running_low(&job),
            Report::Spent(_) => {
                if self.connection.supply.retire_spent() {
                    throttled!(
                        self.throttles.exhaustion.allows(now),
                        warn,
                        "the nonce space of the job from {} is exhausted; idle until a new job \
                         comes, or a backup takes over",
                        self.pool
                    );
                }
            }
        }
    }

    /// Does what is due. It has to follow every other input, and be called at [`Self::deadline`].
    /// An error ends the connection, so there is none while offline.
    pub(super) fn tick(&mut self, now: Instant) -> Result<(), Disconnect> {
        if let Some(&(_, limit, missing)) = self.timeouts().iter().find(|&&(due, ..)| due <= now) {
            return Err(Disconnect::Timeout { missing, limit });
        }
        self.expire_replies(now)?;
        self.send_shares(now);
        if let Some(method) = self.features.more_work_method
            && self.connection.supply.next_request(now).is_some_and(|due| due <= now)
        {
            self.connection.supply.requested(now);
            self.request((method, json!([])));
        }
        if self.keepalive_due().is_some_and(|due| due <= now)
            && let Some((call, sent_at)) = &mut self.connection.keepalive
        {
            *sent_at = now;
            let call = call.clone();
            self.request(call);
        }
        let all_answered = self.outbox.oldest_awaited().is_none();
        match self.connection.leaving {
            Some((_, latest)) if all_answered || latest <= now => Err(Disconnect::Redirected),
            _ => Ok(()),
        }
    }

    /// Where the pool has told this connection to go.
    pub(super) fn redirect(&self) -> Option<Redirect> {
        self.connection.leaving.as_ref().map(|(redirect, _)| redirect.clone())
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        let leaving = self.connection.leaving.as_ref().map(|&(_, latest)| latest);
        let more_work =
            self.features.more_work_method.and(self.connection.supply.next_request(now));
        let others = [leaving, more_work, self.keepalive_due(), self.shares_deadline(now)];
        self.timeouts().into_iter().map(|(due, ..)| due).chain(others.into_iter().flatten()).min()
    }

    fn keepalive_due(&self) -> Option<Instant> {
        let (_, sent_at) = self.connection.keepalive.as_ref()?;
        let quiet = KEEPALIVE_AFTER.min(self.pool.protocol.silence_timeout / 2);
        Some(self.connection.last_heard.max(*sent_at) + quiet)
    }

    /// What the pool owes: by when, under which limit, and in words.
    fn timeouts(&self) -> Vec<(Instant, Duration, &'static str)> {
        let (connection, reply_timeout) = (&self.connection, self.pool.endpoint.reply_timeout);
        let StratumSettings { silence_timeout, job_timeout, .. } = self.pool.protocol;
        let owed = |since: Instant, limit: Duration, missing| (since + limit, limit, missing);
        let awaited = match connection.login {
            LoginStep::Offline => return Vec::new(),
            LoginStep::Subscribing { since, .. } | LoginStep::Authorizing { since, .. } => {
                Some(owed(since, reply_timeout, "no reply to the login (reply_timeout)"))
            }
            LoginStep::Done { since } if connection.alive_since.is_none() => {
                Some(owed(since, silence_timeout, "no first job (silence_timeout)"))
            }
            LoginStep::Done { .. } => None,
        };
        let silence = owed(connection.last_heard, silence_timeout, "nothing (silence_timeout)");
        let job =
            job_timeout.map(|limit| owed(connection.last_job, limit, "no new job (job_timeout)"));
        [Some(silence), awaited, job].into_iter().flatten().collect()
    }

    fn next_id(&mut self) -> u64 {
        self.connection.last_id += 1;
        self.connection.last_id
    }

    fn request(&mut self, call: Call) -> u64 {
        let id = self.next_id();
        self.actions.push(Action::Send(message::request(id, call, self.features.names_json_rpc)));
        id
    }

    /// Logs something that the pool did and that needs no more than that.
    fn remark(&mut self, what: &str, pool_words: &str, now: Instant) {
        let words = self.pool.quote(pool_words);
        throttled!(self.throttles.remarks.allows(now), warn, "{} {what}: {words}", self.pool);
    }
}
