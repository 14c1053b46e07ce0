use std::collections::BTreeSet;

use kube::runtime::watcher::Event;

use crate::model::{Attachment, fingerprint};

/// The fingerprints of a volume's name and of the attachment's.
pub type Entry = (u64, u64);

/// Other drivers' attachments. They matter only in that they keep a PersistentVolume from being released.
#[derive(Default)]
pub struct ForeignAttachments {
    known: BTreeSet<Entry>,
    /// What the list under way has shown.
    listed: Option<BTreeSet<Entry>>,
}

impl ForeignAttachments {
    pub fn names(&self, volume: &str) -> bool {
        let volume = fingerprint(volume);
        let mut sets = [&self.known].into_iter().chain(&self.listed);
        sets.any(|set| set.range((volume, 0)..=(volume, u64::MAX)).next().is_some())
    }

    pub fn entries(&self) -> &BTreeSet<Entry> {
        &self.known
    }

    pub fn apply(&mut self, event: &Event<Attachment>) {
        match event {
            Event::Init => self.listed = Some(BTreeSet::new()),
            Event::InitApply(attachment) => self.listed.get_or_insert_default().extend(entry(attachment)),
            Event::InitDone => self.known = self.listed.take().unwrap_or_default(),
            Event::Apply(attachment) => self.known.extend(entry(attachment)),
            Event::Delete(attachment) => _ = entry(attachment).map(|entry| self.known.remove(&entry)),
        }
    }
}

pub fn entry(attachment: &Attachment) -> Option<Entry> {
    Some((fingerprint(&**attachment.volume_name()?), fingerprint(&attachment.meta.name)))
}
