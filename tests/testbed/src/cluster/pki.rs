//! The cluster's keys and certificates.

use std::path::PathBuf;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};

use crate::Sandbox;

/// The PEM files of a certificate and of its key.
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub certificate: PathBuf,
}

impl Authority {
    pub fn new(sandbox: &Sandbox) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject("testbed", "authorities");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(Self { certificate: sandbox.write("ca.crt", issuer.pem())?, issuer })
    }

    /// A certificate that names a user and a group to the API server, and can also serve on loopback.
    pub fn issue(&self, sandbox: &Sandbox, user: &str, group: &str) -> Result<Identity> {
        let mut params = CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from))?;
        params.distinguished_name = subject(user, group);
        let key = KeyPair::generate()?;
        Ok(Identity {
            certificate: sandbox.write("tls.crt", params.signed_by(&key, &self.issuer)?.pem())?,
            key: sandbox.write("tls.key", key.serialize_pem())?,
        })
    }
}

fn subject(common_name: &str, organization: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name.push(DnType::OrganizationName, organization);
    name
}
