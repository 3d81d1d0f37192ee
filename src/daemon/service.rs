//! An engine, its source and its monitor, from their start to their end.

use std::future::pending;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Role;
use super::thermal;
use crate::config::Config;
use crate::device::Device;
use crate::device::profile::Goal;
use crate::device::sensors::{Sensors, TemperatureLimits};
use crate::engine::{CacheFolder, DeviceState, Engine, Occasion, TunerSettings};
use crate::failure::Failure;
use crate::monitor::{Monitor, Status};
use crate::net::Dialler;
use crate::pool::{Pool, ServerSettings};
use crate::source::Source;
use crate::source::failover::{Failover, FailoverSettings, Protocol};
use crate::source::nano::NanoServer;
use crate::source::settings::UpstreamSettings;
use crate::source::stratum::StratumSettings;

const DEMO_POLL: Duration = Duration::from_millis(20);
/// The demo's pool is in this process, so one that keeps failing will not get better.
const DEMO_RETRIES: u32 = 3;

pub(crate) struct Service {
    pub role: Role,
    pub monitor: Monitor,
    pub engine: Engine,
    source: Source,
    temperature: watch::Sender<Option<TemperatureLimits>>,
    /// It outlives the other tasks, to answer the last shares.
    _demo_pool: Option<Pool>,
    tasks: JoinSet<()>,
}

impl Service {
    /// Returns without waiting for a pool. Tests bring their own devices, sensors and network.
    pub(crate) async fn start(
        role: Role,
        config: &Config,
        devices: Vec<Arc<dyn Device>>,
        open_sensors: impl FnOnce() -> Sensors + Send + 'static,
        dialler: Dialler,
    ) -> Result<Self, Failure> {
        for device in &devices {
            info!("using {}: {}", device.info().id, device.info().name);
        }
        let (engine, reports) = Engine::start(devices, config.watchdog);
        engine.tune(tuner_settings(role, config));
        let (mut tasks, mut demo_pool) = (JoinSet::new(), None);
        let pools = |list, reports| {
            let catalog = config.catalog.clone();
            Source::Pools(Failover::start(dialler, list, catalog, engine.clone(), reports))
        };
        let source = match role {
            Role::Mine { .. } => {
                warn_of_missing_users(&config.failover);
                pools(config.failover.clone(), reports)
            }
            Role::Demo { .. } => {
                pools(start_demo_pool(config, &engine, &mut demo_pool).await?, reports)
            }
            Role::Nano => {
                let server = NanoServer::start(config.nano.clone(), engine.clone(), reports);
                Source::Nano(server.map_err(Failure::cannot_listen)?)
            }
        };
        let monitor = Monitor::new(engine.clone(), source.clone(), config.log.status_interval);
        let (temperature, limits) = watch::channel(config.temperature);
        tasks.spawn(monitor.clone().run());
        tasks.spawn(thermal::run(open_sensors, engine.clone(), monitor.clone(), limits));
        Ok(Self { role, monitor, engine, source, temperature, _demo_pool: demo_pool, tasks })
    }

    pub(crate) fn failover(&self) -> Option<&Failover> {
        if let Source::Pools(pools) = &self.source { Some(pools) } else { None }
    }

    /// Resolves when the service has done what it was asked to, or cannot go on.
    pub(crate) async fn ended(&self) -> Result<(), Failure> {
        tokio::select! {
            fault = self.engine.fatal_fault() => {
                Err(Failure::Device(format!("a device fault needs a restart: {fault}")))
            }
            outage = outage(&self.engine), if matches!(self.role, Role::Demo { .. }) => Err(outage),
            outcome = self.source_ended() => outcome,
        }
    }

    async fn source_ended(&self) -> Result<(), Failure> {
        let (pools, shares_limit) = match (&self.source, self.role) {
            (Source::Pools(pools), Role::Mine { shares_limit, .. }) => (pools, shares_limit),
            (Source::Pools(pools), Role::Demo { shares }) => (pools, Some(shares)),
            _ => return pending().await,
        };
        let shares = shares_limit.map_or(u64::MAX, NonZeroU64::get);
        tokio::select! {
            () = pools.accepted(shares) => {
                info!("stopping at the limit of {shares} accepted shares");
                Ok(())
            }
            reason = pools.gave_up() => Err(Failure::RetryLimit(reason)),
        }
    }

    pub(crate) fn reload(&self, config: &Config) {
        self.engine.reconfigure(config.watchdog);
        self.engine.tune(tuner_settings(self.role, config));
        self.temperature.send_replace(config.temperature);
        self.monitor.set_status_interval(config.log.status_interval);
        match (&self.source, self.role) {
            (Source::Pools(_), Role::Demo { .. }) => {}
            (Source::Pools(pools), _) => {
                pools.reload(config.failover.clone(), config.catalog.clone())
            }
            (Source::Nano(server), _) => server.reload(config.nano.clone()),
        }
    }

    /// Sends the hits in hand within a second and a half, then logs a summary.
    pub(crate) async fn stop(mut self) -> Status {
        self.tasks.abort_all();
        self.engine.stop().await;
        self.monitor.sample();
        match self.source {
            Source::Pools(pools) => pools.finish().await,
            Source::Nano(server) => server.finish().await,
        }
        let status = self.monitor.status();
        status.log_summary();
        status
    }
}

fn tuner_settings(role: Role, config: &Config) -> TunerSettings {
    let (goal, occasion) = match role {
        Role::Mine { .. } => (config.tune, Occasion::WhileMining),
        // As a rule it is over before a race would be.
        Role::Demo { .. } => (config.tune.or(Some(Goal::Off)), Occasion::WhileMining),
        Role::Nano => (config.tune, Occasion::WhileIdle),
    };
    TunerSettings { goal, cache_folder: CacheFolder::Usual, occasion }
}

fn warn_of_missing_users(list: &FailoverSettings) {
    let is_pool = |upstream: &&UpstreamSettings<_>| !upstream.endpoint.url.scheme.is_node();
    for pool in list.upstreams.iter().filter(is_pool).filter(|pool| pool.login.user.is_empty()) {
        warn!("{pool} has no user to credit the shares to; set one with -u");
    }
}

/// Returns a list of that one pool.
async fn start_demo_pool(
    config: &Config,
    engine: &Engine,
    started: &mut Option<Pool>,
) -> Result<FailoverSettings, Failure> {
    // The pool lowers its difficulty until a share comes, so it must not see a device compile.
    engine.warm_up(config.algorithm.clone());
    loop {
        sleep(DEMO_POLL).await;
        if engine.status().devices.iter().all(|device| device.state != DeviceState::Preparing) {
            break;
        }
    }
    let setup = ServerSettings::default().setup(&config.algorithm, &FailoverSettings::default());
    let setup = setup.map_err(|(_, problem)| Failure::Usage(problem))?;
    let loopback = "127.0.0.1:0".parse().expect("it is a URL");
    let server =
        started.insert(Pool::start(loopback, None, setup, None).await.map_err(Failure::usage)?);
    let mut pool = UpstreamSettings::new(server.url().clone(), config.algorithm.clone());
    pool.login.user = "demo".into();
    let upstreams =
        vec![pool.speaking(Protocol::Stratum(StratumSettings::fitting(&config.algorithm)))];
    Ok(FailoverSettings { upstreams, retry_limit: Some(DEMO_RETRIES), ..config.failover.clone() })
}

/// A daemon waits for its devices to come back, but a demo has someone waiting for it.
async fn outage(engine: &Engine) -> Failure {
    loop {
        if let Some(faults) = engine.status().outage() {
            return Failure::Device(format!("no device is working: {faults}"));
        }
        sleep(DEMO_POLL).await;
    }
}
