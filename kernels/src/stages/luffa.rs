//! Luffa version 2 (De Cannière, Sato and Watanabe), in all four sizes.
//!
//! The state is `w` sub-states H0, H1… of eight words each. The specification's names are in
//! parentheses.

use fastrand::Rng;

use super::{Definition, Shape, padded, parse_bits};
use crate::word::{Word, gate};

const SIZES: [usize; 4] = [224, 256, 384, 512];
const MAX_WIDTH: usize = 5;

/// Eight words for each sub-state.
#[rustfmt::skip]
const STARTING_VALUES: [u32; 8 * MAX_WIDTH] = [
    0x6d251e69, 0x44b051e0, 0x4eaa6fb4, 0xdbf78465, 0x6e292011, 0x90152df4, 0xee058139, 0xdef610bb,
    0xc3b44b95, 0xd9d2f256, 0x70eee9a0, 0xde099fa3, 0x5d9b0557, 0x8fc944b3, 0xcf1ccf0e, 0x746cd581,
    0xf7efc89d, 0x5dba5781, 0x04016ce5, 0xad659c05, 0x0306194f, 0x666d1836, 0x24aa230a, 0x8b264ae7,
    0x858075d5, 0x36d79cce, 0xe571f7d7, 0x204b1f67, 0x35870c6a, 0x57e9e923, 0x14bcb808, 0x7cde72ce,
    0x6c68e9be, 0x5ec41e22, 0xc825b7c7, 0xaffb4363, 0xf5df3999, 0x0fc688f1, 0xb07224cc, 0x03e86cea,
];

/// For each sub-state and step, the constants of words 0 and 4.
const STEP_CONSTANTS: [[[u32; 2]; 8]; MAX_WIDTH] = [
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
type SubState<W> = [W; 8];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Luffa {
    digest_bytes: usize,
    /// Sub-states (w): 3, 4 or 5.
    width: usize,
}

impl Shape for Luffa {
    fn name(&self) -> String {
        format!("luffa-{}", self.digest_bytes * 8)
    }

    fn block_bytes(&self) -> usize {
        32
    }

    fn digest_bytes(&self) -> usize {
        self.digest_bytes
    }

    fn uses_64_bit_words(&self) -> bool {
        false
    }

    fn padding(&self, length: u64) -> Vec<u8> {
        padded(self, length, 0x80, &[])
    }

    fn init(&self) -> Vec<u32> {
        STARTING_VALUES[..8 * self.width].into()
    }
}

impl Definition for Luffa {
    const NAMES: &str = "luffa-224, luffa-256, luffa-384, luffa-512";

    fn parse(name: &str) -> Option<Result<Self, String>> {
        let bits = name.strip_prefix("luffa")?.strip_prefix('-').and_then(parse_bits);
        let bits = bits.filter(|bits| SIZES.contains(bits));
        let luffa = bits.map(|bits| Self { digest_bytes: bits / 8, width: bits.div_ceil(128) + 1 });
        Some(luffa.ok_or("Luffa has 224, 256, 384 or 512 bits, as in luffa-512".into()))
    }

    fn random_name(random: &mut Rng) -> String {
        format!("luffa-{}", SIZES[random.usize(..SIZES.len())])
    }

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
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
        let h = state.as_chunks_mut().0;
        for part in digest.chunks_mut(8) {
            round(h, blank);
            for (out, word) in part.iter_mut().zip(sum(h)) {
                *out = word.swap_bytes();
            }
        }
    }
}

/// The round function: message injection (MI), then the permutation of each sub-state.
#[inline(always)]
fn round<W: Word>(h: &mut [SubState<W>], mut message: SubState<W>) {
    let width = h.len();
    // The specification first adds twice the sum to every sub-state, and then, for w = 4 and 5,
    // mixes neighbours once or twice. Mixing turns a term that all of them share into three times
    // itself, so it is cheaper to triple the feedback alone and add it last.
    let mut feedback = double(sum(h));
    if width == 5 {
        let first = h[0];
        for j in 0..width - 1 {
            h[j] = add(double(h[j]), h[j + 1]);
        }
        h[width - 1] = add(double(h[width - 1]), first);
        feedback = add(double(feedback), feedback);
    }
    if width >= 4 {
        let last = h[width - 1];
        for j in (1..width).rev() {
            h[j] = add(double(h[j]), h[j - 1]);
        }
        h[0] = add(double(h[0]), last);
        feedback = add(double(feedback), feedback);
    }
    for (j, sub_state) in h.iter_mut().enumerate() {
        *sub_state = permute(add(add(*sub_state, feedback), message), j);
        message = double(message);
    }
}

#[inline(always)]
fn add<W: Word>(mut a: SubState<W>, b: SubState<W>) -> SubState<W> {
    for i in 0..8 {
        a[i] = a[i] ^ b[i];
    }
    a
}

#[inline(always)]
fn sum<W: Word>(h: &[SubState<W>]) -> SubState<W> {
    let mut total = h[0];
    for &sub_state in &h[1..] {
        total = add(total, sub_state);
    }
    total
}

/// Multiplies by x.
#[inline(always)]
fn double<W: Word>([a0, a1, a2, a3, a4, a5, a6, a7]: SubState<W>) -> SubState<W> {
    [a7, a0 ^ a7, a1, a2 ^ a7, a3 ^ a7, a4, a5, a6]
}

/// The permutation (Q_j): a rotation of the right words (the specification's tweak), then eight
/// steps of SubCrumb, MixWord and AddConstant.
///
/// MixWord pairs word `k`, the left, with word `k + 4`, the right. Its first line is
/// `right ^= left`, which is done here as part of the right words' SubCrumb.
#[inline(always)]
fn permute<W: Word>(mut a: SubState<W>, j: usize) -> SubState<W> {
    if j > 0 {
        for word in &mut a[4..] {
            *word = word.rotate_left(j as u32);
        }
    }
    for constants in STEP_CONSTANTS[j] {
        [a[0], a[1], a[2], a[3]] = sub_crumb([a[0], a[1], a[2], a[3]]);
        let lefts = [a[1], a[2], a[3], a[0]];
        [a[5], a[6], a[7], a[4]] = sub_crumb_then_xor([a[5], a[6], a[7], a[4]], lefts);
        [a[0], a[4]] = rest_of_mix_word(a[0], a[4], constants);
        [a[1], a[5]] = rest_of_mix_word(a[1], a[5], [0, 0]);
        [a[2], a[6]] = rest_of_mix_word(a[2], a[6], [0, 0]);
        [a[3], a[7]] = rest_of_mix_word(a[3], a[7], [0, 0]);
    }
    a
}

/// SubCrumb: each column of four bits, `a0` the lowest, goes through the S-box
/// 13 14 0 1 5 10 7 6 11 3 9 12 15 8 2 4. These six gates come from a computer search, which found no
/// way with five, so `t` and `u` have no meaning of their own.
#[inline(always)]
fn sub_crumb<W: Word>([a0, a1, a2, a3]: [W; 4]) -> [W; 4] {
    let t = gate!(a0, a2, a3 => !a2 ^ (a0 | a3));
    let u = gate!(a0, a1, a3 => a3 ^ (a0 | a1));
    let y3 = gate!(a1, t, u => a1 ^ (t | u));
    let y0 = gate!(a0, t, y3 => (a0 & y3) ^ (y3 | !t));
    let y2 = gate!(a0, t, y3 => !(a0 ^ t ^ y3));
    let y1 = gate!(a0, u, y0 => !(a0 ^ u ^ y0));
    [y0, y1, y2, y3]
}

/// `sub_crumb(a)[i] ^ left[i]`, in eight gates where that would take ten. In this circuit each
/// output of the S-box is an xor of two words, so `left[i]` is the gate's free third input.
#[inline(always)]
fn sub_crumb_then_xor<W: Word>([a0, a1, a2, a3]: [W; 4], [l0, l1, l2, l3]: [W; 4]) -> [W; 4] {
    let t = gate!(a0, a2, a3 => a2 ^ (a0 | a3));
    let u = gate!(a0, a1, a3 => a3 ^ (a0 | a1));
    let v = gate!(a1, t, u => !(a1 ^ (t & u)));
    let w = gate!(a0, t, v => (a0 ^ v) | (t ^ v));
    let y1 = gate!(u, w, l1 => !(u ^ w ^ l1));
    [a0 ^ w ^ l0, y1, a0 ^ v ^ l2, t ^ v ^ l3]
}

/// MixWord after its first line, then AddConstant. The specification ends with
/// `left ^= c0; right = (right <<< 1) ^ c4`, where c4 costs an instruction. Xoring in `c4 >>> 1`
/// before that rotation is free, as a gate's third input. It then leaks into `left`, where it is
/// cancelled along with c0.
#[inline(always)]
fn rest_of_mix_word<W: Word>(left: W, right: W, [c0, c4]: [u32; 2]) -> [W; 2] {
    let early_c4 = c4.rotate_right(1);
    let left = left.rotate_left(2) ^ right;
    let right = right.rotate_left(14) ^ left ^ left.constant(early_c4);
    let left = left.rotate_left(10) ^ right ^ left.constant(c0 ^ early_c4);
    [left, right.rotate_left(1)]
}
