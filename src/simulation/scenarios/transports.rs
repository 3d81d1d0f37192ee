//! Real sockets on loopback, and so the real clock.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::Message;

use crate::net::lines::WebSocketFrames;
use crate::net::{ByteStream, Endpoint, real_dialler};
use crate::simulation::mock_pool::{MockPool, one_in};
use crate::simulation::rig::{Rig, SLOW, list, seconds};
use crate::source::stratum::PoolSettings;

struct Certificate {
    acceptor: TlsAcceptor,
    /// The certificate that vouches for it.
    authority: NamedTempFile,
    fingerprint: [u8; 32],
}

impl Certificate {
    fn new(name: &str, self_signed: bool) -> Self {
        let mut authority = CertificateParams::new([name.to_owned()]).unwrap();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let (authority_key, server_key) =
            (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let root = authority.self_signed(&authority_key).unwrap();
        let server = CertificateParams::new([name.to_owned()]).unwrap();
        let server =
            server.signed_by(&server_key, &Issuer::from_params(&authority, &authority_key));
        let (shown, key) = match self_signed {
            true => (root.der().clone(), &authority_key),
            false => (server.unwrap().der().clone(), &server_key),
        };
        let (file, fingerprint) = (NamedTempFile::new().unwrap(), Sha256::digest(&shown).into());
        std::fs::write(&file, format!("\u{feff}{}", root.pem().replace('\n', "\r\n"))).unwrap();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        #[expect(deprecated, reason = "ring is the only provider that is built")]
        let config =
            ServerConfig::builder().with_no_client_auth().with_single_cert(vec![shown], key);
        Self { acceptor: Arc::new(config.unwrap()).into(), authority: file, fingerprint }
    }
}

async fn listen<F>(host: &str, serve: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = Option<()>> + Send + 'static,
{
    let listener = TcpListener::bind((host, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket));
        }
    });
    address
}

/// Passes on whatever the pool writes in frames of one kind, and hangs up on the other kind.
async fn bridge(client: ByteStream, mut pool: DuplexStream, frames: WebSocketFrames) -> Option<()> {
    let mut socket = tokio_tungstenite::accept_async(client).await.ok()?;
    let (as_text, mut piece) = (frames == WebSocketFrames::Text, [0; 100]);
    loop {
        tokio::select! {
            message = socket.next() => {
                let message = message?.ok().filter(|message| message.is_text() == as_text)?;
                pool.write_all(&message.into_data()).await.ok()?;
            }
            count = pool.read(&mut piece) => {
                let bytes = piece[..count.ok().filter(|&count| count > 0)?].to_vec();
                let message = match as_text {
                    true => Message::text(String::from_utf8(bytes).ok()?),
                    false => Message::binary(bytes),
                };
                socket.send(message).await.ok()?;
            }
        }
    }
}

/// Puts a mock pool on a port, and returns it with settings that lack only the TLS keys.
async fn front(
    scheme: &str,
    host: &str,
    certificate: &Certificate,
    frames: WebSocketFrames,
) -> (MockPool, PoolSettings) {
    let pool = MockPool::new("pool", "sha256d");
    pool.state().difficulty = one_in(10);
    let mut settings = pool.settings_with(|settings| settings.protocol.websocket_frames = frames);
    settings.endpoint.url = format!("{scheme}://unbound:1/path?query").parse().unwrap();
    settings.endpoint.connect_timeout = seconds(60.0);
    let (served, kind, acceptor) =
        (pool.clone(), settings.endpoint.url.scheme, certificate.acceptor.clone());
    let address = listen(host, move |socket| {
        let (pool, acceptor) = (served.clone(), acceptor.clone());
        async move {
            let mut client: ByteStream = match kind.is_encrypted() {
                true => Box::new(acceptor.accept(socket).await.ok()?),
                false => Box::new(socket),
            };
            let mut pool = pool.connect(pool.settings().endpoint).ok()?;
            match kind.is_websocket() {
                true => bridge(client, pool, frames).await,
                false => copy_bidirectional(&mut client, &mut pool).await.ok().map(drop),
            }
        }
    });
    (settings.endpoint.url.host, settings.endpoint.url.port) = (host.into(), address.await.port());
    (pool, settings)
}

/// A SOCKS5 server that wants a login. It notes what it is told, and connects to loopback.
async fn socks_proxy(told: Arc<Mutex<Vec<String>>>) -> SocketAddr {
    async fn counted(socket: &mut TcpStream, skipped: usize) -> Option<String> {
        socket.read_exact(&mut vec![0; skipped]).await.ok()?;
        let mut bytes = vec![0; socket.read_u8().await.ok()?.into()];
        socket.read_exact(&mut bytes).await.ok()?;
        String::from_utf8(bytes).ok()
    }
    listen("127.0.0.1", move |mut client| {
        let told = told.clone();
        async move {
            counted(&mut client, 1).await?;
            client.write_all(&[5, 2]).await.ok()?;
            let (user, password) = (counted(&mut client, 1).await?, counted(&mut client, 0).await?);
            client.write_all(&[1, 0]).await.ok()?;
            let (host, port) = (counted(&mut client, 4).await?, client.read_u16().await.ok()?);
            *told.lock() = vec![user, password, host];
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.ok()?;
            copy_bidirectional(&mut client, &mut server).await.ok().map(drop)
        }
    })
    .await
}

fn start(pool: &MockPool, settings: PoolSettings) -> Rig {
    settings.endpoint.check().unwrap();
    Rig::over(real_dialler(), &[pool], list([settings]), &[SLOW])
}

fn start_at(pool: &MockPool, endpoint: Endpoint) -> Rig {
    start(pool, pool.settings_with(|settings| settings.endpoint = endpoint))
}

async fn mine_over_each_scheme(host: &str, name: &str, edit: impl Fn(&mut PoolSettings)) {
    let certificate = Certificate::new(name, false);
    for (scheme, frames) in [
        ("stratum+tcp", WebSocketFrames::Binary),
        ("stratum+ssl", WebSocketFrames::Binary),
        ("ws", WebSocketFrames::Text),
        ("wss", WebSocketFrames::Binary),
    ] {
        let (pool, mut settings) = front(scheme, host, &certificate, frames).await;
        let authority = certificate.authority.path().to_owned();
        settings.endpoint.tls_ca = settings.endpoint.url.scheme.is_encrypted().then_some(authority);
        settings.endpoint.url.host = name.into();
        edit(&mut settings);
        start(&pool, settings).mine(3).await;
    }
}

#[tokio::test]
async fn every_transport_carries_shares() {
    mine_over_each_scheme("127.0.0.1", "localhost", |_| {}).await;
}

#[tokio::test]
#[ignore = "needs IPv6 on loopback"]
async fn every_transport_carries_shares_over_ipv6() {
    mine_over_each_scheme("::1", "::1", |_| {}).await;
}

#[tokio::test]
async fn every_transport_carries_shares_through_socks5_which_resolves_the_name() {
    let told = Arc::default();
    let proxy = format!("socks5://me:p%40ss@{}", socks_proxy(Arc::clone(&told)).await);
    let through_proxy = |settings: &mut PoolSettings| settings.endpoint.proxy = proxy.parse().ok();
    mine_over_each_scheme("127.0.0.1", "localhost", through_proxy).await;
    assert_eq!(*told.lock(), ["me", "p@ss", "localhost"]);
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused_before_anything_is_sent() {
    for (scheme, self_signed) in [("stratum+ssl", false), ("wss", false), ("stratum+ssl", true)] {
        let certificate = Certificate::new("other.test", self_signed);
        let (pool, mut settings) =
            front(scheme, "127.0.0.1", &certificate, WebSocketFrames::Binary).await;
        settings.endpoint.tls_ca = Some(certificate.authority.path().into());
        let error = start(&pool, settings).error().await;
        assert!(error.contains("not valid for name") && pool.state().dials.is_empty(), "{error}");
    }
}

#[tokio::test]
async fn a_self_signed_certificate_needs_its_pin_or_itself_as_the_authority() {
    let certificate = Certificate::new("127.0.0.1", true);
    let (pool, settings) =
        front("stratum+ssl", "127.0.0.1", &certificate, WebSocketFrames::Binary).await;
    for (tls_pin, cause) in [(None, "self-signed"), (Some([0; 32]), "does not match tls_pin")] {
        let error =
            start_at(&pool, Endpoint { tls_pin, ..settings.endpoint.clone() }).error().await;
        assert!(
            error.contains(cause) && error.contains(&hex::encode(certificate.fingerprint)),
            "{error}"
        );
    }
    assert!(pool.state().dials.is_empty());
    let (tls_pin, tls_ca) =
        (Some(certificate.fingerprint), Some(certificate.authority.path().into()));
    start_at(&pool, Endpoint { tls_pin, ..settings.endpoint.clone() }).mine(3).await;
    start_at(&pool, Endpoint { tls_ca, ..settings.endpoint.clone() }).mine(3).await;
}

#[tokio::test]
async fn a_server_that_never_finishes_a_handshake_meets_the_connect_timeout() {
    let mute = listen("127.0.0.1", |mut socket| async move {
        socket.read_to_end(&mut Vec::new()).await.ok().map(drop)
    });
    let (pool, address) = (MockPool::new("pool", "sha256d"), mute.await);
    for scheme in ["stratum+ssl", "ws"] {
        let url = format!("{scheme}://{address}").parse().unwrap();
        let endpoint = Endpoint { url, connect_timeout: seconds(0.1), ..Endpoint::default() };
        assert!(start_at(&pool, endpoint).error().await.contains("connect_timeout"));
    }
}
