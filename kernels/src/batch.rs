//! A chain's batch kernel: many messages of one length in, whole digests out.
//!
//! The first stage is a loop over one traced block, and its padding comes from a table, so a new
//! length needs no new kernel. The later stages, whose lengths are fixed, are unrolled.

use crate::chain::Chain;
use crate::graph::{Program, Symbol, Tracer};
use crate::stages::{Framing, Position};
use crate::{emit, fuse};

/// A compiled batch hash.
pub struct BatchKernel {
    chain: Chain,
    pub(crate) state_words: usize,
    pub(crate) block_words: usize,
    /// From the state, a block and its position to the next state.
    pub(crate) absorb: Program,
    /// From the state to the chain's digest.
    pub(crate) finish: Program,
}

/// What the kernel needs to know of one message length; see `frames/batch.ptx`.
pub struct BatchPlan {
    /// The initial state, then for each block its prefix and padding words and its position.
    pub table: Vec<u32>,
    /// Blocks in the table.
    pub blocks: u32,
    /// Words of prefix before the message.
    pub message_start: u32,
    /// Words from one message to the next. The last word's spare bytes must be zero.
    pub message_words: u32,
}

impl BatchKernel {
    /// The entry point's name, in PTX and in OpenCL C.
    pub const ENTRY: &str = "hash_batch";
    pub(crate) const POSITION_WORDS: usize = 3;

    /// Traces and optimises the chain. The copy to the card bounds the rate, so no pipe is balanced.
    pub fn new(chain: &Chain) -> Self {
        let (first, later) = (&chain.stages()[0], &chain.stages()[1..]);
        let (state_words, block_words) = (first.init().len(), first.block_bytes() / 4);
        let absorb = Tracer::trace(|tracer| {
            let input = |index: usize| tracer.varying(index);
            let mut state: Vec<Symbol> = (0..state_words).map(input).collect();
            let at = state_words + block_words;
            let block: Vec<Symbol> = (state_words..at).map(input).collect();
            first.compress(
                &mut state,
                &block,
                Position { absorbed: [input(at), input(at + 1)], last: input(at + 2) },
            );
            state
        });
        let finish = Tracer::trace(|tracer| {
            let mut state: Vec<Symbol> =
                (0..state_words).map(|index| tracer.varying(index)).collect();
            let mut digest = vec![state[0]; first.digest_words()];
            first.finish(&mut state, &mut digest);
            let mut inputs = 0..;
            let next_input = || tracer.fixed(inputs.next().unwrap_or_default());
            fuse::digest(
                later,
                state[0],
                (digest, first.digest_bytes()),
                chain.digest_bytes().div_ceil(4),
                next_input,
            )
        });
        Self {
            chain: chain.clone(),
            state_words,
            block_words,
            absorb: absorb.lower(0),
            finish: finish.lower(0),
        }
    }

    /// Words from one digest to the next.
    pub fn digest_words(&self) -> usize {
        self.finish.thread.outputs.len()
    }

    /// The kernel for an NVIDIA chip of compute capability `arch`, such as 90.
    pub fn ptx(&self, arch: u32) -> String {
        emit::ptx::batch(self, arch)
    }

    /// The kernel in OpenCL C 1.2.
    pub fn opencl(&self) -> String {
        emit::opencl::batch(self)
    }

    /// What the later stages' keys come to.
    pub fn launch_values(&self) -> Vec<u32> {
        self.finish.launch_values(&fuse::prefix_words(&self.chain.stages()[1..]))
    }

    /// For messages of a length that the chain takes.
    pub fn plan(&self, message_bytes: usize) -> BatchPlan {
        let first = &self.chain.stages()[0];
        let framing = Framing::new(first, message_bytes);
        let mut table = first.init();
        for (block, position) in framing.words.chunks(self.block_words).zip(&framing.positions) {
            table.extend(block.iter().chain(&position.absorbed).chain([&position.last]));
        }
        BatchPlan {
            table,
            blocks: framing.positions.len() as u32,
            message_start: framing.message_start as u32,
            message_words: message_bytes.div_ceil(4) as u32,
        }
    }

    /// Does what one thread of the kernel does, by interpreting the operations that get printed.
    #[cfg(test)]
    pub(crate) fn evaluate(&self, message: &[u8]) -> Vec<u8> {
        use crate::word::{bytes_of, words_of};

        let plan = self.plan(message.len());
        let (state, rows) = plan.table.split_at(self.state_words);
        let mut state = state.to_vec();
        let mut words =
            std::iter::repeat_n(0, plan.message_start as usize).chain(words_of(message));
        for row in rows.chunks(self.block_words + Self::POSITION_WORDS) {
            let (block, position) = row.split_at(self.block_words);
            state.extend(
                block
                    .iter()
                    .map(|word| word ^ words.next().unwrap_or(0))
                    .chain(position.iter().copied()),
            );
            state = self.absorb.thread.evaluate(&[], &state);
        }
        bytes_of(
            self.finish.thread.evaluate(&self.launch_values(), &state),
            self.chain.digest_bytes(),
        )
    }
}
