//! Choosing among pools, and reloading the list.

use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::simulation::mock_pool::{MockPool, Verdict, one_in, reply};
use crate::simulation::rig::{Log, Rig, SLOW, list, pass, renamed, seconds, until};
use crate::source::failover::FailoverSettings;
use crate::source::status::UpstreamState::{Down, Mining, Standby};
use crate::work::algorithm;

fn two_pools() -> (MockPool, MockPool) {
    (MockPool::new("first", "sha256d"), MockPool::new("backup", "blake2b"))
}

fn refuse_logins(pool: &MockPool) {
    pool.on("mining.authorize", |request, messages| messages[0] = reply(request, false.into()));
}

#[tokio::test(start_paused = true)]
async fn a_killed_pool_gives_way_at_once_and_is_taken_back_after_the_hold_time() {
    let (first, backup) = two_pools();
    let rig = Rig::start(&[&first, &backup]);
    rig.mine(5).await;
    assert_eq!((rig.states(), backup.count(Verdict::Accepted)), (vec![Mining, Standby], 0));

    first.kill();
    assert!(until("the backup", || backup.count(Verdict::Accepted) > 0).await < seconds(2.0));
    pass(30.0).await;
    assert_eq!(rig.states(), [Down, Mining]);

    first.state().is_listening = true;
    until("the first pool", || rig.states()[0] == Standby).await;
    pass(9.0).await;
    first.hang_up();
    pass(0.1).await;
    until("the first pool again", || rig.states()[0] == Standby).await;
    let held = until("the return", || rig.states() == [Mining, Standby]).await;
    assert!((9.9..10.1).contains(&held.as_secs_f64()), "{held:?}");
    let returned = Instant::now();
    rig.mine(5).await;
    assert!(!first.accepted_since(returned).is_empty());
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_pool_gives_way_within_either_timeout() {
    for (silence, reply, named) in [(3.0, 30.0, "silence_timeout"), (300.0, 3.0, "reply_timeout")] {
        let (first, backup) = two_pools();
        let impatient = first.settings_with(|settings| {
            settings.protocol.silence_timeout = seconds(silence);
            settings.endpoint.reply_timeout = seconds(reply);
        });
        first.state().difficulty /= 20.0;
        let rig = Rig::with(&[&first, &backup], list([impatient, backup.settings()]), &[SLOW]);
        rig.mine(200).await;
        first.state().stalled_until = Instant::now() + seconds(1000.0);
        assert!(until("the backup", || rig.states() == [Down, Mining]).await < seconds(3.1));
        assert!(rig.error().await.contains(named));
        rig.mine(5).await;
        assert!(rig.finish().await.unanswered > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_sends_jobs_but_refuses_the_login_is_not_alive() {
    let (first, backup) = two_pools();
    first.on("mining.authorize", |request, messages| {
        messages.remove(0);
        messages.push(reply(request, false.into()));
    });
    let rig = Rig::start(&[&first, &backup]);
    pass(30.0).await;
    assert_eq!(rig.states(), [Down, Mining]);
    assert!(first.state().shares.is_empty() && first.state().dials.len() > 3);
    assert!(rig.finish().await.accepted > 200);
}

#[tokio::test(start_paused = true)]
async fn a_refused_login_is_retried_and_shows_as_down_meanwhile() {
    let pool = MockPool::new("pool", "sha256d");
    refuse_logins(&pool);
    let rig = Rig::start(&[&pool]);
    assert!(rig.error().await.contains("check the user and password"));
    assert_eq!((rig.states(), rig.hashes()), (vec![Down], 0));
    pool.behave();
    assert!(until("the retry", || rig.states() == [Mining]).await < seconds(1.0));
    rig.mine(3).await;
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn refused_logins_reach_the_retry_limit_or_else_back_off() {
    let pool = MockPool::new("pool", "sha256d");
    refuse_logins(&pool);
    let limited = FailoverSettings { retry_limit: Some(1), ..list([pool.settings()]) };
    let rig = Rig::with(&[&pool], limited, &[SLOW]);
    let reason = timeout(seconds(5.0), rig.failover.gave_up()).await.unwrap();
    assert!(
        reason.contains("retry limit of 1") && reason.contains("refused the login"),
        "{reason}"
    );
    assert_eq!(pool.state().dials.len(), 2);
    pass(300.0).await;
    assert!((10..30).contains(&pool.state().dials.len()));
}

#[tokio::test(start_paused = true)]
async fn the_retry_limit_is_not_reached_while_any_pool_works() {
    let (first, backup) = two_pools();
    first.kill();
    let settings =
        FailoverSettings { retry_limit: Some(0), ..list([first.settings(), backup.settings()]) };
    let rig = Rig::with(&[&first, &backup], settings, &[SLOW]);
    assert!(timeout(seconds(10.0), rig.failover.gave_up()).await.is_err());
    backup.kill();
    assert!(timeout(seconds(1.0), rig.failover.gave_up()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_rejects_nearly_everything_is_left_if_there_is_another() {
    let (log, (first, backup)) = (Log::capture(), two_pools());
    let mut shares = 0;
    first.on("mining.submit", move |request, messages| {
        shares += 1;
        if shares % 25 != 0 {
            *messages = vec![json!({"id": request["id"], "error": [23, "low difficulty"]})];
        }
    });
    let rig = Rig::start(&[&first, &backup]);
    assert!(until("the backup", || rig.states() == [Standby, Mining]).await < seconds(10.0));
    log.assert_has("rejects nearly every share");
    pass(30.0).await;
    assert_eq!(rig.states(), [Standby, Mining]);
    backup.kill();
    pass(0.1).await;
    assert_eq!(rig.states(), [Mining, Down]);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_unchanged_connections_and_every_count() {
    let (first, backup) = two_pools();
    first.state().difficulty /= 20.0;
    let mut rig = Rig::start(&[&first, &backup]);
    rig.mine(100).await;
    rig.reload(list([backup.settings(), first.settings()]));
    pass(2.0).await;
    assert_eq!(rig.states(), [Mining, Standby]);
    assert!(backup.count(Verdict::Accepted) > 0 && rig.failover.status()[1].shares.accepted >= 100);

    rig.reload(list([first.settings()]));
    rig.mine(100).await;
    assert_eq!((first.state().dials.len(), backup.state().dials.len()), (1, 1));

    rig.reload(list([first.settings_with(|settings| settings.login.user = "other".into())]));
    rig.mine(100).await;
    assert_eq!(first.state().shares.last().unwrap().params[0], "other");
    let totals = rig.finish().await;
    assert_eq!(totals.accepted, first.count(Verdict::Accepted) + backup.count(Verdict::Accepted));
    assert_eq!((totals.unanswered, totals.dropped), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_exhausted_pool_gives_way_within_seconds_and_returns_with_new_nonces() {
    let (first, backup) = (MockPool::new("first", "nano"), MockPool::new("backup", "blake2b"));
    first.state().range = 500;
    first.run_dry();
    let rig = Rig::start(&[&first, &backup]);
    assert!(until("the backup", || rig.states() == [Standby, Mining]).await < seconds(3.0));
    assert!(rig.error().await.contains("exhausted"));
    rig.mine(200).await;
    assert_eq!((rig.states(), first.state().dials.len()), (vec![Standby, Mining], 1));
    first.behave();
    let held = until("the return", || rig.states() == [Mining, Standby]).await;
    assert!((10.0..11.5).contains(&held.as_secs_f64()), "{held:?}");
    assert_eq!(rig.failover.status()[0].last_error, None);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_hands_out_a_trickle_of_nonces_leaves_the_devices_busy() {
    let (first, backup) = (MockPool::new("first", "nano"), MockPool::new("backup", "blake2b"));
    first.state().range = 10;
    first.run_dry();
    let rig = Rig::start(&[&first, &backup]);
    for _ in 0..60 {
        pass(1.0).await;
        first.new_job(false);
    }
    assert!(rig.hashes() as f64 > 0.75 * 60.0 * SLOW, "{}", rig.hashes());
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_leaves_the_work_the_same_repeats_none_of_it() {
    let pool = MockPool::new("pool", "sha256d");
    pool.state().has_one_extranonce = true;
    pool.state().extranonce2_size = 1;
    let mut rig = Rig::start(&[&pool]);
    for number in 0..4 {
        rig.mine(10).await;
        rig.reload(list([pool.settings_with(|settings| match number {
            0 => settings.algorithm = algorithm("sha256+sha256"),
            1 => settings.algorithm = renamed(&settings.algorithm),
            2 => settings.protocol.time_rolling = seconds(0.0),
            _ => {}
        })]));
    }
    rig.mine(10).await;
    assert_eq!(pool.state().dials.len(), 5);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn no_share_is_sent_again_after_a_reload_even_if_the_jobs_only_overlap() {
    let pool = MockPool::new("pool", "nano");
    pool.state().difficulty = one_in(10);
    let mut rig = Rig::start(&[&pool]);
    rig.mine(50).await;
    pool.state().job.as_mut().unwrap()[0]["nonce_last"] = "ffffffffffffffff".into();
    rig.reload(list([pool.settings_with(|settings| settings.login.user = "other".into())]));
    rig.mine(50).await;
    assert!(pool.count(Verdict::Duplicate) == 0 && rig.failover.totals().dropped >= 50);
}

#[tokio::test(start_paused = true)]
async fn thirty_pools_with_huge_coinbases_are_all_connected_and_the_last_takes_over_at_once() {
    let pools = Vec::from_iter((0..30).map(|n| MockPool::new(&format!("p{n}"), "sha256d")));
    pools.iter().for_each(|pool| pool.state().coinbase_bytes = 200_000);
    let rig = Rig::start(&Vec::from_iter(&pools));
    until("all", || rig.states().iter().all(|state| matches!(state, Mining | Standby))).await;
    pools[..29].iter().for_each(MockPool::kill);
    let took = until("the last pool", || pools[29].count(Verdict::Accepted) > 0).await;
    assert!(took < seconds(2.0) && pools[29].state().dials.len() == 1, "{took:?}");
    rig.finish().await;
}
