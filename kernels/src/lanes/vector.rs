//! Any chain on vector lanes, stage after stage.

use fearless_simd::prelude::*;

use super::Scan;
use super::words::Lanes;
use crate::stages::MAX_DIGEST_WORDS;
use crate::word::{Word, constants, halves};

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

pub(super) fn run<S: Simd>(simd: S, scan: Scan) -> Vec<u32> {
    simd.vectorize(
        #[inline(always)]
        || {
            let (layout, rule) = (scan.pow.layout(), scan.pow.rule());
            let lane = Lanes::<S>(S::u32s::from_fn(simd, |lane| lane as u32));
            let [low, high] = halves(scan.first_nonce);
            let first_nonce = [lane.constant(low), lane.constant(high)];
            let mut stages = Vec::new();
            for (number, framing) in scan.framings.iter().enumerate() {
                let is_last = number + 1 == scan.framings.len();
                let wanted =
                    if is_last { rule.words_needed() } else { framing.stage.digest_words() };
                let (state, words) =
                    (constants(lane, &framing.state), constants(lane, &framing.words));
                stages.push((framing, state, words, constants(lane, &framing.tweaks), wanted));
            }
            // What one stage hands the next: first the nonce's words, then each digest.
            let (mut passed, mut found) = ([lane; MAX_DIGEST_WORDS], Vec::new());
            for group in (0..scan.count).step_by(S::u32s::LEN) {
                let mut length = layout.nonce_words().len();
                passed[..3].fill(lane.constant(0));
                layout.merge_nonce(&mut passed[..length], first_nonce, lane + lane.constant(group));
                for (framing, state, words, tweaks, wanted) in &mut stages {
                    for (i, &input) in (framing.message_start..).zip(&passed[..length]) {
                        words[i] = input ^ lane.constant(framing.words[i]);
                    }
                    for (word, &value) in state.iter_mut().zip(&framing.state) {
                        *word = lane.constant(value);
                    }
                    framing.absorb(state, words, tweaks);
                    length = *wanted;
                    framing.stage.finish(state, &mut passed[..length]);
                }
                note_candidates(rule.rank_of_words(&passed), scan.rank_limit, group, &mut found);
            }
            found
        },
    )
}

/// Adds to `found` the offsets of the lanes that rank well enough. The first lane's is `group`.
#[inline(always)]
pub(super) fn note_candidates<S: Simd>(
    ranks: Lanes<S>,
    limit: u32,
    group: u32,
    found: &mut Vec<u32>,
) {
    if ranks.0.simd_le(limit).any_true() {
        let candidates = ranks.0.as_slice().iter().enumerate().filter(|(_, rank)| **rank <= limit);
        found.extend(candidates.map(|(lane, _)| group + lane as u32));
    }
}
