//! Memory that a card works on.

use std::ptr::null_mut;
use std::sync::Arc;

use super::{Context, Handle};
use crate::device::Fault;

/// Bytes in the card's memory.
pub(crate) struct Buffer {
    context: Arc<Context>,
    pub address: u64,
    pub(super) bytes: usize,
}

impl Buffer {
    pub(crate) fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, Fault> {
        context.enter()?;
        let mut address = 0;
        // SAFETY: it writes one address.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }?;
        Ok(Self { context: context.clone(), address, bytes })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and the driver waits for work that uses it.
        let _ = self.context.enter().and_then(|()| unsafe { call!(cuMemFree_v2(self.address)) });
    }
}

/// Words of host memory that the card can copy to and from while no thread waits.
pub(crate) struct Pinned {
    context: Arc<Context>,
    pub(super) start: Handle<u32>,
    pub(super) words: usize,
}

impl Pinned {
    pub(crate) fn new(context: &Arc<Context>, words: usize) -> Result<Self, Fault> {
        context.enter()?;
        let mut start = null_mut();
        // SAFETY: it writes one pointer. Without flags the memory is cached, so quick to read.
        unsafe { call!(cuMemHostAlloc(&mut start, 4 * words, 0)) }?;
        // SAFETY: that many bytes were just allocated.
        unsafe { start.cast::<u8>().write_bytes(0, 4 * words) };
        Ok(Self { context: context.clone(), start: Handle(start.cast()), words })
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours and initialised, and every copy borrows it until it has ended.
        unsafe { std::slice::from_raw_parts_mut(self.start.0.cast(), 4 * self.words) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let start = self.start.0.cast();
        // SAFETY: the allocation is ours, and the driver waits for work that uses it.
        let _ = self.context.enter().and_then(|()| unsafe { call!(cuMemFreeHost(start)) });
    }
}
