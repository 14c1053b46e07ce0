//! Feeds the three watches to the cache's reflectors, and notices when one of them has stopped working.

use std::{cell::RefCell, future::pending, time::Duration};

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};
use tracing::{debug, error, info, warn};

use super::state::State;
use crate::{
    cache::{Cache, CacheEvent},
    k8s::{ApiServer, Freshness, Watch, WatchEvent},
    model::Driver,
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
    relist: [Notify; 3],
    blindness: watch::Sender<Blindness>,
    metrics: Metrics,
    health: Health,
}

impl Watches {
    pub fn new(patience: Duration, metrics: Metrics, health: Health) -> Self {
        let (sight, relist) = Default::default();
        health.set_watches(Err(UNSYNCED.into()));
        Self { patience, sight, relist, blindness: watch::Sender::new(Blindness::Total), metrics, health }
    }

    pub fn blindness(&self) -> watch::Receiver<Blindness> {
        self.blindness.subscribe()
    }

    /// A standby's watches may have stalled, so each term begins with consistent lists. Volumes are read one by one.
    pub fn relist(&self) {
        self.relist[Resource::Attachments as usize].notify_one();
        self.relist[Resource::Nodes as usize].notify_one();
    }

    pub async fn run(&self, api: &impl ApiServer, driver: &Driver, state: &RefCell<State>) {
        let attachments =
            self.reflect(Resource::Attachments, state, |it| api.watch_attachments(it), Cache::apply_attachment);
        if !driver.can.publish {
            self.sight.borrow_mut()[1..].fill(Sight { listed: true, blind: false });
            return attachments.await;
        }
        let volumes = self.reflect(Resource::Volumes, state, |first| api.watch_volumes(first), Cache::apply_volume);
        let nodes = self.reflect(Resource::Nodes, state, |first| api.watch_nodes(driver, first), Cache::apply_node);
        futures::future::join3(attachments, volumes, nodes).await;
    }

    /// Runs one reflector: applies each event of its watcher to the store, and gives the changes to the handlers.
    async fn reflect<T>(
        &self,
        resource: Resource,
        state: &RefCell<State>,
        open: impl Fn(Freshness) -> Watch<T>,
        apply: fn(&mut Cache, Event<T>) -> Vec<CacheEvent>,
    ) {
        let (mut watch, mut first_list) = (open(Freshness::Cached), Freshness::Cached);
        let (mut is_consistent, mut blind_at) = (false, None::<Instant>);
        loop {
            let sight = self.sight.borrow()[resource as usize];
            let event = tokio::select! {
                biased;
                () = self.relist[resource as usize].notified() => {
                    (watch, first_list, is_consistent) = (open(Freshness::Consistent), Freshness::Consistent, false);
                    continue;
                }
                Some(event) = watch.next() => event,
                () = until(blind_at.filter(|_| !sight.blind)) => {
                    self.set_sight(resource, Sight { blind: true, ..sight });
                    continue;
                }
            };
            let state = &mut *state.borrow_mut();
            match event {
                WatchEvent::Changed(event) => {
                    let ends_list = matches!(event, Event::InitDone);
                    apply(&mut state.cluster.cache, event).into_iter().for_each(|change| state.handle(change));
                    if !ends_list {
                        continue;
                    }
                    is_consistent = first_list == Freshness::Consistent;
                    self.set_sight(resource, Sight { listed: true, ..sight });
                    if resource == Resource::Attachments && is_consistent {
                        state.learn(|knowledge| knowledge.attachments_listed = true);
                        state.resync();
                    }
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
            }
            if resource == Resource::Nodes {
                state.learn(|knowledge| knowledge.nodes_current = is_consistent && blind_at.is_none());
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

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
