//! Every judgement of the plugin, as pure functions of a [`Snapshot`](super::snapshot::Snapshot).

mod errors;
#[cfg(test)]
mod fixtures;
pub mod guard;
mod resolve;
pub mod rows;
pub mod status;
mod whereabouts;
pub mod why;

/// Twice the default timeout of a call. Until then, no news is what a healthy driver gives too.
const USUAL_SECONDS: i64 = 30;

/// A span of seconds, as short as kubectl's ages.
pub fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
