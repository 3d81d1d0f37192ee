//! The settings in force: the config file, which is only ever read, with the flags on top.

mod algorithms;
mod api;
mod document;
mod flags;
mod nano;
mod pool_flags;
mod pools;
mod reader;
mod section;
mod server;
mod temperature;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::api::Api;
use self::document::Problem;
pub(crate) use self::flags::{DaemonFlags, Flags, GlobalFlags};
pub(crate) use self::nano::NanoFlags;
pub(crate) use self::pool_flags::PoolFlags;
use self::section::Section;
pub(crate) use self::server::PoolCommand;
use self::temperature::Temperature;
use crate::device::profile::Goal;
use crate::device::sensors::TemperatureLimits;
use crate::device::{DeviceSettings, thread_count};
use crate::engine::WatchdogSettings;
use crate::input::{ListenAddress, read_text};
use crate::monitor::log::LogSettings;
use crate::pool::{ServerSettings, Setup};
use crate::source::failover::FailoverSettings;
use crate::source::nano::NanoSettings;
use crate::work::{Algorithm, Catalog};

pub(crate) struct Config {
    pub catalog: Catalog,
    pub algorithm: Arc<Algorithm>,
    /// Whether `-a` or the file chose it.
    pub algorithm_is_chosen: bool,
    pub devices: DeviceSettings,
    /// The tuner's goal, if one is set.
    pub tune: Option<Goal>,
    pub failover: FailoverSettings,
    /// Why the list is shorter than the one given.
    pools_left_out: Option<String>,
    pub nano: NanoSettings,
    pub server: ServerSettings,
    /// Only for `hashloom pool`.
    pub setup: Option<Setup>,
    pub watchdog: WatchdogSettings,
    pub temperature: Option<TemperatureLimits>,
    pub api: Option<ListenAddress>,
    api_token_file: Option<PathBuf>,
    pub log: LogSettings,
    /// All of the above as TOML, with secrets hidden.
    pub shown: String,
}

impl Config {
    /// Blocks while it reads the file, and the other files that it names.
    pub(crate) fn load(flags: &Flags) -> Result<Self, String> {
        let path = flags.global.config.as_deref();
        let text = path.map(read_text).transpose()?.unwrap_or_default();
        Self::parse(&text, path.unwrap_or(Path::new("")), flags)
    }

    pub(crate) fn parse(text: &str, path: &Path, flags: &Flags) -> Result<Self, String> {
        let folder = path.parent().unwrap_or(path);
        document::parse(text)
            .and_then(|table| Self::read(&mut Section::top(&table, folder), flags))
            .map_err(|problem| problem.locate(path, text))
    }

    /// What is valid, but most likely not meant.
    pub(crate) fn doubts(&self) -> impl Iterator<Item = String> {
        let mut algorithms = self.failover.upstreams.iter().map(|pool| &pool.algorithm);
        let may_mean_double = algorithms.any(|it| self.catalog.may_mean_sha256d(it));
        let double = "sha256 is a single SHA-256 here, but ccminer means sha256d by it; for Bitcoin \
                      and its kin, use -a sha256d";
        may_mean_double.then(|| double.into()).into_iter().chain(self.pools_left_out.clone())
    }

    fn read(top: &mut Section, flags: &Flags) -> Result<Self, Problem> {
        let global = &flags.global;
        let (catalog, shown_algorithms) = algorithms::read(top)?;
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
        let tune = flags.daemon.tune.or(top.get("tune")?);
        top.show_key("tune", tune);
        top.show_tables(&shown_algorithms);

        let is_a_pools = flags.server.is_some() || flags.is_check && top.has("server");
        let (upstreams, pools_left_out) =
            pools::read(top, flags, is_a_pools, &catalog, &algorithm)?;
        let pool_flags = flags.pools.clone().unwrap_or_default();
        let failover = top.read_table("failover", |failover: &mut FailoverSettings, _| {
            failover.retry_limit = pool_flags.retry_limit.or(failover.retry_limit);
            Ok(())
        })?;
        let failover = FailoverSettings { upstreams, ..failover };
        let (server, setup) = server::read(top, flags, is_a_pools, &algorithm, &failover)?;
        let nano = top.read_table("nano", |nano, table| flags.nano.complete(nano, table))?;
        let watchdog = top.read_table("watchdog", |watchdog: &mut WatchdogSettings, table| {
            watchdog.exit_on_fatal_fault |= flags.daemon.exit_on_fatal_fault;
            let wanted = "expected a fraction below 1, such as 0.25, or 0 to turn the test off";
            table.ensure(watchdog.slow_fraction < 1.0, "slow_fraction", wanted)
        })?;
        let temperature = top.read_table("temperature", |limits: &mut Temperature, table| {
            limits.complete(table, &flags.daemon)
        })?;
        let api =
            top.read_table("api", |api: &mut Api, table| api.complete(table, &flags.daemon))?;
        // A rig may be tried on the test pool with the same file, whose `[api]` is then the rig's.
        let is_a_rigs_file = is_a_pools && failover.upstreams.is_empty() && !top.has("server");
        let api_address = if is_a_rigs_file { flags.daemon.api } else { api.listen };
        let log = top.read_table("log", |log: &mut LogSettings, table| {
            table.anchor(&mut log.file);
            log.wire |= pool_flags.log_wire;
            log.level = global.log_level.unwrap_or(log.level);
            log.format = global.log_format.unwrap_or(log.format);
            log.file = global.log_file.clone().or(log.file.take());
            log.is_plain = global.no_color;
            let interval = flags.daemon.status_interval.map(|it| Duration::from_secs(it.into()));
            log.status_interval = interval.unwrap_or(log.status_interval);
            Ok(())
        })?;
        Ok(Self {
            catalog,
            algorithm,
            algorithm_is_chosen: global.algorithm.is_some() || in_file.is_some(),
            devices,
            tune,
            failover: FailoverSettings { log_wire: log.wire, ..failover },
            pools_left_out,
            nano,
            server,
            setup,
            watchdog,
            temperature: temperature.limits(),
            api: api_address,
            api_token_file: api.token_file,
            log,
            shown: top.take_shown()?,
        })
    }
}
