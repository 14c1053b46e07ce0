//! Feeds the three watches to the cache's reflectors, and notices when one of them has stopped working.

use std::{cell::RefCell, future::pending, pin::pin, time::Duration};

use futures::{FutureExt, StreamExt, future::Fuse};
use kube::runtime::watcher::Event;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};
use tracing::{debug, error, info, warn};

use super::{
    catch_up::{self, Check},
    state::State,
};
use crate::{
    cache::{Cache, CacheEvent},
    k8s::{ApiServer, Freshness, Watch, WatchEvent},
    model::{Driver, Object},
    telemetry::{Health, Metrics},
};

/// What a replica cannot see, from best to worst. It is blind to a resource whose lists and watches keep failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blindness {
    None,
    /// PersistentVolumes or CSINodes, which can be read one by one instead.
    Partial,
    /// VolumeAttachments, or anything that has never been listed.
    Total,
}

#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Attachments,
    Volumes,
    Nodes,
}

/// Whether a cache has all that was written before the term.
#[derive(Clone, Copy, PartialEq)]
enum Currency {
    Unknown,
    /// It will at the end of the list under way.
    Listing,
    Current,
}

const UNSYNCED: &str = "the caches are not synced";
const NAMES: [&str; 3] = ["volumeattachments", "persistentvolumes", "csinodes"];

#[derive(Clone, Copy, Default)]
struct Sight {
    listed: bool,
    blind: bool,
}

pub struct Watches {
    /// How long a resource's requests may keep failing.
    patience: Duration,
    sight: RefCell<[Sight; 3]>,
    term_began: [Notify; 3],
    blindness: watch::Sender<Blindness>,
    metrics: Metrics,
    health: Health,
}

impl Watches {
    pub fn new(patience: Duration, metrics: Metrics, health: Health) -> Self {
        let (sight, term_began) = Default::default();
        health.set_watches(Err(UNSYNCED.into()));
        Self { patience, sight, term_began, blindness: watch::Sender::new(Blindness::Total), metrics, health }
    }

    pub fn blindness(&self) -> watch::Receiver<Blindness> {
        self.blindness.subscribe()
    }

    /// A standby's watches may have stalled, so each term makes sure of them. Volumes are read one by one.
    pub fn begin_term(&self) {
        self.term_began[Resource::Attachments as usize].notify_one();
        self.term_began[Resource::Nodes as usize].notify_one();
    }

    pub async fn run(&self, api: &impl ApiServer, driver: &Driver, state: &RefCell<State>) {
        let (open, check) = (|it| api.watch_attachments(it), async |it| catch_up::check(api, state, it).await);
        let attachments = self.reflect(Resource::Attachments, state, open, Cache::apply_attachment, check);
        if !driver.can.publish {
            self.sight.borrow_mut()[1..].fill(Sight { listed: true, blind: false });
            return attachments.await;
        }
        let volumes = self.reflect(Resource::Volumes, state, |it| api.watch_volumes(it), Cache::apply_volume, relist);
        let nodes = self.reflect(Resource::Nodes, state, |it| api.watch_nodes(driver, it), Cache::apply_node, relist);
        futures::future::join3(attachments, volumes, nodes).await;
    }

    /// Runs one reflector: applies each event of its watcher to the store, and gives the changes to the handlers.
    async fn reflect<T: Object>(
        &self,
        resource: Resource,
        state: &RefCell<State>,
        open: impl Fn(Freshness) -> Watch<T>,
        apply: fn(&mut Cache, Event<T>) -> Vec<CacheEvent>,
        check: impl AsyncFn(watch::Receiver<u64>) -> Check<T>,
    ) {
        let (mut watch, watched, mut checking) =
            (open(Freshness::Cached), watch::Sender::new(0), pin!(Fuse::terminated()));
        let (mut currency, mut blind_at) = (Currency::Unknown, None::<Instant>);
        loop {
            let (sight, currency_before) = (self.sight.borrow()[resource as usize], currency);
            tokio::select! {
                biased;
                () = self.term_began[resource as usize].notified() => {
                    (currency, _) = (Currency::Unknown, watched.send_replace(0));
                    checking.set(check(watched.subscribe()).fuse());
                }
                outcome = &mut checking => match outcome {
                    Check::WatchIsCurrent => currency = Currency::Current,
                    Check::ListAgrees(next) => (watch, currency) = (next, Currency::Current),
                    Check::Inconclusive => (watch, currency) = (open(Freshness::Consistent), Currency::Listing),
                },
                Some(event) = watch.next() => match event {
                    WatchEvent::Changed(event) => {
                        match &event {
                            Event::Apply(it) | Event::Delete(it) => _ = watched.send_replace(it.meta().version),
                            Event::InitDone if currency == Currency::Listing => currency = Currency::Current,
                            _ => {}
                        }
                        let (state, ends_list) = (&mut *state.borrow_mut(), matches!(event, Event::InitDone));
                        apply(&mut state.cluster.cache, event).into_iter().for_each(|change| state.handle(change));
                        if !ends_list {
                            continue;
                        }
                        self.set_sight(resource, Sight { listed: true, ..sight });
                    }
                    WatchEvent::Succeeded => {
                        blind_at = None;
                        self.set_sight(resource, Sight { blind: false, ..sight });
                    }
                    WatchEvent::Failed(error) => {
                        blind_at.get_or_insert_with(|| Instant::now() + self.patience);
                        match error.code() {
                            Some(http::StatusCode::GONE) => debug!(%error, "Listing again"),
                            _ => warn!(%error, "Cannot follow the cluster; trying again"),
                        }
                    }
                },
                () = until(blind_at.filter(|_| !sight.blind)) => self.set_sight(resource, Sight { blind: true, ..sight }),
            }
            let (state, is_current) = (&mut *state.borrow_mut(), currency == Currency::Current);
            match resource {
                Resource::Attachments if is_current && currency_before != currency => {
                    state.learn(|knowledge| knowledge.attachments_listed = true);
                    state.resync();
                }
                Resource::Nodes => state.learn(|knowledge| knowledge.nodes_current = is_current && blind_at.is_none()),
                _ => {}
            }
        }
    }

    fn set_sight(&self, resource: Resource, new: Sight) {
        let (name, mut sight) = (NAMES[resource as usize], self.sight.borrow_mut());
        match (std::mem::replace(&mut sight[resource as usize], new).blind, new.blind) {
            (false, true) => error!("Blind: every list and watch of {name} has failed for {:?}", self.patience),
            (true, false) => info!("No longer blind: {name} can be seen again"),
            _ => {}
        }
        self.metrics.set_blind(name, new.blind);
        let is_synced = sight.iter().all(|it| it.listed);
        let blind_to = sight.iter().zip(NAMES).find_map(|(it, name)| it.blind.then_some(name));
        self.health.set_watches(match blind_to {
            Some(name) => Err(format!("blind: cannot list or watch {name}")),
            None if is_synced => Ok(()),
            None => Err(UNSYNCED.into()),
        });
        let blindness = match blind_to {
            _ if !is_synced || sight[Resource::Attachments as usize].blind => Blindness::Total,
            Some(_) => Blindness::Partial,
            None => Blindness::None,
        };
        self.blindness.send_if_modified(|old| std::mem::replace(old, blindness) != blindness);
    }
}

/// The check of a resource that is simply listed again.
async fn relist<T>(_watched: watch::Receiver<u64>) -> Check<T> {
    Check::Inconclusive
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
