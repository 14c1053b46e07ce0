//! Everything that speaks to the API server.
//!
//! Objects arrive as protobuf, which the API server encodes several times faster than JSON. `kube` has no protobuf
//! support, so it supplies the authenticated connection, and listing and watching are done here.

mod api;
pub mod connect;
pub mod convert;
mod error;
mod events;
mod in_flight;
pub mod leases;
mod list;
mod objects;
mod patch;
mod rate;
#[allow(dead_code, reason = "its callers are on their way")]
pub mod slim;
mod watch;
pub mod wire;

pub use api::{Api, Selection};
pub use error::ApiError;
pub use events::Events;
pub use in_flight::InFlight;
pub use objects::Write;
pub use rate::Rate;
pub use watch::{Start, watch};
