//! The time and memory of the plugin with 10,000 attached volumes and their pods: `cargo bench --bench list`.
//! `PLUGIN` names another build to measure.

use std::fs::{File, read_to_string};
use std::process::Command;
use std::time::{Duration, Instant};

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
    let (first, stuck) = (volume(0), node(1));
    scene.pod("stuck", &first, &stuck).await?;
    // Each with words that its output must have so many times.
    for (arguments, words, count) in [
        ("list", " attached ", VOLUMES),
        ("list -o wide", " attached ", VOLUMES),
        ("list -o json", "\"attached\"", VOLUMES),
        ("list -o yaml", "state: attached\n", VOLUMES),
        (&format!("why {first}"), ": attached\n", 1),
        ("why stuck", "✗ single-node volume held by node", 1),
        (&format!("why node/{stuck}"), &format!("Pods without a fault: {} of", VOLUMES / NODES), 1),
        ("status", &format!(" {VOLUMES}\n"), 1),
    ] {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let (seconds, peak, output) = measure(&scene.cluster, arguments)?;
            ensure!(output.matches(words).count() == count, "`{arguments}` printed:\n{output:.2000}");
            runs.push((seconds, peak));
        }
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let peak = runs.iter().map(|run| run.1).max().unwrap_or_default();
        println!("| `{arguments}` | {:.2} s | {} MiB |", runs[RUNS / 2].0, peak.div_ceil(1024));
    }
    Ok(())
}

/// Seconds, KiB resident at most, and the output.
fn measure(cluster: &Cluster, arguments: &str) -> Result<(f64, u64, String)> {
    let binary = std::env::var_os("PLUGIN").unwrap_or(env!("CARGO_BIN_EXE_kubectl-attachments").into());
    let output = cluster.sandbox().path("output");
    let (start, mut plugin) = (Instant::now(), Command::new(binary));
    plugin.args(arguments.split(' ')).env("KUBECONFIG", cluster.admin_kubeconfig()).stdout(File::create(&output)?);
    let (mut plugin, mut peak) = (plugin.spawn()?, 0);
    // The kernel keeps the peak, so sampling misses only what the last moment adds.
    let exit = loop {
        let status = read_to_string(format!("/proc/{}/status", plugin.id()))?;
        let sample = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        peak = sample.map_or(Ok(peak), str::parse)?;
        match plugin.try_wait()? {
            Some(exit) => break exit,
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    };
    ensure!(exit.success(), "the plugin failed");
    Ok((start.elapsed().as_secs_f64(), peak, read_to_string(output)?))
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
    pod.patch_status(json!({ "phase": "Running" })).await?;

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
