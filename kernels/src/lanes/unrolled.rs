//! The two commonest searches with their shape spelled out, so that the compiler folds the padding,
//! hoists the rounds before the nonce and drops those after the compared word, as the graph does
//! for a GPU. Each instance costs seconds of build time, which is why there are so few.

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, Level};

use super::Scan;
use super::vector::note_candidates;
use super::words::{Lanes, Lanes64};
use crate::proof_of_work::{Accept, ByteOrder, Layout, ProofOfWork, Rule};
use crate::stages::{Stage, blake2b, sha256};
use crate::word::{Word, Word64, joined};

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
            [only @ Stage::Blake2b(_)] if only.key_block().is_empty() => {
                level.as_avx512().map(Self::Blake2b).or(level.as_avx2().map(Self::NarrowBlake2b))
            }
            _ => None,
        }
    }

    pub(super) fn run(self, scan: Scan) -> Vec<u32> {
        match self {
            Self::Sha256Twice(simd) => sha256_twice(simd, scan),
            Self::Blake2b(simd) => blake2b(simd, scan),
            Self::NarrowBlake2b(simd) => blake2b(simd, scan),
        }
    }
}

fn sha256_twice<S: Simd>(simd: S, scan: Scan) -> Vec<u32> {
    let (header, first_nonce) = (&scan.framings[0], scan.first_nonce as u32);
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
            for group in (0..scan.count).step_by(S::u32s::LEN) {
                tail[3] = (lane + lane.constant(first_nonce.wrapping_add(group))).swap_bytes();
                let mut block = [zero; 16];
                block[..8].copy_from_slice(&sha256_block(midstate, tail));
                (block[8], block[15]) = (end_mark, lane.constant(256));
                let ranks = sha256_block(initial, block)[7].swap_bytes();
                note_candidates(ranks, scan.rank_limit, group, &mut found);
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

fn blake2b<S: Simd>(simd: S, scan: Scan) -> Vec<u32> {
    let (header, first_nonce) = (&scan.framings[0], scan.first_nonce as u32);
    let mut start: [u64; 16] = std::array::from_fn(|i| blake2b::INITIAL[i % 8]);
    (start[0], start[12], start[14]) = (joined(&header.state), start[12] ^ 80, !start[14]);
    simd.vectorize(
        #[inline(always)]
        || {
            let lane = Lanes64::<S>(S::u64s::from_fn(simd, |lane| lane as u64));
            let (mut m, mut before) = ([lane.constant(0); 16], [lane; 16]);
            for (i, word) in m[..10].iter_mut().enumerate() {
                *word = lane.constant(joined(&header.words[2 * i..]));
            }
            for i in 0..16 {
                before[i] = lane.constant(start[i]);
            }
            let (beside_nonce, mut found) = (m[9], Vec::new());
            for group in (0..scan.count).step_by(S::u64s::LEN) {
                let nonces = lane + lane.constant(first_nonce.wrapping_add(group).into());
                m[9] = beside_nonce ^ Lanes64(nonces.0 << 32);
                let mut v = before;
                macro_rules! rounds {
                    ($($round:literal)*) => {$(blake2b::mix_all(&mut v, &m, $round);)*};
                }
                rounds!(0 1 2 3 4 5 6 7 8 9 10 11);
                note_wide_candidates(before[3] ^ v[3] ^ v[11], scan.rank_limit, group, &mut found);
            }
            found
        },
    )
}

/// As [`note_candidates`], for ranks in the high halves of 64-bit lanes.
#[inline(always)]
fn note_wide_candidates<S: Simd>(words: Lanes64<S>, limit: u32, group: u32, found: &mut Vec<u32>) {
    let (ranks, limit) = (words.0 >> 32, u64::from(limit));
    if ranks.simd_le(limit).any_true() {
        let candidates = ranks.as_slice().iter().enumerate().filter(|(_, rank)| **rank <= limit);
        found.extend(candidates.map(|(lane, _)| group + lane as u32));
    }
}
