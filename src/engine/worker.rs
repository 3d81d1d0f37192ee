//! The task that keeps one device fed, and sets it aside when it misbehaves.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use tracing::{debug, error, info, warn};

use super::action::{Action, next_action};
use super::confirm;
use super::dispatcher::{Board, Dispatcher};
use super::kernels::Kernels;
use super::launches::{RunningLaunches, answer};
use super::pace::Timing;
use super::paced_kernel::{COMPILE_TIMEOUT, PacedKernel};
use super::sizing::Sizing;
use super::status::{DeviceState, Gauges};
use super::tuner::TunerContext;
use super::watchdog::{Outlook, Trouble, Troubles};
use crate::device::{Device, Fault, Launch, Searched};
use crate::work::{Algorithm, Job, Lease, Report};

/// What the worker keeps of a launch until its result comes.
struct RunningLaunch {
    job: Arc<Job>,
    lease: Lease,
    kernel: Arc<PacedKernel>,
    /// It is only for the tuner, so neither its hashes nor its hits are anybody's.
    is_practice: bool,
    epoch: u64,
    /// The highest rank that a candidate may have.
    limit: u32,
    /// It is sized by time alone, so its duration tells the device's speed.
    is_full_sized: bool,
}

pub(super) struct Worker {
    /// The device's place in the engine's list.
    number: usize,
    device: Arc<dyn Device>,
    dispatcher: Arc<Dispatcher>,
    changes: watch::Receiver<()>,
    gauges: Arc<Gauges>,
    reports: mpsc::Sender<Report>,
    kernels: Kernels,
    running: RunningLaunches<RunningLaunch>,
    /// The algorithm that it is searching or preparing for, if any.
    wanted: Option<Arc<Algorithm>>,
    /// Its latest launch was only practice.
    is_practising: bool,
    troubles: Troubles,
    /// It has had a fault, and has not found a planted nonce since.
    on_probation: bool,
}

impl Worker {
    pub(super) fn new(
        number: usize,
        context: TunerContext,
        gauges: Arc<Gauges>,
        reports: mpsc::Sender<Report>,
    ) -> Self {
        Self {
            number,
            device: context.device.clone(),
            changes: context.dispatcher.subscribe(),
            dispatcher: context.dispatcher.clone(),
            gauges,
            reports,
            kernels: Kernels::new(context),
            running: RunningLaunches::new(),
            wanted: None,
            is_practising: false,
            troubles: Troubles::default(),
            on_probation: false,
        }
    }

    /// Works, and rests after each trouble, until the engine stops or the device is lost.
    pub(super) async fn run(mut self) {
        let id = self.device.info().id.clone();
        loop {
            let began = Instant::now();
            // The program ends at any panic, but a library's caller must not be left waiting.
            let ended = AssertUnwindSafe(self.work()).catch_unwind().await;
            let panicked = |_| Err(Trouble::Fatal("its worker has panicked".into()));
            let Err(trouble) = ended.unwrap_or_else(panicked) else { return };
            let suspect = self.wanted.take().filter(|_| !matches!(trouble, Trouble::Hung(_)));
            let may_be_the_kernels = trouble.may_be_the_kernels();
            let (outlook, problem) = self.troubles.judge(trouble);
            // This goes first, since the process may end as soon as the loss is known.
            if outlook == Outlook::Lost {
                self.kernels.abandon_races().await;
            }
            self.set_aside(outlook, &problem);
            if outlook == Outlook::Lost {
                return error!("{id} has failed, and only a restart can bring it back: {problem}");
            }
            let shortest = self.dispatcher.watchdog().retry_after;
            let rest = self.troubles.next_rest(shortest, began.elapsed());
            warn!("{id} is set aside for {rest:?}: {problem}");
            if may_be_the_kernels && self.troubles.are_repeating() {
                self.kernels.fall_back();
            }
            let _ = timeout(rest, self.rest(suspect)).await;
            if self.dispatcher.read(|board| board.stopping) {
                return;
            }
        }
    }

    /// Gives the unfinished leases to the other workers. Late results are never read.
    fn set_aside(&mut self, outlook: Outlook, problem: &str) {
        self.running = RunningLaunches::new();
        self.kernels.note_fault();
        self.on_probation = true;
        self.gauges.count_fault(self.number, outlook, problem.into());
        self.dispatcher.wake_workers();
    }

    /// Waits until the engine stops, or the work leaves an algorithm whose kernel may be at fault.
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
                self.dispatcher.read(|board| (board.stopping, board.is_paused(self.number)));
            let state = match (busy, paused, &self.wanted) {
                (true, ..) if self.is_practising => DeviceState::Idle,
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
                    self.take_end(launch, result).await?;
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

    /// Takes one action after another, until there is only waiting to do.
    async fn fill(&mut self) -> Result<(), Trouble> {
        loop {
            let action = self.dispatcher.read(|board| {
                next_action(board, self.number, &*self.device, &self.kernels, self.running.len())
            });
            match action {
                Action::Wait => return Ok(()),
                Action::Idle => {
                    self.wanted = None;
                    return Ok(());
                }
                Action::Compile(algorithm) => {
                    self.wanted = Some(algorithm.clone());
                    self.kernels.compile(algorithm);
                    return Ok(());
                }
                Action::Activate(algorithm) => self.kernels.activate(&algorithm),
                Action::SelfTest(algorithm) => {
                    self.wanted = Some(algorithm.clone());
                    self.self_test(algorithm).await?;
                }
                Action::Launch { job, kernel, epoch, is_practice } => {
                    self.wanted = Some(job.algorithm().clone());
                    self.launch(job, kernel, epoch, is_practice);
                }
            }
        }
    }

    /// Has the kernel in use find a planted nonce.
    async fn self_test(&mut self, algorithm: Arc<Algorithm>) -> Result<(), Trouble> {
        // A routine test is part of searching.
        let is_first = self.kernels.in_use().is_some_and(|it| it.tested_at.is_none());
        if is_first {
            self.gauges.set_state(self.number, DeviceState::Preparing);
        }
        let limit = self.hang_timeout();
        // The first test covers every pass. Routine ones come to them all by chance.
        let mut headers = algorithm.covering_headers(&mut fastrand::Rng::new());
        headers.truncate(if is_first { usize::MAX } else { 1 });
        for header in headers {
            let (launch, planted) = confirm::plant(algorithm.clone(), header).await;
            let nonces = launch.count;
            let search = self.kernels.tuner().champion().search(launch);
            let Searched { count, candidates, .. } =
                answer(limit, search).await.ok_or(Trouble::Hung(limit))??;
            if (count, candidates) != (nonces, planted) {
                return Err(Trouble::Misbehaved("did not find exactly the planted nonce".into()));
            }
        }
        self.kernels.note_tested();
        if std::mem::take(&mut self.on_probation) {
            info!("{} is back at work", self.device.info().id);
        }
        Ok(())
    }

    /// How long the device may take over a launch. Other programs can keep a processor from
    /// running, and an OpenCL driver may hold launches back while it compiles.
    fn hang_timeout(&self) -> Duration {
        let is_excused = self.device.is_processor() || self.kernels.is_compiling();
        let hang_timeout = self.dispatcher.watchdog().hang_timeout;
        if is_excused { hang_timeout.max(COMPILE_TIMEOUT) } else { hang_timeout }
    }

    /// Leases the job's next nonces, and queues them on the device.
    fn launch(&mut self, job: Arc<Job>, kernel: Arc<PacedKernel>, epoch: u64, is_practice: bool) {
        self.gauges.set_tuning(self.number, self.kernels.tuner().gauge());
        let Sizing { nonces, full_size, rank_limit, sample_limit, stop_at_first, .. } =
            Sizing::new(&job, &kernel, is_practice);
        let Some(lease) = job.space.lease(nonces) else { return };
        let result = kernel.search(Launch {
            header: lease.header.clone(),
            first_index: lease.first_index,
            count: lease.count,
            rank_limit,
            sample_limit,
            stop_at_first,
            epoch,
        });
        let (limit, is_full_sized) = (rank_limit.max(sample_limit), lease.count == full_size);
        let launch = RunningLaunch { job, lease, kernel, is_practice, epoch, limit, is_full_sized };
        self.running.push(launch, result, self.hang_timeout());
        self.is_practising = is_practice;
    }

    /// Takes a launch that has ended. A rival that goes wrong is out of the race, and the device is
    /// not blamed for it.
    async fn take_end(
        &mut self,
        ended: RunningLaunch,
        result: Result<Searched, Fault>,
    ) -> Result<(), Trouble> {
        let kernel = ended.kernel.clone();
        let taken = match result {
            Ok(searched) => self.take_result(ended, searched).await,
            Err(fault) => Err(fault.into()),
        };
        match taken {
            Err(Trouble::Misbehaved(problem) | Trouble::DriverError(problem))
                if !Arc::ptr_eq(&kernel, &self.kernels.tuner().champion()) =>
            {
                warn!("{} drops a rival kernel: {problem}", self.device.info().id);
                kernel.disqualify();
                self.dispatcher.wake_workers();
                Ok(())
            }
            other => other,
        }
    }

    /// Confirms, audits and times a launch, reports its hits, and settles its lease.
    async fn take_result(&mut self, ended: RunningLaunch, result: Searched) -> Result<(), Trouble> {
        self.time_job_switch(ended.epoch);
        let hits = confirm::hits(self.number, &ended.job, &ended.lease, ended.limit, &result)
            .await
            .map_err(Trouble::Misbehaved)?;
        let (count, found) = (result.count, result.candidates.len());
        let audit = ended.kernel.audit.as_ref();
        let audited = audit.map_or(Ok(()), |it| it.lock().count(count, ended.limit, found));
        // With no hit to report twice, the nonces of a failed launch can go to another device.
        if found == 0 {
            audited.clone().map_err(Trouble::Misbehaved)?;
        }
        if count > 0 {
            self.troubles.note_work();
        }
        let kept_pace = self.time_launch(&ended, &result);
        let RunningLaunch { job, lease, kernel, is_practice, .. } = ended;
        let is_complete = count == lease.count;
        let is_won = job.first_hit_wins && !hits.is_empty();
        if !is_practice {
            let speed = kernel.pace().hashes_per_second() * self.device.parallelism() as f64;
            self.gauges.count_launch(self.number, count, hits.len(), speed);
            // Hits go first, so that whoever sees these nonces as searched has their hits.
            for hit in hits {
                self.report(Report::Hit(hit)).await;
            }
        }
        lease.settle(count);
        // The source then takes the job away before it is launched again.
        if is_won {
            tokio::task::yield_now().await;
        }
        if !is_complete {
            self.dispatcher.wake_workers();
        }
        audited.map_err(Trouble::Misbehaved).and(kept_pace)
    }

    /// Gives a launch's timing to the pace and the tuner. An error says that the card has slowed.
    fn time_launch(&self, launch: &RunningLaunch, result: &Searched) -> Result<(), Trouble> {
        let RunningLaunch { job, lease, kernel, is_full_sized, .. } = launch;
        let weight = kernel.passes().map_or(1.0, |passes| passes.weight(&lease.header));
        let timing =
            Timing { hashes: result.count, weight, took: result.took, ended: Instant::now() };
        let is_complete = result.count == lease.count;
        kernel.pace().note_crowding(lease.count, result.overflowed);
        let observed = kernel.pace().observe(timing, is_complete, *is_full_sized);
        if is_complete && !observed.is_hiccup && !job.first_hit_wins {
            self.kernels.tuner().count_launch(kernel, &lease.header, timing);
        }
        // A processor shares its cores with other programs, so its rate proves nothing.
        match observed.relative_rate.filter(|_| !self.device.is_processor()) {
            Some(fraction) if fraction < self.dispatcher.watchdog().slow_fraction => {
                Err(Trouble::Slowed(fraction))
            }
            _ => Ok(()),
        }
    }

    /// Measures the switch, if the launch that ended was the last one on void work.
    fn time_job_switch(&self, ended: u64) {
        let (current, began) = self.dispatcher.read(|board| (board.epoch, board.epoch_began));
        if let Some(began) = began
            && ended < current
            && self.running.iter().all(|launch| launch.epoch == current)
        {
            self.gauges.count_switch(began.elapsed());
        }
    }

    async fn report(&mut self, report: Report) {
        // A source that has gone wants no more.
        let _ = self.reports.send(report).await;
    }
}
