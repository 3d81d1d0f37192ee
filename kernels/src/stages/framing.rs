//! How a message of known length falls into a stage's blocks.

use super::{Stage, TWEAK_WORDS};
use crate::word::{Word, words_of};

/// Everything that a stage absorbs except the message itself.
pub(crate) struct Framing<'a> {
    pub stage: &'a Stage,
    /// The state before the first block.
    pub state: Vec<u32>,
    /// `key block ‖ zeros ‖ padding`; the message is xored over the zeros.
    pub words: Vec<u32>,
    /// [`TWEAK_WORDS`] for each block.
    pub tweaks: Vec<u32>,
    /// The index of the message's first word.
    pub message_start: usize,
    pub block_words: usize,
}

impl<'a> Framing<'a> {
    pub(crate) fn new(stage: &'a Stage, message_bytes: usize) -> Self {
        let (mut bytes, block_bytes) = (stage.key_block(), stage.block_bytes());
        let message_start = bytes.len() / 4;
        let length = bytes.len() + message_bytes;
        bytes.resize(length, 0);
        bytes.extend(stage.padding(length as u64));
        let tweak = |start: usize| {
            let end = start + block_bytes;
            stage.tweak(start.min(length) as u64..end.min(length) as u64, end == bytes.len())
        };
        let tweaks = (0..bytes.len()).step_by(block_bytes).flat_map(tweak).collect();
        let (state, words) = (stage.init(), words_of(&bytes).collect());
        Self { stage, state, words, tweaks, message_start, block_words: block_bytes / 4 }
    }

    /// Compresses each block of `words` in turn. These and `tweaks` stand in for the framing's own.
    #[inline(always)]
    pub(crate) fn absorb<W: Word>(&self, state: &mut [W], words: &[W], tweaks: &[W]) {
        for (block, tweak) in words.chunks(self.block_words).zip(tweaks.chunks(TWEAK_WORDS)) {
            self.stage.compress(state, block, tweak);
        }
    }
}
