//! From a proof of work to a search kernel on a card. The whole process does one such piece of work
//! at a time, since each takes up to half of the daemon's memory.

use std::sync::Arc;
use std::time::Duration;

use hashloom_kernels::{ProofOfWork, SearchKernel, SearchLauncher, Tuning};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::driver::{Context, Function, Image};
use crate::device::{Fault, memory};

/// Longer than the longest chain takes. After it, the turn may be held by a call to a hung driver.
const TURN_PATIENCE: Duration = Duration::from_secs(240);

fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.try_lock_for(TURN_PATIENCE);
    let result = work();
    memory::release_freed();
    result
}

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
        let (image, launcher) = in_turn(|| {
            let kernel = SearchKernel::new(pow, tuning);
            memory::release_freed();
            let image = Image::assemble(context, kernel.ptx_modules(arch), kernel.max_registers());
            (image, kernel.into_launcher())
        });
        Ok(Self { launcher, function: image?.load(SearchKernel::ENTRY)? })
    }
}

/// The default tuning, and its kernel's text. Any module after the first is there as its digest.
pub(super) fn default_kernel(pow: &ProofOfWork, arch: u32) -> (Tuning, String) {
    in_turn(|| {
        let tuning = SearchKernel::default_tuning(pow, arch);
        let kernel = SearchKernel::new(pow, tuning);
        let text =
            kernel.ptx_modules(arch).reduce(|text, ptx| text + &hex::encode(Sha256::digest(ptx)));
        (tuning, text.unwrap_or_default())
    })
}
