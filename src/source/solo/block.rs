//! Templates and blocks, whichever interface they come by.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::interface::Parts;
use crate::work::{Target, display_order};

/// A block is turned into hex this much at a time, so that no copy of it is made whole.
const PIECE_BYTES: usize = 16 << 10;

/// A block's or transaction's hash, as it is hashed. In text and JSON it is in display order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Hash256(pub [u8; 32]);

impl fmt::Display for Hash256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&display_order(&self.0))
    }
}

impl Serialize for Hash256 {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hash256 {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut bytes: [u8; 32] = hex::deserialize(from)?;
        bytes.reverse();
        Ok(Self(bytes))
    }
}

/// What a node offers to mine.
pub(super) struct BlockTemplate {
    pub parent: Hash256,
    pub height: u32,
    /// All 256 bits.
    pub target: Target,
    /// The coins that go to the miner, where the node tells.
    pub reward: Option<f64>,
    pub long_poll_id: Option<String>,
    /// The soft forks that are in force, such as `segwit`.
    pub rules: Vec<String>,
    /// The node's names for what these blocks have beyond Bitcoin's.
    pub extras: Vec<&'static str>,
    pub blocks: Box<dyn Blocks>,
}

/// A template's blocks, which differ in the script that they pay and in their extranonce.
pub(super) trait Blocks: Send + Sync {
    /// With any nonce.
    fn header(&self, payout: &[u8], extranonce: u64) -> Vec<u8>;

    /// `header` has its nonce in place.
    fn block(&self, payout: &[u8], extranonce: u64, header: &[u8]) -> Block;

    /// `None` if the node keeps the transactions to itself.
    fn parts(&self) -> Option<&Parts> {
        None
    }
}

/// The bytes that a node is sent. A clone copies none of them.
#[derive(Clone)]
pub(super) struct Block {
    /// The start, which holds at least the header.
    pub own: Bytes,
    /// The rest, which is nearly all of a large block. It shares its memory with the template.
    pub shared: Bytes,
}

impl Block {
    pub(super) fn len(&self) -> usize {
        self.own.len() + self.shared.len()
    }

    /// Its hex, a piece at a time.
    pub(super) fn hex(&self) -> impl Iterator<Item = String> + Send + use<> {
        [self.own.clone(), self.shared.clone()].into_iter().flat_map(|part| {
            let starts = (0..part.len()).step_by(PIECE_BYTES);
            starts.map(move |start| hex::encode(&part[start..part.len().min(start + PIECE_BYTES)]))
        })
    }
}
