//! A bound on the memory that many peers take up together with what they send.
//!
//! TLS and WebSocket each keep unfinished input in buffers that cannot be seen or capped from
//! outside. So this counts what has gone in at the socket and has not come out as a line.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::lines::LineLimit;

/// TLS and WebSocket together hold no more than this beside a peer's longest message.
const WRAPPING_BYTES: usize = 144 << 10;

/// What a group of peers may take up.
#[derive(Clone, Copy)]
pub(crate) struct IntakeLimits {
    /// What an error calls the bytes that count.
    pub name: &'static str,
    /// Each peer has this much to itself, so no other can crowd out its usual lines.
    pub free_bytes: usize,
    pub shared_bytes: usize,
    /// A WebSocket's buffer can stay as long as its longest message.
    pub line: LineLimit,
    /// What is made of a line outlives it, so a connection pays for its peak until it ends.
    pub keeps_peak: bool,
}

/// What all the peers of a group share.
#[derive(Clone)]
pub(crate) struct IntakeBudget {
    room: Arc<Semaphore>,
    limits: IntakeLimits,
}

impl IntakeBudget {
    pub(crate) fn new(limits: IntakeLimits) -> Self {
        Self { room: Arc::new(Semaphore::new(limits.shared_bytes)), limits }
    }

    pub(crate) fn open(&self, is_websocket: bool) -> Intake {
        let (is_exempt, due, unfinished, left_after_read, websocket_buffer, line) =
            Default::default();
        Intake(Arc::new(Mutex::new(Held {
            room: self.room.clone().try_acquire_many_owned(0).expect("it is never closed"),
            limits: self.limits,
            is_websocket,
            is_exempt,
            due,
            unfinished,
            left_after_read,
            websocket_buffer,
            line,
        })))
    }
}

/// One connection's part of the budget.
#[derive(Clone)]
pub(crate) struct Intake(Arc<Mutex<Held>>);

struct Held {
    room: OwnedSemaphorePermit,
    limits: IntakeLimits,
    is_websocket: bool,
    is_exempt: Arc<AtomicBool>,
    /// What it takes of the shared bytes, unless it is exempt.
    due: usize,
    /// Read from the socket, and not yet passed on.
    unfinished: usize,
    /// The most that is left of that by the next read, before which the buffers are drained.
    left_after_read: Option<usize>,
    websocket_buffer: usize,
    /// The start of a line that waits for its end.
    line: usize,
}

impl Held {
    fn charge(&mut self, read: usize) -> io::Result<()> {
        let IntakeLimits { name, free_bytes, shared_bytes, line, keeps_peak } = self.limits;
        let left = self.unfinished.min(self.left_after_read.take().unwrap_or(usize::MAX));
        self.unfinished = (left + read).min(line.bytes() + WRAPPING_BYTES);
        if self.is_websocket {
            self.websocket_buffer = self.websocket_buffer.max(self.unfinished.min(line.bytes()));
        }
        let total = self.unfinished + self.websocket_buffer + self.line;
        self.due = total.saturating_sub(free_bytes).max(if keeps_peak { self.due } else { 0 });
        let owed = if self.is_exempt.load(Ordering::Relaxed) { 0 } else { self.due };
        let paid = self.room.num_permits();
        if owed <= paid {
            drop(self.room.split(paid - owed));
            return Ok(());
        }
        let more = self.room.semaphore().clone().try_acquire_many_owned((owed - paid) as u32);
        more.map(|more| self.room.merge(more)).map_err(|_| {
            io::Error::other(format!("{name} is at its limit of {} MiB", shared_bytes >> 20))
        })
    }
}

impl Intake {
    /// While `flag` is set, only the limit on a line binds it. A change counts from the next read.
    pub(crate) fn exempt_while(self, flag: Arc<AtomicBool>) -> Self {
        self.0.lock().is_exempt = flag;
        self
    }

    /// The socket, with its reads counted. One that finds no room fails.
    pub(crate) fn meter<S>(&self, socket: S) -> Metered<S> {
        Metered { socket, intake: self.clone() }
    }

    pub(super) fn line_limit(&self) -> LineLimit {
        self.0.lock().limits.line
    }

    /// What was read has come out as data, or has completed a handshake.
    pub(crate) fn note_finished(&self) {
        self.0.lock().left_after_read = Some(0);
    }

    /// A ping has come out, which may be from the middle of a message.
    pub(super) fn note_ping(&self) {
        let held = &mut *self.0.lock();
        held.left_after_read.get_or_insert(held.limits.line.bytes());
    }

    /// It counts from the next read.
    pub(super) fn note_unfinished_line(&self, bytes: usize) {
        self.0.lock().line = bytes;
    }
}

pub(crate) struct Metered<S> {
    socket: S,
    intake: Intake,
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        let charged = self.intake.0.lock().charge(buffer.filled().len() - before);
        // A failed read must leave the buffer as it was.
        charged.inspect_err(|_| buffer.set_filled(before))?;
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, repeat};

    use super::*;

    const FREE_BYTES: usize = 4 << 10;
    const SHARED_BYTES: usize = 1 << 20;

    fn two_peers(keeps_peak: bool) -> [Intake; 2] {
        let budget = IntakeBudget::new(IntakeLimits {
            name: "the input",
            free_bytes: FREE_BYTES,
            shared_bytes: SHARED_BYTES,
            line: LineLimit::FROM_POOL,
            keeps_peak,
        });
        [(); 2].map(|()| budget.open(false))
    }

    async fn read(intake: &Intake, bytes: usize) -> Result<usize, String> {
        intake.meter(repeat(0)).read(&mut vec![0; bytes]).await.map_err(|it| it.to_string())
    }

    #[tokio::test]
    async fn a_full_budget_refuses_only_long_input_and_only_until_room_comes_back() {
        let [greedy, other] = two_peers(false);
        read(&greedy, FREE_BYTES + SHARED_BYTES).await.unwrap();
        for _ in 0..3 {
            read(&other, FREE_BYTES).await.unwrap();
            other.note_finished();
        }
        let refusal = read(&other, FREE_BYTES + 1).await.unwrap_err();
        assert_eq!(refusal, "the input is at its limit of 1 MiB");
        drop(greedy);
        read(&other, 999).await.unwrap();
    }

    #[tokio::test]
    async fn the_end_of_a_line_gives_its_room_back_unless_the_peak_is_kept() {
        for keeps_peak in [false, true] {
            let [greedy, other] = two_peers(keeps_peak);
            read(&greedy, FREE_BYTES + SHARED_BYTES).await.unwrap();
            greedy.note_finished();
            read(&greedy, 1).await.unwrap();
            assert_eq!(read(&other, FREE_BYTES + 1).await.is_err(), keeps_peak);
        }
    }
}
