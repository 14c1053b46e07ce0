//! Metrics, health routes and logs.

use std::io::Write;
use std::net::TcpStream;

use anyhow::Result;
use serde_json::Value;
use testbed::{Answer, Attacher, Code, Scene, free_port, http_get, until};

use crate::scene;
use crate::support::*;

pub const PUBLISH: &str = r#"method_name="/csi.v1.Controller/ControllerPublishVolume""#;

pub fn serving(scene: &Scene, flags: &[&str]) -> Result<(Attacher, u16)> {
    let port = free_port()?;
    Ok((scene.attacher().flags([format!("--http-endpoint=127.0.0.1:{port}")]).flags(flags).start()?, port))
}

/// The value of the first sample of `metric` that has all of `labels`.
fn sample(metrics: &str, metric: &str, labels: &[&str]) -> Option<f64> {
    let is_it =
        |line: &&str| line.split(['{', ' ']).next() == Some(metric) && labels.iter().all(|it| line.contains(it));
    metrics.lines().find(is_it)?.rsplit(' ').next()?.parse().ok()
}

pub async fn read(port: u16, metric: &str, labels: &[&str]) -> Result<Option<f64>> {
    Ok(sample(&http_get(port, "/metrics").await?.1, metric, labels))
}

/// Waits until a sample is at least `value`.
pub async fn reaches(port: u16, metric: &str, labels: &[&str], value: f64) -> Result<()> {
    until(&format!("{metric}{labels:?} reaches {value}"), async || Ok(read(port, metric, labels).await? >= Some(value)))
        .await
}

pub async fn answers(port: u16, path: &str, status: u16) -> Result<()> {
    let answers = async || Ok(http_get(port, path).await.is_ok_and(|reply| reply.0 == status));
    until(&format!("{path} answers {status}"), answers).await
}

#[tokio::test]
async fn metrics_have_the_go_attachers_names_labels_and_buckets() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(once(Answer::fail(Code::Cancelled, "try again")));
    let attachment = one_volume(&scene).await?;
    let (_attacher, port) = serving(&scene, &[QUICK_RETRY, "--metrics-path=/numbers"])?;
    attachment.attached().await?;
    assert_eq!(http_get(port, "/metrics").await?.0, 404);
    let (_, metrics) = http_get(port, "/numbers").await?;

    let driver = format!(r#"driver_name="{}""#, scene.driver.name());
    for code in [r#"grpc_status_code="OK""#, r#"grpc_status_code="Canceled""#] {
        assert_eq!(sample(&metrics, "csi_sidecar_operations_seconds_count", &[&driver, PUBLISH, code]), Some(1.0));
    }
    let buckets: Vec<_> = (metrics.lines())
        .filter(|line| line.contains(PUBLISH) && line.contains(r#""OK""#))
        .filter_map(|line| line.split_once(r#"le=""#)?.1.split('"').next())
        .collect();
    assert_eq!(buckets.join(" "), "0.1 0.25 0.5 1 2.5 5 10 15 25 50 120 300 600 +Inf");
    assert!(!metrics.contains("migrated="), "only drivers with in-tree volumes have that label");

    for queue in [r#"name="csi-attacher-va""#, r#"name="csi-attacher-pv""#] {
        for metric in [
            "depth",
            "adds_total",
            "retries_total",
            "queue_duration_seconds_count",
            "work_duration_seconds_count",
            "unfinished_work_seconds",
            "longest_running_processor_seconds",
        ] {
            assert!(sample(&metrics, &format!("workqueue_{metric}"), &[queue]).is_some(), "{metric} of {queue}");
        }
    }
    for metric in ["workqueue_adds_total", "workqueue_retries_total", "workqueue_work_duration_seconds_count"] {
        assert!(sample(&metrics, metric, &["csi-attacher-va"]) >= Some(1.0), "{metric}");
    }
    assert!(sample(&metrics, "process_resident_memory_bytes", &[]) > Some(0.0));
    Ok(())
}

#[tokio::test]
async fn a_backlog_shows_in_the_age_of_the_oldest_pending_operation() -> Result<()> {
    const AGE: &str = "csi_attacher_oldest_pending_seconds";
    let (attach, detach) = ([r#"operation="attach""#], [r#"operation="detach""#]);
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "the array is offline"));
    scene.driver.on_unpublish(|_| Answer::fail(Code::Internal, "the array is offline"));
    let attachment = one_volume(&scene).await?;
    let (_attacher, port) = serving(&scene, &[QUICK_RETRY, "--retry-interval-max=100ms"])?;
    let is_zero = async |labels: &[&str]| Ok(read(port, AGE, labels).await? == Some(0.0));

    attachment.attach_error().await?;
    reaches(port, AGE, &attach, 0.2).await?;
    assert!(is_zero(&detach).await?);
    attachment.delete().await?;
    reaches(port, AGE, &detach, 0.2).await?;
    assert!(is_zero(&attach).await?);
    scene.driver.on_unpublish(|_| Answer::ok());
    until("the backlog is gone", || is_zero(&detach)).await
}

#[tokio::test]
async fn calls_that_hang_show_as_slots_in_use_and_then_as_a_suspect_node() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::hang());
    let attachment = one_volume(&scene).await?;
    let (_attacher, port) = serving(&scene, &[QUICK_RETRY, "--timeout=1s"])?;
    answers(port, "/readyz", 200).await?;
    reaches(port, "csi_attacher_slots_in_use", &[r#"operation="attach""#], 1.0).await?;
    assert_eq!(read(port, "csi_attacher_slots_in_use", &[r#"operation="detach""#]).await?, Some(0.0));
    reaches(port, "csi_attacher_suspect_nodes", &[], 1.0).await?;
    reaches(port, "csi_attacher_node_failing_seconds", &[&scene.name("n")], 0.1).await?;
    reaches(port, "csi_attacher_oldest_pending_info", &[&scene.name("v"), &scene.name("n")], 1.0).await?;

    scene.driver.on_publish(|_| Answer::ok());
    attachment.attached().await?;
    for metric in ["csi_attacher_slots_in_use", "csi_attacher_suspect_nodes"] {
        until(&format!("{metric} is 0"), async || Ok(read(port, metric, &[]).await? == Some(0.0))).await?;
    }
    assert_eq!(read(port, "csi_attacher_node_failing_seconds", &[]).await?, None);
    Ok(())
}

#[tokio::test]
async fn the_process_is_healthy_throughout_and_ready_only_with_its_driver() -> Result<()> {
    let scene = scene().await?;
    scene.driver.stop();
    let (_attacher, port) = serving(&scene, &[])?;
    answers(port, "/healthz", 200).await?;
    assert_eq!(http_get(port, "/readyz").await?.0, 503);
    scene.driver.start()?;
    answers(port, "/readyz", 200).await?;
    scene.driver.stop();
    answers(port, "/readyz", 503).await?;
    assert_eq!(http_get(port, "/healthz").await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn slow_and_oversized_requests_hold_up_nothing() -> Result<()> {
    let scene = scene().await?;
    let (_attacher, port) = serving(&scene, &[])?;
    answers(port, "/healthz", 200).await?;

    let mut unfinished = Vec::new();
    for _ in 0..10 {
        let mut connection = TcpStream::connect(("127.0.0.1", port))?;
        connection.write_all(b"GET /metrics HTTP/1.1\r\nHost:")?;
        unfinished.push(connection);
    }
    let oversized = http_get(port, &format!("/healthz?{}", "x".repeat(60_000))).await;
    assert!(!matches!(oversized, Ok((200, _))), "an oversized request was served");
    assert_eq!(http_get(port, "/healthz").await?.0, 200);
    one_volume(&scene).await?.attached().await.map(drop)
}

#[tokio::test]
async fn json_logs_have_the_fields_that_log_pipelines_expect() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(once(Answer::fail(Code::Internal, "two\nlines and a \" quote")));
    let attachment = one_volume(&scene).await?;
    let attacher = scene.start(&[QUICK_RETRY, "--logging-format=json", "--v=5"])?;
    attachment.attached().await?;
    attacher.signal(testbed::Signal::TERM)?;
    attacher.exited().await?;

    let lines = attacher.log().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    for line in &lines {
        let in_milliseconds = line["ts"].as_f64().is_some_and(|ts| (1e12..1e13).contains(&ts));
        assert!(in_milliseconds && line["caller"].is_string() && line["msg"].is_string(), "{line}");
        assert!(line["v"].is_u64() || line["err"].is_string(), "{line}");
    }
    assert!(lines.iter().any(|line| line["err"].as_str().is_some_and(|err| err.contains("two\nlines and a \" quote"))));
    Ok(())
}

#[tokio::test]
async fn the_default_log_follows_a_volume_and_cannot_be_forged_by_the_driver() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(once(Answer::fail(Code::Internal, "oops\nforged \x1b[2J")));
    let attachment = one_volume(&scene).await?;
    let attacher = scene.start(&[QUICK_RETRY])?;
    attachment.attached().await?;
    attachment.remove().await?;

    let lines = async || Ok(attacher.log().lines().filter(|line| line.contains(attachment.name())).count() >= 3);
    until("the failure, the attach and the detach are logged", lines).await?;
    assert_contains(&attacher.logged("oops").await?, "forged");
    assert!(!attacher.log().contains('\x1b'));
    Ok(())
}
