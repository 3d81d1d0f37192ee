//! Each stated limit: at it, one past it, and at ten times. `scale` has ten times the usual load.
#![cfg(target_os = "linux")]

mod nano;
mod pools;
mod scale;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Folder, PATIENCE, Process, hashloom};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Sizes to try, each with whether it is within `limit`.
fn around(limit: usize) -> [(usize, bool); 3] {
    [(limit, true), (limit + 1, false), (10 * limit, false)]
}

/// Starts the command with a minute of CPU time, which load on the machine does not use up.
fn capped(command: &Command) -> Process {
    under("ulimit -t 60", command)
}

fn under(ulimit: &str, command: &Command) -> Process {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"{ulimit} && exec "$@""#), "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Process::spawn(&mut shell)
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

fn search(arguments: &[&str], header_bytes: usize) -> Process {
    let mut command = hashloom(&["search", "-d", "cpu", "-t", "1", "--target", &"f".repeat(63)]);
    capped(command.args(["--header", &"00".repeat(header_bytes)]).args(arguments))
}

#[test]
fn a_chain_has_64_stages() {
    for (stages, is_within) in around(64) {
        let chain = vec!["sha256"; stages].join("+");
        assert_outcome(search(&["-a", &chain], 80), is_within, 2, "at most 64");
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
fn a_config_file_has_1_mib() {
    let folder = Folder::new();
    for (bytes, is_within) in around(MIB) {
        let config = padded("[[pool]]\nurl = 'pool.example:3333'\nuser = 'rig'\n", bytes);
        let check = hashloom(&["check", "-c", &folder.write("long.toml", config)]);
        assert_outcome(capped(&check), is_within, 2, "1 MiB");
    }
}

#[test]
fn a_file_of_authorities_has_16_mib() {
    let folder = Folder::new();
    let file = std::fs::File::create(folder.path("ca.pem")).unwrap();
    file.set_len(16 * MIB as u64 + 1).unwrap();
    let check = hashloom(&["check", "-o", "ssl://127.0.0.1:1", "--tls-ca", &folder.path("ca.pem")]);
    assert_outcome(capped(&check), false, 2, "16 MiB");
}

#[test]
fn a_list_has_1000_pools() {
    let folder = Folder::new();
    for (pools, is_within) in around(1000) {
        let config = format!("pool=[{}]", "{url='127.0.0.1:1'},".repeat(pools));
        let mut check = capped(&hashloom(&["check", "-c", &folder.write("many.toml", config)]));
        assert!(check.wait().success());
        assert_eq!(check.stdout().matches("[[pool]]").count(), 1000);
        assert_eq!(check.stderr().contains("only the first 1000 pools are used"), !is_within);
    }
}

fn assert_hashes_zeros(device: &str, bytes: usize, ulimit: &str) {
    let folder = Folder::new();
    let path = folder.path("zeros");
    std::fs::File::create(&path).unwrap().set_len(bytes as u64).unwrap();
    let expected = hex::encode(Sha256::digest(vec![0; bytes]));
    let command = hashloom(&["hash", "-d", device, "-t", "1", "--chain", "sha256", &path]);
    let mut hash = under(ulimit, &command);
    assert!(hash.wait().success());
    assert_eq!(hash.stdout(), format!("{expected}  {path}\n"));
}

#[test]
#[ignore = "needs an OpenCL device"]
fn a_message_past_64_kib_moves_from_the_device_to_the_cpu() {
    for (bytes, _) in around(64 * KIB) {
        assert_hashes_zeros("opencl:0", bytes, "ulimit -t 60");
    }
}

#[test]
fn the_cpu_hashes_a_message_larger_than_its_memory() {
    assert_hashes_zeros("cpu", 80 * MIB, "ulimit -d 65536");
}

#[test]
#[ignore = "needs a limit of over 4,200 open files"]
fn the_built_in_pool_takes_4096_miners_under_the_usual_soft_limit_of_files() {
    const LIMIT: usize = 4096;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let pool = hashloom(&["pool", "--difficulty", "1", "--listen", "127.0.0.1:0"]);
    let mut pool = under("ulimit -Sn 1024", &pool);
    let address = pool.wait_for_line("listening on").split_once("://").unwrap().1.to_owned();
    let miners = std::iter::from_fn(|| log_in(&address, "rig")).take(LIMIT + 1);
    assert_eq!(Vec::from_iter(miners).len(), LIMIT);
    pool.wait_for_line("at most 4096 miners");
}

#[test]
fn a_miners_line_has_16_kib() {
    let mut pool = capped(&hashloom(&["pool", "--listen", "127.0.0.1:0"]));
    let address = pool.wait_for_line("listening on").split_once("://").unwrap().1.to_owned();
    for (bytes, is_within) in around(16 * KIB) {
        let mut miner = log_in(&address, "rig").unwrap();
        let ping = padded(json!({"id": 1, "method": "mining.ping"}), bytes);
        let _refused = writeln!(miner.get_mut(), "{ping}");
        assert_eq!(read_until(&mut miner, "pong").is_some(), is_within);
    }
    pool.wait_for_line("over 16 KiB");
}

/// A miner of the built-in pool that has its first job, unless the pool hangs up.
fn log_in(address: &str, name: &str) -> Option<BufReader<TcpStream>> {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let subscribe = json!({"id": 1, "method": "mining.subscribe"});
    let authorize = json!({"id": 2, "method": "mining.authorize", "params": [name]});
    stream.write_all(format!("{subscribe}\n{authorize}\n").as_bytes()).ok()?;
    let mut miner = BufReader::with_capacity(KIB, stream);
    read_until(&mut miner, "mining.notify").map(|_| miner)
}

fn read_until(miner: &mut BufReader<TcpStream>, word: &str) -> Option<String> {
    miner.lines().map_while(Result::ok).find(|line| line.contains(word))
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

/// Starts a node whose templates are `bytes` long, nearly all of it one transaction, and returns
/// its URL. It takes any block, and builds on it.
fn start_node(bytes: usize) -> String {
    let (listener, height) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU32::new(1)));
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let height = height.clone();
            thread::spawn(move || answer_as_node(&stream, bytes, &height));
        }
    });
    url
}

fn answer_as_node(mut stream: &TcpStream, bytes: usize, height: &AtomicU32) -> std::io::Result<()> {
    let Some((_, request)) = read_http(stream) else { return Ok(()) };
    // With no length given, the miner has to count as it reads.
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
    if request.contains("submitblock") {
        height.fetch_add(1, Ordering::Relaxed);
        return stream.write_all(br#"{"result":null}"#);
    }
    let height = height.load(Ordering::Relaxed);
    let tip = format!("{height:064x}");
    if request.contains("getbestblockhash") {
        return write!(stream, "{}", json!({"result": tip}));
    }
    if !request.contains("getblocktemplate") {
        return stream.write_all(br#"{"error":{"code":-32601,"message":"Method not found"}}"#);
    }
    let template = json!({"result": {
        "version": 1, "previousblockhash": tip, "height": height, "curtime": 1, "bits": "1f00ffff",
        "coinbasevalue": 1, "transactions": [{"hash": tip, "data": "DATA"}],
    }});
    let template = padded(template, KIB + "DATA".len() + bytes % 2);
    let (before, after) = template.split_once("DATA").unwrap();
    let data = std::io::repeat(b'0').take((bytes - before.len() - after.len()) as u64);
    std::io::copy(&mut before.as_bytes().chain(data).chain(after.as_bytes()), &mut stream).map(drop)
}

#[test]
fn a_block_template_has_32_mib() {
    for (bytes, is_within) in around(32 * MIB) {
        let (url, folder) = (start_node(bytes), Folder::new());
        let mut command = folder.miner("sha256d", &url, "coinbase_script = '51'");
        let miner = capped(command.args(["--shares-limit", "1", "--retry-limit", "0"]));
        assert_outcome(miner, is_within, 3, "32 MiB");
    }
}
