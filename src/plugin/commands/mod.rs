//! The commands that need only the API server.

mod attach;
mod detach;
mod forget;
mod list;
mod names;
mod output;
mod retry;
mod status;
mod table;
mod wait;
mod waiter;
mod why;

pub use attach::{attach, warn_of_controller_manager};
pub use detach::detach;
pub use forget::forget;
pub use list::list;
pub use retry::retry;
pub use status::status;
pub use wait::wait;
pub use why::why;
