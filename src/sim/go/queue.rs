//! client-go's rate-limited work queue: first in, first out, with a backoff for each key that doubles exactly.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use futures::{StreamExt, future::join, stream};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::{config::Config, model::Text};

#[derive(Default)]
pub struct Queue {
    keys: RefCell<Keys>,
    added: Notify,
    delayed: Notify,
}

#[derive(Default)]
struct Keys {
    line: VecDeque<Text>,
    dirty: BTreeSet<Text>,
    processing: BTreeSet<Text>,
    failures: BTreeMap<Text, u32>,
    timers: BTreeSet<(Instant, Text)>,
    has_timer: BTreeMap<Text, Instant>,
}

impl Queue {
    /// A backoff neither stops this nor is ended by it.
    pub fn add(&self, key: &Text) {
        let keys = &mut *self.keys.borrow_mut();
        if keys.dirty.insert(key.clone()) && !keys.processing.contains(key) {
            keys.line.push_back(key.clone());
            self.added.notify_one();
        }
    }

    /// `sync` returns `None` on failure.
    pub async fn run(&self, config: &Config, sync: impl AsyncFn(&Text) -> Option<()>) {
        let work = async |key: Text| {
            match sync(&key).await {
                Some(()) => _ = self.keys.borrow_mut().failures.remove(&key),
                None => self.add_rate_limited(&key, config),
            }
            let keys = &mut *self.keys.borrow_mut();
            keys.processing.remove(&key);
            if keys.dirty.contains(&key) {
                keys.line.push_back(key);
                self.added.notify_one();
            }
        };
        let workers = stream::repeat(()).then(|()| self.get()).for_each_concurrent(config.worker_threads, work);
        join(workers, self.end_backoffs()).await;
    }

    async fn get(&self) -> Text {
        loop {
            if let keys = &mut *self.keys.borrow_mut()
                && let Some(key) = keys.line.pop_front()
            {
                keys.dirty.remove(&key);
                keys.processing.insert(key.clone());
                return key;
            }
            self.added.notified().await;
        }
    }

    /// Of two timers for one key, the earlier counts.
    fn add_rate_limited(&self, key: &Text, config: &Config) {
        let keys = &mut *self.keys.borrow_mut();
        let failures = keys.failures.entry(key.clone()).or_default();
        let wait = config.retry_interval_start.saturating_mul(2_u32.saturating_pow(*failures));
        *failures += 1;
        let mut due = Instant::now() + wait.min(config.retry_interval_max);
        if let Some(earlier) = keys.has_timer.remove(key) {
            keys.timers.remove(&(earlier, key.clone()));
            due = due.min(earlier);
        }
        keys.has_timer.insert(key.clone(), due);
        keys.timers.insert((due, key.clone()));
        self.delayed.notify_one();
    }

    async fn end_backoffs(&self) {
        loop {
            let first = self.keys.borrow().timers.first().cloned();
            match first {
                Some((due, key)) if due <= Instant::now() => {
                    self.keys.borrow_mut().timers.pop_first();
                    self.keys.borrow_mut().has_timer.remove(&key);
                    self.add(&key);
                }
                _ => {
                    let due = first.map_or(Instant::now() + Duration::from_secs(86_400), |(due, _)| due);
                    _ = timeout_at(due, self.delayed.notified()).await;
                }
            }
        }
    }
}
