//! A bare client that makes an attach's three writes and nothing else: no list, no watch and no call to the driver.
//!
//! It is curl, with every request written down beforehand. So it has a process of its own, as an attacher has, and is
//! as fast however this program was built.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{Census, Rights};

use crate::fleet::Fleet;
use crate::volume::{Volume, device};
use crate::watching::patiently;

/// As many as our attacher allows itself, and like them each on a connection of its own.
const IN_FLIGHT: &str = "32";

/// The time from the client's start until the fleet's watch has seen each volume attached.
pub async fn run(fleet: &Fleet, volumes: &[Volume]) -> Result<Duration> {
    let sandbox = fleet.scene.cluster.sandbox();
    // curl cannot make one request wait for another, so the statuses come last.
    let requests =
        volumes.iter().flat_map(|it| finalizers(fleet, it)).chain(volumes.iter().map(|it| status(fleet, it)));
    let config = sandbox.write("floor.curlrc", requests.collect::<Vec<_>>().join("next\n"))?;
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--no-progress-meter", "--fail-early", "--parallel", "--parallel-immediate"]);
    curl.args(["--parallel-max", IN_FLIGHT, "--config"]).arg(config);

    let start = Instant::now();
    let curl = sandbox.spawn("curl", &mut curl)?;
    let seen = async {
        fleet.until_all(volumes, Census::is_attached).await?;
        Ok(start.elapsed())
    };
    let succeeded = async {
        ensure!(curl.exited().await?.success(), "curl failed: {}", curl.log());
        Ok(())
    };
    Ok(tokio::try_join!(patiently(seen), succeeded)?.0)
}

fn finalizers(fleet: &Fleet, volume: &Volume) -> [String; 2] {
    let (finalizers, node_id) = ([fleet.scene.finalizer()], volume.node.id());
    let record = json!({ "version": 1, "volumeHandle": volume.handle(), "nodeIDs": [node_id] }).to_string();
    let annotations = json!({ "csi.alpha.kubernetes.io/node-id": node_id, "external-attacher/published": record });
    let attachment = json!({ "uid": volume.attachment_uid, "finalizers": finalizers, "annotations": annotations });
    let pv = json!({ "uid": volume.uid, "finalizers": finalizers });
    [(fleet.attachment(volume), attachment), (fleet.pv(volume), pv)]
        .map(|(object, metadata)| patch(fleet, object.path(), "strategic-merge", &json!({ "metadata": metadata })))
}

fn status(fleet: &Fleet, volume: &Volume) -> String {
    let (key, path) = device(&volume.handle());
    let operations = json!([
        { "op": "add", "path": "/metadata/uid", "value": volume.attachment_uid },
        { "op": "add", "path": "/status/attached", "value": true },
        { "op": "add", "path": "/status/attachmentMetadata", "value": { key: path } },
        { "op": "add", "path": "/status/attachError", "value": null },
    ]);
    patch(fleet, &format!("{}/status", fleet.attachment(volume).path()), "json", &operations)
}

/// One request in the syntax of curl's configuration, which quotes as JSON does.
fn patch(fleet: &Fleet, path: &str, kind: &str, body: &Value) -> String {
    let cluster = &fleet.scene.cluster;
    let options = [
        ("url", format!("{}{path}", cluster.url())),
        ("cacert", cluster.ca_file().display().to_string()),
        // Or each connection would read the system's authorities.
        ("capath", cluster.sandbox().dir().display().to_string()),
        ("header", format!("Authorization: Bearer {}", cluster.token(Rights::Base))),
        ("header", format!("Content-Type: application/{kind}-patch+json")),
        ("data", body.to_string()),
    ];
    let options: String = options.map(|(name, value)| format!("{name} {}\n", json!(value))).concat();
    format!("{options}request PATCH\nhttp1.1\nfail\nnoproxy *\noutput /dev/null\n")
}
