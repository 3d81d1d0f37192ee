//! Batch hashing on an OpenCL device.

use hashloom_kernels::{BatchKernel, Chain};
use opencl3::context::Context;
use opencl3::memory::Buffer;
use opencl3::program::Program;

use super::LaunchSlot;
use super::runtime::{Argument, Commands, buffer, compile};
use crate::device::Fault;
use crate::device::batch::{
    BatchDriver, BatchLaunch, BatchSlot, GpuBatch, PIECE_BYTES, TABLE_WORDS, VALUE_WORDS,
};
use crate::device::threads::DriverObject;

const GROUP_ITEMS: u32 = 64;

type SharedContext = DriverObject<Context, LaunchSlot>;
pub(super) type OpenClBatch = GpuBatch<OpenClDriver>;

impl OpenClBatch {
    pub(super) fn new(context: &SharedContext, chain: &Chain) -> Result<Self, Fault> {
        Self::with_driver(OpenClDriver(context.clone()), chain)
    }
}

pub(super) struct OpenClDriver(SharedContext);

impl BatchDriver for OpenClDriver {
    type Program = Program;
    type Slot = OpenClSlot;

    fn text(&self, kernel: &BatchKernel) -> String {
        kernel.opencl()
    }

    fn compile(&self, _: &BatchKernel, text: &str) -> Result<Program, Fault> {
        compile(&self.0, text)
    }

    fn new_slot(&self) -> Result<OpenClSlot, Fault> {
        Ok(OpenClSlot {
            queue: Commands::new(&self.0)?,
            host: vec![0; PIECE_BYTES],
            messages: buffer(&self.0, PIECE_BYTES)?,
            digests: buffer(&self.0, PIECE_BYTES)?,
            table: buffer(&self.0, TABLE_WORDS)?,
            values: buffer(&self.0, VALUE_WORDS)?,
        })
    }
}

pub(super) struct OpenClSlot {
    queue: Commands,
    /// Ordinary memory, since OpenCL has no call that promises to pin any.
    host: Vec<u8>,
    messages: Buffer<u8>,
    digests: Buffer<u8>,
    table: Buffer<u32>,
    values: Buffer<u32>,
}

impl BatchSlot<Program> for OpenClSlot {
    fn host_buffer(&mut self) -> &mut [u8] {
        &mut self.host
    }

    fn set_constants(&mut self, table: &[u32], values: &[u32]) -> Result<(), Fault> {
        self.queue.write(&mut self.table, table)?;
        self.queue.write(&mut self.values, values)
    }

    fn upload(&mut self, bytes: usize) -> Result<(), Fault> {
        self.queue.write(&mut self.messages, &self.host[..bytes])
    }

    fn hash(&mut self, program: &Program, launch: &BatchLaunch) -> Result<(), Fault> {
        let [bytes_in, bytes_out] = launch.copied_bytes();
        self.upload(bytes_in)?;
        let mut arguments = vec![
            Argument::Bytes(&self.messages),
            Argument::Bytes(&self.digests),
            Argument::Words(&self.table),
            Argument::Words(&self.values),
        ];
        arguments.extend(launch.sizes().map(Argument::Number));
        // SAFETY: these are the parameters of `frames/batch.cl`, and a `BatchLaunch` fits a slot.
        let queued = unsafe {
            self.queue.enqueue(program, BatchKernel::ENTRY, launch.count(), GROUP_ITEMS, &arguments)
        }?;
        queued.wait()?;
        self.queue.read(&self.digests, &mut self.host[..bytes_out])
    }
}
