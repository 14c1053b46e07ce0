//! The real binary between a real control plane and the example driver, seen only from outside.
//!
//! The crate `testbed` gives the tests a cluster on loopback, a driver whose calls can fail or hang, and a proxy that
//! breaks requests. They share one cluster, each under its own driver name. One that must disturb the cluster starts
//! its own with `Cluster::start`.
//!
//! - Wait for a condition, never for a time. Each wait gives up after 60 s. A `Gate` holds a call to fix the order.
//! - To show that something happens at once, make the alternative take longer, with `NO_RETRY` or `NO_TIMEOUT`.
//! - The attacher has only the base rules of `deploy/rbac`. `.rights(…)` adds Events and Secrets.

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
