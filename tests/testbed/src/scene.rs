//! One driver and its objects, in a cluster that other scenes may share.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Api, Attacher, Cluster, Driver, Launch, Object, Proxy, Rights};

/// Objects go by short names, which [`Scene::name`] makes unique in the cluster. The driver sees the short names:
/// the volume `v` has the handle `v`, and the node `n` has the ID `id-n`.
///
/// A method ending in `_with` applies a JSON merge patch to the manifest before it creates the object.
pub struct Scene {
    pub driver: Driver,
    pub api: Api,
    pub cluster: Arc<Cluster>,
    binary: PathBuf,
    prefix: String,
}

impl Scene {
    /// A scene whose driver runs under a name of its own. `binary` is the attacher to start.
    pub fn new(cluster: Arc<Cluster>, binary: impl Into<PathBuf>) -> Result<Self> {
        Self::named(cluster, binary, &format!("d{:08x}.csi.example.com", fastrand::u32(..)))
    }

    /// A scene with a given driver name, which no other scene in the cluster may use.
    pub fn named(cluster: Arc<Cluster>, binary: impl Into<PathBuf>, driver: &str) -> Result<Self> {
        Ok(Self {
            driver: Driver::new(driver, cluster.sandbox())?,
            api: cluster.api()?,
            cluster,
            binary: binary.into(),
            prefix: format!("s{:08x}-", fastrand::u32(..)),
        })
    }

    /// Replaces what [`Scene::name`] puts before a short name. In a private cluster it may be empty.
    pub fn with_prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    /// The name in the cluster of the object that is called `short` here.
    pub fn name(&self, short: &str) -> String {
        format!("{}{short}", self.prefix)
    }

    /// The attacher's finalizer for this driver.
    pub fn finalizer(&self) -> String {
        format!("external-attacher/{}", self.sanitised_driver())
    }

    /// The Lease that this driver's attachers compete for.
    pub fn lease(&self) -> Object {
        let name = format!("external-attacher-leader-{}", self.sanitised_driver());
        self.api.object(format!("/apis/coordination.k8s.io/v1/namespaces/default/leases/{name}"))
    }

    fn sanitised_driver(&self) -> String {
        self.driver.name().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
    }

    pub fn attacher(&self) -> Launch<'_> {
        Launch::new(self, &self.binary)
    }

    /// Starts an attacher with these flags and otherwise the defaults of [`Launch`].
    pub fn start(&self, flags: &[&str]) -> Result<Attacher> {
        self.attacher().flags(flags).start()
    }

    /// A fault proxy with [`Rights::Base`].
    pub fn proxy(&self) -> Result<Proxy> {
        Proxy::start(&self.cluster, Rights::Base)
    }

    /// Creates a CSINode, which is all that an attacher knows of a node.
    pub async fn node(&self, node: &str) -> Result<Object> {
        self.node_with_id(node, &format!("id-{node}")).await
    }

    pub async fn node_with_id(&self, node: &str, id: &str) -> Result<Object> {
        let spec = json!({ "drivers": [{ "name": self.driver.name(), "nodeID": id }] });
        self.create("storage.k8s.io/v1", "CSINode", &self.name(node), spec, json!({})).await
    }

    /// Creates a Node that the controller manager attaches volumes to, and its CSINode. Returns the Node.
    pub async fn managed_node(&self, node: &str) -> Result<Object> {
        let annotations = json!({ "volumes.kubernetes.io/controller-managed-attach-detach": "true" });
        let managed = json!({ "metadata": { "annotations": annotations } });
        self.node(node).await?;
        self.create("v1", "Node", &self.name(node), json!({}), managed).await
    }

    /// Creates a ReadWriteOnce PersistentVolume.
    pub async fn pv(&self, volume: &str) -> Result<Object> {
        self.pv_with(volume, json!({})).await
    }

    pub async fn pv_with(&self, volume: &str, patch: Value) -> Result<Object> {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Gi" },
            "csi": { "driver": self.driver.name(), "volumeHandle": volume },
        });
        self.create("v1", "PersistentVolume", &self.name(volume), spec, patch).await
    }

    /// The PersistentVolume of this name, which need not exist.
    pub fn pv_of(&self, volume: &str) -> Object {
        self.api.object(format!("/api/v1/persistentvolumes/{}", self.name(volume)))
    }

    /// Creates a VolumeAttachment under the name that Kubernetes would give it.
    pub async fn attachment(&self, volume: &str, node: &str) -> Result<Object> {
        self.attachment_with(volume, node, json!({})).await
    }

    pub async fn attachment_with(&self, volume: &str, node: &str, patch: Value) -> Result<Object> {
        let spec = json!({
            "attacher": self.driver.name(),
            "nodeName": self.name(node),
            "source": { "persistentVolumeName": self.name(volume) },
        });
        let name = self.attachment_of(volume, node).name().to_owned();
        self.create("storage.k8s.io/v1", "VolumeAttachment", &name, spec, patch).await
    }

    /// The attachment that Kubernetes would create for this volume and node.
    pub fn attachment_of(&self, volume: &str, node: &str) -> Object {
        let name = attachment_name(volume, self.driver.name(), &self.name(node));
        self.api.object(format!("/apis/storage.k8s.io/v1/volumeattachments/{name}"))
    }

    /// Creates a PersistentVolume and an attachment of it to `node`. Returns the attachment.
    pub async fn volume(&self, volume: &str, node: &str) -> Result<Object> {
        self.volume_with(volume, node, json!({})).await
    }

    /// The patch applies to the PersistentVolume.
    pub async fn volume_with(&self, volume: &str, node: &str, patch: Value) -> Result<Object> {
        self.pv_with(volume, patch).await?;
        self.attachment(volume, node).await
    }

    /// Creates a claim, named like the volume that it asks for. The controller manager binds them.
    pub async fn claim(&self, volume: &str) -> Result<Object> {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "1Gi" } },
            "volumeName": self.name(volume),
        });
        self.create("v1", "PersistentVolumeClaim", &self.name(volume), spec, in_default_namespace()).await
    }

    /// Creates a pod that is scheduled to `node` and uses `claim`.
    pub async fn pod(&self, pod: &str, claim: &str, node: &str) -> Result<Object> {
        let mount = json!({ "name": "data", "mountPath": "/data" });
        let spec = json!({
            "nodeName": self.name(node),
            "containers": [{ "name": "app", "image": "app", "volumeMounts": [mount] }],
            "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": self.name(claim) } }],
        });
        self.create("v1", "Pod", &self.name(pod), spec, in_default_namespace()).await
    }

    /// Creates a Secret in the namespace `default`, from text.
    pub async fn secret(&self, secret: &str, values: Value) -> Result<Object> {
        let metadata = self.secret_ref(secret);
        self.api
            .create(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values }))
            .await
    }

    /// The value for a field such as `controllerPublishSecretRef`.
    pub fn secret_ref(&self, secret: &str) -> Value {
        json!({ "namespace": "default", "name": self.name(secret) })
    }

    async fn create(&self, version: &str, kind: &str, name: &str, spec: Value, patch: Value) -> Result<Object> {
        let mut manifest = json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec });
        merge(&mut manifest, patch);
        self.api.create(manifest).await
    }
}

/// The name that Kubernetes gives to an attachment.
pub fn attachment_name(handle: &str, driver: &str, node: &str) -> String {
    format!("csi-{:x}", Sha256::digest([handle, driver, node].concat()))
}

fn in_default_namespace() -> Value {
    json!({ "metadata": { "namespace": "default" } })
}

/// A null is kept, since the API server reads it as an absent field.
fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (target, patch) => *target = patch,
    }
}
