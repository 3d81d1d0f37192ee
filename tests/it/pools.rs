//! The real program against pools that fail. Most such cases are in `src/simulation`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use serde_json::{Value, json};

use crate::support::{BuiltInPool, PATIENCE, Process, free_port, hashloom, shared};

fn miner(arguments: &[&str]) -> Process {
    Process::spawn(
        hashloom(&["-a", "sha256d", "-d", "cpu", "-t", "1", "-u", "rig"]).args(arguments),
    )
}

#[test]
fn an_unreachable_pool_ends_in_status_3_at_the_retry_limit() {
    let url = format!("127.0.0.1:{}", free_port());
    let mut miner = miner(&["-o", &url, "--retry-limit", "1"]);
    assert_eq!(miner.wait().code(), Some(3));
    let log = miner.stderr();
    assert!(log.contains("retry limit of 1") && log.contains("check the host and port"), "{log}");
}

#[test]
fn shares_flow_to_the_backup_when_the_first_pool_is_killed() {
    let start = || {
        BuiltInPool::start(
            "stratum+tcp://127.0.0.1:0",
            &["-a", "sha256d", "--difficulty", "0.00002"],
        )
    };
    let (first, backup) = (start(), start());
    let mut miner = miner(&["-o", &first.url, "-o", &backup.url, "-p", "hunter2", "-P"]);
    let submit_to = |pool: &BuiltInPool| format!("{} > {{\"id\"", pool.url);
    let (to_first, to_backup) = (submit_to(&first), submit_to(&backup));
    let mut wait_for_share =
        |prefix: &str| while !miner.wait_for_line(prefix).contains("mining.submit") {};
    wait_for_share(&to_first);
    drop(first);
    wait_for_share(&to_backup);
    assert!(!miner.stderr().contains("hunter2"));
}

/// Logs in the next miner. The receiver gets the job id of each of its shares.
fn log_in(listener: &TcpListener) -> (TcpStream, mpsc::Receiver<Value>) {
    let mut stream = listener.accept().unwrap().0;
    let lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
    let mut requests = lines.map(|line| serde_json::from_str::<Value>(&line).unwrap());
    for (method, result) in
        [("mining.subscribe", json!([[], "00", 4])), ("mining.authorize", json!(true))]
    {
        let request = requests.find(|request| request["method"] == method).unwrap();
        writeln!(stream, "{}", json!({"id": request["id"], "result": result})).unwrap();
    }
    writeln!(stream, "{}", json!({"method": "mining.set_difficulty", "params": [0.00002]}))
        .unwrap();
    let (sender, shares) = mpsc::channel();
    thread::spawn(move || {
        requests.try_for_each(|request| sender.send(request["params"][1].clone()))
    });
    (stream, shares)
}

/// Sends jobs with 10 KB coinbases, and waits for a share of the last.
fn flood((stream, shares): &mut (TcpStream, mpsc::Receiver<Value>), jobs: std::ops::Range<u32>) {
    let (last, padding) = ((jobs.end - 1).to_string(), "00".repeat(10_000));
    for job in jobs {
        let (previous, clean) = (format!("{job:064x}"), job % 1000 == 0);
        let params = format!(
            r#"["{job}","{previous}","{padding}","",[],"2","1d00ffff","6b2e53ce",{clean}]"#
        );
        let line = format!("{{\"method\":\"mining.notify\",\"params\":{params}}}\n");
        stream.write_all(line.as_bytes()).unwrap();
    }
    while shares.recv_timeout(PATIENCE).unwrap() != last {}
}

#[test]
#[cfg(target_os = "linux")]
fn a_flood_of_jobs_and_an_endless_line_leave_memory_flat_and_the_daemon_mining() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut miner = miner(&["-o", &listener.local_addr().unwrap().to_string()]);
    let mut connection = log_in(&listener);
    flood(&mut connection, 0..50);
    let before = miner.usage().resident_kib;
    flood(&mut connection, 50..1250);
    assert!(connection.0.write_all(&vec![b'a'; 50_000_000]).is_err());
    miner.wait_for_line("limit of 1 MiB");
    flood(&mut log_in(&listener), 2000..2001);
    let grown = miner.usage().resident_kib.saturating_sub(before);
    assert!(grown < 8 * 1024, "12 MB of coinbases and a 50 MB line took {grown} KiB");
}

#[test]
#[ignore = "needs HASHLOOM_SHARED and Python"]
fn an_independent_strict_pool_finds_no_fault_in_any_share() {
    let port = free_port().to_string();
    let mut pool = Command::new("python3");
    pool.arg("-B").arg(shared("tools/strict_pool.py"));
    pool.args([
        "--port",
        &port,
        "--difficulty",
        "0.00005",
        "--seconds",
        "4",
        "--job-seconds",
        "0.5",
    ]);
    let mut pool = Process::spawn(&mut pool);
    let _miner = miner(&["-o", &format!("127.0.0.1:{port}")]);
    assert!(pool.wait().success(), "{}", pool.stdout());
}
