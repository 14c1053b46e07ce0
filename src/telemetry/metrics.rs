//! The Prometheus metrics. Those that the Go attacher has too keep its names, labels and buckets.

use std::{sync::Arc, time::Duration};

use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder, proto::MetricFamily,
};

use super::{
    queue_metrics::QueueMetrics,
    register,
    status::{Status, StatusMetrics},
};
use crate::model::{Attachment, Operation};

/// A request is dated in whole seconds, and an outage can last for hours.
const WAIT_BUCKETS: [f64; 12] = [1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];
const CALL_BUCKETS: [f64; 13] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 25.0, 50.0, 120.0, 300.0, 600.0];

/// All metrics of the process. Clones share them.
#[derive(Clone)]
pub struct Metrics(Arc<Families>);

struct Families {
    registry: Registry,
    calls: HistogramVec,
    /// The same family with the label `migrated`. A registry allows a name only one set of labels, so it has its own.
    migratable_calls: HistogramVec,
    migratable_registry: Registry,
    waits: HistogramVec,
    attachment_queue: QueueMetrics,
    volume_queue: QueueMetrics,
    leader: IntGaugeVec,
    driver_connected: IntGauge,
    driver_name: IntGaugeVec,
    blind: IntGaugeVec,
    dropped_log_lines: IntCounter,
    status: StatusMetrics,
}

impl Metrics {
    pub fn new() -> Self {
        let (registry, migratable_registry) = (Registry::new(), Registry::new());
        let call_labels = ["driver_name", "method_name", "grpc_status_code", "migrated"];
        let calls = |registry, labels| {
            let opts = HistogramOpts::new("csi_sidecar_operations_seconds", "Duration of calls to the CSI driver.");
            register(registry, HistogramVec::new(opts.buckets(CALL_BUCKETS.to_vec()), labels))
        };
        let gauges = |name, help, label| register(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]));

        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
            .expect("the registry is empty");
        gauges("csi_attacher_build_info", "Always 1; the label has the version.", "version")
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let connected = IntGauge::new("csi_attacher_driver_connected", "1 while the CSI driver is connected.");
        let help = "Time from the request for an attach or detach to its success.";
        let waits = HistogramOpts::new("csi_attacher_operation_duration_seconds", help).buckets(WAIT_BUCKETS.to_vec());
        let waits = register(&registry, HistogramVec::new(waits, &["operation"]));
        // A series that is born with its first sample would hide that sample from `rate`.
        Operation::ALL.iter().for_each(|operation| drop(waits.with_label_values(&[operation.verb()])));

        Self(Arc::new(Families {
            waits,
            calls: calls(&registry, &call_labels[..3]),
            migratable_calls: calls(&migratable_registry, &call_labels),
            attachment_queue: QueueMetrics::new(&registry, "csi-attacher-va"),
            volume_queue: QueueMetrics::new(&registry, "csi-attacher-pv"),
            leader: gauges("leader_election_master_status", "1 while this replica holds the Lease.", "name"),
            driver_connected: register(&registry, connected),
            driver_name: gauges(
                "csi_attacher_driver_info",
                "Always 1; the label has the driver's name.",
                "driver_name",
            ),
            blind: gauges("csi_attacher_blind", "1 while all lists and watches of the resource fail.", "resource"),
            dropped_log_lines: register(
                &registry,
                IntCounter::new("csi_attacher_dropped_log_lines_total", "Log lines that nobody read in time."),
            ),
            status: StatusMetrics::new(&registry),
            registry,
            migratable_registry,
        }))
    }

    /// Records a call to the driver. `migrated` is `Some` for the drivers that replace an in-tree plugin.
    pub fn observe_call(&self, driver: &str, method: &str, code: &str, migrated: Option<bool>, took: Duration) {
        let series = match migrated {
            None => self.0.calls.with_label_values(&[driver, method, code]),
            Some(migrated) => self.0.migratable_calls.with_label_values(&[driver, method, code, &migrated.to_string()]),
        };
        series.observe(took.as_secs_f64());
        match method.rsplit('/').next() {
            Some("ControllerPublishVolume") => self.0.status.note_call(Operation::Attach, code == "OK"),
            Some("ControllerUnpublishVolume") => self.0.status.note_call(Operation::Detach, code == "OK"),
            _ => {}
        }
    }

    /// Records the whole wait for an operation that has now succeeded.
    pub fn observe_wait(&self, attachment: &Attachment) {
        let waited = jiff::Timestamp::now().as_duration().as_secs_f64() - attachment.requested_at as f64;
        self.0.waits.with_label_values(&[attachment.operation().verb()]).observe(waited.max(0.0));
    }

    pub fn attachment_queue(&self) -> QueueMetrics {
        self.0.attachment_queue.clone()
    }

    pub fn volume_queue(&self) -> QueueMetrics {
        self.0.volume_queue.clone()
    }

    pub fn dropped_log_lines(&self) -> IntCounter {
        self.0.dropped_log_lines.clone()
    }

    pub fn set_leader(&self, leading: bool) {
        // Go's sidecar gives its election no name, and queries may match on that.
        self.0.leader.with_label_values(&[""]).set(leading.into());
    }

    pub fn set_driver_connected(&self, connected: bool) {
        self.0.driver_connected.set(connected.into());
    }

    pub fn set_driver_name(&self, name: &str) {
        self.0.driver_name.reset();
        self.0.driver_name.with_label_values(&[name]).set(1);
    }

    pub fn set_blind(&self, resource: &str, blind: bool) {
        self.0.blind.with_label_values(&[resource]).set(blind.into());
    }

    pub fn set_status(&self, status: Status) {
        self.0.status.set(status);
    }

    /// Every metric as of now, in Prometheus' text format.
    pub(super) fn render(&self) -> prometheus::Result<String> {
        TextEncoder.encode_to_string(&self.gather())
    }

    fn gather(&self) -> Vec<MetricFamily> {
        self.0.attachment_queue.update_ages();
        self.0.volume_queue.update_ages();
        self.0.status.refresh(jiff::Timestamp::now(), self.0.driver_connected.get() == 1);

        let mut families = self.0.registry.gather();
        for mut extra in self.0.migratable_registry.gather() {
            match families.iter_mut().find(|family| family.name() == extra.name()) {
                Some(family) => family.mut_metric().extend(extra.take_metric()),
                None => families.push(extra),
            }
        }
        #[cfg(target_os = "linux")]
        refine_cpu_time(&mut families);
        families
    }
}

/// The process collector counts whole seconds, which would turn the rate of a quiet process into rare spikes.
#[cfg(target_os = "linux")]
fn refine_cpu_time(families: &mut [MetricFamily]) {
    let Ok(stat) = procfs::process::Process::myself().and_then(|process| process.stat()) else { return };
    let mut seconds = prometheus::proto::Counter::default();
    seconds.set_value((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64);
    let cpu = families.iter_mut().find(|family| family.name() == "process_cpu_seconds_total");
    if let Some(metric) = cpu.and_then(|family| family.mut_metric().first_mut()) {
        metric.set_counter(seconds);
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests;
