//! Accepts miners, and ties each one's session to its socket and the clock.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::{SinkExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout, timeout_at};
use tokio_tungstenite::accept_hdr_async_with_config;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::http::{HeaderValue, header::SEC_WEBSOCKET_PROTOCOL};
use tracing::{debug, info, warn};

use super::Setup;
use super::refusal::Refusal;
use super::session::{LOGIN_TIMEOUT, Session, Verdict};
use super::tls::TlsAcceptor;
use crate::net::lines::{self, LineLimit, LineSink, LineSource};
use crate::net::{self, ByteStream, NetError, Url};

const MAX_MINERS: usize = 4096;
/// A socket for each miner, and the process's own.
const FILES_WANTED: u64 = MAX_MINERS as u64 + 64;
/// A miner that reads nothing for this long is dropped. Nothing is queued for it meanwhile.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const SUMMARY_INTERVAL: Duration = Duration::from_secs(10);
/// Enough to show a miner's author what is wrong. Later ones are only counted.
const LOGGED_REJECTIONS: u64 = 10;

#[derive(Default, Clone, Copy, PartialEq)]
struct Tally {
    accepted: u64,
    rejected: u64,
    stale: u64,
}

impl Tally {
    fn count(&mut self, verdict: Verdict) {
        match verdict {
            Ok(()) => self.accepted += 1,
            Err(Refusal::STALE) => self.stale += 1,
            Err(_) => self.rejected += 1,
        }
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} accepted, {} rejected, {} stale", self.accepted, self.rejected, self.stale)
    }
}

pub(crate) struct Server {
    /// With the port that was bound.
    pub url: Url,
    pub setup: Arc<Setup>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    total: Mutex<Tally>,
}

impl Server {
    pub(super) async fn bind(url: Url, tls: Option<TlsAcceptor>, setup: Setup) -> io::Result<Self> {
        // A name such as localhost may have an IPv6 address that this machine cannot bind.
        let mut bound = Err(io::Error::other("the name has no address"));
        for address in lookup_host((url.host.as_str(), url.port)).await? {
            bound = bound.or_else(|_| net::listen(address));
        }
        let listener = bound?;
        let url = Url { port: listener.local_addr()?.port(), ..url };
        Ok(Self { url, setup: Arc::new(setup), listener, tls, total: Mutex::default() })
    }

    pub(crate) async fn serve(self) -> Infallible {
        // The usual soft limit is 1,024.
        if let Ok(files @ ..FILES_WANTED) = rlimit::increase_nofile_limit(FILES_WANTED) {
            warn!(
                "only {files} files may be open; for {MAX_MINERS} miners, raise `ulimit -n` to {FILES_WANTED}"
            );
        }
        let server = Arc::new(self);
        let mut miners = JoinSet::new();
        let mut seed = fastrand::u64(..);
        let mut summaries = interval(SUMMARY_INTERVAL);
        summaries.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut summarized = (0, Tally::default());
        loop {
            tokio::select! {
                biased;
                Some(_) = miners.join_next() => {}
                _ = summaries.tick() => {
                    let (count, total) = (miners.len(), *server.total.lock());
                    if std::mem::replace(&mut summarized, (count, total)) != (count, total) {
                        info!("built-in pool: {count} connected; {total}");
                    }
                }
                (socket, peer) = net::accept(&server.listener) => if miners.len() < MAX_MINERS {
                    seed = seed.wrapping_add(1);
                    let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
                    let (setup, now) = (server.setup.clone(), Instant::now());
                    let session = Session::new(setup, seed, miners.len(), unix_time as u32, now);
                    miners.spawn(server.clone().attend(socket, peer, session));
                } else {
                    warn!("refused {peer}: the pool takes at most {MAX_MINERS} miners");
                },
            }
        }
    }

    async fn attend(self: Arc<Self>, socket: TcpStream, peer: SocketAddr, session: Session) {
        debug!("miner {peer} connected");
        let mut tally = Tally::default();
        let count = |verdict: Verdict| {
            tally.count(verdict);
            self.total.lock().count(verdict);
            match verdict {
                Ok(()) => debug!("accepted a share from {peer}"),
                Err(Refusal::STALE) => debug!("stale share from {peer}"),
                Err(Refusal(_, why)) if tally.rejected <= LOGGED_REJECTIONS => {
                    warn!("rejected a share from {peer}: {why}");
                }
                Err(_) => {}
            }
        };
        match self.converse(socket, session, count).await {
            Ok(()) => info!("miner {peer} left with {tally}"),
            Err(error) => info!("miner {peer} left with {tally}: {:.200}", error.to_string()),
        }
    }

    async fn converse(
        &self,
        socket: TcpStream,
        mut session: Session,
        mut count: impl FnMut(Verdict),
    ) -> io::Result<()> {
        // Boxed, since the task would otherwise keep the room that handshakes take.
        let handshakes = Box::pin(self.shake_hands(socket));
        let (mut sink, mut source) = timeout(LOGIN_TIMEOUT, handshakes).await??;
        loop {
            let handled = match timeout_at(session.deadline(), source.next()).await {
                Ok(Ok(line)) => session.handle_line(&line, Instant::now()),
                Ok(Err(NetError::Closed)) => return Ok(()),
                Ok(Err(error)) => Err(error.to_string()),
                Err(_) => session.handle_time(Instant::now()),
            };
            session.take_verdicts().into_iter().for_each(&mut count);
            let mut lines = stream::iter(session.take_messages()).map(|line| Ok(line.to_string()));
            timeout(WRITE_TIMEOUT, sink.send_all(&mut lines)).await?.map_err(io::Error::other)?;
            handled.map_err(io::Error::other)?;
        }
    }

    async fn shake_hands(&self, socket: TcpStream) -> io::Result<(LineSink, LineSource)> {
        let limit = LineLimit::FROM_MINER;
        let stream: ByteStream = match &self.tls {
            Some(acceptor) => acceptor.accept(Box::new(socket)).await?,
            None => Box::new(socket),
        };
        if !self.url.scheme.is_websocket() {
            return Ok(lines::over_bytes(stream, limit));
        }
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
        let socket = accept_hdr_async_with_config(stream, agree, limit.websocket_config()).await;
        Ok(lines::over_websocket(socket.map_err(io::Error::other)?, limit, None))
    }
}
