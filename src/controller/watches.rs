//! Feeds the three watches to the cache's reflectors, and notices when one of them has stopped working.

use std::{cell::RefCell, convert::Infallible, time::Duration};

use futures::{
    StreamExt,
    future::{join, join3},
};
use kube::runtime::watcher::Event;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tracing::{debug, error, info, warn};

use super::{
    catch_up::{self, Verdict},
    queue::until,
    state::State,
};
use crate::{
    cache::Cached,
    k8s::{ApiServer, Freshness, Resource, Watch, WatchEvent},
    model::Driver,
    telemetry::{Health, Metrics},
};

/// What a replica cannot see, from best to worst. It is blind to a resource whose lists and watches keep failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blindness {
    None,
    /// PersistentVolumes or CSINodes, which can be read one by one instead.
    Partial,
    /// VolumeAttachments; or PersistentVolumes, if they have never been listed.
    Total,
}

const UNSYNCED: &str = "the caches are not synced";

#[derive(Clone, Copy, Default)]
struct Sight {
    is_listed: bool,
    failing_since: Option<Instant>,
    is_blind: bool,
}

pub struct Watches {
    /// How long a resource's requests may keep failing.
    patience: Duration,
    /// By [`Resource`].
    sight: RefCell<[Sight; 3]>,
    term_began: [Notify; 3],
    blindness: watch::Sender<Blindness>,
    metrics: Metrics,
    health: Health,
}

/// One resource's watch, on its way to the cache.
struct Feed<'a, T> {
    watches: &'a Watches,
    state: &'a RefCell<State>,
    resource: Resource,
    watch: Watch<T>,
    /// The version of the last change that it has brought.
    watched: watch::Sender<u64>,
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

    pub fn begin_term(&self) {
        self.term_began.iter().for_each(Notify::notify_one);
    }

    pub async fn run(&self, api: &impl ApiServer, driver: &Driver, state: &RefCell<State>) {
        let attachments = self.reflect(api, state, Resource::Attachments, |first| api.watch_attachments(first));
        let volumes = self.reflect(api, state, Resource::Volumes, |first| api.watch_volumes(first));
        if !driver.can.publish {
            // No attach waits for the volumes. They are watched to release those that an earlier version published.
            self.sight.borrow_mut()[1..].fill(Sight { is_listed: true, ..Sight::default() });
            join(attachments, volumes).await;
            return;
        }
        let nodes = self.reflect(api, state, Resource::Nodes, |first| api.watch_nodes(driver, first));
        join3(attachments, volumes, nodes).await;
    }

    /// Runs one reflector, and has its watch checked whenever a term begins.
    async fn reflect<T: Cached>(
        &self,
        api: &impl ApiServer,
        state: &RefCell<State>,
        resource: Resource,
        open: impl Fn(Freshness) -> Watch<T>,
    ) {
        let watched = watch::Sender::new(0);
        let mut feed = Feed { watches: self, state, resource, watch: open(Freshness::Cached), watched };
        let mut needs_check = false;
        loop {
            let work = async {
                if needs_check {
                    feed.catch_up(api, &open).await;
                }
                feed.follow().await
            };
            tokio::select! {
                biased;
                () = self.term_began[resource as usize].notified() => {}
                never = work => match never {},
            }
            needs_check = true;
        }
    }

    fn update_sight(&self, resource: Resource, change: impl FnOnce(&mut Sight)) {
        let (name, all) = (resource.plural(), &mut *self.sight.borrow_mut());
        let sight = &mut all[resource as usize];
        change(sight);
        let is_blind = sight.failing_since.is_some_and(|since| since.elapsed() >= self.patience);
        match (std::mem::replace(&mut sight.is_blind, is_blind), is_blind) {
            (false, true) => error!("Blind: every list and watch of {name} has failed for {:?}", self.patience),
            (true, false) => info!("No longer blind: {name} can be seen again"),
            _ => {}
        }
        self.metrics.set_blind(name, is_blind);

        let blind_to = Resource::ALL.into_iter().find(|resource| all[*resource as usize].is_blind);
        self.health.set_watches(match blind_to {
            Some(resource) => Err(format!("blind: cannot list or watch {}", resource.plural())),
            None if all.iter().all(|sight| sight.is_listed) => Ok(()),
            None => Err(UNSYNCED.into()),
        });
        let [attachments, volumes, _] = all;
        let blindness = match blind_to {
            _ if attachments.is_blind || !attachments.is_listed || !volumes.is_listed => Blindness::Total,
            Some(_) => Blindness::Partial,
            None => Blindness::None,
        };
        self.blindness.send_if_modified(|old| std::mem::replace(old, blindness) != blindness);
    }
}

impl<T: Cached> Feed<'_, T> {
    async fn catch_up(&mut self, api: &impl ApiServer, open: impl Fn(Freshness) -> Watch<T>) {
        self.watched.send_replace(0);
        let list = open(Freshness::Consistent);
        let check = catch_up::check(api, self.state, self.resource, list, self.watched.subscribe());
        let verdict = tokio::select! {
            biased;
            never = self.follow() => match never {},
            verdict = check => verdict,
        };
        match verdict {
            Verdict::WatchIsCurrent => {}
            Verdict::ListAgrees(watch) => {
                self.watch = watch;
                self.watches.update_sight(self.resource, |sight| sight.is_listed = true);
            }
            Verdict::WatchIsBehind => {
                self.watch = open(Freshness::Consistent);
                while !self.take_event().await {}
            }
        }
        let state = &mut *self.state.borrow_mut();
        state.readiness.set_checked(self.resource);
        if self.resource == Resource::Attachments {
            state.resync();
        }
    }

    async fn follow(&mut self) -> Infallible {
        loop {
            self.take_event().await;
        }
    }

    /// Applies the next event to the cache, and gives the changes to the handlers. Returns whether it ends a list.
    async fn take_event(&mut self) -> bool {
        let (watches, resource) = (self.watches, self.resource);
        let sight = watches.sight.borrow()[resource as usize];
        let blind_at = sight.failing_since.filter(|_| !sight.is_blind).map(|since| since + watches.patience);
        let event = tokio::select! {
            biased;
            Some(event) = self.watch.next() => event,
            () = until(blind_at) => {
                watches.update_sight(resource, |_| {});
                return false;
            }
        };
        let state = &mut *self.state.borrow_mut();
        match event {
            WatchEvent::Changed(event) => {
                let ends_list = matches!(event, Event::InitDone);
                if let Event::Apply(object) | Event::Delete(object) = &event {
                    self.watched.send_replace(object.meta().version);
                }
                T::apply(&mut state.cluster.cache, event).into_iter().for_each(|change| state.handle(change));
                if ends_list {
                    watches.update_sight(resource, |sight| sight.is_listed = true);
                }
                return ends_list;
            }
            WatchEvent::Succeeded => {
                state.readiness.set_failing(resource, false);
                watches.update_sight(resource, |sight| sight.failing_since = None);
            }
            WatchEvent::Failed(error) => {
                state.readiness.set_failing(resource, true);
                watches.update_sight(resource, |sight| _ = sight.failing_since.get_or_insert_with(Instant::now));
                match error.code() {
                    Some(http::StatusCode::GONE) => debug!(%error, "Listing again"),
                    _ => warn!(%error, "Cannot follow the cluster; trying again"),
                }
            }
        }
        false
    }
}
