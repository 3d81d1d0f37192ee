//! Moving bytes and halves about, on words of any kind.

use super::{Word, unroll};
use crate::table::Table;

#[inline(always)]
pub(crate) fn dot_by_multiplying<W: Word>(word: W, weights: [i8; 4], mut sum: W) -> W {
    unroll!(i in [0 1 2 3] {
        let byte = word.shift_right(8 * i as u32) & word.constant(0xff);
        sum = byte.mul_add(i32::from(weights[i]).cast_unsigned(), sum);
    });
    sum
}

#[inline(always)]
pub(crate) fn double_by_masking<W: Word>(word: W) -> W {
    let carries = word.shift_right(7) & word.constant(0x0101_0101);
    (word & word.constant(0x7f7f_7f7f)).shift_left(1) ^ carries.mul_add(0x1b, word.constant(0))
}

/// Rotates a number of `N` words left by 0 to 7 bytes.
#[inline(always)]
pub(crate) fn rotate_bytes<W: Word, const N: usize>(words: [W; N], bytes: usize) -> [W; N] {
    let mut rotated = words;
    for i in 0..N {
        let (own, below) = (words[(i + bytes / 4) % N], words[(i + bytes / 4 + N - 1) % N]);
        let bits = 8 * (bytes % 4) as u32;
        rotated[i] = if bits == 0 { own } else { below.funnel_right(own, 32 - bits) };
    }
    rotated
}

/// The xor of entries of a [rotated](Table::is_rotated) table, with the i-th rotated left by i
/// bytes. Each is named by a word and one of its bytes. Entries whose page is missing share a rotation.
#[inline(always)]
pub(crate) fn xor_of_rotated<W: Word, const TERMS: usize, const N: usize>(
    table: &'static Table,
    terms: [(W, usize); TERMS],
) -> [W; N] {
    let (zero, pages) = (terms[0].0.constant(0), terms[0].0.rotated_pages());
    let mut total = [zero; N];
    for lacking in (0..4).step_by(pages) {
        let mut sum = [zero; N];
        for i in (0..TERMS).filter(|i| i % 4 / pages * pages == lacking) {
            let entry: [W; N] = terms[i].0.look_up(terms[i].1, table.page(i % pages));
            for part in 0..N {
                sum[part] = sum[part] ^ entry[(part + i / 4) % N];
            }
        }
        for (word, rotated) in total.iter_mut().zip(rotate_bytes(sum, lacking)) {
            *word = *word ^ rotated;
        }
    }
    total
}

/// Swaps the rows and columns of the 4 × 4 bytes of four words.
#[inline(always)]
pub(crate) fn transpose_bytes<W: Word>([a, b, c, d]: [W; 4]) -> [W; 4] {
    let (ab_low, ab_high) = (a.pick_bytes(b, 0x5140), a.pick_bytes(b, 0x7362));
    let (cd_low, cd_high) = (c.pick_bytes(d, 0x5140), c.pick_bytes(d, 0x7362));
    [
        ab_low.pick_bytes(cd_low, 0x5410),
        ab_low.pick_bytes(cd_low, 0x7632),
        ab_high.pick_bytes(cd_high, 0x5410),
        ab_high.pick_bytes(cd_high, 0x7632),
    ]
}

/// The first `N` words of a slice.
#[inline(always)]
pub(crate) fn first<W: Word, const N: usize>(words: &[W]) -> [W; N] {
    *words.first_chunk().expect("a stage knows its sizes")
}

/// The first `N` 64-bit words of a slice, in which low halves come first.
#[inline(always)]
pub(crate) fn load_wide<W: Word, const N: usize>(words: &[W]) -> [W::Wide; N] {
    let mut wide = [words[0].join(words[1]); N];
    for i in 0..N {
        wide[i] = words[2 * i].join(words[2 * i + 1]);
    }
    wide
}

/// The reverse of [`load_wide`].
#[inline(always)]
pub(crate) fn store_wide<W: Word, const N: usize>(words: &mut [W], wide: [W::Wide; N]) {
    for i in 0..N {
        [words[2 * i], words[2 * i + 1]] = W::split(wide[i]);
    }
}

/// The low and the high half.
#[inline(always)]
pub(crate) fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// The number whose low and high half are the first two words.
#[inline(always)]
pub(crate) fn joined(words: &[u32]) -> u64 {
    u64::from(words[1]) << 32 | u64::from(words[0])
}

/// Each value as a word of the same kind as `like`.
#[inline(always)]
pub(crate) fn constants<W: Word>(like: W, values: &[u32]) -> Vec<W> {
    let mut words = Vec::with_capacity(values.len());
    for &value in values {
        words.push(like.constant(value));
    }
    words
}

/// Xors the first `length` bytes of `input` into `words`, from byte `at` on. Any further bytes of
/// the input's last word are zero.
#[inline(always)]
pub(crate) fn xor_bytes<W: Word>(words: &mut [W], at: usize, input: &[W], length: usize) {
    let (input, shift) = (&input[..length.div_ceil(4)], 8 * (at % 4) as u32);
    for (i, word) in words[at / 4..(at + length).div_ceil(4)].iter_mut().enumerate() {
        if shift == 0 {
            *word = *word ^ input[i];
        } else {
            let zero = word.constant(0);
            let below = if i == 0 { zero } else { input[i - 1] };
            *word = *word ^ below.funnel_right(*input.get(i).unwrap_or(&zero), 32 - shift);
        }
    }
}

/// Bytes as stages exchange them: little-endian words, the last one filled with zeros.
pub(crate) fn words_of(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.chunks(4).map(|chunk| {
        let mut word = [0; 4];
        word[..chunk.len()].copy_from_slice(chunk);
        u32::from_le_bytes(word)
    })
}

/// The first `length` bytes of little-endian words.
pub(crate) fn bytes_of(words: impl IntoIterator<Item = u32>, length: usize) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).take(length).collect()
}

/// The word with its lowest `bytes` bytes set: 1 to 4.
pub(crate) fn low_bytes_mask(bytes: usize) -> u32 {
    u32::MAX >> (32 - 8 * bytes)
}

/// Signed weights as the bytes of a word.
#[inline(always)]
pub(crate) fn packed(weights: [i8; 4]) -> u32 {
    u32::from_le_bytes(weights.map(i8::cast_unsigned))
}
