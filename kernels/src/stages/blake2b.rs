//! BLAKE2b, as in RFC 7693: any digest length, with or without a key.

use std::ops::Range;

use blake2b_simd::Params;
use fastrand::Rng;

use super::sha512::INITIAL;
use super::{Definition, Shape, TWEAK_WORDS, parse_bits};
use crate::host::{Incremental, incremental};
use crate::word::{Bits64, Word, Word64, halves, unroll};

const BLOCK_BYTES: usize = 128;
const MAX_KEY_BYTES: usize = 64;

pub(super) const SIGMA: [[usize; 16]; 10] = [
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
    [14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3],
    [11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4],
    [7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8],
    [9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13],
    [2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9],
    [12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11],
    [13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10],
    [6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5],
    [10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0],
];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Blake2b {
    digest_bytes: usize,
    key: Vec<u8>,
}

impl Blake2b {
    pub(super) fn set_key(&mut self, digits: &str) -> Result<(), String> {
        self.key =
            hex::decode(digits).map_err(|_| "a BLAKE2b key is an even number of hex digits")?;
        match self.key.len() {
            ..=MAX_KEY_BYTES => Ok(()),
            bytes => Err(format!("a BLAKE2b key has at most {MAX_KEY_BYTES} bytes, not {bytes}")),
        }
    }
}

impl Shape for Blake2b {
    fn name(&self) -> String {
        match (self.digest_bytes * 8, self.key.len()) {
            (bits, 0) => format!("blake2b-{bits}"),
            (bits, bytes) => format!("blake2b-{bits}(key=<{bytes} bytes>)"),
        }
    }

    fn block_bytes(&self) -> usize {
        BLOCK_BYTES
    }

    fn digest_bytes(&self) -> usize {
        self.digest_bytes
    }

    /// The key fills a block of its own. Without a key there is no such block.
    fn key_block(&self) -> Vec<u8> {
        let mut block = self.key.clone();
        block.resize(self.key.len().next_multiple_of(BLOCK_BYTES), 0);
        block
    }

    fn uses_64_bit_words(&self) -> bool {
        true
    }

    fn padding(&self, length: u64) -> Vec<u8> {
        vec![0; (length.max(1).next_multiple_of(BLOCK_BYTES as u64) - length) as usize]
    }

    fn init(&self) -> Vec<u32> {
        let mut h = INITIAL;
        h[0] ^= 0x0101_0000 ^ (self.key.len() as u64) << 8 ^ self.digest_bytes as u64;
        h.into_iter().flat_map(halves).collect()
    }

    /// The count of bytes so far, and a word of all ones in the last block.
    fn tweak(&self, bytes: Range<u64>, is_last: bool) -> [u32; TWEAK_WORDS] {
        let [low, high] = halves(bytes.end);
        [low, high, if is_last { u32::MAX } else { 0 }]
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        let state = Params::new().hash_length(self.digest_bytes).key(&self.key).to_state();
        Some(incremental(state, |s, bytes| _ = s.update(bytes), |s| s.finalize().as_bytes().into()))
    }
}

impl Definition for Blake2b {
    const NAMES: &str = "blake2b-N, blake2b-N(key=HEX)";

    fn parse(name: &str) -> Option<Result<Self, String>> {
        let bits = name.strip_prefix("blake2b")?.strip_prefix('-').and_then(parse_bits);
        let bits = bits.filter(|bits| bits % 8 == 0 && (8..=512).contains(bits));
        let stage = bits.map(|bits| Self { digest_bytes: bits / 8, key: Vec::new() });
        Some(
            stage.ok_or("BLAKE2b has a multiple of 8 from 8 to 512 bits, as in blake2b-256".into()),
        )
    }

    fn random_name(random: &mut Rng) -> String {
        let key: Vec<u8> = (0..random.usize(..=MAX_KEY_BYTES)).map(|_| random.u8(..)).collect();
        format!("blake2b-{}(key={})", 8 * random.u32(1..=64), hex::encode(key))
    }

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]) {
        let (state, block) = (&mut state[..16], &block[..32]);
        let mut m = [state[0].join(state[0]); 16];
        let mut v = m;
        for i in 0..16 {
            m[i] = block[2 * i].join(block[2 * i + 1]);
        }
        for i in 0..8 {
            v[i] = state[2 * i].join(state[2 * i + 1]);
            v[i + 8] = v[i].constant(INITIAL[i]);
        }
        v[12] = v[12] ^ tweak[0].join(tweak[1]);
        v[14] = v[14] ^ tweak[2].join(tweak[2]);
        all_rounds(&mut v, &m);
        for i in 0..8 {
            let [low, high] = W::split(v[i] ^ v[i + 8]);
            state[2 * i] = state[2 * i] ^ low;
            state[2 * i + 1] = state[2 * i + 1] ^ high;
        }
    }
}

/// Each round mixes the columns, then the diagonals.
#[inline(always)]
pub(crate) fn all_rounds<D: Word64>(v: &mut [D; 16], m: &[D; 16]) {
    unroll!(round in [0 1 2 3 4 5 6 7 8 9 10 11] {
        let s = SIGMA[round % 10];
        mix(v, [0, 4, 8, 12], m[s[0]], m[s[1]]);
        mix(v, [1, 5, 9, 13], m[s[2]], m[s[3]]);
        mix(v, [2, 6, 10, 14], m[s[4]], m[s[5]]);
        mix(v, [3, 7, 11, 15], m[s[6]], m[s[7]]);
        mix(v, [0, 5, 10, 15], m[s[8]], m[s[9]]);
        mix(v, [1, 6, 11, 12], m[s[10]], m[s[11]]);
        mix(v, [2, 7, 8, 13], m[s[12]], m[s[13]]);
        mix(v, [3, 4, 9, 14], m[s[14]], m[s[15]]);
    });
}

/// The function G.
#[inline(always)]
fn mix<D: Word64>(v: &mut [D; 16], [a, b, c, d]: [usize; 4], first: D, second: D) {
    v[a] = v[a] + first + v[b];
    v[d] = (v[d] ^ v[a]).rotate_right(32);
    v[c] = v[c] + v[d];
    v[b] = (v[b] ^ v[c]).rotate_right(24);
    v[a] = v[a] + second + v[b];
    v[d] = (v[d] ^ v[a]).rotate_right(16);
    v[c] = v[c] + v[d];
    v[b] = (v[b] ^ v[c]).rotate_right(63);
}
