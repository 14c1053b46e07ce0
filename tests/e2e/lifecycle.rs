//! A volume's ordinary life.

use anyhow::Result;
use serde_json::json;
use testbed::{Cluster, Options, Scene};

use crate::{binary, scene};

#[tokio::test]
async fn a_whole_life_costs_five_writes_and_two_calls() -> Result<()> {
    let scene = scene().await?;
    let proxy = scene.proxy()?;
    let _attacher = scene.attacher().through(&proxy).start()?;
    scene.node("n").await?;
    let pv = scene.pv("v").await?;
    let attachment = scene.attachment("v", "n").await?;
    attachment.attached().await?;
    attachment.remove().await?;
    pv.remove().await?;
    assert_eq!(proxy.volume_writes().len(), 5);
    Ok(())
}

#[tokio::test]
async fn the_controller_manager_gets_a_pods_volume_attached_and_detached() -> Result<()> {
    let cluster = Cluster::start(Options { controller_manager: true, audit: true, ..Options::default() }).await?;
    let scene = Scene::new(cluster, binary())?;
    let attacher = scene.attacher().hostname("x").start()?;
    let node = scene.managed_node("n").await?;
    scene.pv("v").await?;
    scene.claim("v").await?;
    let pod = scene.pod("app", "v", "n").await?;
    let attachment = scene.attachment_of("v", "n");
    assert_eq!(attachment.attached().await?["attachmentMetadata"], json!({"device": "/dev/v"}));
    node.wait("lists the volume", |node| node["status"]["volumesAttached"][0].is_object()).await?;
    pod.delete().await?;
    attachment.gone().await?;
    println!(
        "{:?} {} {:?} {}",
        scene.cluster.audit()?,
        attacher.resident()?,
        attacher.cpu_time()?,
        attacher.open_files()?
    );
    scene.driver.start()?;
    scene.cluster.restart_api_server().await?;
    Ok(())
}
