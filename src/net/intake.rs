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
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::lines::LineLimit;
use super::tls_records::TlsRecords;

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
        let (is_exempt, due, unfinished, websocket_buffer, line) = Default::default();
        Intake(Arc::new(Mutex::new(Held {
            room: self.room.clone().try_acquire_many_owned(0).expect("it is never closed"),
            limits: self.limits,
            is_websocket,
            is_exempt,
            due,
            unfinished,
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
    unfinished: Unfinished,
    websocket_buffer: usize,
    /// The start of a line that waits for its end.
    line: usize,
}

/// No less than what was read from the socket and has not been passed on.
#[derive(Default)]
struct Unfinished {
    bytes: usize,
    /// What has come out since the last read. The buffers are drained before the next.
    passed_on: Option<usize>,
    had_ping: bool,
    /// Since the read in which something last came out, with that read.
    recent_bytes: usize,
    last_read: usize,
}

impl Unfinished {
    fn add(&mut self, read: usize, line: LineLimit) -> usize {
        if let Some(passed_on) = self.passed_on.take() {
            // The start of the next message may have come with the end of this one. The framing
            // never comes out, and would add up, but nothing older than this message can be left.
            self.bytes = self.bytes.saturating_sub(passed_on).min(self.recent_bytes);
            self.recent_bytes = self.last_read;
        }
        if std::mem::take(&mut self.had_ping) {
            self.bytes = self.bytes.min(line.bytes());
        }
        self.last_read = if read > 0 { read } else { self.last_read };
        self.recent_bytes = self.recent_bytes.saturating_add(read);
        self.bytes = (self.bytes + read).min(line.bytes() + WRAPPING_BYTES);
        self.bytes
    }
}

impl Held {
    fn charge(&mut self, read: usize) -> io::Result<()> {
        let IntakeLimits { name, free_bytes, shared_bytes, line, keeps_peak } = self.limits;
        let unfinished = self.unfinished.add(read, line);
        if self.is_websocket {
            self.websocket_buffer = self.websocket_buffer.max(unfinished.min(line.bytes()));
        }
        let total = unfinished + self.websocket_buffer + self.line;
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
    pub(crate) fn meter<S: AsyncRead>(&self, socket: S) -> Metered<S> {
        Metered { socket: socket.take(u64::MAX), intake: self.clone(), records: None }
    }

    pub(super) fn line_limit(&self) -> LineLimit {
        self.0.lock().limits.line
    }

    pub(crate) fn note_handshake(&self) {
        self.note_passed_on(usize::MAX);
    }

    /// So much of what was read has come out as data.
    pub(super) fn note_passed_on(&self, bytes: usize) {
        let passed_on = &mut self.0.lock().unfinished.passed_on;
        *passed_on = Some(passed_on.unwrap_or(0).saturating_add(bytes));
    }

    /// A ping has come out, which may be from the middle of a message.
    pub(super) fn note_ping(&self) {
        self.0.lock().unfinished.had_ping = true;
    }

    /// It counts from the next read.
    pub(super) fn note_unfinished_line(&self, bytes: usize) {
        self.0.lock().line = bytes;
    }
}

pub(crate) struct Metered<S> {
    socket: Take<S>,
    intake: Intake,
    records: Option<TlsRecords>,
}

impl<S> Metered<S> {
    /// For a socket that TLS is yet to be put on.
    pub(crate) fn by_tls_records(self) -> Self {
        Self { records: Some(TlsRecords::default()), ..self }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let limit = self.records.as_ref().and_then(TlsRecords::rest_of_record);
        self.socket.set_limit(limit.map_or(u64::MAX, |bytes| bytes as u64));
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        self.records.iter_mut().for_each(|records| records.follow(&buffer.filled()[before..]));
        let charged = self.intake.0.lock().charge(buffer.filled().len() - before);
        // A failed read must leave the buffer as it was.
        charged.inspect_err(|_| buffer.set_filled(before))?;
        read
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.socket.get_mut()).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.socket.get_mut()).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.socket.get_mut()).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::repeat;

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
            other.note_passed_on(FREE_BYTES);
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
            greedy.note_passed_on(FREE_BYTES + SHARED_BYTES);
            read(&greedy, 1).await.unwrap();
            assert_eq!(read(&other, FREE_BYTES + 1).await.is_err(), keeps_peak);
        }
    }

    #[test]
    fn what_comes_with_the_end_of_a_message_counts_but_framing_does_not_add_up() {
        let mut unfinished = Unfinished::default();
        let mut left_after = |read, passed_on| {
            unfinished.add(read, LineLimit::FROM_MINER);
            unfinished.passed_on = Some(passed_on);
            unfinished.add(0, LineLimit::FROM_MINER)
        };
        assert_eq!(left_after(16_000, 1), 15_999);
        // That message ends, in a record that has most of another.
        assert_eq!(left_after(16_000, 15_999), 16_000);
        assert_eq!(left_after(1, 16_001), 0);
        assert_eq!((0..10_000).map(|_| left_after(130, 100)).max(), Some(260));
    }

    #[tokio::test]
    async fn a_read_that_starts_inside_a_tls_record_ends_with_it() {
        let record =
            |bytes: u16| [&[23, 3, 3][..], &bytes.to_be_bytes(), &vec![7; bytes.into()]].concat();
        let sent = [10, 0, 5000, 4089, 20, 30].map(record).concat();
        let [intake, _] = two_peers(false);
        let (mut socket, mut reads) = (intake.meter(&sent[..]).by_tls_records(), Vec::new());
        while let read @ 1.. = socket.read(&mut [0; 4096]).await.unwrap() {
            reads.push(read);
        }
        // The third ends inside a header.
        assert_eq!(reads, [4096, 15 + 5 + 5005 - 4096, 4096, 25 + 35 - 2]);
    }
}
