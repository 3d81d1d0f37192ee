//! Random faults from a seed. Whatever happens, `Rig::finish` has to find no nonce searched
//! twice, no invalid or repeated share and every hit counted. A hit may be dropped only where a
//! fault explains it, and mining has to resume.

use fastrand::Rng;
use serde_json::json;
use tokio::time::{Instant, advance};
use tracing::info;

use super::judge::Dialect;
use super::losses::{FUSE, excusable_drops};
use super::mock_pool::{MockPool, one_in, reply};
use super::rig::{Rig, list, pass, renamed, seconds, until};
use super::seeds::{pick, run_each, seeds};
use super::slow_log::SlowLog;
use crate::device::simulated::Behaviour;
use crate::engine::{DeviceState, WatchdogSettings};
use crate::source::failover::FailoverSettings;
use crate::source::status::{ShareCounts, UpstreamState};
use crate::source::stratum::settings::{DifficultyPolicy, PoolSettings};

const USUAL_SEEDS: u64 = 200;
const FAULTS_PER_SEED: usize = 24;

fn random_pool(random: &mut Rng, name: &str) -> MockPool {
    let pool = MockPool::new(
        name,
        pick(random, ["sha256d", "blake2b", "sia", "decred", "sha3x", "nano", "nano"]),
    );
    let mut state = pool.state();
    state.difficulty = one_in(random.u32(20..100));
    state.extranonce2_size = pick(random, [0, 1, 4, 8]);
    state.version_mask = pick(random, [0, 0x1fff_e000]);
    state.range = pick(random, [40, 400, 1 << 40]);
    state.restores_sessions = random.bool();
    state.has_one_extranonce = random.bool();
    state.gives_xn = random.bool();
    drop(state);
    pool
}

/// Some of the pools, in any order. Most keep their settings, and so their connections. The others
/// get settings that leave the work the same.
fn random_list(random: &mut Rng, pools: &[MockPool]) -> FailoverSettings {
    let settings = |pool: &MockPool| {
        pool.settings_with(|settings| {
            settings.endpoint.reply_timeout = seconds(1.0);
            settings.protocol.silence_timeout = seconds(3.0);
            match random.u8(..9) {
                0 => settings.protocol.difficulty_policy = DifficultyPolicy::Stricter,
                1 => settings.protocol.time_rolling = seconds(0.0),
                2 => settings.algorithm = renamed(&settings.algorithm),
                _ => {}
            }
        })
    };
    let mut chosen: Vec<PoolSettings> = pools.iter().map(settings).collect();
    random.shuffle(&mut chosen);
    chosen.truncate(random.usize(1..=pools.len()));
    FailoverSettings { hold_time: seconds(0.5), ..list(chosen) }
}

/// Returns whether the fault may cost the connection.
fn upset_pool(random: &mut Rng, pool: &MockPool) -> bool {
    let has_job = pool.state().job.is_some();
    let kind = random.u8(..17);
    info!("fault {kind} at {}", pool.host);
    match kind {
        0 | 1 => pool.hang_up(),
        2 => pool.kill(),
        3 => calm(pool),
        4 => pool.state().stalled_until = Instant::now() + seconds(2.0 * random.f64()),
        5 => pool.state().write_bytes = random.usize(1..40),
        6 => (0..20).for_each(|_| drop(pool.new_job(random.bool()))),
        7 if has_job => pool.repeat_job(|_| {}),
        8 => pool.set_difficulty(one_in(random.u32(4..100))),
        9 => pool.set_extranonce(&[random.u8(..2); 4], pick(random, [0, 2, 4])),
        10 => pool.send("client.reconnect", json!([null, random.u16(..), random.u8(..2)])),
        11 => pool.send("mining.set_version_mask", json!([format!("{:x}", random.u32(..))])),
        12 => pool.send_bytes(pick(random, [&b"{\"method\":\"mining.notify\"}\n"[..], b"\xff\n"])),
        13 => {
            let (mut random, method) =
                (random.fork(), pick(random, ["mining.submit", "mining.authorize"]));
            pool.on(method, move |request, messages| match random.u8(..3) {
                0 => drop(messages.remove(0)),
                1 if messages[0]["result"] == true => messages[0] = reply(request, false.into()),
                _ => {}
            });
        }
        14 => pool.run_dry(),
        _ => drop(pool.new_job(random.bool())),
    }
    // A new mask that covers a bit of the job's version ends version rolling, on a new connection.
    let state = pool.state();
    let rolls_version = state.version_mask != 0 && state.dialect == Dialect::Bitcoin;
    matches!(kind, 0..=2 | 4 | 5 | 10 | 12 | 13) || (kind == 11 && rolls_version)
}

fn calm(pool: &MockPool) {
    pool.behave();
    let state = &mut *pool.state();
    (state.is_listening, state.write_bytes) = (true, usize::MAX);
}

fn upset_device(random: &mut Rng, rig: &Rig) {
    let number = random.usize(..rig.devices.len());
    let passing = [
        Behaviour::Lying,
        Behaviour::Silent,
        Behaviour::LosingHalf,
        Behaviour::Slow(3),
        Behaviour::Overflowing(5),
        Behaviour::HoggingTheHost(seconds(0.01)),
    ];
    let behaviour = match random.u8(..4) {
        0 | 1 => Behaviour::Healthy,
        // The first device always recovers, so that mining can resume.
        2 if number > 0 => pick(random, [Behaviour::Hung, Behaviour::Dead, Behaviour::Erring]),
        _ => pick(random, passing),
    };
    info!("cuda:{number} becomes {behaviour:?}");
    rig.devices[number].behave(behaviour);
}

async fn simulate(seed: u64, log: &SlowLog) -> ShareCounts {
    let random = &mut Rng::new();
    let names = &["a", "b", "c"][..random.usize(1..=3)];
    let pools: Vec<MockPool> = names.iter().map(|name| random_pool(random, name)).collect();
    let speeds: Vec<f64> = (0..random.usize(1..=3)).map(|_| random.u32(400..1000).into()).collect();
    let mut rig = Rig::with(&Vec::from_iter(&pools), random_list(random, &pools), &speeds);
    let watchdog = WatchdogSettings {
        hang_timeout: seconds(5.0),
        check_interval: seconds(1.0),
        retry_after: seconds(0.2),
        ..WatchdogSettings::default()
    };
    rig.reconfigure(|config| config.watchdog = watchdog);
    let mut disruptions = Vec::new();
    for _ in 0..FAULTS_PER_SEED {
        pass(0.6 * random.f64().powi(2)).await;
        let may_disconnect = match random.u8(..32) {
            0..3 => {
                rig.reload(random_list(random, &pools));
                true
            }
            // Without shares, a connection meets its silence timeout.
            3..9 => {
                upset_device(random, &rig);
                true
            }
            // The process stands still for longer than any timeout. That excuses no loss, but it
            // delays those of an earlier fault.
            9 => {
                let is_pending = disruptions.last().is_some_and(|at: &Instant| at.elapsed() < FUSE);
                advance(seconds(4.0)).await;
                is_pending
            }
            10 => {
                log.stall();
                false
            }
            _ => {
                let pool = pick(random, &pools);
                upset_pool(random, pool)
            }
        };
        disruptions.extend(may_disconnect.then(Instant::now));
    }
    // One run in five shuts down in the thick of it.
    if !seed.is_multiple_of(5) {
        pools.iter().for_each(calm);
        rig.devices.iter().for_each(|device| device.behave(Behaviour::Healthy));
        // A first pool that has run dry must not keep the work from the others. A reload may
        // just have changed which is first.
        pass(0.001).await;
        let first = rig.failover.status().remove(0).url;
        let first = pools.iter().find(|pool| first.contains(&pool.host)).unwrap();
        if rig.states().len() > 1 && first.runs_out_soon() {
            first.run_dry();
            until("a backup", || rig.states()[1..].contains(&UpstreamState::Mining)).await;
        }
        until("mining to resume", || {
            let searching = rig.engine.status().devices[0].state == DeviceState::Searching;
            searching && rig.states().contains(&UpstreamState::Mining)
        })
        .await;
        rig.mine(5).await;
    }
    let devices = rig.devices.clone();
    let totals = rig.finish().await;
    let excusable = excusable_drops(&devices, &pools, &disruptions);
    assert!(totals.dropped <= excusable, "faults explain {excusable} drops of {totals:?}");
    totals
}

#[test]
fn nothing_is_lost_or_repeated_whatever_goes_wrong() {
    let runs = run_each(seeds(USUAL_SEEDS), simulate);
    let total = |count: fn(&ShareCounts) -> u64| runs.iter().map(count).sum::<u64>();
    println!(
        "seeds {:?}: {} accepted, {} rejected, {} stale, {} unanswered, {} dropped",
        seeds(USUAL_SEEDS),
        total(|shares| shares.accepted),
        total(|shares| shares.rejected),
        total(|shares| shares.stale),
        total(|shares| shares.unanswered),
        total(|shares| shares.dropped),
    );
}
