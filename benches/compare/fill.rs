//! Making many volumes cheaply: what the API server stored for one is copied in etcd under other names.

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::json;
use testbed::Object;
use tokio::time::sleep;

use crate::etcd::{Etcd, MAX_PUTS, Put};
use crate::fleet::{Fleet, each};
use crate::volume::Volume;
use crate::watching::{awaiting, patiently};
use crate::{Bench, SECOND};

const VOLUMES_PER_NODE: usize = 20;

/// What tells one volume from another. The lengths never differ, so a replacement leaves the protobuf valid.
fn marks(volume: &Volume) -> [&str; 6] {
    [&volume.uuid, &volume.claim, &volume.node.name, &volume.attachment, &volume.uid, &volume.attachment_uid]
}

fn keys(volume: &Volume) -> [String; 2] {
    [
        format!("/registry/persistentvolumes/{}", volume.name()),
        format!("/registry/volumeattachments/{}", volume.attachment),
    ]
}

/// A stored object, and for each of the [`marks`] the offsets at which it stands.
struct Template {
    value: Vec<u8>,
    offsets: [Vec<usize>; 6],
}

impl Template {
    fn new(value: Vec<u8>, original: &Volume) -> Self {
        let find = |mark: &str| (0..value.len()).filter(|&at| value[at..].starts_with(mark.as_bytes())).collect();
        Self { offsets: marks(original).map(find), value }
    }

    fn copy_for(&self, volume: &Volume) -> Vec<u8> {
        let mut value = self.value.clone();
        for (mark, offsets) in marks(volume).iter().zip(&self.offsets) {
            offsets.iter().for_each(|&at| value[at..at + mark.len()].copy_from_slice(mark.as_bytes()));
        }
        value
    }
}

/// Copies one PersistentVolume and its attachment.
struct Copier {
    etcd: Etcd,
    templates: [Template; 2],
}

impl Copier {
    /// The original is discarded, so no attacher may be running.
    async fn new(fleet: &Fleet, mut original: Volume) -> Result<Self> {
        let uid = async |object: Object| -> Result<String> {
            Ok(object.get().await?["metadata"]["uid"].as_str().context("an object has no UID")?.to_owned())
        };
        fleet.pv(&original).patch_status(json!({ "phase": "Bound" })).await?;
        original.uid = uid(fleet.pv(&original)).await?;
        original.attachment_uid = uid(fleet.attachment(&original)).await?;
        let etcd = Etcd::connect(&fleet.scene.cluster).await?;
        let [pv, attachment] = keys(&original);
        let templates = [etcd.get(&pv).await?, etcd.get(&attachment).await?].map(|it| Template::new(it, &original));
        fleet.discard(&original).await?;
        Ok(Self { etcd, templates })
    }

    fn copies(&self, volume: Volume) -> impl Iterator<Item = Put> {
        keys(&volume).into_iter().zip(&self.templates).map(move |(key, it)| Put { key, value: it.copy_for(&volume) })
    }
}

/// Volumes that wait for an attacher, and that can be put back into that state.
pub struct Backlog {
    copier: Copier,
    pub volumes: Vec<Volume>,
}

impl Backlog {
    /// No attacher of this fleet may be running.
    pub async fn new(fleet: &Fleet, count: usize) -> Result<Self> {
        let original = fleet.volume("original", 0);
        fleet.request(&original).await?;
        Ok(Self { copier: Copier::new(fleet, original).await?, volumes: fleet.volumes("backlog", count) })
    }

    /// Creates the volumes, or undoes all that was done to them. No attacher of this fleet may be running.
    pub async fn reset(&self, fleet: &Fleet) -> Result<()> {
        each(&self.volumes, async |volume| {
            // A running API server expects a revision for each object.
            for put in self.copier.copies(volume.clone()) {
                self.copier.etcd.put([put]).await?;
            }
            Ok(())
        })
        .await?;
        let waits = |census: &testbed::Census, name: &str| census.has(name) && !census.is_attached(name);
        patiently(fleet.until_all(&self.volumes, waits)).await?;
        // For the API server's cache of PersistentVolumes.
        sleep(SECOND / 2).await;
        Ok(())
    }
}

/// Adds attached volumes, in the state that our attacher leaves them in, and their nodes. Restarts the API server.
pub async fn attached(bench: &Bench, fleet: &Fleet, size: usize) -> Result<()> {
    eprintln!("Filling the cluster with {size} attached volumes");
    let (cluster, original) = (&fleet.scene.cluster, fleet.volume("original", 0));
    let attacher = fleet.scene.attacher().binary(&bench.options.ours).quiet().start()?;
    fleet.request(&original).await?;
    awaiting(&attacher, fleet.until_all([&original], testbed::Census::is_attached)).await?;
    drop(attacher);
    let copier = Copier::new(fleet, original).await?;
    fleet.add_nodes(size.div_ceil(VOLUMES_PER_NODE)).await?;

    cluster.stop_api_server();
    let copies = |number| copier.copies(fleet.volume(&format!("attached{number}"), number / VOLUMES_PER_NODE));
    let batch = MAX_PUTS / 2;
    let put = async |first: usize| copier.etcd.put((first..size.min(first + batch)).flat_map(copies)).await;
    each((0..size).step_by(batch), put).await?;
    cluster.restart_api_server().await?;

    for collection in ["/api/v1/persistentvolumes", "/apis/storage.k8s.io/v1/volumeattachments"] {
        patiently(cached(fleet, collection)).await?;
        let page = fleet.scene.api.expect(Method::GET, &format!("{collection}?limit=1"), None).await?;
        let count = page["metadata"]["remainingItemCount"].as_u64().unwrap_or_default() + 1;
        ensure!(count >= size as u64, "{collection} has {count} objects, not {size}");
    }
    // For the fleet's watch to connect again.
    sleep(SECOND).await;
    Ok(())
}

/// The API server refuses such a list until it has read the collection into its cache.
async fn cached(fleet: &Fleet, collection: &str) -> Result<()> {
    let list = format!("{collection}?resourceVersion=0&labelSelector=nothing");
    while !fleet.scene.api.send(Method::GET, &list, None).await?.0.is_success() {
        sleep(SECOND / 2).await;
    }
    Ok(())
}
