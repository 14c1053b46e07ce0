//! A real control plane on loopback, an example CSI driver and a way to run any attacher between them.
//! The demo, the end-to-end tests and the benchmark all stand on it.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! use testbed::{Cluster, Scene};
//!
//! let scene = Scene::new(Cluster::shared().await?, "target/debug/csi-attacher")?;
//! let _attacher = scene.start(&["--timeout=5s"])?;
//! scene.node("n").await?;
//! scene.volume("v", "n").await?.attached().await?;
//! assert_eq!(scene.driver.nodes_of("v"), ["id-n"]);
//! # Ok(())
//! # }
//! ```

mod api;
mod attacher;
mod background;
mod cluster;
mod driver;
mod mirror;
mod mounts;
mod net;
mod object;
pub mod programs;
mod proxy;
mod sandbox;
mod scene;
mod wait;

/// The CSI messages and services.
#[allow(clippy::all, reason = "generated code")]
pub mod csi {
    tonic::include_proto!("csi.v1");
}

pub use api::Api;
pub use attacher::{Attacher, Launch};
pub use cluster::{AuditEntry, Cluster, Feature, Identity, Options, Rights};
pub use driver::{Answer, Call, Capability, Driver, NodeCapability, Serving, Standalone};
pub use mirror::{Census, Mirror};
pub use mounts::MountNamespace;
pub use net::{free_port, http_get};
pub use object::Object;
pub use proxy::{Fault, Proxy, Request};
pub use rustix::process::Signal;
pub use sandbox::{Process, Sandbox};
pub use scene::{Scene, attachment_name};
pub use tonic::Code;
pub use wait::{Gate, eventually, stays, until};

/// Locks a mutex even if a failed assertion has poisoned it, so that one failure is not reported as many.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
