//! How a message of known length falls into a stage's blocks.

use super::Stage;
use crate::word::{Word, words_of};

/// Where a block lies in its message.
#[derive(Clone, Copy)]
pub(crate) struct Position<W> {
    /// Bytes of prefix and message up to the end of this block: the low word, then the high.
    pub absorbed: [W; 2],
    /// All ones in the last block, otherwise zero.
    pub last: W,
}

impl Position<u32> {
    pub(crate) fn new(absorbed: u64, last: bool) -> Self {
        Self {
            absorbed: [absorbed as u32, (absorbed >> 32) as u32],
            last: if last { u32::MAX } else { 0 },
        }
    }

    #[inline(always)]
    pub(crate) fn constants<W: Word>(self, like: W) -> Position<W> {
        let [low, high] = self.absorbed;
        Position {
            absorbed: [like.constant(low), like.constant(high)],
            last: like.constant(self.last),
        }
    }
}

/// Everything that a stage absorbs except the message itself.
pub(crate) struct Framing {
    /// `prefix ‖ zeros ‖ padding`; the message is xored over the zeros.
    pub words: Vec<u32>,
    /// The index of the message's first word.
    pub message_start: usize,
    pub block_words: usize,
    /// One for each block.
    pub positions: Vec<Position<u32>>,
}

impl Framing {
    pub(crate) fn new(stage: &Stage, message_bytes: usize) -> Self {
        let mut bytes = stage.prefix();
        let message_start = bytes.len() / 4;
        let length = bytes.len() + message_bytes;
        bytes.resize(length, 0);
        bytes.extend(stage.padding(length as u64));
        let block_bytes = stage.block_bytes();
        let positions = (block_bytes..=bytes.len())
            .step_by(block_bytes)
            .map(|end| Position::new(end.min(length) as u64, end == bytes.len()))
            .collect();
        Self {
            words: words_of(&bytes).collect(),
            message_start,
            block_words: block_bytes / 4,
            positions,
        }
    }
}
