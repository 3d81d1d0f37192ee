//! The limits on what a pool sends the daemon, and on the shares that go back.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::{MIB, around, assert_outcome, capped, padded};
use crate::support::{Folder, PATIENCE, Process, eventually};

/// The pool's end of one connection, in the template dialect.
enum MockPool {
    Tcp(BufReader<TcpStream>),
    WebSocket(Box<WebSocket<TcpStream>>),
}

impl MockPool {
    /// Starts a miner and logs it in.
    fn with_miner(scheme: &str, settings: &str, flags: &[&str]) -> (Self, Process) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let folder = Folder::new();
        let mut command = folder.miner("blake2b", &url, settings);
        let miner = capped(command.args(["--dialect", "template", "-r", "0"]).args(flags));
        let (stream, _) = eventually("the miner", || listener.accept().ok());
        stream.set_nodelay(true).and(stream.set_read_timeout(Some(PATIENCE))).unwrap();
        let mut pool = match scheme {
            "ws" => Self::WebSocket(Box::new(tungstenite::accept(stream).unwrap())),
            _ => Self::Tcp(BufReader::new(stream)),
        };
        for method in ["mining.subscribe", "mining.authorize"] {
            let id = pool.next(method).unwrap();
            pool.approve(id);
        }
        (pool, miner)
    }

    /// The id of the next request for `method`, or `None` once the miner has hung up.
    fn next(&mut self, method: &str) -> Option<Value> {
        loop {
            let request: Value = match self {
                Self::Tcp(stream) => serde_json::from_str(&stream.lines().next()?.ok()?),
                Self::WebSocket(socket) => serde_json::from_slice(&socket.read().ok()?.into_data()),
            }
            .ok()?;
            if request["method"] == method {
                return Some(request["id"].clone());
            }
        }
    }

    /// The miner may hang up before the end.
    fn send(&mut self, text: String) {
        match self {
            Self::Tcp(stream) => drop(stream.get_mut().write_all((text + "\n").as_bytes())),
            Self::WebSocket(socket) => drop(socket.send(Message::text(text))),
        }
    }

    fn approve(&mut self, id: Value) {
        self.send(json!({"id": id, "result": true, "error": null}).to_string());
    }
}

/// A job in which each of `nonces` is a hit.
fn job(nonces: std::ops::Range<usize>) -> String {
    let job = json!({
        "job_id": "1",
        "header": "00".repeat(80),
        "target": "f".repeat(64),
        "nonce_first": format!("{:x}", nonces.start),
        "nonce_last": format!("{:x}", nonces.end - 1),
        "clean": false,
    });
    json!({"id": null, "method": "mining.template", "params": [job]}).to_string()
}

#[test]
fn a_pools_line_or_websocket_message_has_1_mib() {
    for scheme in ["stratum+tcp", "ws"] {
        for (bytes, is_within) in around(MIB) {
            let (mut pool, miner) = MockPool::with_miner(scheme, "", &["--shares-limit", "1"]);
            pool.send(padded(job(0..1), bytes));
            if let Some(id) = pool.next("mining.submit") {
                pool.approve(id);
            }
            assert_outcome(miner, is_within, 3, "1 MiB");
        }
    }
}

#[test]
fn shares_leave_at_1000_a_second() {
    for (hits, _) in around(1000) {
        let (mut pool, mut miner) = MockPool::with_miner("stratum+tcp", "", &[]);
        let began = Instant::now();
        pool.send(job(0..hits));
        // A short excess waits its turn, and only a lasting one is dropped.
        for earlier in 0..hits.min(1001) {
            let id = pool.next("mining.submit").unwrap();
            assert!(began.elapsed() >= Duration::from_secs(earlier as u64 / 1000));
            pool.approve(id);
        }
        if hits > 1001 {
            miner.wait_for_line("1000 a second");
        }
    }
}

#[test]
#[ignore = "takes half a minute, since shares that get no reply leave slowly"]
fn at_most_4096_shares_await_a_reply() {
    const LIMIT: usize = 4096;
    let (mut pool, mut miner) = MockPool::with_miner("stratum+tcp", "reply_timeout = 600", &[]);
    for first in (0..LIMIT).step_by(64) {
        pool.send(job(first..first + 64));
        assert!((0..64).all(|_| pool.next("mining.submit").is_some()));
    }
    assert!(!miner.stderr().contains("4096 awaiting"));
    pool.send(job(LIMIT..LIMIT + 1));
    miner.wait_for_line("4096 awaiting");
    pool.send(job(LIMIT + 1..10 * LIMIT));
    // Time for a share to slip out, if one were going to.
    thread::sleep(Duration::from_secs(3));
    miner.signal("TERM");
    assert_eq!(pool.next("mining.submit"), None);
    assert!(miner.wait().success());
}
