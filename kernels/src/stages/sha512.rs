//! SHA-512 and SHA-512/256, as in FIPS 180-4.

use fastrand::Rng;

use super::{Definition, Shape, padded};
use crate::host::{Incremental, rust_crypto};
use crate::word::{Word, Word64, gate, halves, unroll};

#[rustfmt::skip]
pub(crate) const INITIAL: [u64; 8] = [
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
];

#[rustfmt::skip]
pub(crate) const INITIAL_256: [u64; 8] = [
    0x22312194fc2bf72c, 0x9f555fa3c84c64c2, 0x2393b86b6f53b151, 0x963877195940eabd,
    0x96283ee2a88effe3, 0xbe5e1e2553863992, 0x2b0199fc2c85b8aa, 0x0eb72ddc81c52ca2,
];

#[rustfmt::skip]
const ROUND_CONSTANTS: [u64; 80] = [
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817,
];

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Sha512 {
    Whole,
    /// SHA-512/256: other initial values, and half of the digest.
    Half,
}

impl Shape for Sha512 {
    fn name(&self) -> String {
        if *self == Self::Whole { "sha512" } else { "sha512-256" }.into()
    }

    fn block_bytes(&self) -> usize {
        128
    }

    fn digest_bytes(&self) -> usize {
        if *self == Self::Whole { 64 } else { 32 }
    }

    fn uses_64_bit_words(&self) -> bool {
        true
    }

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(self, length, 0x80, &(8 * u128::from(length)).to_be_bytes())
    }

    fn init(&self) -> Vec<u32> {
        if *self == Self::Whole { INITIAL } else { INITIAL_256 }.map(halves).concat()
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        Some(match self {
            Self::Whole => rust_crypto::<sha2::Sha512>(),
            Self::Half => rust_crypto::<sha2::Sha512_256>(),
        })
    }
}

impl Definition for Sha512 {
    const NAMES: &str = "sha512, sha512-256";

    fn parse(name: &str) -> Option<Result<Self, String>> {
        [Self::Whole, Self::Half].into_iter().find(|size| size.name() == name).map(Ok)
    }

    fn random_name(random: &mut Rng) -> String {
        if random.bool() { Self::Whole } else { Self::Half }.name()
    }

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        let (state, block) = (&mut state[..16], &block[..32]);
        let mut h = [state[0].join(state[0]); 8];
        let mut w = [h[0]; 16];
        for i in 0..8 {
            h[i] = state[2 * i].join(state[2 * i + 1]);
        }
        for t in 0..16 {
            w[t] = block[2 * t + 1].swap_bytes().join(block[2 * t].swap_bytes());
        }
        let mut v = h;
        sixteen_rounds::<_, false>(&mut v, &mut w, 0);
        for sweep in 1..5 {
            sixteen_rounds::<_, true>(&mut v, &mut w, sweep);
        }
        for i in 0..8 {
            [state[2 * i], state[2 * i + 1]] = W::split(h[i] + v[i]);
        }
    }

    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        write_big_endian(state, digest);
    }
}

/// The bytes of 64-bit words, so each high half comes first.
#[inline(always)]
pub(super) fn write_big_endian<W: Word>(state: &[W], digest: &mut [W]) {
    for (i, out) in digest.iter_mut().enumerate() {
        *out = state[i ^ 1].swap_bytes();
    }
}

/// As [`super::sha256::sixteen_rounds`], with wider words and other rotations.
#[inline(always)]
pub(crate) fn sixteen_rounds<D: Word64, const EXTEND: bool>(
    v: &mut [D; 8],
    w: &mut [D; 16],
    sweep: usize,
) {
    let constants = &ROUND_CONSTANTS.as_chunks::<16>().0[sweep];
    unroll!(t in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
        if EXTEND {
            let (early, late) = (w[(t + 1) % 16], w[(t + 14) % 16]);
            let sigma0 = early.rotate_right(1) ^ early.rotate_right(8) ^ early.shift_right(7);
            let sigma1 = late.rotate_right(19) ^ late.rotate_right(61) ^ late.shift_right(6);
            w[t] = w[t] + sigma0 + w[(t + 9) % 16] + sigma1;
        }
        *v = round(*v, w[t], constants[t]);
    });
}

#[inline(always)]
fn round<D: Word64>([a, b, c, d, e, f, g, h]: [D; 8], word: D, constant: u64) -> [D; 8] {
    let sum1 = e.rotate_right(14) ^ e.rotate_right(18) ^ e.rotate_right(41);
    let t1 = h + a.constant(constant) + word + gate!(e, f, g => g ^ (e & (f ^ g))) + sum1;
    let sum0 = a.rotate_right(28) ^ a.rotate_right(34) ^ a.rotate_right(39);
    let t2 = gate!(a, b, c => b ^ ((a ^ b) & (b ^ c))) + sum0;
    [t1 + t2, a, b, c, d + t1, e, f, g]
}
