//! Reaching a server: TCP, through SOCKS5 and inside TLS where the settings say so.

pub(crate) mod lines;
mod tls;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_ok};
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use tokio_socks::tcp::Socks5Stream;

pub(super) use self::tls::Authorities;
use super::settings::{PoolSettings, Proxy, Url};

/// How long each of a host's addresses has to itself before the next is tried too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) type ByteStream = Box<dyn Duplex>;

/// Stands in for [`dial`], so that tests can bring their own network.
pub(crate) type Dialler =
    Arc<dyn Fn(PoolSettings) -> BoxFuture<'static, Result<ByteStream, String>> + Send + Sync>;

pub(crate) fn real_dialler() -> Dialler {
    Arc::new(|pool| async move { dial(&pool).await }.boxed())
}

/// Connects within the connect timeout. An error gives the cause and the way out.
pub(crate) async fn dial(pool: &PoolSettings) -> Result<ByteStream, String> {
    let connect = async {
        let stream = match &pool.proxy {
            Some(proxy) => tunnel(proxy, &pool.url).await?,
            None => connect(&pool.url.host, pool.url.port).await.map_err(|error| {
                format!("cannot connect: {error}; check the host and port, and that it is running")
            })?,
        };
        if pool.url.scheme.is_encrypted() {
            tls::handshake(pool, stream).await
        } else {
            Ok(Box::new(stream) as ByteStream)
        }
    };
    timeout(pool.connect_timeout, connect).await.map_err(|_| too_slow(pool))?
}

fn too_slow(pool: &PoolSettings) -> String {
    format!(
        "no connection within {:?}; check the URL and any firewall, or raise connect_timeout",
        pool.connect_timeout
    )
}

/// Races the host's addresses, so that a dead IPv6 route does not hide a live IPv4 one.
async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let attempt = |(address, turn)| {
        Box::pin(async move {
            sleep(HEAD_START * turn).await;
            TcpStream::connect(address).await
        })
    };
    let attempts: Vec<_> = lookup_host((host, port)).await?.zip(0u32..).map(attempt).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    let (stream, _slower) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// The proxy resolves the name, so no look-up leaks around it.
async fn tunnel(proxy: &Proxy, url: &Url) -> Result<TcpStream, String> {
    let socket = connect(&proxy.host, proxy.port).await.map_err(|error| {
        format!("cannot connect to the proxy {proxy}: {error}; check that it is running")
    })?;
    let target = (url.host.as_str(), url.port);
    let tunnel = match &proxy.login {
        Some((user, password)) => {
            let password = password.0.expose_secret();
            Socks5Stream::connect_with_password_and_socket(socket, target, user, password).await
        }
        None => Socks5Stream::connect_with_socket(socket, target).await,
    };
    tunnel.map(Socks5Stream::into_inner).map_err(|error| {
        format!("the proxy {proxy} made no connection: {error}; check its login and the URL")
    })
}
