//! The long-running process: it starts a service, and ties it to signals, systemd and the API.

pub(crate) mod panics;
pub(crate) mod pool;
mod service;
mod signals;
mod systemd;
#[cfg(test)]
mod tests;
mod thermal;

use std::num::NonZeroU64;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::{error, info, warn};

pub(crate) use self::service::Service;
use self::signals::{Hangups, stop_signal};
use crate::config::{Config, Flags};
use crate::device::DeviceSettings;
use crate::device::sensors::Sensors;
use crate::failure::Failure;
use crate::input::ListenAddress;
use crate::monitor::Status;
use crate::monitor::api::{self, Listener};
use crate::monitor::control::{Command, Commands, Control};
use crate::monitor::log::{Format, Log};
use crate::net::real_dialler;
use crate::secret::Password;
use crate::source::failover::Failover;
use crate::{runtime, state};

/// The demo is over before the usual status line would come.
const DEMO_STATUS_INTERVAL: Duration = Duration::from_secs(2);
const FILES_WANTED: u64 = 4096;

/// Where the daemon's work comes from, and when it is done.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Mine { shares_limit: Option<NonZeroU64>, time_limit: Option<Duration> },
    Demo { shares: NonZeroU64 },
    Nano,
}

impl Role {
    /// Loads the config, and checks that it has what this role needs.
    pub(crate) fn load(self, flags: &Flags) -> Result<Config, Failure> {
        let mut config = Config::load(flags).map_err(Failure::Usage)?;
        if let Self::Demo { .. } = self {
            config.log.status_interval = config.log.status_interval.min(DEMO_STATUS_INTERVAL);
        }
        if matches!(self, Self::Mine { .. }) && config.failover.upstreams.is_empty() {
            let problem = "no pool is set: give -o URL and -u USER, or a config file with a \
                           [[pool]] table. `hashloom demo` needs neither";
            let hint = match &flags.pools {
                Some(pools) if pools.has_pool_for_password() => {
                    ". -p is the password here; for lolMiner's -p, write -o"
                }
                _ => "",
            };
            return Err(Failure::Usage(format!("{problem}{hint}")));
        }
        Ok(config)
    }
}

/// Blocks until the daemon ends. Returns its last status, unless it was stopped as it started.
pub(crate) fn run(
    role: Role,
    config: Config,
    flags: Flags,
    log: &Log,
) -> Result<Option<Status>, Failure> {
    let (control, commands) = Control::new(config.api_token().map_err(Failure::Usage)?);
    block_on(async {
        let (mut stop, hangups) = (pin!(stop_signal()?), Hangups::listen()?);
        let service = tokio::select! {
            started = start(role, &config, control.clone()) => started?,
            () = &mut stop => return Ok(None),
            failure = panics::first() => return Err(failure),
        };
        let reloader =
            Reloader { service: &service, fixed: FixedSettings::of(config), flags, log, control };
        systemd::ready();
        let (shares_limit, time_limit) = match role {
            Role::Mine { shares_limit, time_limit } => (shares_limit, time_limit),
            Role::Demo { .. } | Role::Nano => (None, None),
        };
        let outcome = tokio::select! {
            biased;
            failure = panics::first() => Err(failure),
            () = stop => Ok(()),
            Some(()) = OptionFuture::from(time_limit.map(sleep)) => {
                info!("stopping at the time limit");
                let unmet = |shares| format!("the time ran out before {shares} shares were accepted");
                shares_limit.map_or(Ok(()), |shares| Err(Failure::Unmet(unmet(shares))))
            }
            outcome = service.ended() => outcome,
            never = follow_commands(hangups, commands, reloader) => match never {},
            never = systemd::keep_alive(|| service.monitor.status().line()) => match never {},
        };
        systemd::stopping();
        let failover = service.failover().cloned();
        let status = service.stop().await;
        outcome.and(check_blocks(failover.as_ref())).map(|()| Some(status))
    })
}

/// To follow the list's finish.
fn check_blocks(list: Option<&Failover>) -> Result<(), Failure> {
    match list.map_or(0, Failover::lost_blocks) {
        0 => Ok(()),
        lost => Err(Failure::Unmet(format!("found blocks neither delivered nor saved: {lost}"))),
    }
}

/// Blocks until `server` ends or a signal stops it.
pub(crate) fn until_stopped(
    server: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    block_on(async {
        let stop = stop_signal()?;
        tokio::select! {
            outcome = server => outcome,
            failure = panics::first() => Err(failure),
            () = stop => Ok(()),
        }
    })
}

fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    runtime::block_on(work).map_err(|error| Failure::Unmet(format!("cannot start: {error}")))?
}

async fn start(role: Role, config: &Config, control: Control) -> Result<Service, Failure> {
    info!("hashloom {} is starting", env!("HASHLOOM_VERSION"));
    // A long list of pools needs more sockets than the usual soft limit of 1,024 allows.
    let _ = rlimit::increase_nofile_limit(FILES_WANTED);
    let unbound = match role {
        // Nothing restarts a demo.
        Role::Demo { .. } => Failure::usage,
        Role::Mine { .. } | Role::Nano => Failure::cannot_listen,
    };
    let api = config.api.map(|address| Listener::bind(address.0)).transpose().map_err(unbound)?;
    let settings = config.devices.clone();
    let devices = spawn_blocking(move || crate::device::open(&settings)).await;
    let devices =
        devices.map_err(|error| Failure::Device(format!("a driver failed: {error}")))??;
    // Sources ask for it on this thread.
    runtime::off_thread(state::home).await;
    let service = Service::start(role, config, devices, Sensors::open, real_dialler()).await?;
    if let Some(api) = api {
        api.serve(api::handler(service.monitor.clone(), control));
    }
    Ok(service)
}

/// Carries out SIGHUP and the API's commands, one at a time.
async fn follow_commands(
    mut hangups: Hangups,
    mut commands: Commands,
    reloader: Reloader<'_>,
) -> std::convert::Infallible {
    let pause = |paused, news| {
        reloader.service.engine.set_all_paused(paused);
        info!("mining is {news} by a request to the API");
        Ok(())
    };
    loop {
        tokio::select! {
            () = hangups.next() => drop(reloader.reload().await),
            Some((command, done)) = commands.recv() => drop(done.send(match command {
                Command::Pause => pause(true, "paused"),
                Command::Resume => pause(false, "resumed"),
                Command::Reload => reloader.reload().await,
            })),
        }
    }
}

/// All that a reload reads and changes.
struct Reloader<'a> {
    service: &'a Service,
    fixed: FixedSettings,
    flags: Flags,
    log: &'a Log,
    control: Control,
}

impl Reloader<'_> {
    async fn reload(&self) -> Result<(), String> {
        let (role, flags, log) = (self.service.role, self.flags.clone(), self.log.clone());
        let loaded = runtime::off_thread(move || load_again(role, &flags, &log)).await;
        let (config, token) = loaded.inspect_err(|problem| {
            error!("reload refused, so the running settings stay: {problem}")
        })?;
        self.service.reload(&config);
        self.control.set_token(token);
        self.fixed.warn_of_changes(&FixedSettings::of(config));
        info!("reloaded the settings");
        Ok(())
    }
}

/// Loads the config and the API's token, and moves the log to that config. The log file is opened
/// again in any case. Blocks.
fn load_again(role: Role, flags: &Flags, log: &Log) -> Result<(Config, Option<Password>), String> {
    let config = role.load(flags).map_err(|error| error.to_string());
    let loaded = config.and_then(|config| config.api_token().map(|token| (config, token)));
    loaded.inspect(|(config, _)| log.reconfigure(&config.log)).inspect_err(|_| log.reopen())
}

/// What a reload cannot change.
struct FixedSettings {
    devices: DeviceSettings,
    api: Option<ListenAddress>,
    log_format: Format,
}

impl FixedSettings {
    fn of(Config { devices, api, log, .. }: Config) -> Self {
        Self { devices, api, log_format: log.format }
    }

    fn warn_of_changes(&self, next: &Self) {
        for (key, changed) in [
            ("devices", self.devices.selectors != next.devices.selectors),
            ("threads", self.devices.threads != next.devices.threads),
            ("api.listen", self.api != next.api),
            ("log.format", self.log_format != next.log_format),
        ] {
            if changed {
                warn!("the new {key} takes effect at the next start");
            }
        }
    }
}
