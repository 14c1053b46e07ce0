//! The seven series that client-go keeps for a work queue.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use prometheus::{Gauge, Histogram, HistogramOpts, IntCounter, IntGauge, Opts, Registry};
use tokio::time::Instant;

use super::{lock, register};

/// One queue's metrics. Clones share them.
#[derive(Clone)]
pub struct QueueMetrics(Arc<Series>);

struct Series {
    depth: IntGauge,
    adds: IntCounter,
    retries: IntCounter,
    queue_duration: Histogram,
    work_duration: Histogram,
    unfinished_work: Gauge,
    longest_running: Gauge,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    next_id: u64,
    since: BTreeMap<u64, Instant>,
}

/// An item being worked on. Dropping it records the work's end, also when the work is cancelled.
#[must_use]
pub struct Work {
    queue: QueueMetrics,
    id: u64,
}

impl QueueMetrics {
    pub(super) fn new(registry: &Registry, queue: &str) -> Self {
        let opts = |name, help| Opts::new(name, help).subsystem("workqueue").const_label("name", queue);
        let counter = |name, help| register(registry, IntCounter::with_opts(opts(name, help)));
        let gauge = |name, help| register(registry, Gauge::with_opts(opts(name, help)));
        let histogram = |name, help| {
            let histogram = prometheus::exponential_buckets(1e-8, 10.0, 10)
                .and_then(|buckets| Histogram::with_opts(HistogramOpts::from(opts(name, help)).buckets(buckets)));
            register(registry, histogram)
        };
        Self(Arc::new(Series {
            depth: register(registry, IntGauge::with_opts(opts("depth", "Items that wait for a worker."))),
            adds: counter("adds_total", "Items added to the queue."),
            retries: counter("retries_total", "Items put back after a failure."),
            queue_duration: histogram("queue_duration_seconds", "How long items waited for a worker."),
            work_duration: histogram("work_duration_seconds", "How long items were worked on."),
            unfinished_work: gauge("unfinished_work_seconds", "Summed age of the work in progress."),
            longest_running: gauge("longest_running_processor_seconds", "Age of the oldest work in progress."),
            running: Mutex::default(),
        }))
    }

    pub fn added(&self) {
        self.0.adds.inc();
    }

    pub fn retried(&self) {
        self.0.retries.inc();
    }

    pub fn set_depth(&self, depth: usize) {
        self.0.depth.set(depth.try_into().unwrap_or(i64::MAX));
    }

    /// Records that a worker took an item that had `waited` in the queue.
    pub fn start(&self, waited: Duration) -> Work {
        self.0.queue_duration.observe(waited.as_secs_f64());
        let mut running = lock(&self.0.running);
        let id = running.next_id;
        running.next_id += 1;
        running.since.insert(id, Instant::now());
        Work { queue: self.clone(), id }
    }

    /// Ages are worked out for each scrape, so that an idle process needs no timer for them.
    pub(super) fn update_ages(&self) {
        let running = lock(&self.0.running);
        let ages = running.since.values().map(Instant::elapsed);
        self.0.unfinished_work.set(ages.clone().sum::<Duration>().as_secs_f64());
        self.0.longest_running.set(ages.max().unwrap_or_default().as_secs_f64());
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let series = &self.queue.0;
        if let Some(since) = lock(&series.running).since.remove(&self.id) {
            series.work_duration.observe(since.elapsed().as_secs_f64());
        }
    }
}
