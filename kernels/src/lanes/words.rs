//! Vector registers as words, with one nonce in each lane.

use std::ops::{Add, BitAnd, BitOr, BitXor, Not};

use fearless_simd::prelude::*;

use crate::word::{Bits, Word, Word64, operators};

#[derive(Clone, Copy)]
pub(super) struct Lanes<S: Simd>(pub S::u32s);

/// Twice the registers, for the same number of lanes. Their order is whatever `join` finds
/// cheapest, and `split` undoes it.
#[derive(Clone, Copy)]
pub(super) struct WideLanes<S: Simd>([Lanes64<S>; 2]);

#[derive(Clone, Copy)]
pub(super) struct Lanes64<S: Simd>(pub S::u64s);

operators!([S: Simd] Lanes<S>: logic |a, b, op| Self(op(a.0, b.0)));
operators!([S: Simd] Lanes<S>: Add add |a, b| Self(a.0 + b.0));
operators!([S: Simd] Lanes64<S>: logic |a, b, op| Self(op(a.0, b.0)));
operators!([S: Simd] Lanes64<S>: Add add |a, b| Self(a.0 + b.0));
operators!([S: Simd] WideLanes<S>: logic |a, b, op| Self([op(a.0[0], b.0[0]), op(a.0[1], b.0[1])]));
operators!([S: Simd] WideLanes<S>: Add add |a, b| Self([a.0[0] + b.0[0], a.0[1] + b.0[1]]));

impl<S: Simd> Bits for Lanes<S> {}
impl<S: Simd> Bits for Lanes64<S> {}
impl<S: Simd> Bits for WideLanes<S> {}

const LOW_HALF: u64 = u32::MAX as u64;

impl<S: Simd> Word for Lanes<S> {
    type Wide = WideLanes<S>;

    #[inline(always)]
    fn constant(self, value: u32) -> Self {
        Self(S::u32s::splat(self.0.token(), value))
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        Self(self.0 << bits)
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(self.0 >> bits)
    }

    #[inline(always)]
    fn swap_bytes(self) -> Self {
        Self(self.0.swap_bytes())
    }

    /// Even lanes go to one register and odd lanes to the other, which takes no shuffle.
    #[inline(always)]
    fn join(self, high: Self) -> WideLanes<S> {
        let (low, high): (S::u64s, S::u64s) = (self.0.bitcast(), high.0.bitcast());
        WideLanes([
            Lanes64((low & LOW_HALF) | (high << 32)),
            Lanes64((low >> 32) | (high & !LOW_HALF)),
        ])
    }

    #[inline(always)]
    fn widening_mul(self, other: Self) -> WideLanes<S> {
        let zero = self.constant(0);
        let (a, b) = (self.join(zero).0, other.join(zero).0);
        WideLanes([Lanes64(a[0].0 * b[0].0), Lanes64(a[1].0 * b[1].0)])
    }

    #[inline(always)]
    fn split(WideLanes([Lanes64(even), Lanes64(odd)]): WideLanes<S>) -> [Self; 2] {
        let (low, high) = ((even & LOW_HALF) | (odd << 32), (even >> 32) | (odd & !LOW_HALF));
        [Self(low.bitcast()), Self(high.bitcast())]
    }

    #[inline(never)]
    fn out_of_line(self, work: impl FnOnce()) {
        self.0.token().vectorize(work);
    }
}

impl<S: Simd> Word64 for WideLanes<S> {
    #[inline(always)]
    fn constant(self, value: u64) -> Self {
        Self([self.0[0].constant(value); 2])
    }

    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        Self([self.0[0].rotate_right(bits), self.0[1].rotate_right(bits)])
    }
}

impl<S: Simd> Word64 for Lanes64<S> {
    #[inline(always)]
    fn constant(self, value: u64) -> Self {
        Self(S::u64s::splat(self.0.token(), value))
    }

    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        Self((self.0 >> bits) | (self.0 << ((64 - bits) % 64)))
    }
}
