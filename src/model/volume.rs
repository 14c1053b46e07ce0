use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Meta, Orphan, OrphanNotes, Sensitive, Text, Unreadable, disk};

/// A PersistentVolume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Volume {
    pub meta: Meta,
    /// The volume in CSI's terms, or why it cannot be put in them.
    pub spec: Result<Spec, Text>,
    /// For an in-tree source only: the driver that its `migrated-to` annotation names, or else the empty text.
    pub migrated_to: Option<Text>,
    pub notes: Option<Box<Result<OrphanNotes, Unreadable>>>,
}

impl Volume {
    pub fn handle(&self) -> Option<&Text> {
        self.spec.as_ref().ok().map(|spec| &spec.handle)
    }

    /// The orphans that are noted on it, as far as they can be read.
    pub fn orphans(&self) -> &[Orphan] {
        self.notes.as_deref().and_then(|notes| notes.as_ref().ok()).map_or(&[], |notes| &notes.orphans)
    }

    pub fn is_served_by(&self, driver: &str) -> bool {
        self.spec.as_ref().is_ok_and(|spec| *spec.profile.driver == *driver)
    }

    /// Whether Kubernetes has `driver` attach it. An in-tree volume that is not migrated gets no attachments.
    pub fn is_attached_by(&self, driver: &str) -> bool {
        self.is_served_by(driver) && self.migrated_to.as_ref().is_none_or(|to| **to == *driver)
    }

    /// Whether it stands for the disk of `driver` that the PersistentVolume `volume`, if any, knows as `handle`.
    pub fn is_disk(&self, driver: &str, handle: &str, volume: Option<&Text>) -> bool {
        let is_same = |own: &Text| disk::is_same_through(driver, (own, Some(&self.meta.name)), (handle, volume));
        self.is_served_by(driver) && self.handle().is_some_and(is_same)
    }

    pub fn is_multi_node(&self) -> bool {
        self.spec.as_ref().is_ok_and(|spec| spec.profile.access_modes.is_multi_node())
    }
}

/// A write to a PersistentVolume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum VolumeChange {
    AddFinalizer,
    RemoveFinalizer,
    /// Takes effect only on the very version that it was decided on.
    SetOrphans(OrphanNotes),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub handle: Text,
    pub profile: Arc<Profile>,
}

/// All of a volume but its handle. The volumes of one StorageClass mostly share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Profile {
    pub driver: Text,
    pub access_modes: AccessModes,
    pub block: bool,
    pub read_only: bool,
    pub origin: Origin,
    pub fs_type: Text,
    pub mount_options: Sensitive<Vec<Text>>,
    pub attributes: Vec<(Text, Text)>,
    pub publish_secret: Option<Arc<SecretRef>>,
    pub node_stage_secret: Option<Arc<SecretRef>>,
    pub node_publish_secret: Option<Arc<SecretRef>>,
}

/// The kind of source that a volume was written with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    #[default]
    Csi,
    InTree,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessModes {
    pub read_write_once: bool,
    pub read_write_once_pod: bool,
    pub read_only_many: bool,
    pub read_write_many: bool,
}

impl AccessModes {
    pub fn is_multi_node(self) -> bool {
        self.read_only_many || self.read_write_many
    }
}

impl<Name: AsRef<[u8]>> FromIterator<Name> for AccessModes {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> Self {
        let mut modes = Self::default();
        for name in names {
            match name.as_ref() {
                b"ReadWriteOnce" => modes.read_write_once = true,
                b"ReadWriteOncePod" => modes.read_write_once_pod = true,
                b"ReadOnlyMany" => modes.read_only_many = true,
                b"ReadWriteMany" => modes.read_write_many = true,
                _ => {}
            }
        }
        modes
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SecretRef {
    pub namespace: Text,
    pub name: Text,
}

impl fmt::Display for SecretRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
