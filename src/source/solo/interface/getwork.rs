//! Decred's `getwork`. The node builds the block and keeps it, and only the header travels.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use hashloom_kernels::Layout;
use ruint::aliases::U256;
use serde_json::{Value, json};

use super::Interface;
use crate::source::solo::SoloSettings;
use crate::source::solo::block::{Block, BlockTemplate, Blocks, Hash256};
use crate::source::solo::error::{NodeError, unusable};
use crate::source::solo::json::{Fields, Hex};
use crate::source::solo::settings::NodeSettings;
use crate::source::solo::verdict::Answer;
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

    fn template_call(
        &self,
        _: &NodeSettings,
        _: Option<&str>,
        _: Option<&str>,
    ) -> (&'static str, Value) {
        ("getwork", json!([]))
    }

    fn read_template(&self, _: &SoloSettings, work: &Fields) -> Result<BlockTemplate, String> {
        let (Hex::<Vec<u8>>(data), Hex::<[u8; 32]>(target)) =
            (work.get("data")?, work.get("target")?);
        let header = match data.split_first_chunk::<HEADER_BYTES>() {
            Some((header, padding)) if padding == PADDING => *header,
            Some((_, [0x80, ..])) => return Err("its chain is on BLAKE-256, not on BLAKE3".into()),
            _ => return Err(format!("its `data` of {} bytes is no Decred header", data.len())),
        };
        Ok(BlockTemplate {
            parent: Hash256(std::array::from_fn(|at| header[PARENT_AT + at])),
            height: u32::from_le_bytes(std::array::from_fn(|at| header[HEIGHT_AT + at])),
            target: Target(U256::from_le_bytes(target)),
            reward: None,
            long_poll_id: None,
            rules: Vec::new(),
            extras: Vec::new(),
            blocks: Box::new(Headers(header)),
        })
    }

    fn submit_method(&self) -> &'static str {
        "getwork"
    }

    fn sends_whole_blocks(&self) -> bool {
        false
    }

    /// dcrd says `true` to a block that came too late, and `false` to one that it already has.
    fn read_answer(&self, reply: Result<Value, NodeError>) -> Result<Answer, NodeError> {
        match reply?.as_bool().ok_or_else(|| unusable("the answer is neither true nor false"))? {
            true => Ok(Answer::Stored),
            false => Ok(Answer::Unclear("the node's log has the reason".into())),
        }
    }
}

/// The node has put in its own payout.
struct Headers([u8; HEADER_BYTES]);

impl Blocks for Headers {
    fn header(&self, _: &[u8], extranonce: u64) -> Vec<u8> {
        let mut header = self.0.to_vec();
        header[EXTRANONCE].copy_from_slice(&extranonce.to_le_bytes());
        header
    }

    fn block(&self, _: &[u8], _: u64, header: &[u8]) -> Block {
        Block { own: [header, &PADDING].concat().into(), shared: Bytes::new() }
    }
}
