//! CubeHash16/32-512 (Bernstein), with 160 rounds before the first block and after the last.

use std::num::Wrapping;
use std::sync::LazyLock;

use super::{Definition, Shape, fixed_shape, one_name, padded};
use crate::word::{LastRound, Word, first, unroll};

/// It starts from the bytes of a digest and of a block, and a block's rounds.
static INITIAL: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut state = [Wrapping(0); 32];
    state[..3].copy_from_slice(&[64, 32, 16].map(Wrapping));
    rounds(&mut state, 160);
    state.map(|word| word.0).into()
});

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct CubeHash;

impl Shape for CubeHash {
    fixed_shape!(block_bytes: 32, digest_bytes: 64, uses_64_bit_words: false);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(self, length, 0x80, &[])
    }

    fn init(&self) -> Vec<u32> {
        INITIAL.clone()
    }

    fn host_cost(&self) -> usize {
        4
    }
}

impl Definition for CubeHash {
    one_name!("cubehash-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        for i in 0..8 {
            state[i] = state[i] ^ block[i];
        }
        rounds(state, 16);
    }

    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        state[31] = state[31] ^ state[31].constant(1);
        rounds(state, 160);
        digest.copy_from_slice(&state[..digest.len()]);
    }
}

/// Two at a time, after which every word is back in its place.
#[inline(always)]
fn rounds<W: Word>(state: &mut [W], count: u32) {
    state[0].out_of_line(#[inline(always)] || {
let mut x: [W; 32] = first(state);
W::repeat(&mut x, count / 2, LastRound::InLoop, #[inline(always)] |x| {
unroll!(_round in [0 1] { *x = half_round(half_round(*x, 7, 8, 2), 11, 4, 1); });
});
state.copy_from_slice(&x);
});
}

/// Add, rotate, swap, xor and swap. Each swap flips one bit of a word's number.
#[inline(always)]
fn half_round<W: Word>(x: [W; 32], bits: u32, low_swap: usize, high_swap: usize) -> [W; 32] {
    let mut next = x;
    unroll!(i in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
        let sum = x[i] + x[16 + i];
        (next[i], next[16 + (i ^ high_swap)]) = (x[i ^ low_swap].rotate_left(bits) ^ sum, sum);
    });
    next
}
