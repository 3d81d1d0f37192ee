//! The settings in force: the config file, which is only ever read, with the flags on top.

mod algorithms;
mod document;
mod flags;
mod nano;
mod pools;
mod reader;
mod section;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::document::Problem;
pub(crate) use self::flags::{DaemonFlags, Flags, GlobalFlags, PoolFlags};
pub(crate) use self::nano::NanoFlags;
use self::section::Section;
use crate::device::sensors::TemperatureLimits;
use crate::device::{DeviceSettings, thread_count};
use crate::engine::WatchdogSettings;
use crate::input::{ListenAddress, read_text};
use crate::monitor::log::LogSettings;
use crate::source::failover::FailoverSettings;
use crate::source::nano::NanoSettings;
use crate::work::{Algorithm, Catalog};

const DEFAULT_API_PORT: u16 = 4067;
/// Cards shut themselves down below this, so a higher limit is in Fahrenheit or a slip.
const MAX_CELSIUS: u32 = 120;
const DEFAULT_COOLING_CELSIUS: u32 = 10;

pub(crate) struct Config {
    pub catalog: Catalog,
    pub algorithm: Arc<Algorithm>,
    /// Whether `-a` or the file chose it.
    pub algorithm_is_chosen: bool,
    pub devices: DeviceSettings,
    pub failover: FailoverSettings,
    pub nano: NanoSettings,
    pub watchdog: WatchdogSettings,
    pub temperature: Option<TemperatureLimits>,
    pub api: Option<ListenAddress>,
    pub log: LogSettings,
    /// All of the above as TOML, with secrets hidden.
    pub shown: String,
}

impl Config {
    /// Blocks while it reads the file, and the other files that it names.
    pub(crate) fn load(flags: &Flags) -> Result<Self, String> {
        let path = flags.global.config.as_deref();
        let text = path.map(read_text).transpose()?;
        Self::parse(&text.unwrap_or_default(), path.unwrap_or(Path::new("")), flags)
    }

    pub(crate) fn parse(text: &str, path: &Path, flags: &Flags) -> Result<Self, String> {
        let folder = path.parent().unwrap_or(path);
        document::parse(text)
            .and_then(|table| Self::read(&mut Section::top(&table, folder), flags))
            .map_err(|problem| problem.locate(path, text))
    }

    fn read(top: &mut Section, flags: &Flags) -> Result<Self, Problem> {
        let global = &flags.global;
        let (catalog, algorithm_tables) = algorithms::read(top)?;
        let in_file: Option<String> = top.get("algorithm")?;
        let algorithm = match &global.algorithm {
            Some(name) => catalog.resolve(name).map_err(|error| Problem::in_flag("-a", error))?,
            None => catalog
                .resolve(in_file.as_deref().unwrap_or(Catalog::DEFAULT))
                .map_err(|error| top.refuse("algorithm", error))?,
        };
        top.show_key("algorithm", &algorithm.name);
        let selectors = global.devices.clone().or(top.get("devices")?).unwrap_or_default();
        let threads = top.get::<u32>("threads")?.map(|count| thread_count(&count.to_string()));
        let threads = threads.transpose().map_err(|problem| top.refuse("threads", problem))?;
        let devices = DeviceSettings { selectors, threads: global.threads.or(threads) };
        top.show_key("devices", &devices.selectors);
        top.show_key("threads", devices.threads);
        algorithm_tables.iter().try_for_each(|table| top.close(table))?;

        let upstreams = pools::read(top, flags, &catalog, &algorithm)?;
        let pool_flags = flags.pools.clone().unwrap_or_default();
        let failover = top.read_table("failover", |failover: &mut FailoverSettings, _| {
            failover.retry_limit = pool_flags.retry_limit.or(failover.retry_limit);
            Ok(())
        })?;
        let nano = top.read_table("nano", |nano, table| flags.nano.complete(nano, table))?;
        let watchdog = top.read_table("watchdog", |watchdog: &mut WatchdogSettings, table| {
            watchdog.exit_on_fatal_fault |= flags.daemon.exit_on_fatal_fault;
            let wanted = "expected a fraction below 1, such as 0.25, or 0 to turn the test off";
            table.ensure(watchdog.slow_fraction < 1.0, "slow_fraction", wanted)
        })?;
        let temperature = top.read_table("temperature", Temperature::complete)?;
        let api = top.read_table("api", |api: &mut Api, table| {
            let usual = ListenAddress((Ipv4Addr::LOCALHOST, DEFAULT_API_PORT).into());
            api.listen = flags.daemon.api.or(api.listen).or(table.is_in_file().then_some(usual));
            Ok(())
        })?;
        let log = top.read_table("log", |log: &mut LogSettings, _| {
            log.wire |= pool_flags.log_wire;
            log.level = global.log_level.unwrap_or(log.level);
            log.format = global.log_format.unwrap_or(log.format);
            Ok(())
        })?;
        Ok(Self {
            catalog,
            algorithm,
            algorithm_is_chosen: global.algorithm.is_some() || in_file.is_some(),
            devices,
            failover: FailoverSettings { upstreams, log_wire: log.wire, ..failover },
            nano,
            watchdog,
            temperature: temperature.limits(),
            api: api.listen,
            log,
            shown: top.finish()?.to_owned(),
        })
    }
}

#[derive(Deserialize, Serialize)]
struct Api {
    listen: Option<ListenAddress>,
}

#[derive(Deserialize, Serialize)]
struct Temperature {
    pause_at: Option<u32>,
    resume_at: Option<u32>,
}

impl Temperature {
    fn complete(&mut self, table: &Section) -> Result<(), Problem> {
        let Some(pause_at) = self.pause_at else {
            let wanted = "it needs pause_at beside it";
            return table.ensure(self.resume_at.is_none(), "resume_at", wanted);
        };
        let is_celsius = (1..=MAX_CELSIUS).contains(&pause_at);
        table.ensure(is_celsius, "pause_at", format!("expected 1 to {MAX_CELSIUS} °C"))?;
        let usual = pause_at.saturating_sub(DEFAULT_COOLING_CELSIUS);
        let is_cooler = *self.resume_at.get_or_insert(usual) < pause_at;
        table.ensure(is_cooler, "resume_at", format!("it has to be below pause_at, {pause_at}"))
    }

    fn limits(&self) -> Option<TemperatureLimits> {
        Some(TemperatureLimits { pause_at: self.pause_at?, resume_at: self.resume_at? })
    }
}
