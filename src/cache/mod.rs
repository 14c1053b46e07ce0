//! What we know of the cluster: three reflectors, indexed so that no event has to scan them.
//!
//! The cache never goes back in time. A watch lags behind our own writes, so their replies are laid over it until it
//! catches up. Only the watch removes an object, because its event says how that went. To stay small, a relist is
//! applied as changes, and of other drivers' attachments only a hash of the PersistentVolume's name is kept.

mod compactor;
mod digest;
mod foreign;
mod index;
mod interner;
mod reflector;

use std::sync::Arc;

pub use digest::{Cached, Digest};
use kube::runtime::watcher::Event;
pub use reflector::Update;

use self::{compactor::Compactor, foreign::ForeignAttachments, index::Index, reflector::Reflector};
use crate::model::{Attachment, DiskKey, Driver, Found, Node, Objects, Place, Source, Text, Volume, fingerprint};

pub struct Cache {
    driver: Driver,
    attachments: Reflector<Attachment>,
    /// Only those that we serve or hold.
    volumes: Reflector<Volume>,
    nodes: Reflector<Node>,
    foreign: ForeignAttachments,
    by_volume: Index<u64>,
    /// Attachments under their node, and again under each node ID.
    by_disk: Index<(DiskKey, PlaceKey)>,
    /// By node, the attachments that Kubernetes waits for.
    pending: Index<u64>,
    volumes_by_disk: Index<DiskKey>,
    /// By disk and node ID. Notes that cannot be read are under the ID 0.
    noted_volumes: Index<(DiskKey, u64)>,
    compactor: Compactor,
}

/// With the fingerprint of a name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PlaceKey {
    Node(u64),
    Id(u64),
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
            pending: Index::default(),
            volumes_by_disk: Index::default(),
            noted_volumes: Index::default(),
            compactor: Compactor::default(),
        }
    }

    /// Our driver's.
    pub fn attachments(&self) -> Vec<Arc<Attachment>> {
        self.attachments.select(|_| true)
    }

    /// The attachments that Kubernetes waits for, on one node or on all.
    pub fn pending(&self, node: Option<&str>) -> impl Iterator<Item = Arc<Attachment>> {
        let (first, last) = key_range(node);
        self.pending.range(first, last).filter_map(|name| self.attachment(name))
    }

    /// The disks that have more than one attachment.
    pub fn shared_disks(&self) -> Vec<DiskKey> {
        let disks =
            || self.by_disk.keys().filter(|(_, place)| matches!(place, PlaceKey::Node(_))).map(|(disk, _)| disk);
        let mut shared = Vec::from_iter(disks().zip(disks().skip(1)).filter(|(a, b)| a == b).map(|(disk, _)| disk));
        shared.dedup();
        shared
    }

    pub fn volumes(&self, is_wanted: impl Fn(&Volume) -> bool) -> Vec<Arc<Volume>> {
        self.volumes.select(is_wanted)
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.select(|_| true)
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
            Some(volume) if is_kept(volume, &self.driver) => self.compactor.volume(volume),
            Some(foreign) => event = Event::Delete(foreign.clone()),
            None => {}
        }
        self.volumes.apply(event).into_iter().map(|update| self.index_volume(update)).collect()
    }

    pub fn apply_node(&mut self, event: Event<Node>) -> Vec<CacheEvent> {
        self.nodes.apply(event).into_iter().map(CacheEvent::Node).collect()
    }

    pub fn apply_attachment_reply(&mut self, current: Attachment) -> Option<CacheEvent> {
        self.attachments.apply_reply(current).map(|update| self.index_attachment(update))
    }

    pub fn apply_volume_reply(&mut self, mut current: Volume) -> Option<CacheEvent> {
        self.compactor.volume(&mut current);
        self.volumes.apply_reply(current).map(|update| self.index_volume(update))
    }

    fn index_attachment(&mut self, update: Update<Attachment>) -> CacheEvent {
        let (driver, volumes) = (&self.driver, &self.volumes);
        self.by_volume.follow(&update, |it| it.volume_name().map(|name| fingerprint(&**name)));
        self.by_disk.follow(&update, |it| places(it, it.volume_name().and_then(|name| volumes.get(name)).as_deref()));
        self.pending.follow(&update, |it| it.is_pending(driver).then(|| fingerprint(&*it.node)));
        CacheEvent::Attachment(update)
    }

    fn index_volume(&mut self, update: Update<Volume>) -> CacheEvent {
        let driver = &self.driver.name;
        let disk = |it: &Volume| it.handle().filter(|_| it.is_served_by(driver)).map(|own| DiskKey::of(driver, own));
        self.volumes_by_disk.follow(&update, disk);
        self.noted_volumes.follow(&update, |volume| {
            let unreadable = volume.notes.as_deref().and_then(|notes| notes.as_ref().err()).map(|_| 0);
            let ids = volume.orphans().iter().map(|note| fingerprint(&*note.node_id)).chain(unreadable);
            Vec::from_iter(ids.filter_map(|id| Some((disk(volume)?, id))))
        });

        // An attachment without a record has the disk of its volume.
        let (before, after) = (update.before.as_deref(), update.after.as_deref());
        if let Some(volume) = after.or(before).filter(|_| before.and_then(disk) != after.and_then(disk)) {
            for attachment in Vec::from_iter(self.attachments_naming(&volume.meta.name)) {
                self.by_disk.replace(&attachment.meta.name, places(&attachment, before), places(&attachment, after));
            }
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

    fn volumes_of(&self, disk: DiskKey) -> Found<'_, Volume> {
        Box::new(self.volumes_by_disk.range(disk, disk).filter_map(|name| self.volume(name)))
    }

    fn noted_volumes(&self, disk: Option<DiskKey>, node_id: Option<&str>) -> Found<'_, Volume> {
        let (first, last) = key_range(node_id);
        match disk {
            Some(disk) => {
                Box::new(self.noted_volumes.range((disk, first), (disk, last)).filter_map(|it| self.volume(it)))
            }
            None => Box::new(self.noted_volumes.all().filter_map(|name| self.volume(name))),
        }
    }

    fn attachments_of(&self, disk: DiskKey, place: Place) -> Found<'_, Attachment> {
        let (first, last) = match place {
            Place::Any => (PlaceKey::Node(0), PlaceKey::Node(u64::MAX)),
            Place::Node(name) => (PlaceKey::node(name), PlaceKey::node(name)),
            Place::Id(id) => (PlaceKey::id(id), PlaceKey::id(id)),
        };
        Box::new(self.by_disk.range((disk, first), (disk, last)).filter_map(|name| self.attachment(name)))
    }

    fn attachments_naming(&self, volume: &str) -> Found<'_, Attachment> {
        let key = fingerprint(volume);
        Box::new(self.by_volume.range(key, key).filter_map(|name| self.attachment(name)))
    }

    fn is_named(&self, volume: &str) -> bool {
        self.attachments_naming(volume).next().is_some() || self.foreign.names(volume)
    }
}

impl PlaceKey {
    fn node(name: &str) -> Self {
        Self::Node(fingerprint(name))
    }

    fn id(node_id: &str) -> Self {
        Self::Id(fingerprint(node_id))
    }
}

/// The keys of `attachment` in the index by disk, given what is cached under its PersistentVolume's name.
fn places(attachment: &Attachment, volume: Option<&Volume>) -> Vec<(DiskKey, PlaceKey)> {
    let volume = volume.filter(|volume| volume.is_served_by(&attachment.attacher));
    let unknown = attachment.node_id.as_ref().map(|_| "");
    let Some(handle) = attachment.handle(volume).map(|handle| &**handle).or(unknown) else { return Vec::new() };
    let disk = DiskKey::of(&attachment.attacher, handle);
    let places = attachment.node_ids().map(|id| PlaceKey::id(id)).chain([PlaceKey::node(&attachment.node)]);
    places.map(|place| (disk, place)).collect()
}

fn is_kept(volume: &Volume, driver: &Driver) -> bool {
    volume.is_served_by(&driver.name) || volume.meta.is_held_by(driver)
}

/// The first and last key of one name, or of all.
fn key_range(name: Option<&str>) -> (u64, u64) {
    name.map(fingerprint).map_or((0, u64::MAX), |key| (key, key))
}

fn object<T>(event: &mut Event<T>) -> Option<&mut T> {
    match event {
        Event::Apply(object) | Event::Delete(object) | Event::InitApply(object) => Some(object),
        Event::Init | Event::InitDone => None,
    }
}

#[cfg(test)]
mod tests;
