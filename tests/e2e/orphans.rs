//! Disks whose attachment is forced away, finalizer and all.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Attacher, Code, Gate, Rights, Scene, stays, until};

use crate::observability::{reaches, read, serving};
use crate::support::*;
use crate::{drift, scene};

/// Holds the next publish call at the gate that it returns.
fn hold_next_publish(scene: &Scene) -> Gate {
    let call = Gate::new();
    scene.driver.on_publish(once(Answer::ok().held(&call)));
    call
}

/// The attachment of `v` to `n`, forced away while its first publish waits at the gate.
async fn forced_away_in_flight(scene: &Scene) -> Result<(Attacher, Gate)> {
    let call = hold_next_publish(scene);
    let attachment = one_volume(scene).await?;
    let attacher = scene.start(&[QUICK_RETRY, NO_TIMEOUT])?;
    call.reached().await?;
    attachment.force_delete().await?;
    Ok((attacher, call))
}

async fn keeps_the_disk(scene: &Scene) -> Result<()> {
    until("the disk is published", async || Ok(scene.driver.nodes_of("v") == ["id-n"])).await?;
    catch_up(scene).await?;
    stays("nothing is unpublished", A_WHILE, async || Ok(scene.driver.unpublishes().is_empty())).await
}

#[tokio::test]
async fn a_first_publish_that_nobody_wants_any_more_is_undone() -> Result<()> {
    let scene = scene().await?;
    let (_attacher, call) = forced_away_in_flight(&scene).await?;
    scene.driver.on_unpublish(once(Answer::fail(Code::Internal, "try again")));
    call.open();
    let undone = async || Ok(unpublishes(&scene, "v").len() == 2 && scene.driver.published().is_empty());
    until("the publish is undone", undone).await
}

#[tokio::test]
async fn a_note_is_reported_and_survives_a_kill_and_the_next_process_makes_no_call_on_its_word() -> Result<()> {
    let (metric, kind) = ("csi_attacher_orphans", [r#"kind="NeverAttached""#]);
    let scene = scene().await?;
    let (call, attachment, pv) = (hold_next_publish(&scene), one_volume(&scene).await?, scene.pv_of("v"));
    scene.driver.on_unpublish(always(Answer::fail(Code::Unavailable, "the array is offline")));
    let witness = scene.attacher().rights(Rights::Events).flags([NO_TIMEOUT]).start()?;
    call.reached().await?;
    attachment.force_delete().await?;
    call.open();
    let event = event(&scene, &pv, "its attachment went during the publish").await?;
    let noted = pv.wait("has a note", |pv| pv["metadata"]["annotations"][ORPHANS].is_string()).await?;
    assert_eq!(event["involvedObject"]["uid"], noted["metadata"]["uid"]);
    until("the disk is published", async || Ok(scene.driver.nodes_of("v") == ["id-n"])).await?;
    witness.kill();

    let (next, port) = serving(&scene, &[QUICK_RETRY])?;
    next.logged("Connected to the CSI driver").await?;
    reaches(port, metric, &kind, 1.0).await?;
    let calls = scene.driver.unpublishes().len();
    stays("nothing is called", A_WHILE, async || Ok(scene.driver.unpublishes().len() == calls)).await?;
    pv.remove().await?;
    until("it is counted no more", async || Ok(read(port, metric, &kind).await? == Some(0.0))).await
}

#[tokio::test]
async fn a_successor_under_any_name_keeps_the_disk() -> Result<()> {
    let scene = scene().await?;
    let (_attacher, call) = forced_away_in_flight(&scene).await?;
    let successor = scene.attachment_with("v", "n", json!({ "metadata": { "name": scene.name("successor") } })).await?;
    call.open();
    successor.attached().await?;
    keeps_the_disk(&scene).await
}

#[tokio::test]
async fn a_disk_that_was_seen_attached_may_be_mounted_and_is_left() -> Result<()> {
    let scene = scene().await?;
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[QUICK_RETRY, NO_TIMEOUT])?;
    attachment.attached().await?;
    // Were it deleted first, the attacher might detach it before the finalizer is stripped.
    attachment.patch(json!({ "metadata": { "finalizers": null } })).await?;
    attachment.force_delete().await?;
    keeps_the_disk(&scene).await?;

    // Nor does its successor's first publish give the right to unpublish.
    let call = hold_next_publish(&scene);
    scene.attachment("v", "n").await?;
    call.reached().await?;
    attachment.force_delete().await?;
    call.open();
    keeps_the_disk(&scene).await
}

#[tokio::test]
async fn a_repair_is_never_undone() -> Result<()> {
    let scene = drift::scene().await?;
    let (_attacher, attachment) = drift::attached(&scene, &[NO_TIMEOUT]).await?;
    let call = hold_next_publish(&scene);
    scene.driver.set_nodes("v", &[]);
    call.reached().await?;
    attachment.force_delete().await?;
    call.open();
    keeps_the_disk(&scene).await
}
