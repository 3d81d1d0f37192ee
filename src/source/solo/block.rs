//! Templates and blocks, whichever interface they come by.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::work::{Target, display_order};

/// Of a node's reply, which spells the transactions in hex.
pub(super) const MAX_TEMPLATE_BYTES: usize = 32 << 20;
/// More than a template can hold.
pub(super) const MAX_BLOCK_BYTES: usize = 17 << 20;
/// Long enough to be worth a trip to another thread, and short enough to cost no memory.
pub(super) const PIECE_BYTES: usize = 64 << 10;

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
pub(super) struct Template {
    pub parent: Hash256,
    pub height: u32,
    /// All 256 bits.
    pub target: Target,
    pub long_poll_id: Option<String>,
    /// The node's names for what these blocks have beyond Bitcoin's.
    pub extras: Vec<&'static str>,
    /// What its transactions take in memory.
    pub bytes: usize,
    pub blocks: Box<dyn Blocks>,
}

/// A template's 2^64 blocks, which differ in their extranonce. That starts at random, so that rigs
/// on one node never search the same headers.
pub(super) trait Blocks: Send + Sync {
    /// With any nonce.
    fn header(&self, number: u64) -> Vec<u8>;

    /// `header` is that of block `number`, with its nonce in place.
    fn block(&self, number: u64, header: &[u8]) -> Block;
}

/// The bytes that a node is sent. A clone copies none of them.
#[derive(Clone)]
pub(super) struct Block {
    pub own: Bytes,
    /// The end, which is nearly all of a large block. It shares its memory with the template.
    pub shared: Bytes,
}

impl Block {
    pub(super) fn len(&self) -> usize {
        self.own.len() + self.shared.len()
    }

    /// In order, and none longer than [`PIECE_BYTES`].
    pub(super) fn pieces(&self) -> Vec<Bytes> {
        let split = |part: &Bytes| -> Vec<Bytes> {
            part.chunks(PIECE_BYTES).map(|piece| part.slice_ref(piece)).collect()
        };
        [split(&self.own), split(&self.shared)].concat()
    }
}

pub(super) fn to_hex(bytes: &[u8]) -> Vec<u8> {
    let mut digits = vec![0; 2 * bytes.len()];
    hex::encode_to_slice(bytes, &mut digits).expect("two digits for each byte");
    digits
}

/// Appends what `digits` spell to `bytes`. `None` if they are not hex.
pub(super) fn append_from_hex(bytes: &mut Vec<u8>, digits: &[u8]) -> Option<()> {
    let start = bytes.len();
    bytes.resize(start + digits.len() / 2, 0);
    hex::decode_to_slice(digits, &mut bytes[start..]).ok()
}
