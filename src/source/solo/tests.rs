//! Templates, payouts and verdicts, judged by rust-bitcoin and by a captured session.

use bitcoin::absolute::LockTime;
use bitcoin::consensus::encode::{deserialize, deserialize_hex, serialize_hex};
use bitcoin::{Block, Transaction, TxIn, TxOut, Witness, transaction};
use hyper::StatusCode;
use serde_json::{Value, json};

use super::delivery::verdict;
use super::rpc::read_reply;
use super::template::BlockTemplate;
use super::*;
use crate::work::{Target, algorithm};

fn settings() -> SoloSettings {
    SoloSettings::default()
}

/// A template with this many segwit transactions.
fn offer(height: u32, transactions: u32) -> Value {
    let offered = |number: u32| {
        let transaction = Transaction {
            version: transaction::Version::TWO,
            lock_time: LockTime::from_consensus(number),
            input: vec![TxIn { witness: Witness::from_slice(&[[1]]), ..TxIn::default() }],
            output: vec![TxOut::NULL],
        };
        json!({
            "data": serialize_hex(&transaction),
            "txid": transaction.compute_txid().to_string(),
            "hash": transaction.compute_wtxid().to_string(),
        })
    };
    json!({
        "version": 0x2000_0000, "previousblockhash": format!("{:064x}", 0xabcd), "height": height,
        "curtime": 1_700_000_000, "bits": "1e00ffff", "coinbasevalue": 5_000_000_000_u64,
        "rules": ["csv", "!segwit"], "transactions": (0..transactions).map(offered).collect::<Value>(),
    })
}

fn template(offer: Value, settings: &SoloSettings) -> Result<BlockTemplate, String> {
    BlockTemplate::new(serde_json::from_value(offer).unwrap(), settings, &[0x51])
}

fn block(template: &BlockTemplate, number: u64) -> Block {
    deserialize(&template.block(number, &template.header(number))).unwrap()
}

fn coinbase_script(block: &Block) -> String {
    block.txdata[0].input[0].script_sig.to_hex_string()
}

#[test]
fn roots_and_commitments_hold_for_every_shape_of_tree() {
    // 252 and the coinbase are the first count that needs three bytes.
    for count in (0..18).chain([251, 252]) {
        let block = block(&template(offer(500, count), &settings()).unwrap(), 7);
        assert_eq!(block.txdata.len(), count as usize + 1);
        assert!(block.check_merkle_root() && block.check_witness_commitment(), "{count}");
    }
}

#[test]
fn heights_are_written_as_consensus_wants_them() {
    let cases = [
        (1, "51"),
        (16, "60"),
        (17, "0111"),
        (127, "017f"),
        (128, "028000"),
        (441, "02b901"),
        (32_768, "03008000"),
    ];
    for (height, start) in cases {
        let script = coinbase_script(&block(&template(offer(height, 0), &settings()).unwrap(), 0));
        assert!(script.starts_with(start) && script.len() > start.len(), "{height}: {script}");
    }
}

#[test]
fn a_long_coinbaseaux_keeps_the_script_within_100_bytes() {
    let mut offer = offer(u32::MAX, 0);
    offer["coinbaseaux"] = json!({ "flags": "ab".repeat(200) });
    assert_eq!(coinbase_script(&block(&template(offer, &settings()).unwrap(), 0)).len(), 200);
}

#[test]
fn headers_differ_between_numbers_and_between_rigs() {
    let [one, other] = [(); 2].map(|()| template(offer(9, 2), &settings()).unwrap());
    assert_eq!(one.header(0), one.header(0));
    assert_ne!(one.header(0), one.header(1));
    assert_ne!(one.header(0), other.header(0));
    assert_eq!(Some(one.target), Target::from_compact(0x1e00_ffff));
}

#[test]
fn the_coinbase_has_no_witness_before_segwit_is_active() {
    let mut offer = offer(1, 0);
    offer["rules"] = json!([]);
    offer["default_witness_commitment"] = format!("6a24aa21a9ed{:064x}", 1).into();
    let block = block(&template(offer, &settings()).unwrap(), 0);
    assert!(block.txdata[0].input[0].witness.is_empty());
}

#[test]
fn a_binding_rule_must_be_known_or_listed() {
    let mut offer = offer(1, 0);
    offer["rules"] = json!(["!segwit", "!signet"]);
    let refusal = template(offer.clone(), &settings()).err().unwrap();
    assert!(refusal.contains("signet") && refusal.contains("template_rules"), "{refusal}");
    assert!(
        template(offer, &SoloSettings { template_rules: vec!["signet".into()], ..settings() })
            .is_ok()
    );
}

#[test]
fn addresses_of_each_kind_give_their_script_and_a_slip_is_refused() {
    let script = |address: &str| {
        let settings = SoloSettings { coinbase_address: Some(address.into()), ..settings() };
        settings.payout_script().map(hex::encode)
    };
    let segwit = "0014751e76e8199196d454941c45d1b3a323f1433bd6";
    for (address, expected) in [
        (
            "mrcNu71ztWjAQA6ww9kHiW3zBWSQidHXTQ",
            "76a91479b000887626b294a914501a4cd226b58b23598388ac",
        ),
        ("bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4", segwit),
        ("BC1QW508D6QEJXTDG4Y5R3ZARVARY0C5XW7KV8F3T4", segwit),
        (" bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080\r\n", segwit),
        (
            "bc1p0xlxvlhemja6c4dqv22uapctqupfhlxm9h8z3k2e72q4k9hcz7vqzk5jj0",
            "512079be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798",
        ),
    ] {
        assert_eq!(script(address).as_deref(), Ok(expected));
        let mut slip = address.to_owned();
        slip.replace_range(20..21, "2");
        assert!(script(&slip).unwrap_err().contains("typing mistake"), "{slip}");
    }
}

#[test]
fn a_payout_needs_one_destination_and_the_80_byte_layout() {
    let raw = SoloSettings { coinbase_script: Some(vec![0x51]), ..settings() };
    assert_eq!(raw.payout_script(), Ok(vec![0x51]));
    for (settings, cause) in [
        (settings(), "--coinbase-addr"),
        (SoloSettings { coinbase_script: Some(Vec::new()), ..settings() }, "1 to 10000"),
        (SoloSettings { coinbase_address: Some("x".into()), ..raw.clone() }, "not both"),
    ] {
        assert!(settings.payout_script().unwrap_err().contains(cause), "{cause}");
    }
    assert!(raw.check(&algorithm("sia")).unwrap_err().1.contains("80-byte"));
}

#[test]
fn only_a_verdict_on_the_block_ends_its_delivery() {
    let judge = |status, body: &str| {
        verdict(read_reply(StatusCode::from_u16(status).unwrap(), body.as_bytes())).ok()
    };
    let rejected = |reason: &str| Some(Outcome::Rejected(reason.into()));
    assert_eq!(judge(200, r#"{"result":null,"error":null}"#), Some(Outcome::Accepted));
    assert_eq!(judge(200, r#"{"result":"duplicate"}"#), Some(Outcome::Accepted));
    assert_eq!(judge(200, r#"{"result":"inconclusive"}"#), Some(Outcome::Stale));
    assert_eq!(judge(200, r#"{"result":"rejected: high-hash"}"#), rejected("high-hash"));
    assert_eq!(
        judge(500, r#"{"result":null,"error":{"code":-22,"message":"bad"}}"#),
        rejected("bad")
    );
    for (status, body) in [
        (500, r#"{"result":null,"error":{"code":-28,"message":"Loading block index"}}"#),
        (200, r#"{"result":"prev-blk-not-found"}"#),
        (200, r#"{"result":null,"error":"busy"}"#),
        (502, r#"{"result":null}"#),
        (503, "Work queue depth exceeded"),
        (401, ""),
        (200, "{}"),
        (200, "[]"),
        (200, ""),
    ] {
        assert_eq!(judge(status, body), None, "{status} {body}");
    }
}

#[test]
fn no_field_of_a_template_can_cause_a_panic() {
    let fields = offer(1, 2).as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let odd_values =
        json!([null, -1, u64::MAX, 1.5, "", "é", "ff".repeat(32), "ffffffff", [], [{}], {}]);
    for field in fields.iter().map(String::as_str).chain(["target", "coinbaseaux", "longpollid"]) {
        for value in odd_values.as_array().unwrap() {
            let mut offer = offer(1, 2);
            offer[field] = value.clone();
            fuzz(json!({ "result": offer }).to_string().as_bytes());
        }
    }
}

#[test]
#[ignore = "needs HASHLOOM_SHARED"]
fn captured_templates_give_the_blocks_that_the_node_took_from_cpuminer() {
    let shared = std::env::var("HASHLOOM_SHARED").unwrap();
    let path = format!("{shared}/transcripts/gbt-bcoin-sha256d-cpuminer.jsonl");
    let (mut templates, mut compared) = (Vec::new(), 0);
    for line in std::fs::read_to_string(path).unwrap().lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        let body = record["body"].as_str().unwrap();
        let message: Value = serde_json::from_str(body).unwrap();
        if message["method"] == "submitblock" {
            let theirs: Block = deserialize_hex(message["params"][0].as_str().unwrap()).unwrap();
            let payout = theirs.txdata[0].output[0].script_pubkey.as_bytes();
            let build = |body: &String| {
                let offer = read_reply(StatusCode::OK, body.as_bytes()).unwrap().unwrap();
                let template = BlockTemplate::new(offer, &settings(), payout).unwrap();
                let ours = block(&template, 0);
                (ours.header.prev_blockhash == theirs.header.prev_blockhash).then_some(ours)
            };
            let mut ours = templates.iter().rev().find_map(build).unwrap();
            assert!(ours.check_merkle_root() && ours.check_witness_commitment());
            assert!(coinbase_script(&ours).starts_with(&coinbase_script(&theirs)));
            // Apart from our extranonce and witness, the two are the same block.
            ours.txdata[0].input = theirs.txdata[0].input.clone();
            ours.header.merkle_root = ours.compute_merkle_root().unwrap();
            ours.header.nonce = theirs.header.nonce;
            assert_eq!(ours, theirs);
            compared += 1;
        } else if message["result"].is_object() {
            templates.push(body.to_owned());
        } else if record["dir"] == "s2c" {
            assert_eq!(
                verdict(read_reply(StatusCode::OK, body.as_bytes())).unwrap(),
                Outcome::Accepted
            );
        }
    }
    assert_eq!(compared, 47);
}
