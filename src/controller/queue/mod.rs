//! A rate-limited work queue in the manner of client-go's, and the loop of its workers.
//!
//! A key is in the queue once, and with one worker at a time. Whatever it waits for, it waits here and holds no worker:
//!
//! | For | Where |
//! |---|---|
//! | A worker | [`order`] |
//! | Its disk | [`locks`] |
//! | Its next try | The timers that [`backoff`] sets, unless [`early`] picks it first or [`throttle`] puts it off |

mod backoff;
mod early;
mod keys;
mod locks;
mod order;
#[cfg(test)]
mod tests;
mod throttle;

use std::{
    cell::{Ref, RefCell},
    future::pending,
    rc::Rc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use self::keys::Keys;
pub use self::{backoff::Backoff, locks::Lock, order::Load};
use crate::{
    model::{Operation, Text},
    telemetry::QueueMetrics,
};

/// What a key is queued for. A key that is added for another job starts afresh.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub operation: Operation,
    /// Whether Kubernetes waits for it. It does not wait for a repair, or a detach from memory.
    pub is_awaited: bool,
    pub node: Text,
}

/// Why a worker gets a key now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Try {
    /// Or it has never got as far as the driver, and something that it depends on has changed.
    First,
    /// Its backoff has ended, or something that it depends on has changed.
    Again,
    /// Another key's success has given hope.
    Early,
}

/// What becomes of a key after a worker has had it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Forget,
    Retry,
    /// The API server is in trouble, which says nothing about this key.
    RetrySoon,
    At(Instant),
    /// It waits for the lock that it was refused.
    Locked,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallEnd {
    Succeeded,
    Failed,
    /// The driver or its storage takes no calls now, or not so many.
    TurnedAway,
    TimedOut,
}

/// How a queue paces its work.
#[derive(Clone, Copy)]
pub struct Pace {
    pub workers: usize,
    pub backoff: Backoff,
    /// That of a call.
    pub timeout: Duration,
}

/// Clones share the queue.
#[derive(Clone)]
pub struct WorkQueue<K>(Rc<Shared<K>>);

struct Shared<K> {
    keys: RefCell<Keys<K>>,
    changed: Notify,
    worker_finished: Notify,
}

impl<K: Ord + Clone> WorkQueue<K> {
    pub fn new(pace: Pace, metrics: QueueMetrics) -> Self {
        let keys = RefCell::new(Keys::new(pace, metrics));
        Self(Rc::new(Shared { keys, changed: Notify::new(), worker_finished: Notify::new() }))
    }

    /// The worker loop. Each worker takes a key, gives it to `sync`, and gives it back.
    pub async fn run(&self, sync: impl AsyncFn(&K, &Job, Try) -> Next) {
        let work = async |(key, job, kind): (K, Job, Try)| {
            let next = sync(&key, &job, kind).await;
            self.0.keys.borrow_mut().give_back(&key, next);
            self.0.worker_finished.notify_waiters();
        };
        let mut workers = FuturesUnordered::new();
        loop {
            let next_timer = self.0.keys.borrow_mut().end_backoffs();
            while let Some(taken) = self.0.keys.borrow_mut().take() {
                workers.push(work(taken));
            }
            tokio::select! {
                biased;
                Some(()) = workers.next() => {}
                () = self.0.changed.notified() => {}
                () = until(next_timer) => {}
            }
        }
    }

    /// Queues `key`, unless it is here for that job already. It shortens no backoff.
    pub fn add(&self, key: &K, job: Job) {
        self.change(|keys| keys.add(key, job));
    }

    /// Gives `key` a try now, or once its worker is done. Its backoff goes on regardless.
    pub fn wake(&self, key: &K) {
        self.change(|keys| keys.wake(key));
    }

    /// Like [`Self::wake`], but its next failure counts as the first.
    pub fn restart(&self, key: &K) {
        self.change(|keys| keys.restart(key));
    }

    /// Drops `key`, unless a worker has it.
    pub fn remove(&self, key: &K) {
        self.change(|keys| keys.remove(key));
    }

    pub fn is_running(&self, key: &K) -> bool {
        self.keys().is_running(key)
    }

    /// Gives the worker of `key` all of `locks` in place of those that it has, or else none.
    pub fn lock(&self, key: &K, locks: Vec<Lock>) -> bool {
        self.change(|keys| keys.lock(key, locks))
    }

    pub fn unlock(&self, key: &K, lock: &Lock) {
        self.change(|keys| keys.unlock(key, lock));
    }

    /// The worker of `key` tells how its call to the driver went.
    pub fn call_ended(&self, key: &K, end: CallEnd) {
        self.change(|keys| keys.call_ended(key, end));
    }

    /// While it is paused, no worker takes a key.
    pub fn set_paused(&self, is_paused: bool) {
        self.change(|keys| keys.is_paused = is_paused);
    }

    /// Waits until no worker has a key or could take one.
    pub async fn idle(&self) {
        while self.keys().is_busy() {
            self.0.worker_finished.notified().await;
        }
    }

    /// [`Self::run`] must have been dropped.
    pub fn clear(&self) {
        self.0.keys.borrow_mut().clear();
    }

    pub fn load(&self) -> Load {
        self.keys().order.load()
    }

    fn keys(&self) -> Ref<'_, Keys<K>> {
        self.0.keys.borrow()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Keys<K>) -> T) -> T {
        self.0.changed.notify_one();
        change(&mut self.0.keys.borrow_mut())
    }
}

pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
