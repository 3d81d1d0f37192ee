//! 48 little-endian bytes to their canonical residue in the BLS12-381 base field, without a branch.

use super::{Definition, Position};
use crate::word::{Wide, Word};

const LIMBS: usize = 12;

/// The prime p, least significant limb first.
const MODULUS: [u32; LIMBS] = [0xffffaaab, 0xb9feffff, 0xb153ffff, 0x1eabfffe, 0xf6b0f624, 0x6730d2a0, 0xf38512bf, 0x64774b84, 0x434bacd7, 0x4b1ba7b6, 0x397fe69a, 0x1a0111ea];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Reduce;

impl Definition for Reduce {
    const NAMES: &str = "bls12-381-reduce";
    const BLOCK_BYTES: usize = 4 * LIMBS;
    const EXACT_INPUT: Option<usize> = Some(Self::BLOCK_BYTES);

    fn parse(name: &str) -> Option<Result<Self, String>> {
        (name == Self::NAMES).then_some(Ok(Self))
    }

    fn name(&self) -> String {
        Self::NAMES.into()
    }

    fn digest_bytes(&self) -> usize {
        Self::BLOCK_BYTES
    }

    fn padding(&self, _: u64) -> Vec<u8> {
        Vec::new()
    }

    fn init(&self) -> Vec<u32> {
        vec![0; LIMBS]
    }

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: Position<W>) {
        let zero = block[0].constant(0);
        // 2^384 / p is 9.84, so this is the true quotient or one less.
        let nine = zero.constant(9);
        let (_, carried) = block[LIMBS - 2].widening_mul(nine).split();
        let (_, quotient) = (block[LIMBS - 1].widening_mul(nine) + carried.join(zero)).split();

        let mut modulus = [zero; LIMBS];
        let (mut lows, mut highs) = ([zero; LIMBS], [zero; LIMBS + 1]);
        for i in 0..LIMBS {
            modulus[i] = zero.constant(MODULUS[i]);
            (lows[i], highs[i + 1]) = quotient.widening_mul(modulus[i]).split();
        }
        let mut remainder = [zero; LIMBS];
        remainder.copy_from_slice(block);
        W::subtract_limbs(&mut remainder, &lows);
        W::subtract_limbs(&mut remainder, &highs[..LIMBS]);

        // The remainder is below 1.85 p, so one more subtraction is enough.
        let mut reduced = remainder;
        let borrowed = W::subtract_limbs(&mut reduced, &modulus);
        for i in 0..LIMBS {
            state[i] = W::gate(borrowed, remainder[i], reduced[i], #[inline(always)] |mask, a, b| b ^ (mask & (a ^ b)));
        }
    }
}
