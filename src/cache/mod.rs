//! What we know of the cluster, indexed so that no event has to scan it.

mod index;
mod mounts;
mod pool;
mod store;

use std::sync::Arc;

pub use index::Index;
pub use store::{Store, Update};

use self::{mounts::Mounts, pool::Pool};
use crate::model::{Attachment, Driver, Event, Meta, Node, Profile, Source, Text, Volume};

pub struct Cache {
    driver: Driver,
    attachments: Store<Attachment>,
    volumes: Store<Volume>,
    nodes: Store<Node>,
    /// The names of attachments, by the name of their PersistentVolume.
    by_volume: Index,
    /// The names of attachments, by the handle that they hold themselves.
    by_handle: Index,
    volumes_by_handle: Index,
    mounts: Mounts,
    texts: Pool<str>,
    finalizers: Pool<[Text]>,
    profiles: Pool<Profile>,
}

/// News of one kind of object.
pub enum News<T> {
    Watched(Event<T>),
    /// The API server's reply to our own read or write, which may be ahead of the watch.
    Reply(T),
    /// The reply that nothing has the name of this object any more.
    Missing(Meta),
}

impl Cache {
    pub fn new(driver: Driver) -> Self {
        Self {
            driver,
            attachments: Store::default(),
            volumes: Store::default(),
            nodes: Store::default(),
            by_volume: Index::default(),
            by_handle: Index::default(),
            volumes_by_handle: Index::default(),
            mounts: Mounts::default(),
            texts: Pool::default(),
            finalizers: Pool::default(),
            profiles: Pool::default(),
        }
    }

    pub fn driver(&self) -> &Driver {
        &self.driver
    }

    /// Whether all that this driver needs has been listed once.
    pub fn is_synced(&self) -> bool {
        self.attachments.is_synced() && (!self.driver.can.publish || self.volumes.is_synced() && self.nodes.is_synced())
    }

    pub fn attachment(&self, name: &str) -> Option<&Arc<Attachment>> {
        self.attachments.get(name)
    }

    pub fn attachments(&self) -> impl Iterator<Item = &Arc<Attachment>> {
        self.attachments.iter()
    }

    pub fn volume(&self, name: &str) -> Option<&Volume> {
        self.volumes.get(name).map(Arc::as_ref)
    }

    pub fn volume_of(&self, attachment: &Attachment) -> Option<&Volume> {
        self.volume(attachment.volume_name()?)
    }

    pub fn volumes(&self) -> impl Iterator<Item = &Arc<Volume>> {
        self.volumes.iter()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(Arc::as_ref)
    }

    /// Whether an attachment of any driver names this PersistentVolume.
    pub fn is_named(&self, volume: &Text) -> bool {
        self.by_volume.get(volume).next().is_some()
    }

    /// Our driver's attachments of the volume with this handle, whichever PersistentVolume they name.
    pub fn attachments_of(&self, handle: &Text) -> impl Iterator<Item = &Attachment> {
        let through_volumes = self.volumes_by_handle.get(handle).flat_map(|volume| self.by_volume.get(volume));
        let through_volumes = through_volumes.filter_map(|name| self.attachment(name));
        let direct = self.by_handle.get(handle).filter_map(|name| self.attachment(name));
        direct
            .chain(through_volumes.filter(|attachment| attachment.own_handle().is_none()))
            .filter(|attachment| attachment.attacher == self.driver.name)
            .map(Arc::as_ref)
    }

    /// Whether an attachment like this one was seen attached and then vanished without a detach.
    pub fn may_be_mounted(&self, handle: &Text, attachment: &Attachment) -> bool {
        self.mounts.contains(attachment, handle)
    }

    /// Remembers that `attachment` vanished although a kubelet may have mounted its volume.
    pub fn note_abandoned(&mut self, attachment: &Attachment) {
        let volume = attachment.volume_name().and_then(|name| self.volumes.get(name));
        self.mounts.abandon(attachment, attachment.handle(volume.map(Arc::as_ref)));
    }

    /// Remembers that the volume of `attachment` is unpublished, so that it is no loss when it goes.
    pub fn note_detached(&mut self, attachment: &Attachment) {
        let volume = attachment.volume_name().and_then(|name| self.volumes.get(name));
        self.mounts.detach(attachment, attachment.handle(volume.map(Arc::as_ref)));
    }

    pub fn apply_attachment(&mut self, news: News<Attachment>) -> Vec<Update<Attachment>> {
        let news = news.map(|attachment| self.compact_attachment(attachment));
        let updates = self.attachments.apply(news, |_| true);
        for update in &updates {
            self.by_volume.follow(update, Attachment::volume_name);
            self.by_handle.follow(update, Attachment::own_handle);
            if let Some(gone) = update.vanished()
                && !self.mounts.take_detached(gone)
                && gone.attached
                && gone.attacher == self.driver.name
                && self.driver.can.publish
            {
                self.note_abandoned(gone);
            }
        }
        updates
    }

    /// Keeps only the PersistentVolumes that we serve or hold.
    pub fn apply_volume(&mut self, news: News<Volume>) -> Vec<Update<Volume>> {
        let driver = self.driver.clone();
        let is_ours = |volume: &Volume| volume.is_served_by(&driver.name) || volume.meta.is_held_by(&driver);
        let news = news.map(|volume| if is_ours(&volume) { self.compact_volume(volume) } else { volume });
        let updates = self.volumes.apply(news, is_ours);
        for update in &updates {
            self.volumes_by_handle.follow(update, Volume::handle);
        }
        updates
    }

    pub fn apply_node(&mut self, event: Event<Node>) -> Vec<Update<Node>> {
        self.nodes.apply(News::Watched(event), |_| true)
    }

    fn compact_attachment(&mut self, mut attachment: Attachment) -> Attachment {
        self.texts.share(&mut attachment.attacher);
        if attachment.attacher != self.driver.name {
            // Another driver's attachment matters only in that it keeps a PersistentVolume from being released.
            let source = attachment.volume_name().cloned().map_or(Source::Unknown, Source::Volume);
            let meta = Meta { uid: Text::default(), finalizers: Arc::default(), ..attachment.meta };
            return Attachment { meta, source, node: Text::default(), node_id: None, record: None, ..attachment };
        }
        self.finalizers.share(&mut attachment.meta.finalizers);
        let record = attachment.record.as_deref_mut().and_then(|record| record.as_mut().ok());
        let recorded_ids = record.into_iter().flat_map(|record| &mut record.node_ids);
        for text in recorded_ids.chain(&mut attachment.node_id).chain([&mut attachment.node]) {
            self.texts.share(text);
        }
        attachment
    }

    fn compact_volume(&mut self, mut volume: Volume) -> Volume {
        self.finalizers.share(&mut volume.meta.finalizers);
        if let Ok(spec) = &mut volume.spec {
            // Where a profile is unique, say by an image name among its attributes, most of its texts still repeat.
            self.profiles.share_or_adapt(&mut spec.profile, |profile| {
                let profile = Arc::make_mut(profile);
                let attributes = profile.attributes.iter_mut().flat_map(|(key, value)| [key, value]);
                for text in attributes.chain([&mut profile.driver, &mut profile.fs_type]) {
                    self.texts.share(text);
                }
            });
        }
        volume
    }
}

impl<T> News<T> {
    fn map(self, convert: impl FnOnce(T) -> T) -> Self {
        match self {
            Self::Watched(event) => Self::Watched(event.map(convert)),
            Self::Reply(object) => Self::Reply(convert(object)),
            Self::Missing(meta) => Self::Missing(meta),
        }
    }
}

#[cfg(test)]
mod tests;
