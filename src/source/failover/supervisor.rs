//! The task that runs the entries, gives one's jobs to the engine, and forwards the reports back.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::{debug, info, warn};

use super::entry::{Entry, choose};
use super::{FailoverSettings, JobSink, Protocol, Shared};
use crate::clock::RunningClock;
use crate::net::Dialler;
use crate::runtime::join_within;
use crate::source::earnings::Earnings;
use crate::source::link::{Link, Update};
use crate::source::settings::UpstreamSettings;
use crate::source::status::{Scoreboard, UpstreamStatus};
use crate::source::{solo, stratum};
use crate::work::{Hit, Report, Switch, UpstreamId};

/// The updates that may wait. They are few, since each job of a flood may hold half a megabyte.
const UPDATE_BACKLOG: usize = 8;
const REPORT_BACKLOG: usize = 8192;
/// An entry that a reload removed stays this long, for the hits of its last launches.
const LINGER: Duration = Duration::from_millis(500);
const FINISH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    settings: watch::Receiver<FailoverSettings>,
    sink: Box<dyn JobSink>,
    dialler: Dialler,
    /// The entries' time, which stands still while the process does not run.
    clock: RunningClock,
    log_wire: watch::Sender<bool>,
    memory: stratum::WorkMemory,
    entries: Vec<Entry>,
    /// Removed entries, each with the moment that it is closed.
    lingering: Vec<(Entry, Instant)>,
    mined: Option<UpstreamId>,
    /// Counts the entries that there have been.
    opened: u64,
    update_sender: mpsc::Sender<(UpstreamId, Update)>,
    updates: mpsc::Receiver<(UpstreamId, Update)>,
    /// One for each entry.
    tasks: JoinSet<()>,
}

impl Supervisor {
    pub(super) fn new(shared: Arc<Shared>, sink: Box<dyn JobSink>, dialler: Dialler) -> Self {
        let (update_sender, updates) = mpsc::channel(UPDATE_BACKLOG);
        let mut supervisor = Self {
            settings: shared.settings.subscribe(),
            shared,
            sink,
            dialler,
            clock: RunningClock::new(),
            log_wire: watch::Sender::default(),
            memory: stratum::WorkMemory::default(),
            entries: Vec::new(),
            lingering: Vec::new(),
            mined: None,
            opened: 0,
            update_sender,
            updates,
            tasks: JoinSet::new(),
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
                Some((id, update)) = self.updates.recv() => self.take_update(id, update),
                report = reports.recv() => {
                    let Some(report) = report else { break };
                    if !self.forward(report) {
                        continue;
                    }
                }
                () = sleep_until(next_review) => {}
                Some(_) = self.tasks.join_next() => {}
            }
            // Jobs go first, but a flood of them must not starve the hits.
            let waiting = reports.len();
            for report in iter::from_fn(|| reports.try_recv().ok()).take(waiting) {
                self.forward(report);
            }
            next_review = self.review();
        }
        self.updates.close();
        self.entries.clear();
        self.lingering.clear();
        join_within(FINISH_TIMEOUT, self.tasks).await;
    }

    fn apply_settings(&mut self) {
        let FailoverSettings { upstreams, log_wire, .. } =
            self.settings.borrow_and_update().clone();
        self.log_wire.send_replace(log_wire);
        if let Some(first) = upstreams.first() {
            self.sink.warm_up(first.algorithm.clone());
        }
        let mut earlier = std::mem::take(&mut self.entries);
        for upstream in upstreams {
            let entry = match earlier.iter().position(|entry| entry.upstream == upstream) {
                Some(unchanged) => earlier.remove(unchanged),
                None => self.open(upstream),
            };
            self.entries.push(entry);
        }
        let closing = self.clock.now() + LINGER;
        earlier.retain(|entry| entry.has_had_job);
        self.lingering.extend(earlier.into_iter().map(|entry| (entry, closing)));
        *self.shared.statuses.lock() =
            self.entries.iter().map(|entry| entry.scoreboard.status.clone()).collect();
    }

    fn open(&mut self, upstream: UpstreamSettings<Protocol>) -> Entry {
        let status = UpstreamStatus {
            url: upstream.to_string(),
            user: upstream.login.shown_user(),
            algorithm: upstream.algorithm.name.clone(),
            ..UpstreamStatus::default()
        };
        let scoreboard = Scoreboard {
            status: Arc::new(Mutex::new(status)),
            totals: self.shared.totals.clone(),
            earnings: Arc::new(Mutex::new(Earnings::new(upstream.endpoint.url.scheme.is_node()))),
            difficulty_multiplier: match &upstream.protocol {
                Protocol::Stratum(pool) => pool.difficulty_multiplier,
                Protocol::Solo(_) => upstream.algorithm.conventions.difficulty_multiplier,
            },
        };
        let (sender, reports) = mpsc::channel(REPORT_BACKLOG);
        self.opened += 1;
        let id = UpstreamId(self.opened);
        let entry = Entry::new(id, upstream.clone(), scoreboard, sender, self.clock.now());
        let link = Link {
            id,
            updates: self.update_sender.clone(),
            scoreboard: entry.scoreboard.clone(),
            catalog: self.shared.catalog.subscribe(),
            log_wire: self.log_wire.subscribe(),
        };
        match upstream.protocol.clone() {
            Protocol::Solo(node) => {
                let (dialler, nodes) = (self.dialler.clone(), self.shared.nodes.clone());
                let task = solo::run(upstream.speaking(node), link, reports, dialler, nodes);
                self.tasks.spawn(task)
            }
            Protocol::Stratum(pool) => {
                let (dialler, memory) = (self.dialler.clone(), self.memory.clone());
                self.tasks.spawn(stratum::run(
                    upstream.speaking(pool),
                    link,
                    reports,
                    dialler,
                    memory,
                ))
            }
        };
        entry
    }

    fn take_update(&mut self, id: UpstreamId, update: Update) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.id == id) else { return };
        let now = self.clock.now();
        match update {
            Update::Job(job, switch) => {
                if entry.is_logged_in() {
                    debug!("{} sent a job", entry.upstream);
                } else {
                    info!("{} is up: logged in and holding a job", entry.upstream);
                }
                entry.take_job(job.clone(), switch, self.settings.borrow().hold_time, now);
                if self.mined == Some(id) {
                    self.sink.publish(job, switch);
                }
            }
            Update::Down(reason) => entry.lose(Some(reason), now),
            Update::Moving => entry.lose(None, now),
        }
    }

    /// Hands a report to the entry whose job it is about. Returns whether a job has been spent,
    /// which may change the choice of entry.
    fn forward(&self, report: Report) -> bool {
        let is_spent = matches!(report, Report::Spent(_));
        let (Report::Hit(Hit { job, .. }) | Report::RunningLow(job) | Report::Spent(job)) = &report;
        let owner = job.origin.as_ref().map(|origin| origin.upstream);
        let mut entries = self.entries.iter().chain(self.lingering.iter().map(|(entry, _)| entry));
        match entries.find(|entry| Some(entry.id) == owner) {
            Some(entry) => entry.forward(report),
            // A reload has removed its entry. A block is still delivered, but a share cannot be.
            None => {
                if let Report::Hit(hit) = &report
                    && !self.shared.nodes.pending.rescue(hit)
                {
                    self.shared.totals.send_modify(|totals| totals.dropped += 1);
                }
            }
        }
        is_spent
    }

    /// Moves the engine to the entry that should have it. Returns when to look again.
    fn review(&mut self) -> Instant {
        let (now, hold) = (self.clock.now(), self.settings.borrow().hold_time);
        for entry in &mut self.entries {
            entry.review_supply(hold, now);
            entry.review_earnings(Some(entry.id) == self.mined, now);
        }
        let choice = choose(&self.entries, self.mined, now);
        if choice.map(|entry| entry.id) != self.mined {
            self.mined = choice.map(|entry| entry.id);
            self.sink.withdraw();
            match choice {
                Some(entry) => {
                    let algorithm = entry.scoreboard.status.lock().algorithm.clone();
                    let role = if entry.id == self.entries[0].id { "" } else { " (a backup)" };
                    info!("mining {algorithm} on {}{role}", entry.upstream);
                    for job in entry.jobs.iter() {
                        self.sink.publish(job.clone(), Switch::Append);
                    }
                }
                None => warn!("mining stops: no pool has work; idle until one does"),
            }
        }
        for entry in &self.entries {
            entry.update_status(Some(entry.id) == self.mined);
        }
        self.check_retry_limit();
        self.lingering.retain(|&(_, until)| until > now);
        let changes = self.entries.iter().filter_map(|entry| entry.next_change(now));
        let closings = self.lingering.iter().map(|&(_, until)| until);
        self.clock.alarm(changes.chain(closings).min())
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
