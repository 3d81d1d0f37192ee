//! Each hit's one count. `Rig::finish` checks the sum; these check which count it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::simulation::mock_pool::{MockPool, Verdict, one_in};
use crate::simulation::rig::{Log, Rig, SLOW, pass, seconds, until};

/// Every nonce is a share.
fn flooded_pool() -> MockPool {
    let pool = MockPool::new("pool", "sha256d");
    pool.state().difficulty = 1e-12;
    pool
}

#[tokio::test(start_paused = true)]
async fn every_shape_of_refusal_counts_and_keeps_its_reason() {
    let pool = MockPool::new("pool", "sha256d");
    let mut refusals = vec![
        json!({"result": null, "error": [22, "dup", null]}),
        json!({"result": false, "error": {"code": 22, "message": "dup"}}),
        json!({"result": true, "error": "dup"}),
        json!({"result": false, "error": null, "reject-reason": "Above target"}),
        json!({"result": false}),
        json!({"result": "true"}),
        json!({"result": null, "error": true}),
        json!({"error": [26]}),
        json!({"error": [23, "low difficulty share of 8.29e-10"]}),
        json!({"error": [23, "low difficulty share of 0.5"]}),
    ];
    pool.on("mining.submit", move |request, messages| {
        if let Some(mut refusal) = refusals.pop() {
            refusal["id"] = request["id"].clone();
            *messages = vec![refusal];
        }
    });
    let rig = Rig::start(&[&pool]);
    rig.mine(1).await;
    let totals = rig.finish().await;
    let reasons = [
        ("dup", 3),
        ("Above target", 1),
        ("no reason given", 3),
        ("error 26", 1),
        ("low difficulty share of N", 2),
    ];
    assert_eq!(
        totals.reject_reasons,
        BTreeMap::from(reasons.map(|(text, n)| (text.to_owned(), n)))
    );
    assert_eq!(totals.rejected, 10);
}

#[tokio::test(start_paused = true)]
async fn replies_match_by_id_and_a_skipped_one_expires_without_a_reconnect() {
    let pool = MockPool::new("pool", "sha256d");
    let (mut shares, mut held) = (0, Vec::new());
    pool.on("mining.submit", move |_, messages| {
        shares += 1;
        match shares {
            1 => messages.clear(),
            2 => held = std::mem::take(messages),
            3 => messages.extend([held[0].clone(), held[0].clone()]),
            _ => {}
        }
    });
    let rig = Rig::tuned(&pool, SLOW, |settings| settings.endpoint.reply_timeout = seconds(3.0));
    pass(6.0).await;
    assert_eq!((rig.failover.totals().unanswered, pool.state().dials.len()), (1, 1));
    assert_eq!(rig.finish().await.accepted, pool.count(Verdict::Accepted) - 1);
}

async fn outage(pool: &MockPool, length: f64) -> Rig {
    let rig = Rig::start(&[pool]);
    rig.mine(30).await;
    pool.kill();
    pass(length).await;
    pool.state().is_listening = true;
    rig
}

#[tokio::test(start_paused = true)]
async fn hits_of_a_short_outage_are_sent_if_session_and_job_come_back() {
    let pool = MockPool::new("pool", "sha256d");
    pool.state().restores_sessions = true;
    let rig = outage(&pool, 3.0).await;
    let (before, sent) = (Instant::now(), pool.state().shares.len());
    until("the return", || pool.state().shares.len() > sent).await;
    let shares = pool.accepted_since(before - seconds(0.1));
    assert!(shares.iter().filter(|share| share.at == shares[0].at).count() > 10);
    let totals = rig.finish().await;
    assert_eq!((totals.stale, totals.dropped), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn the_same_job_under_a_new_extranonce_is_new_work_and_old_hits_are_dropped() {
    let pool = MockPool::new("pool", "sha256d");
    let rig = outage(&pool, 3.0).await;
    rig.mine(30).await;
    assert_eq!(rig.searched().len(), 2);
    assert!(rig.finish().await.dropped > 10);
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_idles_the_devices() {
    let (log, pool) = (Log::capture(), MockPool::new("pool", "sha256d"));
    let rig = outage(&pool, 11.0).await;
    pool.kill();
    let hashes = rig.hashes();
    pass(60.0).await;
    assert_eq!(rig.hashes(), hashes);
    log.assert_has("no pool has work");
    assert!(rig.failover.totals().dropped > 50);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn shares_that_were_in_flight_at_a_disconnect_are_never_sent_again() {
    let pool = MockPool::new("pool", "sha256d");
    pool.state().restores_sessions = true;
    pool.on("mining.submit", |_, messages| messages.clear());
    let rig = Rig::start(&[&pool]);
    pass(3.0).await;
    let in_flight = pool.count(Verdict::Accepted);
    pool.behave();
    pool.hang_up();
    rig.mine(10).await;
    assert_eq!(rig.finish().await.unanswered, in_flight);
}

#[tokio::test(start_paused = true)]
async fn shutdown_sends_the_hits_in_hand_and_waits_under_a_second_for_a_stalled_pool() {
    for stall in [0.3, 100.0] {
        let pool = flooded_pool();
        let rig = Rig::tuned(&pool, 500.0, |_| {});
        rig.mine(1000).await;
        let stopped = Instant::now();
        pool.state().stalled_until = stopped + seconds(stall);
        pass(0.2).await;
        let totals = rig.finish().await;
        assert!(stopped.elapsed() < seconds(1.2));
        assert_eq!(totals.unanswered + totals.dropped == 0, stall < 1.0, "{totals:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_shares_a_second_go_out_and_the_excess_is_counted() {
    for (speed, is_over) in [(950.0, false), (2500.0, true)] {
        let (log, pool) = (Log::capture(), flooded_pool());
        let rig = Rig::tuned(&pool, speed, |_| {});
        pass(4.0).await;
        let totals = rig.finish().await;
        let shares = &pool.state().shares;
        assert!(shares.windows(1001).all(|run| run[1000].at - run[0].at >= seconds(1.0)));
        assert!(totals.accepted > 3500, "{totals:?}");
        assert_eq!(totals.dropped > 0, is_over);
        assert_eq!(log.text().contains("1000 a second"), is_over);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_never_answers_gets_small_bursts_and_4096_shares_at_most() {
    let (log, pool) = (Log::capture(), flooded_pool());
    let bursts: Arc<Mutex<BTreeMap<Instant, usize>>> = Arc::default();
    let noted = bursts.clone();
    pool.on("mining.submit", move |request: &Value, messages| {
        *noted.lock().entry(Instant::now()).or_default() += request.to_string().len() + 1;
        messages.clear();
    });
    let rig = Rig::tuned(&pool, 200.0, |settings| settings.endpoint.reply_timeout = seconds(100.0));
    pass(35.0).await;
    assert!(bursts.lock().values().all(|&bytes| bytes < 10 * 1024));
    log.assert_has("4096 awaiting a reply");
    let totals = rig.finish().await;
    assert_eq!((totals.unanswered, pool.state().shares.len()), (4096, 4096));
}

#[tokio::test(start_paused = true)]
async fn hits_on_a_void_job_count_as_stale_and_those_on_a_replaced_one_are_sent() {
    for clean in [false, true] {
        let pool = MockPool::new("pool", "sha256d");
        pool.state().difficulty = one_in(2);
        let rig = Rig::start(&[&pool]);
        for _ in 0..20 {
            pass(0.111).await;
            pool.new_job(clean);
        }
        assert_eq!(rig.finish().await.stale > 0, clean);
    }
}
