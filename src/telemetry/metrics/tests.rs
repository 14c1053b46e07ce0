use std::collections::BTreeSet;

use tokio::time::advance;

use super::*;
use crate::model::{Attachment, fixtures};

const PUBLISH: &str = "/csi.v1.Controller/ControllerPublishVolume";
const SECOND: Duration = Duration::from_secs(1);

fn value(metrics: &Metrics, series: &str) -> f64 {
    let text = metrics.render().unwrap();
    let sample = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    sample.unwrap_or_else(|| panic!("no {series} in\n{text}")).parse().unwrap()
}

#[test]
fn calls_with_and_without_the_migrated_label_form_one_family() {
    let metrics = Metrics::new();
    metrics.observe_call("d", PUBLISH, "OK", Some(false), SECOND / 5);
    let labels = format!(r#"driver_name="d",grpc_status_code="OK",method_name="{PUBLISH}""#);
    let bucket = |le| format!(r#"csi_sidecar_operations_seconds_bucket{{{labels},migrated="false",le="{le}"}}"#);
    assert_eq!((value(&metrics, &bucket("0.1")), value(&metrics, &bucket("0.25"))), (0.0, 1.0));

    metrics.observe_call("d", PUBLISH, "OK", None, 3 * SECOND);
    assert_eq!(value(&metrics, &format!("csi_sidecar_operations_seconds_sum{{{labels}}}")), 3.0);
    assert_eq!(metrics.render().unwrap().matches("# TYPE csi_sidecar_operations_seconds ").count(), 1);
}

fn stuck_for(seconds: i64) -> Status {
    let requested_at = jiff::Timestamp::now().as_second() - seconds;
    let oldest = Attachment { requested_at, ..fixtures::attachment("v", "n") };
    let failing_nodes = (0..9).map(|node| (node.to_string().into(), tokio::time::Instant::now())).collect();
    Status { pending: [(0, None), (2, Some(oldest.into()))], failing_nodes, ..Status::default() }
}

#[test]
fn what_is_stuck_is_named_within_bounds_and_only_while_it_is() {
    let metrics = Metrics::new();
    metrics.set_status(stuck_for(600));
    assert!(value(&metrics, r#"csi_attacher_oldest_pending_seconds{operation="detach"}"#) >= 600.0);
    assert_eq!(value(&metrics, r#"csi_attacher_pending_operations{operation="detach"}"#), 2.0);
    assert_eq!(
        value(&metrics, r#"csi_attacher_oldest_pending_info{node_name="n",operation="detach",volume="v"}"#),
        1.0
    );
    assert_eq!(metrics.render().unwrap().matches("node_name=").count(), 1 + 5);

    metrics.set_status(Status::default());
    assert_eq!(value(&metrics, r#"csi_attacher_oldest_pending_seconds{operation="detach"}"#), 0.0);
    assert!(!metrics.render().unwrap().contains("node_name="));
}

#[tokio::test(start_paused = true)]
async fn a_node_is_singled_out_only_once_what_fails_there_has_succeeded_elsewhere() {
    let metrics = Metrics::new();
    let singled_out = || value(&metrics, r#"csi_attacher_failing_nodes{others_succeed="true"}"#);
    metrics.observe_call("d", PUBLISH, "Internal", None, SECOND);
    metrics.set_status(stuck_for(0));
    advance(SECOND).await;
    metrics.observe_call("d", PUBLISH, "OK", None, SECOND);
    assert_eq!(singled_out(), 0.0, "that call was on its way already");
    advance(100 * SECOND).await;
    metrics.observe_call("d", "/csi.v1.Controller/ControllerUnpublishVolume", "OK", None, SECOND);
    assert_eq!(singled_out(), 0.0, "every attach may still fail");
    metrics.observe_call("d", PUBLISH, "OK", None, SECOND);
    assert_eq!(singled_out(), 9.0);
}

#[tokio::test(start_paused = true)]
async fn work_counts_as_unfinished_until_it_is_dropped() {
    let metrics = Metrics::new();
    let seconds = || {
        [
            "unfinished_work_seconds",
            "longest_running_processor_seconds",
            "work_duration_seconds_sum",
            "queue_duration_seconds_sum",
        ]
        .map(|name| value(&metrics, &format!(r#"workqueue_{name}{{name="csi-attacher-va"}}"#)))
    };
    let first = metrics.attachment_queue().start(SECOND);
    advance(3 * SECOND).await;
    let _second = metrics.attachment_queue().start(SECOND);
    let _elsewhere = metrics.volume_queue().start(SECOND);
    advance(4 * SECOND).await;
    assert_eq!(seconds(), [11.0, 7.0, 0.0, 2.0]);
    drop(first);
    assert_eq!(seconds(), [4.0, 4.0, 7.0, 2.0]);
}

#[test]
fn the_manual_lists_each_metric_with_its_type_and_labels() {
    let metrics = Metrics::new();
    metrics.observe_call("d", PUBLISH, "OK", Some(true), SECOND);
    metrics.set_leader(true);
    metrics.set_driver_name("d");
    metrics.set_blind("csinodes", false);
    metrics.set_status(stuck_for(1));
    let exported: BTreeSet<_> = (metrics.gather().iter())
        .map(|family| {
            let labels: Vec<_> =
                family.get_metric()[0].get_label().iter().map(|label| format!("`{}`", label.name())).collect();
            let kind = format!("{:?}", family.get_field_type()).to_lowercase();
            [format!("`{}`", family.name()), kind, labels.join(", ")].join("|")
        })
        .collect();
    let rows = include_str!("../../../docs/monitoring.md")
        .lines()
        .filter(|row| row.starts_with("| `") && row.matches('|').count() == 5);
    let documented: BTreeSet<_> =
        rows.map(|row| row.split('|').skip(1).take(3).map(str::trim).collect::<Vec<_>>().join("|")).collect();
    assert_eq!(documented, exported);
}
