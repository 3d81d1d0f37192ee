//! What the engine shows of itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::tuner::{TuningGauge, TuningStatus};
use super::watchdog::Outlook;
use crate::device::DeviceInfo;
use crate::work::Algorithm;

const RATE_WINDOW: Duration = Duration::from_secs(10);
const RATE_SAMPLE_GAP: Duration = Duration::from_millis(250);
const SWITCH_SAMPLES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DeviceState {
    /// Compiling or testing a kernel.
    Preparing,
    Idle,
    Searching,
    Paused,
    /// Resting after a fault, until its next self-test.
    SetAside,
    /// Lost until the process restarts.
    Failed,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct DeviceStatus {
    /// Which device it is. One that `-d` names twice has two workers, and the second's id is like
    /// `cuda:0#2`.
    #[serde(flatten)]
    pub info: DeviceInfo,
    pub state: DeviceState,
    /// The rate over the last ten seconds.
    pub hashes_per_second: f64,
    pub hashes: u64,
    pub hits: u64,
    pub faults: u64,
    pub last_fault: Option<String>,
    /// A GPU's tuning, for the algorithm that it searched last.
    pub tuning: Option<TuningStatus>,
    /// It is set aside, having failed again and again to compile the job's kernel.
    #[serde(skip)]
    lacks_kernel: bool,
}

/// The time from an interrupting job's arrival until a device's last launch on older work has
/// ended, over the last thousand switches.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct SwitchDelay {
    pub samples: usize,
    pub median_seconds: f64,
    pub p99_seconds: f64,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct EngineStatus {
    /// The current job's algorithm; none while there is nothing to search.
    pub algorithm: Option<String>,
    pub all_paused: bool,
    pub devices: Vec<DeviceStatus>,
    pub job_switch: Option<SwitchDelay>,
}

impl EngineStatus {
    pub(crate) fn hashes(&self) -> u64 {
        self.devices.iter().fold(0, |total, device| total.wrapping_add(device.hashes))
    }

    pub(crate) fn hashes_per_second(&self) -> f64 {
        self.devices.iter().map(|device| device.hashes_per_second).sum()
    }

    /// The faults of the devices in these states, if there are any and, unless `one_is_enough`,
    /// no other device.
    fn faults_in(&self, states: &[DeviceState], one_is_enough: bool) -> Option<String> {
        let describe = |device: &DeviceStatus| {
            Some(format!("{}: {}", device.info.id, device.last_fault.as_ref()?))
        };
        let affected = self.devices.iter().filter(|device| states.contains(&device.state));
        let faults: Vec<String> = affected.filter_map(describe).collect();
        let are_enough = one_is_enough || faults.len() == self.devices.len();
        (!faults.is_empty() && are_enough).then(|| faults.join("; "))
    }

    /// Why only a new process can go on, if that is so.
    pub(super) fn fatal_fault(&self, one_is_enough: bool) -> Option<String> {
        let is_lost = |it: &DeviceStatus| it.state == DeviceState::Failed || it.lacks_kernel;
        let all_lost = self.outage().filter(|_| self.devices.iter().all(is_lost));
        all_lost.or_else(|| self.faults_in(&[DeviceState::Failed], one_is_enough))
    }

    /// Why no device is working, if all are set aside or failed.
    pub(crate) fn outage(&self) -> Option<String> {
        self.faults_in(&[DeviceState::SetAside, DeviceState::Failed], false)
    }
}

/// A device's count of hashes, and when it last rose.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Odometer {
    pub hashes: u64,
    pub at: Instant,
}

struct DeviceGauge {
    status: DeviceStatus,
    /// Earlier values of `status.hashes`.
    history: VecDeque<(Instant, u64)>,
    /// The speed while working, as opposed to the rate on the wall clock.
    speed: f64,
    counted_at: Instant,
    tuning: Option<TuningGauge>,
}

impl DeviceGauge {
    fn snapshot(&self, now: Instant) -> DeviceStatus {
        let working = matches!(self.status.state, DeviceState::Searching | DeviceState::Idle);
        let oldest = self.history.iter().find(|(at, _)| working && now - *at <= RATE_WINDOW);
        let rate = |&(at, hashes): &(Instant, u64)| {
            self.status.hashes.wrapping_sub(hashes) as f64
                / (now - at).max(RATE_SAMPLE_GAP).as_secs_f64()
        };
        let tuning = self.tuning.as_ref().and_then(TuningGauge::read);
        DeviceStatus { hashes_per_second: oldest.map_or(0.0, rate), tuning, ..self.status.clone() }
    }
}

/// The figures behind [`EngineStatus`]. Each worker writes those under its own number.
pub(super) struct Gauges {
    devices: Vec<Mutex<DeviceGauge>>,
    switches: Mutex<VecDeque<Duration>>,
}

impl Gauges {
    pub(super) fn new(infos: impl Iterator<Item = DeviceInfo>) -> Self {
        let mut seen: Vec<String> = Vec::new();
        let gauge = |mut info: DeviceInfo| {
            seen.push(info.id.clone());
            if let uses @ 2.. = seen.iter().filter(|id| **id == info.id).count() {
                info.id = format!("{}#{uses}", info.id);
            }
            let status = DeviceStatus {
                info,
                state: DeviceState::Idle,
                hashes_per_second: 0.0,
                hashes: 0,
                hits: 0,
                faults: 0,
                last_fault: None,
                tuning: None,
                lacks_kernel: false,
            };
            let (history, counted_at) = (VecDeque::new(), Instant::now());
            Mutex::new(DeviceGauge { status, history, speed: 0.0, counted_at, tuning: None })
        };
        Self { devices: infos.map(gauge).collect(), switches: Mutex::default() }
    }

    pub(super) fn set_state(&self, device: usize, state: DeviceState) {
        let status = &mut self.devices[device].lock().status;
        (status.state, status.lacks_kernel) = (state, false);
    }

    pub(super) fn set_tuning(&self, device: usize, tuning: TuningGauge) {
        self.devices[device].lock().tuning = Some(tuning);
    }

    pub(super) fn count_fault(&self, device: usize, outlook: Outlook, fault: String) {
        let status = &mut self.devices[device].lock().status;
        let is_lost = outlook == Outlook::Lost;
        status.state = if is_lost { DeviceState::Failed } else { DeviceState::SetAside };
        status.lacks_kernel = outlook == Outlook::LacksKernel;
        status.faults += 1;
        status.last_fault = Some(fault);
    }

    pub(super) fn count_launch(&self, device: usize, hashes: u32, hits: usize, speed: f64) {
        let (gauge, now) = (&mut *self.devices[device].lock(), Instant::now());
        gauge.status.hashes = gauge.status.hashes.wrapping_add(hashes.into());
        gauge.status.hits += hits as u64;
        gauge.speed = speed;
        gauge.counted_at = now;
        if gauge.history.back().is_none_or(|(at, _)| now - *at >= RATE_SAMPLE_GAP) {
            gauge.history.retain(|(at, _)| now - *at <= RATE_WINDOW);
            gauge.history.push_back((now, gauge.status.hashes));
        }
    }

    pub(super) fn count_switch(&self, delay: Duration) {
        let mut switches = self.switches.lock();
        if switches.len() == SWITCH_SAMPLES {
            switches.pop_front();
        }
        switches.push_back(delay);
    }

    pub(super) fn odometers(&self) -> Vec<Odometer> {
        let read =
            |gauge: &DeviceGauge| Odometer { hashes: gauge.status.hashes, at: gauge.counted_at };
        self.devices.iter().map(|gauge| read(&gauge.lock())).collect()
    }

    pub(super) fn total_speed(&self) -> f64 {
        self.devices.iter().map(|gauge| gauge.lock().speed).sum()
    }

    pub(super) fn snapshot(
        &self,
        algorithm: Option<Arc<Algorithm>>,
        all_paused: bool,
    ) -> EngineStatus {
        let mut delays: Vec<Duration> = self.switches.lock().iter().copied().collect();
        delays.sort_unstable();
        let percentile =
            |percent: usize| delays[(delays.len() * percent).div_ceil(100) - 1].as_secs_f64();
        let devices = self.devices.iter().map(|gauge| gauge.lock().snapshot(Instant::now()));
        EngineStatus {
            algorithm: algorithm.map(|algorithm| algorithm.name.to_string()),
            all_paused,
            devices: devices.collect(),
            job_switch: (!delays.is_empty()).then(|| SwitchDelay {
                samples: delays.len(),
                median_seconds: percentile(50),
                p99_seconds: percentile(99),
            }),
        }
    }
}
