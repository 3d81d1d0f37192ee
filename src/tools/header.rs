//! Bitcoin's 80-byte header, as the tools read it.

use hashloom_kernels::{Accept, Layout};

use crate::failure::Failure;
use crate::work::{Algorithm, Target};

pub(super) const TIME_OFFSET: usize = 68;
const BITS_OFFSET: usize = 72;

/// A target in Bitcoin's compact form.
#[derive(Clone, Copy)]
pub(super) struct Bits {
    pub compact: u32,
    /// All 256 bits.
    pub target: Target,
}

impl Bits {
    pub(super) fn new(compact: u32) -> Option<Self> {
        Some(Self { compact, target: Target::from_compact(compact)? })
    }

    /// `None` if no node takes a block with these bits.
    pub(super) fn for_block(compact: u32) -> Option<Self> {
        Self::new(compact).filter(|bits| !bits.target.0.is_zero())
    }
}

pub(super) fn is_bitcoin_shaped(algorithm: &Algorithm) -> bool {
    *algorithm.layout() == Layout::BITCOIN && algorithm.rule().accept == Accept::AtMost
}

pub(super) fn require_bitcoin_shape(algorithm: &Algorithm) -> Result<(), Failure> {
    if is_bitcoin_shaped(algorithm) {
        return Ok(());
    }
    Err(Failure::Usage(format!(
        "this command needs an 80-byte header that ends in a 4-byte nonce, and a digest at most \
         the target, which {} does not have; `hashloom search` takes any layout",
        algorithm.name
    )))
}

/// The header has at least its first 76 bytes, here and for [`time`].
pub(super) fn bits(header: &[u8]) -> u32 {
    field(header, BITS_OFFSET)
}

pub(super) fn time(header: &[u8]) -> u32 {
    field(header, TIME_OFFSET)
}

fn field(header: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| header[offset + i]))
}
