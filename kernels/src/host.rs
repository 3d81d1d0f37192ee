//! Hashing on the host, one message at a time and of any size.

use std::borrow::Cow;
use std::io;
use std::num::Wrapping;

use crate::chain::{Chain, ChainError};
use crate::order::HEADER_BYTES;
use crate::stages::{Function, Stage};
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
    Box::new(Foreign { state, absorb, digest })
}

struct Foreign<H> {
    state: H,
    absorb: fn(&mut H, &[u8]),
    digest: fn(H) -> Vec<u8>,
}

impl<H: Send> Incremental for Foreign<H> {
    fn absorb(&mut self, bytes: &[u8]) {
        (self.absorb)(&mut self.state, bytes);
    }

    fn digest(self: Box<Self>) -> Vec<u8> {
        (self.digest)(self.state)
    }
}

pub(crate) fn rust_crypto<H: sha2::Digest + Send + 'static>() -> Box<dyn Incremental> {
    incremental(H::new(), |state, bytes| state.update(bytes), |state| state.finalize().to_vec())
}

/// A stage's own definition, run on plain integers.
pub(crate) struct ScalarStage {
    function: Function,
    state: Vec<Scalar>,
    block: Vec<Scalar>,
    /// Input that is not yet compressed. A full block waits, since it may turn out to be the last.
    pending: Vec<u8>,
    compressed: u64,
}

impl ScalarStage {
    pub(crate) fn new(function: &Function) -> Self {
        let (state, pending) = (constants(Wrapping(0), &function.init()), function.key_block());
        Self { function: function.clone(), state, block: Vec::new(), pending, compressed: 0 }
    }

    /// Compresses the first `bytes` that are pending. The padding begins at `length`.
    fn compress(&mut self, bytes: usize, length: u64) {
        let end = self.compressed + self.pending.len() as u64;
        for block in self.pending[..bytes].chunks(self.function.block_bytes()) {
            let (start, next) = (self.compressed, self.compressed + block.len() as u64);
            let tweak = self.function.tweak(start.min(length)..next.min(length), next == end);
            self.block.clear();
            self.block.extend(words_of(block).map(Wrapping));
            self.function.compress(&mut self.state, &self.block, &tweak.map(Wrapping));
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
            let held_back = (self.pending.len() - 1) % self.function.block_bytes() + 1;
            self.compress(self.pending.len() - held_back, u64::MAX);
        }
    }

    fn digest(mut self: Box<Self>) -> Vec<u8> {
        let length = self.compressed + self.pending.len() as u64;
        self.pending.extend(self.function.padding(length));
        self.compress(self.pending.len(), length);
        let mut digest = vec![Wrapping(0); self.function.digest_bytes().div_ceil(4)];
        self.function.finish(&mut self.state, &mut digest);
        bytes_of(digest.iter().map(|word| word.0), self.function.digest_bytes())
    }
}

/// Prefers an implementation that shares no code with the kernels, so that it can judge them.
fn start(stage: &Stage) -> Box<dyn Incremental> {
    let function = &stage.function;
    let mut hasher = function.independent().unwrap_or_else(|| Box::new(ScalarStage::new(function)));
    hasher.absorb(&stage.prefix);
    hasher
}

fn finish(stage: &Stage, mut hasher: Box<dyn Incremental>) -> Vec<u8> {
    hasher.absorb(&stage.suffix);
    hasher.digest()
}

/// Runs `stages` over a message whose length they are known to take.
pub(crate) fn digest<'a>(stages: impl IntoIterator<Item = &'a Stage>, message: &[u8]) -> Vec<u8> {
    let digest = stages.into_iter().fold(Cow::Borrowed(message), |bytes, stage| {
        let mut hasher = start(stage);
        hasher.absorb(&bytes);
        Cow::Owned(finish(stage, hasher))
    });
    digest.into_owned()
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
        // An ordered chain has no first stage until the whole header is there.
        let keep = |header: &mut Vec<u8>, bytes: &[u8]| {
            header.extend(bytes.iter().take(HEADER_BYTES - header.len()))
        };
        let first = match chain.order() {
            Some(_) => incremental(Vec::new(), keep, |header| header),
            None => start(&chain.fixed_stages()[0]),
        };
        Self { chain, first, length: 0 }
    }

    /// The digest, unless the chain refuses a message of this length.
    pub fn finish(self) -> Result<Vec<u8>, ChainError> {
        self.chain.check_input(self.length)?;
        if self.chain.is_ordered() {
            return self.chain.digest(&self.first.digest());
        }
        let stages = self.chain.fixed_stages();
        Ok(digest(&stages[1..], &finish(&stages[0], self.first)))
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
