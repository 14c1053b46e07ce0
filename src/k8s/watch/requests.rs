//! The requests of one watcher: a tower service that pages its lists, and reports how each of its watches fares.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    channel::mpsc::UnboundedSender,
    stream::{self, BoxStream},
};
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::client::Body;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{Report, action};
use crate::k8s::{
    error::ApiError,
    kinds::Kind,
    list::Pager,
    request::{JSON, Request, Sender, within},
};

/// The API server is asked to end each watch after this time, so a longer silence means that it cannot be heard. No ping
/// would tell that where a proxy answers for the other end.
pub const WATCH_SECONDS: u32 = 25;
/// Also for the headers, which some proxies hold back until a watch's first event or its end. It runs out before the
/// watcher's own 30 s, after which that would try again without a word.
const SILENCE_LIMIT: Duration = Duration::from_secs(29);
/// A watch that ends sooner has failed, as in client-go.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

pub enum End {
    OnTime,
    /// A balancer or a server that stops has cut it short, which client-go takes for a normal end too.
    Early,
    Failed(ApiError),
}

pub fn client<K: Kind>(sender: &Sender, report: UnboundedSender<Report<K>>) -> kube::Client {
    let pager = Arc::new(Mutex::new(Pager::new(sender.clone(), action::<K>("list"), K::SCHEMA)));
    // As in client-go, a watch does not count against the rate.
    let sender = sender.with_rate(None);
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let (pager, sender, report) = (pager.clone(), sender.clone(), report.clone());
        let (url, is_list) = (request.uri().to_string(), request.extensions().get() == Some(&"list"));
        async move {
            if is_list {
                return Ok(Response::new(Body::from(pager.lock().await.page(url).await?).boxed_unsync()));
            }
            let frames = watch(&sender, url, report).await?.map(|chunk| Ok(Frame::data(chunk)));
            Ok::<_, ApiError>(Response::new(StreamBody::new(frames).boxed_unsync()))
        }
    });
    kube::Client::new(service, "")
}

/// The body of a watch. However that ends, the watcher sees a plain end and resumes.
async fn watch<K: Kind>(
    sender: &Sender,
    url: String,
    report: UnboundedSender<Report<K>>,
) -> Result<BoxStream<'static, Bytes>, ApiError> {
    let version = url.split(['?', '&']).find_map(|pair| pair.strip_prefix("resourceVersion=")?.parse().ok());
    _ = report.unbounded_send(Report::Asked { version: version.unwrap_or(0) });

    let asked = Instant::now();
    let request = Request::collection(action::<K>("watch"), url, JSON, SILENCE_LIMIT);
    let reply = within(SILENCE_LIMIT, sender.open(&request)).await?;
    _ = report.unbounded_send(Report::Accepted);

    let chunks =
        stream::unfold((reply.into_body().into_data_stream(), report), move |(mut chunks, report)| async move {
            let end = match timeout(SILENCE_LIMIT, chunks.try_next()).await {
                Ok(Ok(Some(chunk))) => return Some((chunk, (chunks, report))),
                Err(_) => End::Failed(ApiError::no_answer(SILENCE_LIMIT)),
                Ok(_) if asked.elapsed() < SHORTEST_WATCH => End::Failed(ApiError::other("the watch ended at once")),
                Ok(Ok(None)) if asked.elapsed().as_secs() >= WATCH_SECONDS.into() => End::OnTime,
                Ok(_) => End::Early,
            };
            _ = report.unbounded_send(Report::Ended(end));
            None
        });
    Ok(chunks.fuse().boxed())
}
