//! The life of one volume. Each line reports what was just read from the cluster or the driver.

use std::fmt::Display;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testbed::{Object, Scene};

pub async fn tell(scene: &Scene) -> Result<()> {
    heading("Creating the node node-1, the volume data, its claim, and the pod web that uses it");
    let node = scene.managed_node("node-1").await?;
    scene.pv("data").await?;
    scene.claim("data").await?;
    let pod = scene.pod("web", "data", "node-1").await?;
    let attachment = scene.attachment_of("data", "node-1");
    attach(scene, &node, &attachment).await?;

    heading("Deleting the pod");
    pod.delete().await?;
    detach(scene, &node, &attachment).await
}

async fn attach(scene: &Scene, node: &Object, attachment: &Object) -> Result<()> {
    attachment.wait("is created", |_| true).await?;
    say("Kubernetes", format!("asks for the volume: VolumeAttachment {:.16}…", attachment.name()));

    let status = attachment.attached().await?;
    say("attacher", format!("protects it with the finalizer {}", attachment.finalizers().await?.join(", ")));
    let call = scene.driver.publishes().pop().context("the driver was not called")?.request;
    say("driver", format!("ControllerPublishVolume(volume_id: {}, node_id: {})", call.volume_id, call.node_id));
    say("attacher", format!("writes the status {status}"));

    let node = node.wait("lists the volume", |node| attached_volume(node).is_some()).await?;
    say("Kubernetes", format!("lists it on the node: {}", attached_volume(&node).unwrap_or_default()));
    Ok(())
}

async fn detach(scene: &Scene, node: &Object, attachment: &Object) -> Result<()> {
    node.wait("lists no volume", |node| attached_volume(node).is_none()).await?;
    say("Kubernetes", "takes the volume off the node's list and deletes the VolumeAttachment");

    attachment.gone().await?;
    let call = scene.driver.unpublishes().pop().context("the driver was not called")?.request;
    say("driver", format!("ControllerUnpublishVolume(volume_id: {}, node_id: {})", call.volume_id, call.node_id));
    ensure!(scene.driver.published().is_empty(), "the volume is still published");
    say("attacher", "removes its finalizer, and the VolumeAttachment is gone");
    Ok(())
}

fn attached_volume(node: &Value) -> Option<&str> {
    node["status"]["volumesAttached"][0]["name"].as_str()
}

pub fn heading(text: &str) {
    println!("\n{text}");
}

fn say(who: &str, what: impl Display) {
    println!("  {who:<10}  {what}");
}
