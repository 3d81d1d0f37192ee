//! Templates, payouts and verdicts, judged by rust-bitcoin and by a captured session.

use bitcoin::absolute::LockTime;
use bitcoin::consensus::encode::{deserialize, deserialize_hex, serialize_hex};
use bitcoin::{Block, Sequence, Transaction, TxIn, TxOut, Witness, transaction};
use hyper::StatusCode;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::source::solo::block::BlockTemplate;
use crate::source::solo::interface::{ALL, Interface};
use crate::source::solo::json::Fields;
use crate::source::solo::payout::Address;
use crate::source::solo::rpc::read_reply;
use crate::source::solo::verdict::Answer;
use crate::source::solo::{SoloSettings, fuzz};
use crate::work::{Target, algorithm};

const BITCOIN: &dyn Interface = ALL[0];
const DECRED: &dyn Interface = ALL[1];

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
    BITCOIN.read_template(settings, &Fields::read(offer.to_string().as_bytes())?)
}

/// An empty template with these fields added.
fn template_with(fields: Value, settings: &SoloSettings) -> Result<BlockTemplate, String> {
    let mut offer = offer(500, 0);
    offer.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    template(offer, settings)
}

fn bytes_paying(template: &BlockTemplate, payout: &[u8], extranonce: u64) -> Vec<u8> {
    let header = template.blocks.header(payout, extranonce);
    let block = template.blocks.block(payout, extranonce, &header);
    [block.own, block.shared].concat()
}

fn bytes(template: &BlockTemplate, extranonce: u64) -> Vec<u8> {
    bytes_paying(template, &[0x51], extranonce)
}

fn block(template: &BlockTemplate, number: u64) -> Block {
    deserialize(&bytes(template, number)).unwrap()
}

fn answer(status: u16, body: &str) -> Option<Answer> {
    let result = read_reply(StatusCode::from_u16(status).unwrap(), body.as_bytes());
    BITCOIN.read_answer(result.map(|result| serde_json::from_str(result.get()).unwrap())).ok()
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
        template(offer, &SoloSettings { template_rules: ["signet".into()].into(), ..settings() })
            .is_ok()
    );
}

#[test]
fn the_coinbase_suits_bip_54_and_the_100_byte_minimum() {
    for (height, script_bytes) in
        [1, 17, 900_000].into_iter().flat_map(|height| (1..45).map(move |bytes| (height, bytes)))
    {
        let template = template(offer(height, 0), &settings()).unwrap();
        let block: Block =
            deserialize(&bytes_paying(&template, &vec![0x51; script_bytes], 0)).unwrap();
        let coinbase = &block.txdata[0];
        assert!(coinbase.base_size() >= 100 && coinbase.input[0].script_sig.len() <= 100);
        assert_eq!(coinbase.lock_time.to_consensus_u32(), height - 1);
        assert!(coinbase.input[0].sequence != Sequence::MAX && block.check_merkle_root());
    }
}

#[test]
fn an_mweb_part_follows_the_transactions() {
    let template =
        template_with(json!({ "mweb": "abcd", "rules": ["!mweb"] }), &settings()).unwrap();
    let whole = bytes(&template, 0);
    let before = whole.strip_suffix(&[0x01, 0xab, 0xcd]).unwrap();
    assert!(deserialize::<Block>(before).is_ok() && template.extras == ["mweb"]);
}

#[test]
fn masternode_superblock_and_founder_payments_come_out_of_the_reward() {
    let due = |amount: u64| json!({ "payee": "X", "script": "52", "amount": amount });
    let paid = |fields| {
        let outputs = block(&template_with(fields, &settings())?, 0).txdata.remove(0).output;
        let show =
            |output: &TxOut| format!("{} to {:x}", output.value.to_sat(), output.script_pubkey);
        Ok::<_, String>(outputs.iter().map(show).collect::<Vec<_>>().join(", "))
    };
    assert_eq!(
        paid(json!({ "masternode": {}, "superblock": [], "payee": "" })).unwrap(),
        "5000000000 to 51"
    );
    assert_eq!(paid(json!({ "masternode": due(7) })).unwrap(), "4999999993 to 51, 7 to 52");
    let founder = json!({ "founder": due(9), "founder_payments_started": true });
    assert_eq!(paid(founder).unwrap(), "4999999991 to 51, 9 to 52");
    let both = json!({ "masternode": [due(1), due(2)], "superblock": [due(3)] });
    assert_eq!(paid(both).unwrap(), "4999999994 to 51, 1 to 52, 2 to 52, 3 to 52");
    assert!(
        paid(json!({ "masternode": due(u64::MAX) })).unwrap_err().contains("more than the reward")
    );
}

#[test]
fn a_coinbase_payload_is_part_of_what_is_hashed() {
    let whole =
        bytes(&template_with(json!({ "coinbase_payload": "abcd" }), &settings()).unwrap(), 0);
    let (header, coinbase) = (&whole[..80], &whole[81..]);
    assert!(coinbase.starts_with(&[3, 0, 5, 0]) && coinbase.ends_with(&[2, 0xab, 0xcd]));
    assert_eq!(header[36..68], Sha256::digest(Sha256::digest(coinbase))[..]);
}

#[test]
fn a_demand_that_cannot_be_met_is_named_unless_it_is_waived() {
    for (name, value) in [
        ("masternode", json!({ "payee": "X", "amount": 1 })),
        ("superblock", json!([{ "script": "no hex", "amount": 1 }])),
        ("payee", json!("X")),
        ("smartnode", json!([{ "script": "52", "amount": 1 }])),
        ("coinbasetxn", json!({ "minerfund": { "addresses": ["X"], "minimumvalue": 1 } })),
        ("signet_challenge", json!("512103")),
    ] {
        let refusal = template_with(json!({ name: value }), &settings()).err().unwrap();
        assert!(refusal.contains(name), "{refusal}");
        let waived = SoloSettings { template_rules: [name.into()].into(), ..settings() };
        assert!(template_with(json!({ name: value }), &waived).is_ok());
    }
    let harmless = json!({ "signet_challenge": "51", "coinbasetxn": { "data": "00" }, "fees": { "amount": 1 } });
    assert!(template_with(harmless, &settings()).is_ok());
}

#[test]
fn an_error_names_the_field_and_does_not_repeat_it() {
    let long = "\u{7f}".repeat(100_000);
    for (name, value) in
        [("height", json!(long)), ("transactions", json!(long)), ("transactions", json!([long]))]
    {
        let problem = template_with(json!({ name: value }), &settings()).err().unwrap();
        assert!(problem.contains(name) && problem.len() < 100, "{problem:.200}");
    }
}

#[test]
fn getwork_needs_a_header_with_blake3s_padding_and_takes_no_address() {
    let read = |padding: &str| {
        let work =
            json!({ "data": "01".repeat(180) + padding, "target": format!("{:0>64}", "ffff00") });
        fuzz(json!({ "result": work }).to_string().as_bytes());
        DECRED.read_template(&settings(), &Fields::read(work.to_string().as_bytes())?)
    };
    assert_eq!(Some(read(&"00".repeat(12)).unwrap().target), Target::from_compact(0x2000_ffff));
    assert!(read("8000000100000000000005a0").err().unwrap().contains("BLAKE-256"));
    assert!(read("").err().unwrap().contains("180 bytes"));
    let with_payout = SoloSettings { coinbase_script: Some(vec![0x51]), ..settings() };
    assert!(DECRED.check_payout(&with_payout).unwrap_err().contains("--miningaddr"));
}

#[test]
fn addresses_of_each_kind_give_their_script_and_one_with_a_slip_gives_none() {
    let script = |address: &str| Address::parse(address).ok()?.bitcoin_script.map(hex::encode);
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
        assert_eq!(script(address).as_deref(), Some(expected));
        let mut slip = address.to_owned();
        slip.replace_range(20..21, "2");
        assert_eq!(script(&slip), None);
    }
}

#[test]
fn a_payout_needs_one_destination_and_the_80_byte_layout() {
    let raw = SoloSettings { coinbase_script: Some(vec![0x51]), ..settings() };
    assert_eq!(raw.check_payout(), Ok(()));
    for (settings, cause) in [
        (settings(), "--coinbase-addr"),
        (SoloSettings { coinbase_script: Some(Vec::new()), ..settings() }, "1 to 10000"),
        (SoloSettings { coinbase_address: Some("x".into()), ..raw.clone() }, "not both"),
    ] {
        assert!(settings.check_payout().unwrap_err().contains(cause), "{cause}");
    }
    assert!(raw.check(&algorithm("sia")).unwrap_err().1.contains("80-byte"));
}

#[test]
fn a_nodes_own_trouble_is_no_answer_to_a_block() {
    let invalid = |reason: &str| Some(Answer::Invalid(reason.into()));
    assert_eq!(answer(200, r#"{"result":null,"error":null}"#), Some(Answer::Stored));
    assert_eq!(answer(200, r#"{"result":"rejected: high-hash"}"#), invalid("high-hash"));
    assert_eq!(answer(500, r#"{"error":{"code":-22,"message":"bad"}}"#), invalid("bad"));
    for (status, body) in [
        (500, r#"{"result":null,"error":{"code":-28,"message":"Loading block index"}}"#),
        (500, r#"{"result":null,"error":{"code":-25,"message":"Disk space is too low!"}}"#),
        (200, r#"{"result":"prev-blk-not-found"}"#),
        (200, r#"{"result":null,"error":"busy"}"#),
        (502, r#"{"result":null}"#),
        (503, "Work queue depth exceeded"),
        (401, ""),
        (200, "{}"),
        (200, "[]"),
        (200, ""),
    ] {
        assert_eq!(answer(status, body), None, "{status} {body}");
    }
}

#[test]
fn no_field_of_a_template_can_cause_a_panic() {
    let fields = offer(1, 2).as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let optional =
        "target coinbaseaux longpollid mweb masternode coinbase_payload coinbasetxn data";
    let odd_values =
        json!([null, -1, u64::MAX, 1.5, "", "é", "ff".repeat(32), "ffffffff", [], [{}], {}]);
    for field in fields.iter().map(String::as_str).chain(optional.split(' ')) {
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
                let offer = serde_json::from_str::<Value>(body).unwrap()["result"].take();
                let template = template(offer, &settings()).unwrap();
                let ours: Block = deserialize(&bytes_paying(&template, payout, 0)).unwrap();
                (ours.header.prev_blockhash == theirs.header.prev_blockhash).then_some(ours)
            };
            let mut ours = templates.iter().rev().find_map(build).unwrap();
            assert!(ours.check_merkle_root() && ours.check_witness_commitment());
            assert!(coinbase_script(&ours).starts_with(&coinbase_script(&theirs)));
            // Apart from our extranonce, lock time and witness, the two are the same block.
            ours.txdata[0].input = theirs.txdata[0].input.clone();
            ours.txdata[0].lock_time = theirs.txdata[0].lock_time;
            ours.header.merkle_root = ours.compute_merkle_root().unwrap();
            ours.header.nonce = theirs.header.nonce;
            assert_eq!(ours, theirs);
            compared += 1;
        } else if message["result"].is_object() {
            templates.push(body.to_owned());
        } else if record["dir"] == "s2c" {
            assert_eq!(answer(200, body), Some(Answer::Stored));
        }
    }
    assert_eq!(compared, 47);
}

#[test]
fn the_longest_tag_fits_beside_all_that_a_node_can_ask_for() {
    let tag = "é".repeat(32);
    let settings = SoloSettings { coinbase_tag: Some(tag.clone()), ..settings() };
    let fields = json!({ "height": u32::MAX, "coinbaseaux": { "flags": "ab".repeat(200) } });
    let block = block(&template_with(fields, &settings).unwrap(), 0);
    let script = block.txdata[0].input[0].script_sig.as_bytes();
    assert!(script.len() <= 100 && script.windows(64).any(|bytes| bytes == tag.as_bytes()));
    assert!(block.check_merkle_root());
}
