//! `kubectl attachments`, through the real kubectl.

mod acting;
mod habits;
mod incidents;
mod list;
mod machine;
mod mounting;
mod orphans;
mod preflight;
mod refusing_mounts;
mod shipped;
mod why;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Attacher, Cluster, Object, Proxy, Scene, programs};

use crate::support::{QUICK_RETRY, assert_contains};

const BINARY: &str = env!("CARGO_BIN_EXE_kubectl-attachments");
const FAILED: i32 = 1;
const REFUSED: i32 = 3;
const TIMED_OUT: i32 = 4;
const WARNING: &str = "does not know of an attachment made by hand until it restarts";
const ORPHANS: &str = "external-attacher/orphans";
const MARK: &str = "external-attacher/mounted";

/// A scene with the managed nodes `a` and `b`, and the volume `v` bound to its claim.
struct Stage {
    scene: Scene,
    a: Object,
    b: Object,
    pv: Object,
    claim: Object,
}

impl Deref for Stage {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Stage {
    async fn new() -> Result<Self> {
        Self::with(json!({})).await
    }

    /// The patch applies to the PersistentVolume.
    async fn with(patch: Value) -> Result<Self> {
        let scene = crate::scene().await?;
        let (pv, claim) = bound(&scene, "v", patch).await?;
        Ok(Self { a: scene.managed_node("a").await?, b: scene.managed_node("b").await?, pv, claim, scene })
    }

    fn attacher(&self) -> Result<Attacher> {
        self.start(&[QUICK_RETRY])
    }

    /// Runs the plugin. In `line`, `@x` stands for the scene's name for `x`.
    async fn run(&self, line: &str) -> Result<Ran> {
        finish(self.command(line)?).await
    }

    fn command(&self, line: &str) -> Result<Command> {
        kubectl(&self.cluster, &line.replace('@', &self.name("")))
    }

    /// An attachment of `v` that says it is attached, without an attacher.
    async fn attached(&self, node: &str) -> Result<Object> {
        let attachment = self.attachment_with("v", node, crate::support::kept()).await?;
        attachment.patch_status(json!({ "attached": true, "attachmentMetadata": { "device": "/dev/v" } })).await?;
        Ok(attachment)
    }

    async fn report_in_use(&self, node: &Object) -> Result<()> {
        node.patch_status(json!({ "volumesInUse": [format!("kubernetes.io/csi/{}^v", self.driver.name())] })).await
    }

    async fn report_attached(&self, node: &Object) -> Result<()> {
        let volume = json!({ "name": format!("kubernetes.io/csi/{}^v", self.driver.name()), "devicePath": "" });
        node.patch_status(json!({ "volumesAttached": [volume] })).await
    }

    /// Notes on `v` that it may be mounted on these nodes.
    async fn note_orphans(&self, nodes: &[&str]) -> Result<()> {
        let note = |node: &&str| json!({ "node": self.name(node), "nodeID": format!("id-{node}"), "time": "2020-01-02T03:04:05Z", "kind": "MaybeMounted" });
        let notes = json!({ "version": 1, "orphans": Vec::from_iter(nodes.iter().map(note)) });
        self.pv.patch(json!({ "metadata": { "annotations": { ORPHANS: notes.to_string() } } })).await
    }

    /// The Deployment `app`. No controller runs that would give it pods.
    async fn deployment(&self) -> Result<Object> {
        let (labels, containers) = (json!({ "app": "app" }), json!([{ "name": "app", "image": "app" }]));
        let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": containers } });
        let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
        let metadata = json!({ "namespace": "default", "name": self.name("app") });
        self.api
            .create(json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec }))
            .await
    }

    /// A second PersistentVolume and claim for the disk of `v`.
    async fn alias(&self) -> Result<()> {
        bound(self, "alias", json!({ "spec": { "csi": { "volumeHandle": "v" } } })).await.map(drop)
    }

    async fn csi_driver(&self, spec: Value) -> Result<Object> {
        let metadata = json!({ "name": self.driver.name() });
        self.api
            .create(
                json!({ "apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": metadata, "spec": spec }),
            )
            .await
    }

    /// The flag that goes through `proxy`, and so has an attacher's rights.
    fn through(&self, proxy: &Proxy) -> Result<String> {
        let config = json!({
            "current-context": "it", "contexts": [{ "name": "it", "context": { "cluster": "it" } }],
            "clusters": [{ "name": "it", "cluster": { "server": proxy.url() } }],
        });
        Ok(format!("--kubeconfig={}", self.cluster.sandbox().write("config", config.to_string())?.display()))
    }

    /// The flag that acts as a user who may do all that the plugin does, except with `hidden`.
    async fn without(&self, hidden: &str) -> Result<String> {
        let all = "pods persistentvolumeclaims persistentvolumes nodes secrets volumeattachments csinodes csidrivers leases events daemonsets";
        let resources: Vec<_> = all.split(' ').filter(|resource| *resource != hidden).collect();
        let rules = json!([{ "apiGroups": ["*"], "resources": resources, "verbs": ["*"] }]);
        self.user(&format!("without{hidden}"), rules).await
    }

    /// The flag that acts as a new user with these rules.
    async fn user(&self, name: &str, rules: Value) -> Result<String> {
        let (name, version) = (self.name(name), "rbac.authorization.k8s.io/v1");
        self.api
            .create(
                json!({ "apiVersion": version, "kind": "ClusterRole", "metadata": { "name": name }, "rules": rules }),
            )
            .await?;
        self.api
            .create(json!({
                "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": { "name": name },
                "roleRef": { "kind": "ClusterRole", "name": name }, "subjects": [{ "kind": "User", "name": name }],
            }))
            .await?;
        let first = |field: &str| rules[0][field][0].clone();
        let access = json!({ "verb": first("verbs"), "group": first("apiGroups"), "resource": first("resources") });
        let review = json!({ "spec": { "user": name, "resourceAttributes": access } });
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let allowed =
            async || Ok(self.api.expect("POST".parse()?, path, Some(&review)).await?["status"]["allowed"] == true);
        testbed::until("the role applies", allowed).await?;
        Ok(format!("--as={name}"))
    }
}

/// Creates a volume and its claim, and binds them as the controller manager would.
async fn bound(scene: &Scene, volume: &str, patch: Value) -> Result<(Object, Object)> {
    let (pv, claim) = (scene.pv_with(volume, patch).await?, scene.claim(volume).await?);
    let reference =
        json!({ "namespace": "default", "name": claim.name(), "uid": claim.get().await?["metadata"]["uid"] });
    pv.patch(json!({ "spec": { "claimRef": reference } })).await?;
    claim.patch_status(json!({ "phase": "Bound" })).await?;
    Ok((pv, claim))
}

/// Creates a pod with one volume, `data`, from this source.
async fn pod_with(scene: &Scene, pod: &str, node: Option<&str>, mut source: Value) -> Result<Object> {
    source["name"] = "data".into();
    let containers = json!([{ "name": "app", "image": "app" }]);
    let spec = json!({ "nodeName": node.map(|node| scene.name(node)), "containers": containers, "volumes": [source] });
    let metadata = json!({ "namespace": "default", "name": scene.name(pod) });
    scene.api.create(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec })).await
}

/// An API server that does not know this source makes an `emptyDir` of it.
fn ephemeral() -> Value {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    json!({ "ephemeral": { "volumeClaimTemplate": { "spec": spec } } })
}

fn kubectl(cluster: &Cluster, line: &str) -> Result<Command> {
    let mut kubectl = Command::new(programs::find("kubectl")?);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = Path::new(BINARY).parent().map(PathBuf::from).into_iter().chain(std::env::split_paths(&path));
    kubectl.env("PATH", std::env::join_paths(folders)?).env("KUBECONFIG", cluster.admin_kubeconfig());
    kubectl.arg("attachments").args(line.split_whitespace());
    Ok(kubectl)
}

async fn finish(mut command: Command) -> Result<Ran> {
    let Output { status, stdout, stderr } = tokio::task::spawn_blocking(move || command.output()).await??;
    Ok(Ran { code: status.code(), out: String::from_utf8(stdout)?, err: String::from_utf8(stderr)? })
}

#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    fn fails(self, code: i32, reason: &str) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert_contains(&self.err, reason);
        self
    }
}
