//! What is left to do for each nonce, once a header's leading blocks are absorbed.

use crate::proof_of_work::ProofOfWork;
use crate::stages::{Framing, Position, Stage};
use crate::word::{Scalar, scalar};

pub(super) struct Plan<'a> {
    pub pow: &'a ProofOfWork,
    pub steps: Vec<Step<'a>>,
}

/// One stage, from its first block that varies.
pub(super) struct Step<'a> {
    pub stage: &'a Stage,
    pub state: Vec<u32>,
    /// The remaining blocks, with zeros where the nonce or the previous digest goes.
    pub words: Vec<u32>,
    pub positions: Vec<Position<u32>>,
    /// The word at which the nonce or the previous digest starts.
    pub input_at: usize,
    pub digest_words: usize,
}

impl<'a> Plan<'a> {
    pub(super) fn new(pow: &'a ProofOfWork, header: &[u8]) -> Self {
        let (layout, stages) = (pow.layout(), pow.chain().stages());
        let mut steps = vec![Step::new(
            &stages[0],
            header.len(),
            &layout.blank_words(header),
            layout.nonce_offset / 4,
        )];
        steps.extend(
            stages.windows(2).map(|pair| Step::new(&pair[1], pair[0].digest_bytes(), &[], 0)),
        );
        steps[stages.len() - 1].digest_words = pow.rule().words_needed();
        Self { pow, steps }
    }
}

impl<'a> Step<'a> {
    fn new(stage: &'a Stage, message_bytes: usize, known: &[u32], first_varying: usize) -> Self {
        let Framing { mut words, message_start, block_words, mut positions } =
            Framing::new(stage, message_bytes);
        words[message_start..].iter_mut().zip(known).for_each(|(word, known)| *word ^= known);
        let input_at = message_start + first_varying;
        let mut state: Vec<Scalar> = stage.init().into_iter().map(scalar).collect();
        for position in positions.drain(..input_at / block_words) {
            let block: Vec<Scalar> = words.drain(..block_words).map(scalar).collect();
            stage.compress(&mut state, &block, position.constants(scalar(0)));
        }
        let state = state.iter().map(|word| word.0).collect();
        Self {
            stage,
            state,
            words,
            positions,
            input_at: input_at % block_words,
            digest_words: stage.digest_words(),
        }
    }
}
