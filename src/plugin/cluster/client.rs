//! What every request shares: a time limit, retries, and errors in the words of RBAC.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::{
    Api, Client, Config, Resource,
    client::{Body, retry::RetryPolicy},
};
use tokio::time::timeout;
use tower::{BoxError, ServiceExt, retry::Retry, service_fn};

use crate::k8s::connect;

/// The API server gives up after 60 s, and only then says why.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
/// Shorter than the watcher's own limit, which it does not report.
const WATCH_START_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RETRIES: u32 = 4;

/// A client that waits out a busy API server as `Retry-After` says, within one time limit.
pub fn new(config: Config, request_timeout: Option<Duration>) -> Result<Client> {
    let limit = request_timeout.filter(|limit| !limit.is_zero()).unwrap_or(REQUEST_TIMEOUT);
    let namespace = config.default_namespace.clone();
    let plain = connect::client(config)?;
    let send = service_fn(move |request| {
        let plain = plain.clone();
        async move { plain.send(request).await.map_err(BoxError::from) }
    });
    let policy = RetryPolicy::new(Duration::from_millis(100), Duration::from_secs(2), MAX_RETRIES, true)?;
    let retrying = Retry::new(policy, send);
    let limited = service_fn(move |request: Request<Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|it| it == "watch=true"));
        let reply = retrying.clone().oneshot(request).boxed();
        async move {
            if is_watch {
                return within(WATCH_START_TIMEOUT.min(limit), reply).await;
            }
            within(limit, async { buffered(reply.await?).await }).await
        }
    });
    Ok(Client::new(limited, namespace))
}

async fn buffered(response: Response<Body>) -> Result<Response<Body>, BoxError> {
    let (head, body) = response.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes().into()))
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    let silence = |_| format!("no answer from the API server within {} s", limit.as_secs_f64());
    timeout(limit, work).await.map_err(silence)?
}

/// Lets one function serve kinds with and without namespaces.
pub trait ResourceScope {
    fn api<K: Resource<Scope = Self, DynamicType = ()>>(client: Client, namespace: Option<&str>) -> Api<K>;
}

impl ResourceScope for ClusterResourceScope {
    fn api<K: Resource<Scope = Self, DynamicType = ()>>(client: Client, _: Option<&str>) -> Api<K> {
        Api::all(client)
    }
}

impl ResourceScope for NamespaceResourceScope {
    fn api<K: Resource<Scope = Self, DynamicType = ()>>(client: Client, namespace: Option<&str>) -> Api<K> {
        match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        }
    }
}

/// Whether an object or a namespace can have this name. Escaping alone would not keep `..` from changing a URL.
pub fn is_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%'])
}

/// A failed request, under the verb and resource that an RBAC rule for it would name.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    action: String,
    cause: String,
    code: Option<StatusCode>,
    reason: String,
}

impl ApiError {
    pub fn new(action: impl ToString, error: kube::Error) -> Self {
        let action = action.to_string();
        let kube::Error::Api(status) = error else {
            // The outer errors only say which layer failed; the innermost says why.
            let cause = anyhow::Error::new(error).root_cause().to_string();
            return Self { action, cause, code: None, reason: String::new() };
        };
        let code = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        // A proxy may answer with a whole page.
        let cause = format!("{code}: {:.1000}", status.message);
        Self { action, cause, code: Some(code), reason: status.reason }
    }

    pub fn is(&self, code: StatusCode) -> bool {
        self.code == Some(code)
    }

    /// A bare 404 could come from anything on the way, so only the API server's own word counts.
    pub fn is_not_found(&self) -> bool {
        self.reason == "NotFound"
    }
}
