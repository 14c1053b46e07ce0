//! A Kubernetes external CSI attacher.
//!
//! The library exists for the two programs of this package, and offers nothing but their entry points.

mod cache;
mod check;
mod config;
mod controller;
mod csi;
mod election;
mod k8s;
mod model;
mod plugin;
mod reconcile;
mod resend;
mod sidecar;
#[cfg(test)]
mod sim;
mod telemetry;

pub use plugin::run as run_plugin;
pub use sidecar::run as run_sidecar;
