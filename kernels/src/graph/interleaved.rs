//! A 64-bit word held as its even bits and its odd bits.
//!
//! A rotation is then two 32-bit rotations, and a rotation by 1 only one, as the two words trade
//! places. That saves Keccak six of a round's 180 instructions.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use super::trace::Symbol;
use crate::word::{Bits, Bits64, Word, gate, halves, operators};

/// Swapping each mask's bits with those this far above them, in turn, takes a 32-bit word's even
/// bits to its low half and its odd bits to its high half. The reverse order takes them back.
const SWAPS: [(u32, u32); 4] =
    [(0x2222_2222, 1), (0x0c0c_0c0c, 2), (0x00f0_00f0, 4), (0x0000_ff00, 8)];

/// The even and the odd bits.
#[derive(Clone, Copy)]
pub(crate) struct InterleavedSymbol<'t>(pub(super) [Symbol<'t>; 2]);

impl<'t> InterleavedSymbol<'t> {
    pub(super) fn from_halves(halves: [Symbol<'t>; 2]) -> Self {
        Self(transpose(halves.map(|half| SWAPS.into_iter().fold(half, swap_bits))))
    }

    pub(super) fn halves(self) -> [Symbol<'t>; 2] {
        transpose(self.0).map(|half| SWAPS.into_iter().rfold(half, swap_bits))
    }
}

fn swap_bits(word: Symbol, (mask, distance): (u32, u32)) -> Symbol {
    let (above, mask) = (word.shift_right(distance), word.constant(mask));
    let differing = gate!(word, above, mask => (word ^ above) & mask);
    word ^ differing ^ differing.shift_left(distance)
}

/// The two words' low 16 bits side by side, and their high 16 bits side by side.
fn transpose([a, b]: [Symbol; 2]) -> [Symbol; 2] {
    [a.shift_left(16).funnel_right(b, 16), a.funnel_right(b.shift_right(16), 16)]
}

operators!([] InterleavedSymbol<'_>: logic |a, b, op| Self([op(a.0[0], b.0[0]), op(a.0[1], b.0[1])]));

impl Bits for InterleavedSymbol<'_> {
    fn xor3(a: Self, b: Self, c: Self) -> Self {
        a ^ b ^ c
    }

    #[inline(never)]
    fn gate(a: Self, b: Self, c: Self, formula: impl Fn(Self, Self, Self) -> Self) -> Self {
        let formula = |x, y, z| formula(Self([x; 2]), Self([y; 2]), Self([z; 2])).0[0];
        Self([0, 1].map(|i| Bits::gate(a.0[i], b.0[i], c.0[i], formula)))
    }
}

impl Bits64 for InterleavedSymbol<'_> {
    const IS_INTERLEAVED: bool = true;

    fn constant(self, value: u64) -> Self {
        Self::from_halves(halves(value).map(|half| self.0[0].constant(half)))
    }

    #[inline(never)]
    fn rotate_right(self, bits: u32) -> Self {
        let [even, odd] = self.0;
        Self(match bits % 2 {
            0 => [even.rotate_right(bits / 2), odd.rotate_right(bits / 2)],
            _ => [odd.rotate_right(bits / 2), even.rotate_right((bits / 2 + 1) % 32)],
        })
    }
}
