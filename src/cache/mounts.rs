use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    mem,
};

use crate::model::{Attachment, Text};

/// Fingerprints in one generation: two for each attachment.
const GENERATION: usize = 14_000;

/// The volumes that may still be mounted, because their attachment vanished without our detach.
///
/// To a standby, every detach by the leader looks like that, so only the latest 7,000 to 14,000 are remembered.
#[derive(Default)]
pub struct Mounts {
    recent: HashSet<u64>,
    older: HashSet<u64>,
    /// The UIDs of attachments that we have detached and that have yet to go.
    detached: HashSet<Text>,
}

impl Mounts {
    pub fn contains(&self, attachment: &Attachment, handle: &Text) -> bool {
        fingerprints(attachment, Some(handle)).any(|print| self.recent.contains(&print) || self.older.contains(&print))
    }

    pub fn abandon(&mut self, attachment: &Attachment, handle: Option<&Text>) {
        if self.recent.len() >= GENERATION {
            self.older = mem::take(&mut self.recent);
        }
        self.recent.extend(fingerprints(attachment, handle));
    }

    pub fn detach(&mut self, attachment: &Attachment, handle: Option<&Text>) {
        self.detached.insert(attachment.meta.uid.clone());
        for print in fingerprints(attachment, handle) {
            self.recent.remove(&print);
            self.older.remove(&print);
        }
    }

    /// Whether we had detached `attachment`, which is now gone.
    pub fn take_detached(&mut self, attachment: &Attachment) -> bool {
        self.detached.remove(&attachment.meta.uid)
    }
}

/// The name stands in where the handle went with the PersistentVolume. A collision only keeps a disk published.
fn fingerprints(attachment: &Attachment, handle: Option<&Text>) -> impl Iterator<Item = u64> + use<> {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let by_handle = handle.map(|handle| hasher.hash_one((handle, &attachment.node)));
    [hasher.hash_one(&attachment.meta.name)].into_iter().chain(by_handle)
}
