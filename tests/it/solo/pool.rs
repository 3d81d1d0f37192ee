//! The built-in pool in front of real nodes.
#![cfg(unix)]

use bitcoin::Block;
use bitcoin::consensus::encode::deserialize_hex;
use serde_json::Value;

use super::litecoind::{ADDRESS, Litecoind, Relay, with_a_good_block};
use super::{BECH32_ADDRESS, BECH32_SCRIPT, REAL_NODE_BITS, hex_in, mine};
use crate::support::{BuiltInPool, Folder, Node, Process, eventually};

/// What `ADDRESS` stands for.
const SCRIPT: &str = "76a91479b000887626b294a914501a4cd226b58b23598388ac";

/// A share takes about 43,000 hashes.
fn pool(config: &str, arguments: &[&str]) -> BuiltInPool {
    let common = ["-a", "sha256d", "--difficulty", "0.00001", "-c", config];
    let pool = BuiltInPool::start("stratum+tcp://127.0.0.1:0", &[&common, arguments].concat());
    eventually("the node's work", || pool.process.stderr().contains("is up").then_some(()));
    pool
}

fn pool_on(node: &Litecoind, port: u16, arguments: &[&str]) -> BuiltInPool {
    pool(&node.folder.write("pool.toml", node.table(port)), arguments)
}

fn miner(pool: &BuiltInPool, login: &str) -> Process {
    mine(&["-o", &pool.url, "-u", login])
}

#[test]
#[ignore = "needs npm ci in tests/interop"]
fn blocks_with_segwit_transactions_land_on_bcoin_and_pay_the_operator_or_the_miner() {
    let (node, folder) = (Node::start(REAL_NODE_BITS, Node::SEGWIT_HEIGHT), Folder::new());
    let table = format!("[[pool]]\nurl = 'http://x:x@127.0.0.1:{}'\nstate_dir = '.'", node.port);
    let config = folder.write("pool.toml", table);
    for (arguments, script) in [(&["--coinbase-addr", ADDRESS][..], SCRIPT), (&[], BECH32_SCRIPT)] {
        let pool = pool(&config, arguments);
        let _miner = miner(&pool, &format!("{BECH32_ADDRESS}.rig1"));
        // The node refills its mempool after each block, so a quick one may be empty.
        node.process.wait_until("3 full blocks that pay the script", |lines| {
            let blocks = lines.iter().flat_map(|line| serde_json::from_str::<Value>(line));
            let is_right =
                |block: &Value| block["txs"].as_u64() > Some(1) && block["pays"] == script;
            (blocks.filter(is_right).count() >= 3).then_some(())
        });
        assert!(!pool.process.stderr().contains("rejected block"));
    }
}

#[test]
#[ignore = "needs litecoind"]
fn blocks_with_segwit_transactions_land_on_litecoind_and_pay_the_operator_or_the_miner() {
    let node = Litecoind::start(&[]);
    node.call(&["createwallet", "test"]);
    let own = node.call(&["getnewaddress", "", "bech32"]);
    let own_script = serde_json::from_str::<Value>(&node.call(&["validateaddress", &own])).unwrap();
    let own_script = own_script["scriptPubKey"].as_str().unwrap();
    node.call(&["generatetoaddress", "102", &own]);
    for (arguments, script) in [(&["--coinbase-addr", ADDRESS][..], SCRIPT), (&[], own_script)] {
        let spend = node.call(&["sendtoaddress", ADDRESS, "1"]);
        // The node keeps a template for some seconds.
        let template = || node.call(&["getblocktemplate", r#"{"rules":["mweb","segwit"]}"#]);
        eventually("the spend", || template().contains(&spend).then_some(()));
        let (height, pool) = (node.height() + 1, pool_on(&node, node.rpc_port, arguments));
        let miner = miner(&pool, &format!("{own}.rig1"));
        eventually("a block", || (node.height() >= height).then_some(()));
        drop((miner, pool));
        let block: Block = deserialize_hex(&node.block(height)).unwrap();
        assert_eq!(block.txdata[0].output[0].script_pubkey.to_hex_string(), script);
        let spent = &block.txdata[1];
        assert!(spent.compute_txid().to_string() == spend && !spent.input[0].witness.is_empty());
    }
}

#[test]
#[ignore = "needs litecoind"]
fn a_login_that_the_chain_cannot_pay_is_refused_with_the_reason() {
    let node = Litecoind::start(&["-segwitheight=-1"]);
    node.call(&["createwallet", "test"]);
    let pool = pool_on(&node, node.rpc_port, &[]);
    for (login, reason) in [
        ("alice.rig1", "log in as ADDRESS or ADDRESS.rig"),
        ("1BgGZ9tcN4rm9KBzDn7KprQz87SZ26SAMH", "not one of its chain's"),
        (&node.call(&["getnewaddress", "", "bech32"]), "has no segwit"),
    ] {
        assert!(miner(&pool, login).wait_for_line("refused the login").contains(reason));
    }
    assert_eq!(node.height(), 1);
}

#[test]
#[ignore = "needs litecoind"]
fn a_block_found_while_the_node_is_down_lands_after_the_pool_is_killed_and_started_again() {
    let mut node = Litecoind::start(&[]);
    let (relay, port) = Relay::start(node.rpc_port);
    miner(&pool_on(&node, port, &[]), ADDRESS).wait_for_line("is up");
    node.stop();
    relay.lock().unwrap().is_easy = true;
    let mut finder = None;
    let (mut killed, file) = with_a_good_block(|| {
        let pool = pool_on(&node, port, &[]);
        finder = Some(miner(&pool, ADDRESS));
        pool.process
    });
    killed.signal("KILL");
    assert_eq!(killed.wait().code(), None);
    drop(finder);

    relay.lock().unwrap().is_easy = false;
    let (mut pool, block) = (pool_on(&node, port, &[]), hex_in(&file));
    node.start_again();
    pool.process.wait_for_line("accepted block 2");
    assert!(node.block(2) == block && block.contains(SCRIPT));
}
