//! A pass as a GPU's kernel.

use crate::emit;
use crate::emit::ptx::{SharedTables, TEAM_THREADS};
use crate::graph::Program;
use crate::passes::Pass;
use crate::stages::MAX_DIGEST_WORDS;
use crate::tuning::{Chip, Tuning};

/// The text of a pass. A new header or key changes only its launch values.
pub struct SearchKernel {
    /// PTX or OpenCL C, as described at the top of `frames/search.ptx` and `frames/search.cl`.
    pub text: String,
    /// What it takes to launch it.
    pub launcher: SearchLauncher,
}

impl SearchKernel {
    /// The entry point's name, in PTX and in OpenCL C.
    pub const ENTRY: &str = "search";
    /// The most candidates that one launch can report.
    pub const MAX_CANDIDATES: usize = 1024;
    /// The room for each nonce in the buffer of digests, which has a multiple of 128 of them.
    pub const DIGEST_BYTES: usize = 4 * MAX_DIGEST_WORDS;

    /// For an NVIDIA chip.
    pub fn ptx(pass: &Pass, tuning: Tuning, chip: Chip) -> Self {
        let (program, tables) =
            SharedTables::fit(chip.shared_bytes, |pages| pass.trace(pages).lower(tuning.balance));
        let text = emit::ptx::search(pass, &program, &tables, tuning, chip.arch);
        Self::new(text, pass, program, tuning, tables.bytes())
    }

    /// In OpenCL C 1.2.
    pub fn opencl(pass: &Pass) -> Self {
        let program = pass.trace(4).lower(0);
        Self::new(emit::opencl::search(pass, &program), pass, program, Tuning::PLAIN, 0)
    }

    fn new(text: String, pass: &Pass, program: Program, tuning: Tuning, shared_bytes: u32) -> Self {
        let launcher = SearchLauncher {
            tuning,
            shared_bytes,
            needs_value_buffer: emit::ptx::needs_value_buffer(&program),
            pass: pass.clone(),
            program: program.into_host_part(),
        };
        Self { text, launcher }
    }
}

/// What it takes to launch a [`SearchKernel`] that has been compiled.
pub struct SearchLauncher {
    /// The shape that launches must have.
    pub tuning: Tuning,
    /// The shared memory that the PTX needs for each thread block.
    pub shared_bytes: u32,
    /// Whether the PTX takes the launch values' address, rather than the values themselves.
    pub needs_value_buffer: bool,
    pass: Pass,
    program: Program,
}

impl SearchLauncher {
    /// Everything that the host works out for a launch from `first_index` on. With a step of 1,
    /// the launch must not cross a multiple of 2^32.
    pub fn launch_values(&self, header: &[u8], first_index: u64) -> Vec<u32> {
        self.program.launch_values(&self.pass.fixed_inputs(header, first_index))
    }

    /// Whether the kernel reads any launch value.
    pub fn has_values(&self) -> bool {
        self.program.parameter_count() > 0
    }

    /// The nonces for each thread block of the PTX, when a launch has `count`. A block fills its
    /// tables before it starts, so there is then only one for each multiprocessor.
    pub fn block_nonces(&self, count: u32, multiprocessors: u32) -> u32 {
        match self.shared_bytes {
            0 => self.tuning.block_nonces(),
            _ => count.div_ceil(multiprocessors).max(1).next_multiple_of(TEAM_THREADS),
        }
    }
}
