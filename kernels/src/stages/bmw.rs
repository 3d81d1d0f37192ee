//! Blue Midnight Wish 512 (Gligoroski, Klima and others), as tweaked for the second round.

use super::{Definition, Shape, fixed_shape, one_name, padded};
use crate::word::{Word, Word64, halves, load_wide, store_wide, unroll};

/// For s0 to s3: a right shift, a left shift and two left rotations.
const SPREADS: [[u32; 4]; 4] = [[1, 3, 4, 37], [1, 2, 13, 43], [2, 1, 19, 53], [2, 2, 28, 59]];
/// r1 to r7.
const ROTATIONS: [u32; 7] = [5, 11, 27, 32, 37, 43, 53];

/// The shifts of f2, to the left if positive: of XH and of Q16 to Q23 in the first eight words, and
/// of XL in the others.
const XH_SHIFTS: [i32; 8] = [5, -7, -5, -1, -3, 6, -4, -11];
const Q_SHIFTS: [i32; 8] = [-5, 8, 5, 5, 0, -6, 6, 2];
const XL_SHIFTS: [i32; 8] = [8, -6, 6, 4, -3, -4, -7, -2];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Bmw;

impl Shape for Bmw {
    fixed_shape!(block_bytes: 128, digest_bytes: 64, uses_64_bit_words: true);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(self, length, 0x80, &length.wrapping_mul(8).to_le_bytes())
    }

    fn init(&self) -> Vec<u32> {
        (0..16).flat_map(|i| halves(0x8081_8283_8485_8687 + i * 0x0808_0808_0808_0808)).collect()
    }

    fn registers(&self) -> u32 {
        128
    }
}

impl Definition for Bmw {
    one_name!("bmw-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        compress(state, block);
    }

    /// The state is compressed once more, as a block.
    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        let mut last = [state[0].constant(0xaaaa_aaaa); 32];
        for i in 0..16 {
            last[2 * i] = state[0].constant(0xaaaa_aaa0 + i as u32);
        }
        compress(&mut last, state);
        digest.copy_from_slice(&last[16..][..digest.len()]);
    }
}

#[inline(always)]
fn compress<W: Word>(state: &mut [W], block: &[W]) {
    state[0].out_of_line(
        #[inline(always)]
        || {
            let (h, m) = (load_wide(state), load_wide(block));
            store_wide(state, fold(&m, &expand(&h, &m)));
        },
    );
}

/// f0 and f1, which make Q0 to Q15 and Q16 to Q31.
#[inline(always)]
fn expand<D: Word64>(h: &[D; 16], m: &[D; 16]) -> [D; 32] {
    let (mut x, mut rotated, mut q) = (*m, *m, [m[0]; 32]);
    unroll!(i in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
        (x[i], rotated[i]) = (m[i] ^ h[i], m[i].rotate_left(i as u32 + 1));
    });
    let w = [
        x[5] - x[7] + x[10] + x[13] + x[14],
        x[6] - x[8] + x[11] + x[14] - x[15],
        x[0] + x[7] + x[9] - x[12] + x[15],
        x[0] - x[1] + x[8] - x[10] + x[13],
        x[1] + x[2] + x[9] - x[11] - x[14],
        x[3] - x[2] + x[10] - x[12] + x[15],
        x[4] - x[0] - x[3] - x[11] + x[13],
        x[1] - x[4] - x[5] - x[12] - x[14],
        x[2] - x[5] - x[6] + x[13] - x[15],
        x[0] - x[3] + x[6] - x[7] + x[14],
        x[8] - x[1] - x[4] - x[7] + x[15],
        x[8] - x[0] - x[2] - x[5] + x[9],
        x[1] + x[3] - x[6] - x[9] + x[10],
        x[2] + x[4] + x[7] + x[10] + x[11],
        x[3] - x[5] + x[8] - x[11] - x[12],
        x[12] - x[4] - x[6] - x[9] + x[13],
    ];
    unroll!(i in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
        q[i] = spread(w[i], i % 5) + h[(i + 1) % 16];
    });
    // The words that expand2 adds as they are. Every other step shares six of the seven.
    let mut plain = [
        q[2] + q[4] + q[6] + q[8] + q[10] + q[12] + q[0],
        q[3] + q[5] + q[7] + q[9] + q[11] + q[13] + q[1],
    ];
    unroll!(j in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
        let constant = m[0].constant((j as u64 + 16) * 0x0555_5555_5555_5555);
        let element = rotated[j] + rotated[(j + 3) % 16] + constant - rotated[(j + 10) % 16];
        let mut sum = element ^ h[(j + 7) % 16];
        if j < 2 {
            unroll!(k in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
                sum = sum + spread(q[j + k], (k + 1) % 4);
            });
        } else {
            plain[j % 2] = plain[j % 2] + q[j + 12] - q[j.saturating_sub(2)];
            unroll!(k in [0 1 2 3 4 5 6] { sum = sum + q[j + 2 * k + 1].rotate_left(ROTATIONS[k]); });
            sum = sum + plain[j % 2] + spread(q[j + 14], 4) + spread(q[j + 15], 5);
        }
        q[j + 16] = sum;
    });
    q
}

/// s0 to s5.
#[inline(always)]
fn spread<D: Word64>(x: D, number: usize) -> D {
    match SPREADS.get(number) {
        Some(&[right, left, first, second]) => {
            x.shift_right(right) ^ x.shift_left(left) ^ x.rotate_left(first) ^ x.rotate_left(second)
        }
        None => x.shift_right(number as u32 - 3) ^ x,
    }
}

/// f2, which makes the next state.
#[inline(always)]
fn fold<D: Word64>(m: &[D; 16], q: &[D; 32]) -> [D; 16] {
    let xl = q[16] ^ q[17] ^ q[18] ^ q[19] ^ q[20] ^ q[21] ^ q[22] ^ q[23];
    let xh = xl ^ q[24] ^ q[25] ^ q[26] ^ q[27] ^ q[28] ^ q[29] ^ q[30] ^ q[31];
    let mut h = *m;
    unroll!(i in [0 1 2 3 4 5 6 7] {
        h[i] = (shift(xh, XH_SHIFTS[i]) ^ shift(q[16 + i], Q_SHIFTS[i]) ^ m[i]) + (xl ^ q[24 + i] ^ q[i]);
    });
    unroll!(i in [0 1 2 3 4 5 6 7] {
        h[8 + i] = h[(i + 4) % 8].rotate_left(9 + i as u32)
            + (xh ^ q[24 + i] ^ m[8 + i])
            + (shift(xl, XL_SHIFTS[i]) ^ q[16 + (i + 7) % 8] ^ q[8 + i]);
    });
    h
}

#[inline(always)]
fn shift<D: Word64>(x: D, bits: i32) -> D {
    if bits < 0 { x.shift_right(bits.unsigned_abs()) } else { x.shift_left(bits.unsigned_abs()) }
}
