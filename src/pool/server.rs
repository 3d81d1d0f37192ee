//! Accepts miners, and ties each one's session to its socket and the clock.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info, warn};

use super::Terms;
use super::job::Refusal;
use super::session::{LOGIN_TIMEOUT, Session, Verdict};
use super::wire::{Stream, Wire};
use crate::source::settings::Url;

const MAX_MINERS: u32 = 4096;
/// A miner that reads nothing for this long is dropped. Nothing is queued for it meanwhile.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const SUMMARY_INTERVAL: Duration = Duration::from_secs(10);
/// Accepting fails at once, again and again, while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);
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

pub(super) struct Server {
    /// With the port that was bound.
    pub url: Url,
    pub terms: Arc<Terms>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    total: Mutex<Tally>,
}

impl Server {
    pub(super) async fn bind(url: Url, tls: Option<TlsAcceptor>, terms: Terms) -> io::Result<Self> {
        // A name such as localhost may have an IPv6 address that this machine cannot bind.
        let mut bound = Err(io::Error::other("the name has no address"));
        for address in lookup_host((url.host.as_str(), url.port)).await? {
            bound = bound.or_else(|_| listen(address));
        }
        let listener = bound?;
        let url = Url { port: listener.local_addr()?.port(), ..url };
        Ok(Self { url, terms: Arc::new(terms), listener, tls, total: Mutex::default() })
    }

    pub(super) async fn serve(self) -> Infallible {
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
                accepted = server.listener.accept() => match accepted {
                    Ok((_, peer)) if miners.len() >= MAX_MINERS as usize => {
                        warn!("refused {peer}: the pool takes at most {MAX_MINERS} miners");
                    }
                    Ok((socket, peer)) => {
                        seed = seed.wrapping_add(1);
                        miners.spawn(server.clone().attend(socket, peer, seed));
                    }
                    Err(error) => {
                        warn!("cannot accept a miner: {error}");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }

    async fn attend(self: Arc<Self>, socket: TcpStream, peer: SocketAddr, seed: u64) {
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
        match self.converse(socket, seed, count).await {
            Ok(()) => info!("miner {peer} left with {tally}"),
            Err(error) => info!("miner {peer} left with {tally}: {:.200}", error.to_string()),
        }
    }

    async fn converse(
        &self,
        socket: TcpStream,
        seed: u64,
        mut count: impl FnMut(Verdict),
    ) -> io::Result<()> {
        let mut wire = timeout(LOGIN_TIMEOUT, self.shake_hands(socket)).await??;
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as u32;
        let mut session = Session::new(self.terms.clone(), seed, unix_time, Instant::now());
        loop {
            let lines = match timeout_at(session.deadline(), wire.receive()).await {
                Ok(received) => match received? {
                    Some(lines) => lines,
                    None => return Ok(()),
                },
                Err(_) => Vec::new(),
            };
            let now = Instant::now();
            let handled = lines.iter().try_for_each(|line| session.handle_line(line, now));
            let handled = handled.and_then(|()| session.handle_time(now));
            session.take_verdicts().into_iter().for_each(&mut count);
            timeout(WRITE_TIMEOUT, wire.send(session.take_messages())).await??;
            handled.map_err(io::Error::other)?;
        }
    }

    async fn shake_hands(&self, socket: TcpStream) -> io::Result<Wire> {
        socket.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(acceptor) => Box::new(acceptor.accept(socket).await?),
            None => Box::new(socket),
        };
        if self.url.scheme.is_websocket() {
            Wire::accept_websocket(stream).await
        } else {
            Ok(Wire::plain(stream))
        }
    }
}

/// With a backlog for every miner, since a whole farm reconnects at once.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(MAX_MINERS)
}
