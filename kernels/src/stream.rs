//! Hashing on the host, one message at a time and of any size.

use std::io;

use crate::chain::{Chain, ChainError};
use crate::stages::{MAX_DIGEST_WORDS, Position, Stage};
use crate::word::{Scalar, bytes_of, scalar, words_of};

/// One stage part of the way through a message.
pub(crate) trait Incremental: Send {
    fn absorb(&mut self, bytes: &[u8]);
    fn digest(self: Box<Self>) -> Vec<u8>;
}

/// A stage's own definition, run on plain integers.
pub(crate) struct ScalarStage {
    stage: Stage,
    state: Vec<Scalar>,
    block: Vec<Scalar>,
    /// Up to one block. A full one waits, since it may turn out to be the last.
    pending: Vec<u8>,
    length: u64,
}

impl ScalarStage {
    pub(crate) fn new(stage: &Stage) -> Self {
        let mut hasher = Self {
            stage: stage.clone(),
            state: stage.init().into_iter().map(scalar).collect(),
            block: Vec::new(),
            pending: Vec::new(),
            length: 0,
        };
        hasher.absorb(&stage.prefix());
        hasher
    }

    fn compress_pending_block(&mut self, last: bool) {
        let block_bytes = self.stage.block_bytes();
        self.block.clear();
        self.block.extend(words_of(&self.pending[..block_bytes]).map(scalar));
        self.pending.drain(..block_bytes);
        let position = Position::new(self.length, last).constants(scalar(0));
        self.stage.compress(&mut self.state, &self.block, position);
    }
}

impl Incremental for ScalarStage {
    fn absorb(&mut self, mut bytes: &[u8]) {
        let block_bytes = self.stage.block_bytes();
        while !bytes.is_empty() {
            if self.pending.len() == block_bytes {
                self.compress_pending_block(false);
            }
            let (taken, rest) = bytes.split_at(bytes.len().min(block_bytes - self.pending.len()));
            self.pending.extend_from_slice(taken);
            self.length += taken.len() as u64;
            bytes = rest;
        }
    }

    fn digest(mut self: Box<Self>) -> Vec<u8> {
        self.pending.extend(self.stage.padding(self.length));
        while !self.pending.is_empty() {
            self.compress_pending_block(self.pending.len() == self.stage.block_bytes());
        }
        let mut digest = [scalar(0); MAX_DIGEST_WORDS];
        self.stage.finish(&mut self.state, &mut digest[..self.stage.digest_words()]);
        bytes_of(digest.map(|word| word.0), self.stage.digest_bytes())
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
