//! Batch hashing on an OpenCL device.

use hashloom_kernels::{BatchKernel, Chain};
use opencl3::context::Context;
use opencl3::memory::Buffer;
use opencl3::program::Program;

use super::runtime::{Argument, Commands, buffer, compile};
use crate::device::{BATCH_BYTES, BATCH_TABLE_WORDS, BatchHasher, Fault, check_batch};

const GROUP_ITEMS: u32 = 64;

pub(super) struct OpenClBatch {
    source: BatchKernel,
    program: Program,
    queue: Commands,
    messages: Buffer<u8>,
    digests: Buffer<u8>,
    table: Buffer<u32>,
    values: Buffer<u32>,
}

impl OpenClBatch {
    pub(super) fn new(context: &Context, chain: &Chain) -> Result<Self, Fault> {
        let source = BatchKernel::new(chain);
        let values = source.launch_values();
        let mut batch = Self {
            program: compile(context, &source.opencl())?,
            source,
            queue: Commands::new(context)?,
            messages: buffer(context, BATCH_BYTES)?,
            digests: buffer(context, BATCH_BYTES)?,
            table: buffer(context, BATCH_TABLE_WORDS)?,
            values: buffer(context, values.len())?,
        };
        batch.queue.write(&mut batch.values, &values)?;
        Ok(batch)
    }
}

impl BatchHasher for OpenClBatch {
    fn upload(&mut self, messages: &[u8]) -> Result<(), Fault> {
        self.queue.write(&mut self.messages, messages)
    }

    fn hash(&mut self, message_bytes: usize, count: u32, digests: &mut [u8]) -> Result<(), Fault> {
        let plan = self.source.plan(message_bytes);
        check_batch(&self.source, &plan, count);
        self.queue.write(&mut self.table, &plan.table)?;
        let mut arguments = vec![
            Argument::Bytes(&self.messages),
            Argument::Bytes(&self.digests),
            Argument::Words(&self.table),
            Argument::Words(&self.values),
        ];
        let sizes = [count, plan.message_words, plan.message_start, plan.blocks];
        arguments.extend(sizes.map(Argument::Number));
        // SAFETY: these are the parameters of `frames/batch.cl`, and the batch fits its buffers.
        unsafe {
            self.queue.run(&self.program, BatchKernel::ENTRY, count, GROUP_ITEMS, &arguments)
        }?;
        self.queue.read(&self.digests, digests)
    }
}
