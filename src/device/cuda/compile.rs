//! From a proof of work to a search kernel on a card.

use std::sync::Arc;

use hashloom_kernels::{ProofOfWork, SearchKernel, SearchLauncher, Tuning};
use sha2::{Digest, Sha256};

use super::driver::{Context, Function, Image};
use crate::device::Fault;
use crate::device::memory::in_turn;

/// Set to 1, it trades memory for the speed that a long chain loses by being compiled in pieces.
const WHOLE_VARIABLE: &str = "HASHLOOM_COMPILE_WHOLE";

pub(super) struct Compiled {
    pub launcher: SearchLauncher,
    pub function: Function,
}

impl Compiled {
    pub(super) fn new(
        context: &Arc<Context>,
        arch: u32,
        pow: &ProofOfWork,
        tuning: Tuning,
    ) -> Result<Self, Fault> {
        let kernel = in_turn(|| trace(pow, tuning));
        let image = Image::assemble(context, kernel.ptx_modules(arch), kernel.max_registers())?;
        Ok(Self { launcher: kernel.into_launcher(), function: image.load(SearchKernel::ENTRY)? })
    }
}

/// The default tuning, and its kernel's text. Of a long one, that is its modules' digests.
pub(super) fn default_kernel(pow: &ProofOfWork, arch: u32) -> (Tuning, String) {
    in_turn(|| {
        let tuning = SearchKernel::default_tuning(pow, arch);
        let kernel = trace(pow, tuning);
        if !kernel.is_linked() {
            return (tuning, kernel.ptx(arch));
        }
        (tuning, kernel.ptx_modules(arch).map(|ptx| hex::encode(Sha256::digest(ptx))).collect())
    })
}

fn trace(pow: &ProofOfWork, tuning: Tuning) -> SearchKernel {
    let kernel = SearchKernel::new(pow, tuning);
    let is_whole = std::env::var_os(WHOLE_VARIABLE).is_some_and(|value| value == "1");
    if is_whole { kernel.in_one_module() } else { kernel }
}
