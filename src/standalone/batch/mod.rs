//! Many messages at once, hashed on a GPU where there is one, and else on the CPU's lanes.
//!
//! The calling thread cuts a batch into pieces. Each of several threads takes the next piece, sees
//! it through from the caller's memory back to the caller's memory, and takes another.

mod cpu;
mod pieces;
#[cfg(test)]
mod tests;
mod threads;

use std::num::NonZeroUsize;

use hashloom_kernels::Chain;

use self::cpu::CpuBatch;
use self::pieces::{Destination, FlatPiece, group_by_length};
use self::threads::spread;
use super::Error;
use crate::device::batch::{BatchHasher, MAX_BATCH_MESSAGE_BYTES, Piece, piece_capacity};
use crate::device::{Device, DeviceKind};

/// With fewer, the card would wait while the host packs. They sleep while it works, so they need not
/// each have a core. More than the most would add nothing but pinned memory.
const GPU_THREADS: std::ops::RangeInclusive<usize> = 4..=16;
/// About what is hashed or copied in the time that a thread takes to start.
const BYTES_WORTH_A_THREAD: usize = 64 << 10;
/// What a message costs beyond its bytes, in the same measure.
const BYTES_OF_OVERHEAD: usize = 64;

pub(crate) struct BatchHash {
    cpu: CpuBatch,
    gpu: Option<Box<dyn BatchHasher>>,
    threads: usize,
}

impl BatchHash {
    /// Uses the first GPU among `devices`, or else the CPU. One card is enough, since the host's
    /// copying bounds the rate.
    pub(crate) fn new<'a>(
        chain: &Chain,
        devices: impl IntoIterator<Item = &'a dyn Device>,
    ) -> Result<Self, Error> {
        let devices: Vec<&dyn Device> = devices.into_iter().collect();
        let cpu = devices.iter().find(|device| device.info().kind == DeviceKind::Cpu);
        let batch = Self::on_cpu(chain, cpu.and_then(|cpu| NonZeroUsize::new(cpu.parallelism())));
        let gpu = devices.into_iter().find_map(Device::as_gpu);
        let Some(gpu) = gpu.filter(|_| !chain.is_ordered()) else { return Ok(batch) };
        let threads = batch.threads.clamp(*GPU_THREADS.start(), *GPU_THREADS.end());
        Ok(Self { gpu: Some(gpu.batch_hasher(chain)?), threads, ..batch })
    }

    /// With a thread for each core, unless `threads` says otherwise.
    pub(crate) fn on_cpu(chain: &Chain, threads: Option<NonZeroUsize>) -> Self {
        let threads = threads.or_else(|| std::thread::available_parallelism().ok());
        Self { cpu: CpuBatch::new(chain), gpu: None, threads: threads.map_or(1, NonZeroUsize::get) }
    }

    /// Hashes with `chain` from now on, keeping the GPU's buffers and its recent kernels.
    pub(crate) fn switch_to(&mut self, chain: &Chain) -> Result<(), Error> {
        if chain != self.chain() {
            self.gpu
                .as_mut()
                .filter(|_| !chain.is_ordered())
                .map(|gpu| gpu.switch_to(chain))
                .transpose()?;
            self.cpu = CpuBatch::new(chain);
        }
        Ok(())
    }

    /// Fills `digests` from `messages`. Both lie end to end.
    pub(crate) fn flat(
        &self,
        messages: &[u8],
        message_bytes: usize,
        digests: &mut [u8],
    ) -> Result<(), Error> {
        self.each_flat_piece(messages, message_bytes, digests, |piece| self.hash(piece))
    }

    /// As [`Self::flat`] as far as the copy to the card, so that this can be measured alone.
    pub(crate) fn upload(
        &self,
        messages: &[u8],
        message_bytes: usize,
        digests: &mut [u8],
    ) -> Result<(), Error> {
        let gpu = self.gpu_for(message_bytes).ok_or(Error::input("no GPU takes these messages"))?;
        self.each_flat_piece(messages, message_bytes, digests, |piece| Ok(gpu.upload(piece)?))
    }

    /// The digests of messages of any lengths, end to end and in the messages' order.
    pub(crate) fn digests(&self, messages: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Error> {
        let size = self.chain().digest_bytes();
        let mut digests = vec![0; messages.len() * size];
        self.scattered(messages, digests.chunks_mut(size))?;
        Ok(digests)
    }

    /// The same, each in a vector of its own. The threads allocate them, since that takes longer
    /// than anything else here.
    pub(crate) fn vectors(&self, messages: &[impl AsRef<[u8]>]) -> Result<Vec<Vec<u8>>, Error> {
        let mut digests = vec![Vec::new(); messages.len()];
        self.scattered(messages, digests.iter_mut())?;
        Ok(digests)
    }

    fn chain(&self) -> &Chain {
        self.cpu.chain()
    }

    /// A batch kernel has one order of stages, so an ordered chain stays on the CPU.
    fn gpu_for(&self, message_bytes: usize) -> Option<&dyn BatchHasher> {
        let gpu = self.gpu.as_deref().filter(|_| !self.chain().is_ordered());
        gpu.filter(|_| message_bytes <= longest_in_a_kernel(self.chain()))
    }

    /// The most messages of this length in a piece, unless the chain refuses the length.
    fn capacity(&self, message_bytes: usize) -> Result<usize, Error> {
        self.chain().check_input(message_bytes as u64).map_err(Error::input)?;
        Ok(match self.gpu_for(message_bytes) {
            Some(_) => piece_capacity(self.chain(), message_bytes),
            None => self.cpu.piece_capacity(message_bytes),
        })
    }

    /// How many threads are worth starting for messages of these lengths.
    fn threads_for(&self, mut lengths: impl Iterator<Item = usize>) -> usize {
        let mut bytes = 0;
        while bytes < self.threads * BYTES_WORTH_A_THREAD
            && let Some(length) = lengths.next()
        {
            bytes += length + BYTES_OF_OVERHEAD;
        }
        (bytes / BYTES_WORTH_A_THREAD).clamp(1, self.threads)
    }

    fn each_flat_piece(
        &self,
        messages: &[u8],
        message_bytes: usize,
        digests: &mut [u8],
        work: impl Fn(&mut dyn Piece) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        let whole = FlatPiece::new(messages, message_bytes, digests, self.chain().digest_bytes())?;
        let (capacity, count) = (self.capacity(message_bytes)?, whole.count());
        let threads = self.threads_for(std::iter::repeat_n(message_bytes, count));
        spread(threads.min(count.div_ceil(capacity)), work, |send| {
            whole.split(capacity).try_for_each(send)
        })
    }

    fn scattered(
        &self,
        messages: &[impl AsRef<[u8]>],
        destinations: impl Iterator<Item: Destination>,
    ) -> Result<(), Error> {
        let (messages, size) = (messages.iter().map(AsRef::as_ref), self.chain().digest_bytes());
        let threads = self.threads_for(messages.clone().map(<[u8]>::len));
        let capacity = |message_bytes| self.capacity(message_bytes);
        spread(
            threads,
            |piece| self.hash(piece),
            |send| group_by_length(messages.zip(destinations), size, capacity, send),
        )
    }

    fn hash(&self, piece: &mut dyn Piece) -> Result<(), Error> {
        match self.gpu_for(piece.message_bytes()) {
            Some(gpu) => {
                let witness = witness(self.chain(), piece)?;
                Ok(gpu.hash(piece, &witness)?)
            }
            None => self.cpu.hash(piece),
        }
    }
}

/// The longest message that a GPU, or the CPU's lanes, hash with `chain`.
fn longest_in_a_kernel(chain: &Chain) -> usize {
    chain.longest_device_input().min(MAX_BATCH_MESSAGE_BYTES)
}

/// The host's own digest of a piece's last message, as a check on what hashes the piece.
fn witness(chain: &Chain, piece: &dyn Piece) -> Result<Vec<u8>, Error> {
    chain.digest(piece.message(piece.count() - 1)).map_err(Error::input)
}
