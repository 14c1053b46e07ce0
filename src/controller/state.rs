//! All that the event handlers and the workers share. They run on one thread, and none holds it across an `await`.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use tokio::sync::Notify;

use super::{
    orphans::Orphans,
    queue::{Backoff, Job, Pace, WorkQueue},
    readiness::Readiness,
    report::Reporter,
};
use crate::{
    cache::Cache,
    config::Config,
    model::{Attachment, Clock, Driver, Key, Objects, Operation, Text},
    reconcile::{Memo, Policy, View},
    telemetry::Metrics,
};

pub struct State {
    pub cluster: Cluster,
    pub readiness: Readiness,
    pub orphans: Orphans,
    pub attachment_queue: WorkQueue<Key>,
    /// By the PersistentVolume's name.
    pub volume_queue: WorkQueue<Text>,
    /// The PersistentVolumes from which our finalizer is being removed right now.
    pub releasing: BTreeSet<Text>,
    pub reporter: Reporter,
    /// Told whenever the figures for the metrics may have changed.
    pub changed: Rc<Notify>,
}

/// What a [`View`] shows.
pub struct Cluster {
    pub driver: Driver,
    pub policy: Policy,
    pub cache: Cache,
    /// None outlives the term, since another replica may act before the next.
    pub memos: BTreeMap<Key, Memo>,
}

/// What there is to do about a key.
pub enum Task {
    Attach(Arc<Attachment>),
    Detach(Arc<Attachment>),
    /// With the attachment's last version.
    DetachFromMemory(Arc<Attachment>),
}

impl State {
    pub fn new(driver: Driver, config: &Config, clock: Clock, metrics: &Metrics, reporter: Reporter) -> Self {
        let backoff = Backoff { start: config.retry_interval_start, max: config.retry_interval_max };
        let pace = Pace { workers: config.worker_threads, backoff, timeout: config.timeout };
        let policy = Policy {
            default_fs_type: config.default_fstype.as_str().into(),
            prevent_multi_attach: config.prevent_multi_attach,
        };
        Self {
            cluster: Cluster { cache: Cache::new(driver.clone()), driver, policy, memos: BTreeMap::new() },
            readiness: Readiness::default(),
            orphans: Orphans::new(config, clock),
            attachment_queue: WorkQueue::new(pace, metrics.attachment_queue()),
            volume_queue: WorkQueue::new(pace, metrics.volume_queue()),
            releasing: BTreeSet::new(),
            reporter,
            changed: Rc::default(),
        }
    }

    /// The workers of the attachment queue have been cancelled.
    pub fn disconnect(&mut self) {
        self.readiness.disconnect();
        self.attachment_queue.clear();
        self.changed.notify_one();
    }

    pub fn end_term(&mut self) {
        self.readiness.end_term();
        self.cluster.memos.clear();
        self.stop_detaching_from_memory();
    }

    /// What is due for `key`, as far as this term may do it yet.
    pub fn task(&self, key: &Key) -> Option<Task> {
        let (Cluster { driver, policy, memos, .. }, readiness) = (&self.cluster, &self.readiness);
        let Some(attachment) = self.cluster.attachment(key) else {
            return self.orphans.remembered(key).filter(|_| readiness.has_caught_up()).map(Task::DetachFromMemory);
        };
        let memo = memos.get(key);
        let is_due = attachment.is_pending(driver) || memo.is_some_and(Memo::is_attaching_again);
        if !is_due || !readiness.leads() || memo.is_some_and(|memo| memo.is_gone) {
            return None;
        }
        match attachment.operation() {
            Operation::Attach if !policy.prevent_multi_attach => Some(Task::Attach(attachment)),
            _ if !readiness.has_caught_up() => None,
            Operation::Attach => Some(Task::Attach(attachment)),
            Operation::Detach => Some(Task::Detach(attachment)),
        }
    }

    /// Drops the memo of `key`, unless something may still depend on it.
    pub fn tidy_memo(&mut self, key: &Key) {
        let is_needed = match self.cluster.attachment(key) {
            Some(attachment) => attachment.is_pending(&self.cluster.driver) || !self.readiness.has_caught_up(),
            None => false,
        };
        if !is_needed && self.task(key).is_none() {
            self.cluster.memos.remove(key);
        }
    }
}

impl Cluster {
    pub fn view(&self) -> View<'_> {
        let Self { driver, policy, cache, memos } = self;
        View { driver, policy, objects: cache, memos }
    }

    /// As cached, unless it is gone or only others' finalizers keep it.
    pub fn attachment(&self, key: &Key) -> Option<Arc<Attachment>> {
        self.cache.attachment(&key.name).filter(|it| it.meta.uid == key.uid && !it.is_released(&self.driver))
    }

    pub fn memo(&mut self, attachment: &Attachment) -> &mut Memo {
        self.memos.entry(attachment.key()).or_default()
    }
}

impl Task {
    pub fn attachment(&self) -> &Arc<Attachment> {
        let (Self::Attach(attachment) | Self::Detach(attachment) | Self::DetachFromMemory(attachment)) = self;
        attachment
    }

    pub fn job(&self) -> Job {
        let (operation, is_awaited) = match self {
            Self::Attach(attachment) => (Operation::Attach, !attachment.attached),
            Self::Detach(_) => (Operation::Detach, true),
            Self::DetachFromMemory(_) => (Operation::Detach, false),
        };
        Job { operation, is_awaited, node: self.attachment().node.clone() }
    }
}
