//! Batch hashing on an NVIDIA card.

use std::sync::Arc;

use hashloom_kernels::{BatchKernel, Chain};

use super::driver::{Buffer, Context, Function, Pinned, Stream, argument};
use crate::device::Fault;
use crate::device::batch::{
    BatchDriver, BatchLaunch, BatchSlot, GpuBatch, PIECE_BYTES, TABLE_WORDS, VALUE_WORDS,
};

const BLOCK_THREADS: u32 = 128;

pub(super) type CudaBatch = GpuBatch<CudaDriver>;

impl CudaBatch {
    pub(super) fn new(context: &Arc<Context>, arch: u32, chain: &Chain) -> Result<Self, Fault> {
        Self::with_driver(CudaDriver { context: context.clone(), arch }, chain)
    }
}

pub(super) struct CudaDriver {
    context: Arc<Context>,
    arch: u32,
}

impl BatchDriver for CudaDriver {
    type Program = Function;
    type Slot = CudaSlot;

    fn text(&self, kernel: &BatchKernel) -> String {
        kernel.ptx(self.arch)
    }

    fn compile(&self, kernel: &BatchKernel, text: &str) -> Result<Function, Fault> {
        Function::compile(&self.context, text, BatchKernel::ENTRY, kernel.shared_bytes())
    }

    fn new_slot(&self) -> Result<CudaSlot, Fault> {
        let context = &self.context;
        Ok(CudaSlot {
            stream: Stream::new(context)?,
            host: Pinned::new(context, PIECE_BYTES / 4)?,
            messages: Buffer::new(context, PIECE_BYTES)?,
            digests: Buffer::new(context, PIECE_BYTES)?,
            table: Buffer::new(context, 4 * TABLE_WORDS)?,
            values: Buffer::new(context, 4 * VALUE_WORDS)?,
        })
    }
}

pub(super) struct CudaSlot {
    stream: Stream,
    host: Pinned,
    messages: Buffer,
    digests: Buffer,
    table: Buffer,
    values: Buffer,
}

impl BatchSlot<Function> for CudaSlot {
    fn host_buffer(&mut self) -> &mut [u8] {
        self.host.bytes()
    }

    fn set_constants(&mut self, table: &[u32], values: &[u32]) -> Result<(), Fault> {
        self.stream.write(&self.table, table)?;
        self.stream.write(&self.values, values)
    }

    fn upload(&mut self, bytes: usize) -> Result<(), Fault> {
        self.stream.round_trip(
            &mut self.host,
            (&self.messages, bytes),
            || Ok(()),
            (&self.digests, 0),
        )
    }

    fn hash(&mut self, function: &Function, launch: &BatchLaunch) -> Result<(), Fault> {
        let (sizes, [bytes_in, bytes_out]) = (launch.sizes(), launch.copied_bytes());
        let buffers = [&self.messages, &self.digests, &self.table, &self.values]
            .map(|buffer| argument(&buffer.address));
        let mut arguments: Vec<_> = buffers.into_iter().chain(sizes.iter().map(argument)).collect();
        let blocks = launch.count().div_ceil(BLOCK_THREADS);
        // SAFETY: these are the parameters of `frames/batch.ptx`, and a `BatchLaunch` fits a slot.
        let run = || unsafe { self.stream.launch(function, blocks, BLOCK_THREADS, &mut arguments) };
        let (there, back) = ((&self.messages, bytes_in), (&self.digests, bytes_out));
        self.stream.round_trip(&mut self.host, there, run, back)
    }
}
