//! kube's `watcher` on our slim types, with what it lacks: backoff, a new list where it would retry for ever, and word
//! of how each watch request fares.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    channel::mpsc::{self, UnboundedReceiver, UnboundedSender},
    stream::{self, BoxStream},
};
use http::{Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::{
    Api,
    client::Body,
    runtime::watcher::{self, Config, Event, watcher},
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    error::ApiError,
    kinds::{Kind, Slim},
    list::Pager,
    port::{Freshness, Watch, WatchEvent},
    request::{JSON, Request, Sender, within},
};

/// The API server is asked to end each watch after this time, so a longer silence means that it cannot be heard. No TCP
/// keepalive would tell that where a proxy answers for the other end.
const WATCH_SECONDS: u32 = 25;
/// Both run out before the watcher's own 30 s, after which it would try again without a word.
const SILENCE_LIMIT: Duration = Duration::from_secs(29);
const ACCEPT_LIMIT: Duration = Duration::from_secs(20);
/// A watch that ends sooner has failed, as in client-go.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// After this many watches that neither brought a change nor ended well, being accepted is no longer a success.
const TRUSTED_WATCHES: u32 = 3;
/// Bounds the API server's memory and etcd's replies in a consistent list.
const PAGE_SIZE: u32 = 2500;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);

pub fn watch<K: Kind, T: 'static>(
    sender: &Sender,
    first: Freshness,
    convert: impl Fn(K::Model) -> T + 'static,
) -> Watch<T> {
    let (report, reports) = mpsc::unbounded();
    let supervisor = Supervisor::<K> {
        sender: sender.clone(),
        freshness: first,
        watcher: None,
        report,
        reports,
        is_open: false,
        unproven: 0,
        pause: FIRST_PAUSE,
        wait: None,
    };
    let events = stream::unfold((Box::new(supervisor), convert), async |(mut supervisor, convert)| {
        let event = supervisor.next(|object| convert(object.model)).await;
        Some((event, (supervisor, convert)))
    });
    events.boxed_local()
}

/// What the watcher and its requests report. One channel carries both, which keeps them in order.
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Report<K: Kind> {
    Watcher(watcher::Result<Event<Slim<K>>>),
    Accepted,
    Ended(Result<(), ApiError>),
    Succeeded,
}

struct Supervisor<K: Kind> {
    sender: Sender,
    /// Of the next watcher's list.
    freshness: Freshness,
    watcher: Option<BoxStream<'static, watcher::Result<Event<Slim<K>>>>>,
    report: UnboundedSender<Report<K>>,
    reports: UnboundedReceiver<Report<K>>,
    /// Whether a watch was accepted and has not failed.
    is_open: bool,
    /// The watches accepted since one brought a change or ended well.
    unproven: u32,
    /// What the next failure will cost, and what the last one has yet to.
    pause: Duration,
    wait: Option<Duration>,
}

impl<K: Kind> Supervisor<K> {
    async fn next<T>(&mut self, convert: impl Fn(Slim<K>) -> T) -> WatchEvent<T> {
        loop {
            let event = match self.receive().await {
                Report::Watcher(Ok(event)) => event,
                Report::Watcher(Err(error)) => return self.watcher_failed(error),
                Report::Accepted => {
                    (self.is_open, self.unproven) = (true, self.unproven.saturating_add(1));
                    if self.unproven > TRUSTED_WATCHES {
                        continue;
                    }
                    return WatchEvent::Succeeded;
                }
                Report::Ended(_) if !self.is_open => continue,
                Report::Ended(Err(error)) => return self.failed(error.during(&action::<K>("watch"))),
                Report::Ended(Ok(())) => {
                    self.prove();
                    continue;
                }
                Report::Succeeded => return WatchEvent::Succeeded,
            };
            match event {
                Event::InitDone => _ = self.report.unbounded_send(Report::Succeeded),
                Event::Apply(_) | Event::Delete(_) => self.prove(),
                Event::Init | Event::InitApply(_) => {}
            }
            return WatchEvent::Changed(match event {
                Event::Init => Event::Init,
                Event::InitApply(object) => Event::InitApply(convert(object)),
                Event::InitDone => Event::InitDone,
                Event::Apply(object) => Event::Apply(convert(object)),
                Event::Delete(object) => Event::Delete(convert(object)),
            });
        }
    }

    async fn receive(&mut self) -> Report<K> {
        if let Some(wait) = self.wait.take() {
            sleep(wait).await;
        }
        let watcher = self.watcher.get_or_insert_with(|| {
            let config = match mem::replace(&mut self.freshness, Freshness::Consistent) {
                // kube asks the API server's cache only for a list without a limit.
                Freshness::Cached => Config { page_size: None, ..Config::default().any_semantic() },
                Freshness::Consistent => Config::default().page_size(PAGE_SIZE),
            };
            watcher(Api::all(client(&self.sender, self.report.clone())), config.timeout(WATCH_SECONDS)).boxed()
        });
        loop {
            tokio::select! {
                biased;
                Some(report) = self.reports.next() => return report,
                Some(step) = watcher.next() => drop(self.report.unbounded_send(Report::Watcher(step))),
            }
        }
    }

    /// The watch works.
    fn prove(&mut self) {
        self.pause = FIRST_PAUSE;
        if mem::take(&mut self.unproven) > TRUSTED_WATCHES {
            _ = self.report.unbounded_send(Report::Succeeded);
        }
    }

    fn watcher_failed<T>(&mut self, error: watcher::Error) -> WatchEvent<T> {
        use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
        let verb = if matches!(error, InitialListFailed(_)) { "list" } else { "watch" };
        let resumable = matches!(error, WatchStartFailed(_) | WatchError(_));
        let error = match error {
            InitialListFailed(kube::Error::Service(error)) | WatchStartFailed(kube::Error::Service(error)) => {
                error.downcast().map_or_else(ApiError::other, |error| *error)
            }
            WatchError(status) => {
                let code = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                ApiError::status(code, &status.reason, &status.message)
            }
            // serde's own text may quote an object, mount options included.
            _ => ApiError::unreadable("it is not the objects in JSON"),
        };
        // The API server no longer has our version (410), or does not have it yet (504, after a restart or restore).
        if !resumable || matches!(error.code(), Some(StatusCode::GONE | StatusCode::GATEWAY_TIMEOUT)) {
            self.watcher = None;
        }
        self.failed(error.during(&action::<K>(verb)))
    }

    fn failed<T>(&mut self, error: ApiError) -> WatchEvent<T> {
        self.is_open = false;
        self.wait = Some(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        WatchEvent::Failed(error)
    }
}

fn action<K: Kind>(verb: &str) -> String {
    format!("{verb} {}", K::URL_PATH_SEGMENT)
}

/// The client of one watcher: a tower service that pages its lists and reports on its watches.
fn client<K: Kind>(sender: &Sender, report: UnboundedSender<Report<K>>) -> kube::Client {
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
            let reply = within(ACCEPT_LIMIT, sender.open(&Request::read(action::<K>("watch"), url, JSON))).await?;
            _ = report.unbounded_send(Report::Accepted);
            let frames = observe(reply.into_body(), report).map(|chunk| Ok(Frame::data(chunk)));
            Ok::<_, ApiError>(Response::new(StreamBody::new(frames).boxed_unsync()))
        }
    });
    kube::Client::new(service, "")
}

/// The body of a watch. However that ends, the watcher sees a plain end and resumes.
fn observe<K: Kind>(body: Body, report: UnboundedSender<Report<K>>) -> BoxStream<'static, Bytes> {
    let start = (body.into_data_stream().map_err(ApiError::connection), report, Instant::now());
    let chunks = stream::unfold(start, async |(mut chunks, report, since)| {
        let end = match within(SILENCE_LIMIT, chunks.try_next()).await {
            Ok(Some(chunk)) => return Some((chunk, (chunks, report, since))),
            Ok(None) if since.elapsed() < SHORTEST_WATCH => Err(ApiError::other("the watch ended at once")),
            end => end.map(drop),
        };
        _ = report.unbounded_send(Report::Ended(end));
        None
    });
    chunks.fuse().boxed()
}

#[cfg(test)]
mod tests;
