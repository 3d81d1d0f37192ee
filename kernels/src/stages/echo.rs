//! ECHO-512 (Benadjila, Billet, Gilbert and others).
//!
//! The state is 4 × 4 blocks of AES, by columns: the chaining value, then the message.

use std::ops::Range;

use super::{Definition, Shape, TWEAK_WORDS, bit_counter, fixed_shape, one_name, padded};
use crate::aes::{Block, xor};
use crate::word::{LastRound, Word, first, unroll};

/// The sixteen blocks, then the counter's low and high word.
type Rounds<W> = [W; 66];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Echo;

impl Shape for Echo {
    fixed_shape!(block_bytes: 128, digest_bytes: 64, uses_64_bit_words: false);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(
            self,
            length,
            0x80,
            &[&512u16.to_le_bytes()[..], &(8 * u128::from(length)).to_le_bytes()].concat(),
        )
    }

    fn init(&self) -> Vec<u32> {
        [512, 0, 0, 0].repeat(8)
    }

    fn tweak(&self, bytes: Range<u64>, _: bool) -> [u32; TWEAK_WORDS] {
        bit_counter(bytes)
    }

    /// So that the counter fits one word.
    fn longest_device_input(&self) -> usize {
        1 << 28
    }

    fn registers(&self) -> u32 {
        128
    }

    fn host_cost(&self) -> usize {
        5
    }
}

impl Definition for Echo {
    one_name!("echo-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]) {
        let mut rounds: Rounds<W> = [tweak[0]; 66];
        rounds[65] = tweak[1];
        for i in 0..8 {
            rounds[4 * i..][..4].copy_from_slice(&W::group(first(&state[4 * i..])));
            rounds[32 + 4 * i..][..4].copy_from_slice(&W::group(first(&block[4 * i..])));
        }
        W::repeat(
            &mut rounds,
            10,
            LastRound::WrittenOut,
            #[inline(always)]
            |rounds| round(rounds),
        );
        for i in (0..32).step_by(4) {
            let halves = W::ungroup(xor(first(&rounds[i..]), first(&rounds[32 + i..])));
            let sum = xor(xor(first(&state[i..]), first(&block[i..])), halves);
            state[i..][..4].copy_from_slice(&sum);
        }
    }
}

#[inline(always)]
fn round<W: Word>(state: &mut Rounds<W>) {
    let zero = state[0].constant(0);
    let high = if W::IS_SCALAR { state[65] } else { zero };
    let (mut key, one) =
        (W::group([state[64], high, zero, zero]), W::group([zero.constant(1), zero, zero, zero]));
    // BIG.SubWords, whose key counts the blocks.
    let mut blocks = [[zero; 4]; 16];
    for (i, block) in blocks.iter_mut().enumerate() {
        *block = W::aes_round(W::aes_round(first(&state[4 * i..]), key), [zero; 4]);
        key = add(key, one);
    }
    [state[64], state[65], _, _] =
        add([state[64], high, zero, zero], [zero.constant(16), zero, zero, zero]);
    // BIG.ShiftRows and BIG.MixColumns
    for column in 0..4 {
        for k in 0..4 {
            let mut a = [zero; 4];
            unroll!(row in [0 1 2 3] { a[row] = blocks[4 * ((column + row) % 4) + row][k]; });
            let mixed = mix_column(a);
            unroll!(row in [0 1 2 3] { state[16 * column + 4 * row + k] = mixed[row]; });
        }
    }
}

/// Adds to a counter. Only on the host can it carry.
#[inline(always)]
fn add<W: Word>(mut counter: Block<W>, step: Block<W>) -> Block<W> {
    if W::IS_SCALAR {
        [counter[0], counter[1]] = W::split(counter[0].join(counter[1]) + step[0].join(step[1]));
    } else {
        unroll!(i in [0 1 2 3] { counter[i] = counter[i] + step[i]; });
    }
    counter
}

/// AES's MixColumns on four columns at once. It keeps a column's xor, which gives the last row.
#[inline(always)]
fn mix_column<W: Word>([a, b, c, d]: [W; 4]) -> [W; 4] {
    let (ab, cd) = (a ^ b, c ^ d);
    let rows = [
        ab.double_bytes_xor(b ^ cd),
        (b ^ c).double_bytes_xor(a ^ cd),
        cd.double_bytes_xor(ab ^ d),
    ];
    [rows[0], rows[1], rows[2], rows[0] ^ rows[1] ^ rows[2] ^ ab ^ cd]
}
