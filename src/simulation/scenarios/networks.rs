//! The `decred` and `tari` dialects, against mocks of dcrpool and go-tari-sha3x-solo-stratum.

use serde_json::{Value, json};

use crate::simulation::mock_pool::{MockPool, PASSWORD, notification, reply};
use crate::simulation::rig::{Rig, SLOW, list, pass, seconds, until};
use crate::source::status::UpstreamState::{Down, Mining, Standby};
use crate::source::stratum::StratumSettings;
use crate::work::algorithm;

fn tari_pool(gives_xn: bool) -> MockPool {
    let pool = MockPool::new("tari", "sha3x");
    pool.state().gives_xn = gives_xn;
    pool
}

#[tokio::test(start_paused = true)]
async fn decred_shares_are_accepted_and_fit_dcrpools_lines() {
    let pool = MockPool::new("pool", "decred");
    let rig = Rig::tuned(&pool, SLOW, |settings| settings.login.user = "D".repeat(60));
    rig.mine(10).await;
    pool.set_difficulty(0.5f64.powi(27));
    pool.new_job(true);
    rig.mine(10).await;
    assert_eq!(rig.failover.status()[0].difficulty, Some(7.45058e-9));
    assert!(pool.state().received.iter().all(|line| line.to_string().len() < 250));
    assert_eq!((rig.finish().await.rejected, pool.state().dials.len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_admits_only_known_miners_is_told_ours_unless_user_agent_is_set() {
    for (name, method) in [("decred", "mining.subscribe"), ("sha3x", "mining.authorize")] {
        let pool = MockPool::new("pool", name);
        pool.on(method, |request, messages| {
            let params = &request["params"];
            let why = match params.get("agent").unwrap_or(&params[0]).as_str() {
                Some("decred-gominer/2.1.0") => return,
                Some(agent) => format!("connected miner with id {agent} is unsupported"),
                None => "no user agent provided for subscribe request".into(),
            };
            *messages =
                vec![json!({"id": request["id"], "result": null, "error": [20, why, null]})];
        });
        let error = Rig::start(&[&pool]).error().await;
        assert!(error.contains("id hashloom/") && error.contains("set user_agent"), "{error}");
        let rig =
            Rig::tuned(&pool, SLOW, |it| it.protocol.user_agent = "decred-gominer/2.1.0".into());
        rig.mine(3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_of_another_era_or_network_is_named_as_the_mismatch() {
    let old = MockPool::new("pool", "decred");
    old.on("mining.authorize", |_, messages| messages[2]["params"][2] = "00".repeat(108).into());
    for (pool, mined, sign) in [
        (old, "decred", "BLAKE-256 era"),
        (MockPool::new("pool", "sha256d"), "decred", "no Decred header"),
        (MockPool::new("pool", "decred"), "sha256d", "use the decred algorithm"),
    ] {
        let rig = Rig::tuned(&pool, SLOW, |settings| {
            settings.algorithm = algorithm(mined);
            settings.protocol = StratumSettings::fitting(&settings.algorithm);
            settings.protocol.version_rolling = false;
        });
        let error = rig.error().await;
        assert!(error.contains(sign) && rig.hashes() == 0, "{error}");
    }
}

/// Decred's 2^32 nonces last a tenth of a second, and `xn` leaves a launch's nonces consecutive.
#[tokio::test(start_paused = true)]
async fn neither_short_templates_nor_xn_cost_any_speed() {
    for (pool, speed, templates) in
        [(MockPool::new("pool", "decred"), 40e9, 28), (tari_pool(true), 1.5e9, 1)]
    {
        pool.state().difficulty = 1.0;
        let rig = Rig::tuned(&pool, speed, |_| {});
        pass(1.0).await;
        let before = rig.hashes();
        pass(2.0).await;
        assert!((rig.hashes() - before) as f64 > 0.985 * 2.0 * speed);
        assert!(rig.searched().len().abs_diff(templates) <= 1, "{}", rig.searched().len());
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn tari_shares_are_accepted_with_and_without_xn() {
    let pool = tari_pool(false);
    let rig = Rig::start(&[&pool]);
    for gives_xn in [true, true, false] {
        rig.mine(10).await;
        pool.state().gives_xn = gives_xn;
        pool.new_job(true);
    }
    rig.mine(10).await;
    let agent = concat!("hashloom/", env!("CARGO_PKG_VERSION"));
    let login = json!({"login": "rig", "pass": PASSWORD, "agent": agent, "algo": ["sha3x"]});
    let wanted = json!({"id": 1, "jsonrpc": "2.0", "method": "login", "params": login});
    assert_eq!(pool.state().received[0], wanted);
    assert_eq!(rig.failover.status()[0].difficulty, Some(100.0));
    let totals = rig.finish().await;
    assert_eq!((totals.rejected, totals.stale, totals.dropped), (0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_xn_that_is_given_once_holds_for_later_jobs() {
    let pool = tari_pool(true);
    let rig = Rig::start(&[&pool]);
    rig.mine(3).await;
    let xn = pool.state().job.as_ref().unwrap()[0]["xn"].as_str().unwrap().to_owned();
    pool.state().gives_xn = false;
    let later = pool.new_job(false);
    rig.mine(10).await;
    let last = pool.requests("submit").pop().unwrap()["params"].take();
    assert_eq!(last["job_id"], later[0]["job_id"]);
    assert!(last["nonce"].as_str().unwrap().starts_with(&xn), "{last}");
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn two_rigs_on_one_tari_job_search_different_nonces() {
    let pool = tari_pool(false);
    let rigs = [Rig::start(&[&pool]), Rig::start(&[&pool])];
    for rig in &rigs {
        rig.mine(20).await;
    }
    assert_eq!(rigs[0].searched(), rigs[1].searched());
    assert!(rigs.iter().all(|rig| rig.failover.totals().rejected == 0));
}

#[tokio::test(start_paused = true)]
async fn each_form_of_a_tari_verdict_counts() {
    let pool = tari_pool(true);
    let mut verdicts = vec![
        json!({"result": {"status": "OK"}, "error": null}),
        json!({"result": null, "error": null}),
        json!({"result": {"status": "duplicate"}}),
        json!({"result": false, "error": "Low difficulty share"}),
        json!({"error": {"code": -1, "message": "Block expired"}}),
    ];
    pool.on("mining.submit", move |request, messages| {
        *messages = Vec::from_iter(verdicts.pop());
        messages.iter_mut().for_each(|verdict| verdict["id"] = request["id"].clone());
    });
    let rig = Rig::start(&[&pool]);
    rig.mine(2).await;
    let totals = rig.failover.totals();
    assert_eq!((totals.accepted, totals.rejected, totals.stale), (2, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_tari_job_may_come_apart_from_the_login_or_be_refused_with_its_cause() {
    for job_goes_first in [true, false] {
        let pool = tari_pool(true);
        pool.on("mining.authorize", move |request, messages| {
            let [id, job] = ["id", "job"].map(|key| messages[0]["result"][key].clone());
            *messages = vec![reply(request, json!({"id": id})), notification("job", job)];
            messages.rotate_left(job_goes_first.into());
        });
        Rig::start(&[&pool]).mine(3).await;
    }
    for (key, value, cause) in [
        ("blob", json!("00".repeat(76)), "RandomX"),
        ("target", json!("ffff"), "16 hex digits"),
        ("xn", json!("0011223344"), "up to 4 bytes"),
        ("job_id", Value::Null, "job id"),
    ] {
        let pool = tari_pool(true);
        pool.on("mining.authorize", move |_, messages| {
            messages[0]["result"]["job"][key] = value.clone()
        });
        let error = Rig::start(&[&pool]).error().await;
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_tari_standby_stays_connected_and_takes_over_from_decred() {
    let (first, backup) = (MockPool::new("first", "decred"), tari_pool(true));
    let quiet = backup.settings_with(|settings| settings.protocol.silence_timeout = seconds(4.0));
    let rig = Rig::with(&[&first, &backup], list([first.settings(), quiet]), &[SLOW]);
    pass(10.0).await;
    assert_eq!((rig.states(), backup.state().dials.len()), (vec![Mining, Standby], 1));
    first.kill();
    until("the backup", || rig.states() == [Down, Mining]).await;
    rig.mine(10).await;
    rig.finish().await;
}
