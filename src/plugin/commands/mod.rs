//! The commands that need only the API server.

mod act;
mod list;
mod table;
mod why;

pub use act::{attach, detach, wait, warn_of_controller_manager};
pub use list::list;
pub use why::why;

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
