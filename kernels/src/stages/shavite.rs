//! SHAvite-3-512 (Biham and Dunkelman), as tweaked for the second round.
//!
//! Its words go into AES little-endian, as in sphlib and on every network. The authors' own vectors
//! for that round differ.

use std::ops::Range;

use super::{Definition, Shape, TWEAK_WORDS, bit_counter, fixed_shape, one_name, padded};
use crate::aes::{Block, xor};
use crate::word::{Word, first, unroll};

#[rustfmt::skip]
const INITIAL: [u32; 16] = [
    0x72fccdd8, 0x79ca4727, 0x128a077b, 0x40d55aec, 0xd1901a06, 0x430ae307, 0xb29f5cd1, 0xdf07fbfc,
    0x8e45d73d, 0x681ab538, 0xbde86578, 0xdd577e47, 0xe275eade, 0x502d9fcd, 0xb9357178, 0x022a4b9a,
];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Shavite;

impl Shape for Shavite {
    fixed_shape!(block_bytes: 128, digest_bytes: 64, uses_64_bit_words: false);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(
            self,
            length,
            0x80,
            &[&(8 * u128::from(length)).to_le_bytes()[..], &512u16.to_le_bytes()].concat(),
        )
    }

    fn init(&self) -> Vec<u32> {
        INITIAL.into()
    }

    fn tweak(&self, bytes: Range<u64>, _: bool) -> [u32; TWEAK_WORDS] {
        bit_counter(bytes)
    }

    fn registers(&self) -> u32 {
        80
    }

    fn host_cost(&self) -> usize {
        3
    }
}

impl Definition for Shavite {
    one_name!("shavite-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]) {
        let zero = block[0].constant(0);
        let (mut p, mut keys) = ([[zero; 4]; 4], [[zero; 4]; 8]);
        for i in 0..4 {
            p[i] = W::group(first(&state[4 * i..]));
        }
        for i in 0..8 {
            keys[i] = W::group(first(&block[4 * i..]));
        }
        // The counter enters the keys four times, each time with its words in another order.
        let (c0, c1, c2, c3) = (tweak[0], tweak[1], zero, zero);
        let counters = [
            (1, 0, W::group([c0, c1, c2, !c3])),
            (5, 1, W::group([c3, c2, c1, !c0])),
            (9, 7, W::group([c2, c3, c0, !c1])),
            (13, 6, W::group([c1, c0, c3, !c2])),
        ];
        for round in 0..14 {
            for i in 0..8 {
                if round % 2 == 1 {
                    keys[i] = W::aes_round(W::shift_words(keys[i], keys[i]), keys[(i + 7) % 8]);
                } else if round > 0 {
                    keys[i] = xor(keys[i], W::shift_words(keys[(i + 6) % 8], keys[(i + 7) % 8]));
                }
                let (its_round, its_key, counter) = &counters[round / 4];
                if (round, i) == (*its_round, *its_key) {
                    keys[i] = xor(keys[i], *counter);
                }
            }
            p = [p[3], feistel(p[0], p[1], &keys[..4]), p[1], feistel(p[2], p[3], &keys[4..])];
        }
        for i in 0..4 {
            let sum = xor(first(&state[4 * i..]), W::ungroup(p[i]));
            state[4 * i..][..4].copy_from_slice(&sum);
        }
    }
}

/// `left`, xored with four rounds of AES on `right`.
#[inline(always)]
fn feistel<W: Word>(left: Block<W>, right: Block<W>, keys: &[Block<W>]) -> Block<W> {
    let mut x = xor(right, keys[0]);
    unroll!(i in [1 2 3] { x = W::aes_round(x, keys[i]); });
    W::aes_round(x, left)
}
