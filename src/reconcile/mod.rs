//! The decisions of an attach, a detach and a listing. Everything here is pure: it looks at a [`View`] and does no I/O.

pub mod attach;
pub mod capability;
pub mod claims;
pub mod departure;
pub mod detach;
#[cfg(test)]
mod growth;
pub mod listing;
mod memo;
pub mod message;
mod scrub;
mod target;
#[cfg(test)]
mod tests;
mod view;
pub mod volume;

pub use memo::Memo;
pub use target::Target;
pub use view::{Policy, Refusal, Subject, View};
