//! One connection's lines, with bounds on the memory and the time that a pool can make them take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::client_async_with_config;

use crate::net::lines::{self, LineLimit, LineSink, LineSource, WebSocketFrames};
use crate::net::{Dialler, Endpoint, NetError};

/// Beyond what the system buffers, so only a pool that has stopped reading leaves this much.
const MAX_UNWRITTEN_BYTES: usize = 64 << 10;
/// A longer line takes a noticeable time to read, and its coinbase to hash.
pub(super) const COSTLY_LINE_BYTES: usize = 16 << 10;
/// Costly lines are read no faster, so that no pool keeps the others waiting.
const COSTLY_BYTES_PER_SECOND: f64 = (2 << 20) as f64;
/// This much of that may come at once.
const COSTLY_BURST: Duration = Duration::from_secs(1);

/// How the pools of a list are reached.
#[derive(Clone)]
pub(in crate::source) struct Network {
    pub dialler: Dialler,
    costly_turn: Arc<Mutex<()>>,
}

impl Network {
    pub(in crate::source) fn new(dialler: Dialler) -> Self {
        Self { dialler, costly_turn: Arc::default() }
    }

    /// Connects within the connect timeout.
    pub(super) async fn open(
        &self,
        endpoint: &Endpoint,
        frames: WebSocketFrames,
    ) -> Result<(LineSink, LineSource), NetError> {
        let Endpoint { url, connect_timeout, .. } = endpoint;
        let limit = LineLimit::FROM_POOL;
        let connect = async {
            let stream = (self.dialler)(endpoint.clone()).await?;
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

pub(super) struct Line {
    pub text: String,
    /// Present if it is costly. The pools of a list have one such line read at a time.
    pub turn: Option<OwnedMutexGuard<()>>,
}

pub(super) struct Incoming {
    source: LineSource,
    costly_turn: Arc<Mutex<()>>,
    /// A costly line, which keeps its place in the queue from one call to the next.
    queued: Option<BoxFuture<'static, Line>>,
    /// When the costly lines so far would have been read, at the steady rate.
    paid_at: Instant,
}

impl Incoming {
    pub(super) fn new(source: LineSource, network: &Network) -> Self {
        Self {
            source,
            costly_turn: network.costly_turn.clone(),
            queued: None,
            paid_at: Instant::now(),
        }
    }

    /// The next line, or why there will be no more. Cancelling it loses nothing.
    pub(super) async fn next(&mut self, any_is_costly: bool) -> Result<Line, NetError> {
        let queued = match &mut self.queued {
            Some(queued) => queued,
            None => {
                if self.paid_at > Instant::now() + COSTLY_BURST {
                    sleep_until(self.paid_at - COSTLY_BURST).await;
                }
                // One read can bring thousands of short lines.
                consume_budget().await;
                let text = self.source.next().await?;
                if text.len() <= COSTLY_LINE_BYTES && !any_is_costly {
                    return Ok(Line { text, turn: None });
                }
                let cost = Duration::from_secs_f64(text.len() as f64 / COSTLY_BYTES_PER_SECOND);
                self.paid_at = self.paid_at.max(Instant::now()) + cost;
                let turn = self.costly_turn.clone().lock_owned();
                self.queued.insert(turn.map(|turn| Line { text, turn: Some(turn) }).boxed())
            }
        };
        let line = queued.await;
        self.queued = None;
        Ok(line)
    }
}
