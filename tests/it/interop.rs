//! The daemon against other people's pool, node and proxies.

use std::net::TcpStream;
use std::process::Command;

use crate::support::{Folder, Node, Process, RealPool, eventually, free_port};

/// About 2^18 hashes a share. Much less, and a burst of shares would pass the pool's 10 KiB.
const DIFFICULTY: f64 = 0.00006;
/// About 2^15 hashes a share, for chains that are many times slower.
const LONG_CHAIN_DIFFICULTY: f64 = DIFFICULTY / 8.0;
/// A sha256d block in about 2^24 hashes.
const REACHABLE_BITS: &str = "1e00ffff";
/// For algorithms whose blocks the node would refuse.
const UNREACHABLE_BITS: &str = "1c00ffff";

fn start(algorithm: &str, bits: &str) -> (Node, RealPool) {
    let node = Node::start(bits, Node::SEGWIT_HEIGHT);
    let pool = RealPool::start(&node, algorithm, DIFFICULTY);
    (node, pool)
}

/// Mines until the daemon has heard of twenty accepted shares, and checks the pool's own record.
#[track_caller]
fn assert_shares_accepted(pool: &RealPool, miner: &mut Command) {
    let earlier = pool.wait_for_shares(0).len();
    assert!(Process::spawn(miner.args(["--shares-limit", "20"])).wait().success());
    for share in pool.wait_for_shares(earlier + 20) {
        assert!(share["valid"] == true || share["error"] == "job not found", "{share}");
    }
}

fn mine_directly(algorithm: &str, difficulty: f64) {
    let node = Node::start(UNREACHABLE_BITS, Node::SEGWIT_HEIGHT);
    let pool = RealPool::start(&node, algorithm, difficulty);
    let url = format!("stratum+tcp://127.0.0.1:{}", pool.port);
    assert_shares_accepted(&pool, &mut Folder::new().miner(algorithm, &url, ""));
}

#[test]
#[ignore = "needs Node.js and the packages of tests/interop"]
fn the_real_pool_accepts_bsl() {
    mine_directly("bsl", DIFFICULTY);
}

#[test]
#[ignore = "needs Node.js and the packages of tests/interop"]
fn the_real_pool_accepts_blake2b() {
    mine_directly("blake2b", DIFFICULTY);
}

#[test]
#[ignore = "needs Node.js and the packages of tests/interop"]
fn the_real_pool_accepts_luffa() {
    mine_directly("luffa", DIFFICULTY);
}

#[test]
#[ignore = "needs Node.js and the packages of tests/interop"]
fn the_real_pool_accepts_x11() {
    mine_directly("x11", LONG_CHAIN_DIFFICULTY);
}

#[test]
#[ignore = "needs Node.js and the packages of tests/interop"]
fn the_real_pool_accepts_qubit() {
    mine_directly("qubit", LONG_CHAIN_DIFFICULTY);
}

#[test]
#[ignore = "needs Node.js, the packages of tests/interop and avian-x16rt-hash"]
fn the_real_pool_accepts_x16rt() {
    // Its pools count difficulty in units 256 times smaller.
    mine_directly("x16rt", LONG_CHAIN_DIFFICULTY * 256.0);
}

#[test]
#[ignore = "needs Node.js and the packages of tests/interop"]
fn the_real_pool_accepts_each_bitcoin_shaped_network() {
    let node = Node::start(UNREACHABLE_BITS, Node::SEGWIT_HEIGHT);
    for algorithm in ["sha3t", "sha3d", "sha512256d", "sha256dt", "sha256csm"] {
        let pool = RealPool::start(&node, algorithm, DIFFICULTY);
        let url = format!("stratum+tcp://127.0.0.1:{}", pool.port);
        assert_shares_accepted(&pool, &mut Folder::new().miner(algorithm, &url, ""));
    }
}

#[test]
#[ignore = "needs Node.js and the packages of tests/interop"]
fn the_real_pool_accepts_sha256d_and_the_node_its_block() {
    let (node, pool) = start("sha256d", REACHABLE_BITS);
    let folder = Folder::new();
    let miner = || folder.miner("sha256d", &format!("127.0.0.1:{}", pool.port), "");
    let mut block_finder = Process::spawn(&mut miner());
    let block = &node.wait_for_blocks(1)[0];
    assert!(block["txs"].as_u64() > Some(1), "no merkle branch was needed: {block}");
    block_finder.wait_for_line("found a block on ");
    drop(block_finder);
    assert_shares_accepted(&pool, &mut miner());
}

/// A program that listens on loopback, in front of the pool.
struct Front {
    process: Process,
    port: u16,
}

impl Front {
    fn start(command: impl FnOnce(u16) -> Command) -> Self {
        let port = free_port();
        let process = Process::spawn(&mut command(port));
        eventually("the front to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
        Self { process, port }
    }

    fn stunnel(folder: &Folder, pool: &RealPool) -> Self {
        Self::start(|port| {
            let (certificate, key) = (folder.path("cert.pem"), folder.path("key.pem"));
            let config = format!(
                "foreground = yes\nsyslog = no\n[pool]\naccept = 127.0.0.1:{port}\n\
                 connect = 127.0.0.1:{}\ncert = {certificate}\nkey = {key}\n",
                pool.port
            );
            let mut command = Command::new("stunnel4");
            command.arg(folder.write("stunnel.conf", config));
            command
        })
    }

    fn websockify(pool: &RealPool, options: &[&str]) -> Self {
        Self::start(|port| {
            let mut command = Command::new("websockify");
            command.args(options).args([port, pool.port].map(|port| format!("127.0.0.1:{port}")));
            command
        })
    }
}

#[test]
#[ignore = "needs Node.js, the packages of tests/interop, stunnel4, websockify and microsocks"]
fn shares_pass_through_stunnel_and_websockify_with_and_without_socks() {
    let (_node, pool) = start("sha256d", UNREACHABLE_BITS);
    let folder = Folder::new();
    folder.certify("127.0.0.1");
    let (certificate, key) = (folder.path("cert.pem"), folder.path("key.pem"));
    let tls = Front::stunnel(&folder, &pool);
    let ws = Front::websockify(&pool, &[]);
    let wss = Front::websockify(&pool, &["--ssl-only", "--cert", &certificate, "--key", &key]);
    let socks = Front::start(|port| {
        let mut command = Command::new("microsocks");
        command.args(["-i", "127.0.0.1", "-p", &port.to_string(), "-u", "me", "-P", "secret"]);
        command
    });
    let proxy = format!("proxy = 'socks5://me:secret@127.0.0.1:{}'", socks.port);

    for (scheme, port, trust) in [
        ("stratum+tcp", pool.port, ""),
        ("stratum+ssl", tls.port, "tls_ca = 'ca.pem'"),
        ("ws", ws.port, ""),
        ("wss", wss.port, "tls_ca = 'ca.pem'"),
    ] {
        let url = format!("{scheme}://127.0.0.1:{port}");
        for settings in [trust.to_owned(), format!("{trust}\n{proxy}")] {
            assert_shares_accepted(&pool, &mut folder.miner("sha256d", &url, &settings));
        }
        socks.process.wait_until("the connection", |lines| {
            lines.iter().find(|line| line.ends_with(&format!(":{port}"))).map(drop)
        });
    }
}

#[test]
#[ignore = "needs Node.js, the packages of tests/interop and stunnel4"]
fn a_certificate_for_another_name_is_refused_before_the_login() {
    let (_node, pool) = start("sha256d", UNREACHABLE_BITS);
    let folder = Folder::new();
    folder.certify("other.invalid");
    let tls = Front::stunnel(&folder, &pool);
    let url = format!("stratum+ssl://127.0.0.1:{}", tls.port);
    let mut command = folder.miner("sha256d", &url, "tls_ca = 'ca.pem'");
    let mut miner = Process::spawn(command.args(["--retry-limit", "1"]));
    assert_eq!(miner.wait().code(), Some(3));
    assert!(miner.stderr().contains("certificate"));
    assert!(!pool.process.stdout().contains(r#""login""#));
}
