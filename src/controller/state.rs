//! All that the event handlers and the workers share. They run on one thread, and none holds it across an `await`.

use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use super::{
    admission::Admission,
    backoff::Backoff,
    key::Key,
    locks::VolumeLocks,
    reporter::Reporter,
    waiters::{Topic, Waiters},
    work_queue::WorkQueue,
};
use crate::{
    cache::Cache,
    config::Config,
    model::{Attachment, Clock, Driver, Text},
    reconcile::{Knowledge, Policy, Progress, View, drift::Unexpected, orphan::Orphans},
    telemetry::Metrics,
};

pub struct State {
    pub cluster: Cluster,
    pub orphans: Orphans,
    pub attachment_queue: WorkQueue<Key>,
    /// By the PersistentVolume's name.
    pub volume_queue: WorkQueue<Text>,
    pub term: TermState,
    pub reporter: Reporter,
    /// Told whenever the figures for the metrics may have changed.
    pub changed: Rc<Notify>,
}

/// What a [`View`] shows.
pub struct Cluster {
    pub driver: Driver,
    pub cache: Cache,
    pub knowledge: Knowledge,
    policy: Policy,
    clock: Clock,
}

/// What a leader is doing. None of it outlives the term, since another replica may act before the next.
pub struct TermState {
    pub role: Role,
    pub items: BTreeMap<Key, Box<WorkItem>>,
    pub locks: VolumeLocks,
    pub admission: Admission,
    pub waiters: Waiters,
    /// By node ID: the node's name, and since when all its calls have failed.
    pub failing: BTreeMap<Text, (Text, Instant)>,
    /// The orphans that only the driver's listing shows.
    pub listed_orphans: Unexpected,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Only keeps the cache warm.
    Standby,
    Leading,
    /// Only stores the results of what has been done.
    Draining,
}

/// The work on one key, from when it is noticed until nothing is left to do.
#[derive(Default)]
pub struct WorkItem {
    /// As cached. `None` for an orphan, and once the attachment is gone.
    pub attachment: Option<Arc<Attachment>>,
    pub progress: Progress,
    /// The node ID that it last asked to call the driver about.
    pub node_id: Option<Text>,
    pub secret_read_at: Option<Instant>,
}

impl State {
    pub fn new(driver: Driver, config: &Config, clock: Clock, metrics: &Metrics, reporter: Reporter) -> Self {
        let policy = Policy {
            default_fs_type: config.default_fstype.as_str().into(),
            prevent_multi_attach: config.prevent_multi_attach,
        };
        let backoff = Backoff::of_retries(config);
        Self {
            cluster: Cluster {
                cache: Cache::new(driver.clone()),
                driver,
                knowledge: Knowledge::default(),
                policy,
                clock,
            },
            orphans: Orphans::default(),
            attachment_queue: WorkQueue::new(backoff, metrics.attachment_queue()),
            volume_queue: WorkQueue::new(backoff, metrics.volume_queue()),
            term: TermState::new(config.worker_threads, config.timeout),
            reporter,
            changed: Rc::default(),
        }
    }

    pub fn end_term(&mut self, config: &Config) {
        self.term = TermState::new(config.worker_threads, config.timeout);
        self.cluster.knowledge = Knowledge::default();
        self.orphans.term_ended().iter().for_each(|orphan| self.reporter.orphan_abandoned(orphan));
        self.attachment_queue.clear();
        self.volume_queue.clear();
        self.changed.notify_one();
    }

    /// Changes what the leader knows, and lets the keys that wait for that look again.
    pub fn learn(&mut self, change: impl FnOnce(&mut Knowledge)) {
        if self.term.role != Role::Standby {
            change(&mut self.cluster.knowledge);
            self.wake_all(Topic::Knowledge);
        }
    }

    pub fn wake_all(&self, topic: Topic) {
        self.term.waiters.of(topic).for_each(|key| self.attachment_queue.add(key));
    }

    /// Hands on the lock and the slot of `key`, or ends its wait for them.
    pub fn release(&mut self, key: &Key) {
        self.term.admission.leave(key, Instant::now());
        let granted = self.term.locks.release(key);
        self.resume(granted);
        if let Some(item) = self.term.items.get_mut(key) {
            item.progress.set_lock(None);
        }
    }

    /// Queues the keys that have been `granted` a lock, and those that have been admitted.
    pub fn resume(&mut self, granted: Vec<Key>) {
        granted
            .iter()
            .chain(&self.term.admission.take_admitted())
            .rev()
            .for_each(|key| self.attachment_queue.add_first(key));
    }
}

impl Cluster {
    pub fn view(&self) -> View<'_> {
        let Self { driver, cache, knowledge, policy, clock } = self;
        View { driver, policy, objects: cache, knowledge, now: clock() }
    }
}

impl TermState {
    fn new(slots: usize, timeout: Duration) -> Self {
        let (items, locks, waiters, failing, listed_orphans) = Default::default();
        let admission = Admission::new(slots, timeout);
        Self { role: Role::Standby, items, locks, admission, waiters, failing, listed_orphans }
    }
}
