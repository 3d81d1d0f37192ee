//! Sessions on a virtual clock. The integration tests cover real shares in every dialect.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::session::Session;
use super::{Mode, Setup, test_session};
use crate::source::stratum::dialect;
use crate::work::algorithm;

/// Every hash meets it.
const TRIVIAL: Option<f64> = Some(1e-12);
const JOB_INTERVAL: Duration = Duration::from_secs(30);
const UNIX_TIME: u32 = 0x6000_0000;

fn messages(session: &mut Session) -> Vec<Value> {
    session.take_messages().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

struct Miner {
    session: Session,
    now: Instant,
    notifications: Vec<Value>,
}

impl Miner {
    fn connect(name: &str, dialect: &str, fixed_difficulty: Option<f64>) -> Self {
        let algorithm = algorithm(name);
        let dialect = *dialect::ALL.iter().find(|known| known.name() == dialect).unwrap();
        let setup = Setup {
            algorithm,
            dialect,
            fixed_difficulty,
            job_interval: JOB_INTERVAL,
            mode: Mode::Test,
        };
        let now = Instant::now();
        let session = test_session(setup, UNIX_TIME, now);
        Self { session, now, notifications: Vec::new() }
    }

    fn log_in(name: &str, dialect: &str, fixed_difficulty: Option<f64>) -> Self {
        let mut miner = Self::connect(name, dialect, fixed_difficulty);
        miner.call("mining.subscribe", json!([]));
        assert_eq!(miner.call("mining.authorize", json!(["w", "x"])), true);
        miner
    }

    /// The reply's result, or else its error code.
    fn call(&mut self, method: &str, params: Value) -> Value {
        let line = json!({"id": 1, "method": method, "params": params}).to_string();
        self.session.handle_line(&line, self.now).unwrap();
        let mut messages = messages(&mut self.session);
        let reply = messages.remove(0);
        self.notifications.extend(messages);
        if reply["error"].is_null() { reply["result"].clone() } else { reply["error"][0].clone() }
    }

    fn submit(&mut self, fields: &[&str]) -> Value {
        self.call("mining.submit", json!([&["w"], fields].concat()))
    }

    fn wait(&mut self) -> Result<(), String> {
        self.now = self.session.deadline().unwrap();
        self.session.handle_time(self.now)?;
        self.notifications.extend(messages(&mut self.session));
        Ok(())
    }

    fn newest(&self) -> &Value {
        &self.notifications.last().unwrap()["params"]
    }
}

#[test]
fn each_kind_of_bad_share_gets_its_code() {
    let share = ["1", "00000000", "60000000", "0000002a"];
    let mut miner = Miner::connect("sha256d", "bitcoin", TRIVIAL);
    assert_eq!(miner.submit(&share), 25);
    miner.call("mining.subscribe", json!([]));
    assert_eq!(miner.submit(&share), 24);
    miner.call("mining.authorize", json!(["w", "x"]));
    assert_eq!(miner.submit(&share), true);
    assert_eq!(miner.submit(&["1", "00000000", "60000000", "0000002A"]), 22);
    assert_eq!(miner.submit(&["2", "00000000", "60000000", "0000002a"]), 21);
    assert_eq!(miner.submit(&["1", "00000000", "60001c20", "0000002a"]), true);
    for malformed in [
        &["1", "000000", "60000000", "0000002a"][..],
        &["1", "00000000", "5fffffff", "0000002a"],
        &["1", "00000000", "60001c21", "0000002a"],
        &["1", "00000000", "60000000", "2a"],
        &["1", "00000000", "60000000"],
    ] {
        assert_eq!(miner.submit(malformed), 20, "{malformed:?}");
    }
    assert_eq!(Miner::log_in("sha256d", "bitcoin", Some(1.0)).submit(&share), 23);
}

#[test]
fn version_bits_count_only_inside_the_agreed_mask() {
    let mut miner = Miner::log_in("sha256d", "bitcoin", TRIVIAL);
    let share = |bits| ["1", "00000000", "60000000", "00000000", bits];
    assert_eq!(miner.submit(&share("00002000")), 20);
    let wish = json!([["version-rolling", "info"], {"version-rolling.mask": "0000ffff"}]);
    assert_eq!(
        miner.call("mining.configure", wish),
        json!({"version-rolling": true, "version-rolling.mask": "0000e000", "info": false})
    );
    assert_eq!(miner.submit(&share("00002000")), true);
    assert_eq!(miner.submit(&share("00004000")), true);
    assert_eq!(miner.submit(&share("00010000")), 20);
}

#[test]
fn a_sia_nonce_is_little_endian_and_a_multiple_of_the_step() {
    let mut miner = Miner::log_in("sia", "sia", TRIVIAL);
    assert_eq!(miner.submit(&["1", "00000000", "0000006000000000", "f103000000000000"]), true);
    assert_eq!(miner.submit(&["1", "00000000", "0000006000000000", "f203000000000000"]), 20);
}

#[test]
fn a_tari_login_brings_a_job_and_each_nonce_has_to_begin_with_its_xn() {
    let mut miner = Miner::connect("sha3x", "tari", TRIVIAL);
    let mut ask = |method: &str, params: Value| {
        let line = json!({"id": 1, "method": method, "params": params}).to_string();
        miner.session.handle_line(&line, miner.now).unwrap();
        let [reply] = messages(&mut miner.session).try_into().unwrap();
        reply
    };
    let share = |nonce: String| json!({"id": "any", "job_id": "1", "nonce": nonce});
    assert_eq!(ask("submit", share("00".repeat(8)))["error"], "unauthorized worker");
    let job = ask("login", json!({"login": "w"}))["result"]["job"].take();
    assert_eq!(job["target"], "ffffffffffffffff");
    let nonce = format!("{}000000000001", job["xn"].as_str().unwrap());
    assert_eq!(ask("submit", share(nonce.clone()))["result"], true);
    assert_eq!(ask("submit", share(nonce))["error"], "duplicate share");
    assert!(ask("submit", share("00".repeat(8)))["error"].as_str().unwrap().contains("xn"));
}

#[test]
fn templates_queue_on_request_and_a_new_block_voids_them() {
    let mut miner = Miner::log_in("nano", "template", TRIVIAL);
    assert_eq!(miner.call("mining.get_template", json!([])), true);
    assert_eq!(miner.newest()[0]["clean"], false);
    assert_eq!(miner.submit(&["1", "0000000000000001"]), true);
    assert_eq!(miner.submit(&["2", "0000000000000001"]), true);
    miner.wait().unwrap();
    assert_eq!(miner.newest()[0]["clean"], true);
    assert_eq!(miner.submit(&["2", "0000000000000002"]), 21);
}

#[test]
fn an_at_least_target_is_as_hard_as_its_mirror() {
    let miner = Miner::log_in("nano", "template", Some(1.0));
    assert_eq!(miner.newest()[0]["target"], "ffffffff0000ffff");
}

#[test]
fn a_job_keeps_its_difficulty_and_outlives_a_change() {
    let mut miner = Miner::log_in("sha256d", "bitcoin", None);
    while miner.session.deadline().unwrap() < miner.now + Duration::from_millis(500) {
        miner.wait().unwrap();
    }
    let easiest = miner.newest()[0].as_str().unwrap().to_owned();
    let time = miner.newest()[7].as_str().unwrap().to_owned();
    miner.call("mining.suggest_difficulty", json!([1000]));
    assert_eq!(miner.notifications[miner.notifications.len() - 2]["params"], json!([1000.0]));
    let mut verdicts = |job: &str| -> Vec<Value> {
        (0..2000).map(|n| miner.submit(&[job, "00000000", &time, &format!("{n:08x}")])).collect()
    };
    assert!(verdicts("1").iter().all(|verdict| verdict == 23));
    assert!(verdicts(&easiest).contains(&json!(true)));
}

#[test]
fn a_miner_that_never_leaves_its_job_cannot_grow_the_record_of_shares() {
    let mut miner = Miner::log_in("blake2b", "template", TRIVIAL);
    let first_stale = (0..20_000).find(|n| miner.submit(&["1", &format!("{n:08x}")]) != true);
    assert_eq!(first_stale, Some(16_385));
    assert_eq!(miner.submit(&["2", "00000000"]), true);
}

#[test]
fn silence_and_nonsense_end_the_session_without_quoting_it() {
    let mut miner = Miner::connect("bsl", "bitcoin", None);
    assert_eq!(miner.call("mining.unheard_of", json!(null)), 20);
    let reason = miner.session.handle_line(r#""secret""#, miner.now).err().unwrap();
    assert!(!reason.contains("secret"));
    let long_id = json!({"id": "a".repeat(257), "method": "mining.ping"}).to_string();
    assert!(miner.session.handle_line(&long_id, miner.now).err().unwrap().contains("256 bytes"));
    assert_eq!(miner.wait(), Err("no login in 30s".into()));
}
