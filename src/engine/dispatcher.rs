//! The jobs in force, from which workers take their nonces.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::watchdog::WatchdogSettings;
use crate::device::Device;
use crate::work::{Algorithm, Job, JobQueue, Report, Switch};

/// The work left at which the source is warned: enough notice to fetch more over a slow link.
const LOW_WATER_SECONDS: f64 = 2.0;

/// What every worker is to do.
pub(super) struct Board {
    pub jobs: JobQueue,
    /// A counter that rises at each interrupt. Launches of a lower epoch are cut short.
    pub epoch: u64,
    /// When the job that began this epoch arrived, if a job began it.
    pub epoch_began: Option<Instant>,
    warned_low: bool,
    /// The algorithm to compile while there is no job.
    pub expected: Option<Arc<Algorithm>>,
    pub paused: Vec<bool>,
    /// A pause of every device, which is apart from each one's own.
    pub all_paused: bool,
    pub stopping: bool,
    pub watchdog: WatchdogSettings,
}

impl Board {
    pub(super) fn is_paused(&self, device: usize) -> bool {
        self.all_paused || self.paused[device]
    }
}

/// Holds the board, and wakes the workers when it changes.
pub(super) struct Dispatcher {
    board: Mutex<Board>,
    devices: Vec<Arc<dyn Device>>,
    changes: watch::Sender<()>,
}

/// A new epoch. They rise across engines, because a device can outlive one.
fn next_epoch() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

impl Dispatcher {
    pub(super) fn new(devices: Vec<Arc<dyn Device>>, watchdog: WatchdogSettings) -> Self {
        let board = Board {
            jobs: JobQueue::default(),
            epoch: next_epoch(),
            epoch_began: None,
            warned_low: false,
            expected: None,
            paused: vec![false; devices.len()],
            all_paused: false,
            stopping: false,
            watchdog,
        };
        Self { board: Mutex::new(board), devices, changes: watch::Sender::new(()) }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(super) fn wake_workers(&self) {
        self.changes.send_replace(());
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Board) -> T) -> T {
        look(&self.board.lock())
    }

    pub(super) fn change(&self, edit: impl FnOnce(&mut Board)) {
        edit(&mut self.board.lock());
        self.wake_workers();
    }

    pub(super) fn watchdog(&self) -> WatchdogSettings {
        self.read(|board| board.watchdog)
    }

    pub(super) fn current_algorithm(&self) -> Option<Arc<Algorithm>> {
        self.read(|board| board.jobs.iter().next().map(|job| job.algorithm().clone()))
    }

    pub(super) fn publish(&self, job: Arc<Job>, switch: Switch) {
        self.change(|board| {
            if switch == Switch::Interrupt {
                // When an older job is taken up again, its delay starts now.
                let is_older = board.jobs.iter().any(|other| other.id >= job.id);
                self.interrupt(board, Some(if is_older { Instant::now() } else { job.arrived }));
            }
            board.jobs.push(job, switch);
            board.warned_low = false;
        });
    }

    pub(super) fn withdraw(&self) {
        self.change(|board| self.interrupt(board, None));
    }

    fn interrupt(&self, board: &mut Board, cause: Option<Instant>) {
        board.jobs = JobQueue::default();
        board.epoch = next_epoch();
        board.epoch_began = cause;
        for device in &self.devices {
            device.interrupt(board.epoch);
        }
    }

    /// Retires spent jobs, and says what the source should hear about its supply of work.
    pub(super) fn supply_reports(&self, hashes_per_second: f64) -> Vec<Report> {
        let board = &mut *self.board.lock();
        let mut reports = Vec::new();
        let left: f64 = board.jobs.iter().map(|job| job.space.ledger.available() as f64).sum();
        if let Some(newest) = board.jobs.iter().next_back()
            && left <= hashes_per_second * LOW_WATER_SECONDS
            && !std::mem::replace(&mut board.warned_low, true)
        {
            reports.push(Report::RunningLow(newest.clone()));
        }
        reports.extend(board.jobs.retire_spent().into_iter().map(Report::Spent));
        reports
    }
}
