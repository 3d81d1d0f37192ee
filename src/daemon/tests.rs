//! The service with simulated devices, sensors and pool, mostly on a virtual clock.

use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::ready;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::{Instant, sleep, timeout};

use super::Role;
use super::service::Service;
use crate::config::{Config, Flags, PoolFlags};
use crate::device::Device;
use crate::device::sensors::{Reading, Sensors};
use crate::device::simulated::{Behaviour, Simulated};
use crate::engine::DeviceState::{self, Failed, Paused, Searching, SetAside};
use crate::monitor::{Status, api};
use crate::net::{ByteStream, Dialler, NetError};

const MINE: Role = Role::Mine { shares_limit: None, time_limit: None };
const TIMEOUT: Duration = Duration::from_secs(120);
const SPEED: f64 = 1000.0;

/// Agrees to everything, and gives one job whose target half a percent of the nonces meet.
async fn serve_pool(stream: DuplexStream) -> std::io::Result<()> {
    let job = json!({ "id": null, "method": "mining.template", "params": [{
        "job_id": "1", "header": "00".repeat(80), "target": format!("{:0<64}", "0148"),
        "nonce_first": "0", "nonce_last": "ffffffff", "clean": true,
    }]});
    let mut lines = BufReader::new(stream).lines();
    while let Some(line) = lines.next_line().await? {
        let request: Value = serde_json::from_str(&line)?;
        let mut answer = format!("{}\n", json!({ "id": request["id"], "result": true }));
        if request["method"] == "mining.authorize" {
            answer += &format!("{job}\n");
        }
        lines.get_mut().write_all(answer.as_bytes()).await?;
    }
    Ok(())
}

fn config(tables: &str) -> Config {
    let text = format!(
        "algorithm = 'sha256d'\nnano.listen = 0\n{tables}\n\
         [[pool]]\nurl = 'pool.test:3333'\nuser = 'rig'\ndialect = 'template'"
    );
    let flags = Flags { pools: Some(PoolFlags::default()), ..Flags::default() };
    Config::parse(&text, Path::new("test.toml"), &flags).unwrap()
}

struct Rig {
    service: Service,
    cards: [Arc<Simulated>; 2],
    pool_is_up: Arc<AtomicBool>,
}

impl Rig {
    async fn start(role: Role, tables: &str, sensors: Sensors) -> Self {
        Self::with_cards(Behaviour::Healthy, role, tables, sensors).await
    }

    async fn with_cards(behaviour: Behaviour, role: Role, tables: &str, sensors: Sensors) -> Self {
        let cards = [0, 1].map(|number| Simulated::new(number, SPEED));
        cards.iter().for_each(|card| card.behave(behaviour));
        let pool_is_up = Arc::new(AtomicBool::new(true));
        let is_up = pool_is_up.clone();
        let dialler: Dialler =
            Arc::new(move |_| {
                let (ours, theirs) = tokio::io::duplex(1 << 16);
                tokio::spawn(serve_pool(theirs));
                let stream = is_up.load(Ordering::Relaxed).then(|| Box::new(ours) as ByteStream);
                ready(stream.ok_or_else(|| {
                    NetError::Unreachable(std::io::ErrorKind::ConnectionRefused.into())
                }))
                .boxed()
            });
        let devices = cards.iter().map(|card| card.clone() as Arc<dyn Device>).collect();
        let service = Service::start(role, &config(tables), devices, || sensors, dialler).await;
        Self { service: service.unwrap(), cards, pool_is_up }
    }

    async fn mining(tables: &str, sensors: Sensors) -> Self {
        let rig = Self::start(MINE, tables, sensors).await;
        rig.until_states([Searching; 2]).await;
        rig
    }

    async fn until(&self, holds: impl Fn(&Status) -> bool) -> Status {
        let began = Instant::now();
        loop {
            let status = self.service.monitor.status();
            if holds(&status) {
                return status;
            }
            assert!(began.elapsed() < TIMEOUT, "stuck at {}", status.line());
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn until_states(&self, states: [DeviceState; 2]) -> Status {
        self.until(|status| status.devices.iter().map(|card| card.status.state).eq(states)).await
    }

    async fn get(&self, path: &str) -> (u16, String) {
        let request = hyper::Request::get(path).body(Default::default()).unwrap();
        let (head, body) = api::answer(&self.service.monitor, &request).into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        (head.status.as_u16(), String::from_utf8(body.to_vec()).unwrap())
    }

    async fn assert_page(&self, path: &str, status: u16, words: &str) {
        let page = self.get(path).await;
        assert!(page.0 == status && page.1.contains(words), "{page:?}");
    }

    /// None if the service is still running after that long.
    async fn exit_within(&self, seconds: u64) -> Option<ExitCode> {
        let outcome = timeout(Duration::from_secs(seconds), self.service.ended()).await.ok()?;
        Some(outcome.map_or_else(|failure| failure.exit_code(), |()| ExitCode::SUCCESS))
    }
}

/// Sensors for the two cards, listed the other way round. Zero degrees is a lost sensor.
fn thermometers() -> (Sensors, [Arc<AtomicU32>; 2]) {
    let celsius = [60, 50].map(|degrees| Arc::new(AtomicU32::new(degrees)));
    let mut sensors = Sensors::default();
    for (address, celsius) in [("00000000:02:00.0", &celsius[1]), ("00000000:01:00.0", &celsius[0])]
    {
        let celsius = celsius.clone();
        sensors.add([address], move || {
            let degrees = Some(celsius.load(Ordering::Relaxed)).filter(|&degrees| degrees > 0)?;
            Some(Reading { temperature_celsius: Some(degrees), ..Reading::default() })
        });
    }
    (sensors, celsius)
}

#[tokio::test(start_paused = true)]
async fn health_needs_a_pool_and_the_mean_rate_leaves_out_the_wait_for_one() {
    let rig = Rig::start(MINE, "", Sensors::default()).await;
    rig.pool_is_up.store(false, Ordering::Relaxed);
    sleep(Duration::from_secs(30)).await;
    rig.assert_page("/metrics", 200, "hashloom_pool_down_since_timestamp_seconds{pool=\"0\"").await;
    rig.assert_page("/healthz", 503, "pool.test:3333: cannot connect: connection refused").await;

    rig.pool_is_up.store(true, Ordering::Relaxed);
    rig.until(|status| status.shares.accepted >= 300).await;
    rig.assert_page("/healthz", 200, "ok").await;
    let status = rig.service.stop().await;
    let (mean, implied) = (status.mean_hashes_per_second, status.implied_hashes_per_second);
    assert!((mean / (2.0 * SPEED) - 1.0).abs() < 0.02, "{mean}");
    assert!((implied / mean - 1.0).abs() < 0.2, "{implied}");
    let hits: u64 = status.devices.iter().map(|card| card.status.hits).sum();
    assert_eq!(status.shares.accepted, hits);
    assert!(status.devices.iter().all(|card| card.shares.accepted == card.status.hits));
}

#[tokio::test(start_paused = true)]
async fn a_hung_card_reads_zero_fails_health_and_does_not_delay_the_stop() {
    let rig = Rig::mining("", Sensors::default()).await;
    rig.cards[0].behave(Behaviour::Hung);
    rig.until_states([SetAside, Searching]).await;
    rig.assert_page("/metrics", 200, "device_state{device=\"cuda:0\",state=\"set-aside\"} 1").await;

    let status = rig.until_states([Failed, Searching]).await;
    assert_eq!(status.devices[0].status.hashes_per_second, 0.0);
    assert!(status.devices[1].status.hashes_per_second > 0.9 * SPEED);
    rig.assert_page("/healthz", 503, "cuda:0 failed (hung").await;
    assert_eq!(rig.exit_within(5).await, None);

    rig.cards[1].behave(Behaviour::Hung);
    sleep(Duration::from_secs(1)).await;
    let began = Instant::now();
    rig.service.stop().await;
    assert!(began.elapsed() < Duration::from_millis(1600));
}

#[tokio::test(start_paused = true)]
async fn a_fatal_fault_is_status_4_with_the_last_card_or_at_once_if_configured() {
    let rig = Rig::mining("", Sensors::default()).await;
    rig.cards[0].behave(Behaviour::Dead);
    assert_eq!(rig.exit_within(5).await, None);
    rig.cards[1].behave(Behaviour::Hung);
    assert_eq!(rig.exit_within(120).await, Some(4.into()));

    let rig = Rig::mining("watchdog.exit_on_fatal_fault = true", Sensors::default()).await;
    rig.cards[0].behave(Behaviour::Dead);
    assert_eq!(rig.exit_within(1).await, Some(4.into()));
}

#[tokio::test(start_paused = true)]
async fn the_daemon_waits_out_an_outage_but_the_demo_ends() {
    let demo = Role::Demo { shares: std::num::NonZeroU64::MAX };
    for behaviour in [Behaviour::Erring, Behaviour::Silent, Behaviour::Hung] {
        let rig = Rig::with_cards(behaviour, MINE, "", Sensors::default()).await;
        rig.until_states([SetAside; 2]).await;
        rig.assert_page("/healthz", 503, "cuda:1 set-aside").await;
        assert_eq!(rig.exit_within(5).await, None);

        let rig = Rig::with_cards(behaviour, demo, "", Sensors::default()).await;
        assert_eq!(rig.exit_within(1).await, Some(4.into()), "{behaviour:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hot_card_pauses_and_resumes_with_no_fault_while_a_slow_one_is_flagged() {
    let (sensors, celsius) = thermometers();
    let rig = Rig::mining("temperature = { pause_at = 80, resume_at = 70 }", sensors).await;
    sleep(Duration::from_secs(10)).await;
    rig.assert_page("/metrics", 200, "temperature_celsius{device=\"cuda:0\"} 60").await;
    rig.assert_page("/metrics", 200, "temperature_celsius{device=\"cuda:1\"} 50").await;

    celsius[0].store(80, Ordering::Relaxed);
    rig.until_states([Paused, Searching]).await;
    rig.assert_page("/healthz", 200, "ok").await;
    rig.cards[1].behave(Behaviour::Slow(30));
    rig.until_states([Paused, SetAside]).await;
    rig.assert_page("/healthz", 503, "cuda:0 paused; cuda:1 set-aside (slowed").await;
    rig.cards[1].behave(Behaviour::Healthy);

    // Neither a little cooling nor a lost sensor is enough.
    for degrees in [71, 0] {
        celsius[0].store(degrees, Ordering::Relaxed);
        sleep(Duration::from_secs(20)).await;
        assert_eq!(rig.service.monitor.status().devices[0].status.state, Paused);
    }
    celsius[0].store(70, Ordering::Relaxed);
    rig.until_states([Searching; 2]).await;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(rig.service.monitor.status().devices[0].status.faults, 0);
}

#[tokio::test(start_paused = true)]
async fn a_reload_changes_the_limits() {
    let rig = Rig::mining("", thermometers().0).await;
    rig.service.reload(&config("temperature.pause_at = 55"));
    rig.until_states([Paused, Searching]).await;
    rig.service.reload(&config("watchdog.exit_on_fatal_fault = true"));
    rig.until_states([Searching; 2]).await;
    rig.cards[0].behave(Behaviour::Dead);
    assert_eq!(rig.exit_within(1).await, Some(4.into()));
}

#[tokio::test(start_paused = true)]
async fn an_idle_nano_server_is_healthy_until_no_card_can_work() {
    let (sensors, celsius) = thermometers();
    let rig = Rig::start(Role::Nano, "temperature.pause_at = 55", sensors).await;
    rig.until_states([Paused, DeviceState::Idle]).await;
    rig.assert_page("/healthz", 200, "ok").await;
    rig.assert_page("/metrics", 200, "nano_requests_total{outcome=\"generated\"} 0").await;
    celsius[1].store(90, Ordering::Relaxed);
    rig.until_states([Paused; 2]).await;
    rig.assert_page("/healthz", 503, "no device is working").await;
}

#[tokio::test(start_paused = true)]
async fn efficiency_is_of_the_cards_that_report_their_power() {
    let mut sensors = Sensors::default();
    sensors.add(["02:00.0"], || Some(Reading { power_watts: Some(100.0), ..Reading::default() }));
    let rig = Rig::mining("", sensors).await;
    sleep(Duration::from_secs(12)).await;
    let status = rig.service.monitor.status();
    let expected = status.devices[1].status.hashes_per_second / 100.0;
    let of_cards: Vec<_> = status.devices.iter().map(|card| card.hashes_per_joule).collect();
    assert_eq!((status.hashes_per_joule, of_cards), (Some(expected), vec![None, Some(expected)]));
    assert!(status.line().contains(&format!(" | {expected:.0} H/J | ")), "{}", status.line());
    for series in
        ["power_watts 100", "hashes_per_joule ", "device_hashes_per_joule{device=\"cuda:1"]
    {
        rig.assert_page("/metrics", 200, &format!("\nhashloom_{series}")).await;
    }
}

/// On the real clock, since the virtual one stands still while a blocking call runs.
#[tokio::test]
async fn a_sensor_that_blocks_stalls_neither_mining_nor_the_other_cards() {
    let (_release, blocked) = mpsc::channel::<()>();
    let blocked = std::sync::Mutex::new(blocked);
    let mut sensors = Sensors::default();
    sensors.add(["01:00.0"], move || blocked.lock().ok()?.recv().ok().and(None));
    sensors.add(["02:00.0"], || Some(Reading { power_watts: Some(1.0), ..Reading::default() }));
    let rig = Rig::mining("watchdog.slow_fraction = 0", sensors).await;
    let status = rig.until(|status| status.devices[1].sensors.power_watts.is_some()).await;
    rig.until(|later| later.devices[0].status.hashes > status.devices[0].status.hashes).await;
    assert!(timeout(TIMEOUT, rig.service.stop()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_alert_rules_use_only_metrics_that_exist() {
    let metrics = Rig::mining("", Sensors::default()).await.get("/metrics").await.1;
    let rules = include_str!("../../deploy/alerts.yml");
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let names: Vec<&str> = words.filter(|word| word.starts_with("hashloom_")).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }
}
