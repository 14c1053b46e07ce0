//! A full cluster that stays up, for running an attacher by hand under a profiler.

use anyhow::Result;
use serde_json::json;
use testbed::{Options, Rights};
use tokio::signal::unix::{SignalKind, signal};

use crate::Bench;
use crate::fill::{self, Backlog};
use crate::fleet::Fleet;

/// Runs until the process is ended.
pub async fn run(bench: &Bench, size: usize) -> Result<()> {
    let mut requests = signal(SignalKind::user_defined1())?;
    let fleet = Fleet::start(Options::default()).await?;
    let (cluster, stranger) = (&fleet.scene.cluster, fleet.neighbour().await?);
    let backlog = Backlog::new(&fleet, bench.options.burst as usize).await?;
    fill::attached(bench, &fleet, 0..size).await?;
    println!("ATTACHER_KUBECONFIG={}", cluster.kubeconfig(json!({ "token": cluster.token(Rights::Base) }))?.display());
    println!("ADMIN_KUBECONFIG={}", cluster.admin_kubeconfig().display());
    println!("OWN_SOCKET={}", fleet.scene.driver.socket().display());
    println!("FOREIGN_SOCKET={}", stranger.scene.driver.socket().display());
    println!("HOLDER={}", std::process::id());
    eprintln!("Ready. SIGUSR1 makes {} more volumes wait for an attacher, each time anew.", backlog.volumes.len());
    while requests.recv().await.is_some() {
        // An attacher that runs meanwhile takes them before all are seen to wait.
        backlog.write().await?;
        eprintln!("The volumes are written");
    }
    Ok(())
}
