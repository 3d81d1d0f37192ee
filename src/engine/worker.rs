//! The task that keeps one device fed, and sets it aside when it misbehaves.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use tracing::{debug, error, info, warn};

use super::audit::chance;
use super::dispatcher::{Board, Dispatcher};
use super::kernels::{COMPILE_TIMEOUT, Kernels, Prepared};
use super::launches::{RunningLaunch, RunningLaunches, answer};
use super::pace::Pace;
use super::status::{DeviceState, Gauges};
use super::watchdog::{Outlook, Trouble, Troubles};
use super::{Report, confirm};
use crate::device::{Device, Launch, Searched};
use crate::work::{Algorithm, Job};

/// A search that is expected to take more launches than this gains too little by ending one early.
const LONG_SEARCH_LAUNCHES: f64 = 1000.0;

pub(super) struct Worker {
    number: usize,
    device: Arc<dyn Device>,
    dispatcher: Arc<Dispatcher>,
    changes: watch::Receiver<()>,
    gauges: Arc<Gauges>,
    reports: mpsc::Sender<Report>,
    kernels: Kernels,
    running: RunningLaunches,
    /// The algorithm that it is searching or preparing for, if any.
    wanted: Option<Arc<Algorithm>>,
    troubles: Troubles,
    /// It has had a fault, and has not found a planted nonce since.
    on_probation: bool,
}

impl Worker {
    pub(super) fn new(
        number: usize,
        device: Arc<dyn Device>,
        dispatcher: Arc<Dispatcher>,
        gauges: Arc<Gauges>,
        reports: mpsc::Sender<Report>,
    ) -> Self {
        Self {
            number,
            device,
            changes: dispatcher.subscribe(),
            dispatcher,
            gauges,
            reports,
            kernels: Kernels::default(),
            running: RunningLaunches::default(),
            wanted: None,
            troubles: Troubles::default(),
            on_probation: false,
        }
    }

    pub(super) async fn run(mut self) {
        let id = self.device.info().id.clone();
        loop {
            let began = Instant::now();
            // The program ends at any panic, but a library's caller must not be left waiting.
            let ended = AssertUnwindSafe(self.work()).catch_unwind().await;
            let panicked = |_| Err(Trouble::Fatal("its worker has panicked".into()));
            let Err(trouble) = ended.unwrap_or_else(panicked) else { return };
            let suspect = self.wanted.take().filter(|_| !matches!(trouble, Trouble::Hung(_)));
            let (outlook, problem) = self.troubles.judge(trouble);
            self.stand_down(outlook, &problem);
            if outlook == Outlook::Lost {
                return error!("{id} has failed, and only a restart can bring it back: {problem}");
            }
            let shortest = self.dispatcher.watchdog().retry_after;
            let rest = self.troubles.next_rest(shortest, began.elapsed());
            warn!("{id} is set aside for {rest:?}: {problem}");
            let _ = timeout(rest, self.rest(suspect)).await;
            if self.dispatcher.read(|board| board.stopping) {
                return;
            }
        }
    }

    /// Gives the unfinished leases to the other workers. Late results are never read.
    fn stand_down(&mut self, outlook: Outlook, problem: &str) {
        self.running = RunningLaunches::default();
        self.kernels.ready.iter_mut().for_each(|prepared| prepared.tested_at = None);
        self.on_probation = true;
        self.gauges.count_fault(self.number, outlook, problem.into());
        self.dispatcher.wake_workers();
    }

    /// Ends when the engine stops, or when the work leaves an algorithm whose kernel may be at fault.
    async fn rest(&mut self, suspect: Option<Arc<Algorithm>>) {
        let is_over = |board: &Board| {
            let both = board.jobs.open_job().zip(suspect.as_ref());
            board.stopping || both.is_some_and(|(job, suspect)| job.algorithm().pow != suspect.pow)
        };
        while !self.dispatcher.read(is_over) {
            let _ = self.changes.changed().await;
        }
    }

    /// Searches until the engine stops or the device misbehaves.
    async fn work(&mut self) -> Result<(), Trouble> {
        loop {
            self.changes.mark_unchanged();
            self.fill().await?;
            let busy = !self.running.is_empty();
            let (stopping, paused) =
                self.dispatcher.read(|board| (board.stopping, board.paused[self.number]));
            let state = match (busy, paused, &self.wanted) {
                (true, ..) => DeviceState::Searching,
                (false, true, _) => DeviceState::Paused,
                (false, false, Some(_)) => DeviceState::Preparing,
                (false, false, None) => DeviceState::Idle,
            };
            self.gauges.set_state(self.number, state);
            for report in self.dispatcher.supply_reports(self.gauges.total_speed()) {
                self.report(report).await;
            }
            if stopping && !busy {
                return Ok(());
            }
            tokio::select! {
                biased;
                ended = self.running.next() => {
                    let (launch, result) = ended.map_err(Trouble::Hung)?;
                    self.take_result(launch, result?).await?;
                }
                compiled = self.kernels.compiled() => match (compiled, &self.wanted) {
                    (Ok(()), _) => {}
                    (Err((failed, fault)), Some(wanted)) if failed.pow == wanted.pow => Err(fault)?,
                    (Err((failed, fault)), _) => debug!("no kernel for {}: {fault}", failed.name),
                },
                _ = self.changes.changed() => {}
            }
        }
    }

    /// Launches until one more is queued than the device runs at once, so that it never waits.
    async fn fill(&mut self) -> Result<(), Trouble> {
        while self.running.len() <= self.device.parallelism() {
            let is_warm = self.kernels.ready.front().is_some_and(|it| it.tested_at.is_some());
            let (job, expected, epoch) = self.dispatcher.read(|board| {
                let active = !board.stopping && !board.paused[self.number];
                let expected = board.expected.clone().filter(|_| active && !is_warm);
                (board.jobs.open_job().filter(|_| active).cloned(), expected, board.epoch)
            });
            let algorithm = job.as_ref().map(|job| job.algorithm().clone()).or(expected);
            let Some(algorithm) = algorithm else {
                self.wanted.take_if(|_| self.running.is_empty());
                break;
            };
            if !self.kernels.is_in_use(&algorithm) && !self.running.is_empty() {
                break;
            }
            if !self.kernels.switch(&self.device, self.wanted.insert(algorithm)) {
                break;
            }
            let (Some(tested_at), Some(job)) = (self.kernels.ready[0].tested_at, job) else {
                self.gauges.set_state(self.number, DeviceState::Preparing);
                self.self_test().await?;
                continue;
            };
            if tested_at.elapsed() >= self.dispatcher.watchdog().check_interval {
                // Results are not read during a self-test, so their hits would be held back.
                if !self.running.is_empty() {
                    break;
                }
                self.self_test().await?;
            }
            self.launch(job, epoch);
        }
        Ok(())
    }

    /// How long the device may take over a launch. Other programs can keep a processor from
    /// running, and an OpenCL driver may hold launches back while it compiles.
    fn patience(&self) -> Duration {
        let is_excused = self.device.is_processor() || self.kernels.is_compiling();
        let hang_timeout = self.dispatcher.watchdog().hang_timeout;
        if is_excused { hang_timeout.max(COMPILE_TIMEOUT) } else { hang_timeout }
    }

    fn launch(&mut self, job: Arc<Job>, epoch: u64) {
        let Prepared { kernel, pace, algorithm, audit, .. } = &self.kernels.ready[0];
        let (rule, full_size) = (algorithm.rule(), pace.full_size());
        let rank_limit = job.target.rank(rule);
        let stop_at_first = job.first_hit_wins
            && job.target.expected_hashes(rule) < LONG_SEARCH_LAUNCHES * f64::from(full_size);
        // A sample would end such a launch, so there the audit counts the job's own candidates.
        let audit = audit.as_ref().filter(|_| !stop_at_first);
        let sample_limit = audit.map_or(0, |audit| audit.sample_limit(full_size));
        let limit = rank_limit.max(sample_limit);
        let most = if stop_at_first { Pace::first_hit_size(rank_limit) } else { full_size };
        let size = full_size.min(most).min(pace.uncrowded_size(chance(rule, limit)));
        let Some(lease) = job.space.lease(size) else { return };
        let result = kernel.search(Launch {
            header: lease.header.clone(),
            first_index: lease.first_index,
            count: lease.count,
            rank_limit,
            sample_limit,
            stop_at_first,
            epoch,
        });
        let full_sized = lease.count == full_size;
        let launch = RunningLaunch { job, lease, epoch, limit, full_sized };
        self.running.push(launch, result, self.patience());
    }

    async fn take_result(&mut self, ended: RunningLaunch, result: Searched) -> Result<(), Trouble> {
        self.time_job_switch(ended.epoch);
        let hits = confirm::hits(&ended, &result).await.map_err(Trouble::Misbehaved)?;
        let RunningLaunch { lease, limit, full_sized, .. } = ended;
        let Searched { count, candidates, overflowed, took } = result;
        let Prepared { pace, audit, .. } = &mut self.kernels.ready[0];
        let audited = audit.as_mut().map_or(Ok(()), |it| it.count(count, limit, candidates.len()));
        // With no hit to report twice, the nonces of a failed launch can go to another device.
        if candidates.is_empty() {
            audited.clone().map_err(Trouble::Misbehaved)?;
        }
        if count > 0 {
            self.troubles.note_work();
        }
        let complete = count == lease.count;
        pace.note_crowding(lease.count, overflowed);
        // A card may have slowed so far that new jobs cut every one of its launches short.
        let is_overdue = count > 0 && pace.is_overdue(took);
        let shows_speed = is_overdue || complete && (full_sized || pace.shows_speed(took));
        let relative_rate = if shows_speed { pace.record(count, took) } else { None };
        let speed = pace.hashes_per_second() * self.device.parallelism() as f64;
        self.gauges.count_launch(self.number, count, hits.len(), speed);
        // Hits go first, so that whoever sees these nonces as searched has their hits.
        for hit in hits {
            self.report(Report::Hit(hit)).await;
        }
        lease.settle(count);
        if !complete {
            self.dispatcher.wake_workers();
        }
        audited.map_err(Trouble::Misbehaved)?;
        // A processor shares its cores with other programs, so its rate proves nothing.
        match relative_rate.filter(|_| !self.device.is_processor()) {
            Some(fraction) if fraction < self.dispatcher.watchdog().slow_fraction => {
                let percent = fraction * 100.0;
                Err(Trouble::Misbehaved(format!("slowed to {percent:.0} % of its best rate")))
            }
            _ => Ok(()),
        }
    }

    /// Measures the switch, if the launch that ended was the last one on void work.
    fn time_job_switch(&self, ended: u64) {
        let (current, began) = self.dispatcher.read(|board| (board.epoch, board.epoch_began));
        if let Some(began) = began
            && ended < current
            && self.running.are_all_in(current)
        {
            self.gauges.count_switch(began.elapsed());
        }
    }

    async fn report(&mut self, report: Report) {
        // A source that has gone wants no more.
        let _ = self.reports.send(report).await;
    }

    /// Has the kernel in use find a planted nonce.
    async fn self_test(&mut self) -> Result<(), Trouble> {
        let patience = self.patience();
        let prepared = &mut self.kernels.ready[0];
        let (launch, planted) = confirm::plant(prepared.algorithm.clone()).await;
        let nonces = launch.count;
        let result = answer(patience, prepared.kernel.search(launch)).await;
        let Searched { count, candidates, .. } = result.ok_or(Trouble::Hung(patience))??;
        if (count, candidates) != (nonces, planted) {
            return Err(Trouble::Misbehaved("did not find exactly the planted nonce".into()));
        }
        prepared.tested_at = Some(Instant::now());
        if std::mem::take(&mut self.on_probation) {
            info!("{} is back at work", self.device.info().id);
        }
        Ok(())
    }
}
