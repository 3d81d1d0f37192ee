//! A pool's messages, one to a line, over a byte stream or a WebSocket.

use std::pin::Pin;

use bytes::{Bytes, BytesMut};
use futures_util::future::ready;
use futures_util::stream::BoxStream;
use futures_util::{Sink, SinkExt, StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use tokio::time::timeout;
use tokio_tungstenite::client_async_with_config;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error as WebSocketError, Message};
use tokio_util::codec::{AnyDelimiterCodec, BytesCodec, Decoder, Framed};

use super::{ByteStream, Dialler, too_slow};
use crate::source::settings::{PoolSettings, WebSocketFrames};
use crate::source::upstream::quote;

const MAX_LINE_BYTES: usize = 1 << 20;
const TOO_LONG: &str = "it sent a message over the limit of 1 MiB";
/// Each try at reading an unfinished line as JSON costs its whole length.
const MAX_GUESSES_PER_LINE: u32 = 256;

/// Joins pieces of any size into lines.
pub(crate) struct Reassembler {
    buffer: BytesMut,
    codec: AnyDelimiterCodec,
    ends_message: bool,
    guesses: u32,
}

impl Default for Reassembler {
    fn default() -> Self {
        Self { buffer: BytesMut::new(), codec: line_codec(), ends_message: false, guesses: 0 }
    }
}

fn line_codec() -> AnyDelimiterCodec {
    AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), MAX_LINE_BYTES)
}

impl Reassembler {
    /// Where a WebSocket message ends, a complete JSON object needs no line feed.
    pub(crate) fn push(&mut self, piece: &[u8], ends_message: bool) {
        self.buffer.extend_from_slice(piece);
        self.ends_message = ends_message;
    }

    /// The next line that is not blank. An error is final.
    pub(crate) fn next_line(&mut self) -> Result<Option<String>, String> {
        loop {
            let line = self.codec.decode(&mut self.buffer).map_err(|_| TOO_LONG)?;
            let Some(line) = line.or_else(|| self.take_whole_object()) else { return Ok(None) };
            self.guesses = 0;
            if !line.trim_ascii().is_empty() {
                return Ok(Some(String::from_utf8_lossy(line.trim_ascii()).into_owned()));
            }
        }
    }

    fn take_whole_object(&mut self) -> Option<Bytes> {
        let plausible =
            std::mem::take(&mut self.ends_message) && self.guesses < MAX_GUESSES_PER_LINE;
        if !(plausible && self.buffer.trim_ascii_end().ends_with(b"}")) {
            return None;
        }
        self.guesses += 1;
        serde_json::from_slice::<IgnoredAny>(&self.buffer).ok()?;
        self.codec = line_codec();
        Some(self.buffer.split().freeze())
    }
}

/// Takes one message at a time, without its line feed.
pub(in crate::source) type LineSink = Pin<Box<dyn Sink<String, Error = String> + Send>>;

pub(in crate::source) struct LineSource {
    pieces: BoxStream<'static, Result<Bytes, String>>,
    pieces_are_messages: bool,
    reassembler: Reassembler,
}

impl LineSource {
    /// The next line, or why there will be no more. Cancelling it loses nothing.
    pub(in crate::source) async fn next(&mut self) -> Result<String, String> {
        loop {
            if let Some(line) = self.reassembler.next_line()? {
                return Ok(line);
            }
            let piece = self.pieces.try_next().await?.ok_or("it closed the connection")?;
            self.reassembler.push(&piece, self.pieces_are_messages);
        }
    }
}

/// Connects within the connect timeout.
pub(in crate::source) async fn open(
    dialler: &Dialler,
    pool: &PoolSettings,
) -> Result<(LineSink, LineSource), String> {
    let pieces_are_messages = pool.url.scheme.is_websocket();
    let connect = async {
        let stream = dialler(pool.clone()).await?;
        if pieces_are_messages { over_websocket(pool, stream).await } else { Ok(bare(stream)) }
    };
    let (sink, pieces) =
        timeout(pool.connect_timeout, connect).await.map_err(|_| too_slow(pool))??;
    Ok((sink, LineSource { pieces, pieces_are_messages, reassembler: Reassembler::default() }))
}

type Halves = (LineSink, BoxStream<'static, Result<Bytes, String>>);

fn lost(error: impl std::fmt::Display) -> String {
    format!("the connection was lost: {error}")
}

fn bare(stream: ByteStream) -> Halves {
    let (sink, pieces) = Framed::new(stream, BytesCodec::new()).split();
    let sink = sink.sink_map_err(lost).with(|line: String| ready(Ok(Bytes::from(line + "\n"))));
    (Box::pin(sink), pieces.map_ok(BytesMut::freeze).map_err(lost).boxed())
}

async fn over_websocket(pool: &PoolSettings, stream: ByteStream) -> Result<Halves, String> {
    let config = WebSocketConfig::default()
        .max_message_size(Some(MAX_LINE_BYTES))
        .max_frame_size(Some(MAX_LINE_BYTES))
        .max_write_buffer_size(MAX_LINE_BYTES);
    let address = format!("{}{}", pool.url, pool.url.path);
    let (socket, _response) =
        client_async_with_config(address, stream, Some(config)).await.map_err(|error| {
            let cause = quote(pool, &error.to_string());
            format!("the WebSocket handshake failed: {cause}; check the URL's scheme and path")
        })?;
    let (sink, messages) = socket.split();
    let frames = pool.websocket_frames;
    let sink = sink.sink_map_err(lost).with(move |line: String| {
        ready(Ok(match frames {
            WebSocketFrames::Binary => Message::binary(line + "\n"),
            WebSocketFrames::Text => Message::text(line + "\n"),
        }))
    });
    let pieces = messages.map(|message| match message {
        Ok(message @ (Message::Text(_) | Message::Binary(_))) => Ok(message.into_data()),
        Ok(Message::Close(Some(frame))) if u16::from(frame.code) == 1003 => {
            Err("it refuses this kind of frame; change websocket_frames".into())
        }
        Ok(_control) => Ok(Bytes::new()),
        Err(WebSocketError::Capacity(_)) => Err(TOO_LONG.into()),
        Err(error) => Err(lost(error)),
    });
    Ok((Box::pin(sink), pieces.boxed()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(pieces: &[&[u8]], are_messages: bool) -> Result<Vec<String>, String> {
        let (mut reassembler, mut lines) = (Reassembler::default(), Vec::new());
        for piece in pieces {
            reassembler.push(piece, are_messages);
            while let Some(line) = reassembler.next_line()? {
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

    #[test]
    fn the_limit_is_one_mebibyte_exactly() {
        let longest = vec![b'a'; MAX_LINE_BYTES];
        assert_eq!(lines(&[&longest, b"\n"], false).unwrap()[0].len(), MAX_LINE_BYTES);
        assert_eq!(lines(&[&longest, b"a"], false).unwrap_err(), TOO_LONG);
    }
}
