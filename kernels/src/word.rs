//! The words that stages compute with. A stage written over [`Word`] runs on plain integers, on
//! vector lanes, and on the recording word from which GPU kernels are printed.

use std::ops::{Add, BitAnd, BitOr, BitXor, Not};

/// A 32-bit word, or several side by side. Addition wraps.
pub(crate) trait Word:
    Copy
    + Add<Output = Self>
    + BitXor<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + Not<Output = Self>
{
    /// The 64-bit word with as many lanes.
    type Wide: Wide<Half = Self>;

    /// A constant. `self` only lends its context: the instruction set, or the graph being traced.
    fn constant(self, value: u32) -> Self;
    /// `bits` is below 32, here and in the other shifts.
    fn shift_left(self, bits: u32) -> Self;
    fn shift_right(self, bits: u32) -> Self;
    fn swap_bytes(self) -> Self;
    /// The 64-bit word whose low half is `self`.
    fn join(self, high: Self) -> Self::Wide;
    fn widening_mul(self, other: Self) -> Self::Wide;

    /// The low word of `high:self` shifted right by 1 to 31 bits.
    #[inline(always)]
    fn funnel_right(self, high: Self, bits: u32) -> Self {
        self.shift_right(bits) | high.shift_left(32 - bits)
    }

    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        self.funnel_right(self, bits)
    }

    #[inline(always)]
    fn rotate_left(self, bits: u32) -> Self {
        self.rotate_right(32 - bits)
    }

    /// Any bitwise function of three words. A GPU does it in one instruction.
    #[inline(always)]
    fn gate(a: Self, b: Self, c: Self, formula: impl Fn(Self, Self, Self) -> Self) -> Self {
        formula(a, b, c)
    }

    /// Subtracts in place, least significant limb first. Returns all ones if that borrowed.
    #[inline(always)]
    fn subtract_limbs(limbs: &mut [Self], subtrahend: &[Self]) -> Self {
        let zero = limbs[0].constant(0);
        let mut carry = zero.constant(1);
        for (limb, &other) in limbs.iter_mut().zip(subtrahend) {
            (*limb, carry) = (limb.join(zero) + (!other).join(zero) + carry.join(zero)).split();
        }
        carry + zero.constant(u32::MAX)
    }
}

/// A 64-bit word, or several side by side. Addition wraps.
pub(crate) trait Word64: Copy + Add<Output = Self> + BitXor<Output = Self> {
    /// By 1 to 63 bits.
    fn rotate_right(self, bits: u32) -> Self;
}

/// A 64-bit word with as many lanes as a 32-bit one.
pub(crate) trait Wide: Word64 {
    type Half;

    /// The low and the high half.
    fn split(self) -> (Self::Half, Self::Half);
}

pub(crate) type Scalar = std::num::Wrapping<u32>;
type WideScalar = std::num::Wrapping<u64>;

pub(crate) fn scalar(value: u32) -> Scalar {
    std::num::Wrapping(value)
}

impl Word for Scalar {
    type Wide = WideScalar;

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

    fn join(self, high: Self) -> WideScalar {
        std::num::Wrapping(u64::from(high.0) << 32 | u64::from(self.0))
    }

    fn widening_mul(self, other: Self) -> WideScalar {
        std::num::Wrapping(u64::from(self.0) * u64::from(other.0))
    }
}

impl Wide for WideScalar {
    type Half = Scalar;

    fn split(self) -> (Scalar, Scalar) {
        (scalar(self.0 as u32), scalar((self.0 >> 32) as u32))
    }
}

impl Word64 for WideScalar {
    fn rotate_right(self, bits: u32) -> Self {
        Self(self.0.rotate_right(bits))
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
    let bytes = words.into_iter().flat_map(u32::to_le_bytes);
    bytes.take(length).collect()
}

/// The word with its lowest `bytes` bytes set: 1 to 4.
pub(crate) fn low_bytes_mask(bytes: usize) -> u32 {
    u32::MAX >> (32 - 8 * bytes)
}
