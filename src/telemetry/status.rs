//! The metrics that say what is stuck. Their label sets are bounded, and their ages are worked out for each scrape.

use std::sync::{Arc, Mutex};

use prometheus::{Gauge, GaugeVec, Opts, Registry};
use tokio::time::Instant;

use super::{lock, register};
use crate::model::{Attachment, Operation, OrphanKind, Text};

/// How many failing nodes are named.
const MAX_NODES: usize = 5;

/// What the leader is doing. The arrays are by [`Operation`] and by [`OrphanKind`].
#[derive(Default)]
pub struct Status {
    /// How many attachments Kubernetes waits for, and the oldest.
    pub pending: [(usize, Option<Arc<Attachment>>); 2],
    pub slots: [u32; 2],
    pub suspect_nodes: usize,
    /// The nodes on which no call has succeeded since one failed, and when that was.
    pub failing_nodes: Vec<(Text, Instant)>,
    pub orphans: [usize; 4],
}

pub(super) struct StatusMetrics {
    status: Mutex<Status>,
    pending: GaugeVec,
    oldest_age: GaugeVec,
    oldest_info: GaugeVec,
    slots: GaugeVec,
    suspect_nodes: Gauge,
    failing_nodes: GaugeVec,
    orphans: GaugeVec,
}

impl StatusMetrics {
    pub fn new(registry: &Registry) -> Self {
        let opts = |name, help| Opts::new(name, help).namespace("csi_attacher");
        let gauges = |name, help, labels: &[&str]| register(registry, GaugeVec::new(opts(name, help), labels));
        Self {
            status: Mutex::default(),
            pending: gauges("pending_operations", "Operations asked for and unfinished.", &["operation"]),
            oldest_age: gauges("oldest_pending_seconds", "Age of the oldest unfinished operation.", &["operation"]),
            oldest_info: gauges(
                "oldest_pending_info",
                "Always 1; names the oldest.",
                &["operation", "volume", "node_name"],
            ),
            slots: gauges("slots_in_use", "Calls to the driver in flight.", &["operation"]),
            suspect_nodes: register(registry, Gauge::with_opts(opts("suspect_nodes", "Nodes whose calls time out."))),
            failing_nodes: gauges("node_failing_seconds", "How long every call for a node has failed.", &["node_name"]),
            orphans: gauges("orphans", "Disks that may be published to a node with no attachment.", &["kind"]),
        }
    }

    pub fn set(&self, mut status: Status) {
        status.failing_nodes.sort_by_key(|(_, since)| *since);
        status.failing_nodes.truncate(MAX_NODES);
        *lock(&self.status) = status;
    }

    pub fn refresh(&self, now: jiff::Timestamp) {
        let status = lock(&self.status);
        self.oldest_info.reset();
        for operation in Operation::ALL {
            let (verb, (count, oldest)) = (operation.verb(), &status.pending[operation as usize]);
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
        self.failing_nodes.reset();
        for (node, since) in status.failing_nodes.iter().rev() {
            self.failing_nodes.with_label_values(&[&**node]).set(since.elapsed().as_secs_f64());
        }
        for kind in OrphanKind::ALL {
            self.orphans.with_label_values(&[kind.name()]).set(status.orphans[kind as usize] as f64);
        }
    }
}
