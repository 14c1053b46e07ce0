//! A control plane with many volumes, which are put back as they were between measurements.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use testbed::{Attacher, Cluster, Launch, Mirror, Object, Options, Scene};

use crate::{Trial, awaiting};

const NODES: usize = 50;
const REQUESTS_IN_FLIGHT: usize = 16;

pub struct Fleet {
    pub scene: Scene,
    pub attachments: Mirror,
}

pub async fn each<T>(range: Range<usize>, work: impl AsyncFn(usize) -> Result<T>) -> Result<()> {
    stream::iter(range).map(|index| work(index)).buffer_unordered(REQUESTS_IN_FLIGHT).map_ok(drop).try_collect().await
}

/// The node of the volume with this number, where they are spread evenly.
pub fn node(index: usize) -> String {
    format!("n{}", index % NODES)
}

impl Fleet {
    pub async fn start(options: Options) -> Result<Self> {
        Self::join(Cluster::start(options).await?).await
    }

    /// Another driver, with its nodes, in a cluster that runs already.
    pub async fn join(cluster: Arc<Cluster>) -> Result<Self> {
        // Each launch names its binary.
        let scene = Scene::new(cluster, "")?;
        each(0..NODES, async |index| scene.node(&node(index)).await).await?;
        Ok(Self { attachments: Mirror::of_attachments(&scene.cluster).await?, scene })
    }

    pub fn attacher(&self, trial: &Trial) -> Launch<'_> {
        self.scene.attacher().binary(&trial.binary).quiet()
    }

    /// Creates a PV with the fields that a cloud driver's provisioner writes and, if `held`, the attacher's finalizer.
    pub async fn provision(&self, volume: &str, held: bool) -> Result<Object> {
        let driver = self.scene.driver.name();
        let zone = json!({ "key": "topology.kubernetes.io/zone", "operator": "In", "values": ["us-east-1a"] });
        let identity = format!("1700000000000-1-{driver}");
        let fields = json!({
            "metadata": {
                "annotations": { "pv.kubernetes.io/provisioned-by": driver },
                "finalizers": held.then(|| [self.scene.finalizer()]),
            },
            "spec": {
                "claimRef": { "kind": "PersistentVolumeClaim", "namespace": "default", "name": format!("data-{volume}") },
                "csi": { "fsType": "ext4", "volumeAttributes": { "storage.kubernetes.io/csiProvisionerIdentity": identity } },
                "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [zone] }] } },
                "storageClassName": "fast",
            },
        });
        self.scene.pv_with(volume, fields).await
    }

    /// Creates a PV and an attachment that waits for an attacher.
    pub async fn request(&self, volume: &str, node: &str) -> Result<Object> {
        self.provision(volume, false).await?;
        self.scene.attachment(volume, node).await
    }

    /// Creates an attachment in the state that any attacher leaves it in.
    pub async fn adopt(&self, volume: &str, node: &str) -> Result<()> {
        let annotations = json!({ "csi.alpha.kubernetes.io/node-id": format!("id-{node}") });
        let metadata = json!({ "metadata": { "annotations": annotations, "finalizers": [self.scene.finalizer()] } });
        let status = json!({ "attached": true, "attachmentMetadata": { "device": "/dev/xvdba" } });
        self.scene.attachment_with(volume, node, metadata).await?.patch_status(status).await
    }

    /// Undoes all that an attacher did to a volume. None may be running.
    pub async fn reset(&self, volume: &str, node: &str) -> Result<()> {
        let attachment = self.scene.attachment_of(volume, node);
        attachment.patch(json!({ "metadata": { "finalizers": null, "annotations": null } })).await?;
        attachment.patch_status(json!({ "attached": false, "attachmentMetadata": null, "attachError": null })).await?;
        self.scene.pv_of(volume).patch(json!({ "metadata": { "finalizers": null } })).await
    }

    /// Removes a volume and its attachment. No attacher may be running.
    pub async fn discard(&self, volume: &str, node: &str) -> Result<()> {
        let attachment = self.scene.attachment_of(volume, node);
        attachment.force_delete().await?;
        self.scene.pv_of(volume).force_delete().await?;
        self.attachments.until(|census| !census.has(attachment.name())).await
    }

    pub async fn attached(&self, attacher: &Attacher, attachment: &Object) -> Result<()> {
        awaiting(attacher, self.attachments.until(|census| census.is_attached(attachment.name()))).await
    }

    /// Spares the next attacher the wait for the last one's Lease. None may be running.
    pub async fn forget_leader(&self) -> Result<()> {
        self.scene.lease().delete().await
    }
}
