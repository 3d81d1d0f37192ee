//! The two commonest searches with their shape spelled out, so that the compiler folds the padding,
//! hoists the rounds before the nonce and drops those after the compared word, as the graph does
//! for a GPU. Each instance costs seconds of build time, which is why there are so few.

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, Level};

use super::plan::Plan;
use super::vector::note_candidates;
use super::words::{Lanes, Lanes64};
use crate::proof_of_work::{Accept, ByteOrder, Layout, ProofOfWork, Rule};
use crate::stages::{Stage, blake2b, sha256};
use crate::word::Word;

/// Only the last 32 bits of a 32-byte digest decide.
const USUAL_RULE: Rule =
    Rule { compare_bytes: 32, compare_order: ByteOrder::Little, accept: Accept::AtMost };

#[derive(Clone, Copy)]
pub(super) enum Unrolled {
    /// Narrower vectors lose to the SHA extensions.
    Sha256Twice(Avx512),
    Blake2b(Avx512),
    NarrowBlake2b(Avx2),
}

impl Unrolled {
    pub(super) fn detect(pow: &ProofOfWork) -> Option<Self> {
        let level = Level::new();
        match pow.chain().stages() {
            _ if *pow.layout() != Layout::BITCOIN || *pow.rule() != USUAL_RULE => None,
            [Stage::Sha256(_), Stage::Sha256(_)] => level.as_avx512().map(Self::Sha256Twice),
            [only @ Stage::Blake2b(_)] if only.prefix().is_empty() => {
                level.as_avx512().map(Self::Blake2b).or(level.as_avx2().map(Self::NarrowBlake2b))
            }
            _ => None,
        }
    }

    /// Tries whole groups of lanes, so it may report offsets past `count`.
    pub(super) fn scan(
        self,
        plan: &Plan,
        first_nonce: u64,
        count: u32,
        rank_limit: u32,
    ) -> Vec<u32> {
        match self {
            Self::Sha256Twice(simd) => {
                sha256_twice(simd, plan, first_nonce as u32, count, rank_limit)
            }
            Self::Blake2b(simd) => blake2b(simd, plan, first_nonce as u32, count, rank_limit),
            Self::NarrowBlake2b(simd) => blake2b(simd, plan, first_nonce as u32, count, rank_limit),
        }
    }
}

fn sha256_twice<S: Simd>(
    simd: S,
    plan: &Plan,
    first_nonce: u32,
    count: u32,
    rank_limit: u32,
) -> Vec<u32> {
    let header = &plan.steps[0];
    simd.vectorize(
        #[inline(always)]
        || {
            let lane = Lanes::<S>(S::u32s::from_fn(simd, |lane| lane as u32));
            let (zero, end_mark) = (lane.constant(0), lane.constant(1 << 31));
            let (mut midstate, mut initial, mut tail) = ([zero; 8], [zero; 8], [zero; 16]);
            for i in 0..8 {
                (midstate[i], initial[i]) =
                    (lane.constant(header.state[i]), lane.constant(sha256::INITIAL[i]));
            }
            for (word, known) in tail.iter_mut().zip(&header.words[..3]) {
                *word = lane.constant(known.swap_bytes());
            }
            (tail[4], tail[15]) = (end_mark, lane.constant(640));
            let mut found = Vec::new();
            for group in (0..count).step_by(S::u32s::LEN) {
                tail[3] = (lane + lane.constant(first_nonce.wrapping_add(group))).swap_bytes();
                let mut block = [zero; 16];
                block[..8].copy_from_slice(&sha256_block(midstate, tail));
                (block[8], block[15]) = (end_mark, lane.constant(256));
                note_candidates(
                    sha256_block(initial, block)[7].swap_bytes(),
                    rank_limit,
                    group,
                    &mut found,
                );
            }
            found
        },
    )
}

#[inline(always)]
fn sha256_block<W: Word>(state: [W; 8], mut words: [W; 16]) -> [W; 8] {
    let mut v = state;
    sha256::sixteen_rounds::<W, false>(&mut v, &mut words, 0);
    sha256::sixteen_rounds::<W, true>(&mut v, &mut words, 1);
    sha256::sixteen_rounds::<W, true>(&mut v, &mut words, 2);
    sha256::sixteen_rounds::<W, true>(&mut v, &mut words, 3);
    for i in 0..8 {
        v[i] = v[i] + state[i];
    }
    v
}

fn blake2b<S: Simd>(
    simd: S,
    plan: &Plan,
    first_nonce: u32,
    count: u32,
    rank_limit: u32,
) -> Vec<u32> {
    let header = &plan.steps[0];
    let pair =
        |words: &[u32], i: usize| u64::from(words[2 * i + 1]) << 32 | u64::from(words[2 * i]);
    let mut start: [u64; 16] = std::array::from_fn(|i| blake2b::INITIAL[i % 8]);
    (start[0], start[12], start[14]) = (pair(&header.state, 0), start[12] ^ 80, !start[14]);
    simd.vectorize(
        #[inline(always)]
        || {
            let lane = S::u64s::from_fn(simd, |lane| lane as u64);
            let (mut m, mut before) =
                ([Lanes64::<S>(S::u64s::splat(simd, 0)); 16], [Lanes64::<S>(lane); 16]);
            for (i, word) in m[..10].iter_mut().enumerate() {
                *word = Lanes64(S::u64s::splat(simd, pair(&header.words, i)));
            }
            for i in 0..16 {
                before[i] = Lanes64(S::u64s::splat(simd, start[i]));
            }
            let (beside_nonce, mut found) = (m[9], Vec::new());
            for group in (0..count).step_by(S::u64s::LEN) {
                m[9] = beside_nonce
                    ^ Lanes64((lane + u64::from(first_nonce.wrapping_add(group))) << 32);
                let mut v = before;
                macro_rules! rounds {
                    ($($round:literal)*) => {$(blake2b::mix_all(&mut v, &m, $round);)*};
                }
                rounds!(0 1 2 3 4 5 6 7 8 9 10 11);
                let ranks = (before[3] ^ v[3] ^ v[11]).0 >> 32;
                if ranks.simd_le(u64::from(rank_limit)).any_true() {
                    let candidates = (group..)
                        .zip(ranks.as_slice())
                        .filter(|(_, rank)| **rank <= rank_limit.into());
                    found.extend(candidates.map(|(offset, _)| offset));
                }
            }
            found
        },
    )
}
