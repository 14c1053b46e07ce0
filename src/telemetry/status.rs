//! The metrics that say what is stuck. Their label sets are bounded, and their ages are worked out for each scrape.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use prometheus::{Gauge, GaugeVec, Opts, Registry};
use tokio::time::Instant;

use super::{lock, register};
use crate::model::{Attachment, Operation, OrphanKind, Text};

/// How many failing nodes are named.
const MAX_NODES: usize = 5;
/// A call that was on its way when the whole back end failed may still succeed. That must not single out a node.
const OVERLAP: Duration = Duration::from_secs(60);

/// What the leader is doing. The arrays are by [`Operation`] and by [`OrphanKind`].
#[derive(Default)]
pub struct Status {
    pub is_standby: bool,
    /// How many attachments Kubernetes waits for, and the oldest.
    pub pending: [(usize, Option<Arc<Attachment>>); 2],
    pub slots: [u32; 2],
    pub suspect_nodes: usize,
    /// The nodes on which no call has succeeded since one failed, and when that was.
    pub failing_nodes: Vec<(Text, Instant)>,
    pub orphans: [usize; 4],
    pub multi_attached: usize,
}

/// When a call of one operation last succeeded, and last failed, for any node.
#[derive(Clone, Copy, Default)]
struct LastCalls {
    success: Option<Instant>,
    failure: Option<Instant>,
}

/// Whether the fault of a node that has failed `since` then is its own: what fails has since succeeded elsewhere.
fn others_succeed(last_calls: &[LastCalls; 2], since: Instant) -> bool {
    let has_succeeded = |calls: &LastCalls| calls.success.is_some_and(|at| at > since + OVERLAP);
    let has_failed = |calls: &LastCalls| calls.failure.is_some_and(|at| at + OVERLAP > since);
    last_calls.iter().any(has_succeeded) && last_calls.iter().all(|calls| has_succeeded(calls) || !has_failed(calls))
}

pub(super) struct StatusMetrics {
    status: Mutex<Status>,
    last_calls: Mutex<[LastCalls; 2]>,
    pending: GaugeVec,
    oldest_age: GaugeVec,
    oldest_info: GaugeVec,
    slots: GaugeVec,
    suspect_nodes: Gauge,
    failing_nodes: GaugeVec,
    failing_age: GaugeVec,
    multi_attached: Gauge,
    orphans: GaugeVec,
}

impl StatusMetrics {
    pub fn new(registry: &Registry) -> Self {
        let opts = |name, help| Opts::new(name, help).namespace("csi_attacher");
        let gauges = |name, help, labels: &[&str]| register(registry, GaugeVec::new(opts(name, help), labels));
        Self {
            status: Mutex::default(),
            last_calls: Mutex::default(),
            pending: gauges("pending_operations", "Operations asked for and unfinished.", &["operation"]),
            oldest_age: gauges("oldest_pending_seconds", "Age of the oldest unfinished operation.", &["operation"]),
            oldest_info: gauges(
                "oldest_pending_info",
                "Always 1; names the oldest.",
                &["operation", "volume", "node_name"],
            ),
            slots: gauges("slots_in_use", "Calls to the driver in flight.", &["operation"]),
            suspect_nodes: register(registry, Gauge::with_opts(opts("suspect_nodes", "Nodes whose calls time out."))),
            failing_nodes: gauges("failing_nodes", "Nodes for which every call fails.", &["others_succeed"]),
            failing_age: gauges(
                "node_failing_seconds",
                "How long every call for a node has failed.",
                &["node_name", "others_succeed"],
            ),
            multi_attached: register(
                registry,
                Gauge::with_opts(opts("multi_attached_volumes", "Single-node disks on two nodes.")),
            ),
            orphans: gauges("orphans", "Disks that may be published to a node with no attachment.", &["kind"]),
        }
    }

    pub fn set(&self, mut status: Status) {
        status.failing_nodes.sort_by_key(|(_, since)| *since);
        *lock(&self.status) = status;
    }

    pub fn note_call(&self, operation: Operation, succeeded: bool) {
        let calls = &mut lock(&self.last_calls)[operation as usize];
        *(if succeeded { &mut calls.success } else { &mut calls.failure }) = Some(Instant::now());
    }

    pub fn refresh(&self, now: jiff::Timestamp, has_driver: bool) {
        let status = lock(&self.status);
        // A standby leaves what waits to the leader. But without a driver nobody leads, and then it matters most.
        let pending = if status.is_standby && has_driver { &Default::default() } else { &status.pending };
        self.oldest_info.reset();
        for operation in Operation::ALL {
            let (verb, (count, oldest)) = (operation.verb(), &pending[operation as usize]);
            let age = oldest.as_ref().map_or(0.0, |it| now.as_duration().as_secs_f64() - it.requested_at as f64);
            self.pending.with_label_values(&[verb]).set(*count as f64);
            self.oldest_age.with_label_values(&[verb]).set(age.max(0.0));
            self.slots.with_label_values(&[verb]).set(status.slots[operation as usize].into());
            if let Some(oldest) = oldest {
                let volume = oldest.volume_name().unwrap_or(&oldest.meta.name);
                self.oldest_info.with_label_values(&[verb, volume, &oldest.node]).set(1.0);
            }
        }
        self.suspect_nodes.set(status.suspect_nodes as f64);
        self.multi_attached.set(status.multi_attached as f64);
        self.refresh_failing(&status.failing_nodes);
        for kind in OrphanKind::ALL {
            self.orphans.with_label_values(&[kind.name()]).set(status.orphans[kind as usize] as f64);
        }
    }

    fn refresh_failing(&self, oldest_first: &[(Text, Instant)]) {
        let last_calls = *lock(&self.last_calls);
        let alone = oldest_first.iter().filter(|(_, since)| others_succeed(&last_calls, *since)).count();
        self.failing_nodes.with_label_values(&["true"]).set(alone as f64);
        self.failing_nodes.with_label_values(&["false"]).set((oldest_first.len() - alone) as f64);
        self.failing_age.reset();
        for (node, since) in oldest_first.iter().take(MAX_NODES) {
            let labels = [&**node, if others_succeed(&last_calls, *since) { "true" } else { "false" }];
            self.failing_age.with_label_values(&labels).set(since.elapsed().as_secs_f64());
        }
    }
}
