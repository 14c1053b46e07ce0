//! Who goes next: backoff, fair order, and admission to the driver. Time is passed in.

mod backoff;
mod round_robin;
mod slots;
mod timers;
mod turns;

pub use backoff::Backoff;
pub use round_robin::RoundRobin;
pub use slots::{Class, Slot, Slots};
pub use timers::Timers;
pub use turns::Turns;
