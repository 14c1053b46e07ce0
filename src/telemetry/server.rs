//! The HTTP server for metrics and health checks.

mod exposition;

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::ready,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

use super::{Health, Metrics};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_HEAD: usize = 16 * 1024;
/// A connection carries one request, so this bounds slow writers and slow readers alike.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSettings {
    /// A name or an IP address. `None` means every address.
    pub host: Option<String>,
    pub port: u16,
    pub metrics_path: String,
}

pub struct Server {
    listener: TcpListener,
    metrics_path: String,
}

impl Server {
    /// Takes the port. A failure is bad configuration.
    pub async fn bind(settings: &HttpSettings) -> anyhow::Result<Self> {
        let HttpSettings { host, port, metrics_path } = settings;
        let listener = listen(host.as_deref(), *port)
            .await
            .with_context(|| format!("--http-endpoint: cannot listen on {}:{port}", host.as_deref().unwrap_or("")))?;
        tracing::info!(address = %listener.local_addr()?, metrics_path, "Serving metrics and health checks");
        Ok(Self { listener, metrics_path: metrics_path.clone() })
    }

    /// Answers requests until it is dropped.
    pub async fn serve(self, metrics: Metrics, health: Health) {
        let routes = Arc::new(Routes { metrics_path: self.metrics_path, metrics, health });
        let mut connections = VecDeque::<JoinHandle<()>>::new();
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                // Most likely out of file descriptors, which an immediate retry would not cure.
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            // The oldest gives way: were the newest refused, idle connections could lock the kubelet's probes out.
            connections.retain(|connection| !connection.is_finished());
            if connections.len() >= MAX_CONNECTIONS
                && let Some(oldest) = connections.pop_front()
            {
                oldest.abort();
            }
            connections.push_back(tokio::spawn(converse(stream, routes.clone())));
            // Lets a connection be answered before a burst of later ones can push it out.
            tokio::task::yield_now().await;
        }
    }
}

/// Listens where Go would: on both IP versions for any wildcard, and on a name's IPv4 address if it has one.
async fn listen(host: Option<&str>, port: u16) -> io::Result<TcpListener> {
    match host.filter(|host| !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())) {
        Some(host) => {
            let address = tokio::net::lookup_host((host, port)).await?.min_by_key(|address| address.is_ipv6());
            TcpListener::bind(address.as_slice()).await
        }
        None => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await
            }
            bound => bound,
        },
    }
}

async fn converse(stream: TcpStream, routes: Arc<Routes>) {
    let service =
        service_fn(|request| ready(Ok::<_, Infallible>(routes.answer(request.uri().path(), request.headers()))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_HEAD)
        .serve_connection(TokioIo::new(stream), service);
    // What a client does wrong is its own affair; logging it would let anyone fill the log.
    tokio::time::timeout(CONNECTION_LIFETIME, connection).await.ok();
}

struct Routes {
    metrics_path: String,
    metrics: Metrics,
    health: Health,
}

impl Routes {
    fn answer(&self, path: &str, headers: &HeaderMap) -> Response<Full<Bytes>> {
        let verdict = |check: Result<(), String>, failure| match check {
            Ok(()) => reply(StatusCode::OK, "ok"),
            Err(reason) => reply(failure, reason),
        };
        let scrape =
            || self.scrape(headers).unwrap_or_else(|error| reply(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        match path {
            _ if path == self.metrics_path => scrape(),
            "/healthz" => reply(StatusCode::OK, "ok"),
            "/readyz" => verdict(self.health.readiness(), StatusCode::SERVICE_UNAVAILABLE),
            "/healthz/leader-election" => verdict(self.health.election(), StatusCode::INTERNAL_SERVER_ERROR),
            _ if self.is_below_metrics_path(path) => scrape(),
            _ => reply(StatusCode::NOT_FOUND, "not found"),
        }
    }

    /// To Go's router, a path that ends in a slash stands for itself without the slash and for all below it.
    fn is_below_metrics_path(&self, path: &str) -> bool {
        self.metrics_path.strip_suffix('/').is_some_and(|bare| path == bare || path.starts_with(&self.metrics_path))
    }

    fn scrape(&self, headers: &HeaderMap) -> anyhow::Result<Response<Full<Bytes>>> {
        let text = exposition::with_go_bounds(&self.metrics.render()?);
        let response = Response::builder().header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
        Ok(if exposition::accepts_gzip(headers) {
            response.header(CONTENT_ENCODING, "gzip").body(exposition::gzip(&text)?.into())?
        } else {
            response.body(text.into())?
        })
    }
}

fn reply(status: StatusCode, body: impl Into<Full<Bytes>>) -> Response<Full<Bytes>> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

#[cfg(test)]
mod tests;
