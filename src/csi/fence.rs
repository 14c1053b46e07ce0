//! Keeps a replica that no longer leads from writing to the driver's socket.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::UnixStream,
};

use super::port::Condition;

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

pub struct Fenced {
    pub stream: UnixStream,
    pub fence: Fence,
}

impl AsyncRead for Fenced {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Fenced {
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
        let mut ours = Fenced { stream, fence: fence.clone() };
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
