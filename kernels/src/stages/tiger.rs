//! Tiger (Anderson and Biham), with its original padding and 192 bits.

use std::num::Wrapping;
use std::sync::LazyLock;

use super::{Definition, Shape, fixed_shape, one_name, padded};
use crate::host::{Incremental, rust_crypto};
use crate::table::Table;
use crate::word::{Scalar, Word, Word64, halves, load_wide, store_wide, words_of};

const INITIAL: [u64; 3] = [0x0123_4567_89ab_cdef, 0xfedc_ba98_7654_3210, 0xf096_a5b4_c3b2_e187];

static SBOXES: Table = Table {
    name: "tiger",
    entries: 256,
    entry_words: 2,
    is_rotated: false,
    words: LazyLock::new(generate_sboxes),
};

/// The authors' generator: each column of bytes is shuffled by Tiger itself, on the boxes so far.
fn generate_sboxes() -> Vec<u32> {
    const SEED: &[u8; 64] = b"Tiger - A Fast New Hash Function, by Ross Anderson and Eli Biham";
    let block: Vec<Scalar> = words_of(SEED).map(Wrapping).collect();
    let mut boxes: Vec<[u8; 8]> = (0..1024).map(|entry: u32| [entry as u8; 8]).collect();
    let mut state = INITIAL.map(Wrapping);
    for step in 0..5 * 1024 {
        if step % 3 == 0 {
            state = compress(state, load_wide(&block), |word: Scalar, byte, number| {
                Wrapping(u64::from_le_bytes(
                    boxes[256 * number + usize::from(word.0.to_le_bytes()[byte])],
                ))
            });
        }
        let (start, entry) = (step % 4 * 256, step / 4 % 256);
        for (column, other) in state[step % 3].0.to_le_bytes().into_iter().enumerate() {
            let (a, b) = (start + entry, start + usize::from(other));
            (boxes[a][column], boxes[b][column]) = (boxes[b][column], boxes[a][column]);
        }
    }
    words_of(boxes.as_flattened()).collect()
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Tiger;

impl Shape for Tiger {
    fixed_shape!(block_bytes: 64, digest_bytes: 24, uses_64_bit_words: true);

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(self, length, 1, &length.wrapping_mul(8).to_le_bytes())
    }

    fn init(&self) -> Vec<u32> {
        INITIAL.map(halves).concat()
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        Some(rust_crypto::<::tiger::Tiger>())
    }
}

impl Definition for Tiger {
    one_name!("tiger");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        let next = compress(
            load_wide(state),
            load_wide(block),
            #[inline(always)]
            |word: W, byte, number| {
                let [low, high] = word.look_up(byte, SBOXES.page(number));
                low.join(high)
            },
        );
        store_wide(state, next);
    }
}

/// `sbox` is given a word, the number of one of its bytes, and the number of a box.
#[inline(always)]
fn compress<W: Word>(
    state: [W::Wide; 3],
    mut x: [W::Wide; 8],
    sbox: impl Fn(W, usize, usize) -> W::Wide,
) -> [W::Wide; 3] {
    let [mut a, mut b, mut c] = state;
    for pass in 0..3 {
        if pass > 0 {
            schedule(&mut x);
        }
        for word in x {
            c = c ^ word;
            let [low, high] = W::split(c);
            a = a - (sbox(low, 0, 0) ^ sbox(low, 2, 1) ^ sbox(high, 0, 2) ^ sbox(high, 2, 3));
            b = b + (sbox(low, 1, 3) ^ sbox(low, 3, 2) ^ sbox(high, 1, 1) ^ sbox(high, 3, 0));
            // Times 5, 7 or 9.
            b = match pass {
                0 => b.shift_left(2) + b,
                1 => b.shift_left(3) - b,
                _ => b.shift_left(3) + b,
            };
            (a, b, c) = (b, c, a);
        }
    }
    [a ^ state[0], b - state[1], c + state[2]]
}

#[inline(always)]
fn schedule<D: Word64>(x: &mut [D; 8]) {
    x[0] = x[0] - (x[7] ^ x[7].constant(0xa5a5_a5a5_a5a5_a5a5));
    x[1] = x[1] ^ x[0];
    x[2] = x[2] + x[1];
    x[3] = x[3] - (x[2] ^ (!x[1]).shift_left(19));
    x[4] = x[4] ^ x[3];
    x[5] = x[5] + x[4];
    x[6] = x[6] - (x[5] ^ (!x[4]).shift_right(23));
    x[7] = x[7] ^ x[6];
    x[0] = x[0] + x[7];
    x[1] = x[1] - (x[0] ^ (!x[7]).shift_left(19));
    x[2] = x[2] ^ x[1];
    x[3] = x[3] + x[2];
    x[4] = x[4] - (x[3] ^ (!x[2]).shift_right(23));
    x[5] = x[5] ^ x[4];
    x[6] = x[6] + x[5];
    x[7] = x[7] - (x[6] ^ x[6].constant(0x0123_4567_89ab_cdef));
}
