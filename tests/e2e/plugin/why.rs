//! Each diagnosis of `why`.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Code, Feature};

use super::{FAILED, Stage, TIMED_OUT, ephemeral, pod_with};
use crate::support::{NO_RETRY, always, assert_contains, kept, using_secret};

/// The stage, with the pod `web` on the node `a`.
async fn stage() -> Result<Stage> {
    let stage = Stage::new().await?;
    stage.pod("web", "v", "a").await?;
    Ok(stage)
}

/// Checks that the one verdict comes first, that it says `diagnosis`, and that a next step follows. Returns it all.
async fn diagnoses(stage: &Stage, flags: &str, diagnosis: &str) -> Result<String> {
    let page = stage.run(&format!("why pod/@web {flags}")).await?.ok().out;
    let (lines, diagnosis) = (Vec::from_iter(page.lines()), diagnosis.replace('@', &stage.name("")));
    assert!(lines[0].starts_with('✗') && lines[0].contains(&diagnosis) && lines[1].contains("Next: "), "{page}");
    assert_eq!(page.matches('✗').count(), 1, "{page}");
    Ok(page)
}

async fn says(stage: &Stage, diagnosis: &str) -> Result<()> {
    diagnoses(stage, "", diagnosis).await.map(drop)
}

#[tokio::test]
async fn an_unscheduled_pod() -> Result<()> {
    let stage = Stage::new().await?;
    pod_with(&stage, "web", None, json!({ "persistentVolumeClaim": { "claimName": stage.claim.name() } })).await?;
    says(&stage, "not scheduled").await
}

#[tokio::test]
async fn an_unbound_claim() -> Result<()> {
    let stage = stage().await?;
    stage.claim.patch_status(json!({ "phase": "Pending" })).await?;
    says(&stage, "claim default/@v: not bound").await
}

#[tokio::test]
async fn a_mismatched_claim() -> Result<()> {
    let stage = stage().await?;
    stage.pv.patch(json!({ "spec": { "claimRef": { "uid": "earlier" } } })).await?;
    says(&stage, "not bound to this claim").await
}

#[tokio::test]
async fn an_ephemeral_claim_that_the_pod_does_not_own() -> Result<()> {
    let stage = Stage::new().await?;
    super::bound(&stage, "web-data", json!({})).await?;
    pod_with(&stage, "web", Some("a"), ephemeral()).await?;
    if stage.cluster.has(Feature::EphemeralVolumes) {
        return says(&stage, "claim default/@web-data: not owned").await;
    }
    let tree = stage.run("why @web").await?.ok().out;
    assert!(tree.contains(&stage.name("web")) && !tree.contains("web-data"), "{tree}");
    Ok(())
}

#[tokio::test]
async fn an_unmanaged_node() -> Result<()> {
    let stage = stage().await?;
    stage.a.patch(json!({ "metadata": { "annotations": null } })).await?;
    says(&stage, "node @a: not managed").await
}

#[tokio::test]
async fn a_driver_missing_from_the_csinode() -> Result<()> {
    let stage = stage().await?;
    let csi_node = stage.api.object(format!("/apis/storage.k8s.io/v1/csinodes/{}", stage.a.name()));
    csi_node.patch(json!({ "spec": { "drivers": [] } })).await?;
    says(&stage, &format!("driver {} is not registered on node @a", stage.driver.name())).await
}

#[tokio::test]
async fn a_node_at_its_limit() -> Result<()> {
    let stage = stage().await?;
    let csi_node = stage.api.object(format!("/apis/storage.k8s.io/v1/csinodes/{}", stage.a.name()));
    let driver = json!({ "name": stage.driver.name(), "nodeID": "id-a", "allocatable": { "count": 1 } });
    // Before Kubernetes 1.33, a driver's entry can be replaced but not changed.
    for drivers in [json!([]), json!([driver])] {
        csi_node.patch(json!({ "spec": { "drivers": drivers } })).await?;
    }
    stage.volume("other", "a").await?.patch_status(json!({ "attached": true })).await?;
    says(&stage, "volume limit, with 1 of 1").await
}

#[tokio::test]
async fn a_volume_held_by_another_node() -> Result<()> {
    let stage = stage().await?;
    stage.attached("b").await?;
    says(&stage, "held by node @b, where no pod uses it; not mounted there").await?;
    stage.pod("old", "v", "b").await?;
    stage.report_in_use(&stage.b).await?;
    says(&stage, "held by node @b, for pod default/@old; still mounted there").await
}

#[tokio::test]
async fn the_drivers_error_which_is_only_text() -> Result<()> {
    let stage = stage().await?;
    let _attacher = stage.attacher()?;
    stage.driver.on_publish(always(Answer::fail(Code::Internal, "on\x1b[2J\nfire\u{9b}")));
    stage.attachment("v", "a").await?.attach_error().await?;
    says(&stage, r"code = Internal desc = on\u{1b}[2J\nfire\u{9b}").await
}

#[tokio::test]
async fn a_missing_secret() -> Result<()> {
    let scene = crate::scene().await?;
    let stage = Stage::with(using_secret(&scene, "login")).await?;
    stage.pod("web", "v", "a").await?;
    says(&stage, &format!("Secret default/{}: not found", scene.name("login"))).await
}

#[tokio::test]
async fn a_deleting_volume() -> Result<()> {
    let stage = stage().await?;
    stage.pv.patch(kept()).await?;
    stage.pv.delete().await?;
    says(&stage, "PersistentVolume @v: is being deleted").await
}

#[tokio::test]
async fn no_live_attacher() -> Result<()> {
    let stage = stage().await?;
    stage.attachment("v", "a").await?;
    says(&stage, "no attacher has taken up the attach").await?;
    let metadata = json!({ "namespace": "kube-system", "name": stage.lease().name() });
    let spec =
        json!({ "holderIdentity": "old", "leaseDurationSeconds": 15, "renewTime": "2020-01-01T00:00:00.000000Z" });
    stage
        .api
        .create(json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec }))
        .await?;
    says(&stage, "no live attacher: Lease kube-system/external-attacher-leader-").await
}

#[tokio::test]
async fn an_attached_volume_that_the_node_does_not_list() -> Result<()> {
    let stage = stage().await?;
    stage.attached("a").await?;
    says(&stage, "node @a: its volumesAttached lacks").await?;
    stage.report_attached(&stage.a).await?;
    says(&stage, "no container has started").await
}

#[tokio::test]
async fn a_driver_that_needs_no_attachment() -> Result<()> {
    let stage = stage().await?;
    stage.csi_driver(json!({ "attachRequired": false })).await?;
    let tree = stage.run("why @web").await?.ok().out;
    assert!(tree.contains("needs no attachment") && !tree.contains('✗'), "{tree}");
    Ok(())
}

#[tokio::test]
async fn a_hidden_link_is_named_and_passed() -> Result<()> {
    let stage = stage().await?;
    stage.attachment("v", "a").await?.patch_status(json!({ "attachError": { "message": "no luck" } })).await?;
    for hidden in ["nodes", "csinodes", "persistentvolumes", "leases"] {
        let tree = diagnoses(&stage, &stage.without(hidden).await?, "no luck").await?;
        assert!(tree.lines().any(|line| line.contains("hidden by RBAC") && line.contains(hidden)), "{tree}");
    }
    Ok(())
}

#[tokio::test]
async fn an_inline_volume_whose_driver_a_taint_keeps_off_the_node() -> Result<()> {
    let stage = Stage::new().await?;
    let driver = format!("inline.{}", stage.driver.name());
    pod_with(&stage, "web", Some("a"), json!({ "csi": { "driver": driver } })).await?;
    stage.a.patch(json!({ "spec": { "taints": [{ "key": "team", "value": "x", "effect": "NoSchedule" }] } })).await?;
    let path = format!("--kubelet-registration-path=/var/lib/kubelet/plugins/{driver}/csi.sock");
    let containers = json!([{ "name": "registrar", "image": "registrar", "args": [path] }]);
    let labels = json!({ "app": "csi" });
    let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": containers } });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    let metadata = json!({ "namespace": "default", "name": stage.name("csi") });
    stage
        .api
        .create(json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec }))
        .await?;
    says(&stage, "DaemonSet default/@csi has no pod there, as the node has the taint team=x:NoSchedule").await
}

#[tokio::test]
async fn one_cause_for_many_pods_is_told_once_and_status_waits_for_its_end() -> Result<()> {
    let stage = Stage::new().await?;
    stage.driver.on_publish(|call| Answer::fail(Code::Internal, format!("{}: the key has expired", call.volume_id)));
    let _attacher = stage.start(&[NO_RETRY])?;
    let mut pods = Vec::new();
    for name in (0..12).map(|index| format!("p{index}")) {
        super::bound(&stage, &name, json!({})).await?;
        pods.push(stage.pod(&name, &name, "a").await?);
        stage.attachment(&name, "a").await?.attach_error().await?;
    }
    let page = stage.run("why node/@a").await?.ok().out;
    assert!(page.starts_with("✗ 12 pods") && page.lines().count() < 12, "{page}");
    assert_eq!(page.matches("the key has expired").count(), 1, "{page}");

    let status = format!("status --driver {} --wait", stage.driver.name());
    assert_contains(
        &stage.run(&format!("{status} --timeout 0")).await?.fails(TIMED_OUT, "not all").out,
        "12 pods wait",
    );
    let waiting = stage.cluster.sandbox().spawn("status", &mut stage.command(&status)?)?;
    stage.driver.on_publish(always(Answer::ok()));
    stage.run("retry --node @a").await?.ok();
    for pod in pods {
        assert!(waiting.is_running(), "{}", waiting.log());
        pod.patch_status(json!({ "phase": "Running" })).await?;
    }
    assert!(waiting.exited().await?.success(), "{}", waiting.log());
    assert_contains(&waiting.log(), "✓ all is well");
    stage.run("status --driver typo --wait").await?.fails(FAILED, "not found");
    Ok(())
}

#[tokio::test]
async fn an_absent_pod() -> Result<()> {
    assert_contains(
        &stage().await?.run("why -n kube-system @web").await?.fails(FAILED, "not found").err,
        "kube-system/",
    );
    Ok(())
}
