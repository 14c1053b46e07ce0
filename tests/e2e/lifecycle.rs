//! A volume's ordinary life, and what it leaves on the objects.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Capability, Cluster, Fault, Gate, Options, Scene, attachment_name, stays};

use crate::support::*;
use crate::{binary, scene};

#[tokio::test]
async fn the_controller_manager_gets_a_pods_volume_attached_and_detached() -> Result<()> {
    let cluster = Cluster::start(Options { controller_manager: true, audit: true, ..Options::default() }).await?;
    let scene = Scene::new(cluster, binary())?;
    let node = scene.managed_node("n").await?;
    let pv = scene.pv("v").await?;
    scene.claim("v").await?;
    let _attacher = scene.start(&[])?;

    let pod = scene.pod("app", "v", "n").await?;
    node.wait("lists the volume", |node| node["status"]["volumesAttached"][0].is_object()).await?;
    assert_eq!(scene.attachment_of("v", "n").status().await?["attached"], true);
    assert_eq!(scene.driver.nodes_of("v"), ["id-n"]);

    pod.delete().await?;
    scene.attachment_of("v", "n").gone().await?;
    node.wait("lists no volume", |node| node["status"]["volumesAttached"][0].is_null()).await?;
    assert_eq!(scene.driver.published(), []);

    pv.remove().await?;
    let writes = async || Ok(scene.cluster.audit()?.iter().filter(|entry| entry.is_write()).count() == 5);
    testbed::until("the API server has counted five writes", writes).await
}

#[test]
fn the_testbed_names_attachments_as_kubernetes_does() {
    let name = attachment_name("vol-0123", "ebs.csi.aws.com", "node-1");
    assert_eq!(name, "csi-07ecfc852da5dfbbd7b01cdb93df1864837f37ce73ed4e3cb83ccc4a0168a004");
}

#[tokio::test]
async fn a_whole_life_costs_five_writes_and_two_calls() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    scene.node("n").await?;
    let pv = scene.pv("v").await?;
    let attachment = scene.attachment("v", "n").await?;
    let _attacher = scene.attacher().through(&proxy).flags([QUICK_RETRY, "--resync=100ms"]).start()?;

    assert_eq!(attachment.attached().await?, json!({ "attached": true, "attachmentMetadata": { "device": "/dev/v" } }));
    stays("an attach costs three writes", A_WHILE, async || Ok(proxy.volume_writes().len() == 3)).await?;
    attachment.remove().await?;
    pv.remove().await?;
    stays("a life costs five writes", A_WHILE, async || Ok(proxy.volume_writes().len() == 5)).await?;
    assert_eq!(publishes(&scene, "v"), ["id-n"]);
    assert_eq!(unpublishes(&scene, "v"), ["id-n"]);
    Ok(())
}

#[tokio::test]
async fn finalizers_and_the_node_id_are_stored_before_the_call() -> Result<()> {
    let scene = scene().await?;
    let call = Gate::new();
    scene.driver.on_publish(always(Answer::ok().held(&call)));
    scene.node("n").await?;
    let pv = scene.pv("v").await?;
    let attachment = scene.attachment_with("v", "n", json!({ "metadata": { "name": scene.name("any.name") } })).await?;
    let _attacher = scene.start(&[NO_TIMEOUT])?;

    call.reached().await?;
    assert_eq!(pv.finalizers().await?, [scene.finalizer()]);
    assert_eq!(attachment.finalizers().await?, [scene.finalizer()]);
    assert_eq!(attachment.annotation(NODE_ID).await?.as_deref(), Some("id-n"));
    assert_eq!(attachment.status().await?, json!({ "attached": false }));
    Ok(())
}

#[tokio::test]
async fn the_finalizer_bears_the_sanitised_driver_name() -> Result<()> {
    let scene = Scene::named(Cluster::shared().await?, binary(), "Mixed-Case.csi.example.com")?;
    let attachment = one_volume(&scene).await?;
    let _attacher = scene.start(&[])?;
    attachment.attached().await?;
    assert_eq!(attachment.finalizers().await?, ["external-attacher/Mixed-Case-csi-example-com"]);
    Ok(())
}

#[tokio::test]
async fn success_replaces_the_metadata_and_clears_the_error() -> Result<()> {
    let scene = scene().await?;
    scene.driver.on_publish(|_| Answer::ok().with_context(&[("a/b~c", "\"new\"")]));
    let attachment = one_volume(&scene).await?;
    let stale = json!({ "attachmentMetadata": { "old": "1" }, "attachError": { "message": "old", "errorCode": 8 } });
    attachment.patch_status(stale).await?;
    let _attacher = scene.start(&[])?;
    assert_eq!(attachment.attached().await?, json!({ "attached": true, "attachmentMetadata": { "a/b~c": "\"new\"" } }));
    Ok(())
}

#[tokio::test]
async fn an_inline_volume_needs_no_persistent_volume() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let inline =
        json!({ "accessModes": ["ReadWriteOnce"], "csi": { "driver": scene.driver.name(), "volumeHandle": "v" } });
    let source = json!({ "spec": { "source": { "persistentVolumeName": null, "inlineVolumeSpec": inline } } });
    let attachment = scene.attachment_with("v", "n", source).await?;
    let _attacher = scene.start(&[])?;

    attachment.attached().await?;
    assert_eq!(scene.driver.nodes_of("v"), ["id-n"]);
    attachment.remove().await?;
    assert_eq!(scene.driver.published(), []);
    Ok(())
}

#[tokio::test]
async fn objects_of_other_drivers_are_left_alone() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let pv = scene.pv_with("v", json!({ "spec": { "csi": { "driver": "other.example.com" } } })).await?;
    let attachment = scene.attachment_with("v", "n", json!({ "spec": { "attacher": "other.example.com" } })).await?;
    let before = (pv.get().await?, attachment.get().await?);
    let _attacher = scene.start(&[])?;

    catch_up(&scene).await?;
    assert_eq!((pv.get().await?, attachment.get().await?), before);
    assert!(publishes(&scene, "v").is_empty());
    Ok(())
}

#[tokio::test]
async fn without_publish_an_attachment_is_only_marked_attached() -> Result<()> {
    for has_controller in [true, false] {
        let scene = scene().await?;
        match has_controller {
            true => scene.driver.set_capabilities(&[Capability::PublishReadonly]),
            false => scene.driver.remove_controller_service(),
        }
        let proxy = scene.proxy()?;
        proxy.on_request(each(|request| request.is_about("csinodes"), Fault::Status(403)));
        let pv = scene.pv("v").await?;
        let attachment = scene.attachment("v", "n").await?;
        let _attacher = scene.attacher().through(&proxy).start()?;

        assert_eq!(attachment.attached().await?, json!({ "attached": true }));
        assert!(attachment.finalizers().await?.is_empty() && pv.finalizers().await?.is_empty());
        attachment.remove().await?;
        assert!(scene.driver.publishes().is_empty() && scene.driver.unpublishes().is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn what_the_go_attacher_attached_is_not_rewritten_and_can_be_detached() -> Result<()> {
    let scene = scene().await?;
    scene.node("n").await?;
    let pv = scene.pv_with("v", json!({ "metadata": { "finalizers": [scene.finalizer()] } })).await?;
    let attachment = inherited(&scene, json!({ NODE_ID: "id-n" })).await?;
    // `attached` wins over an error.
    attachment.patch_status(json!({ "attachError": { "message": "old" } })).await?;
    let before = attachment.get().await?;
    let _attacher = scene.start(&[])?;

    catch_up(&scene).await?;
    assert_eq!(attachment.get().await?, before);
    assert!(publishes(&scene, "v").is_empty());
    attachment.remove().await?;
    pv.remove().await?;
    assert_eq!(unpublishes(&scene, "v"), ["id-n"]);
    Ok(())
}
