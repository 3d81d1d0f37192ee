//! Logging in, staying in, and being sent elsewhere.

use serde_json::{Value, json};
use tokio::time::{Instant, advance};

use crate::secret::Password;
use crate::simulation::mock_pool::{HANG_UP, MockPool, PASSWORD, notification, one_in, reply};
use crate::simulation::rig::{Log, Rig, SLOW, list, pass, seconds, until};
use crate::source::failover::FailoverSettings;
use crate::source::status::UpstreamState::Mining;

fn pool() -> MockPool {
    MockPool::new("pool", "sha256d")
}

#[tokio::test(start_paused = true)]
async fn one_job_is_mined_for_twenty_minutes_unless_a_job_timeout_is_set() {
    let (quiet, limited) = (pool(), pool());
    let rig = Rig::tuned(&quiet, 50.0, |_| {});
    pass(20.0 * 60.0).await;
    assert_eq!(quiet.state().dials.len(), 1);
    assert!(rig.finish().await.accepted > 400);

    let rig =
        Rig::tuned(&limited, SLOW, |settings| settings.protocol.job_timeout = Some(seconds(5.0)));
    assert!(rig.error().await.contains("no new job (job_timeout)"));
}

#[tokio::test(start_paused = true)]
async fn time_in_which_the_process_stood_still_counts_against_no_pool() {
    let pool = pool();
    pool.state().difficulty = one_in(10);
    let rig = Rig::tuned(&pool, SLOW, |settings| {
        settings.endpoint.reply_timeout = seconds(3.0);
        settings.protocol.silence_timeout = seconds(3.0);
    });
    // First in the middle of the login, and then with shares awaiting replies.
    for _ in 0..3 {
        // The replies come only after the thaw, as to a machine that was paused.
        pool.state().stalled_until = Instant::now() + seconds(5.0);
        pass(0.5).await;
        advance(seconds(4.0)).await;
        rig.mine(200).await;
    }
    assert_eq!(pool.state().dials.len(), 1);
    pool.state().stalled_until = Instant::now() + seconds(100.0);
    assert!(until("a timeout", || rig.states() != [Mining]).await < seconds(3.1));
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_sends_requests_but_does_not_read_is_dropped() {
    let pool = pool();
    let rig = Rig::start(&[&pool]);
    rig.mine(1).await;
    pool.state().is_deaf = true;
    let ping = format!("{}\n", json!({"id": "\u{1}".repeat(1024), "method": "mining.ping"}));
    pool.send_bytes(ping.repeat(40).as_bytes());
    assert!(rig.error().await.contains("stopped reading"));
}

#[tokio::test(start_paused = true)]
async fn a_first_job_is_mined_however_early_it_comes() {
    // Of the four messages of a login, which are sent in answer to subscribe and to authorize.
    let orders: [(&[usize], &[usize]); 4] =
        [(&[0], &[1, 2, 3]), (&[0], &[2, 3, 1]), (&[0, 2, 3], &[1]), (&[2, 3, 0], &[1])];
    for (after_subscribe, after_authorize) in orders {
        let pool = pool();
        let job = pool.state().random_job(false);
        pool.state().job = Some(job.clone());
        let difficulty = notification("mining.set_difficulty", json!([pool.state().difficulty]));
        let mut login = [Value::Null, Value::Null, difficulty, notification("mining.notify", job)];
        pool.state().quirk = Box::new(move |request, messages| {
            let (slot, order) = match request["method"].as_str() {
                Some("mining.subscribe") => (0, after_subscribe),
                Some("mining.authorize") => (1, after_authorize),
                _ => return,
            };
            login[slot] = messages.remove(0);
            *messages = order.iter().map(|&index| login[index].clone()).collect();
        });
        let rig = Rig::start(&[&pool]);
        rig.mine(3).await;
        assert_eq!(pool.requests("mining.subscribe").len(), 1);
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn configure_goes_first_and_mining_goes_on_whatever_becomes_of_it() {
    let error = json!({"id": 1, "result": null, "error": [20, "Not supported", null]});
    let declined = json!({"id": 1, "result": {"version-rolling": "no"}, "error": null});
    for answer in [vec![], vec![error], vec![declined], vec![HANG_UP]] {
        let pool = pool();
        pool.on("mining.configure", move |_, messages| messages.clone_from(&answer));
        let rig = Rig::start(&[&pool]);
        rig.mine(3).await;
        assert_eq!(pool.state().received[0]["method"], "mining.configure");
        assert_eq!(pool.requests("mining.configure").len(), 1);
        assert_eq!(pool.state().shares[0].params.as_array().unwrap().len(), 5);
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_hangs_up_on_extranonce_subscribe_is_not_asked_again() {
    let pool = pool();
    pool.on("mining.extranonce.subscribe", |_, messages| *messages = vec![HANG_UP]);
    let rig = Rig::start(&[&pool]);
    rig.mine(30).await;
    assert_eq!(pool.state().dials.len(), 2);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_subscription_is_tried_without_parameters() {
    let pool = pool();
    pool.on("mining.subscribe", |request, messages| {
        if request["params"] != json!([]) {
            *messages = vec![json!({"id": request["id"], "error": [20, "no", null]})];
        }
    });
    let rig = Rig::tuned(&pool, SLOW, |settings| {
        (settings.protocol.version_rolling, settings.protocol.extranonce_subscribe) =
            (false, false);
    });
    rig.mine(1).await;
    let received = pool.state().received.clone();
    let methods: Vec<&str> = received.iter().filter_map(|line| line["method"].as_str()).collect();
    let wanted = ["subscribe", "subscribe", "authorize", "submit"];
    assert_eq!(methods[..4], wanted.map(|name| format!("mining.{name}")));
}

#[tokio::test(start_paused = true)]
async fn the_pools_own_requests_are_answered_and_its_words_stay_text() {
    let (log, pool) = (Log::capture(), pool());
    let rig = Rig::start(&[&pool]);
    rig.mine(1).await;
    for (id, method) in [(2, "mining.ping"), (3, "client.get_version"), (4, "client.get_stats")] {
        pool.send_bytes(format!("{}\n", json!({"id": id, "method": method})).as_bytes());
    }
    pool.send_bytes(
        b"{\"id\":\"m\",\"method\":\"client.show_message\",\"params\":[\"caf\xe9\"]}\n",
    );
    pool.send_bytes(b"not JSON\n");
    for _ in 0..1000 {
        pool.send("client.show_message", json!([format!("a\nb\u{1b}[2J{}", "c".repeat(999))]));
    }
    rig.mine(10).await;
    let received = pool.state().received.clone();
    let answers: Vec<Value> =
        received.into_iter().filter(|line| line.get("method").is_none()).collect();
    let [pong, version, unknown, shown] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!(*pong, reply(&json!({"id": 2}), "pong".into()));
    assert!(version["result"].as_str().unwrap().starts_with("hashloom/"));
    assert_eq!((&unknown["id"], &unknown["error"][0]), (&json!(4), &json!(20)));
    assert_eq!(*shown, reply(&json!({"id": "m"}), true.into()));
    log.assert_has(r"says: a\nb\u{1b}[2Jccc");
    assert!(log.text().len() < 5000 && pool.state().dials.len() == 1);
}

#[tokio::test(start_paused = true)]
async fn no_log_shows_the_password_even_if_the_pool_repeats_it() {
    let (log, pool, terse) = (Log::capture(), pool(), MockPool::new("terse", "sha256d"));
    pool.on("mining.authorize", |request, messages| {
        *messages = vec![json!({"id": request["id"], "error": format!("bad password {PASSWORD}")})];
    });
    let short = terse.settings_with(|settings| settings.login.password = Password::new("q7"));
    let settings = FailoverSettings { log_wire: true, ..list([pool.settings(), short]) };
    let rig = Rig::with(&[&pool, &terse], settings, &[SLOW]);
    assert!(rig.error().await.contains("bad password [hidden]"));
    rig.mine(1).await;
    pool.behave();
    until("the login", || rig.failover.status()[0].last_error.is_none()).await;
    pool.send_bytes(br#"{"method":"client.show_message","params":["hunter\u00222"]}"#);
    pool.send_bytes(b"\n");
    pass(0.1).await;
    log.assert_has("says: [hidden]");
    log.assert_has(r#""method":"mining.authorize","params":["rig","[hidden]"]"#);
    log.assert_has(r#"terse.test:3333 < {"#);
    assert!(!log.text().contains("hunter") && !log.text().contains("q7"));
    assert_eq!(pool.requests("mining.authorize")[0]["params"][1], PASSWORD);
}

#[tokio::test(start_paused = true)]
async fn no_log_or_status_shows_the_path_the_proxys_password_or_the_basic_header() {
    let (log, pool) = (Log::capture(), pool());
    // The last is `rig:` and the password, in base64.
    let echo = "no /v2%2FAPIKEY123456 for token98765 via pr0xy-pw as cmlnOmh1bnRlciIy";
    pool.on("mining.authorize", move |request, messages| {
        *messages = vec![json!({"id": request["id"], "error": echo})];
    });
    let secretive = pool.settings_with(|settings| {
        settings.endpoint.url.path = "/v2/APIKEY123456?token=TOKEN98765".into();
        settings.endpoint.proxy = "socks5://me:pr0xy-pw@proxy.test".parse().ok();
    });
    let rig =
        Rig::with(&[&pool], FailoverSettings { log_wire: true, ..list([secretive]) }, &[SLOW]);
    let hidden = "no [hidden] for [hidden] via [hidden] as [hidden]";
    assert!(rig.error().await.contains(hidden));
    log.assert_has(&format!(r#"< {{"error":"{hidden}""#));
}

#[tokio::test(start_paused = true)]
async fn a_redirect_to_another_host_is_followed_only_if_the_operator_listed_it() {
    let (log, pool, other) = (Log::capture(), pool(), MockPool::new("other", "sha256d"));
    let mut rig = Rig::with(&[&pool, &other], list([pool.settings()]), &[SLOW]);
    rig.mine(1).await;
    pool.send("client.reconnect", json!([other.host, 3333, 0]));
    rig.mine(20).await;
    log.assert_has("list it in redirect_hosts");
    assert_eq!((pool.state().dials.len(), other.state().dials.len()), (1, 0));

    let redirect_hosts = vec!["Other.Test".into()];
    rig.reload(list([
        pool.settings_with(|settings| settings.protocol.redirect_hosts = redirect_hosts.into())
    ]));
    rig.mine(20).await;
    pool.send("client.reconnect", json!([other.host, 3333, 0]));
    until("shares at the other host", || !other.state().shares.is_empty()).await;
    other.kill();
    until("the way home", || pool.state().dials.len() == 3).await;
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_redirect_on_the_same_host_is_followed_with_tls_and_a_bounded_wait() {
    let pool = pool();
    let mut settings = FailoverSettings { retry_limit: Some(0), ..list([pool.settings()]) };
    settings.upstreams[0].endpoint.url = "stratum+ssl://pool.test:3333".parse().unwrap();
    let rig = Rig::with(&[&pool], settings, &[SLOW]);
    for (params, port, wait) in [
        (json!(["POOL.test", 4444, 2]), 4444, 2.0),
        (json!(["", "5555", "2"]), 5555, 2.0),
        (json!([]), 5555, 0.0),
        (json!([null, null, u64::MAX]), 5555, 30.0),
    ] {
        rig.mine(10).await;
        let dials = pool.state().dials.len();
        pool.send("client.reconnect", params);
        let waited = until("the redirect", || pool.state().dials.len() > dials).await;
        let url = pool.state().dials[dials].1.url.clone();
        assert_eq!(url.to_string(), format!("stratum+ssl://pool.test:{port}"));
        assert!((wait..wait + 0.1).contains(&waited.as_secs_f64()), "{waited:?}");
    }
    rig.mine(10).await;
    assert!(tokio::time::timeout(seconds(0.1), rig.failover.gave_up()).await.is_err());
    assert_eq!(rig.finish().await.unanswered, 0);
}

#[tokio::test(start_paused = true)]
async fn a_redirect_loop_counts_as_a_failure() {
    let pool = pool();
    pool.state().difficulty = one_in(1_000_000);
    pool.on("mining.subscribe", |_, messages| {
        *messages = vec![notification("client.reconnect", json!(["", 4444])), HANG_UP];
    });
    let rig = Rig::start(&[&pool]);
    assert!(rig.error().await.contains("redirected more than 5 times"));
    assert_eq!(pool.state().dials.len(), 6);
    pool.behave();
    until("the retry", || rig.states() == [Mining]).await;
    assert_eq!(pool.state().dials[6].1.url.port, 3333);
}
