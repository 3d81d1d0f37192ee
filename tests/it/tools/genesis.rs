//! `hashloom genesis` and `hashloom grind`, judged by rust-bitcoin.

use bitcoin::block::Header;
use bitcoin::consensus::encode::{deserialize_hex, serialize_hex};
use bitcoin::constants::genesis_block;
use bitcoin::{CompactTarget, Network};
use serde_json::{Value, json};

use super::{Ran, run};

const TIMES: &str = "The Times 03/Jan/2009 Chancellor on brink of second bailout for banks";
const SATOSHIS_KEY: &str = "04678afdb0fe5548271967f1a67130b7105cd6a828e03909a67962e0ea1f61deb6\
                            49f6bc3f4cef38c4f35504e51ec112de5c384df7ba0b8d578a4c702b6bf11d5f";

/// The arguments for Bitcoin's regtest block, but for `changes`. An empty value stands alone.
fn arguments<'a>(changes: &[(&'a str, &'a str)]) -> Vec<&'a str> {
    let usual = [
        ("-d", "cpu"),
        ("-a", "sha256d"),
        ("--message", TIMES),
        ("--pubkey", SATOSHIS_KEY),
        ("--time", "1296688602"),
        ("--bits", "207fffff"),
        ("--reward", "5000000000"),
    ];
    let kept = usual.iter().filter(|(flag, _)| changes.iter().all(|(other, _)| other != flag));
    let words = kept.chain(changes).flat_map(|&(flag, value)| [flag, value]);
    std::iter::once("genesis").chain(words.filter(|word| !word.is_empty())).collect()
}

fn genesis(changes: &[(&str, &str)]) -> Ran {
    run(&arguments(changes), "")
}

fn as_json(changes: &[(&str, &str)]) -> Value {
    genesis(&[changes, &[("--json", "")]].concat()).json_lines().remove(0)
}

fn grind(flags: &[&str], header: &str) -> Ran {
    run(&[&["grind", "-d", "cpu"], flags, &[header]].concat(), "")
}

fn header_with_bits(bits: u32) -> Header {
    Header { bits: CompactTarget::from_consensus(bits), ..genesis_block(Network::Signet).header }
}

#[test]
fn the_first_blocks_of_bitcoins_networks_are_reproduced() {
    // Testnet4's message needs a longer push, and signet's bits are not those in its coinbase.
    let testnet4 = "03/May/2024 000000000000000000001ebd58c244970b3aa9d783bb001011fbe8ea8e98e00e";
    for (network, message, key) in [
        (Network::Bitcoin, TIMES, SATOSHIS_KEY),
        (Network::Signet, TIMES, SATOSHIS_KEY),
        (Network::Testnet4, testnet4, &"00".repeat(33)),
    ] {
        let header = genesis_block(network).header;
        let found = as_json(&[
            ("--message", message),
            ("--pubkey", key),
            ("--time", &header.time.to_string()),
            ("--bits", &format!("{:x}", header.bits.to_consensus())),
            ("--start", &(header.nonce - 100_000).to_string()),
        ]);
        let expected = json!({
            "nonce": header.nonce,
            "time": header.time,
            "merkle_root": header.merkle_root.to_string(),
            "pow_hash": header.block_hash().to_string(),
            "block_id": header.block_hash().to_string(),
            "header": serialize_hex(&header),
        });
        assert_eq!(found, expected);
    }
}

/// Solves a real chain's first block from its `chainparams.cpp`, with the flags that have no
/// spaces in `flags`. The id that the chain asserts covers every byte of the block.
#[track_caller]
fn assert_reproduced(flags: &str, message: Option<&str>, nonce: u32, id: &str) -> String {
    let start = (nonce - 1000).to_string();
    let mut words = vec!["genesis", "-d", "cpu", "--start", &start];
    words.extend(flags.split_whitespace());
    words.extend(message.into_iter().flat_map(|message| ["--message", message]));
    let text = run(&words, "").results();
    assert!(text.contains(&format!(", {nonce}, 0x")), "{text}");
    assert!(text.contains(&format!(r#"hashGenesisBlock.GetHex() == "{id}")"#)), "{text}");
    text
}

#[test]
fn bsha3s_block_has_its_own_version_prefix_and_coinbase_hash() {
    let text = assert_reproduced(
        &format!(
            "-a sha3d --time 1540053565 --bits 1d00ffff --block-version 4 --reward 5000000000 \
             --script-prefix 0004ffff001d013c --pubkey {SATOSHIS_KEY}"
        ),
        Some("BBC News 20/Oct/2018 US Mega Millions lottery jackpot hits record $1.6bn"),
        10226705,
        "0000000090692ea88f3c87dc1cd28e3972c6b86d6f2e7c8fd8d267e88c4d65f1",
    );
    assert!(text.contains("(1540053565, 10226705, 0x1d00ffff, 4, 5000000000);"), "{text}");
    assert!(text.contains(r#"input = ParseHex("0004ffff001d013c48424243"#), "{text}");
}

#[test]
fn radiants_and_novos_blocks_pay_to_scripts() {
    let radiant = "76a9144f9ab47a237441c0dc61dcd39fd92709f281b03388ac";
    let text = assert_reproduced(
        &format!(
            "-a radiant --time 1655692970 --bits 1d00ffff --reward 5000000000000 \
             --output-script {radiant}"
        ),
        Some("The New York Times 12/May/2022 The Milky Way's Black Hole Comes to Light"),
        716669049,
        "0000000065d8ed5d8be28d6876b3ffb660ac2a6c0ca59e437e1f7a6f4e003fb4",
    );
    assert!(text.contains(radiant) && !text.contains("scriptSig"), "{text}");
    assert_reproduced(
        "-a novo --time 1638457291 --bits 1d00ffff --reward 20000000000 --script-prefix 044a78de11 \
         --output-script 76a9140567b5f0544536d023fbb123b830f626d9c8038988ac",
        Some("The Times 02/Dec/2021 Fourth jab to fight variants"),
        0x7823b7d4,
        "0000000000b3de1ef5bd7c20708dbafc3df0441877fa4a59cda22b4c2d4f39ce",
    );
}

#[test]
fn dashs_block_is_known_by_its_proof_of_work() {
    assert_reproduced(
        "-a x11 --time 1390095618 --bits 1e0ffff0 --reward 5000000000 --pubkey \
         040184710fa689ad5023690c80f3a49c8f13f8d45b8c857fbcbc8bc4a8e4d3eb4b\
         10f4d4604fa08dce601aaf0f470216fe1b51850b4acf21b179c45070ac7b03a9",
        Some(
            "Wired 09/Jan/2014 The Grand Experiment Goes Live: Overstock.com Is Now Accepting \
             Bitcoins",
        ),
        28917698,
        "00000ffd590b1485b3caadc19b22e6379c733355108f107a430458cdf3407ab6",
    );
}

#[test]
fn groestlcoins_coinbase_has_a_single_sha256() {
    assert_reproduced(
        &format!(
            "-a groestl --time 1395342829 --bits 1e0fffff --block-version 112 --reward 0 \
             --pubkey {SATOSHIS_KEY}"
        ),
        Some("Pressure must be put on Vladimir Putin over Crimea"),
        220035,
        "00000ac5927c594d49cc0bdb81759d0da8297eb614683d3acb62f0703b639023",
    );
}

/// Its transactions hold a time, as Peercoin's do, so the flags cannot build its coinbase.
#[test]
fn pyrites_block_is_solved_from_its_merkle_root() {
    assert_reproduced(
        "-a sha256q --time 1540076642 --bits 1e0fffff \
         --merkle-root 0xf86150037a562f5a61daa9ff6bffd6be7f83ac5697041030c18619976f8d8dda",
        None,
        329443,
        "00000f8a40b2df91a88628fd93b370851a1e4b4ec010ea67520d1ab373a5fa61",
    );
}

#[test]
fn the_id_can_be_chosen_and_the_time_can_be_now() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let found = as_json(&[("-a", "bsl"), ("--block-id", "pow"), ("--time", "now")]);
    assert!((before..=now()).contains(&found["time"].as_u64().unwrap()));
    assert_eq!(found["block_id"], found["pow_hash"]);
    let found = as_json(&[("-a", "sha3d"), ("--block-id", "sha256d")]);
    let header: Header = deserialize_hex(found["header"].as_str().unwrap()).unwrap();
    assert_eq!(found["block_id"], header.block_hash().to_string());
}

#[test]
fn the_lines_are_those_of_bitcoins_chainparams() {
    let changes = [("--time", "1231006505"), ("--bits", "0x1D00FFFF"), ("--start", "2083236000")];
    let text = genesis(&changes).results();
    for line in [
        &format!("const char* pszTimestamp = \"{TIMES}\";"),
        "genesis = CreateGenesisBlock(1231006505, 2083236893, 0x1d00ffff, 1, 5000000000);",
        "\"000000000019d6689c085ae165831e934ff763ae46a2a6c172b3f1b60a8ce26f\");",
        "\"4a5e1e4baab89f3a32518a88c31bc87f618f76673e2cc77ab2127b7afdeda33b\");",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let text = genesis(&[("--message", "-\"é1\"\\\n??/")]).results();
    assert!(text.contains(r#" = "-\"\303\2511\"\\\012\?\?/";"#), "{text}");
}

#[test]
fn the_time_is_raised_when_the_nonces_run_out_and_the_id_stays_sha256d() {
    let found = as_json(&[("-a", "bsl"), ("--bits", "1f00ffff"), ("--start", "4294967295")]);
    assert_eq!(found["time"], 1296688603);
    let again = as_json(&[("-a", "bsl"), ("--bits", "1f00ffff"), ("--time", "1296688603")]);
    assert_eq!(found, again);
    let header = found["header"].as_str().unwrap();
    let id = deserialize_hex::<Header>(header).unwrap().block_hash();
    let mut digest = hashloom::digest("bsl", &hex::decode(header).unwrap()).unwrap();
    digest[..32].reverse();
    assert_eq!(found["block_id"], id.to_string());
    assert!(found["pow_hash"] == hex::encode(&digest[..32]) && digest[..2] == [0, 0]);
}

#[test]
fn genesis_refuses_what_no_node_would_take() {
    let (longest, private_key) = ("é".repeat(45) + "x", "5a".repeat(32));
    genesis(&[("--message", &longest), ("--time", "4294967295"), ("--reward", "0")]).results();
    let rich = genesis(&[("--reward", "2100000000000001")]);
    assert!(rich.status == 0 && rich.stderr.contains("MAX_MONEY"));
    for (flag, value, cause) in [
        ("--message", &*format!("{longest}x"), "room for 91 bytes of it, not 92"),
        ("--pubkey", &private_key, "33 or 65 bytes, not 32"),
        ("--script-prefix", &"00".repeat(31), "room for 68 bytes of it, not 69"),
        ("--output-script", "51", "cannot be used with"),
        ("--merkle-root", &"00".repeat(32), "cannot be used with"),
        ("--block-version", "0x80000000", "too large"),
        ("--bits", "486604799", "type 1d00ffff"),
        ("-a", "SHA256", "type -a sha256d"),
        ("-z", "A headline", "type --message"),
        ("-t", "1231006505", "type --time"),
        ("-n", "2083236893", "type --start"),
        ("-v", "5000000000", "type --reward"),
        ("--pubkey", "02zz", "not hex"),
        ("--time", "4294967296", "too large"),
        ("--start", "4294967296", "too large"),
        ("--reward", "9223372036854775808", "too large"),
        ("--reward", "50.0", "whole number"),
        ("--bits", "1d80ffff", "not negative"),
        ("--bits", "ff00ffff", "fits 256 bits"),
        ("--bits", "1d000000", "zero"),
        ("-a", "nano", "`hashloom search` takes any layout"),
    ] {
        let ran = genesis(&[(flag, value)]);
        assert!(!ran.stderr.contains(&private_key));
        ran.assert_refused(2, cause);
    }
    let mut without_algorithm = arguments(&[]);
    without_algorithm.retain(|word| !["-a", "sha256d"].contains(word));
    run(&without_algorithm, "").assert_refused(2, "name the proof of work");
    let last = [("--time", "4294967295"), ("--start", "4294967295"), ("--bits", "1d00ffff")];
    genesis(&last).assert_refused(1, "no nonce");
}

#[test]
fn a_ground_header_passes_bitcoins_check_and_only_its_nonce_has_changed() {
    // The second is the target with which the signet miner calibrates.
    for bits in [0x207fffff, 0x1e3ea75f] {
        let header = Header { nonce: u32::MAX, ..header_with_bits(bits) };
        let output = grind(&[], &serialize_hex(&header)).results();
        let ground: Header = deserialize_hex(output.strip_suffix('\n').unwrap()).unwrap();
        ground.validate_pow(header.target()).unwrap();
        assert_eq!(ground, Header { nonce: ground.nonce, ..header });
    }
    let ground = grind(&["-a", "sha3d"], &serialize_hex(&header_with_bits(0x1f00ffff))).results();
    let digest = hashloom::digest("sha3d", &hex::decode(ground.trim()).unwrap()).unwrap();
    assert_eq!(digest[30..], [0, 0]);
}

#[test]
fn grind_refuses_what_bitcoin_util_cannot_solve() {
    let header = serialize_hex(&header_with_bits(0x207fffff));
    grind(&[], &header[..152]).assert_refused(2, "80 bytes, not 76");
    grind(&[], &format!("{header}00")).assert_refused(2, "80 bytes, not 81");
    grind(&[], &header[1..]).assert_refused(2, "not hex");
    grind(&["-a", "sia"], &header).assert_refused(2, "sia does not have");
    for bits in [0, 0x1d80ffff, 0xff00ffff] {
        let header = serialize_hex(&header_with_bits(bits));
        grind(&[], &header).assert_refused(2, "zero, negative or too large");
    }
}

#[test]
#[cfg(unix)]
fn a_signal_is_no_success_when_a_script_waits_for_the_answer() {
    use crate::support::{Process, hashloom};

    let header = serialize_hex(&header_with_bits(0x1400ffff));
    let mut genesis = arguments(&[("--bits", "1400ffff"), ("--start", "4294967295")]);
    genesis.extend(["-t", "1"]);
    for (arguments, words) in [
        (vec!["grind", "-d", "cpu", "-t", "1", &header], "stopped before"),
        (genesis, "to resume, use --time 1296688603 --start "),
    ] {
        let mut process = Process::spawn(&mut hashloom(&arguments));
        process.wait_for_line("H/s, a hit takes");
        process.signal("INT");
        assert_eq!(process.wait().code(), Some(1));
        assert!(process.stderr().contains(words) && process.stdout().is_empty());
    }
}
