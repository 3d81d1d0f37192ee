//! A chain's batch kernel: many messages of one length in, whole digests out.
//!
//! The first stage is a loop over one traced block, and its padding comes from a table, so a new
//! length needs no new kernel. The later stages, whose lengths are fixed, are unrolled.

use crate::chain::Chain;
use crate::graph::{Program, Tracer};
use crate::stages::{Framing, TWEAK_WORDS};
use crate::{emit, fuse};

/// A compiled batch hash.
pub struct BatchKernel {
    chain: Chain,
    pub(crate) state_words: usize,
    pub(crate) block_words: usize,
    /// From the state, a block and its tweak to the next state.
    pub(crate) absorb: Program,
    /// From the state to the chain's digest.
    pub(crate) finish: Program,
}

/// What the kernel needs to know of one message length; see `frames/batch.ptx`.
pub struct BatchPlan {
    /// The initial state, then for each block its key and padding words and its tweak.
    pub table: Vec<u32>,
    /// Blocks in the table.
    pub blocks: u32,
    /// Words of key before the message.
    pub message_start: u32,
    /// Words from one message to the next. The last word's spare bytes must be zero.
    pub message_words: u32,
}

impl BatchKernel {
    /// The entry point's name, in PTX and in OpenCL C.
    pub const ENTRY: &str = "hash_batch";

    /// Traces and optimises the chain. The copy to the card bounds the rate, so no pipe is balanced.
    pub fn new(chain: &Chain) -> Self {
        let (first, later) = (&chain.stages()[0], &chain.stages()[1..]);
        let (state_words, block_words) = (first.init().len(), first.block_bytes() / 4);
        let absorb = Tracer::trace(|tracer| {
            let mut state = tracer.varying(state_words + block_words + TWEAK_WORDS);
            let row = state.split_off(state_words);
            first.compress(&mut state, &row[..block_words], &row[block_words..]);
            state
        });
        let finish = Tracer::trace(|tracer| {
            let mut state = tracer.varying(state_words);
            let mut digest = vec![state[0]; first.digest_words()];
            first.finish(&mut state, &mut digest);
            let (message, wanted) =
                ((digest, first.digest_bytes()), chain.digest_bytes().div_ceil(4));
            fuse::digest(later, state[0], message, wanted, || tracer.next_fixed())
        });
        let (absorb, finish) = (absorb.lower(0), finish.lower(0));
        Self { chain: chain.clone(), state_words, block_words, absorb, finish }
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
        self.finish.launch_values(&fuse::key_words(&self.chain.stages()[1..]))
    }

    /// For messages of a length that the chain takes.
    pub fn plan(&self, message_bytes: usize) -> BatchPlan {
        let framing = Framing::new(&self.chain.stages()[0], message_bytes);
        let rows = framing.words.chunks(self.block_words).zip(framing.tweaks.chunks(TWEAK_WORDS));
        let blocks = rows.len() as u32;
        let rows = rows.flat_map(|(block, tweak)| block.iter().chain(tweak));
        BatchPlan {
            table: framing.state.iter().chain(rows).copied().collect(),
            blocks,
            message_start: framing.message_start as u32,
            message_words: message_bytes.div_ceil(4) as u32,
        }
    }
}
