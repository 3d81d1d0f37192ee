//! Shabal-512 (Bresson, Canteaut and others).
//!
//! The state is A, B and C, then the latest block and its number, which the final rounds take again.

use std::ops::Range;
use std::sync::LazyLock;

use super::{Definition, Shape, TWEAK_WORDS, compressed, fixed_shape, one_name, padded};
use crate::host::{Incremental, rust_crypto};
use crate::word::{Word, first, gate, halves, unroll};

/// Where each part of the state starts, after A.
const B: usize = 12;
const C: usize = 28;
const BLOCK: usize = 44;
const NUMBER: usize = 60;

/// Blocks -1 and 0 count up from the digest's size.
static INITIAL: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let counting: Vec<u32> = (512..544).collect();
    let state = compressed(&Shabal, &[0; NUMBER + 2], &counting[..16], [u32::MAX; 3]);
    compressed(&Shabal, &state, &counting[16..], [0; 3])
});

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Shabal;

impl Shape for Shabal {
    fixed_shape!(block_bytes: 64, digest_bytes: 64, uses_64_bit_words: false);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(self, length, 0x80, &[])
    }

    fn init(&self) -> Vec<u32> {
        INITIAL.clone()
    }

    fn tweak(&self, bytes: Range<u64>, _: bool) -> [u32; TWEAK_WORDS] {
        let [low, high] = halves(bytes.start / 64 + 1);
        [low, high, 0]
    }

    fn registers(&self) -> u32 {
        80
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        Some(rust_crypto::<::shabal::Shabal512>())
    }
}

impl Definition for Shabal {
    one_name!("shabal-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]) {
        state[BLOCK..NUMBER].copy_from_slice(block);
        state[NUMBER..].copy_from_slice(&tweak[..2]);
        round(state);
    }

    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        for _ in 0..3 {
            round(state);
        }
        digest.copy_from_slice(&state[C..][..digest.len()]);
    }
}

/// Adds the block to B, permutes, subtracts the block from C, and swaps those two.
#[inline(always)]
fn round<W: Word>(state: &mut [W]) {
    state[0].out_of_line(
        #[inline(always)]
        || {
            let (mut a, mut b): ([W; 12], [W; 16]) = (first(state), first(&state[B..]));
            let (c, m): ([W; 16], [W; 16]) = (first(&state[C..]), first(&state[BLOCK..]));
            let zero = a[0].constant(0);
            (a[0], a[1]) = (a[0] ^ state[NUMBER], a[1] ^ state[NUMBER + 1]);
            for i in 0..16 {
                b[i] = (b[i] + m[i]).rotate_left(17);
            }
            for _ in 0..3 {
                unroll!(i in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
                    let v = a[(i + 11) % 12].rotate_left(15).mul_add(5, zero);
                    let u = (a[i % 12] ^ v ^ c[(24 - i) % 16]).mul_add(3, zero);
                    let (x, y, z) = (b[(i + 13) % 16], b[(i + 9) % 16], b[(i + 6) % 16]);
                    a[i % 12] = u ^ gate!(x, y, z => x ^ (y & !z)) ^ m[i];
                    b[i] = !(b[i].rotate_left(1) ^ a[i % 12]);
                });
                // The next sweep starts where this one ended.
                a = [a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[0], a[1], a[2], a[3]];
            }
            for i in 0..12 {
                state[i] = a[i] + c[(i + 3) % 16] + c[(i + 15) % 16] + c[(i + 27) % 16];
            }
            for i in 0..16 {
                (state[B + i], state[C + i]) = (m[i].mul_add(u32::MAX, c[i]), b[i]);
            }
        },
    );
}
