//! What the list knows of one pool or node, and which of them should be mined.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Protocol;
use super::starvation::Starvation;
use crate::runtime::unix_time;
use crate::source::disconnect::Disconnect;
use crate::source::earnings;
use crate::source::settings::UpstreamSettings;
use crate::source::status::{Outcome, Scoreboard, UpstreamState};
use crate::work::{Job, JobQueue, Report, Switch, UpstreamId};

/// How long a new entry keeps worse ones waiting, so that a quicker backup gets no work at first.
const HEAD_START: Duration = Duration::from_secs(1);
/// With no backup alive, a lost pool's job is mined this long, in case the session comes back.
const OUTAGE_GRACE: Duration = Duration::from_secs(10);
/// How long an entry that accepts under half of its work is avoided. It doubles each time.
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
    pub scoreboard: Scoreboard,
    reports: mpsc::Sender<Report>,
    phase: Phase,
    /// What the engine should be searching while this entry is mined.
    pub jobs: JobQueue,
    pub has_had_job: bool,
    /// Attempts that have failed since it was last alive.
    pub failures: u32,
    /// Why it has no work.
    fault: Option<String>,
    starvation: Starvation,
    /// Until when any other entry goes before it, for accepting too little.
    avoided_until: Option<Instant>,
    /// How long that lasted the last time, and when it began.
    last_avoidance: Option<(Duration, Instant)>,
}

impl Entry {
    pub(super) fn new(
        id: UpstreamId,
        upstream: UpstreamSettings<Protocol>,
        scoreboard: Scoreboard,
        reports: mpsc::Sender<Report>,
        now: Instant,
    ) -> Self {
        Self {
            id,
            upstream,
            scoreboard,
            reports,
            phase: Phase::New { awaited_until: now + HEAD_START },
            jobs: JobQueue::default(),
            has_had_job: false,
            failures: 0,
            fault: None,
            starvation: Starvation::new(now),
            avoided_until: None,
            last_avoidance: None,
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
        status.algorithm = job.algorithm().name.clone();
        let hashes = job.target.expected_hashes(job.algorithm().rule());
        (status.difficulty, status.share_hashes) =
            (Some(self.scoreboard.difficulty(hashes)), Some(hashes));
        status.shares_are_blocks = job.origin.as_ref().is_some_and(|it| it.shares_are_blocks);
        self.jobs.push(job, switch);
        self.has_had_job = true;
    }

    /// Notices that the nonces have run out, or that there are some again.
    pub(super) fn review_supply(&mut self, hold: Duration, now: Instant) {
        self.jobs.retire_spent();
        let has_nonces = !self.is_logged_in() || self.jobs.iter().next().is_some();
        let is_exhausted = self.starvation.update(has_nonces, now);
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

    /// Begins or ends its time of being avoided.
    pub(super) fn review_earnings(&mut self, is_mined: bool, now: Instant) {
        let earnings = &mut *self.scoreboard.earnings.lock();
        if self.avoided_until.take_if(|until| *until <= now).is_some() && !is_mined {
            earnings.start_afresh();
        }
        let is_failing = earnings.judge(Instant::now());
        if !earnings.is_unpaid() {
            self.avoided_until = None;
        } else if is_failing && self.avoided_until.is_none() {
            let recent =
                self.last_avoidance.filter(|&(time, began)| now - began < time + LONGEST_AVOIDANCE);
            let time = recent.map_or(FIRST_AVOIDANCE, |(time, _)| LONGEST_AVOIDANCE.min(2 * time));
            (self.avoided_until, self.last_avoidance) = (Some(now + time), Some((time, now)));
            warn!(
                "{} gives way to any backup for {time:?}: it accepts under half of the work",
                self.upstream
            );
        }
    }

    /// Passes a report to the upstream's task. It never waits, so that one stuck entry cannot hold
    /// up the others.
    pub(super) fn forward(&self, report: Report) {
        let is_hit = matches!(report, Report::Hit(_));
        if let Report::Hit(hit) = &report {
            let hashes = hit.job.target.expected_hashes(hit.job.algorithm().rule());
            self.scoreboard.earnings.lock().note_hit(hashes, Instant::now());
        }
        let crowded = is_hit && self.reports.capacity() <= SUPPLY_ROOM;
        if (crowded || self.reports.try_send(report).is_err()) && is_hit {
            self.scoreboard.count(&Outcome::OverLimit, None, None);
        }
    }

    /// Brings its status up to date, and logs when it stops or starts to pay.
    pub(super) fn update_status(&self, is_mined: bool) {
        let status = &mut *self.scoreboard.status.lock();
        let earnings = self.scoreboard.earnings.lock();
        let unpaid = earnings.problem(&status.algorithm);
        status.accepted_ratio = earnings.accepted_ratio();
        let pay = earnings::in_words(status.accepted_ratio);
        match (std::mem::replace(&mut status.unpaid, unpaid.is_some()), &unpaid) {
            (false, Some(problem)) => warn!("{} earns {pay}: {problem}", self.upstream),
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
        self.avoided_until.into_iter().chain([moment]).filter(|&moment| moment > now).min()
    }
}

/// The entry to mine, given the one that is mined now.
pub(super) fn choose(entries: &[Entry], mined: Option<UpstreamId>, now: Instant) -> Option<&Entry> {
    let current = entries.iter().find(|entry| Some(entry.id) == mined);
    let trusted = |entry: &Entry| entry.is_alive() && entry.avoided_until.is_none();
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
