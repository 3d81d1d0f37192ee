//! Vector registers as words, with one nonce or message in each lane.

use std::ops::{Add, BitAnd, BitOr, BitXor, Not, Sub};

use fearless_simd::prelude::*;
#[cfg(target_arch = "x86_64")]
use {
    fearless_simd::{Avx512, u64x8},
    std::arch::x86_64::_mm512_ternarylogic_epi64,
};

#[cfg(target_arch = "x86_64")]
use super::x86;
use crate::aes::{self, Block};
use crate::table::Page;
use crate::word::{
    Bits, Bits64, Word, Word64, dot_by_multiplying, double_by_masking, operators, unroll,
};

/// Those of AVX-512.
pub(super) const MAX_LANES: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Lanes<S: Simd>(pub S::u32s);

/// The 64-bit words of the even lanes alone. Those of all the lanes would take two registers each,
/// and no 64-bit hash would then fit the registers. So such code runs twice: see [`in_halves`].
#[derive(Clone, Copy)]
pub(super) struct Lanes64<S: Simd>(pub S::u64s);

operators!([S: Simd] Lanes<S>: logic |a, b, op| Self(op(a.0, b.0)));
operators!([S: Simd] Lanes<S>: Add add |a, b| Self(a.0 + b.0));
operators!([S: Simd] Lanes64<S>: logic |a, b, op| Self(op(a.0, b.0)));
operators!([S: Simd] Lanes64<S>: Add add |a, b| Self(a.0 + b.0));
operators!([S: Simd] Lanes64<S>: Sub sub |a, b| Self(a.0 - b.0));

impl<S: Simd> Bits for Lanes<S> {}

impl<S: Simd> Bits for Lanes64<S> {
    #[inline(always)]
    fn xor3(a: Self, b: Self, c: Self) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = a.0.token().level().as_avx512() {
            let [x, y, z] = [a.0.as_slice(), b.0.as_slice(), c.0.as_slice()];
            return Self(S::u64s::from_slice(a.0.token(), ternary_xor(avx512, x, y, z).as_slice()));
        }
        a ^ (b ^ c)
    }
}

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    /// The compiler would find the shared xor, and spend an instruction on it.
    #[inline(always)]
    fn ternary_xor(simd: Avx512, a: &[u64], b: &[u64], c: &[u64]) -> u64x8<Avx512> {
        let load = |lanes| u64x8::from_slice(simd, lanes).into();
        _mm512_ternarylogic_epi64::<0x96>(load(a), load(b), load(c)).simd_into(simd)
    }
);

const LOW_HALF: u64 = u32::MAX as u64;

impl<S: Simd> Lanes<S> {
    /// Each even lane as the low half of a word, and the next lane as its high half.
    #[inline(always)]
    fn pairs(self) -> S::u64s {
        self.0.bitcast()
    }

    /// A round of AES on each 128 bits.
    #[inline(always)]
    fn aes_round_on_each(self, key: Self) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(next) = x86::aes_round::<S>(self.0, key.0) {
            return Self(next);
        }
        let mut copy = self.0;
        aes_rounds_by_table(copy.as_mut_slice());
        Self(copy) ^ key
    }

    /// The odd lanes, moved to the even ones' places.
    #[inline(always)]
    pub(super) fn odd_lanes(self) -> Self {
        Self((self.pairs() >> 32).bitcast())
    }

    /// The even lanes, with [`Self::odd_lanes`] moved back between them.
    #[inline(always)]
    pub(super) fn with_odd_lanes(self, odd: Self) -> Self {
        Self(self.join(odd).0.bitcast())
    }
}

/// Each word of the entries with these indices.
#[inline(never)]
fn gather<const N: usize>(indices: &[u32], page: Page) -> [[u32; MAX_LANES]; N] {
    let (entries, mut found) = (page.words().as_chunks::<N>().0, [[0; MAX_LANES]; N]);
    for (lane, &index) in (0..MAX_LANES).zip(indices) {
        for (part, word) in found.iter_mut().zip(entries[index as usize]) {
            part[lane] = word;
        }
    }
    found
}

#[cold]
#[inline(never)]
fn sub_bytes_by_table(words: &mut [u32]) {
    let sbox = &*aes::SBOX;
    for word in words {
        *word = u32::from_le_bytes(word.to_le_bytes().map(|byte| sbox[usize::from(byte)]));
    }
}

#[cold]
#[inline(never)]
fn aes_rounds_by_table(words: &mut [u32]) {
    for block in words.as_chunks_mut().0 {
        *block = aes::round_on_integers(*block);
    }
}

/// Runs `work`, which turns the first `inputs` of `words` into the first `outputs`. If it uses
/// 64-bit words, it runs for the even lanes, and again for the odd ones moved to their places.
#[inline(always)]
pub(super) fn in_halves<S: Simd, const N: usize>(
    uses_64_bit_words: bool,
    words: &mut [Lanes<S>; N],
    [inputs, outputs]: [usize; 2],
    mut work: impl FnMut(&mut [Lanes<S>; N]),
) {
    if !uses_64_bit_words {
        return work(words);
    }
    let mut odd = [words[0]; N];
    for i in 0..inputs {
        odd[i] = words[i].odd_lanes();
    }
    work(words);
    work(&mut odd);
    for i in 0..outputs {
        words[i] = words[i].with_odd_lanes(odd[i]);
    }
}

impl<S: Simd> Word for Lanes<S> {
    type Wide = Lanes64<S>;
    type Interleaved = Lanes64<S>;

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

    #[inline(always)]
    fn join(self, high: Self) -> Lanes64<S> {
        Lanes64((self.pairs() & LOW_HALF) | (high.pairs() << 32))
    }

    /// The odd lanes are left with whatever is cheapest.
    #[inline(always)]
    fn split(Lanes64(wide): Lanes64<S>) -> [Self; 2] {
        [Self(wide.bitcast()), Self((wide >> 32).bitcast())]
    }

    #[inline(always)]
    fn widening_mul(self, other: Self) -> Lanes64<S> {
        Lanes64((self.pairs() & LOW_HALF) * (other.pairs() & LOW_HALF))
    }

    #[inline(always)]
    fn mul_add(self, factor: u32, addend: Self) -> Self {
        Self(self.0 * factor + addend.0)
    }

    #[inline(always)]
    fn look_up<const N: usize>(self, byte: usize, page: Page) -> [Self; N] {
        let indices = (self.0 >> (8 * byte as u32)) & 0xff;
        #[cfg(target_arch = "x86_64")]
        if let Some(parts) = x86::look_up::<S, N>(indices, page.words()) {
            return parts.map(Self);
        }
        let (found, mut parts) = (gather::<N>(indices.as_slice(), page), [self; N]);
        for i in 0..N {
            parts[i] = Self(S::u32s::from_slice(self.0.token(), &found[i][..S::u32s::LEN]));
        }
        parts
    }

    #[inline(always)]
    fn dot_bytes(self, weights: [i8; 4], addend: Self) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(sum) =
            x86::dot_bytes::<S>(self.0, self.constant(crate::word::packed(weights)).0)
        {
            return Self(sum) + addend;
        }
        dot_by_multiplying(self, weights, addend)
    }

    #[inline(always)]
    fn sub_bytes(self) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(substituted) = x86::sub_bytes_xor::<S>(self.0, self.constant(0).0) {
            return Self(substituted);
        }
        let mut copy = self.0;
        sub_bytes_by_table(copy.as_mut_slice());
        Self(copy)
    }

    #[inline(always)]
    fn double_bytes_xor(self, other: Self) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(doubled) = x86::double_bytes_xor::<S>(self.0, other.0) {
            return Self(doubled);
        }
        double_by_masking(self) ^ other
    }

    #[inline(always)]
    fn group([a, b, c, d]: [Self; 4]) -> Block<Self> {
        let (ac, bd) = (a.0.interleave(c.0), b.0.interleave(d.0));
        let (early, late) = (ac.0.interleave(bd.0), ac.1.interleave(bd.1));
        [Self(early.0), Self(early.1), Self(late.0), Self(late.1)]
    }

    #[inline(always)]
    fn ungroup(block: Block<Self>) -> [Self; 4] {
        let (early, late) =
            (block[0].0.deinterleave(block[1].0), block[2].0.deinterleave(block[3].0));
        let ((a, c), (b, d)) = (early.0.deinterleave(late.0), early.1.deinterleave(late.1));
        [Self(a), Self(b), Self(c), Self(d)]
    }

    #[inline(always)]
    fn aes_round(mut block: Block<Self>, key: Block<Self>) -> Block<Self> {
        unroll!(i in [0 1 2 3] { block[i] = block[i].aes_round_on_each(key[i]); });
        block
    }

    #[inline(always)]
    fn shift_words(mut first: Block<Self>, second: Block<Self>) -> Block<Self> {
        unroll!(i in [0 1 2 3] { first[i].0 = first[i].0.slide_within_blocks::<1>(second[i].0); });
        first
    }

    #[inline(always)]
    fn interleave(self, high: Self) -> Self::Interleaved {
        self.join(high)
    }

    #[inline(always)]
    fn deinterleave(interleaved: Self::Interleaved) -> [Self; 2] {
        Self::split(interleaved)
    }

    #[inline(never)]
    fn out_of_line(self, work: impl FnOnce()) {
        self.0.token().vectorize(work);
    }
}

impl<S: Simd> Bits64 for Lanes64<S> {
    #[inline(always)]
    fn constant(self, value: u64) -> Self {
        Self(S::u64s::splat(self.0.token(), value))
    }

    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        Self((self.0 >> bits) | (self.0 << ((64 - bits) % 64)))
    }
}

impl<S: Simd> Word64 for Lanes64<S> {
    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        Self(self.0 << bits)
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(self.0 >> bits)
    }
}
