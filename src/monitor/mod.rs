//! What an operator sees: the log, the API, the metrics and the dashboard. It changes nothing:
//! the API's commands go to the daemon.

pub(crate) mod api;
pub(crate) mod control;
pub(crate) mod events;
mod foreign;
mod health;
mod history;
pub(crate) mod log;
mod metrics;
pub(crate) mod pool;
mod power;
mod report;
mod rig_name;
mod sinks;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tracing::warn;

use self::events::Events;
use self::history::{Gap, History, Sample};
pub(crate) use self::report::{rate, rough_time};
use self::rig_name::rig_name;
use crate::clock::time_asleep;
use crate::device::sensors::Reading;
use crate::engine::{DeviceState, DeviceStatus, Engine, SwitchDelay};
use crate::runtime::unix_time;
use crate::source::Source;
use crate::source::nano::NanoStatus;
use crate::source::status::{DeviceShares, ShareCounts, UpstreamState, UpstreamStatus};

/// The time spent mining is known to within this, each time that mining starts or stops.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// With no sample for this long, the runtime that feeds the devices is stuck.
const STALLED_AFTER: Duration = Duration::from_secs(10);
/// The least time between two reports with a line for each device.
const DEVICE_LINES_INTERVAL: Duration = Duration::from_secs(60);
const SECONDS_PER_DAY: f64 = 86_400.0;

#[derive(Serialize)]
pub(crate) struct DeviceRow {
    #[serde(flatten)]
    pub status: DeviceStatus,
    #[serde(flatten)]
    pub sensors: Reading,
    #[serde(flatten)]
    pub shares: DeviceShares,
    /// Its card's, with any other workers on it.
    pub hashes_per_joule: Option<f64>,
}

/// The daemon at one moment.
#[derive(Serialize)]
pub(crate) struct Status {
    pub version: &'static str,
    /// The worker's name, or else the host's.
    pub rig: Option<String>,
    /// In seconds since 1970.
    pub time: f64,
    pub uptime_seconds: f64,
    pub healthy: bool,
    /// Why it is not healthy.
    pub problem: Option<String>,
    /// By a request to the API.
    pub paused: bool,
    pub algorithm: Option<String>,
    /// Over the last ten seconds.
    pub hashes_per_second: f64,
    pub hashes: f64,
    pub mining_seconds: f64,
    /// The part of that which went into the algorithm that was searched last.
    #[serde(skip)]
    pub algorithm_seconds: f64,
    /// This and the next are over that time.
    pub mean_hashes_per_second: f64,
    pub implied_hashes_per_second: f64,
    /// This and the next are to be expected at the present rate, where the upstream tells enough.
    pub blocks_per_day: Option<f64>,
    pub coins_per_day: Option<f64>,
    /// This and the next are of the devices that report their power.
    pub power_watts: Option<f64>,
    pub hashes_per_joule: Option<f64>,
    pub job_switch: Option<SwitchDelay>,
    pub shares: ShareCounts,
    pub devices: Vec<DeviceRow>,
    pub pools: Vec<UpstreamStatus>,
    pub nano: Option<NanoStatus>,
}

impl Status {
    /// The pool or node that has the devices.
    fn mined(&self) -> Option<&UpstreamStatus> {
        mined(&self.pools)
    }
}

fn mined(pools: &[UpstreamStatus]) -> Option<&UpstreamStatus> {
    pools.iter().find(|pool| pool.state == UpstreamState::Mining)
}

struct Notes {
    history: History,
    readings: Vec<Option<Reading>>,
    status_interval: Duration,
}

#[derive(Clone)]
pub(crate) struct Monitor {
    engine: Engine,
    source: Source,
    events: Events,
    notes: Arc<Mutex<Notes>>,
}

impl Monitor {
    pub(crate) fn new(engine: Engine, source: Source, status_interval: Duration) -> Self {
        let readings = vec![None; engine.status().devices.len()];
        let notes = Notes {
            history: History::new(Instant::now(), time_asleep(), unix_time()),
            readings,
            status_interval,
        };
        let notes = Arc::new(Mutex::new(notes));
        Self { engine, source, events: Events::of_the_log(), notes }
    }

    pub(crate) fn set_reading(&self, device: usize, reading: Option<Reading>) {
        self.notes.lock().readings[device] = reading;
    }

    pub(crate) fn set_status_interval(&self, interval: Duration) {
        self.notes.lock().status_interval = interval;
    }

    /// Takes samples and logs the status line, until it is dropped. An idle Nano server has none.
    pub(crate) async fn run(self) {
        let (mut last_line, mut last_counts) = (Instant::now(), Default::default());
        let mut last_device_lines = Instant::now();
        loop {
            sleep(SAMPLE_INTERVAL).await;
            self.sample();
            let interval = self.notes.lock().status_interval;
            if !interval.is_zero() && last_line.elapsed() >= interval {
                last_line = Instant::now();
                let status = self.status();
                let is_idle = status.nano.as_ref().is_some_and(|nano| {
                    let counts = (nano.requests, nano.events.precached);
                    let is_unchanged = std::mem::replace(&mut last_counts, counts) == counts;
                    is_unchanged && nano.waiting + nano.waiting_precache == 0
                });
                if !(is_idle && status.healthy) {
                    if last_device_lines.elapsed() >= DEVICE_LINES_INTERVAL {
                        last_device_lines = Instant::now();
                        status.log_devices();
                    }
                    status.log_line();
                }
            }
        }
    }

    pub(crate) fn sample(&self) {
        let engine = self.engine.status();
        let is_able = |device: &DeviceStatus| {
            matches!(device.state, DeviceState::Searching | DeviceState::Idle)
        };
        let algorithm = engine.algorithm.as_deref().filter(|_| engine.devices.iter().any(is_able));
        let accepted_hashes = self.shares().accepted_hashes;
        let (at, time) = (Instant::now(), unix_time());
        let sample =
            Sample { at, asleep: time_asleep(), time, hashes: engine.hashes(), accepted_hashes };
        let gap = self.notes.lock().history.record(sample, algorithm);
        if let Some(Gap { start_time, end_time }) = gap {
            let time = rough_time(end_time - start_time);
            warn!(
                "hashloom did not run for {time}: it was stopped or starved, or the machine slept"
            );
        }
    }

    fn shares(&self) -> ShareCounts {
        match &self.source {
            Source::Pools(pools) => pools.totals(),
            Source::Nano(_) => ShareCounts::default(),
        }
    }

    pub(crate) fn status(&self) -> Status {
        let (engine, mut shares) = (self.engine.status(), self.shares());
        let (pools, nano) = match &self.source {
            Source::Pools(pools) => (pools.status(), None),
            Source::Nano(server) => (Vec::new(), Some(server.status())),
        };
        let Notes { history, readings, .. } = &*self.notes.lock();
        let (effort, earned) =
            (history.effort(), shares.by_algorithm.get(&*history.algorithm).copied());
        shares.best_difficulty = earned.map(|earned| earned.best_difficulty);
        let problem = match &nano {
            Some(nano) => health::of_server(&engine, nano),
            None => health::of_miner(&engine, &pools, effort),
        };
        let stalled = history.latest.at.elapsed() > STALLED_AFTER;
        let problem = stalled.then(|| "the daemon has stalled".into()).or(problem.err());
        let device = |(number, status): (usize, DeviceStatus)| DeviceRow {
            status,
            sensors: readings[number].unwrap_or_default(),
            shares: shares.by_device.get(&number).copied().unwrap_or_default(),
            hashes_per_joule: None,
        };
        let hashes_per_second = engine.hashes_per_second();
        let mut devices: Vec<_> = engine.devices.into_iter().enumerate().map(device).collect();
        power::fill_in(&mut devices);
        let (power_watts, hashes_per_joule) = power::of(&devices);
        let next_block = mined(&pools).and_then(|pool| pool.next_block);
        let block_hashes =
            next_block.map(|next| next.hashes).or(mined(&pools).and_then(|pool| pool.block_hashes));
        let blocks_per_day =
            block_hashes.map(|hashes| SECONDS_PER_DAY * hashes_per_second / hashes);
        Status {
            paused: engine.all_paused,
            blocks_per_day,
            coins_per_day: next_block.and_then(|next| Some(next.reward? * blocks_per_day?)),
            version: env!("HASHLOOM_VERSION"),
            rig: rig_name(pools.iter().map(|pool| pool.user.as_str())),
            time: unix_time(),
            uptime_seconds: history.started.elapsed().as_secs_f64(),
            healthy: problem.is_none(),
            problem,
            hashes_per_second,
            power_watts,
            hashes_per_joule,
            hashes: history.total.hashes,
            mining_seconds: history.total.time.as_secs_f64(),
            algorithm_seconds: effort.time.as_secs_f64(),
            mean_hashes_per_second: effort.mean(effort.hashes),
            implied_hashes_per_second: effort.mean(earned.unwrap_or_default().accepted_hashes),
            algorithm: engine.algorithm,
            job_switch: engine.job_switch,
            devices,
            shares,
            pools,
            nano,
        }
    }

    /// As `/api/status` gives it.
    pub(crate) fn status_page(&self) -> Value {
        with_past(self.status(), &self.events, &self.notes.lock().history)
    }
}

/// A rig's or a pool's status, with its events and its history.
fn with_past(status: impl Serialize, events: &Events, history: &History) -> Value {
    let mut page = json!(status);
    page["events"] = json!(events.recent());
    (page["history"], page["gaps"]) = (json!(history.points()), json!(history.gaps));
    page
}
