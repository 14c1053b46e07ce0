//! Which keys to wake when something happens.

use std::collections::BTreeMap;

use super::key::Key;
use crate::model::{DiskKey, Text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// The CSINode or PersistentVolume of this name has changed.
    Node(Text),
    Volume(Text),
    /// An attachment or orphan has let go of this disk.
    DiskFreed(DiskKey),
    /// An attachment of this disk to the node of this name has let go of it.
    NodeFreed(DiskKey, Text),
    /// A call has succeeded for this node ID, or for this disk.
    CallOnNode(Text),
    CallOnDisk(DiskKey),
    /// The leader knows more than before.
    Knowledge,
}

/// For each topic, its keys in the order in which they last subscribed.
#[derive(Default)]
pub struct Waiters {
    by_topic: BTreeMap<(Topic, u64), Key>,
    by_key: BTreeMap<Key, Vec<(Topic, u64)>>,
    subscriptions: u64,
}

impl Waiters {
    pub fn subscribe(&mut self, key: &Key, topic: Topic) {
        self.unsubscribe(key, |subscribed| *subscribed == topic);
        self.subscriptions += 1;
        self.by_key.entry(key.clone()).or_default().push((topic.clone(), self.subscriptions));
        self.by_topic.insert((topic, self.subscriptions), key.clone());
    }

    pub fn unsubscribe(&mut self, key: &Key, which: impl Fn(&Topic) -> bool) {
        let Some(places) = self.by_key.get_mut(key) else { return };
        places.extract_if(.., |(topic, _)| which(topic)).for_each(|place| _ = self.by_topic.remove(&place));
        if places.is_empty() {
            self.by_key.remove(key);
        }
    }

    pub fn of(&self, topic: Topic) -> impl Iterator<Item = &Key> {
        self.by_topic.range((topic.clone(), 0)..=(topic, u64::MAX)).map(|(_, key)| key)
    }
}
