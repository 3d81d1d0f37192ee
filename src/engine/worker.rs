//! The task that keeps one device fed, and sets it aside when it misbehaves.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use tracing::{debug, error, info, warn};

use super::dispatcher::Dispatcher;
use super::launches::{RunningLaunch, RunningLaunches, answer};
use super::pace::Pace;
use super::status::{DeviceState, Gauges};
use super::{Report, confirm};
use crate::device::{Device, DeviceKind, Fault, Kernel, Launch, Searched};
use crate::work::{Algorithm, Job};

/// A driver needs minutes for sixteen stages over the longest header.
const COMPILE_TIMEOUT: Duration = Duration::from_secs(900);
/// Kernels kept for a source that moves between algorithms.
const KEPT_KERNELS: usize = 8;
const MAX_REST_DOUBLINGS: u32 = 4;
/// A fault after this much good work does not count as one in a row.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

struct Prepared {
    algorithm: Arc<Algorithm>,
    kernel: Box<dyn Kernel>,
    pace: Pace,
}

enum Trouble {
    Hung,
    Fault(Fault),
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub(super) struct Worker {
    number: usize,
    device: Arc<dyn Device>,
    dispatcher: Arc<Dispatcher>,
    changes: watch::Receiver<()>,
    gauges: Arc<Gauges>,
    reports: mpsc::Sender<Report>,
    /// The first is in use. Every running launch is on that one.
    kernels: VecDeque<Prepared>,
    running: RunningLaunches,
    /// When a launch last ended, or the first of a run began.
    last_progress: Instant,
    last_check: Instant,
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
            kernels: VecDeque::new(),
            running: RunningLaunches::default(),
            last_progress: Instant::now(),
            last_check: Instant::now(),
            on_probation: false,
        }
    }

    pub(super) async fn run(mut self) {
        let id = self.device.info().id.clone();
        let (mut faults_in_a_row, mut was_hung) = (0, false);
        loop {
            let began = Instant::now();
            let Err(trouble) = self.work().await else { return };
            let watchdog = self.dispatcher.watchdog();
            let still_hung = was_hung && self.on_probation;
            was_hung = matches!(trouble, Trouble::Hung);
            let fault = match trouble {
                Trouble::Fault(fault) => fault,
                Trouble::Hung if still_hung => {
                    Fault::Fatal("hung, and did not answer its self-test".into())
                }
                Trouble::Hung => {
                    Fault::Passing(format!("hung: no answer in {:?}", watchdog.hang_timeout))
                }
            };
            if let Fault::Fatal(_) = fault {
                error!("{id} has failed, and only a restart can bring it back: {fault}");
                return self.stand_down(DeviceState::Failed, &fault);
            }
            if began.elapsed() > FORGIVEN_AFTER {
                faults_in_a_row = 0;
            }
            let rest = watchdog.retry_after * (1 << faults_in_a_row.min(MAX_REST_DOUBLINGS));
            faults_in_a_row += 1;
            warn!("{id} is set aside for {rest:?}: {fault}");
            self.stand_down(DeviceState::SetAside, &fault);
            if timeout(rest, self.stop_requested()).await.is_ok() {
                return;
            }
        }
    }

    /// Gives the unfinished leases to the other workers. Late results are never read.
    fn stand_down(&mut self, state: DeviceState, fault: &Fault) {
        self.running = RunningLaunches::default();
        self.on_probation = true;
        self.gauges.count_fault(self.number, state, fault.to_string());
        self.dispatcher.wake_workers();
    }

    async fn stop_requested(&mut self) {
        while !self.dispatcher.read(|board| board.stopping) {
            let _ = self.changes.changed().await;
        }
    }

    /// Searches until the engine stops or the device misbehaves.
    async fn work(&mut self) -> Result<(), Trouble> {
        self.self_test().await?;
        loop {
            self.changes.mark_unchanged();
            self.fill().await?;
            for report in self.dispatcher.supply_reports(self.gauges.total_speed()) {
                self.report(report).await;
            }
            let busy = !self.running.is_empty();
            let (stopping, paused) =
                self.dispatcher.read(|board| (board.stopping, board.paused[self.number]));
            let state = match (busy, paused) {
                (true, _) => DeviceState::Searching,
                (false, true) => DeviceState::Paused,
                (false, false) => DeviceState::Idle,
            };
            self.gauges.set_state(self.number, state);
            if stopping && !busy {
                return Ok(());
            }
            tokio::select! {
                biased;
                ended = self.running.next() => {
                    let (launch, result) = ended.ok_or(Trouble::Hung)?;
                    self.take_result(launch, result?).await?;
                }
                _ = self.changes.changed() => {}
            }
        }
    }

    /// Launches until one more is queued than the device runs at once, so that it never waits.
    async fn fill(&mut self) -> Result<(), Trouble> {
        while self.running.len() <= self.device.parallelism() {
            let (job, expected, epoch) = self.dispatcher.read(|board| {
                let active = !board.stopping && !board.paused[self.number];
                let expected = board.expected.clone().filter(|_| active && self.kernels.is_empty());
                (board.jobs.open_job().filter(|_| active).cloned(), expected, board.epoch)
            });
            let algorithm = job.as_ref().map(|job| job.algorithm().clone()).or(expected);
            let Some(algorithm) = algorithm else { break };
            if self.kernels.front().is_none_or(|prepared| prepared.algorithm.pow != algorithm.pow) {
                if !self.running.is_empty() {
                    break;
                }
                self.switch_kernel(algorithm).await?;
            } else if let Some(job) = job {
                self.launch(job, epoch);
                if self.last_check.elapsed() >= self.dispatcher.watchdog().check_interval {
                    self.self_test().await?;
                }
            }
        }
        Ok(())
    }

    fn launch(&mut self, job: Arc<Job>, epoch: u64) {
        let Prepared { kernel, pace, algorithm } = &self.kernels[0];
        let rank_limit = job.target.rank(algorithm.rule());
        let full_size = pace.full_size();
        let first_hit_size =
            if job.first_hit_wins { Pace::first_hit_size(rank_limit) } else { full_size };
        let size = full_size.min(first_hit_size).min(pace.uncrowded_size(rank_limit));
        let Some(lease) = job.space.lease(size) else { return };
        let result = kernel.search(Launch {
            header: lease.header.clone(),
            first_index: lease.first_index,
            count: lease.count,
            rank_limit,
            stop_at_first: job.first_hit_wins,
            epoch,
        });
        if self.running.is_empty() {
            self.last_progress = Instant::now();
        }
        let launch = RunningLaunch { full_sized: lease.count == full_size, job, lease, epoch };
        self.running.push(launch, result, self.dispatcher.watchdog().hang_timeout);
    }

    async fn take_result(&mut self, ended: RunningLaunch, searched: Searched) -> Result<(), Fault> {
        let RunningLaunch { job, lease, epoch, full_sized } = ended;
        let took = self.last_progress.elapsed();
        self.time_job_switch(epoch);
        let hits = confirm::hits(&job, &lease, &searched)?;
        let complete = searched.count == lease.count;
        let pace = &mut self.kernels[0].pace;
        pace.note_crowding(lease.count, searched.overflowed);
        let shows_speed = complete && (full_sized || pace.shows_speed(took));
        let relative_rate = if shows_speed { pace.record(lease.count, took) } else { None };
        self.gauges.count_launch(self.number, searched.count, hits.len(), pace.hashes_per_second());
        self.last_progress += took;
        // Hits go first, so that whoever sees these nonces as searched has their hits.
        for hit in hits {
            self.report(Report::Hit(hit)).await;
        }
        lease.settle(searched.count);
        if !complete {
            self.dispatcher.wake_workers();
        }
        // A CPU shares its cores with other programs, so its rate proves nothing.
        let is_gpu = self.device.info().kind != DeviceKind::Cpu;
        match relative_rate {
            Some(fraction) if is_gpu && fraction < self.dispatcher.watchdog().slow_fraction => {
                Err(Fault::Passing(format!("slowed to {:.0} % of its best rate", fraction * 100.0)))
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

    async fn switch_kernel(&mut self, algorithm: Arc<Algorithm>) -> Result<(), Trouble> {
        if let Some(kept) = self.kernels.iter().position(|old| old.algorithm.pow == algorithm.pow) {
            self.kernels.make_contiguous()[..=kept].rotate_right(1);
            return Ok(());
        }
        self.gauges.set_state(self.number, DeviceState::Preparing);
        let began = Instant::now();
        let compiled = answer(COMPILE_TIMEOUT, self.device.prepare(&algorithm)).await;
        let kernel = compiled.ok_or(Trouble::Hung)??;
        debug!("{}: compiled {} in {:.2?}", self.device.info().id, algorithm.name, began.elapsed());
        let pace = Pace::new(kernel.launch_time(), self.device.parallelism());
        self.kernels.truncate(KEPT_KERNELS - 1);
        self.kernels.push_front(Prepared { algorithm, kernel, pace });
        self.self_test().await
    }

    /// Has the current kernel, if there is one, find a planted nonce.
    async fn self_test(&mut self) -> Result<(), Trouble> {
        let Some(prepared) = self.kernels.front() else { return Ok(()) };
        let (launch, expected) = confirm::plant(&prepared.algorithm, &mut fastrand::Rng::new());
        let result =
            answer(self.dispatcher.watchdog().hang_timeout, prepared.kernel.search(launch));
        if result.await.ok_or(Trouble::Hung)?? != expected {
            return Err(Fault::Passing("did not find exactly the planted nonce".into()).into());
        }
        self.last_check = Instant::now();
        if std::mem::take(&mut self.on_probation) {
            info!("{} is back at work", self.device.info().id);
        }
        Ok(())
    }
}
