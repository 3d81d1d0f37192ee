//! `hashloom genesis`: a chain's first block, as Bitcoin Core's `CreateGenesisBlock` builds it.

mod coinbase;

use std::time::SystemTime;

use bitcoin::block::{Header, Version};
use bitcoin::consensus::encode::serialize;
use bitcoin::hashes::Hash;
use bitcoin::{BlockHash, CompactTarget, TxMerkleNode};
use serde::Serialize;
use tracing::warn;

use self::coinbase::{Coinbase, CoinbaseFlags};
use super::header::{self, Bits, TIME_OFFSET};
use super::search::{parse_bits, parse_number};
use super::{Context, Stopped, print, print_json, solver};
use crate::failure::Failure;
use crate::input;
use crate::standalone::Query;
use crate::work::{BlockId, Hit, display_order};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The block's time, in seconds since 1970, or `now`. It is raised if no nonce wins
    #[arg(long, value_name = "N", value_parser = parse_time)]
    time: u32,
    /// The target in Bitcoin's compact form, such as 1d00ffff
    #[arg(long, value_name = "HEX", value_parser = parse_block_bits)]
    bits: Bits,
    #[command(flatten)]
    coinbase: CoinbaseFlags,
    /// The merkle root as nodes print it, in place of all the coinbase's flags
    #[arg(long, value_name = "HEX", value_parser = parse_root, conflicts_with = "CoinbaseFlags")]
    merkle_root: Option<[u8; 32]>,
    /// The header's version
    #[arg(long, value_name = "N", value_parser = parse_number::<i32>, default_value = "1")]
    block_version: i32,
    /// The hash that the node's GetHash() gives [default: the algorithm's block_id]
    #[arg(long, value_name = "HASH", ignore_case = true)]
    block_id: Option<BlockId>,
    /// The first nonce to try
    #[arg(long, value_name = "N", value_parser = parse_number::<u32>, default_value = "0")]
    start: u32,
    /// Print one line of JSON, in place of the lines for chainparams.cpp
    #[arg(long)]
    json: bool,
}

fn parse_time(text: &str) -> Result<u32, &'static str> {
    if !text.trim().eq_ignore_ascii_case("now") {
        return parse_number(text);
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|it| it.as_secs().try_into().ok());
    now.ok_or("the system's clock is outside what a header can hold")
}

fn parse_block_bits(text: &str) -> Result<Bits, String> {
    let bits = Bits::for_block(parse_bits(text)?.compact);
    bits.ok_or("this target is zero, which no node takes".into())
}

/// From display order to the header's.
fn parse_root(text: &str) -> Result<[u8; 32], &'static str> {
    let bytes = input::hex::bytes(text).ok().and_then(|bytes| bytes.try_into().ok());
    let mut root: [u8; 32] = bytes.ok_or("expected 64 hex digits")?;
    root.reverse();
    Ok(root)
}

/// Hashes are in display order.
#[derive(Serialize)]
struct Genesis {
    nonce: u64,
    time: u32,
    merkle_root: String,
    pow_hash: String,
    block_id: String,
    header: String,
}

pub(super) fn run(arguments: &Arguments, context: &Context) -> Result<(), Failure> {
    // A default would let a forgotten flag give a block that no node takes.
    let algorithm = context.algorithm.clone();
    let algorithm = algorithm.ok_or(Failure::usage("name the proof of work, as in -a sha256d"))?;
    if context.catalog.may_mean_sha256d(&algorithm) {
        return Err(Failure::usage(
            "sha256 is a single SHA-256 here; for Bitcoin's, which GenesisH0 calls SHA256, type \
             -a sha256d. If you do mean one, give it a name in an [algorithms] table",
        ));
    }
    header::require_bitcoin_shape(&algorithm)?;
    let block_id = arguments.block_id.unwrap_or(algorithm.conventions.block_id);
    let (coinbase, merkle_root) = match arguments.merkle_root {
        Some(root) => (None, root),
        None => {
            let coinbase = arguments.coinbase.read().map_err(Failure::Usage)?;
            let txid = algorithm.conventions.coinbase_hash.txid(&coinbase.transaction());
            (Some(coinbase), txid)
        }
    };
    let unsolved = Header {
        version: Version::from_consensus(arguments.block_version),
        prev_blockhash: BlockHash::all_zeros(),
        merkle_root: TxMerkleNode::from_byte_array(merkle_root),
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
            merkle_root: display_order(&merkle_root),
            pow_hash: display_order(&digest),
            block_id: block_id.of(&header, &digest),
            header: hex::encode(header),
        };
        if genesis.time != arguments.time {
            warn!("no nonce wins at time {}, so it is raised to {}", arguments.time, genesis.time);
        }
        match arguments.json {
            true => print_json(&genesis),
            false => print(chain_parameters(&genesis, arguments, coinbase.as_ref(), block_id)),
        }
    })
}

/// `GetHex` is in old and new nodes alike, unlike any way to write a `uint256`.
fn chain_parameters(
    genesis: &Genesis,
    arguments: &Arguments,
    coinbase: Option<&Coinbase>,
    id_hash: BlockId,
) -> String {
    let Genesis { nonce, time, merkle_root, pow_hash, block_id, header } = genesis;
    let (bits, version) = (arguments.bits.compact, arguments.block_version);
    let (coinbase_lines, reward) = match coinbase {
        Some(coinbase) => (coinbase.cpp_lines() + "\n\n", coinbase.reward.to_string()),
        None => (String::new(), "/* your coinbase's */ reward".into()),
    };
    let id_hash = match id_hash {
        BlockId::Sha256d => "sha256d",
        BlockId::Pow => "pow",
    };
    format!(
        r#"{coinbase_lines}// In the network's parameters:
genesis = CreateGenesisBlock({time}, {nonce}, {bits:#010x}, {version}, {reward});
consensus.hashGenesisBlock = genesis.GetHash();
assert(consensus.hashGenesisBlock.GetHex() == "{block_id}");
assert(genesis.hashMerkleRoot.GetHex() == "{merkle_root}");

// block id ({id_hash}): {block_id}
// proof-of-work hash: {pow_hash}
// header: {header}"#
    )
}
