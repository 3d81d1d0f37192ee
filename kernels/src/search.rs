//! A search kernel: from an offset in the launch to the rank of that nonce's digest.

use crate::emit::ptx::Registers;
use crate::graph::{Code, Graph, Program, Tracer};
use crate::proof_of_work::ProofOfWork;
use crate::tuning::Tuning;
use crate::word::{halves, words_of, xor_bytes};
use crate::{emit, fuse};

/// A compiled search. A new header or key changes only its launch values.
pub struct SearchKernel {
    pow: ProofOfWork,
    tuning: Tuning,
    program: Program,
    is_linked: bool,
}

impl SearchKernel {
    /// The entry point's name, in PTX and in OpenCL C.
    pub const ENTRY: &str = "search";
    /// The most candidates that one launch can report.
    pub const MAX_CANDIDATES: usize = 1024;

    /// Traces and optimises the proof of work's chain.
    pub fn new(pow: &ProofOfWork, tuning: Tuning) -> Self {
        let program = trace(pow).lower(tuning.balance);
        let is_linked = emit::ptx::linked::is_needed(&program);
        Self { pow: pow.clone(), tuning, program, is_linked }
    }

    /// Keeps the kernel in one module, whatever memory the assembler then takes.
    pub fn in_one_module(self) -> Self {
        Self { is_linked: false, ..self }
    }

    /// Whether its PTX is in several modules.
    pub fn is_linked(&self) -> bool {
        self.is_linked
    }

    /// A good tuning for an NVIDIA chip of compute capability `arch`, such as 90.
    pub fn default_tuning(pow: &ProofOfWork, arch: u32) -> Tuning {
        let states = pow.chain().stages().iter().map(|stage| stage.function.init().len());
        Tuning::for_nvidia(&trace(pow).lower(0), states.fold(0, usize::max), arch)
    }

    /// The kernel for an NVIDIA chip of compute capability `arch`, such as 90. Its parameters are
    /// described at the top of `frames/search.ptx`.
    pub fn ptx(&self, arch: u32) -> String {
        emit::ptx::search(&self.program, self.tuning, arch, Registers::Fresh)
    }

    /// The same kernel as a device compiles it. A long one is in several modules, so that each
    /// takes the assembler a bounded amount of memory.
    pub fn ptx_modules(&self, arch: u32) -> Box<dyn Iterator<Item = String> + '_> {
        if self.is_linked {
            Box::new(emit::ptx::linked::search(&self.program, self.tuning, arch))
        } else {
            Box::new(std::iter::once(emit::ptx::search(
                &self.program,
                self.tuning,
                arch,
                Registers::Reused,
            )))
        }
    }

    /// The limit to give the assembler, if there are modules that cannot state their own.
    pub fn max_registers(&self) -> Option<u32> {
        self.is_linked.then(|| self.tuning.max_registers())
    }

    /// Frees the code, which a device that has compiled it no longer needs.
    pub fn into_launcher(self) -> SearchLauncher {
        let Self { pow, tuning, mut program, is_linked } = self;
        let needs_value_buffer = is_linked || emit::ptx::needs_value_buffer(&program);
        program.thread = Code::default();
        SearchLauncher { pow, tuning, needs_value_buffer, program }
    }

    /// The kernel in OpenCL C 1.2, as described at the top of `frames/search.cl`.
    pub fn opencl(&self) -> String {
        emit::opencl::search(&self.program)
    }
}

/// What it takes to launch a [`SearchKernel`] that has been compiled.
pub struct SearchLauncher {
    /// The shape that launches must have.
    pub tuning: Tuning,
    /// Whether the PTX modules take the launch values' address, rather than the values themselves.
    pub needs_value_buffer: bool,
    pow: ProofOfWork,
    program: Program,
}

impl SearchLauncher {
    /// Everything that the host works out for a launch from `first_index` on. With a step of 1,
    /// the launch must not cross a multiple of 2^32.
    pub fn launch_values(&self, header: &[u8], first_index: u64) -> Vec<u32> {
        let layout = self.pow.layout();
        let first_nonce = first_index * u64::from(layout.nonce_step);
        let mut inputs = halves(first_nonce).to_vec();
        inputs.extend(words_of(&layout.without_nonce(header)));
        inputs.extend(fuse::key_words(self.pow.chain().stages()));
        self.program.launch_values(&inputs)
    }
}

/// The fixed inputs are in the order of [`SearchLauncher::launch_values`].
fn trace(pow: &ProofOfWork) -> Graph {
    let (layout, rule) = (pow.layout(), pow.rule());
    Tracer::trace(|tracer| {
        let next_input = || tracer.next_fixed();
        let first_nonce = [next_input(), next_input()];
        let mut header: Vec<_> =
            (0..layout.header_bytes.div_ceil(4)).map(|_| next_input()).collect();
        // Saying which words are nothing but nonce saves an xor with a parameter of zero.
        let field = layout.nonce_offset..layout.nonce_offset + layout.nonce_bytes;
        header[field.start.div_ceil(4)..field.end / 4].fill(tracer.constant(0));
        let nonce = layout.nonce_field(first_nonce, tracer.varying(1)[0]);
        xor_bytes(&mut header, layout.nonce_offset, &nonce, layout.nonce_bytes);
        let (stages, message) = (pow.chain().stages(), (header, layout.header_bytes));
        let digest = fuse::digest(stages, first_nonce[0], message, rule.words_needed(), next_input);
        vec![rule.rank_of_words(&digest)]
    })
}
