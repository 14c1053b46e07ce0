//! From a kubeconfig or a service account to a client of the API server.
//!
//! kube supplies the types. The rest follows client-go where kube does not: how proxies are chosen, which servers are
//! trusted, which credential wins, and that each kind of credential is renewed.
//!
//! No credentials go to an `http://` server. The CA file is read again for each new connection; without one, the
//! system's CAs are trusted. A proxy is `socks5://`, or `http://` or `https://` with `CONNECT`. One that is built on
//! OpenSSL needs TLS 1.3 to serve a P-521 key.

mod connection;
mod credentials;
mod dial;
mod exec;
mod fields;
mod file;
mod in_cluster;
mod kubeconfig;
mod pool;
mod proxy;
mod tls;
mod transport;

use std::{
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::Context;
use http::{HeaderValue, header::USER_AGENT};
use kube::{Client, Config, client::ConfigExt, config::KubeConfigOptions};
use tower::ServiceBuilder;

pub use file::read;
pub use kubeconfig::select;
pub use pool::Bulk;
use transport::Transport;

/// Reads the given kubeconfig, or else the pod's service account. `$KUBECONFIG` plays no part.
pub async fn load(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    let Some(path) = kubeconfig else {
        return in_cluster::config().context("no --kubeconfig is given, and this is no pod with a service account");
    };
    read(path)
        .and_then(|file| select(&file, &KubeConfigOptions::default()))
        .with_context(|| format!("kubeconfig {path:?}"))
}

/// A client with a connection pool of its own. It resends only what the server cannot have acted on, and limits
/// only the time to connect.
pub fn client(mut config: Config) -> anyhow::Result<Client> {
    const AGENT: &str = concat!("csi-attacher/", env!("CARGO_PKG_VERSION"));
    config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
    let namespace = config.default_namespace.clone();
    let layers = ServiceBuilder::new().layer(config.base_uri_layer()).layer(config.extra_headers_layer()?);
    let transport = Transport::new(config)?;
    Ok(Client::new(layers.service_fn(move |request| transport.clone().send(request)), namespace))
}

/// Locks state that each holder leaves whole, so that a panic elsewhere is no reason to refuse it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
