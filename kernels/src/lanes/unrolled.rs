//! The commonest searches with their shape spelled out, so that the compiler folds the padding,
//! hoists the rounds before the nonce and drops those after the compared word, as the graph does
//! for a GPU. Each instance costs seconds of build time, which is why there are so few.

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, Level};

use super::Scan;
use super::vector::note_candidates;
use super::words::{Lanes, Lanes64};
use crate::proof_of_work::{Accept, ByteOrder, Layout, ProofOfWork, Rule};
use crate::stages::sha512::Sha512;
use crate::stages::{Function, blake2b, keccak, sha256, sha512};
use crate::word::{Bits64, Word, Word64, joined};

/// Only the last 32 bits of a 32-byte digest decide.
const USUAL_RULE: Rule =
    Rule { compare_bytes: 32, compare_order: ByteOrder::Little, accept: Accept::AtMost };

#[derive(Clone, Copy)]
pub(super) enum Unrolled {
    /// Narrower vectors lose to the SHA extensions.
    Sha256Twice(Avx512),
    Sha512Twice(Avx512),
    /// SHA3-256 or Keccak-256, two or more times.
    Keccaks(Avx512),
    Blake2b(Avx512),
    NarrowBlake2b(Avx2),
}

impl Unrolled {
    pub(super) fn detect(pow: &ProofOfWork) -> Option<Self> {
        let level = Level::new();
        let [stages] = pow.chain().parts() else { return None };
        match stages.iter().map(|stage| &stage.function).collect::<Vec<_>>()[..] {
            _ if *pow.layout() != Layout::BITCOIN || *pow.rule() != USUAL_RULE => None,
            _ if stages.iter().any(|stage| stage.affix_bytes() > 0) => None,
            [Function::Sha256(_), Function::Sha256(_)] => level.as_avx512().map(Self::Sha256Twice),
            [Function::Sha512(Sha512::Half), Function::Sha512(Sha512::Half)] => {
                level.as_avx512().map(Self::Sha512Twice)
            }
            [first @ Function::Keccak(_), _, ..]
                if first.digest_bytes() == 32
                    && stages.iter().all(|stage| stage.function == *first) =>
            {
                level.as_avx512().map(Self::Keccaks)
            }
            [only @ Function::Blake2b(_)] if only.key_block().is_empty() => {
                level.as_avx512().map(Self::Blake2b).or(level.as_avx2().map(Self::NarrowBlake2b))
            }
            _ => None,
        }
    }

    pub(super) fn run(self, scan: Scan) -> Vec<u32> {
        match self {
            Self::Sha256Twice(simd) => sha256_twice(simd, scan),
            Self::Sha512Twice(simd) => sha512_twice(simd, scan),
            Self::Keccaks(simd) => keccaks(simd, scan),
            Self::Blake2b(simd) => blake2b(simd, scan),
            Self::NarrowBlake2b(simd) => blake2b(simd, scan),
        }
    }
}

fn sha256_twice<S: Simd>(simd: S, scan: Scan) -> Vec<u32> {
    let (header, first_nonce) = (&scan.stages[0], scan.first_nonce as u32);
    simd.vectorize(
        #[inline(always)]
        || {
            let lane_numbers = Lanes::<S>(S::u32s::from_fn(simd, |lane| lane as u32));
            let (zero, end_mark) = (lane_numbers.constant(0), lane_numbers.constant(1 << 31));
            let (mut midstate, mut initial, mut tail) = ([zero; 8], [zero; 8], [zero; 16]);
            for i in 0..8 {
                (midstate[i], initial[i]) = (
                    lane_numbers.constant(header.state[i]),
                    lane_numbers.constant(sha256::INITIAL[i]),
                );
            }
            for (word, known) in tail.iter_mut().zip(&header.words[..3]) {
                *word = lane_numbers.constant(known.swap_bytes());
            }
            (tail[4], tail[15]) = (end_mark, lane_numbers.constant(640));
            let mut found = Vec::new();
            for group in (0..scan.count).step_by(S::u32s::LEN) {
                tail[3] = (lane_numbers + lane_numbers.constant(first_nonce.wrapping_add(group)))
                    .swap_bytes();
                let mut block = [zero; 16];
                block[..8].copy_from_slice(&sha256_block(midstate, tail));
                (block[8], block[15]) = (end_mark, lane_numbers.constant(256));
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

fn sha512_twice<S: Simd>(simd: S, scan: Scan) -> Vec<u32> {
    let header = &scan.stages[0];
    simd.vectorize(
        #[inline(always)]
        || {
            let like = Lanes64::<S>(S::u64s::splat(simd, 0));
            let (mut initial, mut first) = ([like; 8], [like; 16]);
            for (word, value) in initial.iter_mut().zip(sha512::INITIAL_256) {
                *word = like.constant(value);
            }
            for (i, word) in first[..10].iter_mut().enumerate() {
                *word = like.constant(joined(&header.words[2 * i..]).swap_bytes());
            }
            (first[10], first[15]) = (like.constant(1 << 63), like.constant(640));
            each_wide_group(
                simd,
                scan,
                #[inline(always)]
                |nonces| {
                    let (mut block, mut second) = (first, [like; 16]);
                    block[9] = block[9] ^ Lanes64(nonces.0.swap_bytes());
                    second[..4].copy_from_slice(&sha512_block(initial, block)[..4]);
                    (second[4], second[15]) = (like.constant(1 << 63), like.constant(256));
                    Lanes64(sha512_block(initial, second)[3].0.swap_bytes())
                },
            )
        },
    )
}

#[inline(always)]
fn sha512_block<D: Word64>(state: [D; 8], mut words: [D; 16]) -> [D; 8] {
    let mut v = state;
    sha512::sixteen_rounds::<D, false>(&mut v, &mut words, 0);
    // Written out, these would add minutes to the build.
    for sweep in 1..5 {
        sha512::sixteen_rounds::<D, true>(&mut v, &mut words, sweep);
    }
    for i in 0..8 {
        v[i] = v[i] + state[i];
    }
    v
}

fn keccaks<S: Simd>(simd: S, scan: Scan) -> Vec<u32> {
    let (header, padding) = (&scan.stages[0].words, scan.stages[1].words[8]);
    simd.vectorize(
        #[inline(always)]
        || {
            let like = Lanes64::<S>(S::u64s::splat(simd, 0));
            let mut blank = [like; 25];
            blank[16] = like.constant(1 << 63);
            let mut first = blank;
            for (i, word) in first[..11].iter_mut().enumerate() {
                *word = like.constant(joined(&header[2 * i..]));
            }
            blank[4] = like.constant(padding.into());
            each_wide_group(
                simd,
                scan,
                #[inline(always)]
                |nonces| {
                    let mut a = first;
                    a[9] = a[9] ^ nonces;
                    a = keccak_permutation(a);
                    for _ in 1..scan.stages.len() {
                        let mut next = blank;
                        next[..4].copy_from_slice(&a[..4]);
                        a = keccak_permutation(next);
                    }
                    a[3]
                },
            )
        },
    )
}

/// The first round stands apart so that its zeros fold, and the last so that most of it is dropped.
#[inline(always)]
fn keccak_permutation<D: Bits64>(mut a: [D; 25]) -> [D; 25] {
    let [first, middle @ .., last] = &keccak::ROUND_CONSTANTS;
    a = keccak::round(a, *first);
    for &[one, other] in middle.as_chunks().0 {
        a = keccak::round(keccak::round(a, one), other);
    }
    keccak::round(a, *last)
}

fn blake2b<S: Simd>(simd: S, scan: Scan) -> Vec<u32> {
    let header = &scan.stages[0];
    let mut start: [u64; 16] = std::array::from_fn(|i| sha512::INITIAL[i % 8]);
    (start[0], start[12], start[14]) = (joined(&header.state), start[12] ^ 80, !start[14]);
    simd.vectorize(
        #[inline(always)]
        || {
            let like = Lanes64::<S>(S::u64s::splat(simd, 0));
            let (mut block, mut before) = ([like; 16], [like; 16]);
            for (i, word) in block[..10].iter_mut().enumerate() {
                *word = like.constant(joined(&header.words[2 * i..]));
            }
            for i in 0..16 {
                before[i] = like.constant(start[i]);
            }
            each_wide_group(
                simd,
                scan,
                #[inline(always)]
                |nonces| {
                    let (mut v, mut m) = (before, block);
                    m[9] = m[9] ^ nonces;
                    blake2b::all_rounds(&mut v, &m);
                    before[3] ^ v[3] ^ v[11]
                },
            )
        },
    )
}

/// Scans with a nonce in each 64-bit lane. `hash` is given the header's tenth word with only the
/// nonce in it, and returns the digest's fourth. The nonce and the rank are their high halves.
#[inline(always)]
fn each_wide_group<S: Simd>(
    simd: S,
    scan: Scan,
    hash: impl Fn(Lanes64<S>) -> Lanes64<S>,
) -> Vec<u32> {
    let lane_numbers = S::u64s::from_fn(simd, |lane| lane as u64);
    let (limit, mut found) = (u64::from(scan.rank_limit), Vec::new());
    for group in (0..scan.count).step_by(S::u64s::LEN) {
        let ranks =
            hash(Lanes64((lane_numbers + (scan.first_nonce + u64::from(group))) << 32)).0 >> 32;
        if ranks.simd_le(limit).any_true() {
            let candidates =
                ranks.as_slice().iter().enumerate().filter(|(_, rank)| **rank <= limit);
            found.extend(candidates.map(|(lane, _)| group + lane as u32));
        }
    }
    found
}
