//! The dashboard in Chromium, fed by the daemon with simulated cards and mock pools.
#![cfg(unix)]

#[path = "../../../tests/it/support/browser.rs"]
mod browser;
mod page;

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hashloom_kernels::Tuning;
use serde_json::json;
use tokio::time::{Instant, advance};

use self::browser::{DESKTOP, PHONE};
use self::page::Page;
use super::mock_pool::{MockPool, one_in};
use super::rig::{Log, Rig, SLOW, config, list, network, pass, seconds, until};
use crate::daemon::{Role, Service};
use crate::device::profile::Profile;
use crate::device::sensors::{Reading, Sensors};
use crate::device::simulated::{Behaviour, Chip, Simulated};
use crate::engine::{CacheFolder, Occasion, TunerSettings};

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text:?}"));
}

/// The seconds since midnight of the first clock time in `text`.
fn time_in(text: &str) -> i64 {
    let clock = text.split(' ').find(|word| word.len() == 8 && word.split(':').count() == 3);
    clock.unwrap().split(':').fold(0, |total, part| 60 * total + part.parse::<i64>().unwrap())
}

fn seconds_between(earlier: &str, later: &str) -> i64 {
    (time_in(later) - time_in(earlier)).rem_euclid(86_400)
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium, and axe-core from tests/interop"]
async fn a_long_outage_keeps_its_start_and_its_end_moves_no_row_under_a_reader() {
    let (_log, pool) = (Log::capture(), MockPool::new("pool", "sha256d"));
    let rig = Rig::start(&[&pool]);
    pass(60.0).await;
    pool.kill();
    pass(1200.0).await;

    let mut page = Page::open(&rig.service.monitor);
    assert_has(&page.texts("#problem")[0], &["No pool has work", "connection refused"]);
    assert_has(&page.texts("title")[0], &[" · unhealthy · 0 H/s"]);
    assert_has(&page.texts(".pool")[0], &["Down since ", " UTC (20 min)", "down"]);
    let rows = page.texts("#events li");
    assert_has(&rows[0], &[" UTC warning ", "connection refused", " times since "]);
    let (last, first) = rows[0].split_once(" times since ").unwrap();
    assert!((1160..=1200).contains(&seconds_between(first, last)), "{rows:?}");
    assert!(rows.len() < 10 && rows.iter().any(|row| row.contains("info mining")), "{rows:?}");
    page.browser.inspect("outage");

    // The banner above the list goes away too.
    page.browser.resize(PHONE);
    page.tap("#events li", 0.5);
    let top = "node.getBoundingClientRect().top";
    let before = page.ask("#events li", top).as_f64().unwrap();
    pool.state().is_listening = true;
    rig.mine(10).await;
    page.catch_up();
    assert_eq!(page.texts("#health"), ["healthy"]);
    assert!((page.ask("#events li", top).as_f64().unwrap() - before).abs() < 1.0);
    assert_eq!(page.texts("#events li"), rows);
    assert_eq!(page.texts(".pool .note"), [""; 0]);
    page.tap("#new-events", 0.5);
    page.wait_for("#events li:nth-child(2)", "is up");

    page.server = None;
    assert_has(&page.wait_for("#problem", "No answer from the daemon since "), &[" UTC. "]);
    assert_has(&page.texts("title")[0], &[" · unreachable"]);
    page.browser.inspect("unreachable");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium, and axe-core from tests/interop"]
async fn a_rejecting_pool_turns_the_top_red_with_the_likely_cause() {
    let (_log, pool) = (Log::capture(), MockPool::new("pool", "sha256d"));
    pool.refuse_shares("low difficulty share of 8.29e-10");
    let rig = Rig::start(&[&pool]);
    pass(60.0).await;

    let mut page = Page::open(&rig.service.monitor);
    assert_eq!(page.texts("#health"), ["unhealthy"]);
    assert_has(&page.texts("#problem")[0], &["earns nothing", "wrong algorithm", "-a sha256d"]);
    assert_has(&page.texts(".pool")[0], &["unpaid"]);
    let rejected = rig.failover.totals().rejected;
    assert_has(&page.texts(".device")[0], &[&format!(" 0 {rejected} 0")]);
    page.browser.inspect("rejecting");
    assert_eq!(page.texts("#problem, .pool").concat().matches("likely cause").count(), 1);
    page.browser.resize(PHONE);
    assert_has(
        &page.texts("#tiles .panel")[1],
        &["Accepted shares 0 ", &format!("{rejected} rejected")],
    );
    let is_in_sight =
        "node.offsetHeight > 0 && scrollY + node.getBoundingClientRect().bottom < innerHeight";
    assert_eq!(page.ask(".narrow-only", is_in_sight), true);

    // With nobody reading, new events come in by themselves.
    page.browser.resize((DESKTOP.0, 2000));
    pool.behave();
    rig.mine(350).await;
    page.catch_up();
    assert_has(&page.texts("#events li")[0], &["accepts shares again"]);
    assert_eq!(page.texts("#health, .pool .badge, .pool .note"), ["healthy", "mining"]);

    let rows = page.texts("#events li");
    page.point_at("#events", 0.5);
    pool.kill();
    pass(0.1).await;
    page.catch_up();
    assert_eq!(page.texts("#events li"), rows);
    assert_eq!(page.texts("#new-events"), ["Show 1 new"]);
    page.point_at("h1", 0.5);
    page.wait_for("#events li", "is down");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium, and axe-core from tests/interop"]
async fn a_paused_rig_says_so_with_no_banner() {
    let pool = MockPool::new("pool", "sha256d");
    let rig = Rig::start(&[&pool]);
    pass(30.0).await;
    let mut page = Page::open(&rig.service.monitor);
    assert_has(&page.texts("#outcomes")[0], &["expected blocks a day 0.02"]);
    rig.engine.set_all_paused(true);
    pass(15.0).await;
    page.catch_up();
    assert_eq!(page.texts("#health, #problem, .device .note"), ["paused", ""]);
    page.browser.inspect("paused");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium, and axe-core from tests/interop"]
async fn the_chart_is_read_by_pointer_touch_and_keyboard_and_a_freeze_is_a_gap() {
    let (_log, pool) = (Log::capture(), MockPool::new("pool", "sha256d"));
    let rig = Rig::start(&[&pool]);
    pass(40.0).await;
    advance(seconds(60.0)).await;
    pass(40.0).await;

    let mut page = Page::open(&rig.service.monitor);
    let heights = "[...node.querySelectorAll('.measured')]\
        .map((line) => [...line.points].slice(2).map((point) => point.y))";
    let lines: Vec<Vec<f64>> = serde_json::from_value(page.ask("#chart", heights)).unwrap();
    assert_eq!(lines.len(), 2);
    // A fall to nothing would be over 100 pixels.
    assert!(lines.concat().iter().all(|y| (y - lines[0][0]).abs() < 25.0), "{lines:?}");
    let ticks = page.texts("#chart .tick");
    assert!(ticks.len() > 4 && ticks.iter().all(|tick| time_in(tick) % 5 == 0), "{ticks:?}");
    page.browser.inspect("frozen");

    let reading = |page: &mut Page| page.texts("#reading").remove(0);
    let latest = reading(&mut page);
    assert_has(&latest, &[" UTC: measured ", "H/s, implied "]);
    page.point_at("#chart-control", 0.2);
    assert!((100..130).contains(&seconds_between(&reading(&mut page), &latest)));
    page.point_at("#chart-control", 0.55);
    assert_has(&reading(&mut page), &["Frozen for 1 min from "]);
    page.point_at("h1", 0.5);
    assert_eq!(reading(&mut page), latest);

    page.press("Tab");
    for (key, ago) in [("PageDown", 10..=11), ("ArrowLeft", 11..=13), ("Home", 137..=140)] {
        page.press(key);
        let text = reading(&mut page);
        assert!(ago.contains(&seconds_between(&text, &latest)), "{key}: {text}, {latest}");
        assert_eq!(page.ask(":focus", "node.ariaValueText == reading.textContent"), true);
    }
    page.press("Escape");
    assert_eq!(reading(&mut page), latest);

    page.browser.resize(PHONE);
    page.tap("#chart-control", 0.3);
    let touched = reading(&mut page);
    assert!((100..140).contains(&seconds_between(&touched, &latest)), "{touched}");
    pass(5.0).await;
    page.catch_up();
    assert_eq!(reading(&mut page), touched);

    page.browser.call("Emulation.setTimezoneOverride", json!({ "timezoneId": "Asia/Kolkata" }));
    let elsewhere = page.wait_for("#reading", " GMT+5:30: ");
    assert_eq!(seconds_between(&touched, &elsewhere), 19_800);
}

/// Any kernel with free registers is a tenth faster than the default.
struct Untuned;

impl Chip for Untuned {
    fn default_profile(&self) -> Profile {
        let tuning =
            Tuning { balance: 0, block_threads: 256, nonces_per_thread: 8, free_registers: false };
        Profile { tuning, launch_ms: 20 }
    }

    fn run(&self, profile: Profile, _: Instant) -> f64 {
        if profile.tuning.free_registers { 1.1 } else { 1.0 }
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium"]
async fn a_cards_row_follows_its_tuning() {
    let (pool, mut config) = (MockPool::new("pool", "sha256d"), config(""));
    config.failover = list([pool.settings()]);
    let role = Role::Mine { shares_limit: None, time_limit: None };
    let devices = vec![Simulated::tunable(10.0 * SLOW, Arc::new(Untuned)) as _];
    let service = Service::start(role, &config, devices, Sensors::default, network(&[&pool]));
    let service = service.await.unwrap();
    // In place of the settings that name the real cache.
    let (cache_folder, occasion) = (CacheFolder::Other(None), Occasion::WhileMining);
    service.engine.tune(TunerSettings { goal: None, cache_folder, occasion });
    let state = || json!(service.engine.status().devices[0].tuning)["state"].take();

    pass(2.0).await;
    until("a race", || state() == "racing").await;
    let mut page = Page::open(&service.monitor);
    assert_has(&page.texts(".device")[0], &["· tuning…"]);
    until("its end", || state() == "tuned").await;
    page.catch_up();
    assert_has(&page.texts(".device")[0], &["· tuned +10 %"]);
    let metrics = page.browser.evaluate("fetch('metrics').then((reply) => reply.text())");
    assert_has(
        metrics.as_str().unwrap(),
        &["\nhashloom_device_tuning_gain_ratio{device=\"cuda:0\"} 0."],
    );
}

/// Readings for eight cards. The third overheats once the flag is set.
fn eight_sensors(is_hot: &Arc<AtomicBool>) -> Sensors {
    let mut sensors = Sensors::default();
    for number in 0..8 {
        let is_hot = is_hot.clone();
        sensors.add([format!("{:02}:00.0", number + 1).as_str()], move || {
            let is_hot = number == 2 && is_hot.load(Ordering::Relaxed);
            Some(Reading {
                temperature_celsius: Some(if is_hot { 88 } else { 58 + number * 5 % 13 }),
                power_watts: Some(f64::from(180 + number * 7 % 20)),
                fan_percent: Some(if is_hot { 100 } else { 52 + number * 5 % 13 }),
                core_clock_mhz: Some(1800 + 15 * (number % 3)),
                ..Reading::default()
            })
        });
    }
    sensors
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium, and axe-core from tests/interop"]
async fn eight_cards_on_a_backup_with_one_hot_one_set_aside_and_one_failed() {
    let (_log, is_hot) = (Log::capture(), Arc::default());
    let pools = ["first", "backup"].map(|name| MockPool::new(name, "sha256d"));
    let mut config = config("temperature = { pause_at = 85, resume_at = 72 }");
    config.failover = list(pools.iter().map(|pool| {
        pool.state().difficulty = one_in(500);
        pool.settings_with(|settings| settings.login.user = "wallet.shed".into())
    }));
    let rig = Rig::equipped(&pools.each_ref(), config, &[SLOW; 8], eight_sensors(&is_hot));
    for _ in 0..4 {
        pass(10.0).await;
        pools[0].new_job(true);
    }
    pass(1.0).await;
    let mut page = Page::open(&rig.service.monitor);
    assert_eq!(page.texts("#work"), ["Mining sha256d on stratum+tcp://first.test:3333"]);
    assert_has(&page.texts("title")[0], &["shed · healthy · "]);
    page.browser.inspect("healthy");

    pools[0].kill();
    is_hot.store(true, Ordering::Relaxed);
    rig.devices[4].behave(Behaviour::Lying);
    rig.devices[6].behave(Behaviour::Dead);
    pass(12.0).await;
    page.catch_up();
    assert_has(&page.texts("#problem")[0], &["cuda:6 failed"]);
    assert_has(&page.texts("#work")[0], &["backup.test:3333 backup The first pool has been down"]);
    let rows = page.texts(".device");
    assert_has(&rows[2], &["Too hot", "paused 0 H/s 88 °C"]);
    assert_has(&rows[4], &["1 fault: ", "fails the host's check", "set aside 0 H/s"]);
    assert_has(&rows[6], &["illegal address", "failed 0 H/s"]);
    for (row, device) in rows.iter().zip(rig.service.monitor.status().devices) {
        let shares = device.shares;
        let counts = format!("H/J {} {} {}", shares.accepted, shares.rejected, shares.stale);
        assert!(row.ends_with(&counts) && shares.accepted > 0, "{row}");
    }
    page.browser.inspect("eight-cards");
    page.browser.resize(PHONE);
    assert_eq!(page.ask("#work", "scrollY + node.getBoundingClientRect().bottom < 300"), true);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium, and axe-core from tests/interop"]
async fn the_nano_page_shows_request_time_and_waiting_and_failed_requests() {
    let (_log, config) = (Log::capture(), config("nano = { listen = 0, request_timeout = 10 }"));
    let (devices, nowhere) = (vec![Simulated::new(0, SLOW) as _], Arc::new(|_| unreachable!()));
    let service = Service::start(Role::Nano, &config, devices, Sensors::default, nowhere);
    let service = service.await.unwrap();
    let monitor = &service.monitor;
    let (nano, mut clients) = (|| monitor.status().nano.unwrap(), Vec::new());
    let mut ask = |difficulty: &str| {
        let hash = format!("{:064x}", clients.len() + 1);
        let body = json!({ "action": "work_generate", "hash": hash, "difficulty": difficulty });
        let (mut client, body) = (TcpStream::connect(nano().listen[0]).unwrap(), body.to_string());
        let request = format!("POST / HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        client.write_all(request.as_bytes()).unwrap();
        clients.push(client);
    };
    for count in 1..=20 {
        ask("ff00000000000000");
        until("work", || nano().requests.generated == count).await;
        pass(1.0).await;
    }
    ["ffffffffffffff00", "fffffff800000000", "fffffff800000000"].into_iter().for_each(&mut ask);
    until("failures", || (nano().requests.refused, nano().requests.timed_out) == (1, 2)).await;
    ask("fffffff800000000");
    until("a waiting request", || nano().waiting == 1).await;

    let mut page = Page::open(monitor);
    let tiles = page.texts("#tiles .panel");
    assert_has(&tiles[0], &["lifetime mean"]);
    assert_has(&tiles[1], &["Request time", "s median; p99 "]);
    assert_has(&tiles[2], &["Waiting requests 1 "]);
    assert_eq!(tiles[3], "Failed requests 3 2 timed out, 1 refused");
    let whole = page.texts("body").remove(0);
    for word in ["Job switch", "Hits", "Accepted", "Pool", "shares"] {
        assert!(!whole.contains(word), "{word} in {whole}");
    }
    page.browser.inspect("nano");
}
