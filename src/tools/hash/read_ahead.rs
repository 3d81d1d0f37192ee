//! Input that a thread reads ahead, so that its user can tell when it is about to wait for more.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::failure::Failure;

const CHUNK_BYTES: usize = 64 << 10;
/// Enough that a fast writer is never found with nothing to give, which would cut a batch short.
const CHUNKS_AHEAD: usize = 64;

pub(super) struct ReadAhead {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Vec<u8>,
    consumed: usize,
}

impl ReadAhead {
    pub(super) fn new(mut input: impl Read + Send + 'static) -> Self {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        thread::spawn(move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = match input.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                let has_failed = chunk.is_err();
                if sender.send(chunk).is_err() || has_failed {
                    return;
                }
            }
        });
        Self { chunks, chunk: Vec::new(), consumed: 0 }
    }

    /// The next bytes, or none at the end. If they have not come yet, `before_waiting` runs first.
    pub(super) fn peek(
        &mut self,
        before_waiting: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<&[u8], Failure> {
        if self.consumed == self.chunk.len() {
            let next = match self.chunks.try_recv() {
                Ok(next) => next,
                Err(_) => {
                    before_waiting().map(|()| self.chunks.recv().unwrap_or(Ok(Vec::new())))?
                }
            };
            (self.chunk, self.consumed) = (next.map_err(Failure::usage)?, 0);
        }
        Ok(&self.chunk[self.consumed..])
    }

    pub(super) fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
    }
}
