//! In-tree volumes that have been migrated to a CSI driver. Each driver's name can serve only one test.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::csi::volume_capability::AccessType;
use testbed::{Attacher, Capability, Cluster, Object, Scene, free_port, stays, until};

use crate::support::*;
use crate::{binary, drift, observability};

const MIGRATED_TO: &str = "pv.kubernetes.io/migrated-to";

async fn scene(driver: &str) -> Result<Scene> {
    let scene = Scene::named(Cluster::shared().await?, binary(), driver)?;
    scene.driver.set_capabilities(&[Capability::PublishUnpublishVolume, Capability::PublishReadonly]);
    scene.node("n").await?;
    Ok(scene)
}

async fn running(driver: &str) -> Result<(Scene, Attacher)> {
    let scene = scene(driver).await?;
    let attacher = scene.start(&[])?;
    Ok((scene, attacher))
}

/// Creates an in-tree volume and its attachment to `n`, which is named after `handle`.
async fn create(scene: &Scene, volume: &str, handle: &str, mut patch: Value) -> Result<(Object, Object)> {
    patch["spec"]["csi"] = Value::Null;
    patch["metadata"]["annotations"][MIGRATED_TO] = scene.driver.name().into();
    let pv = scene.pv_with(volume, patch).await?;
    let name = json!({ "metadata": { "name": scene.attachment_of(handle, "n").name() } });
    Ok((pv, scene.attachment_with(volume, "n", name).await?))
}

/// Attaches and detaches a volume that must get this handle, and returns the rest of what the driver was sent.
async fn translate(scene: &Scene, volume: &str, handle: &str, patch: Value) -> Result<Value> {
    let (_, attachment) = create(scene, volume, handle, patch).await?;
    attachment.attached().await?;
    let request = scene.driver.publishes().pop().context("attached without a call")?.request;
    assert_eq!(request.volume_id, handle);
    attachment.remove().await?;
    assert_eq!(unpublishes(scene, handle), [request.node_id]);

    let capability = request.volume_capability.unwrap_or_default();
    let Some(AccessType::Mount(mount)) = capability.access_type else { anyhow::bail!("not a mount") };
    Ok(json!({
        "context": request.volume_context,
        "fsType": mount.fs_type,
        "mode": capability.access_mode.unwrap_or_default().mode().as_str_name(),
        "readonly": request.readonly,
        "secrets": request.secrets,
    }))
}

fn sent(context: Value, fs_type: &str, readonly: bool) -> Value {
    json!({ "context": context, "fsType": fs_type, "mode": "SINGLE_NODE_WRITER", "readonly": readonly, "secrets": {} })
}

#[tokio::test]
async fn aws_elastic_block_store_and_its_rollback() -> Result<()> {
    let scene = scene("ebs.csi.aws.com").await?;
    let port = free_port()?;
    let _attacher = scene.start(&[&format!("--http-endpoint=127.0.0.1:{port}")])?;
    let ebs = |source: Value| json!({ "spec": { "awsElasticBlockStore": source } });

    let full = ebs(json!({ "volumeID": "aws://eu-west-1a/vol-0a", "fsType": "xfs", "partition": 2, "readOnly": true }));
    assert_eq!(translate(&scene, "full", "vol-0a", full).await?, sent(json!({ "partition": "2" }), "xfs", true));
    let bare = ebs(json!({ "volumeID": "vol-0b" }));
    assert_eq!(translate(&scene, "bare", "vol-0b", bare).await?, sent(json!({ "partition": "0" }), "", false));
    let (_, malformed) = create(&scene, "malformed", "x", ebs(json!({ "volumeID": "aws://eu-west-1a/disk" }))).await?;
    assert_contains(&malformed.attach_error().await?, "aws://eu-west-1a/disk");

    scene.volume("native", "n").await?.attached().await?;
    let calls = "csi_sidecar_operations_seconds_count";
    observability::reaches(port, calls, &[observability::PUBLISH, r#"migrated="true""#], 2.0).await?;
    observability::reaches(port, calls, &[observability::PUBLISH, r#"migrated="false""#], 1.0).await?;
    // Kubernetes has translated an inline volume already, so the Go attacher does not count it as migrated.
    let csi = json!({ "driver": scene.driver.name(), "volumeHandle": "inline" });
    let inline = json!({ "accessModes": ["ReadWriteOnce"], "csi": csi });
    let source = json!({ "spec": { "source": { "persistentVolumeName": null, "inlineVolumeSpec": inline } } });
    scene.attachment_with("inline", "n", source).await?.attached().await?;
    observability::reaches(port, calls, &[observability::PUBLISH, r#"migrated="false""#], 2.0).await?;

    let (pv, attachment) = create(&scene, "undone", "vol-0c", ebs(json!({ "volumeID": "vol-0c" }))).await?;
    attachment.attached().await?;
    pv.patch(json!({ "metadata": { "annotations": { MIGRATED_TO: null } } })).await?;
    stays("an attached volume is protected", A_WHILE, async || Ok(pv.finalizers().await? == [scene.finalizer()]))
        .await?;
    attachment.remove().await?;
    until("the rolled-back volume is released", async || Ok(pv.finalizers().await?.is_empty())).await?;

    let migrated = scene.pv_of("bare");
    assert_eq!(migrated.finalizers().await?, [scene.finalizer()]);
    migrated.patch(json!({ "metadata": { "annotations": { MIGRATED_TO: null } } })).await?;
    until("the detached volume is released", async || Ok(migrated.finalizers().await?.is_empty())).await
}

#[tokio::test]
async fn gce_persistent_disk_and_its_listing() -> Result<()> {
    let scene = Scene::named(Cluster::shared().await?, binary(), "pd.csi.storage.gke.io")?;
    scene.driver.set_capabilities(&drift::LISTING);
    let node_id = "projects/shop/zones/us-east1-b/instances/n";
    scene.node_with_id("n", node_id).await?;
    let disk = |name: &str, labels: Value, modes: &[&str]| {
        let spec = json!({ "gcePersistentDisk": { "pdName": name, "fsType": "ext4" }, "accessModes": modes });
        json!({ "metadata": { "labels": labels }, "spec": spec })
    };

    let attacher = scene.start(&[])?;
    let (old, new) = ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone");
    for (name, labels, place) in [
        ("zonal", json!({ old: "us-east1-b", new: "us-east1-c" }), "zones/us-east1-b"),
        ("regional", json!({ new: "us-east1-b__us-east1-c" }), "regions/us-east1"),
        ("nowhere", json!({}), "zones/UNSPECIFIED"),
    ] {
        let handle = format!("projects/UNSPECIFIED/{place}/disks/{name}");
        let translated = translate(&scene, name, &handle, disk(name, labels, &["ReadWriteMany"])).await?;
        assert_eq!(translated, sent(json!({ "partition": "" }), "ext4", false));
    }
    let handle = "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/listed";
    let (_, attachment) = create(&scene, "listed", handle, disk("listed", json!({}), &["ReadOnlyMany"])).await?;
    attachment.attached().await?;
    drop(attacher);

    // The real driver lists a disk under its full name.
    let full_name = "projects/shop/zones/us-east1-b/disks/listed";
    scene.driver.set_nodes(handle, &[]);
    scene.driver.set_nodes(full_name, &[node_id]);
    let _attacher = scene.start(&[drift::OFTEN])?;
    drift::listings(&scene, 3).await?;
    assert_eq!(publishes(&scene, handle).len(), 1);
    scene.driver.set_nodes(full_name, &[]);
    until("it is repaired under its own handle", async || Ok(publishes(&scene, handle).len() > 1)).await
}

#[tokio::test]
async fn azure_disk() -> Result<()> {
    let (scene, _attacher) = running("disk.csi.azure.com").await?;
    let uri = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d";
    let disk = json!({ "diskName": "d", "diskURI": uri, "kind": "Managed", "cachingMode": "None", "fsType": "xfs" });
    let context = json!({ "kind": "Managed", "cachingmode": "None", "fstype": "xfs" });
    assert_eq!(
        translate(&scene, "v", uri, json!({ "spec": { "azureDisk": disk } })).await?,
        sent(context, "xfs", false)
    );

    let blob = json!({ "diskName": "b", "diskURI": "https://account.example.com/vhds/b.vhd", "kind": "Dedicated" });
    let (_, unmanaged) = create(&scene, "unmanaged", "b", json!({ "spec": { "azureDisk": blob } })).await?;
    assert_contains(&unmanaged.attach_error().await?, "Dedicated");
    Ok(())
}

#[tokio::test]
async fn azure_file() -> Result<()> {
    let (scene, _attacher) = running("file.csi.azure.com").await?;
    let share =
        json!({ "shareName": "docs", "secretName": "azure-storage-account-acme-secret", "secretNamespace": "ops" });
    let group = json!({ "annotations": { "kubernetes.io/azure-file-resource-group": "group" } });
    let handle = format!("group#acme#docs#{}#ops", scene.name("full"));
    let translated =
        translate(&scene, "full", &handle, json!({ "metadata": group, "spec": { "azureFile": share } })).await?;
    assert_eq!(translated, sent(json!({ "sharename": "docs" }), "", false));

    let share = json!({ "shareName": "docs", "secretName": "keys", "readOnly": true });
    let claimed = json!({ "spec": { "azureFile": share, "claimRef": { "namespace": "team", "name": "docs" } } });
    let handle = format!("#keys#docs#{}#team", scene.name("bare"));
    assert_eq!(translate(&scene, "bare", &handle, claimed).await?, sent(json!({ "sharename": "docs" }), "", true));
    Ok(())
}

#[tokio::test]
async fn cinder() -> Result<()> {
    let (scene, _attacher) = running("cinder.csi.openstack.org").await?;
    let volume = json!({ "spec": { "cinder": { "volumeID": "0a-1b", "fsType": "ext4", "readOnly": true } } });
    assert_eq!(translate(&scene, "v", "0a-1b", volume).await?, sent(json!({}), "ext4", true));
    Ok(())
}

#[tokio::test]
async fn vsphere_volume() -> Result<()> {
    let (scene, _attacher) = running("csi.vsphere.vmware.com").await?;
    let path = "[store] volumes/disk.vmdk";
    let volume =
        json!({ "spec": { "vsphereVolume": { "volumePath": path, "fsType": "ext4", "storagePolicyName": "gold" } } });
    assert_eq!(
        translate(&scene, "v", path, volume).await?,
        sent(json!({ "storagepolicyname": "gold" }), "ext4", false)
    );
    Ok(())
}

#[tokio::test]
async fn portworx_volume() -> Result<()> {
    let scene = scene("pxd.portworx.com").await?;
    let secret = scene.secret("auth", json!({ "auth-token": "open-sesame" })).await?;
    let _attacher = scene.attacher().rights(testbed::Rights::Secrets).start()?;
    let annotations =
        json!({ "openstorage.io/auth-secret-name": secret.name(), "openstorage.io/auth-secret-namespace": "default" });
    let source = json!({ "volumeID": "px-1", "fsType": "ext4", "readOnly": true });
    let volume = json!({ "metadata": { "annotations": annotations }, "spec": { "portworxVolume": source } });
    let mut expected = sent(json!({}), "ext4", false);
    expected["secrets"] = json!({ "auth-token": "open-sesame" });
    assert_eq!(translate(&scene, "v", "px-1", volume).await?, expected);
    Ok(())
}
