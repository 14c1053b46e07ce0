//! What we know of the cluster: three reflectors, indexed so that no event has to scan them.

mod compactor;
mod digest;
mod foreign;
mod index;
mod interner;
mod reflector;

use std::sync::Arc;

pub use digest::Digest;
use kube::runtime::watcher::Event;
pub use reflector::Update;

use self::{compactor::Compactor, foreign::ForeignAttachments, index::Index, reflector::Reflector};
use crate::model::{Attachment, DiskKey, Driver, Meta, Node, Objects, Source, Text, Volume, fingerprint};

pub struct Cache {
    driver: Driver,
    attachments: Reflector<Attachment>,
    /// Only those that we serve or hold.
    volumes: Reflector<Volume>,
    nodes: Reflector<Node>,
    foreign: ForeignAttachments,
    /// Attachments by their volume's name, and by the disk that they record themselves; then by each node ID.
    by_volume: Index<(u64, u64)>,
    by_disk: Index<(DiskKey, u64)>,
    /// By node ID, the attachments whose disk only a volume that is not cached can tell.
    unidentified: Index<u64>,
    volumes_by_disk: Index<DiskKey>,
    volumes_with_notes: Index<()>,
    compactor: Compactor,
}

/// A change to the cache.
pub enum CacheEvent {
    Attachment(Update<Attachment>),
    Volume(Update<Volume>),
    Node(Update<Node>),
    /// Another driver's attachment of this PersistentVolume is gone.
    ForeignAttachmentDeleted(Text),
    /// A list has ended. Any attachment of another driver may be gone, and too little is kept of them to say which.
    ForeignAttachmentsListed,
}

impl Cache {
    pub fn new(driver: Driver) -> Self {
        Self {
            driver,
            attachments: Reflector::default(),
            volumes: Reflector::default(),
            nodes: Reflector::default(),
            foreign: ForeignAttachments::default(),
            by_volume: Index::default(),
            by_disk: Index::default(),
            unidentified: Index::default(),
            volumes_by_disk: Index::default(),
            volumes_with_notes: Index::default(),
            compactor: Compactor::default(),
        }
    }

    /// Our driver's.
    pub fn attachments(&self, is_wanted: impl Fn(&Attachment) -> bool) -> Vec<Arc<Attachment>> {
        self.attachments.select(is_wanted)
    }

    pub fn volumes(&self, is_wanted: impl Fn(&Volume) -> bool) -> Vec<Arc<Volume>> {
        self.volumes.select(is_wanted)
    }

    pub fn volumes_with_notes(&self) -> Vec<Arc<Volume>> {
        self.volumes_with_notes.range((), ()).filter_map(|name| self.volume(name)).collect()
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.select(|_| true)
    }

    /// Of the attachments as the watch has shown them. `None` during a list.
    pub fn digest(&self) -> Option<Digest> {
        let mut digest = Digest::default();
        self.foreign.entries()?.iter().for_each(|entry| digest.add_foreign(*entry));
        self.attachments.watched().iter().for_each(|attachment| digest.add(attachment, &self.driver));
        Some(digest)
    }

    pub fn apply_attachment(&mut self, mut event: Event<Attachment>) -> Vec<CacheEvent> {
        match object(&mut event) {
            Some(ours) if ours.attacher == self.driver.name => self.compactor.attachment(ours),
            Some(_) => {
                self.foreign.apply(&event);
                let Event::Delete(Attachment { source: Source::Volume(name), .. }) = event else { return Vec::new() };
                return vec![CacheEvent::ForeignAttachmentDeleted(name)];
            }
            None => self.foreign.apply(&event),
        }
        let listed = matches!(event, Event::InitDone).then_some(CacheEvent::ForeignAttachmentsListed);
        self.attachments.apply(event).into_iter().map(|update| self.index_attachment(update)).chain(listed).collect()
    }

    pub fn apply_volume(&mut self, mut event: Event<Volume>) -> Vec<CacheEvent> {
        match object(&mut event) {
            Some(it) if it.is_served_by(&self.driver.name) || it.meta.is_held_by(&self.driver) => {
                self.compactor.volume(it)
            }
            Some(foreign) => event = Event::Delete(foreign.clone()),
            None => {}
        }
        self.volumes.apply(event).into_iter().map(|update| self.index_volume(update)).collect()
    }

    pub fn apply_node(&mut self, event: Event<Node>) -> Vec<CacheEvent> {
        self.nodes.apply(event).into_iter().map(CacheEvent::Node).collect()
    }

    /// `asked` was cached when the request was sent, and `current` is what has its name according to the reply.
    pub fn apply_attachment_reply(&mut self, asked: &Meta, current: Option<Attachment>) -> Option<CacheEvent> {
        self.attachments.apply_reply(asked, current).map(|update| self.index_attachment(update))
    }

    pub fn apply_volume_reply(&mut self, asked: &Meta, mut current: Option<Volume>) -> Option<CacheEvent> {
        current.iter_mut().for_each(|volume| self.compactor.volume(volume));
        self.volumes.apply_reply(asked, current).map(|update| self.index_volume(update))
    }

    fn index_attachment(&mut self, update: Update<Attachment>) -> CacheEvent {
        fn by_node_id<K: Copy>(key: Option<K>, attachment: &Attachment) -> Vec<(K, u64)> {
            let ids = attachment.node_ids().map(|id| fingerprint(&**id));
            ids.chain(attachment.node_ids().next().is_none().then_some(0)).filter_map(|id| Some((key?, id))).collect()
        }

        self.by_volume.follow(&update, |it| by_node_id(it.volume_name().map(|name| fingerprint(&**name)), it));
        self.by_disk.follow(&update, |it| by_node_id(it.own_handle().map(|own| DiskKey::of(&it.attacher, own)), it));
        update.before.as_ref().inspect(|before| self.index_unidentified(before, false));
        if let Some(after) = &update.after {
            self.index_unidentified(after, after.volume_name().is_some_and(|name| self.volume(name).is_none()));
        }
        CacheEvent::Attachment(update)
    }

    fn index_unidentified(&mut self, attachment: &Attachment, lacks_volume: bool) {
        if let Some(node_id) = attachment.node_id.as_deref().filter(|_| attachment.own_handle().is_none()) {
            self.unidentified.set(fingerprint(node_id), &attachment.meta.name, lacks_volume);
        }
    }

    fn naming(&self, volume: &str) -> impl Iterator<Item = &Text> + use<'_> {
        let key = fingerprint(volume);
        self.by_volume.range((key, 0), (key, u64::MAX))
    }

    fn index_volume(&mut self, update: Update<Volume>) -> CacheEvent {
        let driver = &self.driver.name;
        let disk = |it: &Volume| it.handle().filter(|_| it.is_served_by(driver)).map(|own| DiskKey::of(driver, own));
        self.volumes_by_disk.follow(&update, disk);
        self.volumes_with_notes.follow(&update, |volume| volume.notes.as_ref().map(drop));
        if let (Some(volume), None) | (None, Some(volume)) = (&update.before, &update.after) {
            let attachments: Vec<_> = self.naming(&volume.meta.name).filter_map(|name| self.attachment(name)).collect();
            attachments.iter().for_each(|attachment| self.index_unidentified(attachment, update.after.is_none()));
        }
        CacheEvent::Volume(update)
    }
}

impl Objects for Cache {
    fn attachment(&self, name: &str) -> Option<Arc<Attachment>> {
        self.attachments.get(name)
    }

    fn volume(&self, name: &str) -> Option<Arc<Volume>> {
        self.volumes.get(name)
    }

    fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(name)
    }

    fn volumes_of(&self, disk: DiskKey) -> Vec<Arc<Volume>> {
        self.volumes_by_disk.range(disk, disk).filter_map(|name| self.volume(name)).collect()
    }

    fn attachments_of(&self, disk: DiskKey, node_id: Option<&str>) -> Vec<Arc<Attachment>> {
        let (first, last) = key_range(node_id);
        let volumes = self.volumes_by_disk.range(disk, disk).map(|name| fingerprint(&**name));
        let through_volumes = volumes.flat_map(|volume| self.by_volume.range((volume, first), (volume, last)));
        let unrecorded =
            through_volumes.filter_map(|name| self.attachment(name)).filter(|it| it.own_handle().is_none());
        let recorded = self.by_disk.range((disk, first), (disk, last)).filter_map(|name| self.attachment(name));
        recorded.chain(unrecorded).collect()
    }

    fn unidentified_attachments(&self, node_id: Option<&str>) -> Vec<Arc<Attachment>> {
        let (first, last) = key_range(node_id);
        self.unidentified.range(first, last).filter_map(|name| self.attachment(name)).collect()
    }

    fn is_named(&self, volume: &str) -> bool {
        self.naming(volume).next().is_some() || self.foreign.names(volume)
    }
}

/// The first and last key of one node ID, or of all.
fn key_range(node_id: Option<&str>) -> (u64, u64) {
    node_id.map(fingerprint).map_or((0, u64::MAX), |id| (id, id))
}

fn object<T>(event: &mut Event<T>) -> Option<&mut T> {
    match event {
        Event::Apply(object) | Event::Delete(object) | Event::InitApply(object) => Some(object),
        Event::Init | Event::InitDone => None,
    }
}

#[cfg(test)]
mod tests;
