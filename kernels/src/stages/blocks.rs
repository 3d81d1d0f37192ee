//! How a message of known length falls into a stage's blocks.

use std::num::Wrapping;

use super::{Function, Stage, TWEAK_WORDS};
use crate::word::{Word, constants, words_of};

/// Everything that a stage absorbs except the message itself.
pub(crate) struct Blocks<'a> {
    pub function: &'a Function,
    /// The state before the first block.
    pub state: Vec<u32>,
    /// `key block ‖ prefix ‖ zeros ‖ suffix ‖ padding`; the message is xored over the zeros.
    pub words: Vec<u32>,
    /// [`TWEAK_WORDS`] for each block.
    pub tweaks: Vec<u32>,
    /// The byte of `words` at which the message starts.
    pub message_start: usize,
    pub block_words: usize,
}

impl<'a> Blocks<'a> {
    pub(crate) fn new(stage: &'a Stage, message_bytes: usize) -> Self {
        let (function, block_bytes) = (&stage.function, stage.function.block_bytes());
        let mut bytes = [function.key_block(), stage.prefix.clone()].concat();
        let message_start = bytes.len();
        bytes.resize(message_start + message_bytes, 0);
        bytes.extend(&stage.suffix);
        let length = bytes.len();
        bytes.extend(function.padding(length as u64));
        let tweak = |start: usize| {
            let end = start + block_bytes;
            function.tweak(start.min(length) as u64..end.min(length) as u64, end == bytes.len())
        };
        let tweaks = (0..bytes.len()).step_by(block_bytes).flat_map(tweak).collect();
        let (state, words) = (function.init(), words_of(&bytes).collect());
        Self { function, state, words, tweaks, message_start, block_words: block_bytes / 4 }
    }

    /// Absorbs the blocks before the message here on the host, so that no device has to. The last
    /// block always stays.
    pub(crate) fn without_leading_blocks(mut self) -> Self {
        let blocks = (self.message_start / 4).min(self.words.len() - 1) / self.block_words;
        let zero = Wrapping(0);
        let words = constants(zero, self.words.drain(..blocks * self.block_words).as_slice());
        let tweaks = constants(zero, self.tweaks.drain(..blocks * TWEAK_WORDS).as_slice());
        let mut state = constants(zero, &self.state);
        self.absorb(&mut state, &words, &tweaks);
        let state = state.iter().map(|word| word.0).collect();
        Self { state, message_start: self.message_start - 4 * words.len(), ..self }
    }

    /// The state, and then each block's words and its tweak.
    pub(crate) fn table(&self) -> Vec<u32> {
        let rows = self.words.chunks(self.block_words).zip(self.tweaks.chunks(TWEAK_WORDS));
        let rows = rows.flat_map(|(block, tweak)| block.iter().chain(tweak));
        self.state.iter().chain(rows).copied().collect()
    }

    /// Compresses each block of `words` in turn. These and `tweaks` stand in for the fields of those names.
    #[inline(always)]
    pub(crate) fn absorb<W: Word>(&self, state: &mut [W], words: &[W], tweaks: &[W]) {
        for (block, tweak) in words.chunks(self.block_words).zip(tweaks.chunks(TWEAK_WORDS)) {
            self.function.compress(state, block, tweak);
        }
    }
}
