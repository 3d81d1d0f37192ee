//! Launches printed kernels on the PTX interpreter, with the arguments that a CUDA device passes.

use super::ptx::{Kernel, Memory, ThreadPlace};
use crate::word::{bytes_of, halves, words_of};
use crate::{BatchKernel, Chain, SearchKernel, SearchLauncher};

pub(super) fn compile(kernel: SearchKernel) -> (Kernel, SearchLauncher) {
    (Kernel::link(kernel.ptx_modules(90)), kernel.into_launcher())
}

/// The offsets that a launch of `count` nonces reports, in rising order.
pub(super) fn search(
    (code, launcher): &(Kernel, SearchLauncher),
    values: &[u32],
    count: u32,
    limit: u32,
) -> Vec<u32> {
    let tuning = launcher.tuning;
    let mut memory = Memory::default();
    let [epoch, results, buffer] =
        [&[0; 2], &[0; 2 + SearchKernel::MAX_CANDIDATES][..], values].map(|w| memory.allocate(w));
    let values = if launcher.needs_value_buffer { &halves(buffer) } else { values };
    let arguments =
        [&halves(epoch), &[0; 2], &halves(results), &[count][..], &[limit], &[u32::MAX], values];
    let block_threads = tuning.block_threads;
    for block in 0..count.div_ceil(tuning.block_nonces()) {
        for id in 0..block_threads {
            code.run(&mut memory, &arguments, ThreadPlace { block, block_threads, id });
        }
    }
    let mut found = memory.read(results + 8, memory.read(results, 1)[0] as usize);
    found.sort_unstable();
    found
}

pub(super) struct Batch {
    kernel: BatchKernel,
    code: Kernel,
    digest_bytes: usize,
}

impl Batch {
    pub(super) fn new(chain: &Chain) -> Self {
        let kernel = BatchKernel::new(chain);
        Self { code: Kernel::parse(&kernel.ptx(90)), kernel, digest_bytes: chain.digest_bytes() }
    }

    /// Hashes `message` between two others, so that a read past either of its ends shows.
    pub(super) fn digest(&self, message: &[u8]) -> Vec<u8> {
        let (plan, digest_words) = (self.kernel.plan(message.len()), self.kernel.digest_words());
        let other = vec![0x5a5a_5a5a; plan.message_words as usize];
        let messages = [other.clone(), words_of(message).collect(), other].concat();
        let mut memory = Memory::default();
        let buffers =
            [messages, vec![0; 3 * digest_words], plan.table, self.kernel.launch_values()]
                .map(|words| memory.allocate(&words));
        let addresses = buffers.map(halves);
        let sizes = [3, plan.message_words, plan.message_start, plan.blocks];
        let arguments: Vec<&[u32]> =
            addresses.iter().map(|a| &a[..]).chain(sizes.chunks(1)).collect();
        self.code.run(&mut memory, &arguments, ThreadPlace { block: 0, block_threads: 3, id: 1 });
        bytes_of(
            memory.read(buffers[1], 2 * digest_words).split_off(digest_words),
            self.digest_bytes,
        )
    }
}
