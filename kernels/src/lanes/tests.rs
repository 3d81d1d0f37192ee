//! Whole digests from vector lanes, where a search shows only 32 bits.

use fearless_simd::prelude::*;

use super::words::Lanes;
use super::{CpuPath, InstructionSet, vector};
use crate::word::{bytes_of, words_of};
use crate::{Chain, fuse};

impl CpuPath {
    /// The chain's digest, as the last even lane computes it.
    pub(crate) fn digest(self, chain: &Chain, message: &[u8]) -> Vec<u8> {
        match self.0 {
            InstructionSet::Baseline => digest(vector::baseline(), chain, message),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(simd) => digest(simd, chain, message),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(simd) => digest(simd, chain, message),
            #[cfg(target_arch = "x86_64")]
            _ => panic!("{self} is not a vector width"),
        }
    }
}

fn digest<S: Simd>(simd: S, chain: &Chain, message: &[u8]) -> Vec<u8> {
    let last = S::u32s::LEN - 2;
    // The other lanes hold other messages, so that any mixing of lanes shows.
    let lanes = |word: u32| Lanes::<S>(S::u32s::from_fn(simd, |lane| word ^ (last ^ lane) as u32));
    let mut keys = fuse::key_words(chain.stages()).into_iter().map(lanes);
    let words = (words_of(message).map(lanes).collect(), message.len());
    let wanted = chain.digest_bytes().div_ceil(4);
    let digest = fuse::digest(chain.stages(), lanes(0), words, wanted, || keys.next().unwrap());
    bytes_of(digest.iter().map(|word| word.0[last]), chain.digest_bytes())
}
