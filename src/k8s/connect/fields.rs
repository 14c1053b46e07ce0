//! The values of a kubeconfig's fields, as client-go reads them.

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use http::Uri;
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// To client-go, an empty string is a field that was not given.
pub fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// Parses a URL, taking a bare host for `http://`. The error does not quote it, as it may hold a password.
pub fn url(text: &str) -> anyhow::Result<Uri> {
    let url = if text.contains("://") { text.parse::<Uri>() } else { format!("http://{text}").parse() };
    url.ok().filter(|url| url.host().is_some_and(|host| !host.is_empty())).context("not a valid URL")
}

/// The content of a pair of fields such as `client-key-data` and `client-key`.
pub fn data_or_file(data: Option<&str>, path: Option<&str>) -> anyhow::Result<Option<Vec<u8>>> {
    let Some(data) = data else {
        return path.map(|path| std::fs::read(path).with_context(|| format!("cannot read {path:?}"))).transpose();
    };
    // Go's decoder skips line breaks, so the output of `base64` works as it is.
    let bytes = base64::engine::general_purpose::STANDARD.decode(data.replace(['\r', '\n'], ""));
    bytes.map(Some).map_err(|_| anyhow!("the data is not base64"))
}

pub fn certificates(pem: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    let found = Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()));
    ensure!(!found.is_empty(), "no certificate in PEM format");
    Ok(found)
}
