//! The slim objects that we keep, and their names and keys.

mod attachment;
mod call;
pub mod disk;
mod driver;
#[cfg(test)]
pub mod fixtures;
pub mod in_tree;
mod mark;
pub mod names;
mod orphan;
pub mod printable;
mod record;
pub mod stored;
mod uid;
mod volume;

use std::{
    collections::BTreeMap,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

pub use attachment::{Attachment, Change, Failure, Key, Operation, Source};
pub use call::{AccessMode, AccessType, CallError, Capability, Code, Publish, Unpublish};
pub use disk::DiskKey;
pub use driver::{Abilities, Driver};
pub use mark::Mark;
pub use orphan::{Orphan, OrphanKind, OrphanNotes};
pub use record::Record;
pub use stored::Unreadable;
pub use uid::Uid;
pub use volume::{AccessModes, Origin, Profile, SecretRef, Spec, Volume, VolumeChange};

/// Immutable text that objects, indexes and requests share without copying. Half the size of an `Arc<str>`.
pub type Text = arcstr::ArcStr;

/// The time of day, which a simulation can replace. It dates what is stored; durations come from tokio's clock.
pub type Clock = std::rc::Rc<dyn Fn() -> jiff::Timestamp>;

/// Stands in for `value` in memory, where a collision is harmless.
pub fn fingerprint(value: &(impl Hash + ?Sized)) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The values of a Secret, as a driver receives them.
pub type Secrets = Sensitive<BTreeMap<String, String>>;

/// What the driver's controller tells its node plugin about an attached volume.
pub type PublishContext = Sensitive<BTreeMap<String, String>>;

/// A value that may hold credentials, and so is never printed.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Sensitive<T>(pub T);

impl<T> fmt::Debug for Sensitive<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Meta {
    pub name: Text,
    pub uid: Uid,
    /// The `resourceVersion`, which grows with every write to objects of one kind.
    pub version: u64,
    pub deleting: bool,
    pub finalizers: Arc<[Text]>,
}

impl Meta {
    pub fn is_held_by(&self, driver: &Driver) -> bool {
        self.finalizers.contains(&driver.finalizer)
    }
}

/// A CSINode, as one driver sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub meta: Meta,
    /// Never empty: to a driver, an empty ID means every node.
    pub id: Option<Text>,
}

pub trait Object {
    fn meta(&self) -> &Meta;
}

impl Object for Attachment {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Object for Volume {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Object for Node {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// Where to look for a disk's attachments.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Any,
    Node(&'a str),
    /// Those that name this node ID, in their record or in the Go attacher's annotation.
    Id(&'a str),
}

pub type Found<'a, T> = Box<dyn Iterator<Item = Arc<T>> + 'a>;

/// The cached objects. Any of them may be old. No look-up costs more than what it finds.
pub trait Objects {
    fn attachment(&self, name: &str) -> Option<Arc<Attachment>>;
    fn volume(&self, name: &str) -> Option<Arc<Volume>>;
    fn node(&self, name: &str) -> Option<Arc<Node>>;
    fn volumes_of(&self, disk: DiskKey) -> Found<'_, Volume>;
    /// Those that have notes, readable or not: of any disk or one, and about any node ID or one. One may come twice.
    fn noted_volumes(&self, disk: Option<DiskKey>, node_id: Option<&str>) -> Found<'_, Volume>;
    /// Our driver's. One that has a node ID but no known disk is found under the empty handle.
    fn attachments_of(&self, disk: DiskKey, place: Place) -> Found<'_, Attachment>;
    /// Our driver's attachments that name this PersistentVolume.
    fn attachments_naming(&self, volume: &str) -> Found<'_, Attachment>;
    /// Whether an attachment of any driver does.
    fn is_named(&self, volume: &str) -> bool;
}
