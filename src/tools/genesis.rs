//! `hashloom genesis`: a chain's first block, as Bitcoin Core's `CreateGenesisBlock` builds it.

use bitcoin::absolute::LockTime;
use bitcoin::block::{Header, Version};
use bitcoin::consensus::encode::serialize;
use bitcoin::hashes::{Hash, sha256d};
use bitcoin::opcodes::all::OP_CHECKSIG;
use bitcoin::script::{Builder, PushBytes};
use bitcoin::{Amount, BlockHash, CompactTarget, Transaction, TxIn, TxOut, transaction};
use serde::Serialize;
use tracing::warn;

use super::header::{self, Bits, TIME_OFFSET};
use super::search::{parse_bits, parse_number};
use super::{Context, Stopped, print, solver};
use crate::failure::Failure;
use crate::input;
use crate::standalone::Query;
use crate::work::{CoinbaseHash, Hit, display_order};

/// Pushes of 486604799 and of 4. The first is Bitcoin's bits, but stays whatever a fork's are.
const SCRIPT_START: [u8; 7] = [4, 0xff, 0xff, 0x00, 0x1d, 1, 4];
/// What that and the message's own push leave of a coinbase script's 100 bytes.
const MAX_MESSAGE_BYTES: usize = 100 - SCRIPT_START.len() - 2;
/// Compressed, or not.
const KEY_BYTES: [usize; 2] = [33, 65];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The text in the coinbase, of up to 91 bytes
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    message: String,
    /// The public key that the reward goes to: 33 or 65 bytes
    // It stays text here, since clap would quote a private key that is pasted by mistake.
    #[arg(long, value_name = "HEX")]
    pubkey: String,
    /// The block's time, in seconds since 1970. It is raised if no nonce wins
    #[arg(long, value_name = "N", value_parser = parse_number::<u32>)]
    time: u32,
    /// The target in Bitcoin's compact form, such as 1d00ffff
    #[arg(long, value_name = "HEX", value_parser = parse_block_bits)]
    bits: Bits,
    /// The reward in satoshis, such as 5000000000 for 50 coins
    #[arg(long, value_name = "SATOSHIS", value_parser = parse_number::<i64>)]
    reward: i64,
    /// The first nonce to try
    #[arg(long, value_name = "N", value_parser = parse_number::<u32>, default_value = "0")]
    start: u32,
    /// Print one line of JSON, in place of the lines for chainparams.cpp
    #[arg(long)]
    json: bool,
}

fn parse_block_bits(text: &str) -> Result<Bits, &'static str> {
    Bits::for_block(parse_bits(text)?.compact).ok_or("this target is zero, which no node takes")
}

/// Hashes are in display order.
#[derive(Serialize)]
struct Genesis {
    nonce: u64,
    time: u32,
    merkle_root: String,
    pow_hash: String,
    /// The header's sha256d.
    block_id: String,
    header: String,
}

pub(super) fn run(arguments: &Arguments, context: &Context) -> Result<(), Failure> {
    // A default would let a forgotten flag give a block that no node takes.
    let algorithm = context.algorithm.clone();
    let algorithm = algorithm.ok_or(Failure::usage("name the proof of work, as in -a sha256d"))?;
    header::require_bitcoin_shape(&algorithm)?;
    if algorithm.conventions.coinbase_hash != CoinbaseHash::Sha256d {
        let name = &algorithm.name;
        warn!("the merkle root is Bitcoin's, by sha256d, though {name} has another coinbase_hash");
    }
    let key = public_key(&arguments.pubkey)?;
    let unsolved = Header {
        version: Version::ONE,
        prev_blockhash: BlockHash::all_zeros(),
        merkle_root: coinbase(arguments, &key)?.compute_txid().into(),
        time: arguments.time,
        bits: CompactTarget::from_consensus(arguments.bits.compact),
        nonce: 0,
    };
    let target = arguments.bits.target.top_bytes(algorithm.rule());
    let query = Query {
        start: arguments.start.into(),
        roll: Some(TIME_OFFSET),
        ..Query::new(algorithm, serialize(&unsolved), target)
    };
    let if_stopped = |left: Query| {
        let (time, start) = (header::time(&left.header), left.start);
        Stopped::Unmet(format!("stopped; to resume, use --time {time} --start {start}"))
    };
    solver::solve(&query, context, if_stopped, |Hit { nonce, header, digest, .. }| {
        let genesis = Genesis {
            nonce,
            time: header::time(&header),
            merkle_root: unsolved.merkle_root.to_string(),
            pow_hash: display_order(&digest),
            block_id: sha256d::Hash::hash(&header).to_string(),
            header: hex::encode(header),
        };
        if genesis.time != arguments.time {
            warn!("no nonce wins at time {}, so it is raised to {}", arguments.time, genesis.time);
        }
        print(match arguments.json {
            true => serde_json::to_string(&genesis).expect("strings and numbers serialise"),
            false => chain_parameters(&genesis, arguments, &key),
        })
    })
}

/// Any bytes of the right length will do: the reward cannot be spent, and testnet4's key is zeros.
fn public_key(text: &str) -> Result<Vec<u8>, Failure> {
    let key = input::hex::bytes(text)
        .map_err(|error| Failure::Usage(format!("--pubkey is not hex: {error}")))?;
    if !KEY_BYTES.contains(&key.len()) {
        let problem = format!("--pubkey: a public key has 33 or 65 bytes, not {}", key.len());
        return Err(Failure::Usage(problem));
    }
    Ok(key)
}

fn coinbase(arguments: &Arguments, key: &[u8]) -> Result<Transaction, Failure> {
    let (message, value) = (arguments.message.as_bytes(), arguments.reward.unsigned_abs());
    if message.len() > MAX_MESSAGE_BYTES {
        return Err(Failure::Usage(format!(
            "--message: a coinbase has room for {MAX_MESSAGE_BYTES} bytes of it, not {}",
            message.len()
        )));
    }
    if value > Amount::MAX_MONEY.to_sat() {
        warn!("the reward is over 21 million coins, so the node needs a higher MAX_MONEY");
    }
    let push = |script: Builder, bytes: &[u8]| {
        script.push_slice(<&PushBytes>::try_from(bytes).expect("its length is checked"))
    };
    let script_sig = push(SCRIPT_START.to_vec().into(), message).into_script();
    let script_pubkey = push(Builder::new(), key).push_opcode(OP_CHECKSIG).into_script();
    Ok(Transaction {
        version: transaction::Version::ONE,
        lock_time: LockTime::ZERO,
        input: vec![TxIn { script_sig, ..TxIn::default() }],
        output: vec![TxOut { value: Amount::from_sat(value), script_pubkey }],
    })
}

/// `ParseHex` and `GetHex` are in old and new nodes alike, unlike any way to write a `uint256`.
fn chain_parameters(genesis: &Genesis, arguments: &Arguments, key: &[u8]) -> String {
    let Genesis { nonce, time, merkle_root, pow_hash, block_id, header } = genesis;
    let (message, key) = (c_string(&arguments.message), hex::encode(key));
    let (bits, reward) = (arguments.bits.compact, arguments.reward);
    format!(
        r#"// In CreateGenesisBlock:
const char* pszTimestamp = "{message}";
const CScript genesisOutputScript = CScript() << ParseHex("{key}") << OP_CHECKSIG;

// In the network's parameters:
genesis = CreateGenesisBlock({time}, {nonce}, {bits:#010x}, 1, {reward});
consensus.hashGenesisBlock = genesis.GetHash();
assert(consensus.hashGenesisBlock.GetHex() == "{block_id}");
assert(genesis.hashMerkleRoot.GetHex() == "{merkle_root}");

// block id (sha256d): {block_id}
// proof-of-work hash: {pow_hash}
// header: {header}"#
    )
}

/// The inside of a literal that has these very bytes, in any source encoding.
fn c_string(text: &str) -> String {
    let escape = |byte: u8| match byte {
        // Two question marks may begin a trigraph.
        b'"' | b'\\' | b'?' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        // A hex escape would swallow any digits after it.
        _ => format!("\\{byte:03o}"),
    };
    text.bytes().map(escape).collect()
}
