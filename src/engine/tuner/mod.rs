//! Finds each GPU's best kernel while it mines. The kernel in use is the *champion*; *rivals* are
//! compiled in the background, and take turns with it on the real work. A search of several passes
//! has a race for each.
//!
//! `schedule` decides when to race, and `race` runs one: `rivals` says against whom, and
//! `comparison` who has won. They read the `context`, and write the `lineup`.

mod comparison;
mod context;
mod lineup;
mod race;
mod rivals;
mod schedule;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tracing::warn;

pub(crate) use self::comparison::Score;
pub(crate) use self::context::{CacheFolder, Occasion, TunerSettings};
pub(super) use self::context::{TunerContext, TunerInputs};
use self::lineup::Lineup;
pub(super) use self::lineup::TuningGauge;
pub(crate) use self::lineup::{TuningState, TuningStatus};
use self::race::Racer;
use super::pace::Timing;
use super::paced_kernel::PacedKernel;
use crate::device::DeviceKind;
use crate::device::cache::RaceResult;
use crate::work::{Algorithm, Job};

/// How many timings may be unread. The tuner reads them as they come, unless it waits for the disk.
const TIMING_BACKLOG: usize = 64;
/// How long the restart that a failed card needs may wait for the cache to be written.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// One algorithm's kernels on one device, as the worker sees them. Dropping it ends the tuning.
pub(super) struct Tuner {
    lineup: Arc<Mutex<Lineup>>,
    timings: mpsc::Sender<(Arc<PacedKernel>, Timing)>,
    compiles_hold_launches: bool,
    _task: JoinSet<()>,
}

impl Tuner {
    /// Starts to tune, if the device is a GPU. With a `plain_period`, the champion is plain code,
    /// and is left alone for that long.
    pub(super) fn start(
        context: TunerContext,
        algorithm: Arc<Algorithm>,
        champion: PacedKernel,
        plain_period: Option<Duration>,
    ) -> Self {
        let header = algorithm.typical_header(&mut fastrand::Rng::with_seed(0));
        let lineup = Arc::new(Mutex::new(Lineup::new(Arc::new(champion), &header)));
        let ((timings, receiver), mut task) = (mpsc::channel(TIMING_BACKLOG), JoinSet::new());
        let compiles_hold_launches = context.device.info().kind == DeviceKind::OpenCl;
        if context.device.as_gpu().is_some() {
            let racer =
                Racer { context, algorithm, lineup: lineup.clone(), timings: receiver, pass: 0 };
            task.spawn(schedule::run(racer, plain_period.map(|period| Instant::now() + period)));
        }
        Self { lineup, timings, compiles_hold_launches, _task: task }
    }

    pub(super) fn champion(&self) -> Arc<PacedKernel> {
        self.lineup.lock().champion.clone()
    }

    /// The kernel for the next launch: the rival while it is being timed, or else the champion.
    pub(super) fn next_kernel(&self) -> Arc<PacedKernel> {
        let lineup = self.lineup.lock();
        let rival = lineup.rival.as_ref().filter(|rival| !rival.is_disqualified());
        rival.unwrap_or(&lineup.champion).clone()
    }

    /// What to search while there is no job.
    pub(super) fn practice(&self) -> Option<Arc<Job>> {
        self.lineup.lock().practice.clone()
    }

    /// Whether a rival is being compiled, by a driver that may hold launches back meanwhile.
    pub(super) fn may_hold_launches(&self) -> bool {
        self.compiles_hold_launches && self.lineup.lock().is_compiling
    }

    pub(super) fn gauge(&self) -> TuningGauge {
        TuningGauge(self.lineup.clone())
    }

    /// Takes the timing of a launch that ran to its end.
    pub(super) fn count_launch(&self, kernel: &Arc<PacedKernel>, header: &[u8], timing: Timing) {
        self.lineup.lock().note_header(header);
        let _ = self.timings.try_send((kernel.clone(), timing));
    }

    /// Caches the champion as the result of an unfinished race, once the device has failed for
    /// good. A rival may be to blame, and would else be raced again after every restart.
    pub(super) async fn abandon_race(&self) {
        let champion = self.champion();
        let unfinished = self.lineup.lock().unfinished.take();
        let Some((pass, entry, blank)) = unfinished else { return };
        let profile = champion.profiles()[pass];
        let hashes_per_second = champion.pace().hashes_per_second();
        let result = RaceResult { profile, hashes_per_second, ..blank };
        if let Ok(Ok(())) = timeout(LAST_WRITE_TIMEOUT, entry.save(result, false)).await {
            warn!("a card failed while it was tuned, so it keeps {profile} until `hashloom tune`");
        }
    }

    /// Drops the rival that is being timed, which may be to blame for a fault of the device.
    pub(super) fn disqualify_rival(&self) {
        self.lineup.lock().rival.iter().for_each(|rival| rival.disqualify());
    }
}
