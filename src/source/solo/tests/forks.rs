//! What a new chain's node brings: its own addresses and rules, and an easy target.

use bitcoin::consensus::encode::{deserialize, deserialize_hex};
use bitcoin::{Block, base58};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::tempdir;

use super::mock::{EASY, MockNode, Rig, node};
use crate::simulation::rig::{pass, until};
use crate::source::solo::SoloSettings;
use crate::work::algorithm;

const FORK_ADDRESS: &str = "loom1qw508d6qejxtdg4y5r3zarvary0c5xw7k4gl0fr";
const BITCOIN_ADDRESS: &str = "bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080";
const HASH: &str = "751e76e8199196d454941c45d1b3a323f1433bd6";

fn base58_address(prefix: &[u8]) -> String {
    base58::encode_check(&[prefix, &hex::decode(HASH).unwrap()].concat())
}

/// Mines for a while. Gives the first block or else the node's last error, and the calls made to
/// `validateaddress`, which gets `answer`, or is forbidden if that is null.
async fn mine(address: &str, answer: Value, more: &str) -> (Result<Block, String>, usize) {
    let (home, node) = (tempdir().unwrap(), MockNode::new("node", EASY));
    let status = if answer.is_null() { 403 } else { 200 };
    let reply = json!({ "result": answer }).to_string();
    node.state().overrides.push(("validateaddress", status, reply));
    let payout = format!("coinbase_address = '{address}'");
    let table = node.table(more).replace("coinbase_script = '51'", &payout);
    let rig = Rig::with(&home, &[&node], &table, 1000.0);
    pass(10.0).await;
    let error = rig.failover.status()[0].last_error.clone();
    rig.finish().await;
    let state = node.state();
    let block = state.accepted.first().map(|block| deserialize_hex(block).unwrap());
    (block.ok_or_else(|| error.unwrap()), state.count("validateaddress"))
}

fn script_of(block: Result<Block, String>) -> String {
    block.unwrap().txdata[0].output[0].script_pubkey.to_hex_string()
}

#[tokio::test(start_paused = true)]
async fn the_node_is_asked_once_what_an_address_of_its_own_stands_for() {
    let (to_script, to_witness) = (format!("a914{HASH}87"), format!("0014{HASH}"));
    for (address, script) in [
        (FORK_ADDRESS.into(), &to_witness),
        (base58_address(&[0x1c, 0xbd]), &to_script),
        // To Bitcoin, this prefix would mean a key.
        (base58_address(&[0]), &to_script),
        // BSHA3 and Groestlcoin make the checksum with other hashes.
        (base58::encode(&hex::decode(format!("53{HASH}01020304")).unwrap()), &to_script),
        ("bchreg:pp63uahgrxged4z5jswyt5dn5v3lzsem6cy4spdc2h".into(), &to_script),
    ] {
        let (block, calls) =
            mine(&address, json!({ "isvalid": true, "scriptPubKey": script }), "").await;
        assert_eq!((&script_of(block), calls), (script, 1), "{address}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_is_read_as_bitcoins_only_if_the_node_cannot_say() {
    for (address, script) in [
        (base58_address(&[0]), format!("76a914{HASH}88ac")),
        (BITCOIN_ADDRESS.into(), format!("0014{HASH}")),
    ] {
        for answer in [Value::Null, json!({ "isvalid": true })] {
            assert_eq!(script_of(mine(&address, answer, "").await.0), script);
        }
        let error = mine(&address, json!({ "isvalid": false }), "").await.0.unwrap_err();
        assert!(error.contains(&format!("{address} is not one of its chain's")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_segwit_script_is_mined_to_only_while_the_chain_guards_it() {
    let key = "79".repeat(32);
    for (script, rules, missing) in [
        (format!("0014{HASH}"), vec![], Some("no segwit")),
        (format!("0020{key}"), vec!["csv", "!segwit"], None),
        (format!("5120{key}"), vec!["!segwit"], Some("no taproot")),
        (format!("5120{key}"), vec!["!segwit", "taproot"], None),
        (format!("5220{key}"), vec!["!segwit", "taproot"], Some("no rule for this kind")),
        (format!("a914{HASH}87"), vec![], None),
    ] {
        let (node, home) = node(EASY);
        node.state().rules = rules;
        let table = node.table("").replace("'51'", &format!("'{script}'"));
        let rig = Rig::with(&home, &[&node], &table, 1000.0);
        pass(5.0).await;
        assert_eq!(node.state().sent.is_empty(), missing.is_some(), "{script}");
        if let Some(words) = missing {
            let error = rig.error(0).await;
            assert!(error.contains(words) && error.contains("anyone could spend"), "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_gives_no_template_is_quoted_with_the_way_out() {
    for (code, message, hint) in [
        (-8, "Support for 'loom' rule requires explicit client support", "template_rules"),
        (-8, "getblocktemplate must be called with the signet rule set", "template_rules"),
        (-9, "Litecoin Core is not connected!", "until it has a peer"),
        (-10, "Litecoin Core is in initial sync and waiting for blocks...", "-maxtipage"),
    ] {
        let (node, home) = node(EASY);
        let reply = json!({ "error": { "code": code, "message": message } }).to_string();
        node.state().overrides.push(("getblocktemplate", 500, reply));
        let error = Rig::start(&home, &[&node]).error(0).await;
        assert!(error.contains(message) && error.contains(hint), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn galleoncoins_header_ends_in_the_zeros_that_it_hashes() {
    let (node, home) = node(EASY);
    let _rig = Rig::with(&home, &[&node], &node.table("algorithm = 'sha256csm'"), 1000.0);
    until("a block", || !node.state().sent.is_empty()).await;
    let block = hex::decode(&node.state().sent[0]).unwrap();
    assert_eq!(Sha256::digest(Sha256::digest(&block[..112]))[31], 0);
    let without_them = [&block[..80], &block[112..]].concat();
    assert!(deserialize::<Block>(&without_them).unwrap().check_merkle_root());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_mined_for_an_address_that_the_node_does_not_vouch_for() {
    for (answer, cause) in [
        (Value::Null, "allow validateaddress"),
        (json!({ "isvalid": false }), "not one of its chain's"),
        (json!({ "isvalid": true }), "give coinbase_script"),
        (json!({ "isvalid": true, "scriptPubKey": "51" }), "does not pay to it"),
    ] {
        let error = mine(FORK_ADDRESS, answer, "").await.0.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_key_a_slip_or_a_long_tag_is_refused_before_any_node_is_asked() {
    let refusal = |name: &str, address: Option<&str>, tag: &str| {
        let (coinbase_address, coinbase_tag) = (address.map(Into::into), Some(tag.into()));
        let settings = SoloSettings { coinbase_address, coinbase_tag, ..SoloSettings::default() };
        settings.check(&algorithm(name)).unwrap_err().1
    };
    let private_key = base58::encode_check(&[0xb0; 34]);
    for wrong in [&private_key, &FORK_ADDRESS.replace("508", "580"), HASH, "bitcoin:1abc"] {
        let problem = refusal("sha256d", Some(wrong), "");
        assert!(problem.contains("typing mistake") && !problem.contains(wrong), "{problem}");
    }
    assert!(refusal("sha256d", Some(&"q".repeat(129)), "").contains("at most 128"));
    let long = "é".repeat(32) + "x";
    assert!(refusal("sha256d", Some(FORK_ADDRESS), &long).contains("at most 64 bytes, not 65"));
    assert!(refusal("decred", None, "tag").contains("no tag"));
}

#[tokio::test(start_paused = true)]
async fn on_an_easy_chain_only_a_block_that_lost_is_stale() {
    let (home, node) = (tempdir().unwrap(), MockNode::new("node", "207fffff"));
    let rig = Rig::start(&home, &[&node]);
    pass(2.0).await;
    let (counts, _) = rig.finish().await;
    assert!(counts.accepted > 0 && counts.surplus > 0 && counts.stale == 0, "{counts:?}");
}
