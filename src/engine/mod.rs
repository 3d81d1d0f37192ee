//! Takes jobs from one source, keeps every device busy on them, and returns confirmed hits.
//!
//! Each module uses only those in the lines below its own:
//!
//! 1. `worker`
//! 2. `action`, `status`
//! 3. `kernels`, `sizing`
//! 4. `tuner`
//! 5. `paced_kernel`, `dispatcher`
//! 6. `audit`
//! 7. `confirm`, `launches`, `pace`, `watchdog`

mod action;
mod audit;
mod confirm;
mod dispatcher;
mod kernels;
mod launches;
mod pace;
mod paced_kernel;
mod sizing;
mod status;
#[cfg(test)]
mod tests;
mod tuner;
mod watchdog;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use self::dispatcher::Dispatcher;
use self::status::Gauges;
pub(crate) use self::status::{DeviceState, DeviceStatus, EngineStatus, Odometer, SwitchDelay};
pub(crate) use self::tuner::{CacheFolder, Occasion, Score, TunerSettings, TuningState};
use self::tuner::{TunerContext, TunerInputs};
pub(crate) use self::watchdog::WatchdogSettings;
use self::worker::Worker;
use crate::device::Device;
use crate::device::sensors::Reading;
use crate::runtime::join_within;
use crate::work::{Algorithm, Job, Report, Switch};

/// How many reports may be unread. Past that, workers wait for the source rather than lose a hit.
const REPORT_BACKLOG: usize = 4096;
/// How long a stop waits for the workers. Interrupted launches end within milliseconds, so a device
/// that takes longer is left behind.
const STOP_GRACE: Duration = Duration::from_millis(500);

/// A handle to the workers. They end when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Engine {
    dispatcher: Arc<Dispatcher>,
    gauges: Arc<Gauges>,
    /// What each device's tuners are told.
    tuner_inputs: Arc<[watch::Sender<TunerInputs>]>,
    workers: Arc<Mutex<JoinSet<()>>>,
}

impl Engine {
    /// Spawns a worker task for each device. The source has to keep reading the reports.
    pub(crate) fn start(
        devices: Vec<Arc<dyn Device>>,
        watchdog: WatchdogSettings,
    ) -> (Self, mpsc::Receiver<Report>) {
        let (reports, receiver) = mpsc::channel(REPORT_BACKLOG);
        let gauges = Arc::new(Gauges::new(devices.iter().map(|device| device.info().clone())));
        let dispatcher = Arc::new(Dispatcher::new(devices.clone(), watchdog));
        let tuner_inputs: Arc<[_]> = devices.iter().map(|_| watch::Sender::default()).collect();
        let compiler = Arc::new(Semaphore::new(1));
        let workers = devices.iter().enumerate().map(|(number, device)| {
            let is_same = |other: &&Arc<dyn Device>| {
                other.info().id == device.info().id || other.info().is_same_card(device.info())
            };
            let context = TunerContext {
                device: device.clone(),
                is_shared: device.is_processor() || devices.iter().filter(is_same).count() > 1,
                inputs: tuner_inputs[number].subscribe(),
                compiler: compiler.clone(),
                dispatcher: dispatcher.clone(),
            };
            Worker::new(number, context, gauges.clone(), reports.clone()).run()
        });
        let workers = Arc::new(Mutex::new(workers.collect()));
        (Self { dispatcher, gauges, tuner_inputs, workers }, receiver)
    }

    /// Gives the workers a job, which follows the earlier ones as `switch` says.
    pub(crate) fn publish(&self, job: Arc<Job>, switch: Switch) {
        self.dispatcher.publish(job, switch);
    }

    /// Drops every job and cuts their launches short.
    pub(crate) fn withdraw(&self) {
        self.dispatcher.withdraw();
    }

    /// Has idle devices compile and test a kernel before its first job arrives.
    pub(crate) fn warm_up(&self, algorithm: Arc<Algorithm>) {
        self.dispatcher.change(|board| board.expected = Some(algorithm));
    }

    /// Pauses or resumes a device, numbered as in [`EngineStatus::devices`]. A pause is no fault.
    pub(crate) fn set_paused(&self, device: usize, paused: bool) {
        self.dispatcher.change(|board| board.paused[device] = paused);
    }

    /// Pauses or resumes the whole rig. A device that has a pause of its own keeps it.
    pub(crate) fn set_all_paused(&self, paused: bool) {
        self.dispatcher.change(|board| board.all_paused = paused);
    }

    pub(crate) fn reconfigure(&self, watchdog: WatchdogSettings) {
        self.dispatcher.change(|board| board.watchdog = watchdog);
    }

    /// Has each GPU find its best kernel, once [`Self::take_reading`] has been called for it.
    pub(crate) fn tune(&self, settings: TunerSettings) {
        for inputs in self.tuner_inputs.iter() {
            inputs.send_modify(|inputs| inputs.settings = Some(settings.clone()));
        }
    }

    /// Tells a device's tuner what its sensors say, if anything. Call it every second, or more
    /// often.
    pub(crate) fn take_reading(&self, device: usize, reading: Option<Reading>) {
        self.tuner_inputs[device].send_modify(|inputs| inputs.take_reading(reading));
    }

    pub(crate) fn status(&self) -> EngineStatus {
        let all_paused = self.dispatcher.read(|board| board.all_paused);
        self.gauges.snapshot(self.dispatcher.current_algorithm(), all_paused)
    }

    /// Each device's count of hashes, for measuring a rate more finely than [`Self::status`] does.
    pub(crate) fn odometers(&self) -> Vec<Odometer> {
        self.gauges.odometers()
    }

    /// Resolves, with the reason, when only a new process can go on.
    pub(crate) async fn fatal_fault(&self) -> String {
        let mut changes = self.dispatcher.subscribe();
        loop {
            let one_is_enough = self.dispatcher.watchdog().exit_on_fatal_fault;
            if let Some(reason) = self.status().fatal_fault(one_is_enough) {
                return reason;
            }
            // `self` keeps the sender alive.
            let _ = changes.changed().await;
        }
    }

    /// Stops the workers within half a second. The hits in hand are reported, and then the
    /// reports end.
    pub(crate) async fn stop(&self) {
        self.dispatcher.change(|board| board.stopping = true);
        self.dispatcher.withdraw();
        let workers = std::mem::take(&mut *self.workers.lock());
        join_within(STOP_GRACE, workers).await;
    }
}
