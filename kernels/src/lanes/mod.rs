//! Searching and batch hashing on the CPU: the stages' own code on vector lanes, or the SHA extensions.

mod batch;
mod remaining;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod sha_extensions;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod unrolled;
mod vector;
mod words;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x86;

use std::fmt;

use fearless_simd::Level;

use crate::chain::Chain;
use crate::order::Order;
use crate::proof_of_work::ProofOfWork;
use crate::stages::Blocks;

/// A set of instructions that this processor has. Only detection can make one.
#[derive(Clone, Copy)]
pub struct CpuPath(InstructionSet);

#[derive(Clone, Copy)]
enum InstructionSet {
    /// Whatever every processor of this architecture has: SSE2, NEON, or plain integers.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Sha(sha_extensions::ShaExtensions),
    #[cfg(target_arch = "x86_64")]
    Unrolled(unrolled::Unrolled),
}

impl CpuPath {
    /// The vector widths, narrowest first.
    pub fn vector_widths() -> Vec<Self> {
        let level = Level::new();
        let found = [
            Some(InstructionSet::Baseline),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().map(InstructionSet::Avx2),
            #[cfg(target_arch = "x86_64")]
            level.as_avx512().map(InstructionSet::Avx512),
        ];
        let _ = level; // Only x86 uses it.
        found.into_iter().flatten().map(Self).collect()
    }

    /// Every path that can search `pow`. Which is fastest depends on the processor.
    pub fn available(pow: &ProofOfWork) -> Vec<Self> {
        let special: [Option<InstructionSet>; _] = [
            #[cfg(target_arch = "x86_64")]
            sha_extensions::ShaExtensions::detect(pow.chain()).map(InstructionSet::Sha),
            #[cfg(target_arch = "x86_64")]
            unrolled::Unrolled::detect(pow).map(InstructionSet::Unrolled),
        ];
        let _ = pow; // Only x86 uses it.
        Self::vector_widths().into_iter().chain(special.into_iter().flatten().map(Self)).collect()
    }

    /// Gets ready to search one header. The path must be [available](Self::available) for `pow`.
    pub fn load<'a>(self, pow: &'a ProofOfWork, header: &[u8]) -> LoadedHeader<'a> {
        LoadedHeader { path: self, pow, stages: remaining::blocks(pow, header) }
    }

    /// The digests, end to end, of messages of one length that the chain takes on a device. The path
    /// must be one of the [vector widths](Self::vector_widths).
    pub fn digests(self, chain: &Chain, messages: &[&[u8]]) -> Vec<u8> {
        let run = |messages: &[&[u8]]| match self.0 {
            InstructionSet::Baseline => batch::run(vector::baseline(), chain, messages),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(simd) => batch::run(simd, chain, messages),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(simd) => batch::run(simd, chain, messages),
            #[cfg(target_arch = "x86_64")]
            _ => panic!("{self} is not a vector width"),
        };
        match chain.order().map(Order::field) {
            _ if messages.is_empty() => Vec::new(),
            None => run(messages),
            Some(field) => messages
                .chunk_by(|a, b| a[field.clone()] == b[field.clone()])
                .flat_map(run)
                .collect(),
        }
    }
}

impl fmt::Display for CpuPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            InstructionSet::Baseline if cfg!(target_arch = "aarch64") => "NEON",
            InstructionSet::Baseline if cfg!(target_arch = "x86_64") => "SSE2",
            InstructionSet::Baseline => "portable",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Sha(_) => "SHA extensions",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Unrolled(_) => "unrolled vector code",
        })
    }
}

/// A header whose constant blocks have been absorbed.
pub struct LoadedHeader<'a> {
    path: CpuPath,
    pow: &'a ProofOfWork,
    stages: Vec<Blocks<'a>>,
}

/// What a path is asked to try. It tries whole groups of lanes, so it may run past `count`.
#[derive(Clone, Copy)]
struct Scan<'a> {
    pow: &'a ProofOfWork,
    stages: &'a [Blocks<'a>],
    first_nonce: u64,
    count: u32,
    rank_limit: u32,
}

impl LoadedHeader<'_> {
    /// The offsets, in rising order, of the nonces whose rank is at most `rank_limit`. As on a GPU,
    /// the indices must not cross a multiple of 2^32.
    pub fn candidates(&self, first_index: u64, count: u32, rank_limit: u32) -> Vec<u32> {
        let first_nonce = first_index * u64::from(self.pow.layout().nonce_step);
        let scan = Scan { pow: self.pow, stages: &self.stages, first_nonce, count, rank_limit };
        let mut found = match self.path.0 {
            InstructionSet::Baseline => vector::run(vector::baseline(), scan),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(simd) => vector::run(simd, scan),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(simd) => vector::run(simd, scan),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Sha(extensions) => extensions.run(scan),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Unrolled(unrolled) => unrolled.run(scan),
        };
        found.retain(|&offset| offset < count);
        found
    }
}
