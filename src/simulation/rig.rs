//! The daemon with simulated devices and a mock network, and what must always hold of it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::ready;
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};
use tracing::Dispatch;
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt, registry};

use super::mock_pool::{MockPool, Verdict};
use crate::config::{Config, Flags};
use crate::daemon::{Role, Service};
use crate::device::Device;
use crate::device::sensors::Sensors;
use crate::device::simulated::Simulated;
use crate::engine::Engine;
use crate::monitor::events;
use crate::net::{ByteStream, Dialler, Endpoint};
use crate::source::failover::{Failover, FailoverSettings, Protocol};
use crate::source::status::{ShareCounts, UpstreamState};
use crate::source::stratum::PoolSettings;
use crate::work::Algorithm;

/// Ten shares a second at a mock pool's first difficulty, with every nonce really hashed.
pub(super) const SLOW: f64 = 1000.0;
/// A GPU's speed. Only the first nonces of each launch are hashed.
pub(super) const FAST: f64 = 12e9;

pub(super) fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

pub(crate) async fn pass(count: f64) {
    sleep(seconds(count)).await;
}

/// Returns the time that it took.
pub(crate) async fn until(what: &str, mut holds: impl FnMut() -> bool) -> Duration {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < seconds(120.0), "gave up waiting for {what}");
        pass(0.02).await;
    }
    began.elapsed()
}

pub(super) fn list(pools: impl IntoIterator<Item = PoolSettings>) -> FailoverSettings {
    let upstream = |pool: PoolSettings| pool.speaking(Protocol::Stratum(pool.protocol.clone()));
    FailoverSettings { upstreams: pools.into_iter().map(upstream).collect(), ..Default::default() }
}

pub(super) fn config(text: &str) -> Config {
    Config::parse(text, Path::new(""), &Flags::default()).unwrap()
}

pub(super) fn network(pools: &[&MockPool]) -> Dialler {
    let pools: Vec<MockPool> = pools.iter().copied().cloned().collect();
    Arc::new(move |endpoint: Endpoint| {
        let pool = pools.iter().find(|pool| pool.host == endpoint.url.host);
        let stream = pool.expect("a host of the mock network").connect(endpoint);
        ready(stream.map(|stream| Box::new(stream) as ByteStream)).boxed()
    })
}

/// The same proof of work, under another name.
pub(super) fn renamed(algorithm: &Algorithm) -> Arc<Algorithm> {
    Arc::new(Algorithm::new("renamed", &algorithm.into()).unwrap())
}

/// Collects what this thread logs, and keeps the events for a monitor that starts after it.
pub(crate) struct Log {
    file: NamedTempFile,
    _guard: DefaultGuard,
}

impl Log {
    pub(crate) fn capture() -> Self {
        // With one subscriber in all, tracing lets another test's thread turn its lines off.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let file = NamedTempFile::new().unwrap();
        let lines = fmt::layer().with_ansi(false).with_writer(file.reopen().unwrap());
        let subscriber =
            registry().with(lines.with_filter(LevelFilter::INFO)).with(events::layer());
        Self { file, _guard: tracing::subscriber::set_default(subscriber) }
    }

    pub(crate) fn text(&self) -> String {
        std::fs::read_to_string(&self.file).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_has(&self, words: &str) {
        let text = self.text();
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
}

pub(super) struct Rig {
    pub engine: Engine,
    pub failover: Failover,
    pub devices: Vec<Arc<Simulated>>,
    pools: Vec<MockPool>,
    pub service: Service,
    config: Config,
}

impl Rig {
    /// One slow device, on these pools with the default settings.
    pub(super) fn start(pools: &[&MockPool]) -> Self {
        Self::with(pools, list(pools.iter().map(|pool| pool.settings())), &[SLOW])
    }

    /// One device on one pool, after `edit` has changed the default settings.
    pub(super) fn tuned(pool: &MockPool, speed: f64, edit: impl FnOnce(&mut PoolSettings)) -> Self {
        Self::with(&[pool], list([pool.settings_with(edit)]), &[speed])
    }

    /// A device for each speed. Nothing but `pools` can be reached.
    pub(super) fn with(pools: &[&MockPool], settings: FailoverSettings, speeds: &[f64]) -> Self {
        Self::over(network(pools), pools, settings, speeds)
    }

    /// The same, with any config and with sensors.
    pub(super) fn equipped(
        pools: &[&MockPool],
        config: Config,
        speeds: &[f64],
        sensors: Sensors,
    ) -> Self {
        Self::assemble(network(pools), pools, config, speeds, sensors)
    }

    pub(super) fn over(
        dialler: Dialler,
        pools: &[&MockPool],
        failover: FailoverSettings,
        speeds: &[f64],
    ) -> Self {
        let mut config = config("");
        config.failover = failover;
        Self::assemble(dialler, pools, config, speeds, Sensors::default())
    }

    fn assemble(
        dialler: Dialler,
        pools: &[&MockPool],
        config: Config,
        speeds: &[f64],
        sensors: Sensors,
    ) -> Self {
        let devices: Vec<Arc<Simulated>> = speeds
            .iter()
            .enumerate()
            .map(|(number, &speed)| Simulated::new(number, speed))
            .collect();
        let erased = devices.iter().map(|device| device.clone() as Arc<dyn Device>).collect();
        let role = Role::Mine { shares_limit: None, time_limit: None };
        let started = Service::start(role, &config, erased, || sensors, dialler);
        let service = started.now_or_never().expect("it waits for no pool").unwrap();
        let (engine, failover) = (service.engine.clone(), service.failover().unwrap().clone());
        let pools = pools.iter().copied().cloned().collect();
        Self { engine, failover, devices, pools, service, config }
    }

    /// As on SIGHUP, after `edit` has changed the config.
    pub(super) fn reconfigure(&mut self, edit: impl FnOnce(&mut Config)) {
        edit(&mut self.config);
        self.service.reload(&self.config);
    }

    pub(super) fn reload(&mut self, settings: FailoverSettings) {
        self.reconfigure(|config| config.failover = settings);
    }

    pub(super) fn states(&self) -> Vec<UpstreamState> {
        self.failover.status().iter().map(|status| status.state).collect()
    }

    /// What `/healthz` says, or nothing while it is healthy.
    pub(super) fn problem(&self) -> String {
        self.service.monitor.status().problem.unwrap_or_default()
    }

    /// What `/api/status` gives.
    pub(super) fn status_page(&self) -> serde_json::Value {
        self.service.monitor.status_page()
    }

    pub(super) fn hashes(&self) -> u64 {
        self.engine.status().hashes()
    }

    /// Waits for the first entry to fail, and says why it did.
    pub(super) async fn error(&self) -> String {
        let error = || self.failover.status().remove(0).last_error;
        until("an error", || error().is_some()).await;
        error().unwrap()
    }

    /// Waits for this many more shares to be accepted.
    pub(super) async fn mine(&self, shares: u64) -> Duration {
        let goal = self.failover.totals().accepted + shares;
        until("accepted shares", || self.failover.totals().accepted >= goal).await
    }

    /// Shuts down, and checks what has to hold whatever happened before.
    pub(super) async fn finish(self) -> ShareCounts {
        self.service.stop().await;
        let totals = self.failover.totals();
        let hits: u64 = self.engine.status().devices.iter().map(|device| device.hits).sum();
        let ShareCounts { accepted, rejected, stale, unanswered, dropped, .. } = totals;
        assert_eq!(accepted + rejected + stale + unanswered + dropped, hits, "{totals:?}");
        let mut by_devices = [0; 3];
        for (&number, own) in &totals.by_device {
            let own = [own.accepted, own.rejected, own.stale];
            assert!(own.iter().sum::<u64>() <= self.engine.status().devices[number].hits);
            by_devices = std::array::from_fn(|outcome| by_devices[outcome] + own[outcome]);
        }
        assert_eq!(by_devices, [accepted, rejected, stale]);
        let judged = |verdict| self.pools.iter().map(|pool| pool.count(verdict)).sum::<u64>();
        assert_eq!(
            (judged(Verdict::Invalid), judged(Verdict::Duplicate)),
            (0, 0),
            "invalid, repeated"
        );
        let credited = judged(Verdict::Accepted);
        assert!(
            (accepted..=accepted + rejected + unanswered).contains(&credited),
            "{credited}, {totals:?}"
        );
        assert_no_nonce_was_searched_twice(&self.devices);
        totals
    }

    /// The headers that have been searched.
    pub(super) fn searched(&self) -> BTreeSet<Arc<[u8]>> {
        self.devices
            .iter()
            .flat_map(|device| device.records())
            .map(|record| record.header)
            .collect()
    }
}

fn assert_no_nonce_was_searched_twice(devices: &[Arc<Simulated>]) {
    let records = devices.iter().flat_map(|device| device.records());
    let mut runs: Vec<_> = records.map(|run| (run.header, run.first_index, run.count)).collect();
    runs.sort_unstable();
    for [(header, first, count), (next_header, next, _)] in runs.array_windows() {
        let overlap = header == next_header && next - first < u64::from(*count);
        assert!(!overlap, "index {next} of {} was searched twice", hex::encode(header));
    }
}
