//! The pool's socket and certificate, and its side of the TLS and WebSocket handshakes.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::Acceptor;
use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::Mutex;
use tokio_rustls::LazyConfigAcceptor;
use tokio_tungstenite::accept_hdr_async_with_config;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::http::{HeaderValue, header::SEC_WEBSOCKET_PROTOCOL};
use tracing::info;

use super::ServerSettings;
use crate::input::read_file;
use crate::net::lines::{self, LineLimit, LineSink, LineSource};
use crate::net::{self, ByteStream, FlushFirst, Scheme, Url, certificates_in, crypto_provider};
use crate::runtime::off_thread;

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

pub(super) async fn bind(url: &Url) -> io::Result<TcpListener> {
    // A name such as localhost may have an IPv6 address that this machine cannot bind.
    let mut bound = Err(io::Error::other("the name has no address"));
    for address in lookup_host((url.host.as_str(), url.port)).await? {
        bound = bound.or_else(|_| net::listen(address));
    }
    bound
}

pub(super) async fn shake_hands(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    scheme: Scheme,
) -> io::Result<(LineSink, LineSource)> {
    let limit = LineLimit::FROM_MINER;
    let stream: ByteStream = match tls {
        Some(acceptor) => acceptor.accept(socket).await?,
        None => Box::new(socket),
    };
    if !scheme.is_websocket() {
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

#[derive(Clone)]
pub(crate) struct TlsAcceptor {
    config: Arc<ServerConfig>,
    signing: Arc<Mutex<()>>,
}

impl TlsAcceptor {
    /// A signature can take milliseconds, and a whole farm connects at once. So they are made one
    /// at a time on another thread, while the miners that are there get their replies.
    async fn accept(&self, socket: TcpStream) -> io::Result<ByteStream> {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let (config, turn) = (self.config.clone(), self.signing.lock().await);
        let rest = off_thread(move || hello.into_stream(config)).await;
        drop(turn);
        Ok(Box::new(FlushFirst(rest.await?)))
    }

    /// Without the settings' files, it makes a certificate up. Blocks.
    pub(crate) fn new(settings: &ServerSettings) -> Result<Self, String> {
        let host = settings.url().host;
        let (chain, key) = match settings.tls_cert.as_deref().zip(settings.tls_key.as_deref()) {
            Some((certificate, key)) => load(certificate, key)?,
            None => self_signed(&host).map_err(|error| {
                format!(
                    "cannot make a certificate for {host}: {error}; give --tls-cert and --tls-key"
                )
            })?,
        };
        let pin = hex::encode(Sha256::digest(&chain[0]));
        let config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| format!("--tls-cert and --tls-key are not a usable pair: {error}"))?;
        info!("miners can trust this pool's certificate with tls_pin = \"{pin}\"");
        Ok(Self { config: Arc::new(config), signing: Arc::default() })
    }
}

fn load(certificate: &Path, key: &Path) -> Result<Identity, String> {
    let chain = certificates_in(certificate).map_err(|problem| format!("--tls-cert: {problem}"))?;
    if chain.is_empty() {
        return Err(format!("--tls-cert: {certificate:?} holds no certificate in PEM"));
    }
    let pem = read_file(key, 1).map_err(|problem| format!("--tls-key: {problem}"))?;
    // The parser's errors can quote the file, so they are not shown.
    let key = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| format!("--tls-key: {key:?} holds no unencrypted private key in PEM"))?;
    Ok((chain, key))
}

fn self_signed(host: &str) -> Result<Identity, rcgen::Error> {
    let made = rcgen::generate_simple_self_signed([host.to_owned()])?;
    Ok((vec![made.cert.der().clone()], made.signing_key.into()))
}
