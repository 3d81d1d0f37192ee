//! Whirlpool (Barreto and Rijmen), as in ISO/IEC 10118-3.
//!
//! The state is 8 rows of 8 bytes, each in two words.

use super::{Definition, Shape, fixed_shape, one_name, padded};
use crate::host::{Incremental, rust_crypto};
use crate::table::{Table, field_product, rotated_pages};
use crate::word::{Word, first, xor_of_rotated};

/// The two boxes of four bits that the S-box is made of.
const E: [u8; 16] = [1, 11, 9, 12, 13, 6, 15, 3, 14, 8, 7, 4, 10, 2, 5, 0];
const R: [u8; 16] = [7, 12, 11, 13, 14, 4, 9, 15, 6, 3, 8, 10, 2, 5, 1, 0];

const SBOX: [u8; 256] = {
    let (mut inverse, mut sbox, mut i) = ([0; 16], [0; 256], 0);
    while i < 16 {
        inverse[E[i] as usize] = i as u8;
        i += 1;
    }
    i = 0;
    while i < 256 {
        let (high, low) = (E[i / 16], inverse[i % 16]);
        let middle = R[(high ^ low) as usize];
        sbox[i] = E[(high ^ middle) as usize] << 4 | inverse[(low ^ middle) as usize];
        i += 1;
    }
    sbox
};

/// What a byte of the first column adds to its row, after the S-box and the circulant matrix.
static ROUND: Table = Table::rotated("whirlpool", 2, || {
    rotated_pages(|byte| {
        [1, 1, 4, 1, 8, 5, 2, 9].map(|factor| field_product(SBOX[usize::from(byte)], factor, 0x1d))
    })
});

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Whirlpool;

impl Shape for Whirlpool {
    fixed_shape!(block_bytes: 64, digest_bytes: 64, uses_64_bit_words: false);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(self, length, 0x80, &[[0; 16], (8 * u128::from(length)).to_be_bytes()].concat())
    }

    fn init(&self) -> Vec<u32> {
        vec![0; 16]
    }

    fn registers(&self) -> u32 {
        128
    }

    fn host_cost(&self) -> usize {
        2
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        Some(rust_crypto::<::whirlpool::Whirlpool>())
    }
}

impl Definition for Whirlpool {
    one_name!("whirlpool");

    /// The rounds are no loop on a GPU, so that the first block's keys fold away.
    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        let (mut key, mut x): ([W; 16], [W; 16]) = (first(state), first(block));
        for i in 0..16 {
            x[i] = x[i] ^ key[i];
        }
        for constant in SBOX.as_chunks::<4>().0[..20].as_chunks::<2>().0 {
            mix(&mut key);
            mix(&mut x);
            for i in 0..2 {
                key[i] = key[i] ^ key[i].constant(u32::from_le_bytes(constant[i]));
            }
            for i in 0..16 {
                x[i] = x[i] ^ key[i];
            }
        }
        for i in 0..16 {
            state[i] = state[i] ^ block[i] ^ x[i];
        }
    }
}

/// A round without its key: γ, π and θ.
#[inline(always)]
fn mix<W: Word>(rows: &mut [W; 16]) {
    rows[0].out_of_line(
        #[inline(always)]
        || {
            let old = *rows;
            for row in 0..8 {
                let mut diagonal = [(old[0], 0); 8];
                for (column, term) in diagonal.iter_mut().enumerate() {
                    *term = (old[2 * ((row + 8 - column) % 8) + column / 4], column % 4);
                }
                [rows[2 * row], rows[2 * row + 1]] = xor_of_rotated(&ROUND, diagonal);
            }
        },
    );
}
