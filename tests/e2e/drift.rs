//! Publishing again what the back end has lost.

use std::time::Duration;

use anyhow::Result;
use testbed::{Answer, Attacher, Capability, Code, Object, Scene, stays, until};

use crate::support::*;

pub const OFTEN: &str = "--reconcile-sync=50ms";
pub const LISTING: [Capability; 3] =
    [Capability::PublishUnpublishVolume, Capability::ListVolumes, Capability::ListVolumesPublishedNodes];

/// A scene whose driver can list where its volumes are published.
pub async fn scene() -> Result<Scene> {
    let scene = crate::scene().await?;
    scene.driver.set_capabilities(&LISTING);
    Ok(scene)
}

/// Starts an attacher that lists often, and has it attach `v` to `n`.
pub async fn attached(scene: &Scene, flags: &[&str]) -> Result<(Attacher, Object)> {
    let attachment = one_volume(scene).await?;
    let attacher = scene.attacher().flags([OFTEN, QUICK_RETRY]).flags(flags).start()?;
    attachment.attached().await?;
    Ok((attacher, attachment))
}

/// Waits until `count` more listings have begun, of which all but the last are then over.
pub async fn listings(scene: &Scene, count: usize) -> Result<()> {
    let begun = || scene.driver.listings().iter().filter(|call| call.request.starting_token.is_empty()).count();
    let goal = begun() + count;
    until("more listings have begun", async || Ok(begun() >= goal)).await
}

async fn repaired(scene: &Scene) -> Result<()> {
    until("the volume is published again", async || Ok(scene.driver.nodes_of("v") == ["id-n"])).await
}

#[tokio::test]
async fn only_the_lost_volume_is_published_again() -> Result<()> {
    let scene = scene().await?;
    scene.driver.set_nodes("a-stranger", &["id-n"]);
    scene.driver.set_nodes("another-stranger", &[]);
    let (_attacher, attachment) = attached(&scene, &["--max-entries=2"]).await?;
    scene.volume("w", "n").await?.attached().await?;
    listings(&scene, 3).await?;
    assert_eq!(scene.driver.publishes().len(), 2);

    scene.driver.on_publish(|_| Answer::ok().with_context(&[("device", "/dev/moved")]));
    scene.driver.set_nodes("v", &["id-elsewhere"]);
    attachment.wait("has the new context", |it| it["status"]["attachmentMetadata"]["device"] == "/dev/moved").await?;
    assert_eq!(scene.driver.nodes_of("v"), ["id-elsewhere", "id-n"]);
    assert_eq!(publishes(&scene, "w").len(), 1);
    assert!(scene.driver.unpublishes().is_empty(), "a listing is no reason to unpublish");
    assert!(scene.driver.listings().iter().all(|call| call.request.max_entries == 2));
    Ok(())
}

#[tokio::test]
async fn a_repair_that_fails_leaves_the_volume_attached() -> Result<()> {
    let scene = scene().await?;
    let (_attacher, attachment) = attached(&scene, &[]).await?;
    scene.driver.on_publish(|_| Answer::fail(Code::Internal, "the array is offline"));
    scene.driver.set_nodes("v", &[]);
    until("two repairs were tried", async || Ok(publishes(&scene, "v").len() >= 3)).await?;
    assert_eq!(attachment.status().await?["attached"], true);
    scene.driver.on_publish(|_| Answer::ok());
    repaired(&scene).await
}

#[tokio::test]
async fn a_page_may_be_larger_than_grpc_allows_by_default() -> Result<()> {
    let scene = scene().await?;
    scene.driver.set_nodes("large", &[&"x".repeat(6 << 20)]);
    let _running = attached(&scene, &[]).await?;
    scene.driver.set_nodes("v", &[]);
    repaired(&scene).await
}

#[tokio::test]
async fn each_page_has_its_own_deadline() -> Result<()> {
    let scene = scene().await?;
    (0..12).for_each(|index| scene.driver.set_nodes(&format!("other-{index}"), &[]));
    let _running = attached(&scene, &["--max-entries=1", "--timeout=1s"]).await?;
    scene.driver.on_list(|_| Answer::ok().delayed(Duration::from_millis(100)));
    listings(&scene, 1).await?;
    scene.driver.set_nodes("v", &[]);
    repaired(&scene).await
}

#[tokio::test]
async fn a_listing_that_fails_or_loops_changes_nothing() -> Result<()> {
    for loops in [false, true] {
        let scene = scene().await?;
        scene.driver.set_nodes("w", &[]);
        let _running = attached(&scene, &["--max-entries=1"]).await?;
        scene.driver.set_endless_listing(loops);
        scene.driver.on_list(move |request| match loops || request.starting_token.is_empty() {
            true => Answer::ok(),
            false => Answer::fail(Code::Aborted, "the token has expired"),
        });
        listings(&scene, 1).await?;
        scene.driver.set_nodes("v", &[]);
        listings(&scene, 3).await?;
        assert_eq!(publishes(&scene, "v").len(), 1);

        scene.driver.set_endless_listing(false);
        scene.driver.on_list(|_| Answer::ok());
        repaired(&scene).await?;
    }
    Ok(())
}

#[tokio::test]
async fn repairs_back_off_while_the_listing_keeps_omitting_a_volume() -> Result<()> {
    let scene = scene().await?;
    // It reports success and does nothing, so no listing shows the volume.
    scene.driver.on_publish(|_| Answer::ok().without_effect());
    let _running = attached(&scene, &[]).await?;
    listings(&scene, 30).await?;
    let repairs = publishes(&scene, "v").len() - 1;
    assert!((1..=12).contains(&repairs), "{repairs} repairs in 30 listings");
    Ok(())
}

#[tokio::test]
async fn nothing_is_listed_when_it_is_turned_off_or_would_say_nothing() -> Result<()> {
    let (off, unable) = (scene().await?, scene().await?);
    unable.driver.set_capabilities(&[Capability::PublishUnpublishVolume, Capability::ListVolumes]);
    let _running = (attached(&off, &["--reconcile-sync=0"]).await?, attached(&unable, &[]).await?);
    let none = async || Ok(off.driver.listings().is_empty() && unable.driver.listings().is_empty());
    stays("nothing is listed", A_WHILE, none).await
}
