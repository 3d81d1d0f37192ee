//! What the operator is told: health, events and the status line.

use crate::device::simulated::Behaviour;
use crate::simulation::mock_pool::{HANG_UP, MockPool, Share, one_in};
use crate::simulation::rig::{Log, Rig, SLOW, list, pass, until};
use crate::work::algorithm;

#[tokio::test(start_paused = true)]
async fn a_wrong_algorithm_is_unhealthy_until_it_is_mended() {
    let pool = MockPool::new("pool", "sha256d");
    let mut rig = Rig::tuned(&pool, SLOW, |settings| settings.algorithm = algorithm("sha256t"));
    until("the cause", || rig.problem().contains("check that -a sha256t")).await;
    assert!(rig.service.monitor.status().line().ends_with("is what it wants"));
    rig.reload(list([pool.settings()]));
    rig.mine(10).await;
    assert_eq!(rig.problem(), "");
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_pays_again_loses_its_error() {
    let (log, pool) = (Log::capture(), MockPool::new("pool", "sha256d"));
    pool.refuse_shares("unauthorized worker");
    let rig = Rig::start(&[&pool]);
    assert!(rig.error().await.ends_with("a wrong user: check -u"));
    log.assert_has("pool.test:3333 earns nothing");
    pool.behave();
    rig.mine(300).await;
    log.assert_has("accepts shares again");
    let status = rig.failover.status().remove(0);
    assert_eq!((status.last_error, status.unpaid, rig.problem()), (None, false, String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_hangs_up_after_each_bad_share_is_found_out_too() {
    let pool = MockPool::new("pool", "sha256d");
    pool.state().difficulty = one_in(3000);
    pool.on("mining.submit", |request, messages| {
        let refusal = serde_json::json!({"id": request["id"], "error": [23, "Above target"]});
        *messages = vec![refusal, HANG_UP];
    });
    let rig = Rig::start(&[&pool]);
    until("the cause", || rig.problem().contains("wrong algorithm")).await;
    for _ in 0..100 {
        pass(0.2).await;
        assert!(rig.problem().contains("wrong algorithm"), "{}", rig.problem());
    }
}

#[tokio::test(start_paused = true)]
async fn a_paying_backup_is_healthy_and_the_log_has_the_daily_figures() {
    let (log, pools) = (Log::capture(), ["first", "backup"].map(|it| MockPool::new(it, "sha256d")));
    pools[0].refuse_shares("low difficulty");
    let rig = Rig::with(&pools.each_ref(), list(pools.iter().map(MockPool::settings)), &[SLOW; 2]);
    pass(61.0).await;
    let status = rig.service.monitor.status();
    assert!(status.healthy && status.pools[0].unpaid);
    log.assert_has(" | on the backup stratum+tcp://backup.test:3333, difficulty 2.33e-8, latency ");
    log.assert_has(" | up 00:01:00");
    for device in &status.devices {
        assert!(device.shares.accepted > 0 && device.shares.rejected > 0);
        log.assert_has(&format!(" accepted, {} rejected, 0 stale stats.", device.shares.rejected));
    }

    let state = pools[1].state();
    let top_word =
        |header| u64::from_le_bytes(*state.algorithm.digest(header).last_chunk().unwrap()) as f64;
    let lowest = state.shares.iter().map(|share| top_word(&share.header)).fold(f64::MAX, f64::min);
    let best = f64::from(0xffff_0000_u32) / lowest;
    assert!((status.shares.best_difficulty.unwrap() / best - 1.0).abs() < 1e-4);
}

#[tokio::test(start_paused = true)]
async fn a_difficulty_that_is_out_of_reach_is_unhealthy_once_the_pool_has_had_time_to_lower_it() {
    let pool = MockPool::new("pool", "sha256d");
    pool.state().difficulty = 1000.0;
    let rig = Rig::tuned(&pool, 100.0, |_| {});
    for _ in 0..10 {
        pass(59.0).await;
        pool.new_job(false);
        assert_eq!(rig.problem(), "");
    }
    pass(20.0).await;
    assert!(rig.problem().contains("years on average"), "{}", rig.problem());
    pool.set_difficulty(one_in(1000));
    pool.new_job(true);
    until("health", || rig.problem().is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_solo_proxy_whose_every_share_is_a_block_is_healthy_however_rare_they_are() {
    let pool = MockPool::new("pool", "sha256d");
    let mut job = pool.state().random_job(true);
    // These bits mean a difficulty of 16,307.42.
    job[6] = "1b0404cb".into();
    pool.state().job = Some(job);
    pool.state().difficulty = 16_307.0;
    let rig = Rig::tuned(&pool, 100.0, |_| {});
    for _ in 0..11 {
        pass(59.0).await;
        pool.repeat_job(|_| {});
        assert_eq!(rig.problem(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn shares_that_meet_the_networks_target_count_as_blocks() {
    // The target 0x00ff00… is met by a digest whose first two bytes, as compared, are under that.
    for (name, is_big_endian) in [("sha256d", false), ("sia", true), ("decred", false)] {
        let (log, pool) = (Log::capture(), MockPool::new("pool", name));
        let mut job = pool.state().random_job(true);
        job[6] = "2000ff00".into();
        if name == "decred" {
            let mut rest = job[2].as_str().unwrap().to_owned();
            rest.replace_range(160..168, "00ff0020");
            job[2] = rest.into();
        }
        pool.state().job = Some(job);
        let rig = Rig::start(&[&pool]);
        rig.mine(50).await;
        let totals = rig.finish().await;
        let state = pool.state();
        let is_block = |share: &&Share| {
            let digest = state.algorithm.digest(&share.header);
            let top = if is_big_endian { [digest[0], digest[1]] } else { [digest[31], digest[30]] };
            top < [0x00, 0xff]
        };
        assert_eq!(totals.blocks, state.shares.iter().filter(is_block).count() as u64, "{name}");
        assert!((1..totals.accepted).contains(&totals.blocks), "{name}: {totals:?}");
        log.assert_has("found a block on stratum+tcp://pool.test:3333");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_dated_from_its_start() {
    let pool = MockPool::new("pool", "sha256d");
    let rig = Rig::start(&[&pool]);
    rig.mine(1).await;
    pool.kill();
    pass(600.0).await;
    let status = rig.service.monitor.status();
    let seconds = status.time - status.pools[0].down_since.unwrap() as f64;
    assert!((599.0..602.0).contains(&seconds), "{seconds}");
    pool.state().is_listening = true;
    rig.mine(1).await;
    assert_eq!(rig.failover.status()[0].down_since, None);
}

#[tokio::test(start_paused = true)]
async fn the_means_and_the_best_share_are_of_the_algorithm_that_is_mined() {
    let (first, backup) = (MockPool::new("first", "sha256d"), MockPool::new("backup", "blake2b"));
    backup.state().difficulty = 1000.0;
    let rig = Rig::start(&[&first, &backup]);
    pass(30.0).await;
    first.kill();
    pass(0.5).await;
    let before = rig.service.monitor.status();
    rig.devices[0].behave(Behaviour::Slow(2));
    pass(20.0).await;
    let status = rig.service.monitor.status();
    assert_eq!((status.shares.best_difficulty, status.implied_hashes_per_second), (None, 0.0));
    assert!((status.mean_hashes_per_second / SLOW - 0.5).abs() < 0.05, "{}", status.line());
    assert_eq!(status.shares.accepted_hashes, before.shares.accepted_hashes);
    let history = rig.status_page()["history"].take();
    assert_eq!(history[40]["implied_hashes_per_second"], 0.0);

    backup.kill();
    first.state().is_listening = true;
    rig.mine(1).await;
    pass(0.2).await;
    let status = rig.service.monitor.status();
    assert!(status.shares.best_difficulty >= before.pools[0].shares.best_difficulty);
    assert!((status.implied_hashes_per_second / SLOW - 1.0).abs() < 0.3, "{}", status.line());
}
