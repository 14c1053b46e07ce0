//! One connection to the API server, in the version of HTTP that TLS agreed on.

use std::{
    future::poll_fn,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, Uri, header::HOST};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::{
    client::legacy::connect::Connection as _,
    rt::{TokioExecutor, TokioTimer},
};

use super::{dial::Socket, lock};

/// Well within the 20 s after which some balancers close a quiet connection.
const PING_AFTER: Duration = Duration::from_secs(5);
/// As in client-go.
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// How far the server may send ahead of a list's reader.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
/// Never reached, so that replies which are read slowly hold up no other.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// With HTTP/1.1 this is also the read buffer, of which a watch would otherwise keep 400 KiB.
const MAX_HEADER_BYTES: u32 = 64 << 10;

type Http2Dispatcher = http2::Connection<Socket, Full<Bytes>, TokioExecutor>;

/// Once this is dropped, the connection closes with its last reply.
pub enum Connection {
    Http1(http1::SendRequest<Full<Bytes>>),
    /// Only the dispatcher knows the server's limit of streams, so the task that polls it shares it.
    Http2(http2::SendRequest<Full<Bytes>>, Arc<Mutex<Http2Dispatcher>>),
}

impl Connection {
    pub async fn handshake(socket: Socket) -> hyper::Result<Self> {
        if !socket.connected().is_negotiated_h2() {
            let (sender, dispatcher) =
                http1::Builder::new().max_buf_size(MAX_HEADER_BYTES as usize).handshake(socket).await?;
            tokio::spawn(dispatcher);
            return Ok(Self::Http1(sender));
        }
        let (sender, dispatcher) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(socket)
            .await?;
        let dispatcher = Arc::new(Mutex::new(dispatcher));
        let polled = dispatcher.clone();
        tokio::spawn(poll_fn(move |context| lock(&polled).poll_unpin(context)));
        Ok(Self::Http2(sender, dispatcher))
    }

    /// How many requests it may carry at once.
    pub fn capacity(&self) -> usize {
        match self {
            Self::Http1(sender) => sender.is_ready().into(),
            Self::Http2(_, dispatcher) => lock(dispatcher).current_max_send_streams(),
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender, _) => sender.is_closed(),
        }
    }

    pub fn send(&mut self, request: Request<Full<Bytes>>) -> BoxFuture<'static, hyper::Result<Response<Incoming>>> {
        match self {
            Self::Http1(sender) => sender.send_request(in_origin_form(request)).boxed(),
            Self::Http2(sender, _) => sender.send_request(request).boxed(),
        }
    }
}

/// HTTP/1.1 has the host in a header, and only the path in the request line.
fn in_origin_form<B>(mut request: Request<B>) -> Request<B> {
    let url = std::mem::take(request.uri_mut());
    let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    if let Some(host) = host.and_then(|host| HeaderValue::from_str(host).ok()) {
        request.headers_mut().insert(HOST, host);
    }
    *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    request
}
