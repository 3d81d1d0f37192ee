//! What is left to do for each nonce, once a header's leading blocks are absorbed.

use std::num::Wrapping;

use crate::proof_of_work::ProofOfWork;
use crate::stages::{Framing, TWEAK_WORDS};
use crate::word::constants;

/// Each stage from its first block that varies, with zeros where the nonce or the previous digest
/// goes. The first stage's `message_start` is where the nonce's words begin.
pub(super) fn framings<'a>(pow: &'a ProofOfWork, header: &[u8]) -> Vec<Framing<'a>> {
    let (layout, stages) = (pow.layout(), pow.chain().stages());
    let mut first = Framing::new(&stages[0], header.len());
    for (word, known) in
        first.words[first.message_start..].iter_mut().zip(layout.blank_words(header))
    {
        *word ^= known;
    }
    first.message_start += layout.nonce_words().start;
    let later = stages.windows(2).map(|pair| Framing::new(&pair[1], pair[0].digest_bytes()));
    [first].into_iter().chain(later).map(absorb_leading_blocks).collect()
}

fn absorb_leading_blocks(mut framing: Framing) -> Framing {
    let (blocks, zero) = (framing.message_start / framing.block_words, Wrapping(0));
    let words = constants(zero, framing.words.drain(..blocks * framing.block_words).as_slice());
    let tweaks = constants(zero, framing.tweaks.drain(..blocks * TWEAK_WORDS).as_slice());
    let mut state = constants(zero, &framing.state);
    framing.absorb(&mut state, &words, &tweaks);
    let state = state.iter().map(|word| word.0).collect();
    Framing { state, message_start: framing.message_start - words.len(), ..framing }
}
