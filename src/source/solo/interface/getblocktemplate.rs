//! Bitcoin's `getblocktemplate` and `submitblock`, as BIPs 22, 9 and 145 have them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bitcoin::block::{Header, Version};
use bitcoin::consensus::encode::{VarInt, serialize};
use bitcoin::hashes::Hash;
use bitcoin::{BlockHash, CompactTarget, TxMerkleNode};
use bytes::Bytes;
use hashloom_kernels::Layout;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Interface;
use super::coinbase::{self, Coinbase};
use super::merkle::BranchBuilder;
use crate::source::disconnect::Disconnect;
use crate::source::solo::SoloSettings;
use crate::source::solo::block::{Block, Blocks, Hash256, Template};
use crate::source::solo::json::{self, Fields, Hex};
use crate::source::solo::rpc::failed;
use crate::source::status::Outcome;
use crate::work::{Target, merkle_join};

/// The rules that are built here. A node ignores those that its chain lacks.
const KNOWN_RULES: [&str; 2] = ["segwit", "mweb"];
/// The RPC errors that judge the block itself: it cannot be decoded, or fails verification.
const BAD_BLOCK_CODES: [i64; 3] = [-22, -25, -26];
/// The name of a rule or field is shown whole or not at all.
const MAX_NAME_BYTES: usize = 64;

#[derive(Serialize)]
struct TemplateRequest<'a> {
    capabilities: [&'a str; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    longpollid: Option<&'a str>,
    rules: Vec<&'a str>,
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
        settings: &SoloSettings,
        long_poll_id: Option<&str>,
    ) -> (&'static str, String) {
        let listed = settings.template_rules.iter().map(String::as_str);
        let added = listed.filter(|rule| !KNOWN_RULES.contains(rule));
        let rules = KNOWN_RULES.into_iter().chain(added).collect();
        let request = TemplateRequest {
            capabilities: ["coinbasevalue", "longpoll"],
            longpollid: long_poll_id,
            rules,
        };
        ("getblocktemplate", serde_json::to_string(&[request]).expect("it holds only text"))
    }

    fn read_template(&self, settings: &SoloSettings, result: String) -> Result<Template, String> {
        let offer = Fields::read(&result)?;
        let rules: Vec<String> = offer.optional("rules")?.unwrap_or_default();
        check_demands(&offer, &rules, settings)?;
        let parent: Hash256 = offer.get("previousblockhash")?;
        let bits = u32::from_be_bytes(offer.get::<Hex<_>>("bits")?.0);
        let target = offer.optional::<String>("target")?;
        let target = target.as_deref().map_or(Target::from_compact(bits), Target::from_hex);
        let header = Header {
            // Nodes print it signed or unsigned.
            version: Version::from_consensus(offer.get::<i64>("version")? as i32),
            prev_blockhash: BlockHash::from_byte_array(parent.0),
            merkle_root: TxMerkleNode::all_zeros(),
            time: offer.get("curtime")?,
            bits: CompactTarget::from_consensus(bits),
            nonce: 0,
        };

        // A transaction's data is never decoded, since chains differ in what one holds.
        let (mut data, span) =
            (Vec::new(), |digits: &str| json::span_of(digits, result.as_bytes()));
        let (mut txids, mut wtxids) = (BranchBuilder::default(), BranchBuilder::default());
        let (mut count, mut has_witness) = (VarInt(1), false);
        offer.for_each("transactions", |transaction| {
            let wtxid: Hash256 = transaction.get("hash")?;
            // Nodes from before segwit give only `hash`.
            let txid = transaction.optional("txid")?.unwrap_or(wtxid);
            (count.0, has_witness) = (count.0 + 1, has_witness || txid != wtxid);
            txids.push(txid.0);
            wtxids.push(wtxid.0);
            data.push(span(transaction.hex_digits("data")?));
            Ok(())
        })?;
        let mweb = offer.has("mweb").then(|| offer.hex_digits("mweb").map(span)).transpose()?;
        let mut extras = Vec::from_iter(mweb.is_some().then_some("mweb"));

        let witness_root = has_witness.then(|| wtxids.finish().iter().fold([0; 32], merkle_join));
        let has_segwit = rules.iter().any(|rule| rule.trim_start_matches('!') == "segwit");
        let coinbase = Arc::new(Coinbase::new(&offer, settings, witness_root, has_segwit)?);
        extras.extend(&coinbase.extras);
        let (leaf, branch, hash) =
            (coinbase.clone(), txids.finish(), settings.coinbase_hash.clone());
        let roots = Box::new(move |number| hash.merkle_root(&leaf.as_hashed(number), &branch));
        let (height, long_poll_id) = (offer.get("height")?, offer.optional("longpollid")?);
        let data = after_coinbase(result, data, mweb);
        Ok(Template {
            parent,
            height,
            target: target.ok_or("it has no valid target")?,
            long_poll_id,
            extras,
            bytes: data.len(),
            blocks: Box::new(Parts { header, count, coinbase, roots, rest: data.into() }),
        })
    }

    fn block_id(&self, header: &[u8]) -> Option<Hash256> {
        Some(Hash256(BlockHash::hash(header).to_byte_array()))
    }

    fn submit_method(&self) -> &'static str {
        "submitblock"
    }

    fn sends_whole_blocks(&self) -> bool {
        true
    }

    fn read_verdict(
        &self,
        reply: Result<Box<RawValue>, Disconnect>,
    ) -> Result<Outcome, Disconnect> {
        let reason = match reply {
            Ok(result) if matches!(result.get(), "null" | "true") => return Ok(Outcome::Accepted),
            Ok(result) => json::parse(&result).unwrap_or_else(|| result.get().to_owned()),
            Err(Disconnect::CallRefused { code, message }) if BAD_BLOCK_CODES.contains(&code) => {
                message
            }
            Err(error) => return Err(error),
        };
        match reason.strip_prefix("rejected: ").unwrap_or(&reason) {
            // An earlier try arrived, and only its reply was lost.
            "duplicate" => Ok(Outcome::Accepted),
            "inconclusive" | "duplicate-inconclusive" | "stale-prevblk" | "stale-work" => {
                Ok(Outcome::Stale)
            }
            // A node that has crashed must first fetch its latest blocks again.
            "prev-blk-not-found" => Err(failed("it lacks the block before")),
            reason => Ok(Outcome::Rejected(reason.to_owned())),
        }
    }
}

/// The rest of a block, from where its parts lie in `json`. Litecoin's extension block follows the
/// transactions, after a byte that says it is there.
fn after_coinbase(
    json: String,
    mut spans: Vec<Range<usize>>,
    mweb: Option<Range<usize>>,
) -> Vec<u8> {
    let mut bytes = match mweb {
        None => json::decode_in_place(json, &spans),
        Some(mweb) => {
            let (place, length) =
                (spans.partition_point(|it| it.start < mweb.start), mweb.len() / 2);
            spans.insert(place, mweb);
            let mut bytes = json::decode_in_place(json, &spans);
            if place == 0 {
                bytes.rotate_left(length);
            }
            bytes.insert(bytes.len() - length, 1);
            bytes
        }
    };
    bytes.shrink_to_fit();
    bytes
}

/// Refuses a template whose every block would be rejected, before any work is spent on it.
fn check_demands(offer: &Fields, rules: &[String], settings: &SoloSettings) -> Result<(), String> {
    let binding = rules.iter().filter_map(|rule| rule.strip_prefix('!'));
    let unknown_rules = binding.filter(|rule| !KNOWN_RULES.contains(rule));
    let mut demands = unknown_rules.chain(coinbase::unmet_demands(offer));
    let Some(name) = demands.find(|name| !settings.template_rules.iter().any(|rule| rule == name))
    else {
        return Ok(());
    };
    let name = if name.len() <= MAX_NAME_BYTES { name } else { "..." };
    Err(format!(
        "hashloom cannot build its `{name}`; if blocks are valid without, add that to template_rules"
    ))
}

/// A block, less its extranonce and nonce.
struct Parts {
    header: Header,
    count: VarInt,
    coinbase: Arc<Coinbase>,
    roots: Box<dyn Fn(u64) -> [u8; 32] + Send + Sync>,
    /// All that follows the coinbase.
    rest: Bytes,
}

impl Blocks for Parts {
    fn header(&self, number: u64) -> Vec<u8> {
        let root = (self.roots)(number);
        serialize(&Header { merkle_root: TxMerkleNode::from_byte_array(root), ..self.header })
    }

    fn block(&self, number: u64, header: &[u8]) -> Block {
        let own = [header, &serialize(&self.count), &self.coinbase.in_block(number)].concat();
        Block { own: own.into(), shared: self.rest.clone() }
    }
}
