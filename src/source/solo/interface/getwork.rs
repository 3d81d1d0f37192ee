//! Decred's `getwork`. The node builds the block and keeps it, and only the header travels.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hashloom_kernels::Layout;
use ruint::aliases::U256;
use serde_json::json;
use serde_json::value::RawValue;

use super::Interface;
use crate::source::disconnect::Disconnect;
use crate::source::solo::SoloSettings;
use crate::source::solo::block::{Block, Blocks, Hash256, Template};
use crate::source::solo::json::{self, Fields, Hex};
use crate::source::solo::rpc::{Node, failed};
use crate::source::solo::store::Label;
use crate::source::status::Outcome;
use crate::work::Target;

const HEADER_BYTES: usize = 180;
const PARENT_AT: usize = 4;
const HEIGHT_AT: usize = 128;
const NONCE_AT: usize = 140;
/// The start of the header's extra data, which no rule constrains. A GPU spends a header's nonces
/// in a tenth of a second, so the next header has to come from here and not from the node.
const EXTRANONCE: Range<usize> = 144..152;
/// It fills up BLAKE3's last block. A chain that is still on BLAKE-256 has that hash's padding.
const PADDING: [u8; 12] = [0; 12];

pub(super) struct GetWork;

impl Interface for GetWork {
    fn layout(&self) -> Layout {
        Layout { header_bytes: HEADER_BYTES, nonce_offset: NONCE_AT, ..Layout::BITCOIN }
    }

    fn check_payout(&self, settings: &SoloSettings) -> Result<(), String> {
        match (&settings.coinbase_address, &settings.coinbase_script) {
            _ if !settings.tag().is_empty() => {
                Err("this node builds the coinbase itself, so it can have no tag".into())
            }
            (None, None) => Ok(()),
            _ => {
                Err("this node pays its own --miningaddr, so give the address to it instead".into())
            }
        }
    }

    /// The call is cheap, and the reward grows as the votes on the tip come in.
    fn refresh_interval(&self) -> Duration {
        Duration::from_secs(2)
    }

    fn template_call(&self, _: &SoloSettings, _: Option<&str>) -> (&'static str, String) {
        ("getwork", "[]".into())
    }

    fn read_template(&self, _: &SoloSettings, result: String) -> Result<Template, String> {
        let work = Fields::read(&result)?;
        let (Hex::<Vec<u8>>(data), Hex::<[u8; 32]>(target)) =
            (work.get("data")?, work.get("target")?);
        let header = match data.split_first_chunk::<HEADER_BYTES>() {
            Some((header, padding)) if padding == PADDING => *header,
            Some((_, [0x80, ..])) => return Err("its chain is on BLAKE-256, not on BLAKE3".into()),
            _ => return Err(format!("its `data` of {} bytes is no Decred header", data.len())),
        };
        Ok(Template {
            parent: Hash256(std::array::from_fn(|at| header[PARENT_AT + at])),
            height: u32::from_le_bytes(std::array::from_fn(|at| header[HEIGHT_AT + at])),
            target: Target(U256::from_le_bytes(target)),
            long_poll_id: None,
            extras: Vec::new(),
            bytes: 0,
            blocks: Box::new(Headers { header, first_extranonce: fastrand::u64(..) }),
        })
    }

    /// Decred's is BLAKE-256, which is no stage.
    fn block_id(&self, _: &[u8]) -> Option<Hash256> {
        None
    }

    fn submit_method(&self) -> &'static str {
        "getwork"
    }

    fn sends_whole_blocks(&self) -> bool {
        false
    }

    fn read_verdict(
        &self,
        reply: Result<Box<RawValue>, Disconnect>,
    ) -> Result<Outcome, Disconnect> {
        match json::parse(&reply?).ok_or_else(|| failed("the answer is neither true nor false"))? {
            true => Ok(Outcome::Accepted),
            false => Ok(Outcome::Rejected("the node's log has the reason".into())),
        }
    }

    /// dcrd says `false` to a block that it already has, and `true` to one that came too late. The
    /// block at that height in its chain tells them apart.
    fn submit<'a>(
        &'a self,
        node: &'a Node,
        label: &'a Label,
        block: &'a Block,
    ) -> BoxFuture<'a, Result<Outcome, Disconnect>> {
        async move {
            let said = self.read_verdict(node.send(block).await)?;
            match header_at(node, label.height).await {
                Ok(header) if block.own.starts_with(&header) => Ok(Outcome::Accepted),
                Ok(_) => Ok(Outcome::Stale),
                // The chain is not that high.
                Err(Disconnect::CallRefused { .. }) => Ok(said),
                Err(_) if said == Outcome::Accepted => Ok(said),
                Err(reason) => Err(reason),
            }
        }
        .boxed()
    }
}

async fn header_at(node: &Node, height: u32) -> Result<Vec<u8>, Disconnect> {
    let hash: Hash256 = node.ask("getblockhash", json!([height])).await?;
    let Hex::<Vec<u8>>(header) = node.ask("getblockheader", json!([hash, false])).await?;
    Some(header)
        .filter(|header| header.len() == HEADER_BYTES)
        .ok_or_else(|| failed("it gave no Decred header"))
}

struct Headers {
    header: [u8; HEADER_BYTES],
    first_extranonce: u64,
}

impl Blocks for Headers {
    fn header(&self, number: u64) -> Vec<u8> {
        let mut header = self.header.to_vec();
        header[EXTRANONCE]
            .copy_from_slice(&self.first_extranonce.wrapping_add(number).to_le_bytes());
        header
    }

    fn block(&self, _: u64, header: &[u8]) -> Block {
        Block { own: [header, &PADDING].concat().into(), shared: Bytes::new() }
    }
}
