//! Config files and certificates in a temporary folder.

use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::{device, hashloom};

/// It is removed when dropped.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// Returns the file's path.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    /// Writes `ca.pem`, and a certificate for `host` that it signed: `cert.pem` and `key.pem`.
    pub(crate) fn certify(&self, host: &str) {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([host.to_owned()]).unwrap();
        self.write("ca.pem", issuer.pem());
        self.write("cert.pem", certificate.signed_by(&key, &issuer).unwrap().pem());
        self.write("key.pem", key.serialize_pem());
    }

    /// The daemon, as a rule on one CPU thread. `more` goes on with the config file's one `[[pool]]` table.
    pub(crate) fn miner(&self, algorithm: &str, url: &str, more: &str) -> Command {
        let config = format!("[[pool]]\nurl = {url:?}\nuser = 'rig'\npassword = 'x'\n{more}\n");
        let path = self.write("miner.toml", config);
        hashloom(&["run", "-c", &path, "-a", algorithm, "-d", device(), "-t", "1"])
    }
}
