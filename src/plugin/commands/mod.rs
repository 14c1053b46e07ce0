//! The commands that need only the API server.

mod act;
mod list;
mod output;
mod status;
mod table;
mod waiter;
mod why;

pub use act::{attach, detach, retry, wait, warn_of_controller_manager};
pub use list::list;
pub use status::status;
pub use why::why;
