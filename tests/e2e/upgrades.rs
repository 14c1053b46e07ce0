//! A driver whose next version stops or starts publishing.

use anyhow::Result;
use testbed::{Capability, Rights, stays, until};

use crate::scene;
use crate::support::*;

#[tokio::test]
async fn when_publishing_stops_a_detach_says_why_it_waits_and_an_idle_volume_is_released() -> Result<()> {
    let scene = scene().await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    let attached = one_volume(&scene).await?;
    let idle = scene.volume("idle", "n").await?;
    attached.attached().await?;
    idle.attached().await?;
    idle.remove().await?;
    assert_eq!(scene.pv_of("idle").finalizers().await?, [scene.finalizer()]);

    scene.driver.set_capabilities(&[Capability::PublishReadonly]);
    scene.driver.start()?;
    catch_up(&scene).await?;
    scene.pv_of("idle").remove().await?;
    scene.pv_of("v").delete().await?;
    attached.delete().await?;
    assert_contains(&attached.detach_error().await?, "no longer offers ControllerUnpublishVolume");
    assert!(scene.pv_of("v").exists().await?);

    attached.force_delete().await?;
    scene.pv_of("v").gone().await
}

#[tokio::test]
async fn when_publishing_starts_what_was_attached_without_a_call_raises_no_alarm() -> Result<()> {
    let scene = scene().await?;
    scene.driver.set_capabilities(&[Capability::PublishReadonly]);
    let attacher = scene.attacher().rights(Rights::Events).flags(["--reconcile-sync=100ms"]).start()?;
    let (kept, deleted) = (one_volume(&scene).await?, scene.volume("deleted", "n").await?);
    kept.attached().await?;
    deleted.attached().await?;

    scene.driver.set_capabilities(&[Capability::PublishUnpublishVolume]);
    scene.driver.start()?;
    catch_up(&scene).await?;
    deleted.remove().await?;
    catch_up(&scene).await?;
    assert_eq!(scene.pv_of("deleted").annotation(ORPHANS).await?, None);

    let lists = [Capability::PublishUnpublishVolume, Capability::ListVolumes, Capability::ListVolumesPublishedNodes];
    scene.driver.set_capabilities(&lists);
    scene.driver.start()?;
    until("it is published", async || Ok(scene.driver.nodes_of("v") == ["id-n"])).await?;
    stays("it has no Event", A_WHILE, async || Ok(events(&scene, &kept).await?.is_empty())).await?;
    assert!(!attacher.log().contains("no longer lists"));
    kept.remove().await?;
    assert_eq!(unpublishes(&scene, "v"), ["id-n"]);
    Ok(())
}
