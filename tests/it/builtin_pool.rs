//! The daemon against the built-in pool, and against the example pool.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::support::{BuiltInPool, Folder, PATIENCE, Process, hashloom, repository};

/// About 2^17 hashes a share: quick, yet a wrong header will not meet it by luck.
const DIFFICULTY: &str = "0.00003";

#[track_caller]
fn mine_ten_shares(miner: &mut Command) {
    let mut miner = Process::spawn(miner.args(["--shares-limit", "10"]));
    assert!(miner.wait().success());
}

#[track_caller]
fn assert_all_accepted(pool: &mut BuiltInPool, miner: &mut Command) {
    mine_ten_shares(miner);
    let farewell = pool.process.wait_for_line(" left with ");
    let (_, counts) = farewell.split_once(" left with ").unwrap();
    let accepted: u32 = counts.split(' ').next().unwrap().parse().unwrap();
    assert!(accepted >= 10 && counts.contains(" 0 rejected"), "{farewell}");
}

fn over_every_transport(dialect: &str, algorithm: &str) {
    let folder = Folder::new();
    folder.certify("127.0.0.1");
    // As Notepad would save it.
    let pem = std::fs::read_to_string(folder.path("cert.pem")).unwrap().replace('\n', "\r\n");
    let (certificate, key) =
        (folder.write("cert.pem", format!("\u{feff}{pem}")), folder.path("key.pem"));
    for (scheme, settings) in [
        ("stratum+tcp", ""),
        ("stratum+ssl", "tls_ca = 'ca.pem'"),
        ("ws", "websocket_frames = 'text'"),
        ("wss", "tls_ca = 'ca.pem'\nwebsocket_frames = 'binary'"),
    ] {
        let mut arguments = vec!["-a", algorithm, "--dialect", dialect, "--difficulty", DIFFICULTY];
        if settings.contains("tls_ca") {
            arguments.extend(["--tls-cert", &certificate, "--tls-key", &key]);
        }
        let mut pool = BuiltInPool::start(&format!("{scheme}://127.0.0.1:0"), &arguments);
        let mut miner = folder.miner(algorithm, &pool.url, settings);
        assert_all_accepted(&mut pool, miner.args(["--dialect", dialect]));
    }
}

#[test]
fn the_bitcoin_dialect_works_over_every_transport() {
    over_every_transport("bitcoin", "sha256d");
}

#[test]
fn on_a_rejected_share_both_debug_logs_show_what_was_hashed() {
    let arguments = ["-a", "sha256d", "--difficulty", DIFFICULTY, "--log-level", "debug"];
    let mut pool = BuiltInPool::start("stratum+tcp://127.0.0.1:0", &arguments);
    let folder = Folder::new();
    let mut miner = Process::spawn(folder.miner("sha256t", &pool.url, "").args(&arguments[4..]));
    let [miners, pools] =
        [(&mut miner, "sha256t"), (&mut pool.process, "sha256d")].map(|(side, chain)| {
            let line = side.wait_for_line("rejected the share with header ");
            let (header, rest) =
                line.split_once(" header ").unwrap().1.split_once(", digest ").unwrap();
            let digest = hashloom::digest(chain, &hex::decode(header).unwrap()).unwrap();
            assert!(rest.starts_with(&hex::encode(digest)), "{line}");
            header.to_owned()
        });
    assert_eq!(miners, pools);
}

#[test]
fn the_sia_dialect_works_over_every_transport() {
    over_every_transport("sia", "sia");
}

#[test]
fn the_decred_dialect_works_over_every_transport() {
    over_every_transport("decred", "decred");
}

#[test]
fn the_tari_dialect_works_over_every_transport() {
    over_every_transport("tari", "sha3x");
}

#[test]
fn a_name_or_an_alias_is_all_that_a_network_needs() {
    for (served, mined) in
        [("decred", "blake3_decred"), ("sha3x", "tari"), ("sha3d", "SHA3d"), ("knots", "knots")]
    {
        let arguments = ["-a", served, "--difficulty", DIFFICULTY];
        let mut pool = BuiltInPool::start("stratum+tcp://127.0.0.1:0", &arguments);
        let mut miner =
            hashloom(&["-a", mined, "-o", &pool.url, "-u", "me", "-d", "cpu", "-t", "1"]);
        assert_all_accepted(&mut pool, &mut miner);
    }
}

#[test]
fn the_template_dialect_works_over_every_transport() {
    over_every_transport("template", "nano");
}

#[test]
fn a_configured_algorithm_with_an_odd_layout_needs_no_dialect_named() {
    let algorithm = "[algorithms.odd]\nchain = 'blake2b-160'\nheader_bytes = 131\nnonce_offset = 3\n\
                     nonce_order = 'big'\nnonce_step = 7\ncompare_bytes = 5\ncompare_order = 'big'";
    let folder = Folder::new();
    let config = folder.write("pool.toml", algorithm);
    let arguments = ["-c", &config, "-a", "odd", "--difficulty", DIFFICULTY];
    let mut pool = BuiltInPool::start("stratum+tcp://127.0.0.1:0", &arguments);
    let mut miner = folder.miner("odd", &pool.url, algorithm);
    assert_all_accepted(&mut pool, &mut miner);
}

#[test]
fn the_logged_pin_trusts_the_made_up_certificate_while_the_difficulty_adjusts() {
    let arguments = ["-a", "blake2b", "--dialect", "template"];
    let mut pool = BuiltInPool::start("stratum+ssl://127.0.0.1:0", &arguments);
    let pin = pool.process.wait_until("its pin", |lines| {
        lines.iter().find_map(|line| line.find("tls_pin").map(|start| line[start..].to_owned()))
    });
    let folder = Folder::new();
    let mut miner = folder.miner("blake2b", &pool.url, &pin);
    assert_all_accepted(&mut pool, miner.args(["--dialect", "template"]));
}

#[test]
fn shares_of_the_wrong_algorithm_are_rejected() {
    let arguments = ["-a", "sha256t", "--difficulty", DIFFICULTY];
    let mut pool = BuiltInPool::start("stratum+tcp://127.0.0.1:0", &arguments);
    let folder = Folder::new();
    let _miner = Process::spawn(&mut folder.miner("sha256d", &pool.url, ""));
    pool.process.wait_for_line("low difficulty share");
}

#[test]
fn a_client_that_sends_an_endless_line_is_dropped_and_others_are_served() {
    let mut pool = BuiltInPool::start("stratum+tcp://127.0.0.1:0", &[]);
    let address = pool.url.split_once("://").unwrap().1.to_owned();
    let mut endless = TcpStream::connect(&address).unwrap();
    assert!((0..100_000).any(|_| endless.write_all(&[b'x'; 1024]).is_err()));
    pool.process.wait_for_line("over 16 KiB");

    let mut polite = TcpStream::connect(&address).unwrap();
    polite.set_read_timeout(Some(PATIENCE)).unwrap();
    polite.write_all(b"{\"id\":1,\"method\":\"mining.ping\"}\r\n").unwrap();
    assert!(BufReader::new(polite).lines().next().unwrap().unwrap().contains("pong"));
}

#[test]
fn bad_flags_are_refused_by_name() {
    let folder = Folder::new();
    let not_pem = folder.write("not.pem", "hello");
    let tls = ["--tls-cert", &not_pem, "--tls-key", &not_pem];
    for (listen, flags, expected) in [
        ("http://127.0.0.1:0", &[][..], "--listen"),
        ("127.0.0.1:0", &["--difficulty", "0"], "above zero"),
        ("127.0.0.1:0", &["--job-interval", "1e99"], "86400"),
        ("127.0.0.1:0", &["-a", "nano", "--dialect", "bitcoin"], "--dialect"),
        ("127.0.0.1:0", &tls, "stratum+ssl://"),
        ("wss://127.0.0.1:0", &tls, "no certificate in PEM"),
    ] {
        let mut pool = Process::spawn(hashloom(&["pool", "--listen", listen]).args(flags));
        assert_eq!(pool.wait().code(), Some(2));
        assert!(pool.stderr().contains(expected), "no {expected:?}");
    }
}

#[test]
#[ignore = "needs Python 3.10 or later"]
fn the_example_pool_accepts_shares_from_several_ranges() {
    let script = repository("examples/template_pool.py");
    let mut pool = Process::spawn(Command::new("python3").arg(script).arg("0"));
    let url = pool.wait_for_line("listening on ").replace("listening on ", "");
    // The jobs name their algorithm, which is not the one given here.
    let folder = Folder::new();
    let _miner = Process::spawn(&mut folder.miner("sha256d", &url, "dialect = 'template'"));
    let jobs: std::collections::BTreeSet<String> = (0..20)
        .map(|_| pool.wait_for_line("accepted").split(',').nth(1).unwrap().to_owned())
        .collect();
    assert!(jobs.len() > 1);
    assert!(!pool.stdout().contains("rejected"));
}
