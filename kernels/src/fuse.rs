//! Runs stage after stage over words of any kind, with every length known in advance.

use crate::stages::{Framing, Stage};
use crate::word::Word;

/// The first `wanted` words of the last stage's digest of `message`, which has `length` bytes.
/// `prefix_word` stands in for each word of each stage's prefix, in the order of [`prefix_words`].
#[inline(always)]
pub(crate) fn digest<W: Word>(
    stages: &[Stage],
    like: W,
    (mut message, mut length): (Vec<W>, usize),
    wanted: usize,
    mut prefix_word: impl FnMut() -> W,
) -> Vec<W> {
    for (number, stage) in stages.iter().enumerate() {
        let framing = Framing::new(stage, length);
        let mut words = constants(like, &framing.words);
        let (prefix, rest) = words.split_at_mut(framing.message_start);
        prefix.fill_with(&mut prefix_word);
        for (word, &input) in rest.iter_mut().zip(&message) {
            *word = *word ^ input;
        }
        let mut state = constants(like, &stage.init());
        for (block, position) in words.chunks(framing.block_words).zip(&framing.positions) {
            stage.compress(&mut state, block, position.constants(like));
        }
        message =
            vec![like; if number + 1 == stages.len() { wanted } else { stage.digest_words() }];
        stage.finish(&mut state, &mut message);
        length = stage.digest_bytes();
    }
    message.truncate(wanted);
    message
}

/// The stages' keys, which are launch inputs and so stay out of a kernel's text.
pub(crate) fn prefix_words(stages: &[Stage]) -> Vec<u32> {
    crate::word::words_of(&stages.iter().flat_map(Stage::prefix).collect::<Vec<u8>>()).collect()
}

#[inline(always)]
pub(crate) fn constants<W: Word>(like: W, values: &[u32]) -> Vec<W> {
    let mut words = Vec::with_capacity(values.len());
    for &value in values {
        words.push(like.constant(value));
    }
    words
}
