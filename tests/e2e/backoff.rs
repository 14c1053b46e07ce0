//! When a failed operation is tried again.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Code, Fault, Request, Rights, stays, until};

use crate::scene;
use crate::support::*;

#[tokio::test]
async fn the_wait_doubles_up_to_its_maximum() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "the array is offline"));
    one_volume(&scene).await?;
    let _attacher = scene.start(&["--retry-interval-start=20ms", "--retry-interval-max=80ms"])?;
    // Without the maximum, this would take ten minutes.
    until("it has tried 16 times", async || Ok(scene.driver.publishes().len() >= 16)).await?;

    for (retry, pair) in scene.driver.publishes().windows(2).enumerate() {
        let nominal = Duration::from_millis(20 << retry.min(2));
        let wait = pair[1].at - pair[0].at;
        assert!(wait >= nominal / 2, "retry {retry} came after {wait:?}");
    }
    Ok(())
}

#[tokio::test]
async fn neither_a_resync_nor_a_relist_shortens_it_but_someone_elses_change_does() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    scene.driver.on_publish(once(Answer::fail(Code::Internal, "the array is offline")));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.attacher().through(&proxy).flags([NO_RETRY, "--resync=100ms"]).start()?;
    attachment.attach_error().await?;

    force_relist(&proxy).await?;
    catch_up(&scene).await?;
    stays("there was one call", A_WHILE, async || Ok(publishes(&scene, "v").len() == 1)).await?;

    attachment.patch(json!({ "metadata": { "labels": { "team": "storage" } } })).await?;
    attachment.attached().await.map(drop)
}

#[tokio::test]
async fn a_passing_error_is_an_event_at_once_and_stays_out_of_the_status_for_the_grace() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::Unavailable, "the array is offline"));
    let attachment = one_volume(&scene).await?;
    let flags = [QUICK_RETRY, "--transient-error-grace=1h"];
    let attacher = scene.attacher().rights(Rights::Events).flags(flags).start()?;
    event(&scene, &attachment, "the array is offline").await?;
    until("it has failed again", async || Ok(publishes(&scene, "v").len() > 2)).await?;
    assert!(attachment.status().await?["attachError"].is_null());

    drop(attacher);
    let _attacher = scene.start(&[NO_RETRY, "--transient-error-grace=200ms"])?;
    assert_contains(&attachment.attach_error().await?, "the array is offline");
    Ok(())
}

#[tokio::test]
async fn a_failing_write_backs_off_too() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    proxy.on_request(each(Request::is_write, Fault::Status(500)));
    one_volume(&scene).await?;
    let _attacher = scene.attacher().through(&proxy).flags([NO_RETRY]).start()?;
    until("a write has failed", async || Ok(!proxy.volume_writes().is_empty())).await?;
    stays("the writes are few", A_WHILE, async || Ok(proxy.volume_writes().len() <= 10)).await?;
    assert!(scene.driver.publishes().is_empty(), "called without finalizers");
    Ok(())
}

#[tokio::test]
async fn it_ends_when_the_missing_node_or_volume_arrives() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let lacks_node = scene.volume("v", "late").await?;
    let lacks_volume = scene.attachment("late", "n").await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    lacks_node.attach_error().await?;
    lacks_volume.attach_error().await?;

    scene.node("late").await?;
    lacks_node.attached().await?;
    scene.pv("late").await?;
    lacks_volume.attached().await.map(drop)
}

#[tokio::test]
async fn it_ends_when_the_node_or_volume_is_mended() -> Result<()> {
    let scene = scene().await?;
    let node = scene.node("n").await?;
    node.patch(json!({ "spec": { "drivers": [] } })).await?;
    let unregistered = scene.volume("v", "n").await?;
    scene.node("m").await?;
    let pv = scene.pv_with("w", json!({ "spec": { "accessModes": ["ReadOnlyMany", "ReadWriteOnce"] } })).await?;
    let impossible = scene.attachment("w", "m").await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    unregistered.attach_error().await?;
    impossible.attach_error().await?;

    node.patch(json!({ "spec": { "drivers": [{ "name": scene.driver.name(), "nodeID": "id-n" }] } })).await?;
    unregistered.attached().await?;
    pv.patch(multi_node()).await?;
    impossible.attached().await.map(drop)
}

#[tokio::test]
async fn it_ends_when_a_detach_frees_the_node_or_the_volume() -> Result<()> {
    let scene = scene().await?;
    scene.node("other").await?;
    let holder = one_volume(&scene).await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    holder.attached().await?;
    scene.pv("w").await?;
    catch_up(&scene).await?;

    scene.driver.on_publish(|_| Answer::fail(Code::FailedPrecondition, "taken"));
    let waiting = [scene.attachment("w", "n").await?, scene.attachment("v", "other").await?];
    for attachment in &waiting {
        attachment.attach_error().await?;
    }
    scene.driver.on_publish(|_| Answer::ok());
    holder.delete().await?;
    for attachment in &waiting {
        attachment.attached().await?;
    }
    Ok(())
}

#[tokio::test]
async fn neither_a_detach_nor_a_successor_inherits_it() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "the array is offline"));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    attachment.attach_error().await?;
    attachment.remove().await?;

    scene.attachment("v", "n").await?.attach_error().await?;
    attachment.force_delete().await?;
    scene.driver.on_publish(|_| Answer::ok());
    scene.attachment("v", "n").await?.attached().await.map(drop)
}
