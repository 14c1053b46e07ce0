//! What all calls share: the deadline, Go's error codes, and being observed.

use std::{error::Error, path::Path, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, codec::CompressionEncoding::Gzip};

use super::{
    channel::{self, Channel},
    fence::Fence,
    proto::{controller_client::ControllerClient, identity_client::IdentityClient, node_client::NodeClient},
};
use crate::model::{CallError, Code, Origin};

/// The longest deadline that tonic can put in a header.
const MAX_TIMEOUT: Duration = Duration::from_secs(99_999_999);

/// Is told of each finished call: the method's path, Go's name of its code, whether it was for an in-tree volume, and
/// how long it took.
pub type Observer = Arc<dyn Fn(&'static str, &'static str, Origin, Duration) + Send + Sync>;

/// One connection to a driver. Clones share it. Once it is lost, every call fails.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    pub(super) lost: CancellationToken,
    pub(super) fence: Fence,
    timeout: Duration,
    observer: Option<Observer>,
}

impl Client {
    /// `timeout` applies to each call.
    pub async fn connect(socket: &Path, timeout: Duration) -> anyhow::Result<Self> {
        let fence = Fence::default();
        let (channel, lost) = channel::connect(socket, fence.clone()).await?;
        Ok(Self { channel, lost, fence, timeout: timeout.min(MAX_TIMEOUT), observer: None })
    }

    pub fn observed_by(self, observer: Observer) -> Self {
        Self { observer: Some(observer), ..self }
    }

    pub(super) fn identity(&self) -> IdentityClient<Channel> {
        IdentityClient::new(self.channel.clone()).accept_compressed(Gzip)
    }

    pub(super) fn controller(&self) -> ControllerClient<Channel> {
        ControllerClient::new(self.channel.clone()).accept_compressed(Gzip)
    }

    pub(super) fn node(&self) -> NodeClient<Channel> {
        NodeClient::new(self.channel.clone()).accept_compressed(Gzip)
    }

    pub(super) async fn call<In, Out, Sending: Future<Output = Result<Response<Out>, Status>>>(
        &self,
        method: &'static str,
        origin: Origin,
        message: In,
        send: impl FnOnce(Request<In>) -> Sending,
    ) -> Result<Out, CallError> {
        let mut request = Request::new(message);
        request.set_timeout(self.timeout);
        let start = Instant::now();
        let result = match timeout(self.timeout, send(request)).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            // The driver cancels the call at the deadline too, and may be ahead of our timer.
            Ok(Err(status)) if status.code() != Code::Cancelled || start.elapsed() < self.timeout => {
                Err(as_in_go(&status))
            }
            _ => Err(local(Code::DeadlineExceeded, "context deadline exceeded".into())),
        };
        if let Some(observer) = &self.observer {
            observer(method, result.as_ref().map_or_else(CallError::code_name, |_| "OK"), origin, start.elapsed());
        }
        result
    }
}

fn as_in_go(status: &Status) -> CallError {
    match (status.source(), status.code()) {
        (Some(source), Code::Unknown | Code::Cancelled | Code::Unavailable) => {
            let cause = std::iter::successors(Some(source), |error| (*error).source()).last().unwrap_or(source);
            local(Code::Unavailable, format!("connection error: {cause}"))
        }
        (Some(_), code) => local(code, status.message().into()),
        (None, Code::OutOfRange) if status.message().contains("decoded message length too large") => {
            local(Code::ResourceExhausted, status.message().into())
        }
        (None, code) => CallError { code, description: status.message().into(), from_driver: true },
    }
}

fn local(code: Code, description: String) -> CallError {
    CallError { code, description, from_driver: false }
}
