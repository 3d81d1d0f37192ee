//! The words that stages compute with. A stage written over [`Word`] runs on plain integers, on
//! vector lanes, and on the recording word from which GPU kernels are printed.

mod bytes;
mod scalar;

use std::ops::{Add, BitAnd, BitOr, BitXor, Not, Sub};

pub(crate) use self::bytes::*;
pub(crate) use self::scalar::Scalar;
use crate::aes::{self, Block};
use crate::table::Page;

/// A word of any width, as far as logic goes.
pub(crate) trait Bits:
    Copy + BitXor<Output = Self> + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self>
{
    /// Any bitwise function of three words; see [`gate!`]. A GPU does it in one instruction.
    #[inline(always)]
    fn gate(a: Self, b: Self, c: Self, formula: impl Fn(Self, Self, Self) -> Self) -> Self {
        formula(a, b, c)
    }

    /// `a ^ b ^ c`, where several calls share `b` and `c`. Their xor is worked out once, unless
    /// three inputs cost no more than two.
    #[inline(always)]
    fn xor3(a: Self, b: Self, c: Self) -> Self {
        a ^ (b ^ c)
    }
}

/// `gate!(a, b, c => formula)` is the formula's value, as one operation on those three variables.
macro_rules! gate {
    ($a:ident, $b:ident, $c:ident => $formula:expr) => {
        $crate::word::Bits::gate(
            $a,
            $b,
            $c,
            #[inline(always)]
            |$a, $b, $c| $formula,
        )
    };
}

/// Gives a type of word its operators, as `operators!([generics] Type: Add add |a, b| sum)`. The
/// `logic` form gives all four bitwise ones, from a body in which `op` stands for `^`, `&` or `|`.
macro_rules! operators {
    ($generics:tt $type:ty: logic |$a:ident, $b:ident, $op:ident| $body:expr) => {
        operators!($generics $type: BitXor bitxor |$a, $b| { let $op = BitXor::bitxor; $body });
        operators!($generics $type: BitAnd bitand |$a, $b| { let $op = BitAnd::bitand; $body });
        operators!($generics $type: BitOr bitor |$a, $b| { let $op = BitOr::bitor; $body });
        operators!($generics $type: Not);
    };
    ([$($generics:tt)*] $type:ty: $trait:ident $method:ident |$a:ident, $b:ident| $body:expr) => {
        impl<$($generics)*> $trait for $type {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $b: Self) -> Self {
                let $a = self;
                $body
            }
        }
    };
    ([$($generics:tt)*] $type:ty: Not) => {
        impl<$($generics)*> Not for $type {
            type Output = Self;

            #[inline(always)]
            fn not(self) -> Self {
                self ^ self.constant(!0)
            }
        }
    };
}

/// A loop written out, as `unroll!(i in [0 1 2] { … })`. On a CPU, an array indexed only by such an
/// `i` stays in registers.
macro_rules! unroll {
    ($index:ident in [$($value:literal)*] $body:block) => {$({
        let $index: usize = $value;
        $body
    })*};
}

pub(crate) use {gate, operators, unroll};

/// A 32-bit word, or several side by side. Addition wraps.
pub(crate) trait Word: Bits + Add<Output = Self> {
    /// The 64-bit word with as many lanes.
    type Wide: Word64;
    /// The same for a hash that never adds or shifts, which frees a GPU to reorder the bits.
    type Interleaved: Bits64;
    /// Whether it is a plain integer. Only those hash messages of any length.
    const IS_SCALAR: bool = false;

    /// A constant. `self` only lends its context: the instruction set, or the graph being traced.
    fn constant(self, value: u32) -> Self;
    /// `bits` is below 32, here and in the other shifts.
    fn shift_left(self, bits: u32) -> Self;
    fn shift_right(self, bits: u32) -> Self;
    fn swap_bytes(self) -> Self;
    /// The 64-bit word whose low half is `self`.
    fn join(self, high: Self) -> Self::Wide;
    /// The low and the high half.
    fn split(wide: Self::Wide) -> [Self; 2];
    /// As [`Self::join`] and [`Self::split`].
    fn interleave(self, high: Self) -> Self::Interleaved;
    fn deinterleave(interleaved: Self::Interleaved) -> [Self; 2];
    fn widening_mul(self, other: Self) -> Self::Wide;
    /// `self × factor + addend`. With a factor of `u32::MAX` it subtracts.
    fn mul_add(self, factor: u32, addend: Self) -> Self;
    /// The entry that byte `byte` names, which has `N` words. That byte is within the page.
    fn look_up<const N: usize>(self, byte: usize, page: Page) -> [Self; N];

    /// How many pages of a [rotated](crate::table::Table::is_rotated) table are at hand: 4, 2 or 1.
    #[inline(always)]
    fn rotated_pages(self) -> usize {
        4
    }

    /// Four of the bytes of `self` and `other`, which are numbered 0 to 7. Each hex digit of
    /// `order` names one, the lowest first.
    #[inline(always)]
    fn pick_bytes(self, other: Self, order: u16) -> Self {
        let mut picked = self.constant(0);
        unroll!(i in [0 1 2 3] {
            let from = u32::from(order >> (4 * i) & 7);
            let byte = if from < 4 { self } else { other }.shift_right(8 * (from % 4));
            picked = picked | (byte & self.constant(0xff)).shift_left(8 * i as u32);
        });
        picked
    }

    /// `addend` and the sum of each byte times its weight.
    #[inline(always)]
    fn dot_bytes(self, weights: [i8; 4], addend: Self) -> Self {
        dot_by_multiplying(self, weights, addend)
    }

    /// AES's S-box on each byte.
    #[inline(always)]
    fn sub_bytes(self) -> Self {
        aes::sub_bytes(self)
    }

    /// Each byte doubled in AES's field, xored with `other`.
    #[inline(always)]
    fn double_bytes_xor(self, other: Self) -> Self {
        double_by_masking(self) ^ other
    }

    /// Four words as a block for [`Self::aes_round`] and [`Self::shift_words`]. Lanes reorder it, so
    /// that each message's 128 bits lie together. Whatever treats all words alike works on either.
    #[inline(always)]
    fn group(words: [Self; 4]) -> Block<Self> {
        words
    }

    #[inline(always)]
    fn ungroup(block: Block<Self>) -> [Self; 4] {
        block
    }

    #[inline(always)]
    fn aes_round(block: Block<Self>, key: Block<Self>) -> Block<Self> {
        aes::round(block, key)
    }

    /// The last three words of `first`, then the first of `second`.
    #[inline(always)]
    fn shift_words(first: Block<Self>, second: Block<Self>) -> Block<Self> {
        [first[1], first[2], first[3], second[0]]
    }

    /// Runs `round` several times. A GPU gets a loop, which fits its instruction cache. So `round`
    /// has to do the same each time, and may use no word but those that it is given.
    #[inline(always)]
    fn repeat<const N: usize>(
        state: &mut [Self; N],
        times: u32,
        _: LastRound,
        round: impl Fn(&mut [Self; N]),
    ) {
        for _ in 0..times {
            round(state);
        }
    }

    /// The low word of `high:self` shifted right by 1 to 31 bits.
    #[inline(always)]
    fn funnel_right(self, high: Self, bits: u32) -> Self {
        self.shift_right(bits) | high.shift_left(32 - bits)
    }

    /// By 0 to 31 bits, here and to the left.
    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        self.shift_right(bits) | self.shift_left((32 - bits) % 32)
    }

    #[inline(always)]
    fn rotate_left(self, bits: u32) -> Self {
        self.rotate_right((32 - bits) % 32)
    }

    /// Subtracts in place, least significant limb first. Returns all ones if that borrowed.
    #[inline(always)]
    fn subtract_limbs(limbs: &mut [Self], subtrahend: &[Self]) -> Self {
        let zero = limbs[0].constant(0);
        let mut carry = zero.constant(1);
        for (limb, &other) in limbs.iter_mut().zip(subtrahend) {
            [*limb, carry] = Self::split(limb.join(zero) + (!other).join(zero) + carry.join(zero));
        }
        carry + zero.constant(u32::MAX)
    }

    /// Runs `work` as a function of its own, so that it is compiled once for all its callers.
    #[inline(never)]
    fn out_of_line(self, work: impl FnOnce()) {
        work();
    }
}

/// Whether a GPU's loop includes the last of the [repeated](Word::repeat) rounds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LastRound {
    InLoop,
    /// It follows the loop, so that the part of it that nothing reads can be dropped.
    WrittenOut,
}

/// A 64-bit word, or several side by side, as far as logic and rotation go.
pub(crate) trait Bits64: Bits {
    /// Whether the word is held as its even and its odd bits. A rotation by 1 or 63 then costs half.
    const IS_INTERLEAVED: bool = false;

    /// A constant, as in [`Word::constant`].
    fn constant(self, value: u64) -> Self;
    /// By 0 to 63 bits, here and to the left.
    fn rotate_right(self, bits: u32) -> Self;

    #[inline(always)]
    fn rotate_left(self, bits: u32) -> Self {
        self.rotate_right((64 - bits) % 64)
    }
}

/// A full 64-bit word. Addition and subtraction wrap.
pub(crate) trait Word64: Bits64 + Add<Output = Self> + Sub<Output = Self> {
    /// By 0 to 63 bits, here and to the right.
    fn shift_left(self, bits: u32) -> Self;
    fn shift_right(self, bits: u32) -> Self;
}
