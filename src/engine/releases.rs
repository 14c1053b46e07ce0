//! The queue of PersistentVolumes that our finalizer may leave.

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

use crate::{
    cache::Cache,
    model::{Driver, Meta, Text, Volume},
    queue::{Backoff, Timers},
    reconcile::volume::{Use, is_leaving, may_release},
    telemetry::{QueueMetrics, Work},
};

/// Leaves most requests in flight to attachments, which pods wait for.
const MAX_IN_FLIGHT: usize = 8;

pub struct Releases {
    backoff: Backoff,
    metrics: QueueMetrics,
    /// The volumes that are queued, in flight or backing off, with their failures so far.
    failures: HashMap<Text, u32>,
    queue: VecDeque<(Text, Instant)>,
    in_flight: HashMap<Text, Work>,
    timers: Timers,
}

impl Releases {
    pub fn new(backoff: Backoff, metrics: QueueMetrics) -> Self {
        let (failures, queue, in_flight, timers) = Default::default();
        Self { backoff, metrics, failures, queue, in_flight, timers }
    }

    pub fn notice(&mut self, volume: &Volume, driver: &Driver, now: Instant) {
        if is_leaving(volume, driver) && !self.failures.contains_key(&volume.meta.name) {
            self.failures.insert(volume.meta.name.clone(), 0);
            self.enqueue(volume.meta.name.clone(), now);
        }
    }

    pub fn is_in_flight(&self, name: &str) -> bool {
        self.in_flight.contains_key(name)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.next_due()
    }

    /// The volumes to release now. Call it only once the attachments have been listed in this term.
    pub fn advance(&mut self, cache: &Cache, is_in_work: impl Fn(&Text) -> bool, now: Instant) -> Vec<Meta> {
        while let Some(name) = self.timers.pop_due(now) {
            self.enqueue(name, now);
        }
        let mut begun = Vec::new();
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some((name, since)) = self.queue.pop_front()
        {
            let work = self.metrics.start(now - since);
            let usage = Use { listed: true, named: cache.is_named(&name) || is_in_work(&name) };
            if let Some(volume) = cache.volume(&name).filter(|volume| may_release(volume, cache.driver(), usage)) {
                begun.push(volume.meta.clone());
                self.in_flight.insert(name, work);
            } else {
                self.failures.remove(&name);
            }
        }
        self.metrics.set_depth(self.queue.len());
        begun
    }

    /// `failure` tells whether it was transient.
    pub fn ended(&mut self, name: &Text, failure: Option<bool>, now: Instant) {
        self.in_flight.remove(name);
        let (Some(transient), Some(failures)) = (failure, self.failures.get_mut(name)) else {
            // If the write was outdated, the reply updates the cache, and the volume is noticed again.
            self.failures.remove(name);
            return;
        };
        let backoff = if transient { self.backoff.brief() } else { self.backoff };
        self.timers.set(now + backoff.delay(*failures, fastrand::f64()), name);
        *failures = failures.saturating_add(1);
        self.metrics.retried();
    }

    fn enqueue(&mut self, name: Text, now: Instant) {
        self.metrics.added();
        self.queue.push_back((name, now));
    }
}
