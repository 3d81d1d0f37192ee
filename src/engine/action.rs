//! Decides what a worker does next. It changes nothing and waits for nothing.

use std::sync::Arc;

use super::dispatcher::Board;
use super::kernels::Kernels;
use super::paced_kernel::PacedKernel;
use super::sizing::Sizing;
use crate::device::Device;
use crate::work::{Algorithm, Job};

pub(super) enum Action {
    /// Nothing is running, and there is nothing to search or prepare.
    Idle,
    /// Nothing can be done until a launch ends or the board changes.
    Wait,
    /// See that this algorithm's kernel is being compiled, and then wait.
    Compile(Arc<Algorithm>),
    /// Put this algorithm's kernel, which is compiled, to use.
    Activate(Arc<Algorithm>),
    /// Have the kernel in use, which is this algorithm's, find a planted nonce.
    SelfTest(Arc<Algorithm>),
    /// Search the job's next nonces.
    Launch { job: Arc<Job>, kernel: Arc<PacedKernel>, epoch: u64, is_practice: bool },
}

/// The next action of worker `number`, which has `running` launches. It launches until more
/// are queued than the device runs at once, so that the device never waits.
pub(super) fn next_action(
    board: &Board,
    number: usize,
    device: &dyn Device,
    kernels: &Kernels,
    running: usize,
) -> Action {
    // Running launches share one algorithm, and their hits would go unread during a self-test.
    let once_drained = |action| if running == 0 { action } else { Action::Wait };
    if board.stopping || board.is_paused(number) || running >= device.queue_depth() {
        return once_drained(Action::Idle);
    }

    // A real job comes first, then the tuner's practice, and then a kernel for a job to come.
    let tested = kernels.in_use().filter(|it| it.tested_at.is_some());
    let real_job = board.jobs.open_job();
    let job = real_job.cloned().or_else(|| tested?.tuner.practice());
    let expected = board.expected.as_ref().filter(|_| tested.is_none());
    let Some(algorithm) = job.as_ref().map(|job| job.algorithm()).or(expected).cloned() else {
        return once_drained(Action::Idle);
    };

    let Some(prepared) = kernels.in_use().filter(|it| it.algorithm.pow == algorithm.pow) else {
        let prepare = if kernels.has(&algorithm) { Action::Activate } else { Action::Compile };
        return once_drained(prepare(algorithm));
    };
    let is_trusted =
        prepared.tested_at.is_some_and(|at| at.elapsed() < board.watchdog.check_interval);
    let Some(job) = job.filter(|_| is_trusted) else {
        return once_drained(Action::SelfTest(algorithm));
    };

    // Somebody waits for a first hit, so it is not left to a rival.
    let tuner = &prepared.tuner;
    let kernel = if job.first_hit_wins { tuner.champion() } else { tuner.next_kernel() };
    let ahead = if job.first_hit_wins { 1 } else { device.launches_ahead() };
    let has_room = running < device.parallelism() + ahead;
    match quick_job(board, &job, &kernel).or(has_room.then_some(job)) {
        Some(job) => {
            Action::Launch { job, kernel, epoch: board.epoch, is_practice: real_job.is_none() }
        }
        None => Action::Wait,
    }
}

/// A quick search that has no launch yet, if the `first` job is a quick one too. Each gets a
/// launch, as far as the device can queue them, so that it goes from one to the next without the
/// host.
fn quick_job(board: &Board, first: &Job, kernel: &PacedKernel) -> Option<Arc<Job>> {
    let is_quick = |job: &Job| Sizing::new(job, kernel, false).is_quick;
    let is_waiting = |job: &&Arc<Job>| {
        let ledger = &job.space.ledger;
        let is_alike = job.algorithm().pow == first.algorithm().pow;
        !ledger.is_leased() && ledger.available() > 0 && is_alike && is_quick(job)
    };
    is_quick(first).then(|| board.jobs.iter().find(is_waiting).cloned())?
}
