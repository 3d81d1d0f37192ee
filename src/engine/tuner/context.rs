//! What a tuner is given: its settings, its card's sensor readings, and its part of the engine.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use crate::device::profile::Goal;
use crate::device::sensors::Reading;
use crate::device::{Device, Gpu};
use crate::engine::dispatcher::Dispatcher;
use crate::state;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TunerSettings {
    /// What to make the most of. If there is none, it is the goal of the last `tune`, or else rate.
    pub goal: Option<Goal>,
    pub cache_folder: CacheFolder,
    pub occasion: Occasion,
}

/// Where results are cached.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum CacheFolder {
    Usual,
    #[cfg(test)]
    Other(Option<PathBuf>),
}

impl CacheFolder {
    /// The folder, if there is one. Blocks.
    pub(super) fn find(self) -> Option<PathBuf> {
        match self {
            Self::Usual => state::cache_folder(),
            #[cfg(test)]
            Self::Other(folder) => folder,
        }
    }
}

/// When races are run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    WhileMining,
    /// On practice work, while there is no job. Somebody waits for each of a Nano server's jobs.
    WhileIdle,
    /// At once, whatever the cache holds, with timed runs of this length.
    Asked(Duration),
}

/// What a device's tuner is told.
#[derive(Clone, Default)]
pub(in crate::engine) struct TunerInputs {
    /// The settings, without which nothing is tuned.
    pub settings: Option<TunerSettings>,
    /// The latest reading, once the sensors have been asked.
    pub(super) power: Option<PowerReading>,
}

/// What is known of a card's power.
#[derive(Clone, Copy)]
pub(super) struct PowerReading {
    pub read_at: Instant,
    pub watts: Option<f64>,
    pub has_sensor: bool,
    pub limit_watts: Option<u32>,
}

impl TunerInputs {
    /// Takes what the sensors say. One that falls silent leaves the limit as it was.
    pub(in crate::engine) fn take_reading(&mut self, reading: Option<Reading>) {
        let (reading, old) = (reading.unwrap_or_default(), self.power);
        self.power = Some(PowerReading {
            read_at: Instant::now(),
            watts: reading.power_watts,
            has_sensor: reading.power_watts.is_some() || old.is_some_and(|old| old.has_sensor),
            limit_watts: reading.power_limit_watts.or(old.and_then(|old| old.limit_watts)),
        });
    }
}

/// What all the tuners of one device have of the engine.
#[derive(Clone)]
pub(in crate::engine) struct TunerContext {
    pub device: Arc<dyn Device>,
    /// The device is shared with other programs or another worker, which then decide its speed.
    pub is_shared: bool,
    pub inputs: watch::Receiver<TunerInputs>,
    /// The permit to compile a rival. The rig has one, since a compile takes a core and much
    /// memory.
    pub compiler: Arc<Semaphore>,
    pub dispatcher: Arc<Dispatcher>,
}

impl TunerContext {
    pub(super) fn gpu(&self) -> &dyn Gpu {
        self.device.as_gpu().expect("only GPUs are tuned")
    }
}
