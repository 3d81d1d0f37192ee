//! The pool's certificate, and its side of the handshake.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::Acceptor;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tokio_rustls::LazyConfigAcceptor;
use tracing::info;

use crate::input::read_file;
use crate::net::{ByteStream, FlushFirst, certificates_in, crypto_provider};
use crate::runtime::off_thread;

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

pub(super) struct TlsAcceptor {
    config: Arc<ServerConfig>,
    signing: Mutex<()>,
}

impl TlsAcceptor {
    /// A signature can take milliseconds, and a whole farm connects at once. So they are made one
    /// at a time on another thread, while the miners that are there get their replies.
    pub(super) async fn accept(&self, socket: ByteStream) -> io::Result<ByteStream> {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let (config, turn) = (self.config.clone(), self.signing.lock().await);
        let rest = off_thread(move || hello.into_stream(config)).await;
        drop(turn);
        Ok(Box::new(FlushFirst(rest.await?)))
    }
}

/// `files` are the certificate's and the key's. Without them, one is made up for `host`.
pub(super) fn acceptor(files: Option<(&Path, &Path)>, host: &str) -> Result<TlsAcceptor, String> {
    let (chain, key) = match files {
        Some((certificate, key)) => load(certificate, key)?,
        None => self_signed(host).map_err(|error| {
            format!("cannot make a certificate for {host}: {error}; give --tls-cert and --tls-key")
        })?,
    };
    let pin = hex::encode(Sha256::digest(&chain[0]));
    let config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("--tls-cert and --tls-key are not a usable pair: {error}"))?;
    info!("miners can trust this pool's certificate with tls_pin = \"{pin}\"");
    Ok(TlsAcceptor { config: Arc::new(config), signing: Mutex::default() })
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
