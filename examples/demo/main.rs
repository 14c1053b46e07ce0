//! Attaches and detaches a pod's volume on a real control plane, then breaks it and explains why:
//! `cargo run --example demo [-- --stay]`.

mod breakage;
mod cargo;
mod story;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use testbed::{Cluster, Options, Scene};

/// Attaches and detaches a pod's volume on a real Kubernetes control plane, on loopback.
#[derive(Parser)]
#[command(name = "demo")]
struct Arguments {
    /// Stay up afterwards, and print a kubeconfig to play with
    #[arg(long)]
    stay: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    story::heading("Building csi-attacher and the kubectl plugin. The first build takes about 3 minutes on two cores.");
    let binaries = cargo::build_binaries()?;
    tokio::select! {
        // First, so that it listens before anything is started.
        biased;
        interrupted = tokio::signal::ctrl_c() => interrupted?,
        finished = run(&binaries, arguments.stay) => finished?,
    }
    println!("\nEverything is stopped and removed.");
    Ok(())
}

async fn run(binaries: &Path, stay: bool) -> Result<()> {
    story::heading("Starting etcd, kube-apiserver, kube-controller-manager, an example CSI driver and csi-attacher");
    let cluster = Cluster::start(Options { controller_manager: true, ..Options::default() }).await?;
    let scene = Scene::named(cluster, binaries.join("csi-attacher"), "example.csi.test")?.with_prefix("");
    let attacher = scene.attacher().rights(testbed::Rights::All).quiet().start()?;

    tokio::select! {
        told = story::tell(&scene) => told?,
        ended = ended(&attacher) => return ended,
    }
    story::heading("The attacher's log");
    attacher.log().lines().for_each(|line| println!("  {line}"));

    breakage::tell(&scene, binaries).await?;
    if stay {
        invite(&scene, binaries)?;
        return ended(&attacher).await;
    }
    Ok(())
}

fn invite(scene: &Scene, binaries: &Path) -> Result<()> {
    story::heading("The cluster stays up until Ctrl-C. In another terminal:");
    println!("  export KUBECONFIG={} PATH={}:$PATH", scene.cluster.admin_kubeconfig().display(), binaries.display());
    let kubectl = testbed::programs::find("kubectl")?;
    // No kubelet is there to end the pod gracefully.
    println!("  {} delete pod web-0 --force", kubectl.display());
    println!("  {} attachments why web-1", kubectl.display());
    Ok(())
}

/// Fails, with its log, as soon as the attacher is no longer running.
async fn ended(attacher: &testbed::Attacher) -> Result<()> {
    loop {
        attacher.ensure_running()?;
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
}
