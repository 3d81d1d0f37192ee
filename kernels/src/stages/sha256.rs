//! SHA-256, as in FIPS 180-4.

use super::{Definition, Shape, fixed_shape, one_name, padded};
use crate::host::{Incremental, rust_crypto};
use crate::word::{Word, gate, unroll};

pub(crate) const INITIAL: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

#[rustfmt::skip]
pub(crate) const ROUND_CONSTANTS: [u32; 64] = [
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Sha256;

impl Shape for Sha256 {
    fixed_shape!(block_bytes: 64, digest_bytes: 32, uses_64_bit_words: false);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(self, length, 0x80, &length.wrapping_mul(8).to_be_bytes())
    }

    fn init(&self) -> Vec<u32> {
        INITIAL.into()
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        Some(rust_crypto::<sha2::Sha256>())
    }
}

impl Definition for Sha256 {
    one_name!("sha256");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        let (mut v, mut w) = ([state[0]; 8], [block[0]; 16]);
        v.copy_from_slice(state);
        for t in 0..16 {
            w[t] = block[t].swap_bytes();
        }
        sixteen_rounds::<W, false>(&mut v, &mut w, 0);
        for sweep in 1..4 {
            sixteen_rounds::<W, true>(&mut v, &mut w, sweep);
        }
        for (word, variable) in state.iter_mut().zip(v) {
            *word = *word + variable;
        }
    }

    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        for (out, word) in digest.iter_mut().zip(state) {
            *out = word.swap_bytes();
        }
    }
}

/// Rounds `16 × sweep` and on, written out so that on a CPU every word keeps its register. `w` holds
/// the schedule's latest words. With `EXTEND`, as in every sweep but the first, it makes new ones.
#[inline(always)]
pub(crate) fn sixteen_rounds<W: Word, const EXTEND: bool>(
    v: &mut [W; 8],
    w: &mut [W; 16],
    sweep: usize,
) {
    let constants = &ROUND_CONSTANTS.as_chunks::<16>().0[sweep];
    unroll!(t in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
        if EXTEND {
            w[t] = w[t] + small_sigma(w[(t + 1) % 16], 7, 18, 3) + w[(t + 9) % 16]
                + small_sigma(w[(t + 14) % 16], 17, 19, 10);
        }
        *v = round(*v, w[t], constants[t]);
    });
}

#[inline(always)]
fn round<W: Word>([a, b, c, d, e, f, g, h]: [W; 8], word: W, constant: u32) -> [W; 8] {
    let choice = gate!(e, f, g => g ^ (e & (f ^ g)));
    let majority = gate!(a, b, c => b ^ ((a ^ b) & (b ^ c)));
    let t1 = h + a.constant(constant) + word + choice + big_sigma(e, 6, 11, 25);
    let t2 = majority + big_sigma(a, 2, 13, 22);
    [t1 + t2, a, b, c, d + t1, e, f, g]
}

#[inline(always)]
fn big_sigma<W: Word>(x: W, first: u32, second: u32, third: u32) -> W {
    x.rotate_right(first) ^ x.rotate_right(second) ^ x.rotate_right(third)
}

#[inline(always)]
fn small_sigma<W: Word>(x: W, first: u32, second: u32, shift: u32) -> W {
    x.rotate_right(first) ^ x.rotate_right(second) ^ x.shift_right(shift)
}
