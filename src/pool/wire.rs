//! Lines of JSON over a byte stream or a WebSocket.

use std::io;

use futures_util::{SinkExt, StreamExt};
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::http::{HeaderValue, header::SEC_WEBSOCKET_PROTOCOL};
use tokio_tungstenite::tungstenite::protocol::{Message, WebSocketConfig};

/// A miner's requests are short; other pools stop at 10 to 32 KiB.
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const READ_BYTES: usize = 2048;

/// Splits what arrives into lines.
#[derive(Default)]
pub(crate) struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// The lines that `bytes` complete, less the blank ones. A WebSocket message may leave out the
    /// line feed after a whole object.
    pub(crate) fn push(&mut self, bytes: &[u8], ends_message: bool) -> io::Result<Vec<Vec<u8>>> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(piece);
            if self.unfinished.len() > MAX_REQUEST_BYTES {
                let limit = MAX_REQUEST_BYTES / 1024;
                return Err(io::Error::other(format!("it sent a line of over {limit} KiB")));
            }
            let is_whole = |text: &[u8]| {
                text.trim_ascii_end().ends_with(b"}")
                    && serde_json::from_slice::<IgnoredAny>(text).is_ok()
            };
            if piece.ends_with(b"\n") || ends_message && is_whole(&self.unfinished) {
                lines.push(std::mem::take(&mut self.unfinished));
            }
        }
        lines.retain(|line| !line.trim_ascii().is_empty());
        Ok(lines)
    }
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Wire {
    carrier: Carrier,
    lines: Lines,
}

enum Carrier {
    Bytes(Box<dyn Stream>),
    /// It answers in the kind of frame that the miner sent last.
    WebSocket {
        socket: Box<WebSocketStream<Box<dyn Stream>>>,
        text: bool,
    },
}

impl Wire {
    pub(super) fn plain(stream: Box<dyn Stream>) -> Self {
        Self { carrier: Carrier::Bytes(stream), lines: Lines::default() }
    }

    pub(super) async fn accept_websocket(stream: Box<dyn Stream>) -> io::Result<Self> {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BYTES)
            .max_write_buffer_size(1 << 20)
            .max_message_size(Some(MAX_REQUEST_BYTES))
            .max_frame_size(Some(MAX_REQUEST_BYTES));
        // Clients written for websockify offer this subprotocol, and hang up if none is chosen.
        let agree = |request: &Request, mut response: Response| {
            let offers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter();
            let mut names = offers.flat_map(|list| list.to_str().unwrap_or("").split(','));
            if names.any(|name| name.trim() == "binary") {
                let binary = HeaderValue::from_static("binary");
                response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, binary);
            }
            Ok(response)
        };
        let socket = tokio_tungstenite::accept_hdr_async_with_config(stream, agree, Some(config));
        let socket = Box::new(socket.await.map_err(io::Error::other)?);
        Ok(Self { carrier: Carrier::WebSocket { socket, text: true }, lines: Lines::default() })
    }

    /// The lines of one read, or `None` once the miner has left. Safe to cancel.
    pub(super) async fn receive(&mut self) -> io::Result<Option<Vec<Vec<u8>>>> {
        match &mut self.carrier {
            Carrier::Bytes(stream) => {
                let mut bytes = [0; READ_BYTES];
                match stream.read(&mut bytes).await? {
                    0 => Ok(None),
                    count => self.lines.push(&bytes[..count], false).map(Some),
                }
            }
            Carrier::WebSocket { socket, text } => {
                match socket.next().await.transpose().map_err(io::Error::other)? {
                    None => Ok(None),
                    Some(message @ (Message::Text(_) | Message::Binary(_))) => {
                        *text = message.is_text();
                        self.lines.push(&message.into_data(), true).map(Some)
                    }
                    Some(_) => Ok(Some(Vec::new())),
                }
            }
        }
    }

    pub(super) async fn send(&mut self, messages: Vec<Value>) -> io::Result<()> {
        let lines = messages.into_iter().map(|message| format!("{message}\n"));
        match &mut self.carrier {
            Carrier::Bytes(stream) => {
                stream.write_all(lines.collect::<String>().as_bytes()).await?;
                stream.flush().await
            }
            Carrier::WebSocket { socket, text } => {
                for line in lines {
                    let frame = if *text { Message::text(line) } else { Message::binary(line) };
                    socket.feed(frame).await.map_err(io::Error::other)?;
                }
                socket.flush().await.map_err(io::Error::other)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_survive_any_split_and_need_no_line_feed_at_the_end_of_a_message() {
        let text = b"{\"a\":{}}\r\n\n{\"b\":\"}\"}";
        for cut in 0..text.len() {
            let mut lines = Lines::default();
            let found = [&text[..cut], &text[cut..]].map(|part| lines.push(part, true).unwrap());
            let found = found.concat();
            let found: Vec<&[u8]> = found.iter().map(|line| line.trim_ascii()).collect();
            assert_eq!(found, [&b"{\"a\":{}}"[..], b"{\"b\":\"}\"}"], "cut at {cut}");
        }
    }

    #[test]
    fn a_long_line_is_refused_before_it_ends() {
        let mut lines = Lines::default();
        assert!(lines.push(&[b' '; MAX_REQUEST_BYTES], false).is_ok());
        assert!(lines.push(b" ", false).unwrap_err().to_string().contains("16 KiB"));
    }
}
