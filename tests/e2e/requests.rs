//! What the driver is sent.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::csi::volume_capability::{AccessType, BlockVolume, MountVolume, access_mode::Mode};
use testbed::csi::{ControllerPublishVolumeRequest, VolumeCapability};
use testbed::{Capability, Feature, Rights, Scene};

use crate::scene;
use crate::support::*;

/// Attaches a volume, patched as given, to the node `n`, and returns the driver's call.
async fn request_for(scene: &Scene, volume: &str, patch: Value) -> Result<ControllerPublishVolumeRequest> {
    scene.volume_with(volume, "n", patch).await?.attached().await?;
    let mut requests = scene.driver.publishes().into_iter().map(|call| call.request);
    requests.find(|request| request.volume_id == volume).context("attached without a call")
}

fn capability(request: &ControllerPublishVolumeRequest) -> VolumeCapability {
    request.volume_capability.clone().unwrap_or_default()
}

fn mount(fs_type: &str, flags: &[&str]) -> Option<AccessType> {
    let mount_flags = flags.iter().map(|&flag| flag.to_owned()).collect();
    Some(AccessType::Mount(MountVolume { fs_type: fs_type.to_owned(), mount_flags, ..MountVolume::default() }))
}

#[tokio::test]
async fn access_modes_become_the_csi_mode_that_the_driver_knows() -> Result<()> {
    use Mode::*;
    let table: [(&[&str], _, _); 5] = [
        (&["ReadWriteOncePod"], SingleNodeWriter, SingleNodeSingleWriter),
        (&["ReadWriteOnce"], SingleNodeWriter, SingleNodeMultiWriter),
        (&["ReadOnlyMany"], MultiNodeReaderOnly, MultiNodeReaderOnly),
        (&["ReadWriteMany"], MultiNodeMultiWriter, MultiNodeMultiWriter),
        (&["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany"], MultiNodeMultiWriter, MultiNodeMultiWriter),
    ];
    for knows_multi_writer in [false, true] {
        let scene = scene().await?;
        if knows_multi_writer {
            scene.driver.set_capabilities(&[Capability::PublishUnpublishVolume, Capability::SingleNodeMultiWriter]);
        }
        scene.node("n").await?;
        let _attacher = scene.start(&[])?;
        for (row, (modes, plain, finer)) in table.into_iter().enumerate() {
            let request = request_for(&scene, &format!("v{row}"), json!({ "spec": { "accessModes": modes } })).await;
            if modes == ["ReadWriteOncePod"] && !scene.cluster.has(Feature::ReadWriteOncePod) {
                assert_contains(
                    &request.expect_err("the API server has no such mode").to_string(),
                    "Unsupported value",
                );
                continue;
            }
            let sent = capability(&request?).access_mode.unwrap_or_default().mode();
            assert_eq!(sent, if knows_multi_writer { finer } else { plain }, "{modes:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_volume_gives_the_access_type_and_the_context() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let _attacher = scene.start(&["--default-fstype=btrfs"])?;

    let csi = json!({ "fsType": "xfs", "volumeAttributes": { "tier": "gold", "empty": "" } });
    let full =
        request_for(&scene, "full", json!({ "spec": { "csi": csi, "mountOptions": ["ro", "noatime"] } })).await?;
    assert_eq!(capability(&full).access_type, mount("xfs", &["ro", "noatime"]));
    assert_eq!(json!(full.volume_context), csi["volumeAttributes"]);
    assert_eq!(full.node_id, "id-n");

    let bare = request_for(&scene, "bare", json!({})).await?;
    assert_eq!(capability(&bare).access_type, mount("btrfs", &[]));
    assert!(bare.volume_context.is_empty() && bare.secrets.is_empty());

    let block = request_for(&scene, "block", json!({ "spec": { "volumeMode": "Block" } })).await?;
    assert_eq!(capability(&block).access_type, Some(AccessType::Block(BlockVolume {})));
    Ok(())
}

#[tokio::test]
async fn readonly_is_sent_only_to_a_driver_that_takes_it() -> Result<()> {
    for takes_it in [false, true] {
        let scene = scene().await?;
        if takes_it {
            scene.driver.set_capabilities(&[Capability::PublishUnpublishVolume, Capability::PublishReadonly]);
        }
        scene.node("n").await?;
        let _attacher = scene.start(&[])?;
        let read_only = json!({ "spec": { "csi": { "readOnly": true } } });
        assert_eq!(request_for(&scene, "read-only", read_only).await?.readonly, takes_it);
        assert!(!request_for(&scene, "writable", json!({})).await?.readonly);
    }
    Ok(())
}

#[tokio::test]
async fn a_secret_is_read_afresh_for_each_call_and_sent_byte_for_byte() -> Result<()> {
    let scene = scene().await?;
    let password = |value: &str| BTreeMap::from([("password".to_owned(), value.to_owned())]);
    scene.node("n").await?;
    let secret = scene.secret("s", json!(password(" pässword\n"))).await?;
    let _attacher = scene.attacher().rights(Rights::Secrets).flags([QUICK_RETRY]).start()?;
    assert_eq!(request_for(&scene, "v", using_secret(&scene, "s")).await?.secrets, password(" pässword\n"));

    secret.remove().await?;
    let attachment = scene.attachment_of("v", "n");
    attachment.delete().await?;
    assert_contains(&attachment.detach_error().await?, secret.name());
    assert!(scene.driver.unpublishes().is_empty(), "called without the secret, or with a remembered one");

    scene.secret("s", json!(password("rotated"))).await?;
    attachment.gone().await?;
    assert_eq!(scene.driver.unpublishes()[0].request.secrets, password("rotated"));
    Ok(())
}
