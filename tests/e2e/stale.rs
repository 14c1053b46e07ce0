//! The attacher's caches lag behind the API server.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Code, Gate, stays, until};

use crate::scene;
use crate::support::*;

#[tokio::test]
async fn an_answer_never_lands_on_a_successor_of_the_same_name() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    let call = Gate::new();
    scene.driver.on_publish(once(Answer::ok().with_context(&[("device", "/dev/first")]).held(&call)));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY, NO_TIMEOUT]).start()?;
    call.reached().await?;

    proxy.stall_watches("volumeattachments");
    attachment.force_delete().await?;
    scene.attachment("v", "n").await?;
    call.open();
    let answered = async || Ok(proxy.requests().iter().any(|it| is_status_write(it) && it.status.is_some()));
    until("the first answer has been sent off", answered).await?;
    proxy.resume_watches();

    assert_eq!(attachment.attached().await?["attachmentMetadata"], json!({ "device": "/dev/v" }));
    assert_eq!(attachment.finalizers().await?, [scene.finalizer()]);
    stays("the successor keeps the disk", A_WHILE, async || Ok(scene.driver.unpublishes().is_empty())).await
}

#[tokio::test]
async fn a_retry_does_not_publish_for_an_attachment_that_was_deleted_unseen() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    let call = Gate::new();
    scene.driver.on_publish(once(Answer::fail(Code::Internal, "try again").held(&call)));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY, NO_TIMEOUT]).start()?;
    call.reached().await?;

    proxy.stall_watches("volumeattachments");
    attachment.delete().await?;
    call.open();
    stays("there was one publish", A_WHILE, async || Ok(publishes(&scene, "v").len() == 1)).await?;
    proxy.resume_watches();
    attachment.gone().await
}

#[tokio::test]
async fn a_retry_does_not_unpublish_the_disk_of_an_unseen_successor() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    let call = Gate::new();
    scene.driver.on_unpublish(once(Answer::fail(Code::Internal, "try again").held(&call)));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY, NO_TIMEOUT]).start()?;
    attachment.attached().await?;
    attachment.delete().await?;
    call.reached().await?;

    proxy.stall_watches("volumeattachments");
    attachment.force_delete().await?;
    scene.attachment("v", "n").await?;
    call.open();
    stays("the disk stays", A_WHILE, async || Ok(scene.driver.nodes_of("v") == ["id-n"])).await?;
    proxy.resume_watches();
    attachment.attached().await?;
    assert_eq!(unpublishes(&scene, "v").len(), 1);
    Ok(())
}

#[tokio::test]
async fn what_was_read_for_one_call_does_not_justify_the_next() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    let call = Gate::new();
    scene.driver.on_publish(once(Answer::ok().held(&call)));
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY, NO_TIMEOUT]).start()?;
    call.reached().await?;
    attachment.delete().await?;
    catch_up(&scene).await?;

    // The cache asks for a detach, but while the publish was in flight the attachment has got a successor.
    proxy.stall_watches("volumeattachments");
    attachment.force_delete().await?;
    scene.attachment("v", "n").await?;
    call.open();
    stays("nothing is unpublished", A_WHILE, async || Ok(scene.driver.unpublishes().is_empty())).await?;
    proxy.resume_watches();
    attachment.attached().await?;
    assert!(scene.driver.unpublishes().is_empty());
    Ok(())
}

#[tokio::test]
async fn late_events_about_its_own_writes_repeat_nothing() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    proxy.stall_watches("volumeattachments");
    proxy.stall_watches("persistentvolumes");
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY]).start()?;
    attachment.attached().await?;

    proxy.resume_watches();
    let unchanged = async || Ok(publishes(&scene, "v").len() == 1 && proxy.volume_writes().len() == 3);
    stays("nothing is repeated", A_WHILE, unchanged).await
}

#[tokio::test]
async fn a_cached_volume_that_does_not_fit_the_attachments_name_is_read_again() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    scene.node("n").await?;
    let former =
        json!({ "metadata": { "finalizers": [scene.finalizer()] }, "spec": { "csi": { "volumeHandle": "former" } } });
    let pv = scene.pv_with("v", former).await?;
    let _attacher = scene.attacher().through(&proxy).start()?;
    catch_up(&scene).await?;

    proxy.stall_watches("persistentvolumes");
    pv.force_delete().await?;
    scene.volume("v", "n").await?.attached().await?;
    assert!(publishes(&scene, "former").is_empty());
    assert_eq!(scene.driver.nodes_of("v"), ["id-n"]);
    assert_eq!(pv.finalizers().await?, [scene.finalizer()]);
    Ok(())
}

#[tokio::test]
async fn a_volume_that_is_being_deleted_unseen_is_not_attached() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    scene.node("n").await?;
    let pv = scene.pv_with("v", kept()).await?;
    let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY]).start()?;
    catch_up(&scene).await?;

    proxy.stall_watches("persistentvolumes");
    pv.delete().await?;
    scene.attachment("v", "n").await?.attach_error().await?;
    assert!(publishes(&scene, "v").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_relist_reveals_what_the_watch_missed() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    scene.node("n").await?;
    let pv = scene.pv("forced").await?;
    let forced = scene.attachment("forced", "n").await?;
    let deleted = scene.volume("deleted", "n").await?;
    let _attacher = scene.attacher().through(&proxy).start()?;
    forced.attached().await?;
    deleted.attached().await?;

    proxy.stall_watches("volumeattachments");
    forced.force_delete().await?;
    pv.delete().await?;
    deleted.delete().await?;
    let created = scene.volume("created", "n").await?;
    force_relist(&proxy).await?;

    created.attached().await?;
    deleted.gone().await?;
    pv.gone().await
}

#[tokio::test]
async fn connections_that_go_silent_without_closing_are_replaced() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    let _attacher = scene.attacher().through(&proxy).start()?;
    catch_up(&scene).await?;

    proxy.silence_connections();
    let attachment = one_volume(&scene).await?;
    attachment.attached().await.map(drop)
}
