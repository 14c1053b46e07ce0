//! Lists one kind of object, then follows its changes for ever, whatever happens to the API server or the connection.

use std::time::Duration;

use bytes::BytesMut;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::StatusCode;
use prost::Message;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::codec::LengthDelimitedCodec;
use tracing::{debug, warn};

use super::{
    Api, ApiError, Selection,
    api::Request,
    error::{Action, Cause},
    list::{Frames, Listing, MAX_OBJECT_BYTES, frames},
    wire::{self, Resource},
};
use crate::model::Event;

/// The API server is asked to end each watch after this time. One that it has not ended within [`GRACE`] more has
/// gone silent, which no TCP keepalive would tell where a proxy answers for the other end.
const WATCH_SECONDS: u64 = 25;
const GRACE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Which list a watch begins with. Any later one is consistent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Cached,
    Consistent,
}

/// The stream never ends: it logs failures and tries again.
pub fn watch<R: Resource>(api: Api, start: Start) -> BoxStream<'static, Event<R>> {
    let watcher = Watcher::new(api, Selection::default(), start);
    futures::stream::unfold(watcher, async |mut watcher| Some((watcher.next().await, watcher))).boxed()
}

struct Watcher<R> {
    api: Api,
    selection: Selection,
    start: Start,
    version: u64,
    pause: Duration,
    state: State<R>,
}

enum State<R> {
    Unlisted,
    Listing(Listing<R>),
    Unwatched,
    Watching { action: Action, frames: Frames<BytesMut, std::io::Error>, since: Instant },
}

impl<R: Resource> Watcher<R> {
    fn new(api: Api, selection: Selection, start: Start) -> Self {
        Self { api, selection, start, version: 0, pause: FIRST_PAUSE, state: State::Unlisted }
    }

    async fn next(&mut self) -> Event<R> {
        loop {
            match self.step().await {
                Ok(Some(event)) => return event,
                Ok(None) => {}
                Err(error) => self.recover(&error).await,
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Event<R>>, ApiError> {
        let consistent = self.start == Start::Consistent;
        match &mut self.state {
            State::Unlisted => {
                self.state = State::Listing(Listing::new(self.api.clone(), self.selection.clone(), consistent));
                Ok(Some(Event::ListBegun))
            }
            State::Listing(listing) => {
                if let Some(object) = listing.next().await? {
                    return Ok(Some(Event::Listed(object)));
                }
                self.version = listing.version();
                // A cached list could be older than what we know by now.
                self.start = Start::Consistent;
                self.state = State::Unwatched;
                Ok(Some(Event::ListEnded { version: self.version, consistent }))
            }
            State::Unwatched => {
                let (version, since) = (self.version, Instant::now());
                let query = format!(
                    "watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}"
                );
                let request = Request::collection::<R>("watch", &self.selection, &query);
                let codec = LengthDelimitedCodec::builder().max_frame_length(MAX_OBJECT_BYTES).new_codec();
                let frames = frames(self.api.open(&request, GRACE).await?, codec);
                self.state = State::Watching { action: request.action, frames, since };
                Ok(None)
            }
            State::Watching { action, frames, since } => {
                let limit = Duration::from_secs(WATCH_SECONDS) + GRACE;
                let frame = timeout_at(*since + limit, frames.try_next()).await.map_err(|_| Cause::Silence(limit));
                let Some(frame) = frame.and_then(|frame| Ok(frame?)).map_err(|cause| action.failed(cause))? else {
                    // A server that ends each watch at once must not make us spin.
                    sleep_until(*since + Duration::from_secs(1)).await;
                    self.state = State::Unwatched;
                    return Ok(None);
                };
                let (version, event) = decode(frame).map_err(|cause| action.failed(cause))?;
                (self.version, self.pause) = (version, FIRST_PAUSE);
                Ok(event)
            }
        }
    }

    async fn recover(&mut self, error: &ApiError) {
        // The API server no longer has our version (410), or does not have it yet (504, after a restart or restore).
        let lost = matches!(error.code(), Some(StatusCode::GONE | StatusCode::GATEWAY_TIMEOUT));
        let relist = lost || matches!(self.state, State::Listing(_)) || matches!(error.cause, Cause::Unreadable(_));
        self.state = if relist { State::Unlisted } else { State::Unwatched };
        if lost {
            debug!(%error, "Listing again");
        } else {
            warn!(%error, "Cannot follow the cluster; trying again");
        }
        sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.pause = (self.pause * 2).min(MAX_PAUSE);
    }
}

/// The version that a frame brings us to, and its event unless it is a bookmark.
fn decode<R: Resource>(frame: BytesMut) -> Result<(u64, Option<Event<R>>), Cause> {
    let event = wire::WatchEvent::decode(frame.freeze())?;
    let raw = event.object.unwrap_or_default().raw;
    if event.r#type == "ERROR" {
        let code = u16::try_from(wire::decode::<wire::Status>(raw.clone())?.code).unwrap_or_default();
        return Err(Cause::refusal(StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), raw));
    }
    let object: R = wire::decode(raw)?;
    let version = object.version();
    let event = match &*event.r#type {
        b"ADDED" | b"MODIFIED" => Some(Event::Changed(object)),
        b"DELETED" => Some(Event::Deleted(object)),
        _ => None,
    };
    Ok((version, event))
}
