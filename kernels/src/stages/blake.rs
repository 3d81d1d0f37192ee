//! BLAKE-512 (Aumasson, Henzen, Meier and Phan), with the final round's 16 rounds.

use std::ops::Range;

use super::blake2b::SIGMA;
use super::constants::PI;
use super::{Definition, Shape, TWEAK_WORDS, bit_counter, fixed_shape, one_name, padded, sha512};
use crate::word::{Bits64, Word, Word64, halves, load_wide, store_wide, unroll};

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Blake;

impl Shape for Blake {
    fixed_shape!(block_bytes: 128, digest_bytes: 64, uses_64_bit_words: true);

    fn padding(&self, length: u64) -> Vec<u8> {
        let mut padding = padded(self, length, 0x80, &(8 * u128::from(length)).to_be_bytes());
        let before_length = padding.len() - 17;
        padding[before_length] |= 1;
        padding
    }

    fn init(&self) -> Vec<u32> {
        sha512::INITIAL.map(halves).concat()
    }

    fn tweak(&self, bytes: Range<u64>, _: bool) -> [u32; TWEAK_WORDS] {
        bit_counter(bytes)
    }

    fn registers(&self) -> u32 {
        128
    }
}

impl Definition for Blake {
    one_name!("blake-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]) {
        let mut h: [W::Wide; 8] = load_wide(state);
        let (mut m, mut v) = ([h[0]; 16], [h[0]; 16]);
        for i in 0..16 {
            m[i] = block[2 * i + 1].swap_bytes().join(block[2 * i].swap_bytes());
        }
        for i in 0..8 {
            (v[i], v[i + 8]) = (h[i], h[i].constant(pi(i)));
        }
        let counter = tweak[0].join(tweak[1]);
        (v[12], v[13]) = (v[12] ^ counter, v[13] ^ counter);
        for round in 0..16 {
            // The four columns, then the four diagonals.
            unroll!(i in [0 1 2 3 4 5 6 7] {
                let (first, second) = (SIGMA[round % 10][2 * i] % 16, SIGMA[round % 10][2 * i + 1] % 16);
                let (x, y) = (m[first] ^ m[0].constant(pi(second)), m[second] ^ m[0].constant(pi(first)));
                let slant = i / 4;
                let places = [i % 4, 4 + (i + slant) % 4, 8 + (i + 2 * slant) % 4, 12 + (i + 3 * slant) % 4];
                mix(&mut v, places, x, y);
            });
        }
        for i in 0..8 {
            h[i] = h[i] ^ v[i] ^ v[i + 8];
        }
        store_wide(state, h);
    }

    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        sha512::write_big_endian(state, digest);
    }
}

#[inline(always)]
fn pi(index: usize) -> u64 {
    u64::from(PI[2 * index]) << 32 | u64::from(PI[2 * index + 1])
}

/// The specification's G.
#[inline(always)]
fn mix<D: Word64>(v: &mut [D; 16], [a, b, c, d]: [usize; 4], x: D, y: D) {
    v[a] = v[a] + x + v[b];
    v[d] = (v[d] ^ v[a]).rotate_right(32);
    v[c] = v[c] + v[d];
    v[b] = (v[b] ^ v[c]).rotate_right(25);
    v[a] = v[a] + y + v[b];
    v[d] = (v[d] ^ v[a]).rotate_right(16);
    v[c] = v[c] + v[d];
    v[b] = (v[b] ^ v[c]).rotate_right(11);
}
