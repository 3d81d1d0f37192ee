//! What the list knows of one pool or node, and which of them should be mined.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Protocol;
use super::hunger::Hunger;
use crate::runtime::unix_time;
use crate::source::disconnect::Disconnect;
use crate::source::settings::UpstreamSettings;
use crate::source::status::{Outcome, Scoreboard, UpstreamState};
use crate::work::{Job, JobQueue, Report, Switch, UpstreamId};

/// How long a new entry keeps worse ones waiting, so that a quicker backup gets no work at first.
const HEAD_START: Duration = Duration::from_secs(1);
/// With no backup alive, a lost pool's job is mined this long, in case the session comes back.
const OUTAGE_GRACE: Duration = Duration::from_secs(10);
/// How long an entry that rejects nearly everything is avoided. It doubles each time.
const FIRST_AVOIDANCE: Duration = Duration::from_secs(60);
const LONGEST_AVOIDANCE: Duration = Duration::from_secs(3600);
/// Places in an upstream's channel that hits may not take, so that other reports always fit.
const SUPPLY_ROOM: usize = 256;
/// Room for our own words around a server's.
const MAX_REASON_CHARS: usize = 600;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    /// On its first attempt.
    New { awaited_until: Instant },
    /// Logged in and holding a job. After a failure it is steady once the hold time has passed.
    Alive { steady_at: Instant },
    /// Logged in, but its jobs have no nonces left.
    Exhausted,
    /// Without a connection, though its last job may still be worth mining.
    Lost { minable_until: Instant },
}

pub(super) struct Entry {
    pub id: UpstreamId,
    pub upstream: UpstreamSettings<Protocol>,
    /// It has to wait its turn to connect.
    pub is_reserve: bool,
    pub has_own_room: Arc<AtomicBool>,
    pub scoreboard: Scoreboard,
    reports: mpsc::Sender<Report>,
    phase: Phase,
    /// What the engine should be searching while this entry is mined.
    pub jobs: JobQueue,
    pub has_had_job: bool,
    is_on_call: bool,
    /// Attempts that have failed since it was last alive.
    pub failures: u32,
    /// Why it has no work.
    fault: Option<String>,
    hunger: Hunger,
    avoided_until: Instant,
    avoidance: Duration,
}

impl Entry {
    pub(super) fn new(
        id: UpstreamId,
        upstream: UpstreamSettings<Protocol>,
        is_reserve: bool,
        scoreboard: Scoreboard,
        reports: mpsc::Sender<Report>,
        now: Instant,
    ) -> Self {
        Self {
            id,
            upstream,
            is_reserve,
            has_own_room: Arc::default(),
            scoreboard,
            reports,
            phase: Phase::New { awaited_until: now + HEAD_START },
            jobs: JobQueue::default(),
            has_had_job: false,
            is_on_call: false,
            failures: 0,
            fault: None,
            hunger: Hunger::new(now),
            avoided_until: now,
            avoidance: Duration::ZERO,
        }
    }

    pub(super) fn is_logged_in(&self) -> bool {
        matches!(self.phase, Phase::Alive { .. } | Phase::Exhausted)
    }

    fn is_alive(&self) -> bool {
        matches!(self.phase, Phase::Alive { .. })
    }

    pub(super) fn take_job(&mut self, job: Arc<Job>, switch: Switch, hold: Duration, now: Instant) {
        if !self.is_logged_in() {
            let hold = if self.failures > 0 { hold } else { Duration::ZERO };
            self.phase = Phase::Alive { steady_at: now + hold };
            (self.failures, self.fault) = (0, None);
            self.scoreboard.status.lock().down_since = None;
        }
        let status = &mut *self.scoreboard.status.lock();
        status.algorithm = job.algorithm().short_name();
        let hashes = job.target.expected_hashes(job.algorithm().rule());
        (status.difficulty, status.share_hashes) =
            (Some(self.scoreboard.difficulty(hashes)), Some(hashes));
        status.shares_are_blocks = job.origin.as_ref().is_some_and(|it| it.shares_are_blocks);
        self.jobs.push(job, switch);
        (self.has_had_job, self.is_on_call) = (true, false);
    }

    pub(super) fn put_on_call(&mut self) {
        (self.jobs, self.is_on_call) = (JobQueue::default(), true);
    }

    /// Notices that the nonces have run out, or that there are some again.
    pub(super) fn review_supply(&mut self, hold: Duration, now: Instant) {
        self.jobs.retire_spent();
        let has_nonces =
            !self.is_logged_in() || self.is_on_call || self.jobs.iter().next().is_some();
        let is_exhausted = self.hunger.update(has_nonces, now);
        let (phase, fault) = match self.phase {
            Phase::Alive { .. } if is_exhausted => {
                (Phase::Exhausted, Some("its nonce space is exhausted, and no new job has come"))
            }
            Phase::Exhausted if has_nonces => {
                info!("{} has nonces again", self.upstream);
                (Phase::Alive { steady_at: now + hold }, None)
            }
            _ => return,
        };
        (self.phase, self.fault) = (phase, fault.map(String::from));
    }

    /// `failure` is absent when the entry only moves to another address.
    pub(super) fn lose(&mut self, failure: Option<Disconnect>, now: Instant) {
        // Only the engine, if this entry is being mined, has any more use for its jobs.
        self.jobs = JobQueue::default();
        match self.phase {
            Phase::New { .. } | Phase::Exhausted => self.phase = Phase::Lost { minable_until: now },
            Phase::Alive { .. } => self.phase = Phase::Lost { minable_until: now + OUTAGE_GRACE },
            Phase::Lost { .. } => {}
        }
        if let Some(reason) = failure {
            let reason = self.upstream.secrets().quote(&reason.to_string(), MAX_REASON_CHARS);
            warn!("{} is down: {reason}", self.upstream);
            self.failures = self.failures.saturating_add(1);
            self.fault = Some(reason);
            self.scoreboard.status.lock().down_since.get_or_insert(unix_time() as u64);
        }
    }

    pub(super) fn avoid(&mut self, now: Instant) {
        self.scoreboard.earnings.lock().note_rejecting();
        if now < self.avoided_until {
            return;
        }
        let forgiven = now > self.avoided_until + LONGEST_AVOIDANCE;
        let doubled = (self.avoidance * 2).clamp(FIRST_AVOIDANCE, LONGEST_AVOIDANCE);
        self.avoidance = if forgiven { FIRST_AVOIDANCE } else { doubled };
        self.avoided_until = now + self.avoidance;
        let reason = "it rejects nearly every share; check the algorithm, the user and the \
                      difficulty settings";
        warn!("{} gives way to any backup for {:?}: {reason}", self.upstream, self.avoidance);
    }

    /// Never waits, so that one stuck entry cannot hold up the others.
    pub(super) fn forward(&self, report: Report) {
        let is_hit = matches!(report, Report::Hit(_));
        let crowded = is_hit && self.reports.capacity() <= SUPPLY_ROOM;
        if (crowded || self.reports.try_send(report).is_err()) && is_hit {
            self.scoreboard.count(&Outcome::Dropped, None, None);
        }
    }

    /// Brings its status up to date, and logs when it stops or starts to pay.
    pub(super) fn show(&self, is_mined: bool) {
        let status = &mut *self.scoreboard.status.lock();
        let unpaid = self.scoreboard.earnings.lock().problem(&status.algorithm);
        match (std::mem::replace(&mut status.unpaid, unpaid.is_some()), &unpaid) {
            (false, Some(problem)) => warn!("{} earns nothing: {problem}", self.upstream),
            (true, None) => info!("{} accepts shares again", self.upstream),
            _ => {}
        }
        status.last_error = match (&self.fault, unpaid) {
            // A pool may ban a miner for its bad shares, and then they are the thing to mend.
            (Some(fault), Some(unpaid)) => Some(format!("{fault}. While it is up, {unpaid}")),
            (fault, unpaid) => unpaid.or_else(|| fault.clone()),
        };
        status.state = match (self.is_logged_in(), is_mined) {
            (true, true) => UpstreamState::Mining,
            (true, false) => UpstreamState::Standby,
            _ if self.failures > 0 => UpstreamState::Down,
            _ => UpstreamState::Connecting,
        };
    }

    /// The next moment at which [`choose`] may think otherwise of this entry.
    pub(super) fn next_change(&self, now: Instant) -> Option<Instant> {
        let moment = match self.phase {
            Phase::New { awaited_until: moment }
            | Phase::Alive { steady_at: moment }
            | Phase::Lost { minable_until: moment } => moment,
            Phase::Exhausted => now,
        };
        [moment, self.avoided_until].into_iter().filter(|&moment| moment > now).min()
    }
}

/// The entry to mine, given the one that is mined now.
pub(super) fn choose(entries: &[Entry], mined: Option<UpstreamId>, now: Instant) -> Option<&Entry> {
    let current = entries.iter().find(|entry| Some(entry.id) == mined);
    let trusted = |entry: &Entry| entry.is_alive() && now >= entry.avoided_until;
    // The hold time only protects work that is going well.
    let must_be_steady = current.is_some_and(trusted);
    for entry in entries {
        let need_not_wait = !must_be_steady || Some(entry.id) == mined;
        match entry.phase {
            Phase::New { awaited_until } if current.is_none() && now < awaited_until => {
                return None;
            }
            Phase::Alive { steady_at } if trusted(entry) && (need_not_wait || now >= steady_at) => {
                return Some(entry);
            }
            _ => {}
        }
    }
    let is_worth_staying = |entry: &&Entry| match entry.phase {
        Phase::Lost { minable_until } => now < minable_until,
        _ => entry.is_logged_in(),
    };
    entries.iter().find(|entry| entry.is_alive()).or(current.filter(is_worth_staying))
}
