//! Reads each card's sensors, and pauses a card that is too hot.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::device::sensors::{Reading, Sensors, TemperatureLimits};
use crate::device::{DeviceInfo, DeviceKind};
use crate::engine::Engine;
use crate::monitor::Monitor;

const READ_INTERVAL: Duration = Duration::from_secs(1);
/// After this long without an answer, the last reading is too old to show.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// Decides for one card, and says why.
#[derive(Default)]
struct Thermostat {
    paused: bool,
    lacks_sensor: bool,
}

impl Thermostat {
    /// A card whose sensor falls silent stays as it is.
    fn follow(&mut self, id: &str, celsius: Option<u32>, limits: Option<TemperatureLimits>) {
        let lacked_sensor = self.lacks_sensor;
        self.lacks_sensor = limits.is_some() && celsius.is_none();
        if self.lacks_sensor && !lacked_sensor {
            warn!("{id} reports no temperature, so the temperature limit cannot protect it");
        } else if lacked_sensor && celsius.is_some() {
            info!("{id} reports its temperature again");
        }
        match (self.paused, celsius, limits) {
            (false, Some(celsius), Some(TemperatureLimits { pause_at, resume_at }))
                if celsius >= pause_at =>
            {
                warn!("{id} is paused at {celsius} °C, until it has cooled to {resume_at} °C");
            }
            (true, Some(celsius), Some(limits)) if celsius <= limits.resume_at => {
                info!("{id} resumes at {celsius} °C");
            }
            (true, _, None) => info!("{id} resumes, as there is no longer a temperature limit"),
            _ => return,
        }
        self.paused = !self.paused;
    }
}

/// Runs until it is dropped.
pub(super) async fn run(
    open_sensors: impl FnOnce() -> Sensors + Send + 'static,
    engine: Engine,
    monitor: Monitor,
    limits: watch::Receiver<Option<TemperatureLimits>>,
) {
    let devices = engine.status().devices.into_iter().map(|device| device.info).enumerate();
    let cards: Vec<_> = devices.filter(|(_, info)| info.kind != DeviceKind::Cpu).collect();
    // Opening blocks too, so it is left to the first reading.
    let sensors = Arc::new(LazyLock::new(open_sensors));
    let watch_card = async |(number, info): (usize, DeviceInfo)| {
        let mut thermostat = Thermostat::default();
        let mut take = |reading: Option<Reading>| {
            monitor.set_reading(number, reading);
            engine.take_reading(number, reading);
            let was_paused = thermostat.paused;
            let celsius = reading.and_then(|reading| reading.temperature_celsius);
            thermostat.follow(&info.id, celsius, *limits.borrow());
            if thermostat.paused != was_paused {
                engine.set_paused(number, thermostat.paused);
            }
        };
        loop {
            // Each card has at most one call under way, so one that hangs costs one thread.
            let (sensors, info) = (sensors.clone(), info.clone());
            let mut call = spawn_blocking(move || sensors.read(&info));
            let reading = loop {
                match timeout(READ_TIMEOUT, &mut call).await {
                    Ok(reading) => break reading.unwrap_or_default(),
                    Err(_) => take(None),
                }
            };
            take(reading);
            sleep(READ_INTERVAL).await;
        }
    };
    join_all(cards.into_iter().map(watch_card)).await;
}
