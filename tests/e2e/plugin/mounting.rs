//! `mount` and `unmount`, with real mounts.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;
use testbed::csi::{
    VolumeCapability,
    volume_capability::{AccessType, MountVolume, access_mode::Mode},
};
use testbed::{Answer, Code, Feature, Gate, MountNamespace, NodeCapability, Signal};

use super::{FAILED, MARK, REFUSED, Stage, WARNING, machine::Machine};
use crate::support::{always, assert_contains, once};

fn file_system(capability: Option<VolumeCapability>) -> MountVolume {
    match capability.and_then(|capability| capability.access_type) {
        Some(AccessType::Mount(mount)) => mount,
        other => panic!("{other:?} is no file system"),
    }
}

#[tokio::test]
async fn a_file_outlives_unmount_and_detach() -> Result<()> {
    let node = Machine::new().await?;
    node.attachment.force_delete().await?;
    let _attacher = node.stage.attacher()?;
    for first in [true, false] {
        node.run("attach @v --node @a").await?.ok();
        assert_contains(&node.mount("new/place/").await?.ok().err, WARNING);
        if first {
            fs::write(node.path("new/place/file"), "kept")?;
        }
        assert_eq!(fs::read_to_string(node.path("new/place/file"))?, "kept");
        node.run("detach @v --node @a").await?.fails(REFUSED, "mounted by hand");
        node.run("unmount ./new/../new/place").await?.ok();
        node.assert_clean().await?;
        assert!(!node.path("new").exists());
        node.run("detach @v --node @a").await?.ok();
    }
    Ok(())
}

#[tokio::test]
async fn the_driver_gets_what_the_kubelet_would_send_and_secrets_stay_hidden() -> Result<()> {
    let other = crate::scene().await?;
    other.secret("stage", json!({ "key": "stage-secret" })).await?;
    other.secret("publish", json!({ "key": "publish-secret" })).await?;
    let csi = json!({
        "fsType": "xfs", "volumeAttributes": { "tier": "gold" },
        "nodeStageSecretRef": other.secret_ref("stage"), "nodePublishSecretRef": other.secret_ref("publish"),
    });
    let node = Machine::on(Stage::with(json!({ "spec": { "mountOptions": ["noatime"], "csi": csi } })).await?).await?;
    let driver = &node.stage.driver;
    node.mount("t --read-only").await?.ok();
    assert!(fs::write(node.path("t/file"), "").is_err());

    let (stage, publish) = (driver.stages().remove(0).request, driver.node_publishes().remove(0).request);
    assert_eq!((&*stage.secrets["key"], &*publish.secrets["key"]), ("stage-secret", "publish-secret"));
    assert_eq!([&stage.publish_context["device"], &publish.publish_context["device"]], ["/dev/v"; 2]);
    assert_eq!([&stage.volume_context["tier"], &publish.volume_context["tier"]], ["gold"; 2]);
    assert_eq!(file_system(stage.volume_capability).mount_flags, ["noatime", "ro"]);
    assert_eq!((publish.readonly, &*file_system(publish.volume_capability).fs_type), (true, "xfs"));

    let echo = "bad keys stage-secret, publish-secret";
    driver.on_node_publish(always(Answer::fail(Code::Internal, echo)));
    driver.on_node_unpublish(always(Answer::fail(Code::Unavailable, echo)));
    for (line, expected) in [
        (&*node.mount_line("u --read-only"), "bad keys [hidden], [hidden]"),
        (&*node.mount_line("u --read-only"), "NodeUnpublishVolume failed"),
        ("unmount t", "bad keys [hidden], [hidden]"),
        ("unmount t --kubeconfig absent", "code = Unavailable desc = [withheld"),
    ] {
        let ran = node.run(line).await?;
        assert!(!ran.err.contains("-secret"), "{}", ran.err);
        ran.fails(FAILED, expected);
    }
    Ok(())
}

#[tokio::test]
async fn two_targets_share_a_staging_and_mounting_again_changes_nothing() -> Result<()> {
    let node = Machine::new().await?;
    let driver = &node.stage.driver;
    node.mount("one").await?.ok();
    fs::write(node.path("one/file"), "shared")?;
    assert_contains(&node.mount("one").await?.ok().out, "already mounted");
    node.mount("one --read-only").await?.fails(REFUSED, "other options");
    node.mount("two --read-only").await?.ok();
    assert_eq!((driver.stages().len(), driver.node_publishes().len()), (1, 2));

    node.run("unmount one").await?.ok();
    assert_eq!((driver.unstages().len(), &*fs::read_to_string(node.path("two/file"))?), (0, "shared"));
    node.run("detach @v --node @a").await?.fails(REFUSED, "/two");
    node.run("unmount two").await?.ok();
    node.assert_clean().await
}

#[tokio::test]
async fn a_block_volume_and_a_driver_that_does_not_stage() -> Result<()> {
    let node = Machine::on(Stage::with(json!({ "spec": { "volumeMode": "Block" } })).await?).await?;
    node.stage.driver.serve_node("id-a", &node.mounts, &[]);
    fs::create_dir(node.path("folder"))?;
    node.mount("folder").await?.fails(REFUSED, "needs a file");
    node.mount("disk").await?.ok();
    fs::write(node.path("disk"), "raw")?;
    node.run("unmount disk").await?.ok();
    assert_eq!(fs::read_to_string(node.stage.driver.directory("v").join("device"))?, "raw");
    assert!(node.stage.driver.stages().is_empty() && !node.path("disk").exists());
    node.assert_clean().await
}

#[tokio::test]
async fn the_group_is_applied_by_policy_and_never_through_a_link() -> Result<()> {
    let node = Machine::new().await?;
    let (disk, outside) = (node.stage.driver.directory("v"), node.home.join("outside"));
    fs::create_dir(disk.join("folder"))?;
    for file in [&disk.join("folder/file"), &outside] {
        fs::write(file, "")?;
        fs::set_permissions(file, fs::Permissions::from_mode(0o400))?;
    }
    symlink(&outside, disk.join("link"))?;
    symlink(&node.home, disk.join("way-out"))?;
    let owner = |path: &std::path::Path| fs::metadata(path).map(|found| (found.gid(), found.mode() & 0o7777));
    let before = owner(&outside)?;
    // A user namespace has only the group 0, which is the user's own outside.
    let (given, seen) = if fs::metadata(&outside)?.uid() == 0 { (2000, 2000) } else { (0, before.0) };

    assert_contains(&node.mount(&format!("t --fs-group {given}")).await?.ok().err, "--fs-group is not applied");
    assert_eq!(owner(&disk.join("folder/file"))?, before);
    node.stage.csi_driver(json!({ "fsGroupPolicy": "File" })).await?;
    let mounted = node.mount(&format!("u --fs-group {given}")).await?.ok();
    if !node.stage.cluster.has(Feature::FsGroupPolicy) {
        assert_contains(&mounted.err, "--fs-group is not applied");
        assert_eq!(owner(&disk.join("folder/file"))?, before);
        return Ok(());
    }
    assert_eq!((owner(&disk.join("folder/file"))?, owner(&outside)?), ((seen, 0o660), before));
    assert_eq!(owner(&disk.join("folder"))?.1 & 0o2770, 0o2770);

    node.stage.driver.serve_node("id-a", &node.mounts, &[NodeCapability::VolumeMountGroup]);
    node.mount("w --fs-group 3000").await?.ok();
    let delegated = node.stage.driver.node_publishes().remove(2).request;
    assert_eq!((&*file_system(delegated.volume_capability).volume_mount_group, owner(&disk)?.0), ("3000", seen));
    Ok(())
}

#[tokio::test]
async fn a_failure_undoes_the_mount_and_keeps_the_users_directory() -> Result<()> {
    let node = Machine::new().await?;
    fs::create_dir(node.path("t"))?;
    node.stage.driver.on_node_publish(always(Answer::fail_after_effect(Code::Internal, "half done")));
    node.mount("t").await?.fails(FAILED, "NodePublishVolume failed: rpc error: code = Internal desc = half done");
    assert!(node.path("t").is_dir());
    node.assert_clean().await?;

    node.stage.driver.on_node_publish(always(Answer::fail(Code::InvalidArgument, "never begun")));
    node.stage.driver.on_node_unpublish(always(Answer::fail(Code::FailedPrecondition, "not published")));
    node.mount("t").await?.fails(FAILED, "never begun");
    node.assert_clean().await
}

#[tokio::test]
async fn a_mount_that_is_interrupted_or_killed_halfway_is_undone() -> Result<()> {
    let node = Machine::new().await?;
    for signal in [Signal::INT, Signal::KILL] {
        let gate = Gate::new();
        node.stage.driver.on_node_publish(once(Answer::ok().reply_held(&gate)));
        let mount = node.stage.cluster.sandbox().spawn("mount", &mut node.command(&node.mount_line("t"))?)?;
        gate.reached().await?;
        mount.signal(signal)?;
        assert!(!mount.exited().await?.success());
        if signal == Signal::KILL {
            node.mount("t").await?.ok();
            node.run("unmount t").await?.ok();
        }
        node.assert_clean().await?;
    }
    Ok(())
}

#[tokio::test]
async fn unmount_works_without_the_api_server() -> Result<()> {
    let node = Machine::new().await?;
    node.mount("t").await?.ok();
    assert_contains(&node.run("unmount t --kubeconfig absent").await?.ok().err, "cannot clear the attachment's mark");
    assert_eq!((node.path("t").exists(), node.stage.driver.unstages().len()), (false, 1));
    assert!(node.attachment.annotation(MARK).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn unmount_never_removes_data() -> Result<()> {
    let node = Machine::new().await?;
    node.mount("t").await?.ok();
    fs::write(node.path("t/inside"), "")?;
    node.stage.driver.on_node_unpublish(once(Answer::ok().without_effect()));
    node.run("unmount t").await?.fails(FAILED, "still mounted");
    assert!(node.path("t/inside").exists());

    // As after a reboot.
    node.mounts.run("umount", &[&node.home.join("t").to_string_lossy()])?;
    fs::write(node.path("t/beneath"), "")?;
    node.run("unmount t").await?.fails(REFUSED, "move its files away");
    fs::remove_file(node.path("t/beneath"))?;
    node.run("unmount t").await?.ok();
    node.run("unmount state").await?.fails(REFUSED, "no record");
    node.assert_clean().await
}

#[tokio::test]
async fn a_mount_that_does_not_show_is_undone() -> Result<()> {
    let node = Machine::new().await?;
    let container = Arc::new(MountNamespace::new(node.stage.cluster.sandbox()).await?);
    node.stage.driver.serve_node("id-a", &container, &[NodeCapability::StageUnstageVolume]);
    node.mount("t").await?.fails(FAILED, "nothing is mounted at");
    assert!(!container.is_mounted(&node.home.join("t").to_string_lossy()));
    assert_eq!(node.stage.driver.unstages().len(), 1);
    node.assert_clean().await
}

#[tokio::test]
async fn a_volume_that_is_published_as_plain_files_does_not_outlive_a_reboot() -> Result<()> {
    let node = Machine::new().await?;
    let driver = &node.stage.driver;
    driver.on_node_publish(|request| {
        fs::create_dir_all(format!("{}/content", request.target_path)).expect("the target is writable");
        Answer::ok().without_effect()
    });
    node.mount("t").await?.ok();
    assert_contains(&node.mount("t").await?.ok().out, "already mounted");
    node.age_records()?;
    node.mount("t").await?.fails(REFUSED, "move its files away");
    node.mount("u").await?.ok();
    assert_eq!((driver.stages().len(), driver.node_publishes().len()), (2, 2));
    Ok(())
}

#[tokio::test]
async fn files_written_after_a_failed_undo_are_kept() -> Result<()> {
    let node = Machine::new().await?;
    node.stage.driver.on_node_publish(once(Answer::fail(Code::Internal, "no")));
    node.stage.driver.on_node_unpublish(once(Answer::fail(Code::Unavailable, "away")));
    node.mount("t").await?.fails(FAILED, "cannot undo the mount");
    fs::create_dir_all(node.path("t/mine"))?;
    node.run("unmount t").await?.fails(REFUSED, "move its files away");
    node.mount("t").await?.fails(REFUSED, "move its files away");
    fs::remove_dir(node.path("t/mine"))?;
    node.run("unmount t").await?.ok();
    node.assert_clean().await
}

#[tokio::test]
async fn mounting_again_marks_a_new_attachment() -> Result<()> {
    let node = Machine::new().await?;
    node.mount("t").await?.ok();
    node.attachment.force_delete().await?;
    let successor = node.stage.attached("a").await?;
    assert_contains(&node.mount("t").await?.ok().out, "already mounted");
    assert!(successor.annotation(MARK).await?.is_some());
    node.run("unmount t").await?.ok();
    node.assert_clean().await
}

#[tokio::test]
async fn the_driver_gets_the_first_access_mode() -> Result<()> {
    for (modes, expected) in [
        (["ReadWriteOnce", "ReadOnlyMany"], Mode::SingleNodeWriter),
        (["ReadOnlyMany", "ReadWriteMany"], Mode::MultiNodeReaderOnly),
    ] {
        let node = Machine::on(Stage::with(json!({ "spec": { "accessModes": modes } })).await?).await?;
        node.mount("t").await?.ok();
        let capability = node.stage.driver.node_publishes().remove(0).request.volume_capability;
        assert_eq!(capability.and_then(|it| it.access_mode).map(|it| it.mode()), Some(expected));
    }
    Ok(())
}

#[tokio::test]
async fn a_mount_that_is_already_among_the_kubelets_pods_can_be_undone() -> Result<()> {
    let node = Machine::new().await?;
    node.mount("root/pods/t").await?.ok();
    fs::create_dir(node.path("root/plugins"))?;
    node.mount("root/pods/t").await?.fails(REFUSED, "the kubelet cleans up");
    node.run("unmount root/pods/t").await?.ok();
    node.assert_clean().await
}
