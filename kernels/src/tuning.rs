//! The choices that make a kernel faster on one chip than on another.

use serde::{Deserialize, Serialize};

use crate::graph::Op;
use crate::passes::Pass;

/// Past this many operations a kernel outgrows the instruction cache. Its threads then have to
/// stay in step to share each fetch, and a loop lets them drift apart.
const LONG_KERNEL: usize = 2600;

/// Below this many, a kernel fits the fastest cache, and the frame's own instructions start to count.
const SHORT_KERNEL: usize = 1000;

/// What a kernel has to know of an NVIDIA chip.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chip {
    /// The compute capability, such as 90.
    pub arch: u32,
    /// The most shared memory that a thread block can have.
    pub shared_bytes: usize,
}

impl Chip {
    /// With the shared memory that NVIDIA's programming guide gives, for when no card can be asked.
    pub fn of_arch(arch: u32) -> Self {
        let kibibytes = match arch {
            ..70 => 48,
            70 | 72 => 96,
            75 => 64,
            80 | 87 => 163,
            90..120 => 227,
            _ => 99,
        };
        Self { arch, shared_bytes: kibibytes << 10 }
    }
}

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

    /// A good tuning for a pass on an NVIDIA chip of compute capability `arch`, such as 90.
    pub fn for_nvidia(pass: &Pass, arch: u32) -> Self {
        let (plain, registers) = (pass.trace(4).lower(0), pass.registers());
        let (short, long) = (plain.operations() < SHORT_KERNEL, plain.operations() > LONG_KERNEL);
        let wide = plain.executed().any(|(instruction, _)| instruction.op == Op::Sum64);
        let has_tables = !plain.pages().is_empty();
        let overlaps = has_tables && pass.stages.len() > 1;
        // A digest takes registers that a header does not, and so do the moves.
        let is_crowded = pass.digest_words()[0] > 0 && registers == 64 && plain.loops.is_empty();
        let balance = match arch {
            // Multiplying is slow before Volta, and has no pipe of its own.
            ..70 => 0,
            90 if overlaps || (is_crowded && long && !wide) || (wide && registers == 128) => 80,
            90 if long || wide => 100,
            90 if short => 80,
            90 => 88,
            // Unmeasured, and mostly held back by power, so only the better-paying moves.
            _ => 60,
        };
        let (block_threads, nonces_per_thread) = match () {
            _ if overlaps => (384, 1),
            // One thread block has the tables, and so the multiprocessor, to itself.
            _ if has_tables => (65_536 / registers / 128 * 128, 1),
            _ if registers == 128 => (256, 1),
            // Two such thread blocks leave each thread 80 registers, and one 168.
            _ if registers > 64 => (384, 1),
            _ if pass.stages.is_empty() => (256, 4),
            _ if long => (512, 1),
            _ if short => (256, 32),
            _ if wide => (512, 4),
            _ => (512, 8),
        };
        let free_registers = wide || registers > 64 || !(short || long);
        Self { balance, block_threads, nonces_per_thread, free_registers }
    }

    /// Nonces that one thread block covers.
    pub fn block_nonces(&self) -> u32 {
        self.block_threads * self.nonces_per_thread
    }
}
