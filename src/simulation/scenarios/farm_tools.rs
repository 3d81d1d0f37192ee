//! What a farm's tools read, and the pause that its scripts ask for.

use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::device::sensors::{Reading, Sensors};
use crate::engine::DeviceState;
use crate::monitor::api;
use crate::net::http::{BareCommand, Request};
use crate::simulation::mock_pool::{MockPool, one_in};
use crate::simulation::rig::{Log, Rig, SLOW, config, list, pass};
use crate::source::status::UpstreamState::Mining;

async fn body(rig: &Rig, request: Request) -> String {
    let body = api::answer(&rig.service.monitor, &request).into_body().collect().await;
    String::from_utf8(body.unwrap().to_bytes().into()).unwrap()
}

async fn get(rig: &Rig, path: &str) -> String {
    body(rig, hyper::Request::get(path).body(Default::default()).unwrap()).await
}

async fn command(rig: &Rig, word: &str) -> String {
    let request = hyper::Request::builder().extension(BareCommand(word.into()));
    body(rig, request.body(Default::default()).unwrap()).await
}

/// Two cards, of which the first has sensors, after 20 s on a pool that refuses some shares.
async fn two_cards() -> Rig {
    let (pool, mut shares) = (MockPool::new("pool", "sha256d"), 0);
    pool.on("mining.submit", move |request, messages| {
        shares += 1;
        if shares % 10 < 2 {
            messages[0] = json!({"id": request["id"], "error": [20 + shares % 10, "no"]});
        }
    });
    let (mut config, mut sensors) = (config(""), Sensors::default());
    config.failover = list([pool.settings()]);
    let (temperature_celsius, power_watts, fan_percent) = (Some(61), Some(180.4), Some(55));
    sensors.add(["01:00.0"], move || {
        Some(Reading { temperature_celsius, power_watts, fan_percent, ..Reading::default() })
    });
    let rig = Rig::equipped(&[&pool], config, &[SLOW; 2], sensors);
    pass(20.0).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn the_summary_has_what_readers_of_t_rex_look_for() {
    let rig = two_cards().await;
    let mut summary: Value = serde_json::from_str(&get(&rig, "/summary").await).unwrap();
    let status = rig.service.monitor.status();
    assert!(status.shares.rejected > 0 && status.shares.stale > 0);
    assert!((summary["ts"].take().as_f64().unwrap() - status.time).abs() < 5.0);
    let shares = |card: usize| {
        let own = status.devices[card].shares;
        json!({"accepted_count": own.accepted, "rejected_count": own.rejected + own.stale, "invalid_count": 0})
    };
    let gpu = |card: usize, [temperature, fan, power]: [u32; 3]| {
        json!({
            "device_id": card, "gpu_id": card, "gpu_user_id": card, "name": "Simulated GPU",
            "pci_bus": card + 1, "hashrate": status.devices[card].status.hashes_per_second.round() as u64,
            "temperature": temperature, "fan_speed": fan, "power": power, "shares": shares(card),
        })
    };
    let expected = json!({
        "name": "hashloom", "version": env!("CARGO_PKG_VERSION"), "success": 1, "ts": null,
        "uptime": 20, "paused": false, "algorithm": "sha256d",
        "hashrate": status.hashes_per_second.round() as u64,
        "accepted_count": status.shares.accepted,
        "rejected_count": status.shares.rejected + status.shares.stale,
        "invalid_count": 0, "solved_count": 0,
        "active_pool": {
            "url": "stratum+tcp://pool.test:3333", "user": "rig",
            "difficulty": "0.0000000232831", "ping": 0,
        },
        "gpu_total": 2, "gpus": [gpu(0, [61, 55, 180]), gpu(1, [0; 3])],
        "stat_by_gpu": [shares(0), shares(1)],
    });
    assert_eq!(summary, expected);
}

#[tokio::test(start_paused = true)]
async fn summary_and_threads_have_what_readers_of_ccminer_look_for() {
    let rig = two_cards().await;
    let status = rig.service.monitor.status();
    let (accepted, refused) =
        (status.shares.accepted, status.shares.rejected + status.shares.stale);
    let expected = format!(
        "NAME=hashloom;VER={};API=1.9;ALGO=sha256d;GPUS=2;KHS={:.2};SOLV=0;ACC={accepted};\
         REJ={refused};ACCMN={}.000;DIFF=0.000000;POOLS=1;UPTIME=20;TS=",
        env!("CARGO_PKG_VERSION"),
        status.hashes_per_second / 1e3,
        3 * accepted
    );
    let summary = command(&rig, "summary").await;
    assert!(summary.starts_with(&expected) && summary.ends_with("|\0"), "{summary}");

    let [first, second] = [0, 1].map(|card| {
        let (rate, own) =
            (status.devices[card].status.hashes_per_second, status.devices[card].shares);
        format!(
            "KHS={:.2};ACC={};REJ={};HWF=0|",
            rate / 1e3,
            own.accepted,
            own.rejected + own.stale
        )
    });
    let expected = format!(
        "GPU=0;BUS=1;CARD=Simulated GPU;TEMP=61;POWER=180400;FAN=55;{first}\
         GPU=1;BUS=2;CARD=Simulated GPU;TEMP=0;POWER=0;FAN=0;{second}\0"
    );
    assert_eq!(command(&rig, "threads").await, expected);
    assert_eq!(command(&rig, "seturl").await, "\0");
}

#[tokio::test(start_paused = true)]
async fn no_log_line_has_a_rate_but_the_total() {
    let (log, rig) = (Log::capture(), two_cards().await);
    pass(45.0).await;
    rig.service.stop().await;
    let text = log.text();
    assert!(text.contains(" device: cuda:1 ") && text.contains("kH/s sha256d | cuda:0 "), "{text}");
    for line in text.lines() {
        assert_eq!(line.matches("H/s").count(), usize::from(line.contains(" status: ")), "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn blocks_a_day_follow_from_the_networks_target_and_the_metrics_name_the_algorithm() {
    let pool = MockPool::new("pool", "sha256d");
    let rig = Rig::start(&[&pool]);
    pass(20.0).await;
    let status = rig.service.monitor.status();
    // The pool's jobs have the bits 1d00ffff.
    let expected = status.hashes_per_second * 86_400.0 / 4_295_032_833.0;
    assert!((status.blocks_per_day.unwrap() / expected - 1.0).abs() < 1e-6);
    assert!(
        status.line().contains(" | 0.02") && status.line().contains(" blocks a day |"),
        "{}",
        status.line()
    );
    let metrics = get(&rig, "/metrics").await;
    assert!(metrics.contains("\nhashloom_algorithm_info{algorithm=\"sha256d\"} 1\n"));
    assert!(
        metrics.contains("\nhashloom_expected_blocks_per_day 0.02") && !metrics.contains("coins")
    );

    let silent = MockPool::new("pool", "sha3x");
    let rig = Rig::start(&[&silent]);
    rig.mine(3).await;
    assert_eq!(rig.service.monitor.status().blocks_per_day, None);
}

#[tokio::test(start_paused = true)]
async fn a_paused_rig_hashes_nothing_stays_logged_in_and_is_healthy() {
    let pool = MockPool::new("pool", "sha256d");
    pool.state().difficulty = one_in(50);
    let rig = Rig::start(&[&pool]);
    rig.mine(10).await;
    rig.engine.set_all_paused(true);
    pass(1.0).await;
    let (hashes, mined) = (rig.hashes(), rig.service.monitor.status().mining_seconds);
    for _ in 0..6 {
        pass(100.0).await;
        pool.new_job(true);
    }
    // A card that cools down does not end the rig's pause.
    rig.engine.set_paused(0, false);
    pass(1.0).await;
    let status = rig.service.monitor.status();
    assert_eq!((rig.hashes(), status.mining_seconds), (hashes, mined));
    assert!(status.healthy && status.paused && status.line().ends_with(" | paused"));
    assert_eq!((status.devices[0].status.state, rig.states()), (DeviceState::Paused, vec![Mining]));
    assert_eq!(get(&rig, "/healthz").await, "paused\n");
    assert!(get(&rig, "/metrics").await.contains("\nhashloom_paused 1\n"));

    rig.engine.set_all_paused(false);
    rig.mine(10).await;
    assert_eq!((pool.state().dials.len(), rig.problem()), (1, String::new()));
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn pools_that_fail_alike_get_their_advice_once() {
    let pools = Vec::from_iter((0..8).map(|n| MockPool::new(&format!("p{n}"), "sha256d")));
    for pool in &pools {
        pool.on("mining.authorize", |_, messages| messages[0]["result"] = false.into());
    }
    let rig = Rig::start(&Vec::from_iter(&pools));
    pass(1.0).await;
    let problem = rig.problem();
    assert_eq!(problem.matches("check the user and password").count(), 1, "{problem}");
    assert!(
        problem.contains("p2.test") && problem.ends_with("5 more pools have no work either"),
        "{problem}"
    );
}
