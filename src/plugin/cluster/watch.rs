//! Keeps a snapshot current by watching, and says when it is not.

use std::{collections::HashSet, mem, time::Duration};

use anyhow::{Result, bail};
use futures::{
    StreamExt,
    stream::{self, LocalBoxStream, SelectAll},
};
use http::StatusCode;
use kube::{
    core::DeserializeGuard,
    runtime::watcher::{self, Event, watcher},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    client::ApiError,
    readable::{Readable, key},
    reads::{Cluster, decoded, field_selector},
};
use crate::plugin::{
    exit::Refusal,
    objects::{Attachment, Claim, CsiDriver, CsiNode, Node, Pod, Volume},
    snapshot::{Answer, Kind, Query, Scope, Snapshot, Table},
    terminal,
};

/// Changes come in bursts, and deciding once for each burst is enough.
const BURST: Duration = Duration::from_millis(50);
/// A burst lasts this many times as long as the last decision took, which bounds the share of a core spent deciding.
const PAUSE_FACTOR: u32 = 50;
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// After this many seconds a watch is renewed, which shows whether the API server is still there.
const WATCH_SECONDS: u32 = 25;
const RELIST_DELAY: Duration = Duration::from_secs(2);

/// Brings the snapshot up to date, and says whether that changed it.
type Edit = Box<dyn FnOnce(&mut Snapshot) -> bool>;

enum Update {
    Listed(Query, Edit),
    Changed(Edit),
    Failed(Kind, ApiError),
}

#[derive(Default)]
pub struct Watches {
    pub snapshot: Snapshot,
    updates: SelectAll<LocalBoxStream<'static, Update>>,
    /// Never listed so far.
    unlisted: HashSet<Kind>,
    /// Not listed since their watch failed.
    stale: HashSet<Kind>,
    /// When the caller last went off to decide.
    returned: Option<Instant>,
}

impl Watches {
    /// All that says where volumes are wanted and where they are.
    pub fn of_all_volumes(cluster: &Cluster) -> Self {
        Self::default()
            .of::<Pod>(cluster, Scope::All)
            .of::<Claim>(cluster, Scope::All)
            .of::<Volume>(cluster, Scope::All)
            .of::<Attachment>(cluster, Scope::All)
            .of::<Node>(cluster, Scope::All)
            .of::<CsiNode>(cluster, Scope::All)
            .of::<CsiDriver>(cluster, Scope::All)
    }

    /// Adds a watch. Each kind may have one.
    pub fn of<T: Readable>(mut self, cluster: &Cluster, scope: Scope) -> Self {
        let config = watcher::Config { field_selector: field_selector(&scope), ..watcher::Config::default() };
        let (api, config) =
            (cluster.api::<DeserializeGuard<T::Object>>(None), config.timeout(WATCH_SECONDS).page_size(T::PAGE_SIZE));
        let start = move || watcher(api.clone(), config.clone()).boxed();
        // A watcher does not say when it has recovered, and from some errors it never does. So each error ends it.
        let events = stream::unfold((Some(start()), start), |(running, start)| async move {
            let mut running = match running {
                Some(running) => running,
                None => {
                    sleep(RELIST_DELAY).await;
                    start()
                }
            };
            let event = running.next().await?;
            let running = event.is_ok().then_some(running);
            Some((event, (running, start)))
        });
        let (query, mut listed) = (Query { kind: T::KIND, scope }, Table::<T>::new());
        let skip = cluster.skips_undecodable;
        let updates = events.filter_map(move |event| {
            let failed = |error| Some(Update::Failed(T::KIND, api_error(T::KIND, error)));
            std::future::ready(event.and_then(|event| update(&query, &mut listed, event, skip)).unwrap_or_else(failed))
        });
        self.updates.push(updates.boxed_local());
        self.unlisted.insert(T::KIND);
        self
    }

    /// Returns when the snapshot has changed and all of it is current.
    pub async fn changed(&mut self) -> Result<()> {
        let deciding = self.returned.map(|at| at.elapsed()).unwrap_or_default();
        let rested = Instant::now() + (deciding * PAUSE_FACTOR).min(MAX_PAUSE);
        let mut changed = false;
        while !(changed && self.is_current()) {
            let Some(update) = self.updates.next().await else { bail!("nothing is watched") };
            changed |= self.apply(update)?;
            let end = rested.max(Instant::now() + BURST);
            while Instant::now() < end
                && let Ok(Some(update)) = timeout_at(end, self.updates.next()).await
            {
                changed |= self.apply(update)?;
            }
        }
        self.returned = Some(Instant::now());
        Ok(())
    }

    pub fn is_current(&self) -> bool {
        self.unlisted.is_empty() && self.stale.is_empty()
    }

    /// Returns whether the snapshot has changed.
    fn apply(&mut self, update: Update) -> Result<bool> {
        match update {
            Update::Listed(query, edit) => {
                self.unlisted.remove(&query.kind);
                if self.stale.remove(&query.kind) && self.stale.is_empty() {
                    terminal::tell("note", "the API server answers again");
                }
                self.snapshot.note(query, Answer::Read);
                Ok(edit(&mut self.snapshot))
            }
            Update::Changed(edit) => Ok(edit(&mut self.snapshot)),
            Update::Failed(_, error) if error.is(StatusCode::FORBIDDEN) => bail!(Refusal(error.to_string())),
            // Routine: the version to watch from has expired, and the list that follows makes up for it.
            Update::Failed(_, error) if error.is(StatusCode::GONE) => Ok(false),
            Update::Failed(kind, error) if self.unlisted.contains(&kind) => Err(error.into()),
            Update::Failed(kind, error) => {
                if self.stale.is_empty() {
                    terminal::warn(format!("{error}; what is shown is stale until the API server answers again"));
                }
                self.stale.insert(kind);
                Ok(false)
            }
        }
    }
}

fn update<T: Readable>(
    query: &Query,
    listed: &mut Table<T>,
    event: Event<DeserializeGuard<T::Object>>,
    skip_undecodable: bool,
) -> watcher::Result<Option<Update>> {
    let watched = |object| {
        let object = decoded::<T>(object, skip_undecodable).map_err(watcher::Error::WatchFailed)?;
        watcher::Result::Ok(object.map(T::convert).and_then(|(key, object)| Some((key, object.watched()?))))
    };
    match event {
        Event::Init => listed.clear(),
        Event::InitApply(object) => listed.extend(watched(object)?),
        Event::InitDone => {
            let whole = mem::take(listed);
            let replace = |snapshot: &mut Snapshot| {
                *T::table_mut(snapshot) = whole;
                true
            };
            return Ok(Some(Update::Listed(query.clone(), Box::new(replace))));
        }
        Event::Apply(object) => {
            let Some((key, object)) = watched(object)? else { return Ok(None) };
            // Most changes, such as a Node's heartbeat, are to fields that we drop.
            let put = move |snapshot: &mut Snapshot| {
                let changed = T::table(snapshot).get(&key) != Some(&object);
                T::table_mut(snapshot).insert(key, object);
                changed
            };
            return Ok(Some(Update::Changed(Box::new(put))));
        }
        Event::Delete(object) => {
            let key = key(kube::Resource::meta(&object));
            return Ok(Some(Update::Changed(Box::new(move |snapshot| T::table_mut(snapshot).remove(&key).is_some()))));
        }
    }
    Ok(None)
}

fn api_error(kind: Kind, error: watcher::Error) -> ApiError {
    let (verb, cause) = match error {
        watcher::Error::InitialListFailed(cause) => ("list", cause),
        watcher::Error::WatchStartFailed(cause) | watcher::Error::WatchFailed(cause) => ("watch", cause),
        watcher::Error::WatchError(status) => ("watch", kube::Error::Api(status)),
        other => ("watch", kube::Error::Service(other.into())),
    };
    ApiError::new(format!("{verb} {}", kind.plural()), cause)
}
