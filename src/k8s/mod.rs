//! Everything that speaks to the API server. [`ApiServer`] is the port, and [`Client`] is the real thing behind it.

mod client;
pub mod connect;
mod error;
mod events;
#[cfg(test)]
mod fixtures;
mod inspector;
mod kinds;
pub mod leases;
mod list;
mod patch;
mod port;
mod protobuf;
mod rate;
mod request;
mod schema;
pub mod slim;
mod watch;

pub use client::Client;
pub use error::ApiError;
pub use inspector::{Access, Inspector};
pub use port::{ApiServer, Freshness, Resource, Warning, Watch, WatchEvent, Write};
pub use rate::Rate;
