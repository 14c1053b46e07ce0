//! The disk that a call is about, which outlives its PersistentVolume.

use std::sync::Arc;

use crate::model::{Attachment, Driver, Origin, SecretRef, Secrets, Source, Spec, Text, Unpublish, Volume, disk};

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub handle: Text,
    /// The name of the PersistentVolume, which may be gone or replaced.
    pub volume: Option<Text>,
    pub secret: Option<Arc<SecretRef>>,
    /// False where it is not known, which is the cautious answer.
    pub is_multi_node: bool,
    origin: Origin,
}

impl Target {
    pub fn of_spec(spec: &Spec, volume: Option<&Text>) -> Self {
        Self {
            handle: spec.handle.clone(),
            volume: volume.cloned(),
            secret: spec.profile.publish_secret.clone(),
            is_multi_node: spec.profile.access_modes.is_multi_node(),
            origin: spec.profile.origin,
        }
    }

    /// What was published for `attachment`, given what has its PersistentVolume's name now.
    pub fn of(attachment: &Attachment, volume: Option<&Volume>) -> Option<Self> {
        let name = attachment.volume_name();
        if let Source::Inline(spec) = &attachment.source {
            return Some(Self::of_spec(spec, None));
        }
        let spec = volume.filter(|it| it.is_served_by(&attachment.attacher)).and_then(|it| it.spec.as_ref().ok());
        let spec = spec.filter(|spec| attachment.name_fits(&spec.handle));
        let Some(record) = attachment.record().filter(|record| attachment.name_fits(&record.handle)) else {
            return spec.map(|spec| Self::of_spec(spec, name));
        };
        let handle = record.published_handle().clone();
        if let Some(spec) = spec.filter(|spec| disk::is_same_in_volume(&attachment.attacher, &spec.handle, &handle)) {
            return Some(Self { handle, ..Self::of_spec(spec, name) });
        }
        let secret = record.secret.clone();
        Some(Self { handle, volume: name.cloned(), secret, is_multi_node: false, origin: Origin::Csi })
    }

    /// Whether this is the disk that the PersistentVolume `volume`, if any, knows as `handle`.
    pub fn is_disk(&self, driver: &Driver, handle: &str, volume: Option<&Text>) -> bool {
        disk::is_same_through(&driver.name, (&self.handle, self.volume.as_ref()), (handle, volume))
    }

    pub fn unpublish(&self, node_id: &Text, secrets: Secrets) -> Unpublish {
        Unpublish { handle: self.handle.clone(), node_id: node_id.clone(), secrets, origin: self.origin }
    }
}
