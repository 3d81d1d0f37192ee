//! The x86 instructions that `fearless_simd` has no name for: AES, products of bytes and look-ups. Each
//! function gives `None` where the processor lacks them.

use std::arch::x86_64::*;
use std::arch::{asm, is_x86_feature_detected};
use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, kernel, u32x8, u32x16};

/// Not part of the AVX2 level, though nearly every such processor has the first.
static HAS_AES_AND_VAES: LazyLock<[bool; 2]> =
    LazyLock::new(|| [is_x86_feature_detected!("aes"), is_x86_feature_detected!("vaes")]);

/// Defines a function of two vectors from its AVX-512 and its AVX2 form.
macro_rules! by_width {
    ($(#[$doc:meta])* $name:ident($a:ident, $b:ident) { $wide:expr, $narrow:expr }) => {
        $(#[$doc])*
        #[inline(always)]
        pub(super) fn $name<S: Simd>(a: S::u32s, b: S::u32s) -> Option<S::u32s> {
            kernel!(
                #[inline(always)]
                fn wide(simd: Avx512, a: &[u32], b: &[u32]) -> u32x16<Avx512> {
                    let $a: __m512i = u32x16::from_slice(simd, a).into();
                    let $b: __m512i = u32x16::from_slice(simd, b).into();
                    $wide.simd_into(simd)
                }
            );
            kernel!(
                #[inline(always)]
                fn narrow(simd: Avx2, a: &[u32], b: &[u32]) -> Option<u32x8<Avx2>> {
                    let $a: __m256i = u32x8::from_slice(simd, a).into();
                    let $b: __m256i = u32x8::from_slice(simd, b).into();
                    let result: Option<__m256i> = $narrow;
                    Some(result?.simd_into(simd))
                }
            );
            let (simd, a, b) = (a.token(), a.as_slice(), b.as_slice());
            Some(match S::u32s::LEN {
                16 => S::u32s::from_slice(simd, wide(simd.level().as_avx512()?, a, b).as_slice()),
                8 => S::u32s::from_slice(simd, narrow(simd.level().as_avx2()?, a, b)?.as_slice()),
                _ => return None,
            })
        }
    };
}

/// An AES instruction on both halves of a 256-bit vector. The intrinsics could not be inlined into
/// code that is compiled for AVX2 alone.
macro_rules! aes_instruction {
    ($name:literal, $state:expr, $key:expr) => {{
        let (mut state, key, [has_aes, has_vaes]) = ($state, $key, *HAS_AES_AND_VAES);
        if has_aes && has_vaes {
            // SAFETY: the instruction was just detected, and touches only its operands.
            unsafe {
                asm!(concat!($name, " {0}, {0}, {1}"), inout(ymm_reg) state, in(ymm_reg) key,
                    options(nomem, nostack, preserves_flags));
            }
            Some(state)
        } else if has_aes {
            let (mut low, mut high) =
                (_mm256_castsi256_si128(state), _mm256_extracti128_si256::<1>(state));
            // SAFETY: as above.
            unsafe {
                asm!(concat!($name, " {0}, {0}, {2}"), concat!($name, " {1}, {1}, {3}"),
                    inout(xmm_reg) low, inout(xmm_reg) high,
                    in(xmm_reg) _mm256_castsi256_si128(key),
                    in(xmm_reg) _mm256_extracti128_si256::<1>(key),
                    options(nomem, nostack, preserves_flags));
            }
            Some(_mm256_set_m128i(high, low))
        } else {
            None
        }
    }};
}

by_width! {
    /// A round of AES on each 128 bits.
    aes_round(state, key) {
        _mm512_aesenc_epi128(state, key),
        aes_instruction!("vaesenc", state, key)
    }
}

/// The S-box's affine map, as the rows of a matrix of bits.
const AFFINE_MAP: u64 = 0xf1e3_c78f_1f3e_7cf8;

by_width! {
    /// AES's S-box on each byte, xored with `other`. A last round does that once ShiftRows is undone.
    sub_bytes_xor(bytes, other) {
        _mm512_xor_si512(
            _mm512_gf2p8affineinv_epi64_epi8::<0x63>(bytes, _mm512_set1_epi64(AFFINE_MAP as i64)),
            other,
        ),
        {
            let order = _mm_setr_epi8(0, 13, 10, 7, 4, 1, 14, 11, 8, 5, 2, 15, 12, 9, 6, 3);
            let unshifted = _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
            aes_instruction!("vaesenclast", unshifted, other)
        }
    }
}

by_width! {
    /// Each byte doubled in AES's field, xored with `other`.
    double_bytes_xor(bytes, other) {
        _mm512_xor_si512(_mm512_gf2p8mul_epi8(bytes, _mm512_set1_epi8(2)), other),
        {
            let carries = _mm256_cmpgt_epi8(_mm256_setzero_si256(), bytes);
            let reduction = _mm256_and_si256(carries, _mm256_set1_epi8(0x1b));
            Some(_mm256_xor_si256(_mm256_xor_si256(_mm256_add_epi8(bytes, bytes), other), reduction))
        }
    }
}

by_width! {
    /// Each word's bytes, weighted by the signed bytes of the other's.
    dot_bytes(bytes, weights) {
        _mm512_dpbusd_epi32(_mm512_setzero_si512(), bytes, weights),
        {
            // Multiplying pairs of bytes at once would saturate.
            let even = _mm256_and_si256(bytes, _mm256_set1_epi16(0xff));
            let even_weights = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(weights));
            let (odd, odd_weights) = (_mm256_srli_epi16::<8>(bytes), _mm256_srai_epi16::<8>(weights));
            Some(_mm256_add_epi32(
                _mm256_madd_epi16(even, even_weights),
                _mm256_madd_epi16(odd, odd_weights),
            ))
        }
    }
}

/// The entries of `page` with these indices, word by word. Permuting each 32 words of the page and
/// choosing among the results is faster than loading for each lane, up to 256 words.
#[inline(always)]
pub(super) fn look_up<S: Simd, const N: usize>(
    indices: S::u32s,
    page: &[u32],
) -> Option<[S::u32s; N]> {
    kernel!(
        #[inline(never)]
        fn find<const WORDS: usize>(
            simd: Avx512,
            indices: &[u32],
            page: &[u32],
        ) -> [u32x16<Avx512>; WORDS] {
            let load = |words: &[u32]| -> __m512i { u32x16::from_slice(simd, words).into() };
            let first = _mm512_mullo_epi32(load(indices), _mm512_set1_epi32(WORDS as i32));
            let (sections, mut found) = (_mm512_srli_epi32::<5>(first), [first; WORDS]);
            for (number, section) in (0..).zip(page.as_chunks::<32>().0) {
                let is_here = _mm512_cmpeq_epi32_mask(sections, _mm512_set1_epi32(number));
                let (low, high) = (load(&section[..16]), load(&section[16..]));
                for (part, word) in (0..).zip(&mut found) {
                    let places = _mm512_add_epi32(first, _mm512_set1_epi32(part));
                    *word = _mm512_mask_mov_epi32(
                        *word,
                        is_here,
                        _mm512_permutex2var_epi32(low, places, high),
                    );
                }
            }
            let mut words = [u32x16::splat(simd, 0); WORDS];
            for part in 0..WORDS {
                words[part] = found[part].simd_into(simd);
            }
            words
        }
    );
    let simd = indices.token();
    let avx512 = simd.level().as_avx512().filter(|_| S::u32s::LEN == 16 && page.len() <= 256)?;
    let (found, mut parts) = (find::<N>(avx512, indices.as_slice(), page), [indices; N]);
    for i in 0..N {
        parts[i] = S::u32s::from_slice(simd, found[i].as_slice());
    }
    Some(parts)
}
