//! The words that stages compute with. A stage written over [`Word`] runs on plain integers, on
//! vector lanes, and on the recording word from which GPU kernels are printed.

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Not};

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
    type Woven: Bits64;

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
    fn weave(self, high: Self) -> Self::Woven;
    fn unweave(woven: Self::Woven) -> [Self; 2];
    fn widening_mul(self, other: Self) -> Self::Wide;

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

/// A 64-bit word, or several side by side, as far as logic and rotation go.
pub(crate) trait Bits64: Bits {
    /// Whether the word is held as its even and its odd bits. A rotation by 1 or 63 then costs half.
    const IS_WOVEN: bool = false;

    /// A constant, as in [`Word::constant`].
    fn constant(self, value: u64) -> Self;
    /// By 0 to 63 bits, here and to the left.
    fn rotate_right(self, bits: u32) -> Self;

    #[inline(always)]
    fn rotate_left(self, bits: u32) -> Self {
        self.rotate_right((64 - bits) % 64)
    }
}

/// A full 64-bit word. Addition wraps.
pub(crate) trait Word64: Bits64 + Add<Output = Self> {
    /// By 0 to 63 bits.
    fn shift_right(self, bits: u32) -> Self;
}

pub(crate) type Scalar = Wrapping<u32>;

impl Bits for Scalar {}

impl Word for Scalar {
    type Wide = Wrapping<u64>;
    type Woven = Wrapping<u64>;

    fn constant(self, value: u32) -> Self {
        Self(value)
    }

    fn shift_left(self, bits: u32) -> Self {
        Self(self.0 << bits)
    }

    fn shift_right(self, bits: u32) -> Self {
        Self(self.0 >> bits)
    }

    fn swap_bytes(self) -> Self {
        Self(self.0.swap_bytes())
    }

    fn join(self, high: Self) -> Self::Wide {
        Wrapping(joined(&[self.0, high.0]))
    }

    fn split(wide: Self::Wide) -> [Self; 2] {
        halves(wide.0).map(Self)
    }

    fn weave(self, high: Self) -> Self::Woven {
        self.join(high)
    }

    fn unweave(woven: Self::Woven) -> [Self; 2] {
        Self::split(woven)
    }

    fn widening_mul(self, other: Self) -> Self::Wide {
        Wrapping(u64::from(self.0) * u64::from(other.0))
    }
}

impl Bits for Wrapping<u64> {}

impl Word64 for Wrapping<u64> {
    fn shift_right(self, bits: u32) -> Self {
        Self(self.0 >> bits)
    }
}

impl Bits64 for Wrapping<u64> {
    fn constant(self, value: u64) -> Self {
        Self(value)
    }

    fn rotate_right(self, bits: u32) -> Self {
        Self(self.0.rotate_right(bits))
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
