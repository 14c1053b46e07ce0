//! kube's `watcher` on our slim types, with what it lacks: backoff, a new list where it would retry for ever or miss
//! changes, and word of how each watch request fares.

mod requests;

use std::{mem, time::Duration};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{self, UnboundedReceiver, UnboundedSender},
    future::{BoxFuture, OptionFuture},
    stream::{self, BoxStream},
};
use http::StatusCode;
use kube::{
    Api,
    runtime::watcher::{self, Config, Event, watcher},
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    error::ApiError,
    kinds::{Kind, Slim},
    list::current_version,
    port::{Freshness, Watch, WatchEvent},
    request::Sender,
};
use requests::{End, WATCH_SECONDS};

/// After this many watches that neither brought a change nor ended well, being accepted is no longer a success.
const TRUSTED_WATCHES: u32 = 3;
/// Bounds the API server's memory and etcd's replies in a consistent list.
const PAGE_SIZE: u32 = 2500;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// Where lists stand in for watches, the gap between two is this many times as long as the last one took.
const LIST_GAP_FACTOR: u32 = 10;
const MAX_LIST_GAP: Duration = Duration::from_secs(15);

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
        doubt: Doubt::None,
        check: None,
        list_began: Instant::now(),
        next_list: Instant::now(),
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
    /// A watch from this version is about to be requested.
    Asked {
        version: u64,
    },
    Accepted,
    Ended(End),
    Succeeded,
}

/// Why resuming may not be enough.
///
/// Once etcd has been restored from a backup, the API server accepts a watch from a version that it does not have yet,
/// and stays silent. No event ever undoes what the restore took back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    None,
    /// A watch ended early. List again if the server's version is behind ours.
    Interrupted,
    /// List again. A restored server may already have passed our version, or a proxy may refuse all watches.
    Failed,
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
    doubt: Doubt,
    /// Tells whether the server is behind our version. Until that shows that lists work, we go on resuming.
    check: Option<BoxFuture<'static, bool>>,
    list_began: Instant,
    /// No doubt leads to a list before then.
    next_list: Instant,
}

impl<K: Kind> Supervisor<K> {
    async fn next<T>(&mut self, convert: impl Fn(Slim<K>) -> T) -> WatchEvent<T> {
        loop {
            let event = match self.receive().await {
                Report::Watcher(Ok(event)) => event,
                Report::Watcher(Err(error)) => return self.watcher_failed(error),
                Report::Asked { version } => {
                    self.check_any_doubt(version);
                    continue;
                }
                Report::Accepted => {
                    (self.is_open, self.unproven) = (true, self.unproven.saturating_add(1));
                    if self.unproven > TRUSTED_WATCHES {
                        continue;
                    }
                    return WatchEvent::Succeeded;
                }
                Report::Ended(_) if !self.is_open => continue,
                Report::Ended(End::Failed(error)) => return self.failed(error.during(&action::<K>("watch"))),
                Report::Ended(End::Early) => {
                    self.doubt = self.doubt.max(Doubt::Interrupted);
                    self.prove();
                    continue;
                }
                Report::Ended(End::OnTime) => {
                    self.prove();
                    continue;
                }
                Report::Succeeded => return WatchEvent::Succeeded,
            };
            match event {
                Event::Init => (self.doubt, self.check, self.list_began) = (Doubt::None, None, Instant::now()),
                Event::InitDone => {
                    self.freshness = Freshness::Consistent;
                    self.next_list = Instant::now() + (self.list_began.elapsed() * LIST_GAP_FACTOR).min(MAX_LIST_GAP);
                    _ = self.report.unbounded_send(Report::Succeeded);
                }
                Event::Apply(_) | Event::Delete(_) => self.prove(),
                Event::InitApply(_) => {}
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
        loop {
            let watcher = self.watcher.get_or_insert_with(|| {
                let config = match self.freshness {
                    // kube asks the API server's cache only for a list without a limit.
                    Freshness::Cached => Config { page_size: None, ..Config::default().any_semantic() },
                    Freshness::Consistent => Config::default().page_size(PAGE_SIZE),
                };
                let api = Api::all(requests::client(&self.sender, self.report.clone()));
                watcher(api, config.timeout(WATCH_SECONDS)).boxed()
            });
            tokio::select! {
                biased;
                Some(report) = self.reports.next() => return report,
                Some(is_behind) = OptionFuture::from(self.check.as_mut()) => {
                    if is_behind || self.doubt == Doubt::Failed {
                        self.watcher = None;
                    }
                    (self.doubt, self.check) = (Doubt::None, None);
                }
                Some(step) = watcher.next() => drop(self.report.unbounded_send(Report::Watcher(step))),
            }
        }
    }

    fn check_any_doubt(&mut self, ours: u64) {
        if self.doubt == Doubt::None || self.check.is_some() {
            return;
        }
        let (sender, not_before) = (self.sender.with_rate(None), self.next_list);
        let check = async move {
            sleep_until(not_before).await;
            loop {
                match current_version::<K>(&sender).await {
                    Ok(theirs) => return theirs < ours,
                    Err(_) => sleep(MAX_PAUSE).await,
                }
            }
        };
        self.check = Some(check.boxed());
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
        // A list would only add to the load of a server that asks for less.
        let is_overloaded = error.code() == Some(StatusCode::TOO_MANY_REQUESTS);
        self.doubt = self.doubt.max(if is_overloaded { Doubt::Interrupted } else { Doubt::Failed });
        self.is_open = false;
        self.wait = Some(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        WatchEvent::Failed(error)
    }
}

fn action<K: Kind>(verb: &str) -> String {
    format!("{verb} {}", K::URL_PATH_SEGMENT)
}

#[cfg(test)]
mod tests;
