//! One connection's lines, with bounds on the memory and the time that a pool can make them take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::client_async_with_config;

use crate::net::lines::{self, LineLimit, LineSink, LineSource, WebSocketFrames};
use crate::net::{Dialler, Endpoint, NetError};

/// Beyond what the system buffers, so only a pool that has stopped reading leaves this much.
const MAX_UNWRITTEN_BYTES: usize = 64 << 10;
/// Lines are read no faster, so that no pool's flood of jobs keeps the thread from the devices.
const READ_BYTES_PER_SECOND: f64 = (2 << 20) as f64;
/// This much of that may come at once.
const READ_BURST: Duration = Duration::from_secs(1);

/// Connects within the connect timeout.
pub(super) async fn open(
    dialler: &Dialler,
    endpoint: &Endpoint,
    frames: WebSocketFrames,
) -> Result<(LineSink, LineSource), NetError> {
    let Endpoint { url, connect_timeout, .. } = endpoint;
    let limit = LineLimit::FROM_POOL;
    let connect = async {
        let stream = dialler(endpoint.clone()).await?;
        if !url.scheme.is_websocket() {
            return Ok(lines::over_bytes(stream, limit));
        }
        let address = format!("{url}{}", url.path);
        let handshake = client_async_with_config(address, stream, limit.websocket_config());
        let (socket, _) =
            handshake.await.map_err(|error| NetError::WebSocketHandshake(error.to_string()))?;
        Ok(lines::over_websocket(socket, limit, Some(frames)))
    };
    timeout(*connect_timeout, connect).await.map_err(|_| NetError::TooSlow(*connect_timeout))?
}

pub(super) struct Outgoing {
    lines: mpsc::UnboundedSender<String>,
    unwritten_bytes: Arc<AtomicUsize>,
}

impl Outgoing {
    /// The writing runs beside the rest, so that a pool that stops reading holds nothing up.
    pub(super) fn new(
        sink: LineSink,
    ) -> (Self, impl Future<Output = Result<(), NetError>> + Unpin) {
        let (lines, mut unwritten) = mpsc::unbounded_channel::<String>();
        let unwritten_bytes = Arc::<AtomicUsize>::default();
        let count = unwritten_bytes.clone();
        let taken = stream::poll_fn(move |context| unwritten.poll_recv(context)).map(move |line| {
            count.fetch_sub(line.len(), Ordering::Relaxed);
            Ok(line)
        });
        (Self { lines, unwritten_bytes }, taken.forward(sink))
    }

    /// Returns whether there was room.
    pub(super) fn send(&self, line: String) -> bool {
        self.unwritten_bytes.fetch_add(line.len(), Ordering::Relaxed) < MAX_UNWRITTEN_BYTES
            && self.lines.send(line).is_ok()
    }
}

pub(super) struct Incoming {
    source: LineSource,
    /// When the lines so far would have been read, at the steady rate.
    due_at: Instant,
}

impl Incoming {
    pub(super) fn new(source: LineSource) -> Self {
        Self { source, due_at: Instant::now() }
    }

    /// The next line, or why there will be no more. Cancelling it loses nothing.
    pub(super) async fn next(&mut self) -> Result<String, NetError> {
        if self.due_at > Instant::now() + READ_BURST {
            sleep_until(self.due_at - READ_BURST).await;
        }
        // One read can bring thousands of short lines.
        consume_budget().await;
        let line = self.source.next().await?;
        let time = Duration::from_secs_f64(line.len() as f64 / READ_BYTES_PER_SECOND);
        self.due_at = self.due_at.max(Instant::now()) + time;
        Ok(line)
    }
}
