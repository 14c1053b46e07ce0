//! A scripted peer, for the tests of time limits and of replies that no API server gives on demand.

use std::{
    io,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{Response, request::Parts};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use kube::client::Body;
use serde_json::Value;

use super::request::Sender;

pub type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;
/// The method, URL and body of each request so far.
pub type Requests = Arc<Mutex<Vec<(String, Value)>>>;

/// Answers each request, given as its method and URL, with `answer`.
pub fn peer<F>(answer: impl Fn(&str) -> F + Send + Sync + 'static) -> (Sender, Requests)
where
    F: Future<Output = Reply> + Send,
{
    let requests = Requests::default();
    let shared = Arc::new((answer, requests.clone()));
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let (shared, (Parts { method, uri, .. }, body)) = (shared.clone(), request.into_parts());
        async move {
            let (line, body) = (format!("{method} {uri}"), body.collect_bytes().await?);
            shared.1.lock().unwrap().push((line.clone(), serde_json::from_slice(&body).unwrap_or_default()));
            Ok::<_, kube::Error>(shared.0(&line).await)
        }
    });
    (Sender::new(kube::Client::new(service, ""), None), requests)
}

pub fn reply(code: u16, body: impl ToString) -> Reply {
    streamed(code, stream::iter([body.to_string().into()]))
}

pub fn streamed(code: u16, chunks: impl Stream<Item = Bytes> + Send + 'static) -> Reply {
    let body = StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))));
    Response::builder().status(code).body(body.boxed_unsync()).unwrap()
}
