//! Sockets, as clients and servers alike need them. Nothing here knows of mining.

mod endpoint;
mod flush_first;
pub(crate) mod http;
pub(crate) mod json;
pub(crate) mod lines;
mod look_up;
mod tls;
mod url;
mod write_limit;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tracing::warn;

pub(crate) use self::endpoint::{Dialler, Endpoint, real_dialler};
pub(crate) use self::flush_first::FlushFirst;
pub(crate) use self::tls::{certificates_in, crypto_provider};
#[cfg(fuzzing)]
pub(crate) use self::url::Proxy;
pub(crate) use self::url::{Scheme, Url, authority, host_and_port, host_name};

/// A whole farm reconnects at once, and a client that overflows the backlog waits a second.
const BACKLOG: u32 = 4096;
/// Accepting fails at once, again and again, while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) type ByteStream = Box<dyn Duplex>;

/// Why a connection could not be made, or is over. "It" is the other side.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NetError {
    #[error("cannot connect: {0}; check the host and port, and that it is running")]
    Unreachable(io::Error),
    #[error("no connection within {0:?}; check the URL and any firewall, or raise connect_timeout")]
    TooSlow(Duration),
    #[error("cannot connect to the proxy {0}: {1}; check that it is running")]
    ProxyUnreachable(String, io::Error),
    #[error("the proxy {0} made no connection: {1}; check its login and the URL")]
    ProxyRefused(String, tokio_socks::Error),
    /// With the cause and the way out.
    #[error("{0}")]
    Tls(String),
    #[error("the WebSocket handshake failed: {0}; check the URL's scheme and path")]
    WebSocketHandshake(String),
    #[error("it refuses this kind of frame; change websocket_frames")]
    WrongFrames,
    #[error("it sent {0}")]
    TooLong(&'static str),
    #[error("it closed the connection")]
    Closed,
    #[error("the connection was lost: {0}")]
    Lost(String),
}

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The next client. Safe to cancel.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // It fails only if the client has gone, which the first read will show.
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
