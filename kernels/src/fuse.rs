//! Runs stage after stage over words of any kind, with every length known in advance.

use crate::stages::{Framing, Stage};
use crate::word::{Word, constants, words_of};

/// The first `wanted` words of the last stage's digest of `message`, which has `length` bytes.
/// `key_word` stands in for each word of each stage's key block, in the order of [`key_words`].
pub(crate) fn digest<W: Word>(
    stages: &[Stage],
    like: W,
    (mut message, mut length): (Vec<W>, usize),
    wanted: usize,
    mut key_word: impl FnMut() -> W,
) -> Vec<W> {
    for (number, stage) in stages.iter().enumerate() {
        let framing = Framing::new(stage, length);
        let mut words = constants(like, &framing.words);
        let (key, rest) = words.split_at_mut(framing.message_start);
        key.fill_with(&mut key_word);
        for (word, &input) in rest.iter_mut().zip(&message) {
            *word = *word ^ input;
        }
        let mut state = constants(like, &framing.state);
        framing.absorb(&mut state, &words, &constants(like, &framing.tweaks));
        message =
            vec![like; if number + 1 == stages.len() { wanted } else { stage.digest_words() }];
        stage.finish(&mut state, &mut message);
        length = stage.digest_bytes();
    }
    message.truncate(wanted);
    message
}

/// The stages' keys, which are launch inputs and so stay out of a kernel's text.
pub(crate) fn key_words(stages: &[Stage]) -> Vec<u32> {
    stages.iter().flat_map(|stage| words_of(&stage.key_block()).collect::<Vec<u32>>()).collect()
}
