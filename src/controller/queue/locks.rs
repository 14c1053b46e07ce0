//! Which worker may call the driver about a disk, and which keys wait for that.

use std::collections::{BTreeMap, BTreeSet};

use super::order::Turn;
use crate::model::{DiskKey, Text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    /// Taken for a single-node volume, whatever the node.
    Disk(DiskKey),
    /// By the node's name or one of its IDs. One machine can have several of each.
    DiskOn(DiskKey, Text),
}

impl Lock {
    pub fn disk(&self) -> DiskKey {
        match self {
            Self::Disk(disk) | Self::DiskOn(disk, _) => *disk,
        }
    }
}

pub struct Locks<K> {
    held: BTreeSet<Lock>,
    by_holder: BTreeMap<K, Vec<Lock>>,
    waiting: BTreeMap<(Lock, Turn), K>,
}

impl<K> Default for Locks<K> {
    fn default() -> Self {
        Self { held: BTreeSet::new(), by_holder: BTreeMap::new(), waiting: BTreeMap::new() }
    }
}

impl<K: Ord + Clone> Locks<K> {
    /// Takes all of `locks`, or names one that another key holds.
    pub fn acquire(&mut self, key: &K, locks: Vec<Lock>) -> Result<(), Lock> {
        if let Some(held) = locks.iter().find(|lock| self.held.contains(lock)) {
            return Err(held.clone());
        }
        self.held.extend(locks.iter().cloned());
        self.by_holder.insert(key.clone(), locks);
        Ok(())
    }

    /// Gives up those locks of `key` that are `chosen`, and returns them.
    pub fn release(&mut self, key: &K, chosen: impl Fn(&Lock) -> bool) -> Vec<Lock> {
        let locks = self.by_holder.remove(key).unwrap_or_default();
        let (released, kept): (Vec<_>, Vec<_>) = locks.into_iter().partition(chosen);
        if !kept.is_empty() {
            self.by_holder.insert(key.clone(), kept);
        }
        for lock in &released {
            self.held.remove(lock);
        }
        released
    }

    pub fn wait(&mut self, lock: &Lock, turn: Turn, key: &K) {
        self.waiting.insert((lock.clone(), turn), key.clone());
    }

    pub fn stop_waiting(&mut self, lock: &Lock, turn: Turn) {
        self.waiting.remove(&(lock.clone(), turn));
    }

    /// Takes out the first key that waits for `lock`, if that is free.
    pub fn next_waiter(&mut self, lock: &Lock) -> Option<K> {
        let (place, _) = self.waiting.range((lock.clone(), Turn::default())..).next()?;
        let place = Some(place.clone()).filter(|(wanted, _)| wanted == lock && !self.held.contains(lock))?;
        self.waiting.remove(&place)
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }
}
