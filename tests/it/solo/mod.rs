//! Solo mining, on a real node and on a mock.

mod mock;

use serde_json::json;

use self::mock::{Mishap, MockNode};
use crate::support::{BuiltInPool, Node, Process, hashloom};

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

fn mine_by_cookie(node: &MockNode, arguments: &[&str]) -> Process {
    let config = node.path("solo.toml");
    let keys = "cookie_file = '.cookie'\ncoinbase_script = '51'";
    std::fs::write(&config, format!("[[pool]]\nurl = '{}'\n{keys}", node.url())).unwrap();
    mine(&[&["-c", config.to_str().unwrap()], arguments].concat())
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
fn blocks_pay_the_address_whether_or_not_the_node_offers_long_polling() {
    for overrides in [json!({}), json!({ "longpollid": null })] {
        let node = MockNode::new();
        node.change(|state| state.overrides = overrides);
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
}

#[test]
fn a_long_poll_brings_the_next_template() {
    let node = MockNode::new();
    node.change(|state| state.overrides = json!({ "bits": UNREACHABLE_BITS, "longpollid": "old" }));
    node.start("x:x");
    let _miner = mine_by_cookie(&node, &[]);
    drop(node.wait_until(|state| state.open_polls == 1));
    node.change(|state| (state.overrides, state.polls_only) = (json!({}), true));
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
        assert_eq!(bitcoin::consensus::encode::serialize_hex(&state.blocks[0]), first);
        assert!(!miner.stderr().contains("-secret"));
    }
}

#[test]
fn a_block_that_cannot_be_delivered_is_logged_whole() {
    let node = MockNode::new();
    // Long enough that a log which cuts its lines would show it.
    let transaction = bitcoin::Transaction {
        version: bitcoin::transaction::Version::ONE,
        lock_time: bitcoin::absolute::LockTime::ZERO,
        input: vec![bitcoin::TxIn { script_sig: vec![7; 100_000].into(), ..Default::default() }],
        output: Vec::new(),
    };
    let data = bitcoin::consensus::encode::serialize_hex(&transaction);
    let offered = json!({ "data": data, "hash": transaction.compute_txid().to_string() });
    node.change(|state| {
        state.mishap = Mishap::CrashBeforeStoring;
        state.overrides = json!({ "transactions": [offered] });
    });
    node.start("x:x");
    let mut miner = mine_by_cookie(&node, &["--retry-limit", "1", "--log-level", "error"]);
    assert_eq!(miner.wait().code(), Some(3));
    let log = miner.stderr();
    assert!(log.contains(&node.wait_until(|_| true).submitted[0]));
    assert!(log.contains("could not be delivered"));
}

#[test]
fn a_rejection_is_shown_with_the_block_and_mining_goes_on() {
    let node = MockNode::new();
    node.change(|state| state.mishap = Mishap::Rejection);
    node.start("x:x");
    let mut miner = mine_by_cookie(&node, &["--shares-limit", "1"]);
    assert!(miner.wait().success());
    assert!(miner.stderr().contains("rejected block 1: bad-cb-amount"));
    assert!(miner.stderr().contains(&node.wait_until(|_| true).submitted[0]));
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
