//! The channel to one run of a driver, whose end is noticed.
//!
//! tonic's own channel reconnects silently, but a restarted driver may be another version with other capabilities. This
//! one replaces only a connection that the driver retired with GOAWAY, and only while the same socket listens.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::ensure;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header::USER_AGENT, uri::Scheme};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    net::UnixStream,
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tower::{BoxError, service_fn, util::BoxCloneSyncService};
use tracing::debug;

use super::{
    fence::{Fence, Fenced},
    status,
};
use crate::resend::is_unprocessed;

/// As in Go's client. An error's description travels in a header, and some drivers send a stack trace.
const MAX_HEADER_BYTES: u32 = 16 << 20;
/// Keeps a driver that retires each connection at once from making us spin.
const MIN_DIAL_GAP: Duration = Duration::from_millis(50);
const MAX_RESENDS: u32 = 5;

pub type Channel = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;
type Sender = http2::SendRequest<Full<Bytes>>;
/// Ends well once a connection takes no more calls after a GOAWAY. Those that are running go on without it.
type Dispatcher = http2::Connection<TokioIo<Fenced>, Full<Bytes>, TokioExecutor>;

/// The token is cancelled when the driver is lost.
pub async fn connect(path: &Path, fence: Fence) -> anyhow::Result<(Channel, CancellationToken)> {
    let socket = Socket { path: path.into(), file: FileId::of(path)?, fence };
    let (sender, dispatcher) = socket.dial().await?;
    let (publisher, current) = watch::channel(sender);
    let lost = CancellationToken::new();
    let on_end = lost.clone().drop_guard();
    tokio::spawn(async move {
        let _on_end = on_end;
        tokio::select! {
            () = publisher.closed() => {}
            Err(error) = socket.stay_connected(dispatcher, &publisher) => {
                debug!(error = format!("{error:#}"), "The connection to the CSI driver has ended");
            }
        }
    });
    Ok((Channel::new(service_fn(move |request| send(current.clone(), request))), lost))
}

struct Socket {
    path: PathBuf,
    file: FileId,
    fence: Fence,
}

impl Socket {
    async fn dial(&self) -> anyhow::Result<(Sender, Dispatcher)> {
        let stream = Fenced { stream: UnixStream::connect(&self.path).await?, fence: self.fence.clone() };
        ensure!(FileId::of(&self.path)? == self.file, "the driver has restarted");
        let mut builder = http2::Builder::new(TokioExecutor::new());
        Ok(builder.max_header_list_size(MAX_HEADER_BYTES).handshake(TokioIo::new(stream)).await?)
    }

    /// A driver that stops sends GOAWAY too, which only the next dial tells apart. So that follows at once.
    async fn stay_connected(&self, mut dispatcher: Dispatcher, current: &watch::Sender<Sender>) -> anyhow::Result<()> {
        loop {
            let dialled = Instant::now();
            dispatcher.await?;
            sleep_until(dialled + MIN_DIAL_GAP).await;
            let (sender, next) = self.dial().await?;
            current.send_replace(sender);
            dispatcher = next;
        }
    }
}

/// Each listener makes a new file. An inode's number alone may be used again.
#[derive(PartialEq)]
struct FileId {
    inode: u64,
    made: (i64, i64),
}

impl FileId {
    fn of(path: &Path) -> io::Result<Self> {
        let file = fs::metadata(path)?;
        Ok(Self { inode: file.ino(), made: (file.mtime(), file.mtime_nsec()) })
    }
}

async fn send(mut current: watch::Receiver<Sender>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let request = prepare(request).await?;
    let mut resends = 0;
    loop {
        let mut sender = current.borrow_and_update().clone();
        if sender.is_closed() {
            current.changed().await.map_err(|_| "the connection to the driver was lost")?;
            continue;
        }
        match sender.send_request(request.clone()).await {
            Err(error) if is_unprocessed(&error) && resends < MAX_RESENDS => resends += 1,
            reply => return Ok(status::repair(reply?.map(Body::new))),
        }
    }
}

/// Gives a request its address, and a body that can be sent twice.
async fn prepare(request: Request<Body>) -> Result<Request<Full<Bytes>>, BoxError> {
    let (mut head, body) = request.into_parts();
    // Some servers reject any other authority.
    head.uri = Uri::builder().scheme(Scheme::HTTP).authority("localhost").path_and_query(head.uri.path()).build()?;
    head.headers.insert(USER_AGENT, HeaderValue::from_static(concat!("csi-attacher/", env!("CARGO_PKG_VERSION"))));
    Ok(Request::from_parts(head, Full::new(body.collect().await?.to_bytes())))
}
