use std::{collections::BTreeSet, time::Instant};

use crate::model::Text;

/// Keys that fall due at given times.
#[derive(Default)]
pub struct Timers(BTreeSet<(Instant, Text)>);

impl Timers {
    pub fn set(&mut self, due: Instant, key: &Text) {
        self.0.insert((due, key.clone()));
    }

    pub fn cancel(&mut self, due: Instant, key: &Text) {
        self.0.remove(&(due, key.clone()));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.first().map(|(due, _)| *due)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Text> {
        self.next_due().filter(|due| *due <= now).and_then(|_| self.0.pop_first()).map(|(_, key)| key)
    }
}
