//! The settings in force: the config file, which is only ever read, with the flags on top.

mod algorithms;
mod document;
mod flags;
mod pools;
mod section;
#[cfg(test)]
mod tests;
mod value;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use self::document::Problem;
pub(crate) use self::flags::{DaemonFlags, Flags, GlobalFlags, PoolFlags};
use self::section::Section;
pub(crate) use self::value::listen_address;
use crate::daemon::TemperatureLimits;
use crate::device::DeviceSettings;
use crate::engine::WatchdogSettings;
use crate::failure::Failure;
use crate::monitor::log::LogSettings;
use crate::source::nano::NanoSettings;
use crate::source::settings::FailoverSettings;
use crate::work::{Algorithm, Catalog};

const DEFAULT_API_PORT: u16 = 4067;
/// Cards shut themselves down below this, so a higher limit is in Fahrenheit or a slip.
const MAX_CELSIUS: u32 = 120;
const DEFAULT_COOLING_CELSIUS: u32 = 10;

pub(crate) struct Config {
    pub algorithm: Arc<Algorithm>,
    /// Whether `-a` or the file chose it.
    pub algorithm_is_chosen: bool,
    pub devices: DeviceSettings,
    /// It holds the catalog of algorithms too.
    pub failover: FailoverSettings,
    pub nano: NanoSettings,
    pub watchdog: WatchdogSettings,
    pub temperature: Option<TemperatureLimits>,
    pub api: Option<SocketAddr>,
    pub log: LogSettings,
    /// All of the above as TOML, with secrets hidden.
    pub shown: String,
}

impl Config {
    /// Blocks while it reads the file, and the files that that names.
    pub(crate) fn load(flags: &Flags) -> Result<Self, Failure> {
        let path = flags.global.config.as_deref();
        let text = path.map(document::read).transpose().map_err(Failure::Usage)?;
        Self::parse(&text.unwrap_or_default(), path.unwrap_or(Path::new("")), flags)
    }

    pub(crate) fn parse(text: &str, path: &Path, flags: &Flags) -> Result<Self, Failure> {
        let folder = path.parent().unwrap_or(path);
        document::parse(text)
            .and_then(|table| Self::read(&mut Section::top(&table, folder), flags))
            .map_err(|problem| Failure::Usage(problem.locate(path, text)))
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
        top.show("algorithm", &algorithm.name);
        let mut devices = DeviceSettings::default();
        top.set_unless(global.devices.clone(), "devices", &mut devices.selectors)?;
        top.set_unless(global.threads.map(Some), "threads", &mut devices.threads)?;
        algorithm_tables.iter().try_for_each(|table| top.close(table))?;

        let pools = pools::read(top, flags, &catalog, &algorithm)?;
        let mut failover = FailoverSettings::new(pools, catalog);
        let pool_flags = flags.pools.clone().unwrap_or_default();
        top.read_table("failover", |table| {
            table.set_or_zero("hold_time", &mut failover.hold_time)?;
            let flag = pool_flags.retry_limit.map(Some);
            table.set_unless(flag, "retry_limit", &mut failover.retry_limit)
        })?;

        Ok(Self {
            algorithm,
            algorithm_is_chosen: global.algorithm.is_some() || in_file.is_some(),
            devices,
            nano: top.read_table("nano", |table| nano(table, flags))?,
            watchdog: top.read_table("watchdog", |table| watchdog(table, flags.daemon))?,
            temperature: top.read_table("temperature", temperature)?,
            api: top.read_table("api", |table| api(table, flags.daemon))?,
            log: top.read_table("log", |table| {
                let flag = pool_flags.log_wire.then_some(true);
                table.set_unless(flag, "wire", &mut failover.log_wire)?;
                log(table, global)
            })?,
            failover,
            shown: top.finish()?.to_owned(),
        })
    }
}

fn nano(table: &mut Section, flags: &Flags) -> Result<NanoSettings, Problem> {
    let mut nano = NanoSettings::default();
    table.set_unless(flags.nano_listen.clone(), "listen", &mut nano.listen)?;
    table.set("max_multiplier", &mut nano.max_multiplier)?;
    table.set("request_timeout", &mut nano.request_timeout)?;
    if nano.max_multiplier == 0.0 {
        return Err(table.refuse("max_multiplier", "expected a number above zero"));
    }
    Ok(nano)
}

fn watchdog(table: &mut Section, flags: DaemonFlags) -> Result<WatchdogSettings, Problem> {
    let mut watchdog = WatchdogSettings::default();
    table.set("hang_timeout", &mut watchdog.hang_timeout)?;
    table.set("slow_fraction", &mut watchdog.slow_fraction)?;
    table.set("check_interval", &mut watchdog.check_interval)?;
    table.set("retry_after", &mut watchdog.retry_after)?;
    let flag = flags.exit_on_fatal_fault.then_some(true);
    table.set_unless(flag, "exit_on_fatal_fault", &mut watchdog.exit_on_fatal_fault)?;
    if watchdog.slow_fraction >= 1.0 {
        let problem = "expected a fraction below 1, such as 0.25, or 0 to turn the test off";
        return Err(table.refuse("slow_fraction", problem));
    }
    Ok(watchdog)
}

fn temperature(table: &mut Section) -> Result<Option<TemperatureLimits>, Problem> {
    let (pause_at, resume_at) = (table.get::<u32>("pause_at")?, table.get("resume_at")?);
    table.finish()?;
    let pause_at = match (pause_at, resume_at) {
        (None, None) => return Ok(None),
        (None, Some(_)) => return Err(table.refuse("resume_at", "it needs pause_at beside it")),
        (Some(celsius @ 1..=MAX_CELSIUS), _) => celsius,
        (Some(_), _) => {
            return Err(table.refuse("pause_at", format!("expected 1 to {MAX_CELSIUS} °C")));
        }
    };
    let resume_at = resume_at.unwrap_or(pause_at.saturating_sub(DEFAULT_COOLING_CELSIUS));
    if resume_at >= pause_at {
        return Err(table.refuse("resume_at", format!("it has to be below pause_at, {pause_at}")));
    }
    table.show("pause_at", &pause_at);
    table.show("resume_at", &resume_at);
    Ok(Some(TemperatureLimits { pause_at, resume_at }))
}

fn api(table: &mut Section, flags: DaemonFlags) -> Result<Option<SocketAddr>, Problem> {
    let mut listen = table.is_in_file().then_some((Ipv4Addr::LOCALHOST, DEFAULT_API_PORT).into());
    table.set_unless(flags.api.map(Some), "listen", &mut listen)?;
    Ok(listen)
}

fn log(table: &mut Section, flags: &GlobalFlags) -> Result<LogSettings, Problem> {
    let mut log = LogSettings::default();
    table.set_unless(flags.log_level, "level", &mut log.level)?;
    table.set_unless(flags.log_format, "format", &mut log.format)?;
    table.set("file", &mut log.file)?;
    table.set_or_zero("status_interval", &mut log.status_interval)?;
    Ok(log)
}
