//! One call at a time for each disk: on one node ID if the volume is multi-node, and otherwise on any.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::key::Key;
use crate::{
    model::{DiskKey, Text},
    reconcile::{LockScope, VolumeLock},
};

/// A node ID, or `None` for all nodes.
type Scope = Option<Text>;

#[derive(Default)]
pub struct VolumeLocks {
    disks: BTreeMap<DiskKey, Disk>,
    /// The lock that each key holds or waits for.
    requests: BTreeMap<Key, VolumeLock>,
}

#[derive(Default)]
struct Disk {
    held: BTreeSet<Scope>,
    waiting: VecDeque<(Key, Scope)>,
}

impl VolumeLocks {
    /// Gives up any other lock of `key`, and asks for this one. Returns the keys that have been given theirs.
    pub fn request(&mut self, key: &Key, lock: &VolumeLock) -> Vec<Key> {
        if self.requests.get(key) == Some(lock) {
            return Vec::new();
        }
        let mut granted = self.release(key);
        self.requests.insert(key.clone(), lock.clone());
        self.disks.entry(lock.disk).or_default().waiting.push_back((key.clone(), scope(lock)));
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
                None => _ = disk.held.remove(&scope(&lock)),
            }
        }
        self.grant(lock.disk)
    }

    fn grant(&mut self, key: DiskKey) -> Vec<Key> {
        let Some(Disk { held, waiting }) = self.disks.get_mut(&key) else { return Vec::new() };
        let (mut granted, mut at) = (Vec::new(), 0);
        while let Some((_, scope)) = waiting.get(at).filter(|_| !held.contains(&None)) {
            if held.is_empty() || scope.is_some() && !held.contains(scope) {
                held.insert(scope.clone());
                granted.extend(waiting.remove(at).map(|(key, _)| key));
            } else if scope.is_none() {
                // Nobody overtakes one who waits for all nodes, or it might wait for ever.
                break;
            } else {
                at += 1;
            }
        }
        if held.is_empty() {
            self.disks.remove(&key);
        }
        granted
    }
}

fn scope(lock: &VolumeLock) -> Scope {
    (lock.scope == LockScope::ThisNode).then(|| lock.node_id.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key::Attachment(name.into())
    }

    /// The first letter of `name` is its node, and `*` is all of them.
    fn request(locks: &mut VolumeLocks, disk: &str, name: &str) -> bool {
        let scope = if name.starts_with('*') { LockScope::AllNodes } else { LockScope::ThisNode };
        locks.request(&key(name), &VolumeLock { disk: DiskKey::of("d", disk), node_id: name[..1].into(), scope });
        locks.is_held(&key(name))
    }

    #[test]
    fn a_lock_for_all_nodes_excludes_every_other_and_is_not_overtaken() {
        let mut locks = VolumeLocks::default();
        assert_eq!(
            ["a1", "b", "a2", "*", "c"].map(|it| request(&mut locks, "v", it)),
            [true, true, false, false, false]
        );
        assert!(request(&mut locks, "w", "*w"));
        for (released, granted) in [("a1", Some("a2")), ("b", None), ("a2", Some("*")), ("*", Some("c")), ("c", None)] {
            assert_eq!(locks.release(&key(released)), Vec::from_iter(granted.map(key)));
        }
        assert_eq!((locks.disks.len(), locks.requests.len()), (1, 1));
    }

    #[test]
    fn a_cancelled_wait_lets_those_behind_it_in() {
        let mut locks = VolumeLocks::default();
        ["a", "*", "b"].into_iter().for_each(|name| _ = request(&mut locks, "v", name));
        assert_eq!(locks.release(&key("*")), [key("b")]);
    }
}
