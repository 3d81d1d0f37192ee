//! Luffa version 2 (De Cannière, Sato and Watanabe), in all four sizes.

use super::{Definition, Position, parse_bits};
use crate::word::Word;

const MAX_LANES: usize = 5;

const STARTING_VALUES: [[u32; 8]; MAX_LANES] = [[0x6d251e69, 0x44b051e0, 0x4eaa6fb4, 0xdbf78465, 0x6e292011, 0x90152df4, 0xee058139, 0xdef610bb], [0xc3b44b95, 0xd9d2f256, 0x70eee9a0, 0xde099fa3, 0x5d9b0557, 0x8fc944b3, 0xcf1ccf0e, 0x746cd581], [0xf7efc89d, 0x5dba5781, 0x04016ce5, 0xad659c05, 0x0306194f, 0x666d1836, 0x24aa230a, 0x8b264ae7], [0x858075d5, 0x36d79cce, 0xe571f7d7, 0x204b1f67, 0x35870c6a, 0x57e9e923, 0x14bcb808, 0x7cde72ce], [0x6c68e9be, 0x5ec41e22, 0xc825b7c7, 0xaffb4363, 0xf5df3999, 0x0fc688f1, 0xb07224cc, 0x03e86cea]];

/// For each lane and step, the constants of words 0 and 4.
const STEP_CONSTANTS: [[[u32; 2]; 8]; MAX_LANES] = [
    step_constants(0x181c_ca53_380c_de06),
    step_constants(0x5b6f_0876_f16f_8594),
    step_constants(0x7e10_6ce9_3897_9cb0),
    step_constants(0xbb62_f364_92e9_3c29),
    step_constants(0x9a02_5047_cff2_a940),
];

/// The specification's constant generator: a shift register whose halves swap at every word.
const fn step_constants(mut register: u64) -> [[u32; 2]; 8] {
    const TAPS: u64 = 0xc4d6_496c_55c6_1c8d;
    let mut constants = [[0; 2]; 8];
    let mut index = 0;
    while index < 16 {
        register = (register << 1) ^ ((register >> 63) * TAPS);
        constants[index / 2][index % 2] = (register >> 32) as u32;
        register = register.rotate_left(32);
        index += 1;
    }
    constants
}

/// A polynomial over words, modulo x^8 + x^4 + x^3 + x + 1. Word `i` is the x^i term.
type Lane<W> = [W; 8];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Luffa {
    digest_bytes: usize,
    lanes: usize,
}

impl Definition for Luffa {
    const NAMES: &str = "luffa-224, luffa-256, luffa-384, luffa-512";
    const BLOCK_BYTES: usize = 32;

    fn parse(name: &str) -> Option<Result<Self, String>> {
        let bits = name.strip_prefix("luffa")?.strip_prefix('-').and_then(parse_bits);
        Some(match bits {
            Some(bits @ (224 | 256 | 384 | 512)) => Ok(Self { digest_bytes: bits / 8, lanes: bits.div_ceil(128) + 1 }),
            _ => Err("Luffa has 224, 256, 384 or 512 bits, as in luffa-512".into()),
        })
    }

    fn name(&self) -> String {
        format!("luffa-{}", self.digest_bytes * 8)
    }

    fn digest_bytes(&self) -> usize {
        self.digest_bytes
    }

    fn padding(&self, length: u64) -> Vec<u8> {
        let mut padding = vec![0x80];
        padding.resize(32 - (length % 32) as usize, 0);
        padding
    }

    fn init(&self) -> Vec<u32> {
        STARTING_VALUES[..self.lanes].concat()
    }

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: Position<W>) {
        let mut message = [block[0]; 8];
        for i in 0..8 {
            message[i] = block[i].swap_bytes();
        }
        round(state.as_chunks_mut().0, message);
    }

    /// Each blank round yields eight words.
    #[inline(always)]
    fn finish<W: Word>(&self, state: &mut [W], digest: &mut [W]) {
        let blank = [state[0].constant(0); 8];
        let lanes = state.as_chunks_mut().0;
        for part in digest.chunks_mut(8) {
            round(lanes, blank);
            for (out, word) in part.iter_mut().zip(sum(lanes)) {
                *out = word.swap_bytes();
            }
        }
    }
}

/// Message injection, then the permutation of each lane.
#[inline(always)]
fn round<W: Word>(lanes: &mut [Lane<W>], mut message: Lane<W>) {
    let width = lanes.len();
    // The specification adds the feedback to every lane first. A pass over equal lanes multiplies
    // them by x + 1, so it is cheaper to multiply the feedback once and add it last.
    let mut feedback = double(sum(lanes));
    if width == 5 {
        let first = lanes[0];
        for j in 0..width - 1 {
            lanes[j] = add(double(lanes[j]), lanes[j + 1]);
        }
        lanes[width - 1] = add(double(lanes[width - 1]), first);
        feedback = add(double(feedback), feedback);
    }
    if width >= 4 {
        let last = lanes[width - 1];
        for j in (1..width).rev() {
            lanes[j] = add(double(lanes[j]), lanes[j - 1]);
        }
        lanes[0] = add(double(lanes[0]), last);
        feedback = add(double(feedback), feedback);
    }
    for (number, lane) in lanes.iter_mut().enumerate() {
        *lane = permute(add(add(*lane, feedback), message), number);
        message = double(message);
    }
}

#[inline(always)]
fn add<W: Word>(mut a: Lane<W>, b: Lane<W>) -> Lane<W> {
    for i in 0..8 {
        a[i] = a[i] ^ b[i];
    }
    a
}

#[inline(always)]
fn sum<W: Word>(lanes: &[Lane<W>]) -> Lane<W> {
    let mut total = lanes[0];
    for &lane in &lanes[1..] {
        total = add(total, lane);
    }
    total
}

/// Multiplies by x.
#[inline(always)]
fn double<W: Word>([a0, a1, a2, a3, a4, a5, a6, a7]: Lane<W>) -> Lane<W> {
    [a7, a0 ^ a7, a1, a2 ^ a7, a3 ^ a7, a4, a5, a6]
}

/// The permutation Q: a tweak, then eight steps.
#[inline(always)]
fn permute<W: Word>(mut a: Lane<W>, number: usize) -> Lane<W> {
    if number > 0 {
        for word in &mut a[4..] {
            *word = word.rotate_left(number as u32);
        }
    }
    for constants in STEP_CONSTANTS[number] {
        [a[0], a[1], a[2], a[3]] = sub_crumb([a[0], a[1], a[2], a[3]]);
        [a[5], a[6], a[7], a[4]] = sub_crumb_plus([a[5], a[6], a[7], a[4]], [a[1], a[2], a[3], a[0]]);
        [a[0], a[4]] = mix_word(a[0], a[4], constants);
        [a[1], a[5]] = mix_word(a[1], a[5], [0, 0]);
        [a[2], a[6]] = mix_word(a[2], a[6], [0, 0]);
        [a[3], a[7]] = mix_word(a[3], a[7], [0, 0]);
    }
    a
}

/// The S-box on each bit column, `a0` being the low bit. Five gates cannot do it.
#[inline(always)]
fn sub_crumb<W: Word>([a0, a1, a2, a3]: [W; 4]) -> [W; 4] {
    let t = W::gate(a0, a2, a3, #[inline(always)] |a0, a2, a3| !a2 ^ (a0 | a3));
    let u = W::gate(a0, a1, a3, #[inline(always)] |a0, a1, a3| a3 ^ (a0 | a1));
    let y3 = W::gate(a1, t, u, #[inline(always)] |a1, t, u| a1 ^ (t | u));
    let y0 = W::gate(a0, t, y3, #[inline(always)] |a0, t, y3| (a0 & y3) ^ (y3 | !t));
    let y2 = W::gate(a0, t, y3, #[inline(always)] |a0, t, y3| !(a0 ^ t ^ y3));
    let y1 = W::gate(a0, u, y0, #[inline(always)] |a0, u, y0| !(a0 ^ u ^ y0));
    [y0, y1, y2, y3]
}

/// The S-box, and the xor of the left words with which MixWord begins, in eight gates for ten:
/// four gates leave every output as the xor of two words. Three cannot.
#[inline(always)]
fn sub_crumb_plus<W: Word>([a0, a1, a2, a3]: [W; 4], left: [W; 4]) -> [W; 4] {
    let t = W::gate(a0, a2, a3, #[inline(always)] |a0, a2, a3| a2 ^ (a0 | a3));
    let u = W::gate(a0, a1, a3, #[inline(always)] |a0, a1, a3| a3 ^ (a0 | a1));
    let v = W::gate(a1, t, u, #[inline(always)] |a1, t, u| !(a1 ^ (t & u)));
    let w = W::gate(a0, t, v, #[inline(always)] |a0, t, v| (a0 ^ v) | (t ^ v));
    let y1 = W::gate(u, w, left[1], #[inline(always)] |u, w, left| !(u ^ w ^ left));
    [a0 ^ w ^ left[0], y1, a0 ^ v ^ left[2], t ^ v ^ left[3]]
}

/// The rest of MixWord, then AddConstant. The right word's constant goes in before the last rotation, where
/// it is the spare input of a three-input xor, and is taken out of the left word again.
#[inline(always)]
fn mix_word<W: Word>(left: W, right: W, [left_constant, right_constant]: [u32; 2]) -> [W; 2] {
    let early = right_constant.rotate_right(1);
    let left = left.rotate_left(2) ^ right;
    let right = right.rotate_left(14) ^ left ^ left.constant(early);
    let left = left.rotate_left(10) ^ right ^ left.constant(left_constant ^ early);
    [left, right.rotate_left(1)]
}
