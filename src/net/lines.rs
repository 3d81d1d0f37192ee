//! Messages, one to a line, over a byte stream or a WebSocket.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Bytes, BytesMut};
use futures_util::future::ready;
use futures_util::stream::BoxStream;
use futures_util::{Sink, SinkExt, StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error as WebSocketError, Message};
use tokio_util::codec::{AnyDelimiterCodec, BytesCodec, Decoder, Framed};

use super::{ByteStream, NetError};

/// Each try at reading an unfinished line as JSON costs its whole length. They end when they add up
/// to this many of the longest lines.
const MAX_GUESSED_LINES: usize = 2;
/// Answers to pings that a peer which does not read can leave with us.
const MAX_UNWRITTEN_BYTES: usize = 64 << 10;
/// Small, since the built-in pool has one for each of thousands of miners.
const READ_BYTES: usize = 2048;

/// The longest line: in bytes, and what to call a longer one.
#[derive(Clone, Copy)]
pub(crate) struct LineLimit(usize, &'static str);

impl LineLimit {
    pub(crate) const FROM_POOL: Self = Self(1 << 20, "a message over the limit of 1 MiB");
    /// A miner's requests are short; other pools stop at 10 to 32 KiB.
    pub(crate) const FROM_MINER: Self = Self(16 << 10, "a line of over 16 KiB");

    fn codec(self) -> AnyDelimiterCodec {
        AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), self.0)
    }

    pub(crate) fn websocket_config(self) -> Option<WebSocketConfig> {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BYTES)
            .write_buffer_size(READ_BYTES)
            .max_write_buffer_size(MAX_UNWRITTEN_BYTES);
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
    reassembler: Reassembler,
}

impl LineSource {
    fn new(pieces: Pieces, pieces_are_messages: bool, limit: LineLimit) -> Self {
        Self { pieces, pieces_are_messages, reassembler: Reassembler::new(limit) }
    }

    /// The next line, or why there will be no more. Cancelling it loses nothing.
    pub(crate) async fn next(&mut self) -> Result<String, NetError> {
        loop {
            if let Some(line) = self.reassembler.next_line()? {
                return Ok(line);
            }
            let piece = self.pieces.try_next().await?.ok_or(NetError::Closed)?;
            self.reassembler.push(&piece, self.pieces_are_messages);
        }
    }
}

fn lost(error: impl ToString) -> NetError {
    NetError::Lost(error.to_string())
}

pub(crate) fn over_bytes(stream: ByteStream, limit: LineLimit) -> (LineSink, LineSource) {
    let (sink, pieces) = Framed::with_capacity(stream, BytesCodec::new(), READ_BYTES).split();
    let sink = sink.sink_map_err(lost).with(|line: String| ready(Ok(Bytes::from(line + "\n"))));
    let pieces = pieces.map_ok(BytesMut::freeze).map_err(lost).boxed();
    (Box::pin(sink), LineSource::new(pieces, false, limit))
}

/// With no choice of `frames`, it sends the kind that it received last.
pub(crate) fn over_websocket(
    socket: WebSocketStream<ByteStream>,
    limit: LineLimit,
    frames: Option<WebSocketFrames>,
) -> (LineSink, LineSource) {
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
            got_text.store(message.is_text(), Ordering::Relaxed);
            Ok(message.into_data())
        }
        Ok(Message::Close(Some(frame))) if u16::from(frame.code) == 1003 => {
            Err(NetError::WrongFrames)
        }
        Ok(_control) => Ok(Bytes::new()),
        Err(WebSocketError::Capacity(_)) => Err(NetError::TooLong(limit.1)),
        Err(error) => Err(lost(error)),
    });
    (Box::pin(sink), LineSource::new(pieces.boxed(), true, limit))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::timeout;
    use tokio_tungstenite::tungstenite::protocol::Role;

    use super::*;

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

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_pings_and_never_reads_leaves_few_answers_waiting() {
        let ((ours, mut theirs), limit) = (tokio::io::duplex(1024), LineLimit::FROM_MINER);
        let ours: ByteStream = Box::new(ours);
        let socket = WebSocketStream::from_raw_socket(ours, Role::Server, limit.websocket_config());
        let (_sink, mut source) = over_websocket(socket.await, limit, None);
        tokio::spawn(async move { source.next().await });
        let ping = [&[0x89, 0x80 | 100][..], &[0; 104]].concat();
        theirs.write_all(&ping.repeat(2000)).await.unwrap();
        let mut answers = Vec::new();
        drop(timeout(Duration::from_secs(1), theirs.read_to_end(&mut answers)).await);
        assert!((1..MAX_UNWRITTEN_BYTES + 4096).contains(&answers.len()), "{}", answers.len());
    }

    #[test]
    fn the_limit_is_one_mebibyte_exactly() {
        let longest = vec![b'a'; 1 << 20];
        assert_eq!(lines(&[&longest, b"\n"], false).unwrap()[0].len(), 1 << 20);
        assert!(lines(&[&longest, b"a"], false).unwrap_err().ends_with("limit of 1 MiB"));
    }
}
