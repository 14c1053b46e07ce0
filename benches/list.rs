//! The time and memory of the plugin with 10,000 attached volumes and their pods: `cargo bench --bench list`.
//! `PLUGIN` names another build to measure.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use testbed::{Api, Cluster, Options, Scene};

const VOLUMES: usize = 10_000;
const NODES: usize = 100;
const RUNS: usize = 5;
/// etcd's limit on one transaction.
const BATCH: usize = 128;

fn volume(index: usize) -> String {
    format!("volume-{index:05}")
}

fn node(index: usize) -> String {
    format!("node-{:03}", index % NODES)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let scene = Scene::new(Cluster::start(Options::default()).await?, "")?.with_prefix("");
    populate(&scene).await?;
    println!("| Command | Median time | Peak memory |\n|---|---|---|");
    for arguments in ["list", "list -o wide", "list -o json", "list -o yaml"] {
        let mut runs = (0..RUNS).map(|_| measure(&scene.cluster, arguments)).collect::<Result<Vec<_>>>()?;
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let peak = runs.iter().map(|run| run.1).max().unwrap_or_default();
        println!("| `{arguments}` | {:.1} s | {} MiB |", runs[RUNS / 2].0, peak.div_ceil(1024));
    }
    Ok(())
}

/// Seconds, and KiB resident at most.
fn measure(cluster: &Cluster, arguments: &str) -> Result<(f64, u64)> {
    let binary = std::env::var_os("PLUGIN").unwrap_or(env!("CARGO_BIN_EXE_kubectl-attachments").into());
    let (start, mut plugin) = (Instant::now(), Command::new(binary));
    plugin.args(arguments.split(' ')).env("KUBECONFIG", cluster.admin_kubeconfig()).stdout(Stdio::piped());
    let mut plugin = plugin.spawn()?;
    let mut stdout = plugin.stdout.take().context("no pipe")?;
    // The output is built whole and outgrows the pipe, so after its first byte the process is done but still there.
    stdout.read_exact(&mut [0])?;
    let status = std::fs::read_to_string(format!("/proc/{}/status", plugin.id()))?;
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).context("no VmHWM")?.parse()?;
    let output = std::io::read_to_string(stdout)?;
    ensure!(plugin.wait()?.success(), "the plugin failed");
    let seconds = start.elapsed().as_secs_f64();
    let attached = output.split_whitespace().filter(|word| word.trim_matches(['"', ',']) == "attached").count();
    ensure!(attached == VOLUMES && !output.contains("unwanted"), "{attached} volumes are listed as attached");
    Ok((seconds, peak))
}

/// The first volume's objects go through the API server. The rest are copies made in etcd, which saves minutes.
async fn populate(scene: &Scene) -> Result<()> {
    let (first, etcd) = (volume(0), scene.cluster.etcd()?);
    let claim = scene.claim(&first).await?;
    claim.patch_status(json!({ "phase": "Bound" })).await?;
    let reference = json!({ "namespace": "default", "name": first, "uid": claim.get().await?["metadata"]["uid"] });
    let attachment = scene.volume_with(&first, &node(0), json!({ "spec": { "claimRef": reference } })).await?;
    attachment.patch_status(json!({ "attached": true, "attachmentMetadata": { "device": "/dev/xvdaa" } })).await?;
    let pod = scene.pod(&first, &first, &node(0)).await?;
    // This brings it to the size of a real pod.
    pod.patch(json!({ "metadata": { "annotations": { "padding": "x".repeat(4096) } } })).await?;

    let names = |index| [volume(index), node(index), scene.attachment_of(&volume(index), &node(index)).name().into()];
    for key in [
        format!("pods/default/{first}"),
        format!("persistentvolumeclaims/default/{first}"),
        format!("persistentvolumes/{first}"),
        format!("volumeattachments/{}", attachment.name()),
    ] {
        copy(&etcd, &format!("/registry/{key}"), names).await?;
    }
    for index in 0..NODES {
        let unique = |index| format!("kubernetes.io/csi/{}^{}", scene.driver.name(), volume(index));
        let in_use: Vec<_> = (index..VOLUMES).step_by(NODES).map(unique).collect();
        let attached: Vec<_> = in_use.iter().map(|name| json!({ "name": name, "devicePath": "" })).collect();
        let status = json!({ "volumesInUse": in_use, "volumesAttached": attached });
        scene.managed_node(&node(index)).await?.patch_status(status).await?;
    }
    Ok(())
}

/// Stores the value of `key` again for each volume. Its `names` are all of one length, so protobuf stays valid.
async fn copy(etcd: &Api, key: &str, names: impl Fn(usize) -> [String; 3]) -> Result<()> {
    let found = etcd.expect(Method::POST, "/v3/kv/range", Some(&json!({ "key": BASE64_STANDARD.encode(key) }))).await?;
    let value = BASE64_STANDARD.decode(found["kvs"][0]["value"].as_str().context("etcd lacks the original")?)?;
    let renamed = |original: &[u8]| {
        let at =
            |name: &str| Vec::from_iter((0..original.len()).filter(|&at| original[at..].starts_with(name.as_bytes())));
        let (places, mut bytes) = (names(0).map(|name| at(&name)), original.to_vec());
        move |names: &[String; 3]| {
            for (places, name) in places.iter().zip(names) {
                places.iter().for_each(|&at| bytes[at..at + name.len()].copy_from_slice(name.as_bytes()));
            }
            BASE64_STANDARD.encode(&bytes)
        }
    };
    let (mut key, mut value) = (renamed(key.as_bytes()), renamed(&value));
    for start in (1..VOLUMES).step_by(BATCH) {
        let put = |names| json!({ "requestPut": { "key": key(&names), "value": value(&names) } });
        let puts: Value = (start..VOLUMES.min(start + BATCH)).map(&names).map(put).collect();
        etcd.expect(Method::POST, "/v3/kv/txn", Some(&json!({ "success": puts }))).await?;
    }
    Ok(())
}
