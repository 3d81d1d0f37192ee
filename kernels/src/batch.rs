//! A chain's batch kernel: many messages of one length in, whole digests out.
//!
//! The first stage is a loop over one traced block, and its padding comes from a table, so a new
//! length needs no new kernel. The later stages, whose lengths are fixed, are unrolled.

use crate::chain::Chain;
use crate::emit::ptx::SharedTables;
use crate::graph::{Program, Tracer};
use crate::stages::{Blocks, TWEAK_WORDS};
use crate::word::xor_bytes;
use crate::{emit, fuse};

/// A compiled batch hash.
pub struct BatchKernel {
    chain: Chain,
    pub(crate) state_words: usize,
    pub(crate) block_words: usize,
    /// From the state, words of the message and a row of the table to the next state.
    pub(crate) absorb: Program,
    /// From the state to the chain's digest.
    pub(crate) finish: Program,
    pub(crate) tables: SharedTables,
}

/// What the kernel needs to know of one message length; see `frames/batch.ptx`.
pub struct BatchPlan {
    /// The state after any whole blocks of key and prefix, then for each further block its constant
    /// words and its tweak.
    pub table: Vec<u32>,
    /// Blocks in the table.
    pub blocks: u32,
    /// Whole words in the table's blocks before the message.
    pub message_start: u32,
    /// Words from one message to the next. The last word's spare bytes must be zero.
    pub message_words: u32,
}

impl BatchKernel {
    /// The entry point's name, in PTX and in OpenCL C.
    pub const ENTRY: &str = "hash_batch";

    /// Traces and optimises the chain. It must not be [ordered](Chain::is_ordered).
    ///
    /// The copy to the card bounds the rate, so no pipe is balanced, and tables are at their smallest.
    /// All that there are then fit the 48 KiB that every card has.
    pub fn new(chain: &Chain) -> Self {
        let (stage, later) = (&chain.fixed_stages()[0], &chain.fixed_stages()[1..]);
        let first = &stage.function;
        let (state_words, block_words) = (first.init().len(), first.block_bytes() / 4);
        let absorb = Tracer::trace(1, |tracer| {
            let mut state =
                tracer.varying(state_words + (block_words + 1) + block_words + TWEAK_WORDS);
            let row = state.split_off(state_words + block_words + 1);
            let message = state.split_off(state_words);
            // A prefix can leave the message off a word boundary. Each block then also takes the
            // end of the word before its own, which is why it is given one word more.
            let (mut block, shift) =
                ([&row[..1], &row[..block_words]].concat(), stage.prefix.len() % 4);
            xor_bytes(&mut block, shift, &message, 4 * message.len() - shift);
            first.compress(&mut state, &block[1..], &row[block_words..]);
            state
        });
        let finish = Tracer::trace(1, |tracer| {
            let mut state = tracer.varying(state_words);
            let mut digest = vec![state[0]; stage.digest_words()];
            first.finish(&mut state, &mut digest);
            let (message, wanted) =
                ((digest, first.digest_bytes()), chain.digest_bytes().div_ceil(4));
            fuse::digest(later, state[0], message, wanted, || tracer.next_fixed())
        });
        let (absorb, finish) = (absorb.lower(0), finish.lower(0));
        let tables = SharedTables::narrowest([&absorb, &finish]);
        Self { chain: chain.clone(), state_words, block_words, absorb, finish, tables }
    }

    /// The shared memory that the PTX needs for each thread block.
    pub fn shared_bytes(&self) -> u32 {
        self.tables.bytes()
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
        self.finish.launch_values(&fuse::key_words(&self.chain.fixed_stages()[1..]))
    }

    /// For messages of a length that the chain takes on a device.
    pub fn plan(&self, message_bytes: usize) -> BatchPlan {
        let blocks =
            Blocks::new(&self.chain.fixed_stages()[0], message_bytes).without_leading_blocks();
        BatchPlan {
            table: blocks.table(),
            blocks: (blocks.words.len() / self.block_words) as u32,
            message_start: (blocks.message_start / 4) as u32,
            message_words: message_bytes.div_ceil(4) as u32,
        }
    }
}
