//! The way to the API server: TCP, a proxy if there is one, then TLS.

use std::{env, time::Duration};

use anyhow::{Context, bail};
use base64::Engine;
use futures::FutureExt;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::Config;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::{net::TcpStream, time::timeout};
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::{credentials::Identity, tls};

/// As in client-go. The addresses of a name share it, so that a dead one does not use it all.
const TCP_TIMEOUT: Duration = Duration::from_secs(30);
/// With client-go's 10 s for the proxy's and TLS's handshakes.
const DIAL_TIMEOUT: Duration = Duration::from_secs(30 + 10);
/// A peer that is gone is noticed after this silence and `KEEPALIVE_PROBES` unanswered probes.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 3;

pub type Dialer<T> = BoxCloneSyncService<Uri, T, BoxError>;
/// Encrypted if it leads to an `https://` proxy.
type Route = MaybeHttpsStream<TokioIo<TcpStream>>;
pub type Socket = MaybeHttpsStream<Route>;

/// Over TLS it offers HTTP/2, unless client-go's `DISABLE_HTTP2` is set.
pub fn dialer(config: &Config, identity: Option<&Identity>) -> anyhow::Result<Dialer<Socket>> {
    let tls = tls::client_config(config, identity)?;
    let route = route(config.proxy_url.as_ref(), &tls)?;
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().context("tls-server-name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let https = if env::var_os("DISABLE_HTTP2").is_some_and(|value| !value.is_empty()) {
        https.enable_http1().wrap_connector(route)
    } else {
        https.enable_all_versions().wrap_connector(route)
    };
    Ok(Dialer::new(service_fn(move |server| {
        timeout(DIAL_TIMEOUT, https.clone().oneshot(server))
            .map(|timely| timely.map_err(|_| format!("no connection within {DIAL_TIMEOUT:?}"))?)
    })))
}

fn route(proxy: Option<&Uri>, tls: &ClientConfig) -> anyhow::Result<Dialer<Route>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(TCP_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE_AFTER));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    // Keepalive does not probe while a request is unacknowledged.
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(KEEPALIVE_AFTER + KEEPALIVE_PROBES * KEEPALIVE_INTERVAL));

    let Some(proxy) = proxy else {
        return Ok(Dialer::new(tcp.map_response(Route::Http).map_err(BoxError::from)));
    };
    match proxy.scheme_str() {
        Some("http" | "https") => {
            let mut tunnel = Tunnel::new(proxy.clone(), HttpsConnector::from((tcp, tls.clone())));
            if let Some((user, password)) = login(proxy) {
                let encoded = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
                tunnel = tunnel.with_auth(HeaderValue::try_from(format!("Basic {encoded}"))?);
            }
            Ok(Dialer::new(tunnel.map_err(BoxError::from)))
        }
        Some("socks5" | "socks5h") => {
            let address = format!("socks5://{}:{}", proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(1080));
            let mut socks = SocksV5::new(address.parse()?, tcp);
            if let Some((user, password)) = login(proxy) {
                socks = socks.with_auth(user, password);
            }
            Ok(Dialer::new(socks.map_response(Route::Http).map_err(BoxError::from)))
        }
        _ => bail!("the proxy's URL must begin with http://, https:// or socks5://"),
    }
}

fn login(proxy: &Uri) -> Option<(String, String)> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}
