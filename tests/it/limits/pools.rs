//! The limits on what a pool sends the daemon, and on the shares that go back.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::{
    KIB, MIB, around, assert_outcome, assert_peak_is_within_limit, capped, longest_chain, padded,
    repeated_within,
};
use crate::support::{Folder, PATIENCE, Process, device, eventually, hashloom, measured_algorithm};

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
        self.next_request(method).map(|request| request["id"].clone())
    }

    fn next_request(&mut self, method: &str) -> Option<Value> {
        loop {
            let request: Value = match self {
                Self::Tcp(stream) => serde_json::from_str(&stream.lines().next()?.ok()?),
                Self::WebSocket(socket) => serde_json::from_slice(&socket.read().ok()?.into_data()),
            }
            .ok()?;
            if request["method"] == method {
                return Some(request);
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

/// Lines of `bytes` that each take all the memory, or all the time, that a line can.
fn worst_lines(bytes: usize) -> String {
    let filled =
        |start: &str, item: &str, end: &str| repeated_within(bytes, start, item, end) + "\n";
    let job = format!(r#"{{"method":"mining.notify","params":["j","{}",""#, "11".repeat(32));
    let job = filled(&job, "00", r#"","",[],"20000000","1d00ffff","6b2e53ce",true]}"#);
    // As many of the longest ids as are remembered.
    let kept_job = |number| {
        let rest = r#""","",[],"20000000","1d00ffff","6b2e53ce",false"#;
        let params = format!(r#""{number:01022}","{number:064x}",{rest}"#);
        format!(r#"{{"method":"mining.notify","params":[{params}]}}"#) + "\n"
    };
    [
        job.repeat(2),
        r#"{"id":1,"result":[[],"aa",4]}"#.to_owned() + "\n",
        filled(r#"{"method":"mining.set_difficulty","params":["#, r#"{"":0},"#, "0]}"),
        filled(r#"{"id":99,"result":["#, "[],", "0]}"),
        r#"{"id":2,"result":true}"#.to_owned() + "\n",
        (0..128).map(kept_job).collect(),
        job.replace("true", "null"),
        r#"{"method":"client.show_message","params":["that was all"]}"#.to_owned() + "\n",
        filled("", " ", "").replace('\n', ""),
    ]
    .concat()
}

/// The most pools of a list that are connected at once.
pub(crate) const CONNECTED: usize = 48;

/// Pools that each send the worst lines that they may.
pub(crate) struct WorstPools(Vec<TcpListener>);

impl WorstPools {
    pub(crate) fn new(count: usize) -> Self {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        Self((0..count).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect())
    }

    pub(crate) fn tables(&self, scheme: &str) -> String {
        let table = |listener: &TcpListener| {
            let (address, keys) = (listener.local_addr().unwrap(), "version_rolling = false");
            let timeouts = "connect_timeout = 600\nreply_timeout = 600\nsilence_timeout = 600";
            format!("[[pool]]\nurl = '{scheme}://{address}'\nuser = 'u'\n{keys}\n{timeouts}\n")
        };
        self.0.iter().map(table).collect()
    }

    /// Serves the first `count`. Returns the connections, once the miner has read it all.
    pub(crate) fn serve(&self, scheme: &str, count: usize, miner: &Process) -> Vec<TcpStream> {
        let send = |mut stream: TcpStream, lines: &str, limit: usize| {
            if scheme != "ws" {
                return stream.write_all(lines.as_bytes()).map(|()| stream).unwrap();
            }
            let mut socket = tungstenite::accept(stream).unwrap();
            // Lines of many items are slow to read, and take no other path here than on TCP.
            let lines: String =
                lines.split_inclusive('\n').filter(|line| !line.ends_with(",0]}\n")).collect();
            for piece in lines.as_bytes().chunks(limit) {
                socket.send(Message::binary(piece.to_vec())).unwrap();
            }
            // A message that never ends waits beside the line that never does.
            let start = Frame::message(vec![b' '; limit], OpCode::Data(Data::Binary), false);
            socket.send(Message::Frame(start)).unwrap();
            socket.into_inner()
        };
        // Two have a room of their own. The next ones fill the shared room, in which a line on
        // WebSocket counts three times, and the rest send what is free.
        let limit_of = |number| match (scheme, number) {
            ("ws", ..3) => MIB,
            ("ws", 3) => 340 * KIB,
            ("ws", _) => 9 * KIB,
            (_, ..6) => MIB,
            _ => 30 * KIB,
        };
        let open = thread::scope(|scope| {
            let serve = |(number, listener): (usize, &TcpListener)| {
                let (stream, _) = listener.accept().unwrap();
                let limit = limit_of(number);
                scope.spawn(move || send(stream, &worst_lines(limit), limit))
            };
            let servers = Vec::from_iter(self.0.iter().take(count).enumerate().map(serve));
            servers.into_iter().map(|server| server.join().unwrap()).collect()
        });
        for heard in 1..=count {
            miner.wait_until("a pool's last word", |lines| {
                let last_words = lines.iter().filter(|line| line.ends_with("that was all"));
                (last_words.count() >= heard).then_some(())
            });
        }
        open
    }
}

#[test]
#[ignore = "needs a limit of over 1,200 open files"]
fn the_longest_list_of_pools_that_send_the_worst_lines_fits_in_memory() {
    for scheme in ["stratum+tcp", "ws"] {
        let (folder, pools) = (Folder::new(), WorstPools::new(1000));
        let config = folder.write("many.toml", pools.tables(scheme));
        let miner = capped(&hashloom(&[
            "-a",
            measured_algorithm(),
            "-d",
            device(),
            "-t",
            "1",
            "-c",
            &config,
        ]));
        let _open = pools.serve(scheme, CONNECTED, &miner);
        assert_peak_is_within_limit(&miner, &format!("1,000 pools on {scheme}"));
        assert!(!miner.stderr().contains("is down"));
        for reserve in &pools.0[CONNECTED..] {
            assert!(reserve.set_nonblocking(true).is_ok() && reserve.accept().is_err());
        }
    }
}

#[test]
#[ignore = "takes a while, since each of a thousand pools is mined in turn"]
fn the_status_of_a_full_list_fits_with_the_longest_chain_and_the_longest_reasons() {
    let (folder, listener) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = listener.local_addr().unwrap();
    let pool =
        |user| format!("{{url='{url}',user='{user}',dialect='template',reply_timeout=600}},");
    let config =
        folder.write("many.toml", format!("pool=[{}]", String::from_iter((0..1000).map(pool))));
    let mut command = hashloom(&["-c", &config, "-d", "cpu", "-t", "1", "--api", "127.0.0.1:0"]);
    let mut miner = Process::spawn(command.args(["-a", &longest_chain("sha256")]));
    let line = miner.wait_for_line("API at http://");
    let api = line.split("http://").nth(1).unwrap().trim_end_matches('/');

    let mut served = HashSet::new();
    while served.len() < 1000 {
        let (stream, _) = listener.accept().unwrap();
        stream.set_nodelay(true).and(stream.set_read_timeout(Some(PATIENCE))).unwrap();
        let mut pool = MockPool::Tcp(BufReader::new(stream));
        let Some(id) = pool.next("mining.subscribe") else { continue };
        pool.approve(id);
        let Some(login) = pool.next_request("mining.authorize") else { continue };
        if served.insert(login["params"][0].to_string()) {
            pool.approve(login["id"].clone());
            pool.send(job(17 * served.len()..17 * (served.len() + 1)));
            for reason in 0..17 {
                let id = pool.next("mining.submit").unwrap();
                let reason = format!("{reason}{}", "\u{10fffd}".repeat(300));
                pool.send(json!({"id": id, "error": [23, reason]}).to_string());
            }
        }
    }
    let ask = |_| {
        let mut client = TcpStream::connect(api).unwrap();
        client.write_all(b"GET /api/status HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
        client.peek(&mut [0]).map(|_| client).unwrap()
    };
    let _unread = [0; 3].map(ask);
    assert_peak_is_within_limit(&miner, "the status of 1,000 pools");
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
