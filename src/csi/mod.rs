//! Everything that speaks to the driver.

mod channel;
mod client;
mod controller;
mod fence;
mod identity;
mod inspector;
mod node;
mod port;
mod status;

pub use client::{Client, Observer};
pub use inspector::Inspector;
pub use node::NodeVolume;
#[cfg(test)]
pub use port::Condition;
pub use port::Connection;

#[allow(clippy::enum_variant_names, reason = "the specification's names")]
mod proto {
    tonic::include_proto!("csi.v1");
}
