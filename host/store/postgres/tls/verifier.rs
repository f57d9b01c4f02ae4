//! Checking a server's certificate as libpq does, where that differs from a web browser.
//!
//! A certificate that is verified must be X.509 version 3, or be the root itself.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, TbsCertificate};

pub(super) struct Trust {
    pub roots: Vec<CertificateDer<'static>>,
    pub revocations: Vec<CertificateRevocationListDer<'static>>,
    pub checks_name: bool,
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any certificate. The handshake must still be signed by its key, since
    /// channel binding relies on that.
    chain: Option<Arc<WebPkiServerVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        trust: Option<Trust>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let algorithms = provider.signature_verification_algorithms;
        let Some(Trust { roots, revocations, checks_name }) = trust else {
            return Ok(Self { chain: None, roots: Vec::new(), checks_name: false, algorithms });
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let chain = WebPkiServerVerifier::builder_with_provider(store.into(), Arc::clone(provider));
        let chain = Some(chain.with_crls(revocations).build()?);
        Ok(Self { chain, roots, checks_name, algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        let fields = fields(certificate)?;
        if self.roots.contains(certificate) {
            // A self-signed certificate that is its own root. WebPKI refuses it for being a CA's.
            check_dates(&fields, now)?;
        } else {
            match chain.verify_server_cert(certificate, intermediates, host, ocsp, now) {
                // WebPKI checks the name last, so the chain is good.
                Ok(_)
                | Err(Error::InvalidCertificate(
                    CertificateError::NotValidForName
                    | CertificateError::NotValidForNameContext { .. },
                )) => {}
                Err(error) => return Err(error),
            }
        }
        if self.checks_name && !has_only_common_name(&fields, &host.to_str()) {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, host)?;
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

    /// By the key alone, so that `sslmode=require` works with an X.509 version 1 certificate.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = fields(certificate)?.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn fields(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, CertificateError> {
    let certificate = Certificate::from_der(certificate);
    Ok(certificate.map_err(|_| CertificateError::BadEncoding)?.tbs_certificate)
}

fn check_dates(fields: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// Whether the certificate has no alternative names, and `host` as its common name.
fn has_only_common_name(fields: &TbsCertificate, host: &str) -> bool {
    let mut extensions = fields.extensions.iter().flatten();
    let mut subject = fields.subject.0.iter().flat_map(|names| names.0.iter());
    let common_name = subject.find(|it| it.oid == rfc4519::CN).map(|it| it.value.value());
    let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    let mut names = [Some(host), wildcard.as_deref()].into_iter().flatten();
    !extensions.any(|it| it.extn_id == rfc5280::ID_CE_SUBJECT_ALT_NAME)
        && common_name.is_some_and(|it| names.any(|name| it.eq_ignore_ascii_case(name.as_bytes())))
}
