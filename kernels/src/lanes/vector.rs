//! One nonce in each lane of a vector register.

use std::ops::{Add, BitAnd, BitOr, BitXor, Not};

use fearless_simd::prelude::*;

use super::plan::Plan;
use crate::fuse::constants;
use crate::search::nonce;
use crate::stages::MAX_DIGEST_WORDS;
use crate::word::{Wide, Word};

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

#[derive(Clone, Copy)]
struct Lanes<S: Simd>(S::u32s);

/// Twice the registers, for the same number of lanes. Their order is whatever `join` finds
/// cheapest, and `split` undoes it.
#[derive(Clone, Copy)]
struct WideLanes<S: Simd>([S::u64s; 2]);

macro_rules! lanewise {
    ($type:ident: $($trait:ident $method:ident),*; |$a:ident, $b:ident, $op:ident| $body:expr) => {$(
        impl<S: Simd> $trait for $type<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($a, $b, $op) = (self.0, other.0, $trait::$method);
                Self($body)
            }
        }
    )*};
}

lanewise!(Lanes: Add add, BitXor bitxor, BitAnd bitand, BitOr bitor; |a, b, op| op(a, b));
lanewise!(WideLanes: Add add, BitXor bitxor; |a, b, op| [op(a[0], b[0]), op(a[1], b[1])]);

impl<S: Simd> Not for Lanes<S> {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        Self(!self.0)
    }
}

const LOW_HALF: u64 = u32::MAX as u64;

impl<S: Simd> Word for Lanes<S> {
    type Wide = WideLanes<S>;

    #[inline(always)]
    fn constant(self, value: u32) -> Self {
        Self(S::u32s::splat(self.0.token(), value))
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        Self(self.0 << bits)
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(self.0 >> bits)
    }

    #[inline(always)]
    fn swap_bytes(self) -> Self {
        Self(self.0.swap_bytes())
    }

    /// Even lanes go to one register and odd lanes to the other, which takes no shuffle.
    #[inline(always)]
    fn join(self, high: Self) -> WideLanes<S> {
        let (low, high): (S::u64s, S::u64s) = (self.0.bitcast(), high.0.bitcast());
        WideLanes([(low & LOW_HALF) | (high << 32), (low >> 32) | (high & !LOW_HALF)])
    }

    #[inline(always)]
    fn widening_mul(self, other: Self) -> WideLanes<S> {
        let zero = self.constant(0);
        let (a, b) = (self.join(zero).0, other.join(zero).0);
        WideLanes([a[0] * b[0], a[1] * b[1]])
    }
}

impl<S: Simd> Wide for WideLanes<S> {
    type Half = Lanes<S>;

    #[inline(always)]
    fn split(self) -> (Lanes<S>, Lanes<S>) {
        let [even, odd] = self.0;
        (
            Lanes(((even & LOW_HALF) | (odd << 32)).bitcast()),
            Lanes(((even >> 32) | (odd & !LOW_HALF)).bitcast()),
        )
    }

    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        let [even, odd] = self.0;
        Self([(even >> bits) | (even << (64 - bits)), (odd >> bits) | (odd << (64 - bits))])
    }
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
            let (layout, rule) = (plan.puzzle.layout(), plan.puzzle.rule());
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
                let ranks = rule.rank_of_words(&digest).0;
                if ranks.simd_le(rank_limit).any_true() {
                    found.extend(
                        (group..)
                            .zip(ranks.as_slice())
                            .filter(|(_, rank)| **rank <= rank_limit)
                            .map(|(offset, _)| offset),
                    );
                }
            }
            found
        },
    )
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
