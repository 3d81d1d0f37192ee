//! The habits of particular pools, as their source has them.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::simulation::judge::VersionBits;
use crate::simulation::mock_pool::{HANG_UP, MockPool, Verdict, one_in, reply};
use crate::simulation::rig::{Log, Rig, SLOW, list, pass, seconds};
use crate::source::failover::FailoverSettings;
use crate::work::Target;

fn pool() -> MockPool {
    MockPool::new("pool", "sha256d")
}

/// p2pool and Radiant's proxy say yes with `null`.
#[tokio::test(start_paused = true)]
async fn only_false_or_a_real_error_refuses_a_login() {
    for (answer, admits) in [
        (json!({"result": null, "error": null}), true),
        (json!({"result": true, "error": false}), true),
        (json!({"result": {"status": "ok"}, "error": ""}), true),
        (json!({"result": false, "error": false}), false),
        (json!({"result": null, "error": true}), false),
        (json!({"result": true, "error": [24, "no"]}), false),
    ] {
        let (pool, shown) = (pool(), answer.to_string());
        pool.on("mining.authorize", move |request, messages| {
            messages[0] = answer.clone();
            messages[0]["id"] = request["id"].clone();
        });
        let rig = Rig::start(&[&pool]);
        pass(2.0).await;
        let error = rig.failover.status().remove(0).last_error.unwrap_or_default();
        assert_eq!(error.contains("refused the login"), !admits, "{shown}: {error}");
        assert_eq!(rig.finish().await.accepted > 0, admits, "{shown}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hang_up_during_the_login_names_the_step() {
    for (method, cause) in [
        ("mining.subscribe", "before it answered the subscription; check the port"),
        ("mining.authorize", "in answer to the login, as some pools do to a user"),
    ] {
        let pool = pool();
        pool.on(method, |_, messages| *messages = vec![HANG_UP]);
        let error = Rig::start(&[&pool]).error().await;
        assert!(error.contains(cause), "{error}");
    }
}

/// Each wants the sixth parameter once rolling is agreed, as DATUM does.
#[tokio::test(start_paused = true)]
async fn a_version_with_bits_inside_the_mask_suits_every_way_of_combining_them() {
    for combination in [VersionBits::Replace, VersionBits::Add, VersionBits::Flip] {
        for from_the_start in [true, false] {
            let pool = pool();
            let mut job = pool.state().random_job(true);
            job[5] = if from_the_start { "30000000" } else { "20000000" }.into();
            pool.state().version_mask = 0x1fff_e000;
            pool.state().version_bits = combination;
            pool.state().job = Some(job);
            let settings = FailoverSettings { retry_limit: Some(0), ..list([pool.settings()]) };
            let rig = Rig::with(&[&pool], settings, &[SLOW]);
            rig.mine(10).await;
            assert_eq!(pool.state().shares[0].params.get(5).is_none(), from_the_start);
            pool.repeat_job(|job| job[5] = "30000000".into());
            rig.mine(10).await;
            assert_eq!(pool.state().dials.len(), 2);
            assert!(tokio::time::timeout(seconds(0.1), rig.failover.gave_up()).await.is_err());
            assert_eq!(rig.finish().await.rejected, 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_with_an_odd_ending_is_mined_and_is_clean_only_if_it_says_so() {
    for (ending, is_clean) in [
        (json!([true, "0000"]), true),
        (json!(["6b2e53ce", true]), true),
        (json!([1, false]), false),
        (json!([1]), true),
        (json!(["true"]), true),
        (json!([0]), false),
        (json!([]), false),
    ] {
        let pool = pool();
        pool.state().difficulty = one_in(1);
        let rig = Rig::tuned(&pool, 500.0, |_| {});
        rig.mine(300).await;
        pass(0.011).await;
        let job = pool.state().random_job(false);
        let params = [&job.as_array().unwrap()[..8], ending.as_array().unwrap()].concat();
        pool.repeat_job(|job| *job = params.into());
        rig.mine(100).await;
        assert_eq!((rig.searched().len(), pool.state().dials.len()), (2, 1), "{ending}");
        assert_eq!(rig.finish().await.stale > 0, is_clean, "{ending}");
    }
}

/// Miningcore does this right after the login, to a password such as `d=80`.
#[tokio::test(start_paused = true)]
async fn a_rise_that_is_enforced_with_no_new_job_costs_one_share() {
    let (log, pool) = (Log::capture(), pool());
    pool.state().difficulty = one_in(2);
    pool.state().judges_by_latest = true;
    let rig = Rig::start(&[&pool]);
    pass(0.001).await;
    pool.set_difficulty(one_in(80));
    rig.mine(50).await;
    pool.set_difficulty(one_in(200));
    rig.mine(20).await;
    log.assert_has("enforces a new difficulty at once");
    assert_eq!((rig.finish().await.rejected, pool.count(Verdict::Weak)), (1, 1));
}

/// ckpool credits a job's shares at the difficulty that it came with.
#[tokio::test(start_paused = true)]
async fn a_rise_that_waits_for_the_next_job_loses_no_pay() {
    let pool = pool();
    pool.state().difficulty = one_in(10);
    let rig = Rig::start(&[&pool]);
    rig.mine(1).await;
    pool.set_difficulty(one_in(1000));
    pass(20.0).await;
    let hashes = rig.hashes() as f64;
    let totals = rig.finish().await;
    assert!(totals.accepted_hashes > 0.9 * hashes && totals.stale < 50, "{totals:?}");
}

#[tokio::test(start_paused = true)]
async fn the_first_difficulty_also_serves_a_job_that_came_before_it() {
    let pool = pool();
    pool.on("mining.authorize", |_, messages| messages.swap(1, 2));
    let rig = Rig::start(&[&pool]);
    rig.mine(10).await;
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_suggested_difficulty_reaches_yiimp_and_ckpool_and_is_announced() {
    #[derive(Default)]
    struct Difficulty {
        credited: f64,
        announced: f64,
    }
    for is_yiimp in [true, false] {
        let (pool, shared) = (pool(), Arc::<Mutex<Difficulty>>::default());
        let (difficulty, mut is_authorized) = (shared.clone(), false);
        pool.state().quirk = Box::new(move |request, messages| {
            let (difficulty, wish) = (&mut *difficulty.lock(), &request["params"][0]);
            match request["method"].as_str().unwrap() {
                "mining.authorize" => {
                    (is_authorized, difficulty.announced) = (true, difficulty.credited)
                }
                // It reads an integer's bits as a double, and takes its lowest difficulty for that.
                "mining.suggest_difficulty" if is_yiimp => {
                    difficulty.credited = if wish.is_f64() { wish.as_f64().unwrap() } else { 8.0 };
                    messages.push(reply(request, true.into()));
                }
                "mining.suggest_difficulty" if is_authorized && wish.is_u64() => {
                    difficulty.credited = wish.as_f64().unwrap();
                    difficulty.announced = difficulty.credited;
                }
                _ => {}
            }
        });
        let rig = Rig::tuned(&pool, SLOW, |it| it.protocol.suggest_difficulty = Some(512.0));
        rig.mine(3).await;
        let Difficulty { credited, announced } = *shared.lock();
        assert_eq!((credited, announced), (512.0, 512.0), "yiimp: {is_yiimp}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_hangs_up_on_a_suggestion_is_mined_without() {
    let pool = pool();
    pool.on("mining.suggest_difficulty", |_, messages| *messages = vec![HANG_UP]);
    let rig = Rig::tuned(&pool, SLOW, |it| it.protocol.suggest_difficulty = Some(512.0));
    rig.mine(30).await;
    assert_eq!(pool.state().dials.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn each_pools_word_for_a_stale_share_is_known() {
    let pool = pool();
    let mut refusals: Vec<Value> = [
        json!({"result": false, "reject-reason": "Invalid JobID"}),
        json!({"result": false, "reject-reason": "Stale"}),
        json!({"error": [20, "unknown-work", null]}),
        json!({"error": [20, "Other/Unknown: fetchJob: no job found for id 1f", null]}),
        json!({"error": {"code": -1, "message": "Block expired"}}),
        json!({"error": "invalid-job-id"}),
        json!({"error": "Invalid job ID: ", "result": "1f"}),
        json!({"error": [20, "time-too-old", null]}),
    ]
    .into();
    pool.on("mining.submit", move |request, messages| {
        if let Some(mut refusal) = refusals.pop() {
            refusal["id"] = request["id"].clone();
            *messages = vec![refusal];
        }
    });
    let rig = Rig::start(&[&pool]);
    rig.mine(1).await;
    let totals = rig.failover.totals();
    assert_eq!((totals.stale, totals.rejected), (7, 1));
}

/// One of this pool's shares in twenty is a block.
fn dcrpool() -> MockPool {
    let pool = MockPool::new("pool", "decred");
    let mut job = pool.state().random_job(true);
    let mut rest = job[2].as_str().unwrap().to_owned();
    rest.replace_range(160..168, "0000201f");
    job[2] = rest.into();
    pool.state().job = Some(job);
    pool.act_as_dcrpool();
    pool
}

#[tokio::test(start_paused = true)]
async fn a_lucky_run_of_shares_waits_for_dcrpool_even_if_the_network_bunches_them() {
    let pool = dcrpool();
    let rig = Rig::tuned(&pool, 250.0, |_| {});
    for _ in 0..200 {
        pool.state().stalled_until = Instant::now() + seconds(0.35);
        pass(1.0).await;
    }
    let totals = rig.finish().await;
    assert!(totals.accepted > 400, "{totals:?}");
    assert_eq!((totals.rejected, totals.dropped), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_rig_too_fast_for_dcrpool_is_told_so_and_loses_no_block() {
    let (log, pool) = (Log::capture(), dcrpool());
    let rig = Rig::tuned(&pool, 2000.0, |_| {});
    pass(60.0).await;
    let (finds, algorithm) = (rig.devices[0].finds(), pool.state().algorithm.clone());
    let totals = rig.finish().await;
    assert!(totals.accepted > 280 && totals.rejected == 0, "{totals:?}");
    log.assert_has("(5 a second");
    let network = Target::from_compact(0x1f20_0000).unwrap();
    let is_block =
        |header: &Vec<u8>| network.is_met_by(algorithm.rule(), &algorithm.digest(header));
    let blocks: Vec<Vec<u8>> = finds.into_iter().map(|(_, it)| it).filter(is_block).collect();
    let was_sent = |block: &Vec<u8>| pool.state().shares.iter().any(|it| it.header == *block);
    assert!(blocks.len() > 30 && blocks.iter().all(was_sent), "{totals:?}");
}

#[tokio::test(start_paused = true)]
async fn other_decred_pools_are_not_held_to_dcrpools_rate() {
    let rig = Rig::tuned(&MockPool::new("pool", "decred"), 2000.0, |_| {});
    assert!(rig.mine(200).await < seconds(15.0));
    assert_eq!(rig.finish().await.dropped, 0);
}
