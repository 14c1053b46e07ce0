//! Everything that speaks to the driver.

mod client;
mod controller;
mod identity;
mod socket;

pub use client::{Client, Observer};

#[allow(clippy::enum_variant_names, reason = "the specification's names")]
mod proto {
    tonic::include_proto!("csi.v1");
}
