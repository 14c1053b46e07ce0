//! A Kubernetes external CSI attacher.

mod cluster;
mod config;
mod election;
mod telemetry;
