//! Chains of nothing but SHA-256, on the x86 SHA extensions.
//!
//! Each round instruction waits for the one before, so several nonces are hashed in step.
//! AVX is asked for because its three-operand forms make the loop 40 % faster on Zen 3.

use std::arch::x86_64::*;
use std::array::from_fn;

use super::Scan;
use crate::chain::Chain;
use crate::stages::sha256::ROUND_CONSTANTS;
use crate::stages::{Function, Stage};
use crate::word::Scalar;

/// Two fill the unit on both Intel and AMD, and their words still fit the sixteen registers.
const IN_STEP: usize = 2;
/// In a shuffle's mask, a byte of zero.
const NOTHING: u8 = 0x80;

/// The words A, B, E, F and C, D, G, H, highest lane first, as the instructions want them.
type State = [__m128i; 2];
type Block = [__m128i; 4];

/// Proof that the processor has the instructions.
#[derive(Clone, Copy)]
pub(super) struct ShaExtensions(());

impl ShaExtensions {
    pub(super) fn detect(chain: &Chain) -> Option<Self> {
        let is_sha256 = |stage: &Stage| matches!(stage.function, Function::Sha256(_));
        // A digest has to be the first half of the next stage's last block.
        let fits = |stage: &Stage| stage.prefix.len().is_multiple_of(64) && stage.suffix.len() < 24;
        let suits = !chain.is_ordered()
            && chain.all_stages().all(is_sha256)
            && chain.all_stages().skip(1).all(fits);
        (suits && is_x86_feature_detected!("sha") && is_x86_feature_detected!("avx"))
            .then_some(Self(()))
    }

    pub(super) fn run(self, scan: Scan) -> Vec<u32> {
        // SAFETY: `self` is only made once the features that `run` needs have been detected.
        unsafe { run(scan) }
    }
}

#[target_feature(enable = "sha,avx")]
fn run(Scan { pow, stages, first_nonce, count, rank_limit }: Scan) -> Vec<u32> {
    let (layout, rule, first) = (pow.layout(), pow.rule(), &stages[0]);
    // Writing the nonce whose bytes are 0, 1, 2… into the blocks makes the shuffle that places any.
    let mut placement = vec![NOTHING; 4 * first.words.len()];
    crate::Layout { nonce_offset: first.message_start, ..*layout }
        .place_nonce(&mut placement, 0x0706_0504_0302_0100);
    let placement: Vec<u32> = crate::word::words_of(&placement).collect();
    let big_endian = |words: &[u32]| -> Block {
        from_fn(|row| vector(from_fn(|i| words[4 * row + i].swap_bytes())))
    };
    let blocks: Vec<(Block, Block)> =
        first.words.chunks(16).map(big_endian).zip(placement.chunks(16).map(big_endian)).collect();
    let midstate = pack(&first.state);
    let later: Vec<(State, Block)> =
        stages[1..].iter().map(|stage| (pack(&stage.state), big_endian(&stage.words))).collect();
    let swap_bytes = vector([0x0001_0203, 0x0405_0607, 0x0809_0a0b, 0x0c0d_0e0f]);

    let mut found = Vec::new();
    for group in (0..count).step_by(IN_STEP) {
        // Plain loops throughout: a closure would not be inlined, for its target features.
        let (mut states, mut inputs) = ([midstate; IN_STEP], [blocks[0].0; IN_STEP]);
        for (words, placement) in &blocks {
            for (offset, input) in (u64::from(group)..).zip(&mut inputs) {
                let nonce = _mm_cvtsi64_si128(
                    first_nonce.wrapping_add(offset * u64::from(layout.nonce_step)) as i64,
                );
                for row in 0..4 {
                    input[row] = _mm_or_si128(words[row], _mm_shuffle_epi8(nonce, placement[row]));
                }
            }
            states = compress(states, inputs);
        }
        for &(initial, [.., padding, length]) in &later {
            for (input, state) in inputs.iter_mut().zip(states) {
                let [abcd, efgh] = unpack(state);
                *input = [abcd, efgh, padding, length];
            }
            states = compress([initial; IN_STEP], inputs);
        }
        for (offset, state) in (group..).zip(states) {
            let [abcd, efgh] = unpack(state);
            let bytes = [_mm_shuffle_epi8(abcd, swap_bytes), _mm_shuffle_epi8(efgh, swap_bytes)];
            // SAFETY: any 32 bytes are eight valid words.
            let digest: [Scalar; 8] = unsafe { std::mem::transmute(bytes) };
            if rule.rank_of_words(&digest).0 <= rank_limit {
                found.push(offset);
            }
        }
    }
    found
}

#[inline]
#[target_feature(enable = "sha,avx")]
fn compress(before: [State; IN_STEP], mut blocks: [Block; IN_STEP]) -> [State; IN_STEP] {
    let mut states = before;
    // A macro, because the compiler will not unroll this loop, and only then do words stay in registers.
    macro_rules! four_rounds {
        ($($quad:literal)*) => {$(
            let constants = vector(ROUND_CONSTANTS.as_chunks().0[$quad]);
            for ([abef, cdgh], w) in states.iter_mut().zip(&mut blocks) {
                let [now, next, later, last] = [$quad % 4, ($quad + 1) % 4, ($quad + 2) % 4, ($quad + 3) % 4];
                let input = _mm_add_epi32(w[now], constants);
                *cdgh = _mm_sha256rnds2_epu32(*cdgh, *abef, input);
                *abef = _mm_sha256rnds2_epu32(*abef, *cdgh, _mm_shuffle_epi32::<0x0e>(input));
                if $quad < 12 {
                    let partial = _mm_add_epi32(_mm_sha256msg1_epu32(w[now], w[next]), _mm_alignr_epi8::<4>(w[last], w[later]));
                    w[now] = _mm_sha256msg2_epu32(partial, w[last]);
                }
            }
        )*};
    }
    four_rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    for (state, before) in states.iter_mut().zip(before) {
        *state = [_mm_add_epi32(state[0], before[0]), _mm_add_epi32(state[1], before[1])];
    }
    states
}

/// Lowest lane first.
#[inline]
#[target_feature(enable = "sha,avx")]
fn vector(words: [u32; 4]) -> __m128i {
    let [a, b, c, d] = words;
    _mm_setr_epi32(a as i32, b as i32, c as i32, d as i32)
}

#[inline]
#[target_feature(enable = "sha,avx")]
fn pack(words: &[u32]) -> State {
    [[5, 4, 1, 0], [7, 6, 3, 2]].map(|picks| vector(picks.map(|pick: usize| words[pick])))
}

/// A to D, and E to H, lowest lane first.
#[inline]
#[target_feature(enable = "sha,avx")]
fn unpack([abef, cdgh]: State) -> [__m128i; 2] {
    [
        _mm_shuffle_epi32::<0xb1>(_mm_unpackhi_epi64(abef, cdgh)),
        _mm_shuffle_epi32::<0xb1>(_mm_unpacklo_epi64(abef, cdgh)),
    ]
}
