//! Incidents whose evidence lies in the status of pods and nodes, and in Events.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{Answer, Cluster, Code, Feature, Object, Options, Scene};

use super::{FAILED, REFUSED, Stage, bound, pod_with};
use crate::support::{A_WHILE, NO_RETRY, always, assert_contains, kept};

/// The only cause that `why -o json` gives: its reason, message and next step.
async fn cause(stage: &Stage, subject: &str) -> Result<String> {
    let reports: Value = serde_json::from_str(&stage.run(&format!("why {subject} -o json")).await?.ok().out)?;
    let items = |array: &Value| array.as_array().cloned().unwrap_or_default();
    let parts = items(&reports["items"]).into_iter().flat_map(|it| items(&it["volumes"]).into_iter().chain([it]));
    let causes: Vec<_> = parts.flat_map(|it| items(&it["findings"])).filter(|it| it["severity"] == "cause").collect();
    assert_eq!(causes.len(), 1, "{reports:#}");
    Ok(["reason", "message", "next"].map(|field| causes[0][field].as_str().unwrap_or_default()).join(" | "))
}

/// The pod `web` on the node `a`, where its volume is attached.
async fn attached_pod() -> Result<(Stage, Object)> {
    let stage = Stage::new().await?;
    stage.attached("a").await?;
    stage.report_attached(&stage.a).await?;
    let pod = stage.pod("web", "v", "a").await?;
    Ok((stage, pod))
}

fn container(state: Value) -> Value {
    json!([{ "name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0, "state": state }])
}

async fn warn(stage: &Stage, pod: &Object, reason: &str, message: &str) -> Result<Object> {
    let about = json!({ "namespace": "default", "name": pod.name(), "uid": pod.get().await?["metadata"]["uid"] });
    let metadata = json!({ "namespace": "default", "name": stage.name(&reason.to_lowercase()) });
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": metadata,
        "involvedObject": about, "type": "Warning", "reason": reason, "message": message,
    });
    stage.api.create(event).await
}

async fn go_silent(node: &Object) -> Result<()> {
    let ready = json!({ "type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-02T03:04:05Z" });
    node.patch_status(json!({ "conditions": [ready] })).await
}

#[tokio::test]
async fn the_advice_for_a_dead_node_frees_its_volume() -> Result<()> {
    let cluster = Cluster::start(Options { controller_manager: true, ..Options::default() }).await?;
    let scene = Scene::new(cluster, crate::binary())?;
    let (a, b) = (scene.managed_node("a").await?, scene.managed_node("b").await?);
    let (pv, claim) = (scene.pv("v").await?, scene.claim("v").await?);
    let stage = Stage { scene, a, b, pv, claim };
    let _attacher = stage.attacher()?;
    let old = stage.pod("old", "v", "b").await?;
    stage.b.wait("lists the volume", |node| node["status"]["volumesAttached"].is_array()).await?;
    stage.report_in_use(&stage.b).await?;
    old.patch_status(json!({ "phase": "Running", "containerStatuses": container(json!({ "running": {} })) })).await?;
    go_silent(&stage.b).await?;
    stage.api.expect("DELETE".parse()?, old.path(), None).await?;
    stage.pod("new", "v", "a").await?;

    let found = cause(&stage, "@new").await?;
    for part in ["HeldByDeadNode", "unreachable since 2020-01-02T03:04:05Z", "(Terminating)", "powered off"] {
        assert_contains(&found, part);
    }
    assert_contains(&stage.run("status").await?.ok().out, &format!("{} is unreachable for", stage.b.name()));
    assert_contains(&stage.run("list --problems").await?.ok().out, "node not ready");
    let (_, taint) = found.split_once("run: kubectl ").context("no command")?;
    crate::repository::output(stage.cluster.kubectl()?.args(taint.split(' ')))?;
    // As the pod garbage collector would, which does not run here.
    old.remove().await?;
    let moved = stage.attachment_of("v", "a");
    if !stage.cluster.has(Feature::OutOfServiceTaint) {
        testbed::stays("the taint alone frees nothing", A_WHILE, async || Ok(!moved.exists().await?)).await?;
        // As the node would on its return. The other way out takes 6 minutes.
        stage.b.patch_status(json!({ "volumesInUse": null })).await?;
    }
    moved.attached().await.map(drop)
}

#[tokio::test]
async fn a_deleted_node_may_still_have_the_volume_mounted() -> Result<()> {
    let stage = Stage::new().await?;
    stage.attachment("v", "b").await?.patch_status(json!({ "attached": true })).await?;
    stage.b.remove().await?;
    stage.pod("web", "v", "a").await?;
    assert_contains(&cause(&stage, "@web").await?, "HeldByDeletedNode");
    let row = stage.run("list --node @b -o wide").await?.ok().out;
    assert!(row.contains("node missing") && row.contains("unknown"), "{row}");
    stage.run("detach @v --node @b").await?.fails(REFUSED, "unknown whether");
    assert_contains(&stage.run("detach @v --node @b --force").await?.ok().out, "is detached");
    Ok(())
}

#[tokio::test]
async fn a_single_node_volume_on_two_nodes() -> Result<()> {
    let (stage, pod) = attached_pod().await?;
    pod.patch_status(json!({ "phase": "Running" })).await?;
    stage.attached("b").await?;
    assert_contains(&cause(&stage, "@web").await?, "HeldByOtherNode");
    stage.report_in_use(&stage.b).await?;
    assert_contains(&cause(&stage, "@web").await?, "MultiAttached");
    for command in ["list --problems", "status"] {
        assert_contains(
            &stage.run(&format!("{command} --driver {}", stage.driver.name())).await?.out,
            "multi-attached",
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_containers_state_shows_whether_the_volumes_are_to_blame() -> Result<()> {
    let (stage, pod) = attached_pod().await?;
    warn(&stage, &pod, "FailedMount", &format!("failed for volume \"{}\" : bad superblock", stage.pv.name())).await?;
    let waiting = |reason| container(json!({ "waiting": { "reason": reason } }));
    let exited = |reason| container(json!({ "terminated": { "exitCode": 255, "reason": reason } }));
    for (phase, init, containers, expected) in [
        ("Pending", Value::Null, waiting("ContainerCreating"), "MountFailed"),
        ("Pending", Value::Null, waiting("ImagePullBackOff"), "not the cause: container app waits: ImagePullBackOff"),
        ("Pending", exited("Error"), waiting("PodInitializing"), "not the cause: init container app exited"),
        ("Pending", container(json!({ "running": {} })), waiting("PodInitializing"), "init container app runs"),
        // After a reboot.
        ("Running", Value::Null, exited("Unknown"), "bad superblock"),
    ] {
        pod.patch_status(json!({ "phase": phase, "initContainerStatuses": init, "containerStatuses": containers }))
            .await?;
        assert_contains(&cause(&stage, "@web").await?, expected);
    }
    pod.patch_status(json!({ "phase": "Failed", "reason": "VolumeAttachmentLimitExceeded" })).await?;
    assert_contains(&cause(&stage, "@web").await?, "has ended the pod: VolumeAttachmentLimitExceeded");
    Ok(())
}

#[tokio::test]
async fn a_missing_config_map() -> Result<()> {
    let stage = Stage::new().await?;
    let pod = pod_with(&stage, "web", Some("a"), json!({ "configMap": { "name": "x" } })).await?;
    warn(&stage, &pod, "FailedMount", r#"MountVolume.SetUp failed for volume "data" : configmap "x" not found"#)
        .await?;
    assert_contains(&cause(&stage, "@web").await?, r#"configmap "x" not found | Attachments are not the cause"#);
    Ok(())
}

#[tokio::test]
async fn the_schedulers_reason() -> Result<()> {
    let stage = Stage::new().await?;
    let pod =
        pod_with(&stage, "web", None, json!({ "persistentVolumeClaim": { "claimName": stage.claim.name() } })).await?;
    let condition = json!({ "type": "PodScheduled", "status": "False", "message": "2 nodes exceed max volume count" });
    pod.patch_status(json!({ "conditions": [condition] })).await?;
    assert_contains(&cause(&stage, "@web").await?, "not scheduled: 2 nodes exceed max volume count");
    Ok(())
}

#[tokio::test]
async fn a_node_that_the_volume_cannot_reach() -> Result<()> {
    let stage = Stage::new().await?;
    let term = json!({ "matchExpressions": [{ "key": "zone", "operator": "In", "values": ["east"] }] });
    bound(&stage, "far", json!({ "spec": { "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } } }))
        .await?;
    stage.pod("web", "far", "a").await?;
    assert_contains(&cause(&stage, "@web").await?, "NodeAffinityConflict");
    stage.a.patch(json!({ "metadata": { "labels": { "zone": "east" } } })).await?;
    assert_contains(&cause(&stage, "@web").await?, "AttachmentMissing");
    Ok(())
}

#[tokio::test]
async fn what_keeps_a_deleted_volume_and_its_attachment() -> Result<()> {
    let stage = Stage::new().await?;
    let _attacher = stage.attacher()?;
    let attachment = stage.attachment_with("v", "a", kept()).await?;
    attachment.attached().await?;
    attachment.delete().await?;
    attachment.wait("is detached", |it| it["metadata"]["finalizers"] == kept()["metadata"]["finalizers"]).await?;
    assert_contains(&cause(&stage, "pv/@v").await?, "kept only by finalizer example.com/keep");
    stage.pv.delete().await?;
    let tree = stage.run("why pv/@v").await?.ok().out;
    assert_contains(&tree, "still bound to claim");
    stage.claim.remove().await?;
    let tree = stage.run("why pv/@v").await?.ok().out;
    assert_contains(&tree, &format!("held by {}; VolumeAttachment {}", stage.finalizer(), attachment.name()));
    assert_contains(tree.lines().next().unwrap_or_default(), "kept only by finalizer example.com/keep");
    Ok(())
}

#[tokio::test]
async fn the_last_resort_for_a_machine_that_is_gone_ends_its_attachment() -> Result<()> {
    let stage = Stage::new().await?;
    let _attacher = stage.start(&[NO_RETRY])?;
    let attachment = stage.attachment("v", "a").await?;
    attachment.attached().await?;
    stage.driver.on_unpublish(always(Answer::fail(Code::NotFound, "there is no such server")));
    attachment.delete().await?;
    attachment.detach_error().await?;
    let found = cause(&stage, "pv/@v").await?;
    assert_contains(&found, "Only once the storage system shows");
    let (_, patch) = found.split_once("finalizer: kubectl ").context(found.clone())?;
    crate::repository::output(stage.cluster.kubectl()?.args(patch.split(' ').map(|it| it.trim_matches('\''))))?;
    attachment.gone().await
}

#[tokio::test]
async fn a_rolling_update_that_waits_for_itself() -> Result<()> {
    let stage = Stage::new().await?;
    let deployment = stage.deployment().await?;
    assert_contains(&stage.run("why deploy/@app").await?.ok().out, "0 pods");
    for (hash, node) in [("old", "b"), ("new", "a")] {
        let name = stage.name(&format!("app-{hash}"));
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": hash, "controller": true });
        let pod = stage.pod(hash, "v", node).await?;
        pod.patch(json!({ "metadata": { "ownerReferences": [owner], "labels": { "pod-template-hash": hash } } }))
            .await?;
        if hash == "old" {
            pod.patch_status(json!({ "phase": "Running" })).await?;
        }
    }
    stage.attached("b").await?;
    stage.report_attached(&stage.b).await?;
    let found = cause(&stage, "deployment/@app").await?;
    let (_, patch) = found.split_once("instead: kubectl ").context(found.clone())?;
    crate::repository::output(stage.cluster.kubectl()?.args(patch.split(' ').map(|it| it.trim_matches('\''))))?;
    assert_eq!(deployment.get().await?["spec"]["strategy"], json!({ "type": "Recreate" }));
    Ok(())
}

#[tokio::test]
async fn one_failure_is_found_from_every_side_and_retried_on_request() -> Result<()> {
    let stage = Stage::new().await?;
    let name = stage.name("db");
    let owner =
        json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": "db", "controller": true });
    stage.pod("db-0", "v", "a").await?.patch(json!({ "metadata": { "ownerReferences": [owner] } })).await?;
    stage.driver.on_publish(always(Answer::fail(Code::Internal, "array offline")));
    let attachment = stage.attachment("v", "a").await?;
    let _attacher = stage.start(&[NO_RETRY])?;
    attachment.attach_error().await?;
    for subject in ["@db-0", "pvc/@v", "pv/@v", "node/@a", "sts/@db"] {
        assert_contains(&cause(&stage, subject).await?, "AttachFailed");
        stage.run(&format!("why {subject}-typo")).await?.fails(FAILED, "not found");
    }
    let status = stage.run(&format!("status -o json --driver {}", stage.driver.name())).await?.ok().out;
    let errors = &serde_json::from_str::<Value>(&status)?["items"][0]["errors"];
    assert_eq!((&errors[0]["count"], &errors[0]["oldest"]["volume"]), (&json!(1), &json!(stage.pv.name())));

    stage.driver.on_publish(always(Answer::ok()));
    assert_contains(&stage.run("retry @v --node @b").await?.ok().out, "no attach or detach to retry");
    stage.run("retry @typo").await?.fails(FAILED, "not found");
    stage.run("retry @v").await?.ok();
    attachment.attached().await.map(drop)
}
