//! Pods whose volumes the real controller manager attaches, and how long they wait for that.
//!
//! The controller manager keeps its default rate limit. No kubelet lists the volumes as in use, which is what the
//! controller manager sees of a kubelet that unmounts at once. A pod and its claim are named like their volume.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use testbed::{Answer, Attacher, Launch, Options};
use tokio::time::{sleep, sleep_until};

use crate::SECOND;
use crate::fleet::{Fleet, each, published};
use crate::volume::Volume;
use crate::watching::awaiting;

pub const NODES: usize = 10;
const CALL: Duration = SECOND;

/// The driver's answer to a publish while all is well.
pub fn published_in_time(handle: &str) -> Answer {
    published(handle).delayed(CALL)
}

/// A control plane with a controller manager that manages the fleet's first [`NODES`] nodes.
pub async fn cluster() -> Result<Fleet> {
    let fleet = Fleet::start(Options { controller_manager: true, ..Options::default() }).await?;
    fleet.scene.driver.on_publish(|request| published_in_time(&request.volume_id));
    fleet.scene.driver.on_unpublish(|_| Answer::ok().delayed(CALL));
    each(0..NODES, async |number| {
        let annotations = json!({ "volumes.kubernetes.io/controller-managed-attach-detach": "true" });
        let metadata = json!({ "name": fleet.node(number).name, "annotations": annotations });
        fleet.scene.api.create(json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata })).await
    })
    .await?;
    Ok(fleet)
}

/// Creates the volumes and their claims, and waits until they are bound.
pub async fn claim(fleet: &Fleet, volumes: impl IntoIterator<Item = &Volume>) -> Result<()> {
    let unbound = |fields: &mut Value| {
        fields["spec"]["claimRef"].take();
        fields["spec"]["storageClassName"].take();
    };
    each(volumes, async |volume| {
        fleet.provision_with(volume, unbound).await?;
        fleet.scene.claim(&volume.name()).await?.wait("is bound", |it| it["status"]["phase"] == "Bound").await
    })
    .await
}

/// Returns when the attacher has started, and its rate limit and the controller manager's have their bursts back.
pub async fn rested(launch: Launch<'_>) -> Result<Attacher> {
    let attacher = launch.start()?;
    sleep(3 * SECOND).await;
    Ok(attacher)
}

/// Creates the volume's pod on the volume's node.
pub async fn schedule(fleet: &Fleet, volume: &Volume) -> Result<()> {
    fleet.scene.pod(&volume.name(), &volume.name(), &volume.node.name).await.map(drop)
}

pub async fn evict(fleet: &Fleet, volume: &Volume) -> Result<()> {
    fleet.scene.api.object(format!("/api/v1/namespaces/default/pods/{}", volume.name())).delete().await
}

/// Schedules the pods one by one, spread evenly over `period`. Returns when each was created.
pub async fn arrive(fleet: &Fleet, volumes: &[Volume], period: Duration) -> Result<Vec<Instant>> {
    let (start, mut arrivals) = (Instant::now(), Vec::new());
    for (number, volume) in volumes.iter().enumerate() {
        sleep_until((start + period.mul_f64(number as f64 / volumes.len() as f64)).into()).await;
        arrivals.push(Instant::now());
        schedule(fleet, volume).await?;
    }
    Ok(arrivals)
}

/// When each volume is first seen in the status of its Node, which is what a kubelet waits for before it mounts.
/// Run it beside whatever creates the pods, or an early one is seen late.
pub async fn mountable(fleet: &Fleet, attacher: &Attacher, volumes: &[Volume]) -> Result<Vec<Instant>> {
    let nodes = Api::<Node>::all(fleet.scene.cluster.client()?);
    let mut changes = pin!(watcher(nodes, watcher::Config::default()).applied_objects());
    let entry = |volume: &Volume| {
        (volume.node.name.clone(), format!("kubernetes.io/csi/{}^{}", fleet.scene.driver.name(), volume.handle()))
    };
    let mut first_seen = HashMap::new();
    awaiting(attacher, async {
        loop {
            let node = changes.try_next().await?.context("the watch of the Nodes ended")?;
            let (name, now) = (node.name_any(), Instant::now());
            for listed in node.status.and_then(|status| status.volumes_attached).unwrap_or_default() {
                first_seen.entry((name.clone(), listed.name)).or_insert(now);
            }
            if let Some(all) = volumes.iter().map(|volume| first_seen.get(&entry(volume)).copied()).collect() {
                return Ok(all);
            }
        }
    })
    .await
}

/// In seconds.
pub fn mean_wait(starts: impl IntoIterator<Item = Instant>, ends: &[Instant]) -> f64 {
    let total: Duration = starts.into_iter().zip(ends).map(|(start, end)| end.duration_since(start)).sum();
    total.as_secs_f64() / ends.len() as f64
}
