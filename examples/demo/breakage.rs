//! A volume gets stuck, and the plugin explains why.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::Scene;

use crate::story::heading;

pub async fn tell(scene: &Scene, binaries: &Path) -> Result<()> {
    heading("Breaking it: web-0 has the volume mounted on node-1, and its successor web-1 lands on node-2");
    let old = scene.pod("web-0", "data", "node-1").await?;
    let node = scene.api.object("/api/v1/nodes/node-1");
    let reported = node.wait("lists the volume", |node| node["status"]["volumesAttached"].is_array()).await?;
    // What a kubelet would report.
    node.patch_status(json!({ "volumesInUse": [reported["status"]["volumesAttached"][0]["name"]] })).await?;
    old.patch_status(json!({ "phase": "Running" })).await?;
    scene.managed_node("node-2").await?;
    scene.pod("web-1", "data", "node-2").await?;

    for arguments in [&["list"][..], &["why", "web-1"]] {
        heading(&format!("$ kubectl attachments {}", arguments.join(" ")));
        let status = scene.cluster.kubectl()?.env("PATH", binaries).arg("attachments").args(arguments).status()?;
        ensure!(status.success(), "kubectl ended with {status}");
    }
    Ok(())
}
