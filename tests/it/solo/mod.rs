//! Solo mining, on real nodes and on mocks.

mod dcrd;
mod http;
mod litecoind;
mod mock;
mod pool;
mod pool_server;
mod runtime_thread;

use std::path::{Path, PathBuf};
use std::process::Command;

use bitcoin::consensus::encode::serialize_hex;
use bitcoin::{Amount, OutPoint, ScriptBuf, Transaction, TxIn, TxOut, Witness};
use serde_json::json;

use self::mock::{Mishap, MockNode};
use crate::support::{BuiltInPool, Folder, Node, Process, hashloom, repository};

const BECH32_ADDRESS: &str = "bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080";
const BECH32_SCRIPT: &str = "0014751e76e8199196d454941c45d1b3a323f1433bd6";
/// One hash in 65,536, so that a wrong header cannot pass by luck.
const REAL_NODE_BITS: &str = "1f00ffff";
const UNREACHABLE_BITS: &str = "1800ffff";

fn mine(arguments: &[&str]) -> Process {
    Process::spawn(hashloom(&["-a", "sha256d", "-d", "cpu", "-t", "1"]).args(arguments))
}

fn mine_by_password(url: &str, address: &str, arguments: &[&str]) -> Process {
    mine(&[&["-o", url, "-u", "x", "-p", "x", "--coinbase-addr", address], arguments].concat())
}

/// Its state folder is the node's own temporary one.
fn mine_by_cookie(node: &MockNode, arguments: &[&str]) -> Process {
    mine_with_keys(node, "coinbase_script = '51'", arguments)
}

fn mine_with_keys(node: &MockNode, keys: &str, arguments: &[&str]) -> Process {
    let (config, common) = (node.path("solo.toml"), "cookie_file = '.cookie'\nstate_dir = '.'");
    std::fs::write(&config, format!("[[pool]]\nurl = '{}'\n{common}\n{keys}", node.url())).unwrap();
    mine(&[&["-c", config.to_str().unwrap()], arguments].concat())
}

/// The file that a log names for the first block that it names one for.
fn file_in(log: &str) -> PathBuf {
    log.split_once(": see the file ").unwrap().1.lines().next().unwrap().into()
}

fn hex_in(file: &Path) -> String {
    std::fs::read_to_string(file).unwrap().lines().last().unwrap().into()
}

fn transaction(input: TxIn, output: Vec<TxOut>) -> serde_json::Value {
    let (version, lock_time) =
        (bitcoin::transaction::Version::ONE, bitcoin::absolute::LockTime::ZERO);
    let transaction = Transaction { version, lock_time, input: vec![input], output };
    let (txid, wtxid) =
        (transaction.compute_txid().to_string(), transaction.compute_wtxid().to_string());
    json!({ "data": serialize_hex(&transaction), "txid": txid, "hash": wtxid })
}

#[test]
#[ignore = "needs py-bitcoinkernel"]
fn bitcoin_core_accepts_120_blocks_the_last_20_with_a_segwit_spend() {
    const ANYONE: [u8; 1] = [0x51];
    let template = |state: &mock::State| {
        let spend = |mature: &bitcoin::Block| {
            let previous_output = OutPoint::new(mature.txdata[0].compute_txid(), 0);
            let input = TxIn {
                previous_output,
                witness: Witness::from_slice(&[ANYONE]),
                ..TxIn::default()
            };
            transaction(
                input,
                vec![TxOut {
                    value: Amount::from_int_btc(49),
                    script_pubkey: ScriptBuf::new_op_return([0; 8]),
                }],
            )
        };
        let spends = Vec::from_iter(state.blocks.iter().rev().nth(99).map(spend));
        // The real target would let half of all wrong headers pass.
        json!({
            "bits": "207fffff", "target": format!("{:f<64}", "000"), "curtime": 1_700_000_000 + state.blocks.len(),
            "coinbasevalue": 100_000_000 * (50 + spends.len()), "transactions": spends,
        })
    };
    let node = MockNode::new();
    node.change(|state| state.live_overrides = Some(template));
    node.start("x:x");
    let payout =
        format!("coinbase_script = '{:x}'", ScriptBuf::from_bytes(ANYONE.into()).to_p2wsh());
    assert!(mine_with_keys(&node, &payout, &["--shares-limit", "120"]).wait().success());

    let mut blocks = node.wait_until(|_| true).blocks[..120].to_vec();
    assert_eq!(blocks.iter().filter(|block| block.txdata.len() == 2).count(), 20);
    for height in [120, 119] {
        let folder = Folder::new();
        let lines = blocks.iter().map(|block| serialize_hex(block) + "\n").collect::<String>();
        let mut judge = Command::new("python3");
        judge
            .arg(repository("tests/interop/core.py"))
            .arg(folder.write("hex", lines))
            .arg(folder.path("data"));
        let mut judge = Process::spawn(&mut judge);
        assert!(judge.wait().success());
        assert_eq!(judge.stdout().trim(), height.to_string());
        // The second round shows that the judge can say no.
        blocks[119].txdata[1].input[0].witness.push([0]);
    }
}

#[test]
#[ignore = "needs npm ci in tests/interop"]
fn the_real_node_accepts_20_blocks_with_segwit_transactions() {
    let node = Node::start(REAL_NODE_BITS, Node::SEGWIT_HEIGHT);
    let miner = mine_by_password(&format!("http://127.0.0.1:{}", node.port), &node.address, &[]);
    // The node refills its mempool after each block, so a quick one may be empty.
    node.process.wait_until("20 blocks with transactions", |lines| {
        let blocks = lines.iter().flat_map(|line| serde_json::from_str::<serde_json::Value>(line));
        let full =
            blocks.filter(|block| block["txs"].as_u64() > Some(1) && block["witness"] == true);
        (full.count() >= 20).then_some(())
    });
    assert!(!miner.stderr().contains("rejected block"));
}

#[test]
#[ignore = "needs npm ci in tests/interop"]
fn the_real_node_accepts_blocks_1_to_20_of_an_empty_chain() {
    let node = Node::start(REAL_NODE_BITS, 0);
    let miner = mine_by_password(&format!("http://127.0.0.1:{}", node.port), BECH32_ADDRESS, &[]);
    let blocks = node.wait_for_blocks(20);
    assert!(blocks.iter().zip(1..).all(|(block, height)| block["height"] == height));
    assert!(!miner.stderr().contains("rejected block"));
}

#[test]
fn blocks_pay_the_address() {
    let node = MockNode::new();
    node.start("x:x");
    let mut miner = mine_by_password(&node.url(), BECH32_ADDRESS, &["--shares-limit", "5"]);
    assert!(miner.wait().success());
    let state = node.wait_until(|_| true);
    assert!(state.blocks.len() >= 5);
    for block in &state.blocks {
        let output = &block.txdata[0].output[0];
        assert_eq!(output.script_pubkey.to_hex_string(), BECH32_SCRIPT);
        assert_eq!(output.value.to_sat(), 5_000_000_000);
    }
}

#[test]
fn a_long_poll_brings_the_next_template() {
    let node = MockNode::new();
    let overrides = json!({ "bits": UNREACHABLE_BITS, "longpollid": "old" });
    node.change(|state| (state.overrides, state.hides_tip) = (overrides, true));
    node.start("x:x");
    let _miner = mine_with_keys(&node, "coinbase_script = '51'\nlong_poll = true", &[]);
    drop(node.wait_until(|state| state.open_polls == 1));
    node.change(|state| state.overrides = json!({}));
    drop(node.wait_until(|state| !state.blocks.is_empty()));
}

#[test]
fn a_block_survives_a_restart_with_a_new_cookie() {
    for mishap in [Mishap::CrashBeforeStoring, Mishap::CrashAfterStoring] {
        let node = MockNode::new();
        node.change(|state| state.mishap = mishap);
        node.start("__cookie__:first-secret");
        let mut miner = mine_by_cookie(&node, &["-P"]);
        miner.wait_for_line("trying again");
        let first = node.wait_until(|state| !state.running).submitted[0].clone();
        node.start("__cookie__:second-secret");
        miner.wait_for_line("accepted block 1");
        let state = node.wait_until(|state| state.blocks.len() >= 3);
        assert_eq!(serialize_hex(&state.blocks[0]), first);
        assert!(!miner.stderr().contains("-secret"));
    }
}

#[test]
#[cfg(unix)]
fn a_block_that_cannot_be_delivered_is_saved_or_else_logged_with_status_1() {
    for can_save in [true, false] {
        let node = MockNode::new();
        // Long enough that a log which cuts its lines would show it.
        let long = transaction(
            TxIn { script_sig: vec![7; 100_000].into(), ..TxIn::default() },
            Vec::new(),
        );
        node.change(|state| {
            (state.mishap, state.overrides) =
                (Mishap::CrashBeforeStoring, json!({ "transactions": [long] }));
        });
        if !can_save {
            std::fs::write(node.path("blocks"), "in the way").unwrap();
        }
        node.start("x:x");
        let mut miner = mine_by_cookie(&node, &["--log-level", "error"]);
        miner.wait_for_line("block 1 for submitblock: ");
        miner.signal("TERM");
        assert_eq!(miner.wait().code(), Some(if can_save { 0 } else { 1 }));
        let (log, block) = (miner.stderr(), node.wait_until(|_| true).submitted[0].clone());
        assert!(log.contains("could not be delivered"));
        match can_save {
            true => assert_eq!(hex_in(&file_in(&log)), block),
            false => assert_eq!(log.matches(&format!("for submitblock: {block}\n")).count(), 1),
        }
    }
}

#[test]
fn a_rejection_is_shown_with_the_block_and_mining_goes_on() {
    let node = MockNode::new();
    node.change(|state| state.mishap = Mishap::Rejection);
    node.start("x:x");
    let mut miner = mine_by_cookie(&node, &["--shares-limit", "1"]);
    assert!(miner.wait().success());
    assert!(miner.stderr().contains("rejected block 1: bad-cb-amount"));
    let file = file_in(&miner.stderr()).with_extension("rejected");
    assert_eq!(hex_in(&file), node.wait_until(|_| true).submitted[0]);
}

#[test]
#[cfg(unix)]
fn a_cookie_file_that_never_answers_holds_up_neither_a_pool_nor_the_exit() {
    let (pool, node) =
        (BuiltInPool::start("stratum+tcp://127.0.0.1:0", &["-a", "sha256d"]), MockNode::new());
    assert!(Command::new("mkfifo").arg(node.path(".cookie")).status().unwrap().success());
    let keys = format!("coinbase_script = '51'\n[[pool]]\nurl = '{}'\nuser = 'rig'", pool.url);
    assert!(mine_with_keys(&node, &keys, &["--shares-limit", "1"]).wait().success());
}

#[test]
fn a_refused_login_and_the_nodes_own_errors_are_shown_until_they_pass() {
    let node = MockNode::new();
    node.change(|state| state.complaint = Some("Node is in initial sync"));
    node.start("other:login");
    let mut miner = mine_by_password(&node.url(), BECH32_ADDRESS, &["--shares-limit", "1"]);
    miner.wait_for_line("refused the login");
    node.stop();
    node.start("x:x");
    miner.wait_for_line("Node is in initial sync");
    node.change(|state| state.complaint = None);
    assert!(miner.wait().success());
}

#[test]
fn a_template_may_have_32_mib() {
    for (reply_bytes, status) in [(32 << 20, 0), ((32 << 20) + 1, 3)] {
        let node = MockNode::new();
        node.change(|state| state.reply_bytes = reply_bytes);
        node.start("x:x");
        let mut miner = mine_by_cookie(&node, &["--shares-limit", "1", "--retry-limit", "0"]);
        assert_eq!(miner.wait().code(), Some(status));
        assert_eq!(miner.stderr().contains("limit of 32 MiB"), status == 3);
    }
}

#[test]
fn a_mistyped_address_is_refused_before_any_mining() {
    let mut miner =
        mine_by_password(&MockNode::new().url(), &BECH32_ADDRESS.replace("508", "580"), &[]);
    assert_eq!(miner.wait().code(), Some(2));
    assert!(miner.stderr().contains("typing mistake"));
}

#[test]
fn a_node_and_a_pool_back_each_other_up() {
    let pool = BuiltInPool::start("stratum+tcp://127.0.0.1:0", &["-a", "sha256d"]);
    let node = MockNode::new();
    let config = node.path("both.toml");
    let text = format!(
        "[failover]\nhold_time = 1\n[[pool]]\nurl = '{}'\ncookie_file = '.cookie'\ncoinbase_script = '51'\n[[pool]]\nurl = '{}'\nuser = 'rig'",
        node.url(),
        pool.url
    );
    std::fs::write(&config, text).unwrap();
    let mut miner = mine(&["-c", config.to_str().unwrap()]);
    miner.wait_for_line("mining sha256d on stratum+tcp://");
    node.start("x:x");
    miner.wait_for_line("accepted block 2");
    node.stop();
    miner.wait_for_line("mining sha256d on stratum+tcp://");
}
