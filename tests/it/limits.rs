//! Each stated limit: at it, one past it, and at ten times, with the program's memory and time capped.
#![cfg(target_os = "linux")]

mod chains;
mod config;
mod miners;
mod nano;
pub(crate) mod pools;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Folder, Process, device, eventually, hashloom};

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
