//! AES's S-box and round, which Groestl, ECHO, SHAvite-3 and Fugue are built from, as look-ups.
//! A CPU's lanes use its AES instructions instead.

use std::sync::LazyLock;

use crate::table::{Table, field_product, rotated_pages};
use crate::word::{Word, xor_of_rotated};

/// 128 bits, as [`Word::group`] lays them out.
pub(crate) type Block<W> = [W; 4];

/// The inverse in the field, then an affine map.
pub(crate) static SBOX: LazyLock<[u8; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| {
        let inverse = (0..=u8::MAX).find(|&other| product(byte as u8, other) == 1).unwrap_or(0);
        (0..5).fold(0x63, |sum, bits| sum ^ inverse.rotate_left(bits))
    })
});

/// What a byte of the first row adds to its column, after SubBytes and MixColumns.
static ROUND: Table = Table::rotated("aes", 1, || rotated_pages(substituted([2, 1, 1, 3])));
static SUBSTITUTION: Table = Table::rotated("sbox", 1, || rotated_pages(substituted([1, 0, 0, 0])));

fn product(a: u8, b: u8) -> u8 {
    field_product(a, b, 0x1b)
}

/// From a byte to its S-box value times each of `factors`.
pub(crate) fn substituted(factors: [u8; 4]) -> impl Fn(u8) -> [u8; 4] {
    move |byte| factors.map(|factor| product(SBOX[usize::from(byte)], factor))
}

#[inline(always)]
pub(crate) fn sub_bytes<W: Word>(word: W) -> W {
    let [substituted] = xor_of_rotated(&SUBSTITUTION, [(word, 0), (word, 1), (word, 2), (word, 3)]);
    substituted
}

/// SubBytes, ShiftRows, MixColumns and AddRoundKey, on a block whose words are its columns.
#[inline(always)]
pub(crate) fn round<W: Word>(x: Block<W>, mut key: Block<W>) -> Block<W> {
    for i in 0..4 {
        let diagonal = [(x[i], 0), (x[(i + 1) % 4], 1), (x[(i + 2) % 4], 2), (x[(i + 3) % 4], 3)];
        let [column] = xor_of_rotated(&ROUND, diagonal);
        key[i] = key[i] ^ column;
    }
    key
}

/// [`round`] without a key. Finding the table once makes it several times as fast.
pub(crate) fn round_on_integers(x: [u32; 4]) -> [u32; 4] {
    let pages = &ROUND.words.as_chunks::<256>().0[..4];
    let entry = |i: usize, row: usize| pages[row][usize::from(x[(i + row) % 4].to_le_bytes()[row])];
    [0, 1, 2, 3].map(|i| entry(i, 0) ^ entry(i, 1) ^ entry(i, 2) ^ entry(i, 3))
}

#[inline(always)]
pub(crate) fn xor<W: Word>(a: Block<W>, b: Block<W>) -> Block<W> {
    [a[0] ^ b[0], a[1] ^ b[1], a[2] ^ b[2], a[3] ^ b[3]]
}
