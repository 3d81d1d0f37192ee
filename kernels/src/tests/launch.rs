//! Launches printed kernels on the PTX interpreter, with the arguments that a CUDA device passes.

use super::ptx::{Grid, Kernel, Memory};
use crate::word::{bytes_of, halves, words_of};
use crate::{BatchKernel, Chain, Chip, Passes, ProofOfWork, SearchKernel, SearchLauncher, Tuning};

/// The passes that search one header.
pub(super) struct Search {
    passes: Vec<(Kernel, SearchLauncher)>,
    header: Vec<u8>,
}

impl Search {
    pub(super) fn new(pow: &ProofOfWork, header: &[u8], tuning: Tuning, chip: Chip) -> Self {
        let passes = Passes::new(pow);
        let compile = |number: usize| {
            let kernel = SearchKernel::ptx(&passes.all()[number], tuning, chip);
            assert!(kernel.launcher.shared_bytes as usize <= chip.shared_bytes);
            (Kernel::parse(&kernel.text), kernel.launcher)
        };
        Self {
            passes: passes.sequence(header).into_iter().map(compile).collect(),
            header: header.into(),
        }
    }

    /// The offsets that a launch of `count` nonces reports, in rising order.
    pub(super) fn candidates(&self, first: u64, count: u32, limit: u32) -> Vec<u32> {
        let (mut found, skipped) = self.run(first, count, limit, u32::MAX);
        assert_eq!(skipped, u32::MAX);
        found.sort_unstable();
        found
    }

    /// The candidates and the lowest skipped offset. The launch has slices of 5 nonces.
    pub(super) fn run(&self, first: u64, count: u32, limit: u32, enough: u32) -> (Vec<u32>, u32) {
        let mut memory = Memory::new();
        let [epoch, results, digests] =
            [2, 2 + SearchKernel::MAX_CANDIDATES, 32 * SearchKernel::DIGEST_BYTES]
                .map(|words| memory.allocate(&vec![0; words]));
        for start in (0..count).step_by(5) {
            let count = (count - start).min(5);
            for (code, launcher) in &self.passes {
                let values = launcher.launch_values(&self.header, first + u64::from(start));
                let buffer = halves(memory.allocate(&values));
                let span = launcher.block_nonces(count, 2);
                let addresses = [epoch, 0, results, digests].map(halves);
                let sizes = [start, count, span, limit, enough];
                let mut arguments: Vec<&[u32]> =
                    addresses.iter().map(|it| &it[..]).chain(sizes.chunks(1)).collect();
                arguments.push(if launcher.needs_value_buffer { &buffer } else { &values });
                let (block_threads, shared_bytes) =
                    (launcher.tuning.block_threads, launcher.shared_bytes);
                code.run(
                    &mut memory,
                    &arguments,
                    Grid { blocks: count.div_ceil(span), block_threads, shared_bytes },
                );
            }
        }
        let head = memory.read(results, 2);
        (memory.read(results + 8, head[0] as usize), !head[1])
    }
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
        let mut memory = Memory::new();
        let buffers =
            [messages, vec![0; 3 * digest_words], plan.table, self.kernel.launch_values()]
                .map(|words| memory.allocate(&words));
        let addresses = buffers.map(halves);
        let sizes = [3, plan.message_words, plan.message_start, plan.blocks];
        let arguments: Vec<&[u32]> =
            addresses.iter().map(|a| &a[..]).chain(sizes.chunks(1)).collect();
        let grid = Grid { blocks: 1, block_threads: 2, shared_bytes: self.kernel.shared_bytes() };
        self.code.run(&mut memory, &arguments, grid);
        bytes_of(
            memory.read(buffers[1], 2 * digest_words).split_off(digest_words),
            self.digest_bytes,
        )
    }
}
