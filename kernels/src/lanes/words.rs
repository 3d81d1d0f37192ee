//! Vector registers as words, with one nonce in each lane.

use std::ops::{Add, BitAnd, BitOr, BitXor, Not};

use fearless_simd::prelude::*;

use crate::word::{Wide, Word, Word64};

#[derive(Clone, Copy)]
pub(super) struct Lanes<S: Simd>(pub S::u32s);

/// Twice the registers, for the same number of lanes. Their order is whatever `join` finds
/// cheapest, and `split` undoes it.
#[derive(Clone, Copy)]
pub(super) struct WideLanes<S: Simd>([Lanes64<S>; 2]);

#[derive(Clone, Copy)]
pub(super) struct Lanes64<S: Simd>(pub S::u64s);

macro_rules! lanewise {
    ($type:ident: $($trait:ident $method:ident),*; |$a:ident, $b:ident, $op:ident| $body:expr) => {$(
        impl<S: Simd> $trait for $type<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($a, $b, $op) = (self.0, other.0, $trait::$method);
                Self($body)
            }
        }
    )*};
}

lanewise!(Lanes: Add add, BitXor bitxor, BitAnd bitand, BitOr bitor; |a, b, op| op(a, b));
lanewise!(Lanes64: Add add, BitXor bitxor; |a, b, op| op(a, b));
lanewise!(WideLanes: Add add, BitXor bitxor; |a, b, op| [op(a[0], b[0]), op(a[1], b[1])]);

impl<S: Simd> Not for Lanes<S> {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        Self(!self.0)
    }
}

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
}

impl<S: Simd> Wide for WideLanes<S> {
    type Half = Lanes<S>;

    #[inline(always)]
    fn split(self) -> (Lanes<S>, Lanes<S>) {
        let [Lanes64(even), Lanes64(odd)] = self.0;
        (
            Lanes(((even & LOW_HALF) | (odd << 32)).bitcast()),
            Lanes(((even >> 32) | (odd & !LOW_HALF)).bitcast()),
        )
    }
}

impl<S: Simd> Word64 for WideLanes<S> {
    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        Self([self.0[0].rotate_right(bits), self.0[1].rotate_right(bits)])
    }
}

impl<S: Simd> Word64 for Lanes64<S> {
    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        Self((self.0 >> bits) | (self.0 << (64 - bits)))
    }
}
