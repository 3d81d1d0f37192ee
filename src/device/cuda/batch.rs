//! Batch hashing on an NVIDIA card.

use std::sync::Arc;

use hashloom_kernels::{BatchKernel, BatchPlan, Chain};

use super::driver::{Buffer, Context, Function, Stream, argument};
use crate::device::{BATCH_BYTES, BATCH_TABLE_WORDS, BatchHasher, Fault, check_batch};

const BLOCK_THREADS: u32 = 128;

pub(super) struct CudaBatch {
    source: BatchKernel,
    function: Function,
    stream: Stream,
    messages: Buffer,
    digests: Buffer,
    table: Buffer,
    values: Buffer,
}

impl CudaBatch {
    pub(super) fn new(context: &Arc<Context>, arch: u32, chain: &Chain) -> Result<Self, Fault> {
        let source = BatchKernel::new(chain);
        let values = source.launch_values();
        let batch = Self {
            function: Function::compile(context, source.ptx(arch), BatchKernel::ENTRY)?,
            source,
            stream: Stream::new(context)?,
            messages: Buffer::new(context, BATCH_BYTES)?,
            digests: Buffer::new(context, BATCH_BYTES)?,
            table: Buffer::new(context, 4 * BATCH_TABLE_WORDS)?,
            values: Buffer::new(context, 4 * values.len())?,
        };
        batch.stream.write(&batch.values, &values)?;
        Ok(batch)
    }
}

impl BatchHasher for CudaBatch {
    fn upload(&mut self, messages: &[u8]) -> Result<(), Fault> {
        self.stream.write(&self.messages, messages)
    }

    fn hash(&mut self, message_bytes: usize, count: u32, digests: &mut [u8]) -> Result<(), Fault> {
        let plan: BatchPlan = self.source.plan(message_bytes);
        check_batch(&self.source, &plan, count);
        self.stream.write(&self.table, &plan.table)?;
        let buffers = [&self.messages, &self.digests, &self.table, &self.values]
            .map(|buffer| argument(&buffer.address));
        let sizes = [&count, &plan.message_words, &plan.message_start, &plan.blocks].map(argument);
        let mut arguments: Vec<_> = buffers.into_iter().chain(sizes).collect();
        let blocks = count.div_ceil(BLOCK_THREADS);
        // SAFETY: these are the parameters of `frames/batch.ptx`, and the batch fits its buffers.
        unsafe { self.stream.launch(&self.function, blocks, BLOCK_THREADS, &mut arguments) }?;
        self.stream.read(&self.digests, digests)
    }
}
