//! The manifests in `deploy/`. No kubelet runs here, so the tests start an attacher as its container describes.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{Cluster, Options, Scene, free_port};

use crate::binary;
use crate::observability::answers;
use crate::repository::{self, output};
use crate::support::*;

/// An API server takes this folder only with the Prometheus Operator's definitions.
const NEEDS_CRDS: &str = "deploy/monitoring/operator";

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
    for dir in kustomizations(&deploy)?.into_iter().filter(|dir| !dir.ends_with(NEEDS_CRDS)) {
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

const OURS: &str = "registry.example.com/csi-attacher:v0.1.0";

/// A folder with `files`, beside a checkout named as in the manual.
fn overlay(cluster: &Cluster, files: &[(&str, &str)]) -> Result<PathBuf> {
    let dir = cluster.sandbox().path(&format!("overlay-{}", fastrand::u64(..)));
    fs::create_dir(&dir)?;
    symlink(repository::path(""), dir.join("csi-attacher"))?;
    files.iter().try_for_each(|(name, text)| fs::write(dir.join(name), text))?;
    Ok(dir)
}

/// The `kustomization.yaml` in the manual that has `line`.
fn documented(line: &str) -> Result<String> {
    let page = repository::read("docs/installing.md")?;
    let mut blocks = page.split("```").filter_map(|block| block.strip_prefix("yaml"));
    Ok(blocks.find(|block| block.contains(line)).context(line.to_owned())?.to_owned())
}

/// What the manual's swap makes of `manifests`, in their order.
fn swap(cluster: &Cluster, manifests: &str) -> Result<String> {
    let kustomization = documented("deploy/swap")? + "sortOptions: { order: fifo }";
    let dir = overlay(cluster, &[("kustomization.yaml", &kustomization), ("your-driver.yaml", manifests)])?;
    output(cluster.kubectl()?.arg("kustomize").arg(dir))
}

fn check_swap(cluster: &Cluster, manifests: &str) -> Result<String> {
    let file = overlay(cluster, &[("manifests.yaml", manifests)])?.join("manifests.yaml");
    output(Command::new(repository::path("deploy/swap/check")).arg(OURS).stdin(File::open(file)?))
}

fn deployment(name: &str, container: Value) -> Value {
    let labels = json!({ "app": name });
    let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": [container] } });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name }, "spec": spec })
}

#[tokio::test]
async fn the_swap_changes_the_attachers_image_and_nothing_else() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let drivers = repository::read("tests/fixtures/drivers.yaml")?;
    let mut expected: Vec<Value> = serde_saphyr::from_multiple(&drivers)?;
    for (workload, attacher) in expected.iter_mut().zip([2, 0, 0]) {
        workload["spec"]["template"]["spec"]["containers"][attacher]["image"] = json!(OURS);
    }
    let swapped: Vec<Value> = serde_saphyr::from_multiple(&check_swap(&cluster, &swap(&cluster, &drivers)?)?)?;
    assert_eq!(swapped, expected);
    apply(&cluster, &swapped, &["--dry-run=server"])
}

#[tokio::test]
async fn the_swap_and_its_check_know_the_names_that_vendors_and_mirrors_give_the_image() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let digest = format!("sha256:{}", "0a".repeat(32));
    for image in [
        "longhornio/csi-attacher:v4.12.0-20260101",
        "rancher/mirrored-longhornio-csi-attacher:v4.12.0",
        &format!("registry.example.com/openshift4/ose-csi-external-attacher-rhel9@{digest}"),
        &format!("localhost:5000/csi-attacher-linux-amd64:v4.12.0@{digest}"),
        "mirror.example.com/sig-storage_csi_attacher-fips:latest",
    ] {
        let driver = |image| deployment("driver", json!({ "name": "sidecar", "image": image })).to_string();
        let swapped: Value = serde_saphyr::from_str(&swap(&cluster, &driver(image))?)?;
        assert_eq!(swapped.to_string(), driver(OURS), "{image}");
        let half_done = format!("{}\n---\n{}", driver(OURS), driver(image));
        assert_contains(&check_swap(&cluster, &half_done).expect_err(image).to_string(), image);
    }
    Ok(())
}

#[tokio::test]
async fn the_swap_sets_longhorns_variable_and_no_other() -> Result<()> {
    const NAME: &str = "longhorn-driver-deployer";
    let cluster = Cluster::shared().await?;
    let deployer = |attacher: Value| {
        let env = json!([attacher, { "name": "SERVICE_NAME", "value": "csi-attacher" }]);
        deployment(NAME, json!({ "name": NAME, "image": "example.com/manager:v1", "env": env }))
    };
    let before = deployer(json!({ "name": "CSI_ATTACHER_IMAGE", "value": "longhornio/csi-attacher:v4.12.0" }));
    let from = json!({ "fieldRef": { "fieldPath": "metadata.annotations['csi-attacher-image']" } });
    let mut expected = deployer(json!({ "name": "CSI_ATTACHER_IMAGE", "valueFrom": from }));
    expected["spec"]["template"]["metadata"]["annotations"] = json!({ "csi-attacher-image": OURS });

    let swapped: Value = serde_saphyr::from_str(&check_swap(&cluster, &swap(&cluster, &before.to_string())?)?)?;
    assert_eq!(swapped, expected);
    apply(&cluster, &[swapped], &["--dry-run=server"])
}

#[tokio::test]
async fn the_check_fails_where_the_swap_cannot_reach_the_image() -> Result<()> {
    const THEIRS: &str = "registry.k8s.io/sig-storage/csi-attacher:v4.12.0";
    let cluster = Cluster::shared().await?;
    let operator = |field: &str, value| deployment("operator", json!({ "name": "o", "image": "o:v1", field: value }));
    let images = json!({ "attacher": THEIRS });
    for (manifest, complaint) in [
        (operator("env", json!([{ "name": "ATTACHER_IMAGE", "value": THEIRS }])), THEIRS),
        (operator("args", json!([format!("--attacher-image={THEIRS}")])), THEIRS),
        (json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "images" }, "data": images }), THEIRS),
        (operator("args", json!([])), "nothing was swapped"),
    ] {
        let refusal = check_swap(&cluster, &swap(&cluster, &manifest.to_string())?).expect_err(complaint);
        assert_contains(&refusal.to_string(), complaint);
    }
    Ok(())
}

#[tokio::test]
async fn the_rbac_components_add_their_rule_to_our_role_and_fail_without_it() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let theirs = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": { "name": "disk-attacher" },
    });
    for (resource, verbs) in [("events", json!(["create", "patch"])), ("secrets", json!(["get"]))] {
        let component = format!("deploy/rbac/{resource}");
        let on = |base: &str| {
            let kustomization = json!({ "resources": [base], "components": [format!("csi-attacher/{component}")] });
            let files = [("kustomization.yaml", &*kustomization.to_string()), ("theirs.yaml", &theirs.to_string())];
            overlay(&cluster, &files)
        };
        let new_driver = documented("deploy/replicated")?.replace("deploy/rbac/events", &component);
        let rule = json!({ "apiGroups": [""], "resources": [resource], "verbs": verbs });
        // The role gets its prefix after the component, and before it.
        for dir in [overlay(&cluster, &[("kustomization.yaml", &new_driver)])?, on("csi-attacher/deploy/hostpath")?] {
            let objects = render(&cluster, &dir)?;
            let role = objects.iter().find(|object| {
                object["kind"] == "ClusterRole" && text(&object["metadata"]["name"]).ends_with("-csi-attacher")
            });
            assert_eq!(items(&role.context("no role")?["rules"]).last(), Some(&rule));
        }
        let refusal = render(&cluster, &on("theirs.yaml")?).expect_err(resource).to_string();
        assert_contains(&refusal, "ClusterRole.v1.rbac.authorization.k8s.io/csi-attacher");
    }
    Ok(())
}

#[tokio::test]
async fn the_pod_monitor_selects_the_sidecars_pods_and_port() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let find = |dir, kind: &str| {
        render(&cluster, &repository::path(dir))?.into_iter().find(|object| object["kind"] == kind).context(dir)
    };
    let (monitor, workload) = (find(NEEDS_CRDS, "PodMonitor")?, find("deploy/sidecar", "Deployment")?);
    assert_eq!(monitor["spec"]["selector"], workload["spec"]["selector"]);
    let port = &attacher_in(&workload).context("no attacher")?["ports"][0]["name"];
    assert_eq!(monitor["spec"]["podMetricsEndpoints"], json!([{ "port": port }]));
    Ok(())
}
