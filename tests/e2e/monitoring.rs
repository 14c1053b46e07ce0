//! The alerts and the dashboard in `deploy/monitoring`, against what the attacher serves.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{Answer, Code, Rights, http_get};

use crate::observability::{answers, reaches, read, serving};
use crate::support::*;
use crate::{repository, scene};

mod incidents;

const KEYWORDS: &str = "and by count group max min offset on or sum unless without";
/// Prometheus adds the first when it scrapes or alerts, and the rest are kube-state-metrics'.
const FOREIGN_NAMES: &str = "cluster instance job namespace ALERTS alertname alertstate severity \
                             kube_node_status_condition condition node status kube_volumeattachment_info volumeattachment";

/// The names of metrics and labels in a query or a sample: what is no function, keyword, string, range or number.
fn names(promql: &str) -> impl Iterator<Item = &str> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    (promql.split(['"', '[', ']']).step_by(2))
        .flat_map(move |code| code.split_inclusive(move |c| !in_name(c)))
        .filter(|word| word.starts_with(char::is_alphabetic) && !word.ends_with('('))
        .map(move |word| word.trim_end_matches(|c| !in_name(c)))
        .filter(|word| !KEYWORDS.split(' ').any(|keyword| keyword == *word))
}

/// Every string under one of `keys`, at any depth.
fn strings<'a>(value: &'a Value, keys: &[&str]) -> Vec<&'a str> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| strings(item, keys)).collect(),
        Value::Object(fields) => {
            let own = keys.iter().filter_map(|key| fields.get(*key)?.as_str());
            own.chain(fields.values().flat_map(|field| strings(field, keys))).collect()
        }
        _ => Vec::new(),
    }
}

fn alerts() -> Result<Value> {
    Ok(serde_saphyr::from_str(&repository::read("deploy/monitoring/alerts.yaml")?)?)
}

#[test]
fn the_prometheus_rule_holds_the_alerts() -> Result<()> {
    let rule: Value = serde_saphyr::from_str(&repository::read("deploy/monitoring/operator/prometheus-rule.yaml")?)?;
    assert!(rule["spec"] == alerts()?, "alerts.yaml has changed, so run .ci/prometheus-rule");
    Ok(())
}

#[test]
fn names_are_told_from_the_rest_of_a_query() {
    let query = r#"sum by (le) (rate(calls_total{code!="Not OK"}[5m])) / depth > 0.25"#;
    assert_eq!(Vec::from_iter(names(query)), ["le", "calls_total", "code", "depth"]);
}

#[tokio::test]
async fn queries_name_only_metrics_and_labels_that_are_served() -> Result<()> {
    let scene = scene().await?;
    let (_attacher, port) = serving(&scene, &["--leader-election"])?;
    one_volume(&scene).await?.attached().await?;
    // Some series exist only while something is stuck.
    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "the array is offline"));
    scene.volume("stuck", "n").await?;
    reaches(port, "csi_attacher_node_failing_seconds", &[], 0.0).await?;
    let (_, metrics) = http_get(port, "/metrics").await?;
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    let served: BTreeSet<_> = samples.flat_map(names).chain(FOREIGN_NAMES.split(' ')).collect();

    let dashboard = serde_json::from_str(&repository::read("deploy/monitoring/dashboard.json")?)?;
    for file in [alerts()?, dashboard] {
        // The one `query` that is no PromQL names the type of data source.
        let queries = strings(&file, &["expr", "query"]).into_iter().filter(|query| *query != "prometheus");
        // A template quotes its query in backticks.
        let templates = strings(&file, &["summary", "description"]).into_iter();
        let queries = queries.chain(templates.flat_map(|template| template.split('`').skip(1).step_by(2)));
        let named: BTreeSet<_> = queries.flat_map(names).collect();
        assert!(named.contains("csi_attacher_oldest_pending_seconds"), "{named:?}");
        assert!(named.is_subset(&served), "not served: {:?}", named.difference(&served).collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn each_alert_has_a_test_and_links_to_a_section_of_the_manual() -> Result<()> {
    let alerts = alerts()?;
    let cases = serde_saphyr::from_str(&repository::read("deploy/monitoring/alerts.test.yaml")?)?;
    let (defined, links) = (strings(&alerts, &["alert"]), strings(&alerts, &["runbook_url"]));
    assert_eq!(defined.len(), links.len());
    assert_eq!(BTreeSet::from_iter(defined), BTreeSet::from_iter(strings(&cases, &["alertname"])));
    for link in links {
        let (page, anchor) = link.split_once('#').context(link.to_owned())?;
        let is_heading = |line: &str| line.to_lowercase().replace(' ', "-") == format!("##-{anchor}");
        assert!(repository::read(page)?.lines().any(is_heading), "{link} leads nowhere");
    }
    Ok(())
}

#[tokio::test]
async fn a_whole_wait_is_one_sample_however_many_tries_it_takes() -> Result<()> {
    const COUNT: &str = "csi_attacher_operation_duration_seconds_count";
    let scene = scene().await?;
    scene.driver.on_publish(once(Answer::fail(Code::Internal, "not yet")));
    let (_attacher, port) = serving(&scene, &[QUICK_RETRY])?;
    let attachment = one_volume(&scene).await?;
    attachment.attached().await?;
    attachment.patch(json!({ "metadata": { "annotations": { "external-attacher/retry": "now" } } })).await?;
    testbed::until("it is repaired", async || Ok(scene.driver.publishes().len() == 3)).await?;
    attachment.remove().await?;
    reaches(port, COUNT, &["detach"], 1.0).await?;
    assert_eq!(read(port, COUNT, &[r#""attach""#]).await?, Some(1.0));
    Ok(())
}

#[tokio::test]
async fn what_waits_is_counted_while_the_driver_is_gone() -> Result<()> {
    let scene = scene().await?;
    let (_attacher, port) = serving(&scene, &["--leader-election"])?;
    one_volume(&scene).await?.attached().await?;
    scene.driver.stop();
    answers(port, "/readyz", 503).await?;
    scene.volume("waiting", "n").await?;
    reaches(port, "csi_attacher_pending_operations", &[r#""attach""#], 1.0).await
}

#[tokio::test]
async fn only_a_single_node_disk_on_two_live_nodes_is_counted() -> Result<()> {
    let scene = scene().await?;
    scene.node("a").await?;
    scene.node("b").await?;
    for (volume, patch, second) in [("bad", json!({}), "b"), ("shared", multi_node(), "b"), ("left", json!({}), "gone")]
    {
        scene.pv_with(volume, patch).await?;
        for node in ["a", second] {
            scene.attachment(volume, node).await?.patch_status(json!({ "attached": true })).await?;
        }
    }
    let (_attacher, port) = serving(&scene, &[])?;
    answers(port, "/readyz", 200).await?;
    reaches(port, "csi_attacher_multi_attached_volumes", &[], 1.0).await?;
    assert_eq!(read(port, "csi_attacher_multi_attached_volumes", &[]).await?, Some(1.0));
    Ok(())
}

#[tokio::test]
async fn a_drivers_error_stays_text_in_an_event() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(always(Answer::fail(Code::Internal, "on\x1b[2J fire\u{202e}")));
    let _attacher = scene.attacher().rights(Rights::Events).start()?;
    event(&scene, &one_volume(&scene).await?, r"on\u{1b}[2J fire\u{202e}").await.map(drop)
}
