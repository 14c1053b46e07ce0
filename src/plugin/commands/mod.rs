//! The commands that need only the API server.

mod act;
mod forget;
mod list;
mod output;
mod status;
mod table;
mod waiter;
mod why;

pub use act::{attach, detach, retry, wait, warn_of_controller_manager};
pub use forget::forget;
pub use list::list;
pub use status::status;
pub use why::why;
