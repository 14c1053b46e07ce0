//! Who gets to call the driver, and when.

use anyhow::Result;
use testbed::{Answer, Fault, Gate, Object, Scene, stays, until};

use crate::scene;
use crate::support::*;

/// Creates `count` volumes, each with a node of its own.
async fn spread(scene: &Scene, count: usize) -> Result<Vec<Object>> {
    let mut attachments = Vec::new();
    for index in 0..count {
        scene.node(&format!("n{index}")).await?;
        attachments.push(scene.volume(&format!("v{index}"), &format!("n{index}")).await?);
    }
    Ok(attachments)
}

async fn all_attached(attachments: &[Object]) -> Result<()> {
    futures::future::try_join_all(attachments.iter().map(Object::attached)).await.map(drop)
}

/// Waits until this many calls are in flight, and checks that no more follow.
async fn settles_at(scene: &Scene, calls: usize) -> Result<()> {
    until(&format!("{calls} calls are in flight"), async || Ok(scene.driver.in_flight() >= calls)).await?;
    stays(&format!("{calls} calls are in flight"), A_WHILE, async || Ok(scene.driver.in_flight() == calls)).await
}

#[tokio::test]
async fn worker_threads_caps_the_calls_in_flight() -> Result<()> {
    let scene = scene().await?;
    let calls = Gate::new();
    scene.driver.on_publish(always(Answer::ok().held(&calls)));
    let attachments = spread(&scene, 8).await?;
    let _attacher = scene.start(&["--worker-threads=3", NO_TIMEOUT])?;
    settles_at(&scene, 3).await?;
    calls.open();
    all_attached(&attachments).await?;
    assert_eq!(scene.driver.peak_in_flight(), 3);
    Ok(())
}

#[tokio::test]
async fn a_hung_node_leaves_a_tenth_of_the_slots_to_the_others() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|request| if request.node_id == "id-hung" { Answer::hang() } else { Answer::ok() });
    scene.node("hung").await?;
    for index in 0..15 {
        scene.volume(&format!("stuck{index}"), "hung").await?;
    }
    let _attacher = scene.start(&["--worker-threads=10", NO_TIMEOUT])?;
    settles_at(&scene, 9).await?;

    let attachment = one_volume(&scene).await?;
    attachment.attached().await?;
    attachment.remove().await
}

#[tokio::test]
async fn hung_detaches_leave_a_slot_for_attaches() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_unpublish(|_| Answer::hang());
    let attachments = spread(&scene, 7).await?;
    let _attacher = scene.start(&["--worker-threads=5", NO_TIMEOUT])?;
    all_attached(&attachments).await?;
    futures::future::try_join_all(attachments.iter().map(Object::delete)).await?;
    settles_at(&scene, 4).await?;
    one_volume(&scene).await?.attached().await.map(drop)
}

#[tokio::test]
async fn a_single_node_volume_has_one_call_at_a_time() -> Result<()> {
    let scene = scene().await?;
    let detach = Gate::new();
    scene.driver.on_unpublish(always(Answer::ok().held(&detach)));
    scene.node("next").await?;
    let old = one_volume(&scene).await?;
    let _attacher = scene.start(&[NO_TIMEOUT, NO_RETRY])?;
    old.attached().await?;
    old.delete().await?;
    detach.reached().await?;

    let new = scene.attachment("v", "next").await?;
    settles_at(&scene, 1).await?;
    assert_eq!(publishes(&scene, "v"), ["id-n"]);
    detach.open();
    new.attached().await?;
    assert_eq!(scene.driver.nodes_of("v"), ["id-next"]);
    Ok(())
}

#[tokio::test]
async fn a_multi_node_volume_has_one_call_for_each_node() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::hang());
    scene.pv_with("v", multi_node()).await?;
    for node in ["a", "b", "c"] {
        scene.node(node).await?;
        scene.attachment("v", node).await?;
    }
    scene.attachment_with("v", "a", serde_json::json!({ "metadata": { "name": scene.name("twin") } })).await?;
    let _attacher = scene.start(&[NO_TIMEOUT])?;
    settles_at(&scene, 3).await
}

#[tokio::test]
async fn an_attachment_deleted_while_it_waits_for_a_worker_is_never_published() -> Result<()> {
    let scene = scene().await?;
    let call = Gate::new();
    scene.driver.on_publish(once(Answer::ok().held(&call)));
    one_volume(&scene).await?;
    let _attacher = scene.start(&["--worker-threads=1", NO_TIMEOUT])?;
    call.reached().await?;

    let waiting = scene.volume("late", "n").await?;
    settles_at(&scene, 1).await?;
    waiting.delete().await?;
    waiting.gone().await?;
    call.open();
    catch_up(&scene).await?;
    assert!(publishes(&scene, "late").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_second_node_waits_for_the_first_ones_detach() -> Result<()> {
    let scene = scene().await?;
    let first = one_volume(&scene).await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    first.attached().await?;
    scene.node("other").await?;
    let second = scene.attachment("v", "other").await?;
    assert_contains(&second.attach_error().await?, &scene.name("n"));
    assert_eq!((publishes(&scene, "v"), second.finalizers().await?), (vec!["id-n".to_owned()], vec![]));

    first.remove().await?;
    second.attached().await?;
    assert_eq!(scene.driver.nodes_of("v"), ["id-other"]);
    Ok(())
}

#[tokio::test]
async fn slow_writes_for_some_volumes_leave_the_other_workers_free() -> Result<()> {
    let scene = scene().await?;
    let (proxy, writes) = (scene.proxy()?, Gate::new());
    proxy.on_request(each(is_status_write, Fault::Hold(writes.clone())));
    spread(&scene, 40).await?;
    let _attacher = scene.attacher().through(&proxy).flags(["--worker-threads=50", NO_RETRY]).start()?;
    until("every call is made", async || Ok(scene.driver.published().len() == 40)).await?;
    let timed_out = proxy.requests().iter().filter(|request| is_status_write(request)).count() > 40;
    assert!(!timed_out, "the calls had to wait for the writes to time out");
    Ok(())
}
