//! The computation inside hashloom: hash stages, the compiler that fuses a chain of them into a
//! GPU kernel, and the CPU's vector lanes. Nothing here does I/O or talks to a driver.
//!
//! This crate serves `hashloom` alone, which pins its exact version. Programs should use that
//! crate's interface.

mod aes;
mod batch;
mod chain;
mod emit;
mod fuse;
mod graph;
mod host;
mod lanes;
mod order;
mod passes;
mod proof_of_work;
mod search;
mod stages;
mod table;
#[cfg(test)]
mod tests;
mod tuning;
mod word;

pub use batch::{BatchKernel, BatchPlan};
pub use chain::{Chain, ChainError};
pub use host::Hasher;
pub use lanes::{CpuPath, LoadedHeader};
pub use passes::{Pass, Passes};
pub use proof_of_work::{Accept, ByteOrder, DescriptionError, Layout, ProofOfWork, Rule};
pub use search::{SearchKernel, SearchLauncher};
pub use tuning::{Chip, Tuning};

/// A program that uses the library in a debug build leaves this crate unoptimised, and an unrolled
/// hash on vector lanes then has a frame of megabytes.
pub const NEEDS_LARGE_STACK: bool = cfg!(debug_assertions);
/// The stack for a thread that uses the lanes.
pub const STACK_BYTES: usize = if NEEDS_LARGE_STACK { 64 << 20 } else { 2 << 20 };
