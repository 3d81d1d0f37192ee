//! Skein-512-512 (Ferguson, Lucks, Schneier and others), version 1.3.

use std::ops::Range;

use super::{Definition, Shape, TWEAK_WORDS, fixed_shape, one_name};
use crate::host::{Incremental, rust_crypto};
use crate::word::{Word, Word64, halves, load_wide, store_wide, unroll};

/// The state after the configuration block.
#[rustfmt::skip]
const INITIAL: [u64; 8] = [
    0x4903adff749c51ce, 0x0d95de399746df03, 0x8fd1934127c79bce, 0x9a255629ff352cb1,
    0x5db62599df6ca7b0, 0xeabe394ca9d5c3f4, 0x991112c71a75b523, 0xae18a40b660fcc33,
];

#[rustfmt::skip]
const ROTATIONS: [[u32; 4]; 8] = [
    [46, 36, 19, 37], [33, 27, 14, 42], [17, 49, 36, 39], [44,  9, 54, 56],
    [39, 30, 34, 24], [13, 50, 10, 17], [25, 29, 39, 43], [ 8, 35, 56, 22],
];
const KEY_PARITY: u64 = 0x1bd1_1bda_a9fc_1a22;

/// The top word of a tweak has a block's type and these two flags.
const MESSAGE: u32 = 48 << 24;
const OUTPUT: u32 = 63 << 24;
const FIRST: u32 = 1 << 30;
const LAST: u32 = 1 << 31;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Skein;

impl Shape for Skein {
    fixed_shape!(block_bytes: 64, digest_bytes: 64, uses_64_bit_words: true);

    fn padding(&self, length: u64) -> Vec<u8> {
        vec![0; (length.max(1).next_multiple_of(64) - length) as usize]
    }

    fn init(&self) -> Vec<u32> {
        INITIAL.map(halves).concat()
    }

    fn tweak(&self, bytes: Range<u64>, is_last: bool) -> [u32; TWEAK_WORDS] {
        let [low, high] = halves(bytes.end);
        [low, high, MESSAGE | (FIRST * u32::from(bytes.start == 0)) | (LAST * u32::from(is_last))]
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        Some(rust_crypto::<::skein::Skein512_512>())
    }
}

impl Definition for Skein {
    one_name!("skein-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]) {
        absorb(state, block, tweak);
    }

    /// The output block is a counter of 8 bytes, at zero.
    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        let zero = state[0].constant(0);
        absorb(state, &[zero; 16], &[zero.constant(8), zero, zero.constant(OUTPUT | FIRST | LAST)]);
        digest.copy_from_slice(&state[..digest.len()]);
    }
}

/// One block of UBI: it is enciphered with the state as the key, and xored with the result.
#[inline(always)]
fn absorb<W: Word>(state: &mut [W], block: &[W], tweak: &[W]) {
    state[0].out_of_line(
        #[inline(always)]
        || {
            let tweak = [tweak[0].join(tweak[1]), tweak[0].constant(0).join(tweak[2])];
            let plain: [W::Wide; 8] = load_wide(block);
            let mut x = threefish(load_wide(state), tweak, plain);
            for i in 0..8 {
                x[i] = x[i] ^ plain[i];
            }
            store_wide(state, x);
        },
    );
}

#[inline(always)]
fn threefish<D: Word64>(key: [D; 8], [t0, t1]: [D; 2], mut x: [D; 8]) -> [D; 8] {
    // Both schedules are cyclic. They are written out, so that a subkey is a run of words.
    let (mut keys, mut tweaks) = ([t0.constant(KEY_PARITY); 26], [t0; 20]);
    for i in 0..8 {
        (keys[i], keys[8]) = (key[i], keys[8] ^ key[i]);
    }
    for i in 9..26 {
        keys[i] = keys[i - 9];
    }
    for i in 0..20 {
        tweaks[i] = [t0, t1, t0 ^ t1][i % 3];
    }
    add_subkey(&mut x, &keys, &tweaks, 0);
    for pair in 0..9 {
        unroll!(round in [0 1 2 3 4 5 6 7] {
            unroll!(j in [0 1 2 3] {
                x[2 * j] = x[2 * j] + x[2 * j + 1];
                x[2 * j + 1] = x[2 * j + 1].rotate_left(ROTATIONS[round][j]) ^ x[2 * j];
            });
            x = [x[2], x[1], x[4], x[7], x[6], x[5], x[0], x[3]];
            if round % 4 == 3 {
                add_subkey(&mut x, &keys, &tweaks, 2 * pair + round / 4 + 1);
            }
        });
    }
    x
}

#[inline(always)]
fn add_subkey<D: Word64>(x: &mut [D; 8], keys: &[D; 26], tweaks: &[D; 20], number: usize) {
    unroll!(i in [0 1 2 3 4 5 6 7] { x[i] = x[i] + keys[number + i]; });
    x[5] = x[5] + tweaks[number];
    x[6] = x[6] + tweaks[number + 1];
    x[7] = x[7] + x[7].constant(number as u64);
}
