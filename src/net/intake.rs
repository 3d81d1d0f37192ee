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

use super::lines::{LineLimit, WEBSOCKET_READ_BYTES};
use super::message_lengths::MessageLengths;
use super::tls_records::TlsRecords;

/// TLS and WebSocket together hold no more than this beside a peer's longest message.
const WRAPPING_BYTES: usize = 144 << 10;

/// A WebSocket's buffer stays as long as its longest message, and a peer can make it double and
/// more. That matters only where there are thousands.
const CLIENT_BUFFER_GROWTH: usize = 3;

/// What a group of peers may take up.
#[derive(Clone, Copy)]
pub(crate) struct IntakeLimits {
    /// What an error calls the bytes that count.
    pub name: &'static str,
    /// Each peer has this much to itself, so no other can crowd out its usual lines.
    pub free_bytes: usize,
    pub shared_bytes: usize,
    pub line: LineLimit,
    /// They are the miners of the built-in pool, rather than pools.
    pub are_clients: bool,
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

    pub(crate) fn open(&self) -> Intake {
        let (is_exempt, due, unfinished, has_passed_on, in_websocket, longest_message, line) =
            Default::default();
        Intake(Arc::new(Mutex::new(Held {
            room: self.room.clone().try_acquire_many_owned(0).expect("it is never closed"),
            limits: self.limits,
            is_exempt,
            due,
            unfinished,
            has_passed_on,
            in_websocket,
            longest_message,
            lengths: None,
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
    is_exempt: Arc<AtomicBool>,
    /// What it takes of the shared bytes, unless it is exempt.
    due: usize,
    /// Read from the socket, and not yet passed on.
    unfinished: usize,
    /// By the socket's next read, all but `in_websocket` will have come out.
    has_passed_on: bool,
    /// What the WebSocket has read since its last message. One TLS record can end a message and
    /// start the next.
    in_websocket: usize,
    longest_message: usize,
    /// Only a miner's, since a pool's first frames may come with the handshake.
    lengths: Option<MessageLengths>,
    /// The start of a line that waits for its end.
    line: usize,
}

impl Held {
    fn count_socket_read(&mut self, bytes: usize) {
        if std::mem::take(&mut self.has_passed_on) {
            self.unfinished = self.in_websocket;
        }
        self.unfinished = (self.unfinished + bytes).min(self.limits.line.bytes() + WRAPPING_BYTES);
    }

    fn count_websocket_read(&mut self, read: &[u8]) {
        self.in_websocket = (self.in_websocket + read.len()).min(2 * self.limits.line.bytes());
        self.longest_message = match &mut self.lengths {
            Some(lengths) => {
                lengths.follow(read);
                lengths.longest
            }
            None => self.longest_message.max(self.in_websocket),
        };
    }

    fn charge(&mut self) -> io::Result<()> {
        let IntakeLimits { name, free_bytes, shared_bytes, line, are_clients, keeps_peak } =
            self.limits;
        let growth = if are_clients { CLIENT_BUFFER_GROWTH } else { 1 };
        let grown = self.longest_message.min(line.bytes()).saturating_sub(WEBSOCKET_READ_BYTES);
        let total = self.unfinished + growth * grown + self.line;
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

    /// The stream, with its reads counted. One that finds no room fails.
    pub(crate) fn meter<S: AsyncRead>(&self, stream: S, layer: Layer) -> Metered<S> {
        Metered { stream: stream.take(u64::MAX), layer, intake: self.clone(), is_stuck: false }
    }

    pub(super) fn line_limit(&self) -> LineLimit {
        self.0.lock().limits.line
    }

    /// What was read has come out as data, or has completed a handshake.
    pub(crate) fn note_finished(&self) {
        let held = &mut *self.0.lock();
        (held.has_passed_on, held.in_websocket) = (true, 0);
    }

    /// Frames follow. The handshake had a buffer of its own, which is now gone.
    pub(super) fn note_websocket_open(&self) {
        self.note_finished();
        let held = &mut *self.0.lock();
        held.longest_message = 0;
        held.lengths = held.limits.are_clients.then(MessageLengths::default);
    }

    /// A ping or the like has come out, which may be from the middle of a message.
    pub(super) fn note_control_frame(&self, payload_bytes: usize) {
        let held = &mut *self.0.lock();
        // A client's header has a mask.
        let frame_bytes = payload_bytes + if held.limits.are_clients { 6 } else { 2 };
        (held.has_passed_on, held.in_websocket) =
            (true, held.in_websocket.saturating_sub(frame_bytes));
    }

    /// It counts from the next read.
    pub(super) fn note_unfinished_line(&self, bytes: usize) {
        self.0.lock().line = bytes;
    }
}

/// Where in a connection a meter is. It needs one of the first two.
pub(crate) enum Layer {
    Socket,
    /// A socket that TLS is yet to be put on.
    UnderTls(TlsRecords),
    UnderWebSocket,
}

pub(crate) struct Metered<S> {
    stream: Take<S>,
    layer: Layer,
    intake: Intake,
    /// The last write is waiting for the peer to read.
    is_stuck: bool,
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let (Self { stream, layer, intake, is_stuck }, before) =
            (self.get_mut(), buffer.filled().len());
        // The answers to its pings would pile up. The WebSocket tries that write again before each
        // read, and is woken for it.
        if *is_stuck && matches!(layer, Layer::UnderWebSocket) && intake.0.lock().limits.are_clients
        {
            return Poll::Pending;
        }
        if let Layer::UnderTls(records) = layer {
            stream.set_limit(records.rest_of_record().map_or(u64::MAX, |bytes| bytes as u64));
        }
        let read = Pin::new(stream).poll_read(context, buffer);
        let (new, held) = (&buffer.filled()[before..], &mut *intake.0.lock());
        match layer {
            Layer::Socket => held.count_socket_read(new.len()),
            Layer::UnderTls(records) => {
                records.follow(new);
                held.count_socket_read(new.len());
            }
            Layer::UnderWebSocket => held.count_websocket_read(new),
        }
        let charged = held.charge();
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
        let written = Pin::new(self.stream.get_mut()).poll_write(context, bytes);
        self.is_stuck = written.is_pending();
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_shutdown(context)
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
            are_clients: false,
            keeps_peak,
        });
        [(); 2].map(|()| budget.open())
    }

    async fn read(intake: &Intake, bytes: usize) -> Result<usize, String> {
        intake
            .meter(repeat(0), Layer::Socket)
            .read(&mut vec![0; bytes])
            .await
            .map_err(|it| it.to_string())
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

    #[test]
    fn a_message_that_starts_in_the_record_that_ends_another_counts_but_no_framing_adds_up() {
        let [intake, _] = two_peers(false);
        let record = |plain: usize| intake.0.lock().count_socket_read(plain + 22);
        let websocket = |bytes| intake.0.lock().count_websocket_read(&vec![0; bytes]);
        let left = || {
            let held = &mut *intake.0.lock();
            held.count_socket_read(0);
            held.unfinished
        };
        record(16_000);
        websocket(1000);
        intake.note_finished();
        websocket(15_000);
        assert_eq!(left(), 15_000);
        for _ in 0..1000 {
            record(127);
            websocket(127);
            intake.note_control_frame(125);
        }
        assert_eq!(left(), 15_000);
        intake.note_finished();
        assert_eq!(left(), 0);
    }

    #[tokio::test]
    async fn a_read_that_starts_inside_a_tls_record_ends_with_it() {
        let record =
            |bytes: u16| [&[23, 3, 3][..], &bytes.to_be_bytes(), &vec![7; bytes.into()]].concat();
        let sent = [10, 0, 5000, 4089, 20, 30].map(record).concat();
        let [intake, _] = two_peers(false);
        let (mut socket, mut reads) =
            (intake.meter(&sent[..], Layer::UnderTls(TlsRecords::default())), Vec::new());
        while let read @ 1.. = socket.read(&mut [0; 4096]).await.unwrap() {
            reads.push(read);
        }
        // The third ends inside a header.
        assert_eq!(reads, [4096, 15 + 5 + 5005 - 4096, 4096, 25 + 35 - 2]);
    }
}
