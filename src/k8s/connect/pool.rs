//! Pooled HTTP/1.1 connections to the API server: TCP, a proxy if there is one, then TLS.

use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine;
use futures::FutureExt;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{Config, client::Body};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::{credentials::Identity, tls};

/// Covers the proxy's and TLS's handshakes too.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An idle connection may have gone silent, which only its next request shows. This also frees the buffers of a burst.
const IDLE_TIMEOUT: Duration = Duration::from_secs(8);
/// A peer that is gone is noticed after this silence and `KEEPALIVE_PROBES` unanswered probes.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 3;
/// A watch would keep the 400 KiB that hyper's buffer grows to otherwise. This also bounds the headers of a reply.
const BUFFER_BYTES: usize = 64 << 10;

type Dialer<Stream> = BoxCloneSyncService<Uri, Stream, BoxError>;
/// Encrypted if it leads to an `https://` proxy.
type Route = MaybeHttpsStream<TokioIo<TcpStream>>;
pub type Pool = Client<Dialer<MaybeHttpsStream<Route>>, Body>;

pub fn open(config: &Config, identity: Option<&Identity>) -> anyhow::Result<Pool> {
    let tls = tls::client_config(config, identity)?;
    let route = route(config.proxy_url.as_ref(), &tls)?;
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().context("tls-server-name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let https = https.enable_http1().wrap_connector(route);
    let dialer = service_fn(move |server| {
        tokio::time::timeout(CONNECT_TIMEOUT, https.clone().oneshot(server))
            .map(|timely| timely.map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))?)
    });
    Ok(Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(BUFFER_BYTES)
        .build(Dialer::new(dialer)))
}

fn route(proxy: Option<&Uri>, tls: &ClientConfig) -> anyhow::Result<Dialer<Route>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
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
