//! Each stated limit: at it, one past it, and at ten times, with the program's memory and time capped.
#![cfg(target_os = "linux")]

mod chains;
mod config;
mod miners;
pub(crate) mod pools;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Folder, PATIENCE, Process, device, eventually, hashloom};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
/// Less than ten times the largest limit, so reading such input whole would fail.
const MEMORY_MIB: usize = 256;

/// Sizes to try, each with whether it is within `limit`.
fn around(limit: usize) -> [(usize, bool); 3] {
    [(limit, true), (limit + 1, false), (10 * limit, false)]
}

/// Starts the command with its heap and stacks capped, and a minute of CPU time.
fn capped_at(memory_mib: usize, command: &Command) -> Process {
    let script = format!(r#"ulimit -d {} && ulimit -t 60 && exec "$@""#, memory_mib * KIB);
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, "sh"]).arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Stacks count, so their number must not depend on the machine.
    Process::spawn(shell.env("TOKIO_WORKER_THREADS", "2"))
}

pub(crate) fn capped(command: &Command) -> Process {
    capped_at(MEMORY_MIB, command)
}

/// Waits for the process to take in what it has been sent, and prints its peak.
#[track_caller]
pub(crate) fn assert_peak_is_within_limit(process: &Process, case: &str) {
    // A card that is being tuned has a kernel compiled every few seconds.
    let (mut peak, pause_ms) = (0, if device() == "cpu" { 500 } else { 5000 });
    eventually("the memory to settle", || {
        thread::sleep(Duration::from_millis(pause_ms));
        (std::mem::replace(&mut peak, process.usage().peak_kib as usize / KIB) == peak)
            .then_some(())
    });
    println!("{case}: {peak} MiB");
    assert!(peak < MEMORY_MIB, "{case}: {peak} MiB");
}

/// It succeeds if it is within the limit, and otherwise ends with `status` and names the limit.
#[track_caller]
fn assert_outcome(mut process: Process, is_within: bool, status: i32, limit: &str) {
    assert_eq!(process.wait().code(), Some(if is_within { 0 } else { status }));
    assert_eq!(process.stderr().contains(limit), !is_within);
}

/// `text`, padded with spaces.
fn padded(text: impl ToString, bytes: usize) -> String {
    let text = text.to_string();
    let padding = " ".repeat(bytes.saturating_sub(text.len()));
    padding + &text
}

/// `item` between `start` and `end`, as often as fits in `bytes`.
pub(crate) fn repeated_within(bytes: usize, start: &str, item: &str, end: &str) -> String {
    [start, &item.repeat((bytes - start.len() - end.len()) / item.len()), end].concat()
}

/// The most stages, each with the longest prefix and suffix.
fn longest_chain(hash: &str) -> String {
    let stage = format!("{hash}(prefix={0},suffix={0})", "ab".repeat(256));
    [stage.as_str(); 16].join("+")
}

fn search(arguments: &[&str], header_bytes: usize) -> Process {
    let mut command = hashloom(&["search", "-d", "cpu", "-t", "1", "--target", &"f".repeat(63)]);
    capped(command.args(["--header", &"00".repeat(header_bytes)]).args(arguments))
}

#[test]
fn a_chain_has_16_stages() {
    for (stages, is_within) in around(16) {
        let chain = vec!["sha256"; stages].join("+");
        assert_outcome(search(&["-a", &chain], 80), is_within, 2, "at most 16");
    }
}

#[test]
fn a_header_has_1_kib() {
    let folder = Folder::new();
    for (bytes, is_within) in around(KIB) {
        let config = format!("[algorithms.long]\nchain = 'luffa-256'\nheader_bytes = {bytes}");
        let config = folder.write("long.toml", config);
        assert_outcome(search(&["-c", &config, "-a", "long"], bytes), is_within, 2, "1024 bytes");
    }
}

#[test]
fn api_clients_that_never_read_cannot_fill_memory() {
    let (folder, silent) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let pool = format!("{{url='{}'}},", silent.local_addr().unwrap());
    let config = folder.write("many.toml", format!("pool=[{}]", pool.repeat(1000)));
    let mut command = hashloom(&["-c", &config, "-u", "me", "-d", device(), "-t", "1"]);
    let mut miner = capped(command.args(["--api", "127.0.0.1:0"]));
    let line = miner.wait_for_line("API at http://");
    let address = line.split("http://").nth(1).unwrap().trim_end_matches('/');
    let request = format!("GET /metrics HTTP/1.1\r\nHost: x\r\nX: {}\r\n\r\n", "a".repeat(31_000));
    let ask = |_| {
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(request.repeat(2).as_bytes()).unwrap();
        client
    };
    let clients: Vec<TcpStream> = (0..256).map(ask).collect();
    assert!(clients.iter().all(|client| client.peek(&mut [0]).unwrap() == 1));
    assert_peak_is_within_limit(&miner, "256 API clients");
}

fn assert_hashes_zeros(device: &str, bytes: usize, memory_mib: usize) {
    let folder = Folder::new();
    let path = folder.path("zeros");
    std::fs::File::create(&path).unwrap().set_len(bytes as u64).unwrap();
    let expected = hex::encode(Sha256::digest(vec![0; bytes]));
    let command = hashloom(&["hash", "-d", device, "-t", "1", "--chain", "sha256", &path]);
    let mut hash = capped_at(memory_mib, &command);
    assert!(hash.wait().success());
    assert_eq!(hash.stdout(), format!("{expected}  {path}\n"));
}

#[test]
#[ignore = "needs an OpenCL device"]
fn a_message_past_64_kib_moves_from_the_device_to_the_cpu() {
    for (bytes, _) in around(64 * KIB) {
        // An OpenCL runtime holds a compiler.
        assert_hashes_zeros("opencl:0", bytes, 8 * MEMORY_MIB);
    }
}

#[test]
fn the_cpu_hashes_a_message_larger_than_its_memory() {
    assert_hashes_zeros("cpu", 80 * MIB, 64);
}

#[test]
#[ignore = "needs a limit of over 4,200 open files"]
fn the_built_in_pool_holds_4096_greedy_miners_under_the_usual_soft_limit_of_files() {
    const LIMIT: usize = 4096;
    let pool = hashloom(&["pool", "-a", "nano", "--difficulty", "1", "--listen", "127.0.0.1:0"]);
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -Sn 1024 && exec "$@""#, "sh"]).arg(pool.get_program());
    let mut pool = capped(command.args(pool.get_args()));
    let address = pool.wait_for_line("listening on").split_once("://").unwrap().1.to_owned();
    let requests = [
        r#"{"id":1,"method":"mining.subscribe"}"#.to_owned(),
        padded(r#"{"id":2,"method":"mining.authorize","params":["a"]}"#, 16 * KIB),
        [r#"{"method":"mining.get_template"}"#; 32].join("\n"),
        r#"{"id":3,"method":"mining.ping"}"#.to_owned(),
        " ".repeat(16 * KIB),
    ];
    let is_served = || {
        let mut stream = TcpStream::connect(&address).unwrap();
        let _refused = stream.write_all(requests.join("\n").as_bytes());
        let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
        lines.any(|line| line.contains("pong")).then_some(stream)
    };
    let miners: Vec<TcpStream> = std::iter::from_fn(is_served).take(LIMIT + 1).collect();
    assert_eq!(miners.len(), LIMIT);
    pool.wait_for_line("at most 4096 miners");
    assert_peak_is_within_limit(&pool, "TCP, the longest lines");
}

/// The first line and the body of an HTTP message.
fn read_http(stream: &TcpStream) -> Option<(String, String)> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "))?;
    let body = std::io::read_to_string(reader.take(length.parse().ok()?)).ok()?;
    Some((head[0].clone(), body))
}

fn nano_server() -> (Process, String) {
    let folder = Folder::new();
    let config = folder.write("nano.toml", "[nano]\nmax_multiplier = 1e12\nrequest_timeout = 600");
    let mut command = hashloom(&["nano", "-d", device(), "-t", "1", "--listen", "127.0.0.1:0"]);
    let mut server = capped(command.args(["-c", &config]));
    let line = server.wait_for_line("serving Nano work on");
    (server, line.split_once("http://").unwrap().1.trim().to_owned())
}

fn post(mut stream: &TcpStream, body: &str) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}", body.len());
    // The server may refuse before it has read everything.
    let _ = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
}

/// The longest head that the Nano server takes, in as many lines as it takes.
fn worst_head(body_bytes: usize) -> String {
    let lines: String = (0..98).map(|line| format!("X-{line:02}: {:074}\r\n", 0)).collect();
    format!("POST / HTTP/1.1\r\n{lines}Content-Length: {body_bytes}\r\n\r\n")
}

#[test]
#[ignore = "needs a limit of over 5,200 open files"]
fn nano_clients_cannot_fill_memory_with_trailers_and_1024_may_send_chunks_at_once() {
    let (server, address) = nano_server();
    let send = |text: &str| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).and(stream.write_all(text.as_bytes())).unwrap();
        stream
    };
    let head = worst_head(0).replace("Content-Length: 0", "Transfer-Encoding: chunked");
    let body = padded(r#"{"action":"status"}"#, 2000);
    let start = format!("{head}{:x}\r\n{body}\r\n", body.len());
    let trailers: String = (0..99).map(|line| format!("T-{line:02}: {:0156}\r\n", 0)).collect();
    let end = format!("0\r\n{trailers}\r\n{head}");

    // These keep the long bodies waiting, trailers and all.
    let slow: Vec<_> = (0..64).map(|_| send(&worst_head(64 * KIB))).collect();
    // A debug build would not read them all in the time that a body may take.
    let count = if cfg!(debug_assertions) { 1100 } else { 5000 };
    let clients: Vec<_> = (0..count).map(|_| send(&start)).collect();
    assert!(read_http(&send(&start)).unwrap().0.contains("503"));
    for mut client in &clients {
        let _refused = client.write_all(end.as_bytes());
    }
    drop(slow);
    let is_served = |client: &&TcpStream| read_http(client).is_some_and(|it| it.0.contains("200"));
    assert_eq!(clients.iter().filter(is_served).count(), 1024);
    assert_peak_is_within_limit(&server, "Nano, chunks and trailers");
}

#[test]
#[ignore = "needs a limit of over 5,200 open files"]
fn nano_clients_cannot_fill_memory_with_unfinished_or_waiting_requests() {
    let (server, address) = nano_server();
    let send = |text: &str| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    };
    let status = || {
        let stream = TcpStream::connect(&address).unwrap();
        post(&stream, r#"{"action":"status"}"#);
        read_http(&stream).unwrap().1
    };
    let start = worst_head(64 * KIB) + &" ".repeat(48 * KIB);
    let unfinished: Vec<_> = (0..5100).map(|_| send(&start)).collect();
    assert!(status().contains(r#""generating":"0""#));
    assert_peak_is_within_limit(&server, "Nano, unfinished requests");
    drop(unfinished);
    eventually("the hang-ups", || (server.usage().descriptors < 100).then_some(()));

    // As a tree of values, each of these small objects would take hundreds of bytes. A debug
    // build is slow to skip them, so most bodies are filled with a string instead.
    let ballasts = [r#"{"":0},"#.repeat(9330), format!(r#""{:065310}","#, 0)];
    let ask = |root: usize| {
        let ballast = &ballasts[usize::from(!root.is_multiple_of(32))];
        let fields = format!(r#""hash":"{root:064x}","difficulty":"ffffffffffffffff""#);
        let body = format!(r#"{{"action":"work_generate",{fields},"x":[{ballast}0]}}"#);
        let stream = send(&(worst_head(64 * KIB) + &padded(body, 64 * KIB)));
        if root % 32 == 31 {
            let waiting = format!(r#""queue_size":"{root}""#);
            eventually("the requests to wait", || status().contains(&waiting).then_some(()));
        }
        stream
    };
    let _waiting: Vec<_> = (0..4096).map(ask).collect();
    let _unfinished: Vec<_> = (0..1000).map(|_| send(&start)).collect();
    assert!(status().contains(r#""queue_size":"4095""#));
    assert_peak_is_within_limit(&server, "Nano, waiting requests");
}

#[test]
fn an_http_body_has_64_kib() {
    let (_server, address) = nano_server();
    for (bytes, is_within) in around(64 * KIB) {
        let stream = TcpStream::connect(&address).unwrap();
        post(&stream, &padded(json!({"action": "status"}), bytes));
        let (status, body) = read_http(&stream).unwrap();
        assert!(status.contains(if is_within { "200" } else { "413" }), "{status}");
        assert_eq!(body.contains("64 KiB"), !is_within);
    }
}

#[test]
#[ignore = "needs a limit of over 4,200 open files"]
fn at_most_4096_nano_requests_wait() {
    const LIMIT: usize = 4096;
    let (_server, address) = nano_server();
    let ask = |stream: &TcpStream, root: usize| {
        let (hash, endless) = (format!("{root:064x}"), "f".repeat(16));
        let request = json!({"action": "work_generate", "hash": hash, "difficulty": endless});
        post(stream, &request.to_string());
    };
    let waiting: Vec<_> = (0..LIMIT).map(|_| TcpStream::connect(&address).unwrap()).collect();
    waiting.iter().enumerate().for_each(|(root, stream)| ask(stream, root));

    let late = TcpStream::connect(&address).unwrap();
    eventually("a full queue", || {
        post(&late, r#"{"action":"status"}"#);
        // One of them is being searched.
        read_http(&late).unwrap().1.contains(r#""queue_size":"4095""#).then_some(())
    });
    for root in LIMIT..10 * LIMIT {
        ask(&late, root);
        let (status, body) = read_http(&late).unwrap();
        assert!(status.contains("200") && body.contains("4096"), "{status} {body}");
    }
}

/// A node whose template is `bytes` long, nearly all of it one transaction. It takes any block.
fn serve_template(mut stream: &TcpStream, bytes: usize) -> std::io::Result<()> {
    let Some((_, request)) = read_http(stream) else { return Ok(()) };
    // With no length given, the miner has to count as it reads.
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
    if request.contains("submitblock") {
        return stream.write_all(br#"{"result":null}"#);
    }
    let hash = "11".repeat(32);
    let template = json!({"result": {
        "version": 1, "previousblockhash": hash, "height": 1, "curtime": 1, "bits": "1f00ffff",
        "coinbasevalue": 1, "transactions": [{"hash": hash, "data": "DATA"}],
    }});
    let template = padded(template, KIB + "DATA".len() + bytes % 2);
    let (before, after) = template.split_once("DATA").unwrap();
    let data = std::io::repeat(b'0').take((bytes - before.len() - after.len()) as u64);
    std::io::copy(&mut before.as_bytes().chain(data).chain(after.as_bytes()), &mut stream).map(drop)
}

#[test]
fn a_block_template_has_32_mib() {
    for (bytes, is_within) in around(32 * MIB) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::spawn(move || serve_template(&stream, bytes));
            }
        });
        let folder = Folder::new();
        let mut command = folder.miner("sha256d", &url, "coinbase_script = '51'");
        let miner = capped(command.args(["--shares-limit", "1", "--retry-limit", "0"]));
        assert_outcome(miner, is_within, 3, "32 MiB");
    }
}
