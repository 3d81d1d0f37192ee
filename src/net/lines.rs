//! Messages, one to a line, over a byte stream or a WebSocket.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use bytes::{Bytes, BytesMut};
use futures_util::future::ready;
use futures_util::stream::{self, BoxStream};
use futures_util::{Sink, SinkExt, StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error as WebSocketError, Message};
use tokio_util::codec::{AnyDelimiterCodec, BytesCodec, Decoder, Framed};

use super::intake::Intake;
use super::{ByteStream, NetError};

/// Each try at reading an unfinished line as JSON costs its whole length. They end when they add up
/// to this many of the longest lines.
const MAX_GUESSED_LINES: usize = 2;
/// Answers to pings that a peer which does not read can leave with us, unless its lines are shorter.
const MAX_UNWRITTEN_BYTES: usize = 64 << 10;
/// Small, since the built-in pool has one for each of thousands of miners.
const READ_BYTES: usize = 2048;
/// Less again, since what it reads past the end of a message is not counted.
pub(super) const WEBSOCKET_READ_BYTES: usize = 1024;

/// The longest line: in bytes, and what to call a longer one.
#[derive(Clone, Copy)]
pub(crate) struct LineLimit(usize, &'static str);

impl LineLimit {
    pub(crate) const FROM_POOL: Self = Self(1 << 20, "a message over the limit of 1 MiB");
    /// A miner's requests are short; other pools stop at 10 to 32 KiB.
    pub(crate) const FROM_MINER: Self = Self(16 << 10, "a line of over 16 KiB");

    pub(super) fn bytes(self) -> usize {
        self.0
    }

    fn codec(self) -> AnyDelimiterCodec {
        AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), self.0)
    }

    pub(crate) fn websocket_config(self) -> Option<WebSocketConfig> {
        let config = WebSocketConfig::default().read_buffer_size(WEBSOCKET_READ_BYTES);
        let config = config
            .write_buffer_size(READ_BYTES)
            .max_write_buffer_size(MAX_UNWRITTEN_BYTES.min(self.0));
        Some(config.max_message_size(Some(self.0)).max_frame_size(Some(self.0)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum WebSocketFrames {
    Binary,
    Text,
}

/// Joins pieces of any size into lines.
pub(crate) struct Reassembler {
    limit: LineLimit,
    buffer: BytesMut,
    codec: AnyDelimiterCodec,
    ends_message: bool,
    /// The cost so far of trying to read the unfinished line as JSON.
    guessed_bytes: usize,
}

impl Reassembler {
    pub(crate) fn new(limit: LineLimit) -> Self {
        let (buffer, codec) = (BytesMut::new(), limit.codec());
        Self { limit, buffer, codec, ends_message: false, guessed_bytes: 0 }
    }

    /// Where a WebSocket message ends, a complete JSON object needs no line feed.
    pub(crate) fn push(&mut self, piece: &[u8], ends_message: bool) {
        let needed = self.buffer.len() + piece.len();
        if needed > self.buffer.capacity() {
            // Left to itself, it would double to twice the limit.
            let roomier = BytesMut::with_capacity(needed.max(self.limit.0.min(2 * needed)));
            let held = std::mem::replace(&mut self.buffer, roomier);
            self.buffer.extend_from_slice(&held);
        }
        self.buffer.extend_from_slice(piece);
        self.ends_message = ends_message;
    }

    /// The next line that is not blank. An error is final.
    pub(crate) fn next_line(&mut self) -> Result<Option<String>, NetError> {
        loop {
            let line = self.codec.decode(&mut self.buffer);
            let line = line.map_err(|_| NetError::TooLong(self.limit.1))?;
            let Some(line) = line.or_else(|| self.take_whole_object()) else { return Ok(None) };
            self.guessed_bytes = 0;
            if self.buffer.is_empty() {
                self.buffer = BytesMut::new();
            }
            if !line.trim_ascii().is_empty() {
                return Ok(Some(String::from_utf8_lossy(line.trim_ascii()).into_owned()));
            }
        }
    }

    fn take_whole_object(&mut self) -> Option<Bytes> {
        let plausible = std::mem::take(&mut self.ends_message)
            && self.guessed_bytes < MAX_GUESSED_LINES * self.limit.0;
        if !(plausible && self.buffer.trim_ascii_end().ends_with(b"}")) {
            return None;
        }
        self.guessed_bytes += self.buffer.len();
        serde_json::from_slice::<IgnoredAny>(&self.buffer).ok()?;
        self.codec = self.limit.codec();
        Some(self.buffer.split().freeze())
    }
}

/// Takes one message at a time, without its line feed.
pub(crate) type LineSink = Pin<Box<dyn Sink<String, Error = NetError> + Send>>;

type Pieces = BoxStream<'static, Result<Bytes, NetError>>;

pub(crate) struct LineSource {
    pieces: Pieces,
    pieces_are_messages: bool,
    /// Of the latest piece. It is passed on line by line, so that no more than one is ever copied.
    unread: Bytes,
    reassembler: Reassembler,
    /// It meters the socket, and is told what has come out of it.
    intake: Intake,
}

impl LineSource {
    fn new(pieces: Pieces, pieces_are_messages: bool, intake: Intake) -> Self {
        let (unread, reassembler) = (Bytes::new(), Reassembler::new(intake.line_limit()));
        Self { pieces, pieces_are_messages, unread, reassembler, intake }
    }

    /// The next line, or why there will be no more. Cancelling it loses nothing.
    pub(crate) async fn next(&mut self) -> Result<String, NetError> {
        loop {
            if let Some(line) = self.reassembler.next_line()? {
                return Ok(line);
            }
            if self.unread.is_empty() {
                self.unread = self.next_piece().await?;
            }
            let end = self.unread.iter().position(|&byte| byte == b'\n');
            let part = match end.filter(|end| end + 1 < self.unread.len()) {
                Some(end) => self.unread.split_to(end + 1),
                None => std::mem::take(&mut self.unread),
            };
            self.reassembler.push(&part, self.pieces_are_messages && self.unread.is_empty());
        }
    }

    async fn next_piece(&mut self) -> Result<Bytes, NetError> {
        self.intake.note_unfinished_line(self.reassembler.buffer.len());
        let piece = self.pieces.try_next().await?.ok_or(NetError::Closed)?;
        // A WebSocket's are noted as they come, since some are pings.
        if !self.pieces_are_messages {
            self.intake.note_finished();
        }
        Ok(piece)
    }
}

fn lost(error: impl ToString) -> NetError {
    NetError::Lost(error.to_string())
}

pub(crate) fn over_bytes(stream: ByteStream, intake: Intake) -> (LineSink, LineSource) {
    let (sink, pieces) = Framed::with_capacity(stream, BytesCodec::new(), READ_BYTES).split();
    let sink = sink.sink_map_err(lost).with(|line: String| ready(Ok(Bytes::from(line + "\n"))));
    let pieces = pieces.map_ok(BytesMut::freeze).map_err(lost).boxed();
    (Box::pin(sink), LineSource::new(pieces, false, intake))
}

/// With no choice of `frames`, it sends the kind that it received last.
pub(crate) fn over_websocket(
    socket: WebSocketStream<ByteStream>,
    intake: Intake,
    frames: Option<WebSocketFrames>,
) -> (LineSink, LineSource) {
    intake.note_websocket_open();
    let (limit, counted) = (intake.line_limit(), intake.clone());
    let (sink, messages) = socket.split();
    let got_text = Arc::new(AtomicBool::new(true));
    let echo_text = got_text.clone();
    let sink = sink.sink_map_err(lost).with(move |line: String| {
        let is_text =
            frames.map_or(echo_text.load(Ordering::Relaxed), |kind| kind == WebSocketFrames::Text);
        ready(Ok(if is_text { Message::text(line + "\n") } else { Message::binary(line + "\n") }))
    });
    let pieces = messages.map(move |message| match message {
        Ok(message @ (Message::Text(_) | Message::Binary(_))) => {
            counted.note_finished();
            got_text.store(message.is_text(), Ordering::Relaxed);
            Ok(message.into_data())
        }
        Ok(Message::Close(Some(frame))) if u16::from(frame.code) == 1003 => {
            Err(NetError::WrongFrames)
        }
        Ok(control) => {
            counted.note_control_frame(control.len());
            Ok(Bytes::new())
        }
        Err(WebSocketError::Capacity(_)) => Err(NetError::TooLong(limit.1)),
        Err(error) => Err(lost(error)),
    });
    (Box::pin(sink), LineSource::new(without_doubling(pieces.boxed()), true, intake))
}

/// A WebSocket's messages are slices of its buffer, which doubles when it runs short and never
/// shrinks. While a slice is held, though, the next buffer is a new one of just the size needed.
fn without_doubling(mut messages: Pieces) -> Pieces {
    let mut latest = None::<Bytes>;
    let next = stream::poll_fn(move |context| {
        let polled = messages.poll_next_unpin(context);
        match &polled {
            Poll::Ready(Some(Ok(message))) if !message.is_empty() => latest = Some(message.clone()),
            // The WebSocket has moved on to another buffer.
            _ => drop(latest.take_if(|latest| latest.is_unique())),
        }
        polled
    });
    next.boxed()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
    use tokio::task::JoinHandle;
    use tokio::time::timeout;
    use tokio_tungstenite::tungstenite::protocol::Role;

    use super::*;
    use crate::net::{IntakeBudget, IntakeLimits, Layer};

    fn lines(pieces: &[&[u8]], are_messages: bool) -> Result<Vec<String>, String> {
        let (mut reassembler, mut lines) = (Reassembler::new(LineLimit::FROM_POOL), Vec::new());
        for piece in pieces {
            reassembler.push(piece, are_messages);
            while let Some(line) = reassembler.next_line().map_err(|error| error.to_string())? {
                lines.push(line);
            }
        }
        Ok(lines)
    }

    #[test]
    fn lines_survive_a_split_at_any_byte() {
        let wire = "{\"a\":{\"b\":\"é}\"}}\r\n\n{\"c\":2}\n".as_bytes();
        for (cut, are_messages) in (0..wire.len()).flat_map(|cut| [(cut, false), (cut, true)]) {
            let lines = lines(&[&wire[..cut], &wire[cut..]], are_messages).unwrap();
            assert_eq!(lines, ["{\"a\":{\"b\":\"é}\"}}", "{\"c\":2}"], "cut at {cut}");
        }
    }

    #[test]
    fn only_a_websocket_message_ends_a_line_without_a_line_feed() {
        let pieces: [&[u8]; 3] = [b"{\"a\":{}", b"}", b"{}\n{\"b\":1}"];
        assert_eq!(lines(&pieces, true).unwrap(), ["{\"a\":{}}", "{}", "{\"b\":1}"]);
        assert_eq!(lines(&pieces[..2], false), Ok(Vec::new()));
    }

    type NextLine = JoinHandle<Result<String, NetError>>;

    async fn miner(buffer_bytes: usize) -> (DuplexStream, NextLine) {
        peer(buffer_bytes, true).await
    }

    /// The other end of a connection to a server that reads lines, and has no shared room.
    async fn peer(buffer_bytes: usize, are_clients: bool) -> (DuplexStream, NextLine) {
        let ((ours, theirs), line) = (tokio::io::duplex(buffer_bytes), LineLimit::FROM_MINER);
        let limits = IntakeLimits {
            name: "",
            free_bytes: if are_clients { 4096 } else { 1 << 20 },
            shared_bytes: 0,
            line,
            are_clients,
            keeps_peak: false,
        };
        let intake = IntakeBudget::new(limits).open();
        let ours = intake.meter(intake.meter(ours, Layer::Socket), Layer::UnderWebSocket);
        let ours: ByteStream = Box::new(ours);
        let socket = WebSocketStream::from_raw_socket(ours, Role::Server, line.websocket_config());
        let (_sink, mut source) = over_websocket(socket.await, intake, None);
        (theirs, tokio::spawn(async move { source.next().await }))
    }

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0x80 | payload.len() as u8, 0, 0, 0, 0], payload].concat()
    }

    /// A pool is read even while it does not read, so only the WebSocket's own limit binds it.
    #[tokio::test(start_paused = true)]
    async fn a_peer_that_pings_and_never_reads_leaves_few_answers_waiting() {
        let (mut theirs, _line) = peer(1024, false).await;
        theirs.write_all(&frame(0x89, &[0; 100]).repeat(2000)).await.unwrap();
        let mut answers = Vec::new();
        drop(timeout(Duration::from_secs(1), theirs.read_to_end(&mut answers)).await);
        assert!((1..20 << 10).contains(&answers.len()), "{}", answers.len());
    }

    #[tokio::test(start_paused = true)]
    async fn a_miner_that_pings_is_read_only_as_fast_as_it_takes_the_answers() {
        let (theirs, line) = miner(1024).await;
        let (mut answers, mut requests) = tokio::io::split(theirs);
        let sent = [frame(0x89, &[0; 100]).repeat(2000), frame(0x81, b"{}")].concat();
        let mut unsent = &sent[..];
        let second = Duration::from_secs(1);
        assert!(timeout(second, requests.write_all_buf(&mut unsent)).await.is_err());
        assert!(sent.len() - unsent.len() < 4096);

        let mut pongs = vec![0; 2000 * 102];
        let rest =
            async { tokio::try_join!(requests.write_all(unsent), answers.read_exact(&mut pongs)) };
        timeout(second, rest).await.unwrap().unwrap();
        assert_eq!(line.await.unwrap().unwrap(), "{}");
    }

    #[tokio::test(start_paused = true)]
    async fn empty_messages_take_no_room_but_the_header_of_a_long_one_does() {
        let (mut theirs, line) = miner(1 << 20).await;
        theirs
            .write_all(&[frame(0x81, b"").repeat(9999), frame(0x81, b"{}")].concat())
            .await
            .unwrap();
        assert_eq!(line.await.unwrap().unwrap(), "{}");

        let (mut theirs, line) = miner(1024).await;
        theirs.write_all(&[0x81, 0xfe, 0x40, 0, 0, 0, 0, 0]).await.unwrap();
        assert!(line.await.unwrap().unwrap_err().to_string().contains("is at its limit"));
    }

    #[test]
    fn the_limit_is_one_mebibyte_exactly() {
        let longest = vec![b'a'; 1 << 20];
        assert_eq!(lines(&[&longest, b"\n"], false).unwrap()[0].len(), 1 << 20);
        assert!(lines(&[&longest, b"a"], false).unwrap_err().ends_with("limit of 1 MiB"));
    }
}
