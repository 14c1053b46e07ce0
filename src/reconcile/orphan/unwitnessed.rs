use std::{collections::HashSet, mem};

use crate::model::{DiskKey, fingerprint};

const GENERATION: usize = 7_000;

/// The disks and node IDs whose attachment was attached and went while we could not tell whether it was detached, or
/// which disk it had.
///
/// To a standby every detach looks like that, so only the latest 7,000 to 14,000 are kept. They only forbid an undo; so
/// does a collision.
#[derive(Default)]
pub struct Unwitnessed {
    recent: HashSet<u64>,
    older: HashSet<u64>,
}

impl Unwitnessed {
    pub fn contains(&self, disk: DiskKey, node_id: &str) -> bool {
        [&self.recent, &self.older].iter().any(|generation| generation.contains(&fingerprint(&(disk, node_id))))
    }

    pub fn insert(&mut self, disk: DiskKey, node_id: &str) {
        if self.recent.len() >= GENERATION {
            self.older = mem::take(&mut self.recent);
        }
        self.recent.insert(fingerprint(&(disk, node_id)));
    }

    pub fn remove(&mut self, disk: DiskKey, node_id: &str) {
        for generation in [&mut self.recent, &mut self.older] {
            generation.remove(&fingerprint(&(disk, node_id)));
        }
    }
}
