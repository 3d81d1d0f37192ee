//! Bitcoin's `getblocktemplate` and `submitblock`, as BIPs 22, 9 and 145 have them.

use std::sync::Arc;
use std::time::Duration;

use bitcoin::block::{Header, Version};
use bitcoin::consensus::encode::{VarInt, serialize};
use bitcoin::hashes::Hash;
use bitcoin::{BlockHash, CompactTarget, TxMerkleNode};
use bytes::Bytes;
use hashloom_kernels::Layout;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Interface;
use super::coinbase::{self, Coinbase};
use crate::source::solo::SoloSettings;
use crate::source::solo::block::{Block, BlockTemplate, Blocks, Hash256};
use crate::source::solo::error::{NodeError, UNDECODABLE_BLOCK, unusable};
use crate::source::solo::json::{Fields, Hex};
use crate::source::solo::settings::NodeSettings;
use crate::source::solo::verdict::Answer;
use crate::work::{CoinbaseHash, Target, merkle_join};

/// The rules that are built here. A node ignores those that its chain lacks.
const KNOWN_RULES: [&str; 2] = ["segwit", "mweb"];

/// Its `data` is never decoded, since chains differ in what a transaction holds.
#[derive(Deserialize)]
struct Transaction {
    data: Hex<Vec<u8>>,
    /// With the witness. Nodes from before segwit give only this.
    hash: Hash256,
    txid: Option<Hash256>,
}

pub(super) struct GetBlockTemplate;

impl Interface for GetBlockTemplate {
    fn layout(&self) -> Layout {
        Layout::BITCOIN
    }

    fn check_payout(&self, settings: &SoloSettings) -> Result<(), String> {
        settings.check_payout()
    }

    /// A new one has a later time, and transactions with better fees.
    fn refresh_interval(&self) -> Duration {
        Duration::from_secs(30)
    }

    fn template_call(
        &self,
        settings: &NodeSettings,
        algorithm: Option<&str>,
        long_poll_id: Option<&str>,
    ) -> (&'static str, Value) {
        let listed = settings.protocol.template_rules.iter().map(String::as_str);
        let added = listed.filter(|rule| !KNOWN_RULES.contains(rule));
        let rules: Vec<&str> = KNOWN_RULES.into_iter().chain(added).collect();
        let mut request = json!({ "capabilities": ["coinbasevalue", "longpoll"], "rules": rules });
        if let Some(id) = long_poll_id {
            request["longpollid"] = id.into();
        }
        // Avian has a second algorithm, which may be its node's default. Other nodes ignore this.
        if &*settings.algorithm.name == "x16rt" {
            request["powalgo"] = "x16rt".into();
        }
        ("getblocktemplate", [request].into_iter().chain(algorithm.map(Value::from)).collect())
    }

    fn read_template(
        &self,
        settings: &SoloSettings,
        offer: &Fields,
    ) -> Result<BlockTemplate, String> {
        let rules = offer.get::<Option<Vec<String>>>("rules")?.unwrap_or_default();
        check_demands(offer, &rules, settings)?;
        let rules =
            Vec::from_iter(rules.iter().map(|rule| rule.trim_start_matches('!').to_owned()));
        let parent: Hash256 = offer.get("previousblockhash")?;
        let bits = u32::from_be_bytes(offer.get::<Hex<_>>("bits")?.0);
        let target = offer.get::<Option<&str>>("target")?;
        let target = target.map_or(Target::from_compact(bits), Target::from_hex);
        let header = Header {
            // Nodes print it signed or unsigned.
            version: Version::from_consensus(offer.get::<i64>("version")? as i32),
            prev_blockhash: BlockHash::from_byte_array(parent.0),
            merkle_root: TxMerkleNode::all_zeros(),
            time: offer.get("curtime")?,
            bits: CompactTarget::from_consensus(bits),
            nonce: 0,
        };

        let (mut txids, mut wtxids, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        for Transaction { data, hash, txid } in offer.get::<Vec<_>>("transactions")? {
            txids.push(txid.unwrap_or(hash).0);
            wtxids.push(hash.0);
            rest.extend(data.0);
        }
        let mut extras = Vec::new();
        // Litecoin's extension block follows the transactions, after a byte that says it is there.
        if let Some(Hex(mweb)) = offer.get::<Option<Hex<Vec<u8>>>>("mweb")? {
            rest.extend([1].into_iter().chain(mweb));
            extras.push("mweb");
        }
        rest.shrink_to_fit();

        let witness_root =
            (txids != wtxids).then(|| merkle_branch(wtxids).iter().fold([0; 32], merkle_join));
        let has_segwit = rules.iter().any(|rule| rule == "segwit");
        let coinbase = Coinbase::new(offer, settings.tag(), witness_root, has_segwit)?;
        extras.extend(&coinbase.extras);
        Ok(BlockTemplate {
            parent,
            height: offer.get("height")?,
            target: target.ok_or("it has no valid target")?,
            reward: Some(coinbase.reward()),
            long_poll_id: offer.get("longpollid")?,
            rules,
            extras,
            blocks: Box::new(Parts {
                header,
                count: VarInt::from(1 + txids.len()),
                coinbase,
                coinbase_hash: settings.coinbase_hash.clone(),
                branch: merkle_branch(txids).into(),
                rest: rest.into(),
            }),
        })
    }

    fn submit_method(&self) -> &'static str {
        "submitblock"
    }

    fn sends_whole_blocks(&self) -> bool {
        true
    }

    fn read_answer(&self, reply: Result<Value, NodeError>) -> Result<Answer, NodeError> {
        let reason = match reply {
            Ok(Value::Null | Value::Bool(true)) => return Ok(Answer::Stored),
            Ok(Value::String(reason)) => reason,
            Ok(other) => other.to_string(),
            Err(NodeError::Refused { code: UNDECODABLE_BLOCK, message }) => message,
            // Even Bitcoin Core's "verify error", -25, stands for a full disk or the like.
            Err(error) => return Err(error),
        };
        match reason.strip_prefix("rejected: ").unwrap_or(&reason) {
            "duplicate" => Ok(Answer::Stored),
            reason @ ("inconclusive"
            | "duplicate-inconclusive"
            | "stale-prevblk"
            | "stale-work"
            | "bad-prevblk") => Ok(Answer::Unclear(reason.into())),
            // A node that has crashed must first fetch its latest blocks again.
            "prev-blk-not-found" => Err(unusable("it lacks the block before")),
            reason => Ok(Answer::Invalid(reason.into())),
        }
    }
}

/// The hashes that the coinbase's is joined with on its way to the root, given the other leaves.
fn merkle_branch(mut others: Vec<[u8; 32]>) -> Vec<[u8; 32]> {
    let mut branch = Vec::new();
    while let Some((neighbour, rest)) = others.split_first() {
        branch.push(*neighbour);
        // A hash with no neighbour is joined with itself.
        others = rest.chunks(2).map(|pair| merkle_join(pair[0], &pair[pair.len() - 1])).collect();
    }
    branch
}

/// Refuses a template whose every block would be rejected, before any work is spent on it.
fn check_demands(offer: &Fields, rules: &[String], settings: &SoloSettings) -> Result<(), String> {
    let binding = rules.iter().filter_map(|rule| rule.strip_prefix('!'));
    let unknown_rules = binding.filter(|rule| !KNOWN_RULES.contains(rule));
    let mut demands = unknown_rules.chain(coinbase::unmet_demands(offer));
    match demands.find(|name| !settings.template_rules.iter().any(|rule| rule == name)) {
        None => Ok(()),
        Some(name) => Err(format!(
            "hashloom cannot build its `{name}`; if blocks are valid without, add that to \
             template_rules"
        )),
    }
}

/// A block, less its payout, extranonce and nonce.
pub(crate) struct Parts {
    pub header: Header,
    /// Of the transactions.
    count: VarInt,
    pub coinbase: Coinbase,
    pub coinbase_hash: CoinbaseHash,
    pub branch: Arc<[[u8; 32]]>,
    /// All that follows the coinbase.
    rest: Bytes,
}

impl Blocks for Parts {
    fn header(&self, payout: &[u8], extranonce: u64) -> Vec<u8> {
        let coinbase = self.coinbase.as_hashed(payout, extranonce);
        let root = self.coinbase_hash.merkle_root(&coinbase, &self.branch);
        serialize(&Header { merkle_root: TxMerkleNode::from_byte_array(root), ..self.header })
    }

    fn block(&self, payout: &[u8], extranonce: u64, header: &[u8]) -> Block {
        let coinbase = self.coinbase.in_block(payout, extranonce);
        let own = [header, &serialize(&self.count), &coinbase].concat();
        Block { own: own.into(), shared: self.rest.clone() }
    }

    fn parts(&self) -> Option<&Parts> {
        Some(self)
    }
}
