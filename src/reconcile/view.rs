//! What a decision may look at.

use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{Attachment, DiskKey, Driver, Objects, Text, Volume, disk};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub driver: &'a Driver,
    pub policy: &'a Policy,
    pub objects: &'a dyn Objects,
    pub knowledge: &'a Knowledge,
    pub now: Timestamp,
}

/// The flags that decisions depend on.
#[derive(Clone, Default)]
pub struct Policy {
    pub default_fs_type: Text,
    pub prevent_multi_attach: bool,
}

/// What a leader can rule out. At the start of a term, that is nothing.
#[derive(Default)]
pub struct Knowledge {
    /// The cache has all that earlier leaders wrote to attachments.
    pub attachments_listed: bool,
    /// The CSINodes were listed consistently in this term, and their watch works.
    pub nodes_current: bool,
    /// A publish that the last leader cancelled can no longer take effect.
    pub handover_over: bool,
    /// The PersistentVolumes from which our finalizer is being removed right now.
    pub releasing: Vec<Text>,
}

impl View<'_> {
    pub fn disk(&self, handle: &str) -> DiskKey {
        DiskKey::of(&self.driver.name, handle)
    }

    pub fn volume_of(&self, attachment: &Attachment) -> Option<Arc<Volume>> {
        self.objects.volume(attachment.volume_name()?)
    }

    /// The attachments of the disk that the PersistentVolume `volume`, if any, knows as `handle`.
    pub fn attachments_of(&self, handle: &str, volume: Option<&Text>, node_id: Option<&str>) -> Vec<Arc<Attachment>> {
        let mut found = self.objects.attachments_of(self.disk(handle), node_id);
        found.retain(|other| {
            let is_same = if other.volume_name() == volume { disk::is_same_in_volume } else { disk::is_same };
            let its_volume = self.volume_of(other);
            let mut handles = other.own_handle().into_iter().chain(its_volume.as_deref().and_then(Volume::handle));
            handles.any(|other| is_same(&self.driver.name, handle, other))
        });
        found
    }
}
