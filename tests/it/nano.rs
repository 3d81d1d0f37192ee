//! `hashloom nano` over HTTP, as a node or a wallet sees it.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{PATIENCE, Process, eventually, hashloom, repository, shared};

const ROOT: &str = "718CC2121C3E641059BC1C2CFC45666C99E8AE922F7A807B7D07B62C995D79E2";
const EASY: &str = "fff0000000000000";
/// No device finds such work, so these requests wait until something else ends them.
const ENDLESS: &str = "ffffffffffffffff";

struct Server {
    process: Process,
    address: String,
}

impl Server {
    /// `keys` are further lines of the `[nano]` table.
    fn start(keys: &str) -> Self {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, format!("[nano]\nmax_multiplier = 1e12\n{keys}")).unwrap();
        let mut command = hashloom(&["nano", "-d", "cpu", "-t", "1", "--listen", "127.0.0.1:0"]);
        let mut process = Process::spawn(command.arg("-c").arg(config.path()));
        Self { address: listening_address(&mut process), process }
    }

    fn send_raw(&self, request: &str) -> Pending {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        Pending(stream)
    }

    fn send(&self, body: impl ToString) -> Pending {
        let body = body.to_string();
        let head = "POST / HTTP/1.1\r\nHost: localhost\r\nConnection: close";
        self.send_raw(&format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
    }

    fn wait_for_requests(&self, count: usize) {
        let expected = json!({
            "generating": count.min(1).to_string(),
            "queue_size": count.saturating_sub(1).to_string(),
        });
        eventually(&expected.to_string(), || {
            (self.send(json!({ "action": "status" })).reply().1 == expected).then_some(())
        });
    }

    #[track_caller]
    fn assert_valid(&self, root: &str, difficulty: &str, reply: (u16, Value)) {
        let (status, body) = reply;
        let question = json!({
            "action": "work_validate", "hash": root, "work": body["work"], "difficulty": difficulty,
        });
        let verdict = self.send(question).reply().1;
        assert_eq!((status, &verdict["valid"]), (200, &json!("1")), "{body}");
        assert_eq!(verdict["difficulty"], body["difficulty"]);
        assert_eq!(verdict["multiplier"], body["multiplier"]);
    }
}

fn listening_address(process: &mut Process) -> String {
    let line = process.wait_for_line("serving Nano work on");
    line.split_once("http://").unwrap().1.trim().to_owned()
}

/// A request that has been sent. Dropping it hangs up.
struct Pending(TcpStream);

impl Pending {
    /// Reads to the end of the connection, so a second answer would show.
    fn reply(mut self) -> (u16, Value) {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        assert!(head.contains("content-type: application/json"), "{head}");
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
    }
}

fn generate(root: &str, difficulty: &str) -> Value {
    json!({ "action": "work_generate", "hash": root, "difficulty": difficulty })
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
#[ignore = "needs HASHLOOM_SHARED"]
fn the_captured_session_of_nano_work_server_replays() {
    let server = Server::start("");
    let transcript = std::fs::read_to_string(shared("transcripts/nano-work-server-curl.jsonl"));
    let (mut requests, mut replies) = (HashMap::new(), 0);
    for line in transcript.unwrap().lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        let mut body: Value = serde_json::from_str(record["body"].as_str().unwrap()).unwrap();
        if record["dir"] == "c2s" {
            // The capture cancels its request at the base difficulty, which luck could end first.
            let is_cancelled = body["action"] == "work_generate"
                && body["hash"] == ROOT
                && body["difficulty"].is_null();
            if is_cancelled {
                body["difficulty"] = ENDLESS.into();
            }
            requests.insert(record["req"].clone(), server.send(body));
            if is_cancelled {
                server.wait_for_requests(1);
            }
            continue;
        }
        let mut reply = requests.remove(&record["req"]).unwrap().reply();
        // What a node's RPC gives, and nano-work-server does not.
        reply.1.as_object_mut().unwrap().retain(|key, _| key != "hash" && key != "success");
        if let Some(Value::String(hint)) = reply.1.get_mut("hint") {
            *hint = hint.replace(", work_precache", "");
        }
        assert_eq!(record["status"], reply.0);
        if body["work"].is_string() {
            assert_eq!(keys(&reply.1), keys(&body));
            server.assert_valid(ROOT, EASY, reply);
        } else {
            assert_eq!(reply.1, body);
        }
        replies += 1;
    }
    assert_eq!(replies, 8);
}

#[test]
#[ignore = "needs npm ci in tests/interop"]
fn the_nanocurrency_package_accepts_the_work() {
    let server = Server::start("");
    let difficulty = "ffff000000000000";
    let work = server.send(generate(ROOT, difficulty)).reply().1["work"].clone();
    let question = json!({ "blockHash": ROOT, "work": work, "threshold": difficulty });
    let script = format!("require('nanocurrency').validateWork({question})");
    let mut node = Command::new("node");
    let verdict = node.current_dir(repository("tests/interop")).args(["-p", &script]).output();
    assert_eq!(String::from_utf8_lossy(&verdict.unwrap().stdout).trim(), "true");
}

#[test]
fn every_action_has_its_documented_reply() {
    let server = Server::start("");
    let by_multiplier = json!({
        "action": "work_generate", "hash": ROOT.to_lowercase(), "account": "ignored",
        "difficulty": ENDLESS, "multiplier": "0.00000762939453125",
    });
    let reply = server.send(by_multiplier).reply();
    assert_eq!(reply.1["hash"], ROOT);
    server.assert_valid(ROOT, EASY, reply);
    for action in ["work_precache", "work_cancel"] {
        let request = json!({ "action": action, "hash": ROOT, "multiplier": 1e-6 });
        assert_eq!(server.send(request).reply(), (200, json!({ "success": "" })));
    }

    let published = json!({ "action": "work_validate", "hash": ROOT, "work": "2bf29ef00786a6bc" });
    let verdict = json!({
        "difficulty": "ffffffd21c3933f4", "multiplier": "0.17433086091718653",
        "valid_all": "0", "valid_receive": "1",
    });
    assert_eq!(server.send(published).reply(), (200, verdict));

    let benchmark = json!({ "action": "benchmark", "count": "3", "difficulty": EASY });
    let (status, body) = server.send(benchmark).reply();
    assert_eq!((status, &body["count"], &body["difficulty"]), (200, &json!("3"), &json!(EASY)));
    assert_eq!(keys(&body), ["average", "count", "difficulty", "duration", "hint", "multiplier"]);
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let server = Server::start("");
    for (request, hint) in [
        (json!([]), "Action field missing"),
        (json!({ "action": 7 }), "Supported commands"),
        (json!({ "action": "work_cancel" }), "Hash field missing"),
        (generate("", EASY), "empty"),
        (generate(&format!("{ROOT}00"), EASY), "too long"),
        (generate(&ROOT.replace('C', "é"), EASY), "hex string"),
        (generate(ROOT, "1ffffffffffffffff"), "u64"),
        (json!({ "action": "work_generate", "hash": ROOT, "multiplier": "NaN" }), "positive"),
        (json!({ "action": "work_validate", "hash": ROOT, "work": ROOT }), "too long"),
        (json!({ "action": "work_precache", "hash": ROOT, "multiplier": -1 }), "positive"),
        (json!({ "action": "benchmark", "count": "0" }), "positive"),
    ] {
        let (status, body) = server.send(&request).reply();
        assert!(
            status == 400 && body["hint"].as_str().unwrap().contains(hint),
            "{request}: {body}"
        );
    }
    assert_eq!(server.send("{").reply(), (400, json!({ "error": "Failed to deserialize JSON" })));
    assert_eq!(server.send_raw("GET / HTTP/1.0\r\n\r\n").reply().0, 405);
}

#[test]
fn only_allowed_web_origins_are_served() {
    let server = Server::start("allowed_origins = ['https://Wallet.example/']");
    let too_long = format!("https://wallet.example{}", "e".repeat(4000));
    for (method, origin, status, has_cors) in [
        ("POST", "https://wallet.example", "200", true),
        ("OPTIONS", "https://wallet.example", "200", true),
        ("GET", "https://wallet.example", "405", true),
        ("POST", "moz-extension://1234", "200", false),
        ("OPTIONS", "http://wallet.example", "403", false),
        ("POST", "https://wallet.example.other.example", "403", false),
        ("POST", "null", "403", false),
        ("POST", &too_long, "403", false),
    ] {
        let head = format!("{method} / HTTP/1.0\r\nOrigin: {origin}\r\nContent-Length: 19");
        let pending = server.send_raw(&format!("{head}\r\n\r\n{}", json!({ "action": "status" })));
        let reply = std::io::read_to_string(pending.0).unwrap();
        let cors = reply.contains(&format!("access-control-allow-origin: {origin}\r\n"));
        assert_eq!((&reply[9..12], cors), (status, has_cors), "{method} {origin}");
    }
}

#[test]
fn a_body_may_have_64_kib() {
    let server = Server::start("");
    let padded = |length: usize| r#"{"action":"status"}"#.to_owned() + &" ".repeat(length - 19);
    assert_eq!(server.send(padded(65_536)).reply().0, 200);
    let chunked = format!(
        "POST / HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n10001\r\n{}\r\n0\r\n\r\n",
        padded(65_537)
    );
    for pending in
        [server.send(padded(65_537)), server.send(padded(655_360)), server.send_raw(&chunked)]
    {
        let (status, body) = pending.reply();
        assert!(status == 413 && body["error"].as_str().unwrap().contains("64 KiB"), "{body}");
    }
}

#[test]
fn a_hang_up_or_a_cancel_ends_a_request_and_no_other() {
    let server = Server::start("");
    let other_root = "11".repeat(32);
    let [leaver, first, second] = [(); 3].map(|()| server.send(generate(ROOT, ENDLESS)));
    let bystander = server.send(generate(&other_root, ENDLESS));
    server.wait_for_requests(4);
    drop(leaver);
    server.wait_for_requests(3);
    server.assert_valid(ROOT, EASY, server.send(generate(ROOT, EASY)).reply());
    // A node does not wait for the answer to its cancel.
    drop(server.send(json!({ "action": "work_cancel", "hash": ROOT })));
    for pending in [first, second] {
        assert_eq!(pending.reply(), (200, json!({ "error": "Cancelled" })));
    }
    server.wait_for_requests(1);
    drop(bystander);
    server.wait_for_requests(0);
}

#[test]
fn a_request_ends_at_the_configured_time_limit() {
    let (status, body) = Server::start("request_timeout = 1").send(generate(ROOT, ENDLESS)).reply();
    assert_eq!((status, &body["error"]), (200, &json!("Timed out")));
}

#[test]
#[cfg(target_os = "linux")]
fn ten_thousand_abandoned_requests_leave_nothing_behind() {
    let server = Server::start("");
    let abandon = |batches: std::ops::Range<usize>| {
        for batch in batches {
            let send =
                |number| server.send(generate(&format!("{batch:032x}{number:032x}"), ENDLESS));
            let pending: Vec<Pending> = (0..250).map(send).collect();
            server.wait_for_requests(pending.len());
            drop(pending);
            server.wait_for_requests(0);
        }
        server.process.usage()
    };
    let (early, late) = (abandon(0..8), abandon(8..40));
    server.assert_valid(ROOT, EASY, server.send(generate(ROOT, EASY)).reply());
    assert!(late.resident_kib < early.resident_kib + 8 * 1024, "{early:?} became {late:?}");
    assert!(late.descriptors < early.descriptors + 10, "{early:?} became {late:?}");
}

#[test]
#[cfg(unix)]
fn stopping_answers_the_clients_that_wait() {
    let mut server = Server::start("");
    let pending = server.send(generate(ROOT, ENDLESS));
    server.wait_for_requests(1);
    server.process.signal("TERM");
    assert_eq!(pending.reply().1["hint"], "The server is stopping");
    assert!(server.process.wait().success());
}

#[test]
#[ignore = "needs port 7076 to be free"]
fn by_default_it_listens_on_port_7076_of_every_loopback_and_a_second_server_is_refused() {
    let start = || Process::spawn(&mut hashloom(&["nano", "-d", "cpu", "-t", "1"]));
    let mut server = Server { process: start(), address: String::new() };
    for loopback in ["[::1]", "127.0.0.1"] {
        if TcpListener::bind(format!("{loopback}:0")).is_ok() {
            server.address = listening_address(&mut server.process);
            assert_eq!(server.address, format!("{loopback}:7076"));
            server.assert_valid(ROOT, EASY, server.send(generate(ROOT, EASY)).reply());
        }
    }
    let (status, body) = server.send(generate(ROOT, ENDLESS)).reply();
    assert!(status == 200 && body["hint"].as_str().unwrap().contains("64 times"), "{body}");
    let mut second = start();
    assert_eq!(second.wait().code(), Some(5));
    assert!(second.stderr().contains(":7076"));
}

#[test]
fn asking_for_a_gpu_without_a_driver_is_status_4_and_one_line() {
    let no_vendors = tempfile::tempdir().unwrap();
    let mut command =
        hashloom(&["nano", "-d", "gpu", "--listen", "127.0.0.1:0", "--log-level", "warn"]);
    command.env("CUDA_VISIBLE_DEVICES", "").env("OCL_ICD_VENDORS", no_vendors.path());
    let mut process = Process::spawn(&mut command);
    assert_eq!(process.wait().code(), Some(4));
    let log = process.stderr();
    assert!(log.lines().count() == 1 && log.contains("GPU"), "{log}");
}
