//! The choices that make a kernel faster on one chip than on another.

use serde::{Deserialize, Serialize};

/// How a search kernel is shaped. No choice changes its results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    /// Instructions to put on the FMA pipe for each hundred on the ALU pipe. Zero is plain code.
    pub balance: u8,
    /// Threads in a block.
    pub block_threads: u32,
    /// Nonces that each thread tries in turn.
    pub nonces_per_thread: u32,
}

impl Tuning {
    /// For a chip about which nothing is known.
    pub const PLAIN: Self = Self { balance: 0, block_threads: 256, nonces_per_thread: 1 };

    /// Nonces that one block covers.
    pub fn block_nonces(&self) -> u32 {
        self.block_threads * self.nonces_per_thread
    }
}
