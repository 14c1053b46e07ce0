//! One call at a time for each disk: on one node ID if the volume is multi-node, and otherwise on any.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::key::Key;
use crate::{
    model::{DiskKey, Text},
    reconcile::{LockScope, VolumeLock},
};

#[derive(Default)]
pub struct VolumeLocks {
    disks: BTreeMap<DiskKey, Disk>,
    /// The lock that each key holds or waits for.
    requests: BTreeMap<Key, VolumeLock>,
}

#[derive(Default)]
struct Disk {
    locked_nodes: BTreeSet<Text>,
    is_locked_for_all: bool,
    waiting: VecDeque<(Key, VolumeLock)>,
}

impl VolumeLocks {
    /// Gives up any other lock of `key`, and asks for this one. Returns the keys that have been given theirs.
    pub fn request(&mut self, key: &Key, lock: &VolumeLock) -> Vec<Key> {
        if self.requests.get(key) == Some(lock) {
            return Vec::new();
        }
        let mut granted = self.release(key);
        self.requests.insert(key.clone(), lock.clone());
        self.disks.entry(lock.disk).or_default().waiting.push_back((key.clone(), lock.clone()));
        granted.extend(self.grant(lock.disk));
        granted
    }

    pub fn is_held(&self, key: &Key) -> bool {
        let disk = self.requests.get(key).and_then(|lock| self.disks.get(&lock.disk));
        disk.is_some_and(|disk| disk.waiting.iter().all(|(waiting, _)| waiting != key))
    }

    /// Gives up the lock of `key`, or its wait for it. Returns the keys that have been given theirs.
    pub fn release(&mut self, key: &Key) -> Vec<Key> {
        let Some(lock) = self.requests.remove(key) else { return Vec::new() };
        if let Some(disk) = self.disks.get_mut(&lock.disk) {
            match disk.waiting.iter().position(|(waiting, _)| waiting == key) {
                Some(at) => _ = disk.waiting.remove(at),
                None => {
                    disk.locked_nodes.remove(&lock.node_id);
                    disk.is_locked_for_all &= lock.scope != LockScope::AllNodes;
                }
            }
        }
        self.grant(lock.disk)
    }

    fn grant(&mut self, disk: DiskKey) -> Vec<Key> {
        let Some(Disk { locked_nodes, is_locked_for_all, waiting }) = self.disks.get_mut(&disk) else {
            return Vec::new();
        };
        let mut granted = Vec::new();
        waiting.retain(|(key, lock)| {
            let is_for_all = lock.scope == LockScope::AllNodes;
            let is_granted = !(is_for_all && *is_locked_for_all) && locked_nodes.insert(lock.node_id.clone());
            *is_locked_for_all |= is_granted && is_for_all;
            granted.extend(is_granted.then(|| key.clone()));
            !is_granted
        });
        if locked_nodes.is_empty() {
            self.disks.remove(&disk);
        }
        granted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key::Attachment(name.into())
    }

    /// The first letter of `name` is its node, and a `*` asks for all nodes.
    fn request(locks: &mut VolumeLocks, disk: &str, name: &str) -> bool {
        let scope = if name.contains('*') { LockScope::AllNodes } else { LockScope::ThisNode };
        locks.request(&key(name), &VolumeLock { disk: DiskKey::of("d", disk), node_id: name[..1].into(), scope });
        locks.is_held(&key(name))
    }

    #[test]
    fn locks_exclude_each_other_on_one_node_or_if_both_are_for_all() {
        let mut locks = VolumeLocks::default();
        let held = ["a", "b*", "a*", "c*", "b", "d*"].map(|name| request(&mut locks, "v", name));
        assert_eq!((held, request(&mut locks, "w", "a*w")), ([true, true, false, false, false, false], true));
        let steps = [("d*", ""), ("b*", "c* b"), ("a", ""), ("c*", "a*"), ("b", ""), ("a*", "")];
        for (released, granted) in steps {
            assert_eq!(locks.release(&key(released)), granted.split_whitespace().map(key).collect::<Vec<_>>());
        }
        assert_eq!((locks.disks.len(), locks.requests.len()), (1, 1));
    }
}
