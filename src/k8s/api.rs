//! Single requests: their URLs, deadlines and pace.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{
    Method, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::BodyExt;
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::{sleep, timeout};
use tracing::trace;

use super::{
    ApiError, InFlight, Rate,
    error::{Action, Cause},
    patch::Patch,
    wire::{self, Resource},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How often a request is sent while the answer is 429. The caller's backoff takes over from there.
const MAX_SENDS: u32 = 5;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// The API server. Clones share connections and limits.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    client: kube::Client,
    rate: Option<Mutex<Rate>>,
    in_flight: InFlight,
}

/// Which objects of a kind a list or watch is about: by default, all.
#[derive(Clone, Default)]
pub struct Selection {
    path: String,
    filter: String,
}

pub(super) struct Request {
    pub action: Action,
    method: Method,
    url: String,
    body: Option<(&'static str, Bytes)>,
}

impl Request {
    /// About the selected objects of a kind. `query` is encoded already.
    pub fn collection<R: Resource>(verb: &'static str, selection: &Selection, query: &str) -> Self {
        let Selection { path, filter } = selection;
        let action = Action { verb, resource: R::PLURAL, subresource: "", name: None };
        Self {
            action,
            method: Method::GET,
            url: format!("{}{path}/{}?{query}{filter}", R::GROUP, R::PLURAL),
            body: None,
        }
    }

    /// Reads one object. `None` if nothing can have that name: escaping alone would not keep `a/status` from `a`.
    pub fn get<R: Resource>(namespace: Option<&str>, name: &str) -> Option<Self> {
        let segment = |text: &str| (!matches!(text, "" | "." | "..") && !text.contains('/')).then(|| escape(text));
        let (scope, shown) = match namespace {
            Some(namespace) => (format!("/namespaces/{}", segment(namespace)?), format!("{namespace}/{name}")),
            None => (String::new(), name.to_owned()),
        };
        let action = Action { verb: "get", resource: R::PLURAL, subresource: "", name: Some(shown) };
        let url = format!("{}{scope}/{}/{}", R::GROUP, R::PLURAL, segment(name)?);
        Some(Self { action, method: Method::GET, url, body: None })
    }

    pub fn create(resource: &'static str, url: String, object: &serde_json::Value) -> Self {
        let action = Action { verb: "create", resource, subresource: "", name: None };
        Self { action, method: Method::POST, url, body: Some(("application/json", object.to_string().into())) }
    }

    /// Patches the object that this request would read.
    pub fn into_patch(self, patch: Patch) -> Self {
        Self {
            action: Action { verb: "patch", subresource: patch.subresource, ..self.action },
            method: Method::PATCH,
            url: self.url + patch.subresource,
            body: Some((patch.media_type, patch.body.to_string().into())),
        }
    }
}

/// `text` as one segment of a path, or one value in a query.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, URL_RESERVED).to_string()
}

impl Api {
    pub fn new(client: kube::Client, rate: Option<Rate>, in_flight: InFlight) -> Self {
        Self(Arc::new(Shared { client, rate: rate.map(Mutex::new), in_flight }))
    }

    pub async fn get<R: Resource>(&self, namespace: Option<&str>, name: &str) -> Result<Option<R>, ApiError> {
        let Some(request) = Request::get::<R>(namespace, name) else { return Ok(None) };
        match self.fetch(&request).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Sends `request` and decodes the whole reply.
    pub(super) async fn fetch<M: prost::Message + Default>(&self, request: &Request) -> Result<M, ApiError> {
        // Held while a 429 is waited out, so that an overloaded API server slows all our requests.
        let _in_flight = self.0.in_flight.enter().await;
        let body = self.open(request, REQUEST_TIMEOUT).await?;
        read(body).await.and_then(wire::decode).map_err(|cause| request.action.failed(cause))
    }

    /// Sends `request` and returns the body of a successful reply, unread.
    pub(super) async fn open(&self, request: &Request, patience: Duration) -> Result<Body, ApiError> {
        let failed = |cause| request.action.failed(cause);
        let mut sends = 0;
        loop {
            // As in client-go, a watch does not count against the rate.
            if request.action.verb != "watch" {
                self.keep_pace().await;
            }
            let (head, body) = within(patience, self.send(request)).await.map_err(failed)?.into_parts();
            trace!(request = %request.action, status = head.status.as_u16(), "The API server answered");
            if head.status.is_success() {
                return Ok(body);
            }
            let cause = Cause::refusal(head.status, read(body).await.unwrap_or_default());
            let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let Some(seconds) = seconds.filter(|_| head.status == StatusCode::TOO_MANY_REQUESTS) else {
                return Err(failed(cause));
            };
            sleep(Duration::from_secs(seconds).min(MAX_RETRY_AFTER)).await;
            sends += 1;
            if sends == MAX_SENDS {
                return Err(failed(cause));
            }
        }
    }

    async fn keep_pace(&self) {
        let Some(rate) = &self.0.rate else { return };
        let wait = rate.lock().unwrap_or_else(PoisonError::into_inner).take(Instant::now());
        if !wait.is_zero() {
            sleep(wait).await;
        }
    }

    async fn send(&self, request: &Request) -> Result<Response<Body>, Cause> {
        let head = http::Request::builder().method(&request.method).uri(&request.url).header(ACCEPT, wire::MEDIA_TYPE);
        let request = match &request.body {
            Some((media_type, body)) => head.header(CONTENT_TYPE, *media_type).body(body.clone().into()),
            None => head.body(Body::empty()),
        };
        self.0.client.send(request.map_err(Cause::connection)?).await.map_err(Cause::connection)
    }
}

async fn read(body: Body) -> Result<Bytes, Cause> {
    within(REQUEST_TIMEOUT, async { Ok(body.collect().await.map_err(Cause::connection)?.to_bytes()) }).await
}

/// A connection can go silent without closing, so nothing is awaited without a limit.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Cause>>) -> Result<T, Cause> {
    timeout(limit, work).await.unwrap_or(Err(Cause::Silence(limit)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_never_changes_the_shape_of_the_url() {
        let url = |namespace, name| Request::get::<wire::Secret>(Some(namespace), name).map(|request| request.url);
        assert_eq!(url("ns", "a.b?c#d %").unwrap(), "/api/v1/namespaces/ns/secrets/a.b%3Fc%23d%20%25");
        for (namespace, name) in [("ns", ""), ("ns", ".."), ("ns", "a/status"), ("", "a"), ("..", "a")] {
            assert_eq!(url(namespace, name), None);
        }
    }
}
