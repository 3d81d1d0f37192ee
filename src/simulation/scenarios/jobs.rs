//! Difficulty, repeated jobs, and nonce spaces that run out.

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::engine::DeviceState;
use crate::simulation::mock_pool::{MockPool, Share, Verdict, one_in};
use crate::simulation::rig::{FAST, Log, Rig, SLOW, list, pass, seconds, until};
use crate::source::stratum::settings::DifficultyPolicy::{Immediate, NextJob, Stricter};
use crate::work::{Target, algorithm};

const TEMPLATE_NONCES: u64 = 1 << 32;

fn pool() -> MockPool {
    MockPool::new("pool", "sha256d")
}

/// Its difficulty is one at which launches are full-sized, and so a simulated GPU finds no share.
fn gpu_pool(extranonce2_size: usize, version_mask: u32) -> MockPool {
    let pool = pool();
    let mut state = pool.state();
    (state.extranonce2_size, state.version_mask, state.difficulty) =
        (extranonce2_size, version_mask, 1.0);
    drop(state);
    pool
}

/// Lowers the difficulty, to get shares from wherever the search has come to.
async fn sample(pool: &MockPool, rig: &Rig) -> Share {
    pool.set_difficulty(one_in(500));
    pool.repeat_job(|_| {});
    rig.mine(1).await;
    pool.set_difficulty(1.0);
    pool.repeat_job(|_| {});
    pool.state().shares.last().unwrap().clone()
}

fn all_meet(shares: &[Share], difficulty: f64) -> bool {
    let (sha256d, target) = (algorithm("sha256d"), Target::from_difficulty(difficulty).unwrap());
    assert!(shares.len() > 20);
    shares.iter().all(|share| target.is_met_by(sha256d.rule(), &sha256d.digest(&share.header)))
}

async fn until_idle(rig: &Rig) {
    let is_idle = || rig.engine.status().devices[0].state == DeviceState::Idle;
    pass(0.1).await;
    until("exhaustion", is_idle).await;
}

#[tokio::test(start_paused = true)]
async fn by_default_a_new_difficulty_binds_to_the_next_job() {
    let (pool, hard, easy) = (pool(), one_in(80), one_in(20));
    pool.state().difficulty = hard;
    let rig = Rig::start(&[&pool]);
    rig.mine(1).await;
    pool.set_difficulty(easy);
    let changed = Instant::now();
    rig.mine(30).await;
    assert!(all_meet(&pool.accepted_since(changed), hard));
    pool.new_job(false);
    rig.mine(60).await;
    assert!(!all_meet(&pool.accepted_since(changed), hard));
    assert_eq!(rig.finish().await.rejected, 0);
}

#[tokio::test(start_paused = true)]
async fn the_policy_decides_what_a_rise_does_to_the_running_job() {
    for (policy, applies_at_once) in [(NextJob, false), (Immediate, true), (Stricter, true)] {
        let (pool, easy, hard) = (pool(), one_in(20), one_in(80));
        pool.state().difficulty = easy;
        let rig = Rig::tuned(&pool, SLOW, |settings| settings.protocol.difficulty_policy = policy);
        rig.mine(1).await;
        pool.set_difficulty(hard);
        let risen = Instant::now();
        rig.mine(40).await;
        assert_eq!(all_meet(&pool.accepted_since(risen), hard), applies_at_once);

        pool.set_difficulty(easy);
        let fallen = Instant::now();
        rig.mine(40).await;
        assert_eq!(all_meet(&pool.accepted_since(fallen), hard), policy == Stricter);
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn difficulties_and_targets_reach_the_job_exactly() {
    let pool = pool();
    let rig = Rig::start(&[&pool]);
    let shown = || rig.failover.status()[0].difficulty.unwrap();
    rig.mine(1).await;
    for difficulty in [0.002, 3.5, 0.9999, 0.25, 1e-9] {
        pool.set_difficulty(difficulty);
        for ignored in [json!([0]), json!([-1]), json!([]), json!([null])] {
            pool.send("mining.set_difficulty", ignored);
        }
        pool.new_job(true);
        pass(0.1).await;
        assert_eq!(shown(), difficulty);
    }
    rig.mine(100).await;
    pool.send("mining.set_target", json!([format!("{:0<64}", "000000007fff8")]));
    pool.new_job(true);
    pass(0.1).await;
    assert_eq!(shown(), 2.0);
    rig.finish().await;
}

/// Kernels compare a target's top 32 bits, which below difficulty 1 are not all zero.
#[tokio::test(start_paused = true)]
async fn the_shares_of_an_easy_target_are_exactly_those_that_brute_force_finds() {
    let (pool, sha256d) = (pool(), algorithm("sha256d"));
    let target = Target::from_difficulty(pool.state().difficulty).unwrap();
    let rig = Rig::start(&[&pool]);
    rig.mine(30).await;
    let (header, engine) = (rig.searched().pop_first().unwrap(), rig.engine.clone());
    rig.finish().await;
    let with_nonce = |nonce: u64| [&header[..76], &(nonce as u32).to_le_bytes()].concat();
    let solved = |header: &Vec<u8>| target.is_met_by(sha256d.rule(), &sha256d.digest(header));
    let wanted: Vec<Vec<u8>> =
        (0..engine.status().hashes()).map(with_nonce).filter(solved).collect();
    let sent: Vec<Vec<u8>> = pool.state().shares.iter().map(|share| share.header.clone()).collect();
    assert_eq!(sent, wanted);
}

#[tokio::test(start_paused = true)]
async fn the_multiplier_scales_the_pools_difficulty() {
    let pool = pool();
    pool.on("mining.authorize", |_, messages| messages[1]["params"][0] = json!(one_in(25_600)));
    let rig = Rig::tuned(&pool, SLOW, |settings| settings.protocol.difficulty_multiplier = 256.0);
    assert!(rig.mine(50).await < seconds(15.0));
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_resent_job_takes_new_terms_but_never_restarts_its_search() {
    let pool = pool();
    let rig = Rig::start(&[&pool]);
    rig.mine(10).await;
    pool.set_extranonce(b"\xaa\xaa\x00\x02", 3);
    rig.mine(10).await;
    assert_eq!(rig.searched().len(), 1, "it applies from the next job");
    let edits: [fn(&mut Value); 4] = [
        |job| job[8] = false.into(),
        |job| job[8] = true.into(),
        |job| job[0] = "renamed".into(),
        |_| {},
    ];
    for edit in edits {
        pool.repeat_job(edit);
        rig.mine(10).await;
        pool.set_difficulty(one_in(50));
    }
    assert_eq!(rig.searched().len(), 2);
    assert_eq!(pool.state().shares.last().unwrap().params[1], "renamed");
    assert_eq!(pool.state().shares.last().unwrap().params[2], "000000");
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_job_that_comes_back_after_many_others_repeats_no_work() {
    let pool = pool();
    let rig = Rig::start(&[&pool]);
    rig.mine(10).await;
    let first = pool.state().job.clone().unwrap();
    for others in [3, 100] {
        for _ in 0..others {
            pool.new_job(true);
            pass(0.05).await;
        }
        pool.repeat_job(|job| *job = first.clone());
        rig.mine(10).await;
    }
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_space_with_nothing_to_roll_is_searched_once_and_then_reported() {
    for (extranonce2_size, templates) in [(0, 1), (1, 256)] {
        let (log, pool) = (Log::capture(), gpu_pool(extranonce2_size, 0));
        let rig =
            Rig::tuned(&pool, 9.0 * FAST, |settings| settings.protocol.time_rolling = seconds(0.0));
        until_idle(&rig).await;
        pool.repeat_job(|_| {});
        pass(5.0).await;
        assert_eq!(rig.hashes(), templates * TEMPLATE_NONCES);
        log.assert_has("is exhausted; idle until a new job comes");
        pool.new_job(false);
        pass(0.5).await;
        assert!(rig.hashes() > templates * TEMPLATE_NONCES);
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn version_bits_roll_and_then_time() {
    let pool = gpu_pool(0, 0x8000_6000);
    let rig = Rig::tuned(&pool, FAST, |settings| settings.protocol.time_rolling = seconds(2.0));
    until_idle(&rig).await;
    let mut variants: Vec<(u8, u8)> = rig.devices[0]
        .records()
        .iter()
        .map(|record| (record.header[68], record.header[1]))
        .collect();
    variants.dedup();
    let wanted = [0xce, 0xcf, 0xd0].map(|time| [0, 0x20, 0x40, 0x60].map(|bits| (time, bits)));
    assert_eq!(variants, wanted.concat());
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_new_mask_or_a_later_time_carries_on_after_what_was_rolled() {
    let pool = gpu_pool(0, 0x0000_e000);
    let rig = Rig::tuned(&pool, FAST, |_| {});
    let variant = |share: Share| [share.params[3].clone(), share.params[5].clone()];
    until("the third version", || rig.searched().len() == 3).await;
    assert_eq!(variant(sample(&pool, &rig).await), ["6b2e53ce", "00004000"]);
    pool.send("mining.set_version_mask", json!(["0000a000"]));
    assert_eq!(variant(sample(&pool, &rig).await), ["6b2e53ce", "00008000"]);
    until("the next second", || rig.searched().len() == 6).await;
    assert_eq!(variant(sample(&pool, &rig).await), ["6b2e53cf", "00000000"]);
    pool.repeat_job(|job| job[7] = "6b2e53cf".into());
    assert_eq!(variant(sample(&pool, &rig).await), ["6b2e53cf", "00000000"]);
    until("the next version", || rig.searched().len() == 7).await;
    assert_eq!(variant(sample(&pool, &rig).await), ["6b2e53cf", "00002000"]);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_new_mask_leaves_the_rest_of_a_jobs_only_template_to_be_searched() {
    let pool = gpu_pool(0, 0x0000_e000);
    let rig = Rig::tuned(&pool, 1e9, |settings| settings.protocol.time_rolling = seconds(0.0));
    for mask in ["00000000", "00002000", "00000000"] {
        pass(0.5).await;
        pool.send("mining.set_version_mask", json!([mask]));
    }
    until_idle(&rig).await;
    assert_eq!(rig.hashes(), TEMPLATE_NONCES);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn extranonce2_has_exactly_the_announced_width() {
    for size in [2, 3, 8, 12] {
        let pool = gpu_pool(size, 0);
        let rig = Rig::tuned(&pool, FAST, |_| {});
        until("the second template", || rig.searched().len() == 2).await;
        assert_eq!(sample(&pool, &rig).await.params[2], format!("{:0<1$}", "01", 2 * size));
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_coinbase_in_small_pieces_is_hashed_whole() {
    let pool = pool();
    pool.state().coinbase_bytes = 60_000;
    pool.state().write_bytes = 97;
    let rig = Rig::start(&[&pool]);
    rig.mine(10).await;
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn sixteen_fast_gpus_are_kept_fed_on_large_coinbases() {
    let pool = gpu_pool(4, 0);
    pool.state().coinbase_bytes = 60_000;
    let rig = Rig::with(&[&pool], list([pool.settings()]), &[FAST; 16]);
    pass(0.5).await;
    let before = rig.engine.status().devices;
    for _ in 0..2 {
        pool.new_job(true);
        pass(0.5).await;
    }
    for (device, before) in rig.engine.status().devices.iter().zip(before) {
        let rate = (device.hashes - before.hashes) as f64;
        assert!(rate > 0.97 * FAST, "{} got {rate:e}", device.info.id);
    }
    assert!(rig.searched().len() > 50);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_huge_jobs_is_read_at_2_mib_a_second() {
    let pool = gpu_pool(4, 0);
    pool.state().coinbase_bytes = 1 << 17;
    let rig = Rig::tuned(&pool, FAST, |_| {});
    pass(2.0).await;
    (0..24).for_each(|_| drop(pool.new_job(true)));
    pool.set_difficulty(2.0);
    pool.new_job(true);
    // A quarter of a MiB each, and the first second's worth comes at once.
    let took = until("the last job", || rig.failover.status()[0].difficulty == Some(2.0)).await;
    assert!((1.9..2.2).contains(&took.as_secs_f64()), "{took:?}");
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn malformed_input_ends_the_connection_with_its_cause() {
    let job = pool().state().random_job(true);
    let notify = |index: usize, value: Value| {
        let mut params = job.as_array().unwrap().clone();
        params[index] = value;
        format!("{}\n", json!({"method": "mining.notify", "params": params}))
    };
    for (wire, cause) in [
        (notify(1, Value::Null), "previous hash"),
        (notify(2, "abc".into()), "coinb1"),
        (notify(4, json!(["00"])), "merkle branch"),
        (notify(5, "120000000".into()), "version"),
        (notify(0, json!({})), "job id"),
        ("{\"method\":\"mining.notify\",\"params\":[\"j\"]}\n".into(), "too few parameters"),
        (
            "{\"method\":\"mining.set_extranonce\",\"params\":[\"00\",-4]}\n".into(),
            "extranonce2 size",
        ),
        ("a".repeat(50_000_000), "limit of 1 MiB"),
    ] {
        let pool = pool();
        let rig = Rig::start(&[&pool]);
        rig.mine(1).await;
        pool.send_bytes(wire.as_bytes());
        let error = rig.error().await;
        assert!(error.contains(cause), "{error}");
        rig.mine(3).await;
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_clean_job_twice_a_second_leaves_few_shares_stale() {
    let pool = pool();
    pool.state().difficulty = one_in(10);
    let rig = Rig::start(&[&pool]);
    for _ in 0..20 {
        pass(0.503).await;
        pool.new_job(true);
    }
    let switch = rig.engine.status().job_switch.unwrap();
    assert!(switch.samples >= 19 && switch.p99_seconds < 0.001, "{switch:?}");
    let totals = rig.finish().await;
    assert!(totals.stale * 10 < totals.accepted && pool.count(Verdict::Stale) < 20, "{totals:?}");
}

#[tokio::test(start_paused = true)]
async fn mining_goes_on_through_a_flood_of_jobs() {
    let pool = pool();
    pool.state().difficulty = one_in(2);
    let rig = Rig::start(&[&pool]);
    rig.mine(400).await;
    for _ in 0..5 {
        (0..300).for_each(|_| drop(pool.new_job(false)));
        pass(0.015).await;
    }
    let totals = rig.finish().await;
    assert!(pool.accepted_since(Instant::now() - seconds(0.1)).len() > 10, "{totals:?}");
    assert_eq!((totals.stale, pool.state().dials.len()), (0, 1));
}
