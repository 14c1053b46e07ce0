//! One connection to the driver's socket, whose end is noticed.
//!
//! A tonic channel reconnects silently, but a restarted driver may be another version with other capabilities. So the
//! channel is given a single stream, and the stream tells when it is dropped.

use std::{
    io,
    path::Path,
    pin::Pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
};

use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::UnixStream,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{body::Body, transport::Endpoint};
use tower::util::MapResponse;

use super::{details, port::Condition};

/// As in Go's client. An error's description travels in a header, and some drivers send a stack trace.
const MAX_HEADER_BYTES: u32 = 16 << 20;

pub type Channel = MapResponse<tonic::transport::Channel, fn(http::Response<Body>) -> http::Response<Body>>;

/// A condition that is checked before each write. A write that fails it ends the connection.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Condition>>>);

impl Fence {
    pub fn set(&self, condition: Option<Condition>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = condition;
    }

    fn permits(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).as_ref().is_none_or(|holds| holds())
    }
}

/// The token is cancelled when the connection is lost.
pub async fn connect(path: &Path, fence: Fence) -> anyhow::Result<(Channel, CancellationToken)> {
    let lost = CancellationToken::new();
    let mut stream =
        Some(Watched { stream: UnixStream::connect(path).await?, fence, _lost: lost.clone().drop_guard() });
    let reconnecting = lost.clone();
    let connector = tower::service_fn(move |_| {
        std::future::ready(stream.take().map(TokioIo::new).ok_or_else(|| {
            reconnecting.cancel();
            io::Error::new(io::ErrorKind::NotConnected, "the connection to the driver was lost")
        }))
    });
    // Some servers reject any other authority.
    let endpoint = Endpoint::from_static("http://localhost").http2_max_header_list_size(MAX_HEADER_BYTES);
    Ok((MapResponse::new(endpoint.connect_with_connector(connector).await?, details::strip), lost))
}

struct Watched {
    stream: UnixStream,
    fence: Fence,
    _lost: DropGuard,
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !self.fence.permits() {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionAborted, "this replica no longer leads")));
        }
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn no_byte_passes_a_closed_fence() {
        let ((stream, mut driver), fence) = (UnixStream::pair().unwrap(), Fence::default());
        let mut ours = Watched { stream, fence: fence.clone(), _lost: CancellationToken::new().drop_guard() };
        for (holds, text) in [(true, "in time"), (false, "late")] {
            fence.set(Some(Box::new(move || holds)));
            assert_eq!(ours.write_all(text.as_bytes()).await.is_ok(), holds);
        }
        drop(ours);
        let mut received = String::new();
        driver.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "in time");
    }
}
