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
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use webpki::RawPublicKeyEntity;

use super::{ByteStream, FlushFirst};
use crate::input::read_file;
use crate::state::with_path;

/// After this long, a file of authorities is taken to hold what it held before.
const REREAD_TIMEOUT: Duration = Duration::from_millis(100);

static SYSTEM: LazyLock<Arc<Authorities>> =
    LazyLock::new(|| Authorities::new(rustls_native_certs::load_native_certs().certs));

/// Certificates that are trusted to vouch for servers.
#[derive(Debug)]
pub(super) struct Authorities {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Authorities {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Arc<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Arc::new(Self { roots, certificates })
    }

    /// Reads the file anew, as it may have been replaced, but a stalled disk holds up only the
    /// first connection.
    async fn current(path: &Path) -> Result<Arc<Self>, String> {
        static LATEST: Mutex<BTreeMap<PathBuf, Arc<Authorities>>> = Mutex::new(BTreeMap::new());
        let read = with_path(path, |path| {
            let (new, latest) = (Self::from_file(path)?, &mut *LATEST.lock());
            // Each connection holds on to them, so all share one copy while the file is the same.
            let same = latest.remove(path).filter(|kept| kept.certificates == new.certificates);
            let current = same.unwrap_or(new);
            latest.insert(path.into(), current.clone());
            Ok(current)
        });
        let Some(earlier) = LATEST.lock().get(path).cloned() else { return read.await };
        timeout(REREAD_TIMEOUT, read).await.unwrap_or(Ok(earlier))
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
                let is_listed = authorities.certificates.contains(certificate);
                let parsed = match ParsedCertificate::try_from(certificate) {
                    // Version 1 has no names to check, so listing such a certificate pins it.
                    Err(_) if is_listed => return Ok(ServerCertVerified::assertion()),
                    parsed => parsed?,
                };
                let (roots, all) = (&authorities.roots, self.algorithms.all);
                match verify_chain(&parsed, roots, intermediates, now, all) {
                    // `openssl req -x509` marks a server's own certificate as an authority, which
                    // webpki refuses after checking its dates. It is listed, so it is trusted.
                    Err(Error::InvalidCertificate(CertificateError::Other(_))) if is_listed => {}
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
        // rustls has no form of this check for a bare key.
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let offered =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let is_signed = offered.flat_map(|(_, algorithms)| *algorithms).any(|algorithm| {
            key.verify_signature(*algorithm, message, signature.signature()).is_ok()
        });
        is_signed
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The key in a certificate of any form. webpki reads only a well-formed version 3, which would
/// hold a pinned certificate to checks that the pin is to replace.
fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    const VERSION_TAG: u8 = 0xa0;
    let fields = items_of(certificate).and_then(|parts| items_of(parts.first()?));
    // It follows the serial number, the signature's algorithm, the issuer, the dates and the
    // subject.
    let key = fields.into_iter().flatten().skip_while(|field| field[0] == VERSION_TAG).nth(5);
    key.map(Into::into).ok_or(CertificateError::BadEncoding)
}

/// The items of a DER sequence, each still encoded.
fn items_of(sequence: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |items| items.collect_sequence_of(|item| item.read_der())).ok()
}

#[expect(deprecated, reason = "only for want of post-quantum key exchange, which needs aws-lc")]
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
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
        (None, None) => Trust::Authorities(with_path(Path::new(""), |_| SYSTEM.clone()).await),
    };
    let provider = crypto_provider();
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
        // A server that cannot sign in any offered way says no more, and shows no certificate.
        (Some(Error::AlertReceived(AlertDescription::HandshakeFailure)), None) => {
            "it refused the TLS handshake. A key on the curve P-521 is not supported, and an older \
             dcrd made those: remove its rpc.cert and rpc.key, and start it with --tlscurve=P-256. \
             Nor are ciphers without forward secrecy"
                .into()
        }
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
    use base64::prelude::{BASE64_STANDARD, Engine};
    use rustls::ServerConfig;
    use rustls::pki_types::PrivateKeyDer;
    use rustls::sign::{CertifiedKey, SingleCertAndKey};
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_file_of_authorities_is_read_anew_unless_its_disk_has_stalled() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut seen = Vec::new();
        for is_stalled in [false, false, true] {
            let certificate = rcgen::generate_simple_self_signed([]).unwrap().cert;
            std::fs::write(&file, certificate.pem()).unwrap();
            let _stall =
                if is_stalled { Some(crate::state::lock_path(file.path()).await) } else { None };
            let current = || Authorities::current(file.path());
            let authorities = current().await.unwrap();
            assert!(Arc::ptr_eq(&authorities, &current().await.unwrap()));
            seen.push(authorities.certificates.clone());
        }
        assert!(seen[0] != seen[1] && seen[1] == seen[2]);
    }

    /// Version 1 is version 3 without the first field and the extensions.
    fn as_version_1(certificate: &[u8]) -> CertificateDer<'static> {
        let sequence = |items: &[Vec<u8>]| {
            yasna::construct_der(|der| {
                der.write_sequence(|der| items.iter().for_each(|item| der.next().write_der(item)));
            })
        };
        let mut parts = items_of(certificate).unwrap();
        parts[0] = sequence(&items_of(&parts[0]).unwrap()[1..7]);
        sequence(&parts).into()
    }

    async fn connected_sockets() -> (TcpStream, TcpStream) {
        let listener = crate::net::listen(([127, 0, 0, 1], 0).into()).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (client, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn a_pin_or_a_listing_admits_a_version_1_certificate_but_only_from_the_holder_of_its_key()
    {
        let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap());
        let certificate = as_version_1(own.cert.der());
        assert!(ParsedCertificate::try_from(&certificate).is_err());
        let (file, base64) =
            (tempfile::NamedTempFile::new().unwrap(), BASE64_STANDARD.encode(&certificate));
        let pem = format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n");
        std::fs::write(&file, pem).unwrap();
        let pin: [u8; 32] = Sha256::digest(&certificate).into();
        for version in rustls::ALL_VERSIONS {
            for (signer, pin, listed, is_admitted) in [
                (&own, Some(pin), None, true),
                (&own, None, Some(file.path()), true),
                (&other, Some(pin), None, false),
                (&own, Some([0; 32]), None, false),
                (&own, None, None, false),
            ] {
                let key = PrivateKeyDer::Pkcs8(signer.signing_key.serialize_der().into());
                let key = crypto_provider().key_provider.load_private_key(key).unwrap();
                let identity =
                    SingleCertAndKey::from(CertifiedKey::new(vec![certificate.clone()], key));
                let config = ServerConfig::builder_with_provider(crypto_provider())
                    .with_protocol_versions(&[version])
                    .unwrap()
                    .with_no_client_auth()
                    .with_cert_resolver(Arc::new(identity));
                let (client, server) = connected_sockets().await;
                let server = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(server);
                let (outcome, _) = tokio::join!(handshake(client, "pool", pin, listed), server);
                assert_eq!(outcome.is_ok(), is_admitted, "{version:?} {:?}", outcome.err());
            }
        }
    }

    #[tokio::test]
    async fn a_server_that_can_sign_in_no_offered_way_gets_the_likely_cause() {
        let (client, mut server) = connected_sockets().await;
        let handshake_failure = [21, 3, 3, 0, 2, 2, 40];
        server.write_all(&handshake_failure).await.unwrap();
        let problem = handshake(client, "node", Some([0; 32]), None).await.err().unwrap();
        assert!(problem.contains("P-521") && problem.contains("--tlscurve"), "{problem}");
    }
}
