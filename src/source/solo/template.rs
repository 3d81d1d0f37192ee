//! From a node's block template to headers, and from a solved header to a block.

use std::collections::BTreeMap;

use bitcoin::absolute::LockTime;
use bitcoin::block::{Header, Version};
use bitcoin::consensus::encode::{VarInt, serialize};
use bitcoin::hashes::Hash;
use bitcoin::script::{Builder, PushBytes};
use bitcoin::{
    Amount, BlockHash, CompactTarget, ScriptBuf, Transaction, TxIn, TxMerkleNode, TxOut, Witness,
    transaction,
};
use serde::{Deserialize, Deserializer};

use super::SoloSettings;
use crate::work::{CoinbaseHash, Target, merkle_join};

/// What the height and the extranonce leave of a coinbase script's 100 bytes, less a push's own.
const MAX_AUX_BYTES: usize = 100 - 6 - 9 - 2;
/// `OP_RETURN`, a push of 36 bytes, and the tag of BIP 141.
const COMMITMENT_PREFIX: [u8; 6] = [0x6a, 0x24, 0xaa, 0x21, 0xa9, 0xed];
const WITNESS_RESERVED_VALUE: [u8; 32] = [0; 32];

/// The result of `getblocktemplate`, as BIPs 22, 9 and 145 name its parts.
#[derive(Deserialize)]
pub(super) struct Offer {
    version: i64,
    previousblockhash: Hash256,
    height: u32,
    curtime: u32,
    bits: Hex<[u8; 4]>,
    target: Option<String>,
    coinbasevalue: u64,
    #[serde(default)]
    coinbaseaux: BTreeMap<String, Hex<Vec<u8>>>,
    default_witness_commitment: Option<Hex<Vec<u8>>>,
    transactions: Vec<OfferedTransaction>,
    #[serde(default)]
    rules: Vec<String>,
    longpollid: Option<String>,
}

/// Its data is never decoded, since chains differ in what a transaction holds.
#[derive(Deserialize)]
struct OfferedTransaction {
    data: Hex<Vec<u8>>,
    /// Nodes from before segwit give only `hash`.
    txid: Option<Hash256>,
    hash: Hash256,
}

#[derive(Deserialize)]
#[serde(transparent, bound = "T: hex::FromHex<Error: std::fmt::Display>")]
struct Hex<T>(#[serde(with = "hex")] T);

/// Read in display order, and kept in the order that it is hashed in.
#[derive(Clone, Copy, PartialEq)]
struct Hash256([u8; 32]);

impl<'de> Deserialize<'de> for Hash256 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut bytes: [u8; 32] = hex::deserialize(deserializer)?;
        bytes.reverse();
        Ok(Self(bytes))
    }
}

/// A family of blocks that differ in their coinbase's extranonce.
pub(super) struct BlockTemplate {
    pub parent: BlockHash,
    pub height: u32,
    /// All 256 bits.
    pub target: Target,
    pub long_poll_id: Option<String>,
    version: Version,
    time: u32,
    bits: CompactTarget,
    aux: Vec<u8>,
    outputs: Vec<TxOut>,
    witness: Witness,
    coinbase_hash: CoinbaseHash,
    branch: Vec<[u8; 32]>,
    transactions: Vec<Vec<u8>>,
    /// Random, so that rigs which pay one address never search the same headers.
    first_extranonce: u64,
}

impl BlockTemplate {
    pub(super) fn new(
        offer: Offer,
        settings: &SoloSettings,
        payout: &[u8],
    ) -> Result<Self, String> {
        let is_known = |rule: &str| {
            rule == "segwit" || settings.template_rules.iter().any(|known| known == rule)
        };
        let mut binding_rules = offer.rules.iter().filter_map(|rule| rule.strip_prefix('!'));
        if let Some(rule) = binding_rules.find(|rule| !is_known(rule)) {
            return Err(format!(
                "the node's blocks must follow the unknown rule {rule:.200}; add it to template_rules if it asks nothing of a miner"
            ));
        }
        let bits = u32::from_be_bytes(offer.bits.0);
        let target = offer.target.as_deref().map_or(Target::from_compact(bits), Target::from_hex);

        let output = |value, script: Vec<u8>| TxOut {
            value: Amount::from_sat(value),
            script_pubkey: ScriptBuf::from_bytes(script),
        };
        let mut outputs = vec![output(offer.coinbasevalue, payout.to_vec())];
        let mut witness = Witness::new();
        let commitment = offer.default_witness_commitment.map(|script| script.0);
        if let Some(script) = commitment.or_else(|| witness_commitment(&offer.transactions)) {
            outputs.push(output(0, script));
            // Some nodes offer a commitment before segwit is active, and then refuse a witness.
            if offer.rules.iter().any(|rule| rule.trim_start_matches('!') == "segwit") {
                witness.push(WITNESS_RESERVED_VALUE);
            }
        }
        let aux = offer.coinbaseaux.into_values().flat_map(|aux| aux.0);
        let txids = offer.transactions.iter().map(|offered| offered.txid.unwrap_or(offered.hash));
        Ok(Self {
            parent: BlockHash::from_byte_array(offer.previousblockhash.0),
            height: offer.height,
            target: target.ok_or("the block template has no valid target")?,
            long_poll_id: offer.longpollid,
            // Nodes print it signed or unsigned.
            version: Version::from_consensus(offer.version as i32),
            time: offer.curtime,
            bits: CompactTarget::from_consensus(bits),
            aux: aux.take(MAX_AUX_BYTES).collect(),
            outputs,
            witness,
            coinbase_hash: settings.coinbase_hash,
            branch: merkle_branch(txids),
            transactions: offer.transactions.into_iter().map(|offered| offered.data.0).collect(),
            first_extranonce: fastrand::u64(..),
        })
    }

    /// Without its witness.
    fn coinbase(&self, number: u64) -> Transaction {
        // `push_int` writes heights 1 to 16 as single opcodes, as BIP 34's consensus code does.
        let mut script = Builder::new().push_int(self.height.into());
        if let Ok(aux) = <&PushBytes>::try_from(self.aux.as_slice())
            && !aux.is_empty()
        {
            script = script.push_slice(aux);
        }
        let extranonce = self.first_extranonce.wrapping_add(number).to_le_bytes();
        let script_sig = script.push_slice(extranonce).into_script();
        Transaction {
            version: transaction::Version::ONE,
            lock_time: LockTime::ZERO,
            input: vec![TxIn { script_sig, ..TxIn::default() }],
            output: self.outputs.clone(),
        }
    }

    /// The header of the family's block `number`, with a zero nonce.
    pub(super) fn header(&self, number: u64) -> Vec<u8> {
        let coinbase = serialize(&self.coinbase(number));
        let root = self.coinbase_hash.merkle_root(&coinbase, &self.branch);
        serialize(&Header {
            version: self.version,
            prev_blockhash: self.parent,
            merkle_root: TxMerkleNode::from_byte_array(root),
            time: self.time,
            bits: self.bits,
            nonce: 0,
        })
    }

    /// `header` is that of block `number`, with its nonce in place.
    pub(super) fn block(&self, number: u64, header: &[u8]) -> Vec<u8> {
        let mut coinbase = self.coinbase(number);
        coinbase.input[0].witness = self.witness.clone();
        let count = VarInt::from(1 + self.transactions.len());
        [header, &serialize(&count), &serialize(&coinbase), &self.transactions.concat()].concat()
    }
}

/// The hashes that the coinbase's is joined with on its way to the root, given the other leaves.
fn merkle_branch(others: impl Iterator<Item = Hash256>) -> Vec<[u8; 32]> {
    let mut level: Vec<[u8; 32]> = others.map(|hash| hash.0).collect();
    let mut branch = Vec::new();
    while let Some((sibling, rest)) = level.split_first() {
        branch.push(*sibling);
        level = rest.chunks(2).map(|pair| merkle_join(pair[0], &pair[pair.len() - 1])).collect();
    }
    branch
}

/// For a node that leaves it to the miner. `None` if no transaction has a witness.
fn witness_commitment(transactions: &[OfferedTransaction]) -> Option<Vec<u8>> {
    transactions.iter().find(|offered| offered.txid.is_some_and(|txid| txid != offered.hash))?;
    let branch = merkle_branch(transactions.iter().map(|offered| offered.hash));
    let root = branch.iter().fold([0; 32], merkle_join);
    Some([&COMMITMENT_PREFIX[..], &merkle_join(root, &WITNESS_RESERVED_VALUE)].concat())
}
