//! Detaching, and releasing the PersistentVolume afterwards.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Code, stays, until};

use crate::scene;
use crate::support::*;

#[tokio::test]
async fn only_ok_ends_a_detach() -> Result<()> {
    let scene = scene().await?;
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[QUICK_RETRY, "--retry-interval-max=50ms"])?;
    attachment.attached().await?;

    scene.driver.on_unpublish(|_| Answer::fail(Code::Internal, "not yet"));
    attachment.delete().await?;
    for (code, name) in
        [(Code::NotFound, "NotFound"), (Code::InvalidArgument, "InvalidArgument"), (Code::Cancelled, "Canceled")]
    {
        scene.driver.on_unpublish(always(Answer::fail(code, "no")));
        let expected = format!("rpc error: code = {name} desc = no");
        let reported = async || Ok(attachment.detach_error().await?.contains(&expected));
        until(&format!("{name} is reported"), reported).await?;
        let status = attachment.status().await?;
        assert_eq!(status["attached"], true);
        assert!(status["detachError"]["time"].is_string() && status["detachError"]["errorCode"].is_null(), "{status}");
        assert_eq!(attachment.finalizers().await?, [scene.finalizer()]);
    }
    scene.driver.on_unpublish(|_| Answer::ok());
    attachment.gone().await?;
    assert_eq!(scene.driver.published(), []);
    Ok(())
}

#[tokio::test]
async fn a_publish_that_failed_is_still_undone() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail_after_effect(Code::Internal, "lost track"));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    attachment.attach_error().await?;
    assert_eq!(scene.driver.nodes_of("v"), ["id-n"]);
    attachment.remove().await?;
    assert_eq!(scene.driver.published(), []);
    Ok(())
}

#[tokio::test]
async fn an_attachment_that_someone_else_keeps_reads_as_detached() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_unpublish(once(Answer::fail(Code::Internal, "busy")));
    scene.node("n").await?;
    scene.pv("v").await?;
    let attachment = scene.attachment_with("v", "n", kept()).await?;
    let _attacher = scene.start(&[QUICK_RETRY])?;
    attachment.attached().await?;

    attachment.delete().await?;
    let detached = |object: &serde_json::Value| {
        object["status"] == json!({ "attached": false })
            && object["metadata"]["finalizers"] == json!([FOREIGN_FINALIZER])
    };
    attachment.wait("is detached", detached).await?;
    assert_eq!(scene.driver.published(), []);
    stays("nothing more is called", A_WHILE, async || Ok(unpublishes(&scene, "v").len() == 2)).await
}

#[tokio::test]
async fn the_saved_node_id_serves_once_the_node_is_gone() -> Result<()> {
    let scene = scene().await?;
    let node = scene.node("n").await?;
    let attachment = scene.volume("v", "n").await?;
    let _attacher = scene.start(&[])?;
    attachment.attached().await?;

    node.remove().await?;
    catch_up(&scene).await?;
    attachment.remove().await?;
    assert_eq!(unpublishes(&scene, "v"), ["id-n"]);
    Ok(())
}

#[tokio::test]
async fn with_no_node_id_at_all_nothing_is_called_and_nothing_is_let_go() -> Result<()> {
    let scene = scene().await?;
    scene.pv("v").await?;
    let attachment = inherited(&scene, json!({ NODE_ID: "" })).await?;
    attachment.delete().await?;
    let _attacher = scene.start(&[])?;
    assert_contains(&attachment.detach_error().await?, &scene.name("n"));
    assert!(scene.driver.unpublishes().is_empty(), "an empty ID would detach every node");
    Ok(())
}

#[tokio::test]
async fn a_deleted_volume_is_kept_while_an_attachment_of_any_driver_names_it() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let pv = scene.pv_with("v", kept()).await?;
    let ours = scene.attachment("v", "n").await?;
    let theirs = scene.attachment_with("v", "m", json!({ "spec": { "attacher": "other.example.com" } })).await?;
    let attacher = scene.start(&[NO_RETRY])?;
    ours.attached().await?;
    let protected = async || Ok(pv.finalizers().await?.contains(&scene.finalizer()));

    pv.delete().await?;
    ours.remove().await?;
    stays("the volume is protected", A_WHILE, protected).await?;
    drop(attacher);
    let _attacher = scene.start(&[NO_RETRY])?;
    catch_up(&scene).await?;
    stays("the volume is protected after a restart", A_WHILE, protected).await?;

    theirs.remove().await?;
    until("the volume is released", async || Ok(pv.finalizers().await? == [FOREIGN_FINALIZER])).await
}

#[tokio::test]
async fn a_volume_keeps_the_finalizer_until_it_is_deleted() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let pv = scene.pv("v").await?;
    let attachment = scene.attachment("v", "n").await?;
    let attacher = scene.start(&[])?;
    attachment.attached().await?;
    attachment.remove().await?;
    catch_up(&scene).await?;
    assert_eq!(pv.finalizers().await?, [scene.finalizer()]);

    drop(attacher);
    pv.delete().await?;
    let _attacher = scene.start(&[])?;
    pv.gone().await
}

#[tokio::test]
async fn a_disk_that_is_mounted_by_hand_stays_until_its_mark_is_taken_off() -> Result<()> {
    let scene = scene().await?;
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    attachment.attached().await?;
    let mark = |value| json!({ "metadata": { "annotations": { "external-attacher/mounted": value } } });
    attachment.patch(mark(Some(include_str!("../fixtures/mounted-v1.json")))).await?;

    attachment.delete().await?;
    assert_contains(&attachment.detach_error().await?, "/mnt/rescue");
    assert!(scene.driver.unpublishes().is_empty());
    attachment.patch(mark(None)).await?;
    attachment.gone().await?;
    assert_eq!(scene.driver.published(), []);
    Ok(())
}
