//! Reaching a server: TCP, through SOCKS5 and inside TLS where the settings say so.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_ok};
use serde::{Deserialize, Deserializer, Serialize, de};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_socks::tcp::Socks5Stream;

use super::look_up::look_up;
use super::tls::{self, Authorities};
use super::url::{BAD_PORT, Proxy};
use super::{ByteStream, NetError, Url};
use crate::input::keys::{self, hex_digits, interval};
use crate::secret::Login;

/// How long each of a host's addresses has to itself before the next is tried too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// Where a server is, and how to get there.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Endpoint {
    #[serde(skip)]
    pub url: Url,
    pub proxy: Option<Proxy>,
    /// PEM certificates to trust in place of the system's.
    #[serde(deserialize_with = "keys::path")]
    pub tls_ca: Option<PathBuf>,
    /// The SHA-256 of the server's certificate; it replaces the usual checks.
    #[serde(deserialize_with = "fingerprint", serialize_with = "hex_digits::serialize")]
    pub tls_pin: Option<[u8; 32]>,
    #[serde(with = "interval")]
    pub connect_timeout: Duration,
    #[serde(with = "interval")]
    pub reply_timeout: Duration,
}

impl Default for Endpoint {
    fn default() -> Self {
        let (url, proxy, tls_ca, tls_pin) = Default::default();
        let [connect_timeout, reply_timeout] = [10, 30].map(Duration::from_secs);
        Self { url, proxy, tls_ca, tls_pin, connect_timeout, reply_timeout }
    }
}

fn fingerprint<'de, D: Deserializer<'de>>(from: D) -> Result<Option<[u8; 32]>, D::Error> {
    let pin = hex_digits::deserialize(from).ok().and_then(|bytes| bytes?.try_into().ok());
    pin.map(Some).ok_or(de::Error::custom("expected a SHA-256 fingerprint: 64 hex digits"))
}

/// Stands in for [`Endpoint::dial`], so that tests can bring their own network.
pub(crate) type Dialler =
    Arc<dyn Fn(Endpoint) -> BoxFuture<'static, Result<ByteStream, NetError>> + Send + Sync>;

pub(crate) fn real_dialler() -> Dialler {
    Arc::new(|endpoint| async move { endpoint.dial().await }.boxed())
}

impl Endpoint {
    /// Finds what would keep it from ever being reached: the config key, and the problem.
    pub(crate) fn check(&self) -> Result<(), (&'static str, String)> {
        let key = match (&self.tls_ca, self.tls_pin) {
            // Port 0 parses, because a listener can use it.
            _ if self.url.port == 0 => return Err(("url", BAD_PORT.into())),
            (None, None) => return Ok(()),
            (Some(_), None) => "tls_ca",
            (None, Some(_)) => "tls_pin",
            (Some(_), Some(_)) => {
                return Err(("tls_pin", "a pin replaces tls_ca; keep one of the two".into()));
            }
        };
        if !self.url.scheme.is_encrypted() {
            let url = &self.url;
            return Err((key, format!("{url} has no TLS; use stratum+ssl://, wss:// or https://")));
        }
        let loaded = self.tls_ca.as_deref().map(Authorities::from_file).transpose();
        loaded.map(drop).map_err(|problem| (key, problem))
    }

    /// Connects within the connect timeout.
    pub(crate) async fn dial(&self) -> Result<ByteStream, NetError> {
        let Self { url, connect_timeout, .. } = self;
        let connect = async {
            let stream = match &self.proxy {
                Some(proxy) => tunnel(proxy, url).await?,
                None => connect(&url.host, url.port).await.map_err(NetError::Unreachable)?,
            };
            if url.scheme.is_encrypted() {
                let secured =
                    tls::handshake(stream, &url.host, self.tls_pin, self.tls_ca.as_deref());
                secured.await.map_err(NetError::Tls)
            } else {
                Ok(Box::new(stream) as ByteStream)
            }
        };
        timeout(*connect_timeout, connect).await.map_err(|_| NetError::TooSlow(*connect_timeout))?
    }
}

/// Races the host's addresses, so that a dead IPv6 route does not hide a live IPv4 one.
async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let attempt = |(address, turn)| {
        Box::pin(async move {
            sleep(HEAD_START * turn).await;
            TcpStream::connect(address).await
        })
    };
    let attempts: Vec<_> =
        look_up(host, port).await?.into_iter().zip(0u32..).map(attempt).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    let (stream, _slower) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    // Linux would take megabytes at once, and a slow upload would then look like a stalled one.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(32 << 10);
    Ok(stream)
}

/// The proxy resolves the name, so no look-up leaks around it.
async fn tunnel(proxy: &Proxy, url: &Url) -> Result<TcpStream, NetError> {
    let socket = connect(&proxy.host, proxy.port).await;
    let socket = socket.map_err(|error| NetError::ProxyUnreachable(proxy.to_string(), error))?;
    let target = (url.host.as_str(), url.port);
    let tunnel = match &proxy.login {
        Some(Login { user, password }) => {
            let password = password.expose();
            Socks5Stream::connect_with_password_and_socket(socket, target, user, password).await
        }
        None => Socks5Stream::connect_with_socket(socket, target).await,
    };
    Ok(tunnel.map_err(|error| NetError::ProxyRefused(proxy.to_string(), error))?.into_inner())
}
