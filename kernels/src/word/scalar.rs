//! Plain integers as words.

use std::num::Wrapping;

use super::{Bits, Bits64, Word, Word64, halves, joined};
use crate::aes::{self, Block};
use crate::table::Page;

pub(crate) type Scalar = Wrapping<u32>;

impl Bits for Scalar {}

impl Word for Scalar {
    type Wide = Wrapping<u64>;
    type Interleaved = Wrapping<u64>;
    const IS_SCALAR: bool = true;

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

    fn interleave(self, high: Self) -> Self::Interleaved {
        self.join(high)
    }

    fn deinterleave(interleaved: Self::Interleaved) -> [Self; 2] {
        Self::split(interleaved)
    }

    fn widening_mul(self, other: Self) -> Self::Wide {
        Wrapping(u64::from(self.0) * u64::from(other.0))
    }

    fn mul_add(self, factor: u32, addend: Self) -> Self {
        self * Self(factor) + addend
    }

    #[inline(always)]
    fn aes_round(block: Block<Self>, key: Block<Self>) -> Block<Self> {
        aes::xor(aes::round_on_integers(block.map(|word| word.0)).map(Self), key)
    }

    #[inline(always)]
    fn look_up<const N: usize>(self, byte: usize, page: Page) -> [Self; N] {
        let entry = page.entry(self.0, byte);
        std::array::from_fn(|part| Self(entry[part]))
    }
}

impl Bits for Wrapping<u64> {}

impl Word64 for Wrapping<u64> {
    fn shift_left(self, bits: u32) -> Self {
        Self(self.0 << bits)
    }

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
