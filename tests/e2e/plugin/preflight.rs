//! `preflight`, up to where a kubelet would run the container. `tests/nodes` has the rest.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Feature, Object};

use super::{FAILED, Ran, Stage, TIMED_OUT, shipped::user_with};
use crate::support::assert_contains;

fn attacher() -> Value {
    json!({
        "name": "sidecar",
        "image": "registry.test/csi-attacher:v4",
        "args": ["--csi-address=$(ADDRESS)", "--leader-election", "true"],
        "env": [{ "name": "ADDRESS", "value": "/csi/csi.sock" }],
        "ports": [{ "containerPort": 8080 }],
        "resources": { "requests": { "cpu": "10m" } },
        "securityContext": { "runAsUser": 1000 },
        "volumeMounts": [{ "name": "socket", "mountPath": "/csi" }],
    })
}

/// A running replica of the driver's controller.
async fn controller(stage: &Stage, namespace: &str, name: &str, attacher: Value) -> Result<Object> {
    let owner =
        json!({ "apiVersion": "v1", "kind": "Set", "name": "set", "uid": stage.name("set"), "controller": true });
    let metadata = json!({ "namespace": namespace, "name": stage.name(name), "ownerReferences": [owner] });
    let containers = json!([{ "name": "plugin", "image": "plugin" }, attacher]);
    let spec = json!({ "containers": containers, "volumes": [{ "name": "socket", "emptyDir": {} }] });
    let pod =
        stage.api.create(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec })).await?;
    pod.patch_status(json!({ "phase": "Running" })).await?;
    Ok(pod)
}

async fn preflight(stage: &Stage, flags: &str) -> Result<Ran> {
    stage.run(&format!("preflight --driver {} --image ours:1 {flags}", stage.driver.name())).await
}

/// Plays the kubelet, which reports `state` for the container that is added.
async fn preflight_meets(stage: &Stage, name: &str, state: Value) -> Result<Ran> {
    let pod = controller(stage, "default", name, attacher()).await?;
    let kubelet = async {
        let added = pod.wait("has a container added", |pod| pod["spec"]["ephemeralContainers"].is_array()).await?;
        let name = &added["spec"]["ephemeralContainers"][0]["name"];
        pod.patch_status(json!({ "ephemeralContainerStatuses": [{ "name": name, "state": state }] })).await
    };
    let flags = format!("--pod {}", pod.name());
    Ok(tokio::try_join!(preflight(stage, &flags), kubelet)?.0)
}

#[tokio::test]
async fn a_dry_run_prints_a_copy_of_the_standbys_attacher_with_the_check_first() -> Result<()> {
    let stage = Stage::new().await?;
    preflight(&stage, "").await?.fails(FAILED, "--pod");
    let leader = controller(&stage, "default", "a", attacher()).await?;
    let standby = controller(&stage, "default", "b", attacher()).await?;
    let metadata = json!({ "namespace": "default", "name": stage.lease().name() });
    let (version, spec) = ("coordination.k8s.io/v1", json!({ "holderIdentity": leader.name() }));
    stage.api.create(json!({ "apiVersion": version, "kind": "Lease", "metadata": metadata, "spec": spec })).await?;

    let ran = preflight(&stage, "--dry-run").await?.ok();
    assert_contains(&ran.err, standby.name());
    assert_contains(&ran.err, "stays in the pod's spec");
    let printed: Value = serde_saphyr::from_str(&ran.out)?;
    assert_eq!(printed["command"], json!(["/csi-attacher"]));
    assert_eq!(printed["args"], json!(["--check", "--csi-address=$(ADDRESS)", "--leader-election", "true"]));
    for field in ["env", "securityContext", "volumeMounts"] {
        assert_eq!(printed[field], attacher()[field]);
    }
    if stage.cluster.has(Feature::EphemeralContainers) {
        preflight(&stage, "--dry-run=server").await?.ok();
    }
    assert!(standby.get().await?["spec"]["ephemeralContainers"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_sub_path_and_a_shell_each_have_a_way_round() -> Result<()> {
    let stage = Stage::new().await?;
    let mut odd = attacher();
    odd["volumeMounts"][0]["subPath"] = "one".into();
    odd["command"] = json!(["sh", "-c"]);
    controller(&stage, "default", "a", odd).await?;

    preflight(&stage, "--pod @a").await?.fails(FAILED, "flags after --");
    preflight(&stage, "--pod @a -- --v=2").await?.fails(FAILED, "--mount-whole it is at /preflight/socket/one");
    let ran = preflight(&stage, "--pod @a --dry-run -o json --mount-whole -- --v=2").await?.ok();
    let printed: Value = serde_json::from_str(&ran.out)?;
    assert_eq!((&printed["command"], &printed["args"]), (&json!(["/csi-attacher"]), &json!(["--check=json", "--v=2"])));
    assert_eq!(printed["volumeMounts"], json!([{ "name": "socket", "mountPath": "/preflight/socket" }]));
    Ok(())
}

#[tokio::test]
async fn it_needs_its_own_role_and_never_waits_for_ever() -> Result<()> {
    let stage = Stage::new().await?;
    let pod = controller(&stage, "default", "a", attacher()).await?;
    let (edit, own) = (user_with(&stage, "edit").await?, user_with(&stage, "preflight").await?);
    preflight(&stage, &format!("--pod @a {edit}")).await?.fails(FAILED, "or patch pods/ephemeralcontainers");
    assert!(pod.get().await?["spec"]["ephemeralContainers"].is_null());

    let ran = preflight(&stage, &format!("--pod @a --timeout 1s {own}")).await?;
    if !stage.cluster.has(Feature::EphemeralContainers) {
        ran.fails(FAILED, "patch pods/ephemeralcontainers");
        return Ok(());
    }
    ran.fails(TIMED_OUT, "kubectl logs");
    let no_image = json!({ "waiting": { "reason": "ErrImagePull", "message": "not found" } });
    preflight_meets(&stage, "b", no_image).await?.fails(FAILED, "cannot pull ours:1");
    let silent = json!({ "terminated": { "exitCode": 0 } });
    preflight_meets(&stage, "c", silent).await?.fails(FAILED, "no verdict");
    Ok(())
}

#[tokio::test]
async fn a_refusal_by_pod_security_is_explained() -> Result<()> {
    let stage = Stage::new().await?;
    let metadata = json!({ "name": stage.name("strict") });
    let namespace = stage.api.create(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata })).await?;
    controller(&stage, namespace.name(), "a", attacher()).await?;
    namespace
        .patch(json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "restricted" } } }))
        .await?;

    let refused = async || {
        let ran = preflight(&stage, "-n @strict --pod @a --dry-run=server").await?;
        Ok(Some(ran).filter(|ran| ran.code != Some(0)))
    };
    let has_both = stage.cluster.has(Feature::EphemeralContainers);
    let reason = if has_both { "Pod Security refuses" } else { "patch pods/ephemeralcontainers" };
    testbed::eventually("the label applies", refused).await?.fails(FAILED, reason);
    Ok(())
}
