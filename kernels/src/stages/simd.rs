//! SIMD-512 (Leurent, Bouillaguet and Fouque), version 1.1.
//!
//! A block is expanded by a Fourier transform of 256 points modulo 257, whose root is 41. That is
//! done as 16 × 16: the first half is dot products of bytes, and in the second, whose root is
//! 41^16 = 2, every factor is a power of two.

use std::ops::Range;
use std::sync::LazyLock;

use super::{Definition, Shape, TWEAK_WORDS, compressed, fixed_shape, one_name};
use crate::word::{Word, first, gate, transpose_bytes, unroll, words_of};

/// Which sixteen points each of the 32 steps takes.
#[rustfmt::skip]
const ORDER: [usize; 32] = [
     4,  6,  0,  2,  7,  5,  3,  1, 15, 11, 12,  8,  9, 13, 10, 14,
    17, 18, 23, 20, 22, 21, 16, 19, 30, 24, 25, 31, 27, 29, 28, 26,
];
/// For each round of eight steps. The four steps of the feed-forward use the last again.
const ROTATIONS: [[u32; 4]; 4] =
    [[3, 23, 17, 27], [28, 19, 22, 7], [29, 9, 15, 5], [4, 13, 10, 25]];
/// In step `t`, word `j` takes from word `j ^ PARTNERS[t % 7]`.
const PARTNERS: [usize; 7] = [1, 6, 2, 3, 5, 7, 4];

/// The powers of 41, from -128 to 128.
const POWERS: [i32; 256] = {
    let (mut powers, mut i) = ([1i32; 256], 1);
    while i < 256 {
        powers[i] = (powers[i - 1] * 41 + 128).rem_euclid(257) - 128;
        i += 1;
    }
    powers
};

/// For each `k` and `j` below 16, the weights of bytes `j`, `j + 16` … `j + 112` in the first half of
/// the transform, as two sums. A weight of 128 is 127 in the first and 1 in the second.
type Weights = [[[[[i8; 4]; 2]; 2]; 16]; 16];
static WEIGHTS: Weights = {
    let (mut weights, mut index): (Weights, usize) = ([[[[[0; 4]; 2]; 2]; 16]; 16], 0);
    while index < 16 * 128 {
        let (k, byte) = (index / 128, index % 128);
        let (power, sums) = (POWERS[k * byte % 256], &mut weights[k][byte % 16][byte / 64]);
        let excess = (power == 128) as i32;
        (sums[0][byte / 16 % 4], sums[1][byte / 16 % 4]) = ((power - excess) as i8, excess as i8);
        index += 1;
    }
    weights
};

static INITIAL: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let block: Vec<u32> = words_of(b"SIMD-512 v1.1").chain([0; 28]).collect();
    compressed(&Simd, &[0; 32], &block, [0; 3])
});

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Simd;

impl Shape for Simd {
    fixed_shape!(block_bytes: 128, digest_bytes: 64, uses_64_bit_words: false);

    /// Zeros, then a block with the length.
    fn padding(&self, length: u64) -> Vec<u8> {
        let zeros = vec![0; (length.next_multiple_of(128) - length) as usize];
        [&zeros[..], &length.wrapping_mul(8).to_le_bytes(), &[0; 120]].concat()
    }

    fn init(&self) -> Vec<u32> {
        INITIAL.clone()
    }

    fn tweak(&self, _: Range<u64>, is_last: bool) -> [u32; TWEAK_WORDS] {
        [is_last.into(), 0, 0]
    }

    fn registers(&self) -> u32 {
        168
    }

    fn host_cost(&self) -> usize {
        10
    }
}

impl Definition for Simd {
    one_name!("simd-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]) {
        let points = transform(first(block), tweak[0]);
        let mut rows = [[block[0]; 8]; 4];
        for i in 0..32 {
            rows[i / 8][i % 8] = state[i] ^ block[i];
        }
        for round in 0..9 {
            let (rotations, is_majority) = (ROTATIONS[(round / 2).min(3)], round % 2 == 1);
            for i in 0..4 {
                let t = 4 * round + i;
                let words = if t < 32 { expanded(&points, t) } else { first(&state[8 * i..]) };
                let bits = [rotations[i], rotations[(i + 1) % 4]];
                rows = step(rows, words, bits, is_majority, PARTNERS[t % 7]);
            }
        }
        state.copy_from_slice(rows.as_flattened());
    }
}

/// Point `i` in the low half of word `i`, and point `i + 128` in the high half, each plus 128 so that
/// it is from 0 to 256. The block is a polynomial, to which X^255 is added, and in the last one X^253.
#[inline(always)]
fn transform<W: Word>(block: [W; 32], is_last: W) -> [W; 128] {
    let (mut columns, mut points) = ([[is_last; 16]; 2], [is_last; 128]);
    for i in 0..8 {
        let words = &block[16 * (i / 4) + i % 4..];
        let four = transpose_bytes([words[0], words[4], words[8], words[12]]);
        columns[i / 4][4 * (i % 4)..][..4].copy_from_slice(&four);
    }
    for (k, weights) in WEIGHTS.iter().enumerate() {
        let (zero, power) =
            (is_last.constant(0), |exponent: usize| POWERS[exponent * k % 256].cast_unsigned());
        let mut z = [zero; 16];
        // Multiples of 257 keep every sum positive: the even terms' and the odd terms'.
        (z[0], z[1]) = (zero.constant(128 + (257 << 23)), zero.constant(257 << 22));
        (z[13], z[15]) = (is_last.mul_add(power(253), zero), zero.constant(power(255)));
        for j in 0..16 {
            for half in 0..2 {
                let [main, excess] = weights[j][half];
                z[j] = columns[half][j].dot_bytes(main, z[j]);
                if excess != [0; 4] {
                    z[j] = columns[half][j].dot_bytes(excess, z[j]);
                }
            }
        }
        let y = transform_16(z);
        for i in 0..8 {
            points[k + 16 * i] = residue(y[i + 8]).mul_add(1 << 16, residue(y[i]));
        }
    }
    points
}

/// The transform of 16 points whose root is 2. Its inputs, but for their bias, are within ±2^18.
#[inline(always)]
fn transform_16<W: Word>(z: [W; 16]) -> [W; 16] {
    let mut y = z;
    unroll!(i in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] { y[i] = z[usize::from((i as u8).reverse_bits() >> 4)]; });
    unroll!(half in [1 2 4 8] {
        unroll!(pair in [0 1 2 3 4 5 6 7] {
            let k = pair & (half - 1);
            let at = 2 * (pair - k) + k;
            let (even, factor) = (y[at], 1u32 << (8 * k / half));
            let odd = if half == 8 && k > 0 { shrink(y[at + half]) } else { y[at + half] };
            (y[at], y[at + half]) = (odd.mul_add(factor, even), odd.mul_add(factor.wrapping_neg(), even));
        });
    });
    y
}

/// The same modulo 257, and at most 1,024.
#[inline(always)]
fn shrink<W: Word>(number: W) -> W {
    number.dot_bytes([1, -1, 1, -1], number.constant(2 * 257))
}

/// From 0 to 256.
#[inline(always)]
fn residue<W: Word>(number: W) -> W {
    let small = shrink(number);
    let quotient = small.mul_add((1u32 << 24).div_ceil(257), small.constant(0)).shift_right(24);
    quotient.mul_add(257u32.wrapping_neg(), small)
}

/// The words of step `t`. Each half of one is a point times 185 or 233.
#[inline(always)]
fn expanded<W: Word>(points: &[W; 128], t: usize) -> [W; 8] {
    let (mut words, factor): (_, u32) = ([points[0]; 8], if t < 16 { 185 } else { 233 });
    // This takes away the 128. The low half is kept positive meanwhile, so that it borrows nothing.
    let bias = points[0].constant(0x8000u32.wrapping_sub(128 * factor * 0x0001_0001));
    for (j, word) in words.iter_mut().enumerate() {
        let i = 16 * ORDER[t] + 2 * j;
        let pair = match i {
            0..128 => points[i].pick_bytes(points[i + 1], 0x5410),
            128..256 => points[i - 128].pick_bytes(points[i - 127], 0x7632),
            256..384 => points[i - 256],
            _ => points[i - 383],
        };
        *word = pair.mul_add(factor, bias) ^ pair.constant(0x8000);
    }
    words
}

#[inline(always)]
fn step<W: Word>(
    [a, b, c, d]: [[W; 8]; 4],
    words: [W; 8],
    bits: [u32; 2],
    is_majority: bool,
    partner: usize,
) -> [[W; 8]; 4] {
    let (mut next, mut rotated) = (a, a);
    for j in 0..8 {
        rotated[j] = a[j].rotate_left(bits[0]);
    }
    for j in 0..8 {
        let (a, b, c) = (a[j], b[j], c[j]);
        let mixed = if is_majority {
            gate!(a, b, c => b ^ ((a ^ b) & (b ^ c)))
        } else {
            gate!(a, b, c => c ^ (a & (b ^ c)))
        };
        next[j] = (d[j] + words[j] + mixed).rotate_left(bits[1]) + rotated[(j ^ partner) % 8];
    }
    [next, rotated, b, c]
}
