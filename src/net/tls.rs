//! TLS, checked against the system's authorities, the operator's own, or a pin.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    Resumption, verify_server_cert_signed_by_trust_anchor as verify_chain, verify_server_name,
};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{ByteStream, FlushFirst};
use crate::input::read_file;
use crate::state::in_turn;

/// After this long, a file of authorities is taken to hold what it held before.
const REREAD_PATIENCE: Duration = Duration::from_millis(100);
/// Of so many such files, or of certificates of so many bytes, that is remembered.
const KEPT_FILES: usize = 48;
const KEPT_BYTES: usize = 32 << 20;

static SYSTEM: LazyLock<Arc<Authorities>> =
    LazyLock::new(|| Authorities::new(rustls_native_certs::load_native_certs().certs));

/// Certificates that are trusted to vouch for servers.
#[derive(Debug)]
pub(super) struct Authorities {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
    bytes: usize,
}

impl Authorities {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Arc<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let bytes = certificates.iter().map(|certificate| certificate.len()).sum();
        Arc::new(Self { roots, certificates, bytes })
    }

    /// Reads the file anew, as it may have been replaced, but a stalled disk holds up only the
    /// first connection.
    async fn current(path: &Path) -> Result<Arc<Self>, String> {
        static LATEST: Mutex<BTreeMap<PathBuf, Arc<Authorities>>> = Mutex::new(BTreeMap::new());
        let read = in_turn(path, |path| {
            let (new, latest) = (Self::from_file(path)?, &mut *LATEST.lock());
            // Each connection holds on to them, so all share one copy while the file is the same.
            let same = latest.remove(path).filter(|kept| kept.certificates == new.certificates);
            let current = same.unwrap_or(new);
            let mut bytes: usize = latest.values().chain([&current]).map(|it| it.bytes).sum();
            while (latest.len() >= KEPT_FILES || bytes > KEPT_BYTES)
                && let Some((_, forgotten)) = latest.pop_last()
            {
                bytes -= forgotten.bytes;
            }
            latest.insert(path.into(), current.clone());
            Ok(current)
        });
        let Some(earlier) = LATEST.lock().get(path).cloned() else { return read.await };
        timeout(REREAD_PATIENCE, read).await.unwrap_or(Ok(earlier))
    }

    /// Blocks.
    pub(super) fn from_file(path: &Path) -> Result<Arc<Self>, String> {
        let problem = "it holds no PEM certificate (BEGIN CERTIFICATE)";
        let found = Some(Self::new(certificates_in(path)?)).filter(|found| !found.roots.is_empty());
        found.ok_or_else(|| format!("cannot read {}: {problem}", path.display()))
    }
}

/// Empty if the file is damaged. The parser's errors could quote it, and it may be a key.
pub(crate) fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed: Result<_, _> = CertificateDer::pem_slice_iter(&read_file(path, 16)?).collect();
    Ok(parsed.unwrap_or_default())
}

#[derive(Debug)]
enum Trust {
    Pin([u8; 32]),
    Authorities(Arc<Authorities>),
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
    /// Of the certificate that the server showed.
    fingerprint: OnceLock<[u8; 32]>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let fingerprint: [u8; 32] = Sha256::digest(certificate).into();
        let _ = self.fingerprint.set(fingerprint);
        match &self.trust {
            Trust::Pin(pin) if *pin == fingerprint => {}
            Trust::Pin(_) => return Err(CertificateError::ApplicationVerificationFailure.into()),
            Trust::Authorities(authorities) => {
                let parsed = ParsedCertificate::try_from(certificate)?;
                let (roots, all) = (&authorities.roots, self.algorithms.all);
                match verify_chain(&parsed, roots, intermediates, now, all) {
                    // `openssl req -x509` marks a server's own certificate as an authority, which
                    // webpki refuses after checking its dates. It is listed, so it is trusted.
                    Err(Error::InvalidCertificate(CertificateError::Other(_)))
                        if authorities.certificates.iter().any(|ours| ours == certificate) => {}
                    verdict => verdict?,
                }
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub(super) async fn handshake(
    stream: TcpStream,
    host: &str,
    pin: Option<[u8; 32]>,
    authorities: Option<&Path>,
) -> Result<ByteStream, String> {
    let trust = match (pin, authorities) {
        (Some(pin), _) => Trust::Pin(pin),
        (None, Some(path)) => Trust::Authorities(Authorities::current(path).await?),
        (None, None) => Trust::Authorities(in_turn(Path::new(""), |_| SYSTEM.clone()).await),
    };
    #[expect(deprecated, reason = "only for want of post-quantum key exchange, which needs aws-lc")]
    let provider = Arc::new(crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Arc::new(Verifier { trust, algorithms, fingerprint: OnceLock::new() });
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone())
        .with_no_client_auth();
    // No later connection shares this config, so a server's tickets would only take memory.
    config.resumption = Resumption::disabled();
    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| "the host is not a name that TLS can check")?;
    let error = match TlsConnector::from(Arc::new(config)).connect(name, stream).await {
        Ok(stream) => return Ok(Box::new(FlushFirst(stream))),
        Err(error) => error,
    };
    let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
    Err(match (cause, verifier.fingerprint.get()) {
        (Some(Error::InvalidCertificate(fault)), Some(fingerprint)) => format!(
            "refused its TLS certificate: {:.200}. Its SHA-256 fingerprint is {}; if the operator \
             confirms that, set it as tls_pin",
            explain(fault),
            hex::encode(fingerprint)
        ),
        _ => format!("the TLS handshake failed: {error}; check that this port speaks TLS"),
    })
}

fn explain(fault: &CertificateError) -> String {
    match fault {
        CertificateError::ApplicationVerificationFailure => "it does not match tls_pin".into(),
        CertificateError::UnknownIssuer => {
            "it is self-signed, or its issuer is not trusted (tls_ca names one to trust)".into()
        }
        CertificateError::Other(cause) => format!("it is self-signed or malformed ({cause})"),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_file_of_authorities_is_read_anew_unless_its_disk_has_stalled() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut seen = Vec::new();
        for is_stalled in [false, false, true] {
            let certificate = rcgen::generate_simple_self_signed([]).unwrap().cert;
            std::fs::write(&file, certificate.pem()).unwrap();
            let _stall =
                if is_stalled { Some(crate::state::turn_at(file.path()).await) } else { None };
            let current = || Authorities::current(file.path());
            let authorities = current().await.unwrap();
            assert!(Arc::ptr_eq(&authorities, &current().await.unwrap()));
            seen.push(authorities.certificates.clone());
        }
        assert!(seen[0] != seen[1] && seen[1] == seen[2]);
    }
}
