//! The real binary between a real control plane and the example driver, seen only from outside.

mod admission;
mod backoff;
mod check;
mod client;
mod connections;
mod crashes;
mod credentials;
mod deploy;
mod detach;
mod drift;
mod election;
mod errors;
mod flags;
mod image;
mod in_tree;
mod lifecycle;
mod monitoring;
mod observability;
mod orphans;
mod plugin;
mod process;
mod record;
mod repository;
mod requests;
mod stale;
mod support;
mod upgrades;
mod writes;

use std::path::PathBuf;

use anyhow::Result;
use testbed::{Cluster, Scene};

/// The attacher under test: ours, unless `ATTACHER` names another, to compare with.
fn binary() -> PathBuf {
    std::env::var_os("ATTACHER").map_or_else(|| env!("CARGO_BIN_EXE_csi-attacher").into(), PathBuf::from)
}

/// A driver of its own in the shared cluster.
async fn scene() -> Result<Scene> {
    Scene::new(Cluster::shared().await?, binary())
}
