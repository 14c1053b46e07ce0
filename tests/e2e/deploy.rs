//! The manifests in `deploy/`. No kubelet runs here, so the tests start an attacher as its container describes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{Cluster, Options, Scene, free_port};

use crate::binary;
use crate::observability::answers;
use crate::repository::{self, output};
use crate::support::*;

/// The folders under `dir` that can be applied by themselves, which a component cannot.
fn kustomizations(dir: &Path) -> Result<Vec<PathBuf>> {
    let text = fs::read_to_string(dir.join("kustomization.yaml")).unwrap_or_default();
    let mut found = Vec::from_iter(text.contains("kind: Kustomization").then(|| dir.to_owned()));
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(kustomizations(&path)?);
        }
    }
    // An overlay that creates a namespace comes before its parts.
    found.sort();
    Ok(found)
}

fn render(cluster: &Cluster, dir: &Path) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&output(cluster.kubectl()?.arg("kustomize").arg(dir))?)?)
}

/// An unknown field or a deprecated one is an error.
fn apply(cluster: &Cluster, objects: &[Value], flags: &[&str]) -> Result<()> {
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
    let file = cluster.sandbox().write("objects.json", list.to_string())?;
    let strictly = ["apply", "--server-side", "--validate=strict", "--warnings-as-errors", "--filename"];
    output(cluster.kubectl()?.args(strictly).arg(file).args(flags)).map(drop)
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn pod_spec(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

fn attacher_in(workload: &Value) -> Option<&Value> {
    items(&pod_spec(workload)["containers"]).find(|container| container["name"] == "csi-attacher")
}

/// Runs the attacher with the container's arguments and the pod's service account, and sends it the pod's probes.
async fn assert_works(cluster: &Arc<Cluster>, workload: &Value, container: &Value) -> Result<()> {
    let args: Vec<_> = items(&container["args"]).map(text).collect();
    let flag = |name| args.iter().find_map(|arg| arg.strip_prefix(name)).context(name);
    let socket = Path::new(flag("--csi-address=")?);
    assert!(items(&container["volumeMounts"]).any(|mount| socket.starts_with(text(&mount["mountPath"]))));
    let declared = &container["ports"][0];
    assert_eq!(flag("--http-endpoint=")?, format!(":{}", declared["containerPort"]));

    let (namespace, account) = (text(&workload["metadata"]["namespace"]), &pod_spec(workload)["serviceAccountName"]);
    let token = output(cluster.kubectl()?.args(["create", "token", text(account), "--namespace", namespace]))?;
    let (scene, port) = (Scene::new(cluster.clone(), binary())?, free_port()?);
    let here =
        [format!("--csi-address={}", scene.driver.socket().display()), format!("--http-endpoint=127.0.0.1:{port}")];
    let launch = scene.attacher().kubeconfig(cluster.kubeconfig(json!({ "token": token.trim() }))?);
    let _attacher = launch.env("POD_NAMESPACE", namespace).flags(&args).flags(here).start()?;

    for probe in ["livenessProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"]) {
        assert_eq!(probe["port"], declared["name"]);
        answers(port, text(&probe["path"]), 200).await?;
    }
    let attachment = one_volume(&scene).await?;
    attachment.attached().await?;
    assert_eq!(scene.driver.nodes_of("v"), ["id-n"]);
    attachment.remove().await
}

/// `.ci/check-attaches` runs this test by name.
#[tokio::test]
async fn everything_applies_and_each_attacher_in_it_works() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let (deploy, mut with_attacher) = (repository::path("deploy"), Vec::new());
    for dir in kustomizations(&deploy)? {
        let objects = render(&cluster, &dir)?;
        apply(&cluster, &objects, &[])?;
        for (workload, container) in objects.iter().filter_map(|object| Some((object, attacher_in(object)?))) {
            assert_works(&cluster, workload, container).await.with_context(|| dir.display().to_string())?;
            with_attacher.push(dir.strip_prefix(&deploy)?.display().to_string());
        }
    }
    assert_eq!(with_attacher, ["hostpath", "hostpath/controller", "replicated", "sidecar"]);
    Ok(())
}

#[tokio::test]
async fn pods_meet_the_restricted_security_standard_unless_their_driver_mounts() -> Result<()> {
    const NAMESPACE: &str = "restricted";
    let cluster = Cluster::shared().await?;
    let metadata = json!({ "name": NAMESPACE, "labels": { "pod-security.kubernetes.io/enforce": "restricted" } });
    apply(&cluster, &[json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata })], &[])?;
    let admit = |dir| {
        let objects = render(&cluster, &repository::path(dir))?;
        let spec = objects.iter().find(|object| object["kind"] == "Deployment").map(pod_spec);
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "controller" }, "spec": spec });
        apply(&cluster, &[pod], &["--dry-run=server", "--namespace", NAMESPACE])
    };

    admit("deploy/sidecar")?;
    admit("deploy/replicated")?;
    let refusal = admit("deploy/hostpath").expect_err("the driver is privileged").to_string();
    assert_contains(&refusal, r#"privileged (container "driver""#);
    assert!(!refusal.contains(r#""csi-attacher""#), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn the_swap_changes_the_attachers_image_and_nothing_else() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (drivers, overlay) = (repository::read("tests/fixtures/drivers.yaml")?, cluster.sandbox().path("overlay"));
    let kustomization = json!({
        "resources": ["drivers.yaml"],
        "components": ["swap"],
        "images": [{ "name": "csi-attacher", "newName": "registry.example.com/ours", "newTag": "v1" }],
        "sortOptions": { "order": "fifo" },
    });
    fs::create_dir(&overlay)?;
    fs::write(overlay.join("kustomization.yaml"), kustomization.to_string())?;
    fs::write(overlay.join("drivers.yaml"), &drivers)?;
    symlink(repository::path("deploy/swap"), overlay.join("swap"))?;

    let mut expected: Vec<Value> = serde_saphyr::from_multiple(&drivers)?;
    for (workload, attacher) in expected.iter_mut().zip([2, 0, 0]) {
        workload["spec"]["template"]["spec"]["containers"][attacher]["image"] = json!("registry.example.com/ours:v1");
    }
    let swapped = render(&cluster, &overlay)?;
    assert_eq!(swapped, expected);
    apply(&cluster, &swapped, &["--dry-run=server"])
}
