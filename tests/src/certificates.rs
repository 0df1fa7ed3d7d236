//! A throwaway certificate authority for TLS on loopback.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

const AUTHORITY: &str = "authority.pem";
const CERTIFICATE: &str = "certificate.pem";
const KEY: &str = "key.pem";

/// An authority, and one certificate from it for `127.0.0.1` that servers and clients both use.
#[derive(Debug)]
pub struct Certificates(TempDir);

impl Certificates {
    /// Makes a new authority, which trusts no other.
    pub fn generate() -> Self {
        Self::try_generate().expect("generate certificates")
    }

    fn try_generate() -> anyhow::Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = format!("authority {}", uuid::Uuid::new_v4());
        authority.distinguished_name.push(DnType::CommonName, name);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;

        let dir = TempDir::with_prefix("lock-tests-")?;
        fs::write(dir.path().join(AUTHORITY), authority.pem())?;
        fs::write(dir.path().join(CERTIFICATE), certificate.pem())?;
        fs::write(dir.path().join(KEY), key.serialize_pem())?;
        Ok(Self(dir))
    }

    /// The file that holds [`authority`](Self::authority).
    pub fn authority_file(&self) -> PathBuf {
        self.path(AUTHORITY)
    }

    /// The authority's certificate, as PEM.
    pub fn authority(&self) -> Vec<u8> {
        self.read(AUTHORITY)
    }

    /// The certificate, as PEM.
    pub fn certificate(&self) -> Vec<u8> {
        self.read(CERTIFICATE)
    }

    /// The certificate's private key, as PEM.
    pub fn key(&self) -> Vec<u8> {
        self.read(KEY)
    }

    /// The lines that make a server use these files.
    pub(crate) fn server_config(&self) -> String {
        let [authority, certificate, key] = [AUTHORITY, CERTIFICATE, KEY].map(|f| self.path(f));
        format!(
            "tls-ca-cert-file {authority:?}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\n"
        )
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).expect("read a PEM file")
    }
}
