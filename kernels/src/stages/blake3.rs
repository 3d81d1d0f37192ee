//! BLAKE3, unkeyed, with a 32-byte digest.
//!
//! This is the hash of one chunk, which is all that a header can be. A longer input is a tree of
//! chunks, and the host's `blake3` crate hashes it.

use std::ops::Range;

use fastrand::Rng;

use super::sha256::INITIAL;
use super::{Definition, Shape, TWEAK_WORDS};
use crate::host::{Incremental, incremental};
use crate::word::{Word, unroll};

const CHUNK_BYTES: usize = 1024;
const CHUNK_START: u32 = 1;
const CHUNK_END: u32 = 2;
const ROOT: u32 = 8;

/// Where each message word of the next round comes from.
const PERMUTATION: [usize; 16] = [2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Blake3;

impl Shape for Blake3 {
    fn name(&self) -> String {
        Self::NAMES.into()
    }

    fn block_bytes(&self) -> usize {
        64
    }

    fn digest_bytes(&self) -> usize {
        32
    }

    fn uses_64_bit_words(&self) -> bool {
        false
    }

    fn padding(&self, length: u64) -> Vec<u8> {
        vec![0; (length.max(1).next_multiple_of(64) - length) as usize]
    }

    fn init(&self) -> Vec<u32> {
        INITIAL.into()
    }

    fn longest_device_input(&self) -> usize {
        CHUNK_BYTES
    }

    /// The block's length and its flags. The only chunk is the tree's root.
    fn tweak(&self, bytes: Range<u64>, is_last: bool) -> [u32; TWEAK_WORDS] {
        let start = if bytes.start == 0 { CHUNK_START } else { 0 };
        let end = if is_last { CHUNK_END | ROOT } else { 0 };
        [(bytes.end - bytes.start) as u32, start | end, 0]
    }

    fn independent(&self) -> Option<Box<dyn Incremental>> {
        let state = blake3::Hasher::new();
        Some(incremental(state, |s, bytes| _ = s.update(bytes), |s| s.finalize().as_bytes().into()))
    }
}

impl Definition for Blake3 {
    const NAMES: &str = "blake3";

    fn parse(name: &str) -> Option<Result<Self, String>> {
        (name == Self::NAMES).then_some(Ok(Self))
    }

    fn random_name(_: &mut Rng) -> String {
        Self.name()
    }

    #[inline(always)]
    fn compress<W: Word>(&self, state: &mut [W], block: &[W], tweak: &[W]) {
        // Words 12 and 13 count chunks, so they stay zero.
        let (mut v, mut m) = ([state[0].constant(0); 16], [block[0]; 16]);
        v[..8].copy_from_slice(state);
        for i in 0..4 {
            v[i + 8] = v[0].constant(INITIAL[i]);
        }
        (v[14], v[15]) = (tweak[0], tweak[1]);
        m.copy_from_slice(block);
        unroll!(_round in [0 1 2 3 4 5 6] {
            mix(&mut v, [0, 4, 8, 12], m[0], m[1]);
            mix(&mut v, [1, 5, 9, 13], m[2], m[3]);
            mix(&mut v, [2, 6, 10, 14], m[4], m[5]);
            mix(&mut v, [3, 7, 11, 15], m[6], m[7]);
            mix(&mut v, [0, 5, 10, 15], m[8], m[9]);
            mix(&mut v, [1, 6, 11, 12], m[10], m[11]);
            mix(&mut v, [2, 7, 8, 13], m[12], m[13]);
            mix(&mut v, [3, 4, 9, 14], m[14], m[15]);
            let before = m;
            for i in 0..16 {
                m[i] = before[PERMUTATION[i]];
            }
        });
        for i in 0..8 {
            state[i] = v[i] ^ v[i + 8];
        }
    }
}

/// The function G.
#[inline(always)]
fn mix<W: Word>(v: &mut [W; 16], [a, b, c, d]: [usize; 4], first: W, second: W) {
    v[a] = v[a] + first + v[b];
    v[d] = (v[d] ^ v[a]).rotate_right(16);
    v[c] = v[c] + v[d];
    v[b] = (v[b] ^ v[c]).rotate_right(12);
    v[a] = v[a] + second + v[b];
    v[d] = (v[d] ^ v[a]).rotate_right(8);
    v[c] = v[c] + v[d];
    v[b] = (v[b] ^ v[c]).rotate_right(7);
}
