//! Queuing work on a card, and waiting for it.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys;

use super::{Buffer, Context, Function, Handle, Pinned, check};
use crate::device::Fault;

/// The address of a kernel's argument, which the launch call copies.
#[repr(transparent)]
pub(crate) struct Argument<'a>(*const c_void, PhantomData<&'a ()>);

pub(crate) fn argument<T: ?Sized>(value: &T) -> Argument<'_> {
    Argument(std::ptr::from_ref(value).cast(), PhantomData)
}

/// A moment on the card's own clock.
pub(crate) struct Event {
    context: Arc<Context>,
    handle: Handle<sys::CUevent_st>,
}

impl Event {
    fn new(context: &Arc<Context>) -> Result<Self, Fault> {
        context.enter()?;
        let mut handle = null_mut();
        // SAFETY: it writes one pointer.
        unsafe { call!(cuEventCreate(&mut handle, 0)) }?;
        Ok(Self { context: context.clone(), handle: Handle(handle) })
    }

    /// Zero if `other` came later. The card must have passed both.
    pub(crate) fn since(&self, other: &Self) -> Result<Duration, Fault> {
        self.context.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: the events are alive, and it writes one float.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, other.handle.0, self.handle.0)) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let event = self.handle.0;
        // SAFETY: the event is ours, and the driver keeps it until the card has passed it.
        let _ = self.context.enter().and_then(|()| unsafe { call!(cuEventDestroy_v2(event)) });
    }
}

/// A queue of copies and launches, independent of every other.
pub(crate) struct Stream {
    context: Arc<Context>,
    handle: Handle<sys::CUstream_st>,
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Fault> {
        context.enter()?;
        let mut handle = null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: it writes one pointer.
        unsafe { call!(cuStreamCreate(&mut handle, flags)) }?;
        Ok(Self { context: context.clone(), handle: Handle(handle) })
    }

    /// Queues a copy of integers to the start of `to`.
    pub(crate) fn write<T: Copy + Into<u64>>(&self, to: &Buffer, data: &[T]) -> Result<(), Fault> {
        let (from, bytes) = (data.as_ptr().cast(), size_of_val(data));
        assert!(bytes <= to.bytes);
        self.context.enter()?;
        // SAFETY: the size fits, and the driver has read ordinary memory by the time it returns.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to.address, from, bytes, self.handle.0)) }
    }

    /// Queues a launch.
    ///
    /// # Safety
    /// The arguments must match the kernel's parameters, and every address among them must be that
    /// of a buffer as large as the kernel will use.
    pub(crate) unsafe fn launch(
        &self,
        function: &Function,
        blocks: u32,
        threads: u32,
        arguments: &mut [Argument],
    ) -> Result<(), Fault> {
        self.context.enter()?;
        let (kernel, shared, stream) = (function.handle.0, function.shared_bytes, self.handle.0);
        let (params, extra) = (arguments.as_mut_ptr().cast(), null_mut());
        // SAFETY: the caller vouches for the arguments, and the handles are alive.
        unsafe {
            call!(cuLaunchKernel(
                kernel, blocks, 1, 1, threads, 1, 1, shared, stream, params, extra
            ))
        }
    }

    /// The moment at which everything queued so far will have ended.
    pub(crate) fn mark(&self) -> Result<Event, Fault> {
        let event = Event::new(&self.context)?;
        // SAFETY: the event and the stream are alive, and of the context that was just entered.
        unsafe { call!(cuEventRecord(event.handle.0, self.handle.0)) }?;
        Ok(event)
    }

    /// Holds back what is queued from now on, until the card has passed `event`.
    pub(crate) fn follow(&self, event: &Event) -> Result<(), Fault> {
        self.context.enter()?;
        // SAFETY: the event and the stream are alive.
        unsafe { call!(cuStreamWaitEvent(self.handle.0, event.handle.0, 0)) }
    }

    /// Sleeps until everything queued has ended.
    pub(crate) fn wait(&self) -> Result<(), Fault> {
        self.context.enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.handle.0)) }
    }

    /// Waits for the queue, then fills `to` from the start of `from`. The thread wakes only once,
    /// unless it `is_urgent`.
    pub(crate) fn read_pinned<'a>(
        &self,
        from: &Buffer,
        to: &'a mut Pinned,
        is_urgent: bool,
    ) -> Result<&'a [u32], Fault> {
        // SAFETY: `to` is borrowed until the copy has ended, and owns that many words.
        unsafe {
            self.queue_read(from, to, 4 * to.words)?;
            if is_urgent { self.watch() } else { Ok(()) }.and(self.wait())?;
            Ok(std::slice::from_raw_parts(to.start.0, to.words))
        }
    }

    /// Copies bytes of `host` to the card, has `work` queue what is to be done there, copies bytes
    /// back over them, and sleeps until all that has ended.
    pub(crate) fn round_trip(
        &self,
        host: &mut Pinned,
        there: (&Buffer, usize),
        work: impl FnOnce() -> Result<(), Fault>,
        back: (&Buffer, usize),
    ) -> Result<(), Fault> {
        // SAFETY: `host` is borrowed until the wait, which follows even an error.
        let queued = unsafe {
            self.queue_write(there.0, host, there.1)
                .and_then(|()| work())
                .and_then(|()| self.queue_read(back.0, host, back.1))
        };
        queued.and_then(|()| self.watch()).and(self.wait())
    }

    /// Looks often, for a short while, whether everything queued has ended. Being woken by the driver
    /// can take longer than a short round trip itself.
    fn watch(&self) -> Result<(), Fault> {
        const NOT_READY: u32 = sys::CUresult::CUDA_ERROR_NOT_READY as u32;
        let (began, pause, timeout) =
            (Instant::now(), Duration::from_micros(20), Duration::from_millis(2));
        self.context.enter()?;
        while began.elapsed() < timeout {
            // SAFETY: the stream is alive.
            match unsafe { sys::cuStreamQuery(self.handle.0) } as u32 {
                NOT_READY => std::thread::sleep(pause),
                code => return check("cuStreamQuery", code),
            }
        }
        Ok(())
    }

    /// # Safety
    /// Nothing may write to `from` until the stream has been waited for.
    unsafe fn queue_write(&self, to: &Buffer, from: &Pinned, bytes: usize) -> Result<(), Fault> {
        assert!(bytes <= to.bytes.min(4 * from.words));
        if bytes == 0 {
            return Ok(());
        }
        self.context.enter()?;
        // SAFETY: the size fits both sides.
        unsafe {
            call!(cuMemcpyHtoDAsync_v2(to.address, from.start.0.cast(), bytes, self.handle.0))
        }
    }

    /// # Safety
    /// Nothing may use `to` until the stream has been waited for.
    unsafe fn queue_read(&self, from: &Buffer, to: &Pinned, bytes: usize) -> Result<(), Fault> {
        assert!(bytes <= from.bytes.min(4 * to.words));
        if bytes == 0 {
            return Ok(());
        }
        self.context.enter()?;
        // SAFETY: the size fits both sides.
        unsafe {
            call!(cuMemcpyDtoHAsync_v2(to.start.0.cast(), from.address, bytes, self.handle.0))
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and the driver lets queued work finish.
        let _ =
            self.context.enter().and_then(|()| unsafe { call!(cuStreamDestroy_v2(self.handle.0)) });
    }
}
