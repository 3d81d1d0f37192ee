//! Pools that pay for little of the work, and blocks and reasons that have to be told truly.

use serde_json::{Value, json};

use crate::simulation::mock_pool::{HANG_UP, MockPool, one_in};
use crate::simulation::rig::{Log, Rig, SLOW, pass, seconds, until};
use crate::source::status::UpstreamState::{Mining, Standby};

/// The pool answers with `loss`, except to `percent` of each hundred shares.
fn paying(percent: usize, loss: impl Fn(&Value) -> Vec<Value> + Send + 'static) -> MockPool {
    let (pool, mut shares) = (MockPool::new("pool", "sha256d"), 0);
    pool.on("mining.submit", move |request, messages| {
        shares += 1;
        if shares * percent % 100 >= percent {
            *messages = loss(request);
        }
    });
    pool
}

fn refusal(reason: &'static str) -> impl Fn(&Value) -> Vec<Value> {
    move |request| vec![json!({"id": request["id"], "error": [20, reason]})]
}

/// The rig is unhealthy within `limit` seconds, for this cause, and stays so.
async fn assert_steadily_unhealthy(rig: &Rig, limit: f64, words: &str) {
    let took = until(words, || rig.problem().contains(words)).await;
    assert!(took < seconds(limit), "{words}: {took:?}");
    for _ in 0..100 {
        pass(0.2).await;
        assert!(rig.problem().contains(words), "{words}: {}", rig.problem());
    }
}

#[tokio::test(start_paused = true)]
async fn a_rig_that_loses_most_of_its_work_is_steadily_unhealthy_with_the_right_cause() {
    for (pool, limit, words) in [
        (paying(20, refusal("Above target")), 10.0, "check difficulty_multiplier"),
        (paying(7, refusal("Above target")), 10.0, "it rejects"),
        (paying(0, refusal("Job not found")), 10.0, "is stale; the likely cause is a slow link"),
        (paying(0, |_| Vec::new()), 35.0, "nearly every share is unanswered"),
    ] {
        assert_steadily_unhealthy(&Rig::start(&[&pool]), limit, words).await;
    }
    let pool = MockPool::new("pool", "decred");
    pool.state().difficulty = one_in(4);
    pool.act_as_dcrpool();
    let rig = Rig::tuned(&pool, 660.0, |_| {});
    assert_steadily_unhealthy(&rig, 10.0, "dropped; the likely cause is too low a difficulty")
        .await;
    assert!(rig.failover.status()[0].accepted_ratio < Some(0.05));
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_hangs_up_after_five_rejections_does_not_keep_winning_the_work_back() {
    let (log, mut shares) = (Log::capture(), 0);
    let (first, backup) = (MockPool::new("first", "sha256d"), MockPool::new("backup", "sha256d"));
    first.on("mining.submit", move |request, messages| {
        shares += 1;
        *messages = refusal("invalid share")(request);
        messages.extend((shares % 5 == 0).then_some(HANG_UP));
    });
    let rig = Rig::start(&[&first, &backup]);
    let tries = || log.text().matches("mining sha256d on stratum+tcp://first").count();
    pass(70.0).await;
    assert_eq!((tries(), rig.problem()), (2, String::new()));
    // It is tried again after one minute, and then after two more.
    pass(110.0).await;
    let tried = tries();
    assert!((3..=4).contains(&tried), "{tried}");

    first.behave();
    until("its recovery", || !rig.failover.status()[0].unpaid).await;
    pass(60.0).await;
    assert_eq!((tries(), rig.states()), (tried + 1, vec![Mining, Standby]));
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_goes_on_refusing_gets_a_new_login_every_two_minutes() {
    let pool = paying(0, refusal("unauthorized worker"));
    let _rig = Rig::tuned(&pool, 100.0, |_| {});
    pass(290.0).await;
    assert_eq!(pool.state().dials.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn refusals_that_quote_a_hash_are_one_reason_and_one_event_that_counts_them_all() {
    let (log, pool) = (
        Log::capture(),
        paying(50, |request| {
            let why = format!(
                "Low difficulty share: work {:064x} at {:e}.",
                fastrand::u128(..),
                fastrand::f64()
            );
            vec![json!({"id": request["id"], "error": [23, why]})]
        }),
    );
    let rig = Rig::start(&[&pool]);
    rig.mine(40).await;
    let page = rig.status_page();
    let rejected = &page["shares"]["rejected"];
    assert_eq!(
        page["shares"]["reject_reasons"],
        json!({"Low difficulty share: work HASH at N.": rejected})
    );
    let is_rejection = |event: &&Value| event["message"].as_str().unwrap().contains("rejected a");
    let events = page["events"].as_array().unwrap().iter().filter(is_rejection);
    assert_eq!(Vec::from_iter(events.map(|event| &event["count"])), [rejected]);
    assert!(log.text().matches("rejected a share").count() < 15);
}

/// Its jobs have bits at which one nonce in 100 is a block, and so is nearly every share.
fn with_bits_of_a_share(pool: MockPool) -> MockPool {
    let mut job = pool.state().random_job(true);
    job[6] = "20028f5c".into();
    pool.state().job = Some(job);
    pool
}

#[tokio::test(start_paused = true)]
async fn a_block_that_a_pool_does_not_take_is_logged_with_its_header_however_it_is_lost() {
    let (log, pool) = (Log::capture(), with_bits_of_a_share(paying(0, |_| vec![HANG_UP])));
    let rig = Rig::tuned(&pool, SLOW / 10.0, |_| {});
    until("a share", || !pool.state().shares.is_empty()).await;
    pool.kill();
    pass(75.0).await;
    let header = hex::encode(&pool.state().shares[0].header);
    log.assert_has(&format!(
        "never answered a share that meets the network's target, with header {header}"
    ));
    log.assert_has("could not be sent a share that meets the network's target, with header ");
    assert_eq!(rig.finish().await.blocks, 0);
}

#[tokio::test(start_paused = true)]
async fn a_block_that_is_lost_just_after_one_was_taken_raises_no_alarm() {
    let (log, pool) = (Log::capture(), with_bits_of_a_share(MockPool::new("pool", "sha256d")));
    let rig = Rig::start(&[&pool]);
    rig.mine(3).await;
    pool.kill();
    pass(5.0).await;
    let totals = rig.finish().await;
    assert!(totals.blocks > 0 && totals.dropped > 0, "{totals:?}");
    assert!(!log.text().contains("a block may be lost"), "{}", log.text());
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_sends_the_shares_bits_as_knots_do_has_found_no_block() {
    let (log, pool) = (Log::capture(), with_bits_of_a_share(MockPool::new("pool", "sia")));
    let rig = Rig::start(&[&pool]);
    rig.mine(20).await;
    assert!(rig.finish().await.blocks == 0 && !log.text().contains("found a block"));
}
