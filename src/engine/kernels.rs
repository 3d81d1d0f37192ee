//! One device's compiled kernels, and those that are being compiled.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};
use tokio::time::Instant;
use tracing::warn;

use super::paced_kernel::PacedKernel;
use super::tuner::{Tuner, TunerContext};
use crate::device::{Device, Fault};
use crate::work::Algorithm;

/// How many algorithms stay compiled, for a source that moves between them.
const KEPT_KERNELS: usize = 8;
/// How many compiles may run at once. None can be stopped, and each takes a core and much memory.
const MAX_COMPILES: usize = 3;
/// How long plain code stands in for a kernel that keeps going wrong. It doubles each time.
const FIRST_PLAIN_PERIOD: Duration = Duration::from_secs(600);
const LONGEST_PLAIN_PERIOD: Duration = FIRST_PLAIN_PERIOD.saturating_mul(16);

/// An algorithm that is compiled. Its tuner holds the kernels.
pub(super) struct Prepared {
    pub algorithm: Arc<Algorithm>,
    pub tuner: Tuner,
    /// When its champion last found a planted nonce, if it has since the device's last fault.
    pub tested_at: Option<Instant>,
    /// For how long it began with plain code, if it replaced a kernel that went wrong.
    plain_period: Option<Duration>,
}

/// An algorithm that is being compiled.
struct Compile {
    algorithm: Arc<Algorithm>,
    result: BoxFuture<'static, Result<Prepared, Fault>>,
}

pub(super) struct Kernels {
    context: TunerContext,
    /// The compiled algorithms, latest used first. Every running launch is for the first.
    ready: VecDeque<Prepared>,
    compiles: Vec<Compile>,
}

impl Kernels {
    pub(super) fn new(context: TunerContext) -> Self {
        Self { context, ready: VecDeque::new(), compiles: Vec::new() }
    }

    pub(super) fn in_use(&self) -> Option<&Prepared> {
        self.ready.front()
    }

    /// The tuner of the algorithm in use. There is one whenever a launch or a self-test runs.
    pub(super) fn tuner(&self) -> &Tuner {
        &self.ready[0].tuner
    }

    pub(super) fn has(&self, algorithm: &Algorithm) -> bool {
        self.ready.iter().any(|it| it.algorithm.pow == algorithm.pow)
    }

    /// Whether a compile may be holding launches back.
    pub(super) fn is_compiling(&self) -> bool {
        !self.compiles.is_empty() || self.ready.iter().any(|it| it.tuner.may_hold_launches())
    }

    /// Puts a compiled algorithm to use. No launch may be running.
    pub(super) fn activate(&mut self, algorithm: &Algorithm) {
        if let Some(kept) = self.ready.iter().position(|it| it.algorithm.pow == algorithm.pow) {
            self.ready.make_contiguous()[..=kept].rotate_right(1);
        }
    }

    /// Starts to compile the algorithm, unless that or too many other compiles are under way.
    pub(super) fn compile(&mut self, algorithm: Arc<Algorithm>) {
        let is_under_way = self.compiles.iter().any(|other| other.algorithm.pow == algorithm.pow);
        if !is_under_way && self.compiles.len() < MAX_COMPILES {
            self.start_compile(self.context.device.clone(), algorithm, None);
        }
    }

    /// Notes that the kernel in use has found a planted nonce.
    pub(super) fn note_tested(&mut self) {
        self.ready[0].tested_at = Some(Instant::now());
    }

    /// Has every kernel tested again, and drops the rivals, which may be to blame for the fault.
    pub(super) fn note_fault(&mut self) {
        for prepared in &mut self.ready {
            prepared.tested_at = None;
            prepared.tuner.disqualify_rival();
        }
    }

    /// Keeps each unfinished race from being run again, after the device has failed for good.
    pub(super) async fn abandon_races(&mut self) {
        for prepared in &self.ready {
            prepared.tuner.abandon_race().await;
        }
    }

    /// Has plain code replace the kernel in use for a while, in case that is to blame for the
    /// device's faults. No launch may be running.
    pub(super) fn fall_back(&mut self) {
        let device = self.context.device.clone();
        let Some((gpu, old)) = device.as_gpu().zip(self.ready.front()) else { return };
        let profiles = old.tuner.champion().profiles().to_vec();
        let plain = Vec::from_iter(profiles.iter().map(|profile| profile.plain()));
        let period = match old.plain_period {
            None if profiles == plain => return,
            None => FIRST_PLAIN_PERIOD,
            // The card is to blame. The period starts anew, so as to end when the card works.
            Some(period) if profiles == plain => period,
            Some(period) => (2 * period).min(LONGEST_PLAIN_PERIOD),
        };
        let algorithm = old.algorithm.clone();
        if let Some(profile) = profiles.iter().find(|it| **it != it.plain()) {
            let (id, name, minutes) = (&device.info().id, &algorithm.name, period.as_secs() / 60);
            warn!(
                "{id} keeps failing on {name} with {profile}, so it runs plain code for {minutes} minutes"
            );
        }
        self.ready.pop_front();
        self.start_compile(gpu.with_profiles(plain), algorithm, Some(period));
    }

    fn start_compile(
        &mut self,
        device: Arc<dyn Device>,
        algorithm: Arc<Algorithm>,
        plain_period: Option<Duration>,
    ) {
        let (context, wanted) = (self.context.clone(), algorithm.clone());
        let prepare = async move {
            let champion = PacedKernel::compile(&device, &algorithm).await?;
            let tuner = Tuner::start(context, algorithm.clone(), champion, plain_period);
            Ok(Prepared { algorithm, tuner, tested_at: None, plain_period })
        };
        self.compiles.push(Compile { algorithm: wanted, result: prepare.boxed() });
    }

    /// Waits for a compile to end, and keeps its kernel. Safe to cancel.
    pub(super) async fn compiled(&mut self) -> Result<(), (Arc<Algorithm>, Fault)> {
        if self.compiles.is_empty() {
            return pending().await;
        }
        let (result, number, _) =
            select_all(self.compiles.iter_mut().map(|it| &mut it.result)).await;
        let algorithm = self.compiles.remove(number).algorithm;
        let prepared = result.map_err(|fault| (algorithm, fault))?;
        self.ready.truncate(KEPT_KERNELS - 1);
        self.ready.insert(self.ready.len().min(1), prepared);
        Ok(())
    }
}
