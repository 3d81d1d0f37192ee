//! The few OpenCL calls that hashloom makes. The loader is opened at run time.

use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use crate::device::Fault;

impl From<ClError> for Fault {
    fn from(error: ClError) -> Self {
        Self::Passing(format!("OpenCL error {}: {error}", error.0))
    }
}

pub(super) fn compile(context: &Context, source: &str) -> Result<Program, Fault> {
    Program::create_and_build_from_source(context, source, "").map_err(|log| {
        Fault::Uncompilable(format!("OpenCL cannot compile the kernel: {log:.2000}"))
    })
}

/// Integers in the device's memory.
pub(super) fn buffer<T>(context: &Context, length: usize) -> Result<Buffer<T>, Fault> {
    // SAFETY: no host pointer is given.
    Ok(unsafe { Buffer::create(context, CL_MEM_READ_WRITE, length, null_mut()) }?)
}

pub(super) enum Argument<'a> {
    Bytes(&'a Buffer<u8>),
    Words(&'a Buffer<u32>),
    Number(u32),
}

/// An in-order queue on which every call waits for its work.
pub(super) struct Commands(CommandQueue);

impl Commands {
    pub(super) fn new(context: &Context) -> Result<Self, Fault> {
        // Its successor needs OpenCL 2.0, and this works everywhere.
        #[allow(deprecated)]
        Ok(Self(CommandQueue::create_default(context, CL_QUEUE_PROFILING_ENABLE)?))
    }

    pub(super) fn write<T: Into<u32>>(&self, to: &mut Buffer<T>, data: &[T]) -> Result<(), Fault> {
        if !data.is_empty() {
            // SAFETY: the call blocks, so `data` outlives the copy, and the runtime checks the size.
            unsafe { self.0.enqueue_write_buffer(to, CL_BLOCKING, 0, data, &[]) }?;
        }
        Ok(())
    }

    pub(super) fn read<T: Into<u32>>(&self, from: &Buffer<T>, to: &mut [T]) -> Result<(), Fault> {
        // SAFETY: as in `write`; and any bits are a valid integer.
        unsafe { self.0.enqueue_read_buffer(from, CL_BLOCKING, 0, to, &[]) }?;
        Ok(())
    }

    /// Runs at least `items` work items, in groups of up to `group`. Returns when they ran, in
    /// nanoseconds on the device's clock.
    ///
    /// # Safety
    /// The arguments must match the kernel's parameters, and the buffers must be as large as the
    /// kernel will use.
    pub(super) unsafe fn enqueue(
        &self,
        program: &Program,
        entry: &str,
        items: u32,
        group: u32,
        arguments: &[Argument],
    ) -> Result<Queued, Fault> {
        // A kernel object holds its arguments, so threads cannot share one.
        let kernel = Kernel::create(program, entry)?;
        let group = kernel.get_work_group_size(self.0.device()?.cast())?.min(group as usize);
        let items = (items as usize).next_multiple_of(group);
        // SAFETY: the caller vouches for the arguments, and the sizes are those of one dimension.
        let event = unsafe {
            for (index, argument) in (0..).zip(arguments) {
                match argument {
                    Argument::Bytes(buffer) => kernel.set_arg(index, &buffer.get()),
                    Argument::Words(buffer) => kernel.set_arg(index, &buffer.get()),
                    Argument::Number(number) => kernel.set_arg(index, number),
                }?;
            }
            self.0.enqueue_nd_range_kernel(kernel.get(), 1, null(), &items, &group, &[])?
        };
        self.0.flush()?;
        Ok(Queued { event, began: Instant::now() })
    }
}

/// A kernel in a queue.
pub(super) struct Queued {
    event: Event,
    began: Instant,
}

impl Queued {
    /// Waits until it has ended. Returns when it ran, in nanoseconds of the device's clock.
    pub(super) fn wait(&self) -> Result<Range<u64>, Fault> {
        // Some runtimes spin in `clFinish`, so look now and then. The other queue covers the delay.
        let (shortest, longest) = (Duration::from_micros(100), Duration::from_millis(2));
        loop {
            match self.event.command_execution_status()?.0 {
                CL_COMPLETE => return Ok(span_of(&self.event, self.began)),
                error @ ..0 => return Err(ClError(error).into()),
                _ => sleep((self.began.elapsed() / 2).clamp(shortest, longest)),
            }
        }
    }
}

/// A runtime that keeps no time is given the host's, from when the work was `queued`.
fn span_of(event: &Event, queued: Instant) -> Range<u64> {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    match (event.profiling_command_start(), event.profiling_command_end()) {
        (Ok(start @ 1..), Ok(end)) if start <= end => start..end,
        _ => (queued - *ORIGIN).as_nanos() as u64..ORIGIN.elapsed().as_nanos() as u64,
    }
}
