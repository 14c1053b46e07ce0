//! The annotation that records what was published, and the replaced nodes and lost volumes that it is for.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{Answer, Code, Gate, Object, Rights, Scene, stays, until};

use crate::scene;
use crate::support::*;

async fn record(attachment: &Object) -> Result<Value> {
    Ok(serde_json::from_str(&attachment.annotation(RECORD).await?.context("there is no record")?)?)
}

fn recorded(handle: &str, node_ids: &[&str]) -> String {
    json!({ "version": 1, "volumeHandle": handle, "nodeIDs": node_ids }).to_string()
}

fn unpublished_from(scene: &Scene) -> Vec<String> {
    std::collections::BTreeSet::from_iter(unpublishes(scene, "v")).into_iter().collect()
}

/// An attachment that was published to the ID `old`, of a node that now has the ID `new`.
async fn on_a_replaced_node(scene: &Scene) -> Result<Object> {
    scene.node_with_id("n", "new").await?;
    scene.pv_with("v", multi_node()).await?;
    scene.driver.set_nodes("v", &["old"]);
    inherited(scene, json!({ NODE_ID: "old", RECORD: recorded("v", &["old"]) })).await
}

#[tokio::test]
async fn each_node_id_is_recorded_before_its_call_and_unpublished_in_the_end() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::fail_after_effect(Code::Internal, "lost track"));
    let node = scene.node_with_id("n", "first").await?;
    scene.secret("s", json!({ "password": "open-sesame" })).await?;
    let attachment = scene.volume_with("v", "n", using_secret(&scene, "s")).await?;
    let _attacher = scene.attacher().rights(Rights::Secrets).flags([NO_RETRY, NO_TIMEOUT]).start()?;
    attachment.attach_error().await?;

    let call = Gate::new();
    scene.driver.on_publish(once(Answer::ok().held(&call)));
    node.remove().await?;
    scene.node_with_id("n", "second").await?;
    call.reached().await?;
    let uid = &attachment.get().await?["metadata"]["uid"];
    let expected = json!({ "version": 1, "uid": uid, "volumeHandle": "v", "secretRef": scene.secret_ref("s"), "nodeIDs": ["first", "second"] });
    assert_eq!(record(&attachment).await?, expected);
    call.open();
    attachment.attached().await?;

    node.remove().await?;
    scene.node_with_id("n", "third").await?;
    catch_up(&scene).await?;
    attachment.remove().await?;
    assert_eq!(unpublished_from(&scene), ["first", "second", "third"]);
    Ok(())
}

#[tokio::test]
async fn an_earlier_id_comes_neither_from_the_go_attachers_annotation_nor_from_a_copied_record() -> Result<()> {
    let copied = json!({ "version": 1, "uid": "another", "volumeHandle": "v", "nodeIDs": ["old"] }).to_string();
    for annotations in [json!({ NODE_ID: "old" }), json!({ NODE_ID: "old", RECORD: copied })] {
        let scene = scene().await?;
        scene.node_with_id("n", "new").await?;
        scene.pv("v").await?;
        let attachment = inherited(&scene, annotations).await?;
        let _attacher = scene.start(&[])?;
        attachment.remove().await?;
        assert_eq!(unpublished_from(&scene), ["new"]);
    }
    Ok(())
}

#[tokio::test]
async fn an_attachment_without_room_for_a_record_is_attached_without_one() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    scene.pv("v").await?;
    let full = json!({ "metadata": { "annotations": { "filler": "x".repeat((256 << 10) - 60) } } });
    let attachment = scene.attachment_with("v", "n", full).await?;
    let _attacher = scene.start(&[NO_RETRY])?;
    attachment.attached().await?;
    assert_eq!(attachment.annotation(RECORD).await?, None);
    attachment.remove().await?;
    assert_eq!(scene.driver.published(), []);
    Ok(())
}

#[tokio::test]
async fn an_earlier_id_may_be_unknown_to_the_driver() -> Result<()> {
    for code in [Code::NotFound, Code::InvalidArgument] {
        let scene = scene().await?;
        scene.driver.on_unpublish(move |request| match request.node_id.as_str() {
            "old" => Answer::fail(code, "no such machine"),
            _ => Answer::ok(),
        });
        let attachment = on_a_replaced_node(&scene).await?;
        let attacher = scene.attacher().rights(Rights::Events).start()?;
        attachment.remove().await?;
        assert_eq!(unpublished_from(&scene), ["new", "old"]);
        attacher.logged("no such machine").await?;
        event(&scene, &attachment, "no such machine").await?;
    }
    Ok(())
}

#[tokio::test]
async fn any_error_for_the_current_id_blocks_the_detach() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_unpublish(|_| Answer::fail(Code::NotFound, "refused"));
    let attachment = on_a_replaced_node(&scene).await?;
    let _attacher = scene.start(&[QUICK_RETRY])?;
    attachment.delete().await?;
    assert_contains(&attachment.detach_error().await?, "refused");
    assert_eq!(unpublished_from(&scene), ["new"]);
    scene.driver.on_unpublish(|_| Answer::ok());
    attachment.gone().await?;
    assert_eq!(scene.driver.published(), []);
    Ok(())
}

#[tokio::test]
async fn an_earlier_id_that_fails_is_noted_and_not_tried_again() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_unpublish(|request| match request.node_id.as_str() {
        "old" => Answer::fail(Code::Internal, "no such machine"),
        _ => Answer::ok(),
    });
    let attachment = on_a_replaced_node(&scene).await?;
    let pv = scene.api.object(format!("/api/v1/persistentvolumes/{}", scene.name("v")));
    let _attacher = scene.start(&[QUICK_RETRY, "--retry-interval-max=200ms"])?;
    attachment.remove().await?;
    until("it is noted", async || Ok(pv.annotation(ORPHANS).await?.is_some_and(|it| it.contains("EarlierNodeID"))))
        .await?;
    stays("each ID was tried once", A_WHILE, async || Ok(unpublishes(&scene, "v") == ["new", "old"])).await
}

#[tokio::test]
async fn an_earlier_id_that_another_attachment_uses_is_skipped() -> Result<()> {
    let scene = scene().await?;
    let attachment = on_a_replaced_node(&scene).await?;
    scene.node_with_id("renamed", "old").await?;
    let other = scene.attachment("v", "renamed").await?;
    let _attacher = scene.start(&[])?;
    other.attached().await?;
    attachment.remove().await?;
    assert_eq!(unpublishes(&scene, "v"), ["new"]);
    assert_eq!(scene.driver.nodes_of("v"), ["old"]);
    Ok(())
}

#[tokio::test]
async fn the_record_serves_a_detach_after_the_volume_was_forced_away_or_replaced() -> Result<()> {
    for replaced in [false, true] {
        let scene = scene().await?;
        scene.node("n").await?;
        scene.secret("s", json!({ "password": "open-sesame" })).await?;
        let pv = scene.pv_with("v", using_secret(&scene, "s")).await?;
        let attachment = scene.attachment("v", "n").await?;
        let attacher = scene.attacher().rights(Rights::Secrets).start()?;
        attachment.attached().await?;
        drop(attacher);

        pv.force_delete().await?;
        if replaced {
            scene.pv_with("v", json!({ "spec": { "csi": { "volumeHandle": "another" } } })).await?;
        }
        let _attacher = scene.attacher().rights(Rights::Secrets).start()?;
        attachment.remove().await?;
        let [call] = &scene.driver.unpublishes()[..] else { panic!("not one call") };
        assert_eq!(call.request.volume_id, "v");
        assert_eq!(call.request.secrets["password"], "open-sesame");
    }
    Ok(())
}

#[tokio::test]
async fn a_volume_that_now_has_another_handle_is_an_attach_error() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    scene.pv_with("v", json!({ "spec": { "csi": { "volumeHandle": "another" } } })).await?;
    let annotations = json!({ NODE_ID: "id-n", RECORD: recorded("v", &["id-n"]) });
    let metadata = json!({ "name": scene.name("a"), "finalizers": [scene.finalizer()], "annotations": annotations });
    let attachment = scene.attachment_with("v", "n", json!({ "metadata": metadata })).await?;
    let _attacher = scene.start(&[])?;
    assert_contains(&attachment.attach_error().await?, "another");
    assert!(scene.driver.publishes().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_record_that_cannot_be_trusted_is_an_error_only_once_it_is_needed() -> Result<()> {
    let newer = json!({ "version": 2, "volumeHandle": "v", "nodeIDs": ["id-n"] }).to_string();
    for untrusted in ["{not json", "{}", &newer, &recorded("someone-elses", &["id-n"])] {
        let scene = scene().await?;
        scene.node("n").await?;
        let attachment = inherited(&scene, json!({ NODE_ID: "id-n", RECORD: untrusted })).await?;
        let before = attachment.get().await?;
        let _attacher = scene.start(&[QUICK_RETRY])?;
        catch_up(&scene).await?;
        assert_eq!(attachment.get().await?, before, "{untrusted}");

        // There is no PersistentVolume, so only the record can say what to detach.
        attachment.delete().await?;
        assert_contains(&attachment.detach_error().await?, RECORD);
        assert_eq!(attachment.annotation(RECORD).await?.as_deref(), Some(untrusted));
        assert!(scene.driver.unpublishes().is_empty(), "{untrusted}");

        attachment.patch(json!({ "metadata": { "annotations": { RECORD: recorded("v", &["id-n"]) } } })).await?;
        until("the mended record serves", async || Ok(unpublishes(&scene, "v") == ["id-n"])).await?;
        attachment.gone().await?;
    }
    Ok(())
}
