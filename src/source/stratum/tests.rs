//! The session alone: against captured traffic, and against damaged input.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::message::{Message, approval};
use super::session::{Action, Session};
use super::{StratumSettings, WorkMemory, dialect, fuzz};
use crate::source::settings::UpstreamSettings;
use crate::source::status::Outcome;
use crate::work::{Catalog, CoinbaseHash, Hit, Job, Report, UpstreamId, algorithm};

/// A session that is played the pool's side of a conversation.
struct Replay {
    session: Session,
    now: Instant,
    /// The latest request of each method.
    requests: HashMap<String, Value>,
    offered: Vec<Arc<Job>>,
    outcomes: Vec<Outcome>,
}

impl Replay {
    fn new(algorithm_name: &str, coinbase_hash: CoinbaseHash) -> Self {
        let pool = UpstreamSettings::new(
            "w1:x@pool.example:1".parse().unwrap(),
            algorithm(algorithm_name),
        );
        let (pool, now) = (
            pool.speaking(StratumSettings {
                coinbase_hash,
                ..StratumSettings::fitting(&pool.algorithm)
            }),
            Instant::now(),
        );
        let (memory, catalog) = (WorkMemory::default(), watch::channel(Catalog::built_in()).1);
        let mut session = Session::new(Arc::new(pool), UpstreamId(1), memory, catalog, now);
        session.connected(now);
        let mut replay = Self {
            session,
            now,
            requests: HashMap::new(),
            offered: Vec::new(),
            outcomes: Vec::new(),
        };
        replay.settle();
        replay
    }

    fn settle(&mut self) {
        self.session.tick(self.now).unwrap();
        for action in self.session.take_actions() {
            match action {
                Action::Send(line) | Action::SendSecret { line, .. } => {
                    let request: Value = serde_json::from_str(&line).unwrap();
                    self.requests.insert(request["method"].as_str().unwrap().into(), request);
                }
                Action::Offer(job, _) => self.offered.push(job),
                Action::Count { outcome, .. } => self.outcomes.push(outcome),
            }
        }
    }

    fn receive(&mut self, message: &Value) {
        self.session.receive(&message.to_string(), self.now).unwrap();
        self.settle();
    }

    /// Gives `reply` the id of the session's own request. Returns that request's parameters.
    fn answer(&mut self, method: &str, mut reply: Value) -> Option<Value> {
        let request = self.requests.remove(method)?;
        reply["id"] = request["id"].clone();
        self.receive(&reply);
        Some(request["params"].clone())
    }

    /// Reports the captured share's nonce, if it is a hit. `headers` are those of the job's templates.
    fn find(&mut self, job: &Arc<Job>, headers: &[Vec<u8>], share: &Value) {
        let word = |index: usize| u32::from_str_radix(share[index].as_str().unwrap(), 16).unwrap();
        let (template, nonce) = (u64::from(word(2).swap_bytes()), u64::from(word(4)));
        let mut header = headers[template as usize].clone();
        job.algorithm().layout().place_nonce(&mut header, nonce);
        let digest = job.algorithm().digest(&header);
        if job.target.is_met_by(job.algorithm().rule(), &digest) {
            let hit = Hit { job: job.clone(), device: 0, template, nonce, header, digest };
            self.session.report(Report::Hit(hit), self.now);
            self.settle();
        }
    }
}

fn first_headers(job: &Job) -> Vec<Vec<u8>> {
    let leases: Vec<_> = (0..3).filter_map(|_| job.space.lease(u32::MAX)).collect();
    let mut headers: Vec<Vec<u8>> = leases.iter().map(|lease| lease.header.to_vec()).collect();
    headers.dedup();
    headers
}

/// The session has to send exactly those of the captured shares that the pool accepted. Returns
/// their number, and the reasons for the others.
fn replay(file: &str, algorithm_name: &str) -> (usize, Vec<String>) {
    let shared = std::env::var_os("HASHLOOM_SHARED").expect("HASHLOOM_SHARED is set");
    let text = std::fs::read_to_string(Path::new(&shared).join("transcripts").join(file)).unwrap();
    let mut replay = Replay::new(algorithm_name, CoinbaseHash::default());
    let (mut jobs, mut asked, mut reasons) = (HashMap::new(), Value::Null, Vec::new());
    let (mut names, mut accepted) = (Vec::new(), 0);
    for record in text.lines().map(|record| serde_json::from_str::<Value>(record).unwrap()) {
        let line = record["line"].as_str().unwrap();
        let message: Value = serde_json::from_str(line).unwrap();
        if record["dir"] == "c2s" {
            asked = message;
            if let Some((job, headers)) =
                asked["params"][1].as_str().and_then(|name| jobs.get(name))
            {
                replay.find(job, Vec::as_slice(headers), &asked["params"]);
            }
        } else if let Some(Message::Reply { result, .. }) = Message::parse(line) {
            let sent = replay.answer(asked["method"].as_str().unwrap(), message);
            match result.and_then(approval) {
                _ if asked["method"] != "mining.submit" => assert!(sent.is_some()),
                Ok(()) => {
                    assert_eq!(sent.as_ref(), Some(&asked["params"]));
                    accepted += 1;
                }
                Err(refusal) => {
                    assert_eq!(sent, None);
                    reasons.push(refusal.reason());
                }
            }
        } else {
            names.extend(message["params"][0].as_str().map(str::to_owned));
            replay.receive(&message);
        }
        for job in replay.offered.drain(..) {
            jobs.insert(names.remove(0), (job.clone(), first_headers(&job)));
        }
    }
    assert_eq!(replay.outcomes.iter().filter(|&it| *it == Outcome::Accepted).count(), accepted);
    (accepted, reasons)
}

#[test]
#[ignore = "needs HASHLOOM_SHARED"]
fn captured_sessions_yield_the_same_shares() {
    for (file, algorithm) in [
        ("nomp-bcoin-sha256d-cpuminer.jsonl", "sha256d"),
        ("nomp-bcoin-luffa-cpuminer-multi.jsonl", "luffa"),
        ("nomp-bcoin-blake2b-cpuminer-multi.jsonl", "blake2b"),
    ] {
        let (accepted, reasons) = replay(file, algorithm);
        assert!(accepted >= 7 && reasons.is_empty(), "{file}: {accepted}, {reasons:?}");
    }
}

#[test]
#[ignore = "needs HASHLOOM_SHARED"]
fn none_of_the_captured_bad_shares_would_be_sent() {
    let (accepted, reasons) = replay("nomp-bcoin-sha256d-errors-probe.jsonl", "sha256d");
    assert_eq!((accepted, reasons.len(), reasons[0].as_str()), (1, 4, "duplicate share"));
}

fn notify(time: &str) -> Value {
    let (previous, entry) = ("11".repeat(32), "22".repeat(32));
    let params = json!(["j", previous, "01", "02", [entry], "20000000", "1d00ffff", time, true]);
    json!({"method": "mining.notify", "params": params})
}

#[test]
fn a_single_coinbase_hash_still_joins_the_branch_with_two() {
    let mut replay = Replay::new("sha256d", "sha256".parse().unwrap());
    replay.answer("mining.subscribe", json!({"result": [[], "aa", 1]}));
    replay.answer("mining.authorize", json!({"result": true}));
    replay.receive(&notify("6b2e53ce"));
    let leaf = algorithm("sha256").chain().digest(&[0x01, 0xaa, 0x00, 0x02]).unwrap();
    let root = algorithm("sha256d").chain().digest(&[leaf, vec![0x22; 32]].concat()).unwrap();
    assert_eq!(first_headers(&replay.offered[0])[0][36..68], root);
}

/// Decred's block 794,368, cut up as dcrpool would send it.
#[test]
fn a_real_decred_block_is_rebuilt_from_its_job() {
    let block = "0a000000f04e765c994d860e77afcd25ea4704965ed00974c6d893c20000000000000000609e379d61a43226fc875bf232c5406085109932a13e3d226e1f6d0362772abe5ff6678090180b3534830a6daae8b02ccec81c628fca089907720ca15363838f01009f1e7b7d200705000b007d9f0000a6a5001b097f8c8205000000001f0c00cf7e00008af1ed64bd193281b6233e65040b01a00000000000000000000000000000000000000000000000000a000000";
    let part = |bytes: std::ops::Range<usize>| &block[2 * bytes.start..2 * bytes.end];
    let mut replay = Replay::new("decred", CoinbaseHash::default());
    replay.answer("mining.subscribe", json!({"result": [[], part(144..148), 0]}));
    replay.answer("mining.authorize", json!({"result": true}));
    let rest = [part(36..136), &"ff".repeat(12), part(148..180)].concat();
    let params =
        json!(["j", part(4..36), rest, "", [], part(0..4), part(116..120), part(136..140), true]);
    replay.receive(&json!({"method": "mining.notify", "params": params}));
    let (job, mut header) = (&replay.offered[0], first_headers(&replay.offered[0]).remove(0));
    job.algorithm().layout().place_nonce(&mut header, 0x8132_19bd);
    assert!(job.target.is_met_by(job.algorithm().rule(), &job.algorithm().digest(&header)));
    assert_eq!(hex::encode(header), block);
}

#[test]
fn damaged_conversations_cause_no_panic() {
    let template = json!({"method": "mining.template", "params": [{
        "job_id": "j", "header": "00".repeat(80), "target": "ff", "nonce_first": "0", "nonce_last": "9", "clean": true,
    }]});
    let mut decred = notify("ce532e6b");
    decred["params"][2] = "33".repeat(144).into();
    let tari = json!({"method": "job", "params": {
        "job_id": "j", "blob": "11".repeat(32), "target": "ffffffff00000000", "xn": "ab09",
    }});
    let mut random = fastrand::Rng::with_seed(1);
    for (name, first_id, job) in [
        ("sha256d", 2, notify("fffffffe")),
        ("sia", 1, notify("ce532e6b00000000")),
        ("decred", 1, decred),
        ("sha3x", 0, tari),
        ("nano", 1, template),
    ] {
        let dialect = dialect::fitting(&algorithm(name));
        let conversation = [
            json!({"id": first_id - 1, "result": {"version-rolling": true, "version-rolling.mask": "1fffe000"}}),
            json!({"id": first_id, "result": [[["mining.notify", "s"]], "aa", 1]}),
            json!({"id": first_id + 1, "result": true}),
            json!({"method": "mining.set_difficulty", "params": [1e-3]}),
            job.clone(),
            json!({"method": "mining.set_extranonce", "params": ["bb", 0]}),
            job,
            json!({"id": 5, "error": [23, "low 0.1"]}),
            json!({"method": "client.reconnect", "params": ["", "1", 2]}),
        ];
        let whole = conversation.map(|message| message.to_string()).join("\n").into_bytes();
        assert!(fuzz::session(dialect, &whole).iter().any(|line| line.contains("submit")));
        for _ in 0..500 {
            let mut damaged = whole.clone();
            for _ in 0..random.usize(1..4) {
                damaged[random.usize(..whole.len())] =
                    random.choice(*b"09f-e.\",[]{ \xff").unwrap();
            }
            fuzz::session(dialect, &damaged);
        }
    }
}
