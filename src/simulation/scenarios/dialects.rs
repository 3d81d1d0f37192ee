//! The `sia` and `template` dialects, and pools that speak another than the one configured.

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::simulation::mock_pool::{MockPool, one_in};
use crate::simulation::rig::{Log, Rig, SLOW, pass, seconds, until};
use crate::source::stratum::StratumSettings;
use crate::work::algorithm;

fn template_pool(range: u64) -> MockPool {
    let pool = MockPool::new("pool", "nano");
    pool.state().range = range;
    pool
}

#[tokio::test(start_paused = true)]
async fn sia_shares_are_accepted() {
    let pool = MockPool::new("pool", "sia");
    let rig = Rig::start(&[&pool]);
    rig.mine(10).await;
    pool.new_job(true);
    rig.mine(10).await;
    assert!(pool.requests("mining.configure").is_empty());
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_pool_of_another_dialect_is_named_as_the_mismatch() {
    for (served, mined, way_out) in [
        ("sia", "blake2b", "use the sia algorithm and dialect"),
        ("blake2b", "sia", "needs the bitcoin dialect"),
        ("nano", "sha256d", "use the template dialect"),
        ("sha256d", "nano", "use the bitcoin or sia dialect"),
    ] {
        let pool = MockPool::new("pool", served);
        let rig = Rig::tuned(&pool, SLOW, |settings| {
            settings.algorithm = algorithm(mined);
            settings.protocol = StratumSettings::fitting(&settings.algorithm);
        });
        let error = rig.error().await;
        assert!(error.contains(way_out) && rig.hashes() == 0, "{error}");
    }
    let misfit = StratumSettings::fitting(&algorithm("sha256d"));
    let (key, problem) = misfit.check(&algorithm("sia")).unwrap_err();
    assert!(key == "dialect" && problem.contains("use the sia dialect"), "{problem}");
}

#[tokio::test(start_paused = true)]
async fn more_templates_are_asked_for_before_the_range_runs_out() {
    for range in [30, 5000] {
        let pool = template_pool(range);
        let rig = Rig::start(&[&pool]);
        pass(20.0).await;
        assert!(rig.hashes() as f64 > 0.97 * 20.0 * SLOW, "{}", rig.hashes());
        let asked = pool.requests("mining.get_template").len() as u64;
        assert!(asked <= rig.hashes() / range + 17, "{asked} ranges were asked for");
        let totals = rig.finish().await;
        assert!(totals.accepted > 100 && totals.stale == 0, "{totals:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_with_no_new_template_is_asked_once_a_second() {
    let (log, pool) = (Log::capture(), template_pool(500));
    let job = pool.state().random_job(false);
    pool.state().job = Some(job.clone());
    pool.on("mining.get_template", move |_, messages| messages[1]["params"] = job.clone());
    let rig = Rig::start(&[&pool]);
    pass(10.0).await;
    assert_eq!(rig.hashes(), 500);
    assert!((9..30).contains(&pool.requests("mining.get_template").len()));
    log.assert_has("exhausted");
    pool.behave();
    assert!(until("new work", || rig.hashes() > 500).await < seconds(1.5));
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn overlapping_ranges_yield_no_share_twice() {
    let pool = template_pool(1 << 20);
    pool.state().difficulty = one_in(10);
    let rig = Rig::start(&[&pool]);
    rig.mine(50).await;
    pool.repeat_job(|job| job[0]["nonce_last"] = "ffffffffffffffff".into());
    rig.mine(50).await;
    let totals = rig.failover.totals();
    assert!(totals.rejected == 0 && totals.dropped >= 50, "{totals:?}");
}

#[tokio::test(start_paused = true)]
async fn a_template_may_name_a_configured_algorithm() {
    let pool = template_pool(1 << 20);
    let rig = Rig::start(&[&pool]);
    rig.mine(3).await;
    let target = format!("{:0<64}", "03");
    pool.repeat_job(|job| {
        *job = json!([{
            "job_id": "2", "header": "ab".repeat(80), "target": target, "algorithm": "Luffa",
            "nonce_first": "0", "nonce_last": "ffffffff", "clean": true,
        }]);
    });
    let switched = Instant::now();
    rig.mine(5).await;
    assert!(pool.accepted_since(switched).iter().all(|share| share.header.len() == 80));
    assert_eq!(&*rig.failover.status()[0].algorithm, "luffa");
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_malformed_template_is_refused_with_its_cause() {
    for (key, value, cause) in [
        ("algorithm", json!("sha256+sha256"), "not in the config"),
        ("header", json!("00"), "header has 1 bytes, but that of nano has 40"),
        ("target", json!("1ffffffffffffffff"), "the 8 bytes that nano compares"),
        ("nonce_last", json!("0"), "nonce_first is above nonce_last"),
        ("nonce_first", json!(7), "nonce_first is not a hex number"),
        ("clean", Value::Null, "clean is neither"),
    ] {
        let pool = template_pool(1000);
        pool.on("mining.authorize", move |_, messages| {
            messages[2]["params"][0][key] = value.clone()
        });
        let error = Rig::start(&[&pool]).error().await;
        assert!(error.contains(cause), "{error}");
    }
}
