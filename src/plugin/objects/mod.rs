//! The plugin's slim objects. A namespaced one goes by the key `namespace/name`, and times are seconds since 1970.

mod component;
mod node;
mod placement;
mod pod;
mod volume;

pub use self::{component::*, node::*, placement::*, pod::*, volume::*};
use crate::model::{self, DiskKey, PublishContext, Spec, Text, disk, names};

/// What makes two PersistentVolumes, or one and an inline volume, the same disk.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disk {
    pub driver: Text,
    pub handle: Text,
}

impl Disk {
    pub fn of(spec: &Spec) -> Self {
        Self { driver: spec.profile.driver.clone(), handle: spec.handle.clone() }
    }

    /// From an entry of a Node's `volumesAttached` or `volumesInUse`, if that is a CSI volume.
    pub fn from_unique_name(name: &str) -> Option<Self> {
        let (driver, handle) = name.strip_prefix("kubernetes.io/csi/")?.split_once('^')?;
        Some(Self { driver: driver.into(), handle: handle.into() })
    }

    /// Also under another spelling of the handle, as in-tree volumes have.
    pub fn is(&self, other: &Self) -> bool {
        self.driver == other.driver && disk::is_same(&self.driver, &self.handle, &other.handle)
    }

    pub fn key(&self) -> DiskKey {
        DiskKey::of(&self.driver, &self.handle)
    }

    pub fn attachment_name(&self, node: &str) -> String {
        names::attachment(&self.handle, &self.driver, node)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    /// All that the sidecar knows of it.
    pub core: model::Attachment,
    pub created: i64,
    /// When it was last written to, as far as its `managedFields` show.
    pub written: i64,
    pub publish_context: PublishContext,
    /// Of the present operation, unless that has succeeded.
    pub error: Option<AttachmentError>,
}

impl Attachment {
    pub fn is_usable(&self) -> bool {
        self.core.attached && !self.core.meta.deleting
    }

    pub fn names(&self, volume: &str) -> bool {
        self.core.volume_name().is_some_and(|name| **name == *volume)
    }

    pub fn has_attacher_finalizer(&self) -> bool {
        self.core.meta.finalizers.contains(&names::finalizer(&self.core.attacher).into())
    }

    /// It is being deleted, and only someone else's finalizer keeps it.
    pub fn is_kept_by_others(&self) -> bool {
        self.core.meta.deleting && !self.has_attacher_finalizer()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttachmentError {
    pub time: i64,
    pub message: Text,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CsiDriver {
    pub attach_required: bool,
    pub group_policy: GroupPolicy,
    pub created: i64,
}

/// What holds for a driver that has no CSIDriver object.
impl Default for CsiDriver {
    fn default() -> Self {
        Self { attach_required: true, group_policy: GroupPolicy::ReadWriteOnceWithFsType, created: 0 }
    }
}

/// A CSIDriver's `fsGroupPolicy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPolicy {
    ReadWriteOnceWithFsType,
    File,
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub holder: Option<Text>,
    pub renewed: i64,
    pub duration: i64,
}

/// Only that it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Secret;

/// Only that it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Deployment;

/// Only that it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct StatefulSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The object's UID.
    pub about: Text,
    pub is_warning: bool,
    pub reason: Text,
    pub message: Text,
    /// When it last happened.
    pub time: i64,
    /// Orders the Events of one second.
    pub version: u64,
}
