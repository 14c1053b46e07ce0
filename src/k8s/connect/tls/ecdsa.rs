//! The ECDSA that Go has and `ring` lacks: the curve P-521, and SHA-512 with any curve.

use std::sync::{Arc, LazyLock};

use p521::{
    ecdsa::signature::{Signer as _, hazmat::PrehashVerifier},
    pkcs8::DecodePrivateKey,
};
use rustls::{
    SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{
        AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
        alg_id,
    },
    sign::{Signer, SigningKey, public_key_to_spki},
};
use sha2::{Digest, Sha256, Sha384, Sha512};

pub fn provider() -> CryptoProvider {
    CryptoProvider { signature_verification_algorithms: *ALGORITHMS, ..ring_provider() }
}

#[allow(deprecated, reason = "it lacks post-quantum algorithms, which only the much larger aws-lc has")]
fn ring_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// `ring`'s, and ours after them. TLS 1.3 uses only a scheme's first algorithm; in TLS 1.2 a scheme fixes only the hash.
pub static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    use {Curve::*, Hash::*};
    static OURS: [Ecdsa; 5] =
        [Ecdsa(P521, Sha512), Ecdsa(P521, Sha384), Ecdsa(P521, Sha256), Ecdsa(P384, Sha512), Ecdsa(P256, Sha512)];
    type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];
    let extend = |theirs: Algorithms, scheme: Option<SignatureScheme>| -> Algorithms {
        let ours = OURS.iter().filter(|Ecdsa(_, hash)| scheme.is_none_or(|scheme| scheme == hash.scheme()));
        Vec::from_iter(theirs.iter().copied().chain(ours.map(|ecdsa| ecdsa as _))).leak()
    };
    let ring = ring_provider().signature_verification_algorithms;
    let schemes = ring.mapping.iter().copied().chain([(Sha512.scheme(), &[][..])]);
    let mapping = Vec::from_iter(schemes.map(|(scheme, theirs)| (scheme, extend(theirs, Some(scheme))))).leak();
    WebPkiSupportedAlgorithms { all: extend(ring.all, None), mapping }
});

#[derive(Debug)]
struct Ecdsa(Curve, Hash);

#[derive(Debug)]
enum Curve {
    P256,
    P384,
    P521,
}

#[derive(Debug)]
enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

impl Hash {
    fn scheme(&self) -> SignatureScheme {
        match self {
            Self::Sha256 => SignatureScheme::ECDSA_NISTP256_SHA256,
            Self::Sha384 => SignatureScheme::ECDSA_NISTP384_SHA384,
            Self::Sha512 => SignatureScheme::ECDSA_NISTP521_SHA512,
        }
    }
}

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let digest = match self.1 {
            Hash::Sha256 => Sha256::digest(message).to_vec(),
            Hash::Sha384 => Sha384::digest(message).to_vec(),
            Hash::Sha512 => Sha512::digest(message).to_vec(),
        };
        macro_rules! verify {
            ($curve:ident) => {
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(key)
                    .and_then(|key| key.verify_prehash(&digest, &$curve::ecdsa::Signature::from_der(signature)?))
                    .map_err(|_| InvalidSignature)
            };
        }
        match self.0 {
            Curve::P256 => verify!(p256),
            Curve::P384 => verify!(p384),
            Curve::P521 => verify!(p521),
        }
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        match self.0 {
            Curve::P256 => alg_id::ECDSA_P256,
            Curve::P384 => alg_id::ECDSA_P384,
            Curve::P521 => alg_id::ECDSA_P521,
        }
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self.1 {
            Hash::Sha256 => alg_id::ECDSA_SHA256,
            Hash::Sha384 => alg_id::ECDSA_SHA384,
            Hash::Sha512 => alg_id::ECDSA_SHA512,
        }
    }
}

pub fn p521_key(key: &PrivateKeyDer<'_>) -> Option<Arc<dyn SigningKey>> {
    let der = key.secret_der();
    let key = p521::SecretKey::from_pkcs8_der(der).ok().or_else(|| p521::SecretKey::from_sec1_der(der).ok())?;
    Some(Arc::new(P521Key(key.into())))
}

#[derive(Clone, Debug)]
struct P521Key(p521::ecdsa::SigningKey);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().to_sec1_point(false)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: p521::ecdsa::DerSignature =
            self.0.try_sign(message).map_err(|error| rustls::Error::General(error.to_string()))?;
        Ok(signature.as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        Hash::Sha512.scheme()
    }
}
