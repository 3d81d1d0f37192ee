//! Grøstl-512 (Gauravaram, Knudsen and others), as tweaked for the final round.
//!
//! The state is 8 rows of 16 bytes. Word `4 × row + g` holds columns `4g` to `4g + 3` of a row, so
//! only the S-box is looked up, and MixBytes works on four columns at once.

use super::{Definition, Shape, fixed_shape, one_name, padded};
use crate::host::{Incremental, rust_crypto};
use crate::word::{LastRound, Word, transpose_bytes, unroll};

/// How far ShiftBytes moves each row to the left, in P and in Q.
const SHIFTS: [[usize; 8]; 2] = [[0, 1, 2, 3, 4, 5, 6, 11], [1, 3, 5, 11, 0, 2, 4, 6]];
/// The state, then the round's number in each byte of a word.
type Rounds<W> = [W; 33];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Groestl;

impl Shape for Groestl {
    fixed_shape!(block_bytes: 128, digest_bytes: 64, uses_64_bit_words: false);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(self, length, 0x80, &(length + 9).div_ceil(128).to_be_bytes())
    }

    /// The digest's size in bits ends the last column.
    fn init(&self) -> Vec<u32> {
        let mut state = vec![0; 32];
        state[4 * 6 + 3] = 2 << 24;
        state
    }

    fn registers(&self) -> u32 {
        128
    }

    fn host_cost(&self) -> usize {
        8
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        Some(rust_crypto::<::groestl::Groestl512>())
    }
}

impl Definition for Groestl {
    one_name!("groestl-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        let (mut p, mut q) = ([block[0]; 32], [block[0]; 32]);
        for (g, columns) in block.as_chunks::<8>().0.iter().enumerate() {
            for half in 0..2 {
                let rows = transpose_bytes([
                    columns[half],
                    columns[half + 2],
                    columns[half + 4],
                    columns[half + 6],
                ]);
                for i in 0..4 {
                    q[4 * (4 * half + i) + g] = rows[i];
                }
            }
        }
        for i in 0..32 {
            p[i] = state[i] ^ q[i];
        }
        permute::<W, true>(&mut q, LastRound::InLoop);
        permute::<W, false>(&mut p, LastRound::InLoop);
        for i in 0..32 {
            state[i] = state[i] ^ p[i] ^ q[i];
        }
    }

    /// The last eight columns of `P(state) ^ state`.
    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        let (mut p, mut columns) = (crate::word::first(state), [state[0]; 16]);
        permute::<W, false>(&mut p, LastRound::WrittenOut);
        for i in 0..32 {
            p[i] = p[i] ^ state[i];
        }
        for (g, half) in [(2, 0), (2, 1), (3, 0), (3, 1)] {
            let top = 16 * half + g;
            let four = transpose_bytes([p[top], p[top + 4], p[top + 8], p[top + 12]]);
            for i in 0..4 {
                columns[8 * (g - 2) + 2 * i + half] = four[i];
            }
        }
        digest.copy_from_slice(&columns[..digest.len()]);
    }
}

/// P, or Q. Q complements every byte before each round. That is done at the end of the round before
/// instead, where it is free.
#[inline(always)]
fn permute<W: Word, const IS_Q: bool>(state: &mut [W; 32], last: LastRound) {
    state[0].out_of_line(
        #[inline(always)]
        || {
            let mut rounds: Rounds<W> = [state[0].constant(0); 33];
            for i in 0..32 {
                rounds[i] = if IS_Q { !state[i] } else { state[i] };
            }
            W::repeat(
                &mut rounds,
                14,
                last,
                #[inline(always)]
                |rounds| round::<W, IS_Q>(rounds),
            );
            for i in 0..32 {
                state[i] = if IS_Q { !rounds[i] } else { rounds[i] };
            }
        },
    );
}

#[inline(always)]
fn round<W: Word, const IS_Q: bool>(state: &mut Rounds<W>) {
    let (mut old, number) = (*state, state[32]);
    unroll!(g in [0 1 2 3] {
        let word = &mut old[if IS_Q { 28 + g } else { g }];
        *word = *word ^ number ^ number.constant(0x3020_1000 + 0x4040_4040 * g as u32);
    });
    unroll!(g in [0 1 2 3] {
        let mut a = [number; 8];
        unroll!(row in [0 1 2 3 4 5 6 7] {
            let shift = SHIFTS[usize::from(IS_Q)][row];
            let (low, high) = (old[4 * row + (g + shift / 4) % 4], old[4 * row + (g + shift / 4 + 1) % 4]);
            let bits = 8 * (shift % 4) as u32;
            a[row] = if bits == 0 { low } else { low.funnel_right(high, bits) }.sub_bytes();
        });
        let mixed = mix_bytes(a);
        unroll!(row in [0 1 2 3 4 5 6 7] {
            state[4 * row + g] = if IS_Q { !mixed[row] } else { mixed[row] };
        });
    });
    state[32] = number + number.constant(0x0101_0101);
}

/// Multiplies by the circulant matrix (2, 2, 3, 4, 5, 3, 5, 7), with two doublings for each row.
#[inline(always)]
fn mix_bytes<W: Word>(a: [W; 8]) -> [W; 8] {
    let (mut t, mut y, mut mixed) = (a, a, a);
    unroll!(i in [0 1 2 3 4 5 6 7] { t[i] = a[i] ^ a[(i + 1) % 8]; });
    unroll!(i in [0 1 2 3 4 5 6 7] { y[i] = t[i] ^ t[(i + 2) % 8] ^ a[(i + 6) % 8]; });
    unroll!(i in [0 1 2 3 4 5 6 7] {
        let inner = (t[(i + 3) % 8] ^ t[(i + 6) % 8]).double_bytes_xor(y[(i + 7) % 8]);
        mixed[i] = inner.double_bytes_xor(y[(i + 4) % 8]);
    });
    mixed
}
