//! Each refusal of `mount`. A driver may format what it is handed, so none may reach it.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::{REFUSED, Stage, machine::Machine};

async fn refuses(node: &Machine, rest: &str, reason: &str) -> Result<()> {
    node.mount(rest).await?.fails(REFUSED, reason);
    assert!(node.stage.driver.stages().is_empty() && node.stage.driver.node_publishes().is_empty());
    node.assert_clean().await
}

#[tokio::test]
async fn another_drivers_socket() -> Result<()> {
    let stage = Stage::with(json!({ "spec": { "csi": { "driver": "other.example.com" } } })).await?;
    refuses(&Machine::on(stage).await?, "t", "the volume's is other.example.com").await
}

#[tokio::test]
async fn another_nodes_socket() -> Result<()> {
    let node = Machine::new().await?;
    node.stage.driver.serve_node("id-b", &node.mounts, &[]);
    refuses(&node, "t", "the ID id-a, and the socket's is id-b").await
}

#[tokio::test]
async fn an_attachment_that_is_not_attached() -> Result<()> {
    let node = Machine::new().await?;
    node.attachment.patch_status(json!({ "attached": false })).await?;
    refuses(&node, "t", "is not attached").await
}

#[tokio::test]
async fn an_attachment_that_is_being_deleted() -> Result<()> {
    let node = Machine::new().await?;
    node.attachment.delete().await?;
    refuses(&node, "t", "is being deleted").await
}

#[tokio::test]
async fn a_volume_that_the_node_reports_in_use() -> Result<()> {
    let node = Machine::new().await?;
    node.stage.report_in_use(&node.stage.a).await?;
    refuses(&node, "t", "in use").await
}

#[tokio::test]
async fn a_single_node_volume_that_a_pod_elsewhere_uses() -> Result<()> {
    let node = Machine::new().await?;
    node.stage.pod("web", "v", "b").await?;
    refuses(&node, "t", node.stage.b.name()).await
}

#[tokio::test]
async fn a_target_that_is_not_empty() -> Result<()> {
    let node = Machine::new().await?;
    fs::create_dir_all(node.path("t/something"))?;
    refuses(&node, "t", "is not empty").await
}

#[tokio::test]
async fn what_it_cannot_check() -> Result<()> {
    let node = Machine::new().await?;
    refuses(&node, &format!("t {}", node.stage.without("nodes").await?), "forbidden to get nodes").await
}

#[tokio::test]
async fn a_place_that_the_kubelet_cleans_up() -> Result<()> {
    let node = Machine::new().await?;
    for directory in ["root/pods", "root/plugins", "bound"] {
        fs::create_dir_all(node.path(directory))?;
    }
    std::os::unix::fs::symlink("root/pods", node.path("link"))?;
    for rest in ["root/pods/new/t", "link/t", "root/plugins/../pods/t", "t --state-dir root/pods/state"] {
        refuses(&node, rest, "root/plugins/kubectl-attachments/mounts").await?;
    }
    let [pods, bound] = ["root/pods", "bound"].map(|path| node.home.join(path).display().to_string());
    node.mounts.run("mount", &["--no-mtab", "--bind", &pods, &bound])?;
    node.mount("bound/t --state-dir root/plugins/state").await?.fails(REFUSED, "the kubelet cleans up");
    node.mount("root/plugins/kubectl-attachments/mounts/t").await?.ok();
    Ok(())
}
