//! Which servers are trusted, and the client's certificate, by the rules of Go's TLS.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, LazyLock, Mutex},
};

use anyhow::{Context, ensure};
use http::uri::Scheme;
use kube::Config;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{credentials::Identity, fields::certificates, lock};

/// With the feature `fips`, it has only the algorithms that FIPS 140-3 approves.
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(crypto::aws_lc_rs::default_provider()));

pub fn client_config(config: &Config, identity: Option<&Identity>) -> anyhow::Result<ClientConfig> {
    let uses_tls = config.proxy_url.iter().chain([&config.cluster_url]).any(|url| url.scheme() == Some(&Scheme::HTTPS));
    let verifier: Arc<dyn ServerCertVerifier> = match config.root_cert.clone() {
        _ if config.accept_invalid_certs => Arc::new(Trust::Anyone),
        // Only loaded if needed, as that fails on a system without any.
        None if uses_tls => Arc::new(rustls_platform_verifier::Verifier::new(PROVIDER.clone())?),
        known => Arc::new(Trust::Authorities {
            known: Mutex::new(known.unwrap_or_default()),
            file: config.root_cert_file.clone(),
        }),
    };
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified(identity)?))),
        None => builder.with_no_client_auth(),
    })
}

fn certified(Identity { certificate, key }: &Identity) -> anyhow::Result<CertifiedKey> {
    let chain = certificates(certificate).context("client-certificate")?.into_iter().map(Into::into).collect();
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("client-key: no private key in PEM format")?;
    let key = PROVIDER.key_provider.load_private_key(key).context("client-key")?;
    let certified = CertifiedKey::new(chain, key);
    // Any other complaint is the server's to make: it accepts X.509 v1 certificates, which rustls cannot parse.
    let mismatch = Err(InconsistentKeys::KeyMismatch.into());
    ensure!(certified.keys_match() != mismatch, "client-key does not belong to client-certificate");
    Ok(certified)
}

#[derive(Debug)]
enum Trust {
    /// `insecure-skip-tls-verify`.
    Anyone,
    /// The file is read for each new connection. While it is missing or half written, the last ones stay in use.
    Authorities { known: Mutex<Vec<Vec<u8>>>, file: Option<PathBuf> },
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self::Authorities { known, file } = self else { return Ok(ServerCertVerified::assertion()) };
        let mut known = lock(known);
        if let Some(fresh) = file.as_ref().and_then(|file| certificates(&fs::read(file).ok()?).ok()) {
            *known = fresh;
        }
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let (parsed, mut roots) = (ParsedCertificate::try_from(server)?, RootCertStore::empty());
        if known.iter().any(|authority| authority == server.as_ref()) {
            // It needs no issuer, and may be an authority. webpki objects to those only after checking the dates.
            match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, &[], now, algorithms) {
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_))) => {}
                verdict => verdict?,
            }
        } else {
            roots.add_parsable_certificates(known.iter().map(|authority| authority.as_slice().into()));
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, algorithms)?;
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_anyone(|| {
            crypto::verify_tls12_signature(message, server, signed, &PROVIDER.signature_verification_algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_anyone(|| {
            crypto::verify_tls13_signature(message, server, signed, &PROVIDER.signature_verification_algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

impl Trust {
    /// An unverified certificate's signature proves nothing, and rustls may be unable to parse that certificate.
    fn unless_anyone(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if matches!(self, Self::Anyone) { Ok(HandshakeSignatureValid::assertion()) } else { verify() }
    }
}

#[cfg(test)]
mod tests;
