use std::{collections::HashMap, time::Instant};

use crate::{model::Text, queue::Backoff};

/// Spaces the repairs of attachments that the listing keeps omitting, in case the listing is what is wrong.
pub struct Repairs {
    backoff: Backoff,
    /// By UID: how many repairs there were, and when the next may be.
    omitted: HashMap<Text, (u32, Instant)>,
}

impl Repairs {
    pub fn new(backoff: Backoff) -> Self {
        Self { backoff, omitted: HashMap::new() }
    }

    pub fn is_omitted(&self, uid: &str) -> bool {
        self.omitted.contains_key(uid)
    }

    /// Those of the `missing` names and UIDs to repair now. An attachment that is not missing starts afresh.
    pub fn due(&mut self, mut missing: Vec<(Text, Text)>, now: Instant) -> Vec<(Text, Text)> {
        let earlier = std::mem::take(&mut self.omitted);
        missing.retain(|(_, uid)| {
            let (repairs, next) = earlier.get(uid).copied().unwrap_or((0, now));
            let due = next <= now;
            let later = || (repairs.saturating_add(1), now + self.backoff.delay(repairs, fastrand::f64()));
            self.omitted.insert(uid.clone(), if due { later() } else { (repairs, next) });
            due
        });
        missing
    }
}
