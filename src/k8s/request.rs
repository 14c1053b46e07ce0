//! Single requests: their URLs, time limits and pace.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::{
    Method, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER},
};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::{Resource, api::GetParams, client::Body, core::Status};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tracing::trace;

use super::{connect::Bulk, error::ApiError, patch::Patch, protobuf, rate::Rate};

pub const JSON: &str = "application/json";
/// The API server gives up after 60 s. Only its reply says why, so we outwait it.
const REQUEST_LIMIT: Duration = Duration::from_secs(60 + 5);
/// How often a request is sent again on a `Retry-After`, as in client-go. The caller's backoff takes over from there.
const MAX_RETRIES: u32 = 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Request {
    /// For errors and the log.
    action: String,
    method: Method,
    url: String,
    accept: &'static str,
    body: Option<(&'static str, Bytes)>,
    /// For the reply to begin, and again for it to end.
    limit: Duration,
    is_bulk: bool,
}

impl Request {
    /// A list or a watch.
    pub fn collection(action: String, url: String, accept: &'static str, limit: Duration) -> Self {
        Self { action, method: Method::GET, url, accept, body: None, limit, is_bulk: false }
    }

    fn object(action: String, url: String) -> Self {
        Self { is_bulk: true, ..Self::collection(action, url, JSON, REQUEST_LIMIT) }
    }

    /// `None` if nothing can have that name.
    pub fn get<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> Option<Self> {
        Self::about::<K>("get", namespace, name, "")
    }

    /// A consistent list that stops at its first object.
    pub fn list_one<K: Resource<DynamicType = ()>>() -> Option<Self> {
        let url = format!("{}?limit=1", collection::<K>(None)?);
        Some(Self::collection(format!("list {}", K::plural(&())), url, JSON, REQUEST_LIMIT))
    }

    pub fn patch<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str, patch: Patch) -> Option<Self> {
        let body = Some((patch.media_type, patch.body.to_string().into()));
        Some(Self { method: Method::PATCH, body, ..Self::about::<K>("patch", namespace, name, patch.subresource)? })
    }

    pub fn create<K: Resource<DynamicType = ()>>(namespace: &str, object: &Value) -> Option<Self> {
        let action = format!("create {} in {namespace:?}", K::plural(&()));
        let body = Some((JSON, object.to_string().into()));
        Some(Self { method: Method::POST, body, ..Self::object(action, collection::<K>(Some(namespace))?) })
    }

    /// Asks what our own account may do.
    pub fn review(review: &Value) -> Self {
        let url = SelfSubjectAccessReview::url_path(&(), None);
        let body = Some((JSON, review.to_string().into()));
        Self { method: Method::POST, body, ..Self::object("create selfsubjectaccessreviews".into(), url) }
    }

    fn about<K: Resource<DynamicType = ()>>(
        verb: &str,
        namespace: Option<&str>,
        name: &str,
        subresource: &str,
    ) -> Option<Self> {
        let get = kube::core::Request::new(collection::<K>(namespace)?).get(name, &GetParams::default()).ok()?;
        let name = namespace.map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"));
        let action = format!("{verb} {}{subresource} {name:?}", K::plural(&()));
        Some(Self::object(action, format!("{}{subresource}", get.uri().path())))
    }
}

/// kube checks names, but only escapes a namespace.
pub fn collection<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Option<String> {
    let invalid = namespace.is_some_and(|namespace| matches!(namespace, "" | "." | "..") || namespace.contains('/'));
    (!invalid).then(|| K::url_path(&(), namespace))
}

/// Sends requests. Clones share the limits.
#[derive(Clone)]
pub struct Sender {
    client: kube::Client,
    rate: Option<Arc<Mutex<Rate>>>,
    is_dry_run: bool,
}

impl Sender {
    pub fn new(client: kube::Client, rate: Option<Rate>) -> Self {
        let rate = rate.map(|rate| Arc::new(Mutex::new(rate)));
        Self { client, rate, is_dry_run: false }
    }

    /// The API server judges each of its writes, and stores none.
    pub fn dry_run(client: kube::Client) -> Self {
        Self { client, rate: None, is_dry_run: true }
    }

    /// The same connections under other limits.
    pub fn with_rate(&self, rate: Option<Rate>) -> Self {
        Self { is_dry_run: self.is_dry_run, ..Self::new(self.client.clone(), rate) }
    }

    /// The object in the reply, or `None` if there is no such object.
    pub async fn fetch<T: DeserializeOwned>(&self, request: Option<Request>) -> Result<Option<T>, ApiError> {
        let Some(request) = request else { return Ok(None) };
        let object = async {
            let body = read(self.open(&request).await?, request.limit).await?;
            // serde's own text may quote the body, which may be a Secret.
            serde_json::from_slice(&body).map_err(|_| ApiError::unreadable("it is not the object in JSON"))
        };
        match object.await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some).map_err(|error| error.during(&request.action)),
        }
    }

    /// A successful reply, with its body unread.
    pub async fn open(&self, request: &Request) -> Result<Response<Body>, ApiError> {
        let mut retries = 0;
        loop {
            self.keep_pace().await;
            let reply = within(request.limit, self.send(request)).await?;
            let code = reply.status();
            trace!(request = request.action, status = code.as_u16(), "The API server answered");
            if code.is_success() {
                return Ok(reply);
            }
            let wait = retry_after(&reply).filter(|_| retries < MAX_RETRIES);
            let error = refusal(code, &read(reply, REQUEST_LIMIT).await.unwrap_or_default());
            sleep(wait.ok_or(error)?).await;
            retries += 1;
        }
    }

    async fn keep_pace(&self) {
        let Some(rate) = &self.rate else { return };
        let wait = rate.lock().unwrap_or_else(PoisonError::into_inner).take(Instant::now().into_std());
        if !wait.is_zero() {
            sleep(wait).await;
        }
    }

    async fn send(&self, request: &Request) -> Result<Response<Body>, ApiError> {
        let mut url = request.url.clone();
        if self.is_dry_run && request.method != Method::GET {
            url += if url.contains('?') { "&dryRun=All" } else { "?dryRun=All" };
        }
        let mut head = http::Request::builder().method(&request.method).uri(url).header(ACCEPT, request.accept);
        if request.is_bulk {
            head = head.extension(Bulk);
        }
        let request = match &request.body {
            Some((media_type, body)) => head.header(CONTENT_TYPE, *media_type).body(body.clone().into()),
            None => head.body(Body::empty()),
        };
        self.client.send(request.map_err(ApiError::connection)?).await.map_err(ApiError::connection)
    }
}

pub async fn read(reply: Response<Body>, limit: Duration) -> Result<Bytes, ApiError> {
    within(limit, async { reply.into_body().collect_bytes().await.map_err(ApiError::connection) }).await
}

/// A connection can go silent without closing, so nothing is awaited without a limit.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(ApiError::no_answer(limit)))
}

/// The wait that an overloaded or starting server asks for.
fn retry_after(reply: &Response<Body>) -> Option<Duration> {
    let is_passing = reply.status() == StatusCode::TOO_MANY_REQUESTS || reply.status().is_server_error();
    let seconds = reply.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    is_passing.then(|| Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

/// The API server refuses in the format that was asked for, but its filters and proxies may use plain text.
fn refusal(code: StatusCode, body: &[u8]) -> ApiError {
    match serde_json::from_slice::<Status>(protobuf::status(body).as_deref().unwrap_or(body)) {
        Ok(status) if !status.message.is_empty() => ApiError::status(code, &status.reason, &status.message),
        _ => ApiError::status(code, "", &String::from_utf8_lossy(body).trim().chars().take(200).collect::<String>()),
    }
}

#[cfg(test)]
mod tests;
