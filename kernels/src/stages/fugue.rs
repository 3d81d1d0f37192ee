//! Fugue-512 (Halevi, Hall and Jutla).
//!
//! The state is 36 columns of four bytes. A column is a word, with its first row in the low byte.

use super::{Definition, Shape, fixed_shape, one_name};
use crate::aes::substituted;
use crate::table::{Table, rotated_pages};
use crate::word::{LastRound, Word, first, rotate_bytes, unroll};

/// The last sixteen columns, as big-endian numbers.
#[rustfmt::skip]
const INITIAL: [u32; 16] = [
    0x8807a57e, 0xe616af75, 0xc5d3e4db, 0xac9ab027, 0xd915f117, 0xb6eecc54, 0x06e8020b, 0x4a92efd1,
    0xaac6e2c9, 0xddb21398, 0xcae65838, 0x437f203f, 0x25ea78e7, 0x951fddd6, 0xda6ed11d, 0xe13e3567,
];

/// AES's S-box, times a column of the matrix M.
static MIX: Table = Table::rotated("fugue", 1, || rotated_pages(substituted([1, 1, 7, 4])));

/// For each quarter of a closing round: the columns to which the first is added, and the rotation.
const CLOSING: [([usize; 4], usize); 4] =
    [([4, 9, 18, 27], 9), ([4, 10, 18, 27], 9), ([4, 10, 19, 27], 9), ([4, 10, 19, 28], 8)];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Fugue;

impl Shape for Fugue {
    fixed_shape!(block_bytes: 4, digest_bytes: 64, uses_64_bit_words: false);

    fn padding(&self, length: u64) -> Vec<u8> {
        let zeros = vec![0; (length.next_multiple_of(4) - length) as usize];
        [&zeros[..], &length.wrapping_mul(8).to_be_bytes()].concat()
    }

    fn init(&self) -> Vec<u32> {
        [&[0; 20][..], &INITIAL.map(u32::swap_bytes)].concat()
    }

    fn registers(&self) -> u32 {
        80
    }

    fn host_cost(&self) -> usize {
        8
    }
}

impl Definition for Fugue {
    one_name!("fugue-512");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        let mut s: [W; 36] = first(state);
        // TIX
        (s[22], s[0], s[8]) = (s[22] ^ s[0], block[0], s[8] ^ block[0]);
        (s[1], s[4], s[7]) = (s[1] ^ s[24], s[4] ^ s[27], s[7] ^ s[30]);
        four_steps(&mut s);
        state.copy_from_slice(&s);
    }

    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        let mut s: [W; 36] = first(state);
        W::repeat(
            &mut s,
            8,
            LastRound::InLoop,
            #[inline(always)]
            |s| four_steps(s),
        );
        W::repeat(
            &mut s,
            13,
            LastRound::InLoop,
            #[inline(always)]
            |s| {
                for (columns, rotation) in CLOSING {
                    add_first(s, columns);
                    s.rotate_right(rotation);
                    super_mix(s);
                }
            },
        );
        add_first(&mut s, CLOSING[0].0);
        for (i, out) in digest.iter_mut().enumerate() {
            *out = s[[1, 9, 18, 27][i / 4] + i % 4];
        }
    }
}

#[inline(always)]
fn add_first<W: Word>(s: &mut [W; 36], columns: [usize; 4]) {
    for column in columns {
        s[column] = s[column] ^ s[0];
    }
}

/// ROR3, CMIX and SMIX, four times.
#[inline(always)]
fn four_steps<W: Word>(s: &mut [W; 36]) {
    for _ in 0..4 {
        s.rotate_right(3);
        for i in 0..3 {
            (s[i], s[18 + i]) = (s[i] ^ s[4 + i], s[18 + i] ^ s[4 + i]);
        }
        super_mix(s);
    }
}

/// SMIX, on the first four columns. Row `i` of new column `k` is row `i` of `M × column i + k`, xored
/// with row `i + k` of what row `i` gives in the columns other than `i`.
#[inline(always)]
fn super_mix<W: Word>(s: &mut [W; 36]) {
    s[0].out_of_line(#[inline(always)] || {
let (zero, pages) = (s[0].constant(0), s[0].rotated_pages());
let (mut by_column, mut by_row) = ([zero; 4], [zero; 4]);
for (j, i) in (0..16).map(|byte| (byte / 4, byte % 4)) {
let [entry] = rotate_bytes(s[j].look_up(i, MIX.page(i % pages)), i - i % pages);
by_column[j] = by_column[j] ^ entry;
if i != j { by_row[i] = by_row[i] ^ entry; }
}
unroll!(k in [0 1] {
            // Rows `i` and `i + 2` of new column `k`, then those of column `k + 2`.
            let mut pairs = [zero; 2];
            unroll!(i in [0 1] {
                let (j, order) = (i + k, |bytes: [usize; 4]| (bytes[0] | bytes[1] << 4 | bytes[2] << 8 | bytes[3] << 12) as u16);
                let own = by_column[j].pick_bytes(by_column[j ^ 2], order([i, 6 + i, 4 + i, 2 + i]));
                let others = by_row[i].pick_bytes(by_row[i + 2], order([j, 4 + (j ^ 2), j ^ 2, 4 + j]));
                pairs[i] = own ^ others;
            });
            (s[k], s[k + 2]) = (pairs[0].pick_bytes(pairs[1], 0x5140), pairs[0].pick_bytes(pairs[1], 0x7362));
        });
});
}
