//! The alerts and the dashboard in `deploy/monitoring`, against what the attacher serves.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;
use testbed::{Answer, Code, http_get};

use crate::observability::{reaches, serving};
use crate::support::*;
use crate::{repository, scene};

const KEYWORDS: [&str; 8] = ["and", "by", "group", "max", "on", "or", "sum", "unless"];
/// Prometheus adds these when it scrapes.
const TARGET_LABELS: [&str; 3] = ["instance", "job", "namespace"];

/// The names of metrics and labels in a query or a sample: what is no function, keyword, string, range or number.
fn names(promql: &str) -> impl Iterator<Item = &str> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    (promql.split(['"', '[', ']']).step_by(2))
        .flat_map(move |code| code.split_inclusive(move |c| !in_name(c)))
        .filter(|word| word.starts_with(char::is_alphabetic) && !word.ends_with('('))
        .map(move |word| word.trim_end_matches(|c| !in_name(c)))
        .filter(|word| !KEYWORDS.contains(word))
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
    let served: BTreeSet<_> = samples.flat_map(names).chain(TARGET_LABELS).collect();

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
