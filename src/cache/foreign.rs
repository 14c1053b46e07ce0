use std::{collections::BTreeSet, mem};

use kube::runtime::watcher::Event;

use crate::model::{Attachment, fingerprint};

/// Other drivers' attachments. They matter only in that they keep a PersistentVolume from being released, so all that
/// is kept of each is a fingerprint of the volume's name and one of its own.
#[derive(Default)]
pub struct ForeignAttachments {
    known: BTreeSet<(u64, u64)>,
    /// What the list under way has shown.
    listed: BTreeSet<(u64, u64)>,
}

impl ForeignAttachments {
    pub fn names(&self, volume: &str) -> bool {
        let volume = fingerprint(volume);
        [&self.known, &self.listed].iter().any(|set| set.range((volume, 0)..=(volume, u64::MAX)).next().is_some())
    }

    pub fn apply(&mut self, event: &Event<Attachment>) {
        let entry = |it: &Attachment| Some((fingerprint(&**it.volume_name()?), fingerprint(&it.meta.name)));
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(attachment) => self.listed.extend(entry(attachment)),
            Event::InitDone => self.known = mem::take(&mut self.listed),
            Event::Apply(attachment) => self.known.extend(entry(attachment)),
            Event::Delete(attachment) => _ = entry(attachment).map(|entry| self.known.remove(&entry)),
        }
    }
}
