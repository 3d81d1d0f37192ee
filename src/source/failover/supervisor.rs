//! The task that runs the entries, gives one's jobs to the engine, and routes the reports back.

use std::collections::BTreeMap;
use std::iter;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{debug, info, warn};

use super::Shared;
use super::entry::{Entry, choose};
use crate::engine::{Engine, Report, Switch};
use crate::source::settings::{FailoverSettings, LONGEST_WAIT, PoolSettings};
use crate::source::transport::Dialler;
use crate::source::upstream::{
    Link, Outcome, Scoreboard, ShareCounts, Update, UpstreamState, UpstreamStatus,
};
use crate::source::{solo, stratum};
use crate::work::{Job, JobId};

/// Small, since each job of a flood may hold half a megabyte.
const UPDATE_BACKLOG: usize = 8;
const REPORT_BACKLOG: usize = 8192;
/// An entry that a reload removed stays this long, for the hits of its last launches.
const LINGER: Duration = Duration::from_millis(500);
const FINISH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    settings: watch::Receiver<FailoverSettings>,
    engine: Engine,
    dialler: Dialler,
    spaces: stratum::Spaces,
    entries: Vec<Entry>,
    /// Removed entries, each with the moment that it is closed.
    lingering: Vec<(Entry, Instant)>,
    mined: Option<u64>,
    /// The entry behind each job that the engine can still report on.
    owners: BTreeMap<JobId, (Weak<Job>, u64)>,
    next_number: u64,
    update_sender: mpsc::Sender<(u64, Update)>,
    updates: mpsc::Receiver<(u64, Update)>,
    upstreams: JoinSet<()>,
}

impl Supervisor {
    pub(super) fn new(shared: Arc<Shared>, engine: Engine, dialler: Dialler) -> Self {
        let (update_sender, updates) = mpsc::channel(UPDATE_BACKLOG);
        let mut supervisor = Self {
            settings: shared.settings.subscribe(),
            shared,
            engine,
            dialler,
            spaces: stratum::Spaces::default(),
            entries: Vec::new(),
            lingering: Vec::new(),
            mined: None,
            owners: BTreeMap::new(),
            next_number: 0,
            update_sender,
            updates,
            upstreams: JoinSet::new(),
        };
        supervisor.apply_settings();
        supervisor
    }

    pub(super) async fn run(mut self, mut reports: mpsc::Receiver<Report>) {
        let mut next_review = self.review();
        loop {
            tokio::select! {
                biased;
                () = self.shared.finishing.notified() => {
                    reports.close();
                    continue;
                }
                Ok(()) = self.settings.changed() => self.apply_settings(),
                Some((number, update)) = self.updates.recv() => self.take_update(number, update),
                report = reports.recv() => {
                    let Some(report) = report else { break };
                    self.route(report);
                    continue;
                }
                () = sleep_until(next_review) => {}
                Some(_) = self.upstreams.join_next() => {}
            }
            next_review = self.review();
            // Jobs go first, but a flood of them must not starve the hits.
            let waiting = reports.len();
            iter::from_fn(|| reports.try_recv().ok())
                .take(waiting)
                .for_each(|report| self.route(report));
        }
        self.updates.close();
        self.entries.clear();
        self.lingering.clear();
        let all_ended = async { while self.upstreams.join_next().await.is_some() {} };
        let _ = timeout(FINISH_TIMEOUT, all_ended).await;
    }

    fn apply_settings(&mut self) {
        let pools = self.settings.borrow_and_update().pools.clone();
        if let Some(first) = pools.first() {
            self.engine.warm_up(first.algorithm.clone());
        }
        let mut earlier = std::mem::take(&mut self.entries);
        for pool in pools {
            let entry = match earlier.iter().position(|entry| *entry.pool == pool) {
                Some(unchanged) => earlier.remove(unchanged),
                None => self.open(pool),
            };
            self.entries.push(entry);
        }
        self.lingering.extend(earlier.into_iter().map(|entry| (entry, Instant::now() + LINGER)));
        *self.shared.statuses.lock() =
            self.entries.iter().map(|entry| entry.scoreboard.status.clone()).collect();
    }

    fn open(&mut self, pool: PoolSettings) -> Entry {
        let status = UpstreamStatus {
            url: pool.url.to_string(),
            user: pool.user.clone(),
            algorithm: pool.algorithm.name.clone(),
            state: UpstreamState::Connecting,
            last_error: None,
            difficulty: None,
            latency_seconds: None,
            shares: ShareCounts::default(),
        };
        let scoreboard =
            Scoreboard { status: Arc::new(Mutex::new(status)), totals: self.shared.totals.clone() };
        let (sender, reports) = mpsc::channel(REPORT_BACKLOG);
        self.next_number += 1;
        let link = Link {
            reports,
            number: self.next_number,
            updates: self.update_sender.clone(),
            scoreboard: scoreboard.clone(),
            list: self.settings.clone(),
        };
        let pool = Arc::new(pool);
        if pool.url.scheme.is_node() {
            self.upstreams.spawn(solo::run(pool.clone(), link));
        } else {
            let (dialler, spaces) = (self.dialler.clone(), self.spaces.clone());
            self.upstreams.spawn(stratum::run(pool.clone(), link, dialler, spaces));
        }
        Entry::new(self.next_number, pool, scoreboard, sender, Instant::now())
    }

    fn take_update(&mut self, number: u64, update: Update) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.number == number) else {
            return;
        };
        let now = Instant::now();
        match update {
            Update::Job(job, switch) => {
                let (was_alive, url) = (entry.is_alive(), entry.pool.url.to_string());
                entry.take_job(job.clone(), switch, self.settings.borrow().hold_time, now);
                if self.mined == Some(number) {
                    self.publish(number, job, switch);
                }
                if was_alive {
                    debug!("{url} sent a job");
                } else {
                    info!("{url} is up: logged in and holding a job");
                }
            }
            Update::Down(reason) => entry.lose(Some(reason), now),
            Update::Moving => entry.lose(None, now),
            Update::Rejecting => entry.shun(now),
        }
    }

    fn publish(&mut self, owner: u64, job: Arc<Job>, switch: Switch) {
        self.owners.insert(job.id, (Arc::downgrade(&job), owner));
        self.engine.publish(job, switch);
        self.owners.retain(|_, (job, _)| job.strong_count() > 0);
    }

    fn route(&self, report: Report) {
        let job = match &report {
            Report::Hit(hit) => hit.job.id,
            Report::RunningLow(job) | Report::Spent(job) => *job,
        };
        let owner = self.owners.get(&job).map(|(_, owner)| *owner);
        let mut entries = self.entries.iter().chain(self.lingering.iter().map(|(entry, _)| entry));
        match entries.find(|entry| Some(entry.number) == owner) {
            Some(entry) => entry.forward(report),
            None if matches!(report, Report::Hit(_)) => {
                self.shared.totals.send_modify(|totals| totals.add(&Outcome::Dropped, 0.0));
            }
            None => {}
        }
    }

    /// Moves the engine to the entry that should have it. Returns when to look again.
    fn review(&mut self) -> Instant {
        let now = Instant::now();
        let choice = choose(&self.entries, self.mined, now);
        if choice.map(|entry| entry.number) != self.mined {
            self.mined = choice.map(|entry| entry.number);
            self.engine.withdraw();
            match choice {
                Some(entry) => {
                    info!(
                        "mining {} on {}",
                        entry.scoreboard.status.lock().algorithm,
                        entry.pool.url
                    );
                    let owner = entry.number;
                    for job in entry.jobs.clone() {
                        self.publish(owner, job, Switch::Append);
                    }
                }
                None => warn!("no pool has work; idle until one does"),
            }
        }
        for entry in &self.entries {
            entry.show_state(Some(entry.number) == self.mined);
        }
        self.check_retry_limit();
        self.lingering.retain(|&(_, until)| until > now);
        let changes = self.entries.iter().filter_map(|entry| entry.next_change(now));
        let closings = self.lingering.iter().map(|&(_, until)| until);
        changes.chain(closings).min().unwrap_or(now + LONGEST_WAIT)
    }

    fn check_retry_limit(&self) {
        let Some(limit) = self.settings.borrow().retry_limit else { return };
        if self.entries.iter().all(|entry| entry.failures > limit) {
            let describe = |entry: &Entry| {
                let status = entry.scoreboard.status.lock();
                format!("{}: {}", status.url, status.last_error.as_deref().unwrap_or_default())
            };
            let causes: Vec<String> = self.entries.iter().map(describe).collect();
            let reason = format!("the retry limit of {limit} was reached. {}", causes.join(". "));
            self.shared.gave_up.send_replace(Some(reason));
        }
    }
}
