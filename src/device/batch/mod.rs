//! Batch hashing on any GPU: the kernels and buffers that are kept from one piece to the next.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use hashloom_kernels::{BatchKernel, BatchPlan, Chain};
use parking_lot::Mutex;

use super::Fault;

/// The longest message that a GPU, or the CPU's lanes, hash.
pub(crate) const MAX_BATCH_MESSAGE_BYTES: usize = 64 << 10;
/// The size of a slot's buffers: on the host, on the card for messages, and there for digests.
pub(super) const PIECE_BYTES: usize = 2 << 20;
/// Shorter messages cost more to pack than to copy, so a full buffer of them would be slow to fill.
const PIECE_MESSAGES: usize = 1 << 15;
/// Room for the padding and tweak of each block of the longest message. Fugue's blocks are the
/// shortest, and take a word for each byte.
pub(super) const TABLE_WORDS: usize = MAX_BATCH_MESSAGE_BYTES + 1024;
/// Several times what the keys of the longest chain come to.
pub(super) const VALUE_WORDS: usize = 16 << 10;
/// Chains whose kernels stay compiled.
const KEPT_KERNELS: usize = 8;

/// The bytes from one message, or digest, to the next in a GPU's buffer: whole words.
pub(crate) fn stride(bytes: usize) -> usize {
    bytes.next_multiple_of(4)
}

/// The most messages of this length in a piece.
pub(crate) fn piece_capacity(chain: &Chain, message_bytes: usize) -> usize {
    (PIECE_BYTES / stride(message_bytes.max(chain.digest_bytes()))).min(PIECE_MESSAGES)
}

/// One or more messages of one length, and the places for their digests.
pub(crate) trait Piece: Send {
    fn count(&self) -> usize;

    fn message(&self, index: usize) -> &[u8];

    /// Takes the digests, which begin `stride` bytes apart.
    fn unpack(&mut self, digests: &[u8], stride: usize);

    /// All the messages, if they lie end to end.
    fn end_to_end(&self) -> Option<&[u8]> {
        None
    }

    fn message_bytes(&self) -> usize {
        self.message(0).len()
    }
}

/// Writes the messages to the start of `buffer`, each filled with zeros to a whole word. Returns
/// how many bytes that is.
fn pack(piece: &dyn Piece, buffer: &mut [u8]) -> usize {
    let (length, stride) = (piece.message_bytes(), stride(piece.message_bytes()));
    let packed = &mut buffer[..piece.count() * stride];
    match piece.end_to_end() {
        Some(messages) if length == stride => packed.copy_from_slice(messages),
        _ if length == 0 => {}
        _ => {
            for (index, place) in packed.chunks_exact_mut(stride).enumerate() {
                place[stride - 4..].copy_from_slice(&[0; 4]);
                place[..length].copy_from_slice(piece.message(index));
            }
        }
    }
    packed.len()
}

/// Hashes pieces on a GPU. Every call blocks. Each thread that calls at once is given a slot of its
/// own, so one piece's copies overlap another's kernel, and a third's packing.
pub(crate) trait BatchHasher: Send + Sync {
    /// Hashes with `chain` from now on. After an error the chain is as it was.
    fn switch_to(&mut self, chain: &Chain) -> Result<(), Fault>;

    /// Hashes a piece within [`piece_capacity`]. If the last digest is not `witness`, the piece is
    /// given none.
    fn hash(&self, piece: &mut dyn Piece, witness: &[u8]) -> Result<(), Fault>;

    /// Only copies a piece to the card, so that the copy can be measured.
    fn upload(&self, piece: &dyn Piece) -> Result<(), Fault>;
}

/// What CUDA and OpenCL each do their own way.
pub(super) trait BatchDriver: Send + Sync {
    type Program: Send + Sync;
    type Slot: BatchSlot<Self::Program>;

    fn text(&self, kernel: &BatchKernel) -> String;
    fn compile(&self, kernel: &BatchKernel, text: &str) -> Result<Self::Program, Fault>;
    fn new_slot(&self) -> Result<Self::Slot, Fault>;
}

/// A stream or queue, with the buffers for one piece. After an error it is good only for dropping.
pub(super) trait BatchSlot<Program>: Send {
    /// [`PIECE_BYTES`] of the host's memory, for the messages and then for their digests.
    fn host_buffer(&mut self) -> &mut [u8];

    /// Copies up to [`TABLE_WORDS`] and [`VALUE_WORDS`] to the card.
    fn set_constants(&mut self, table: &[u32], values: &[u32]) -> Result<(), Fault>;

    /// Copies the start of the host's buffer to the card.
    fn upload(&mut self, bytes: usize) -> Result<(), Fault>;

    /// Copies the messages to the card, hashes them, and copies their digests back.
    fn hash(&mut self, program: &Program, launch: &BatchLaunch) -> Result<(), Fault>;
}

/// A piece's sizes. Only this file makes one, for a kernel that stays inside a slot's buffers.
pub(super) struct BatchLaunch {
    count: u32,
    /// The kernel's parameters that follow its buffers.
    sizes: [u32; 4],
    bytes_in: usize,
    bytes_out: usize,
}

impl BatchLaunch {
    fn new(kernel: &BatchKernel, plan: &BatchPlan, count: usize) -> Self {
        let [bytes_in, bytes_out] =
            [plan.message_words as usize, kernel.digest_words()].map(|words| 4 * words * count);
        assert!(bytes_in.max(bytes_out) <= PIECE_BYTES && plan.table.len() <= TABLE_WORDS);
        let count = count as u32;
        let sizes = [count, plan.message_words, plan.message_start, plan.blocks];
        Self { count, sizes, bytes_in, bytes_out }
    }

    pub(super) fn count(&self) -> u32 {
        self.count
    }

    pub(super) fn sizes(&self) -> [u32; 4] {
        self.sizes
    }

    /// How much to copy to the card, and how much back.
    pub(super) fn copied_bytes(&self) -> [usize; 2] {
        [self.bytes_in, self.bytes_out]
    }
}

struct Compiled<Program> {
    chain: Chain,
    kernel: BatchKernel,
    values: Vec<u32>,
    text: String,
    program: Arc<Program>,
}

/// A slot, with the chain and message length whose constants are on the card.
struct PreparedSlot<Slot> {
    slot: Slot,
    planned: Option<(Chain, usize, BatchPlan)>,
}

pub(super) struct GpuBatch<D: BatchDriver> {
    /// Made as they are needed, so there are as many as threads have ever called at once.
    idle: Mutex<Vec<PreparedSlot<D::Slot>>>,
    /// In the order of their last use, so the last is the current one.
    kernels: Vec<Compiled<D::Program>>,
    driver: D,
}

impl<D: BatchDriver> GpuBatch<D> {
    pub(super) fn with_driver(driver: D, chain: &Chain) -> Result<Self, Fault> {
        let mut batch = Self { idle: Mutex::default(), kernels: Vec::new(), driver };
        batch.switch_to(chain)?;
        Ok(batch)
    }

    fn compile(&self, chain: &Chain) -> Result<Compiled<D::Program>, Fault> {
        let kernel = BatchKernel::new(chain);
        let (text, values) = (self.driver.text(&kernel), kernel.launch_values());
        // Keys are not in the text, so chains that differ only in them share a program.
        let program = match self.kernels.iter().find(|kept| kept.text == text) {
            Some(kept) => kept.program.clone(),
            None => Arc::new(self.driver.compile(&kernel, &text)?),
        };
        Ok(Compiled { chain: chain.clone(), kernel, values, text, program })
    }

    /// A slot on which `work` fails is dropped, since nobody knows what its buffers hold.
    fn on_a_slot(
        &self,
        work: impl FnOnce(&mut PreparedSlot<D::Slot>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let idle = self.idle.lock().pop();
        let mut prepared = match idle {
            Some(prepared) => prepared,
            None => PreparedSlot { slot: self.driver.new_slot()?, planned: None },
        };
        work(&mut prepared)?;
        self.idle.lock().push(prepared);
        Ok(())
    }
}

impl<D: BatchDriver> BatchHasher for GpuBatch<D> {
    fn switch_to(&mut self, chain: &Chain) -> Result<(), Fault> {
        let compiled = match self.kernels.iter().position(|kept| kept.chain == *chain) {
            Some(place) => self.kernels.remove(place),
            None => self.compile(chain)?,
        };
        if self.kernels.len() == KEPT_KERNELS {
            self.kernels.remove(0);
        }
        self.kernels.push(compiled);
        Ok(())
    }

    fn hash(&self, piece: &mut dyn Piece, witness: &[u8]) -> Result<(), Fault> {
        let Compiled { chain, kernel, values, program, .. } =
            self.kernels.last().expect("there is a kernel from the start");
        let length = piece.message_bytes();
        self.on_a_slot(|PreparedSlot { slot, planned }| {
            let plan = match planned {
                Some((same, bytes, plan)) if same == chain && *bytes == length => plan,
                _ => {
                    let plan = kernel.plan(length);
                    slot.set_constants(&plan.table, values)?;
                    &mut planned.insert((chain.clone(), length, plan)).2
                }
            };
            let launch = BatchLaunch::new(kernel, plan, piece.count());
            pack(piece, slot.host_buffer());
            slot.hash(program, &launch)?;
            let (digests, stride) =
                (&slot.host_buffer()[..launch.bytes_out], stride(witness.len()));
            if !digests[digests.len() - stride..].starts_with(witness) {
                let problem = "the GPU's digest differs from the host's; run `hashloom selftest`";
                return Err(Fault::Passing(problem.into()));
            }
            piece.unpack(digests, stride);
            Ok(())
        })
    }

    fn upload(&self, piece: &dyn Piece) -> Result<(), Fault> {
        self.on_a_slot(|PreparedSlot { slot, .. }| {
            let bytes = pack(piece, slot.host_buffer());
            slot.upload(bytes)
        })
    }
}
