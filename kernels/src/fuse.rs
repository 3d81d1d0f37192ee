//! Runs stage after stage over words of any kind, with every length known in advance.

use crate::stages::{Blocks, Stage};
use crate::word::{Word, constants, words_of, xor_bytes};

/// The first `wanted` words of the last stage's digest of `message`, which has `length` bytes.
/// `like` is any word, and only lends constants their context.
/// `key_word` stands in for each word of each stage's key block, in the order of [`key_words`].
pub(crate) fn digest<W: Word>(
    stages: &[Stage],
    like: W,
    (mut message, mut length): (Vec<W>, usize),
    wanted: usize,
    mut key_word: impl FnMut() -> W,
) -> Vec<W> {
    for (number, stage) in stages.iter().enumerate() {
        let blocks = Blocks::new(stage, length);
        let mut words = constants(like, &blocks.words);
        words[..stage.function.key_block().len() / 4].fill_with(&mut key_word);
        xor_bytes(&mut words, blocks.message_start, &message, length);
        let mut state = constants(like, &blocks.state);
        blocks.absorb(&mut state, &words, &constants(like, &blocks.tweaks));
        message =
            vec![like; if number + 1 == stages.len() { wanted } else { stage.digest_words() }];
        stage.function.finish(&mut state, &mut message);
        length = stage.digest_bytes();
    }
    message.truncate(wanted);
    message
}

/// The stages' keys, which are launch inputs and so stay out of a kernel's text.
pub(crate) fn key_words(stages: &[Stage]) -> Vec<u32> {
    let bytes: Vec<u8> = stages.iter().flat_map(|stage| stage.function.key_block()).collect();
    words_of(&bytes).collect()
}
