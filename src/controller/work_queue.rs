//! A rate-limited work queue in the manner of client-go's, and the loop of its workers.
//!
//! A key is in the queue once and with one worker at a time. If it is added while a worker has it, it comes again.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    pin::pin,
    rc::Rc,
};

use futures::{StreamExt, stream};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::backoff::Backoff;
use crate::{
    reconcile::Retry,
    telemetry::{QueueMetrics, Work},
};

/// What becomes of a key after a worker has had it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Forget,
    Requeue(Retry),
    /// It waits for a lock, a slot or a list, and occupies no worker. Whoever ends the wait adds it again.
    Park,
}

/// Clones share the queue.
#[derive(Clone)]
pub struct WorkQueue<K>(Rc<Shared<K>>);

struct Shared<K> {
    keys: RefCell<Keys<K>>,
    backoff: Backoff,
    metrics: QueueMetrics,
    added: Notify,
    worker_finished: Notify,
}

struct Keys<K> {
    entries: BTreeMap<K, Entry>,
    queue: VecDeque<K>,
    timers: BTreeSet<(Instant, K)>,
    parked: usize,
    processing: usize,
}

#[derive(Default)]
struct Entry {
    stage: Stage,
    /// When its backoff ends.
    due: Option<Instant>,
    /// How often it has been requeued, for each kind of [`Retry`].
    retries: [u32; 2],
    /// Times the attempt, for the metrics.
    work: Option<Work>,
}

#[derive(Default)]
enum Stage {
    #[default]
    BackingOff,
    Queued(Instant),
    Processing,
    /// Added again while a worker has it.
    Dirty,
    Parked,
}

impl<K: Ord + Clone> WorkQueue<K> {
    pub fn new(backoff: Backoff, metrics: QueueMetrics) -> Self {
        let (keys, added, worker_finished) = Default::default();
        Self(Rc::new(Shared { keys, backoff, metrics, added, worker_finished }))
    }

    /// The worker loop. Up to `workers` keys at a time are taken, given to `sync`, and then forgotten or added again.
    pub async fn run(&self, workers: usize, sync: impl AsyncFn(&K) -> Next) {
        let keys = stream::repeat(()).then(|()| self.get());
        let work = async |key: K| {
            match sync(&key).await {
                Next::Forget => self.forget(&key),
                Next::Requeue(retry) => self.add_rate_limited(&key, retry),
                Next::Park => return self.done(key, Stage::Parked),
            }
            self.done(key, Stage::BackingOff);
        };
        keys.for_each_concurrent(workers, work).await;
    }

    /// Has a worker look at `key` as soon as one is free. A backoff that it is in goes on regardless.
    pub fn add(&self, key: &K) {
        self.enqueue(key, VecDeque::push_back);
    }

    /// For a key that has been given a lock or a slot, which others wait for.
    pub fn add_first(&self, key: &K) {
        self.enqueue(key, VecDeque::push_front);
        let keys = &mut *self.0.keys.borrow_mut();
        if keys.queue.front() != Some(key)
            && keys.entries.get(key).is_some_and(|it| matches!(it.stage, Stage::Queued(_)))
        {
            let at = keys.queue.iter().position(|queued| queued == key);
            at.and_then(|at| keys.queue.remove(at)).into_iter().for_each(|key| keys.queue.push_front(key));
        }
    }

    pub fn add_unless_backing_off(&self, key: &K) {
        if self.0.keys.borrow().entries.get(key).is_none_or(|entry| entry.due.is_none()) {
            self.add(key);
        }
    }

    /// The worker that has `key` has just looked at it afresh, so it need not come again for having been added.
    pub fn acknowledge(&self, key: &K) {
        if let Some(entry @ Entry { stage: Stage::Dirty, .. }) = self.0.keys.borrow_mut().entries.get_mut(key) {
            entry.stage = Stage::Processing;
        }
    }

    /// Ends the backoff of `key`, so that its next failure counts as the first.
    pub fn forget(&self, key: &K) {
        let keys = &mut *self.0.keys.borrow_mut();
        let Some(entry) = keys.entries.get_mut(key) else { return };
        entry.retries = [0; 2];
        entry.due.take().map(|due| keys.timers.remove(&(due, key.clone())));
    }

    /// Returns whether it had to wait for the moment when no key is queued or with a worker.
    pub async fn idle(&self) -> bool {
        let is_busy = || matches!(&*self.0.keys.borrow(), keys if keys.processing > 0 || !keys.queue.is_empty());
        let was_busy = is_busy();
        while is_busy() {
            self.0.worker_finished.notified().await;
        }
        was_busy
    }

    /// No worker may be running.
    pub fn clear(&self) {
        self.0.keys.take();
        self.0.metrics.set_depth(0);
    }

    fn enqueue(&self, key: &K, push: fn(&mut VecDeque<K>, K)) {
        let keys = &mut *self.0.keys.borrow_mut();
        let entry = keys.entries.entry(key.clone()).or_default();
        match entry.stage {
            Stage::Queued(_) | Stage::Dirty => return,
            Stage::Processing => return entry.stage = Stage::Dirty,
            Stage::Parked => keys.parked -= 1,
            Stage::BackingOff => self.0.metrics.added(),
        }
        entry.stage = Stage::Queued(Instant::now());
        push(&mut keys.queue, key.clone());
        self.0.metrics.set_depth(keys.queue.len() + keys.parked);
        self.0.added.notify_one();
    }

    async fn get(&self) -> K {
        loop {
            while let Some(key) = self.pop_due() {
                self.add(&key);
            }
            if let Some(key) = self.pop() {
                return key;
            }
            let (added, due) =
                (pin!(self.0.added.notified()), self.0.keys.borrow().timers.first().map(|(due, _)| *due));
            match due {
                Some(due) => _ = timeout_at(due, added).await,
                None => added.await,
            }
        }
    }

    fn pop_due(&self) -> Option<K> {
        let keys = &mut *self.0.keys.borrow_mut();
        keys.timers.first().filter(|(due, _)| *due <= Instant::now())?;
        let (_, key) = keys.timers.pop_first()?;
        keys.entries.get_mut(&key)?.due = None;
        Some(key)
    }

    fn pop(&self) -> Option<K> {
        let keys = &mut *self.0.keys.borrow_mut();
        let key = keys.queue.pop_front()?;
        let entry = keys.entries.get_mut(&key)?;
        if let Stage::Queued(since) = std::mem::replace(&mut entry.stage, Stage::Processing) {
            entry.work.get_or_insert_with(|| self.0.metrics.start(since.elapsed()));
        }
        keys.processing += 1;
        self.0.metrics.set_depth(keys.queue.len() + keys.parked);
        Some(key)
    }

    /// A try that came before the backoff ended leaves that backoff as it is, unless the next try is due sooner.
    fn add_rate_limited(&self, key: &K, retry: Retry) {
        let keys = &mut *self.0.keys.borrow_mut();
        let Some(entry) = keys.entries.get_mut(key) else { return };
        self.0.metrics.retried();
        let backoff = if retry == Retry::Soon { self.0.backoff.brief() } else { self.0.backoff };
        let retries = &mut entry.retries[retry as usize];
        let due = Instant::now() + backoff.delay(*retries, fastrand::f64());
        if entry.due.is_some_and(|pending| retry == Retry::AfterBackoff || pending <= due) {
            return;
        }
        *retries = retries.saturating_add(1);
        entry.due.replace(due).map(|pending| keys.timers.remove(&(pending, key.clone())));
        keys.timers.insert((due, key.clone()));
        self.0.added.notify_one();
    }

    fn done(&self, key: K, stage: Stage) {
        let mut keys = self.0.keys.borrow_mut();
        let is_parked = matches!(stage, Stage::Parked);
        let Some(entry) = keys.entries.get_mut(&key) else { return };
        let was_added = matches!(std::mem::replace(&mut entry.stage, stage), Stage::Dirty);
        entry.work.take_if(|_| !is_parked);
        if !is_parked && entry.due.is_none() {
            keys.entries.remove(&key);
        }
        keys.processing -= 1;
        keys.parked += usize::from(is_parked);
        self.0.metrics.set_depth(keys.queue.len() + keys.parked);
        drop(keys);
        if was_added {
            self.add(&key);
        }
        self.0.worker_finished.notify_waiters();
    }
}

impl<K> Default for Keys<K> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), queue: VecDeque::new(), timers: BTreeSet::new(), parked: 0, processing: 0 }
    }
}
