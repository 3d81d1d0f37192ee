//! The choices that make a kernel faster on one chip than on another.

use serde::{Deserialize, Serialize};

use crate::graph::{Op, Program};

/// Past this many operations a kernel outgrows the instruction cache. Its threads then have to
/// stay in step to share each fetch, and a loop lets them drift apart.
const LONG_KERNEL: usize = 2600;

/// Below this many, a kernel fits the fastest cache, and the frame's own instructions start to count.
const SHORT_KERNEL: usize = 1000;
/// A larger state does not fit the 64 registers that each of 1,024 resident threads can have.
const MAX_SMALL_STATE_WORDS: usize = 48;

/// How a search kernel is shaped. No choice changes its results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    /// Instructions to put on the FMA pipe for each hundred on the ALU pipe. Zero is plain code.
    pub balance: u8,
    /// Threads in a thread block: a multiple of 32, up to 1,024.
    pub block_threads: u32,
    /// Nonces that each thread tries in turn.
    pub nonces_per_thread: u32,
    /// Tells the assembler that the thread blocks which fit in 1,024 resident threads are enough. It then
    /// schedules for speed rather than for fewer registers, which helps some kernels and hurts others.
    pub free_registers: bool,
}

impl Tuning {
    /// For a chip about which nothing is known.
    pub const PLAIN: Self =
        Self { balance: 0, block_threads: 256, nonces_per_thread: 1, free_registers: false };

    /// For a program that has not been balanced, on an NVIDIA chip of compute capability `arch`.
    /// `state_words` is the largest state of any of its stages.
    pub(crate) fn for_nvidia(plain: &Program, state_words: usize, arch: u32) -> Self {
        let instructions = &plain.thread.instructions;
        let (short, long) = (instructions.len() < SHORT_KERNEL, instructions.len() > LONG_KERNEL);
        let wide = instructions.iter().any(|instruction| instruction.op == Op::Sum64);
        let large_state = state_words > MAX_SMALL_STATE_WORDS;
        let balance = match arch {
            // Multiplying is slow before Volta, and has no pipe of its own.
            ..70 => 0,
            90 if long || wide => 100,
            90 if short => 80,
            90 => 88,
            // Unmeasured, and mostly held back by power, so only the better-paying moves.
            _ => 60,
        };
        let (block_threads, nonces_per_thread) = match () {
            // Two such thread blocks leave each thread 80 registers.
            _ if large_state => (384, 1),
            _ if long => (512, 1),
            _ if short => (256, 32),
            _ if wide => (512, 4),
            _ => (512, 8),
        };
        let free_registers = wide || large_state || !(short || long);
        Self { balance, block_threads, nonces_per_thread, free_registers }
    }

    /// The registers that each thread can have, of a multiprocessor's 65,536. Those are dealt out
    /// in eights, to four warps at a time.
    pub(crate) fn max_registers(&self) -> u32 {
        let threads = if self.free_registers { self.block_threads } else { 1024 };
        65_536 / (1024 / threads * threads).next_multiple_of(128) / 8 * 8
    }

    /// Nonces that one thread block covers.
    pub fn block_nonces(&self) -> u32 {
        self.block_threads * self.nonces_per_thread
    }
}
