//! Hashing on the host, one message at a time and of any size.

use std::io;
use std::num::Wrapping;

use crate::chain::{Chain, ChainError};
use crate::stages::Stage;
use crate::word::{Scalar, bytes_of, constants, words_of};

/// One stage part of the way through a message.
pub(crate) trait Incremental: Send {
    fn absorb(&mut self, bytes: &[u8]);
    fn digest(self: Box<Self>) -> Vec<u8>;
}

/// Another crate's hasher, given as its state and its two functions.
pub(crate) fn incremental<H: Send + 'static>(
    state: H,
    absorb: fn(&mut H, &[u8]),
    digest: fn(H) -> Vec<u8>,
) -> Box<dyn Incremental> {
    Box::new((state, absorb, digest))
}

impl<H: Send> Incremental for (H, fn(&mut H, &[u8]), fn(H) -> Vec<u8>) {
    fn absorb(&mut self, bytes: &[u8]) {
        self.1(&mut self.0, bytes);
    }

    fn digest(self: Box<Self>) -> Vec<u8> {
        self.2(self.0)
    }
}

pub(crate) fn rust_crypto<H: sha2::Digest + Send + 'static>() -> Box<dyn Incremental> {
    incremental(H::new(), |state, bytes| state.update(bytes), |state| state.finalize().to_vec())
}

/// A stage's own definition, run on plain integers.
pub(crate) struct ScalarStage {
    stage: Stage,
    state: Vec<Scalar>,
    block: Vec<Scalar>,
    /// Input that is not yet compressed. A full block waits, since it may turn out to be the last.
    pending: Vec<u8>,
    compressed: u64,
}

impl ScalarStage {
    pub(crate) fn new(stage: &Stage) -> Self {
        let (state, pending) = (constants(Wrapping(0), &stage.init()), stage.key_block());
        Self { stage: stage.clone(), state, block: Vec::new(), pending, compressed: 0 }
    }

    /// Compresses the first `bytes` that are pending. The padding begins at `length`.
    fn compress(&mut self, bytes: usize, length: u64) {
        let end = self.compressed + self.pending.len() as u64;
        for block in self.pending[..bytes].chunks(self.stage.block_bytes()) {
            let (start, next) = (self.compressed, self.compressed + block.len() as u64);
            let tweak = self.stage.tweak(start.min(length)..next.min(length), next == end);
            self.block.clear();
            self.block.extend(words_of(block).map(Wrapping));
            self.stage.compress(&mut self.state, &self.block, &tweak.map(Wrapping));
            self.compressed = next;
        }
        self.pending.drain(..bytes);
    }
}

impl Incremental for ScalarStage {
    fn absorb(&mut self, bytes: &[u8]) {
        // In pieces, so that a long message is never copied whole.
        for piece in bytes.chunks(1 << 16) {
            self.pending.extend_from_slice(piece);
            let held_back = (self.pending.len() - 1) % self.stage.block_bytes() + 1;
            self.compress(self.pending.len() - held_back, u64::MAX);
        }
    }

    fn digest(mut self: Box<Self>) -> Vec<u8> {
        let length = self.compressed + self.pending.len() as u64;
        self.pending.extend(self.stage.padding(length));
        self.compress(self.pending.len(), length);
        let mut digest = vec![Wrapping(0); self.stage.digest_words()];
        self.stage.finish(&mut self.state, &mut digest);
        bytes_of(digest.iter().map(|word| word.0), self.stage.digest_bytes())
    }
}

/// Prefers an implementation that shares no code with the kernels, so that it can judge them.
fn start(stage: &Stage) -> Box<dyn Incremental> {
    stage.independent().unwrap_or_else(|| Box::new(ScalarStage::new(stage)))
}

/// Runs `stages` over a message whose length they are known to take.
pub(crate) fn digest(stages: &[Stage], message: &[u8]) -> Vec<u8> {
    stages.iter().fold(message.to_vec(), |bytes, stage| {
        let mut hasher = start(stage);
        hasher.absorb(&bytes);
        hasher.digest()
    })
}

/// A chain's digest of everything written to it.
pub struct Hasher<'a> {
    chain: &'a Chain,
    first: Box<dyn Incremental>,
    length: u64,
}

impl<'a> Hasher<'a> {
    /// Starts an empty message.
    pub fn new(chain: &'a Chain) -> Self {
        Self { chain, first: start(&chain.stages()[0]), length: 0 }
    }

    /// The digest, unless the chain refuses a message of this length.
    pub fn finish(self) -> Result<Vec<u8>, ChainError> {
        self.chain.check_input(self.length)?;
        Ok(digest(&self.chain.stages()[1..], &self.first.digest()))
    }
}

impl io::Write for Hasher<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.first.absorb(bytes);
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
