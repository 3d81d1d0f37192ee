//! The real program against pools that fail. Most such cases are in `src/simulation`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BuiltInPool, Folder, PATIENCE, Process, free_port, hashloom, shared};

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
fn a_share_limit_that_the_time_limit_cuts_short_is_status_1() {
    let flags = ["-o", &format!("127.0.0.1:{}", free_port()), "--time-limit", "0.1"];
    assert_eq!(miner(&flags).wait().code(), Some(0));
    let mut limited = miner(&[&flags[..], &["--shares-limit", "5"]].concat());
    assert_eq!(limited.wait().code(), Some(1));
    assert!(limited.stderr().contains("before 5 shares"));
}

#[test]
fn the_variables_password_goes_to_the_node_and_never_to_its_backup_pool() {
    let [node, pool] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [node_url, pool_url] = [&node, &pool].map(|it| it.local_addr().unwrap().to_string());
    let folder = Folder::new();
    let config = folder.write(
        "rig.toml",
        format!("pool = [{{ url = 'http://{node_url}', coinbase_script = '51' }}, {{ url = '{pool_url}' }}]"),
    );
    for choice in [&[][..], &["-o", &pool_url]] {
        let mut command =
            hashloom(&["-c", &config, "-a", "sha256d", "-u", "me", "-d", "cpu", "-t", "1"]);
        let _miner = Process::spawn(command.args(choice).env("HASHLOOM_PASSWORD", "hunter2"));
        let mut stream = &pool.accept().unwrap().0;
        for line in BufReader::new(stream).lines() {
            let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
            if request["method"] == "mining.authorize" {
                assert_eq!(request["params"], json!(["me", "x"]));
                break;
            }
            writeln!(stream, "{}", json!({"id": request["id"], "result": [[], "00", 4]})).unwrap();
        }
        if choice.is_empty() {
            let mut head = BufReader::new(node.accept().unwrap().0).lines().map_while(Result::ok);
            assert!(head.any(|line| line.ends_with("Basic bWU6aHVudGVyMg==")));
        }
    }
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

/// The pool's end of a connection. It reads only when a test waits for a message.
#[cfg(target_os = "linux")]
struct Connection(BufReader<TcpStream>);

#[cfg(target_os = "linux")]
impl Connection {
    fn log_in(listener: &TcpListener) -> Self {
        let stream = listener.accept().unwrap().0;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut connection = Self(BufReader::new(stream));
        for (method, result) in
            [("mining.subscribe", json!([[], "00", 4])), ("mining.authorize", json!(true))]
        {
            let id = connection.wait_for("method", method)["id"].take();
            connection.send(json!({"id": id, "result": result}));
        }
        connection
    }

    /// Has one share mined, and then sets a difficulty that no later job's hash will meet.
    fn mine(&mut self, id: &str) {
        let job = json!([
            id,
            "11".repeat(32),
            hex::encode(id),
            "",
            [],
            "2",
            "1d00ffff",
            "6b2e53ce",
            true
        ]);
        self.send(json!({"method": "mining.set_difficulty", "params": [0.00002]}));
        self.send(json!({"method": "mining.notify", "params": job}));
        assert_eq!(self.wait_for("method", "mining.submit")["params"][1], id);
        self.send(json!({"method": "mining.set_difficulty", "params": [1e30]}));
    }

    fn send(&mut self, message: Value) {
        self.0.get_mut().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn wait_for(&mut self, key: &str, value: &str) -> Value {
        let parse = |line: std::io::Result<String>| serde_json::from_str(&line.unwrap()).unwrap();
        (&mut self.0).lines().map(parse).find(|message: &Value| message[key] == value).unwrap()
    }

    /// Sends jobs with 10 KB coinbases, and returns once the miner has read them all.
    fn flood(&mut self, jobs: std::ops::Range<u32>) {
        let padding = "00".repeat(10_000);
        for job in jobs {
            let (id, previous, clean) = (job.to_string(), format!("{job:064x}"), job % 1000 == 0);
            let params = json!([id, previous, padding, "", [], "2", "1d00ffff", "6b2e53ce", clean]);
            self.send(json!({"method": "mining.notify", "params": params}));
        }
        self.send(json!({"id": "read", "method": "client.get_version"}));
        self.wait_for("id", "read");
    }
}

/// No share can be found during the flood, and no timeout is short, so nothing depends on speed.
#[test]
#[cfg(target_os = "linux")]
fn a_flood_of_jobs_and_an_endless_line_leave_memory_flat_and_the_daemon_mining() {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), Folder::new());
    let url = listener.local_addr().unwrap().to_string();
    let keys = "version_rolling = false\nconnect_timeout = 600\nreply_timeout = 600";
    let mut miner = Process::spawn(&mut folder.miner("sha256d", &url, keys));
    let mut connection = Connection::log_in(&listener);
    connection.mine("first");
    connection.flood(0..50);
    let before = miner.usage().resident_kib;
    connection.flood(50..1250);
    assert!(connection.0.get_mut().write_all(&vec![b'a'; 50_000_000]).is_err());
    miner.wait_for_line("limit of 1 MiB");
    Connection::log_in(&listener).mine("last");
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
