//! The attacher without its I/O: news and outcomes go in, and [`Effect`]s come out. Time is passed in.

mod backlog;
mod job;
mod lists;
#[cfg(test)]
mod races;
mod releases;
mod repairs;
#[cfg(test)]
mod rig;
mod scheduler;
mod setbacks;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Instant};

use self::{lists::Lists, releases::Releases, repairs::Repairs, scheduler::Scheduler};
use crate::{
    cache::{Cache, News},
    model::{Attachment, Driver, Event, Failure, Meta, Node, Operation, Text, Volume},
    queue::Backoff,
    reconcile::{self, Outcome, Request, drift::Audit},
    telemetry::Metrics,
};

#[derive(Clone)]
pub struct Settings {
    /// The most publish and unpublish calls in flight.
    pub slots: usize,
    pub retry: Backoff,
    /// Between the repairs of an attachment that the listing keeps omitting.
    pub repair: Backoff,
    pub default_fs_type: Text,
}

/// One request on behalf of an attachment, with the version that it was planned from.
#[derive(Debug)]
pub struct Task {
    pub attachment: Arc<Attachment>,
    pub vanished: bool,
    pub request: Request,
}

#[derive(Debug)]
pub enum Effect {
    /// Perform this, and tell [`Engine::task_ended`].
    Perform(Task),
    /// Remove our finalizer from this PersistentVolume, and tell [`Engine::release_ended`].
    Release(Meta),
    /// List the attachments again, consistently.
    Relist,
    Notify(Arc<Attachment>, Notice),
}

/// What an operator should hear of, beyond the outcome of each task.
#[derive(Debug)]
pub enum Notice {
    Failed(Failure),
    /// The back end no longer lists the volume on this node.
    Drifted,
    /// The attachment was forced away, and its volume may still be published.
    Abandoned,
}

pub struct Engine {
    cache: Cache,
    lists: Lists,
    settings: Settings,
    metrics: Metrics,
    /// `None` on a standby, which only keeps its cache warm.
    term: Option<Term>,
}

/// All that a leader knows beyond the cache. None of it outlives the term, since another replica may act in between.
struct Term {
    scheduler: Scheduler,
    releases: Releases,
    repairs: Repairs,
    /// The list that this term's detaches and releases wait for.
    first_list: u64,
    draining: bool,
}

impl Engine {
    pub fn new(driver: Driver, settings: Settings, metrics: Metrics) -> Self {
        Self { cache: Cache::new(driver), lists: Lists::default(), settings, metrics, term: None }
    }

    pub fn driver(&self) -> &Driver {
        self.cache.driver()
    }

    pub fn is_synced(&self) -> bool {
        self.cache.is_synced()
    }

    /// The cache must be synced.
    pub fn begin_term(&mut self, now: Instant) {
        let first_list = self.lists.demand();
        self.term = Some(Term {
            scheduler: Scheduler::new(&self.settings, first_list, self.metrics.attachment_queue()),
            releases: Releases::new(self.settings.retry, self.metrics.volume_queue()),
            repairs: Repairs::new(self.settings.repair),
            first_list,
            draining: false,
        });
        self.resync(now);
    }

    /// From now on, only stores the results of what has been done.
    pub fn drain(&mut self) {
        if let Some(term) = &mut self.term {
            term.draining = true;
            term.scheduler.drain();
        }
    }

    pub fn end_term(&mut self) {
        self.term = None;
        self.metrics.attachment_queue().set_depth(0);
        self.metrics.volume_queue().set_depth(0);
    }

    /// Takes up whatever in the cache needs work and has none. Shortens no backoff.
    pub fn resync(&mut self, now: Instant) {
        let Some(term) = &mut self.term else { return };
        for attachment in self.cache.attachments() {
            term.scheduler.notice(attachment, self.cache.driver(), now);
        }
        for volume in self.cache.volumes() {
            term.releases.notice(volume, self.cache.driver(), now);
        }
    }

    pub fn attachment_event(&mut self, event: Event<Attachment>, now: Instant) {
        let verified = self.lists.follow(&event);
        self.attachment_news(News::Watched(event), now);
        if verified && let Some(term) = &mut self.term {
            term.scheduler.unblock(now);
        }
    }

    pub fn volume_event(&mut self, event: Event<Volume>, now: Instant) {
        self.volume_news(News::Watched(event), now);
    }

    pub fn node_event(&mut self, event: Event<Node>, now: Instant) {
        let updates = self.cache.apply_node(event);
        let Some(term) = &mut self.term else { return };
        for node in updates.iter().filter_map(|update| update.after.as_ref()) {
            term.scheduler.wake_node(&node.meta.name, now);
        }
    }

    pub fn task_ended(&mut self, task: &Task, outcome: &Outcome, now: Instant) {
        let attachment = &task.attachment;
        match (&task.request, outcome) {
            (_, Outcome::Written(current) | Outcome::Attachment(Some(current))) => {
                self.attachment_news(News::Reply(current.clone()), now);
            }
            (_, Outcome::Volume(current)) => {
                let known = self.term.as_ref().and_then(|term| term.scheduler.volume_known_to(&attachment.meta.uid));
                self.volume_reply(known, current.clone(), now);
            }
            _ => {}
        }
        if let Outcome::Attachment(current) = outcome
            && current.as_ref().is_none_or(|current| current.meta.uid != attachment.meta.uid)
        {
            self.attachment_news(News::Missing(attachment.meta.clone()), now);
        }
        if let Some(term) = &mut self.term {
            term.scheduler.task_ended(task, outcome, &self.cache, now);
        }
    }

    /// `result` is what has the volume's name now, or `Err` with whether the failure was transient.
    pub fn release_ended(&mut self, volume: &Meta, result: Result<Option<Volume>, bool>, now: Instant) {
        let Some(term) = &mut self.term else { return };
        term.releases.ended(&volume.name, result.as_ref().err().copied(), now);
        term.scheduler.wake_volume(&volume.name, now);
        // The queue ignored whatever the watch brought while the write was in flight.
        if let Some(changed) = self.cache.volume(&volume.name).filter(|cached| cached.meta != *volume) {
            term.releases.notice(changed, self.cache.driver(), now);
        }
        if let Ok(current) = result {
            self.volume_reply(Some(volume.clone()), current, now);
        }
    }

    /// Begins a comparison with the driver's listing.
    pub fn audit(&self) -> Audit {
        let (mut audit, cache) = (Audit::default(), &self.cache);
        for attachment in cache.attachments() {
            audit.expect(cache.driver(), attachment, cache.volume_of(attachment), cache.node(&attachment.node));
        }
        audit
    }

    /// Repairs what a complete listing left out.
    pub fn audit_ended(&mut self, audit: Audit, now: Instant) {
        let Some(term) = &mut self.term else { return };
        for (name, uid) in term.repairs.due(audit.missing(), now) {
            if let Some(attachment) = self.cache.attachment(&name).filter(|found| found.meta.uid == uid) {
                term.scheduler.repair(attachment, now);
            }
        }
        term.scheduler.call_off_repairs(|uid| !term.repairs.is_omitted(uid), now);
    }

    /// Does all that can be done now. Call it after any other method, and at [`Self::next_due`].
    pub fn advance(&mut self, now: Instant) -> Vec<Effect> {
        let Some(term) = &mut self.term else { return Vec::new() };
        let mut context =
            scheduler::Context { cache: &mut self.cache, lists: &mut self.lists, releases: &mut term.releases, now };
        let mut effects = term.scheduler.advance(&mut context);
        if term.draining {
            return effects;
        }
        if self.lists.has_verified(term.first_list) {
            let is_in_work = |volume: &Text| term.scheduler.is_at_work_on(volume);
            effects.extend(term.releases.advance(&self.cache, is_in_work, now).into_iter().map(Effect::Release));
        }
        if self.lists.should_begin() {
            effects.push(Effect::Relist);
        }
        effects
    }

    pub fn next_due(&self) -> Option<Instant> {
        let term = self.term.as_ref().filter(|term| !term.draining)?;
        term.scheduler.next_due().into_iter().chain(term.releases.next_due()).min()
    }

    /// How many attachments wait for `operation`, and when the oldest was asked for, in seconds since 1970.
    pub fn backlog(&self, operation: Operation) -> (usize, Option<i64>) {
        self.term.as_ref().map_or((0, None), |term| term.scheduler.backlog().of(operation))
    }

    fn attachment_news(&mut self, news: News<Attachment>, now: Instant) {
        let updates = self.cache.apply_attachment(news);
        let Some(term) = &mut self.term else { return };
        for update in updates {
            if let Some(gone) = update.vanished() {
                term.scheduler.vanished(&gone.meta.uid, now);
            }
            if let Some(attachment) = &update.after {
                term.scheduler.notice(attachment, self.cache.driver(), now);
            }
            if let Some(volume) = update.before.and_then(|before| self.cache.volume_of(&before)) {
                term.releases.notice(volume, self.cache.driver(), now);
            }
        }
    }

    /// "Not found" is about the volume that was `known` before the request. The watch may since have brought a new one.
    fn volume_reply(&mut self, known: Option<Meta>, current: Option<Volume>, now: Instant) {
        if let Some(news) = current.map(News::Reply).or(known.map(News::Missing)) {
            self.volume_news(news, now);
        }
    }

    fn volume_news(&mut self, news: News<Volume>, now: Instant) {
        let updates = self.cache.apply_volume(news);
        let Some(term) = &mut self.term else { return };
        let driver = self.cache.driver();
        for update in updates {
            let Some(volume) = &update.after else { continue };
            term.releases.notice(volume, driver, now);
            if reconcile::volume::wakes(update.before.as_deref(), volume, driver) {
                term.scheduler.wake_volume(&volume.meta.name, now);
            }
        }
    }
}
