//! Any chain on vector lanes, stage after stage.

use fearless_simd::prelude::*;

use super::plan::Plan;
use super::words::Lanes;
use crate::fuse::constants;
use crate::search::nonce;
use crate::stages::MAX_DIGEST_WORDS;
use crate::word::Word;

/// The token for instructions that need no detection.
pub(super) fn baseline() -> impl Simd {
    let level = fearless_simd::Level::baseline();
    #[cfg(target_arch = "x86_64")]
    let token = level.as_sse2();
    #[cfg(target_arch = "aarch64")]
    let token = level.as_neon();
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let token = level.is_fallback().then(fearless_simd::Fallback::new);
    token.expect("the architecture includes these instructions")
}

/// Tries whole groups of lanes, so it may report offsets past `count`.
pub(super) fn scan<S: Simd>(
    simd: S,
    plan: &Plan,
    first_nonce: u64,
    count: u32,
    rank_limit: u32,
) -> Vec<u32> {
    simd.vectorize(
        #[inline(always)]
        || {
            let (layout, rule) = (plan.pow.layout(), plan.pow.rule());
            let lane = Lanes::<S>(S::u32s::from_fn(simd, |lane| lane as u32));
            let (first_low, first_high) =
                (lane.constant(first_nonce as u32), lane.constant((first_nonce >> 32) as u32));
            let mut steps = Vec::new();
            for step in &plan.steps {
                steps.push((step, constants(lane, &step.state), constants(lane, &step.words)));
            }
            let (mut digest, mut found) = ([lane; MAX_DIGEST_WORDS], Vec::new());
            for group in (0..count).step_by(S::u32s::LEN) {
                let (low, high) = nonce(layout, first_low, first_high, lane + lane.constant(group));
                digest[..3].fill(lane.constant(0));
                layout.merge_nonce(&mut digest, 0, low, high);
                let mut input_words = (layout.nonce_offset % 4 + layout.nonce_bytes).div_ceil(4);
                for (step, state, words) in &mut steps {
                    for (i, &input) in digest[..input_words].iter().enumerate() {
                        words[step.input_at + i] =
                            input ^ lane.constant(step.words[step.input_at + i]);
                    }
                    for (word, &value) in state.iter_mut().zip(&step.state) {
                        *word = lane.constant(value);
                    }
                    for (block, position) in
                        words.chunks(step.stage.block_bytes() / 4).zip(&step.positions)
                    {
                        step.stage.compress(state, block, position.constants(lane));
                    }
                    input_words = step.digest_words;
                    step.stage.finish(state, &mut digest[..input_words]);
                }
                note_candidates(rule.rank_of_words(&digest), rank_limit, group, &mut found);
            }
            found
        },
    )
}

#[inline(always)]
pub(super) fn note_candidates<S: Simd>(
    ranks: Lanes<S>,
    rank_limit: u32,
    first_offset: u32,
    found: &mut Vec<u32>,
) {
    if ranks.0.simd_le(rank_limit).any_true() {
        let candidates =
            (first_offset..).zip(ranks.0.as_slice()).filter(|(_, rank)| **rank <= rank_limit);
        found.extend(candidates.map(|(offset, _)| offset));
    }
}

#[cfg(test)]
pub(super) fn digest<S: Simd>(simd: S, chain: &crate::Chain, message: &[u8]) -> Vec<u8> {
    use crate::word::{bytes_of, words_of};

    let last = S::u32s::LEN - 1;
    // The other lanes hold other messages, so that any mixing of lanes shows.
    let lanes = |word: u32| Lanes::<S>(S::u32s::from_fn(simd, |lane| word ^ (last - lane) as u32));
    let mut keys = crate::fuse::prefix_words(chain.stages()).into_iter().map(lanes);
    let words = (words_of(message).map(lanes).collect(), message.len());
    let wanted = chain.digest_bytes().div_ceil(4);
    let digest = simd.vectorize(
        #[inline(always)]
        || crate::fuse::digest(chain.stages(), lanes(0), words, wanted, || keys.next().unwrap()),
    );
    bytes_of(digest.iter().map(|word| word.0[last]), chain.digest_bytes())
}
