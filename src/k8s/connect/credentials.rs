//! What a user presents to the API server, and for how long it holds.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use http::HeaderValue;
use kube::config::{AuthInfo, ExecConfig};
use secrecy::{ExposeSecret, SecretString};

use super::fields::{data_or_file, given};

/// The kubelet replaces a token at least two minutes before it expires.
pub const REREAD_FILES_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
    /// `None` means until the server refuses them.
    pub lifetime: Option<Duration>,
}

/// A client certificate and its key, in PEM format.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Credentials {
    /// Those that the kubeconfig holds, or names as files.
    pub fn read(user: &AuthInfo) -> anyhow::Result<Self> {
        Ok(Self { authorization: authorization(user)?, identity: identity(user)?, lifetime: Some(REREAD_FILES_AFTER) })
    }

    /// The plugin to ask instead. client-go runs it only for a user who has no other credentials.
    pub fn plugin(&self, user: &AuthInfo) -> Option<ExecConfig> {
        user.exec.clone().filter(|_| self.authorization.is_none() && self.identity.is_none())
    }
}

fn authorization(user: &AuthInfo) -> anyhow::Result<Option<HeaderValue>> {
    // The file wins over an inline token, because only the file can rotate.
    let from_file = given(&user.token_file).map(|path| {
        let token = std::fs::read_to_string(path).with_context(|| format!("cannot read the token file {path:?}"))?;
        ensure!(!token.trim().is_empty(), "the token file {path:?} is empty");
        Ok(token)
    });
    let token = match (from_file, exposed(&user.token)) {
        (None | Some(Err(_)), Some(inline)) => Some(inline.to_owned()),
        (from_file, _) => from_file.transpose()?,
    };
    if let Some(token) = token {
        return bearer(&token).map(Some);
    }
    if let Some(name) = given(&user.username) {
        let pair = format!("{name}:{}", exposed(&user.password).unwrap_or_default());
        return header("Basic", &base64::engine::general_purpose::STANDARD.encode(pair)).map(Some);
    }
    let Some(provider) = &user.auth_provider else { return Ok(None) };
    match provider.config.get("id-token") {
        Some(token) if provider.name == "oidc" => bearer(token).map(Some),
        _ => bail!("auth-provider {:?} is not supported; use an exec plugin", provider.name),
    }
}

fn identity(user: &AuthInfo) -> anyhow::Result<Option<Identity>> {
    let certificate = data_or_file(given(&user.client_certificate_data), given(&user.client_certificate));
    let Some(certificate) = certificate.context("client-certificate")? else { return Ok(None) };
    let key = data_or_file(exposed(&user.client_key_data), given(&user.client_key)).context("client-key")?;
    Ok(Some(Identity { certificate, key: key.context("client-certificate is given without client-key")? }))
}

pub fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    header("Bearer", token.trim())
}

fn header(scheme: &str, value: &str) -> anyhow::Result<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("{scheme} {value}")).context("the token has control characters")?;
    header.set_sensitive(true);
    Ok(header)
}

fn exposed(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret).filter(|text| !text.is_empty())
}
