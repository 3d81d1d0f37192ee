//! SHA-3, as in FIPS 202, and the original Keccak, which differs only in its padding.
//!
//! The state is 25 words of 64 bits, which the standard calls lanes. Word `x + 5y` is its A\[x, y\].

use fastrand::Rng;

use super::{Definition, Shape, parse_bits};
use crate::host::{Incremental, rust_crypto};
use crate::word::{Bits64, Word, gate, unroll};

const SIZES: [usize; 4] = [224, 256, 384, 512];

#[rustfmt::skip]
pub(crate) const ROUND_CONSTANTS: [u64; 24] = [
    0x0000000000000001, 0x0000000000008082, 0x800000000000808a, 0x8000000080008000,
    0x000000000000808b, 0x0000000080000001, 0x8000000080008081, 0x8000000000008009,
    0x000000000000008a, 0x0000000000000088, 0x0000000080008009, 0x000000008000000a,
    0x000000008000808b, 0x800000000000008b, 0x8000000000008089, 0x8000000000008003,
    0x8000000000008002, 0x8000000000000080, 0x000000000000800a, 0x800000008000000a,
    0x8000000080008081, 0x8000000000008080, 0x0000000080000001, 0x8000000080008008,
];

/// How far ρ rotates each word to the left.
#[rustfmt::skip]
const OFFSETS: [u32; 25] = [
     0,  1, 62, 28, 27,
    36, 44,  6, 55, 20,
     3, 10, 43, 25, 39,
    41, 45, 15, 21,  8,
    18,  2, 61, 56, 14,
];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Keccak {
    bits: usize,
    is_sha3: bool,
}

impl Shape for Keccak {
    fn name(&self) -> String {
        format!("{}-{}", if self.is_sha3 { "sha3" } else { "keccak" }, self.bits)
    }

    /// The rate: the state, less twice the digest.
    fn block_bytes(&self) -> usize {
        200 - 2 * self.digest_bytes()
    }

    fn widest_block_bytes(&self) -> usize {
        Self { bits: SIZES[0], ..*self }.block_bytes()
    }

    fn digest_bytes(&self) -> usize {
        self.bits / 8
    }

    fn uses_64_bit_words(&self) -> bool {
        true
    }

    fn padding(&self, length: u64) -> Vec<u8> {
        let bytes = self.block_bytes() - (length % self.block_bytes() as u64) as usize;
        let mut padding = vec![0; bytes];
        padding[0] = if self.is_sha3 { 0x06 } else { 0x01 };
        padding[bytes - 1] |= 0x80;
        padding
    }

    fn init(&self) -> Vec<u32> {
        vec![0; 50]
    }

    fn registers(&self) -> u32 {
        80
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        Some(match (self.is_sha3, self.bits) {
            (true, 224) => rust_crypto::<sha3::Sha3_224>(),
            (true, 256) => rust_crypto::<sha3::Sha3_256>(),
            (true, 384) => rust_crypto::<sha3::Sha3_384>(),
            (true, _) => rust_crypto::<sha3::Sha3_512>(),
            (false, 224) => rust_crypto::<sha3::Keccak224>(),
            (false, 256) => rust_crypto::<sha3::Keccak256>(),
            (false, 384) => rust_crypto::<sha3::Keccak384>(),
            (false, _) => rust_crypto::<sha3::Keccak512>(),
        })
    }
}

impl Definition for Keccak {
    const NAMES: &str = "sha3-N, keccak-N";

    fn parse(name: &str) -> Option<Result<Self, String>> {
        let (family, bits) = name.split_once('-').unwrap_or((name, ""));
        let bits = parse_bits(bits).filter(|bits| SIZES.contains(bits));
        let stage = bits.map(|bits| Self { bits, is_sha3: family == "sha3" });
        let refusal = || format!("{family} has 224, 256, 384 or 512 bits, as in {family}-256");
        matches!(family, "sha3" | "keccak").then(|| stage.ok_or_else(refusal))
    }

    fn random_name(random: &mut Rng) -> String {
        Self { bits: SIZES[random.usize(..SIZES.len())], is_sha3: random.bool() }.name()
    }

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], _: &[W]) {
        let state = &mut state[..50];
        let mut a = [state[0].interleave(state[1]); 25];
        for i in 0..25 {
            a[i] = state[2 * i].interleave(state[2 * i + 1]);
        }
        for (word, halves) in a.iter_mut().zip(block.as_chunks::<2>().0) {
            *word = *word ^ halves[0].interleave(halves[1]);
        }
        let mut behind = 0;
        for &constant in &ROUND_CONSTANTS {
            behind = (behind + lag::<W::Interleaved>()) % 64;
            a = round(a, constant.rotate_right(behind));
        }
        for i in 0..25 {
            [state[2 * i], state[2 * i + 1]] = W::deinterleave(a[i].rotate_left(behind));
        }
    }
}

/// How many bits short every rotation of ρ falls. The other steps treat all bit positions alike, so
/// the state only ends up rotated, which is made good after the last round. With interleaved words, the
/// offsets 1, 2 and 3 become -1, 0 and 1, which makes four 32-bit rotations free instead of three.
#[inline(always)]
fn lag<D: Bits64>() -> u32 {
    if D::IS_INTERLEAVED { 2 } else { 0 }
}

#[inline(always)]
pub(crate) fn round<D: Bits64>(a: [D; 25], constant: u64) -> [D; 25] {
    // θ adds to each word the parity of the column before it and, rotated, of the one after.
    let (mut parity, mut rotated) = ([a[0]; 5], [a[0]; 5]);
    unroll!(x in [0 1 2 3 4] {
        parity[x] = a[x] ^ a[x + 5] ^ a[x + 10] ^ a[x + 15] ^ a[x + 20];
        rotated[x] = parity[x].rotate_left(1);
    });
    let mut next = a;
    unroll!(y in [0 1 2 3 4] {
        // π fills row y from these places, after θ and ρ.
        let mut row = [a[0]; 5];
        unroll!(x in [0 1 2 3 4] {
            let column = (x + 3 * y) % 5;
            let from = column + 5 * x;
            let word = D::xor3(a[from], parity[(column + 4) % 5], rotated[(column + 1) % 5]);
            row[x] = word.rotate_left((64 + OFFSETS[from] - lag::<D>()) % 64);
        });
        // χ
        unroll!(x in [0 1 2 3 4] {
            let (b0, b1, b2) = (row[x], row[(x + 1) % 5], row[(x + 2) % 5]);
            next[x + 5 * y] = gate!(b0, b1, b2 => b0 ^ (!b1 & b2));
        });
    });
    // ι
    next[0] = next[0] ^ next[0].constant(constant);
    next
}
