//! A Kubernetes external CSI attacher.
//!
//! The library exists for the two programs of this package, and offers nothing but their entry points.

mod app;
mod cache;
mod cluster;
mod config;
mod controller;
mod csi;
mod election;
mod engine;
mod model;
mod plan;
mod plugin;
mod queue;
mod telemetry;

pub use app::run as run_sidecar;
pub use plugin::run as run_plugin;
