//! Records what the attacher serves during incidents, as a test of the alerts for `promtool`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use testbed::{Answer, Code, Scene, http_get};
use tokio::time::{interval, sleep};

use super::{alerts, names, strings};
use crate::observability::{answers, serving};
use crate::support::always;

const SCRAPE_SECONDS: u64 = 30;
/// Long enough for the slowest alert about a stuck volume.
const SCRAPES: usize = 26;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Incident {
    None,
    RevokedCredentials,
    FullNodeInQuietCluster,
    FullNodeInBusyCluster,
    DeadZone,
    DriverGone,
    TooFewWorkers,
    DiskOnTwoNodes,
}

/// Each with the only alert that it may fire.
const INCIDENTS: [(Incident, Option<&str>); 8] = [
    (Incident::None, None),
    (Incident::RevokedCredentials, Some("CSIAttacherDriverErrors")),
    (Incident::FullNodeInQuietCluster, Some("CSIAttacherAttachStuck")),
    (Incident::FullNodeInBusyCluster, Some("CSIAttacherNodeFailing")),
    (Incident::DeadZone, Some("CSIAttacherManyNodesHanging")),
    (Incident::DriverGone, Some("CSIAttacherDriverUnreachable")),
    (Incident::TooFewWorkers, Some("CSIAttacherBacklog")),
    (Incident::DiskOnTwoNodes, Some("CSIAttacherMultiAttached")),
];

#[tokio::test]
#[ignore = "takes 13 minutes, and rewrites deploy/monitoring/incidents.test.yaml"]
async fn record() -> Result<()> {
    let mut file = String::from(
        "# Recorded from the attacher with its default timing by: cargo test --test e2e -- --ignored incidents::record\n\
         rule_files: [alerts.yaml]\ntests:\n",
    );
    let recordings = try_join_all(INCIDENTS.map(|(incident, _)| play(incident))).await?;
    for ((incident, alert), series) in INCIDENTS.iter().zip(recordings) {
        writeln!(file, "  - name: {incident:?}\n    interval: {SCRAPE_SECONDS}s\n    input_series:")?;
        for (name, values) in series {
            writeln!(file, "      - series: '{name}'\n        values: {}", values.join(" "))?;
        }
        let samples = alert.map(|alert| format!(r#"{{ labels: '{{alertname="{alert}"}}', value: 1 }}"#));
        writeln!(file, "    promql_expr_test:")?;
        // What fires in the end, and all that has ever fired.
        for alerts in [r#"ALERTS{alertstate="firing"}"#, r#"last_over_time(ALERTS{alertstate="firing"}[1h])"#] {
            writeln!(file, "      - expr: count by (alertname) ({alerts})")?;
            writeln!(file, "        eval_time: {}s", SCRAPE_SECONDS * (SCRAPES as u64 - 1))?;
            writeln!(file, "        exp_samples: [{}]", samples.as_deref().unwrap_or_default())?;
        }
    }
    Ok(std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/monitoring/incidents.test.yaml"), file)?)
}

type Series = BTreeMap<String, Vec<String>>;

async fn play(incident: Incident) -> Result<Series> {
    let scene = crate::scene().await?;
    let workers = if incident == Incident::TooFewWorkers { "--worker-threads=1" } else { "--worker-threads=10" };
    let (_attacher, port) = serving(&scene, &["--leader-election", workers])?;
    answers(port, "/readyz", 200).await?;
    begin(&scene, incident).await?;
    tokio::select! {
        series = scrape(port) => series,
        Err(error) = churn(&scene), if incident != Incident::FullNodeInQuietCluster => Err(error),
    }
}

async fn begin(scene: &Scene, incident: Incident) -> Result<()> {
    let (driver, mut old) = (&scene.driver, Vec::new());
    let nodes = Vec::from_iter((0..8).map(|index| format!("bad-{index}")));
    scene.node("good").await?;
    for node in &nodes {
        scene.node(node).await?;
        let attachment = scene.volume(&format!("old-{node}"), node).await?;
        attachment.attached().await?;
        old.push(attachment);
    }
    let on_bad_nodes =
        |answer: Answer| move |node: &str| if node.contains("bad") { answer.clone() } else { Answer::ok() };
    let mut affected = &nodes[..];
    match incident {
        Incident::None => {}
        Incident::RevokedCredentials => {
            driver.on_publish(always(Answer::fail(Code::PermissionDenied, "the key is revoked")));
            driver.on_unpublish(always(Answer::fail(Code::PermissionDenied, "the key is revoked")));
            old[0].delete().await?;
        }
        Incident::FullNodeInQuietCluster | Incident::FullNodeInBusyCluster => {
            let answer = on_bad_nodes(Answer::fail(Code::ResourceExhausted, "no free slot"));
            driver.on_publish(move |call| answer(&call.node_id));
            affected = &nodes[..1];
        }
        Incident::DeadZone => {
            let answer = on_bad_nodes(Answer::hang());
            driver.on_publish(move |call| answer(&call.node_id));
        }
        Incident::DriverGone => driver.stop(),
        Incident::TooFewWorkers => driver.on_publish(always(Answer::ok().delayed(Duration::from_secs(14)))),
        Incident::DiskOnTwoNodes => {
            // As another attacher would have left it.
            let second = scene.attachment("old-bad-0", "good").await?;
            second.attach_error().await?;
            second.patch_status(json!({ "attached": true, "attachError": null })).await?;
        }
    }
    for node in affected {
        scene.volume(&format!("new-{node}"), node).await?;
    }
    Ok(())
}

/// A healthy node keeps asking for volumes.
async fn churn(scene: &Scene) -> Result<()> {
    for index in 0.. {
        scene.volume(&format!("churn-{index}"), "good").await?;
        sleep(Duration::from_secs(10)).await;
    }
    Ok(())
}

/// The series that the alerts read, in `promtool`'s notation.
async fn scrape(port: u16) -> Result<Series> {
    let rules = alerts()?;
    let read: BTreeSet<_> = strings(&rules, &["expr", "summary"]).into_iter().flat_map(names).collect();
    let (mut series, mut ticks) = (Series::new(), interval(Duration::from_secs(SCRAPE_SECONDS)));
    for round in 0..SCRAPES {
        ticks.tick().await;
        let (_, metrics) = http_get(port, "/metrics").await?;
        for (name, value) in metrics.lines().filter_map(|line| line.rsplit_once(' ')) {
            if name.split('{').next().is_some_and(|metric| read.contains(metric)) {
                let values = series.entry(name.to_owned()).or_insert_with(|| vec!["_".into(); round]);
                values.push(value.parse::<f64>()?.round().to_string());
            }
        }
        series.values_mut().for_each(|values| values.resize(round + 1, "stale".into()));
    }
    for values in series.values_mut().filter(|values| values.iter().all(|value| *value == values[0])) {
        *values = vec![format!("{}x{}", values[0], SCRAPES - 1)];
    }
    Ok(series)
}
