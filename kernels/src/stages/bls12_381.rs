//! 48 little-endian bytes to their canonical residue in the BLS12-381 base field, without a branch.

use super::{Definition, Shape, fixed_shape, one_name};
use crate::word::{Word, gate};

const LIMBS: usize = 12;

/// The prime p, least significant limb first.
#[rustfmt::skip]
const MODULUS: [u32; LIMBS] = [
    0xffffaaab, 0xb9feffff, 0xb153ffff, 0x1eabfffe, 0xf6b0f624, 0x6730d2a0,
    0xf38512bf, 0x64774b84, 0x434bacd7, 0x4b1ba7b6, 0x397fe69a, 0x1a0111ea,
];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Reduce;

impl Shape for Reduce {
    fixed_shape!(block_bytes: 4 * LIMBS, digest_bytes: 4 * LIMBS, uses_64_bit_words: true);

    fn exact_input(&self) -> Option<usize> {
        Some(4 * LIMBS)
    }

    fn padding(&self, _: u64) -> Vec<u8> {
        Vec::new()
    }

    fn init(&self) -> Vec<u32> {
        vec![0; LIMBS]
    }
}

impl Definition for Reduce {
    one_name!("bls12-381-reduce");

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        let zero = block[0].constant(0);
        // 2^384 / p is 9.84, so this is the true quotient or one less.
        let nine = zero.constant(9);
        let [_, carried] = W::split(block[LIMBS - 2].widening_mul(nine));
        let [_, quotient] = W::split(block[LIMBS - 1].widening_mul(nine) + carried.join(zero));

        let mut modulus = [zero; LIMBS];
        let (mut lows, mut highs) = ([zero; LIMBS], [zero; LIMBS + 1]);
        for i in 0..LIMBS {
            modulus[i] = zero.constant(MODULUS[i]);
            [lows[i], highs[i + 1]] = W::split(quotient.widening_mul(modulus[i]));
        }
        let mut remainder = [zero; LIMBS];
        remainder.copy_from_slice(block);
        W::subtract_limbs(&mut remainder, &lows);
        W::subtract_limbs(&mut remainder, &highs[..LIMBS]);

        // The remainder is below 1.85 p, so one more subtraction is enough.
        let mut reduced = remainder;
        let borrowed = W::subtract_limbs(&mut reduced, &modulus);
        for i in 0..LIMBS {
            let (kept, less) = (remainder[i], reduced[i]);
            state[i] = gate!(borrowed, kept, less => less ^ (borrowed & (kept ^ less)));
        }
    }
}
